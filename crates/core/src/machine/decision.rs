//! Manual decisions about an action.

use super::{Change, InvalidTransition, Machine};
use crate::{
    action::{
        checkpoint::{Phase, Preconditions, RetryState, Schedule},
        remote::{PriorState, RemoteState, UnknownOutcome},
        state::{Reason, State},
    },
    contract::step::WorkKind,
    value::pointer::MAX_ID_BYTES,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Restarts the action with the same key. Allowed only if it certainly had no effect.
    Retry,
    /// The object exists at the provider with this id. A read-back verifies that.
    Exists(String),
    /// The object does not exist at the provider. Runs one more lookup, then resends the same
    /// request.
    Absent,
    /// Allows the write. If a check has failed, only that check is overridden.
    Release,
    /// The action is no longer needed. Any object that it may have created at the provider must
    /// have been reversed.
    Cancel {
        reversed: bool,
    },
    BookedManually,
    /// The action is incorrect and must not be sent.
    Reject,
    /// Closes the action so that a new revision can replace it. Any object that it may have created
    /// at the provider must have been reversed.
    Correct {
        reversed: bool,
    },
    /// The owner has seen the rejection and needs no more reminders.
    Acknowledge,
}

/// Why a decision does not apply to an action.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecisionError {
    #[error("a worker holds its lease; try again shortly")]
    Leased,
    #[error("it has no open conflict, and was not rejected")]
    NotRejected,
    #[error(
        "only a waiting action can be cancelled; if its write is in doubt, repeat this decision once it is in needs_review"
    )]
    NotCancellable,
    #[error(
        "the write may exist at the provider; reverse it there or check that it is absent, then repeat this decision with `reversed`"
    )]
    ReversalRequired,
    #[error("it waits for a predecessor, which must be resolved first")]
    BlockedByDependency,
    #[error("it is not waiting for a release")]
    NotAwaitingRelease,
    #[error("the write may exist at the provider; resolve it as `exists` or `absent`")]
    MayExist,
    #[error("it needs a release, not a retry")]
    ReleaseRequired,
    #[error("only an action in failed or needs_review can be retried")]
    NotRetryable,
    #[error("this decision is for actions in review")]
    NotInReview,
    #[error("its operation has no read_back to verify the target id; record it as booked by hand")]
    NoReadBack,
    #[error("the target id is too long: {length} bytes, expected at most {MAX_ID_BYTES}")]
    TargetIdTooLong { length: usize },
    #[error("no write can have reached the provider")]
    Unsent,
    #[error(transparent)]
    InvalidTransition(#[from] InvalidTransition),
}

/// The next state of an action, and its reason.
type DecisionResult = Result<(State, Reason), DecisionError>;

impl Machine<'_> {
    pub fn apply_decision(
        mut self,
        decision: &Decision,
        author: &str,
        comment: &str,
    ) -> Result<Change, DecisionError> {
        // In `needs_review` only a read can be in flight, and the fence discards its response.
        if matches!(self.action_state.schedule, Schedule::Leased(_))
            && self.action_state.state != State::NeedsReview
        {
            return Err(DecisionError::Leased);
        }
        self.detail.author = Some(author.into());
        self.add_note(comment);
        let (state, reason) = self.evaluate_decision(decision)?;
        self.record_transition(state, Some(reason));
        Ok(self.finish()?)
    }

    fn evaluate_decision(&mut self, decision: &Decision) -> DecisionResult {
        use RemoteState::{Asserted, Exists, Unknown, Unsent};

        let state = self.action_state.state;
        let is_in_review = state == State::NeedsReview;
        match (decision, &self.action_state.checkpoint.remote) {
            (Decision::Acknowledge, _) if state == State::Rejected => {
                Ok((state, Reason::Acknowledged))
            }
            (Decision::Acknowledge, _) => Err(DecisionError::NotRejected),
            (Decision::Correct { .. }, _) if state == State::Rejected => {
                Ok((state, Reason::Corrected))
            }

            (Decision::Cancel { .. } | Decision::Correct { .. } | Decision::BookedManually, _)
                if !state.can_transition_to(State::Cancelled) =>
            {
                Err(DecisionError::NotCancellable)
            }
            (Decision::BookedManually, _) => Ok((State::Cancelled, Reason::BookedByHand)),
            // A value cannot be reversed: the next version overwrites it.
            (Decision::Cancel { .. }, _) if self.operation.sets_value => {
                Ok((State::Cancelled, Reason::Decided))
            }
            (Decision::Cancel { reversed: true }, _) | (Decision::Cancel { .. }, Unsent) => {
                Ok((State::Cancelled, Reason::Decided))
            }
            (Decision::Correct { reversed: true }, _) | (Decision::Correct { .. }, Unsent) => {
                Ok((State::Cancelled, Reason::Corrected))
            }
            (
                Decision::Cancel { reversed: false } | Decision::Correct { reversed: false },
                Unknown(_) | Asserted { .. } | Exists { .. },
            ) => Err(DecisionError::ReversalRequired),

            _ if self.action_state.get_work_kind() == WorkKind::Dependencies => {
                Err(DecisionError::BlockedByDependency)
            }
            (Decision::Release, _) => self.release_action(),
            (Decision::Retry | Decision::Reject, Unknown(_) | Asserted { .. } | Exists { .. }) => {
                Err(DecisionError::MayExist)
            }
            (Decision::Retry, Unsent) => self.retry_action(),

            _ if !is_in_review => Err(DecisionError::NotInReview),
            (Decision::Reject, Unsent) => Ok((State::Rejected, Reason::Declined)),
            (Decision::Exists(target_id), Unsent) => {
                let outcome = self.create_unknown_outcome(self.context.now);
                self.assert_target_id(target_id, PriorState::Unknown(outcome))
            }
            (Decision::Exists(target_id), &Unknown(outcome)) => {
                self.assert_target_id(target_id, PriorState::Unknown(outcome))
            }
            (Decision::Exists(target_id), &Asserted { prior, .. }) => {
                self.assert_target_id(target_id, prior)
            }
            (Decision::Exists(target_id), &Exists { unknown_outcome, .. }) => {
                self.assert_target_id(target_id, PriorState::Exists(unknown_outcome))
            }
            (Decision::Absent, Unsent) => Err(DecisionError::Unsent),
            (Decision::Absent, Unknown(_) | Asserted { .. } | Exists { .. }) => {
                self.assert_absence();
                Ok((State::WriteUnconfirmed, Reason::Decided))
            }
        }
    }

    fn retry_action(&mut self) -> DecisionResult {
        if self.action_state.reason == Some(Reason::ReleaseRequired) {
            return Err(DecisionError::ReleaseRequired);
        }
        if !matches!(self.action_state.state, State::NeedsReview | State::Failed) {
            return Err(DecisionError::NotRetryable);
        }
        // The reviewer may have just fixed the data that was read, so it is read again. A release
        // applied only to the old data.
        let checkpoint = &mut self.action_state.checkpoint;
        if self.action_state.first_intent_seq.is_none() && !checkpoint.inputs.reads.is_empty() {
            checkpoint.inputs.reads.clear();
            checkpoint.approval.is_released = false;
            checkpoint.approval.proposed_at = None;
        }
        self.restart_at(Phase::Write);
        Ok((State::Queued, Reason::Decided))
    }

    fn release_action(&mut self) -> DecisionResult {
        match (self.action_state.reason, self.get_current_check()) {
            (Some(Reason::ReleaseRequired | Reason::AwaitsReconciliation), _) => {}
            (Some(Reason::CheckFailed), Some(check)) => {
                self.add_note(format!("this overrides the check {}", check.name));
                self.action_state.checkpoint.approval.overridden_checks.push(check.name.clone());
            }
            _ => return Err(DecisionError::NotAwaitingRelease),
        }
        self.action_state.checkpoint.approval.is_released = true;
        // A lookup result from before the wait may be stale.
        self.action_state.checkpoint.remote.set_confirmed_absent(false);
        if let Phase::PostCheck(verification) = self.action_state.checkpoint.phase {
            self.advance_to(Phase::PostCheck(verification));
            return Ok((State::WriteUnconfirmed, Reason::Released));
        }
        self.restart_at(Phase::Write);
        Ok((State::Queued, Reason::Released))
    }

    fn assert_target_id(&mut self, target_id: &str, prior: PriorState) -> DecisionResult {
        if self.operation.read_back.is_none() {
            return Err(DecisionError::NoReadBack);
        }
        if target_id.len() > MAX_ID_BYTES {
            return Err(DecisionError::TargetIdTooLong { length: target_id.len() });
        }
        self.action_state.checkpoint.remote =
            RemoteState::Asserted { target_id: target_id.into(), prior };
        self.restart_at(Phase::ReadBack);
        Ok((State::WriteUnconfirmed, Reason::Decided))
    }

    fn assert_absence(&mut self) {
        // The final lookup must still start at least `settle` after the attempt ended.
        let previous_outcome = self.action_state.checkpoint.remote.get_unknown_outcome();
        let ended_at =
            previous_outcome.map_or(self.action_state.state_entered_at, |outcome| outcome.ended_at);
        let outcome =
            UnknownOutcome { is_resend_authorized: true, ..self.create_unknown_outcome(ended_at) };
        self.action_state.checkpoint.remote = RemoteState::Unknown(outcome);
        self.restart_at(Phase::Lookup(None));
    }

    /// Schedules `phase` immediately, with new retry limits and no passed preconditions.
    fn restart_at(&mut self, phase: Phase) {
        self.advance_to(phase);
        let checkpoint = &mut self.action_state.checkpoint;
        checkpoint.retry = RetryState::default();
        checkpoint.preconditions = Preconditions::default();
        checkpoint.approval.is_decided = true;
        self.action_state.attempt_count = 0;
    }
}
