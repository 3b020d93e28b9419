//! An action, which is one operation applied to one business key, with its state and history.

mod amount;
mod batch;
pub mod check;
pub mod checkpoint;
pub mod history;
mod lookup_hash;
pub mod offer;
pub mod remote;
pub mod render;
pub mod state;

use crate::value::{id::ActionId, pool::Pool, time::Timestamp};

/// The caller's input for one action. `payload` is immutable once a write intent is recorded.
#[derive(Clone, Debug, Default)]
pub struct Action {
    pub id: ActionId,
    pub business_key: String,
    pub idempotency_key: String,
    pub pool: Pool,
    pub source_version: Option<String>,
    pub created_at: Timestamp,
    pub not_before: Option<Timestamp>,
    /// The author of the correction, if this action is one.
    pub corrected_by: Option<String>,
    /// A newer source version that arrived too late to replace the payload, and whether its payload
    /// differs.
    pub later_version: Option<(String, bool)>,
    /// The payload as JSON text.
    pub payload: String,
}
