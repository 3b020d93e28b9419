//! The problems that need review, and the decisions that resolve them.

use std::time::Duration;

use sluis_core::review::DecisionKind;

use super::{
    builder::{OrderBuilder, create_tax},
    ledger::{Ledger, parse_date},
};
use crate::{
    amount::Amount,
    confirmation::{ProviderPayment, list_payment_queries},
    order::{Sale, SaleAction, SaleType, TransactionStatus},
    state::{ActionStatus, Cause, InapplicableDecision, Remedy},
};

#[track_caller]
fn assert_problem(ledger: &Ledger, expected_problem: &str, expected_ways: &[DecisionKind]) {
    assert_eq!(
        (&*ledger.format_problem(), &*ledger.state.list_ways()),
        (expected_problem, expected_ways)
    );
}

#[track_caller]
fn assert_resolved(ledger: &Ledger, expected_document_count: usize) {
    assert_eq!(
        (&ledger.state.problem, ledger.list_documents().len()),
        (&None, expected_document_count)
    );
}

fn create_refunded_order() -> OrderBuilder {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("tea", 1635, 9).add_refund(1635);
    shop
}

#[test]
fn unmapped_values_name_their_lines_and_clear_with_the_mapping() {
    let shop = &mut OrderBuilder::new();
    shop.add_sale(SaleType::GiftCard, "gift", 2000, &[]).add_gateway_payment("Pay Later", 2000);
    let mut ledger = Ledger::new();
    ledger.mapping.accounts.remove(&SaleType::GiftCard);
    assert_eq!(ledger.book_order(shop).offers.len(), 0);
    assert_problem(&ledger, "unmapped_value 20.00", &[DecisionKind::Retry, DecisionKind::ByHand]);
    let lines = [
        r#"gift_cards = "ID" under [sales.webshop.accounts]"#,
        r#""Pay Later" = "ID" under [sales.webshop.gateways]"#,
    ];
    assert_eq!(
        ledger.state.problem.clone().unwrap().remedy,
        Remedy::AddMappings(lines.map(Into::into).into())
    );
    assert_eq!(
        ledger.state.apply_decision(DecisionKind::Keep, shop.now),
        Err(InapplicableDecision {
            way: DecisionKind::Keep,
            applicable: vec![DecisionKind::Retry, DecisionKind::ByHand]
        })
    );
    ledger.mapping.accounts.insert(SaleType::GiftCard, "gift_cards".into());
    ledger.mapping.gateways.0[0].0 = "Pay*".into();
    ledger.book_order(shop);
    assert_resolved(&ledger, 1);
}

#[test]
fn failed_refund_clears_when_later_refunds_cover_it() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("tea", 1635, 9).add_adjustment(1635);
    let mut ledger =
        Ledger::new_booked(shop.add_refund_with_status(TransactionStatus::Failure, 1635));
    assert_problem(&ledger, "refund_failed 16.35", &[DecisionKind::Keep, DecisionKind::Retry]);
    ledger.book_order(shop.advance_days(1).add_adjustment(-1000).add_refund(1000));
    assert_eq!(ledger.get_cause(), Some(Cause::RefundFailed));
    ledger.book_order(shop.advance_days(1).add_adjustment(-635).add_refund(635));
    assert_resolved(&ledger, 3);
}

#[test]
fn unbalanced_order_needs_a_person_after_the_maximum_age_and_can_be_adjusted() {
    let mut shop = OrderBuilder::new_paid();
    shop.advance_days(1).return_goods("mug", 3630, 21).add_refund(3000);
    let mut ledger = Ledger::new();
    assert_eq!(ledger.book_order(&shop).recheck_at, Some(shop.now + Duration::from_hours(14 * 24)));
    assert_resolved(&ledger, 1);
    ledger.book_order(shop.advance_days(15));
    assert_problem(
        &ledger,
        "order_unbalanced -6.30",
        &[DecisionKind::Adjust, DecisionKind::Keep, DecisionKind::Retry, DecisionKind::ByHand],
    );
    ledger.apply_decision(DecisionKind::Adjust, &shop);
    assert_resolved(&ledger, 2);
    assert_eq!(
        ledger.format_documents()[1],
        "03-02 -30.00: -36.30 NL21/goods, 6.30 NL21/goods; -30.00 card 03-02"
    );
}

#[test]
fn later_segments_follow_a_segment_that_is_booked_by_hand() {
    let mut shop = OrderBuilder::new();
    let mut ledger =
        Ledger::new_booked(shop.sell_goods("mug", 3630, 21).add_payment(3000).advance_days(15));
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    assert_resolved(&ledger, 0);
    ledger.book_order(shop.sell_goods("tea", 1635, 9).add_payment(1635));
    assert_eq!(ledger.format_documents(), ["03-16 16.35: 16.35 NL9/goods; 16.35 card 03-16"]);
}

#[test]
fn age_with_payment_terms_counts_from_the_due_date() {
    let mut shop = OrderBuilder::new();
    shop.set_payment_terms(30).sell_goods("mug", 3630, 21).add_fulfillment();
    let mut ledger = Ledger::new_booked(shop.advance_days(43));
    assert_resolved(&ledger, 1);
    ledger.book_order(shop.advance_days(2));
    assert_problem(&ledger, "order_unbalanced 36.30", &[DecisionKind::Keep, DecisionKind::Retry]);
}

#[test]
fn unpaid_order_needs_a_person_only_if_it_is_shipped() {
    let mut shop = OrderBuilder::new();
    assert_resolved(&Ledger::new_booked(shop.sell_goods("mug", 3630, 21).advance_days(60)), 0);
    assert_eq!(
        Ledger::new_booked(shop.add_fulfillment()).format_problem(),
        "order_unbalanced 36.30"
    );
}

#[test]
fn test_order_is_ignored() {
    let mut shop = OrderBuilder::new_paid();
    shop.order.is_test = true;
    shop.order.lost_dispute_ids.push("d1".into());
    assert_resolved(&Ledger::new_booked(&shop), 0);
}

#[test]
fn unsupported_entries_are_not_booked() {
    let edits: [fn(&mut Sale); 5] = [
        |sale| sale.sale_type = SaleType::Unknown,
        |sale| sale.action = SaleAction::Unknown,
        |sale| sale.taxes.push(create_tax(9, 270)),
        |sale| sale.taxes[0].is_remitted_by_marketplace = true,
        |sale| (sale.sale_type, sale.taxes) = (SaleType::Adjustment, Vec::new()),
    ];
    for edit_sale in edits {
        let mut shop = OrderBuilder::new();
        edit_sale(shop.sell_goods("mug", 3630, 21).add_payment(3630).get_last_sale());
        let mut ledger = Ledger::new_booked(&shop);
        assert_problem(
            &ledger,
            "unsupported_entry 36.30",
            &[DecisionKind::Retry, DecisionKind::ByHand],
        );
        ledger.apply_decision(DecisionKind::ByHand, &shop);
        assert_resolved(&ledger, 0);
    }
}

#[test]
fn changed_entry_blocks_later_segments_until_it_is_accepted() {
    let mut ledger = Ledger::new_booked(&OrderBuilder::new_paid());
    let mut shop = create_refunded_order();
    shop.order.sales[0].gross = Amount::from_cents(3600);
    assert_eq!(ledger.book_order(&shop).offers.len(), 0);
    assert_problem(
        &ledger,
        "booked_entry_changed -0.30",
        &[DecisionKind::Keep, DecisionKind::Retry],
    );
    ledger.apply_decision(DecisionKind::Keep, &shop);
    assert_resolved(&ledger, 2);
    shop.order.sales.remove(0);
    ledger.book_order(&shop);
    assert_eq!(ledger.format_problem(), "booked_entry_changed -36.30");
}

#[test]
fn each_lost_dispute_is_accepted_separately() {
    let mut shop = OrderBuilder::new_paid();
    shop.order.lost_dispute_ids.push("d1".into());
    let mut ledger = Ledger::new_booked(&shop);
    assert_problem(&ledger, "dispute_lost 52.65", &[DecisionKind::Keep, DecisionKind::Retry]);
    ledger.apply_decision(DecisionKind::Keep, &shop);
    assert_resolved(&ledger, 1);
    shop.order.lost_dispute_ids.push("d2".into());
    ledger.book_order(&shop);
    assert_eq!(ledger.get_cause(), Some(Cause::DisputeLost));
}

#[test]
fn unconfirmed_payment_waits_for_its_provider_or_a_release() {
    for is_released in [false, true] {
        let mut shop = OrderBuilder::new_paid();
        let mut ledger = Ledger::new();
        ledger.mapping.gateways.0[0].1.confirm = Some("pay".into());
        let query = list_payment_queries(
            &shop.order,
            &ledger.mapping,
            &ledger.state,
            &ledger.get_step_actions(),
        )
        .remove(0);
        let verify_amount = |cents| {
            let payment = ProviderPayment {
                id: "p1".into(),
                amount: Amount::from_cents(cents),
                currency: "EUR".into(),
            };
            [(query.entry_id.clone(), query.verify(&[payment]))].into()
        };
        ledger.facts.confirmations = verify_amount(5000);
        assert_eq!(ledger.book_order(&shop).recheck_at, Some(shop.now + Duration::from_secs(1)));
        assert_resolved(&ledger, 0);
        ledger.book_order(shop.advance_seconds(900));
        assert_problem(
            &ledger,
            "payment_not_confirmed 52.65",
            &[DecisionKind::Retry, DecisionKind::Release, DecisionKind::ByHand],
        );
        assert_eq!(
            ledger.state.problem.clone().unwrap().note,
            "pay has received EUR 50.00 for ref-t1 (p1), expected EUR 52.65"
        );
        if !is_released {
            ledger.facts.confirmations = verify_amount(5265);
        }
        ledger.apply_decision(
            if is_released { DecisionKind::Release } else { DecisionKind::Retry },
            &shop,
        );
        assert_resolved(&ledger, 1);
    }
}

#[test]
fn order_before_start_needs_a_person_only_for_later_entries() {
    let mut shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.mapping.start = shop.advance_days(1).now;
    ledger.book_order(&shop);
    assert_resolved(&ledger, 0);
    ledger.book_order(shop.return_goods("tea", 1635, 9).add_refund(1635));
    assert_problem(
        &ledger,
        "order_before_start -16.35",
        &[DecisionKind::Keep, DecisionKind::Retry],
    );
    ledger.apply_decision(DecisionKind::Keep, &shop);
    assert_resolved(&ledger, 0);
}

#[test]
fn locked_period_proposes_the_first_open_day() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.facts.locked_until = Some(parse_date("2027-03-31"));
    ledger.book_order(&shop);
    assert_problem(
        &ledger,
        "period_locked 52.65",
        &[DecisionKind::Release, DecisionKind::Retry, DecisionKind::ByHand],
    );
    ledger.apply_decision(DecisionKind::Release, &shop);
    assert_eq!(
        ledger.format_documents(),
        ["04-01 52.65: 36.30 NL21/goods, 16.35 NL9/goods; 52.65 card 04-01"]
    );
}

#[test]
fn failed_write_is_offered_again_only_after_a_retry() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.fail_step("invoice-1");
    for expected_superseded_count in [3, 0] {
        let plan = ledger.book_order(&shop);
        assert_eq!((plan.offers.len(), plan.superseded_ids.len()), (0, expected_superseded_count));
        assert_problem(&ledger, "write_failed 52.65", &[DecisionKind::Retry, DecisionKind::ByHand]);
    }
    ledger.apply_decision(DecisionKind::Retry, &shop);
    assert_resolved(&ledger, 1);
    assert_eq!(ledger.get_action("invoice-1").business_key, "order-7:invoice-1.2");
}

#[test]
fn failed_payment_can_be_booked_by_hand() {
    let shop = create_refunded_order();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.verify_actions(3);
    ledger.fail_step("payment-1-1");
    ledger.book_order(&shop);
    assert_eq!((ledger.get_cause(), ledger.list_documents().len()), (Some(Cause::WriteFailed), 1));
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    assert_resolved(&ledger, 2);
    assert_eq!(ledger.list_documents()[0].payments.len(), 0);
    assert_eq!(ledger.get_action("payment-2-1").status, ActionStatus::Verified);
}

#[test]
fn ended_document_stays_booked_by_hand_while_an_earlier_one_is_unsent() {
    let shop = create_refunded_order();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.set_status("credit-2", ActionStatus::EndedByUser);
    let expected_state = ledger.apply_plan(&shop).state;
    assert!(expected_state.segments[1].is_booked_by_hand);
    assert_eq!(ledger.apply_plan(&shop).state, expected_state);
}

#[test]
fn failed_document_can_be_booked_by_hand_after_its_payment_was_ended() {
    let shop = OrderBuilder::new_paid();
    let mut ledger = Ledger::new();
    ledger.apply_plan(&shop);
    ledger.set_status("payment-1-1", ActionStatus::EndedByUser);
    ledger.fail_step("invoice-1");
    ledger.book_order(&shop);
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    assert_resolved(&ledger, 0);
}
