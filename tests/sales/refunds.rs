//! Edits, refunds and cancellations.

use sluis_sandbox::{Fault, FaultAction, RequestKind};

use super::*;

#[tokio::test]
async fn a_swapped_item_is_booked_once_whenever_the_order_is_read() {
    let rig = SalesRig::new("").await;
    let mut orders = [1, 2].map(create_mixed_order);
    rig.deliver(&orders[0]).await;
    for order in &mut orders {
        rig.deliver(order.edit_lines(
            &get_past_time(9),
            &[("MUG", 1)],
            &[Line::new("CUP", 1, 2420, 21)],
        ))
        .await;
        assert_eq!(rig.format_documents(order.number), [MIXED_INVOICE]);
    }
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn an_exchange_for_a_dearer_item_invoices_the_difference() {
    let rig = SalesRig::new("").await;
    let mut order = create_paid_order(1, [Line::new("MUG", 1, 2420, 21)]);
    rig.deliver(&order).await;
    rig.deliver(order.return_lines(
        &get_past_time(5),
        &[("MUG", 1)],
        &[Line::new("POT-XL", 1, 6050, 21)],
    ))
    .await;
    rig.deliver(order.pay_balance(&get_past_time(4), CARD)).await;
    assert_eq!(
        rig.format_documents(1),
        [
            "paid 24.20: 101/201 24.20; 301 24.20",
            "paid 36.30: 101/201 -24.20, 101/207 60.50; 301 36.30"
        ]
    );
}

#[tokio::test]
async fn a_refund_without_lines_is_spread_over_the_rates_and_names_its_invoice() {
    let rig = SalesRig::new("").await;
    rig.deliver(create_mixed_order(1).refund_amount(&get_past_time(4), 500)).await;
    assert_eq!(
        rig.format_documents(1),
        [MIXED_INVOICE, "paid -5.00: 101/201 -2.63, 102/201 -2.37; 301 -5.00"]
    );
    let documents = rig.list_documents(1);
    assert_eq!(
        documents[1]["reference"],
        format!("webshop-1--2--credit-{}", documents[0]["invoice_id"].as_str().unwrap())
    );
    assert_eq!(documents[1]["invoice_date"], get_past_date(4));
}

#[tokio::test]
async fn a_return_fee_reduces_the_credit() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    order.return_lines(&get_past_time(5), &[("MUG", 1)], &[Line::return_fee(395, 0)]);
    rig.deliver(order.refund_payment(&get_past_time(4), CARD, 2025)).await;
    assert_eq!(
        rig.format_documents(1),
        [MIXED_INVOICE, "paid -20.25: 101/201 -24.20, 133/206 3.95; 301 -20.25"]
    );
}

#[tokio::test]
async fn a_removed_line_is_credited_when_its_money_is_refunded() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(order.edit_lines(&get_past_time(5), &[("MUG", 1)], &[])).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
    rig.deliver(order.refund_payment(&get_past_time(4), CARD, 2420)).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE, "paid -24.20: 101/201 -24.20; 301 -24.20"]);
}

#[tokio::test]
async fn a_cancellation_with_a_pending_refund_is_credited_once() {
    let rig = SalesRig::new("").await;
    let mut order = create_paid_order(1, [Line::new("MUG", 5, 2420, 21)]);
    rig.deliver(&order).await;
    order.cancelled_at = Some(get_past_time(5));
    rig.deliver(order.start_refund(&get_past_time(5), &[("MUG", 5)])).await;
    assert_eq!(rig.list_documents(1).len(), 1);
    rig.deliver(order.complete_refund(&get_past_time(3))).await;
    assert_eq!(rig.format_documents(1)[1..], ["paid -121.00: 101/201 -121.00; 301 -121.00"]);
}

#[tokio::test]
async fn a_cancellation_credits_no_unpaid_addition() {
    let rig = SalesRig::new("").await;
    let mut order = create_paid_order(1, [Line::new("MUG", 1, 2000, 21)]);
    rig.deliver(&order).await;
    rig.deliver(order.edit_lines(&get_past_time(6), &[], &[Line::new("CUP", 1, 1500, 21)])).await;
    rig.deliver(order.cancel_order(&get_past_time(5))).await;
    assert_eq!(
        rig.format_documents(1),
        ["paid 20.00: 101/201 20.00; 301 20.00", "paid -20.00: 101/201 -20.00; 301 -20.00"]
    );
}

#[tokio::test]
async fn a_cancellation_between_draft_and_sending_leaves_no_draft() {
    let rig = SalesRig::new("").await;
    rig.provider.inject_fault(
        Fault::on(RequestKind::Write).containing("webshop-1").then(FaultAction::Hold),
    );
    let mut order = create_mixed_order(1);
    rig.insert_order_with_webhook(&rig.daemon, &order).await;
    rig.wait_for_request(|world| world.objects.get_all("sales_invoices").len() == 1).await;
    rig.insert_order_with_webhook(&rig.daemon, order.cancel_order(&get_past_time(9))).await;
    rig.wait_until("select count(*) = 1 from sluis.ledger where operation = 'books:sales-credit'")
        .await;
    rig.provider.release_responses();
    rig.wait_until_orders_idle().await;
    assert_eq!(
        rig.format_documents(1),
        [MIXED_INVOICE, "paid -46.00: 101/201 -24.20, 102/201 -21.80; 301 -46.00"]
    );
}
