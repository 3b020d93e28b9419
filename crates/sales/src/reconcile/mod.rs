//! Compares one order in the shop, the ledger and the accounting system.
//!
//! A document counts in the period of its date, with all its payments.

mod differences;
mod remarks;
mod report;
mod sides;

use std::ops::RangeInclusive;

use sluis_core::{
    reconcile::{Cause, Finding, FindingAmount, FindingStatus, MatchKind},
    value::time::{Date, Timestamp},
};

use self::{
    differences::{Difference, classify_extra_document},
    sides::list_document_sides,
};
pub use self::{report::add_to_report, sides::list_target_ids};
use crate::{
    document::{Document, Totals},
    mapping::SalesMapping,
    order::Order,
    plan::{OrderContext, problems::report_changed_entries},
    segmentation::split_order,
    state::{OrderState, StepActions},
};

/// What each of the three systems has of one order.
#[derive(Clone, Copy)]
pub struct OrderSides<'a> {
    pub mapping: &'a SalesMapping,
    pub business_key: &'a str,
    /// The reference of its first document.
    pub reference: &'a str,
    /// `None` if the shop does not show it.
    pub order: Option<&'a Order>,
    /// `None` if the ledger has never received it.
    pub state: Option<&'a OrderState>,
    pub actions: &'a StepActions,
    pub booked_elsewhere_at: Option<Timestamp>,
    /// The documents that its actions created, and those with its reference.
    pub targets: &'a [Document],
    pub period: &'a RangeInclusive<Date>,
    /// When the first side was read. An action that changed later may not show in `targets`.
    pub started_at: Timestamp,
    /// A delivery of it is being processed, or a sweep or backfill has yet to list it.
    pub is_delivery_pending: bool,
}

#[derive(Debug, Default)]
pub struct OrderComparison {
    pub source: Totals,
    pub ledger: Totals,
    pub target: Totals,
    pub difference: Option<Finding>,
    /// Amounts that are listed beside the differences.
    pub remarks: Vec<Finding>,
    /// The shop has segments that the ledger has not planned.
    pub needs_recheck: bool,
}

pub fn compare_order(sides: OrderSides) -> OrderComparison {
    let empty_state = OrderState::default();
    let state = sides.state.unwrap_or(&empty_state);
    let OrderSides { mapping, business_key, reference, actions, booked_elsewhere_at, .. } = sides;
    let context = (sides.order).map(|order| OrderContext {
        mapping,
        order,
        business_key,
        reference,
        state,
        actions,
        booked_elsewhere_at,
    });
    if context.is_some_and(|context| {
        context.order.is_test || context.get_external_booking_end().is_some()
    }) {
        return OrderComparison::default();
    }
    let segmentation = sides.order.map(|order| split_order(order, mapping, state, actions));
    let documents = list_document_sides(sides, state, segmentation.as_ref());
    let is_extra = |target: &&Document| {
        sides.is_in_period(target)
            && documents
                .iter()
                .all(|document| document.target.is_none_or(|own| own.id != target.id))
    };
    let extra_documents = sides.targets.iter().filter(is_extra);
    let is_change_accepted = (segmentation.as_ref())
        .and_then(|segmentation| report_changed_entries(&segmentation.changed_entries))
        .is_some_and(|problem| state.decisions.accepted_problems.contains(&problem.fingerprint));
    let differences: Vec<_> = (documents
        .iter()
        .filter_map(|document| document.classify(sides, state, is_change_accepted)))
    .chain(extra_documents.map(|target| classify_extra_document(sides, target, &documents)))
    .collect();

    let sum_in_period = |documents: &mut dyn Iterator<Item = &Document>| {
        Totals::from_documents(documents.filter(|document| sides.is_in_period(document)))
    };
    let mut comparison = OrderComparison {
        source: sum_in_period(
            &mut documents.iter().filter_map(|document| document.source.as_ref()),
        ),
        ledger: sum_in_period(
            &mut documents.iter().filter_map(|document| document.ledger.as_ref()),
        ),
        target: sum_in_period(&mut sides.targets.iter()),
        difference: None,
        remarks: (sides.order.zip(segmentation.as_ref()))
            .map(|(order, segmentation)| {
                remarks::list_remarks(sides, order, segmentation, &documents)
            })
            .unwrap_or_default(),
        needs_recheck: sides.state.is_some()
            && differences.iter().any(|difference| difference.cause == Cause::MissingWebhook),
    };
    comparison.difference =
        sides.merge_differences(differences, comparison.target.subtract(&comparison.source));
    comparison
}

impl OrderSides<'_> {
    fn is_in_period(&self, document: &Document) -> bool {
        document.date.is_some_and(|date| self.period.contains(&date))
    }

    /// The most serious of `differences` gives the finding its cause and standing.
    fn merge_differences(
        &self,
        mut differences: Vec<Difference>,
        amounts: Totals,
    ) -> Option<Finding> {
        differences.sort_by_key(|difference| difference.standing);
        let Difference { found, cause, standing, date, .. } = *differences.first()?;
        let notes: Vec<_> = differences.iter().map(|difference| difference.note.as_str()).collect();
        let amounts = amounts.0.into_iter().map(|((currency, measure), amount)| FindingAmount {
            measure: measure.format_label(self.mapping),
            currency,
            amount: amount.to_decimal(),
        });
        Some(Finding {
            note: notes.join("; "),
            time: date.map(|date| self.mapping.time_zone.get_days_window(date, date).from),
            target_ids: differences
                .iter()
                .filter_map(|difference| difference.target_id.clone())
                .collect(),
            values: differences.into_iter().flat_map(|difference| difference.values).collect(),
            amounts: amounts.collect(),
            ..create_finding(self.business_key.into(), found, cause, standing)
        })
    }
}

/// Returns a finding without details.
pub fn create_finding(
    key: String,
    found: MatchKind,
    cause: Cause,
    standing: FindingStatus,
) -> Finding {
    let (note, time, state, target_ids, values, accepted, amounts) = Default::default();
    Finding {
        key,
        match_kind: found,
        cause,
        status: standing,
        note,
        time,
        state,
        target_ids,
        values,
        acceptance: accepted,
        amounts,
    }
}
