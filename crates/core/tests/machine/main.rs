//! Tests the state machine against a model of the provider.

mod decisions;
mod exhaustive;
mod invalid_transitions;
mod random;

use std::{sync::Arc, time::Duration};

use serde_json::json;
use sluis_core::{
    action::{
        Action,
        checkpoint::{ActionState, Schedule},
        state::State,
    },
    contract::{
        Endpoint, Idempotency, IfAbsent, KeyFormat, Operation,
        budget::BasisPoints,
        lookup::Lookup,
        release::{Release, Releaser},
        retry_policy::RetryPolicy,
        step::Step,
        stop_rules::StopRules,
    },
    http::{
        request::{Request, RequestTemplate},
        response::{HttpResponse, SendResult},
    },
    limits::backoff::JitterSample,
    machine::{Change, ClaimContext, Machine, PlannedRequest, TransitionContext},
    template::{
        Template,
        condition::{Conditions, Predicate},
    },
    value::{pool::PerPool, time::Timestamp},
};

const LEASE: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);
const KEY_WINDOW: Duration = Duration::from_secs(120);

/// Builds an operation in which each bit of `feature_bits` enables one verification, resend or
/// release feature.
fn build_operation(feature_bits: u64) -> Operation {
    let retry = RetryPolicy {
        initial_delay: SECOND,
        max_delay: 60 * SECOND,
        max_attempts: 4,
        max_age: 600 * SECOND,
    };
    let endpoint = Arc::new(Endpoint {
        name: "e".into(),
        base_url: "http://localhost".parse().unwrap(),
        credentials: Default::default(),
        oauth: None,
        budgets: Vec::new(),
        concurrency: 1,
        live_reserve: BasisPoints(0),
        timeout: 10 * SECOND,
        idle_timeout: SECOND,
        retry_after: Default::default(),
        retry: PerPool::from_fn(|_| retry),
        stop: StopRules::default(),
        probe: None,
        rules: Vec::new(),
        reads: Vec::new(),
    });
    let has_feature = |bit: u32| feature_bits >> bit & 1 == 1;
    let build_request =
        || RequestTemplate { path: Template::Literal("/".into()), ..RequestTemplate::default() };
    let matches = Conditions(vec![("/id".parse().unwrap(), Predicate::Present(true))]);
    let lookup = Lookup {
        request: build_request(),
        items: Default::default(),
        matches,
        absent_status: None,
        paging: Default::default(),
    };
    Operation {
        write: build_request(),
        target_id: "/id".parse().ok(),
        read_back: has_feature(0).then(build_request),
        trust_response: !has_feature(0),
        lookups: has_feature(1).then_some(lookup).into_iter().collect(),
        if_absent: if has_feature(1) && has_feature(2) {
            IfAbsent::Resend
        } else {
            IfAbsent::Review
        },
        look_first: has_feature(3),
        release: Release {
            by: if has_feature(5) { Releaser::Person } else { Releaser::Automatic },
            person_above: None,
        },
        settle: 30 * SECOND,
        idempotency: has_feature(4).then_some(Idempotency {
            header: None,
            window: KEY_WINDOW,
            format: KeyFormat::Plain,
            max_length: 99,
        }),
        ..Operation::with_defaults(&endpoint, "o")
    }
}

/// One action, its queue row, and the objects that it created at the provider.
#[derive(Clone)]
struct Model<'a> {
    operation: &'a Operation,
    action: Action,
    action_state: ActionState,
    stored_request: Option<Request>,
    now: Timestamp,
    /// The creation time of each object at the provider.
    creation_times: Vec<Timestamp>,
}

impl<'a> Model<'a> {
    fn new(operation: &'a Operation) -> Self {
        let now = Timestamp::from_micros(1 << 50);

        Self {
            operation,
            action: Action { created_at: now, payload: "{}".into(), ..Action::default() },
            action_state: ActionState {
                state: State::Queued,
                reason: None,
                state_entered_at: now,
                seq: 0,
                attempt_count: 0,
                schedule: Schedule::Now,
                first_intent_seq: None,
                checkpoint: Default::default(),
            },
            stored_request: None,
            now,
            creation_times: Vec::new(),
        }
    }

    fn build_machine(&self) -> Machine<'_> {
        let context = TransitionContext {
            now: self.now,
            lease_duration: LEASE,
            jitter: JitterSample(self.now.as_micros() as u32),
        };
        Machine::new(self.operation, &self.action, self.action_state.clone(), context)
    }

    fn commit_change(&mut self, change: Change) {
        assert!(change.action_state.seq > self.action_state.seq, "seq did not increase");
        self.action_state = change.action_state;
        self.assert_invariants();
    }

    fn assert_invariants(&self) {
        let ActionState { state, schedule: wake, .. } = self.action_state;
        assert!(self.creation_times.len() <= 1, "the provider has duplicate objects");
        assert!(
            state != State::Verified || self.creation_times.len() == 1,
            "state is verified, but the object does not exist"
        );
        assert!(
            !state.implies_no_effect() || self.creation_times.is_empty(),
            "state is {state}, but the object exists"
        );
        assert!(
            wake != Schedule::Never || state.is_resolved() || state.needs_attention(),
            "state is {state}, but the action is never scheduled"
        );
    }

    fn claim_action(&mut self) -> Option<PlannedRequest> {
        let (change, planned_request) = self
            .build_machine()
            .plan_request(&ClaimContext {
                stored_request: self.stored_request.as_ref(),
                outage: None,
                is_recovering: false,
                get_cached_read: &|_| None,
            })
            .unwrap();
        self.commit_change(change);
        if let Some(write) =
            planned_request.as_ref().filter(|planned_request| planned_request.step == Step::Write)
        {
            assert_eq!(
                self.action_state.state,
                State::WriteUnconfirmed,
                "a write was planned without a write intent"
            );
            self.stored_request.get_or_insert(write.request.clone());
        }
        planned_request
    }

    /// Executes the request at the provider. Lookups lag by the maximum that `settle` allows.
    fn execute_request(&mut self, step: Step) -> SendResult {
        let is_replay = self.operation.idempotency.is_some()
            && self
                .creation_times
                .iter()
                .any(|created_at| self.now.duration_since(*created_at) < KEY_WINDOW);
        if step == Step::Write && !is_replay {
            self.creation_times.push(self.now);
        }
        let visible = self
            .creation_times
            .iter()
            .filter(|created_at| self.now.duration_since(**created_at) >= self.operation.settle);
        match step {
            Step::LookUp => build_response(200, visible.map(|_| json!({"id": 1})).collect()),
            Step::ReadBack if self.creation_times.is_empty() => build_response(404, json!({})),
            _ => build_response(200, json!({"id": 1})),
        }
    }
}

fn build_response(status: u16, body: serde_json::Value) -> SendResult {
    SendResult::Response(HttpResponse::new(
        status,
        Default::default(),
        body.to_string().into(),
        None,
    ))
}
