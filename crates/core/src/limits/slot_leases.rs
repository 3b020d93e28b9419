//! Slot leases: each worker's requests in flight, shared by all replicas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::value::{
    pool::{PerPool, Pool},
    time::Timestamp,
};

/// Identifies one run of a dispatcher, or one read request that belongs to no action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WorkerId(pub Uuid);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotLeases(pub BTreeMap<WorkerId, SlotLease>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotLease {
    pub units: PerPool<u64>,
    pub expires_at: Timestamp,
}

impl SlotLeases {
    pub fn acquire(&mut self, worker: WorkerId, pool: Pool, units: u64, expires_at: Timestamp) {
        let lease = self.0.entry(worker).or_default();
        lease.units[pool] += units;
        lease.expires_at = expires_at;
    }

    /// Removes the slot leases of `worker`. A worker clears and reacquires its slot leases, so that its
    /// count cannot drift.
    pub fn clear(&mut self, worker: WorkerId) {
        self.0.remove(&worker);
    }

    /// Removes the slot leases that have expired at `now`, and returns each worker's unit count and
    /// expiry time.
    pub fn remove_expired(&mut self, now: Timestamp) -> Vec<(u64, Timestamp)> {
        let expired = self.0.extract_if(.., |_, lease| lease.expires_at <= now);
        expired
            .map(|(_, lease)| (lease.units.live + lease.units.backfill, lease.expires_at))
            .collect()
    }

    pub fn count_in_pool(&self, pool: Pool) -> u64 {
        self.0.values().map(|lease| lease.units[pool]).sum()
    }

    pub fn count_total(&self) -> u64 {
        self.count_in_pool(Pool::Live) + self.count_in_pool(Pool::Backfill)
    }
}
