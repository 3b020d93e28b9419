//! What the plan of an order that has no stored state would book.

use sluis_core::value::time::Date;

pub use crate::plan::payload::PayloadLine;
use crate::{
    amount::Amount,
    document::{Document, Measure, Totals, get_tax_rate_id},
    plan::{
        OrderContext, PlanFacts,
        contact::Contact,
        payload::{format_document_reference, list_payload_lines},
        plan_order,
    },
    segment::{Segment, SegmentKind, sum_by_key},
    state::Cause,
};

#[derive(Debug)]
pub struct OrderPreview {
    pub business_key: String,
    pub number: String,
    pub contact: String,
    pub currency: String,
    pub documents: Vec<DocumentPreview>,
    /// Why it would need review.
    pub problem: Option<ProblemPreview>,
    pub totals: Totals,
}

#[derive(Debug)]
pub struct DocumentPreview {
    pub kind: SegmentKind,
    pub reference: String,
    pub date: Date,
    pub total: Amount,
    pub lines: Vec<PayloadLine>,
    pub payments: Vec<PaymentPreview>,
}

#[derive(Debug)]
pub struct PaymentPreview {
    pub date: Date,
    pub gateway: String,
    pub account_id: Option<String>,
    pub reference: String,
    pub amount: Amount,
}

#[derive(Debug)]
pub struct ProblemPreview {
    pub cause: Cause,
    pub amount: Amount,
    pub note: String,
}

pub fn preview_order(context: OrderContext, facts: &PlanFacts) -> OrderPreview {
    let OrderContext { order, mapping, .. } = context;
    let state = plan_order(context, facts).state;
    let mut totals = Totals::default();
    let mut documents = Vec::new();
    for segment in state.segments.iter().filter(|segment| segment.is_document()) {
        let parts =
            state.segments.iter().filter(|part| part.document_number == segment.document_number);
        let payments = parts.flat_map(|part| &part.payments);
        totals.merge(Totals::from_documents([&Document::from_segment(
            segment,
            &order.currency,
            payments.clone(),
        )]));
        add_taxes(&mut totals, segment, &order.currency);
        let payments = payments.cloned().map(|payment| PaymentPreview {
            date: payment.date,
            gateway: payment.gateway,
            account_id: payment.account_id,
            reference: payment.reference,
            amount: payment.amount,
        });
        documents.push(DocumentPreview {
            kind: segment.kind,
            reference: format_document_reference(context.reference, segment.document_number),
            date: segment.date,
            total: segment.get_total(),
            lines: list_payload_lines(order, mapping, segment),
            payments: payments.collect(),
        });
    }
    OrderPreview {
        business_key: context.business_key.into(),
        number: order.number.clone(),
        contact: Contact::from_order(order, mapping).get_name(),
        currency: order.currency.clone(),
        documents,
        problem: (state.problem).map(|problem| ProblemPreview {
            cause: problem.cause,
            amount: problem.amount,
            note: problem.note,
        }),
        totals,
    }
}

/// Rounds the tax once for each rate of the document.
fn add_taxes(totals: &mut Totals, segment: &Segment, currency: &str) {
    let amounts = (segment.lines.iter()).map(|line| {
        ((get_tax_rate_id(&line.bucket), line.bucket.tax_key.get_percentage()), line.gross)
    });
    for ((tax_rate_id, percentage), gross) in sum_by_key(amounts) {
        let tax = percentage.compute_tax(gross).round_to(Amount::get_minor_unit(currency));
        totals.add(currency, Measure::Tax(tax_rate_id), tax);
    }
}
