//! The conditions that every write must meet, whichever transitions led to it.

use super::Machine;
use crate::action::{
    checkpoint::{Phase, Schedule},
    remote::RemoteState,
    state::Reason,
};

/// Proof that [`Machine::authorize_write`] allowed a write in the current transition. A hold can
/// outlast the idempotency key's window, so a permit is never stored.
pub(super) struct WritePermit {
    resend_reason: Option<Reason>,
}

impl WritePermit {
    /// Returns the rule that allows the write, if it is a resend.
    pub(super) fn into_resend_reason(self) -> Option<Reason> {
        self.resend_reason
    }
}

impl Machine<'_> {
    /// Checks `not_before`, the release and the resend rules. Returns `None`, after scheduling the
    /// action or sending it to review, if one of them forbids the write.
    pub(super) fn authorize_write(&mut self) -> Option<WritePermit> {
        if self.action_state.checkpoint.remote.is_existing() {
            self.add_note("not sent again: the provider has accepted the write");
            self.review_and_recheck(Reason::Unconfirmed, self.get_verification_phase());
            return None;
        }
        self.check_not_before()?;
        self.check_release()?;
        let resend_reason = match self.action_state.checkpoint.remote {
            RemoteState::Unsent => None,
            _ => Some(self.authorize_resend_or_review()?),
        };
        Some(WritePermit { resend_reason })
    }

    /// Returns `None` if the action must wait for its `not_before`.
    fn check_not_before(&mut self) -> Option<()> {
        let Some(not_before) = self.action.not_before.filter(|time| self.context.now < *time)
        else {
            return Some(());
        };
        // The lookup result is stale after the wait. Without a write intent the lookup runs again.
        if self.action_state.first_intent_seq.is_none() {
            self.action_state.checkpoint.remote.set_confirmed_absent(false);
        }
        self.leave_review();
        self.add_note(format!("its not_before is {not_before}"));
        self.action_state.checkpoint.phase = Phase::Write;
        self.action_state.schedule = Schedule::At(not_before);
        self.transition_to(self.action_state.state, None);
        None
    }
}
