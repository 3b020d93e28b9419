//! The status of the whole system, read only from the database.

mod diagnostics;
mod readiness;
pub mod timeline;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sluis_core::{
    action::state::State,
    contract::{
        Operation, Route,
        budget::{Budget, Unit},
    },
    http::{class::ResponseClass, oauth::GrantType},
    limits::{
        budget::ReportedQuota,
        endpoint_state::{EndpointState, InvalidRetryAfter},
        hold::Hold,
    },
    value::{pool::Pool, time::Timestamp},
};
use sluis_store::{
    Result, Store,
    auth::oauth_tokens::OAuthTokenInfo,
    db::health::OldSnapshot,
    reconcile::runs::ReconciliationRun,
    reports::status::{ActionGroup, ConflictGroup},
    sources::{
        records::SourceStatus,
        runs::{RunState, SourceRun},
    },
};

pub use self::{
    diagnostics::{Diagnostic, list_diagnostics},
    readiness::list_readiness_checks,
};
use sluis_config::Config;

/// The period for which status samples are kept.
pub const SAMPLE_RETENTION: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Status {
    pub now: Timestamp,
    pub daemon_count: i64,
    /// The number of writes that await their response or read-back, and whose outcome was never
    /// unknown.
    pub in_flight: u64,
    pub in_doubt: u64,
    pub open: Vec<OpenWork>,
    pub conflicts: Vec<ConflictGroup>,
    pub holds: Vec<Hold>,
    pub endpoints: Vec<EndpointStatus>,
    pub budgets: Vec<BudgetStatus>,
    pub sources: Vec<SourceStatus>,
    /// The backfills that are unfinished, are incomplete, or still have records waiting.
    pub backfills: Vec<SourceRun>,
    /// The latest run of each reconciliation.
    pub reconciliations: Vec<ReconciliationRun>,
    pub recovering_since: Option<Timestamp>,
    pub old_snapshot: Option<OldSnapshot>,
}

#[derive(Debug)]
pub struct OpenWork {
    pub group: ActionGroup,
    /// Whether the group has exceeded `review_within` or `max_age`.
    pub is_overdue: bool,
    /// False if this configuration does not have its operation.
    pub is_configured: bool,
}

#[derive(Debug)]
pub struct EndpointStatus {
    pub name: String,
    pub in_flight: u64,
    pub concurrency: u64,
    pub throttled_until: Option<Timestamp>,
    pub outcomes: BTreeMap<ResponseClass, u64>,
    pub invalid_retry_after: Option<InvalidRetryAfter>,
    /// The metadata of the endpoint's OAuth token, without the token itself.
    pub oauth_token: Option<OAuthTokenInfo>,
    pub needs_consent: bool,
    pub state: EndpointState,
}

#[derive(Debug)]
pub struct BudgetStatus {
    pub name: String,
    pub used: u64,
    pub limit: u64,
    /// The maximum number of units that may be in use.
    pub size: u64,
    /// A human-readable description of the budget.
    pub description: String,
    /// The quota that the provider last reported.
    pub reported_quota: Option<ReportedQuota>,
    /// Whether the provider's limit is higher than the configured one.
    pub has_higher_provider_limit: bool,
    /// When usage by another client was last detected.
    pub external_usage_at: Option<Timestamp>,
    /// For a monthly quota whose allowance is exhausted: the start of the next period.
    pub over_allowance_until: Option<Timestamp>,
    pub usage_by_purpose: BTreeMap<String, u64>,
    /// The minimum time in which the budget admits all open work.
    pub drain_seconds: u64,
    pub throttled_until: Option<Timestamp>,
}

impl Status {
    /// Returns the groups of open actions that need no review.
    pub fn iter_in_progress(&self) -> impl Iterator<Item = &ActionGroup> {
        self.open.iter().map(|work| &work.group).filter(|group| !group.state.needs_attention())
    }

    /// Returns the number of items that need review.
    pub fn get_review_count(&self) -> u64 {
        let action_counts = self
            .open
            .iter()
            .map(|work| &work.group)
            .filter(|group| group.state.needs_attention())
            .map(|group| group.count);
        action_counts
            .chain(self.conflicts.iter().map(|group| group.count))
            .chain(self.sources.iter().map(|source| source.failed_count))
            .sum()
    }

    pub async fn load(store: &Store, config: &Config) -> Result<Self> {
        let operations: BTreeMap<_, _> = config
            .operations
            .iter()
            .map(|operation| (operation.name.as_str(), operation))
            .collect();
        let groups = store.list_open_action_groups().await?;
        let conflicts = store.list_conflict_groups().await?;
        let holds = store.list_active_holds().await?;
        let tokens = store.list_oauth_tokens().await?;
        let mut meters = store.load_meters().await?;
        let now = meters.now;
        let mut backfills = store.list_runs(None).await?;
        backfills.retain(|run| {
            !matches!(run.state, RunState::Complete | RunState::Cancelled) || run.pending_count > 0
        });
        let filter_future = |timestamp: Timestamp| (timestamp > now).then_some(timestamp);

        let mut endpoints = BTreeMap::new();
        let mut budgets = BTreeMap::new();
        for Route { endpoint, budgets: route_budgets, .. } in
            config.iter_routes().map(AsRef::as_ref)
        {
            let traffic = meters.get_endpoint_state_mut(endpoint);
            traffic.slot_leases.remove_expired(now);
            endpoints.entry(&endpoint.name).or_insert_with(|| EndpointStatus {
                name: endpoint.name.clone(),
                in_flight: traffic.slot_leases.count_total(),
                concurrency: endpoint.concurrency,
                throttled_until: filter_future(traffic.throttled_until),
                outcomes: traffic.outcomes.clone(),
                state: traffic.clone(),
                oauth_token: tokens
                    .iter()
                    .find(|token| token.endpoint == endpoint.name && endpoint.oauth.is_some())
                    .cloned(),
                needs_consent: endpoint
                    .oauth
                    .as_ref()
                    .is_some_and(|oauth| oauth.grant_type == GrantType::RefreshToken),
                invalid_retry_after: traffic.invalid_retry_after.clone(),
            });
            for budget in route_budgets {
                let meter = meters.get_meter_mut(budget);
                meter.advance_to(budget, now);
                let used = meter.get_used(budget, now);
                budgets.entry(&budget.name).or_insert_with(|| BudgetStatus {
                    name: budget.name.clone(),
                    used,
                    limit: budget.limit,
                    size: budget.get_capacity(),
                    description: budget.to_string(),
                    reported_quota: meter.reported_quota,
                    has_higher_provider_limit: meter.reported_quota.and_then(|quota| quota.limit)
                        > Some(budget.get_capacity()),
                    external_usage_at: meter.external_usage_at,
                    over_allowance_until: (budget.is_monthly_quota()
                        && (1..=used).contains(&budget.limit))
                    .then_some(meter.period.ends_at),
                    usage_by_purpose: meter.usage_by_purpose.clone(),
                    drain_seconds: estimate_drain_seconds(budget, used, &groups, &operations),
                    throttled_until: filter_future(meter.throttled_until),
                });
            }
        }

        let count_actions = |predicate: fn(&ActionGroup) -> bool| {
            groups.iter().filter(|group| predicate(group)).map(|group| group.count).sum()
        };
        let in_flight =
            count_actions(|group| group.state == State::WriteUnconfirmed && !group.in_doubt);
        let in_doubt = count_actions(|group| group.in_doubt);
        let create_open_work = |group: ActionGroup| {
            let operation = operations.get(group.operation.as_str());
            let overdue = operation.is_some_and(|operation| match group.state.needs_attention() {
                true => now.duration_since(group.since) > operation.review_within,
                false => {
                    now.duration_since(group.due_since)
                        > operation.endpoint.retry[group.pool].max_age
                }
            });
            OpenWork { group, is_overdue: overdue, is_configured: operation.is_some() }
        };
        let open = groups.into_iter().map(create_open_work).collect();
        let endpoints = endpoints.into_values().collect();
        let budgets = budgets.into_values().collect();
        Ok(Self {
            now,
            daemon_count: store.count_daemons().await?,
            in_flight,
            in_doubt,
            open,
            conflicts,
            holds,
            endpoints,
            budgets,
            sources: store.list_source_statuses(&config.list_mapped_source_names()).await?,
            backfills,
            reconciliations: store
                .list_last_finished_runs(&config.list_reconciliation_names())
                .await?,
            recovering_since: store.get_recovery_start().await?,
            old_snapshot: store.find_old_snapshot().await?,
        })
    }
}

/// Estimates the seconds until `budget` has admitted one write and its verification for each action
/// in progress.
fn estimate_drain_seconds(
    budget: &Budget,
    used: u64,
    groups: &[ActionGroup],
    operations: &BTreeMap<&str, &Arc<Operation>>,
) -> u64 {
    let estimate_units = |group: &ActionGroup| {
        let operation = operations
            .get(group.operation.as_str())
            .filter(|operation| operation.budgets.iter().any(|other| other.name == budget.name))?;
        let (batch_size, item_cost) = operation
            .batch
            .as_ref()
            .map_or((1, 0), |batch| (batch.max_size as u64, batch.item_cost));
        let write_count = if group.state == State::WriteUnconfirmed { 0 } else { group.count };
        let verification_count = if operation.trust_response { 0 } else { group.count };
        match budget.unit {
            Unit::Requests => Some(write_count.div_ceil(batch_size) + verification_count),
            Unit::Records => Some(write_count),
            Unit::Points => {
                let verification_cost = operation.read_back.as_ref().map_or(1, |read| read.cost);
                Some(
                    write_count.div_ceil(batch_size) * operation.write.cost
                        + write_count * item_cost
                        + verification_count * verification_cost,
                )
            }
            Unit::Bytes | Unit::Errors | Unit::Amount => None,
        }
    };
    let required_units: u64 = groups
        .iter()
        .filter(|group| !group.state.needs_attention())
        .filter_map(estimate_units)
        .sum();
    let (units, period) = budget.get_rate(Pool::Live);
    let missing_units =
        required_units.saturating_sub(budget.get_pool_capacity(Pool::Live).saturating_sub(used));
    (u128::from(missing_units) * period.as_millis())
        .div_ceil(u128::from(units) * 1000)
        .try_into()
        .unwrap_or(u64::MAX)
}
