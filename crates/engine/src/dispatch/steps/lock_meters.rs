//! Locks the meters that all replicas share, and charges completed requests to them.

use std::sync::Arc;

use sluis_core::limits::meters::LockedMeters;
use sluis_store::Result;

use super::{RecordedCompletions, lock_candidates::Selection};
use crate::{
    client::meters::lock_route_meters,
    dispatch::{
        context::Context,
        in_flight::{InFlightRequest, InFlightSet},
    },
};

/// Returns `None` if the round has nothing to claim, charge or renew. `should_renew` extends the
/// slot leases of all in-flight requests.
pub async fn lock_meters(
    cx: &mut Context<'_>,
    selection: &Selection,
    requests: &InFlightSet,
    recorded: &RecordedCompletions<'_>,
    should_renew: bool,
) -> Result<Option<LockedMeters>> {
    let renewed_routes =
        requests.iter_in_flight().filter(|_| should_renew).map(InFlightRequest::get_route);
    let completed_routes =
        requests.completed.iter().map(|completion| completion.request.get_route());
    let mut routes: Vec<_> =
        selection.iter_routes().chain(completed_routes).chain(renewed_routes).cloned().collect();
    routes.sort_by_key(Arc::as_ptr);
    routes.dedup_by_key(|route| Arc::as_ptr(route));
    if routes.is_empty() {
        return Ok(None);
    }

    let lease = cx.active_config.settings.lease;
    let mut meters = lock_route_meters(&mut cx.db, cx.worker, lease, &routes).await?;
    for request in requests.iter_in_flight() {
        meters.reacquire_slots(request.get_route(), request.pool, request.planned.cost);
    }
    cx.place_holds(meters.charge_requests(&recorded.charges)).await?;
    Ok(Some(meters))
}
