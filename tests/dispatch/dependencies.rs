//! Actions that depend on other actions.

use serde_json::{Value, json};
use sluis_sandbox::{Fault, FaultAction, Moneybird, RequestKind::*};

use crate::support::*;

async fn enqueue_offers(env: &TestEnvironment, offers: Value) -> Result<String, String> {
    let outcomes =
        sqlx::query_scalar("select string_agg(outcome, ' ') from sluis.enqueue_json($1)");
    outcomes.bind(offers).fetch_one(&env.db).await.map_err(|error| error.to_string())
}

/// Returns an offer for an invoice whose total is the target id of the invoice for
/// `predecessor_key`.
fn build_dependent_offer(business_key: &str, predecessor_key: &str) -> Value {
    json!({"operation": INVOICE, "business_key": business_key, "payload": {},
        "after": [{"operation": INVOICE, "business_key": predecessor_key, "into": "total"}]})
}

#[tokio::test]
async fn two_orders_of_new_customer_create_one_contact_and_two_sent_invoices() {
    let env = TestEnvironment::from_profile("moneybird", Moneybird::default(), "").await;
    env.provider.inject_fault(Fault::on(Write).every(2).always().then(FaultAction::Drop));
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    let invoice = json!({"invoice_date": "2027-01-02", "currency": "EUR", "prices_include_tax": true, "total": 5,
        "lines": [{"description": "Tea", "price": 5, "quantity": 1, "tax_rate_id": "9"}]});
    for order in ["order-1", "order-2"] {
        let steps = json!([
            {"operation": "books:send", "business_key": order, "payload": {},
                "after": [{"operation": "books:invoice", "into": "invoice_id"}]},
            {"operation": "books:invoice", "business_key": order, "payload": invoice,
                "after": [{"operation": "books:contact", "business_key": "anna", "into": "contact_id"}]},
            {"operation": "books:contact", "business_key": "anna", "payload": {"lastname": "Bakker"}},
        ]);
        enqueue_offers(&env, steps).await.unwrap();
    }
    env.wait_until_idle().await;
    assert_eq!(
        ["contacts", "sales_invoices", "mails"].map(|collection| env.get_objects(collection).len()),
        [1, 2, 2]
    );
    assert!(env.get_objects("sales_invoices").iter().all(|invoice| invoice["state"] == "open"
        && invoice["contact_id"] == env.get_objects("contacts")[0]["id"]));
}

#[tokio::test]
async fn action_offered_before_predecessor_waits_and_runs_once() {
    let env =
        TestEnvironment::new("endpoints.books.operations.invoice.wait_within = '300ms'").await;
    let _daemon = env.start_daemon().await;
    enqueue_offers(&env, json!([build_dependent_offer("refund", "invoice")])).await.unwrap();
    env.enqueue_invoice("unrelated").await;
    env.wait_for_state("unrelated", "verified").await;
    env.wait_for_state("refund", "needs_review/awaits_predecessor").await;
    assert_contains_all(
        &env.explain_action("refund").await,
        &["books:invoice for invoice is not offered yet", "it has waited for 300ms"],
    );
    env.run_cli(&["retry", "refund"]).await.assert_exit_code(1);

    env.enqueue_invoice("invoice").await;
    env.wait_for_state("refund", "verified").await;
    assert_eq!(
        env.get_objects("invoices")[2]["total"],
        env.get_ledger_column("invoice", "target_id").await
    );
    assert_eq!(
        env.get_state_history("refund").await,
        "received needs_review queued processing write_unconfirmed verified"
    );
}

#[tokio::test]
async fn dependent_needs_review_until_failed_predecessor_succeeds() {
    let env = TestEnvironment::new("endpoints.books = { retry.max_attempts = 1, rules = [{ status = 503, class = 'transient' }] }").await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write).containing("first").status(503),
        Fault::on(Write).containing("bad").status(400),
    ];
    let _daemon = env.start_daemon().await;
    enqueue_offers(
        &env,
        json!([build_dependent_offer("second", "first"), build_dependent_offer("doomed", "bad")]),
    )
    .await
    .unwrap();
    env.enqueue_invoice("first").await;
    env.enqueue_invoice("bad").await;
    env.wait_for_state("second", "needs_review/predecessor_failed").await;
    env.wait_for_state("doomed", "needs_review/predecessor_failed").await;
    env.run_cli(&["retry", "--failed"]).await.assert_success();
    env.wait_for_state("second", "verified").await;
    env.assert_one_invoice_each(2);
}

#[tokio::test]
async fn long_chains_keep_order_across_replicas_and_retries() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).every(5).always().status(429));
    let build_step_offer = |(chain, step): (u32, u32)| {
        build_dependent_offer(&format!("{chain}-{step}"), &format!("{chain}-{}", step - 1))
    };
    enqueue_offers(
        &env,
        (1..=20)
            .flat_map(|chain| (1..=10).map(move |step| (chain, step)))
            .map(build_step_offer)
            .collect(),
    )
    .await
    .unwrap();
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    for chain in 1..=20 {
        env.enqueue_invoice(&format!("{chain}-0")).await;
    }
    env.wait_until_idle().await;
    env.assert_one_invoice_each(220);
    let invoices = env.get_objects("invoices");
    let find_invoice =
        |key: String| invoices.iter().find(|invoice| invoice["reference"] == key).unwrap();
    for (chain, step) in (1..=20).flat_map(|chain| (1..=10).map(move |step| (chain, step))) {
        let predecessor_id = find_invoice(format!("{chain}-{}", step - 1))["id"].to_string();
        assert_eq!(find_invoice(format!("{chain}-{step}"))["total"], predecessor_id);
    }
}

#[tokio::test]
async fn replaced_payload_keeps_waiting_and_changed_predecessor_is_conflict() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.write.json.note = '{{ payload.note | optional }}'",
    )
    .await;
    let _daemon = env.start_daemon().await;
    let build_offers = |version: u32, key| {
        let mut offer = build_dependent_offer("second", key);
        offer["source_version"] = version.into();
        offer["payload"] = json!({"note": version});
        json!([offer])
    };
    assert_eq!(enqueue_offers(&env, build_offers(1, "first")).await.unwrap(), "created");
    env.wait_for_state("second", "received/awaits_predecessor").await;
    assert_eq!(enqueue_offers(&env, build_offers(2, "first")).await.unwrap(), "replaced");
    assert_eq!(enqueue_offers(&env, build_offers(3, "other")).await.unwrap(), "conflict");
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 0);
    env.enqueue_invoice("first").await;
    env.wait_for_state("second", "verified").await;
    assert_eq!(env.get_objects("invoices")[1]["note"], 2);
}

#[tokio::test]
async fn invalid_after_is_rejected() {
    let env = TestEnvironment::new("").await;
    for (after, expected_error) in [
        (json!({"operation": INVOICE}), "after must be an array"),
        (
            json!([{"operation": "books:invoce", "business_key": "a"}]),
            "after names the unknown operation",
        ),
        (json!([{"operation": INVOICE, "key": "a"}]), "only operation, business_key and into"),
        (json!([{"operation": INVOICE}]), "cannot wait for itself"),
    ] {
        let result = enqueue_offers(
            &env,
            json!([{"operation": INVOICE, "business_key": "k", "payload": {}, "after": after}]),
        )
        .await;
        assert_contains_all(&result.unwrap_err(), &[expected_error]);
    }
}

#[tokio::test]
async fn locked_dependent_blocks_nothing_and_runs_after_unlock() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    env.enqueue_invoice("first").await;
    enqueue_offers(&env, json!([build_dependent_offer("second", "first")])).await.unwrap();
    let _daemon = env.start_daemon().await;
    env.wait_for_writes(1).await;
    env.wait_until("select count(*) = 1 from sluis.queue where waits_for is not null").await;
    let locking_transaction = env
        .db
        .begin_with("begin; select from sluis.queue where state = 'received' for update")
        .await
        .unwrap();
    env.provider.release_responses();
    env.wait_for_state("first", "verified").await;
    locking_transaction.rollback().await.unwrap();
    env.wait_for_state("second", "verified").await;
}

#[tokio::test]
async fn dependent_needs_review_if_predecessor_has_no_target_id() {
    let env = TestEnvironment::new("").await;
    let _daemon = env.start_daemon().await;
    let mut dependent = build_dependent_offer("second", "first");
    dependent["after"][0]["operation"] = PING.into();
    dependent["payload"] = json!({"total": "a placeholder"});
    enqueue_offers(
        &env,
        json!([{"operation": PING, "business_key": "first", "payload": {}}, dependent]),
    )
    .await
    .unwrap();
    env.wait_for_state("second", "needs_review/predecessor_failed").await;
    assert_contains_all(&env.explain_action("second").await, &["no target id to pass on"]);
}

#[tokio::test]
async fn newer_version_of_rejected_predecessor_unblocks_dependent() {
    let env = TestEnvironment::new("endpoints.other.operations.ping.sets_value = true").await;
    env.secondary_provider.inject_fault(Fault::on(Write).status(400));
    let _daemon = env.start_daemon().await;
    env.enqueue_action_version(PING, "k", "{}", Some("1")).await;
    let dependent = json!({"operation": INVOICE, "business_key": "o-1", "payload": {"total": 1}, "after": [{"operation": PING, "business_key": "k"}]});
    enqueue_offers(&env, json!([dependent])).await.unwrap();
    env.wait_for_state("o-1", "needs_review/predecessor_failed").await;
    env.enqueue_action_version(PING, "k", "{}", Some("2")).await;
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn withdrawal_propagates_through_chain_resolved_in_one_round() {
    let env = TestEnvironment::new("").await;
    let withdrawn =
        json!({"operation": INVOICE, "business_key": "a", "payload": {}, "withdraw": true});
    enqueue_offers(
        &env,
        json!([
            withdrawn,
            build_dependent_offer("b", "a"),
            build_dependent_offer("c", "b"),
            build_dependent_offer("d", "c")
        ]),
    )
    .await
    .unwrap();
    let _daemon = env.start_daemon().await;
    env.wait_for_state("d", "cancelled/withdrawn").await;
    assert_eq!(env.get_writes().len(), 0);
}
