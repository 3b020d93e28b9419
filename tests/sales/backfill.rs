//! Backfills and sweeps.

use super::*;

fn create_old_order(number: u64, day_count: i64) -> Order {
    let mut order =
        Order::new_unpaid(number, &get_past_time(day_count), create_mixed_order(number).lines);
    order.pay_balance(&get_past_time(day_count), CARD);
    order
}

#[tokio::test]
async fn a_backfill_books_what_webhooks_would_and_sends_no_email() {
    for options in [&[][..], &["--bulk"]] {
        let rig = SalesRig::new("sales.webshop.delivery = 'email'").await;
        rig.insert_paid_order(
            create_old_order(1, 200).refund_lines(&get_past_time(100), &[("TEA", 1)]),
        );
        rig.insert_paid_order(&create_old_order(2, 3));
        for _ in 0..2 {
            rig.run_cli(
                &[&["backfill", "shop:orders", "--from", &get_past_date(300)], options].concat(),
            )
            .await
            .assert_success();
            rig.wait_until_orders_idle().await;
        }
        assert_eq!(
            rig.format_documents(1),
            [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]
        );
        assert_eq!(rig.format_documents(2), [MIXED_INVOICE]);
        let methods: Vec<_> =
            rig.get_objects("mails").iter().map(|mail| mail["delivery_method"].clone()).collect();
        assert_eq!(methods, ["Manual"; 3]);
        rig.run_cli(&["reconcile", "--from", &get_past_date(300)]).await.assert_success();
    }
}

#[tokio::test]
async fn old_orders_are_not_listed_without_the_scope_that_shows_them() {
    let shop = ShopFixture::with_sales("", |shopify, _| {
        shopify.scopes.retain(|scope| *scope != "read_all_orders")
    })
    .await;
    let (rig, from) = (SalesRig::start_daemon(shop).await, get_past_date(100));
    for command in [
        &["backfill", "shop:orders"][..],
        &["backfill", "shop:orders", "--bulk"],
        &["reconcile"],
        &["sales", "preview"],
    ] {
        assert_contains_all(
            &rig.run_cli(&[command, &["--from", &from]].concat()).await.assert_exit_code(1),
            &["lack the scope(s) read_all_orders"],
        );
    }
}

#[tokio::test]
async fn a_sweep_books_an_order_without_a_webhook() {
    let rig = SalesRig::new(
        "endpoints.shop.sources.orders.listing.every = '1s'\nsales.webshop.delivery = 'email'",
    )
    .await;
    rig.insert_paid_order(&Order::new(1));
    rig.wait_for_request(|world| world.objects.get_all("payments").len() == 1).await;
    assert_eq!(rig.get_objects("mails")[0]["delivery_method"], "Email");
}

#[tokio::test]
async fn an_order_from_before_start_needs_a_person_only_for_a_later_change() {
    let rig = SalesRig::new(&format!("sales.webshop.start = '{}'", get_past_date(8))).await;
    rig.deliver(&create_mixed_order(1)).await;
    rig.deliver(&Order { test: true, ..create_old_order(2, 3) }).await;
    assert_eq!(rig.list_causes().await, "");
    rig.deliver(create_mixed_order(3).refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    assert_eq!(
        (rig.get_writes().len(), rig.list_causes().await.as_str()),
        (0, "order_before_start")
    );
}
