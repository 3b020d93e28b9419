//! Each stop rule places a hold, reports its reason, and clears.

use std::time::Duration;

use serde_json::json;
use sluis_sandbox::{Exact, Fault, GenericProvider, Puntjes, RateLimiter, RequestKind::*, Sandbox};

use crate::{
    providers::profiles::{build_exact_invoice, start_puntjes_with_customer},
    support::*,
};

const SECOND: Duration = Duration::from_secs(1);

/// Waits for `hold_count` hold events: one for the initial hold, and one for each failed probe.
async fn wait_for_hold_count(env: &TestEnvironment, hold_count: usize) {
    env.wait_until(&format!(
        "select count(*) >= {hold_count} from sluis.hold_events where event like 'held%'"
    ))
    .await;
}

#[tokio::test]
async fn connection_outage_recovers_without_review() {
    let env = TestEnvironment::new(
        "endpoints.books.retry.max_attempts = 3\nendpoints.books.retry.initial_delay = '100ms'",
    )
    .await;
    let address = start_sandbox(GenericProvider::default()).await.address;
    env.patch_config(&format!("endpoints.books.base_url = 'http://{address}'"));
    env.enqueue_invoices("o", 300, "live").await;
    let _daemon = env.start_daemon().await;
    assert_contains_all(
        &env.wait_for_hold("outage").await,
        &["5 consecutive actions failed", "could not connect"],
    );
    wait_for_hold_count(&env, 8).await;

    let provider = Sandbox::start(address, GenericProvider::default()).await.unwrap();
    env.wait_until_idle().await;
    env.wait_until_holds_lifted().await;
    assert_eq!(
        (
            env.count_actions("state = 'verified'").await,
            provider.lock_state().objects.get_all("invoices").len()
        ),
        (300, 300)
    );
}

/// Responds to every request with 503 until several probes have failed, then waits until the queue
/// has drained.
async fn run_gateway_outage(config_patch: &str) -> TestEnvironment {
    let env =
        TestEnvironment::new(&format!("endpoints.books.concurrency = 4\n{config_patch}")).await;
    env.provider.inject_fault(Fault::default().status(503).always());
    env.enqueue_invoices("o", 300, "live").await;
    let _daemon = env.start_daemon().await;
    wait_for_hold_count(&env, 6).await;
    assert!(
        env.get_writes().len() <= 8,
        "{} writes have an unknown outcome",
        env.get_writes().len()
    );
    assert_contains_all(&env.run_cli(&["status"]).await.assert_success(), &["endpoint books"]);
    // A user creates one of the invoices manually during the outage.
    env.insert_invoice("o-200", "200.50");
    env.provider.lock_state().faults.clear();
    env.wait_until_idle().await;
    env.wait_until_holds_lifted().await;
    env
}

#[tokio::test]
async fn outage_with_resend_rule_recovers_without_review_or_duplicates() {
    let env = run_gateway_outage(RESEND).await;
    env.assert_one_invoice_each(300);
    assert_eq!(
        (
            env.count_actions("state = 'verified'").await,
            env.get_ledger_column("o-200", "reason").await
        ),
        (300, "already_there".into())
    );
}

#[tokio::test]
async fn outage_without_lookup_sends_only_first_few_actions_to_review() {
    let env = run_gateway_outage(NO_LOOKUP).await;
    let review_count = env.count_actions("state = 'needs_review'").await;
    assert!((5..=8).contains(&review_count), "{review_count}");
    assert_eq!(env.count_actions("state = 'verified'").await, 300 - review_count);
}

#[tokio::test]
async fn failing_writes_with_successful_probes_need_manual_resume() {
    let env = TestEnvironment::new(
        "endpoints.books.concurrency = 1\nendpoints.books.operations.invoice.lookup.settle = '1h'",
    )
    .await;
    env.provider.inject_fault(Fault::on(Write).status(502).always());
    env.enqueue_invoices("o", 100, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_until("select stage = 0 and until is null from sluis.holds").await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 10);
}

#[tokio::test]
async fn high_throttle_rate_holds_until_cool_down_ends() {
    let env = TestEnvironment::new("endpoints.books.stop.cool_down = '500ms'").await;
    env.provider.inject_fault(Fault::default().status(429).times(30));
    env.enqueue_invoices("o", 40, "live").await;
    let _daemon = env.start_daemon().await;
    assert_contains_all(
        &env.wait_for_hold("throttling").await,
        &["26 of the last", "responses were throttled"],
    );
    env.wait_until_idle().await;
    env.wait_until_holds_lifted().await;
    env.assert_one_invoice_each(40);
}

#[tokio::test]
async fn growing_queue_without_progress_is_held_as_stalled() {
    let env = TestEnvironment::new("endpoints.books = { concurrency = 1, stop = { stalled_after = '300ms', throttled_share = false } }").await;
    env.provider.inject_fault(Fault::default().status(429).always());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_request(|sandbox_state| {
        sandbox_state
            .request_log
            .first()
            .is_some_and(|first| first.request.received_at.elapsed() > SECOND)
    })
    .await;
    assert_eq!(
        env.query_text("select count(*) from sluis.holds").await,
        "0",
        "the queue has not grown yet"
    );
    env.enqueue_invoices("more", 50, "live").await;
    assert_contains_all(&env.wait_for_hold("stalled").await, &["was throttled"]);

    env.provider.lock_state().faults.clear();
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_until_idle().await;
    env.assert_one_invoice_each(51);
}

#[tokio::test]
async fn lower_reported_limit_holds_and_higher_limit_is_only_reported() {
    let provider = SharedProvider::new(GenericProvider {
        limit: Some(RateLimiter::sliding_window(200, SECOND)),
        ..GenericProvider::default()
    });
    let env = TestEnvironment::with_provider(provider.clone_handle(), "budgets.b = { limit = 100, per = '1s', reported.ietf = true }\nendpoints.books.budgets = ['b']").await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_contains_all(
        &env.run_cli(&["status", "--check"]).await.assert_success(),
        &["of 200 left", "the budget could be higher"],
    );

    provider.lock().limit = Some(RateLimiter::sliding_window(50, SECOND));
    env.enqueue_invoice("o-2").await;
    assert_contains_all(
        &env.wait_for_hold("contract_changed").await,
        &["reports a limit of 50, but budget b is 100 in any 1s"],
    );
    env.enqueue_invoices("held", 20, "live").await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 2);

    env.patch_config("budgets.b.limit = 50");
    daemon.reload().await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_until_idle().await;
    env.wait_until_holds_lifted().await;
}

#[tokio::test]
async fn repeated_retry_after_format_mismatch_places_hold() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).status(429).header("retry-after", "0.05").times(6));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    assert_contains_all(
        &env.wait_for_hold("contract_changed").await,
        &["5 times as decimal_seconds, but `retry_after` is standard"],
    );
    env.patch_config("endpoints.books.retry_after = 'decimal_seconds'");
    daemon.reload().await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn status_429_after_401_changes_neither_hold_nor_budget() {
    let budget = "budgets.b = { limit = 100, per = '1m', reported = { limit = 'X-Limit', remaining = 'X-Left' } }";
    let env = TestEnvironment::new(&format!(
        "{budget}\nendpoints.books = {{ budgets = ['b'], stop.throttled_share = '1%' }}"
    ))
    .await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("first").await;
    env.wait_for_state("first", "verified").await;
    let build_unauthenticated_fault =
        |status| Fault::on(Write).status(status).header("x-limit", 5).header("x-left", 0);
    env.provider.lock_state().faults = vec![
        build_unauthenticated_fault(401),
        build_unauthenticated_fault(429).then(sluis_sandbox::FaultAction::Hold).always(),
    ];
    env.enqueue_invoices("o", 4, "live").await;
    env.wait_for_hold("unauthorized").await;
    env.wait_for_writes(5).await;
    env.provider.release_responses();
    env.wait_until("select count(*) = 3 from sluis.ledger where reason = 'throttled'").await;
    let status = env.get_status().await;
    assert_eq!(
        (status["holds"].as_array().unwrap().len(), &status["budgets"][0]["provider"]),
        (1, &json!(null))
    );
}

#[tokio::test]
async fn error_budget_holds_before_provider_bans_key() {
    let env = TestEnvironment::from_profile("exact-online", Exact::default(), "").await;
    env.authorize_oauth().await;
    let mut invalid_invoice = build_exact_invoice();
    invalid_invoice["ordered_by"] = "nobody".into();
    for n in 0..50 {
        env.enqueue_action("books:invoice", &format!("o-{n}"), &invalid_invoice.to_string()).await;
    }
    let _daemon = env.start_daemon().await;
    assert_contains_all(
        &env.wait_for_hold("error_limit").await,
        &["8 errors in any 1h, and 8 are used"],
    );
    env.ping_daemon().await;
    assert_eq!(
        (
            env.get_writes().len(),
            env.count_actions("state = 'queued'").await,
            env.count_throttled_requests()
        ),
        (8, 42, 0)
    );
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["it lifts by itself at"],
    );
}

#[tokio::test]
async fn error_limit_hold_clears_as_window_slides() {
    let env = TestEnvironment::new("budgets.e = { unit = 'errors', limit = 2, per = '700ms' }\nendpoints.books.budgets = ['e']").await;
    env.provider.inject_fault(Fault::on(Write).status(400).times(3));
    env.enqueue_invoices("o", 30, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_hold("error_limit").await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(27);
    assert!(
        env.get_writes()[2].received_at - env.get_writes()[0].received_at
            >= Duration::from_millis(700)
    );
}

async fn offer_purchases(env: &TestEnvironment, numbers: std::ops::Range<u32>) {
    for n in numbers {
        env.enqueue_action(
            "books:transaction",
            &format!("t-{n}"),
            r#"{"identifier": "card-1", "amount": 100}"#,
        )
        .await;
    }
}

#[tokio::test]
async fn exhausted_quota_holds_one_operation_until_billing_day_or_resume() {
    let puntjes = SharedProvider::new(Puntjes::default());
    puntjes.lock().max_transaction_count = 0;
    let (env, _daemon) =
        start_puntjes_with_customer(puntjes.clone_handle(), "endpoints.books.billing_day = 31")
            .await;
    offer_purchases(&env, 0..1).await;
    assert_contains_all(
        &env.wait_for_hold("quota_exhausted").await,
        &["429: the monthly transaction quota is exhausted"],
    );
    assert_contains_all(&env.explain_action("action-2").await, &["PLAN_LIMIT_EXCEEDED"]);
    let day_after_hold_query = "select to_char(until at time zone 'Europe/Brussels' + '1 day', 'DD HH24:MI') from sluis.holds";
    assert_eq!(env.query_text(day_after_hold_query).await, "01 00:00");
    env.enqueue_action("books:customer", "bob", r#"{"identifiers": [{"value": "card-2"}]}"#).await;
    env.wait_for_state("bob", "verified").await;

    puntjes.lock().max_transaction_count = 1;
    env.run_cli(&["resume", "--operation", "books:transaction"]).await.assert_success();
    env.wait_for_state("t-0", "verified").await;
}

#[tokio::test]
async fn local_meter_warns_at_allowance_and_holds_at_overage() {
    let (env, _daemon) = start_puntjes_with_customer(
        Puntjes::default(),
        "endpoints.books = { transactions = 4, overage = '50%' }",
    )
    .await;
    offer_purchases(&env, 0..4).await;
    env.wait_until_idle().await;
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["Budget 123-plan has used its allowance"],
    );
    offer_purchases(&env, 4..9).await;
    assert_contains_all(
        &env.wait_for_hold("quota_exhausted").await,
        &["4 records a month, from day 1, and 6 are used"],
    );
    assert_eq!(env.get_objects("transactions").len(), 6);
}

#[tokio::test]
async fn amount_ceiling_holds_writes_with_distinct_keys() {
    let ceiling_config = "budgets.euros = { unit = 'amount', limit = 100, per = '1h' }
        endpoints.books.operations.invoice = { budgets = ['euros'], amount = '{{ payload.total }}' }";
    let env = TestEnvironment::new(ceiling_config).await;
    env.enqueue_action(INVOICE, "huge", r#"{"total": "-100.01"}"#).await;
    env.execute_sql("select sluis.enqueue('books:invoice', 'o-' || n, '{\"total\": \"29.50\"}') from generate_series(1, 50) n").await;
    let daemon = env.start_daemon().await;
    assert_contains_all(
        &env.wait_for_hold("amount_ceiling").await,
        &["100 amount in any 1h, and 90 are used"],
    );
    assert_eq!(
        (env.get_objects("invoices").len(), env.get_ledger_column("huge", "reason").await),
        (3, "too_costly".into())
    );

    env.patch_config("budgets.euros.limit = 5000");
    daemon.reload().await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_until("select bool_and(state = 'verified') from sluis.ledger").await;
}

#[tokio::test]
async fn backfill_also_triggers_amount_ceiling() {
    let env = TestEnvironment::new(
        "budgets.euros = { unit = 'amount', limit = 100, per = '1h' }
        endpoints.books.operations.invoice = { budgets = ['euros'], amount = 5 }",
    )
    .await;
    env.enqueue_invoices("old", 30, "backfill").await;
    let _daemon = env.start_daemon().await;
    assert_contains_all(&env.wait_for_hold("amount_ceiling").await, &["90 are used"]);
}

#[tokio::test]
async fn failing_lookups_before_write_trigger_outage_hold() {
    let env = TestEnvironment::new("endpoints.books.operations.invoice.look_first = true").await;
    env.provider.inject_fault(Fault::default().status(503).always());
    env.enqueue_invoices("o", 40, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_hold("outage").await;
    env.provider.lock_state().faults.clear();
    env.wait_until_idle().await;
    env.assert_one_invoice_each(40);
}

#[tokio::test]
async fn commit_that_places_amount_ceiling_hold_records_no_write_intent() {
    let env = TestEnvironment::new(
        "budgets.euros = { unit = 'amount', limit = 100, per = '1h' }
        endpoints.books.operations.invoice = { budgets = ['euros'], amount = '{{ payload.total }}' }",
    )
    .await;
    let daemon = env.start_daemon().await;
    env.enqueue_action(INVOICE, "first", r#"{"total": 60}"#).await;
    env.wait_for_state("first", "verified").await;
    daemon.stop().await;
    env.execute_sql(
        r#"select sluis.enqueue('books:invoice', 'large', '{"total": 60}', priority => 1)"#,
    )
    .await;
    env.enqueue_action(INVOICE, "small", r#"{"total": 1}"#).await;
    let _daemon = env.start_daemon().await;
    env.wait_for_hold("amount_ceiling").await;
    env.ping_daemon().await;
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn hold_reason_omits_response_body_and_refers_to_action_history() {
    let env = TestEnvironment::new("").await;
    let rejection = Fault::on(Write).status(401).body("not for anna@example.com");
    env.provider.inject_fault(rejection);
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    assert_eq!(
        env.wait_for_hold("unauthorized").await,
        "held: 401; `sluis explain action-1` shows the response"
    );
    assert_contains_all(&env.explain_action("action-1").await, &["not for anna@example.com"]);
}
