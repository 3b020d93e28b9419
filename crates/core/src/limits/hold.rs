//! Holds, the only mechanism that stops writes, and their staged resume.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    contract::step::WorkKind,
    named_enum,
    value::{id::ActionId, pool::Pool, time::Timestamp},
};

/// The number of actions that each stage of a resume admits before their outcomes are evaluated.
const STAGE_SIZES: [usize; 2] = [10, 100];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldScope {
    Everything,
    Endpoint(String),
    Operation(String),
    Pool(Pool),
}

named_enum! {
    pub enum HoldCause {
        /// Paused by a user or a signal.
        Paused,
        Unauthorized,
        QuotaExhausted,
        InvalidRun,
        Outage,
        Throttling,
        Stalled,
        ContractChanged,
        ErrorLimit,
        AmountCeiling,
        /// A stage of a resume left actions in doubt or mismatched.
        StageFailed,
        /// A reconciliation total does not balance.
        Unreconciled,
        /// The database identity changed, so the ledger may be an old copy. Only `sluis adopt` ends
        /// this hold.
        Restored,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewHold {
    pub scope: HoldScope,
    pub cause: HoldCause,
    pub hold_reason: String,
    /// The time at which the hold starts to resume automatically.
    pub resume_at: Option<Timestamp>,
    /// If set, the hold is created only if the queue has grown since this time.
    pub if_grown_since: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Hold {
    pub id: i64,
    pub scope: HoldScope,
    pub cause: HoldCause,
    pub hold_reason: String,
    pub author: String,
    pub placed_at: Timestamp,
    pub resume_at: Option<Timestamp>,
    /// 0 while the hold is fully active, then the number of the current resume stage.
    pub stage: usize,
    /// The actions that the current stage has admitted.
    pub members: Vec<ActionId>,
    /// All names of the renamed operations in `scope`. A replica that has not reloaded since a rename
    /// still uses a previous name.
    pub operation_aliases: Vec<String>,
}

/// Counts of a stage's members, by status.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct StageReport {
    /// Members that were sent and are not yet verified.
    #[serde(rename = "unproven")]
    pub unverified_count: u64,
    /// Members that are in doubt and can be resent automatically.
    #[serde(rename = "resending")]
    pub resending_count: u64,
    /// Members that are in doubt and need review, or that do not match the provider's object.
    #[serde(rename = "troubled")]
    pub needs_review_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageOutcome {
    Undecided,
    NextStage,
    Resume,
    HoldAgain,
}

impl NewHold {
    /// Creates a hold that stays active until a user resumes it.
    pub fn new(scope: HoldScope, cause: HoldCause, reason: String) -> Self {
        Self { scope, cause, hold_reason: reason, resume_at: None, if_grown_since: None }
    }
}

impl HoldScope {
    pub fn covers(&self, operation: &str, pool: Pool) -> bool {
        match self {
            Self::Everything => true,
            Self::Endpoint(name) => operation.split(':').next() == Some(name),
            Self::Operation(name) => name == operation,
            Self::Pool(held_pool) => *held_pool == pool,
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Everything, _) => true,
            (Self::Endpoint(_), Self::Operation(operation)) => self.covers(operation, Pool::Live),
            _ => self == other,
        }
    }
}

impl fmt::Display for HoldScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("everything"),
            Self::Endpoint(name) => write!(f, "endpoint {name}"),
            Self::Operation(name) => write!(f, "operation {name}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
        }
    }
}

impl Hold {
    pub fn covers(&self, operation: &str, pool: Pool) -> bool {
        self.scope.covers(operation, pool)
            || self.operation_aliases.iter().any(|name| name == operation)
    }

    pub fn is_resuming(&self) -> bool {
        self.stage > 0
    }

    pub fn get_stage_size(&self) -> usize {
        self.stage.checked_sub(1).and_then(|index| STAGE_SIZES.get(index)).copied().unwrap_or(0)
    }

    /// Returns how many more claims the hold allows for this work, or `None` if it does not apply.
    pub fn get_remaining_claims(
        &self,
        operation: &str,
        pool: Pool,
        work_kind: WorkKind,
    ) -> Option<usize> {
        if !self.covers(operation, pool) {
            return None;
        }
        // With invalid credentials, reads also increase the risk of an account ban. And a copy of
        // the ledger would consume the original's single-use tokens.
        let stops_reads = matches!(self.cause, HoldCause::Unauthorized | HoldCause::Restored)
            && !self.is_resuming();
        (work_kind == WorkKind::Write || stops_reads)
            .then(|| self.get_stage_size().saturating_sub(self.members.len()))
    }

    /// Adds the action `id`, which has a write intent, to the current stage if the hold is resuming
    /// and covers it.
    pub fn add_stage_member(&mut self, operation: &str, pool: Pool, id: ActionId) {
        if self.is_resuming() && self.covers(operation, pool) && !self.members.contains(&id) {
            self.members.push(id);
        }
    }

    pub fn evaluate_stage(&self, report: StageReport, has_backlog: bool) -> StageOutcome {
        // After a transient fault, a safe resend does not require manual intervention.
        let is_transient = matches!(self.cause, HoldCause::Outage | HoldCause::Throttling);
        if report.needs_review_count > 0 || (report.resending_count > 0 && !is_transient) {
            StageOutcome::HoldAgain
        } else if report.unverified_count > 0
            || (has_backlog && self.members.len() < self.get_stage_size())
        {
            StageOutcome::Undecided
        } else if has_backlog && self.stage < STAGE_SIZES.len() {
            StageOutcome::NextStage
        } else {
            StageOutcome::Resume
        }
    }
}
