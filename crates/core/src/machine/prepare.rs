//! The reads that precede a write.

use std::{ops::ControlFlow, time::Duration};

use serde_json::Value;

use super::{ClaimContext, Machine, RequestWithCost};
use crate::{
    action::{
        checkpoint::Phase,
        remote::UnknownOutcome,
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::step::WorkKind,
    http::class::ResponseClass,
    limits::stop_rules::Outage,
    value::pool::Pool,
};

/// The maximum size in bytes of the JSON that one read may store on an action.
pub(super) const MAX_STORED_READ_BYTES: usize = 256 << 10;
/// How long an empty lookup result or a passed check stays valid, for example during a hold.
pub(super) const READ_RESULT_TTL: Duration = Duration::from_secs(3600);

impl Machine<'_> {
    /// Plans the write, or the next read that must precede it.
    pub(super) fn plan_write_or_prerequisite(
        &mut self,
        claim: &ClaimContext,
    ) -> Option<RequestWithCost> {
        let is_recheck = self.action_state.get_work_kind() == WorkKind::Recheck;
        while let Some(read) = self.operation.find_missing_read(&self.action_state) {
            let request = self.with_scope(|scope| read.render_request(scope));
            let Some(request) = self.unwrap_or_review(request)? else {
                self.action_state.checkpoint.inputs.reads.insert(read.name.clone(), Value::Null);
                continue;
            };
            // The cache is bypassed to end a review, and to render a retried or stale write again.
            match (claim.get_cached_read)(&request).filter(|_| {
                let checkpoint = &self.action_state.checkpoint;
                self.action_state.state != State::NeedsReview
                    && checkpoint.inputs.rerender_count == 0
                    && !checkpoint.approval.is_decided
            }) {
                Some(object) => {
                    _ = self.action_state.checkpoint.inputs.reads.insert(read.name.clone(), object)
                }
                None => return Some(self.prepare_read(Phase::Fetch, &read.request, request)),
            }
        }
        // After a restore an action can be in doubt without a write intent. It then still needs
        // every step that precedes a first write.
        let has_no_intent = self.action_state.first_intent_seq.is_none();
        let needs_lookup = |unknown_outcome: UnknownOutcome| {
            has_no_intent
                && !unknown_outcome.is_confirmed_absent
                && !unknown_outcome.is_resend_authorized
        };
        if self.action_state.checkpoint.remote.get_unknown_outcome().is_some_and(needs_lookup) {
            return self.plan_lookup();
        }
        if (has_no_intent || !self.action_state.may_exist())
            && let ControlFlow::Break(planned) = self.plan_check_with_expiry()
        {
            return planned;
        }
        // Holds do not apply to a recheck, so a recheck with no reads left must not write.
        if is_recheck {
            self.queue_write();
            return None;
        }
        if self.needs_lookup_before_write(claim) {
            return self.plan_lookup();
        }
        let permit = self.authorize_write()?;
        let is_down = claim.outage.is_some_and(|outage| outage.ended_at.is_none());
        if let Some(probe) = self.operation.endpoint.probe.as_ref().filter(|_| is_down) {
            let request = self.with_scope(|scope| probe.render(scope));
            let request = self.unwrap_or_review(request)?;
            self.leave_review();
            return Some(self.prepare_read(Phase::Probe, probe, request));
        }
        if !self.action_state.may_exist()
            && let ControlFlow::Break(planned) = self.reconfirm_source()
        {
            return planned;
        }

        self.action_state.checkpoint.preconditions.is_source_reconfirmed = false;
        self.begin_write(permit, claim.stored_request)
    }

    /// Returns whether a lookup must precede the write. The object may already exist if the action
    /// is a backfill, or if it was booked manually during an outage or a review.
    fn needs_lookup_before_write(&self, claim: &ClaimContext) -> bool {
        let operation = self.operation;
        let lookup_at = self.action_state.checkpoint.preconditions.lookup_at;
        let waited_during_outage = |outage: Outage| match outage.ended_at {
            None => true,
            Some(ended_at) => {
                self.action.created_at < ended_at
                    && lookup_at.is_none_or(|timestamp| timestamp < outage.started_at)
            }
        };
        let is_always_required =
            claim.is_recovering || operation.look_first || self.action.pool == Pool::Backfill;
        let is_required = self.action_state.checkpoint.approval.is_decided
            || (is_always_required && self.action_state.first_intent_seq.is_none());
        let is_due = is_required
            && lookup_at.is_none_or(|timestamp| {
                self.context.now.duration_since(timestamp) > READ_RESULT_TTL
            });
        (is_due || claim.outage.is_some_and(waited_during_outage))
            && !(operation.lookups.is_empty()
                || operation.sets_value
                || self.action_state.may_exist())
    }

    pub(super) fn handle_fetch_response(&mut self, classified: &ClassifiedResponse) {
        let success = classified.response.filter(|_| classified.class == ResponseClass::Success);
        match (self.operation.find_missing_read(&self.action_state), success) {
            (Some(read), Some(response)) => match read.extract_result(response) {
                Some(object) if object.to_string().len() <= MAX_STORED_READ_BYTES => {
                    self.action_state.checkpoint.inputs.reads.insert(read.name.clone(), object);
                    self.queue_write();
                }
                object => {
                    self.add_note(object.map_or(
                        "the response contains no object",
                        |_| "the object exceeds 256 KiB",
                    ));
                    self.review_and_recheck(Reason::ReadFailed, Phase::Fetch);
                }
            },
            _ if classified.class == ResponseClass::Invalid => {
                self.review_and_recheck(Reason::ReadFailed, Phase::Fetch)
            }
            _ => self.retry_read(Reason::ReadFailed, classified),
        }
    }

    pub(super) fn handle_probe_response(&mut self, classified: &ClassifiedResponse) {
        if classified.class == ResponseClass::Success {
            self.add_note("the probe succeeded");
        }
        // If the probe failed, the hold that follows delays the action.
        self.queue_write();
    }

    pub(super) fn queue_write(&mut self) {
        self.advance_to(Phase::Write);
        self.transition_to(State::Queued, None);
    }
}
