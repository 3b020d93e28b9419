//! Each document of an order as the shop, the ledger and the accounting system have it.

use std::collections::BTreeSet;

use super::OrderSides;
use crate::{
    amount::Amount,
    document::Document,
    plan::payload::format_document_reference,
    segment::{Entry, Payment, Segment},
    segmentation::Segmentation,
    state::{ActionStatus, OrderState, StepActions, StepKind},
};

pub(super) struct DocumentSides<'a> {
    pub reference: String,
    /// What the shop's current entries give.
    pub source: Option<Document>,
    /// What the verified actions wrote.
    pub ledger: Option<Document>,
    pub target: Option<&'a Document>,
    /// An action of it is open, or has changed since the reconciliation started.
    pub is_in_progress: bool,
    /// The write that creates it has been sent, and its id may be unknown.
    pub may_exist: bool,
    /// It, or a payment on it, has no action.
    pub is_unplanned: bool,
    /// A reviewer booked it, or one of its steps, manually.
    pub is_by_hand: bool,
}

/// Returns the ids of the documents that the order's actions have created.
pub fn list_target_ids<'a>(state: &OrderState, actions: &'a StepActions) -> Vec<&'a String> {
    let documents = state
        .steps
        .iter()
        .filter(|(_, step)| matches!(step.kind, StepKind::Invoice | StepKind::Credit));
    documents.filter_map(|(name, _)| actions.get(name)?.target_id.as_ref()).collect()
}

pub(super) fn list_document_sides<'a>(
    sides: OrderSides<'a>,
    state: &OrderState,
    segmentation: Option<&Segmentation>,
) -> Vec<DocumentSides<'a>> {
    let shop_segments = segmentation.map(apply_changed_entries).unwrap_or_default();
    let all_segments = shop_segments.iter().chain(&state.segments);
    let numbers: BTreeSet<_> = all_segments
        .filter(|segment| segment.is_document())
        .map(|segment| segment.document_number)
        .collect();
    let select_parts = |segments: &[Segment], number| -> Vec<Segment> {
        segments.iter().filter(|segment| segment.document_number == number).cloned().collect()
    };
    (numbers.into_iter())
        .map(|number| {
            let parts =
                [select_parts(&shop_segments, number), select_parts(&state.segments, number)];
            create_document_sides(sides, state, number, &parts)
        })
        .collect()
}

/// The parts of a document are its own segment, followed by its settlements.
fn create_document_sides<'a>(
    sides: OrderSides<'a>,
    state: &OrderState,
    number: u32,
    [shop_parts, ledger_parts]: &[Vec<Segment>; 2],
) -> DocumentSides<'a> {
    let get_status = |name: &String| sides.actions.get(name).map(|action| &action.status);
    let is_verified = |name: &String| get_status(name) == Some(&ActionStatus::Verified);
    let source = shop_parts.first().zip(sides.order).map(|(segment, order)| {
        Document::from_segment(
            segment,
            &order.currency,
            shop_parts.iter().flat_map(|part| &part.payments),
        )
    });
    let ledger = ledger_parts
        .first()
        .filter(|segment| is_verified(&segment.get_document_step().1))
        .map(|segment| {
            let is_written =
                |payment: &&Payment| is_verified(&segment.get_payment_step_name(payment));
            let payments = ledger_parts.iter().flat_map(|part| &part.payments).filter(is_written);
            Document::from_segment(segment, &state.currency, payments)
        });
    let document_action =
        ledger_parts.first().and_then(|segment| sides.actions.get(&segment.get_document_step().1));
    let target_id = document_action.and_then(|action| action.target_id.as_ref());

    let parts = || shop_parts.iter().chain(ledger_parts);
    let (skipped_steps, steps): (Vec<_>, Vec<_>) = (parts().filter(|part| part.needs_writes()))
        .flat_map(Segment::list_step_names)
        .partition(|name| {
            state.decisions.skipped_steps.contains(name)
                || get_status(name) == Some(&ActionStatus::EndedByUser)
        });
    let is_changing = |name: &String| {
        sides.actions.get(name).is_some_and(|action| {
            matches!(
                action.status,
                ActionStatus::Unsent | ActionStatus::Sent | ActionStatus::Failed(_)
            ) || action.updated_at >= sides.started_at
        })
    };
    DocumentSides {
        reference: format_document_reference(sides.reference, number),
        source,
        ledger,
        target: sides.targets.iter().find(|target| Some(&target.id) == target_id),
        may_exist: document_action.is_some_and(|action| action.status == ActionStatus::Sent),
        is_in_progress: steps.iter().any(is_changing),
        is_unplanned: !parts().any(|part| part.is_document() && part.is_booked_by_hand)
            && steps
                .iter()
                .any(|name| matches!(get_status(name), None | Some(ActionStatus::Withdrawn))),
        is_by_hand: !skipped_steps.is_empty() || parts().any(|part| part.is_booked_by_hand),
    }
}

/// Returns the complete segments, with the amounts that the shop now has for the booked entries.
fn apply_changed_entries(segmentation: &Segmentation) -> Vec<Segment> {
    let mut segments = segmentation.segments.clone();
    for (booked, current) in &segmentation.changed_entries {
        let change = current.as_ref().map_or(Amount::ZERO, |entry| entry.amount) - booked.amount;
        let has_entry = |segment: &&mut Segment| {
            segment.entries.iter().any(|Entry { id, .. }| *id == booked.id)
        };
        let Some(Segment { lines, payments, .. }) = segments.iter_mut().find(has_entry) else {
            continue;
        };
        if let Some(payment) = payments.iter_mut().find(|payment| payment.entry_id == booked.id) {
            payment.amount += change;
        } else {
            // An untaxed adjustment has no line of its own, so its change goes to the first.
            let index = lines.iter().position(|line| line.get_entry_id() == Some(&booked.id));
            lines.get_mut(index.unwrap_or(0)).into_iter().for_each(|line| line.gross += change);
        }
    }
    segments
}
