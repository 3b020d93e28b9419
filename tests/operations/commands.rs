//! The commands that a new user runs first.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
async fn demo_succeeds_and_ignores_environment_variables() {
    let directory = tempfile::tempdir().unwrap();
    let program = Program::in_directory(directory.path())
        .with_env("SLUIS__DATABASE__URL", "postgres://127.0.0.1:9/real");
    assert_contains_all(
        &program.run(&["demo", "--exit"]).await.assert_success(),
        &[
            "429",
            "503",
            "no response",
            "released in batches",
            "39 equal, 1 source_only",
            "contains 39 invoices",
        ],
    );
}

#[tokio::test]
async fn starter_config_works_as_documented() {
    let directory = tempfile::tempdir().unwrap();
    let program = Program::in_directory(directory.path());
    assert_contains_all(
        &program.run(&["run"]).await.assert_exit_code(2),
        &["`sluis init` writes one"],
    );
    program.run(&["init"]).await.assert_success();
    program.run(&["init"]).await.assert_exit_code(2);

    let mut sandbox =
        program.spawn(&["sandbox", "--listen", "127.0.0.1:0", "--fault", r#"{"then": "drop"}"#]);
    let line =
        BufReader::new(sandbox.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = line.split([' ', ';']).find(|word| word.starts_with("http://")).unwrap();
    let program = program
        .with_env("SLUIS__ENDPOINTS__BOOKS__BASE_URL", url)
        .with_env("SLUIS__SERVER__LISTEN", "127.0.0.1:0");
    let daemon = program.clone().with_env("SLUIS__LOG__LEVEL", "debug").start_daemon().await;

    let starter = std::fs::read_to_string(directory.path().join("sluis.toml")).unwrap();
    let order = starter.split('\'').find(|part| part.starts_with("{\"business_key")).unwrap();
    program
        .clone()
        .with_stdin(order)
        .run(&["enqueue", "books:create-invoice", "--file", "-"])
        .await
        .assert_success();
    daemon.wait_for_log("\"verified\"", 1).await;
    daemon.stop().await;

    let objects =
        reqwest::get(format!("{url}/_sandbox/objects")).await.unwrap().bytes().await.unwrap();
    let invoices = &serde_json::from_slice::<Value>(&objects).unwrap()["invoices"];
    assert_eq!(
        (invoices.as_array().unwrap().len(), &invoices[0]["lines"][0]["price"]),
        (1, &"12.10".into())
    );
    assert_contains_all(
        &program.run(&["explain", "order-1"]).await.assert_success(),
        &["is verified", "no response"],
    );
    assert_contains_all(
        &program.run(&["explain", "order-2"]).await.assert_exit_code(1),
        &["no action has the key order-2"],
    );
}

#[tokio::test]
async fn control_characters_in_stored_text_are_escaped() {
    let env = TestEnvironment::new("").await;
    env.provider
        .inject_fault(sluis_sandbox::Fault::default().status(400).body("\x1b[2J\nforged line"));
    let daemon = env.start_daemon().await;
    env.enqueue_action(INVOICE, "it's $(here)", r#"{"total": 1}"#).await;
    env.wait_until_idle().await;
    assert_contains_all(&env.explain_action("it's $(here)").await, &[r"\u{1b}[2J forged line"]);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &[r"sluis explain 'it'\''s $(here)'"],
    );
    assert!(daemon.get_log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[tokio::test]
async fn concurrent_replicas_migrate_once_and_reject_newer_schema() {
    let env = TestEnvironment::new("").await;
    env.execute_sql("drop schema sluis cascade").await;
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_exit_code(1),
        &["run `sluis migrate`"],
    );
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    assert_eq!(
        env.query_text("select count(*) from pg_tables where schemaname = 'public'").await,
        "0"
    );
    assert_eq!(env.get_status().await["daemons"], 3);

    env.execute_sql("insert into sluis.migrations values (9999, 'future', now(), true, '', 0)")
        .await;
    for command in ["run", "status"] {
        assert_contains_all(
            &env.run_cli(&[command]).await.assert_exit_code(1),
            &["upgrade this binary"],
        );
    }
}
