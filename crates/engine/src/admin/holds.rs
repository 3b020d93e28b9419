//! Commands that place and resume holds, and that adopt a restored ledger.

use sluis_core::{
    limits::hold::{Hold, HoldCause, HoldScope, NewHold},
    review::roles::{Role, STAFF_ROLES},
    value::id::ActionId,
};
use sluis_store::db::transaction::Transaction;

use super::{Admin, AdminError};
use crate::NIL_WORKER_ID;

impl Admin<'_> {
    pub async fn list_active_holds(&self) -> Result<Vec<Hold>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_active_holds().await?)
    }

    /// Places a hold on `scope`. After this returns, no replica commits another write intent in it.
    /// Returns `false` if it was already paused.
    pub async fn pause_scope(&self, scope: HoldScope, reason: &str) -> Result<bool, AdminError> {
        if reason.trim().is_empty() || reason.len() > 2000 || reason.contains('\0') {
            return Err(AdminError::Invalid(
                "a reason is required: text of at most 2,000 bytes, without NUL characters".into(),
            ));
        }
        self.place_hold(&NewHold::new(scope, HoldCause::Paused, reason.into())).await
    }

    /// Starts the staged resume of the holds that match `predicate`, and returns them.
    pub async fn resume_matching_holds(
        &self,
        predicate: impl Fn(&Hold) -> bool,
    ) -> Result<Vec<Hold>, AdminError> {
        self.require_role(&[Role::Technical])?;
        self.resume_holds(self.begin_transaction().await?, |hold| {
            hold.cause != HoldCause::Restored && predicate(hold)
        })
        .await
    }

    /// Adopts this restored database as the ledger. Unless `nothing_lost` is set, the original may
    /// have sent any open action. Returns the number of actions that this puts in doubt.
    pub async fn adopt_ledger(&self, nothing_lost: bool, reason: &str) -> Result<u64, AdminError> {
        self.place_hold(&NewHold::new(HoldScope::Everything, HoldCause::Restored, reason.into()))
            .await?;
        let mut cursor = ActionId(0);
        let mut in_doubt_count = 0;
        // Each transaction is idempotent, and the hold stays in place until the last one commits.
        let mut transaction = loop {
            let mut transaction = self.begin_transaction().await?;
            let rows =
                if nothing_lost { Vec::new() } else { transaction.lock_page_after(cursor).await? };
            let Some(last_row) = rows.last() else { break transaction };
            let operation_names = transaction.get_operation_names().await?;
            let now = transaction.get_current_time().await?;
            let mut updates = Vec::new();
            for row in &rows {
                let operation =
                    self.config.get_operation(&operation_names[&row.partition.operation_id]);
                let operation = operation.map_err(AdminError::UnknownRecoveryOperation)?;
                let machine = row
                    .create_machine(operation, self.config.settings.build_transition_context(now));
                updates.extend(
                    machine
                        .handle_restore(&self.principal.name)
                        .map_err(|error| {
                            AdminError::Conflict(format!(
                                "cannot adopt action {}: {error}",
                                row.action.id.0
                            ))
                        })?
                        .map(|change| row.create_update(change)),
                );
            }
            in_doubt_count +=
                transaction.apply_updates(NIL_WORKER_ID, &updates).await?.ids.len() as u64;
            transaction.commit().await?;
            cursor = last_row.action.id;
        };
        transaction
            .record_adoption((!nothing_lost).then_some(true), &self.principal.name, reason)
            .await?;
        self.resume_holds(transaction, |hold| hold.cause == HoldCause::Restored)
            .await
            .map(|_| in_doubt_count)
    }

    /// Ends the recovery period, so that new actions no longer need a lookup before their write.
    pub async fn close_recovery(&self, reason: &str) -> Result<(), AdminError> {
        self.require_role(&[Role::Technical])?;
        self.store
            .get_recovery_start()
            .await?
            .ok_or(AdminError::Conflict("no recovery is open".into()))?;
        let mut transaction = self.begin_transaction().await?;
        transaction.record_adoption(Some(false), &self.principal.name, reason).await?;
        Ok(transaction.commit().await.map(drop)?)
    }

    async fn place_hold(&self, hold: &NewHold) -> Result<bool, AdminError> {
        self.require_role(&[Role::Technical])?;
        let is_placed = self.store.place_hold(hold, &self.principal.name).await?;
        self.store.wait_for_open_rounds().await?;
        Ok(is_placed)
    }

    async fn resume_holds(
        &self,
        mut transaction: Transaction,
        predicate: impl Fn(&Hold) -> bool,
    ) -> Result<Vec<Hold>, AdminError> {
        let mut holds = transaction.lock_holds().await?;
        holds.retain(|hold| !hold.is_resuming() && predicate(hold));
        for hold in &holds {
            transaction
                .set_hold_stage(hold.id, Some(1), &self.principal.name, "resumed; stage 1 begins")
                .await?;
        }
        transaction.notify_workers().await?;
        transaction.commit().await?;
        Ok(holds)
    }
}
