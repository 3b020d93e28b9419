//! `confirm`: the payment provider must show the payment.

use super::*;

const CONFIRM: &str =
    "sales.webshop.gateways.'Stripe Card Payments' = { account = '307', confirm = 'pay' }\n";

fn create_stripe_order(number: u64, time: &str) -> Order {
    let mut order = Order::new_unpaid(number, time, [Line::new("TEA", 1, 1090, 9)]);
    order.pay_balance(time, "Stripe Card Payments");
    order
}

const INVOICE_TEXT: &str = "paid 10.90: 102/201 10.90; 307 10.90";

#[tokio::test]
async fn the_gateway_reference_is_found_under_any_key() {
    let rig = SalesRig::new(CONFIRM).await;
    for (number, key) in [(1, "order_payment"), (2, "x")] {
        let order = create_stripe_order(number, &get_past_time(2));
        order.add_to_stripe_with_metadata_key(&mut rig.stripe.lock_state().objects, 1090, key);
        rig.deliver(&order).await;
        assert_eq!(rig.format_documents(number), [INVOICE_TEXT]);
    }
}

#[tokio::test]
async fn a_configured_field_is_the_only_one_that_matches() {
    let rig =
        SalesRig::new(&format!("{CONFIRM}endpoints.pay.reference_field = '/metadata/reference'"))
            .await;
    for (number, key) in [(1, "reference"), (2, "other")] {
        let order = create_stripe_order(number, &get_past_time(2));
        order.add_to_stripe_with_metadata_key(&mut rig.stripe.lock_state().objects, 1090, key);
        rig.deliver(&order).await;
    }
    assert_eq!((rig.list_documents(1).len(), rig.list_documents(2).len()), (1, 0));
    assert_eq!(rig.list_causes().await, "payment_not_confirmed");
}

#[tokio::test]
async fn a_payment_that_shows_late_is_booked_without_review() {
    let rig = SalesRig::new(CONFIRM).await;
    let order = create_stripe_order(1, &format_time_from_now(0));
    rig.deliver(&order).await;
    assert_eq!((rig.get_writes().len(), rig.list_causes().await.as_str()), (0, ""));
    order.add_to_stripe(&mut rig.stripe.lock_state().objects, 1090);
    rig.wait_for_request(|world| world.objects.get_all("payments").len() == 1).await;
    assert_eq!(rig.format_documents(1), [INVOICE_TEXT]);
}

#[tokio::test]
async fn another_amount_waits_until_finance_releases_it() {
    let rig = SalesRig::new(CONFIRM).await;
    let order = create_stripe_order(1, &get_past_time(2));
    order.add_to_stripe(&mut rig.stripe.lock_state().objects, 1000);
    rig.deliver(&order).await;
    assert_eq!(
        (rig.get_writes().len(), rig.list_causes().await.as_str()),
        (0, "payment_not_confirmed")
    );
    assert_contains_all(
        &rig.explain_action("1").await,
        &["has received EUR 10", "expected EUR 10.9"],
    );
    rig.resolve(1, "--release").await;
    assert_eq!(rig.format_documents(1), [INVOICE_TEXT]);
}
