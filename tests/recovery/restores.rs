//! Restored, cloned and promoted databases, and the erasure and purging of data.

use std::{fs, process::Stdio};

use serde_json::Value;
use sluis_store::db::managed::ManagedPostgres;
use sqlx::ConnectOptions;
use tokio::process::Command;

use crate::support::*;

/// Copies the ledger to a new database, and returns its URL.
pub async fn copy_database(env: &TestEnvironment) -> String {
    let url = env.cluster.create_database().await;
    run_shell(&format!(
        "pg_dump --no-owner '{}' | psql --quiet --set ON_ERROR_STOP=1 '{url}'",
        env.database_url
    ))
    .await;
    url
}

async fn run_shell(command_line: &str) {
    let status = Command::new("sh").args(["-c", command_line]).stdout(Stdio::null()).status().await;
    assert!(status.unwrap().success());
}

pub fn switch_database(env: &mut TestEnvironment, url: String) {
    env.patch_config(&format!("database.url = '{url}'"));
    env.db = sqlx::PgPool::connect_lazy(&url).unwrap();
    env.database_url = url;
}

#[tokio::test]
async fn restored_backup_is_held_until_adopted_and_creates_no_duplicates() {
    let idempotency_config = "endpoints.books.operations.invoice.idempotency = { header = 'Idempotency-Key', window = '24h' }";
    let mut env =
        TestEnvironment::new(&format!("{idempotency_config}\nendpoints.books.timeout = '1s'"))
            .await;
    env.enqueue_invoices("sent", 3, "live").await;
    env.enqueue_invoice("unsent").await;
    let backup_url = copy_database(&env).await;
    env.run_cli(&["resolve", "unsent", "--cancel", "--why", "for the test"]).await.assert_success();
    let original = env.start_daemon().await;
    env.enqueue_invoice("forgotten").await;
    env.wait_until_idle().await;
    original.stop().await;
    let request_count = env.provider.lock_state().request_log.len();

    switch_database(&mut env, backup_url);
    let daemon = env.start_daemon().await;
    assert_contains_all(
        &env.run_cli(&["resume"]).await.assert_success(),
        &["Only `sluis adopt` lifts that"],
    );
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["(restored)", "sluis adopt"],
    );
    env.run_cli(&["doctor"]).await.assert_exit_code(1);
    daemon.stop().await;
    assert_eq!(env.provider.lock_state().request_log.len(), request_count);

    let _daemon = env.start_daemon().await;
    assert_contains_all(
        &env.run_cli(&["adopt", "--why", "the disk died"]).await.assert_success(),
        &["4 open action(s) are in doubt"],
    );
    env.enqueue_invoice("new").await;
    env.wait_until_idle().await;
    env.wait_for_state("unsent", "needs_review/outcome_unknown").await;
    assert_eq!(env.count_actions("reason = 'already_there'").await, 3);
    env.assert_one_invoice_each(5);

    env.run_cli(&[
        "resolve",
        "--cause",
        "outcome_unknown",
        "--absent",
        "--why",
        "not in the books",
        "--yes",
    ])
    .await
    .assert_success();
    env.wait_until_idle().await;
    env.run_cli(&["pause"]).await.assert_success();
    env.enqueue_invoice("forgotten").await;
    env.run_cli(&["adopt", "--close", "--why", "reconciled"]).await.assert_success();
    env.run_cli(&["resume"]).await.assert_success();
    env.enqueue_invoice("after").await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(7);
    assert!(
        !env.get_requests(sluis_sandbox::RequestKind::Read)
            .iter()
            .any(|call| call.contains_text("after"))
    );
}

#[tokio::test]
async fn dump_loaded_while_daemon_runs_sends_nothing() {
    for (psql_options, expected_log) in
        [("", "loaded over a ledger"), ("-1 -c 'drop schema sluis cascade'", "was replaced")]
    {
        let original = TestEnvironment::new("").await;
        let env = TestEnvironment::new("").await;
        original.enqueue_invoice("sent-since").await;
        let daemon = env.start_daemon().await;
        run_shell(&format!(
            "pg_dump --no-owner '{}' | psql '{}' {psql_options} -f - 2>&1",
            original.database_url, env.database_url
        ))
        .await;
        daemon.wait_for_log(expected_log, 1).await;
        env.wait_until("select count(*) = 1 from sluis.holds where cause = 'restored'").await;
        assert_eq!(env.count_actions("attempts = 0").await, 1);
        assert!(env.get_writes().is_empty());
    }
}

#[tokio::test]
async fn restored_action_still_needs_release_and_nothing_lost_avoids_in_doubt() {
    let mut env = TestEnvironment::new(&format!("{RESEND}endpoints.books.timeout = '1s'")).await;
    env.patch_config(INVOICE_EFFECT);
    env.enqueue_invoice("o-1").await;
    for (options, expected_in_doubt) in [(&["--nothing-lost"][..], "false"), (&[], "true")] {
        let backup_url = copy_database(&env).await;
        switch_database(&mut env, backup_url);
        env.run_cli(&[&["adopt", "--why", "moved"], options].concat()).await.assert_success();
        let _daemon = env.start_daemon().await;
        env.wait_for_state("o-1", "needs_review/release_required").await;
        assert_eq!(
            (env.get_ledger_column("o-1", "in_doubt").await.as_str(), env.get_writes().len()),
            (expected_in_doubt, 0)
        );
    }
    let _daemon = env.start_daemon().await;
    env.run_cli(&["resolve", "o-1", "--release", "--why", "fine"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn promotion_is_detected_as_restore_and_restart_is_not() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("sluis.toml"), "database.managed = 'data'").unwrap();
    let program = Program::in_directory(directory.path());
    let data_directory = directory.path().join("data");
    for _ in 0..2 {
        program.run(&["migrate"]).await.assert_success();
    }
    program.run(&["status", "--check"]).await.assert_success();

    fs::write(data_directory.join("postgres/data/standby.signal"), "").unwrap();
    let standby = ManagedPostgres::start(&data_directory).unwrap();
    sqlx::query("select pg_promote()")
        .execute(&mut standby.get_address().0.connect().await.unwrap())
        .await
        .unwrap();
    program.run(&["migrate"]).await.assert_success();
    assert_contains_all(
        &program.run(&["status"]).await.assert_success(),
        &["(restored)", "timeline 00000001", "timeline 00000002"],
    );
}

#[tokio::test]
async fn erased_or_purged_payload_is_removed_and_replay_is_no_op() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.write.json.name = '{{ payload.name }}'",
    )
    .await;
    let offer_invoice = async |key: &str, name: &str| {
        env.enqueue_action(INVOICE, key, &format!(r#"{{"total": 1, "name": "{name}"}}"#)).await
    };
    let daemon = env.start_daemon().await;
    for (key, name) in [("o-1", "Jansen"), ("o-1:refund", "Jansen"), ("o-10", "Bakker")] {
        offer_invoice(key, name).await;
    }
    env.wait_until_idle().await;
    env.run_cli(&["pause"]).await.assert_success();
    offer_invoice("open", "Visser").await;
    assert_contains_all(
        &env.run_cli(&["erase", "open", "--why", "asked"]).await.assert_exit_code(1),
        &["still open"],
    );
    assert_contains_all(
        &env.run_cli(&["erase", "o-1", "--why", "asked"]).await.assert_success(),
        &["Erased 2"],
    );
    let check_names_stored = async || {
        let rows = env.dump_tables().await;
        ["Jansen", "Bakker", "Visser"].map(|name| rows.contains(name))
    };
    assert_eq!(check_names_stored().await, [false, true, true]);

    env.patch_config("retention.purge_after = '200ms'");
    daemon.reload().await;
    daemon.wait_for_log("old payloads are purged", 1).await;
    assert_eq!(check_names_stored().await, [false, false, true]);
    assert_eq!(
        [offer_invoice("o-1", "Jansen").await, offer_invoice("o-10", "Smit").await],
        ["known", "known"]
    );
    env.run_cli(&["resume"]).await.assert_success();
    daemon.wait_for_log("old payloads are purged", 2).await;
    assert_eq!(check_names_stored().await, [false; 3]);
    env.assert_one_invoice_each(4);

    let export =
        env.run_cli(&["export", "--from", &format_time_from_now(-60)]).await.assert_success();
    let lines: Vec<Value> =
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count_lines = |kind: &str| lines.iter().filter(|line| line["type"] == kind).count();
    assert_eq!(
        (count_lines("action"), count_lines("decision"), count_lines("hold") >= 2),
        (4, 1, true)
    );
    assert_contains_all(
        &export,
        &[
            &env.get_ledger_column("o-1", "target_id").await,
            &env.get_ledger_column("o-1", "payload_hash").await,
        ],
    );
}

#[tokio::test]
async fn purge_clears_source_record_bodies() {
    let shop = ShopFixture::new("retention.purge_after = '200ms'").await;
    let daemon = shop.start_daemon().await;
    shop.insert_order_with_webhook(&daemon, &sluis_sandbox::Order::new(1)).await;
    shop.wait_until_processed().await;
    shop.wait_until("select bool_and(body = '') and not exists (select from sluis.actions where erased_at is null) from sluis.records").await;
    assert!(!shop.dump_tables().await.contains("customer@example.com"));
}

#[tokio::test]
async fn adoption_includes_action_whose_payload_is_replaced_concurrently() {
    let env = TestEnvironment::new("").await;
    env.enqueue_invoice("replaced").await;
    let mut replacement = env.db.begin().await.unwrap();
    sqlx::raw_sql(
        "update sluis.queue set payload_version = payload_version + 1, seq = seq + 1;
        update sluis.actions set payload_version = payload_version + 1",
    )
    .execute(&mut *replacement)
    .await
    .unwrap();
    let commit_when_awaited = async {
        env.wait_until(
            "select exists (
                select from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'
            )",
        )
        .await;
        replacement.commit().await.unwrap();
    };
    let (output, ()) =
        tokio::join!(env.run_cli(&["adopt", "--why", "restored"]), commit_when_awaited);
    assert_contains_all(&output.assert_success(), &["1 open action(s) are in doubt"]);
}

#[tokio::test]
async fn undecodable_queue_row_blocks_no_other_action_and_continues_after_repair() {
    let env = TestEnvironment::new("endpoints.books.concurrency = 1").await;
    env.enqueue_invoice("undecodable").await;
    env.execute_sql("update sluis.queue set reason = 'unknown_reason'").await;
    env.enqueue_invoice("valid").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("valid", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(
        &env.query_text("select note from sluis.review_items").await,
        &["cannot decode the stored name \"unknown_reason\""],
    );
    env.run_cli(&["status"]).await.assert_success();

    env.execute_sql("update sluis.queue set reason = null, wake_at = null").await;
    env.wait_for_state("undecodable", "verified").await;
    env.assert_one_invoice_each(2);
}
