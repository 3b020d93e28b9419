//! `sluis sales init`, `sluis doctor` and `sluis sales preview`.

use sluis_sandbox::Moneybird;

use super::*;

/// Returns a shop with a refunded Dutch order, a German one, and one with an unknown gateway.
async fn create_shop(patch: &str) -> ShopFixture {
    let shop = ShopFixture::with_sales(patch, |_, _| {}).await;
    shop.insert_paid_order(create_mixed_order(1).refund_lines(&get_past_time(5), &[("TEA", 1)]));
    shop.insert_paid_order(&Order {
        country: "DE",
        ..create_paid_order(2, [Line::new("MUG", 1, 2380, 19), Line::new_shipping(595, 19)])
    });
    let mut order = Order::new_unpaid(3, &get_past_time(2), [Line::new("=TEA", 1, 1090, 9)]);
    shop.insert_paid_order(order.pay_balance(&get_past_time(2), "in3"));
    shop
}

#[tokio::test]
async fn init_writes_tables_that_book_the_shops_orders() {
    let shop = create_shop("sales = '-'").await;
    Moneybird::seed_defaults(&mut shop.provider.lock_state().objects);
    for duplicate_id in ["21", "9", "0", "19", "7"] {
        shop.provider.lock_state().objects.remove("tax_rates", duplicate_id);
    }
    let output = shop.run_cli(&["sales", "init", "--start", &get_past_date(20)]).await;
    assert_contains_all(
        &output.stderr,
        &["3 recent order(s)", "Complete the 1 line(s) marked UNMATCHED"],
    );
    assert_contains_all(
        &std::fs::read_to_string(shop.get_config_path()).unwrap(),
        &[
            "oss = true",
            "DE.19 = \"121\"  # 19% btw Duitsland",
            "shopify_payments = \"301\"  # Tussenrekening Shopify Payments",
            "# in3 = \"\"  # UNMATCHED, in 1 order(s)",
        ],
    );
    assert_contains_all(
        &shop.run_cli(&["sales", "init"]).await.assert_exit_code(2),
        &["has [sales.webshop] already"],
    );
    assert_contains_all(
        &shop.run_cli(&["sales", "init", "--print"]).await.assert_success(),
        &["[sales.webshop.vat]"],
    );
    assert_contains_all(
        &shop.run_cli(&["doctor"]).await.assert_success(),
        &["no mapping for gateway in3"],
    );
    assert_eq!(shop.get_writes().len(), 0);

    let rig = SalesRig::start_daemon(shop).await;
    rig.run_cli(&["backfill", "shop:orders", "--from", &get_past_date(20)]).await.assert_success();
    rig.wait_until_orders_idle().await;
    assert_eq!(rig.format_documents(2), ["paid 29.75: 121/201 23.80, 121/202 5.95; 301 29.75"]);
    assert_eq!(rig.list_causes().await, "unmapped_value");
}

#[tokio::test]
async fn doctor_reports_each_wrong_id_and_missing_scope() {
    let patch = "sales.webshop = { vat = { NL.21 = '102', BE.21 = '101', export = '404' }, accounts.goods = '405', gateways.paypal = '406' }";
    let shop = ShopFixture::with_sales(patch, |shopify, _| {
        shopify.scopes = vec!["write_orders", "read_all_orders"]
    })
    .await;
    let output = shop.run_cli(&["doctor"]).await;
    assert_contains_all(
        &output.stdout,
        &[
            "NL 21% maps to tax rate 102 (9% btw), which is 9%",
            "BE 21% maps to tax rate 101 (21% btw), which is for NL",
            "export maps to tax rate 404, which does not exist",
            "goods maps to ledger account 405",
            "paypal maps to ledger account 406",
            "lack the scope read_customers",
            "lack the scope read_payment_terms",
        ],
    );
    assert_contains_all(&output.assert_exit_code(1), &["7 problem(s)"]);
    assert_contains_all(
        &shop.run_cli(&["sales", "preview", "--from", &get_past_date(1)]).await.assert_exit_code(1),
        &["tax rate 404"],
    );
}

#[tokio::test]
async fn the_preview_shows_what_a_backfill_then_books_and_writes_nothing() {
    let (shop, from) = (create_shop("").await, get_past_date(20));
    let preview = async |options: &[&str]| {
        shop.run_cli(&[&["sales", "preview", "--from", &from], options].concat())
            .await
            .assert_success()
    };
    assert_contains_all(
        &preview(&[]).await,
        &[
            "webshop-1--2",
            "EUR -10.90",
            "tax rate 121 (DE 19%)",
            "VAT at tax rate 121",
            "#3  unmapped_value",
        ],
    );
    let rows = preview(&["--csv"]).await;
    let credit_row = format!(
        "credit;'#1;webshop-1--2;{};Customer 1;tea;'102;'201;EUR;-10,90;\r\n",
        get_past_date(5)
    );
    assert_contains_all(
        &rows,
        &["\u{feff}type;order;", &credit_row, "total;;;;;amount;;;EUR;64,85;"],
    );
    let report: Value = serde_json::from_str(&preview(&["--json"]).await).unwrap();
    assert_eq!(
        [&report["needs_review"][0]["order"], &report["needs_review"][0]["cause"]],
        ["#3", "unmapped_value"]
    );
    let row_count = "select (select count(*) from sluis.orders) + (select count(*) from sluis.actions) + (select count(*) from sluis.records)";
    assert_eq!((shop.get_writes().len(), shop.query_text(row_count).await.as_str()), (0, "0"));

    let rig = SalesRig::start_daemon(shop).await;
    rig.run_cli(&["backfill", "shop:orders", "--from", &from]).await.assert_success();
    rig.wait_until_orders_idle().await;
    for (order, number) in report["orders"].as_array().unwrap().iter().zip(1..) {
        let previewed = order["documents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|document| decimal::from_json(&document["total"]));
        assert!(
            previewed.eq(rig
                .list_documents(number)
                .iter()
                .map(|document| decimal::from_json(&document["total_price_incl_tax"])))
        );
    }
    assert_eq!((&report["order_count"], rig.get_objects("sales_invoices").len()), (&3.into(), 3));
}

#[tokio::test]
async fn the_preview_of_an_empty_period_is_valid_json() {
    let shop = ShopFixture::with_sales("", |_, _| {}).await;
    let output = shop
        .run_cli(&["sales", "preview", "--from", &get_past_date(1), "--json"])
        .await
        .assert_success();
    let expected =
        serde_json::json!({"orders": [], "order_count": 0, "totals": [], "needs_review": []});
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected);
}
