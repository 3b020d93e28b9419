//! The invoice, contact and payments of an order without refunds.

use sluis_sandbox::{Address, Fault, FaultAction, RequestKind};

use super::*;

#[tokio::test]
async fn vat_rounded_on_sixteen_lines_is_booked_and_holds_nothing() {
    let rig = SalesRig::new("").await;
    rig.deliver(&create_paid_order(1, vec![Line::new("TEA", 1, 795, 9); 16])).await;
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.format_documents(1), ["paid 127.20: 102/201 127.20; 301 127.20"]);
    assert_eq!(rig.format_documents(2), [MIXED_INVOICE]);
    rig.run_cli(&["reconcile", "--from", &get_past_date(11)]).await.assert_success();
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn shipping_is_split_over_the_rates_that_were_charged() {
    let rig = SalesRig::new("").await;
    let partly_taxed = [
        Line::new("MUG", 1, 2420, 21),
        Line::new("BOOK", 1, 2420, 0),
        Line::split_shipping(&[(363, 21), (363, 0)]),
    ];
    let two_rates = [
        Line::new("MUG", 1, 2420, 21),
        Line::new("TEA", 2, 1090, 9),
        Line::split_shipping(&[(327, 9), (363, 21)]),
    ];
    rig.deliver(&create_paid_order(1, partly_taxed)).await;
    rig.deliver(&create_paid_order(2, two_rates)).await;
    assert_eq!(
        rig.format_documents(1),
        ["paid 55.66: 101/201 24.20, 101/202 3.63, 103/201 24.20, 103/202 3.63; 301 55.66"]
    );
    assert_eq!(
        rig.format_documents(2),
        ["paid 52.90: 101/201 24.20, 101/202 3.63, 102/201 21.80, 102/202 3.27; 301 52.90"]
    );
    assert_eq!(
        [1, 2].map(|number| rig.list_documents(number)[0]["total_price_excl_tax"].clone()),
        ["50.83", "46.0"]
    );
}

#[tokio::test]
async fn a_rate_without_an_amount_books_no_vat() {
    let rig = SalesRig::new("").await;
    let exempt_order = |number, country, tax_id| {
        let order = Order::new_unpaid(number, &get_past_time(3), [Line::new("MUG", 1, 2000, 21)]);
        Order { tax_exempt: true, country, tax_id, gateways: vec![CARD], ..order }
    };
    rig.deliver(&exempt_order(1, "BE", Some("BE0123456749"))).await;
    rig.deliver(&exempt_order(2, "NL", None)).await;
    assert_eq!(rig.format_documents(1), ["paid 20.00: 131/201 20.00; 301 20.00"]);
    assert_eq!(rig.get_contact(1, 0)["tax_number"], "BE0123456749");
    assert_eq!(rig.format_documents(2), ["paid 20.00: 103/201 20.00; 301 20.00"]);
}

#[tokio::test]
async fn duties_get_their_own_line_outside_vat() {
    let rig = SalesRig::new("").await;
    let order = create_paid_order(1, [Line::new("MUG", 2, 2000, 0), Line::new_duty(320)]);
    rig.deliver(&Order { country: "US", ..order }).await;
    assert_eq!(rig.format_documents(1), ["paid 43.20: 132/201 40.00, 133/205 3.20; 301 43.20"]);
}

#[tokio::test]
async fn a_pickup_and_a_counter_sale_have_the_shops_vat() {
    let rig = SalesRig::new("").await;
    let pickup = create_paid_order(1, [Line::new("MUG", 1, 2420, 21)]);
    rig.deliver(&Order { country: "DE", shipping_address: None, ..pickup }).await;
    assert_eq!(rig.format_documents(1), ["paid 24.20: 101/201 24.20; 301 24.20"]);

    for number in [2, 3] {
        let sale =
            Order::new_unpaid(number, &get_past_time(2), [Line::new("POT-RED", 1, 3630, 21)]);
        let (billing_address, shipping_address, customer, email) = Default::default();
        rig.deliver(&Order {
            source_name: "pos",
            gateways: vec!["cash"],
            billing_address,
            shipping_address,
            customer,
            email,
            ..sale
        })
        .await;
        assert_eq!(rig.format_documents(number), ["paid 36.30: 101/207 36.30; 306 36.30"]);
    }
    assert_eq!(rig.get_contact(2, 0), rig.get_contact(3, 0));
    assert_contains_all(&rig.get_contact(2, 0).to_string(), &["Walk-in customer"]);
}

#[tokio::test]
async fn the_contact_has_the_address_of_its_own_order() {
    let rig = SalesRig::new("").await;
    let home = Address { last_name: Some("Jansen"), address2: Some("12 B"), ..Address::default() };
    let office = Address { company: Some("Thee BV"), address1: "Havenweg 1", ..Address::default() };
    let create_order = |number, billing_address| Order {
        customer: Some(7),
        billing_address,
        shipping_address: Some(home.clone()),
        ..create_mixed_order(number)
    };
    for order in
        [create_order(1, None), create_order(2, Some(home.clone())), create_order(3, Some(office))]
    {
        rig.deliver(&order).await;
    }
    let [first, second, third] = [1, 2, 3].map(|number| rig.get_contact(number, 0));
    assert_eq!([&first["lastname"], &first["address2"]], ["Jansen", "12 B"]);
    assert_eq!(first, second);
    assert_eq!([&third["company_name"], &third["address1"]], ["Thee BV", "Havenweg 1"]);
}

#[tokio::test]
async fn rejected_email_address_is_omitted() {
    let rig = SalesRig::new("sales.webshop.delivery = 'email'").await;
    rig.deliver(&Order { email: Some("anna@rejected.example"), ..create_mixed_order(1) }).await;
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE]);
    assert_eq!(rig.get_contact(1, 0)["send_invoices_to_email"], Value::Null);
    let methods: Vec<_> =
        rig.get_objects("mails").iter().map(|mail| mail["delivery_method"].clone()).collect();
    assert_eq!(methods, ["Manual", "Email"]);
}

#[tokio::test]
async fn each_payment_has_its_own_gateway_date_and_reference() {
    let rig = SalesRig::new("").await;
    let mut order = Order::new_unpaid(1, &get_past_time(5), [Line::new("TEA", 4, 1090, 9)]);
    rig.deliver(order.add_payment(&get_past_time(5), "gift_card", 2500).authorize_payment(
        &get_past_time(5),
        CARD,
        1860,
    ))
    .await;
    assert_eq!(rig.format_documents(1), [""; 0]);

    rig.deliver(order.capture_payment(&get_past_time(2), 1860)).await;
    assert_eq!(rig.format_documents(1), ["paid 43.60: 102/201 43.60; 203 25.00, 301 18.60"]);
    let (invoice, history) = (&rig.list_documents(1)[0], order.get_history());
    let payments = &invoice["payments"];
    assert_eq!(
        [&payments[0]["payment_date"], &payments[1]["payment_date"], &invoice["invoice_date"]],
        [5, 2, 2].map(get_past_date).each_ref()
    );
    assert_eq!(
        payments[1]["transaction_identifier"].as_str(),
        history.transactions[2].payment_id.as_deref()
    );
}

#[tokio::test]
async fn any_mapped_gateway_is_booked() {
    let rig = SalesRig::new("").await;
    for (number, gateway, account) in
        [(1, "Mollie - iDEAL", 302), (2, "paypal", 303), (3, "Bank Deposit", 305)]
    {
        let mut order =
            Order::new_unpaid(number, &get_past_time(3), [Line::new("TEA", 1, 1090, 9)]);
        rig.deliver(order.pay_balance(&get_past_time(3), gateway)).await;
        assert_eq!(
            rig.format_documents(number),
            [format!("paid 10.90: 102/201 10.90; {account} 10.90")]
        );
    }
}

#[tokio::test]
async fn an_order_with_payment_terms_is_invoiced_when_it_is_fulfilled() {
    let rig = SalesRig::new("").await;
    let order = Order::new_unpaid(1, &get_past_time(5), [Line::new("MUG", 10, 2420, 21)]);
    let mut order = Order { payment_due_at: Some(get_past_time(-20)), ..order };
    rig.deliver(&order).await;
    assert_eq!(rig.format_documents(1), [""; 0]);
    rig.deliver(order.fulfill_order(&get_past_time(4))).await;
    assert_eq!(rig.format_documents(1), ["open 242.00: 101/201 242.00; "]);
    rig.deliver(order.pay_balance(&get_past_time(1), "Bank Deposit")).await;
    assert_eq!(rig.format_documents(1), ["paid 242.00: 101/201 242.00; 305 242.00"]);
}

#[tokio::test]
async fn every_page_of_agreements_and_sales_is_read() {
    let rig = SalesRig::new("").await;
    let mut order = Order::new_unpaid(1, &get_past_time(9), vec![Line::new("TEA", 1, 100, 9); 150]);
    for day_count in 3..=8 {
        order.edit_lines(
            &get_past_time(11 - day_count),
            &[],
            &vec![Line::new("MUG", 1, 10, 21); 25],
        );
    }
    rig.deliver(order.pay_balance(&get_past_time(2), CARD)).await;
    assert_eq!(rig.format_documents(1), ["paid 165.00: 101/201 15.00, 102/201 150.00; 301 165.00"]);
}

#[tokio::test]
async fn lost_responses_repeat_no_write_even_if_payment_references_are_not_returned() {
    let shop = ShopFixture::with_sales("endpoints.books.stop.outage_after = false", |_, books| {
        books.returns_transaction_identifier = false
    })
    .await;
    shop.provider.inject_fault(Fault::on(RequestKind::Write).always().then(FaultAction::Drop));
    let rig = SalesRig::start_daemon(shop).await;
    let mut order = Order::new_unpaid(1, &get_past_time(3), [Line::new("TEA", 2, 1090, 9)]);
    rig.deliver(order.add_payment(&get_past_time(3), CARD, 1090).add_payment(
        &get_past_time(3),
        CARD,
        1090,
    ))
    .await;
    assert_eq!(rig.format_documents(1), ["paid 21.80: 102/201 21.80; 301 10.90, 301 10.90"]);
    assert_eq!((rig.get_writes().len(), rig.list_causes().await.as_str()), (5, ""));
}

#[tokio::test]
async fn concurrent_deliveries_to_two_replicas_book_each_segment_once() {
    let rig = SalesRig::new("").await;
    let replica = rig.start_daemon().await;
    let mut orders: Vec<_> = (1..=12).map(create_mixed_order).collect();
    for is_refunded in [false, true] {
        for order in &mut orders {
            if is_refunded {
                order.refund_lines(&get_past_time(2), &[("TEA", 1)]);
            }
            order.add_to_shop(&mut rig.shopify.lock_state().objects);
            tokio::join!(
                rig.send_order_webhook(&rig.daemon, order),
                rig.send_order_webhook(&replica, order),
                rig.send_order_webhook(&replica, order)
            );
        }
    }
    rig.wait_until_orders_idle().await;
    for number in 1..=12 {
        assert_eq!(
            rig.format_documents(number),
            [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]
        );
    }
}

#[tokio::test]
async fn an_expired_shop_token_is_renewed() {
    let rig = SalesRig::new("").await;
    rig.deliver(&create_mixed_order(1)).await;
    rig.shopify.inject_fault(Fault::on(RequestKind::Read).containing("OrderLogs").status(401));
    rig.deliver(&create_mixed_order(2)).await;
    assert_eq!(rig.format_documents(2), [MIXED_INVOICE]);
    let token_count = rig
        .shopify
        .lock_state()
        .request_log
        .iter()
        .filter(|visit| visit.request.contains_text("client_credentials"))
        .count();
    assert_eq!((token_count, rig.list_causes().await.as_str()), (2, ""));
}
