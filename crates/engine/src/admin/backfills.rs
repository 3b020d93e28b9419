//! Commands and queries for backfills and failed records.

use sluis_core::{
    review::roles::{Role, STAFF_ROLES},
    value::time::Zone,
};
use sluis_store::sources::runs::{RunKind, RunState, SourceRun};

use super::{Admin, AdminError};

impl Admin<'_> {
    /// Inserts a backfill for a daemon to execute. `period` is as for [`Zone::parse_window`].
    pub async fn start_backfill(
        &self,
        source_name: &str,
        is_bulk: bool,
        period: [Option<&str>; 3],
        zone: Option<&Zone>,
    ) -> Result<SourceRun, AdminError> {
        self.require_role(&[Role::Technical])?;
        let source = self.config.get_mapped_source(source_name).map_err(AdminError::UnknownName)?;
        let now = self.store.get_current_time().await?;
        let window = zone
            .unwrap_or(&self.config.time_zone)
            .parse_window(period, now)
            .map_err(|error| AdminError::Invalid(error.to_string()))?;
        let (kind, missing_key) = if is_bulk {
            (RunKind::Bulk, source.bulk.is_none().then_some("bulk"))
        } else {
            (RunKind::Backfill, source.listing.is_none().then_some("listing"))
        };
        if let Some(key) = missing_key {
            return Err(AdminError::Invalid(format!("{} has no `{key}`", source.name)));
        }
        // For `[sales]`, `reach` depends on the shop's scopes, which the daemon checks.
        let has_scopes =
            self.config.find_sales(source).is_some_and(|sales| sales.shop.scopes.is_some());
        let listing = source.listing.as_ref().filter(|_| !has_scopes);
        if let Some(error) = listing.and_then(|listing| listing.find_reach_error(window, now)) {
            return Err(AdminError::Invalid(error.to_string()));
        }
        self.get_backfill(
            self.store.start_run(&source.name, kind, window, &self.principal.name).await?,
        )
        .await
    }

    pub async fn list_backfills(&self) -> Result<Vec<SourceRun>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_runs(None).await?)
    }

    pub async fn get_backfill(&self, id: i64) -> Result<SourceRun, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        let run = self.store.list_runs(Some(id)).await?.pop();
        run.ok_or_else(|| AdminError::NotFound(format!("there is no backfill {id}")))
    }

    pub async fn set_backfill_state(&self, id: i64, state: RunState) -> Result<(), AdminError> {
        self.require_role(&[Role::Technical])?;
        if matches!(state, RunState::Complete | RunState::Incomplete) {
            return Err(AdminError::Invalid(
                "a backfill can be paused, resumed or cancelled".into(),
            ));
        }
        if self.store.set_run_state(id, state, &self.principal.name).await? {
            return Ok(());
        }
        let state = self.get_backfill(id).await?.state;
        Err(AdminError::Conflict(format!("backfill {id} is {state}")))
    }

    /// Returns the number of records that will be mapped again.
    pub async fn replay_failed_records(&self, source: Option<&str>) -> Result<u64, AdminError> {
        self.require_role(&[Role::Technical])?;
        Ok(self.store.replay_failed_records(source).await?)
    }
}
