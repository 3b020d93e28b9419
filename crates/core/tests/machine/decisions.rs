//! Decisions that must neither send a write early nor hide one that may exist.

use serde_json::json;
use sluis_core::{
    action::{
        checkpoint::Schedule,
        state::{Reason, State},
    },
    classify::ClassifiedResponse,
    contract::{Operation, step::Step},
    http::response::SendResult,
    machine::{Decision, DecisionError, PlannedRequest},
};

use crate::{Model, SECOND, build_operation, build_response};

const READ_BACK: u64 = 0b001;
const LOOKUP: u64 = 0b010;
const RESEND_IF_ABSENT: u64 = 0b100;

impl Model<'_> {
    fn apply_decision(&mut self, decision: Decision) -> Result<(), DecisionError> {
        let change = self.build_machine().apply_decision(&decision, "", "")?;
        self.commit_change(change);
        Ok(())
    }

    fn record_result(&mut self, request: &PlannedRequest, result: &SendResult) {
        let classified =
            ClassifiedResponse::new(self.operation, request.step, request.cost, result, self.now);
        self.commit_change(self.build_machine().handle_response(request, &classified).unwrap());
    }

    /// Runs the action without faults until it is closed or needs review.
    fn run_until_stopped(&mut self) {
        for _ in 0..50 {
            if self.action_state.is_closed() || self.action_state.state == State::NeedsReview {
                return;
            }
            // The jitter can reduce a backoff to zero, so the clock must also advance by itself.
            self.now = self.now + 10 * SECOND;
            if let Schedule::At(timestamp) = self.action_state.schedule {
                self.now = self.now.max(timestamp);
            }
            if let Some(request) = self.claim_action() {
                let result = self.execute_request(request.step);
                self.record_result(&request, &result);
            }
        }
        panic!("the action is still {}", self.action_state.state);
    }
}

/// Returns an action in review whose write was not applied, and whose response was lost.
fn create_action_in_doubt(operation: &Operation) -> Model<'_> {
    let mut model = Model::new(operation);
    let write = model.claim_action().unwrap();
    model.record_result(&write, &SendResult::NoResponse(String::new()));
    model.run_until_stopped();
    assert_eq!(model.action_state.reason, Some(Reason::OutcomeUnknown));
    model
}

#[test]
fn write_after_restore_waits_for_not_before() {
    for feature_bits in [READ_BACK, READ_BACK | LOOKUP, READ_BACK | LOOKUP | RESEND_IF_ABSENT] {
        let operation = build_operation(feature_bits);
        let mut model = Model::new(&operation);
        let not_before = model.now + 7 * 86_400 * SECOND;
        model.action.not_before = Some(not_before);
        model.action_state.schedule = Schedule::At(not_before);
        model.commit_change(model.build_machine().handle_restore("").unwrap().unwrap());
        model.run_until_stopped();
        if feature_bits & RESEND_IF_ABSENT == 0 {
            model.apply_decision(Decision::Absent).unwrap();
            model.run_until_stopped();
        }
        assert_eq!(model.action_state.state, State::Verified);
        assert!(model.creation_times[0] >= not_before, "the write was sent before not_before");
    }
}

#[test]
fn cancelling_an_action_in_doubt_requires_reversed() {
    let operation = build_operation(READ_BACK);
    let mut model = create_action_in_doubt(&operation);
    assert_eq!(
        model.apply_decision(Decision::Cancel { reversed: false }),
        Err(DecisionError::ReversalRequired)
    );
    model.apply_decision(Decision::Cancel { reversed: true }).unwrap();
    assert_eq!(model.action_state.state, State::Cancelled);
}

#[test]
fn cancelling_an_existing_object_requires_reversed() {
    let operation = build_operation(READ_BACK);
    let mut model = Model::new(&operation);
    let write = model.claim_action().unwrap();
    let result = model.execute_request(Step::Write);
    model.record_result(&write, &result);
    let read_back = model.claim_action().unwrap();
    model.record_result(&read_back, &build_response(400, json!({})));
    assert_eq!(model.action_state.reason, Some(Reason::Unconfirmed));

    assert_eq!(
        model.apply_decision(Decision::Cancel { reversed: false }),
        Err(DecisionError::ReversalRequired)
    );
    model.creation_times.clear();
    model.apply_decision(Decision::Cancel { reversed: true }).unwrap();
    assert_eq!(model.action_state.get_target_id(), Some("1"));
}

#[test]
fn cancelling_an_unsent_action_or_a_value_needs_no_reversal() {
    let operation = Operation { sets_value: true, ..build_operation(READ_BACK) };
    create_action_in_doubt(&operation)
        .apply_decision(Decision::Cancel { reversed: false })
        .unwrap();
    Model::new(&build_operation(READ_BACK))
        .apply_decision(Decision::Cancel { reversed: false })
        .unwrap();
}

#[test]
fn refuted_assertion_restores_the_previous_remote_state() {
    let operation = build_operation(READ_BACK);
    let mut model = create_action_in_doubt(&operation);
    let expected = model.action_state.checkpoint.remote.clone();
    model.apply_decision(Decision::Exists("2".into())).unwrap();
    assert_eq!(model.action_state.get_target_id(), Some("2"));
    model.run_until_stopped();
    assert_eq!(model.action_state.checkpoint.remote, expected);
}
