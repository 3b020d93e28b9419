//! Finding an order by its number, and erasing it.

use sluis_sandbox::{Address, Fault, RequestKind};

use super::*;

#[tokio::test]
async fn an_order_is_found_by_its_number_reference_or_key() {
    let rig = SalesRig::new("").await;
    rig.deliver(create_mixed_order(1041).refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    rig.deliver(&create_mixed_order(104)).await;
    let credit_reference = rig.list_documents(1041)[1]["reference"].as_str().unwrap().to_owned();
    for text in ["1041", "#1041", "webshop-1041", &credit_reference, &get_order_key(1041)] {
        let explanation = rig.explain_action(text).await;
        assert_contains_all(
            &explanation,
            &["Order #1041", "books:sales-contact is verified", "books:sales-credit is verified"],
        );
        assert!(!explanation.contains(&get_order_key(104)));
    }
    rig.run_cli(&["explain", "1042"]).await.assert_exit_code(1);
}

#[tokio::test]
async fn the_console_finds_an_order_and_closes_its_segment() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1041);
    rig.deliver(order.return_lines(&get_past_time(3), &[("MUG", 1)], &[]).refund_payment(
        &get_past_time(3),
        CARD,
        2000,
    ))
    .await;
    rig.create_token("fay", "finance").await;
    let link = rig.run_cli(&["token", "link", "fay"]).await.assert_success();
    let browser = Browser::open().await;
    browser.navigate_to(&rig.daemon.get_url(link[link.find("/console").unwrap()..].trim())).await;
    browser.navigate_to(&rig.daemon.get_url("/console/search?q=%231041")).await;
    browser.wait_for_text("books:sales-invoice").await;
    browser.click("Order #1041").await;
    browser.wait_for_text("Book the difference as an adjustment").await;
    browser.evaluate("document.querySelector('#adjust').open = true").await;
    browser.fill_field("Why", "a return fee\n").await;
    browser.wait_for_text("Recorded").await;
    rig.wait_until_orders_idle().await;
    assert_eq!(
        rig.format_documents(1041),
        [MIXED_INVOICE, "paid -20.00: 101/201 -20.00; 301 -20.00"]
    );
}

#[tokio::test]
async fn an_erased_or_purged_order_keeps_no_personal_data_and_is_not_booked_again() {
    for is_purged in [false, true] {
        let rig = SalesRig::new("").await;
        let mut order = create_mixed_order(1);
        rig.deliver(&order).await;
        assert_contains_all(&rig.dump_tables().await, &["customer@example.com", "Sluiskade"]);
        if is_purged {
            rig.reload("retention.purge_after = '1ms'").await;
            rig.wait_until("select bool_and(erased_at is not null) from sluis.actions").await;
        } else {
            rig.run_cli(&["erase", "1", "--why", "the customer asked"]).await.assert_success();
        }
        let dump = rig.dump_tables().await;
        assert!(!dump.contains("customer@example.com") && !dump.contains("Sluiskade"), "{dump}");

        rig.deliver(order.refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
        assert_eq!(
            rig.format_documents(1),
            [MIXED_INVOICE, "paid -10.90: 102/201 -10.90; 301 -10.90"]
        );
        rig.run_cli(&["reconcile", "--from", &get_past_date(11)]).await.assert_success();
    }
}

#[tokio::test]
async fn erase_covers_earlier_contacts_and_quoted_errors() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(&order).await;
    rig.provider.inject_fault(
        Fault::on(RequestKind::Write)
            .containing("webshop-1--2")
            .status(422)
            .body("customer@example.com is blocked"),
    );
    order.billing_address = Some(Address { address1: "Havenweg 1", ..Address::default() });
    rig.deliver(order.refund_lines(&get_past_time(5), &[("TEA", 1)])).await;
    assert_eq!(
        (rig.get_objects("contacts").len(), rig.list_causes().await.as_str()),
        (2, "write_failed")
    );
    rig.resolve(1, "--by-hand").await;
    rig.run_cli(&["erase", "1", "--why", "the customer asked"]).await.assert_success();
    let dump = rig.dump_tables().await;
    assert!(
        ["customer@example.com", "Sluiskade", "Havenweg"].iter().all(|text| !dump.contains(text)),
        "{dump}"
    );
}
