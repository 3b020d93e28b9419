//! The release rules, applied to the documents of `[sales]`.

use super::*;

#[tokio::test]
async fn by_default_finance_releases_each_document_but_not_its_payments() {
    let rig = SalesRig::new("endpoints.books.release = '-'").await;
    rig.deliver(create_mixed_order(1).refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    for document_count in 0..2 {
        assert_eq!(
            (rig.list_documents(1).len(), rig.list_causes().await.as_str()),
            (document_count, "release_required")
        );
        rig.resolve(1, "--release").await;
    }
    assert_eq!(rig.format_documents(1), [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]);
}

#[tokio::test]
async fn only_a_credit_above_the_limit_waits() {
    let rig = SalesRig::new("endpoints.books.operations.sales-credit.release.above = 20").await;
    rig.deliver(create_mixed_order(1).refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    rig.deliver(create_mixed_order(2).refund_lines(&get_past_time(5), &[("MUG", 1)])).await;
    assert_eq!([1, 2].map(|number| rig.list_documents(number).len()), [2, 1]);
    assert_contains_all(
        &rig.run_cli(&["review", "--key", "2"]).await.assert_success(),
        &["release_required", "EUR -24.20"],
    );
}

#[tokio::test]
async fn a_document_that_finance_books_by_hand_lets_later_ones_go_on() {
    let rig = SalesRig::new("endpoints.books.operations.sales-invoice.release = 'person'").await;
    rig.deliver(create_mixed_order(1).refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    rig.resolve(1, "--by-hand").await;
    assert_eq!(rig.format_documents(1), ["paid -10.90: 102/201 -10.90; 301 -10.90"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn the_reconciliation_releases_each_order_that_agrees() {
    let shop = ShopFixture::with_sales(
        "endpoints.books.release = 'reconciled'\nsales.webshop.reconciliation.batch = 2",
        |_, _| {},
    )
    .await;
    let by_hand = serde_json::json!({
        "reference": "webshop-1", "state": "open", "invoice_date": get_past_date(10), "created_at": get_past_time(10),
        "currency": "EUR", "total_price_incl_tax": "46.0", "details": [], "payments": [],
    });
    shop.provider.lock_state().objects.insert("sales_invoices", by_hand);
    let rig = SalesRig::start_daemon(shop).await;
    for number in 1..=4 {
        rig.insert_order_with_webhook(
            &rig.daemon,
            create_mixed_order(number).refund_lines(&get_past_time(5), &[("TEA", 1)]),
        )
        .await;
    }
    rig.wait_for_request(|world| world.objects.get_all("payments").len() == 6).await;
    assert_eq!([1, 2, 3, 4].map(|number| rig.list_documents(number).len()), [1, 2, 2, 2]);
    assert_eq!(
        rig.query_text("select string_agg(kind || ' ' || business_key, '') from sluis.review")
            .await,
        format!("difference {}", get_order_key(1))
    );
}
