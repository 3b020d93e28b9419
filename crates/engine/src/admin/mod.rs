//! Every command and query that a user can issue. Each method of [`Admin`] checks the roles of its
//! principal, so that all front ends apply the same permissions.

mod backfills;
mod gateway;
mod holds;
mod ledger;
mod providers;
mod reconciliations;
mod retention;
pub mod review;
mod status;
mod tokens;
pub mod types;

use sluis_config::Config;
use sluis_core::{
    review::{
        DecisionRequestError,
        roles::{MissingRole, Principal, Role},
    },
    value::suggestion::UnknownName,
};
use sluis_store::{Store, db::transaction::Transaction};

pub use self::gateway::Gateway;
use crate::TRANSACTION_TIMEOUT;

/// Runs administrative commands as a principal, whose name is recorded with each change.
#[derive(Clone, Copy)]
pub struct Admin<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub principal: &'a Principal,
}

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Store(#[from] sluis_store::StoreError),
    #[error(transparent)]
    MissingRole(#[from] MissingRole),
    /// The request contains a name that the configuration does not define.
    #[error(transparent)]
    UnknownName(UnknownName),
    #[error(transparent)]
    InvalidDecision(#[from] DecisionRequestError),
    /// The configuration does not define the operation of the action to correct.
    #[error(transparent)]
    UnknownOperation(UnknownName),
    /// The configuration does not define the operation of an action that a recovery covers.
    #[error("an open action has an {0}")]
    UnknownRecoveryOperation(UnknownName),
    /// The principal is not permitted to do this.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is invalid in any state.
    #[error("{0}")]
    Invalid(String),
    /// The request conflicts with the current state.
    #[error("{0}")]
    Conflict(String),
}

impl Admin<'_> {
    pub fn require_role(&self, roles: &[Role]) -> Result<(), AdminError> {
        Ok(self.principal.require_any_role(roles)?)
    }

    pub(crate) async fn begin_transaction(&self) -> sluis_store::Result<Transaction> {
        self.store.open_connection().await?.begin_transaction(TRANSACTION_TIMEOUT).await
    }
}
