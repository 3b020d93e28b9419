//! Running the `sluis` binary.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::watch,
    time::timeout,
};

use super::WAIT_TIMEOUT;

#[derive(Clone)]
pub struct Program {
    directory: PathBuf,
    variables: Vec<(String, String)>,
    input: Vec<u8>,
    script: Option<&'static str>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running `sluis run`. It is killed when dropped.
pub struct Daemon {
    child: Child,
    log: watch::Receiver<String>,
}

impl Program {
    pub fn in_directory(directory: &Path) -> Self {
        Self { directory: directory.into(), variables: Vec::new(), input: Vec::new(), script: None }
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn with_stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Runs `script` in a shell instead, with the binary as `$0`.
    pub fn with_shell_script(self, script: &'static str) -> Self {
        Self { script: Some(script), ..self }
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let binary = env!("CARGO_BIN_EXE_sluis");
        let mut command = Command::new(if self.script.is_some() { "sh" } else { binary });
        command.args(self.script.iter().flat_map(|script| ["-c", script, binary]));
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs(self.variables.clone());
        command.args(arguments).current_dir(&self.directory).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        let mut child = self.spawn(arguments);
        // A command that rejects its input early closes the pipe.
        _ = child.stdin.take().unwrap().write_all(&self.input).await;
        let output = timeout(WAIT_TIMEOUT, child.wait_with_output()).await.unwrap().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Starts `sluis run` and waits until it is ready.
    pub async fn start_daemon(&self) -> Daemon {
        let daemon = self.spawn_daemon();
        daemon.wait_for_log("\"ready\"", 1).await;
        daemon
    }

    pub fn spawn_daemon(&self) -> Daemon {
        let mut child = self.clone().with_env("SLUIS__LOG__FORMAT", "json").spawn(&["run"]);
        let (writer, log) = watch::channel(String::new());
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.send_modify(|log| log.extend([&line, "\n"]));
            }
        });
        Daemon { child, log }
    }
}

impl Output {
    /// Asserts that the command succeeded, and returns its stdout.
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command exited with `code`, and returns its stderr.
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

impl Daemon {
    pub fn get_log(&self) -> String {
        self.log.borrow().clone()
    }

    /// Waits until the log contains `text` at least `min_count` times.
    pub async fn wait_for_log(&self, text: &str, min_count: usize) {
        let mut log = self.log.clone();
        let result =
            timeout(WAIT_TIMEOUT, log.wait_for(|log| log.matches(text).count() >= min_count)).await;
        assert!(
            result.is_ok_and(|wait_result| wait_result.is_ok()),
            "{text} is not in the log:\n{}",
            self.get_log()
        );
    }

    pub fn get_url(&self, path: &str) -> String {
        let line = self
            .get_log()
            .lines()
            .find(|line| line.contains("listening"))
            .map(serde_json::from_str::<Value>);
        format!("http://{}{path}", line.unwrap().unwrap()["address"].as_str().unwrap())
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.get_pid().cast_signed()).unwrap(), signal).unwrap();
    }

    pub async fn reload(&self) {
        let reload_count = self.get_log().matches("\"reloaded\"").count();
        self.send_signal(Signal::HUP);
        self.wait_for_log("\"reloaded\"", reload_count + 1).await;
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn wait_for_exit(mut self) -> i32 {
        timeout(WAIT_TIMEOUT, self.child.wait()).await.unwrap().unwrap().code().unwrap()
    }

    pub async fn stop(self) {
        self.send_signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().await, 0);
    }
}
