//! The state machine. It makes every transition of an action, except those that intake applies in
//! SQL to an action that is certainly unsent.
//!
//! An action advances one request at a time. [`Machine::plan_request`] returns the next request,
//! and [`Machine::handle_response`] applies its result. The caller commits the resulting [`Change`]
//! each time, and sends a request only after that commit.

mod checks;
mod decision;
mod dependencies;
mod permit;
mod prepare;
mod recovery;
mod release;
mod resend;
mod verify;
mod write;

use std::{sync::Arc, time::Duration};

use serde_json::Value;

pub use self::{
    decision::{Decision, DecisionError},
    dependencies::Predecessor,
};
use crate::{
    action::{
        Action,
        checkpoint::{ActionState, Phase, Schedule},
        history::{HistoryDetail, HistoryEntry},
        render::RenderContext,
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::{Operation, Route, budget::Cost, retry_policy::RetryPolicy, step::Step},
    http::{
        class::{Access, ResponseClass},
        request::{Request, RequestTemplate},
    },
    limits::{
        backoff::{DelaySource, JitterSample, RetryDelay, add_jitter},
        stop_rules::Outage,
    },
    template::{RenderError, Scope, condition::Conditions},
    value::time::Timestamp,
};

/// The maximum delay between two rechecks of an action in `needs_review`.
const MAX_RECHECK_DELAY: Duration = Duration::from_secs(6 * 3600);

/// The clock, lease and random inputs of a transition, which keep the machine pure.
#[derive(Clone, Copy, Debug)]
pub struct TransitionContext {
    pub now: Timestamp,
    pub lease_duration: Duration,
    pub jitter: JitterSample,
}

/// The inputs of [`Machine::plan_request`] that are not part of the action.
pub struct ClaimContext<'a> {
    /// The request stored with the action's first write intent, if any.
    pub stored_request: Option<&'a Request>,
    /// The latest outage of the action's endpoint.
    pub outage: Option<Outage>,
    /// Whether the ledger was restored and may lack actions that were sent.
    pub is_recovering: bool,
    /// Returns the cached result of a read request, unless it has expired.
    pub get_cached_read: &'a dyn Fn(&Request) -> Option<Value>,
}

/// A request to send after the [`Change`] returned with it is committed.
#[derive(Clone, Debug)]
pub struct PlannedRequest {
    pub step: Step,
    pub request: Request,
    pub cost: Cost,
    pub started_at: Timestamp,
    /// For a check, the route that applies instead of the action's.
    pub route: Option<Arc<Route>>,
}

type RequestWithCost = (Request, Cost);

#[derive(Clone, Debug)]
pub struct Change {
    pub action_state: ActionState,
    pub entries: Vec<HistoryEntry>,
    /// No request may be sent on this action's budgets before this time.
    pub throttled_until: Option<Timestamp>,
    /// The target ids that a lookup found in this transition.
    pub found_target_ids: Vec<String>,
    pub refresh: Option<SourceRefresh>,
}

/// An item that has changed at its source and must be fetched and offered again.
#[derive(Clone, Debug)]
pub struct SourceRefresh {
    pub source: String,
    pub reference: Value,
    pub version: String,
}

/// A transition that [`State::can_transition_to`] forbids. It means that the queue row is
/// inconsistent or that the machine has a bug: see [`Machine::handle_internal_error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an action cannot transition from {from} to {to}")]
pub struct InvalidTransition {
    pub from: State,
    pub to: State,
}

pub struct Machine<'a> {
    operation: &'a Operation,
    action: &'a Action,
    context: TransitionContext,
    action_state: ActionState,
    entries: Vec<HistoryEntry>,
    /// The detail of the next history entry.
    detail: HistoryDetail,
    throttled_until: Option<Timestamp>,
    found_target_ids: Vec<String>,
    refresh: Option<SourceRefresh>,
    assigned_target_ids: &'a [String],
    /// The first invalid transition, which is returned instead of the change.
    error: Option<InvalidTransition>,
}

impl<'a> Machine<'a> {
    pub fn new(
        operation: &'a Operation,
        action: &'a Action,
        action_state: ActionState,
        context: TransitionContext,
    ) -> Self {
        let entries = Vec::with_capacity(1);
        let detail = HistoryDetail::default();
        Self {
            operation,
            action,
            context,
            action_state,
            entries,
            detail,
            throttled_until: None,
            found_target_ids: Vec::new(),
            refresh: None,
            assigned_target_ids: &[],
            error: None,
        }
    }

    /// Sets the target ids that belong to other actions, which a lookup must skip.
    pub fn with_assigned_target_ids(self, assigned_target_ids: &'a [String]) -> Self {
        Self { assigned_target_ids, ..self }
    }

    /// Returns the change for a claimed action, and the next request to send, if any.
    pub fn plan_request(
        mut self,
        claim: &ClaimContext,
    ) -> Result<(Change, Option<PlannedRequest>), InvalidTransition> {
        let planned = match self.action_state.checkpoint.phase {
            Phase::Lookup(_) => self.plan_lookup(),
            Phase::ReadBack => self.plan_read_back(),
            Phase::PostCheck(verification) => self.plan_final_check(verification),
            Phase::Fetch | Phase::PreCheck | Phase::Probe | Phase::Write => {
                self.plan_write_or_prerequisite(claim)
            }
        };
        let step = self.action_state.get_step();
        let started_at = self.context.now;
        let route = self
            .get_current_check()
            .filter(|_| step == Step::Check)
            .and_then(|check| check.get_route().cloned());
        let planned_request = planned.map(|(request, cost)| PlannedRequest {
            step,
            request,
            cost,
            started_at,
            route,
        });
        if planned_request.is_some() {
            self.action_state.schedule = Schedule::Leased(started_at + self.context.lease_duration);
        }
        Ok((self.finish()?, planned_request))
    }

    /// Applies the result of the request from [`Self::plan_request`].
    pub fn handle_response(
        mut self,
        planned_request: &PlannedRequest,
        classified: &ClassifiedResponse,
    ) -> Result<Change, InvalidTransition> {
        self.apply_response(planned_request, classified);
        self.finish()
    }

    /// Records that the request from [`Self::plan_request`] was not sent. It does not count as an
    /// attempt.
    pub fn handle_not_sent(mut self, reason: &str) -> Result<Change, InvalidTransition> {
        self.add_note(reason);
        match self.get_access() {
            Access::Write => self.refund_attempt(Reason::Withheld),
            Access::Read => self.record_pending_read(Reason::Withheld),
        }
        self.action_state.schedule = Schedule::Now;
        self.finish()
    }

    /// Schedules an unbatched retry after the action's batch was rejected without effect by a
    /// response that does not identify the invalid member.
    pub fn handle_batch_rejection(
        mut self,
        classified: &ClassifiedResponse,
    ) -> Result<Change, InvalidTransition> {
        self.detail.response = classified.record.clone();
        self.action_state.checkpoint.inputs.is_unbatched = true;
        self.action_state.schedule = Schedule::Now;
        self.refund_attempt(Reason::BatchRefused);
        self.finish()
    }

    fn apply_response(
        &mut self,
        planned_request: &PlannedRequest,
        classified: &ClassifiedResponse,
    ) {
        self.action_state
            .checkpoint
            .retry
            .crash_counter
            .take_if(|counter| counter.step == planned_request.step);
        self.detail.response = classified.record.clone();
        self.detail.note = classified.comment.clone();
        self.detail.request =
            (planned_request.step != Step::Write).then(|| planned_request.request.clone());
        let provider_error = match classified.class {
            ResponseClass::Throttled => Some(Reason::Throttled),
            ResponseClass::Unauthorized => Some(Reason::Unauthorized),
            ResponseClass::QuotaExhausted => Some(Reason::QuotaExhausted),
            _ => None,
        };
        match (provider_error, planned_request.step) {
            (Some(reason), step) => {
                self.handle_provider_error(step.get_access(), reason, classified)
            }
            (None, Step::Write) => self.handle_write_response(planned_request, classified),
            (None, Step::Fetch) => self.handle_fetch_response(classified),
            (None, Step::Check) => self.handle_check_response(classified),
            (None, Step::Probe) => self.handle_probe_response(classified),
            (None, Step::LookUp | Step::ReadBack) => {
                self.handle_read_response(planned_request, classified)
            }
        }
        if classified.throttles_budgets() {
            let retry_at = classified
                .delay
                .map(|delay| classified.completed_at + add_jitter(delay, self.context.jitter));
            self.throttled_until = retry_at.or(self.get_scheduled_time());
        }
    }

    /// Handles a throttling, authorization or quota error. The error is not specific to this
    /// action, so it adds neither an attempt nor retry age.
    fn handle_provider_error(
        &mut self,
        access: Access,
        reason: Reason,
        classified: &ClassifiedResponse,
    ) {
        self.action_state.checkpoint.retry.inconclusive_since = None;
        match (reason, access) {
            // The hold or token refresh that follows delays the action.
            (Reason::Unauthorized, _) | (Reason::QuotaExhausted, Access::Write) => {
                self.action_state.schedule = Schedule::Now
            }
            _ => _ = self.back_off(classified),
        }
        match access {
            Access::Write => self.refund_attempt(reason),
            Access::Read => self.record_pending_read(reason),
        }
    }

    /// Transitions to `state` and appends a history entry. While the write may exist at the
    /// provider, a `state` that implies no effect is replaced by `needs_review`.
    fn transition_to(&mut self, state: State, reason: Option<Reason>) {
        if state.implies_no_effect() && self.action_state.may_exist() {
            if let Some(reason) = reason {
                self.add_note(reason.get_description());
            }
            self.add_note("an earlier attempt may have been applied");
            return self.review_and_recheck(Reason::OutcomeUnknown, Phase::Lookup(None));
        }
        self.record_transition(state, reason);
    }

    /// Like [`Self::transition_to`], but also if the write may exist at the provider.
    fn record_transition(&mut self, state: State, reason: Option<Reason>) {
        let from = self.action_state.state;
        let is_direct = from == state || from.can_transition_to(state);
        let intermediate_state = (!is_direct).then_some(State::Processing);
        if !from.can_reach(state) {
            self.error.get_or_insert(InvalidTransition { from, to: state });
            return;
        }
        if from != state {
            self.action_state.state_entered_at = self.context.now;
        }
        if state.is_resolved() || state.implies_no_effect() {
            self.action_state.schedule = Schedule::Never;
            self.detail.retry_delay = None;
        }
        self.action_state.seq += 1;
        self.action_state.state = state;
        self.action_state.reason = reason;
        let seq = self.action_state.seq;
        let detail = std::mem::take(&mut self.detail);
        let label = self
            .get_current_check()
            .filter(|_| reason == Some(Reason::CheckFailed))
            .map(|check| check.reason.clone());
        self.entries.push(HistoryEntry {
            seq,
            timestamp: self.context.now,
            intermediate_state,
            state,
            reason,
            label,
            detail,
        });
    }

    /// Enters `phase` and returns the read `request` with its cost.
    fn prepare_read(
        &mut self,
        phase: Phase,
        template: &RequestTemplate,
        request: Request,
    ) -> RequestWithCost {
        self.action_state.checkpoint.phase = phase;
        if matches!(self.action_state.state, State::Queued | State::RetryWait) {
            self.transition_to(State::Processing, None);
        }
        let cost =
            Cost { points: template.cost, bytes: request.body.len() as u64, ..Cost::default() };
        (request, cost)
    }

    /// Records an inconclusive read, in the state that matches what is known about the write.
    fn record_pending_read(&mut self, reason: Reason) {
        match self.action_state.state {
            State::NeedsReview => self.transition_to(State::NeedsReview, self.action_state.reason),
            State::WriteUnconfirmed if self.action_state.checkpoint.remote.is_in_doubt() => {
                self.transition_to(State::WriteUnconfirmed, Some(Reason::OutcomeUnknown));
            }
            State::WriteUnconfirmed => self.transition_to(State::WriteUnconfirmed, Some(reason)),
            _ => self.transition_to(State::RetryWait, Some(reason)),
        }
    }

    fn request_review(&mut self, reason: Reason) {
        self.action_state.schedule = Schedule::Never;
        self.detail.retry_delay = None;
        self.transition_to(State::NeedsReview, Some(reason));
    }

    /// Transitions to `needs_review`, and repeats `phase` at growing intervals in case the cause
    /// clears.
    fn review_and_recheck(&mut self, reason: Reason, phase: Phase) {
        self.action_state.checkpoint.phase = phase;
        if self.action_state.get_step() == Step::LookUp && self.operation.lookups.is_empty() {
            return self.request_review(reason);
        }
        let review_duration = match self.action_state.state {
            State::NeedsReview => {
                self.context.now.duration_since(self.action_state.state_entered_at)
            }
            _ => Duration::ZERO,
        };
        let delay =
            (review_duration * 2).max(self.get_retry_policy().initial_delay).min(MAX_RECHECK_DELAY);
        self.schedule_wait(
            RetryDelay::new(delay, DelaySource::Recheck, MAX_RECHECK_DELAY),
            self.context.now,
        );
        self.transition_to(State::NeedsReview, Some(reason));
    }

    fn back_off(&mut self, classified: &ClassifiedResponse) -> RetryDelay {
        self.back_off_from(classified.completed_at, classified.delay)
    }

    fn back_off_from(&mut self, start: Timestamp, delay: Option<Duration>) -> RetryDelay {
        let checkpoint = &self.action_state.checkpoint;
        let wait = self.get_retry_policy().compute_delay(
            checkpoint.retry.backoff_count,
            delay,
            self.context.jitter,
        );
        self.action_state.checkpoint.retry.backoff_count =
            checkpoint.retry.backoff_count.saturating_add(1);
        self.schedule_wait(wait, start);
        wait
    }

    fn schedule_wait(&mut self, wait: RetryDelay, start: Timestamp) {
        self.detail.retry_delay = Some(wait);
        self.action_state.schedule = Schedule::At(start + wait.to_duration());
    }

    /// Schedules `phase` immediately and resets the backoff.
    fn advance_to(&mut self, phase: Phase) {
        let checkpoint = &mut self.action_state.checkpoint;
        checkpoint.phase = phase;
        checkpoint.retry.backoff_count = 0;
        checkpoint.retry.inconclusive_since = None;
        self.action_state.schedule = Schedule::Now;
    }

    fn add_note(&mut self, text: impl AsRef<str>) {
        let text = self.operation.endpoint.credentials.redact(text.as_ref());
        self.detail.note = Some(match self.detail.note.take() {
            Some(existing_note) => format!("{existing_note}; {text}"),
            None => text,
        });
    }

    /// Records the expected values of `conditions` and the actual values of `object` for the
    /// reviewer.
    fn record_comparison(&mut self, conditions: &Conditions, route: &Route, object: &Value) {
        let rows = self.with_scope(|scope| Ok(conditions.render(scope)?.compare_fields(object)));
        self.detail.comparisons = rows.unwrap_or_default();
        for actual in self.detail.comparisons.iter_mut().filter_map(|row| row.actual.as_mut()) {
            *actual = route.endpoint.credentials.redact(actual);
        }
    }

    fn get_render_context(&self) -> RenderContext<'_> {
        RenderContext::new(self.action, &self.action_state)
    }

    fn with_scope<T>(
        &self,
        render: impl FnOnce(&Scope) -> Result<T, RenderError>,
    ) -> Result<T, RenderError> {
        self.operation.with_scope(self.get_render_context(), render)
    }

    fn get_scheduled_time(&self) -> Option<Timestamp> {
        match self.action_state.schedule {
            Schedule::At(timestamp) => Some(timestamp),
            _ => None,
        }
    }

    fn get_access(&self) -> Access {
        self.action_state.get_step().get_access()
    }

    fn get_retry_policy(&self) -> RetryPolicy {
        self.operation.endpoint.retry[self.action.pool]
    }

    fn finish(self) -> Result<Change, InvalidTransition> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self.into_change()),
        }
    }

    fn into_change(mut self) -> Change {
        // A change without an entry, such as a lease for a read, must still advance the fence.
        self.action_state.seq += i32::from(self.entries.is_empty());
        Change {
            action_state: self.action_state,
            entries: self.entries,
            throttled_until: self.throttled_until,
            found_target_ids: self.found_target_ids,
            refresh: self.refresh,
        }
    }
}
