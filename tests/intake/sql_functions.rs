//! The SQL functions: their agreement with the Rust code, and intake around a restore.

use std::time::Duration;

use serde_json::{Value, json};
use sluis_core::action::state::State;
use strum::VariantNames;

use crate::support::*;

async fn enqueue_offer(env: &TestEnvironment, offer: &Value) -> String {
    let query = sqlx::query_scalar("select outcome from sluis.enqueue_json($1)");
    query.bind(json!([offer])).fetch_one(&env.db).await.unwrap()
}

fn build_withdrawal(business_key: &str) -> Value {
    json!({"operation": INVOICE, "business_key": business_key, "payload": {"total": "10.10"},
        "withdraw": true})
}

#[tokio::test]
async fn needs_review_matches_rust_for_every_state() {
    let env = TestEnvironment::new("").await;
    let state_count = env.query_text("select cardinality(enum_range(null::sluis.state))").await;
    assert_eq!(state_count, State::VARIANTS.len().to_string());
    for name in State::VARIANTS {
        let expected = name.parse::<State>().unwrap().needs_attention();
        let actual = env.query_text(&format!("select sluis.needs_review('{name}')")).await;
        assert_eq!(actual, expected.to_string(), "{name}");
    }
}

/// `sluis dry-run` builds the key in Rust, and intake builds it in SQL.
#[tokio::test]
async fn build_idempotency_key_matches_rust() {
    let env = TestEnvironment::new(
        "[endpoints.books.operations.event]
        write = { path = '/events', json = { key = '<{{ idempotency_key }}>' } }
        trust_response = true

        [endpoints.books.operations.stock]
        write = { method = 'PUT', path = '/stock', json = { key = '<{{ idempotency_key }}>' } }
        trust_response = true
        sets_value = true",
    )
    .await;
    for (operation, business_key, source_version) in [
        ("books:event", "plain", None),
        ("books:event", "shop:order-1", Some("7")),
        ("books:stock", "sku", Some("2027-01-02T03:04:05Z")),
    ] {
        env.enqueue_action_version(operation, business_key, "{}", source_version).await;
        let sql_key = env.get_ledger_column(business_key, "idempotency_key").await;
        let mut arguments = vec!["dry-run", operation, "--key", business_key, "--payload", "{}"];
        arguments.extend(source_version.into_iter().flat_map(|value| ["--source-version", value]));
        assert_contains_all(
            &env.run_cli(&arguments).await.assert_success(),
            &[&format!("<{sql_key}>")],
        );
    }
    let query = "select sluis.build_idempotency_key('order-1', 'books:event', 2, false, '7')";
    assert_eq!(env.query_text(query).await, "order-1:books:event:v2");
}

#[tokio::test]
async fn replaced_payload_keeps_predecessor_ids_after_adopt() {
    let env = TestEnvironment::new(&format!("{RESEND}endpoints.books.timeout = '1s'")).await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("first").await;
    env.wait_for_state("first", "verified").await;
    env.run_cli(&["pause"]).await.assert_success();
    let mut offer = json!({"operation": INVOICE, "business_key": "second", "source_version": "1",
        "payload": {}, "after": [{"operation": INVOICE, "business_key": "first", "into": "total"}]});
    enqueue_offer(&env, &offer).await;
    env.wait_for_state("second", "queued").await;
    daemon.stop().await;

    offer["source_version"] = json!("2");
    offer["payload"] = json!({"total": "outdated"});
    assert_eq!(enqueue_offer(&env, &offer).await, "replaced");
    env.run_cli(&["adopt", "--why", "restored"]).await.assert_success();
    env.run_cli(&["resume"]).await.assert_success();
    let _daemon = env.start_daemon().await;
    env.wait_for_state("second", "verified").await;
    assert_eq!(
        env.get_objects("invoices")[1]["total"],
        env.get_ledger_column("first", "target_id").await
    );
}

#[tokio::test]
async fn withdrawal_during_recovery_runs_lookup_and_never_writes() {
    let env = TestEnvironment::new(RESEND).await;
    let target_id = env.insert_invoice("sent-after-backup", "10.10");
    env.run_cli(&["adopt", "--why", "restored"]).await.assert_success();
    for business_key in ["sent-after-backup", "unsent"] {
        assert_eq!(enqueue_offer(&env, &build_withdrawal(business_key)).await, "too_late");
    }

    let _daemon = env.start_daemon().await;
    env.wait_for_state("sent-after-backup", "verified").await;
    assert_eq!(env.get_ledger_column("sent-after-backup", "target_id").await, target_id);
    env.wait_until("select (checkpoint #>> '{doubt,absent}')::boolean from sluis.queue").await;
    env.ping_daemon().await;
    env.wait_for_state("unsent", "needs_review/outcome_unknown").await;
    assert!(env.get_writes().is_empty());

    env.run_cli(&["adopt", "--close", "--why", "reconciled"]).await.assert_success();
    assert_eq!(enqueue_offer(&env, &build_withdrawal("after-recovery")).await, "withdrawn");
}

#[tokio::test]
async fn daemon_of_another_schema_version_claims_nothing() {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    // Like a migration, this waits for running rounds.
    env.execute_sql(
        "insert into sluis.migrations select 9999, 'future', now(), true, '', 0
        from pg_advisory_xact_lock(hashtext('sluis.round'), 0)",
    )
    .await;
    daemon.wait_for_log("the ledger has schema version 9999", 1).await;
    env.enqueue_invoice("o-1").await;
    // The daemon logs a repeated error only once, so no event shows that it has retried.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(env.count_actions("state = 'queued' and attempts = 0").await, 1);
    assert!(env.get_writes().is_empty());

    env.execute_sql("delete from sluis.migrations where version = 9999").await;
    env.wait_for_state("o-1", "verified").await;
}
