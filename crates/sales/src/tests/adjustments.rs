//! Refunds that differ from their lines, and segments with a zero total.

use super::{builder::OrderBuilder, ledger::book_once};
use crate::order::SaleType;

#[test]
fn amount_only_refund_is_allocated_over_goods_and_shipping() {
    let mut shop = OrderBuilder::new_paid();
    shop.add_sale(SaleType::Tip, "tip", 500, &[]).add_payment(500);
    shop.advance_days(1).add_adjustment(-1000).add_refund(1000);
    assert_eq!(
        book_once(&shop)[1],
        "03-02 -10.00: -3.11 NL9/goods, -6.89 NL21/goods; -10.00 card 03-02"
    );
}

#[test]
fn withheld_amount_is_allocated_over_the_reversed_lines() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("mug", 3630, 21).add_adjustment(450).add_refund(3180);
    assert_eq!(
        book_once(&shop)[1],
        "03-02 -31.80: -36.30 NL21/goods, 4.50 NL21/goods; -31.80 card 03-02"
    );
}

#[test]
fn return_fee_is_outside_vat() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1)
        .return_goods("mug", 3630, 21)
        .add_sale(SaleType::Fee, "fee", 450, &[])
        .add_refund(3180);
    assert_eq!(
        book_once(&shop)[1],
        "03-02 -31.80: -36.30 NL21/goods, 4.50 none/fees; -31.80 card 03-02"
    );
}

#[test]
fn taxed_adjustment_keeps_its_own_rate() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).add_sale(SaleType::Adjustment, "", -218, &[(9, -18)]).add_refund(218);
    assert_eq!(book_once(&shop)[1], "03-02 -2.18: -2.18 NL9/goods; -2.18 card 03-02");
}

#[test]
fn later_refund_first_reverses_the_restocked_goods() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("tea", 1635, 9).add_adjustment(1635);
    assert_eq!(book_once(&shop).len(), 1);
    shop.advance_days(1).add_adjustment(-1835).add_refund(1835);
    assert_eq!(
        book_once(&shop)[1..],
        ["03-03 -18.35: -16.35 NL9/goods, -2.00 NL21/goods; -18.35 card 03-03"]
    );
}

#[test]
fn zero_total_is_an_invoice_if_it_changes_an_account() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("mug", 3630, 21).sell_goods("POT-1", 3630, 21);
    assert_eq!(
        book_once(&shop)[1..],
        ["03-02 0.00: -36.30 NL21/goods, 36.30 NL21/pots; no payments"]
    );
}

#[test]
fn zero_total_is_an_invoice_if_it_changes_a_gateway() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).add_refund(5265).add_gateway_payment("bank", 5265);
    assert_eq!(
        book_once(&shop)[1..],
        ["03-02 0.00: 0.00 none/goods; -52.65 card 03-02, 52.65 bank 03-02"]
    );
}
