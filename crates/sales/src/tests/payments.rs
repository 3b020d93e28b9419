//! Dates, payments, references and payment terms.

use serde_json::json;

use super::{
    builder::OrderBuilder,
    ledger::{Ledger, book_once},
};
use crate::{
    amount::Amount,
    order::{TransactionStatus, TransactionType},
    plan::format_order_reference,
};

#[test]
fn each_gateway_has_its_own_payment() {
    let mut shop = OrderBuilder::new();
    shop.sell_goods("mug", 3630, 21).add_gateway_payment("gift_card", 1500).add_payment(2130);
    assert_eq!(
        book_once(&shop),
        ["03-01 36.30: 36.30 NL21/goods; 15.00 gift_card 03-01, 21.30 card 03-01"]
    );
}

#[test]
fn change_is_a_negative_payment() {
    let mut shop = OrderBuilder::new();
    shop.sell_goods("mug", 3630, 21).add_gateway_payment("cash", 5000);
    shop.add_transaction(TransactionType::Change, TransactionStatus::Success, "cash", 1370);
    assert_eq!(
        book_once(&shop),
        ["03-01 36.30: 36.30 NL21/goods; 50.00 cash 03-01, -13.70 cash 03-01"]
    );
}

#[test]
fn capture_dates_the_document_in_the_time_zone() {
    let mut shop = OrderBuilder::new();
    shop.sell_goods("mug", 3630, 21).add_transaction(
        TransactionType::Other,
        TransactionStatus::Success,
        "card",
        3630,
    );
    assert_eq!(book_once(&shop).len(), 0);
    shop.now = "2027-03-03T23:30:00Z".parse().unwrap();
    assert_eq!(
        book_once(shop.add_payment(3630)),
        ["03-04 36.30: 36.30 NL21/goods; 36.30 card 03-04"]
    );
}

#[test]
fn payloads_have_both_currencies_and_the_references() {
    let mut shop = OrderBuilder::new();
    shop.order.currency = "USD".into();
    let sale = shop.sell_goods("mug", 3630, 21).get_last_sale();
    (sale.description, sale.quantity) = (Some("Blue\nmug".into()), Some(3));
    shop.add_payment(3630).get_last_transaction().shop_amount = Amount::from_cents(3300);
    let ledger = Ledger::new_booked(&shop);
    let line = json!({"description": "3 × Blue mug", "gross": "36.30", "tax_rate_id": "NL21", "account_id": "goods"});
    assert_eq!(
        ledger.get_action("invoice-1").payload,
        json!({"reference": "webshop-1041", "date": "2027-03-01", "due_days": null, "currency": "USD", "total": "36.30", "lines": [line]})
    );
    assert_eq!(
        ledger.get_action("payment-1-1").payload,
        json!({"date": "2027-03-01", "currency": "USD", "amount": "36.30", "shop_amount": "33.00", "account_id": "card", "reference": "ref-t1"})
    );
    assert_eq!(format_order_reference(&["webshop", "#10--41"]), "webshop-10-41");
}

#[test]
fn credit_waits_for_earlier_writes_and_names_the_invoice_of_its_line() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).sell_goods("cup", 1210, 21).add_payment(1210);
    let ledger =
        Ledger::new_booked(shop.advance_days(1).return_goods("cup", 1210, 21).add_refund(1210));
    let credit = ledger.get_action("credit-3");
    assert_eq!(credit.payload["reference"], "webshop-1041--3");
    assert_eq!(credit.get_invoice_key(), Some("order-7:invoice-2"));
    assert_eq!(
        credit.after[2],
        json!({"operation": "books:sales-payment", "business_key": "order-7:payment-2-1"})
    );
}

#[test]
fn payment_terms_give_an_open_invoice_at_the_first_fulfillment() {
    let mut shop = OrderBuilder::new();
    let mut ledger = Ledger::new_booked(shop.set_payment_terms(30).sell_goods("mug", 3630, 21));
    assert_eq!(ledger.actions.len(), 0);
    ledger.book_order(shop.advance_days(2).add_fulfillment());
    assert_eq!(ledger.format_documents(), ["03-03 36.30: 36.30 NL21/goods; no payments"]);
    assert_eq!(ledger.get_action("invoice-1").payload["due_days"], 28);
    assert!(
        ledger.book_order(shop.advance_days(5).add_fulfillment().add_payment(1000)).is_unbalanced
    );
    assert!(!ledger.book_order(shop.advance_days(5).add_payment(2630)).is_unbalanced);
    assert_eq!(
        ledger.format_documents(),
        ["03-03 36.30: 36.30 NL21/goods; 10.00 card 03-08, 26.30 card 03-13"]
    );
}

#[test]
fn invoice_with_payment_terms_waits_for_a_refund_that_is_pending_at_the_fulfillment() {
    let mut shop = OrderBuilder::new();
    shop.set_payment_terms(30).sell_goods("mug", 3630, 21).add_payment(1000);
    shop.advance_days(1).add_refund_with_status(TransactionStatus::Pending, 1000);
    let mut ledger = Ledger::new_booked(shop.advance_days(1).add_fulfillment());
    shop.get_last_transaction().status = TransactionStatus::Success;
    ledger.book_order(&shop);
    assert_eq!(
        ledger.format_documents(),
        ["03-03 36.30: 36.30 NL21/goods; 10.00 card 03-01, -10.00 card 03-02"]
    );
}
