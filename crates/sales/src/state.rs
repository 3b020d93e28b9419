//! What is stored of an order between two plans, and the decisions that change it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sluis_core::{
    named_enum,
    review::DecisionKind,
    value::{
        id::ActionId,
        time::{Date, Timestamp},
    },
};

use crate::{
    amount::Amount,
    hash::hash_json,
    segment::{Payment, Segment, SegmentKind},
};

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OrderState {
    pub currency: String,
    /// The segments that are booked, followed by those whose actions are offered but unsent.
    pub segments: Vec<Segment>,
    /// The latest action of each step, by step name.
    pub steps: BTreeMap<String, Step>,
    pub decisions: Decisions,
    /// The entry ids of the payments that their provider confirmed or a reviewer released.
    pub confirmed_entry_ids: BTreeSet<String>,
    /// When a backfill last read the order. Segments up to then get no e-mail.
    pub backfilled_at: Option<Timestamp>,
    pub problem: Option<Problem>,
    /// The unfinished segment or entries that a reviewer can close to unblock later segments.
    pub open_work: Option<OpenWork>,
}

named_enum! {
    #[derive(strum::VariantArray)]
    pub enum StepKind { Contact, Invoice, Credit, Send, Payment }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub kind: StepKind,
    pub business_key: String,
    /// Counts the actions of this step from 1. A changed plan replaces an unsent action.
    pub attempt: u32,
    /// Of the payload and the predecessors. Empty forces the next attempt.
    pub plan_hash: String,
    /// Why the action failed. It is not offered again while `plan_hash` stays the same.
    pub error: Option<String>,
}

/// The action of each step as stored in the ledger, by step name.
pub type StepActions = BTreeMap<String, StepAction>;

#[derive(Clone, Debug)]
pub struct StepAction {
    pub id: ActionId,
    pub operation: String,
    pub status: ActionStatus,
    pub target_id: Option<String>,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ActionStatus {
    /// Open, and certainly without effect so far.
    Unsent,
    /// The object may exist at the provider, or a reviewer has corrected the action.
    Sent,
    Verified,
    /// Rejected or failed, with the cause.
    Failed(String),
    /// Closed without effect by an earlier plan.
    Withdrawn,
    /// Cancelled, rejected or booked by hand.
    EndedByUser,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decisions {
    pub count: u32,
    pub last_decided_at: Option<Timestamp>,
    pub closures: Vec<Closure>,
    /// The names of the steps that a reviewer completed manually.
    pub skipped_steps: BTreeSet<String>,
    /// The fingerprints of the problems that a reviewer has accepted.
    pub accepted_problems: BTreeSet<String>,
    /// No unsent document or payment is dated before this.
    pub first_open_day: Option<Date>,
}

/// A segment that a reviewer has closed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Closure {
    pub entry_ids: Vec<String>,
    /// Otherwise its unpaid amount becomes an adjustment.
    pub is_booked_by_hand: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OpenWork {
    /// The first segment that is not booked. `adjustment` is what would balance it, if that is possible.
    Segment { entry_ids: Vec<String>, adjustment: Option<Amount> },
    /// A step of a document that exists already.
    Step { name: String },
}

/// Why an order needs review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Problem {
    pub cause: Cause,
    pub note: String,
    pub amount: Amount,
    /// Changes with the facts that a decision rests on.
    pub fingerprint: String,
    pub remedy: Remedy,
}

named_enum! {
    /// In the order of priority, since an order has one review item.
    pub enum Cause {
        OrderBeforeStart,
        BookedEntryChanged,
        UnsupportedEntry,
        UnmappedValue,
        PaymentNotConfirmed,
        PeriodLocked,
        WriteFailed,
        RefundFailed,
        DisputeLost,
        OrderUnbalanced,
    }
}

/// What resolves a problem, apart from a change in the shop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Remedy {
    /// A reviewer resolves the problem outside sluis, and accepts it.
    Accept,
    /// A reviewer retries, or closes the open work.
    Close,
    /// These lines of TOML must be added.
    AddMappings(Vec<String>),
    /// A reviewer releases the payments with these entry ids.
    ReleasePayments(Vec<String>),
    /// A reviewer releases the segment for this date.
    Redate(Date),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{way}` does not apply to this order, expected {}", .applicable.iter().map(|way| format!("`{way}`")).collect::<Vec<_>>().join(" or "))]
pub struct InapplicableDecision {
    pub way: DecisionKind,
    pub applicable: Vec<DecisionKind>,
}

impl StepKind {
    /// Returns the name that an accounting profile gives the operation for this step.
    pub fn get_operation_name(self, books_endpoint: &str) -> String {
        format!("{books_endpoint}:sales-{self}")
    }

    pub(crate) fn get_step_name(self, document_number: u32) -> String {
        format!("{self}-{document_number}")
    }
}

impl ActionStatus {
    /// Whether a new plan can no longer replace the action.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Sent | Self::Verified | Self::EndedByUser)
    }
}

impl Segment {
    /// Returns the step that creates its document, or for a settlement the invoice that it pays.
    pub(crate) fn get_document_step(&self) -> (StepKind, String) {
        let kind =
            if self.kind == SegmentKind::Credit { StepKind::Credit } else { StepKind::Invoice };
        (kind, kind.get_step_name(self.document_number))
    }

    pub(crate) fn get_payment_step_name(&self, payment: &Payment) -> String {
        format!("{}-{}", StepKind::Payment.get_step_name(self.document_number), payment.number)
    }

    /// Returns the names of its own steps, without the contact, in the order of their writes.
    pub(crate) fn list_step_names(&self) -> Vec<String> {
        let document_steps = (self.is_document()).then(|| {
            [self.get_document_step().1, StepKind::Send.get_step_name(self.document_number)]
        });
        let payment_steps = self.payments.iter().map(|payment| self.get_payment_step_name(payment));
        document_steps.into_iter().flatten().chain(payment_steps).collect()
    }
}

impl OrderState {
    /// Returns how many leading segments are booked, and so are never computed again.
    pub fn count_booked_segments(&self, actions: &StepActions) -> usize {
        let is_final =
            |name: &String| actions.get(name).is_some_and(|action| action.status.is_final());
        let is_written = |segment: &Segment| segment.list_step_names().iter().any(is_final);
        let written_count = self.segments.iter().rposition(is_written).map_or(0, |index| index + 1);
        let later_segments = self.segments[written_count..].iter();
        written_count + later_segments.take_while(|segment| !segment.needs_writes()).count()
    }

    /// Returns the decisions that apply. The first is the proposal.
    pub fn list_ways(&self) -> Vec<DecisionKind> {
        let remedy = self.problem.as_ref().map(|problem| &problem.remedy);
        let ways = [
            (DecisionKind::Release, matches!(remedy, Some(Remedy::Redate(_)))),
            (DecisionKind::Adjust, self.get_adjustment().is_some()),
            (DecisionKind::Keep, remedy == Some(&Remedy::Accept)),
            (DecisionKind::Retry, true),
            (DecisionKind::Release, matches!(remedy, Some(Remedy::ReleasePayments(_)))),
            (DecisionKind::ByHand, self.open_work.is_some()),
        ];
        ways.into_iter().filter_map(|(way, applies)| applies.then_some(way)).collect()
    }

    /// Returns the adjustment that would balance the open segment.
    pub fn get_adjustment(&self) -> Option<Amount> {
        match self.open_work {
            Some(OpenWork::Segment { adjustment, .. }) => adjustment,
            _ => None,
        }
    }

    /// Changes with anything that a decision rests on.
    pub fn compute_etag(&self) -> String {
        let fingerprint = self.problem.as_ref().map(|problem| &problem.fingerprint);
        hash_json(&json!([fingerprint, self.open_work, self.decisions.count]))
    }

    /// Records a decision. It takes effect with the next plan.
    pub fn apply_decision(
        &mut self,
        way: DecisionKind,
        now: Timestamp,
    ) -> Result<(), InapplicableDecision> {
        if !self.list_ways().contains(&way) {
            return Err(InapplicableDecision { way, applicable: self.list_ways() });
        }
        let decisions = &mut self.decisions;
        decisions.count += 1;
        decisions.last_decided_at = Some(now);
        match (way, self.problem.take(), self.open_work.take()) {
            (DecisionKind::Keep, Some(problem), _) => {
                _ = decisions.accepted_problems.insert(problem.fingerprint)
            }
            (DecisionKind::Release, Some(Problem { remedy: Remedy::Redate(date), .. }), _) => {
                decisions.first_open_day = Some(date);
            }
            (
                DecisionKind::Release,
                Some(Problem { remedy: Remedy::ReleasePayments(entry_ids), .. }),
                _,
            ) => {
                self.confirmed_entry_ids.extend(entry_ids);
            }
            (
                DecisionKind::Adjust | DecisionKind::ByHand,
                _,
                Some(OpenWork::Segment { entry_ids, .. }),
            ) => {
                // The latest closure of an entry applies.
                decisions.closures.insert(
                    0,
                    Closure { entry_ids, is_booked_by_hand: way == DecisionKind::ByHand },
                );
            }
            (DecisionKind::ByHand, _, Some(OpenWork::Step { name })) => {
                _ = decisions.skipped_steps.insert(name)
            }
            _ => self.reset_failed_steps(),
        }
        Ok(())
    }

    /// The contacts are looked up again too, since a deleted contact makes a document fail.
    fn reset_failed_steps(&mut self) {
        if self.steps.values().any(|step| step.error.is_some()) {
            let steps = self.steps.values_mut();
            for step in steps.filter(|step| step.error.is_some() || step.kind == StepKind::Contact)
            {
                step.plan_hash.clear();
                step.error = None;
            }
        }
    }
}
