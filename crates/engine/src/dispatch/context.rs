//! The transaction of a round, and the state that its steps share.

use std::{collections::HashSet, sync::Arc};

use sluis_core::{
    contract::Operation,
    limits::{hold::NewHold, slot_leases::WorkerId},
    machine::Machine,
    value::id::ActionId,
};
use sluis_store::{
    Result,
    db::transaction::{RoundStart, RoundTransaction},
    queue::{ActionUpdate, PartitionCursor, QueueRow},
};

use super::{clock::Clock, effects::RoundEffects};
use crate::{SYSTEM_AUTHOR, client::TokenRenewals, runtime::active_config::ActiveConfig};

pub struct Context<'a> {
    pub db: RoundTransaction,
    pub active_config: &'a ActiveConfig,
    pub worker: WorkerId,
    pub renewals: &'a Arc<TokenRenewals>,
    pub clock: Clock,
    pub start: RoundStart,
    pub effects: RoundEffects,
}

impl<'a> Context<'a> {
    /// Returns `None` if this replica does not know the operation of `row`, and so must skip it.
    pub fn find_operation(&self, row: &QueueRow) -> Option<&'a Arc<Operation>> {
        self.active_config.operations.get(&row.partition.operation_id)
    }

    pub fn build_machine<'m>(&self, operation: &'m Operation, row: &'m QueueRow) -> Machine<'m> {
        row.create_machine(
            operation,
            self.active_config.settings.build_transition_context(self.clock.now),
        )
    }

    /// Locks up to `limit` ready actions in the partition of `cursor`.
    pub async fn lock_ready(
        &mut self,
        cursor: PartitionCursor,
        limit: usize,
    ) -> Result<Vec<QueueRow>> {
        Ok(self
            .effects
            .ready_cache
            .lock_ready(&mut self.db, &[(cursor, limit)])
            .await?
            .swap_remove(0))
    }

    /// Applies `updates`, and returns the ids of those whose fence matched and whose row no other
    /// transaction had locked.
    pub async fn try_apply(&mut self, updates: &[ActionUpdate]) -> Result<HashSet<ActionId>> {
        self.effects.has_changes |= !updates.is_empty();
        let applied = self.db.apply_updates(self.worker, updates).await?;
        if applied.has_woken_waiters {
            self.effects.ready_cache.invalidate();
        }
        Ok(applied.ids)
    }

    /// Applies `updates` to rows that this round has locked, so that every fence must match.
    pub async fn apply(&mut self, updates: &[ActionUpdate]) -> Result<()> {
        assert_eq!(self.try_apply(updates).await?.len(), updates.len(), "a locked row changed");
        Ok(())
    }

    pub async fn place_holds(&mut self, holds: impl IntoIterator<Item = NewHold>) -> Result<()> {
        let mut holds: Vec<_> = holds.into_iter().collect();
        holds.dedup_by(|left, right| (&left.scope, left.cause) == (&right.scope, right.cause));
        if !holds.is_empty() {
            // Placing a hold locks it if it exists. All transactions lock holds in the same order,
            // to avoid deadlocks.
            self.db.lock_holds().await?;
        }
        for hold in holds {
            let is_needed = match hold.if_grown_since {
                Some(since) => self.db.has_ready_actions_since(&hold.scope, since).await?,
                None => true,
            };
            if is_needed && self.db.place_hold(&hold, SYSTEM_AUTHOR).await? {
                self.effects.log.push_hold(&hold);
            }
        }
        Ok(())
    }
}
