//! A private PostgreSQL, run from the system's binaries with their durable defaults.
//!
//! Any sluis process starts the server or attaches to it, and the last one to exit stops it.

mod programs;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, MetadataExt, chown},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::{DatabaseAddress, Result, StoreError};

const USER: &str = "sluis";
const PORT: u16 = 5432;

pub struct ManagedPostgres {
    /// Has mode 0700, because the server trusts every client that can open the socket in it.
    directory: PathBuf,
    /// A descriptor of `directory`, which the server inherits.
    directory_fd: OwnedFd,
    /// Another descriptor of `directory`. Each process that uses the server holds a shared lock on
    /// it.
    usage_lock: File,
    /// Locked while the server is started or stopped.
    startup_lock: File,
    bin_directory: PathBuf,
    /// The user and group IDs of the server if this process is root, since PostgreSQL does not run
    /// as root.
    account: Option<(u32, u32)>,
}

impl ManagedPostgres {
    pub fn exists(root: &Path) -> bool {
        // On a permission error, assume that it exists, so that `start` reports the error.
        root.join("postgres/data").try_exists().unwrap_or(true)
    }

    /// Creates the cluster if it is missing, and blocks until the server accepts connections.
    pub fn start(root: &Path) -> Result<Self> {
        let to_error = |error| StoreError::Managed(format!("{}: {error}", root.display()));
        let managed = Self::open(root).map_err(to_error)?;
        managed.ensure_running()?;
        Ok(managed)
    }

    /// Starts the server if it is not running.
    pub fn ensure_running(&self) -> Result<()> {
        let result = self.with_startup_lock(|| {
            self.usage_lock.lock_shared()?;
            if !self.directory.join("data").exists() {
                self.create_cluster()?;
            }
            if self.run_pg_ctl(&["status"]).is_ok() { Ok(()) } else { self.start_server() }
        });
        result.map_err(|error| StoreError::Managed(error.to_string()))
    }

    pub fn get_address(&self) -> DatabaseAddress {
        let options =
            PgConnectOptions::new_without_pgpass().socket(self.get_short_path()).port(PORT);
        DatabaseAddress(options.username(USER).database("postgres").ssl_mode(PgSslMode::Disable))
    }

    /// Returns the socket directory, for use by other programs.
    pub fn get_socket_directory(&self) -> &Path {
        &self.directory
    }

    fn open(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        let directory = root.canonicalize()?.join("postgres");
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let account = match fs::metadata(&directory)? {
            _ if !rustix::process::geteuid().is_root() => None,
            metadata if metadata.uid() != 0 => Some((metadata.uid(), metadata.gid())),
            _ => Some(programs::get_unprivileged_account()),
        };
        if let Some((user, group)) = account {
            chown(&directory, Some(user), Some(group))?;
        }
        let version = fs::read_to_string(directory.join("data/PG_VERSION")).ok();
        Ok(Self {
            bin_directory: programs::find_bin_directory(
                version.and_then(|text| text.trim().parse().ok()),
            )?,
            directory_fd: rustix::io::dup(File::open(&directory)?)?,
            usage_lock: File::open(&directory)?,
            startup_lock: File::open(root)?,
            directory,
            account,
        })
    }

    /// Returns a path to `directory` that is short enough for a socket, and that avoids parent
    /// directories which the server's account cannot traverse.
    fn get_short_path(&self) -> PathBuf {
        match cfg!(target_os = "linux") {
            true => format!("/proc/self/fd/{}", self.directory_fd.as_raw_fd()).into(),
            false => self.directory.clone(),
        }
    }

    fn with_startup_lock(
        &self,
        critical_section: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.startup_lock.lock()?;
        let result = critical_section();
        self.startup_lock.unlock().and(result)
    }

    /// Creates the cluster under a temporary name, so that an interrupted run leaves no partial
    /// cluster.
    fn create_cluster(&self) -> io::Result<()> {
        let temporary_directory = self.directory.join("draft");
        if temporary_directory.exists() {
            fs::remove_dir_all(&temporary_directory)?;
        }
        let mut initdb = self.build_command("initdb");
        initdb.args([
            "--username",
            USER,
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--data-checksums",
        ]);
        run_command(initdb.arg(self.get_short_path().join("draft")))?;
        fs::rename(temporary_directory, self.directory.join("data"))?;
        self.usage_lock.sync_all()
    }

    fn start_server(&self) -> io::Result<()> {
        let short_path = self.get_short_path();
        let log = short_path.join("server.log");
        let socket = short_path.display().to_string().replace('\'', r"'\''");
        let options = format!("-c listen_addresses= -p {PORT} -k '{socket}'");
        // pg_ctl starts the server in a new session, so Ctrl-C signals only this process.
        let arguments =
            ["start", "--timeout=600", "--log", &log.to_string_lossy(), "--options", &options];
        self.run_pg_ctl(&arguments).map_err(|error| {
            let log = fs::read_to_string(&log).unwrap_or_default();
            io::Error::other(format!("{error}\n{}", log.lines().last().unwrap_or_default()))
        })
    }

    fn run_pg_ctl(&self, arguments: &[&str]) -> io::Result<()> {
        run_command(
            self.build_command("pg_ctl")
                .arg("--pgdata")
                .arg(self.get_short_path().join("data"))
                .args(arguments),
        )
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin_directory.join(program));
        // The environment contains provider secrets, and may contain another server's settings.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
        command.current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }
}

impl Drop for ManagedPostgres {
    fn drop(&mut self) {
        let result = self.with_startup_lock(|| {
            let is_last_user = self.usage_lock.try_lock().is_ok();
            let result =
                if is_last_user { self.run_pg_ctl(&["stop", "--mode=fast"]) } else { Ok(()) };
            self.usage_lock.unlock().and(result)
        });
        if let Err(error) = result {
            tracing::warn!(%error, "the managed PostgreSQL did not stop");
        }
    }
}

fn run_command(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
