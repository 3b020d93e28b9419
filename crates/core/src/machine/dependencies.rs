//! Dependencies of an action: the predecessors in `after`, and earlier versions of the same value.

use std::time::Duration;

use serde::Deserialize;

use super::{Change, InvalidTransition, Machine};
use crate::{
    action::{
        checkpoint::{ActionState, Schedule},
        state::{Reason, State},
    },
    value::{id::ActionId, time::format_duration},
};

/// The minimum poll interval. An action or version that does not exist yet cannot notify its
/// dependent, so the dependent polls.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(60);

/// The current state of an action that another action lists in `after`.
#[derive(Clone, Debug, Deserialize)]
pub struct Predecessor {
    pub operation: String,
    pub business_key: String,
    /// The field of the dependent's payload that receives `target_id`.
    #[serde(rename = "into")]
    pub payload_field: Option<String>,
    /// `id`, `state` and `target_id` are `None` until the predecessor has been offered.
    pub id: Option<ActionId>,
    pub state: Option<State>,
    pub target_id: Option<String>,
    #[serde(rename = "withdrawn")]
    pub is_withdrawn: bool,
}

impl Predecessor {
    /// Returns the first withdrawn predecessor, else the first failed one, else the first that is
    /// not verified.
    pub fn find_blocker(predecessors: &[Self]) -> Option<&Self> {
        predecessors
            .iter()
            .find(|predecessor| predecessor.is_withdrawn)
            .or(predecessors.iter().find(|predecessor| predecessor.has_failed()))
            .or(predecessors.iter().find(|predecessor| predecessor.state != Some(State::Verified)))
    }

    fn has_failed(&self) -> bool {
        self.state.is_some_and(State::implies_no_effect) || self.is_missing_target_id()
    }

    fn is_missing_target_id(&self) -> bool {
        self.state == Some(State::Verified)
            && self.payload_field.is_some()
            && self.target_id.is_none()
    }
}

impl ActionState {
    /// Returns whether a newer version must wait because this write could still be applied after
    /// it.
    pub fn blocks_newer_version(&self) -> bool {
        let overwritten =
            self.reason == Some(Reason::TargetMismatch) && !self.checkpoint.remote.is_in_doubt();
        self.state == State::WriteUnconfirmed || (self.may_exist() && !overwritten)
    }
}

impl Machine<'_> {
    /// Cancels the action in favour of `newer_version`. Returns `None` if it cannot or need not be
    /// cancelled.
    pub fn supersede(mut self, newer_version: &str) -> Result<Option<Change>, InvalidTransition> {
        if self.action_state.blocks_newer_version()
            || !self.action_state.state.can_transition_to(State::Cancelled)
        {
            return Ok(None);
        }

        self.add_note(format!("superseded by version {newer_version}"));
        // The value may exist at the provider, where the newer version overwrites it.
        self.record_transition(State::Cancelled, Some(Reason::Superseded));
        self.finish().map(Some)
    }

    /// Queues the action if no dependency blocks it. Otherwise the action waits, and needs review
    /// after `wait_within`.
    pub fn check_dependencies(
        mut self,
        predecessors: &[Predecessor],
        is_earlier_version_open: bool,
    ) -> Result<Change, InvalidTransition> {
        match Predecessor::find_blocker(predecessors) {
            Some(blocker) if blocker.is_withdrawn => {
                self.add_note(format!(
                    "predecessor {} for {} was withdrawn",
                    blocker.operation, blocker.business_key
                ));
                self.transition_to(State::Cancelled, Some(Reason::Withdrawn));
            }
            Some(blocker) => {
                let state =
                    blocker.state.map_or("not offered yet".into(), |state| state.to_string());
                self.add_note(format!(
                    "{} for {} is {state}",
                    blocker.operation, blocker.business_key
                ));
                if blocker.is_missing_target_id() {
                    self.add_note("but it has no target id to pass on");
                }
                self.wait_for_dependency(if blocker.has_failed() {
                    Reason::PredecessorFailed
                } else {
                    Reason::AwaitsPredecessor
                });
                if blocker.id.is_none() || blocker.has_failed() {
                    let delay = (self.context.now.duration_since(self.action.created_at) / 2)
                        .clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
                    self.action_state.schedule = Schedule::At(self.context.now + delay);
                }
            }
            None if is_earlier_version_open => self.wait_for_dependency(Reason::EarlierVersionOpen),
            None => {
                let predecessor_ids = predecessors.iter().filter_map(|predecessor| {
                    predecessor.payload_field.clone().zip(predecessor.target_id.clone())
                });
                self.action_state.checkpoint.inputs.predecessor_ids = predecessor_ids.collect();
                self.action_state.schedule =
                    self.action.not_before.map_or(Schedule::Now, Schedule::At);
                // An action whose payload was replaced may already be in `retry_wait`.
                let state = self.action_state.state;
                self.transition_to(
                    if state == State::RetryWait { state } else { State::Queued },
                    None,
                );
            }
        }
        self.finish()
    }

    /// Keeps the action blocked. Appends a history entry only if the state or the reason changes.
    fn wait_for_dependency(&mut self, reason: Reason) {
        let deadline = self.action_state.state_entered_at + self.operation.wait_within;
        let may_wait =
            self.action_state.state == State::Received && reason != Reason::PredecessorFailed;
        let (state, schedule) = match may_wait && self.context.now < deadline {
            true => (State::Received, Schedule::At(deadline)),
            false => (State::NeedsReview, Schedule::Never),
        };
        if may_wait && state == State::NeedsReview {
            self.add_note(format!(
                "it has waited for {}",
                format_duration(self.operation.wait_within)
            ));
        }
        if (state, Some(reason)) != (self.action_state.state, self.action_state.reason) {
            self.transition_to(state, Some(reason));
        }
        self.action_state.schedule = schedule;
    }
}
