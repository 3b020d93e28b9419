//! Lookups and read-backs, which determine whether the object exists at the provider.

use serde_json::Value;

use super::{Machine, PlannedRequest, RequestWithCost};
use crate::{
    action::{
        checkpoint::{Phase, Schedule},
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::{
        PageError,
        lookup::{Lookup, LookupCursor, LookupHit, LookupPage, MatchResult},
        step::Step,
    },
    http::{class::ResponseClass, response::HttpResponse},
    limits::backoff::{DelaySource, RetryDelay},
    template::RenderError,
    value::{pointer::Pointer, time::format_duration},
};

/// The reason that a lookup or read-back is inconclusive, so that it must be repeated.
#[derive(Debug, PartialEq, thiserror::Error)]
enum VerifyError {
    #[error("the read failed")]
    ReadFailed,
    #[error("the response contains no object")]
    MissingObject,
    #[error("the response does not contain the expected target id at {pointer}")]
    UnexpectedTargetId { pointer: Pointer },
    #[error("a match has no id at {pointer}")]
    MissingTargetId { pointer: Pointer },
    #[error(transparent)]
    Page(#[from] PageError),
    #[error(transparent)]
    Render(#[from] RenderError),
}

impl<'a> Machine<'a> {
    pub(super) fn plan_read_back(&mut self) -> Option<RequestWithCost> {
        let Some(read_back) = &self.operation.read_back else { return self.plan_lookup() };
        let request = self.with_scope(|scope| read_back.render(scope));
        let request = self.unwrap_or_review(request)?;
        Some(self.prepare_read(Phase::ReadBack, read_back, request))
    }

    pub(super) fn plan_lookup(&mut self) -> Option<RequestWithCost> {
        let lookup_with_cursor = self.get_lookup_cursor();
        self.action_state.checkpoint.phase = Phase::Lookup(None);
        let Some((lookup, cursor)) = lookup_with_cursor else {
            self.handle_missing_lookup();
            return None;
        };
        let request = self.with_scope(|scope| {
            lookup.render_criteria(scope)?;
            lookup.render_request(scope, cursor.next_page.as_deref())
        });
        let request = self.unwrap_or_review(request)?;
        Some(self.prepare_read(Phase::Lookup(Some(cursor)), &lookup.request, request))
    }

    pub(super) fn get_verification_phase(&self) -> Phase {
        if self.operation.read_back.is_some() { Phase::ReadBack } else { Phase::Lookup(None) }
    }

    /// Returns the current lookup with its cursor, which is new if no lookup is in progress.
    /// Returns `None` if the operation has no lookup.
    fn get_lookup_cursor(&self) -> Option<(&'a Lookup, LookupCursor)> {
        let lookups = &self.operation.lookups;
        let cursor = match &self.action_state.checkpoint.phase {
            Phase::Lookup(Some(cursor)) if cursor.lookup_index < lookups.len() => cursor.clone(),
            _ => LookupCursor { started_at: self.context.now, ..LookupCursor::default() },
        };
        Some((lookups.get(cursor.lookup_index)?, cursor))
    }

    fn handle_missing_lookup(&mut self) {
        if self.action_state.checkpoint.remote.is_existing() {
            self.add_note("the operation has no read-back or lookup that could confirm it");
            self.request_review(Reason::Unconfirmed);
        } else {
            self.handle_absent_target();
        }
    }

    pub(super) fn handle_read_response(
        &mut self,
        planned_request: &PlannedRequest,
        classified: &ClassifiedResponse,
    ) {
        let status = classified.response.map(|response| response.status);
        let success = classified.response.filter(|_| classified.class == ResponseClass::Success);
        let outcome = match (self.action_state.get_step(), self.get_lookup_cursor(), success) {
            (Step::ReadBack, _, Some(response)) => self.handle_read_back(response, classified),
            (Step::LookUp, Some((lookup, cursor)), _)
                if cursor.page_count == 0 && status.is_some() && status == lookup.absent_status =>
            {
                self.handle_lookup_page(
                    lookup,
                    cursor,
                    LookupPage { items: &[], next_page: None },
                    classified,
                )
            }
            (Step::LookUp, Some((lookup, cursor)), Some(response)) => lookup
                .parse_page(
                    &self.operation.endpoint,
                    &planned_request.request,
                    response,
                    cursor.page_count + 1,
                )
                .map_err(VerifyError::from)
                .and_then(|page| self.handle_lookup_page(lookup, cursor, page, classified)),
            (step, ..) => {
                // A newly created object may not be readable yet.
                let may_be_lagging = step == Step::ReadBack && status == Some(404);
                if classified.class == ResponseClass::Invalid
                    && self.action_state.checkpoint.remote.is_asserted()
                {
                    return self.reject_target_id("the provider has no object with that id");
                }
                if classified.class == ResponseClass::Invalid && !may_be_lagging {
                    let phase = self.action_state.checkpoint.phase.to_start();
                    return self.review_and_recheck(self.get_read_failure_reason(), phase);
                }
                Err(VerifyError::ReadFailed)
            }
        };
        if let Err(error) = outcome {
            self.add_note(error.to_string());
            self.retry_read(self.get_read_failure_reason(), classified);
        }
    }

    fn handle_read_back(
        &mut self,
        response: &HttpResponse,
        classified: &ClassifiedResponse,
    ) -> Result<(), VerifyError> {
        let read = self.operation.read_back.as_ref();
        let object = response
            .parse_json()
            .zip(read)
            .and_then(|(body, read)| read.object_pointer.find_first(body));
        let object = object.filter(|value| value.is_object()).ok_or(VerifyError::MissingObject)?;
        if let Some(pointer) = &self.operation.target_id
            && pointer.get_text(object).as_deref() != self.action_state.get_target_id()
        {
            return Err(VerifyError::UnexpectedTargetId { pointer: pointer.clone() });
        }
        let match_result = match self
            .with_scope(|scope| self.operation.find_lookup_mismatch(scope, object))
        {
            Ok(Some(difference)) if self.action_state.checkpoint.remote.is_asserted() => {
                self.reject_target_id(&format!("that id is another action's object: {difference}"));
                return Ok(());
            }
            // After a lost response the lookup would miss this object, and the write could be sent
            // twice.
            Ok(Some(difference)) => {
                Ok(MatchResult::Differs(format!("the lookup would not find it: {difference}")))
            }
            other => other.and_then(|_| self.match_object(object)),
        };
        if let Ok(MatchResult::Differs(_)) = match_result {
            self.record_comparison(&self.operation.expect, self.operation, object);
        }
        self.confirm_existence(self.action_state.get_target_id().map(String::from));
        match match_result {
            Ok(MatchResult::Pending) => self.retry_read(Reason::Pending, classified),
            match_result => self.apply_match_result(match_result, Reason::ReadBack),
        }
        Ok(())
    }

    /// Discards the `target_id` that a reviewer asserted after its read-back failed, and returns the
    /// action to `needs_review`.
    fn reject_target_id(&mut self, message: &str) {
        self.add_note(message);
        self.action_state.checkpoint.remote.clear_assertion();
        self.review_and_recheck(self.get_read_failure_reason(), Phase::Lookup(None));
    }

    fn handle_lookup_page(
        &mut self,
        lookup: &Lookup,
        mut cursor: LookupCursor,
        page: LookupPage,
        classified: &ClassifiedResponse,
    ) -> Result<(), VerifyError> {
        let criteria = self.with_scope(|scope| lookup.render_criteria(scope))?;
        for item in page.items.iter().filter(|item| criteria.matches(item)) {
            let target_id = extract_target_id(self.operation.target_id.as_ref(), item)?;
            match criteria.matches_exactly(item) {
                true => cursor
                    .add_hit(LookupHit { target_id, match_result: self.match_object(item)? })?,
                false => cursor.has_inexact_match = true,
            }
        }
        if !cursor.advance_page(page, self.operation.lookups.len())? {
            self.action_state.checkpoint.phase = Phase::Lookup(Some(cursor));
            self.action_state.schedule = Schedule::Now;
            self.add_note("the lookup continues with the next request");
            self.record_pending_read(Reason::AwaitingProof);
            return Ok(());
        }
        self.action_state.checkpoint.phase = Phase::Lookup(None);
        self.found_target_ids =
            cursor.hits.iter().filter_map(|hit| hit.target_id.clone()).collect();
        cursor.hits.retain(|hit| {
            hit.target_id.as_ref().is_none_or(|id| !self.assigned_target_ids.contains(id))
        });
        if !self.assigned_target_ids.is_empty() {
            self.add_note(format!(
                "skipped target ids of other actions: {}",
                self.assigned_target_ids.join(", ")
            ));
        }
        match cursor.hits.as_slice() {
            [] if cursor.has_inexact_match && !self.action_state.checkpoint.approval.is_decided => {
                self.add_note(
                    "an object matches by value but not exactly, so it may belong to another action",
                );
                self.review_and_recheck(Reason::TargetMismatch, Phase::Lookup(None));
            }
            [] => self.handle_no_match(&cursor, classified),
            [hit] => self.handle_single_match(hit.clone(), classified),
            hits => {
                let ids: Vec<_> = hits.iter().filter_map(|hit| hit.target_id.as_deref()).collect();
                self.add_note(format!("{} objects match: {}", hits.len(), ids.join(", ")));
                self.action_state.checkpoint.remote.record_duplicates();
                self.review_and_recheck(Reason::DuplicateTarget, Phase::Lookup(None));
            }
        }
        Ok(())
    }

    fn handle_single_match(&mut self, hit: LookupHit, classified: &ClassifiedResponse) {
        self.add_note(format!("the lookup found {}", hit.target_id.as_deref().unwrap_or("it")));
        self.confirm_existence(hit.target_id);
        // A listing may omit fields of the object, so a read-back is authoritative.
        if self.operation.read_back.is_some() {
            self.advance_to(Phase::ReadBack);
            return self.record_pending_read(Reason::AwaitingProof);
        }
        match hit.match_result {
            MatchResult::Pending => self.retry_read(Reason::Pending, classified),
            match_result => self.apply_match_result(Ok(match_result), Reason::FoundByLookup),
        }
    }

    fn handle_no_match(&mut self, cursor: &LookupCursor, classified: &ClassifiedResponse) {
        self.add_note("the lookup found nothing");
        if self.action_state.checkpoint.remote.is_existing() {
            return self.retry_read(Reason::Unconfirmed, classified);
        }
        self.action_state.checkpoint.retry.inconclusive_since = None;
        let Some(unknown_outcome) = self.action_state.checkpoint.remote.get_unknown_outcome()
        else {
            return self.handle_absent_target();
        };
        let settled_at = unknown_outcome.ended_at + self.operation.settle;
        if cursor.started_at >= settled_at {
            self.action_state.checkpoint.remote.set_confirmed_absent(true);
            return self.handle_absent_target();
        }
        let wait = self.back_off(classified);
        let remaining = settled_at.duration_since(classified.completed_at);
        if wait.to_duration() >= remaining {
            self.schedule_wait(
                RetryDelay::new(remaining, DelaySource::Settle, self.operation.settle),
                classified.completed_at,
            );
        }
        self.record_pending_read(Reason::OutcomeUnknown);
    }

    fn handle_absent_target(&mut self) {
        match (self.action_state.checkpoint.remote.get_unknown_outcome(), self.action_state.state) {
            // A reviewer may be booking it manually, so only a lookup match ends a review
            // automatically.
            (Some(_), State::NeedsReview) => {
                self.review_and_recheck(Reason::OutcomeUnknown, Phase::Lookup(None))
            }
            (Some(_), _) => self.resend_or_review(),
            (None, _) => {
                self.action_state.checkpoint.preconditions.lookup_at = Some(self.context.now);
                self.advance_to(Phase::Write);
                self.transition_to(State::Queued, Some(Reason::NotThereYet));
            }
        }
    }

    /// Retries the read. Transitions to `needs_review` once reads have been inconclusive for
    /// `prove_within`.
    pub(super) fn retry_read(&mut self, reason: Reason, classified: &ClassifiedResponse) {
        let phase = self.action_state.checkpoint.phase.to_start();
        self.action_state.checkpoint.phase = phase.clone();
        if self.action_state.state == State::NeedsReview {
            return self.review_and_recheck(self.action_state.reason.unwrap_or(reason), phase);
        }
        let inconclusive_since =
            *self.action_state.checkpoint.retry.inconclusive_since.get_or_insert(self.context.now);
        if self.context.now.duration_since(inconclusive_since) >= self.operation.prove_within {
            self.add_note(format!(
                "not verified within {}",
                format_duration(self.operation.prove_within)
            ));
            return self.review_and_recheck(
                if reason == Reason::Pending { reason } else { self.get_read_failure_reason() },
                phase,
            );
        }
        self.back_off(classified);
        self.record_pending_read(reason);
    }

    /// Returns the reason to record when a read for this action fails.
    fn get_read_failure_reason(&self) -> Reason {
        match &self.action_state.checkpoint {
            checkpoint if checkpoint.remote.is_existing() => Reason::Unconfirmed,
            checkpoint if checkpoint.remote.is_in_doubt() => Reason::OutcomeUnknown,
            checkpoint if checkpoint.phase == Phase::Fetch => Reason::ReadFailed,
            _ => Reason::LookupFailed,
        }
    }

    pub(super) fn match_object(&self, object: &Value) -> Result<MatchResult, RenderError> {
        if self.operation.expect.is_empty() && self.operation.pending.is_empty() {
            return Ok(MatchResult::Matches);
        }
        self.with_scope(|scope| {
            let pending = self.operation.pending.render(scope)?;
            if pending.is_nonempty_match(object) {
                return Ok(MatchResult::Pending);
            }
            let expect = self.operation.expect.render(scope)?;
            let redact = |text: String| self.operation.endpoint.credentials.redact(&text);
            let find_near_match =
                || expect.describe_deviations(object).map(MatchResult::WithinTolerance);
            Ok(expect
                .describe_differences(object)
                .map(redact)
                .map(MatchResult::Differs)
                .or_else(find_near_match)
                .unwrap_or(MatchResult::Matches))
        })
    }

    pub(super) fn apply_match_result(
        &mut self,
        match_result: Result<MatchResult, RenderError>,
        verification: Reason,
    ) {
        self.action_state.checkpoint.phase = self.get_verification_phase();
        match self.unwrap_or_review(match_result) {
            Some(MatchResult::Differs(differences)) => {
                self.add_note(differences);
                self.review_and_recheck(Reason::TargetMismatch, self.get_verification_phase());
            }
            Some(MatchResult::WithinTolerance(deviations)) => {
                self.add_note(deviations);
                self.apply_match_result(Ok(MatchResult::Matches), verification);
            }
            Some(MatchResult::Matches) if self.action_state.first_intent_seq.is_none() => {
                self.start_final_checks(Reason::AlreadyThere);
            }
            Some(MatchResult::Matches) => self.start_final_checks(verification),
            Some(MatchResult::Pending) => {
                self.review_and_recheck(Reason::Pending, self.get_verification_phase())
            }
            None => {}
        }
    }
}

/// Returns the id of `item`, or `None` if the operation has no `target_id` pointer.
fn extract_target_id(
    pointer: Option<&Pointer>,
    item: &Value,
) -> Result<Option<String>, VerifyError> {
    let Some(pointer) = pointer else { return Ok(None) };
    let target_id = pointer.get_id(item);
    target_id.map(Some).ok_or_else(|| VerifyError::MissingTargetId { pointer: pointer.clone() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn match_without_id_is_an_error() {
        let pointer: Pointer = "/id".parse().unwrap();
        let error = extract_target_id(Some(&pointer), &json!({"number": 7})).unwrap_err();
        assert_eq!(error, VerifyError::MissingTargetId { pointer });
        assert_eq!(error.to_string(), "a match has no id at /id");
    }
}
