//! Wakes due actions, refreshes the ready cache and recovers expired leases.

use sluis_core::action::checkpoint::Schedule;
use sluis_store::Result;

use crate::dispatch::{context::Context, transition::run_transition};

/// `notification_count` is the total number of notifications that this process has received.
pub async fn scan_partitions(cx: &mut Context<'_>, notification_count: u64) -> Result<()> {
    let ready_cache = &mut cx.effects.ready_cache;
    if cx.start.has_pending_wakeups {
        cx.db.retry_pending_wakeups().await?;
        ready_cache.invalidate();
    }
    let poll_interval = cx.active_config.settings.poll_interval;
    let has_expired_leases =
        ready_cache.refresh(&mut cx.db, cx.clock.now, notification_count, poll_interval).await?;
    if has_expired_leases {
        recover_expired_leases(cx).await?;
    }
    Ok(())
}

async fn recover_expired_leases(cx: &mut Context<'_>) -> Result<()> {
    let operation_ids: Vec<_> = cx.active_config.operations.keys().copied().collect();
    let mut updates = Vec::new();
    for row in cx.db.lock_expired_leases(&operation_ids).await? {
        if let (Some(operation), Schedule::Leased(lease_expired_at)) =
            (cx.find_operation(&row), row.progress.schedule)
        {
            let change = run_transition(
                || cx.build_machine(operation, &row),
                |machine| machine.expire_lease(lease_expired_at),
            );
            updates.push(cx.effects.prepare_update(operation, &row, change));
        }
    }
    cx.apply(&updates).await
}
