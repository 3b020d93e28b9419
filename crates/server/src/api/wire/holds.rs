//! Holds and their scopes.

use serde::{Deserialize, Serialize};
use sluis_core::limits::hold;
use utoipa::ToSchema;

use super::{HoldCause, Pool, Timestamp};

#[derive(Serialize, ToSchema)]
pub struct Hold {
    id: i64,
    scope: HoldScope,
    cause: HoldCause,
    evidence: String,
    author: String,
    placed_at: Timestamp,
    until: Option<Timestamp>,
    /// 0 while the hold is fully active, then the number of the current resume stage.
    stage: usize,
    /// The actions that the current stage has admitted.
    members: Vec<i64>,
}

impl From<hold::Hold> for Hold {
    fn from(hold: hold::Hold) -> Self {
        Self {
            id: hold.id,
            scope: hold.scope.into(),
            cause: hold.cause.into(),
            evidence: hold.hold_reason,
            author: hold.author,
            placed_at: hold.placed_at.into(),
            until: hold.resume_at.map(Into::into),
            stage: hold.stage,
            members: hold.members.into_iter().map(|id| id.0).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldScope {
    Everything,
    Endpoint(String),
    Operation(String),
    Pool(Pool),
}

impl From<hold::HoldScope> for HoldScope {
    fn from(scope: hold::HoldScope) -> Self {
        match scope {
            hold::HoldScope::Everything => Self::Everything,
            hold::HoldScope::Endpoint(name) => Self::Endpoint(name),
            hold::HoldScope::Operation(name) => Self::Operation(name),
            hold::HoldScope::Pool(pool) => Self::Pool(pool.into()),
        }
    }
}

/// Selects one endpoint, operation or pool, or all writes if none of these is set.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScopeRequest {
    pub endpoint: Option<String>,
    pub operation: Option<String>,
    pub pool: Option<Pool>,
    /// The reason for a pause.
    pub why: Option<String>,
}
