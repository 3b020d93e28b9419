//! Runs actions through seeded fault sequences, and checks the machine against a model of the
//! provider.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;
use sluis_core::{
    action::{checkpoint::Schedule, state::State},
    classify::ClassifiedResponse,
    contract::step::Step,
    http::response::SendResult,
    machine::{Decision, PlannedRequest},
};

use crate::{Model, SECOND, build_operation, build_response};

fn inject_fault(
    model: &mut Model,
    planned_request: &PlannedRequest,
    fault_index: usize,
) -> SendResult {
    let provider_result = (fault_index >= 8).then(|| model.execute_request(planned_request.step));
    match (fault_index, provider_result) {
        (0..5, _) => build_response([400, 401, 409, 412, 429][fault_index], json!({})),
        (5, _) => SendResult::Unreachable(String::new()),
        (6 | 8, _) => SendResult::NoResponse(String::new()),
        (7 | 9, _) | (_, None) => build_response(503, json!({})),
        (10, _) if planned_request.step == Step::Write => build_response(202, json!({})),
        (_, Some(provider_result)) => provider_result,
    }
}

fn run_step(model: &mut Model, rng: &mut Xoshiro256PlusPlus) {
    let scheduled_at = if let Schedule::At(timestamp) = model.action_state.schedule {
        timestamp
    } else {
        model.now
    };
    model.now =
        model.now.max(scheduled_at) + SECOND * [0, 0, 0, 1, 50, 200][rng.random_range(0..6)];
    if rng.random_ratio(1, 50) {
        return model
            .build_machine()
            .handle_restore("")
            .unwrap()
            .into_iter()
            .for_each(|change| model.commit_change(change));
    }
    if model.action_state.schedule == Schedule::Never
        || (model.action_state.state.needs_attention() && rng.random())
    {
        // The reviewer reports the provider's state correctly, but may submit a decision that is
        // not allowed.
        let correct_decision = if model.creation_times.is_empty() {
            Decision::Absent
        } else {
            Decision::Exists("1".into())
        };
        let decisions = [
            correct_decision.clone(),
            correct_decision,
            Decision::Retry,
            Decision::Release,
            Decision::Reject,
            Decision::Correct { reversed: false },
        ];
        let decided =
            model.build_machine().apply_decision(&decisions[rng.random_range(0..6)], "", "");
        return decided.into_iter().for_each(|change| model.commit_change(change));
    }

    let Some(planned_request) = model.claim_action() else { return };
    let intent_seq = model.action_state.seq;
    let scenario = rng.random_range(0..10);
    let send_result =
        (scenario > 1).then(|| inject_fault(model, &planned_request, rng.random_range(0..16)));
    let classified = send_result.as_ref().map(|send_result| {
        ClassifiedResponse::new(
            model.operation,
            planned_request.step,
            planned_request.cost,
            send_result,
            model.now,
        )
    });
    match (scenario, &classified) {
        (0, _) => model.commit_change(model.build_machine().handle_not_sent("").unwrap()),
        (4.., Some(classified)) => model.commit_change(
            model.build_machine().handle_response(&planned_request, classified).unwrap(),
        ),
        _ => {
            model.now = model.now + crate::LEASE;
            model.commit_change(model.build_machine().expire_lease(model.now).unwrap());
            let late_change = (planned_request.step == Step::Write && rng.random()).then(|| {
                model
                    .build_machine()
                    .handle_late_response(intent_seq, &planned_request, classified.as_ref())
                    .unwrap()
            });
            late_change.flatten().into_iter().for_each(|change| model.commit_change(change));
        }
    }
}

#[test]
fn no_fault_sequence_duplicates_loses_or_misreports_a_write() {
    let mut verified_count = 0;
    for seed in 0..6400 {
        let operation = build_operation(seed);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut model = Model::new(&operation);
        for _ in 0..60 {
            if !model.action_state.is_closed() {
                run_step(&mut model, &mut rng);
            }
        }
        verified_count += usize::from(model.action_state.state == State::Verified);
    }
    assert!(verified_count > 2400, "only {verified_count} actions were verified");
}
