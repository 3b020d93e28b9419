//! The in-memory results of a round, which are discarded unless it commits.

use sluis_core::{action::Action, contract::Operation, machine::Change, value::time::Timestamp};
use sluis_store::queue::{ActionUpdate, Partition, QueueRow};

use super::{log::Log, ready_cache::ReadyCache};

#[derive(Default)]
pub struct RoundEffects {
    pub ready_cache: ReadyCache,
    pub log: Log,
    pub has_changes: bool,
    pub next_round_at: Option<Timestamp>,
}

impl RoundEffects {
    /// Tracks `change` to a row that this round has locked, and returns the update to apply.
    pub fn prepare_update(
        &mut self,
        operation: &Operation,
        row: &QueueRow,
        change: Change,
    ) -> ActionUpdate {
        self.track_change(operation, row.partition, &row.action, &change);
        row.create_update(change)
    }

    /// Records a change to an action that was in `partition` in the log and the ready cache.
    pub fn track_change(
        &mut self,
        operation: &Operation,
        partition: Partition,
        action: &Action,
        change: &Change,
    ) {
        self.log.push_change(operation, action, change);
        self.ready_cache.track_change(partition, action.id, &change.action_state);
    }

    /// Schedules the next round no later than `timestamp`.
    pub fn schedule_round(&mut self, timestamp: Timestamp) {
        self.next_round_at =
            Some(self.next_round_at.map_or(timestamp, |scheduled_at| scheduled_at.min(timestamp)));
    }
}
