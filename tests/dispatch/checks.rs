//! Checks: a payment at one provider must match before an invoice is sent to another.

use serde_json::json;
use sluis_sandbox::{Fault, FaultAction, RequestKind::*};

use crate::support::*;

const PAYMENT_CHECK_CONFIG: &str = r#"
endpoints.other.reads.payment = { path = "/payments/{{ payload.id }}", cache = "1h" }
[endpoints.books.operations.invoice]
write.json.method = "{{ reads.payment.method | optional }}"
[endpoints.books.operations.invoice.checks.payment]
read = "other:payment"
if = "payload.total > 0"
payload.id = "{{ business_key }}"
pending."/status" = "processing"
reason = "payment_not_confirmed"
link = "https://shop.example/orders/{{ business_key }}"
[endpoints.books.operations.invoice.checks.payment.expect]
"/status" = "succeeded"
"/amount" = "{{ payload.total | minor_units(payload.currency) }}"
"/currency" = "{{ payload.currency | lower }}"
"#;

fn insert_payment(env: &TestEnvironment, key: &str, status: &str, amount: u32, currency: &str) {
    let payment =
        json!({"status": status, "amount": amount, "currency": currency, "method": "ideal"});
    env.secondary_provider.lock_state().objects.upsert("payments", key, payment);
}

async fn offer_invoice(env: &TestEnvironment, key: &str, total: &str, currency: &str) {
    env.enqueue_action(INVOICE, key, &json!({"total": total, "currency": currency}).to_string())
        .await;
}

#[tokio::test]
async fn status_amount_and_currency_must_match_exactly() {
    let env = TestEnvironment::new(PAYMENT_CHECK_CONFIG).await;
    let _daemon = env.start_daemon().await;
    for (key, (total, currency), (status, amount, payment_currency), expected_state) in [
        ("euros", ("19.99", "EUR"), ("succeeded", 1999, "eur"), "verified/read_back"),
        ("yen", ("500", "JPY"), ("succeeded", 500, "jpy"), "verified/read_back"),
        ("free", ("0.00", "EUR"), ("canceled", 0, "eur"), "verified/read_back"),
        (
            "short",
            ("19.99", "EUR"),
            ("succeeded", 1998, "eur"),
            "needs_review/payment_not_confirmed",
        ),
        (
            "dollars",
            ("19.99", "EUR"),
            ("succeeded", 1999, "usd"),
            "needs_review/payment_not_confirmed",
        ),
        (
            "canceled",
            ("19.99", "EUR"),
            ("canceled", 1999, "eur"),
            "needs_review/payment_not_confirmed",
        ),
    ] {
        insert_payment(&env, key, status, amount, payment_currency);
        offer_invoice(&env, key, total, currency).await;
        env.wait_for_state(key, expected_state).await;
    }
    env.enqueue_invoice("no-currency").await;
    insert_payment(&env, "no-currency", "succeeded", 1010, "eur");
    env.wait_for_state("no-currency", "needs_review/template_error").await;

    env.assert_one_invoice_each(3);
    assert_eq!(env.get_objects("invoices")[0]["method"], "ideal");
    let count_requests = |key| {
        env.secondary_provider
            .lock_state()
            .request_log
            .iter()
            .filter(|request| request.request.contains_text(key))
            .count()
    };
    assert_eq!(
        [count_requests("euros"), count_requests("free")],
        [2, 0],
        "the payment must be read before and after the write, bypassing the cache"
    );
    let expected_fragments = [
        "/amount is 1998, expected 1999",
        "see https://shop.example/orders/short",
        "finance, before",
    ];
    assert_contains_all(&env.explain_action("short").await, &expected_fragments);
}

#[tokio::test]
async fn pending_check_needs_review_after_deadline_until_payment_succeeds() {
    let env = TestEnvironment::new(PAYMENT_CHECK_CONFIG).await;
    env.patch_config("endpoints.books.operations.invoice.checks.payment.within = '500ms'");
    insert_payment(&env, "slow", "processing", 500, "eur");
    let _daemon = env.start_daemon().await;
    offer_invoice(&env, "slow", "5", "EUR").await;
    offer_invoice(&env, "missing", "5", "EUR").await;
    env.wait_for_state("slow", "needs_review/payment_not_confirmed").await;
    env.wait_for_state("missing", "needs_review/payment_not_confirmed").await;
    assert_contains_all(
        &env.explain_action("slow").await,
        &["does not hold yet", "after 500ms, /status is \"processing\""],
    );

    // Holds still apply to an action that leaves review automatically.
    env.run_cli(&["pause", "--endpoint", "books"]).await.assert_success();
    insert_payment(&env, "slow", "succeeded", 500, "eur");
    env.wait_for_state("slow", "queued").await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 0);
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("slow", "verified").await;
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn payment_change_during_write_blocks_verification() {
    let env = TestEnvironment::new(PAYMENT_CHECK_CONFIG).await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    insert_payment(&env, "o-1", "succeeded", 500, "eur");
    let _daemon = env.start_daemon().await;
    offer_invoice(&env, "o-1", "5", "EUR").await;
    env.wait_for_writes(1).await;
    insert_payment(&env, "o-1", "canceled", 500, "eur");
    env.provider.release_responses();
    env.wait_for_state("o-1", "needs_review/payment_not_confirmed").await;
    assert_eq!(env.get_ledger_column("o-1", "may_exist").await, "true");

    insert_payment(&env, "o-1", "succeeded", 500, "eur");
    env.wait_for_state("o-1", "verified/read_back").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn check_respects_budgets_and_holds_of_its_endpoint() {
    let env = TestEnvironment::new(PAYMENT_CHECK_CONFIG).await;
    env.patch_config("budgets.pay = { limit = 6, per = '1h' }\nendpoints.other = { budgets = ['pay'], concurrency = 1 }\nendpoints.books.concurrency = 1");
    env.secondary_provider.inject_fault(Fault::on(Read).status(401));
    for key in ["a", "b", "c", "d"] {
        insert_payment(&env, key, "succeeded", 500, "eur");
        offer_invoice(&env, key, "5", "EUR").await;
    }
    let _daemon = env.start_daemon().await;
    env.wait_for_hold("unauthorized").await;
    assert_eq!(env.get_status().await["holds"][0]["scope"], json!({"endpoint": "other"}));
    assert_eq!(env.secondary_provider.lock_state().request_log.len(), 1);

    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("c", "write_unconfirmed/awaiting_check").await;
    let verified_count = env.count_actions("state = 'verified'").await;
    assert_eq!((env.secondary_provider.lock_state().request_log.len(), verified_count), (6, 2));
}

#[tokio::test]
async fn pending_check_times_out_even_if_earlier_check_has_expired() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.checks.order = { read = 'other:payment', payload.id = 'any', expect.'/status' = 'succeeded' }
        endpoints.other.reads.payment.path = '/payments/{{ payload.id }}'",
    )
    .await;
    env.patch_config(PAYMENT_CHECK_CONFIG);
    insert_payment(&env, "any", "succeeded", 1, "eur");
    insert_payment(&env, "o-1", "processing", 500, "eur");
    offer_invoice(&env, "o-1", "5.00", "EUR").await;
    let daemon = env.start_daemon().await;
    env.wait_for_state("o-1", "retry_wait/awaiting_check").await;
    daemon.stop().await;
    assert_eq!(
        env.query_text("select checkpoint ->> 'checked' from sluis.queue").await,
        r#"["order"]"#
    );

    let expired_checkpoint = json!({"checked_at": format_time_from_now(-7200), "fruitless_since": format_time_from_now(-7200)});
    env.execute_sql(&format!(
        "update sluis.queue set checkpoint = checkpoint::jsonb || '{expired_checkpoint}'"
    ))
    .await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-1", "needs_review/payment_not_confirmed").await;

    // After the payment succeeds, the expired `order` check is evaluated again before the write.
    insert_payment(&env, "any", "canceled", 1, "eur");
    insert_payment(&env, "o-1", "succeeded", 500, "eur");
    env.wait_for_state("o-1", "needs_review/check_failed").await;
    assert_eq!(env.get_writes().len(), 0);
}

#[tokio::test]
async fn manual_retry_bypasses_read_cache() {
    let env = TestEnvironment::new(
        "endpoints.books.reads.customer = { path = '/customers/1', cache = '1h' }
        endpoints.books.operations.invoice = { uses = ['customer'], write.json.city = '{{ reads.customer.city }}' }",
    )
    .await;
    env.provider.lock_state().objects.upsert("customers", 1, json!({"id": 1}));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/template_error").await;
    env.provider.lock_state().objects.upsert("customers", 1, json!({"id": 1, "city": "Sluis"}));
    env.run_cli(&["retry", "o-1"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_objects("invoices")[0]["city"], "Sluis");
}

#[tokio::test]
async fn expired_check_is_reevaluated_even_if_next_check_needs_no_request() {
    let env = TestEnvironment::new(PAYMENT_CHECK_CONFIG).await;
    env.patch_config("endpoints.books.operations.invoice.checks.sound.expect.'/currency' = 'EUR'");
    insert_payment(&env, "o-1", "canceled", 500, "eur");
    offer_invoice(&env, "o-1", "5.00", "EUR").await;
    let expired_checkpoint = json!({"checked": ["payment"], "checked_at": format_time_from_now(-7200), "reads": {"payment": {}}});
    env.execute_sql(&format!("update sluis.queue set checkpoint = '{expired_checkpoint}'")).await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-1", "needs_review/payment_not_confirmed").await;
    assert_eq!(env.get_writes().len(), 0);
}
