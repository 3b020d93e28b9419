//! Explores every interleaving in which two workers claim, send_request, freeze, crash and record_result, up to a
//! maximum depth.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use serde_json::json;
use sluis_core::{
    action::{checkpoint::Schedule, state::State},
    classify::ClassifiedResponse,
    contract::{IfAbsent, step::Step},
    http::response::SendResult,
    machine::PlannedRequest,
    value::time::Timestamp,
};

use crate::{KEY_WINDOW, LEASE, Model, build_operation, build_response};

#[derive(Clone, Debug)]
struct Lease {
    planned_request: PlannedRequest,
    seq: i32,
    /// The outcome, completion time, response status and body, once the request has completed.
    completion: Option<(RequestOutcome, Timestamp, u16, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum RequestOutcome {
    Responded,
    ResponseLost,
    RequestLost,
    Throttled,
    Rejected,
}

#[derive(Clone)]
struct SystemState<'a> {
    model: Model<'a>,
    workers: [Option<Lease>; 2],
}

impl SystemState<'_> {
    fn get_successors(&self) -> Vec<Self> {
        let mut successors = Vec::new();
        let mut add_successor = |change: &dyn Fn(&mut Self)| {
            let mut system = self.clone();
            change(&mut system);
            system.model.assert_invariants();
            successors.extend(system.is_within_freeze_limit().then_some(system));
        };
        let schedule = self.model.action_state.schedule;
        let idle_worker = self.workers.iter().position(Option::is_none);
        match (schedule, idle_worker) {
            (Schedule::Leased(lease_end), _) => add_successor(&|system| {
                system.model.now = system.model.now.max(lease_end);
                system
                    .model
                    .commit_change(system.model.build_machine().expire_lease(lease_end).unwrap());
            }),
            (Schedule::Now | Schedule::At(_), Some(worker)) => add_successor(&|system| {
                system.model.now = if let Schedule::At(timestamp) = schedule {
                    system.model.now.max(timestamp)
                } else {
                    system.model.now
                };
                system.workers[worker] = system.model.claim_action().map(|planned_request| Lease {
                    planned_request,
                    seq: system.model.action_state.seq,
                    completion: None,
                });
            }),
            _ => {}
        }
        add_successor(&|system| system.model.now = system.model.now + KEY_WINDOW);
        for (worker, lease) in self
            .workers
            .iter()
            .enumerate()
            .filter_map(|(index, lease)| Some((index, lease.as_ref()?)))
        {
            add_successor(&|system| system.workers[worker] = None);
            let outcomes = [
                RequestOutcome::Responded,
                RequestOutcome::RequestLost,
                RequestOutcome::ResponseLost,
                RequestOutcome::Throttled,
                RequestOutcome::Rejected,
            ];
            match lease.completion {
                Some(_) => add_successor(&|system| system.record_result(worker)),
                None if lease.planned_request.step == Step::Write => {
                    outcomes.iter().for_each(|outcome| {
                        add_successor(&|system| system.send_request(worker, *outcome))
                    })
                }
                None => outcomes[..2].iter().for_each(|outcome| {
                    add_successor(&|system| system.send_request(worker, *outcome))
                }),
            }
        }
        successors
    }

    fn send_request(&mut self, worker: usize, outcome: RequestOutcome) {
        let lease = self.workers[worker].as_mut().unwrap();
        let provider_result =
            matches!(outcome, RequestOutcome::Responded | RequestOutcome::ResponseLost)
                .then(|| self.model.execute_request(lease.planned_request.step));
        let (status, body) = provider_result
            .as_ref()
            .and_then(SendResult::as_response)
            .map(|response| (response.status, response.parse_json().unwrap().to_string()))
            .unwrap_or_default();
        lease.completion = Some((outcome, self.model.now, status, body));
    }

    fn record_result(&mut self, worker: usize) {
        let Lease { planned_request, seq, completion } = self.workers[worker].take().unwrap();
        let (outcome, completed_at, status, body) = completion.unwrap();
        let send_result = match outcome {
            RequestOutcome::Responded => build_response(status, body.parse().unwrap()),
            RequestOutcome::Throttled => build_response(429, json!({})),
            RequestOutcome::Rejected => build_response(400, json!({})),
            RequestOutcome::ResponseLost | RequestOutcome::RequestLost => {
                SendResult::NoResponse(String::new())
            }
        };
        let model = &mut self.model;
        let classified = ClassifiedResponse::new(
            model.operation,
            planned_request.step,
            planned_request.cost,
            &send_result,
            completed_at,
        );
        let change = match seq == model.action_state.seq {
            true => {
                Some(model.build_machine().handle_response(&planned_request, &classified).unwrap())
            }
            false if planned_request.step == Step::Write && !model.action_state.is_closed() => {
                model
                    .build_machine()
                    .handle_late_response(seq, &planned_request, Some(&classified))
                    .unwrap()
            }
            false => None,
        };
        change.into_iter().for_each(|change| model.commit_change(change));
    }

    /// Without a resend rule a worker may freeze indefinitely. With one, a write must be sent
    /// within the lease duration plus the timeout.
    fn is_within_freeze_limit(&self) -> bool {
        let operation = self.model.operation;
        let is_late = |lease: &Lease| {
            lease.planned_request.step == Step::Write
                && lease.completion.is_none()
                && self.model.now.duration_since(lease.planned_request.started_at)
                    > LEASE + operation.endpoint.timeout
        };
        !(operation.can_resend() && self.workers.iter().flatten().any(is_late))
    }
}

#[test]
fn no_interleaving_of_two_workers_duplicates_loses_or_misreports_a_write() {
    let depth = std::env::var("SEARCH_MOVES").map_or(10, |value| value.parse().unwrap());
    let hasher = RandomState::new();
    let mut visited_count = 0;
    let mut has_resent = false;
    for feature_bits in [0b00000, 0b00011, 0b00111, 0b10001, 0b10011, 0b11110] {
        let operation = build_operation(feature_bits);
        let mut seen = HashSet::new();
        let mut frontier =
            vec![SystemState { model: Model::new(&operation), workers: [None, None] }];
        for _ in 0..depth {
            let mut is_new = |SystemState { model, workers }: &SystemState| {
                seen.insert(hasher.hash_one(format!(
                    "{:?}",
                    (&model.action_state, model.now, &model.creation_times, workers)
                )))
            };
            frontier = frontier
                .iter()
                .flat_map(SystemState::get_successors)
                .filter(|system| is_new(system))
                .collect();
            has_resent |= operation.if_absent == IfAbsent::Resend
                && frontier.iter().any(|system| system.model.action_state.attempt_count > 1);
        }
        assert!(frontier.iter().any(|system| system.model.action_state.state == State::Verified));
        visited_count += seen.len();
    }
    assert!(has_resent, "the search reached no resend");
    println!("{visited_count} states within depth {depth}");
}
