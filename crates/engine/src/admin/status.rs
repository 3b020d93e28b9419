//! Queries for the state of the system.

use sluis_core::{
    review::{ItemFilter, roles::STAFF_ROLES},
    value::time::Timestamp,
};
use sluis_store::{
    reports::{samples::Sample, status::SettledCounts},
    review::ReviewGroup,
};

use super::{Admin, AdminError};
use crate::status::Status;

impl Admin<'_> {
    /// Returns the database's time. Any principal may read it.
    pub async fn get_current_time(&self) -> Result<Timestamp, AdminError> {
        Ok(self.store.get_current_time().await?)
    }

    pub async fn get_status(&self) -> Result<Status, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(Status::load(self.store, self.config).await?)
    }

    pub async fn count_settled_actions(&self) -> Result<SettledCounts, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.count_settled_actions().await?)
    }

    pub async fn count_daemons(&self) -> Result<i64, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.count_daemons().await?)
    }

    pub async fn list_review_groups(
        &self,
        filter: &ItemFilter,
    ) -> Result<Vec<ReviewGroup>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_review_groups(filter).await?)
    }

    pub async fn list_samples(&self) -> Result<Vec<Sample>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_samples().await?)
    }

    /// Returns the count for each reconciliation name and match kind.
    pub async fn count_open_differences(&self) -> Result<Vec<(String, String, u64)>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.count_open_differences().await?)
    }

    /// Returns the upper bound, the count and the sum of each bucket.
    pub async fn get_decision_time_histogram(&self) -> Result<Vec<(u64, u64, u64)>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.get_decision_time_histogram().await?)
    }
}
