//! Scans the queue for partitions with ready actions.

use sluis_core::value::time::Timestamp;
use sqlx::types::Json;

use super::PartitionCursor;
use crate::{Result, db::transaction::RoundTransaction};

pub struct QueueScan {
    pub cursors: Vec<PartitionCursor>,
    /// The time at which the next delay or lease expires.
    pub next_wake_at: Option<Timestamp>,
    pub has_expired_leases: bool,
}

impl RoundTransaction {
    /// Makes the actions ready whose `wake_at` has passed, and lists the partitions with ready
    /// actions.
    pub async fn scan_partitions(&mut self) -> Result<QueueScan> {
        let row =
            sqlx::query_file!("src/queue/scan.sql").fetch_one(&mut self.transaction.0).await?;
        Ok(QueueScan {
            cursors: row.cursors.0,
            next_wake_at: row.next_wake_at.map(Into::into),
            has_expired_leases: row.has_expired_leases,
        })
    }
}
