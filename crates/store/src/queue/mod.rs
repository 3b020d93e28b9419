//! The `queue` table: scanning for ready actions, locking them, and applying fenced updates.

mod apply;
mod claim;
mod format;
pub mod operations;
mod row;
mod scan;
mod side_records;
mod waiters;

use sluis_core::{
    action::{Action, checkpoint::ActionState},
    contract::{Operation, step::WorkKind},
    http::request::Request,
    limits::slot_leases::WorkerId,
    machine::{Change, Machine, TransitionContext},
    value::{id::ActionId, pool::Pool},
};

pub use self::{
    apply::{ActionUpdate, ApplyResult, Fence},
    claim::LockResult,
    row::ClaimedRow,
    scan::QueueScan,
};
use crate::queue::operations::OperationId;

/// A group of ready actions that are claimed in FIFO order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub struct Partition {
    pub operation_id: OperationId,
    pub pool: Pool,
    #[serde(rename = "track")]
    pub work_kind: WorkKind,
    pub priority: i16,
}

/// A position in a partition: the actions from `id` onward.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
pub struct PartitionCursor {
    #[serde(rename = "lane")]
    pub partition: Partition,
    pub id: ActionId,
}

/// An open action and the contents of its queue row.
#[derive(Debug)]
pub struct QueueRow {
    /// The action's partition when it is ready.
    pub partition: Partition,
    pub action: Action,
    /// The action's owner, if it overrides the operation's.
    pub owner: Option<String>,
    pub was_replaced: bool,
    pub progress: ActionState,
    pub leased_by: Option<WorkerId>,
    /// The request stored with the first write intent, if there is one and the work kind is
    /// `write`.
    pub stored_request: Option<Request>,
}

impl QueueRow {
    /// Returns a hash that changes whenever an input to a reviewer's decision changes.
    pub fn compute_etag(&self) -> String {
        let ActionState { state, reason, state_entered_at: since, checkpoint, .. } = &self.progress;
        let hash_input = format!(
            "{state} {reason:?} {} {:?} {}",
            since.as_micros(),
            checkpoint.preconditions.passed_checks,
            self.action.payload
        );
        hex::encode(&crate::auth::tokens::compute_hash(&hash_input)[..12])
    }

    pub fn create_machine<'a>(
        &'a self,
        operation: &'a Operation,
        context: TransitionContext,
    ) -> Machine<'a> {
        Machine::new(operation, &self.action, self.progress.clone(), context)
    }

    /// Returns an update that applies only if the row is unchanged since it was read.
    pub fn create_update(&self, change: Change) -> ActionUpdate {
        let fence = Fence { seq: self.progress.seq, leased_by: self.leased_by };
        ActionUpdate { id: self.action.id, fence, change }
    }
}
