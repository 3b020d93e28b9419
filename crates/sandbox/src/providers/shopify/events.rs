//! A builder for the history of a sample order.
//!
//! Each event takes its time first, and advances `updated_at`. A selection of lines is a list of
//! (SKU, quantity). An event that is impossible for the order panics.

use std::{cmp::Ordering, collections::BTreeMap};

use chrono::TimeDelta;

use super::{
    History, Line, Order, Sale, Transaction,
    sample::{format_time, parse_time},
};

impl Order {
    pub fn add_payment(&mut self, time: &str, gateway: &'static str, cents: i64) -> &mut Self {
        self.add_transaction(time, "SALE", gateway, cents);
        self
    }

    /// Pays the difference between the sales and the payments so far.
    pub fn pay_balance(&mut self, time: &str, gateway: &'static str) -> &mut Self {
        self.add_payment(time, gateway, self.get_balance())
    }

    pub fn fail_payment(&mut self, time: &str, gateway: &'static str, cents: i64) -> &mut Self {
        self.add_transaction(time, "SALE", gateway, cents).status = "FAILURE";
        self
    }

    pub fn authorize_payment(
        &mut self,
        time: &str,
        gateway: &'static str,
        cents: i64,
    ) -> &mut Self {
        self.add_transaction(time, "AUTHORIZATION", gateway, cents);
        self
    }

    /// Captures `cents` of the last authorization.
    pub fn capture_payment(&mut self, time: &str, cents: i64) -> &mut Self {
        let gateway = self.find_gateway(|transaction| transaction.kind == "AUTHORIZATION");
        self.add_transaction(time, "CAPTURE", gateway.expect("no authorization exists"), cents);
        self
    }

    /// A refund transaction without an agreement, as after an edit or a return.
    pub fn refund_payment(&mut self, time: &str, gateway: &'static str, cents: i64) -> &mut Self {
        self.add_transaction(time, "REFUND", gateway, cents);
        self
    }

    /// Reverses `lines`, and refunds them through the gateway of the last payment.
    pub fn refund_lines(&mut self, time: &str, lines: &[(&str, i64)]) -> &mut Self {
        let cents = self.reverse_lines(time, lines, false);
        self.refund_payment(time, self.get_refund_gateway(), cents)
    }

    /// A refund without lines: a negative adjustment and its transaction.
    pub fn refund_amount(&mut self, time: &str, cents: i64) -> &mut Self {
        self.add_agreement(time, "REFUND", vec![Sale::new_adjustment(-cents)]);
        self.refund_payment(time, self.get_refund_gateway(), cents)
    }

    /// Reverses `lines` without money, which a positive adjustment offsets.
    pub fn restock_lines(&mut self, time: &str, lines: &[(&str, i64)]) -> &mut Self {
        self.reverse_lines(time, lines, true);
        self
    }

    /// As [`Self::restock_lines`], with a pending refund transaction.
    pub fn start_refund(&mut self, time: &str, lines: &[(&str, i64)]) -> &mut Self {
        let cents = self.reverse_lines(time, lines, true);
        self.add_transaction(time, "REFUND", self.get_refund_gateway(), cents).status = "PENDING";
        self
    }

    /// The first pending refund succeeds in place, and its adjustment is reversed.
    pub fn complete_refund(&mut self, time: &str) -> &mut Self {
        let cents = self.finish_refund(time, "SUCCESS");
        self.add_agreement(time, "REFUND", vec![Sale::new_adjustment(-cents)])
    }

    /// The first pending refund fails in place, and its adjustment remains.
    pub fn fail_refund(&mut self, time: &str) -> &mut Self {
        self.finish_refund(time, "FAILURE");
        self
    }

    /// An order edit. It moves no money.
    pub fn edit_lines(&mut self, time: &str, removed: &[(&str, i64)], added: &[Line]) -> &mut Self {
        self.replace_lines(time, "ORDER_EDIT", removed, added)
    }

    /// A return, where `added` has its exchange lines and [`Line::return_fee`]. It moves no money.
    pub fn return_lines(
        &mut self,
        time: &str,
        returned: &[(&str, i64)],
        added: &[Line],
    ) -> &mut Self {
        self.replace_lines(time, "RETURN", returned, added)
    }

    /// An `UPDATE` sale that changes the subtotal of the line `sku` by `cents`. It moves no money.
    pub fn change_price(&mut self, time: &str, sku: &str, cents: i64) -> &mut Self {
        let index = self.lines.iter().position(|line| line.sku == sku);
        let rate_line = &self.lines[index.unwrap_or_else(|| panic!("no line has the SKU {sku}"))];
        let difference = Line { quantity: 1, price: cents, discount: 0, ..rate_line.clone() };
        let sale = Sale { action: "UPDATE", quantity: 0, ..self.build_sale(index, &difference) };
        self.add_agreement(time, "ORDER_EDIT", vec![sale])
    }

    /// Reverses all remaining sales, refunds each gateway's net payment, and voids an uncaptured
    /// authorization.
    pub fn cancel_order(&mut self, time: &str) -> &mut Self {
        let history = self.get_history().into_owned();
        let mut sales: Vec<_> = (0..self.lines.len())
            .filter_map(|index| history.get_remaining_sale(index))
            .map(|sale| sale.clone().reverse_units(sale.quantity))
            .collect();
        let adjustments = history.get_sales_total() + sum_gross(&sales);
        sales.extend((adjustments != 0).then(|| Sale::new_adjustment(-adjustments)));
        self.add_agreement(time, "REFUND", sales);
        let mut net_payments = BTreeMap::<_, i64>::new();
        for transaction in &history.transactions {
            *net_payments.entry(transaction.gateway).or_default() +=
                transaction.get_settled_amount();
        }
        for (gateway, cents) in net_payments.into_iter().filter(|(_, cents)| *cents > 0) {
            self.refund_payment(time, gateway, cents);
        }
        if let Some(last) = history.transactions.last()
            && last.kind == "AUTHORIZATION"
        {
            self.add_transaction(time, "VOID", last.gateway, last.amount);
        }
        self.cancelled_at = Some(time.into());
        self
    }

    pub fn fulfill_order(&mut self, time: &str) -> &mut Self {
        self.fulfillments.push(time.into());
        self.advance_version(time)
    }

    /// A lost chargeback, which is in neither the agreements nor the transactions.
    pub fn lose_dispute(&mut self, time: &str) -> &mut Self {
        self.disputes.push("LOST");
        self.advance_version(time)
    }

    /// Changes, removes or adds arbitrary entries. The other entries retain their ids.
    pub fn edit_history(&mut self, time: &str, edit: impl FnOnce(&mut History)) -> &mut Self {
        edit(self.update_history(time));
        self
    }

    /// The sales minus the net payment: positive if the customer owes money.
    pub fn get_balance(&self) -> i64 {
        let history = self.get_history();
        history.get_sales_total() - history.get_net_payment()
    }

    /// Sets `updated_at` to `time`, or adds one second to it if `time` is earlier.
    fn advance_version(&mut self, time: &str) -> &mut Self {
        let updated_at = parse_time(&self.updated_at);
        self.updated_at = match parse_time(time).cmp(&updated_at) {
            Ordering::Less => format_time(updated_at + TimeDelta::seconds(1)),
            _ => time.into(),
        };
        self
    }

    fn update_history(&mut self, time: &str) -> &mut History {
        let history = self.get_history().into_owned();
        self.advance_version(time).history.insert(history)
    }

    fn add_agreement(&mut self, time: &str, reason: &'static str, sales: Vec<Sale>) -> &mut Self {
        self.edit_history(time, |history| history.add_agreement(time, reason, sales))
    }

    fn add_transaction(
        &mut self,
        time: &str,
        kind: &'static str,
        gateway: &'static str,
        cents: i64,
    ) -> &mut Transaction {
        let number = self.number;
        self.update_history(time).add_transaction(number, time, kind, gateway, cents)
    }

    fn find_gateway(&self, predicate: fn(&Transaction) -> bool) -> Option<&'static str> {
        let history = self.get_history();
        Some(history.transactions.iter().rfind(|transaction| predicate(transaction))?.gateway)
    }

    fn get_refund_gateway(&self) -> &'static str {
        self.find_gateway(Transaction::is_payment).expect("no payment exists to refund")
    }

    /// Returns the amount of the refund.
    fn finish_refund(&mut self, time: &str, status: &'static str) -> i64 {
        let refund = (self.update_history(time).transactions.iter_mut())
            .find(|transaction| transaction.kind == "REFUND" && transaction.status == "PENDING")
            .expect("no refund is pending");
        refund.status = status;
        refund.amount
    }

    fn build_reversals(&self, lines: &[(&str, i64)]) -> Vec<Sale> {
        let mut history = self.get_history().into_owned();
        let reverse_line = |&(sku, quantity): &(&str, i64)| {
            let reversal = (0..self.lines.len())
                .filter_map(|index| history.get_remaining_sale(index))
                .find(|sale| sale.sku == sku && sale.quantity >= quantity)
                .unwrap_or_else(|| panic!("no line with the SKU {sku} has {quantity} units left"))
                .reverse_units(quantity);
            // Recorded in the copy, so that a repeated SKU selects the next line.
            history.add_agreement(&self.updated_at, "REFUND", vec![reversal.clone()]);
            reversal
        };
        lines.iter().map(reverse_line).collect()
    }

    /// Returns the gross amount of `lines`.
    fn reverse_lines(&mut self, time: &str, lines: &[(&str, i64)], is_offset: bool) -> i64 {
        let mut sales = self.build_reversals(lines);
        let cents = -sum_gross(&sales);
        sales.extend(is_offset.then(|| Sale::new_adjustment(cents)));
        self.add_agreement(time, "REFUND", sales);
        cents
    }

    fn replace_lines(
        &mut self,
        time: &str,
        reason: &'static str,
        removed: &[(&str, i64)],
        added: &[Line],
    ) -> &mut Self {
        let mut sales = self.build_reversals(removed);
        let indexed_lines = (self.lines.len()..).zip(added);
        sales.extend(indexed_lines.map(|(index, line)| self.build_sale(Some(index), line)));
        self.add_agreement(time, reason, sales).lines.extend_from_slice(added);
        self
    }
}

fn sum_gross(sales: &[Sale]) -> i64 {
    sales.iter().map(|sale| sale.gross).sum()
}
