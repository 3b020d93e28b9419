//! Merges the two logs of an order by time, and finds their balance points.

use std::collections::HashSet;

use sluis_core::value::time::Timestamp;

use crate::{
    amount::Amount,
    order::{Order, Sale, Transaction, TransactionStatus},
    segment::{Entry, Segment, SegmentKind},
};

/// The events of an order that belong to no segment yet, by time.
pub(crate) struct Timeline<'a> {
    order: &'a Order,
    events: Vec<(Timestamp, Event<'a>)>,
}

#[derive(Clone, Copy)]
enum Event<'a> {
    Sale(&'a Sale),
    Transaction(&'a Transaction),
    /// The first fulfillment of an order with payment terms.
    Fulfillment,
}

/// The entries from one balance point to the next, or to the end of the logs.
#[derive(Default)]
pub(crate) struct Span<'a> {
    pub sales: Vec<&'a Sale>,
    /// Only those that moved money.
    pub transactions: Vec<&'a Transaction>,
    pub pending_refunds: Vec<&'a Transaction>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    /// `None` while the span is open.
    pub end: Option<SpanEnd>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SpanEnd {
    BalancePoint,
    /// The first fulfillment of an order with payment terms, which is not fully paid.
    Fulfillment,
    /// It has only payments on an earlier invoice with payment terms.
    Settlement,
}

impl<'a> Timeline<'a> {
    /// The refunds in `ignored_entry_ids` do not prevent a balance point while they are pending.
    pub fn new(order: &'a Order, ignored_entry_ids: &HashSet<&String>) -> Self {
        let sales = order.sales.iter().map(|sale| (sale.time, Event::Sale(sale)));
        let transactions = (order.transactions.iter())
            .filter(|transaction| {
                transaction.moves_money()
                    || !ignored_entry_ids.contains(&transaction.get_entry_id())
            })
            .map(|transaction| (transaction.time, Event::Transaction(transaction)));
        let fulfilled_at =
            order.fulfilled_at.iter().min().filter(|_| order.payment_terms.is_some());
        let fulfillment = fulfilled_at.map(|time| (*time, Event::Fulfillment));
        let mut events: Vec<_> = sales.chain(transactions).chain(fulfillment).collect();
        events.sort_by_key(|(time, _)| *time);
        Self { order, events }
    }

    /// Removes the entries of `segment` by id, so that a backdated entry stays. Events that move no
    /// money are removed by time, except for a refund that is still pending.
    pub fn remove_segment(&mut self, segment: &Segment) {
        let entry_ids: HashSet<_> = segment.entries.iter().map(|entry| &entry.id).collect();
        let is_past =
            |time: Timestamp| segment.kind != SegmentKind::Settlement && time <= segment.ended_at;
        self.events.retain(|(time, event)| match event {
            Event::Sale(sale) => !entry_ids.contains(&sale.get_entry_id()),
            Event::Transaction(transaction) if entry_ids.contains(&transaction.get_entry_id()) => {
                false
            }
            Event::Transaction(transaction) => {
                transaction.moves_money()
                    || !is_past(*time)
                    || is_still_pending(self.order, transaction)
            }
            Event::Fulfillment => !segment.is_on_terms && !is_past(*time),
        });
    }

    /// Returns the first complete span, or else the open one, which can be empty. If
    /// `has_unpaid_invoice`, a payment settles that invoice instead of joining the span.
    pub fn find_next_span(&self, has_unpaid_invoice: bool) -> Span<'a> {
        let mut span = Span::default();
        let mut unpaid_amount = Amount::ZERO;
        for group in self.events.chunk_by(|(left, _), (right, _)| left == right) {
            let is_payment = |event: &Event| matches!(event, Event::Transaction(transaction) if transaction.get_signed_amount().is_positive());
            if has_unpaid_invoice && group.iter().any(|(_, event)| is_payment(event)) {
                let payments = group.iter().filter(|(_, event)| is_payment(event));
                return Span { end: Some(SpanEnd::Settlement), ..Span::from_events(payments) };
            }
            unpaid_amount += span.add_events(group);
            let is_fulfillment = group.iter().any(|(_, event)| matches!(event, Event::Fulfillment));
            // A refund that is still pending belongs to this invoice if its status becomes a success.
            let is_undecided = |refund: &&Transaction| is_still_pending(self.order, refund);
            if is_fulfillment
                && unpaid_amount.is_positive()
                && !span.pending_refunds.iter().any(is_undecided)
            {
                return Span { end: Some(SpanEnd::Fulfillment), ..span };
            }
            if unpaid_amount.is_zero() && span.pending_refunds.is_empty() {
                if !span.sales.is_empty() || !span.transactions.is_empty() {
                    return Span { end: Some(SpanEnd::BalancePoint), ..span };
                }
                span = Span::default();
            }
        }
        span
    }

    /// Returns the open span that has exactly those of `entry_ids` that are still in the timeline.
    pub fn select_entries(&self, entry_ids: &[String]) -> Span<'a> {
        let entry_ids: HashSet<_> = entry_ids.iter().collect();
        Span::from_events(self.events.iter().filter(|(_, event)| match event {
            Event::Sale(sale) => entry_ids.contains(&sale.get_entry_id()),
            Event::Transaction(transaction) => entry_ids.contains(&transaction.get_entry_id()),
            Event::Fulfillment => false,
        }))
    }
}

impl<'a> Span<'a> {
    fn from_events<'b>(events: impl Iterator<Item = &'b (Timestamp, Event<'a>)>) -> Self
    where
        'a: 'b,
    {
        let mut span = Self::default();
        span.add_events(&events.copied().collect::<Vec<_>>());
        span
    }

    /// Returns by how much `events` raise the unpaid amount.
    fn add_events(&mut self, events: &[(Timestamp, Event<'a>)]) -> Amount {
        let mut increase = Amount::ZERO;
        let mut ended_ids = Vec::new();
        for &(time, event) in events {
            self.ended_at = time;
            self.started_at.get_or_insert(time);
            match event {
                Event::Sale(sale) => {
                    increase += sale.gross;
                    self.sales.push(sale);
                }
                Event::Transaction(transaction) => {
                    increase += -transaction.get_signed_amount();
                    self.transactions.extend(transaction.moves_money().then_some(transaction));
                    if transaction.is_refund_with_status(TransactionStatus::Pending) {
                        self.pending_refunds.push(transaction);
                    } else if transaction.status != TransactionStatus::Pending {
                        ended_ids.extend(&transaction.parent_id);
                    }
                }
                Event::Fulfillment => {}
            }
        }
        self.pending_refunds.retain(|refund| !ended_ids.contains(&&refund.id));
        increase
    }

    pub fn list_entries(&self) -> Vec<Entry> {
        let sales = self.sales.iter().map(|sale| sale.to_entry());
        sales.chain(self.transactions.iter().map(|transaction| transaction.to_entry())).collect()
    }

    /// Returns the ids of its entries and of its pending refunds.
    pub fn list_entry_ids(&self) -> Vec<String> {
        let transactions = self.transactions.iter().chain(&self.pending_refunds);
        let transaction_ids = transactions.map(|transaction| transaction.get_entry_id());
        self.sales.iter().map(|sale| sale.get_entry_id()).chain(transaction_ids).collect()
    }

    /// Returns its sales minus its transactions.
    pub fn get_unpaid_amount(&self) -> Amount {
        let payments = self.transactions.iter().map(|transaction| transaction.get_signed_amount());
        self.sales.iter().map(|sale| sale.gross).sum::<Amount>() - payments.sum()
    }
}

fn is_still_pending(order: &Order, refund: &Transaction) -> bool {
    let is_result = |child: &Transaction| {
        child.parent_id.as_ref() == Some(&refund.id) && child.status != TransactionStatus::Pending
    };
    refund.is_refund_with_status(TransactionStatus::Pending)
        && !order.transactions.iter().any(is_result)
}
