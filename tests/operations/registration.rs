//! Which commands update a registered operation, and what a rename does to holds.

use std::fs;

use crate::support::*;

const OFFER: &str = r#"{"business_key": "o-1", "payload": {"total": "10.10"}}"#;

/// Replaces `old` by `new` in the configuration, and declares `operation` a rename of the invoice.
fn rename_invoice(env: &TestEnvironment, [old, new]: [&str; 2], operation: &str) {
    let config = fs::read_to_string(env.get_config_path()).unwrap();
    fs::write(env.get_config_path(), config.replace(old, new)).unwrap();
    let table = operation.replace(':', ".operations.");
    env.patch_config(&format!("endpoints.{table}.formerly = '{INVOICE}'"));
}

async fn run_enqueue(env: &TestEnvironment, operation: &str) -> Output {
    env.create_cli().with_stdin(OFFER).run(&["enqueue", operation, "--file", "-"]).await
}

#[tokio::test]
async fn only_migrate_and_daemon_update_registered_operation() {
    let env = TestEnvironment::new("").await;
    let owner_sql = "select owner from sluis.operations where name = 'books:invoice'";
    env.patch_config("endpoints.books.owner = 'technical'");
    env.patch_config("endpoints.other.operations.new = { write = { path = '/new', json = '{{ payload }}' }, trust_response = true }");
    run_enqueue(&env, INVOICE).await.assert_success();
    run_enqueue(&env, "other:new").await.assert_success();
    env.run_cli(&["adopt", "--nothing-lost", "--why", "test"]).await.assert_success();
    assert_eq!(env.query_text(owner_sql).await, "finance");
    env.run_cli(&["migrate"]).await.assert_success();
    assert_eq!(env.query_text(owner_sql).await, "technical");

    rename_invoice(&env, ["operations.invoice", "operations.bill"], "books:bill");
    assert_contains_all(
        &run_enqueue(&env, "books:bill").await.assert_exit_code(1),
        &["has not been renamed"],
    );
    assert_eq!(env.query_text(owner_sql).await, "technical");
}

#[tokio::test]
async fn hold_survives_rename_before_and_after_reload() {
    for (option, old_scope, new_scope, replacement, operation) in [
        (
            "--operation",
            INVOICE,
            "books:bill",
            ["operations.invoice", "operations.bill"],
            "books:bill",
        ),
        (
            "--endpoint",
            "books",
            "accounts",
            ["endpoints.books", "endpoints.accounts"],
            "accounts:invoice",
        ),
    ] {
        let env = TestEnvironment::new("").await;
        let daemon = env.start_daemon().await;
        env.run_cli(&["pause", option, old_scope]).await.assert_success();
        env.enqueue_invoice("held").await;
        rename_invoice(&env, replacement, operation);
        env.run_cli(&["migrate"]).await.assert_success();
        env.ping_daemon().await;
        daemon.reload().await;
        env.ping_daemon().await;
        assert_eq!(env.get_writes().len(), 0, "the hold of {option} must cover {operation}");

        env.run_cli(&["resume", option, new_scope]).await.assert_success();
        env.wait_for_state("held", "verified").await;
        env.wait_until_holds_lifted().await;
    }
}

#[tokio::test]
async fn operation_that_leaves_held_endpoint_stays_held() {
    let env = TestEnvironment::new("endpoints.books.operations.note = { write = { path = '/notes', json = '{{ payload }}' }, trust_response = true }").await;
    env.run_cli(&["pause", "--endpoint", "books"]).await.assert_success();
    rename_invoice(&env, ["books.operations.invoice", "other.operations.invoice"], "other:invoice");
    env.run_cli(&["migrate"]).await.assert_success();
    let scopes_sql =
        "select string_agg(scope::text, ' ' order by id) from sluis.holds where lifted_at is null";
    assert_eq!(
        env.query_text(scopes_sql).await,
        r#"{"endpoint": "books"} {"operation": "other:invoice"}"#
    );
}
