//! Orders and mappings that change after the first read.

use super::{
    builder::{OrderBuilder, create_tax_key},
    ledger::{Ledger, book_once},
};
use crate::{order::TransactionStatus, state::ActionStatus};

const INVOICE: &str = "03-01 52.65: 36.30 NL21/goods, 16.35 NL9/goods; 52.65 card 03-01";

#[test]
fn swap_at_the_same_price_is_booked_once() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new_booked(&shop);
    shop.advance_seconds(120).return_goods("mug", 3630, 21).sell_goods("cup", 3630, 21);
    assert_eq!(ledger.book_order(&shop).offers.len(), 0);
    assert_eq!((ledger.get_cause(), ledger.state.segments.len()), (None, 2));
    assert_eq!(book_once(&shop), [INVOICE]);
}

#[test]
fn exchange_for_a_higher_price_waits_for_its_payment() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("mug", 3630, 21).sell_goods("jug", 4840, 21);
    assert_eq!(book_once(&shop), [INVOICE]);
    shop.advance_days(1).add_payment(1210);
    assert_eq!(
        book_once(&shop),
        [INVOICE, "03-03 12.10: -36.30 NL21/goods, 48.40 NL21/goods; 12.10 card 03-03"]
    );
}

#[test]
fn removed_line_is_credited_on_the_day_of_its_refund() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("mug", 3630, 21).advance_days(2).add_refund(3630);
    assert_eq!(book_once(&shop), [INVOICE, "03-04 -36.30: -36.30 NL21/goods; -36.30 card 03-04"]);
}

#[test]
fn cancellation_with_a_pending_refund_is_credited_once() {
    for (delay_days, day) in [(0, "03-02"), (2, "03-04")] {
        let mut shop = OrderBuilder::new_paid();
        let mut ledger = Ledger::new_booked(&shop);
        shop.advance_days(1)
            .return_goods("mug", 3630, 21)
            .return_goods("tea", 1635, 9)
            .add_adjustment(5265);
        ledger.book_order(shop.add_refund_with_status(TransactionStatus::Pending, 5265));
        assert_eq!(ledger.format_documents(), [INVOICE]);
        shop.get_last_transaction().status = TransactionStatus::Success;
        ledger.book_order(shop.advance_days(delay_days).add_adjustment(-5265));
        let credit =
            format!("{day} -52.65: -36.30 NL21/goods, -16.35 NL9/goods; -52.65 card 03-02");
        assert_eq!(ledger.format_documents(), [INVOICE, &credit]);
    }
}

#[test]
fn unpaid_addition_is_neither_invoiced_nor_credited() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.verify_actions(3);
    assert!(ledger.book_order(shop.advance_days(1).sell_goods("cup", 1210, 21)).is_unbalanced);
    shop.advance_days(1)
        .return_goods("mug", 3630, 21)
        .return_goods("tea", 1635, 9)
        .return_goods("cup", 1210, 21);
    ledger.book_order(shop.add_refund(5265));
    let credit = "03-03 -52.65: 12.10 NL21/goods, -36.30 NL21/goods, -16.35 NL9/goods, -12.10 NL21/goods; -52.65 card 03-03";
    assert_eq!(ledger.format_documents(), [INVOICE, credit]);
}

#[test]
fn backdated_entries_join_the_open_segment() {
    let mut shop = OrderBuilder::new_paid();
    let placed_at = shop.now;
    let mut ledger = Ledger::new_booked(&shop);
    shop.advance_days(3).return_goods("tea", 1635, 9).get_last_sale().time = placed_at;
    ledger.book_order(shop.add_refund(1635));
    assert_eq!(
        ledger.format_documents(),
        [INVOICE, "03-04 -16.35: -16.35 NL9/goods; -16.35 card 03-04"]
    );
    assert_eq!(ledger.get_cause(), None);
}

#[test]
fn changed_mapping_applies_to_unsent_segments_but_not_to_returns() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new_booked(&shop);
    ledger.apply_plan(
        shop.advance_days(1)
            .return_goods("mug", 3630, 21)
            .sell_goods("mug-xl", 4840, 21)
            .add_payment(1210),
    );
    ledger.mapping.sku_accounts.0.push(("mug*".into(), "mugs".into()));
    let plan = ledger.book_order(&shop);
    assert_eq!((plan.superseded_ids.len(), plan.offers.len(), ledger.get_cause()), (3, 3, None));
    assert_eq!(
        ledger.format_documents(),
        [INVOICE, "03-02 12.10: -36.30 NL21/goods, 48.40 NL21/mugs; 12.10 card 03-02"]
    );
}

#[test]
fn sent_document_keeps_its_mapping_while_its_unsent_payment_follows_the_new_one() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.set_status("invoice-1", ActionStatus::Sent);
    ledger.mapping.tax_rates.insert(create_tax_key("NL", 21), "other".into());
    ledger.mapping.gateways.0[0].1.account_id = "clearing".into();
    ledger.apply_plan(&shop);
    assert_eq!(ledger.format_documents(), [INVOICE.replace("card", "clearing")]);
}

#[test]
fn corrected_mapping_replaces_a_refused_write() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.mapping.tax_rates.insert(create_tax_key("NL", 21), "wrong".into());
    ledger.apply_plan(&shop);
    ledger.fail_step("invoice-1");
    ledger.book_order(&shop);
    assert_eq!(ledger.format_problem(), "write_failed 52.65");
    ledger.mapping.tax_rates.insert(create_tax_key("NL", 21), "NL21".into());
    ledger.book_order(&shop);
    assert_eq!((ledger.format_documents(), ledger.get_cause()), (vec![INVOICE.into()], None));
}
