//! Intake through SQL: duplicates, conflicts and limits.

use sluis_sandbox::{Fault, FaultAction, RequestKind::*};
use sqlx::AssertSqlSafe;

use crate::support::*;

#[tokio::test]
async fn enqueue_commits_or_rolls_back_with_caller_transaction() {
    let env = TestEnvironment::new("").await;
    let _daemon = env.start_daemon().await;
    env.execute_sql(
        "begin; select sluis.enqueue('books:invoice', 'dropped', '{\"total\": 1}'); rollback",
    )
    .await;
    env.execute_sql(
        "begin; select sluis.enqueue('books:invoice', 'kept', jsonb_build_object('total', 1), pool => 'live',
            owner => 'anna', reason => 'a phone order'); commit",
    )
    .await;
    env.wait_for_state("kept", "verified").await;
    env.assert_one_invoice_each(1);
    assert_eq!(
        env.get_ledger_column("kept", "concat_ws(' ', owner, revision, idempotency_key)").await,
        "anna 1 kept:books:invoice:v1"
    );
    assert_contains_all(&env.explain_action("kept").await, &["a phone order"]);
}

#[tokio::test]
async fn only_change_in_rendered_request_is_conflict() {
    let lines = "{ for = 'line in payload.lines', each = '{{ line.price }}' }";
    let env = TestEnvironment::new(&format!(
        "endpoints.books.operations.invoice.write.json.lines = {lines}"
    ))
    .await;
    for (payload, expected_outcome) in [
        (r#"{"total": 3, "lines": [{"price": 1}, {"price": 2}]}"#, "created"),
        (r#"{"lines": [{"price": 1}, {"price": 2}],   "total": 3}"#, "known"),
        (
            r#"{"total": 3, "lines": [{"price": 1, "note": "x"}, {"price": 2}], "tags": ["vip"]}"#,
            "known",
        ),
        (r#"{"total": 3, "lines": [{"price": 2}, {"price": 1}]}"#, "conflict"),
        (r#"{"total": 3, "lines": [{"price": 2}, {"price": 1}]}"#, "conflict"),
        (r#"{"total": 3, "lines": [{"price": 1}, {"price": 2}, {}]}"#, "conflict"),
    ] {
        assert_eq!(
            env.enqueue_action(INVOICE, "o-1", payload).await,
            expected_outcome,
            "{payload}"
        );
    }
    assert_eq!(env.get_state_history("o-1").await, "queued");
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["2 conflict(s) or difference(s) on books:invoice, with finance"],
    );
    env.run_cli(&["resolve", "o-1", "--keep", "--why", "the first is right"])
        .await
        .assert_success();
    assert_eq!(env.get_status().await["conflicts"], serde_json::json!([]));
}

#[tokio::test]
async fn newer_version_replaces_payload_until_write_intent() {
    let env = TestEnvironment::new("").await;
    let offer_total = async |total: u32, version| {
        env.enqueue_action_version(
            INVOICE,
            "o-1",
            &format!(r#"{{"total": {total}}}"#),
            Some(version),
        )
        .await
    };
    assert_eq!(offer_total(1, "2026-10-25T02:30:00+02:00").await, "created");
    assert_eq!(offer_total(2, "2026-10-25T02:10:00+01:00").await, "replaced");
    assert_eq!(offer_total(2, "2026-10-25T05:00:00Z").await, "known");
    assert_eq!(offer_total(3, "2026-10-25T04:00:00Z").await, "outdated");
    for unordered_version in ["2026-10-25T05:00:00Z", "7", "etag-a1b2", "2026-13-45T00:00:00Z"] {
        assert_eq!(offer_total(4, unordered_version).await, "conflict");
    }
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(offer_total(5, "2026-10-26T00:00:00Z").await, "conflict");
    assert_eq!(env.get_objects("invoices")[0]["total"], 2);
}

#[tokio::test]
async fn payload_replaced_during_lookup_is_sent() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Read).then(FaultAction::Hold));
    let _daemon = env.start_daemon().await;
    env.execute_sql("select sluis.enqueue('books:invoice', 'o-1', '{\"total\": 1}', 'backfill', source_version => 'v9')").await;
    env.wait_for_request(|sandbox_state| sandbox_state.in_flight_count == 1).await;
    assert_eq!(
        env.enqueue_action_version(INVOICE, "o-1", r#"{"total": 2}"#, Some("v10")).await,
        "replaced"
    );
    env.provider.release_responses();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!((env.get_writes().len(), &env.get_objects("invoices")[0]["total"]), (1, &2.into()));
}

#[tokio::test]
async fn replacement_racing_write_intent_is_sent_or_reported_as_conflict() {
    let env = TestEnvironment::new("").await;
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    let mut expected_totals = Vec::new();
    for key in (0..150).map(|n| format!("o-{n}")) {
        env.enqueue_action_version(INVOICE, &key, r#"{"total": 1}"#, Some("1")).await;
        env.execute_sql(&format!("select pg_sleep({} / 4000.0)", expected_totals.len() % 20)).await;
        let outcome = env.enqueue_action_version(INVOICE, &key, r#"{"total": 2}"#, Some("2")).await;
        expected_totals.push((key, if outcome == "replaced" { 2 } else { 1 }));
    }
    env.wait_until_idle().await;
    let invoices = env.get_objects("invoices");
    for (key, total) in &expected_totals {
        assert_eq!(
            invoices.iter().find(|invoice| invoice["reference"] == *key).unwrap()["total"],
            *total,
            "{key}"
        );
    }
    let conflict_count = expected_totals.iter().filter(|(_, total)| *total == 1).count();
    assert_eq!(
        env.query_text("select count(*) from sluis.review_items").await,
        conflict_count.to_string()
    );
}

#[tokio::test]
async fn invalid_offers_are_rejected_with_reason() {
    let env = TestEnvironment::new("").await;
    for (arguments, expected_error) in [
        ("'books:invoce', 'k', '{}'", "unknown operation 'books:invoce'"),
        ("'books:invoice', '', '{}'", "business_key is empty"),
        ("'books:invoice', 'k ', '{}'", "a space at its start or end"),
        ("'books:invoice', e'a\\nb', '{}'", "control character"),
        ("'books:invoice', repeat('k', 401), '{}'", "longer than 400"),
        ("'books:invoice', 'k', null", "payload is missing"),
        ("'books:invoice', 'k', to_jsonb(repeat('x', 1048576))", "larger than 1 MiB"),
        ("'books:invoice', 'k', (repeat('[', 66) || repeat(']', 66))::jsonb", "deeper than 64"),
        ("'books:invoice', 'k', '{}', 'bulk'", "neither live nor backfill"),
        ("'books:invoice', 'k', '{}', priority => 101", "priority"),
        ("'books:invoice', 'k', '{}', not_before => 'infinity'", "not_before"),
        ("'other:ping', 'k', '{}', 'backfill'", "set backfill_without_lookup = true"),
    ] {
        let result = sqlx::raw_sql(AssertSqlSafe(format!("select sluis.enqueue({arguments})")))
            .execute(&env.db)
            .await;
        assert_contains_all(&result.unwrap_err().to_string(), &[expected_error]);
    }
    assert_eq!(env.count_actions("true").await, 0);
    env.execute_sql("select sluis.enqueue('books:invoice', repeat('𝄞', 400), (repeat('[', 64) || repeat(']', 64))::jsonb)").await;
}

#[tokio::test]
async fn payload_is_not_replaced_after_lookup_finds_object() {
    let env = TestEnvironment::new("endpoints.books.operations.invoice.look_first = true").await;
    env.insert_invoice("o-1", "9");
    let _daemon = env.start_daemon().await;
    env.enqueue_action_version(INVOICE, "o-1", r#"{"total": 1}"#, Some("1")).await;
    env.wait_for_state("o-1", "needs_review/target_mismatch").await;
    assert_eq!(
        env.enqueue_action_version(INVOICE, "o-1", r#"{"total": 2}"#, Some("2")).await,
        "conflict"
    );
}

#[tokio::test]
async fn batches_in_opposite_order_do_not_deadlock() {
    let env = TestEnvironment::new("").await;
    let enqueue_batch = async |version: u32, sort_order: &str| {
        env.execute_sql(&format!(
            "select count(*) from sluis.enqueue_json((select jsonb_agg(jsonb_build_object('operation', '{INVOICE}',
                'business_key', 'o-' || n, 'source_version', {version}, 'payload', jsonb_build_object('total', {version}))
                order by n {sort_order}) from generate_series(1, 1500) n))"
        ))
        .await;
    };
    tokio::join!(enqueue_batch(1, "asc"), enqueue_batch(1, "desc"));
    tokio::join!(enqueue_batch(2, "asc"), enqueue_batch(3, "desc"));
    assert_eq!(env.count_actions("source_version = '3'").await, 1500);
}

#[tokio::test]
async fn correction_uses_payload_of_open_conflict() {
    let env = TestEnvironment::new("team.one_person = true").await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.enqueue_action(INVOICE, "o-1", r#"{"total": "12.00"}"#).await, "conflict");
    env.run_cli(&["resolve", "o-1", "--correct", "--reversed", "--yes", "--why", "it grew"])
        .await
        .assert_success();
    assert_eq!(
        env.query_text("select payload ->> 'total' from sluis.actions where revision = 2").await,
        "12.00"
    );
    assert_eq!(
        env.query_text("select count(*) from sluis.review_items where closed_at is null").await,
        "0"
    );
}
