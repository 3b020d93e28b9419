//! The release requirement, which is evaluated before an action's first write.

use super::{Change, InvalidTransition, Machine};
use crate::{
    action::{
        checkpoint::{Phase, Schedule},
        state::{Reason, State},
    },
    contract::release::{Release, Releaser},
    value::{money::Money, time::format_duration},
};

impl Machine<'_> {
    /// Returns `None` if the action must wait for a release.
    pub(super) fn check_release(&mut self) -> Option<()> {
        let Release { by, person_above } = &self.operation.release;
        let needs_no_release = *by == Releaser::Automatic
            && person_above.is_none()
            && self.action.corrected_by.is_none();
        if needs_no_release
            || self.action_state.checkpoint.approval.is_released
            || self.action_state.first_intent_seq.is_some()
        {
            return Some(());
        }
        // Render first, so that no release is requested for a write that cannot be sent.
        self.unwrap_or_review(self.operation.render_write(self.get_render_context()))?;
        let money =
            self.unwrap_or_review(self.operation.render_money(self.get_render_context()))?;
        let exceeds_limit =
            |limit: &_| money.as_ref().is_none_or(|Money { amount, .. }| amount.abs() > *limit);
        let limit = person_above.as_ref().filter(|limit| exceeds_limit(*limit));

        self.action_state.checkpoint.phase = Phase::Write;
        match (&self.action.corrected_by, limit, by) {
            (Some(author), ..) => self.add_note(format!("it is a correction from {author}")),
            (_, Some(limit), _) => self.add_note(format!("its amount is above {limit}")),
            (.., Releaser::Automatic) => return Some(()),
            (.., Releaser::Person) => {}
            (.., Releaser::Reconciled) => {
                let proposed_at = *self
                    .action_state
                    .checkpoint
                    .approval
                    .proposed_at
                    .get_or_insert(self.context.now);
                let deadline = proposed_at + self.operation.wait_within;
                if self.context.now < deadline {
                    self.leave_review();
                    self.action_state.schedule = Schedule::At(deadline);
                    self.transition_to(State::RetryWait, Some(Reason::AwaitsReconciliation));
                    return None;
                }
                self.add_note(format!(
                    "no reconciliation released it within {}",
                    format_duration(self.operation.wait_within)
                ));
            }
        }
        self.request_review(Reason::ReleaseRequired);
        None
    }

    /// Releases the action because reconciliation `run_id` confirmed it. Returns `None` if the
    /// action is no longer waiting for a reconciliation.
    pub fn release_by_reconciliation(
        mut self,
        run_id: i64,
    ) -> Result<Option<Change>, InvalidTransition> {
        if self.action_state.reason != Some(Reason::AwaitsReconciliation) {
            return Ok(None);
        }
        self.add_note(format!("reconciliation {run_id} confirmed the action"));
        self.action_state.checkpoint.approval.is_released = true;
        self.action_state.schedule = Schedule::Now;
        self.transition_to(State::Queued, Some(Reason::Released));
        self.finish().map(Some)
    }
}
