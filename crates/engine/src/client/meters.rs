//! Locks and stores the meters that all replicas share.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use sluis_core::{
    contract::{Route, budget::BudgetKind},
    limits::{budget::Period, meters::LockedMeters, slot_leases::WorkerId},
};
use sluis_store::{Result, db::transaction::RoundTransaction, limits::meters::MeterKey};

/// Locks the meters of `routes` and advances them to the current time. Clears the slot leases of
/// `worker`, which must reacquire those that it still needs. New slot leases expire after `lease`.
pub async fn lock_route_meters(
    db: &mut RoundTransaction,
    worker: WorkerId,
    lease: Duration,
    routes: &[Arc<Route>],
) -> Result<LockedMeters> {
    let keys: BTreeSet<_> =
        routes.iter().flat_map(|route| MeterKey::list_for_route(route)).collect();
    let mut meters = LockedMeters::new(db.lock_meters(keys).await?, worker, lease);
    let now = meters.get_time();
    for route in routes {
        meters.advance_endpoint(&route.endpoint);
        for budget in &route.budgets {
            let period = meters.advance_budget(budget);
            if let BudgetKind::Calendar { billing_day, time_zone } = &budget.kind
                && let calendar = (*billing_day, time_zone.to_string())
                && (now >= period.ends_at || calendar != period.calendar)
            {
                let started_at =
                    if now >= period.ends_at { period.ends_at } else { period.started_at };
                let ends_at = time_zone.get_period_end(now, *billing_day);
                *period = Period { started_at, ends_at, calendar };
            }
        }
    }
    Ok(meters)
}

pub async fn save_meters(db: &mut RoundTransaction, meters: &LockedMeters) -> Result<()> {
    db.save_meters(meters.get_current(), meters.get_original()).await
}
