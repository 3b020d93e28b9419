//! The orders that need review, and the decisions about them.

use serde_json::json;
use sluis_sandbox::Moneybird;

use super::*;

/// Returns an order of 46.00 from 30 days ago, of which the mug was returned and only 20.00 refunded.
fn create_unbalanced_order(number: u64) -> Order {
    let mut order = Order::new_unpaid(number, &get_past_time(30), create_mixed_order(number).lines);
    order.pay_balance(&get_past_time(30), CARD).return_lines(
        &get_past_time(20),
        &[("MUG", 1)],
        &[],
    );
    order.refund_payment(&get_past_time(20), CARD, 2000);
    order
}

#[tokio::test]
async fn an_adjustment_closes_the_open_segment_and_later_ones_go_on() {
    let rig = SalesRig::new("").await;
    let mut order = create_unbalanced_order(1);
    rig.deliver(&order).await;
    assert_eq!(rig.list_causes().await, "order_unbalanced");
    assert_contains_all(
        &rig.explain_action("#1").await,
        &["Order #1: order unbalanced", "--adjust", "--by-hand"],
    );

    rig.resolve(1, "--adjust").await;
    rig.deliver(order.refund_lines(&get_past_time(2), &[("TEA", 1)])).await;
    assert_eq!(
        rig.format_documents(1),
        [
            MIXED_INVOICE,
            "paid -20.00: 101/201 -20.00; 301 -20.00",
            "paid -10.90: 102/201 -10.90; 301 -10.90"
        ]
    );
    assert_eq!(rig.list_causes().await, "");
    assert_contains_all(
        &rig.run_cli(&["resolve", "1", "--adjust", "--why", "again"]).await.assert_exit_code(1),
        &["does not apply"],
    );
}

#[tokio::test]
async fn a_segment_that_is_booked_by_hand_is_never_written() {
    let rig = SalesRig::new("").await;
    let mut order = create_unbalanced_order(1);
    rig.deliver(&order).await;
    rig.resolve(1, "--by-hand").await;
    rig.deliver(order.refund_lines(&get_past_time(2), &[("TEA", 1)])).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn a_decision_needs_finance_and_an_unchanged_order() {
    let rig = SalesRig::new("").await;
    let mut order = create_unbalanced_order(1);
    rig.deliver(&order).await;
    let (finance, operations) =
        (rig.create_token("fay", "finance").await, rig.create_token("otto", "operations").await);
    let (_, queue) = call_api(&rig.daemon, &finance, "/v1/review", None).await;
    assert_eq!([&queue["items"][0]["order_number"], &queue["items"][0]["kind"]], ["#1", "sales"]);
    let path = format!("/v1/review/{}", queue["items"][0]["id"].as_str().unwrap());
    let decision = json!({"way": "adjust", "why": "a return fee", "stamp": call_api(&rig.daemon, &finance, &path, None).await.1["stamp"]});
    assert_eq!(call_api(&rig.daemon, &operations, &path, Some(decision.clone())).await.0, 403);

    rig.deliver(order.refund_payment(&get_past_time(19), CARD, 100)).await;
    assert_eq!(call_api(&rig.daemon, &finance, &path, Some(decision)).await.0, 409);
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
}

#[tokio::test]
async fn one_decision_closes_all_orders_with_a_cause() {
    let rig = SalesRig::new("").await;
    for number in 1..=3 {
        rig.deliver(&create_unbalanced_order(number)).await;
    }
    let command =
        ["resolve", "--cause", "order_unbalanced", "--adjust", "--why", "return fees", "--yes"];
    assert_contains_all(
        &rig.run_cli(&command[..6]).await.assert_success(),
        &["This would decide 3 item(s)", "12.60"],
    );
    assert_eq!(rig.query_text("select count(*) from sluis.decisions").await, "0");
    rig.run_cli(&command).await.assert_success();
    rig.wait_until_orders_idle().await;
    assert_eq!(
        (rig.get_objects("sales_invoices").len(), rig.list_causes().await.as_str()),
        (6, "")
    );
}

#[tokio::test]
async fn an_order_becomes_unbalanced_by_age_without_a_delivery() {
    let rig = SalesRig::new("sales.webshop.max_unbalanced_age = '2s'").await;
    let mut order = Order::new_unpaid(1, &format_time_from_now(0), [Line::new("TEA", 2, 1090, 9)]);
    rig.deliver(order.add_payment(&format_time_from_now(0), CARD, 1000)).await;
    rig.wait_until("select count(*) = 1 from sluis.review where cause = 'order_unbalanced'").await;
    rig.deliver(order.pay_balance(&format_time_from_now(0), CARD)).await;
    assert_eq!(rig.format_documents(1), ["paid 21.80: 102/201 21.80; 301 10.00, 301 11.80"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn a_changed_entry_stops_its_order_until_a_person_accepts_it() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(&order).await;
    order.edit_history(&get_past_time(6), |history| history.transactions[0].amount = 4500);
    rig.deliver(order.refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    assert_eq!(rig.list_causes().await, "booked_entry_changed");
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
    let opened_at = rig.query_text("select since from sluis.review").await;
    rig.deliver(&order).await;
    assert_eq!(rig.query_text("select since from sluis.review").await, opened_at);

    rig.resolve(1, "--keep").await;
    rig.deliver(&order).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn a_locked_period_proposes_the_first_open_day() {
    let shop = ShopFixture::with_sales("", |_, _| {}).await;
    Moneybird::set_period_lock(&mut shop.provider.lock_state().objects, Some(&get_past_date(7)));
    let rig = SalesRig::start_daemon(shop).await;
    rig.deliver(&create_mixed_order(1)).await;
    assert_eq!((rig.list_causes().await.as_str(), rig.get_writes().len()), ("period_locked", 0));
    assert_contains_all(&rig.explain_action("1").await, &[&get_past_date(6)]);

    rig.resolve(1, "--release").await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
    assert_eq!(rig.list_documents(1)[0]["invoice_date"], get_past_date(6));
    rig.run_cli(&["reconcile", "--from", &get_past_date(11)]).await.assert_success();
}

#[tokio::test]
async fn a_period_that_was_just_locked_is_recognised_and_can_be_unlocked() {
    let rig = SalesRig::new("").await;
    rig.deliver(&create_mixed_order(1)).await;
    Moneybird::set_period_lock(&mut rig.provider.lock_state().objects, Some(&get_past_date(7)));
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.list_causes().await, "period_locked");

    Moneybird::set_period_lock(&mut rig.provider.lock_state().objects, None);
    rig.resolve(2, "--retry").await;
    assert_eq!(rig.format_documents(2), [MIXED_INVOICE]);
    assert_eq!(rig.list_documents(2)[0]["invoice_date"], get_past_date(10));
}

#[tokio::test]
async fn a_failed_refund_and_a_lost_dispute_each_open_one_item() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(
        order.start_refund(&get_past_time(6), &[("TEA", 1)]).fail_refund(&get_past_time(5)),
    )
    .await;
    rig.deliver(create_mixed_order(2).lose_dispute(&get_past_time(1))).await;
    assert_eq!(rig.list_causes().await, "dispute_lost refund_failed");
    rig.deliver(order.refund_amount(&get_past_time(4), 1090)).await;
    assert_eq!(rig.list_causes().await, "dispute_lost");
    assert_contains_all(
        &rig.run_cli(&["status"]).await.assert_success(),
        &["1 order(s) with dispute_lost"],
    );
}

#[tokio::test]
async fn an_order_that_cannot_be_read_is_one_stuck_record() {
    let rig = SalesRig::new("").await;
    let order = create_mixed_order(1);
    order.add_to_shop(&mut rig.shopify.lock_state().objects);
    rig.shopify.lock_state().objects.get_mut("orders", &order.get_id()).unwrap()["transactionsCount"] =
        json!({"count": 5});
    for _ in 0..2 {
        rig.send_order_webhook(&rig.daemon, &order).await;
        rig.wait_until_orders_idle().await;
    }
    assert_eq!((rig.list_causes().await.as_str(), rig.get_writes().len()), ("stuck_record", 0));
    assert_contains_all(
        &rig.explain_action(&get_order_key(1)).await,
        &["has 5 transactions, but the shop returned 1"],
    );
    rig.deliver(&order).await;
    assert_eq!(
        (rig.list_causes().await, rig.format_documents(1)),
        (String::new(), vec![MIXED_INVOICE.into()])
    );
}
