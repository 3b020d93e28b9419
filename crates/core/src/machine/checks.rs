//! Runs an operation's checks, one request each: before the write, and again after its
//! verification.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use serde_json::Value;

use super::{
    Machine, RequestWithCost, SourceRefresh,
    prepare::{MAX_STORED_READ_BYTES, READ_RESULT_TTL},
};
use crate::{
    action::{
        check::CheckResult,
        checkpoint::{Phase, Preconditions},
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::check::Check,
    http::class::ResponseClass,
    value::time::format_duration,
};

/// How long a confirmation that the source has the action's version stays valid.
const SOURCE_CHECK_TTL: Duration = Duration::from_secs(2);

impl<'a> Machine<'a> {
    /// Returns the first check that has neither passed nor been overridden.
    pub(super) fn get_current_check(&self) -> Option<&'a Check> {
        let checkpoint = &self.action_state.checkpoint;
        self.operation.checks.iter().find(|check| {
            !checkpoint.preconditions.passed_checks.contains(&check.name)
                && !checkpoint.approval.overridden_checks.contains(&check.name)
        })
    }

    /// Returns the phase in which the next check runs.
    fn get_check_phase(&self) -> Phase {
        match self.action_state.checkpoint.phase {
            Phase::PostCheck(verification) => Phase::PostCheck(verification),
            _ => Phase::PreCheck,
        }
    }

    fn is_post_check(&self) -> bool {
        matches!(self.action_state.checkpoint.phase, Phase::PostCheck(_))
    }

    /// Calls [`Self::plan_check`], and restarts the checks if all have passed but the results have
    /// expired. Does not restart while a check is pending, since that would also reset its timeout.
    pub(super) fn plan_check_with_expiry(&mut self) -> ControlFlow<Option<RequestWithCost>> {
        self.plan_check()?;
        self.clear_expired_checks();
        self.plan_check()
    }

    /// Plans the next check. Returns `Continue` if no check remains.
    fn plan_check(&mut self) -> ControlFlow<Option<RequestWithCost>> {
        while let Some(check) = self.get_current_check() {
            let evaluation = self.with_scope(|scope| {
                let local_object =
                    check.payload.render_optional(scope)?.filter(|_| check.read.is_none());
                Ok((
                    check.render_request(scope)?,
                    local_object
                        .map(|object| check.evaluate(scope, self.action, &object))
                        .transpose()?,
                ))
            });
            match (self.unwrap_or_review(evaluation), &check.read) {
                (None, _) => return Break(None),
                (Some((Some(request), _)), Some((read, _))) => {
                    return Break(Some(self.prepare_read(
                        self.get_check_phase(),
                        &read.request,
                        request,
                    )));
                }
                (Some((_, None | Some(CheckResult::Passed))), _) => self
                    .action_state
                    .checkpoint
                    .preconditions
                    .passed_checks
                    .push(check.name.clone()),
                (Some((_, Some(finding))), _) => {
                    self.action_state.checkpoint.phase = self.get_check_phase();
                    self.apply_finding(check, finding, None);
                    return Break(None);
                }
            }
        }
        Continue(())
    }

    /// Checks the source again if the write was delayed. Does so only once, because otherwise a
    /// slow budget shared by the check and the write would starve the write.
    pub(super) fn reconfirm_source(&mut self) -> ControlFlow<Option<RequestWithCost>> {
        let now = self.context.now;
        let checkpoint = &mut self.action_state.checkpoint;
        if checkpoint.preconditions.is_source_reconfirmed
            || checkpoint
                .preconditions
                .source_checked_at
                .is_none_or(|checked_at| now.duration_since(checked_at) < SOURCE_CHECK_TTL)
        {
            return Continue(());
        }
        checkpoint.preconditions.is_source_reconfirmed = true;
        checkpoint.preconditions.passed_checks.retain(|name| {
            self.operation.checks.iter().any(|check| check.name == *name && check.source.is_none())
        });
        self.plan_check()
    }

    /// Restarts the checks after the object was found at the provider, since they must still pass.
    pub(super) fn start_final_checks(&mut self, verification: Reason) {
        self.action_state.checkpoint.phase = Phase::PostCheck(verification);
        self.action_state.checkpoint.preconditions = Preconditions::default();
        self.advance_after_check();
    }

    pub(super) fn plan_final_check(&mut self, verification: Reason) -> Option<RequestWithCost> {
        self.plan_check().break_value().unwrap_or_else(|| {
            self.transition_to(State::Verified, Some(verification));
            None
        })
    }

    pub(super) fn handle_check_response(&mut self, classified: &ClassifiedResponse) {
        let Some(check) = self.get_current_check() else { return self.advance_after_check() };
        let success = classified.response.filter(|_| classified.class == ResponseClass::Success);
        let object = success
            .zip(check.read.as_ref())
            .and_then(|(response, (read, _))| read.extract_result(response))
            .filter(|value| value.as_array().is_none_or(|list| !list.is_empty()));
        let object =
            object.map(|result| self.with_scope(|scope| check.compute_values(scope, result)));
        let Some(object) = self.unwrap_or_review(object.transpose()) else { return };
        let is_rejected = classified.class == ResponseClass::Invalid
            && classified.response.is_some_and(|response| response.status != 404);
        let finding = match &object {
            Some(object) => self.with_scope(|scope| check.evaluate(scope, self.action, object)),
            None if is_rejected => Ok(CheckResult::Failed("its read request was rejected".into())),
            None => Ok(CheckResult::Pending("its read has returned no object yet".into())),
        };
        let Some(finding) = self.unwrap_or_review(finding) else { return };
        if let (CheckResult::Failed(_) | CheckResult::Pending(_), Some(route)) =
            (&finding, check.get_route())
        {
            self.record_comparison(&check.expect, route, object.as_ref().unwrap_or(&Value::Null));
        }
        // Once a write intent is recorded, the values that its lookups search for must not change.
        let should_store = |value: &Value| {
            matches!(finding, CheckResult::Passed)
                && self.action_state.first_intent_seq.is_none()
                && value.to_string().len() <= MAX_STORED_READ_BYTES
        };
        let stored_read = object.filter(should_store).map(|value| (check.name.clone(), value));
        self.action_state.checkpoint.inputs.reads.extend(stored_read);
        self.apply_finding(check, finding, classified.delay);
    }

    fn apply_finding(&mut self, check: &Check, finding: CheckResult, delay: Option<Duration>) {
        match finding {
            CheckResult::Passed => {
                self.add_note(format!("the check {} passed", check.name));
                self.pass_check(check);
            }
            CheckResult::VersionChanged(version) => {
                let reference = self.with_scope(|scope| check.payload.render(scope)).ok();
                let message = format!("its source is now at version {version}");
                self.refresh = check.source.as_ref().zip(reference).map(|(source, reference)| {
                    SourceRefresh { source: source.name.clone(), reference, version }
                });
                if self.operation.sets_value && self.is_post_check() {
                    self.add_note(format!("{message}, which will be set next"));
                    return self.pass_check(check);
                }
                self.apply_finding(check, CheckResult::Pending(message), delay);
            }
            CheckResult::Pending(message) if self.may_wait_for(check) => {
                self.add_note(format!("the check {} does not hold yet: {message}", check.name));
                self.back_off_from(self.context.now, delay);
                self.record_pending_read(Reason::AwaitingCheck);
            }
            CheckResult::Pending(message) => self.fail_check(
                check,
                &format!("after {}, {message}", format_duration(check.pending_timeout)),
            ),
            CheckResult::Failed(message) => self.fail_check(check, &message),
        }
    }

    fn clear_expired_checks(&mut self) {
        let now = self.context.now;
        let checkpoint = &mut self.action_state.checkpoint;
        if checkpoint
            .preconditions
            .checked_at
            .take_if(|checked_at| now.duration_since(*checked_at) > READ_RESULT_TTL)
            .is_some()
        {
            checkpoint.preconditions.passed_checks.clear();
        }
    }

    fn pass_check(&mut self, check: &Check) {
        if !self.is_post_check() {
            self.clear_expired_checks();
        }
        let checkpoint = &mut self.action_state.checkpoint;
        checkpoint.preconditions.passed_checks.push(check.name.clone());
        checkpoint.preconditions.source_checked_at = check
            .source
            .as_ref()
            .map(|_| self.context.now)
            .or(checkpoint.preconditions.source_checked_at);
        self.advance_after_check();
    }

    fn may_wait_for(&mut self, check: &Check) -> bool {
        let inconclusive_since =
            *self.action_state.checkpoint.retry.inconclusive_since.get_or_insert(self.context.now);
        self.action_state.state != State::NeedsReview
            && self.context.now.duration_since(inconclusive_since) < check.pending_timeout
    }

    fn fail_check(&mut self, check: &Check, message: &str) {
        self.add_note(format!("the check {} fails: {message}", check.name));
        self.detail.link = check.link.as_ref().and_then(|link| {
            self.with_scope(|scope| {
                link.render_escaped_text(scope, |text| {
                    Ok(crate::http::request::percent_encode(text))
                })
            })
            .ok()
        });
        self.review_and_recheck(Reason::CheckFailed, self.get_check_phase());
    }

    fn advance_after_check(&mut self) {
        match self.action_state.checkpoint.phase {
            Phase::PostCheck(verification) if self.get_current_check().is_none() => {
                self.transition_to(State::Verified, Some(verification))
            }
            Phase::PostCheck(verification) => {
                self.advance_to(Phase::PostCheck(verification));
                self.record_pending_read(Reason::AwaitingCheck);
            }
            _ => {
                self.action_state.checkpoint.preconditions.checked_at = Some(self.context.now);
                self.queue_write();
            }
        }
    }
}
