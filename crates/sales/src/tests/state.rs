//! The stored form of an order's state, which later versions must still read.

use serde_json::{Value, json};
use sluis_core::review::DecisionKind;

use super::{builder::OrderBuilder, ledger::Ledger};
use crate::state::OrderState;

#[test]
fn stored_state_has_a_fixed_format() {
    let mut shop = OrderBuilder::new();
    shop.sell_goods("mug", 3630, 21)
        .add_payment(3630)
        .advance_days(1)
        .return_goods("mug", 1210, 21);
    let mut ledger = Ledger::new_booked(shop.advance_days(15));
    ledger.apply_decision(DecisionKind::ByHand, &shop);
    ledger.book_order(shop.add_refund(500).advance_days(15));
    let expected: Value = serde_json::from_str(include_str!("state.json")).unwrap();
    assert_eq!(json!(ledger.state), expected);
    assert_eq!(serde_json::from_value::<OrderState>(expected).unwrap(), ledger.state);
}
