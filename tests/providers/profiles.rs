//! Each built-in profile against its mock provider.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sluis_sandbox::{
    Exact, Fault, FaultAction, Moneybird, Provider, Puntjes, RateLimiter, RequestKind::*, Shopify,
    Stripe,
};

use crate::support::*;

const SHORT_WINDOW: Duration = Duration::from_secs(2);

/// Offers an action, waits until the queue is idle, and returns the action's `state/reason`.
async fn run_action(env: &TestEnvironment, operation: &str, key: &str, payload: &Value) -> String {
    env.enqueue_action_version(&format!("books:{operation}"), key, &payload.to_string(), Some("1"))
        .await;
    env.wait_until_idle().await;
    env.get_ledger_column(key, "state || '/' || reason").await
}

/// Tests a successful write, a throttled write, a lost response and a rejected write. Each of the
/// first three must create one object.
async fn assert_common_scenarios<P: Provider>(
    env: &TestEnvironment,
    (provider, get_limit): (&SharedProvider<P>, fn(&mut P) -> &mut RateLimiter),
    (operation, collection): (&str, &str),
    [valid_payload, invalid_payload]: [Value; 2],
) {
    assert!(
        run_action(env, operation, "plain", &valid_payload).await.starts_with("verified"),
        "{}",
        env.explain_action("plain").await
    );

    let remaining = get_limit(&mut provider.lock()).get_remaining(Instant::now());
    get_limit(&mut provider.lock()).consume_units(remaining, Instant::now());
    assert!(run_action(env, operation, "throttled", &valid_payload).await.starts_with("verified"));
    assert!(env.count_throttled_requests() > 0);
    assert_contains_all(&env.explain_action("throttled").await, &["(throttled"]);

    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    assert!(run_action(env, operation, "lost", &valid_payload).await.starts_with("verified"));
    assert_eq!(env.get_ledger_column("lost", "attempts").await, "1");
    assert_eq!(run_action(env, operation, "refused", &invalid_payload).await, "rejected/invalid");
    assert_eq!(env.get_objects(collection).len(), 3);
}

fn with_field(mut payload: Value, field: &str, value: impl Into<Value>) -> Value {
    payload[field] = value.into();
    payload
}

fn build_shopify_refund() -> Value {
    json!({"order_id": "gid://shopify/Order/1", "transaction_id": "gid://shopify/OrderTransaction/1",
        "gateway": "bogus", "amount": "10.10", "currency": "EUR"})
}

#[tokio::test]
async fn shopify_refund_handles_common_scenarios() {
    let mut shopify = Shopify::default();
    shopify.point_limit = RateLimiter::token_bucket(20, Duration::from_secs(1), 100);
    let shopify = SharedProvider::new(shopify);
    let env = TestEnvironment::from_profile(
        "shopify",
        shopify.clone_handle(),
        "budgets.123-points = { limit = 20, burst = 100 }",
    )
    .await;
    let _daemon = env.start_daemon().await;
    let payloads = [build_shopify_refund(), with_field(build_shopify_refund(), "amount", 500)];
    assert_common_scenarios(
        &env,
        (&shopify, |provider| &mut provider.point_limit),
        ("refund", "refunds"),
        payloads,
    )
    .await;
    assert_contains_all(
        &env.explain_action("throttled").await,
        &["response 200 (throttled)", "as the provider asked"],
    );
    assert_eq!(
        (
            env.get_writes()[0].get_header("x-shopify-access-token"),
            env.get_writes()[0].get_bearer_token()
        ),
        (Some(TOKEN), None)
    );
}

#[tokio::test]
async fn shopify_sets_inventory_with_compare_and_set_and_reads_order() {
    let env = TestEnvironment::from_profile("shopify", Shopify::default(), "").await;
    let _daemon = env.start_daemon().await;
    let build_inventory_level = |from: Value, to| json!({"inventory_item_id": "gid://shopify/InventoryItem/1", "location_id": "gid://shopify/Location/1", "from": from, "quantity": to});
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    assert_eq!(
        run_action(&env, "set-inventory", "a", &build_inventory_level(0.into(), 5)).await,
        "verified/read_back"
    );
    assert_eq!(
        run_action(&env, "set-inventory", "b", &build_inventory_level(4.into(), 3)).await,
        "needs_review/stale_write"
    );
    assert_eq!(
        run_action(&env, "set-inventory", "c", &build_inventory_level(Value::Null, 7)).await,
        "verified/read_back"
    );
    assert_eq!(
        (env.get_objects("adjustments").len(), &env.get_objects("inventory")[0]["quantity"]),
        (2, &json!(7))
    );

    let order = env
        .run_cli(&["read", "books:order", "--payload", r#"{"order_id": "gid://shopify/Order/1"}"#])
        .await
        .assert_success();
    assert_eq!(
        serde_json::from_str::<Value>(&order).unwrap()["totalPriceSet"]["shopMoney"]["amount"],
        "100.0"
    );
    assert_eq!(
        env.get_status().await["budgets"][0]["spent_on"]["order fetch"],
        5,
        "the actual cost, not the estimate"
    );
}

#[tokio::test]
async fn shopify_errors_in_200_response_are_classified_by_code() {
    let env = TestEnvironment::from_profile("shopify", Shopify::default(), "").await;
    let _daemon = env.start_daemon().await;
    let build_error_fault = |code| {
        Fault::on(Write)
            .status(200)
            .body(json!({"errors": [{"extensions": {"code": code}}]}).to_string())
    };
    env.provider.inject_fault(build_error_fault("INTERNAL_SERVER_ERROR").commit(true));
    assert_eq!(
        run_action(&env, "refund", "crashed", &build_shopify_refund()).await,
        "verified/read_back"
    );
    env.provider.inject_fault(build_error_fault("MAX_COST_EXCEEDED"));
    assert_eq!(
        run_action(&env, "refund", "costly", &build_shopify_refund()).await,
        "rejected/invalid"
    );
    env.provider.inject_fault(build_error_fault("ACCESS_DENIED"));
    env.enqueue_action("books:refund", "denied", &build_shopify_refund().to_string()).await;
    assert_contains_all(&env.wait_for_hold("unauthorized").await, &["sluis explain action-3"]);
    assert_contains_all(&env.explain_action("action-3").await, &["ACCESS_DENIED"]);
    assert_eq!((env.get_writes().len(), env.get_objects("refunds").len()), (3, 1));
}

#[tokio::test]
async fn shopify_rest_honors_reported_bucket_and_decimal_retry_after() {
    let shopify = SharedProvider::new(Shopify::default());
    let env = TestEnvironment::from_profile("shopify-rest", shopify.clone_handle(), "").await;
    let read_order = async || {
        env.run_cli(&["read", "books:order", "--payload", r#"{"order_id": 820982911946154508}"#])
            .await
    };
    assert_contains_all(&read_order().await.assert_success(), &["820982911946154508"]);
    shopify.lock().rest_limit.consume_units(100, Instant::now());
    assert_contains_all(&read_order().await.assert_exit_code(1), &["429"]);
    shopify.lock().rest_limit = Shopify::default().rest_limit;
    read_order().await.assert_success();
    assert!(
        env.get_requests(Read)[2].received_at - env.get_requests(Read)[1].received_at
            >= Duration::from_secs(2)
    );
}

fn build_stripe_refund(payment: &str) -> Value {
    json!({"payment_intent": payment, "amount": 1999})
}

#[tokio::test]
async fn stripe_refund_handles_common_scenarios() {
    let mut stripe = Stripe::default();
    stripe.limit = RateLimiter::sliding_window(25, SHORT_WINDOW);
    let stripe = SharedProvider::new(stripe);
    let env = TestEnvironment::from_profile("stripe", stripe.clone_handle(), "").await;
    let _daemon = env.start_daemon().await;
    let payloads =
        [build_stripe_refund("pi_1"), with_field(build_stripe_refund("pi_1"), "amount", 99_999)];
    assert_common_scenarios(
        &env,
        (&stripe, |provider| &mut provider.limit),
        ("refund", "refunds"),
        payloads,
    )
    .await;
    assert_contains_all(
        &env.run_cli(&["read", "books:payment", "--payload", r#"{"payment_intent": "pi_1"}"#])
            .await
            .assert_success(),
        &["succeeded"],
    );
}

#[tokio::test]
async fn stripe_errors_are_classified_by_status_code_and_header() {
    let env = TestEnvironment::from_profile(
        "stripe",
        Stripe::default(),
        "endpoints.books.operations.refund.lookup.settle = '50ms'",
    )
    .await;
    let _daemon = env.start_daemon().await;
    let build_error_fault = |status, code| {
        Fault::on(Write).status(status).body(json!({"error": {"code": code}}).to_string())
    };
    for (key, fault, expected_state, expected_write_count) in [
        ("done_anyway", build_error_fault(500, "").commit(true), "verified/read_back", 1),
        ("replayed_500", build_error_fault(500, ""), "needs_review/outcome_unknown", 1),
        ("gateway", build_error_fault(503, ""), "verified/read_back", 2),
        (
            "no_retry",
            build_error_fault(503, "").header("stripe-should-retry", false),
            "needs_review/outcome_unknown",
            1,
        ),
        (
            "retry",
            build_error_fault(400, "").header("stripe-should-retry", true),
            "verified/read_back",
            2,
        ),
        ("running", build_error_fault(409, "idempotency_key_in_use"), "verified/read_back", 2),
        ("locked", build_error_fault(429, "lock_timeout"), "verified/read_back", 2),
        ("declined", build_error_fault(402, "card_declined"), "rejected/invalid", 1),
        ("is_slow", Fault::on(Write), "verified/read_back", 1),
    ] {
        env.provider.inject_fault(fault);
        assert_eq!(
            run_action(&env, "refund", key, &build_stripe_refund(&format!("pi_{key}"))).await,
            expected_state,
            "{key}"
        );
        assert_eq!(
            env.get_writes()
                .iter()
                .filter(|write| write.contains_text(&format!("pi_{key}")))
                .count(),
            expected_write_count,
            "{key}"
        );
    }
    assert_contains_all(&env.explain_action("is_slow").await, &["[pending]"]);
    assert_eq!(env.get_objects("refunds").len(), 6);
    for unsafe_payload in [
        json!({"payment_intent": "pi_1"}),
        json!({"amount": 5}),
        with_field(build_stripe_refund("pi_1"), "amount", "19.99"),
    ] {
        env.run_cli(&["dry-run", "books:refund", "--payload", &unsafe_payload.to_string()])
            .await
            .assert_exit_code(1);
    }
}

fn build_moneybird_invoice(contact_id: &str) -> Value {
    json!({"contact_id": contact_id, "invoice_date": "2025-12-31", "currency": "EUR", "prices_include_tax": false, "total": "363.00",
        "lines": [{"description": "Tea", "price": "100.00", "quantity": 3, "tax_rate_id": "21"}]})
}

async fn start_moneybird_with_contact(
    provider: impl Provider,
) -> (TestEnvironment, Daemon, String) {
    let env = TestEnvironment::from_profile("moneybird", provider, "").await;
    let daemon = env.start_daemon().await;
    assert_eq!(
        run_action(&env, "contact", "shop:customer-1", &json!({"company_name": "Thee"})).await,
        "verified/read_back"
    );
    let contact = env.get_ledger_column("shop:customer-1", "target_id").await;
    (env, daemon, contact)
}

/// The invoices are dated in an earlier year, which Moneybird's list omits by default.
#[tokio::test]
async fn moneybird_invoice_handles_common_scenarios() {
    let moneybird = SharedProvider::new(Moneybird {
        limit: RateLimiter::sliding_window(150, SHORT_WINDOW),
        ..Moneybird::default()
    });
    let (env, _daemon, contact) = start_moneybird_with_contact(moneybird.clone_handle()).await;
    let payloads = [build_moneybird_invoice(&contact), build_moneybird_invoice("1")];
    assert_common_scenarios(
        &env,
        (&moneybird, |provider| &mut provider.limit),
        ("invoice", "sales_invoices"),
        payloads,
    )
    .await;
    assert_contains_all(
        &env.explain_action("throttled").await,
        &["Retry later", "as the provider asked"],
    );

    assert_eq!(
        run_action(&env, "invoice", "a,b", &build_moneybird_invoice(&contact)).await,
        "needs_review/template_error"
    );
    moneybird.lock().max_invoice_count = 3;
    env.enqueue_action("books:invoice", "over", &build_moneybird_invoice(&contact).to_string())
        .await;
    assert_contains_all(&env.wait_for_hold("quota_exhausted").await, &["402", "invoice quota"]);
}

#[tokio::test]
async fn moneybird_sends_pays_and_credits_once_when_every_response_is_lost() {
    let (env, daemon, contact) = start_moneybird_with_contact(Moneybird::default()).await;
    let same_customer = json!({"company_name": "Thee BV", "customer_id": "shop--customer-1"});
    assert_eq!(
        run_action(&env, "contact", "again", &same_customer).await,
        "verified/already_there"
    );
    // Another customer's invoice has the same reference.
    env.provider.lock_state().objects.insert(
        "sales_invoices",
        json!({"reference": "invoice", "contact_id": "7", "total_price_incl_tax": "363.0"}),
    );
    env.provider.inject_fault(Fault::on(Write).always().then(FaultAction::Drop));
    env.patch_config("endpoints.books.stop.outage_after = false");
    daemon.reload().await;

    assert_eq!(
        run_action(&env, "invoice", "invoice", &build_moneybird_invoice(&contact)).await,
        "verified/read_back"
    );
    let invoice = json!({"invoice_id": env.get_ledger_column("invoice", "target_id").await});
    let lines =
        json!([{"description": "Tea", "price": "100.00", "quantity": 1, "tax_rate_id": "21"}]);
    let partial_credit = with_field(
        with_field(with_field(invoice.clone(), "lines", lines), "total", 121),
        "invoice_date",
        "2026-01-05",
    );
    for (operation, payload) in [
        ("send", invoice.clone()),
        (
            "payment",
            with_field(
                with_field(invoice.clone(), "price", "363.00"),
                "payment_date",
                "2026-01-01",
            ),
        ),
        ("partial-credit", partial_credit.clone()),
    ] {
        assert_eq!(
            run_action(&env, operation, operation, &payload).await,
            "verified/read_back",
            "{}",
            env.explain_action(operation).await
        );
    }
    assert_eq!(run_action(&env, "send", "send-again", &invoice).await, "verified/already_there");
    // 242.00 of the invoice is left to credit.
    let excess_credit = with_field(partial_credit, "total", "242.01");
    for (operation, payload) in [("credit", invoice), ("partial-credit", excess_credit)] {
        assert_eq!(
            run_action(&env, operation, &format!("excess-{operation}"), &payload).await,
            "needs_review/credit_exceeds_invoice"
        );
    }
    assert_eq!(
        run_action(&env, "invoice", "second", &build_moneybird_invoice(&contact)).await,
        "verified/read_back"
    );
    let second_invoice = json!({"invoice_id": env.get_ledger_column("second", "target_id").await});
    assert_eq!(run_action(&env, "credit", "credit", &second_invoice).await, "verified/read_back");
    let totals: Vec<_> = env.get_objects("sales_invoices")[1..]
        .iter()
        .map(|invoice| invoice["total_price_incl_tax"].clone())
        .collect();
    assert_eq!(totals, ["363.0", "-121.0", "363.0", "-363.0"]);
    assert_eq!(
        ["contacts", "mails", "payments"].map(|collection| env.get_objects(collection).len()),
        [1, 1, 1]
    );
}

pub fn build_exact_invoice() -> Value {
    json!({"ordered_by": "11111111-1111-4111-8111-111111111111", "journal": 70, "invoice_date": "2027-01-02", "currency": "EUR", "total": "24.20",
        "lines": [{"item": "22222222-2222-4222-8222-222222222222", "quantity": 2, "price": "10.00", "vat_code": 21}]})
}

#[tokio::test]
async fn exact_invoice_handles_common_scenarios() {
    let mut exact = Exact::default();
    exact.minute_limit = RateLimiter::sliding_window(60, SHORT_WINDOW);
    let exact = SharedProvider::new(exact);
    let env = TestEnvironment::from_profile(
        "exact-online",
        exact.clone_handle(),
        "endpoints.books.operations.invoice.lookup.settle = '50ms'",
    )
    .await;
    env.authorize_oauth().await;
    let _daemon = env.start_daemon().await;
    let payloads =
        [build_exact_invoice(), with_field(build_exact_invoice(), "ordered_by", "nobody")];
    assert_common_scenarios(
        &env,
        (&exact, |provider| &mut provider.minute_limit),
        ("invoice", "SalesInvoices"),
        payloads,
    )
    .await;
    let daily_budget = &env.get_status().await["budgets"][0];
    assert!(
        daily_budget["name"] == "123-day"
            && daily_budget["provider"]["remaining"].as_u64() > Some(4900),
        "a 429 must not exhaust the daily budget: {daily_budget}"
    );

    // The lookup must escape an apostrophe, and finds the invoice only on the second page.
    let other_invoice = json!({"YourRef": "d'r", "Type": 8021, "InvoiceID": "x"});
    (0..61).for_each(|_| {
        _ = env.provider.lock_state().objects.insert("SalesInvoices", other_invoice.clone())
    });
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    assert_eq!(
        run_action(
            &env,
            "invoice",
            "quoted",
            &with_field(build_exact_invoice(), "reference", "d'r")
        )
        .await,
        "verified/read_back"
    );
    assert_eq!(
        run_action(
            &env,
            "invoice",
            "empty",
            &with_field(build_exact_invoice(), "lines", json!([]))
        )
        .await,
        "needs_review/outcome_unknown"
    );
    assert_contains_all(
        &env.explain_action("empty").await,
        &["Verplicht: Regels", "status 500 for a validation error"],
    );
}

fn build_puntjes_customer(card: &str) -> Value {
    json!({"identifiers": [{"type": "card", "value": card}]})
}

pub async fn start_puntjes_with_customer(
    provider: impl Provider,
    config_patch: &str,
) -> (TestEnvironment, Daemon) {
    let env = TestEnvironment::from_profile("puntjes", provider, config_patch).await;
    let daemon = env.start_daemon().await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    assert_eq!(
        run_action(&env, "customer", "anna", &build_puntjes_customer("card-1")).await,
        "verified/read_back"
    );
    (env, daemon)
}

#[tokio::test]
async fn puntjes_transaction_handles_common_scenarios() {
    let mut puntjes = Puntjes::default();
    puntjes.limit = RateLimiter::sliding_window(60, SHORT_WINDOW);
    puntjes.max_customer_count = 1;
    let puntjes = SharedProvider::new(puntjes);
    let (env, _daemon) =
        start_puntjes_with_customer(puntjes.clone_handle(), "budgets.123-minute.per = '2s'").await;
    let build_purchase = |cents| json!({"identifier": "card-1", "amount": cents});
    assert_common_scenarios(
        &env,
        (&puntjes, |provider| &mut provider.limit),
        ("transaction", "transactions"),
        [build_purchase(1250), build_purchase(0)],
    )
    .await;
    assert_eq!(
        env.get_requests(Read)
            .iter()
            .filter(|request| request.contains_text("identifier=card-1"))
            .count(),
        1,
        "the customer is cached"
    );

    assert_eq!(
        run_action(
            &env,
            "transaction",
            "stranger",
            &with_field(build_purchase(5), "identifier", "card-9")
        )
        .await,
        "needs_review/read_failed"
    );
    assert_eq!(
        run_action(&env, "customer", "ceiling", &build_puntjes_customer("card-2")).await,
        "rejected/invalid"
    );
    assert_contains_all(&env.explain_action("ceiling").await, &["that limit never resets"]);
    for (key, status, code, advice) in [
        ("feature", 403, "FORBIDDEN", "the plan does not include this"),
        ("card", 429, "CARD_SEND_THROTTLED", "rate limit for sending"),
    ] {
        env.provider.inject_fault(
            Fault::on(Write).status(status).body(json!({"error": {"code": code}}).to_string()),
        );
        assert_eq!(
            run_action(&env, "transaction", key, &build_purchase(5)).await,
            "rejected/invalid"
        );
        assert_contains_all(&env.explain_action(key).await, &[advice]);
    }
}

#[tokio::test]
async fn custom_rule_is_added_to_profile_rules() {
    let env = TestEnvironment::from_profile(
        "moneybird",
        Moneybird::default(),
        "endpoints.books.rules = { status = 418, class = 'invalid' }",
    )
    .await;
    env.provider.inject_fault(Fault::on(Write).status(418));
    env.provider.inject_fault(Fault::on(Write).status(402));
    let _daemon = env.start_daemon().await;
    env.enqueue_action("books:contact", "anna", r#"{"lastname": "Bakker"}"#).await;
    env.wait_for_state("anna", "rejected").await;
    env.enqueue_action("books:contact", "bram", r#"{"lastname": "Bakker"}"#).await;
    env.wait_for_hold("quota_exhausted").await;
}
