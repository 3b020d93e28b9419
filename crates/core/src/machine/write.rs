//! Records the write intent and handles the response to a write.

use serde_json::Map;

use super::{Machine, PlannedRequest, RequestWithCost, permit::WritePermit};
use crate::{
    action::{
        checkpoint::{
            ActionState, Approval, Checkpoint, Phase, RenderInputs, RetryState, Schedule,
        },
        remote::{RemoteState, UnknownOutcome},
        render::RenderedWrite,
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::{budget::Cost, lookup::MatchResult},
    http::{class::ResponseClass, request::Request, response::HttpResponse},
    limits::backoff::DelaySource,
    value::time::Timestamp,
};

impl Machine<'_> {
    /// Records a write intent, and returns the request to send.
    pub(super) fn begin_write(
        &mut self,
        permit: WritePermit,
        stored_request: Option<&Request>,
    ) -> Option<RequestWithCost> {
        self.action_state.checkpoint.phase = Phase::Write;
        let rendered = match stored_request {
            Some(request) => Ok(RenderedWrite { request: request.clone(), lookup_hash: None }),
            None => self.operation.render_write(self.get_render_context()),
        };
        let RenderedWrite { request, lookup_hash } = self.unwrap_or_review(rendered)?;
        let cost = self.compute_cost_or_review(&request)?;
        self.leave_review();
        self.detail.request = stored_request.is_none().then(|| request.clone());
        self.action_state.attempt_count += 1;
        self.transition_to(State::WriteUnconfirmed, permit.into_resend_reason());
        let ActionState { first_intent_seq, checkpoint, seq, .. } = &mut self.action_state;
        if first_intent_seq.is_some() {
            checkpoint.intent.latest_seq = Some(*seq);
        } else {
            *first_intent_seq = Some(*seq);
            checkpoint.intent.lookup_hash = lookup_hash;
            checkpoint.intent.key_window = self
                .operation
                .idempotency
                .as_ref()
                .map(|idempotency| (self.context.now, idempotency.window));
        }
        Some((request, cost))
    }

    /// Returns the cost of `request` when sent unbatched. Transitions to `needs_review` and returns
    /// `None` if the cost exceeds the maximum that a budget allows for one request.
    fn compute_cost_or_review(&mut self, request: &Request) -> Option<Cost> {
        let operation = self.operation;
        let full_request = if request.is_batch_item {
            operation.render_batch_request([request].into_iter())
        } else {
            Ok(request.clone())
        };
        let bytes = self.unwrap_or_review(full_request)?.body.len() as u64;
        let amount =
            self.unwrap_or_review(operation.compute_amount_units(self.get_render_context()))?;
        let points =
            operation.write.cost + operation.batch.as_ref().map_or(0, |batch| batch.item_cost);
        let cost = Cost { points, bytes, records: 1, amount };
        let Some(budget) = operation
            .budgets
            .iter()
            .find(|budget| cost.get_units(budget.unit) > budget.get_max_request_cost())
        else {
            return Some(cost);
        };
        let units = cost.get_units(budget.unit);
        let max_units = budget.get_max_request_cost();
        self.add_note(format!(
            "the request costs {units} in budget {}, which allows at most {max_units} per request",
            budget.name
        ));
        self.request_review(Reason::TooCostly);
        None
    }

    pub(super) fn unwrap_or_review<T>(&mut self, rendered: Result<T, impl ToString>) -> Option<T> {
        rendered
            .map_err(|error| {
                self.add_note(error.to_string());
                self.request_review(Reason::TemplateError);
            })
            .ok()
    }

    /// Queues an action in `needs_review` whose cause has cleared.
    pub(super) fn leave_review(&mut self) {
        if self.action_state.state == State::NeedsReview {
            self.add_note("the cause of the review has cleared");
            self.transition_to(State::Queued, None);
        }
    }

    pub(super) fn handle_write_response(
        &mut self,
        planned_request: &PlannedRequest,
        classified: &ClassifiedResponse,
    ) {
        match (classified.class, classified.response) {
            (ResponseClass::Success, Some(response)) => self.handle_success(response),
            (ResponseClass::Invalid, _) => self.handle_rejection(classified),
            (ResponseClass::Stale, _) if self.action_state.may_exist() => {
                self.transition_to(State::Rejected, Some(Reason::StaleWrite))
            }
            (ResponseClass::Stale, _) if self.may_rerender() => {
                self.schedule_rerender(Reason::StaleWrite, classified)
            }
            (ResponseClass::Stale, _) => self.request_review(Reason::StaleWrite),
            (class, _) => {
                self.action_state.checkpoint.retry.duration +=
                    classified.completed_at.duration_since(planned_request.started_at);
                if class == ResponseClass::Transient {
                    return self.retry_or_fail(Reason::Unreachable, classified);
                }
                self.action_state
                    .checkpoint
                    .intent
                    .key_window
                    .take_if(|_| classified.is_response_cached);
                self.mark_in_doubt_unless_existing(classified.completed_at);
                self.back_off_before_retry(classified);
                self.transition_to(State::WriteUnconfirmed, Some(Reason::OutcomeUnknown));
            }
        }
    }

    /// Rejects the action, unless the rule has `retry_without` and that field was still included.
    /// The provider rejects these bytes, by the rule, so earlier attempts had no effect either.
    fn handle_rejection(&mut self, classified: &ClassifiedResponse) {
        let checkpoint = &mut self.action_state.checkpoint;
        match &classified.retry_without {
            Some(field)
                if !checkpoint.remote.is_existing()
                    && !checkpoint.inputs.omitted_fields.contains(field) =>
            {
                checkpoint.inputs.omitted_fields.push(field.clone());
                self.add_note(format!("the write is repeated without `payload.{field}`"));
                self.schedule_rerender(Reason::Invalid, classified);
            }
            _ => self.transition_to(State::Rejected, Some(Reason::Invalid)),
        }
    }

    /// Returns whether a stale write may be rendered again. It may overwrite the current value only
    /// if a check confirms it against its source.
    fn may_rerender(&self) -> bool {
        let operation = self.operation;
        operation.sets_value
            && operation.checks.iter().any(|check| check.source.is_some())
            && !operation.uses.is_empty()
            && self.get_exceeded_retry_limit().is_none()
    }

    /// Discards the stored request and all reads. This is safe because the write was definitely
    /// rejected.
    fn schedule_rerender(&mut self, reason: Reason, classified: &ClassifiedResponse) {
        let Checkpoint { inputs, approval, retry, .. } =
            std::mem::take(&mut self.action_state.checkpoint);
        self.action_state.checkpoint = Checkpoint {
            remote: RemoteState::Unsent,
            inputs: RenderInputs {
                reads: Map::new(),
                rerender_count: inputs.rerender_count + 1,
                is_unbatched: false,
                ..inputs
            },
            approval: Approval { proposed_at: None, is_decided: false, ..approval },
            retry: RetryState {
                duration: retry.duration,
                expired_lease_count: retry.expired_lease_count,
                ..RetryState::default()
            },
            ..Checkpoint::default()
        };
        self.action_state.first_intent_seq = None;
        self.back_off_before_retry(classified);
        self.transition_to(State::RetryWait, Some(reason));
    }

    /// Handles a 2xx response. Unless the response is unreadable, the write is never sent again.
    fn handle_success(&mut self, response: &HttpResponse) {
        let operation = self.operation;
        let needs_body = operation.target_id.is_some()
            || !operation.expect.is_empty()
            || !operation.pending.is_empty();
        let object = needs_body
            .then(|| operation.write.object_pointer.find_first(response.parse_json()?))
            .flatten();
        let target_id = operation
            .target_id
            .as_ref()
            .zip(object)
            .and_then(|(pointer, object)| pointer.get_id(object));
        let is_missing_target_id = operation.target_id.is_some() && target_id.is_none();
        let is_readable = !is_missing_target_id && (object.is_some() || !needs_body);
        if !is_readable && response.status != 202 {
            self.add_note("the response does not contain the object or its id");
            self.mark_in_doubt_unless_existing(self.context.now);
            self.action_state.schedule = Schedule::Now;
            return self.transition_to(State::WriteUnconfirmed, Some(Reason::OutcomeUnknown));
        }
        self.confirm_existence(target_id);
        if operation.trust_response && response.status != 202 {
            match object.map_or(Ok(MatchResult::Matches), |object| self.match_object(object)) {
                Ok(MatchResult::Pending) => {}
                match_result => {
                    return self.apply_match_result(match_result, Reason::TrustedResponse);
                }
            }
        }
        self.advance_to(if is_missing_target_id {
            Phase::Lookup(None)
        } else {
            self.get_verification_phase()
        });
        self.transition_to(State::WriteUnconfirmed, Some(Reason::AwaitingProof));
    }

    pub(super) fn confirm_existence(&mut self, target_id: Option<String>) {
        self.action_state.checkpoint.remote =
            RemoteState::Exists { target_id, unknown_outcome: None };
    }

    /// Puts the latest attempt in doubt, unless the object is known to exist.
    pub(super) fn mark_in_doubt_unless_existing(&mut self, ended_at: Timestamp) {
        if !self.action_state.checkpoint.remote.is_existing() {
            self.start_lookup_for_outcome(self.create_unknown_outcome(ended_at));
        }
    }

    /// Returns the outcome of the latest attempt, which was no longer running after `ended_at`.
    pub(super) fn create_unknown_outcome(&self, ended_at: Timestamp) -> UnknownOutcome {
        let is_only_attempt = !self.action_state.checkpoint.remote.is_in_doubt();
        UnknownOutcome {
            intent_seq: self.action_state.get_last_intent_seq().filter(|_| is_only_attempt),
            ended_at,
            is_confirmed_absent: false,
            is_resend_authorized: false,
        }
    }

    pub(super) fn start_lookup_for_outcome(&mut self, outcome: UnknownOutcome) {
        let checkpoint = &mut self.action_state.checkpoint;
        checkpoint.remote = RemoteState::Unknown(outcome);
        checkpoint.phase = Phase::Lookup(None);
        checkpoint.retry.inconclusive_since = None;
    }

    fn retry_or_fail(&mut self, reason: Reason, classified: &ClassifiedResponse) {
        self.back_off_before_retry(classified);
        match self.get_exceeded_retry_limit() {
            Some(limit) => self.transition_to(State::Failed, Some(limit)),
            None => self.transition_to(State::RetryWait, Some(reason)),
        }
    }

    /// Backs off by the attempt count, because lookups between attempts have a separate backoff.
    fn back_off_before_retry(&mut self, classified: &ClassifiedResponse) {
        self.action_state.checkpoint.retry.backoff_count =
            self.action_state.attempt_count.saturating_sub(1);
        let wait = self.back_off(classified);
        if wait.source == DelaySource::Backoff {
            self.action_state.checkpoint.retry.duration += wait.to_duration();
        }
    }

    /// Returns the retry limit that forbids another attempt, if any. Attempts whose lease expired
    /// are not counted, since another action may have caused the crash.
    pub(super) fn get_exceeded_retry_limit(&self) -> Option<Reason> {
        let retry = self.get_retry_policy();
        let checkpoint = &self.action_state.checkpoint;
        if self.action_state.attempt_count.saturating_sub(checkpoint.retry.expired_lease_count)
            >= retry.max_attempts
        {
            return Some(Reason::AttemptsExhausted);
        }
        (checkpoint.retry.duration > retry.max_age).then_some(Reason::TooOld)
    }

    pub(super) fn refund_attempt(&mut self, reason: Reason) {
        self.action_state.attempt_count = self.action_state.attempt_count.saturating_sub(1);
        self.transition_to(State::RetryWait, Some(reason));
    }
}
