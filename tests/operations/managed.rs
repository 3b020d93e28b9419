//! The managed PostgreSQL server.

use std::{fs, path::Path};

use rustix::process::{Pid, Signal, kill_process};
use sluis_sandbox::GenericProvider;
use sqlx::ConnectOptions;

use crate::support::*;

fn read_server_pid(data_directory: &Path) -> Option<Pid> {
    let file = fs::read_to_string(data_directory.join("postgres/data/postmaster.pid")).ok()?;
    Pid::from_raw(file.lines().next()?.parse().ok()?)
}

#[tokio::test]
async fn managed_server_is_durable_survives_crashes_and_stops_with_last_client() {
    // The parent directory has mode 0700, and the path is too long for a Unix socket.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .unwrap();
    let data_directory = directory.path().join("it's a long name ".repeat(8));
    let provider = start_sandbox(GenericProvider::default()).await;
    let program = Program::in_directory(directory.path())
        .with_env("SLUIS__DATABASE__MANAGED", data_directory.to_str().unwrap())
        .with_env("SLUIS__SERVER__LISTEN", "127.0.0.1:0")
        .with_env("SLUIS__ENDPOINTS__BOOKS__BASE_URL", &provider.get_url());
    fs::write(directory.path().join("sluis.toml"), include_str!("../../config/starter.toml"))
        .unwrap();
    let enqueue_order = async |key: &str| {
        let line =
            format!(r#"{{"business_key": "{key}", "payload": {{"total": 1, "lines": []}}}}"#);
        program
            .clone()
            .with_stdin(line)
            .run(&["enqueue", "books:create-invoice", "--file", "-"])
            .await
            .assert_success()
    };
    assert_contains_all(
        &program.run(&["status"]).await.assert_exit_code(1),
        &["has no ledger yet"],
    );
    enqueue_order("o-1").await;
    assert_eq!(read_server_pid(&data_directory), None);

    let daemon = program.clone().with_env("SLUIS__LOG__LEVEL", "debug").start_daemon().await;
    daemon.wait_for_log("\"verified\"", 1).await;
    let server_pid = read_server_pid(&data_directory).unwrap();
    daemon.kill().await;
    let daemon = program.start_daemon().await;
    assert_eq!(read_server_pid(&data_directory), Some(server_pid));

    // SIGQUIT is an immediate shutdown, so the server must run crash recovery.
    kill_process(server_pid, Signal::QUIT).unwrap();
    daemon.wait_for_log("\"ready\"", 2).await;
    assert_eq!(enqueue_order("o-1").await, "0 created, 1 known\n");
    daemon.stop().await;
    assert_eq!(
        (read_server_pid(&data_directory), provider.lock_state().objects.get_all("invoices").len()),
        (None, 1)
    );

    let managed = sluis_store::db::managed::ManagedPostgres::start(&data_directory).unwrap();
    let settings = "select current_setting('fsync') || ' ' || current_setting('listen_addresses')";
    let settings: String = sqlx::query_scalar(settings)
        .fetch_one(&mut managed.get_address().0.connect().await.unwrap())
        .await
        .unwrap();
    assert_eq!(settings, "on ");
}

#[tokio::test]
async fn postgres_binaries_are_found_outside_path() {
    if !Path::new("/usr/lib/postgresql").exists() {
        return eprintln!("skipped: this system has no Debian layout");
    }
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("sluis.toml"), "database.managed = 'data'").unwrap();
    Program::in_directory(directory.path())
        .with_env("PATH", "/nonexistent")
        .run(&["migrate"])
        .await
        .assert_success();
    assert!(directory.path().join("data/postgres/data/PG_VERSION").exists());
}
