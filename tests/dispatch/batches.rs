//! Batched writes: one request, with a separate result for each action.

use serde_json::{Value, json};
use sluis_sandbox::{
    Fault, FaultAction, GenericProvider, MockRequest, MockResponse, ObjectStore, Provider,
    RequestKind::*,
};

use crate::support::*;

/// Creates each invoice of a batch, except those whose reference contains "bad".
#[derive(Default)]
struct BatchProvider {
    /// The behaviour for a batch with an invalid item: the response status, whether the valid items
    /// are created, and whether the response has a result for each item.
    failure_mode: (u16, bool, bool),
    fallback: GenericProvider,
}

impl Provider for BatchProvider {
    fn handle_request(&mut self, call: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        if call.method == "GET" {
            return self.fallback.handle_request(call, objects);
        }
        let (status, creates_items, reports_results) =
            if call.contains_text("bad") { self.failure_mode } else { (200, true, true) };
        let items = call.parse_json()["invoices"]
            .as_array()
            .cloned()
            .unwrap()
            .into_iter()
            .filter(|_| creates_items);
        let create_item = |item: Value| match item["reference"].as_str().unwrap().contains("bad") {
            true => json!({"reference": item["reference"], "error": "no such customer"}),
            false => objects.insert("invoices", item),
        };
        let results: Vec<_> = items.map(create_item).rev().collect();
        MockResponse::from_json(
            status,
            &if reports_results {
                json!({"results": results})
            } else {
                json!({"error": "one failed"})
            },
        )
    }
}

const BATCH_CONFIG: &str = r#"
[endpoints.books.operations.invoice]
write.json = { reference = "-", total = "-", invoices = "{{ items }}" }
[endpoints.books.operations.invoice.batch]
item = { reference = "{{ business_key }}", total = "{{ payload.total }}" }
max_size = 3
max_wait = "100ms"
results = "/results"
match."/reference" = "{{ business_key }}"
rules = [{ body."/error" = { present = true }, class = "invalid" }]
"#;

async fn create_batch_environment(
    failure_mode: (u16, bool, bool),
    config_patch: &str,
) -> TestEnvironment {
    let env = TestEnvironment::with_provider(
        BatchProvider { failure_mode, ..BatchProvider::default() },
        BATCH_CONFIG,
    )
    .await;
    env.patch_config(config_patch);
    env
}

fn list_batch_sizes(env: &TestEnvironment) -> Vec<usize> {
    let mut sizes: Vec<_> = env
        .get_writes()
        .iter()
        .map(|write| write.parse_json()["invoices"].as_array().unwrap().len())
        .collect();
    sizes.sort_unstable();
    sizes
}

/// Sends two valid orders with an invalid one between them. Returns the `state/reason` of the
/// invalid one.
async fn run_batch_with_invalid_member(env: &TestEnvironment) -> String {
    for key in ["o-1", "bad", "o-2"] {
        env.enqueue_invoice(key).await;
    }
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(2);
    assert_eq!(env.count_actions("state = 'verified'").await, 2);
    env.get_ledger_column("bad", "state || '/' || reason").await
}

#[tokio::test]
async fn batch_is_sent_at_max_size_or_max_wait_and_is_stored() {
    let env = create_batch_environment(
        (0, false, false),
        "endpoints.books.operations.invoice.batch.max_wait = '1s'",
    )
    .await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 7, "live").await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(7);
    assert_eq!(list_batch_sizes(&env), [1, 3, 3]);
    assert_eq!(env.get_ledger_column("o-7", "updated_at - created_at >= '1s'").await, "true");
    let stored_bodies = env
        .query_text("select string_agg(convert_from(body, 'UTF8'), ' ') from sluis.batches")
        .await;
    assert!(
        env.get_writes()
            .iter()
            .all(|write| stored_bodies.contains(std::str::from_utf8(&write.body).unwrap()))
    );
    assert_contains_all(
        &env.explain_action("o-5").await,
        &["as item 2 of 3 in the batch of action #4"],
    );
}

#[tokio::test]
async fn item_errors_in_response_reject_only_those_members() {
    for status in [200, 400, 500] {
        let env = create_batch_environment((status, true, true), "").await;
        assert_eq!(run_batch_with_invalid_member(&env).await, "rejected/invalid");
        assert_eq!(list_batch_sizes(&env), [3]);
        assert_contains_all(&env.explain_action("bad").await, &["no such customer"]);
    }
}

#[tokio::test]
async fn status_400_without_item_results_leaves_each_outcome_unknown() {
    let env = create_batch_environment((400, true, false), "").await;
    assert_eq!(run_batch_with_invalid_member(&env).await, "needs_review/outcome_unknown");
    assert_eq!(list_batch_sizes(&env), [3]);
}

#[tokio::test]
async fn rejected_all_or_nothing_batch_is_retried_per_member() {
    let env = create_batch_environment(
        (400, false, false),
        "endpoints.books.operations.invoice.batch.all_or_nothing = true",
    )
    .await;
    assert_eq!(run_batch_with_invalid_member(&env).await, "rejected/invalid");
    assert_eq!(list_batch_sizes(&env), [1, 1, 1, 3]);
}

#[tokio::test]
async fn batch_throttle_and_crash_cause_no_duplicates() {
    let env = create_batch_environment(
        (0, false, false),
        &format!("{SHORT_LEASE}{RESEND}endpoints.books.concurrency = 1"),
    )
    .await;
    env.provider.lock_state().faults =
        vec![Fault::on(Write).status(429), Fault::on(Write).then(FaultAction::Hold)];
    env.enqueue_invoices("o", 9, "live").await;
    let daemon = env.start_daemon().await;
    env.wait_for_writes(2).await;
    daemon.kill().await;
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(9);
    assert_eq!(list_batch_sizes(&env).iter().sum::<usize>(), 12);
}

#[tokio::test]
async fn batch_is_charged_per_record_and_limited_by_bytes() {
    let budgets = "budgets = { size = { unit = 'bytes', limit = 9999, per = '1s', max_cost = 99 }, rows = { unit = 'records', limit = 9, per = '1h' } }
        endpoints.books = { budgets = ['size', 'rows'], operations.invoice.batch.max_size = 4 }";
    let env = create_batch_environment((0, false, false), budgets).await;
    env.enqueue_invoices("o", 8, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    assert_eq!(list_batch_sizes(&env), [2; 4]);
    assert_eq!(env.get_status().await["budgets"][0]["used"], 8);
}

#[tokio::test]
async fn stop_rules_evaluate_each_member_result() {
    for (class, cause, expected_write_count) in
        [("invalid", "invalid_run", 4), ("quota_exhausted", "quota_exhausted", 1)]
    {
        let rules = format!("[{{ body.'/error' = {{ present = true }}, class = '{class}' }}]");
        let env = create_batch_environment(
            (200, true, true),
            &format!(
                "endpoints.books = {{ concurrency = 1, operations.invoice.batch.rules = {rules} }}"
            ),
        )
        .await;
        env.enqueue_invoices("bad", 60, "live").await;
        let _daemon = env.start_daemon().await;
        env.wait_for_hold(cause).await;
        env.ping_daemon().await;
        assert_eq!(env.get_writes().len(), expected_write_count);
    }
}

#[tokio::test]
async fn last_batch_is_truncated_to_remaining_quota() {
    let env = create_batch_environment((0, false, false), "budgets.plan = { unit = 'records', limit = 5, per = 'month' }\nendpoints.books.budgets = ['plan']").await;
    env.enqueue_invoices("o", 9, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_hold("quota_exhausted").await;
    assert_eq!(list_batch_sizes(&env), [2, 3]);
}

#[tokio::test]
async fn throttled_batch_resends_only_members_not_created() {
    let env = create_batch_environment((429, true, true), "").await;
    for key in ["o-1", "bad", "o-2"] {
        env.enqueue_invoice(key).await;
    }
    let _daemon = env.start_daemon().await;
    env.wait_for_writes(3).await;
    env.assert_one_invoice_each(2);
    assert_ne!(env.get_ledger_column("bad", "state").await, "rejected");
}
