//! A mapping that is missing, wrong or changed.

use super::*;

#[tokio::test]
async fn orders_wait_for_a_missing_mapping_and_are_booked_once_it_is_added() {
    let rig = SalesRig::new("").await;
    for number in [1, 2] {
        rig.deliver(&Order {
            country: "FR",
            ..create_paid_order(number, [Line::new("MUG", 1, 2400, 20)])
        })
        .await;
    }
    rig.deliver(&create_mixed_order(3)).await;
    assert_eq!(rig.get_objects("sales_invoices").len(), 1);
    assert_eq!(rig.list_causes().await, "unmapped_value unmapped_value");
    assert_contains_all(
        &rig.run_cli(&["review"]).await.assert_success(),
        &[r#"2 order(s)  EUR 48.00  FR.20 = "ID" under [sales.webshop.vat]"#, "#2"],
    );

    rig.reload("sales.webshop.vat.FR.20 = '20'").await;
    rig.wait_until("select not exists (select from sluis.review)").await;
    rig.wait_until_orders_idle().await;
    for number in [1, 2] {
        assert_eq!(rig.format_documents(number), ["paid 24.00: 20/201 24.00; 301 24.00"]);
    }
}

#[tokio::test]
async fn a_changed_mapping_applies_to_later_sales_but_not_to_returns() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(&order).await;
    rig.reload("sales.webshop.accounts.sku.MUG = '8020'").await;
    rig.deliver(order.refund_lines(&get_past_time(5), &[("MUG", 1)])).await;
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE, "paid -24.20: 101/201 -24.20; 301 -24.20"]);
    assert_eq!(rig.format_documents(2), ["paid 46.00: 101/8020 24.20, 102/201 21.80; 301 46.00"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn rejected_id_blocks_no_other_order_and_its_correction_is_sent() {
    let rig = SalesRig::new("sales.webshop = { accounts.sku.MUG = '999', gateways.paypal = '998' }\nendpoints.books.stop.invalid_run = 2").await;
    for number in 1..=3 {
        rig.deliver(&create_mixed_order(number)).await;
    }
    let mut order = Order::new_unpaid(4, &get_past_time(3), [Line::new("TEA", 1, 1090, 9)]);
    rig.deliver(order.pay_balance(&get_past_time(3), "paypal")).await;
    assert_eq!(rig.list_causes().await, ["write_failed"; 4].join(" "));
    assert_contains_all(&rig.explain_action("1").await, &["422", "ledger_account_id"]);

    rig.reload("sales.webshop = { accounts.sku.MUG = '201', gateways.paypal = '303' }").await;
    rig.wait_until("select not exists (select from sluis.review)").await;
    rig.wait_until_orders_idle().await;
    assert_eq!([1, 2, 3].map(|number| rig.format_documents(number)), [[MIXED_INVOICE]; 3]);
    assert_eq!(rig.format_documents(4), ["paid 10.90: 102/201 10.90; 303 10.90"]);
}

#[tokio::test]
async fn an_unsent_document_is_planned_again_with_the_new_mapping() {
    let rig = SalesRig::new("endpoints.books.release = 'person'").await;
    rig.deliver(&create_mixed_order(1)).await;
    rig.reload("sales.webshop.accounts.goods = '8000'").await;
    rig.wait_until("select count(*) = 1 from sluis.review where business_key like '%:invoice-1.2'")
        .await;
    rig.resolve(1, "--release").await;
    assert_eq!(rig.format_documents(1), ["paid 46.00: 101/8000 24.20, 102/8000 21.80; 301 46.00"]);
}
