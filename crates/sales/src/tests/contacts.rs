//! The contact of a document, and its delivery.

use std::time::Duration;

use serde_json::{Value, json};
use sluis_core::review::DecisionKind;

use super::{
    builder::{OrderBuilder, create_address},
    ledger::Ledger,
};
use crate::{
    mapping::Delivery,
    order::{Address, Order},
    state::ActionStatus,
};

fn get_contact(edit_order: impl FnOnce(&mut Order)) -> Value {
    let mut shop = OrderBuilder::new_paid();
    edit_order(&mut shop.order);
    Ledger::new_booked(&shop).get_action("contact").payload.clone()
}

fn create_email_ledger() -> Ledger {
    let mut ledger = Ledger::new();
    ledger.mapping.delivery = Delivery::Email;
    ledger
}

#[test]
fn contact_has_both_address_lines_and_a_stable_code() {
    let contact = get_contact(|order| {
        order.billing_address.address1 = Some("Sluisweg".into());
        order.billing_address.address2 = Some("4 C".into());
        order.vat_number = Some("NL001234567B01".into());
    });
    let expected = json!({
        "code": "sluis-6d390138bfb2f7af",
        "company": null, "first_name": "Noor", "last_name": "Visser",
        "address1": "Sluisweg", "address2": "4 C", "postal_code": "1234 AB", "city": "Weesp", "country": "NL",
        "vat_number": "NL001234567B01", "email": "noor@example.com",
    });
    assert_eq!(contact, expected);
}

#[test]
fn identity_ignores_case_spacing_and_email() {
    let contact = get_contact(|order| {
        order.billing_address.last_name = Some("  VISSER ".into());
        order.billing_address.postal_code = Some("1234ab".into());
        order.email = None;
    });
    assert_eq!(contact["code"], get_contact(|_| {})["code"]);
}

#[test]
fn other_company_address_or_vat_number_is_another_contact() {
    let edits: [fn(&mut Order); 3] = [
        |order| order.billing_address.company = Some("Visser BV".into()),
        |order| order.billing_address.address1 = Some("Sluisweg 6".into()),
        |order| order.vat_number = Some("NL001234567B01".into()),
    ];
    for edit_order in edits {
        assert_ne!(get_contact(edit_order)["code"], get_contact(|_| {})["code"]);
    }
}

#[test]
fn shipping_address_replaces_a_missing_billing_address() {
    let contact = get_contact(|order| {
        order.billing_address = Address::default();
        order.shipping_address = create_address("NL");
        order.shipping_address.first_name = Some("Sam".into());
    });
    assert_eq!([&contact["first_name"], &contact["address1"]], ["Sam", "Sluisweg 4"]);
}

#[test]
fn order_without_an_address_uses_the_walk_in_contact() {
    let contact =
        get_contact(|order| (order.billing_address, order.shipping_address) = Default::default());
    assert_eq!([&contact["company"], &contact["country"]], ["Walk-in customer", "NL"]);
    assert_eq!(contact["email"], Value::Null);
}

#[test]
fn document_is_emailed_only_with_email_delivery() {
    let shop = OrderBuilder::new_paid();
    assert_eq!(Ledger::new_booked(&shop).get_action("send-1").payload, json!({"email": null}));
    let mut ledger = create_email_ledger();
    ledger.book_order(&shop);
    assert_eq!(ledger.get_action("send-1").payload, json!({"email": "noor@example.com"}));
}

#[test]
fn backfill_sends_no_email_but_a_later_live_segment_does() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = create_email_ledger();
    ledger.facts.is_backfill = true;
    ledger.apply_plan(&shop);
    ledger.facts.is_backfill = false;
    ledger.mapping.sku_accounts.0.push(("mug".into(), "mugs".into()));
    ledger.book_order(shop.advance_days(1).return_goods("tea", 1635, 9).add_refund(1635));
    assert_eq!(ledger.get_action("send-1").payload, json!({"email": null}));
    assert_eq!(ledger.get_action("send-2").payload, json!({"email": "noor@example.com"}));
}

#[test]
fn backfill_sends_no_email_if_the_shop_clock_is_ahead() {
    let mut shop = OrderBuilder::new_paid();
    shop.now = shop.now.saturating_sub(Duration::from_secs(2));
    let mut ledger = create_email_ledger();
    ledger.facts.is_backfill = true;
    ledger.book_order(&shop);
    assert_eq!(ledger.get_action("send-1").payload, json!({"email": null}));
}

#[test]
fn retry_of_a_failed_contact_serves_all_unsent_documents() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.fail_step("contact");
    ledger.apply_plan(shop.advance_days(1).return_goods("tea", 1635, 9).add_refund(1635));
    ledger.apply_decision(DecisionKind::Retry, &shop);
    assert_eq!(ledger.get_action("credit-2").after[0]["business_key"], "order-7:contact.2");
    assert_eq!(ledger.get_action("payment-2-1").status, ActionStatus::Verified);
}

#[test]
fn later_document_goes_to_the_changed_address() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new_booked(&shop);
    shop.order.billing_address.city = Some("Muiden".into());
    assert_eq!(ledger.book_order(&shop).offers.len(), 0);
    ledger.book_order(shop.advance_days(1).return_goods("tea", 1635, 9).add_refund(1635));
    let contact = ledger.get_action("contact");
    assert_eq!(contact.payload["city"], "Muiden");
    assert_eq!(ledger.get_action("credit-2").after[0]["business_key"], contact.business_key);
}
