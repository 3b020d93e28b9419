//! Splits an order into its booked segments, its new complete segments, and its open entries.

mod lines;
pub mod tax;
mod timeline;

use std::collections::{HashMap, HashSet};

use sluis_core::value::time::Date;

use crate::{
    amount::Amount,
    mapping::SalesMapping,
    order::{Order, Transaction},
    segment::{Entry, Payment, Segment, SegmentKind, get_unpaid_terms_amount},
    segmentation::{
        lines::{LineBuilder, UnsupportedEntry},
        timeline::{Span, SpanEnd, Timeline},
    },
    state::{ActionStatus, Closure, OrderState, StepActions},
};

pub(crate) struct Segmentation<'a> {
    /// All complete segments. The first `booked_count` come from the stored state.
    pub segments: Vec<Segment>,
    pub booked_count: usize,
    /// By index in `segments`.
    pub errors: HashMap<usize, UnsupportedEntry>,
    /// The entries after the last balance point.
    pub open_span: Span<'a>,
    /// The booked entries that differ in the shop, each with its current value if it still exists.
    pub changed_entries: Vec<(Entry, Option<Entry>)>,
}

struct SegmentBuilder<'a> {
    mapping: &'a SalesMapping,
    state: &'a OrderState,
    timeline: Timeline<'a>,
    line_builder: LineBuilder<'a>,
    segments: Vec<Segment>,
    errors: HashMap<usize, UnsupportedEntry>,
}

pub(crate) fn split_order<'a>(
    order: &'a Order,
    mapping: &'a SalesMapping,
    state: &'a OrderState,
    actions: &StepActions,
) -> Segmentation<'a> {
    let closed_entry_ids: HashSet<_> =
        state.decisions.closures.iter().flat_map(|closure| &closure.entry_ids).collect();
    let mut builder = SegmentBuilder {
        mapping,
        state,
        timeline: Timeline::new(order, &closed_entry_ids),
        line_builder: LineBuilder::new(order, mapping),
        segments: Vec::new(),
        errors: HashMap::new(),
    };
    let booked_count = state.count_booked_segments(actions);
    let booked_segments = &state.segments[..booked_count];
    booked_segments.iter().for_each(|segment| builder.add_booked_segment(segment, actions));
    let open_span = builder.add_complete_segments();
    Segmentation {
        segments: builder.segments,
        booked_count,
        errors: builder.errors,
        open_span,
        changed_entries: find_changed_entries(order, booked_segments),
    }
}

impl<'a> SegmentBuilder<'a> {
    /// Only a payment that is still unsent follows the current mapping and decisions.
    fn add_booked_segment(&mut self, stored: &Segment, actions: &StepActions) {
        let get_status = |name: &str| actions.get(name).map(|action| &action.status);
        let mut segment = stored.clone();
        let is_closed_by_hand = |closure: &Closure| {
            closure.is_booked_by_hand
                && stored.entries.iter().any(|entry| closure.entry_ids.contains(&entry.id))
        };
        // A segment also counts as booked if only a later action is final, so its document can still fail.
        segment.is_booked_by_hand |= segment.is_document()
            && match get_status(&segment.get_document_step().1) {
                Some(status) if status.is_final() => *status == ActionStatus::EndedByUser,
                _ => self.state.decisions.closures.iter().any(is_closed_by_hand),
            };
        for payment in &mut segment.payments {
            if !get_status(&stored.get_payment_step_name(payment))
                .is_some_and(ActionStatus::is_final)
            {
                let gateway = self.mapping.gateways.find(&payment.gateway);
                payment.account_id =
                    gateway.map(|gateway| gateway.account_id.clone()).or(payment.account_id.take());
                payment.date = self.move_to_open_period(payment.date);
            }
        }
        self.line_builder.add_booked_lines(&segment.lines);
        self.add_segment(segment);
    }

    /// Returns the span that remains open.
    fn add_complete_segments(&mut self) -> Span<'a> {
        loop {
            let has_unpaid_invoice = get_unpaid_terms_amount(&self.segments).is_positive();
            let span = self.timeline.find_next_span(has_unpaid_invoice);
            let entry_ids: HashSet<_> = span.list_entry_ids().into_iter().collect();
            // An adjustment is no longer needed if the span has become complete since the decision.
            let closure = (self.state.decisions.closures.iter())
                .find(|closure| closure.entry_ids.iter().any(|id| entry_ids.contains(id)))
                .filter(|closure| closure.is_booked_by_hand || span.end.is_none());
            match closure {
                Some(closure) => {
                    let closed_span =
                        Span { end: span.end, ..self.timeline.select_entries(&closure.entry_ids) };
                    let adjustment = match closure.is_booked_by_hand {
                        true => Amount::ZERO,
                        false => -closed_span.get_unpaid_amount(),
                    };
                    self.add_new_segment(&closed_span, adjustment, closure.is_booked_by_hand);
                }
                None if span.end.is_some() => self.add_new_segment(&span, Amount::ZERO, false),
                None => return span,
            }
        }
    }

    fn add_new_segment(&mut self, span: &Span, adjustment: Amount, is_booked_by_hand: bool) {
        let (lines, mut error) = self.line_builder.build_lines(&span.sales, adjustment);
        let payments = span.transactions.iter().map(|transaction| self.create_payment(transaction));
        let mut segment = Segment {
            kind: SegmentKind::Empty,
            document_number: 0,
            is_on_terms: span.end == Some(SpanEnd::Fulfillment),
            is_booked_by_hand,
            date: self.move_to_open_period(self.mapping.time_zone.get_date(span.ended_at)),
            ended_at: span.ended_at,
            entries: span.list_entries(),
            lines,
            payments: payments.collect(),
        };
        let terms_invoice = self.segments.iter().rfind(|segment| segment.is_on_terms);
        if let Some(invoice) = terms_invoice.filter(|_| span.end == Some(SpanEnd::Settlement)) {
            segment.kind = SegmentKind::Settlement;
            segment.document_number = invoice.document_number;
            error = invoice.is_booked_by_hand.then_some(UnsupportedEntry::SettlementWithoutInvoice);
        } else if segment.changes_totals() {
            let is_credit = segment.get_total().is_negative();
            segment.kind = if is_credit { SegmentKind::Credit } else { SegmentKind::Invoice };
            let numbers = self.segments.iter().map(|segment| segment.document_number);
            segment.document_number = numbers.max().unwrap_or(0) + 1;
        }
        let earlier_payments = (self.segments.iter())
            .filter(|earlier| earlier.document_number == segment.document_number)
            .flat_map(|earlier| &earlier.payments);
        let first_number = earlier_payments.map(|payment| payment.number).max().unwrap_or(0) + 1;
        for (number, payment) in (first_number..).zip(&mut segment.payments) {
            payment.number = number;
        }
        if let Some(error) = error.filter(|_| segment.needs_writes()) {
            self.errors.insert(self.segments.len(), error);
        }
        self.add_segment(segment);
    }

    fn add_segment(&mut self, segment: Segment) {
        self.timeline.remove_segment(&segment);
        self.segments.push(segment);
    }

    fn create_payment(&self, transaction: &Transaction) -> Payment {
        let gateway = self.mapping.gateways.find(&transaction.gateway);
        Payment {
            number: 0,
            entry_id: transaction.get_entry_id(),
            date: self.move_to_open_period(self.mapping.time_zone.get_date(transaction.time)),
            gateway: transaction.gateway.clone(),
            account_id: gateway.map(|gateway| gateway.account_id.clone()),
            reference: transaction.reference.clone(),
            amount: transaction.get_signed_amount(),
            shop_amount: transaction.get_signed_shop_amount(),
        }
    }

    fn move_to_open_period(&self, date: Date) -> Date {
        self.state.decisions.first_open_day.map_or(date, |first_open_day| date.max(first_open_day))
    }
}

fn find_changed_entries(order: &Order, booked_segments: &[Segment]) -> Vec<(Entry, Option<Entry>)> {
    let sales = order.sales.iter().map(|sale| sale.to_entry());
    let transactions = order.transactions.iter().map(Transaction::to_entry);
    let mut current_entries: HashMap<_, _> =
        sales.chain(transactions).map(|entry| (entry.id.clone(), entry)).collect();
    (booked_segments.iter().flat_map(|segment| &segment.entries))
        .map(|booked| (booked, current_entries.remove(&booked.id)))
        .filter(|(booked, current)| current.as_ref() != Some(booked))
        .map(|(booked, current)| (booked.clone(), current))
        .collect()
}
