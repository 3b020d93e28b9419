//! Generates order histories, and shows each as the shop had it at any time.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select};
use sluis_core::value::time::Timestamp;

use super::builder::{OrderBuilder, compute_tax};
use crate::order::{SaleAction, SaleType, TransactionStatus};

#[derive(Clone, Debug)]
pub struct History {
    pub shop: OrderBuilder,
    /// The id of each refund whose status was pending at first, and when that status changed.
    resolutions: Vec<(String, Timestamp)>,
}

/// A type of sale, and the gross amount at each percentage.
#[derive(Clone, Debug)]
struct Item(SaleType, Vec<(i64, i64)>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    PayBalance,
    PayPart,
    Fulfill,
    AddItem,
    RemoveItem,
    Discount,
    Return,
    ReturnWithFee,
    Exchange,
    Restock,
    RefundAmount,
    RefundBalance,
    /// Its status changes to the given one after two days.
    PendingRefund(TransactionStatus),
    /// A child transaction with the given status ends it after two days.
    PendingRefundWithChild(TransactionStatus),
}

#[derive(Clone, Debug)]
struct Event {
    operation: Operation,
    item: Item,
    line_index: usize,
    /// The share of the line or balance that it affects.
    percent: i64,
    delay_hours: u64,
    /// The transaction is 3 seconds before its agreement at 0, and 3 seconds after it at 6.
    skew_seconds: u64,
    gateway: &'static str,
}

struct HistoryBuilder {
    history: History,
    /// What is left of each line.
    lines: Vec<Item>,
    /// Sales minus payments, where a pending refund counts as it will end.
    balance: i64,
    paid_amount: i64,
}

impl History {
    /// Returns each time at which the order changed, in ascending order.
    pub fn list_times(&self) -> Vec<Timestamp> {
        let order = &self.shop.order;
        let mut times: Vec<_> = (order.sales.iter().map(|sale| sale.time))
            .chain(order.transactions.iter().map(|transaction| transaction.time))
            .chain(order.fulfilled_at.iter().copied())
            .chain(self.resolutions.iter().map(|(_, time)| *time))
            .collect();
        times.sort();
        times.dedup();
        times
    }

    pub fn read_at(&self, now: Timestamp) -> OrderBuilder {
        let mut order = self.shop.order.clone();
        order.sales.retain(|sale| sale.time <= now);
        order.transactions.retain(|transaction| transaction.time <= now);
        order.fulfilled_at.retain(|time| *time <= now);
        for transaction in &mut order.transactions {
            if self.resolutions.iter().any(|(id, time)| *id == transaction.id && now < *time) {
                transaction.status = TransactionStatus::Pending;
            }
        }
        OrderBuilder { order, now }
    }
}

pub fn generate_history() -> impl Strategy<Value = History> {
    let parameters = (vec(generate_item(), 1..4), 0..10, vec(generate_event(), 1..8));
    parameters.prop_map(|(items, variant, mut events)| {
        let history = History { shop: OrderBuilder::new(), resolutions: Vec::new() };
        let mut builder = HistoryBuilder { history, lines: Vec::new(), balance: 0, paid_amount: 0 };
        builder.add_line(Item(SaleType::Goods, vec![(21, 4999)]));
        items.into_iter().for_each(|item| builder.add_line(item));
        if variant < 3 {
            builder.history.shop.set_payment_terms(30);
            let index = events.len() / 2;
            events[0].operation = Operation::PayPart;
            events[index].operation = Operation::Fulfill;
        } else if variant < 9 {
            events[0] =
                Event { operation: Operation::PayBalance, delay_hours: 0, ..events[0].clone() };
        }
        events.into_iter().for_each(|event| builder.apply_event(event));
        let mut history = builder.history;
        history.shop.advance_days(3);
        history.shop.order.sales.sort_by_key(|sale| sale.time);
        history.shop.order.transactions.sort_by_key(|transaction| transaction.time);
        history
    })
}

fn generate_item() -> impl Strategy<Value = Item> {
    let untaxed_types = vec![SaleType::GiftCard, SaleType::Tip, SaleType::Duty];
    prop_oneof![
        4 => (select(vec![21, 9, 0]), 1..9000_i64).prop_map(|part| Item(SaleType::Goods, vec![part])),
        2 => (select(vec![9, 0]), 100..600_i64, 100..600_i64)
            .prop_map(|(percentage, first, second)| Item(SaleType::Shipping, vec![(21, first), (percentage, second)])),
        1 => (select(untaxed_types), 1..5000_i64).prop_map(|(sale_type, gross)| Item(sale_type, vec![(0, gross)])),
    ]
}

fn generate_event() -> impl Strategy<Value = Event> {
    use Operation::*;
    use TransactionStatus::{Failure, Success};
    let operations = vec![
        PayBalance,
        PayBalance,
        PayPart,
        Fulfill,
        AddItem,
        RemoveItem,
        Discount,
        Return,
        ReturnWithFee,
        Exchange,
        Restock,
        RefundAmount,
        RefundBalance,
        PendingRefund(Success),
        PendingRefund(Success),
        PendingRefund(Failure),
        PendingRefundWithChild(Success),
        PendingRefundWithChild(Failure),
    ];
    let percent = prop_oneof![Just(100), 1..100_i64];
    let skew_seconds = select(vec![0, 3, 3, 6]);
    let gateway = select(vec!["card", "bank", "gift_card"]);
    (select(operations), generate_item(), 0..8_usize, percent, 0..40_u64, skew_seconds, gateway)
        .prop_map(|(operation, item, line_index, percent, delay_hours, skew_seconds, gateway)| {
            Event { operation, item, line_index, percent, delay_hours, skew_seconds, gateway }
        })
}

impl HistoryBuilder {
    fn apply_event(&mut self, event: Event) {
        self.history.shop.advance_seconds(event.delay_hours * 3600 + 10);
        let Event { operation, percent, .. } = event;
        match operation {
            Operation::PayBalance => self.add_payment(&event, self.balance),
            Operation::PayPart => self.add_payment(&event, self.balance * percent / 101),
            Operation::Fulfill => _ = self.history.shop.add_fulfillment(),
            Operation::AddItem => self.add_line(event.item),
            Operation::RemoveItem => _ = self.reverse_line(&event),
            Operation::Discount => {
                self.reverse_line(&event);
                self.history.shop.get_last_sale().action = SaleAction::Update;
                self.settle_balance(&event);
            }
            Operation::Return | Operation::ReturnWithFee | Operation::Exchange => {
                self.reverse_line(&event);
                if operation == Operation::ReturnWithFee {
                    self.add_line(Item(SaleType::Fee, vec![(0, 195)]));
                } else if operation == Operation::Exchange {
                    self.add_line(event.item.clone());
                }
                self.settle_balance(&event);
            }
            Operation::Restock => {
                let gross = self.reverse_line(&event);
                self.add_adjustment(gross);
            }
            Operation::RefundAmount => {
                let amount = self.paid_amount * percent / 400;
                self.add_adjustment(-amount);
                self.add_refund(&event, TransactionStatus::Success, amount);
            }
            Operation::RefundBalance => {
                self.add_refund(&event, TransactionStatus::Success, -self.balance)
            }
            Operation::PendingRefund(status) | Operation::PendingRefundWithChild(status) => {
                self.add_pending_refund(&event, status);
            }
        }
    }

    /// An adjustment offsets the refund while it is pending, and its success reverses that.
    fn add_pending_refund(&mut self, event: &Event, status: TransactionStatus) {
        let amount = self.reverse_line(event).min(self.paid_amount);
        if amount == 0 {
            return;
        }
        self.add_adjustment(amount);
        let has_child = event.operation != Operation::PendingRefund(status);
        self.add_refund(event, if has_child { TransactionStatus::Pending } else { status }, amount);
        let refund_id = self.history.shop.get_last_transaction().id.clone();
        let started_at = self.history.shop.now;
        let resolved_at = self.history.shop.advance_seconds(2 * 86_400 + 5).now;
        if has_child {
            self.add_refund(event, status, amount);
            self.history.shop.get_last_transaction().parent_id = Some(refund_id);
        } else {
            self.history.resolutions.push((refund_id, resolved_at));
        }
        if status == TransactionStatus::Success {
            self.add_adjustment(-amount);
        }
        self.history.shop.now = started_at;
    }

    fn settle_balance(&mut self, event: &Event) {
        self.add_payment(event, self.balance);
        self.add_refund(event, TransactionStatus::Success, -self.balance);
    }

    fn add_payment(&mut self, event: &Event, amount: i64) {
        if amount > 0 {
            self.history.shop.add_gateway_payment(event.gateway, amount);
            self.apply_skew(event);
            self.balance -= amount;
            self.paid_amount += amount;
        }
    }

    fn add_refund(&mut self, event: &Event, status: TransactionStatus, amount: i64) {
        let amount = amount.min(self.paid_amount);
        if amount > 0 {
            self.history.shop.add_refund_with_status(status, amount);
            self.apply_skew(event);
            if status == TransactionStatus::Success {
                self.balance += amount;
                self.paid_amount -= amount;
            }
        }
    }

    fn apply_skew(&mut self, event: &Event) {
        let time = &mut self.history.shop.get_last_transaction().time;
        *time =
            time.saturating_sub(Duration::from_secs(3)) + Duration::from_secs(event.skew_seconds);
    }

    fn add_adjustment(&mut self, gross: i64) {
        self.history.shop.add_adjustment(gross);
        self.balance += gross;
    }

    fn add_line(&mut self, item: Item) {
        self.add_sale(self.lines.len(), &item);
        self.lines.push(item);
    }

    /// Returns the reversed amount.
    fn reverse_line(&mut self, event: &Event) -> i64 {
        let index = event.line_index % self.lines.len();
        let Item(sale_type, parts) = &mut self.lines[index];
        let reverse_part = |(percentage, gross): &mut (i64, i64)| {
            let reversed = *gross * event.percent / 100;
            *gross -= reversed;
            (*percentage, -reversed)
        };
        let reversal = Item(*sale_type, parts.iter_mut().map(reverse_part).collect());
        -self.add_sale(index, &reversal)
    }

    /// Returns the gross amount. Every other line of goods has a SKU with its own account.
    fn add_sale(&mut self, line_index: usize, Item(sale_type, parts): &Item) -> i64 {
        let gross = parts.iter().map(|(_, gross)| gross).sum();
        let taxes: Vec<_> = parts
            .iter()
            .map(|&(percentage, gross)| (percentage, compute_tax(gross, percentage)))
            .collect();
        let prefix =
            if *sale_type == SaleType::Goods && line_index % 2 == 1 { "POT" } else { "ITEM" };
        self.history.shop.add_sale(*sale_type, &format!("{prefix}-{line_index}"), gross, &taxes);
        self.balance += gross;
        gross
    }
}
