//! The state of the budgets and endpoints that one transaction has locked.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    budget::{Availability, Meter, Period, PermitRequest},
    endpoint_state::EndpointState,
    hold::NewHold,
    slot_leases::WorkerId,
    stop_rules::{Outage, RequestEvent},
};
use crate::{
    classify::{ClassifiedResponse, quota::QuotaSample},
    contract::{
        Endpoint, Route,
        budget::{Budget, Cost, Unit},
        step::{Step, WorkKind},
    },
    value::{id::ActionId, pool::Pool, time::Timestamp},
};

/// The state of budgets and endpoints, by name.
#[derive(Clone, Debug, Default)]
pub struct Meters {
    pub budgets: HashMap<String, Meter>,
    pub endpoints: HashMap<String, EndpointState>,
    /// The database time at which the meters were read.
    pub now: Timestamp,
}

pub struct LockedMeters {
    pub(super) meters: Meters,
    /// The state of `meters` when they were locked.
    original: Meters,
    worker: WorkerId,
    leases_expire_at: Timestamp,
    /// Budgets that a request is waiting for. Later requests of the round must not overtake it.
    pub(super) reserved_budgets: BTreeSet<String>,
}

/// The usage of a completed request, to be charged to the meters.
pub struct Charge<'a> {
    pub route: &'a Arc<Route>,
    /// Whether a write with an unknown outcome can be resent without review.
    pub can_resend: bool,
    /// `None` for a read that belongs to no action.
    pub action: Option<ActionId>,
    pub pool: Pool,
    pub kind: WorkKind,
    pub step: Step,
    pub cost: Cost,
    pub sent_at: Timestamp,
    pub response: ClassifiedResponse<'a>,
    /// For a batch, the classified result of each member.
    pub item_responses: Vec<ClassifiedResponse<'a>>,
    pub throttled_until: Option<Timestamp>,
    /// The retry delay of each action that was rejected or failed, in milliseconds.
    pub retry_delays_ms: Vec<u64>,
    /// The number of attempts beyond the first, for each action whose write was accepted.
    pub retry_counts: Vec<u64>,
}

impl Meters {
    pub fn get_meter_mut(&mut self, budget: &Budget) -> &mut Meter {
        get_or_insert_default(&mut self.budgets, &budget.name)
    }

    pub fn get_endpoint_state_mut(&mut self, endpoint: &Endpoint) -> &mut EndpointState {
        get_or_insert_default(&mut self.endpoints, &endpoint.name)
    }
}

impl LockedMeters {
    /// Wraps `meters` that `worker` has locked. New slot leases expire after `lease`.
    pub fn new(meters: Meters, worker: WorkerId, lease: Duration) -> Self {
        Self {
            original: meters.clone(),
            leases_expire_at: meters.now + lease,
            meters,
            worker,
            reserved_budgets: BTreeSet::new(),
        }
    }

    /// Removes this worker's slot leases and the expired slot leases of `endpoint`.
    pub fn advance_endpoint(&mut self, endpoint: &Endpoint) {
        let now = self.get_time();
        let slot_leases = &mut self.meters.get_endpoint_state_mut(endpoint).slot_leases;
        slot_leases.clear(self.worker);
        slot_leases.remove_expired(now);
    }

    /// Removes this worker's slot leases and the expired usage of `budget`. Returns its calendar
    /// period, which the caller must replace if it has ended.
    pub fn advance_budget(&mut self, budget: &Budget) -> &mut Period {
        let now = self.get_time();
        let meter = self.meters.get_meter_mut(budget);
        meter.slot_leases.clear(self.worker);
        meter.advance_to(budget, now);
        &mut meter.period
    }

    pub fn get_current(&self) -> &Meters {
        &self.meters
    }

    pub fn get_original(&self) -> &Meters {
        &self.original
    }

    pub fn get_time(&self) -> Timestamp {
        self.meters.now
    }

    pub fn get_outage(&mut self, route: &Route) -> Option<Outage> {
        self.meters.get_endpoint_state_mut(&route.endpoint).stop_rule_state.outage
    }

    /// Reacquires the slot leases of an in-flight request, on those of its meters that are locked.
    pub fn reacquire_slots(&mut self, route: &Route, pool: Pool, cost: Cost) {
        if let Some(endpoint_state) = self.meters.endpoints.get_mut(&route.endpoint.name) {
            endpoint_state.slot_leases.acquire(self.worker, pool, 1, self.leases_expire_at);
        }
        for budget in &route.budgets {
            if let Some(meter) = self.meters.budgets.get_mut(&budget.name) {
                meter.slot_leases.acquire(
                    self.worker,
                    pool,
                    cost.get_units(budget.unit),
                    self.leases_expire_at,
                );
            }
        }
    }

    /// Charges completed requests, and returns the holds that their responses trigger.
    pub fn charge_requests(&mut self, charges: &[Charge]) -> Vec<NewHold> {
        let mut holds = Vec::new();
        let mut samples = Vec::new();
        for Charge {
            route,
            can_resend,
            action,
            pool,
            kind,
            step,
            cost,
            sent_at,
            response,
            item_responses,
            throttled_until,
            retry_delays_ms,
            retry_counts,
        } in charges
        {
            let is_trusted = !self
                .meters
                .get_endpoint_state_mut(&route.endpoint)
                .stop_rule_state
                .ignores_quota_fields(response);
            let throttle_end = throttled_until.unwrap_or_default();
            let mut quota_period = None;
            for (budget, sample) in route.budgets.iter().zip(&response.quota_samples) {
                let meter = self.meters.get_meter_mut(budget);
                let sample = if is_trusted { *sample } else { QuotaSample::default() };
                meter.charge_request(
                    budget,
                    (*pool, *cost),
                    &route.format_usage_label(*step),
                    response,
                    &sample,
                );
                meter.throttled_until = meter.throttled_until.max(throttle_end);
                quota_period =
                    quota_period.or(budget.is_monthly_quota().then(|| meter.period.clone()));
                samples.extend(
                    sample.remaining.map(|_| (budget, sample, *sent_at, response.completed_at)),
                );
            }
            let endpoint_state = self.meters.get_endpoint_state_mut(&route.endpoint);
            endpoint_state.throttled_until = endpoint_state.throttled_until.max(throttle_end);
            retry_delays_ms
                .iter()
                .for_each(|millis| endpoint_state.retry_delays.record_value(*millis));
            retry_counts.iter().for_each(|count| endpoint_state.retries.record_value(*count));
            holds.extend(endpoint_state.record_event(&RequestEvent {
                route,
                can_resend: *can_resend,
                action: *action,
                sent_at: *sent_at,
                classified: response,
                item_results: item_responses,
                leads_to_write: *kind == WorkKind::Write || *step == Step::Write,
                quota_period: quota_period.as_ref(),
            }));
        }
        for (budget, sample, sent_at, received_at) in samples {
            self.meters.get_meter_mut(budget).apply_quota_sample(
                budget,
                &sample,
                sent_at,
                received_at,
            );
        }
        holds
    }

    /// Returns an upper bound on the number of requests of `route` that can be sent now.
    pub fn get_max_requests(&mut self, route: &Route, pool: Pool) -> usize {
        let now = self.get_time();
        let free_slots = self
            .meters
            .get_endpoint_state_mut(&route.endpoint)
            .count_free_slots(&route.endpoint, pool);
        let budgets = route.budgets.iter().filter(|budget| Cost::MIN.get_units(budget.unit) > 0);
        let max_requests = budgets
            .map(|budget| self.meters.get_meter_mut(budget).get_max_available(budget, pool, now))
            .fold(free_slots, u64::min);
        max_requests.try_into().unwrap_or(usize::MAX)
    }

    /// Returns the number of records left in the monthly quotas of `route`. The minimum is 1,
    /// so that an action reaches the exhausted quota and triggers its hold.
    pub fn count_remaining_records(&mut self, route: &Route, pool: Pool) -> usize {
        let now = self.get_time();
        let quotas = route
            .budgets
            .iter()
            .filter(|budget| budget.unit == Unit::Records && budget.is_monthly_quota());
        let remaining = quotas
            .map(|quota| self.meters.get_meter_mut(quota).get_max_available(quota, pool, now))
            .min();
        remaining.and_then(|remaining| remaining.max(1).try_into().ok()).unwrap_or(usize::MAX)
    }

    /// Returns `cost` with the points that the provider last reported for this kind of request.
    pub fn estimate_cost(&mut self, route: &Route, step: Step, cost: Cost) -> Cost {
        let mut budgets =
            route.budgets.iter().filter(|budget| budget.unit == Unit::Points && cost.records <= 1);
        let reported_points = budgets.find_map(|budget| {
            self.meters
                .get_meter_mut(budget)
                .reported_costs
                .get(&route.format_usage_label(step))
                .copied()
        });
        Cost { points: reported_points.unwrap_or(cost.points), ..cost }
    }

    /// Reserves the budgets of `route`, so that later requests of this round cannot use them.
    pub fn reserve_budgets(&mut self, route: &Route) {
        self.reserved_budgets.extend(route.budgets.iter().map(|budget| budget.name.clone()));
    }

    /// Returns when all budgets of `route` next allow a request of the minimum cost.
    pub fn get_next_availability(&mut self, route: &Route, pool: Pool) -> Option<Availability> {
        let now = self.get_time();
        route
            .budgets
            .iter()
            .map(|budget| {
                self.meters.get_meter_mut(budget).get_availability(
                    budget,
                    pool,
                    Cost::MIN.get_units(budget.unit),
                    now,
                )
            })
            .max()
    }

    pub(super) fn acquire_slots(&mut self, route: &Route, pool: Pool, cost: Cost) {
        let permit_request = PermitRequest {
            worker: self.worker,
            pool,
            now: self.get_time(),
            expires_at: self.leases_expire_at,
        };
        self.meters.get_endpoint_state_mut(&route.endpoint).slot_leases.acquire(
            permit_request.worker,
            pool,
            1,
            permit_request.expires_at,
        );
        for budget in &route.budgets {
            self.meters.get_meter_mut(budget).grant_permit(
                budget,
                permit_request,
                cost.get_units(budget.unit),
            );
        }
    }
}

/// Unlike `HashMap::entry`, this does not allocate a key on each call.
fn get_or_insert_default<'a, T: Default>(
    states: &'a mut HashMap<String, T>,
    name: &str,
) -> &'a mut T {
    if !states.contains_key(name) {
        states.insert(name.into(), T::default());
    }
    states.get_mut(name).expect("the state was just inserted")
}
