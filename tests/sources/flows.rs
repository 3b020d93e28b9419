//! The example flows, against the mock providers.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use sluis_sandbox::{Fault, FaultAction, Line, Moneybird, Order, Puntjes, RequestKind::*, Stripe};

use crate::support::*;

fn build_order(number: u64, lines: Vec<Line>) -> Order {
    Order {
        lines,
        created_at: format_time_from_now(-600),
        updated_at: format_time_from_now(-600),
        ..Order::new(number)
    }
}

fn build_mixed_rate_lines() -> Vec<Line> {
    vec![
        Line { discount: 167, ..Line::new("TEA", 3, 495, 9) },
        Line { discount: 333, ..Line::new("POT", 1, 2999, 21) },
        Line::new("shipping", 1, 695, 21),
    ]
}

fn list_line_values(invoice: &Value, field: &str) -> Vec<String> {
    invoice["details"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line[field].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn orders_become_sent_and_paid_invoices_with_matching_totals() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let orders = [
        (build_order(1, build_mixed_rate_lines()), "46.79"),
        (
            Order {
                taxes_included: false,
                customer: Some(1),
                ..build_order(2, build_mixed_rate_lines())
            },
            "55.04",
        ),
        (Order { country: "DE", ..build_order(3, vec![Line::new("POT", 2, 1190, 19)]) }, "23.8"),
        (
            Order {
                country: "BE",
                tax_exempt: true,
                taxes_included: false,
                ..build_order(4, vec![Line::new("POT", 4, 1000, 0)])
            },
            "40.0",
        ),
        (Order { customer: None, ..build_order(5, vec![Line::new("TEA", 1, 101, 9); 60]) }, "60.6"),
        (build_order(6, vec![Line::new("TEA", 1, 100, 9); 25]), "25.0"),
    ];
    for (order, _) in &orders {
        shop.insert_order_with_webhook(&daemon, order).await;
        shop.send_order_webhook(&daemon, order).await;
    }
    shop.wait_until_processed().await;

    for (order, total) in &orders {
        assert_eq!(
            shop.get_invoice_totals(order.number),
            [*total],
            "{}",
            shop.explain_action(&order.get_business_key()).await
        );
        let invoice = &shop.get_order_invoices(order.number)[0];
        assert_eq!(
            (&invoice["state"], &invoice["payments"][0]["price"]),
            (&json!("paid"), &json!(total))
        );
        assert_eq!(list_line_values(invoice, "price").len(), order.lines.len());
    }
    let first_invoice = &shop.get_order_invoices(1)[0];
    assert_eq!(list_line_values(first_invoice, "tax_rate_id"), ["9", "21", "21"]);
    assert_eq!(list_line_values(first_invoice, "ledger_account_id"), ["8000", "8010", "8100"]);
    assert_eq!(
        [3, 4].map(|number| list_line_values(&shop.get_order_invoices(number)[0], "tax_rate_id")),
        [["19"], ["0"]]
    );
    assert_eq!(first_invoice["contact_id"], shop.get_order_invoices(2)[0]["contact_id"]);
    assert_eq!(["contacts", "mails"].map(|collection| shop.get_objects(collection).len()), [5, 6]);
    assert_eq!(shop.query_text("select count(*) from sluis.review_items").await, "0");
}

#[tokio::test]
async fn edge_case_orders_reach_expected_states() {
    let shop = ShopFixture::new("endpoints.books.operations.invoice.checks = { payment.within = '200ms', gateway.within = '200ms' }").await;
    let daemon = shop.start_daemon().await;
    let stripe_gateway = "Stripe Card Payments";
    let orders = [
        (Order { test: true, ..Order::new(1) }, ""),
        (
            Order {
                gateways: vec![],
                ..build_order(2, vec![Line { discount: 500, ..Line::new("TEA", 1, 500, 9) }])
            },
            "verified/read_back",
        ),
        (
            Order { gateways: vec![stripe_gateway, "gift_card"], ..Order::new(3) },
            "needs_review/split_payment",
        ),
        (Order { gateways: vec!["paypal"], ..Order::new(4) }, "needs_review/not_paid_by_stripe"),
        (
            Order { gateways: vec![], ..build_order(5, build_mixed_rate_lines()) },
            "needs_review/not_paid_by_stripe",
        ),
        (Order::new(6), "needs_review/payment_not_confirmed"),
        (Order::new(7), "needs_review/payment_not_confirmed"),
    ];
    for (order, _) in &orders {
        order.add_to_shop(&mut shop.shopify.lock_state().objects);
        shop.send_order_webhook(&daemon, order).await;
    }
    orders[6].0.add_to_stripe(&mut shop.stripe.lock_state().objects, 1);
    shop.wait_until_processed().await;
    for (order, expected_state) in &orders {
        assert_eq!(
            shop.get_step_state(order.number, "invoice").await,
            *expected_state,
            "{}",
            order.number
        );
    }
    assert_eq!(shop.get_objects("sales_invoices").len(), 1);
    assert_contains_all(
        &shop.explain_action(&get_order_key(6)).await,
        &[
            "finance, before",
            &format!(
                "see https://admin.shopify.com/store/my-shop/orders/{}",
                Order::new(6).get_legacy_id()
            ),
        ],
    );
    assert_contains_all(&shop.explain_action(&get_order_key(1)).await, &["its `if` is false"]);

    // The customer pays later.
    shop.insert_order_with_webhook(
        &daemon,
        &Order {
            gateways: vec![stripe_gateway],
            updated_at: format_time_from_now(0),
            ..orders[4].0.clone()
        },
    )
    .await;
    shop.wait_for_state(&get_order_key(5), "verified").await;
}

#[tokio::test]
async fn unmapped_rate_is_reported_to_owner_and_mapped_after_reload() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    shop.insert_order_with_webhook(
        &daemon,
        &Order { country: "FR", ..build_order(1, vec![Line::new("POT", 1, 1200, 20)]) },
    )
    .await;
    shop.insert_order_with_webhook(&daemon, &build_order(2, vec![Line::new("MUG", 1, 1210, 21)]))
        .await;
    shop.wait_until_processed().await;
    assert_eq!(shop.get_objects("sales_invoices").len(), 0);
    assert_contains_all(
        &shop.run_cli(&["status"]).await.assert_success(),
        &["2 record(s) of shop:orders are stuck"],
    );
    assert_contains_all(
        &shop.explain_action(&get_order_key(2)).await,
        &["step invoice: `tables.accounts[\"MUG\"]` is undefined", "finance"],
    );

    shop.patch_config("tables = { vat.FR.20 = '20', accounts.MUG = '8020' }");
    daemon.reload().await;
    shop.wait_until_processed().await;
    assert_eq!([shop.get_invoice_totals(1), shop.get_invoice_totals(2)], [["12.0"], ["12.1"]]);
}

#[tokio::test]
async fn cancellation_withdraws_unsent_invoice_and_credits_sent_invoice() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let [mut invoiced_order, mut queued_order, mut unseen_order] =
        [1, 2, 3].map(|number| build_order(number, build_mixed_rate_lines()));
    shop.insert_order_with_webhook(&daemon, &invoiced_order).await;
    shop.wait_until_processed().await;
    shop.run_cli(&["pause"]).await.assert_success();
    shop.insert_order_with_webhook(&daemon, &queued_order).await;
    shop.wait_until("select count(*) = 2 from sluis.ledger where operation = 'books:invoice'")
        .await;

    invoiced_order.refunds = vec![(format_time_from_now(-100), vec![Line::new("TEA", 1, 439, 9)])];
    for order in [&mut invoiced_order, &mut queued_order, &mut unseen_order] {
        order.cancelled_at = Some(format_time_from_now(-50));
        order.updated_at = format_time_from_now(-50);
        shop.insert_order_with_webhook(&daemon, order).await;
    }
    shop.wait_until("select count(*) = 2 from sluis.ledger where operation = 'books:invoice' and reason = 'withdrawn'").await;
    shop.run_cli(&["resume"]).await.assert_success();
    shop.wait_until_processed().await;
    // The remaining amount is refunded later, which must not credit it again.
    invoiced_order.refunds.push((format_time_from_now(-10), vec![Line::new("POT", 1, 4240, 21)]));
    invoiced_order.updated_at = format_time_from_now(-10);
    shop.insert_order_with_webhook(&daemon, &invoiced_order).await;
    shop.wait_until_processed().await;

    let mut totals = shop.get_invoice_totals(1);
    totals.sort();
    assert_eq!(totals, ["-4.39", "-42.4", "46.79"]);
    assert_eq!(shop.get_objects("sales_invoices").len(), 3);
    for (number, step) in [(2, "invoice"), (2, "payment"), (3, "invoice"), (3, "payment")] {
        assert_eq!(shop.get_step_state(number, step).await, "cancelled/withdrawn");
    }
    shop.run_cli(&["status", "--check"]).await.assert_success();
}

#[tokio::test]
async fn two_partial_refunds_create_two_credits_even_if_one_precedes_invoice() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let mut order = Order { taxes_included: false, ..build_order(1, build_mixed_rate_lines()) };
    order.refunds.push((format_time_from_now(-300), vec![Line::new("TEA", 1, 495, 9)]));
    shop.insert_order_with_webhook(&daemon, &order).await;
    shop.wait_until_processed().await;
    order.refunds.push((
        format_time_from_now(-200),
        vec![Line::new("TEA", 1, 495, 9), Line::new("shipping", 1, 695, 21)],
    ));
    order.updated_at = format_time_from_now(-200);
    shop.insert_order_with_webhook(&daemon, &order).await;
    shop.send_order_webhook(&daemon, &order).await;
    shop.wait_until_processed().await;
    assert_eq!(shop.get_invoice_totals(1), ["55.04", "-5.4", "-13.81"]);
    assert_eq!(shop.get_objects("mails").len(), 3);
    shop.run_cli(&["status", "--check"]).await.assert_success();
}

#[tokio::test]
async fn order_changed_without_webhook_is_invoiced_with_current_values_or_needs_review() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let with_price = |order: &Order, price| Order {
        lines: vec![Line::new("TEA", 1, price, 9)],
        updated_at: format_time_from_now(0),
        ..order.clone()
    };
    let [changed_before_write, same_price_order, changed_during_write] =
        [1, 2, 3].map(|number| build_order(number, vec![Line::new("TEA", 1, 500, 9)]));

    shop.run_cli(&["pause"]).await.assert_success();
    shop.insert_order_with_webhook(&daemon, &changed_before_write).await;
    shop.wait_until("select count(*) = 4 from sluis.ledger").await;
    shop.insert_paid_order(&with_price(&changed_before_write, 700));
    shop.run_cli(&["resume"]).await.assert_success();
    shop.wait_until_processed().await;
    assert_eq!(
        (shop.get_invoice_totals(1), &shop.get_order_invoices(1)[0]["payments"][0]["price"]),
        (vec!["7.0".into()], &json!("7.0"))
    );

    for (order, price, expected_state) in [
        (&same_price_order, 500, "verified/read_back"),
        (&changed_during_write, 900, "needs_review/source_changed"),
    ] {
        shop.provider.inject_fault(
            Fault::on(Write).containing("prices_are_incl_tax").then(FaultAction::Hold),
        );
        shop.insert_order_with_webhook(&daemon, order).await;
        shop.wait_for_request(|sandbox_state| {
            sandbox_state.objects.get_all("sales_invoices").len() as u64 == order.number
        })
        .await;
        with_price(order, price).add_to_shop(&mut shop.shopify.lock_state().objects);
        shop.provider.release_responses();
        shop.wait_until_processed().await;
        assert_eq!(shop.get_step_state(order.number, "invoice").await, expected_state);
    }
    assert_eq!(
        (shop.get_invoice_totals(3), &shop.get_order_invoices(3)[0]["state"]),
        (vec!["5.0".into()], &json!("draft"))
    );
}

#[tokio::test]
async fn differing_payloads_with_same_version_conflict_and_missing_order_is_not_cancelled() {
    let shop = ShopFixture::new("endpoints.shop.retry.max_attempts = 2").await;
    let daemon = shop.start_daemon().await;
    let paid_order = build_order(1, build_mixed_rate_lines());
    let missing_order = build_order(2, build_mixed_rate_lines());
    shop.insert_order_with_webhook(&daemon, &Order { gateways: vec![], ..paid_order.clone() })
        .await;
    shop.insert_order_with_webhook(&daemon, &missing_order).await;
    shop.wait_for_state(&get_order_key(2), "verified").await;
    shop.insert_order_with_webhook(&daemon, &paid_order).await;
    shop.wait_until("select count(*) = 1 from sluis.review_items").await;

    shop.shopify.lock_state().objects.remove("orders", &missing_order.get_id());
    shop.send_order_webhook(&daemon, &missing_order).await;
    shop.wait_until("select count(*) = 1 from sluis.records where state = 'stuck'").await;
    assert_contains_all(
        &shop.explain_action(&get_order_key(2)).await,
        &["does not imply that it was deleted"],
    );
    assert_eq!(shop.get_invoice_totals(2), ["46.79"]);
}

#[tokio::test]
async fn invoice_date_uses_time_zone_and_locked_period_is_assigned_to_finance() {
    let shop = ShopFixture::new("").await;
    Moneybird::set_period_lock(&mut shop.provider.lock_state().objects, Some("2026-10-31"));
    let daemon = shop.start_daemon().await;
    for (number, created_at) in [(1, "2026-10-31T23:30:00Z"), (2, "2026-10-31T22:30:00Z")] {
        shop.insert_order_with_webhook(
            &daemon,
            &Order { created_at: created_at.into(), ..Order::new(number) },
        )
        .await;
    }
    shop.wait_until_processed().await;
    assert_eq!(
        (&shop.get_order_invoices(1)[0]["invoice_date"], shop.get_order_invoices(2).len()),
        (&json!("2026-11-01"), 0)
    );
    assert_eq!(shop.get_step_state(2, "invoice").await, "rejected/invalid");
    assert_contains_all(
        &shop.explain_action(&get_order_key(2)).await,
        &["is locked", "finance, before"],
    );
}

#[tokio::test]
async fn refund_sends_callback_and_later_failure_opens_one_review_item() {
    let config_patch = "endpoints = { pay = { origin = 'PROVIDER', sources.events.listing.every = false }, app.base_url = 'BYSTANDER' }";
    let env = TestEnvironment::from_example("stripe-refund", Stripe::default(), config_patch).await;
    env.secondary_provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    let daemon = env.start_daemon().await;
    env.enqueue_action("pay:refund", "return-1", r#"{"payment_intent": "pi_1", "amount": 1999}"#)
        .await;
    env.wait_until("select count(*) = 2 from sluis.ledger where state = 'verified'").await;

    let calls: Vec<_> = env
        .secondary_provider
        .lock_state()
        .iter_requests(Write)
        .map(|request| request.request.clone())
        .collect();
    let call = &calls[1];
    let refund_id = env.get_ledger_column("return-1", "target_id").await;
    assert_eq!(
        (calls[0].get_header("webhook-id"), &calls[0].body),
        (call.get_header("webhook-id"), &call.body)
    );
    assert_eq!(
        [
            &call.parse_json()["business_key"],
            &call.parse_json()["state"],
            &call.parse_json()["target_id"]
        ],
        ["return-1", "verified", &refund_id]
    );
    let signed_content = format!(
        "{}.{}.{}",
        call.get_header("webhook-id").unwrap(),
        call.get_header("webhook-timestamp").unwrap(),
        String::from_utf8_lossy(&call.body)
    );
    let signature = base64::Engine::encode(
        &base64::prelude::BASE64_STANDARD,
        compute_hmac(b"sluis-test-key", &signed_content),
    );
    assert_eq!(call.get_header("webhook-signature").unwrap(), format!("v1,{signature}"));

    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let build_event = |id: &str, kind: &str, pending: u32| json!({"id": id, "type": kind, "created": now - 60, "pending_webhooks": pending, "data": {"object": {"id": refund_id}}});
    let body = build_event("evt_1", "refund.failed", 1).to_string();
    let signature = format!(
        "t={now},v1={}",
        hex::encode(compute_hmac(TOKEN.as_bytes(), &format!("{now}.{body}")))
    );
    let request = reqwest::Client::new()
        .post(daemon.get_url("/v1/webhooks/pay/events"))
        .header("stripe-signature", signature);
    assert_eq!(request.body(body).send().await.unwrap().status(), 200);
    // The listing of undelivered events reports the same failure.
    for event in [
        build_event("evt_2", "refund.failed", 1),
        build_event("evt_3", "refund.failed", 0),
        build_event("evt_4", "refund.created", 1),
    ] {
        env.provider.lock_state().objects.upsert(
            "events",
            event["id"].as_str().unwrap(),
            event.clone(),
        );
    }
    assert_contains_all(
        &env.run_cli(&["backfill", "pay:events", "--from", &format_time_from_now(-3600)])
            .await
            .assert_success(),
        &["1 records"],
    );
    assert_contains_all(
        &env.run_cli(&["backfill", "pay:events", "--from", &format_time_from_now(-31 * 86_400)])
            .await
            .assert_exit_code(2),
        &["only the last 30d"],
    );
    assert_eq!(
        env.query_text("select string_agg(owner, ' ') from sluis.review_items").await,
        "finance"
    );
    assert_contains_all(
        &env.explain_action("return-1").await,
        &["is verified", "the refund has failed after all"],
    );
}

#[tokio::test]
async fn record_submitted_to_flow_enqueues_all_steps() {
    let env = TestEnvironment::from_example(
        "puntjes-transaction",
        Puntjes::default(),
        "endpoints.loyalty.origin = 'PROVIDER'",
    )
    .await;
    let daemon = env.start_daemon().await;
    let token = env.create_token("n8n", "producer").await;
    let build_sale = |key: &str, total: &str| json!({"business_key": key, "payload": {"email": "Anna@example.com ", "total": total}});
    let (status, steps) = call_api(
        &daemon,
        &token,
        "/v1/flows/points?wait=1m",
        Some(build_sale("receipt-1", "24.95")),
    )
    .await;
    assert_eq!(
        (status, &steps[0]["state"], &steps[1]["state"]),
        (201, &json!("verified"), &json!("verified"))
    );

    let (status, error_body) = call_api(
        &daemon,
        &token,
        "/v1/flows/points",
        Some(json!([build_sale("receipt-2", "1.00"), build_sale("receipt-3", "0.999")])),
    )
    .await;
    assert_eq!((status, &error_body["index"]), (422, &json!(1)));
    assert_eq!(
        call_api(&daemon, &token, "/v1/flows/pionts", Some(build_sale("receipt-2", "1"))).await.0,
        404
    );
    let program = env.create_cli().with_stdin("business_key;email;total\nreceipt-1;anna@example.com;24,95\nreceipt-4;anna@example.com;5,00\n");
    assert_contains_all(
        &program.run(&["enqueue", "points", "--file", "-"]).await.assert_success(),
        &["1 created, 3 known"],
    );
    assert_contains_all(
        &program.run(&["dry-run", "points", "--file", "-"]).await.assert_success(),
        &["\"amount\":500"],
    );
    env.wait_until_idle().await;
    let amounts: Vec<_> = env
        .get_objects("transactions")
        .iter()
        .map(|transaction| transaction["total_amount"].clone())
        .collect();
    assert_eq!((env.get_objects("customers").len(), amounts), (1, vec![json!(2495), json!(500)]));
}

#[tokio::test]
async fn refund_reported_after_cancellation_is_credited_once() {
    let shop = ShopFixture::new("flows.invoices.steps.cancellation.not_before = '{{ record.cancelled_at | seconds + 3600 }}'").await;
    let daemon = shop.start_daemon().await;
    let mut order = build_order(1, vec![Line::new("TEA", 1, 500, 9)]);
    for version in 0..3 {
        order.updated_at = format_time_from_now(version - 30);
        order.cancelled_at = (version > 0).then(|| format_time_from_now(-30));
        order
            .refunds
            .extend((version == 2).then(|| (format_time_from_now(-40), order.lines.clone())));
        shop.insert_order_with_webhook(&daemon, &order).await;
        shop.wait_until(&format!(
            "select count(*) = {version} + 1 from sluis.records where state = 'mapped'"
        ))
        .await;
        shop.wait_for_state(&get_order_key(1), "verified").await;
    }
    shop.wait_until_processed().await;
    assert_eq!(shop.get_invoice_totals(1), ["5.0", "-5.0"]);
    shop.run_cli(&["reconcile", "--from", &format_time_from_now(-3600)]).await.assert_success();
}

#[tokio::test]
async fn withdrawal_applies_despite_mapping_errors_in_other_items_and_steps() {
    let env = TestEnvironment::new(
        r#"[endpoints.books.sources.orders]
        key = "{{ item.id }}"
        webhook = { scheme = "token", header = "X-Token", secret.env = "BOOKS_TOKEN" }
        [flows.lines]
        source = "books:orders"
        steps.head = { operation = "other:ping", payload = "{{ record.missing }}" }
        steps.tail = { operation = "books:invoice", key = "tail", after = ["head"], payload = {}, withdraw_if = "true" }
        [flows.lines.steps.line]
        for = "line in record.lines"
        operation = "books:invoice"
        key = "{{ line.key }}"
        payload.total = "{{ line.total }}"
        withdraw_if = "line.is_void""#,
    )
    .await;
    env.run_cli(&["pause"]).await.assert_success();
    env.enqueue_invoice("tail").await;
    env.enqueue_invoice("second").await;
    let daemon = env.start_daemon().await;
    let lines = json!([{"key": "first", "is_void": false}, {"key": "second", "is_void": true}]);
    let webhook = reqwest::Client::new().post(daemon.get_url("/v1/webhooks/books/orders"));
    let body = json!({"id": 1, "lines": lines}).to_string();
    webhook.header("x-token", TOKEN).body(body).send().await.unwrap().error_for_status().unwrap();
    env.wait_until("select exists (select from sluis.records where state = 'stuck')").await;
    assert_eq!(
        (env.count_actions("reason = 'withdrawn'").await, env.count_actions("true").await),
        (2, 2)
    );
}
