//! Commits a round.

use sluis_core::limits::admission::Permit;
use sluis_store::{Result, db::transaction::IdleConnection};

use crate::dispatch::{
    context::Context,
    effects::RoundEffects,
    in_flight::{InFlightRequest, InFlightSet},
};

pub struct Committed {
    pub connection: IdleConnection,
    pub requests: CommittedRequests,
    pub effects: RoundEffects,
}

/// Requests whose leases and write intents are durable. Only [`commit`] constructs this type, and
/// [`InFlightSet::send_requests`] accepts no other.
pub struct CommittedRequests(Vec<(InFlightRequest, Permit)>);

impl CommittedRequests {
    pub fn into_vec(self) -> Vec<(InFlightRequest, Permit)> {
        self.0
    }
}

/// If the commit fails, adds `requests` to `in_flight` as completed and not sent.
pub async fn commit(
    Context { db, mut effects, clock, .. }: Context<'_>,
    requests: Vec<(InFlightRequest, Permit)>,
    in_flight: &mut InFlightSet,
) -> Result<Committed> {
    if let Some(timestamp) = effects.ready_cache.get_next_scan_time(clock.now) {
        effects.schedule_round(timestamp);
    }
    match db.commit().await {
        Ok(connection) => {
            Ok(Committed { connection, requests: CommittedRequests(requests), effects })
        }
        Err(error) => {
            // The commit may have succeeded. If so, the next round releases these leases.
            for (request, _) in requests {
                let reason = "the outcome of the lease's commit was unknown";
                in_flight.complete_unsent(request, reason, true);
            }
            Err(error)
        }
    }
}
