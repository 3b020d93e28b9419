//! Reconciliation of source, ledger and target.

use serde_json::{Value, json};
use sluis_sandbox::{Fault, Line, Order, RequestKind::*, Stripe};

use crate::support::*;

fn build_order(number: u64) -> Order {
    Order {
        created_at: format_time_from_now(-600),
        updated_at: format_time_from_now(-600),
        lines: vec![Line::new("TEA", 1, 1090, 9)],
        ..Order::new(number)
    }
}

async fn run_reconcile(env: &TestEnvironment, options: &[&str]) -> Output {
    env.run_cli(&[&["reconcile", "--from", &format_time_from_now(-3600)], options].concat()).await
}

async fn run_reconcile_json(env: &TestEnvironment, expected_exit_code: i32) -> Value {
    let output = run_reconcile(env, &["--json"]).await;
    assert_eq!(output.code, expected_exit_code, "{output:?}");
    serde_json::from_str(&output.stdout).unwrap()
}

fn summarize_findings(run: &Value) -> Vec<String> {
    let format_finding = |finding: &Value| {
        let [key, found, cause, status] =
            ["key", "found", "cause", "standing"].map(|field| finding[field].as_str().unwrap());
        let number = (0..100).find(|number| get_order_key(*number) == key);
        let label = number.map_or(key.into(), |number| number.to_string());
        format!("{label} {found} {cause} {status}")
    };
    let mut lines: Vec<_> =
        run["findings"].as_array().unwrap().iter().map(format_finding).collect();
    lines.sort();
    lines
}

fn set_invoice_field(shop: &ShopFixture, number: u64, field: &str, value: &str) {
    let id = shop.get_order_invoices(number)[0]["id"].as_str().unwrap().to_owned();
    shop.provider.lock_state().objects.get_mut("sales_invoices", &id).unwrap()[field] =
        value.into();
}

async fn sell_orders(shop: &ShopFixture, daemon: &Daemon, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        shop.insert_order_with_webhook(daemon, &build_order(number)).await;
    }
    shop.wait_until_processed().await;
}

#[tokio::test]
async fn window_without_differences_closes_without_daemon() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    sell_orders(&shop, &daemon, 1..=3).await;
    let mut credited = build_order(4);
    shop.insert_order_with_webhook(&daemon, &credited).await;
    shop.wait_until_processed().await;
    credited.cancelled_at = Some(format_time_from_now(-50));
    credited.updated_at = format_time_from_now(-50);
    shop.insert_order_with_webhook(&daemon, &credited).await;
    // This order is invoiced now, but was created before the reconciled window.
    shop.insert_order_with_webhook(
        &daemon,
        &Order { created_at: format_time_from_now(-7200), ..build_order(5) },
    )
    .await;
    shop.wait_until_processed().await;
    daemon.stop().await;

    let run = run_reconcile_json(&shop, 0).await;
    assert_eq!(summarize_findings(&run), ["4 different cancellation explained"]);
    let expected_total = json!({"currency": "EUR", "measure": "amount", "source": "32.70", "ledger": "43.60", "target": "43.6", "explained": "10.9", "unexplained": "0"});
    assert_eq!(
        (&run["report"]["totals"][0], &run["report"]["keys"]["equal"]),
        (&expected_total, &json!(3))
    );
    assert_contains_all(
        &shop.run_cli(&["reconcile", "--show", "1"]).await.assert_success(),
        &["4 source records, 4 actions, 4 target records", "It closes."],
    );
    assert_eq!(shop.query_text("select count(*) from sluis.holds").await, "0");
}

#[tokio::test]
async fn difference_of_each_cause_is_detected_and_classified() {
    let shop = ShopFixture::new("endpoints.books.operations.invoice.lookup.settle = '50ms'").await;
    let daemon = shop.start_daemon().await;
    shop.provider.inject_fault(Fault::on(Write).containing(&get_order_reference(7)).status(500));
    shop.insert_order_with_webhook(&daemon, &Order { country: "FR", ..build_order(6) }).await;
    sell_orders(&shop, &daemon, [0, 1, 3, 4, 5, 7, 8, 9]).await;

    let key = get_order_key(1);
    let reference = get_order_reference(1);
    let payload = shop.query_text(&format!("select payload || jsonb_build_object('reference', '{reference}', 'contact_id', (select target_id from sluis.ledger where business_key = 'customer-1')) from sluis.actions where business_key = '{key}' and payload ? 'lines'")).await;
    let version = shop
        .query_text("select source_version from sluis.ledger where business_key = 'customer-1'")
        .await;
    shop.enqueue_action_version(INVOICE, "event-77", &payload, Some(&version)).await;
    shop.wait_for_state("event-77", "verified").await;
    shop.insert_paid_order(&build_order(2));
    let build_larger_order = |number, updated_at| Order {
        lines: vec![Line::new("TEA", 2, 1090, 9)],
        updated_at,
        ..build_order(number)
    };
    shop.insert_paid_order(&build_larger_order(3, format_time_from_now(5)));
    shop.insert_paid_order(&build_larger_order(4, format_time_from_now(-300)));
    shop.insert_paid_order(&Order {
        cancelled_at: Some(format_time_from_now(0)),
        ..build_order(5)
    });
    set_invoice_field(&shop, 8, "total_price_incl_tax", "1.0");
    let deleted_id = shop.get_order_invoices(9)[0]["id"].as_str().unwrap().to_owned();
    let mut copied_invoice = shop.get_order_invoices(0)[0].clone();
    shop.provider.lock_state().objects.remove("sales_invoices", &deleted_id);
    copied_invoice["reference"] = get_order_reference(99).into();
    copied_invoice["invoice_date"] = Value::Null;
    shop.provider.lock_state().objects.insert("sales_invoices", copied_invoice);

    let expected = [
        "1 duplicate duplicate_delivery unresolved",
        "2 source_only missing_webhook unresolved",
        "3 different late_change unresolved",
        "4 different stale_write unresolved",
        "5 different cancellation unresolved",
        "6 source_only invalid_record open",
        "7 source_only unknown_write open",
        "8 different unexplained unresolved",
        "9 source_only unexplained unresolved",
        "99 target_only unexplained unresolved",
    ];
    assert_eq!(summarize_findings(&run_reconcile_json(&shop, 1).await), expected);
    assert_contains_all(&shop.wait_for_hold("unreconciled").await, &["8 key(s)"]);
    let metrics = reqwest::get(daemon.get_url("/metrics")).await.unwrap().text().await.unwrap();
    assert_contains_all(
        &metrics,
        &[
            "sluis_duplicate_targets 1",
            r#"sluis_differences{reconciliation="invoices",found="source_only"} 2"#,
        ],
    );
}

#[tokio::test]
async fn accepted_difference_reopens_on_change_and_fixed_difference_closes() {
    let shop = ShopFixture::new("reconciliations.invoices.hold = false").await;
    let daemon = shop.start_daemon().await;
    sell_orders(&shop, &daemon, 1..=2).await;
    set_invoice_field(&shop, 1, "total_price_incl_tax", "10.0");
    set_invoice_field(&shop, 2, "state", "draft");
    run_reconcile_json(&shop, 1).await;
    shop.create_user_cli("fay", "finance")
        .await
        .run(&["resolve", &get_order_key(1), "--keep", "--why", "a goodwill discount"])
        .await
        .assert_success();
    set_invoice_field(&shop, 2, "state", "paid");
    assert_eq!(
        run_reconcile_json(&shop, 0).await["findings"][0]["accepted"],
        "fay: a goodwill discount"
    );
    assert_contains_all(&shop.run_cli(&["review"]).await.assert_success(), &["Nothing waits"]);

    set_invoice_field(&shop, 1, "total_price_incl_tax", "9.0");
    assert_eq!(
        summarize_findings(&run_reconcile_json(&shop, 1).await),
        ["1 different unexplained unresolved"]
    );
}

#[tokio::test]
async fn incomplete_fetch_fails_reconciliation() {
    let shop = ShopFixture::new("").await;
    let _daemon = shop.start_daemon().await;
    shop.provider.inject_fault(Fault::on(Read).status(503).always());
    assert_contains_all(
        &run_reconcile(&shop, &[]).await.assert_exit_code(1),
        &["it is incomplete: books:invoices: 503"],
    );
    assert_contains_all(
        &shop.run_cli(&["status"]).await.assert_success(),
        &["Reconciliation 1 (invoices) is incomplete"],
    );
    assert_contains_all(
        &shop
            .run_cli(&["reconcile", "--from", &format_time_from_now(-70 * 86_400)])
            .await
            .assert_exit_code(1),
        &["only the last 60d"],
    );
}

#[tokio::test]
async fn month_boundaries_use_configured_time_zone() {
    let shop = ShopFixture::new("endpoints.shop.sources.orders.listing.reach = false").await;
    let daemon = shop.start_daemon().await;
    for (number, created_at) in [
        (1, "2025-10-31T22:59:59Z"),
        (2, "2025-10-31T23:30:00Z"),
        (3, "2025-11-30T22:59:59Z"),
        (4, "2025-11-30T23:00:00Z"),
    ] {
        shop.insert_order_with_webhook(
            &daemon,
            &Order { created_at: created_at.into(), ..build_order(number) },
        )
        .await;
    }
    shop.wait_until_processed().await;
    let report = shop.run_cli(&["reconcile", "--month", "2025-11"]).await.assert_success();
    assert_contains_all(
        &report,
        &[
            "2025-11-01 00:00:00 to 2025-12-01 00:00:00 (Europe/Amsterdam)",
            "2 source records",
            "2 equal",
        ],
    );
}

#[tokio::test]
async fn csv_report_preserves_ids_and_escapes_formulas() {
    let shop = ShopFixture::new(
        "reconciliations.invoices.target = { if = 'true', key = '{{ item.reference }}' }",
    )
    .await;
    let invoice = json!({"reference": "=SUM(A1;B1)", "state": "open", "currency": "EUR", "total_price_incl_tax": "-1355.9", "total_price_excl_tax": "0", "payments": [], "created_at": format_time_from_now(-60)});
    shop.provider.lock_state().objects.insert("sales_invoices", invoice);
    let csv = run_reconcile(&shop, &["--csv"]).await.stdout;
    assert!(csv.starts_with("\u{feff}type;key;"));
    assert_contains_all(
        &csv,
        &[
            "finding;\"'=SUM(A1;B1)\";target_only;unexplained;unresolved;EUR;amount;;;-1355,9;;;'496082000000000001;",
            "total;;;;;EUR;amount;0,00;0,00;-1355,90;0,00;-1355,90;;;\r\n",
        ],
    );
}

#[tokio::test]
async fn each_resume_stage_and_following_cycle_are_reconciled() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    shop.run_cli(&["pause", "--operation", INVOICE]).await.assert_success();
    for number in 1..=12 {
        shop.insert_order_with_webhook(&daemon, &build_order(number)).await;
    }
    shop.wait_until("select count(*) = 12 from sluis.ledger where operation = 'books:invoice' and state = 'queued'").await;
    // Another connector has created the same invoices in the meantime.
    let duplicates: Vec<_> = (1..=12).map(|number| json!({"reference": get_order_reference(number), "state": "open", "currency": "EUR", "total_price_incl_tax": "10.9", "total_price_excl_tax": "10.0", "payments": [], "created_at": format_time_from_now(-60)})).collect();
    let duplicates: Vec<_> = duplicates
        .into_iter()
        .map(|invoice| shop.provider.lock_state().objects.insert("sales_invoices", invoice))
        .collect();

    assert_contains_all(
        &shop.run_cli(&["resume"]).await.assert_success(),
        &["quota", "queue", "payment matches", "references", "open decisions"],
    );
    assert_contains_all(
        &shop.wait_for_hold("stage_failed").await,
        &["of stage 1 of the resume ended as does_not_close"],
    );
    assert_eq!(shop.get_objects("sales_invoices").len(), 12 + 10);

    duplicates.iter().for_each(|invoice| {
        _ = shop
            .provider
            .lock_state()
            .objects
            .remove("sales_invoices", invoice["id"].as_str().unwrap())
    });
    shop.patch_config("reconciliations.invoices = { every = '1s', overlap = '0s' }");
    daemon.reload().await;
    shop.run_cli(&["resume"]).await.assert_success();
    shop.wait_until(
        "select bool_or(state = 'closes') from sluis.reconciliations where trigger = 'resume'",
    )
    .await;
    shop.assert_one_invoice_each(12);
    assert_eq!(shop.query_text("select bool_and(gap) from (select since <= lag(until) over (order by id) as gap from sluis.reconciliations where trigger = 'schedule') s").await, "true");
}

#[tokio::test]
async fn reconciliation_releases_only_actions_that_match_source() {
    let shop = ShopFixture::new("endpoints.books.operations.invoice = { release = 'reconciled', checks.order = false, wait_within = '4s' }\nreconciliations.invoices.batch = 2").await;
    let daemon = shop.start_daemon().await;
    shop.run_cli(&["pause", "--operation", INVOICE]).await.assert_success();
    for number in 1..=5 {
        shop.insert_order_with_webhook(&daemon, &build_order(number)).await;
    }
    shop.wait_until("select count(*) = 5 from sluis.ledger where operation = 'books:invoice'")
        .await;
    shop.insert_paid_order(&Order {
        cancelled_at: Some(format_time_from_now(0)),
        ..build_order(1)
    });
    shop.insert_paid_order(&Order { lines: vec![Line::new("TEA", 1, 5, 9)], ..build_order(2) });
    shop.run_cli(&["resume"]).await.assert_success();
    shop.wait_until("select count(*) = 5 from sluis.ledger where operation = 'books:invoice' and state in ('verified', 'needs_review')").await;
    assert_eq!(
        [1, 2, 3, 4, 5].map(|number| shop.get_invoice_totals(number).len()),
        [0, 0, 1, 1, 1]
    );
    assert_eq!(shop.get_step_state(1, "invoice").await, "needs_review/release_required");
}

#[tokio::test]
async fn ledger_can_be_reconciliation_source() {
    let config_patch = "endpoints = { pay = { origin = 'PROVIDER', sources.events.listing.every = false }, app.base_url = 'BYSTANDER' }";
    let env = TestEnvironment::from_example("stripe-refund", Stripe::default(), config_patch).await;
    let _daemon = env.start_daemon().await;
    for key in ["return-1", "return-2"] {
        env.enqueue_action("pay:refund", key, r#"{"payment_intent": "pi_1", "amount": 1999}"#)
            .await;
    }
    env.wait_until_idle().await;
    assert_eq!(run_reconcile_json(&env, 0).await["report"]["keys"], json!({"equal": 2}));
    let failed_refund_id = env.get_ledger_column("return-2", "target_id").await;
    env.provider.lock_state().objects.get_mut("refunds", &failed_refund_id).unwrap()["status"] =
        "failed".into();
    assert_eq!(
        summarize_findings(&run_reconcile_json(&env, 1).await),
        ["return-2 different unexplained unresolved"]
    );
}

#[tokio::test]
async fn orders_before_start_and_rejected_orders_close_but_insufficient_credit_does_not() {
    let shop =
        ShopFixture::new("flows.invoices.steps = { cancellation = '-', send-cancellation = '-' }")
            .await;
    shop.patch_config(&format!("flows.invoices.start = '{}'", format_time_from_now(-1000)));
    let daemon = shop.start_daemon().await;
    shop.insert_order_with_webhook(
        &daemon,
        &Order { created_at: format_time_from_now(-2000), ..build_order(1) },
    )
    .await;
    shop.insert_order_with_webhook(&daemon, &Order { gateways: vec!["paypal"], ..build_order(2) })
        .await;
    let refunded = Order {
        refunds: vec![(format_time_from_now(-300), vec![Line::new("TEA", 1, 90, 9)])],
        ..build_order(3)
    };
    shop.insert_order_with_webhook(&daemon, &refunded).await;
    shop.wait_until_processed().await;
    shop.run_cli(&["resolve", &get_order_key(2), "--reject", "--why", "never paid"])
        .await
        .assert_success();
    assert_eq!(
        summarize_findings(&run_reconcile_json(&shop, 0).await),
        ["1 source_only before_start explained", "2 source_only invalid_record accepted"]
    );

    shop.insert_paid_order(&Order { cancelled_at: Some(format_time_from_now(-100)), ..refunded });
    assert_contains_all(
        &run_reconcile(&shop, &[]).await.stdout,
        &["10.9 is booked and 0.90 credited", "It does not close"],
    );
}
