//! The lines of a document: country, tax rate and account.

use sluis_core::review::DecisionKind;

use super::{
    builder::{OrderBuilder, create_address},
    ledger::{Ledger, book_once},
};
use crate::{
    order::{Address, Order, SaleAction, SaleType},
    state::Cause,
};

/// Returns the tax rate id of goods that are shipped to `country` and billed to Belgium.
fn get_tax_rate_id(
    country: &str,
    percentage: i64,
    is_oss: bool,
    edit_order: fn(&mut Order),
) -> String {
    let mut shop = OrderBuilder::new();
    shop.order.shipping_address = create_address(country);
    shop.order.billing_address = create_address("BE");
    edit_order(&mut shop.sell_goods("mug", 3630, percentage).add_payment(3630).order);
    let mut ledger = Ledger::new();
    ledger.mapping.is_oss = is_oss;
    ledger.book_order(&shop);
    match &ledger.state.problem {
        Some(problem) => problem.note.split('.').next().unwrap().into(),
        None => ledger.list_documents()[0].lines[0].tax_rate_id.clone(),
    }
}

fn set_exempt_business(order: &mut Order) {
    order.is_tax_exempt = true;
    order.vat_number = Some("DE123456789".into());
}

#[test]
fn shipped_goods_use_the_shipping_country() {
    assert_eq!(get_tax_rate_id("DE", 19, true, |_| {}), "DE19");
}

#[test]
fn pickup_and_counter_sale_use_the_shop_country() {
    assert_eq!(
        get_tax_rate_id("DE", 21, true, |order| order.shipping_address = Address::default()),
        "NL21"
    );
    assert_eq!(get_tax_rate_id("DE", 21, true, |order| order.is_counter_sale = true), "NL21");
}

#[test]
fn blank_shipping_country_is_no_export() {
    assert_eq!(get_tax_rate_id("", 0, true, |_| {}), "NL0");
}

#[test]
fn download_uses_the_billing_country() {
    assert_eq!(get_tax_rate_id("DE", 21, true, |order| order.requires_shipping = false), "BE21");
}

#[test]
fn without_oss_only_a_taxed_eu_sale_uses_the_shop_country() {
    assert_eq!(get_tax_rate_id("DE", 21, false, |_| {}), "NL21");
    assert_eq!(get_tax_rate_id("DE", 0, false, |_| {}), "there is no mapping for tax rate DE 0%");
    assert_eq!(get_tax_rate_id("GB", 20, false, |_| {}), "there is no mapping for tax rate GB 20%");
}

#[test]
fn no_rate_falls_back_to_another_country() {
    assert_eq!(get_tax_rate_id("ES", 21, true, |_| {}), "there is no mapping for tax rate ES 21%");
}

#[test]
fn untaxed_goods_that_leave_the_eu_are_an_export() {
    assert_eq!(get_tax_rate_id("CH", 0, true, |_| {}), "export");
    assert_eq!(get_tax_rate_id("CH", 0, true, set_exempt_business), "export");
}

#[test]
fn reverse_charge_needs_an_exempt_foreign_buyer_with_a_vat_number() {
    assert_eq!(get_tax_rate_id("DE", 0, true, set_exempt_business), "reverse_charge");
    assert_eq!(get_tax_rate_id("DE", 19, true, set_exempt_business), "DE19");
    assert_eq!(get_tax_rate_id("NL", 0, true, set_exempt_business), "NL0");
    let without_number = get_tax_rate_id("DE", 0, true, |order| order.is_tax_exempt = true);
    assert_eq!(without_number, "there is no mapping for tax rate DE 0%");
}

#[test]
fn tax_line_without_tax_books_no_vat() {
    let mut shop = OrderBuilder::new();
    shop.add_sale(SaleType::Goods, "mug", 3000, &[(21, 0)]).add_payment(3000);
    assert_eq!(book_once(&shop), ["03-01 30.00: 30.00 NL0/goods; 30.00 card 03-01"]);
}

#[test]
fn tax_that_is_rounded_for_each_line_or_unit_is_rounding() {
    let mut shop = OrderBuilder::new();
    (0..16).for_each(|index| _ = shop.sell_goods(&format!("tea-{index}"), 345, 9));
    shop.add_sale(SaleType::Goods, "tea", 16 * 345, &[(9, 16 * 28)]).get_last_sale().quantity =
        Some(16);
    let lines = "3.45 NL9/goods, ".repeat(16);
    assert_eq!(
        book_once(shop.add_payment(11040)),
        [format!("03-01 110.40: {lines}55.20 NL9/goods; 110.40 card 03-01")]
    );
}

#[test]
fn partly_taxed_shipping_has_a_remainder_at_zero_percent() {
    let mut shop = OrderBuilder::new();
    shop.add_sale(SaleType::Shipping, "post", 884, &[(21, 84)]).add_payment(884);
    assert_eq!(
        book_once(&shop),
        ["03-01 8.84: 4.84 NL21/shipping, 4.00 NL0/shipping; 8.84 card 03-01"]
    );
}

#[test]
fn shipping_at_two_rates_is_split_and_reversed_alike() {
    let mut shop = OrderBuilder::new();
    shop.add_sale(SaleType::Shipping, "post", 705, &[(21, 84), (9, 18)]).add_payment(705);
    shop.advance_days(1)
        .add_sale(SaleType::Shipping, "post", -705, &[(21, -84), (9, -18)])
        .add_refund(705);
    let expected = [
        "03-01 7.05: 2.20 NL9/shipping, 4.85 NL21/shipping; 7.05 card 03-01",
        "03-02 -7.05: -2.20 NL9/shipping, -4.85 NL21/shipping; -7.05 card 03-02",
    ];
    assert_eq!(book_once(&shop), expected);
}

#[test]
fn account_is_by_sku_then_type_then_goods() {
    let mut shop = OrderBuilder::new();
    shop.sell_goods("POT-1", 1210, 21).add_sale(SaleType::GiftCard, "gift", 2000, &[]);
    shop.add_sale(SaleType::Duty, "duty", 410, &[])
        .add_sale(SaleType::Tip, "tip", 100, &[])
        .add_payment(3720);
    let mut ledger = Ledger::new();
    ledger.mapping.accounts.remove(&SaleType::Tip);
    ledger.book_order(&shop);
    let expected = "03-01 37.20: 12.10 NL21/pots, 20.00 none/gift_cards, 4.10 none/duties, 1.00 none/goods; 37.20 card 03-01";
    assert_eq!(ledger.format_documents(), [expected]);
}

#[test]
fn free_line_needs_no_mapping() {
    let mut shop = OrderBuilder::new();
    shop.order.shipping_address = create_address("DE");
    shop.sell_goods("mug", 1190, 19).add_sale(SaleType::Shipping, "post", 0, &[]).add_payment(1190);
    assert_eq!(book_once(&shop), ["03-01 11.90: 11.90 DE19/goods; 11.90 card 03-01"]);
}

#[test]
fn update_has_its_own_rate() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1)
        .add_sale(SaleType::Goods, "mug", -630, &[(21, -630)])
        .get_last_sale()
        .action = SaleAction::Update;
    assert_eq!(
        book_once(shop.add_refund(630))[1],
        "03-02 -6.30: -36.30 NL21/goods, 30.00 NL0/goods; -6.30 card 03-02"
    );
}

#[test]
fn return_of_a_line_with_two_rates_on_one_amount_is_unsupported_too() {
    let mut shop = OrderBuilder::new();
    shop.add_sale(SaleType::Goods, "mug", 1300, &[(21, 210), (9, 90)]).add_payment(1300);
    let mut ledger = Ledger::new_booked(&shop);
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    shop.advance_days(1)
        .add_sale(SaleType::Goods, "mug", -1300, &[(21, -210), (9, -90)])
        .add_refund(1300);
    ledger.book_order(&shop);
    assert_eq!((ledger.get_cause(), ledger.actions.len()), (Some(Cause::UnsupportedEntry), 0));
}
