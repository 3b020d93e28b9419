//! Intake, and queries for actions, records and orders. Any principal may read ledger rows.

use sluis_core::{
    review::{
        ItemFilter, ReviewEntry,
        roles::{Role, STAFF_ROLES},
    },
    value::id::ActionId,
};
use sluis_store::{
    intake::Intake,
    reports::history::{ActionHistory, LedgerRow},
    sales::orders::OrderRow,
    sources::records::RecordRow,
};

use super::{Admin, AdminError};

impl Admin<'_> {
    /// Begins an intake transaction. `via` is stored as the origin of its offers.
    pub async fn begin_intake(&self, via: &str) -> Result<Intake, AdminError> {
        self.require_role(&[Role::Producer])?;
        Ok(self.store.begin_intake(via).await?)
    }

    pub async fn get_ledger_rows(&self, ids: &[ActionId]) -> Result<Vec<LedgerRow>, AdminError> {
        Ok(self.store.get_ledger_rows(ids).await?)
    }

    pub async fn list_ledger_rows_by_key(
        &self,
        business_key: &str,
        operation: Option<&str>,
    ) -> Result<Vec<LedgerRow>, AdminError> {
        Ok(self.store.list_ledger_rows_by_key(business_key, operation).await?)
    }

    /// Returns the actions whose business key or idempotency key is `key`.
    pub async fn find_ledger_rows(
        &self,
        key: &str,
        operation: Option<&str>,
    ) -> Result<Vec<LedgerRow>, AdminError> {
        Ok(self.store.find_ledger_rows(key, operation).await?)
    }

    pub async fn get_action_history(&self, id: ActionId) -> Result<ActionHistory, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.get_action_history(id).await?)
    }

    pub async fn list_records_by_key(
        &self,
        business_key: &str,
    ) -> Result<Vec<RecordRow>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.list_records_by_key(business_key).await?)
    }

    pub async fn get_order_by_key(
        &self,
        business_key: &str,
    ) -> Result<Option<OrderRow>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.get_order_by_key(business_key).await?)
    }

    pub async fn search_orders(&self, text: &str) -> Result<Vec<OrderRow>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.search_orders(text).await?)
    }

    pub async fn list_review_items_by_key(
        &self,
        business_key: &str,
        limit: u32,
    ) -> Result<Vec<ReviewEntry>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        let filter =
            ItemFilter { business_key: Some(business_key.into()), ..ItemFilter::default() };
        Ok(self.store.list_review_items(&filter, 0, limit).await?)
    }

    /// Returns the entries of the outcome feed whose number is above `after`.
    pub async fn list_outcomes(
        &self,
        after: i64,
        limit: i64,
    ) -> Result<Vec<serde_json::Value>, AdminError> {
        Ok(self.store.list_outcomes(after, limit).await?)
    }

    pub async fn search_business_keys(
        &self,
        text: &str,
        limit: i64,
    ) -> Result<Vec<String>, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        Ok(self.store.search_business_keys(text, limit).await?)
    }
}
