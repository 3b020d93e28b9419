use std::{collections::HashMap, sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use sluis_core::{
    action::{
        Action,
        checkpoint::{ActionState, Schedule},
        state::{Reason, State},
    },
    contract::{
        Endpoint, NamedRead,
        budget::{BasisPoints, Budget, BudgetKind, Unit},
        retry_policy::RetryPolicy,
    },
    http::request::RequestTemplate,
    limits::{
        backoff::JitterSample,
        hold::{HoldCause, HoldScope},
        meters::Meters,
        slot_leases::WorkerId,
    },
    template::Template,
    value::pool::{PerPool, Pool},
};
use sluis_store::queue::Partition;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const SEED_COUNT: u64 = 300;

/// The input of one round. Each partition is an operation, a pool and a row count.
struct Scenario {
    endpoints: Vec<Arc<Endpoint>>,
    partitions: Vec<(Arc<Operation>, Pool, i64)>,
    holds: Vec<Hold>,
    capacity: PerPool<usize>,
    locked_action_ids: HashSet<ActionId>,
}

fn get_test_time() -> Timestamp {
    Timestamp::from_micros(1 << 50)
}

fn build_budget(name: &str, unit: Unit, limit: u64) -> Arc<Budget> {
    Arc::new(Budget {
        name: name.into(),
        unit,
        limit,
        kind: BudgetKind::Window(MINUTE),
        live_reserve: BasisPoints(0),
        headroom: BasisPoints(0),
        overage: BasisPoints(0),
        max_cost: None,
        quota_fields: None,
    })
}

fn build_endpoint(name: &str, concurrency: u64, budgets: Vec<Arc<Budget>>) -> Arc<Endpoint> {
    let retry =
        RetryPolicy { initial_delay: MINUTE, max_delay: MINUTE, max_attempts: 4, max_age: MINUTE };
    Arc::new(Endpoint {
        name: name.into(),
        base_url: "http://localhost".parse().unwrap(),
        credentials: Default::default(),
        oauth: None,
        budgets,
        concurrency,
        live_reserve: BasisPoints(0),
        timeout: MINUTE,
        idle_timeout: MINUTE,
        retry_after: Default::default(),
        retry: PerPool::from_fn(|_| retry),
        stop: Default::default(),
        probe: None,
        rules: Vec::new(),
        reads: Vec::new(),
    })
}

fn build_template() -> RequestTemplate {
    RequestTemplate { path: Template::Literal("/".into()), ..RequestTemplate::default() }
}

fn build_operation(endpoint: &Arc<Endpoint>, name: &str, batch_size: Option<usize>) -> Operation {
    let batch = batch_size.map(|max_size| Batch {
        item: Template::Literal("item".into()),
        max_size,
        max_wait: Duration::ZERO,
        item_cost: 0,
        results: None,
        matches: Default::default(),
        rules: Vec::new(),
        all_or_nothing: true,
    });
    Operation { write: build_template(), batch, ..Operation::with_defaults(endpoint, name) }
}

fn build_row(partition: Partition, id: i64) -> QueueRow {
    let action = Action {
        id: ActionId(id),
        pool: partition.pool,
        created_at: get_test_time(),
        payload: "{}".into(),
        ..Action::default()
    };
    let progress = ActionState {
        state: State::Queued,
        reason: None,
        state_entered_at: get_test_time(),
        seq: 0,
        attempt_count: 0,
        schedule: Schedule::Now,
        first_intent_seq: None,
        checkpoint: Default::default(),
    };
    QueueRow {
        partition,
        action,
        owner: None,
        was_replaced: false,
        progress,
        leased_by: None,
        stored_request: None,
    }
}

fn generate_hold(rng: &mut StdRng) -> Hold {
    let scope = match rng.random_range(0..4) {
        0 => HoldScope::Everything,
        1 => HoldScope::Endpoint("a".into()),
        2 => HoldScope::Operation("b:batched".into()),
        _ => HoldScope::Pool(Pool::Backfill),
    };
    let stage = rng.random_range(0..2);
    Hold {
        id: 1,
        scope,
        cause: HoldCause::Paused,
        hold_reason: String::new(),
        author: String::new(),
        placed_at: get_test_time(),
        resume_at: None,
        stage,
        members: (0..rng.random_range(0..=10) * stage as i64).map(|id| ActionId(-1 - id)).collect(),
        operation_aliases: Vec::new(),
    }
}

impl Scenario {
    fn generate(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let shared_budget = build_budget("shared", Unit::Requests, rng.random_range(1..30));
        let endpoints = ["a", "b"].map(|name| {
            let budget = build_budget(name, Unit::Records, rng.random_range(1..40));
            build_endpoint(name, rng.random_range(1..12), vec![budget, shared_budget.clone()])
        });
        let mut partitions = Vec::new();
        for endpoint in &endpoints {
            for (name, batch_size) in [("single", None), ("batched", Some(rng.random_range(2..6)))]
            {
                let operation = Arc::new(build_operation(endpoint, name, batch_size));
                for pool in Pool::ALL {
                    partitions.push((operation.clone(), pool, rng.random_range(0..8)));
                }
            }
        }
        partitions.shuffle(rng);
        Self {
            endpoints: endpoints.into(),
            partitions,
            holds: (0..rng.random_range(0..3)).map(|_| generate_hold(rng)).collect(),
            capacity: PerPool { live: rng.random_range(1..16), backfill: rng.random_range(1..16) },
            locked_action_ids: (0..8)
                .map(|index| ActionId(index * 100 + rng.random_range(0..12)))
                .collect(),
        }
    }

    /// Returns a scenario with `row_count` live actions of `operation`, which all fit in its slots.
    fn from_operation(operation: Operation, row_count: i64) -> Self {
        Self {
            endpoints: vec![operation.endpoint.clone()],
            partitions: vec![(operation.into(), Pool::Live, row_count)],
            holds: Vec::new(),
            capacity: PerPool::from_fn(|_| 8),
            locked_action_ids: HashSet::new(),
        }
    }

    fn run_planner(&self) -> ClaimPlan {
        self.run_planner_with(|_| {}, &|_, _| None)
    }

    /// The action ids of the partition at `index` start at `index * 100`. The rows of every second
    /// partition are locked in advance, and the others on request.
    fn run_planner_with(
        &self,
        edit_row: impl Fn(&mut QueueRow),
        get_cached_read: &GetCachedRead,
    ) -> ClaimPlan {
        let now = get_test_time();
        let mut unlocked_rows = HashMap::new();
        let mut candidates = Vec::new();
        for (index, (operation, pool, row_count)) in (0..).zip(&self.partitions) {
            let partition = Partition {
                operation_id: serde_json::from_value(index.into()).unwrap(),
                pool: *pool,
                work_kind: WorkKind::Write,
                priority: 0,
            };
            let mut rows: Vec<_> =
                (0..*row_count).map(|offset| build_row(partition, index * 100 + offset)).collect();
            rows.iter_mut().for_each(&edit_row);
            let locked = match index % 2 {
                0 => Some(rows),
                _ => unlocked_rows.insert(partition, rows),
            };
            let work = WorkKey { operation: operation.clone(), pool: *pool, kind: WorkKind::Write };
            let cursor = PartitionCursor { partition, id: ActionId(index * 100) };
            candidates.push(Candidate::new(work, cursor, locked));
        }
        let slots = Slots::new(self.capacity, self.endpoints.len());
        sort_candidates(&mut candidates, &slots, 0);
        let mut candidates = VecDeque::from(candidates);
        let mut admission = Admission { slots, holds: self.holds.clone(), new_holds: Vec::new() };
        let meters = Meters { now, ..Meters::default() };
        let mut meters = LockedMeters::new(meters, WorkerId(uuid::Uuid::nil()), MINUTE);
        let inputs = ClaimInputs {
            now,
            locked_action_ids: &self.locked_action_ids,
            is_exclusive: false,
            recovery_ends_at: None,
            build_transition_context: &|| TransitionContext {
                now,
                lease_duration: MINUTE,
                jitter: JitterSample(0),
            },
            has_token: &|_| true,
            get_cached_read,
        };
        let mut plan = ClaimPlan::default();
        let effects = &mut RoundEffects::default();
        while let Some(RowRequest { cursor, limit }) =
            plan_claims(&inputs, &mut candidates, &mut admission, &mut meters, &mut plan, effects)
        {
            let mut rows = unlocked_rows.remove(&cursor.partition).unwrap();
            rows.truncate(limit);
            candidates[0].locked = Some(rows);
        }
        plan
    }
}

/// Calls `assert_property` for each seed, and checks that the scenarios are not trivial.
fn check_property(assert_property: impl Fn(u64, Scenario, &ClaimPlan)) {
    let mut request_count = 0;
    for seed in 0..SEED_COUNT {
        let scenario = Scenario::generate(seed);
        let plan = scenario.run_planner();
        request_count += plan.requests.len() as u64;
        assert_property(seed, scenario, &plan);
    }
    assert!(request_count > 3 * SEED_COUNT, "only {request_count} requests were planned");
}

fn iter_requests(plan: &ClaimPlan) -> impl Iterator<Item = &InFlightRequest> {
    plan.requests.iter().map(|(request, _)| request)
}

fn list_claimed_ids(plan: &ClaimPlan, filter: impl Fn(&InFlightRequest) -> bool) -> Vec<ActionId> {
    let requests = iter_requests(plan).filter(|request| filter(request));
    requests.flat_map(|request| &request.members).map(|member| member.action.id).collect()
}

fn get_planned_state(plan: &ClaimPlan, id: i64) -> &ActionState {
    &plan.updates.iter().find(|update| update.id.0 == id).unwrap().change.action_state
}

#[test]
fn plan_never_exceeds_a_budget() {
    check_property(|seed, scenario, plan| {
        for budget in scenario.endpoints.iter().flat_map(|endpoint| &endpoint.budgets) {
            let used: u64 = iter_requests(plan)
                .filter(|request| request.operation.budgets.contains(budget))
                .map(|request| match budget.unit {
                    Unit::Records => request.members.len() as u64,
                    _ => 1,
                })
                .sum();
            assert!(used <= budget.limit, "seed {seed}: {used} used of {budget}");
        }
    });
}

#[test]
fn plan_never_exceeds_a_slot_limit() {
    check_property(|seed, scenario, plan| {
        for pool in Pool::ALL {
            let count = iter_requests(plan).filter(|request| request.pool == pool).count();
            assert!(count <= scenario.capacity[pool], "seed {seed}: {count} requests in {pool}");
        }
        for Endpoint { name, concurrency, .. } in scenario.endpoints.iter().map(Arc::as_ref) {
            let requests = iter_requests(plan);
            let count = requests.filter(|request| request.operation.endpoint.name == *name).count();
            assert!(count as u64 <= *concurrency, "seed {seed}: {count} requests to {name}");
        }
    });
}

#[test]
fn plan_never_exceeds_a_hold() {
    check_property(|seed, scenario, plan| {
        for hold in &scenario.holds {
            let ids = list_claimed_ids(plan, |request| {
                hold.covers(&request.operation.name, request.pool)
            });
            let max_count = hold.get_stage_size() - hold.members.len();
            assert!(ids.len() <= max_count, "seed {seed}: {ids:?} claimed under {hold:?}");
        }
    });
}

#[test]
fn backfill_never_displaces_live_actions() {
    check_property(|seed, mut scenario, plan| {
        assert!(iter_requests(plan).is_sorted_by_key(|request| request.pool), "seed {seed}");
        for (_, pool, row_count) in &mut scenario.partitions {
            if *pool == Pool::Backfill {
                *row_count = 0;
            }
        }
        let expected_ids = list_claimed_ids(&scenario.run_planner(), |_| true);
        let live_ids = list_claimed_ids(plan, |request| request.pool == Pool::Live);
        assert_eq!(live_ids, expected_ids, "seed {seed}");
    });
}

#[test]
fn each_claimed_action_has_one_write_intent_and_is_not_busy() {
    check_property(|seed, scenario, plan| {
        let ids = list_claimed_ids(plan, |_| true);
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len(), "seed {seed}");
        assert_eq!(plan.updates.len(), ids.len(), "seed {seed}");
        for id in ids {
            let action_state = get_planned_state(plan, id.0);
            assert!(!scenario.locked_action_ids.contains(&id), "seed {seed}: {id:?}");
            assert_eq!(action_state.state, State::WriteUnconfirmed, "seed {seed}: {id:?}");
            assert!(matches!(action_state.schedule, Schedule::Leased(_)), "seed {seed}: {id:?}");
        }
    });
}

#[test]
fn invalid_transition_stops_only_its_action() {
    let operation = build_operation(&build_endpoint("a", 8, Vec::new()), "single", None);
    let corrupt_row = |row: &mut QueueRow| {
        if row.action.id == ActionId(1) {
            row.progress.state = State::Rejected;
        }
    };
    let plan = Scenario::from_operation(operation, 3).run_planner_with(corrupt_row, &|_, _| None);
    assert_eq!(list_claimed_ids(&plan, |_| true), [ActionId(0), ActionId(2)]);
    let action_state = get_planned_state(&plan, 1);
    assert_eq!((action_state.state, action_state.schedule), (State::Rejected, Schedule::Never));
}

#[test]
fn panic_sends_only_its_action_to_review() {
    let endpoint = build_endpoint("a", 8, Vec::new());
    let read = NamedRead {
        name: "contact".into(),
        request: build_template(),
        cache_ttl: None,
        etag_field: None,
    };
    let operation =
        Operation { uses: vec![read.into()], ..build_operation(&endpoint, "single", None) };
    let first_call = std::sync::Once::new();
    let get_cached_read = |_: &Route, _: &Request| {
        let mut is_first_call = false;
        first_call.call_once(|| is_first_call = true);
        assert!(!is_first_call, "injected fault");
        None
    };
    let plan = Scenario::from_operation(operation, 3).run_planner_with(|_| {}, &get_cached_read);
    assert_eq!(list_claimed_ids(&plan, |_| true), [ActionId(1), ActionId(2)]);
    let ActionState { state, reason, .. } = get_planned_state(&plan, 0);
    assert_eq!((*state, *reason), (State::NeedsReview, Some(Reason::InternalError)));
    let note = plan.updates[0].change.entries.last().unwrap().detail.note.as_deref();
    assert_eq!(note, Some("sluis panicked: injected fault"));
}
