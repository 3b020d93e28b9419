//! Releases waiting actions when their predecessors have finished.

use std::collections::HashSet;

use sluis_core::{
    contract::{Operation, step::WorkKind},
    machine::Predecessor,
    value::id::ActionId,
};
use sluis_store::{
    Result,
    queue::{ActionUpdate, LockResult, QueueRow},
};

use crate::dispatch::{context::Context, transition::run_transition};

/// The maximum number of waiting actions that one round evaluates in each partition.
const WAITER_BATCH_SIZE: usize = 200;

/// The decisions for one partition, which are written together.
#[derive(Default)]
struct Resolutions {
    updates: Vec<ActionUpdate>,
    /// Pairs of a waiter and the action whose next change wakes it.
    waits: Vec<(ActionId, ActionId)>,
    decided: HashSet<ActionId>,
}

pub async fn resolve_dependencies(cx: &mut Context<'_>) -> Result<()> {
    let cursors: Vec<_> = cx
        .effects
        .ready_cache
        .iter_cursors()
        .filter(|cursor| cursor.partition.work_kind == WorkKind::Dependencies)
        .collect();
    for cursor in cursors {
        let Some(operation) = cx.active_config.operations.get(&cursor.partition.operation_id)
        else {
            continue;
        };
        let waiters = cx.lock_ready(cursor, WAITER_BATCH_SIZE).await?;
        let mut resolutions = Resolutions::default();
        let predecessors = cx
            .db
            .load_predecessors(&waiters.iter().map(|waiter| waiter.action.id).collect::<Vec<_>>())
            .await?;
        // Newest first, so that older versions among them are superseded before they are queued.
        for (waiter, predecessors) in waiters.iter().zip(&predecessors).rev() {
            if !resolutions.decided.contains(&waiter.action.id) {
                resolutions.evaluate_waiter(cx, operation, waiter, predecessors).await?;
            }
        }
        cx.apply(&resolutions.updates).await?;
        cx.db.register_waiters(&resolutions.waits, &resolutions.list_closed_blockers()).await?;
        if !resolutions.updates.is_empty() {
            cx.effects.schedule_round(cx.clock.now);
        }
    }
    Ok(())
}

impl Resolutions {
    /// Returns the blockers in `waits` that were themselves waiting, and that `updates` closes.
    fn list_closed_blockers(&self) -> Vec<ActionId> {
        let is_blocker = |id: &ActionId| self.waits.iter().any(|(_, blocker)| blocker == id);
        let closed = self.updates.iter().filter(|update| update.change.action_state.is_closed());
        closed.map(|update| update.id).filter(is_blocker).collect()
    }

    /// Decides whether `waiter` can proceed. Locks its blocker first, so that the blocker cannot
    /// change before the wait is registered. If the lock fails, `waiter` stays ready and a later
    /// round retries.
    async fn evaluate_waiter(
        &mut self,
        cx: &mut Context<'_>,
        operation: &Operation,
        waiter: &QueueRow,
        predecessors: &[Predecessor],
    ) -> Result<()> {
        let unfinished = Predecessor::find_blocker(predecessors);
        let mut blocker = None;
        if let Some((id, state)) =
            unfinished.and_then(|predecessor| predecessor.id.zip(predecessor.state))
        {
            match cx.db.lock_action(id).await? {
                LockResult::Locked(row) if row.progress.state == state => blocker = Some(id),
                LockResult::Settled if state.is_resolved() || state.implies_no_effect() => {}
                _ => return Ok(()),
            }
        }
        // A newer version supersedes earlier ones only after its own predecessors have finished.
        let earlier_ids = match operation.sets_value && unfinished.is_none() {
            true => cx.db.list_earlier_versions(waiter.action.id).await?,
            false => Vec::new(),
        };
        let earlier_rows = if earlier_ids.is_empty() {
            Vec::new()
        } else {
            cx.db.lock_by_id(&earlier_ids).await?
        };
        if earlier_rows.len() < earlier_ids.len() {
            return Ok(());
        }
        let blocking_version_id = earlier_rows
            .iter()
            .find(|row| row.progress.blocks_newer_version())
            .map(|row| row.action.id);
        let version = waiter.action.source_version.as_deref().unwrap_or_default();
        let supersede = |row| {
            run_transition(
                || cx.build_machine(operation, row),
                |machine| machine.supersede(version),
            )
        };
        let mut changes: Vec<_> =
            earlier_rows.iter().filter_map(|row| Some((row, supersede(row)?))).collect();
        // An earlier version that could not be superseded is still open, so it blocks the waiter.
        let blocking_version_id = blocking_version_id.or_else(|| {
            let (row, _) = changes.iter().find(|(_, change)| !change.action_state.is_closed())?;
            Some(row.action.id)
        });
        let waiter_change = run_transition(
            || cx.build_machine(operation, waiter),
            |machine| machine.check_dependencies(predecessors, blocking_version_id.is_some()),
        );
        changes.push((waiter, waiter_change));
        for (row, change) in
            changes.into_iter().filter(|(row, _)| self.decided.insert(row.action.id))
        {
            self.updates.push(cx.effects.prepare_update(operation, row, change));
        }
        self.waits
            .extend(blocker.or(blocking_version_id).map(|blocker| (waiter.action.id, blocker)));
        Ok(())
    }
}
