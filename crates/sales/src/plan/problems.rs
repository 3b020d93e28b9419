//! The reasons why an order needs review.

use serde_json::{Value, json};
use sluis_core::value::time::{Date, Timestamp};

use crate::{
    amount::Amount,
    hash::hash_json,
    mapping::SalesMapping,
    order::{Order, Transaction, TransactionStatus},
    segment::{Entry, Segment, get_unpaid_terms_amount},
    segmentation::Segmentation,
    state::{Cause, Problem, Remedy},
};

/// The number of entries that a note names.
const MAX_NAMED_ENTRIES: usize = 5;

impl Problem {
    /// `facts` are what a decision about it rests on.
    pub(crate) fn new(
        cause: Cause,
        facts: Value,
        amount: Amount,
        remedy: Remedy,
        note: String,
    ) -> Self {
        Self { cause, note, amount, fingerprint: hash_json(&json!([cause, facts])), remedy }
    }
}

/// For an order that was booked elsewhere up to `start`.
pub(crate) fn find_entries_after_start(order: &Order, start: Timestamp) -> Option<Problem> {
    let sales = order.sales.iter().map(|sale| sale.to_entry());
    let transactions = order.transactions.iter().filter(|transaction| transaction.moves_money());
    let entries: Vec<_> = sales
        .chain(transactions.clone().map(Transaction::to_entry))
        .filter(|entry| entry.time >= start)
        .collect();
    let later_transactions = transactions.filter(|transaction| transaction.time >= start);
    let amount = later_transactions.map(Transaction::get_signed_amount).sum();
    let note = format!(
        "the order was booked outside `[sales]` up to {start}, and has a payment, refund or edit after that, which moved {amount}; book that manually"
    );
    let entry_ids = entries.iter().map(|entry| entry.id.as_str()).collect();
    (!entries.is_empty())
        .then(|| Problem::new(Cause::OrderBeforeStart, entry_ids, amount, Remedy::Accept, note))
}

pub(crate) fn report_changed_entries(changes: &[(Entry, Option<Entry>)]) -> Option<Problem> {
    let describe =
        |entry: &Entry| format!("{} ({}) at {}", entry.amount, entry.attributes, entry.time);
    let descriptions: Vec<_> = (changes.iter().take(MAX_NAMED_ENTRIES))
        .map(|(booked, current)| {
            let current = current.as_ref().map_or("removed".into(), describe);
            format!("{} was booked as {}, and is now {current}", booked.id, describe(booked))
        })
        .collect();
    let get_difference = |(booked, current): &(Entry, Option<Entry>)| {
        current.as_ref().map_or(Amount::ZERO, |entry| entry.amount) - booked.amount
    };
    let amount = changes.iter().map(get_difference).max_by_key(|difference| difference.abs())?;
    let note = format!(
        "{}. Correct the documents manually; later segments wait until this is accepted",
        descriptions.join("; ")
    );
    Some(Problem::new(Cause::BookedEntryChanged, json!(changes), amount, Remedy::Accept, note))
}

pub(crate) fn find_unmapped_values(segment: &Segment, mapping: &SalesMapping) -> Option<Problem> {
    let values = segment.list_unmapped_values();
    let names: Vec<_> = values.iter().map(ToString::to_string).collect();
    let lines: Vec<_> = values.iter().map(|value| mapping.format_missing_line(value)).collect();
    let note = format!(
        "there is no mapping for {}. Add {}, and reload",
        names.join(", "),
        lines.join(" and ")
    );
    let remedy = Remedy::AddMappings(lines);
    (!values.is_empty())
        .then(|| Problem::new(Cause::UnmappedValue, Value::Null, segment.get_total(), remedy, note))
}

/// Returns a problem if `date` is on or before `locked_until`.
pub(crate) fn find_locked_date(
    date: Date,
    locked_until: Option<Date>,
    amount: Amount,
) -> Option<Problem> {
    let locked_until = locked_until.filter(|locked_until| date <= *locked_until)?;
    let first_open_day = locked_until.tomorrow().ok()?;
    let note = format!(
        "the date {date} is in a period that is locked up to and including {locked_until}. A release books it on {first_open_day}"
    );
    Some(Problem::new(
        Cause::PeriodLocked,
        json!(first_open_day),
        amount,
        Remedy::Redate(first_open_day),
        note,
    ))
}

/// A failed refund counts until later successful refunds cover its amount.
pub(crate) fn find_failed_refunds(order: &Order) -> Option<Problem> {
    let mut later_refund_total = Amount::ZERO;
    let mut failed_refunds = Vec::new();
    for transaction in order.transactions.iter().rev() {
        if transaction.is_refund_with_status(TransactionStatus::Success) {
            later_refund_total += transaction.amount.abs();
        } else if transaction.is_refund_with_status(TransactionStatus::Failure)
            && transaction.amount.abs() > later_refund_total
        {
            failed_refunds.push(transaction);
        }
    }
    let refund = failed_refunds.first()?;
    let note = format!(
        "the refund {} of {} through {} failed, so the customer does not have the money",
        refund.reference,
        refund.amount.abs(),
        refund.gateway
    );
    let ids = failed_refunds.iter().map(|refund| refund.id.as_str()).collect();
    Some(Problem::new(Cause::RefundFailed, ids, refund.amount.abs(), Remedy::Accept, note))
}

pub(crate) fn find_lost_disputes(order: &Order) -> Option<Problem> {
    let note =
        "a dispute was lost. The shop's logs do not contain the chargeback, so book it manually";
    (!order.lost_dispute_ids.is_empty()).then(|| {
        let ids = json!(order.lost_dispute_ids);
        Problem::new(Cause::DisputeLost, ids, order.get_total(), Remedy::Accept, note.into())
    })
}

/// Returns the problem of an order that is paid or shipped and is not at a balance point, and the
/// time from which it needs review.
pub(crate) fn find_imbalance(
    order: &Order,
    mapping: &SalesMapping,
    Segmentation { segments, open_span, .. }: &Segmentation,
) -> Option<(Problem, Timestamp)> {
    let unpaid_terms_amount = get_unpaid_terms_amount(segments);
    let entry_ids = open_span.list_entry_ids();
    if !order.is_paid_or_shipped() || (entry_ids.is_empty() && unpaid_terms_amount.is_zero()) {
        return None;
    }
    let terms_invoice =
        segments.iter().find(|segment| segment.is_on_terms && !unpaid_terms_amount.is_zero());
    let due_at = order.payment_terms.as_ref().and_then(|terms| terms.due_at);
    let since = due_at.or(terms_invoice.map(|invoice| invoice.ended_at)).or(open_span.started_at)?;
    let amount = unpaid_terms_amount + open_span.get_unpaid_amount();
    let detail = match amount {
        amount if amount.is_positive() => {
            format!("the customer has paid {amount} less than the sales")
        }
        amount if amount.is_negative() => {
            format!("the customer has paid {} more than the sales", -amount)
        }
        _ if !open_span.pending_refunds.is_empty() => "a refund is pending".into(),
        _ => "the payments on its invoice with payment terms differ from that invoice".into(),
    };
    let note = format!("the order has been unbalanced since {since}: {detail}");
    let problem = Problem::new(
        Cause::OrderUnbalanced,
        json!([entry_ids, amount]),
        amount,
        Remedy::Accept,
        note,
    );
    Some((problem, since + mapping.max_unbalanced_age))
}
