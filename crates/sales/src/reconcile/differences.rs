//! Finds what differs between the sides of one document, and its cause.

use std::collections::BTreeMap;

use sluis_core::{
    reconcile::{Cause, FindingStatus, MatchKind},
    value::{comparison::Comparison, time::Date},
};

use super::{OrderSides, sides::DocumentSides};
use crate::{
    document::{Document, Measure, Totals},
    mapping::SalesMapping,
    segment::sum_by_key,
    state::OrderState,
};

pub(super) struct Difference {
    pub found: MatchKind,
    pub cause: Cause,
    pub standing: FindingStatus,
    pub note: String,
    pub date: Option<Date>,
    pub target_id: Option<String>,
    pub values: Vec<Comparison>,
}

/// A property of a document that is compared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Property {
    Date,
    Currency,
    State,
    Total(Measure),
    PaymentsOn(Date),
}

impl DocumentSides<'_> {
    /// Returns `None` if the shop and the accounting system agree, or neither has an entry in the
    /// period.
    /// `is_change_accepted` is whether a reviewer has accepted the shop's current changes to booked
    /// entries.
    pub(super) fn classify(
        &self,
        sides: OrderSides,
        state: &OrderState,
        is_change_accepted: bool,
    ) -> Option<Difference> {
        let source = self.source.as_ref();
        let date = source
            .into_iter()
            .chain(self.target)
            .find(|document| sides.is_in_period(document))?
            .date;
        let differing = list_differing_properties(source, self.target);
        if differing.is_empty() {
            return None;
        }
        let found = match (source, self.target) {
            (Some(_), Some(_)) => MatchKind::Different,
            (Some(_), None) => MatchKind::SourceOnly,
            (None, _) => MatchKind::TargetOnly,
        };
        let (cause, standing, explanation) = self.find_cause(sides, state, is_change_accepted);
        let values = (differing.into_iter().filter(|(property, _)| {
            found == MatchKind::Different || *property == Property::Total(Measure::Amount)
        }))
        .map(|(property, [expected, actual])| Comparison {
            field: format!("{} {}", self.reference, property.format_label(sides.mapping)),
            expected,
            actual,
            is_match: false,
        });
        Some(Difference {
            found,
            cause,
            standing,
            note: format!("{} {explanation}", self.reference),
            date,
            target_id: self.target.map(|target| target.id.clone()),
            values: values.collect(),
        })
    }

    fn find_cause(
        &self,
        sides: OrderSides,
        state: &OrderState,
        is_change_accepted: bool,
    ) -> (Cause, FindingStatus, String) {
        let edit = self.find_edit().filter(|_| !self.is_in_progress);
        match (edit, &state.problem) {
            (Some(Cause::Deleted), _) => (
                Cause::Deleted,
                FindingStatus::Unresolved,
                "was booked, but the accounting system no longer has it".into(),
            ),
            (Some(cause), _) => (
                cause,
                FindingStatus::Unresolved,
                "was changed in the accounting system after it was booked".into(),
            ),
            _ if self.is_in_progress => {
                (Cause::UnderWay, FindingStatus::Open, "is being booked".into())
            }
            _ if sides.order.is_none() => (
                Cause::Unexplained,
                FindingStatus::Unresolved,
                "is booked, but the shop does not show the order".into(),
            ),
            (_, Some(problem))
                if self.is_unplanned
                    || problem.cause == crate::state::Cause::BookedEntryChanged =>
            {
                (
                    Cause::NeedsReview,
                    FindingStatus::Open,
                    format!("needs review: {}", problem.cause),
                )
            }
            _ if self.is_unplanned && sides.is_delivery_pending => {
                (Cause::UnderWay, FindingStatus::Open, "has not been planned yet".into())
            }
            _ if self.is_unplanned && sides.state.is_some() => (
                Cause::MissingWebhook,
                FindingStatus::Open,
                "has not been planned yet; the order is read again".into(),
            ),
            _ if self.is_unplanned => (
                Cause::MissingWebhook,
                FindingStatus::Unresolved,
                "is of an order that never came in; a backfill books it".into(),
            ),
            _ if self.is_by_hand => {
                (Cause::BookedByHand, FindingStatus::Accepted, "is booked by hand".into())
            }
            _ if !is_change_accepted => (
                Cause::LateChange,
                FindingStatus::Unresolved,
                "has changed in the shop since it was booked".into(),
            ),
            _ => (
                Cause::LateChange,
                FindingStatus::Accepted,
                "has changed in the shop, which a reviewer accepted".into(),
            ),
        }
    }

    /// Compares the accounting system with what sluis wrote there.
    fn find_edit(&self) -> Option<Cause> {
        let ledger = self.ledger.as_ref()?;
        let Some(target) = self.target else { return Some(Cause::Deleted) };
        let mut differing = list_differing_properties(Some(ledger), Some(target));
        if self.is_by_hand || self.is_unplanned {
            // The sending and the payments are not, or not yet, the work of sluis.
            differing.retain(|property, _| {
                !matches!(
                    property,
                    Property::State
                        | Property::PaymentsOn(_)
                        | Property::Total(Measure::Gateway(_))
                )
            });
        }
        let is_account = |property: &Property| {
            matches!(property, Property::Total(Measure::Account(_) | Measure::Gateway(_)))
        };
        if differing.is_empty() {
            None
        } else if differing.contains_key(&Property::Date) {
            Some(Cause::Redated)
        } else if differing.keys().all(is_account) {
            Some(Cause::Reaccounted)
        } else {
            Some(Cause::Edited)
        }
    }
}

/// For a document that has the order's reference, but that none of its actions created.
pub(super) fn classify_extra_document(
    sides: OrderSides,
    target: &Document,
    documents: &[DocumentSides],
) -> Difference {
    let mut unmatched = documents.iter().filter(|document| document.target.is_none());
    // A segment that was closed by hand is unbalanced, so its document has one of two amounts.
    let has_total = |source: &Document| {
        target.total == source.total
            || target.total == source.payments.iter().map(|payment| payment.amount).sum()
    };
    let (found, cause, standing, explanation) = if unmatched
        .clone()
        .any(|document| document.may_exist)
    {
        (
            MatchKind::TargetOnly,
            Cause::UnderWay,
            FindingStatus::Open,
            "may be a write that is not verified yet",
        )
    } else if unmatched
        .any(|document| document.is_by_hand && document.source.as_ref().is_some_and(has_total))
    {
        (MatchKind::TargetOnly, Cause::BookedByHand, FindingStatus::Accepted, "is booked by hand")
    } else if sides.order.is_none() && sides.state.is_none() {
        (
            MatchKind::TargetOnly,
            Cause::Unexplained,
            FindingStatus::Unresolved,
            "has the reference of an order that sluis does not know",
        )
    } else {
        (
            MatchKind::Duplicate,
            Cause::Duplicated,
            FindingStatus::Unresolved,
            "has this order's reference, but sluis did not create it",
        )
    };
    let name = format!("document {}", target.number.as_ref().unwrap_or(&target.id));
    Difference {
        found,
        cause,
        standing,
        note: format!("{name} {explanation}"),
        date: target.date,
        target_id: Some(target.id.clone()),
        values: vec![Comparison {
            field: format!("{name} amount"),
            expected: None,
            actual: Some(target.total.to_string()),
            is_match: false,
        }],
    }
}

/// Returns the expected and the actual value of each property that differs.
fn list_differing_properties(
    expected: Option<&Document>,
    actual: Option<&Document>,
) -> BTreeMap<Property, [Option<String>; 2]> {
    let mut values = BTreeMap::<_, [Option<String>; 2]>::new();
    for (side, document) in [expected, actual].into_iter().enumerate() {
        for (property, value) in document.map(list_properties).unwrap_or_default() {
            values.entry(property).or_default()[side] = Some(value);
        }
    }
    values.retain(|_, [expected, actual]| expected != actual);
    values
}

fn list_properties(document: &Document) -> Vec<(Property, String)> {
    let header = [
        (Property::Date, document.date.map_or("none".into(), |date| date.to_string())),
        (Property::Currency, document.currency.clone()),
        (Property::State, if document.is_draft { "draft" } else { "final" }.into()),
    ];
    let totals = (Totals::from_documents([document]).0.into_iter())
        .filter(|((_, measure), amount)| *measure != Measure::Count && !amount.is_zero())
        .map(|((_, measure), amount)| (Property::Total(measure), amount.to_string()));
    let payments =
        sum_by_key(document.payments.iter().map(|payment| (payment.date, payment.amount)));
    let payments =
        payments.into_iter().map(|(date, amount)| (Property::PaymentsOn(date), amount.to_string()));
    header.into_iter().chain(totals).chain(payments).collect()
}

impl Property {
    fn format_label(&self, mapping: &SalesMapping) -> String {
        match self {
            Self::Date => "date".into(),
            Self::Currency => "currency".into(),
            Self::State => "state".into(),
            Self::Total(measure) => measure.format_label(mapping),
            Self::PaymentsOn(date) => format!("payments on {date}"),
        }
    }
}
