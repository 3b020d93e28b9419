//! Handles expired leases, ledger restores and late responses.

use std::fmt::Display;

use super::{Change, InvalidTransition, Machine, PlannedRequest};
use crate::{
    action::{
        checkpoint::{CrashCounter, Phase, Schedule},
        remote::{RemoteState, UnknownOutcome},
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::step::WorkKind,
    http::class::{Access, ResponseClass},
    value::time::Timestamp,
};

/// After two expired leases an action runs in isolation. After two more it needs review.
const MAX_EXPIRED_LEASES: u32 = 4;

impl Machine<'_> {
    /// Handles a lease that expired at `lease_end` without a recorded result.
    pub fn expire_lease(mut self, lease_end: Timestamp) -> Result<Change, InvalidTransition> {
        let step = self.action_state.get_step();
        let checkpoint = &mut self.action_state.checkpoint;
        let expired_lease_count = checkpoint
            .retry
            .crash_counter
            .filter(|counter| counter.step == step)
            .map_or(0, |counter| counter.expired_lease_count)
            + 1;
        checkpoint.retry.crash_counter = Some(CrashCounter { step, expired_lease_count });
        self.add_note("the lease expired because its worker crashed or stalled");
        if self.get_access() == Access::Write {
            self.action_state.checkpoint.retry.expired_lease_count += 1;
            self.mark_in_doubt_unless_existing(lease_end + self.operation.endpoint.timeout);
        }
        self.action_state.schedule = Schedule::Now;
        match self.action_state.state {
            _ if expired_lease_count >= MAX_EXPIRED_LEASES => {
                self.request_review(Reason::CrashesWorker)
            }
            State::Processing => self.transition_to(State::Queued, Some(Reason::LeaseLost)),
            _ => self.record_pending_read(Reason::AwaitingProof),
        }
        self.finish()
    }

    /// Stops an action for which another method failed or panicked, and sends it to review. A
    /// `failed` or `rejected` action retains its state and reason.
    pub fn handle_internal_error(mut self, error: impl Display) -> Change {
        let state = self.action_state.state;
        self.add_note(error.to_string());
        // The result of the write is discarded, so the write may have been applied.
        if state == State::WriteUnconfirmed && self.get_access() == Access::Write {
            self.mark_in_doubt_unless_existing(self.context.now + self.operation.endpoint.timeout);
        }
        self.action_state.schedule = Schedule::Never;
        if state.can_reach(State::NeedsReview) {
            self.request_review(Reason::InternalError);
        }
        self.into_change()
    }

    /// Marks the outcome as unknown after a ledger restore. Everything after the last history entry
    /// is lost, including when the idempotency key was first used. Returns `None` if the action is
    /// unaffected.
    pub fn handle_restore(mut self, author: &str) -> Result<Option<Change>, InvalidTransition> {
        if self.action_state.checkpoint.remote.is_existing()
            || self.action_state.state == State::Rejected
        {
            return Ok(None);
        }
        let ended_at = self.context.now + self.operation.endpoint.timeout;
        let outcome = UnknownOutcome { intent_seq: None, ..self.create_unknown_outcome(ended_at) };
        self.start_lookup_for_outcome(outcome);
        let checkpoint = &mut self.action_state.checkpoint;
        checkpoint.intent.key_window = None;
        self.detail.author = Some(author.into());

        let has_no_intent = self.action_state.first_intent_seq.is_none();
        if has_no_intent {
            checkpoint.phase = Phase::Write;
        }
        self.action_state.schedule = Schedule::Now;
        match self.action_state.state {
            state if self.action_state.get_work_kind() == WorkKind::Dependencies => {
                self.add_note(Reason::Restored.get_description());
                self.transition_to(state, self.action_state.reason)
            }
            State::WriteUnconfirmed if has_no_intent => {
                self.transition_to(State::RetryWait, Some(Reason::Restored))
            }
            state @ (State::WriteUnconfirmed | State::RetryWait) => {
                self.transition_to(state, Some(Reason::Restored))
            }
            _ => self.transition_to(State::Queued, Some(Reason::Restored)),
        }
        self.finish().map(Some)
    }

    /// Applies the result of the write with intent `intent_seq`, from a worker that had lost its
    /// lease. `classified` is `None` if the request was never sent.
    ///
    /// The result applies only if this is the only attempt in doubt, and no write intent or
    /// decision was recorded since. Otherwise returns `None`, and the result is only evidence for a
    /// reviewer.
    pub fn handle_late_response(
        mut self,
        intent_seq: i32,
        planned_request: &PlannedRequest,
        classified: Option<&ClassifiedResponse>,
    ) -> Result<Option<Change>, InvalidTransition> {
        let RemoteState::Unknown(unknown_outcome) = self.action_state.checkpoint.remote else {
            return Ok(None);
        };
        let is_inconclusive = classified.is_some_and(|classified| {
            matches!(classified.class, ResponseClass::Unknown | ResponseClass::Contended)
        });
        let is_latest_intent = unknown_outcome.intent_seq == Some(intent_seq)
            && self.action_state.get_last_intent_seq() == Some(intent_seq);
        if is_inconclusive || !is_latest_intent || unknown_outcome.is_resend_authorized {
            return Ok(None);
        }
        self.add_note("the worker that lost its lease reported the outcome");
        self.transition_to(State::WriteUnconfirmed, None);
        self.action_state.checkpoint.remote = RemoteState::Unsent;
        self.advance_to(Phase::Write);
        match classified {
            Some(classified) => self.handle_response(planned_request, classified),
            None => self.handle_not_sent("it never sent the request"),
        }
        .map(Some)
    }
}
