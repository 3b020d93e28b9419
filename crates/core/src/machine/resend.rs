//! The rules for resending a write whose outcome is unknown.

use super::Machine;
use crate::{
    action::{
        checkpoint::{Phase, Schedule},
        state::{Reason, State},
    },
    contract::IfAbsent,
};

/// Why no resend rule applies.
#[derive(Debug, thiserror::Error)]
enum ResendDenied {
    #[error(
        "the lookup configuration changed after the write, so it may not match the written object"
    )]
    LookupChanged,
    #[error("its idempotency key may expire before a resend completes")]
    KeyExpired,
    #[error("the lookup found nothing, but `if_absent` is \"review\"")]
    AbsenceNotTrusted,
    #[error("it has neither a lookup nor an idempotency key that is still valid")]
    NoEvidence,
}

impl Machine<'_> {
    /// Schedules a resend if one is authorized. Called after the lookups, if any, found nothing.
    pub(super) fn resend_or_review(&mut self) {
        let Some(resend_reason) = self.authorize_resend_or_review() else {
            return;
        };
        if let Some(limit) = self.get_exceeded_retry_limit() {
            return self.transition_to(State::Failed, Some(limit));
        }
        self.action_state.checkpoint.phase = Phase::Write;
        self.action_state.schedule = Schedule::Now;
        self.transition_to(State::RetryWait, Some(resend_reason));
    }

    pub(super) fn authorize_resend_or_review(&mut self) -> Option<Reason> {
        let resend_reason = self.authorize_resend();
        resend_reason
            .map_err(|error| {
                self.add_note(format!("not sent again: {error}"));
                self.review_and_recheck(Reason::OutcomeUnknown, Phase::Lookup(None));
            })
            .ok()
    }

    /// Returns which of the three resend rules applies, or an error that explains why none does.
    fn authorize_resend(&self) -> Result<Reason, ResendDenied> {
        let unknown_outcome = self.action_state.checkpoint.remote.get_unknown_outcome();
        let is_absent =
            unknown_outcome.is_some_and(|unknown_outcome| unknown_outcome.is_confirmed_absent);
        let may_trust_absence = is_absent && self.operation.if_absent == IfAbsent::Resend;
        if self.is_key_valid_for_resend() {
            Ok(Reason::KeyStillValid)
        } else if may_trust_absence && self.is_lookup_unchanged() {
            Ok(Reason::ProvenAbsent)
        } else if unknown_outcome
            .is_some_and(|unknown_outcome| unknown_outcome.is_resend_authorized)
        {
            Ok(Reason::Decided)
        } else if may_trust_absence {
            Err(ResendDenied::LookupChanged)
        } else if self.action_state.checkpoint.intent.key_window.is_some() {
            Err(ResendDenied::KeyExpired)
        } else if is_absent {
            Err(ResendDenied::AbsenceNotTrusted)
        } else {
            Err(ResendDenied::NoEvidence)
        }
    }

    /// Returns whether the idempotency key stays valid until a resend ends. The window starts at
    /// the first write intent, and is the shorter of the stored and the configured window.
    fn is_key_valid_for_resend(&self) -> bool {
        let send_ends_at =
            self.context.now + self.context.lease_duration + self.operation.endpoint.timeout;
        (self.action_state.checkpoint.intent.key_window.zip(self.operation.idempotency.as_ref()))
            .is_some_and(|((first_intent_at, stored_window), idempotency)| {
                send_ends_at < first_intent_at + stored_window.min(idempotency.window)
            })
    }

    fn is_lookup_unchanged(&self) -> bool {
        let hash = self.with_scope(|scope| self.operation.compute_lookup_hash(scope));
        self.action_state.first_intent_seq.is_none()
            || hash.is_ok_and(|hash| hash == self.action_state.checkpoint.intent.lookup_hash)
    }
}
