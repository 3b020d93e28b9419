//! Commands and queries for reconciliation runs.

use sluis_core::{
    reconcile::Finding,
    review::roles::{DECIDER_ROLES, STAFF_ROLES},
    value::time::Zone,
};
use sluis_store::reconcile::runs::{ReconciliationRun, Trigger};

use super::{Admin, AdminError};
use crate::reconcile::{RunDetail, export_csv};

impl Admin<'_> {
    /// Inserts a run for a daemon to execute, and returns its id. `period` is as for
    /// [`Zone::parse_window`].
    pub async fn start_reconciliation(
        &self,
        name: &str,
        period: [Option<&str>; 3],
        zone: Option<&Zone>,
    ) -> Result<i64, AdminError> {
        self.require_role(&DECIDER_ROLES)?;
        let rules = self.config.get_reconciliation(name).map_err(AdminError::UnknownName)?;
        let zone = zone.unwrap_or(&rules.zone);
        let now = self.store.get_current_time().await?;
        let window = rules.align_window(
            zone.parse_window(period, now)
                .map_err(|error| AdminError::Invalid(error.to_string()))?,
            now,
        );
        let run_id = self
            .store
            .start_reconciliation_run(name, Trigger::Command, (window, zone), &self.principal.name)
            .await?;
        Ok(run_id.expect("only a scheduled run can be a duplicate"))
    }

    pub async fn list_reconciliation_runs(
        &self,
        before: Option<i64>,
        limit: i64,
    ) -> Result<Vec<ReconciliationRun>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_reconciliation_runs(before, limit).await?)
    }

    pub async fn get_reconciliation_run(&self, id: i64) -> Result<ReconciliationRun, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        let run = self.store.find_reconciliation_run(id).await?;
        run.ok_or_else(|| AdminError::NotFound(format!("there is no reconciliation {id}")))
    }

    pub async fn list_first_findings(
        &self,
        run_id: i64,
        limit: i64,
    ) -> Result<Vec<Finding>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_first_findings(run_id, limit).await?)
    }

    pub async fn get_run_detail(&self, run: ReconciliationRun) -> Result<RunDetail, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(RunDetail::load(self.store, run).await?)
    }

    pub async fn export_run_csv(&self, run: &ReconciliationRun) -> Result<Vec<u8>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(export_csv(self.store, run).await?)
    }
}
