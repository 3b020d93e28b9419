//! Decides whether a request may be sent now. Every request to a provider needs a [`Permit`].

use super::{
    budget::Availability,
    hold::{Hold, HoldCause, HoldScope, NewHold},
    meters::LockedMeters,
};
use crate::{
    contract::{
        Route,
        budget::{Budget, Cost, Unit},
        step::WorkKind,
    },
    value::{pool::Pool, time::Timestamp},
};

/// Identifies the requests that share the same admission checks.
#[derive(Clone, Copy)]
pub struct RouteKey<'a> {
    pub route: &'a Route,
    pub pool: Pool,
    pub kind: WorkKind,
}

/// The right to send one request. Only [`admit_request`] constructs it.
#[derive(Debug)]
#[must_use]
pub struct Permit(());

/// The reason that a request cannot be sent now.
#[derive(Debug, PartialEq, Eq)]
pub enum Denied {
    /// A hold allows no more requests of this kind.
    Held,
    /// The endpoint is throttled or has no free slot, or a budget is exhausted.
    Limited {
        availability: Availability,
        /// The hold to place, if an exhausted budget triggers one.
        hold: Option<NewHold>,
    },
}

impl RouteKey<'_> {
    /// Returns the number of claims that `holds` still allow.
    pub fn get_hold_limit(self, holds: &[Hold]) -> usize {
        let get_limit =
            |hold: &Hold| hold.get_remaining_claims(&self.route.name, self.pool, self.kind);
        holds.iter().filter_map(get_limit).min().unwrap_or(usize::MAX)
    }
}

/// Admits a request of `cost`, and counts it as in flight on `meters`. The caller must store the
/// meters before it sends the request.
pub fn admit_request(
    key: RouteKey,
    cost: Cost,
    holds: &[Hold],
    meters: &mut LockedMeters,
) -> Result<Permit, Denied> {
    check_admission(key, cost, holds, meters)?;
    meters.acquire_slots(key.route, key.pool, cost);
    Ok(Permit(()))
}

/// Returns the result of [`admit_request`] without acquiring anything. Like `admit_request`, reserves an exhausted
/// budget, so that a cheaper request cannot overtake this one.
pub fn check_admission(
    key @ RouteKey { route, pool, .. }: RouteKey,
    cost: Cost,
    holds: &[Hold],
    locked: &mut LockedMeters,
) -> Result<(), Denied> {
    if key.get_hold_limit(holds) == 0 {
        return Err(Denied::Held);
    }
    let LockedMeters { meters, reserved_budgets, .. } = locked;
    let now = meters.now;
    let endpoint_state = meters.get_endpoint_state_mut(&route.endpoint);
    let mut availability = Availability::from_timestamp(endpoint_state.throttled_until, now);
    if availability == Availability::Now
        && endpoint_state.count_free_slots(&route.endpoint, pool) == 0
    {
        availability = Availability::AfterResponse;
    }
    if availability != Availability::Now {
        return Err(Denied::Limited { availability, hold: None });
    }
    let mut hold = None;
    for budget in &route.budgets {
        let meter = meters.get_meter_mut(budget);
        let units = cost.get_units(budget.unit);
        // In-flight usage may still be refunded, so it triggers no hold. Backfill that is limited
        // only by the live reserve waits without a hold, except on an amount budget, where waiting
        // would let wrong amounts through in every window.
        let hold_pool = if budget.unit == Unit::Amount { pool } else { Pool::Live };
        if budget.triggers_hold()
            && meter.slot_leases.count_total() == 0
            && meter.throttled_until <= now
            && let Availability::At(until) = meter.get_availability(budget, hold_pool, units, now)
        {
            hold = Some(build_budget_hold(route, budget, meter.get_used(budget, now), until));
        }
        let budget_availability = meter.get_availability(budget, pool, units, now);
        if budget_availability != Availability::Now {
            availability = availability.max(budget_availability);
            if !budget.triggers_hold() {
                reserved_budgets.insert(budget.name.clone());
            }
        } else if units > 0 && reserved_budgets.contains(&budget.name) {
            availability = Availability::AfterResponse;
        }
    }
    match availability {
        Availability::Now => Ok(()),
        availability => Err(Denied::Limited { availability, hold }),
    }
}

fn build_budget_hold(route: &Route, budget: &Budget, used: u64, until: Timestamp) -> NewHold {
    let operation_scope = HoldScope::Operation(route.name.clone());
    let (scope, cause, resume_at) = match budget.unit {
        Unit::Errors => {
            (HoldScope::Endpoint(route.endpoint.name.clone()), HoldCause::ErrorLimit, Some(until))
        }
        // This hold has no expiry, because wrong amounts stay wrong in the next window.
        Unit::Amount => (operation_scope, HoldCause::AmountCeiling, None),
        _ => (operation_scope, HoldCause::QuotaExhausted, Some(until)),
    };
    let reason = format!("budget {} is {budget}, and {used} are used", budget.name);
    NewHold { resume_at, ..NewHold::new(scope, cause, reason) }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use super::*;
    use crate::{
        contract::{
            Endpoint,
            budget::{BasisPoints, BudgetKind},
            retry_policy::RetryPolicy,
        },
        limits::{meters::Meters, slot_leases::WorkerId, stop_rules::Outage},
        value::pool::PerPool,
    };

    const MINUTE: Duration = Duration::from_secs(60);

    /// Returns a route with 4 slots and a budget of 10 points.
    fn build_route() -> Route {
        let budget = Budget {
            name: "points".into(),
            unit: Unit::Points,
            limit: 10,
            kind: BudgetKind::Window(MINUTE),
            live_reserve: BasisPoints(0),
            headroom: BasisPoints(0),
            overage: BasisPoints(0),
            max_cost: None,
            quota_fields: None,
        };
        let retry = RetryPolicy {
            initial_delay: MINUTE,
            max_delay: MINUTE,
            max_attempts: 4,
            max_age: MINUTE,
        };
        let endpoint = Endpoint {
            name: "books".into(),
            base_url: "http://localhost".parse().unwrap(),
            credentials: Default::default(),
            oauth: None,
            budgets: vec![budget.into()],
            concurrency: 4,
            live_reserve: BasisPoints(0),
            timeout: MINUTE,
            idle_timeout: MINUTE,
            retry_after: Default::default(),
            retry: PerPool::from_fn(|_| retry),
            stop: Default::default(),
            probe: None,
            rules: Vec::new(),
            reads: Vec::new(),
        };
        Route::new(&Arc::new(endpoint), "invoice")
    }

    fn build_meters() -> LockedMeters {
        let meters = Meters { now: Timestamp::from_micros(1 << 50), ..Meters::default() };
        LockedMeters::new(meters, WorkerId(uuid::Uuid::nil()), MINUTE)
    }

    fn count_admitted(kind: WorkKind, holds: &[Hold], meters: &mut LockedMeters) -> usize {
        let key = RouteKey { route: &build_route(), pool: Pool::Live, kind };
        (0..20).filter(|_| admit_request(key, Cost::MIN, holds, meters).is_ok()).count()
    }

    #[test]
    fn every_hold_denies_writes_and_only_some_deny_reads() {
        for (cause, expected_read_count) in [
            (HoldCause::Paused, 4),
            (HoldCause::Outage, 4),
            (HoldCause::Unauthorized, 0),
            (HoldCause::Restored, 0),
        ] {
            let holds = [Hold {
                id: 1,
                scope: HoldScope::Everything,
                cause,
                hold_reason: String::new(),
                author: String::new(),
                placed_at: Timestamp::default(),
                resume_at: None,
                stage: 0,
                members: Vec::new(),
                operation_aliases: Vec::new(),
            }];
            let meters = &mut build_meters();
            assert_eq!(count_admitted(WorkKind::Write, &holds, meters), 0, "{cause}");
            let read_count = count_admitted(WorkKind::Verification, &holds, meters);
            assert_eq!(read_count, expected_read_count, "{cause}");
        }
    }

    #[test]
    fn cheap_request_does_not_overtake_denied_request() {
        let key = RouteKey { route: &build_route(), pool: Pool::Live, kind: WorkKind::Write };
        let meters = &mut build_meters();
        let mut admit_points =
            |points| admit_request(key, Cost { points, ..Cost::MIN }, &[], meters).err();
        let denied = Denied::Limited { availability: Availability::AfterResponse, hold: None };
        assert_eq!(admit_points(6), None);
        assert_eq!(admit_points(6).as_ref(), Some(&denied));
        assert_eq!(admit_points(1), Some(denied));
    }

    #[test]
    fn outage_allows_one_request_at_a_time_of_any_kind() {
        for kind in [WorkKind::Write, WorkKind::Verification, WorkKind::Recheck] {
            let mut locked = build_meters();
            let endpoint_state = locked.meters.get_endpoint_state_mut(&build_route().endpoint);
            endpoint_state.stop_rule_state.outage =
                Some(Outage { started_at: Timestamp::default(), ended_at: None, recovered: false });
            assert_eq!(count_admitted(kind, &[], &mut locked), 1, "{kind:?}");
        }
    }
}
