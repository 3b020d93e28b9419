//! Purges the payloads that are older than `purge_after`.

use std::time::Duration;

use sluis_store::reports::retention::PurgeCursor;

use crate::runtime::{
    context::TaskContext,
    supervisor::{BackgroundTask, NextRun, TaskError},
};

const PURGE_INTERVAL: Duration = Duration::from_secs(3600);

/// Purges one batch in each run.
#[derive(Default)]
pub struct Purger {
    cursor: PurgeCursor,
}

impl BackgroundTask for Purger {
    const NAME: &str = "purger";
    const AFFECTS_READINESS: bool = false;

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let Some(retention) = context.runtime.get_active_config().config.purge_after else {
            return Ok(NextRun::Poll);
        };
        let (purged_count, next_cursor) =
            context.store.purge_expired(retention, self.cursor).await?;
        if purged_count > 0 {
            tracing::info!(erased = purged_count, "old payloads are purged");
        }
        self.cursor = next_cursor.unwrap_or_default();
        Ok(match next_cursor {
            Some(_) => NextRun::Immediately,
            None => NextRun::After(PURGE_INTERVAL.min(retention)),
        })
    }
}
