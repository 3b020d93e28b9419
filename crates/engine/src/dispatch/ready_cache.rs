//! A dispatcher's cache of the partitions that have ready actions.
//!
//! A queue scan reads dead rows until they are vacuumed, which an open snapshot can delay for
//! hours. So during a backlog, a dispatcher reuses the cursors of its latest scan for a while.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use sluis_core::{
    action::checkpoint::{ActionState, Schedule},
    value::{id::ActionId, time::Timestamp},
};
use sluis_store::{
    Result,
    db::transaction::RoundTransaction,
    queue::{Partition, PartitionCursor, QueueRow},
};
use tokio::time::Instant;

/// A scan stays valid for this multiple of its duration.
const SCAN_TTL_FACTOR: u32 = 50;

#[derive(Default)]
pub struct ReadyCache {
    cursors: HashMap<Partition, ActionId>,
    /// The partitions whose latest claim was limited by something other than slots.
    pub blocked: HashSet<Partition>,
    next_timer: Option<Timestamp>,
    is_reused: bool,
    valid_until: Option<Instant>,
    notification_count: u64,
    /// Whether a partition returned as many rows as this round requested.
    has_backlog: bool,
}

impl ReadyCache {
    /// Scans the queue, unless the latest scan is still valid. `notification_count` is the total
    /// number of notifications received. Returns `true` if a lease has expired.
    pub async fn refresh(
        &mut self,
        db: &mut RoundTransaction,
        now: Timestamp,
        notification_count: u64,
        max_ttl: Duration,
    ) -> Result<bool> {
        let is_notified = std::mem::replace(&mut self.notification_count, notification_count)
            != notification_count;
        let started_at = Instant::now();
        self.is_reused = std::mem::take(&mut self.has_backlog)
            && !is_notified
            && self.valid_until.is_some_and(|until| started_at < until)
            && self.next_timer.is_none_or(|timestamp| now < timestamp);
        if self.is_reused {
            return Ok(false);
        }
        let scan = db.scan_partitions().await?;
        self.cursors.clear();
        self.cursors.extend(scan.cursors.iter().map(|cursor| (cursor.partition, cursor.id)));
        self.next_timer = scan.next_wake_at;
        self.valid_until = Some(started_at + (started_at.elapsed() * SCAN_TTL_FACTOR).min(max_ttl));
        Ok(scan.has_expired_leases)
    }

    /// Forces a scan in the next refresh, because an action that is not cached has become ready.
    pub fn invalidate(&mut self) {
        self.valid_until = None;
    }

    /// Returns `true` if this round scanned the queue, so that the cache lists every partition.
    pub fn is_complete(&self) -> bool {
        !self.is_reused
    }

    /// Returns when the next scan is due, for a round that ran at `now`.
    pub fn get_next_scan_time(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_reused && !self.has_backlog { Some(now) } else { self.next_timer }
    }

    pub fn iter_cursors(&self) -> impl Iterator<Item = PartitionCursor> {
        self.cursors.iter().map(|(&partition, &id)| PartitionCursor { partition, id })
    }

    /// Updates the cursors after action `id`, which was in `partition`, has changed to `progress`.
    pub fn track_change(&mut self, partition: Partition, id: ActionId, progress: &ActionState) {
        if progress.schedule == Schedule::Now && !progress.is_closed() {
            let cursor = self
                .cursors
                .entry(Partition { work_kind: progress.get_work_kind(), ..partition })
                .or_insert(id);
            *cursor = id.min(*cursor);
        }
    }

    /// Locks up to the given number of ready actions in each partition. Returns one list of rows
    /// for each element of `limits`.
    pub async fn lock_ready(
        &mut self,
        db: &mut RoundTransaction,
        limits: &[(PartitionCursor, usize)],
    ) -> Result<Vec<Vec<QueueRow>>> {
        if limits.is_empty() {
            return Ok(Vec::new());
        }
        let mut ready_rows = Vec::with_capacity(limits.len());
        for ((cursor, limit), rows) in limits.iter().zip(db.lock_ready(limits).await?) {
            self.has_backlog |= rows.len() >= (*limit).max(1);
            // The cursor stays at the first row, because some locked actions may remain ready.
            match rows.first() {
                Some(first) => self.cursors.insert(cursor.partition, first.get_id()),
                None => self.cursors.remove(&cursor.partition),
            };
            ready_rows.push(db.filter_ready_rows(rows).await?);
        }
        Ok(ready_rows)
    }
}
