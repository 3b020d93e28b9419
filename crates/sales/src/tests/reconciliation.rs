//! The causes and remarks of a comparison.

use sluis_core::{
    reconcile::{Finding, FindingAmount},
    review::DecisionKind,
};

use super::{
    builder::OrderBuilder,
    ledger::{Ledger, parse_date},
};
use crate::{
    amount::Amount,
    document::Document,
    reconcile::{OrderComparison, OrderSides},
};

fn compare_march(
    ledger: &Ledger,
    shop: &OrderBuilder,
    targets: &[Document],
    configure_sides: fn(&mut OrderSides),
) -> OrderComparison {
    ledger.compare_with(
        shop,
        targets,
        &(parse_date("2027-03-01")..=parse_date("2027-03-31")),
        configure_sides,
    )
}

fn format_amounts(finding: &Finding) -> Vec<String> {
    let format_amount = |FindingAmount { measure, currency, amount }: &FindingAmount| {
        format!("{measure}: {currency} {amount}")
    };
    finding.amounts.iter().map(format_amount).collect()
}

fn format_cause(comparison: OrderComparison) -> String {
    let finding = comparison.difference.unwrap();
    format!("{} {} {}", finding.match_kind, finding.cause, finding.status)
}

/// Returns the cause of the difference, where the accounting system has all that the ledger wrote.
fn get_cause(ledger: &Ledger, shop: &OrderBuilder, configure_sides: fn(&mut OrderSides)) -> String {
    format_cause(compare_march(ledger, shop, &ledger.list_documents(), configure_sides))
}

fn compare_edited(edit_targets: fn(&mut Vec<Document>)) -> OrderComparison {
    let shop = OrderBuilder::new_paid();
    let ledger = Ledger::new_booked(&shop);
    let mut targets = ledger.list_documents();
    edit_targets(&mut targets);
    compare_march(&ledger, &shop, &targets, |_| {})
}

fn list_remarks(shop: &OrderBuilder, edit_targets: fn(&mut Vec<Document>)) -> Vec<String> {
    let ledger = Ledger::new_booked(shop);
    let mut targets = ledger.list_documents();
    edit_targets(&mut targets);
    let comparison = compare_march(&ledger, shop, &targets, |_| {});
    assert!(comparison.difference.is_none(), "{:?}", comparison.difference);
    comparison.remarks.iter().flat_map(format_amounts).collect()
}

#[test]
fn edited_document_has_an_amount_for_each_total() {
    let comparison = compare_edited(|targets| {
        targets[0].lines[1].gross = Amount::from_cents(1500);
        targets[0].total = Amount::from_cents(5130);
    });
    let expected = [
        "amount: EUR -1.35",
        "tax rate NL9 (NL 9%): EUR -1.35",
        "account goods (goods): EUR -1.35",
    ];
    assert_eq!(format_amounts(comparison.difference.as_ref().unwrap()), expected);
    assert_eq!(format_cause(comparison), "different edited unresolved");
}

#[test]
fn each_change_in_the_accounting_system_has_its_cause() {
    let get_edit_cause = |edit_targets| format_cause(compare_edited(edit_targets));
    assert_eq!(
        get_edit_cause(|targets| targets[0].date = Some(parse_date("2027-04-01"))),
        "different redated unresolved"
    );
    assert_eq!(
        get_edit_cause(|targets| targets[0].lines[0].account_id = "pots".into()),
        "different reaccounted unresolved"
    );
    assert_eq!(
        get_edit_cause(|targets| targets[0].payments[0].account_id = "bank".into()),
        "different reaccounted unresolved"
    );
    assert_eq!(
        get_edit_cause(|targets| targets[0].payments.clear()),
        "different edited unresolved"
    );
    assert_eq!(get_edit_cause(Vec::clear), "source_only deleted unresolved");
    assert_eq!(
        get_edit_cause(|targets| targets.push(Document { id: "copy".into(), ..targets[0].clone() })),
        "duplicate duplicated unresolved"
    );
}

#[test]
fn unsent_document_is_under_way() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    assert_eq!(
        format_cause(compare_march(&ledger, &shop, &[], |_| {})),
        "source_only under_way open"
    );
}

#[test]
fn unplanned_segment_is_a_missing_webhook_unless_a_delivery_is_pending() {
    let mut shop = OrderBuilder::new_paid();
    assert_eq!(
        get_cause(&Ledger::new(), &shop, |sides| sides.state = None),
        "source_only missing_webhook unresolved"
    );
    let ledger = Ledger::new_booked(&shop);
    shop.advance_days(1).return_goods("tea", 1635, 9).add_refund(1635);
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "source_only missing_webhook open");
    assert!(compare_march(&ledger, &shop, &ledger.list_documents(), |_| {}).needs_recheck);
    assert_eq!(
        get_cause(&ledger, &shop, |sides| sides.is_delivery_pending = true),
        "source_only under_way open"
    );
}

#[test]
fn document_without_an_order_is_unexplained() {
    let shop = OrderBuilder::new_paid();
    assert_eq!(
        get_cause(&Ledger::new_booked(&shop), &shop, |sides| sides.order = None),
        "target_only unexplained unresolved"
    );
}

#[test]
fn blocked_segment_needs_review_until_it_is_booked_by_hand() {
    let mut shop = OrderBuilder::new();
    let mut ledger =
        Ledger::new_booked(shop.sell_goods("mug", 3630, 21).add_gateway_payment("unknown", 3630));
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "source_only needs_review open");
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "source_only booked_by_hand accepted");
}

#[test]
fn late_change_is_accepted_only_by_a_decision_about_that_change() {
    let mut shop = OrderBuilder::new_paid();
    shop.order.lost_dispute_ids.push("d1".into());
    let mut ledger = Ledger::new_booked(&shop);
    ledger.apply_decision(DecisionKind::Keep, &shop);
    shop.order.sales[0].gross = Amount::from_cents(3600);
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "different late_change unresolved");
    ledger.book_order(&shop);
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "different needs_review open");
    ledger.apply_decision(DecisionKind::Keep, &shop);
    assert_eq!(get_cause(&ledger, &shop, |_| {}), "different late_change accepted");
}

#[test]
fn unbalanced_order_is_a_remark() {
    let mut shop = OrderBuilder::new_paid();
    assert_eq!(
        list_remarks(shop.advance_days(1).sell_goods("cup", 1215, 21), |_| {}),
        ["unbalanced: EUR 12.15"]
    );
}

#[test]
fn restock_without_a_refund_is_a_remark() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("tea", 1635, 9).add_adjustment(1635);
    assert_eq!(list_remarks(&shop, |_| {}), ["reversed_without_money: EUR 16.35"]);
}

#[test]
fn cash_rounding_is_a_remark() {
    let mut shop = OrderBuilder::new_paid();
    shop.get_last_transaction().cash_rounding = Amount::from_cents(-2);
    assert_eq!(list_remarks(&shop, |_| {}), ["cash_rounding: EUR -0.02"]);
}

#[test]
fn exchange_difference_is_a_remark() {
    let mut shop = OrderBuilder::new_paid();
    shop.order.currency = "USD".into();
    let remarks = list_remarks(&shop, |targets| {
        targets[0].base_total = Some(Amount::from_cents(4800));
        targets[0].payments[0].base_amount = Some(Amount::from_cents(4837));
    });
    assert_eq!(remarks, ["exchange_difference: EUR 0.37"]);
}
