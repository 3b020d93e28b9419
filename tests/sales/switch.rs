//! Changing to `[sales]` from a flow or from another connector.

use serde_json::json;

use super::*;

#[tokio::test]
async fn orders_that_a_flow_booked_are_not_booked_again() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let create_order = |number| Order {
        gateways: vec!["Stripe Card Payments"],
        ..Order::new_unpaid(number, &get_past_time(10), [Line::new("TEA", 2, 1090, 9)])
    };
    let mut orders = [1, 2, 3].map(create_order);
    // The flow cannot book the third order, since another gateway paid it.
    orders[2].gateways = vec![CARD];
    for order in &orders {
        shop.insert_order_with_webhook(&daemon, order).await;
    }
    shop.wait_until_processed().await;
    assert_eq!(shop.get_objects("sales_invoices").len(), 2);

    // These are the steps of the changelog.
    shop.run_cli(&[
        "resolve",
        "--cause",
        "not_paid_by_stripe",
        "--cancel",
        "--why",
        "[sales] books it",
        "--yes",
    ])
    .await
    .assert_success();
    shop.wait_until_processed().await;
    shop.run_cli(&[
        "resolve",
        "--cause",
        "predecessor_failed",
        "--cancel",
        "--why",
        "[sales] books it",
        "--yes",
    ])
    .await
    .assert_success();
    shop.patch_config(&SALES_EXAMPLE[SALES_EXAMPLE.find("[sales.webshop]\n").unwrap()..]);
    shop.patch_config(
        "sales.webshop = { start = '2020-01-01', gateways.'Stripe Card Payments' = '307' }",
    );
    assert_contains_all(
        &shop.run_cli(&["check"]).await.assert_exit_code(2),
        &["the flow invoices also creates invoices"],
    );
    shop.patch_config("flows = { invoices = '-', older-orders = '-' }\nreconciliations = '-'\ntables = '-'\nendpoints.books.operations = '-'");
    daemon.reload().await;
    let rig = SalesRig { shop, daemon };
    rig.run_cli(&["backfill", "shop:orders", "--from", &get_past_date(11)]).await.assert_success();
    rig.deliver(&create_order(4)).await;

    assert_eq!([1, 2, 3, 4].map(|number| rig.list_documents(number).len()), [0, 0, 1, 1]);
    assert_eq!(
        (rig.get_objects("sales_invoices").len(), rig.list_causes().await.as_str()),
        (4, "")
    );
    rig.run_cli(&["reconcile", "--from", &get_past_date(11)]).await.assert_success();
    rig.deliver(orders[0].refund_lines(&format_time_from_now(0), &[("TEA", 1)])).await;
    assert_eq!(
        (rig.get_objects("sales_invoices").len(), rig.list_causes().await.as_str()),
        (4, "order_before_start")
    );
}

#[tokio::test]
async fn orders_with_an_imported_invoice_are_not_booked_again() {
    let example = include_str!("../../config/examples/cut-over.toml");
    let rig = SalesRig::new(&example[example.find("[flows").unwrap()..]).await;
    let orders = [1, 2].map(create_mixed_order);
    orders.iter().for_each(|order| rig.insert_paid_order(order));
    let invoice = json!({
        "reference": orders[0].get_legacy_id().to_string(), "state": "paid", "total_price_incl_tax": "46.0",
        "invoice_date": get_past_date(10), "created_at": get_past_time(10), "payments": [{"id": "77"}],
    });
    rig.provider.lock_state().objects.insert("sales_invoices", invoice);
    for source in ["books:invoices", "shop:orders"] {
        rig.run_cli(&["backfill", source, "--from", &get_past_date(11)]).await.assert_success();
    }
    rig.wait_until_orders_idle().await;
    assert_eq!(
        (rig.get_objects("sales_invoices").len(), rig.format_documents(2)),
        (2, vec![MIXED_INVOICE.into()])
    );
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn a_custom_flow_runs_beside_sales_on_the_same_source() {
    let example = include_str!("../../config/examples/custom-flow.toml");
    let rig = SalesRig::new(
        &example[example.find("[endpoints.warehouse]").unwrap()..]
            .replace("http://127.0.0.1:9001", "BYSTANDER"),
    )
    .await;
    rig.deliver(&create_paid_order(1, [Line::new("GIFT-BOX", 2, 605, 21)])).await;
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.format_documents(1), ["paid 12.10: 101/201 12.10; 301 12.10"]);
    let packing_orders =
        rig.secondary_provider.lock_state().objects.get_all("packing-orders").to_vec();
    assert_eq!(packing_orders.iter().map(|order| &order["order"]).collect::<Vec<_>>(), ["#1"]);
}

#[tokio::test]
async fn an_invoice_of_a_removed_operation_still_counts() {
    let rig = SalesRig::new("").await;
    let import = format!("business_key,exists_as\n{},17\n", get_order_key(1));
    rig.create_cli()
        .with_stdin(import)
        .run(&["enqueue", "books:invoice", "--file", "-"])
        .await
        .assert_success();
    rig.reload("endpoints.books.operations.invoice = false").await;
    rig.deliver(&create_mixed_order(1)).await;
    assert_eq!((rig.get_writes().len(), rig.list_causes().await.as_str()), (0, ""));
}

#[tokio::test]
async fn a_recheck_of_an_order_does_not_dismiss_the_error_of_a_flow() {
    let flow = "flows.labels = { source = 'shop:orders', steps.label.notice = '{{ tables.labels[record.country] }}' }";
    let rig = SalesRig::new(flow).await;
    rig.deliver(&create_mixed_order(1)).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
    let order_id = rig.query_text("select id from sluis.orders").await;
    rig.run_cli(&["resolve", &format!("sales-{order_id}"), "--retry", "--why", "read it again"])
        .await
        .assert_success();
    rig.wait_until_orders_idle().await;
    assert_eq!(rig.list_causes().await, "stuck_record");
}
