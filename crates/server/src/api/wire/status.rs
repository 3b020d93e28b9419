//! The status of the whole system.

use std::collections::BTreeMap;

use serde::Serialize;
use sluis_core::{limits::budget, limits::endpoint_state};
use sluis_engine::{
    admin::types::{self, OAuthTokenInfo},
    status,
};
use utoipa::ToSchema;

use super::{
    Hold, Pool, Reason, ReconciliationRun, ResponseClass, SourceRun, SourceStatus, State,
    Timestamp, convert_all, convert_keys,
};

#[derive(Serialize, ToSchema)]
pub struct Status {
    now: Timestamp,
    daemons: i64,
    /// The number of writes that await their response or read-back, and whose outcome was never
    /// unknown.
    in_flight: u64,
    in_doubt: u64,
    open: Vec<OpenWork>,
    conflicts: Vec<ConflictGroup>,
    holds: Vec<Hold>,
    endpoints: Vec<EndpointStatus>,
    budgets: Vec<BudgetStatus>,
    sources: Vec<SourceStatus>,
    /// The backfills that are unfinished, are incomplete, or still have records waiting.
    backfills: Vec<SourceRun>,
    /// The latest run of each reconciliation.
    reconciliations: Vec<ReconciliationRun>,
    recovering_since: Option<Timestamp>,
    old_snapshot: Option<OldSnapshot>,
    /// The problems that need attention.
    attention: Vec<Diagnostic>,
}

impl From<status::Status> for Status {
    fn from(status: status::Status) -> Self {
        Self {
            attention: convert_all(status::list_diagnostics(&status)),
            now: status.now.into(),
            daemons: status.daemon_count,
            in_flight: status.in_flight,
            in_doubt: status.in_doubt,
            open: convert_all(status.open),
            conflicts: convert_all(status.conflicts),
            holds: convert_all(status.holds),
            endpoints: convert_all(status.endpoints),
            budgets: convert_all(status.budgets),
            sources: convert_all(status.sources),
            backfills: convert_all(status.backfills),
            reconciliations: convert_all(status.reconciliations),
            recovering_since: status.recovering_since.map(Into::into),
            old_snapshot: status.old_snapshot.map(Into::into),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Diagnostic {
    what: String,
    since: Timestamp,
    why: String,
    next: String,
}

impl From<status::Diagnostic> for Diagnostic {
    fn from(diagnostic: status::Diagnostic) -> Self {
        Self {
            what: diagnostic.summary,
            since: diagnostic.since.into(),
            why: diagnostic.reason,
            next: diagnostic.next_step,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OpenWork {
    #[serde(flatten)]
    group: ActionGroup,
    /// Whether the group has exceeded `review_within` or `max_age`.
    overdue: bool,
    /// False if this configuration does not have its operation.
    configured: bool,
}

impl From<status::OpenWork> for OpenWork {
    fn from(work: status::OpenWork) -> Self {
        Self { group: work.group.into(), overdue: work.is_overdue, configured: work.is_configured }
    }
}

/// Open actions with the same operation, pool, state, reason, `in_doubt` and owner.
#[derive(Serialize, ToSchema)]
pub struct ActionGroup {
    operation: String,
    pool: Pool,
    state: State,
    reason: Option<Reason>,
    in_doubt: bool,
    owner: String,
    count: u64,
    /// The earliest time at which one of the actions entered this state.
    since: Timestamp,
    /// The time at which the oldest action first became due.
    due_since: Timestamp,
    next_at: Option<Timestamp>,
    /// The business key of the oldest action.
    example: String,
}

impl From<types::ActionGroup> for ActionGroup {
    fn from(group: types::ActionGroup) -> Self {
        Self {
            operation: group.operation,
            pool: group.pool.into(),
            state: group.state.into(),
            reason: group.reason.map(Into::into),
            in_doubt: group.in_doubt,
            owner: group.owner,
            count: group.count,
            since: group.since.into(),
            due_since: group.due_since.into(),
            next_at: group.next_attempt_at.map(Into::into),
            example: group.example_key,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ConflictGroup {
    /// The operation's name or, for items without an action, the reconciliation's name or the
    /// cause.
    operation: String,
    owner: String,
    count: u64,
    since: Timestamp,
    example: String,
}

impl From<types::ConflictGroup> for ConflictGroup {
    fn from(group: types::ConflictGroup) -> Self {
        Self {
            operation: group.operation,
            owner: group.owner,
            count: group.count,
            since: group.since.into(),
            example: group.example_key,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct EndpointStatus {
    name: String,
    in_flight: u64,
    concurrency: u64,
    parked_until: Option<Timestamp>,
    #[schema(value_type = BTreeMap<String, u64>)]
    outcomes: BTreeMap<ResponseClass, u64>,
    odd_retry_after: Option<InvalidRetryAfter>,
    /// The metadata of the endpoint's OAuth token, without the token itself.
    grant: Option<OAuthToken>,
    needs_consent: bool,
}

impl From<status::EndpointStatus> for EndpointStatus {
    fn from(status: status::EndpointStatus) -> Self {
        Self {
            name: status.name,
            in_flight: status.in_flight,
            concurrency: status.concurrency,
            parked_until: status.throttled_until.map(Into::into),
            outcomes: convert_keys(status.outcomes),
            odd_retry_after: status.invalid_retry_after.map(Into::into),
            grant: status.oauth_token.map(Into::into),
            needs_consent: status.needs_consent,
        }
    }
}

/// `Retry-After` values that were invalid in the endpoint's configured format.
#[derive(Serialize, ToSchema)]
pub struct InvalidRetryAfter {
    count: u64,
    last: String,
    last_at: Timestamp,
}

impl From<endpoint_state::InvalidRetryAfter> for InvalidRetryAfter {
    fn from(invalid: endpoint_state::InvalidRetryAfter) -> Self {
        Self { count: invalid.count, last: invalid.last_value, last_at: invalid.last_at.into() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OAuthToken {
    endpoint: String,
    /// Incremented each time a token is stored.
    generation: i64,
    received_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    forced: bool,
    /// The error of the latest renewal, if it failed.
    problem: Option<String>,
}

impl From<OAuthTokenInfo> for OAuthToken {
    fn from(token: OAuthTokenInfo) -> Self {
        Self {
            endpoint: token.endpoint,
            generation: token.generation,
            received_at: token.received_at.map(Into::into),
            expires_at: token.expires_at.map(Into::into),
            forced: token.is_forced,
            problem: token.error,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct BudgetStatus {
    name: String,
    used: u64,
    limit: u64,
    /// The maximum number of units that may be in use.
    size: u64,
    /// A human-readable description of the budget.
    contract: String,
    /// The quota that the provider last reported.
    provider: Option<ReportedQuota>,
    /// Whether the provider's limit is higher than the configured one.
    could_be_higher: bool,
    /// When usage by another client was last detected.
    others_seen: Option<Timestamp>,
    /// For a monthly quota whose allowance is exhausted: the start of the next period.
    over_allowance_until: Option<Timestamp>,
    spent_on: BTreeMap<String, u64>,
    /// The minimum time in which the budget admits all open work.
    seconds_to_empty: u64,
    parked_until: Option<Timestamp>,
}

impl From<status::BudgetStatus> for BudgetStatus {
    fn from(status: status::BudgetStatus) -> Self {
        Self {
            name: status.name,
            used: status.used,
            limit: status.limit,
            size: status.size,
            contract: status.description,
            provider: status.reported_quota.map(Into::into),
            could_be_higher: status.has_higher_provider_limit,
            others_seen: status.external_usage_at.map(Into::into),
            over_allowance_until: status.over_allowance_until.map(Into::into),
            spent_on: status.usage_by_purpose,
            seconds_to_empty: status.drain_seconds,
            parked_until: status.throttled_until.map(Into::into),
        }
    }
}

/// The latest quota that the provider reported.
#[derive(Serialize, ToSchema)]
pub struct ReportedQuota {
    remaining: u64,
    limit: Option<u64>,
    at: Timestamp,
    /// `remaining` does not increase before this time.
    until: Timestamp,
}

impl From<budget::ReportedQuota> for ReportedQuota {
    fn from(quota: budget::ReportedQuota) -> Self {
        Self {
            remaining: quota.remaining,
            limit: quota.limit,
            at: quota.reported_at.into(),
            until: quota.resets_at.into(),
        }
    }
}

/// A session whose snapshot prevents vacuum from removing the queue's dead rows.
#[derive(Serialize, ToSchema)]
pub struct OldSnapshot {
    pid: i32,
    application: Option<String>,
    /// The start of the transaction. `None` for another role's session.
    since: Option<Timestamp>,
    transactions_ago: i64,
}

impl From<types::OldSnapshot> for OldSnapshot {
    fn from(snapshot: types::OldSnapshot) -> Self {
        Self {
            pid: snapshot.pid,
            application: snapshot.application,
            since: snapshot.since.map(Into::into),
            transactions_ago: snapshot.transaction_age,
        }
    }
}

/// The output of `sluis status --json`. The API omits the two counts.
#[derive(Serialize, ToSchema)]
pub struct StatusWithTotals {
    verified: u64,
    cancelled: u64,
    #[serde(flatten)]
    status: Status,
}

impl StatusWithTotals {
    pub fn new(status: status::Status, counts: types::SettledCounts) -> Self {
        Self { verified: counts.verified, cancelled: counts.cancelled, status: status.into() }
    }
}
