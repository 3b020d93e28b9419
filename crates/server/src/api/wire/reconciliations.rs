//! Reconciliation runs, their reports and their findings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluis_core::reconcile;
use sluis_engine::{admin::types, reconcile as engine_reconcile};
use utoipa::{IntoParams, ToSchema};

use super::{
    Comparison, FindingCause, FindingStatus, MatchKind, RunStatus, RunTrigger, State, Timestamp,
    convert_all, convert_keys,
};

#[derive(Serialize, ToSchema)]
pub struct ReconciliationRun {
    id: i64,
    name: String,
    occasion: RunTrigger,
    since: Timestamp,
    until: Timestamp,
    time_zone: String,
    batch: Option<Vec<i64>>,
    released: Vec<i64>,
    author: String,
    state: RunStatus,
    due_at: Timestamp,
    ended_at: Option<Timestamp>,
    problem: Option<String>,
    report: Option<Report>,
}

impl From<types::ReconciliationRun> for ReconciliationRun {
    fn from(run: types::ReconciliationRun) -> Self {
        Self {
            id: run.id,
            name: run.name,
            occasion: run.trigger.into(),
            since: run.since.into(),
            until: run.until.into(),
            time_zone: run.time_zone,
            batch: run.batch.map(|ids| ids.into_iter().map(|id| id.0).collect()),
            released: run.released_ids.into_iter().map(|id| id.0).collect(),
            author: run.author,
            state: run.state.into(),
            due_at: run.due_at.into(),
            ended_at: run.ended_at.map(Into::into),
            problem: run.error,
            report: run.report.map(Into::into),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    run: ReconciliationRun,
    findings: Vec<Finding>,
}

impl From<engine_reconcile::RunDetail> for RunDetail {
    fn from(detail: engine_reconcile::RunDetail) -> Self {
        Self { run: detail.run.into(), findings: convert_all(detail.findings) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    counts: Counts,
    #[schema(value_type = BTreeMap<String, u64>)]
    keys: BTreeMap<MatchKind, u64>,
    #[schema(value_type = BTreeMap<String, u64>)]
    causes: BTreeMap<FindingCause, u64>,
    #[schema(value_type = BTreeMap<String, u64>)]
    standings: BTreeMap<FindingStatus, u64>,
    totals: Vec<Total>,
    /// The number of unresolved findings that change a total. Two that cancel out are both counted.
    off_balance: u64,
    /// For `[sales]`: the sum of the informational findings per cause. `measure` is the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<FindingAmount>,
}

impl From<reconcile::Report> for Report {
    fn from(report: reconcile::Report) -> Self {
        Self {
            counts: report.counts.into(),
            keys: convert_keys(report.match_counts),
            causes: convert_keys(report.cause_counts),
            standings: convert_keys(report.status_counts),
            totals: convert_all(report.totals),
            off_balance: report.unbalanced_count,
            remarks: convert_all(report.informational_totals),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Counts {
    source_records: u64,
    actions: u64,
    target_records: u64,
    rejections: u64,
    /// The number of targets in this window whose source is in another window. They are compared
    /// there.
    of_other_windows: u64,
    /// The number of actions in the batch that were not compared because their source was not
    /// listed.
    unseen: u64,
}

impl From<reconcile::Counts> for Counts {
    fn from(counts: reconcile::Counts) -> Self {
        Self {
            source_records: counts.source_records,
            actions: counts.actions,
            target_records: counts.target_records,
            rejections: counts.rejections,
            of_other_windows: counts.other_window_count,
            unseen: counts.unlisted_count,
        }
    }
}

/// `target - source = explained + unexplained`.
#[derive(Serialize, ToSchema)]
pub struct Total {
    currency: String,
    /// `count`, or the name of a value.
    measure: String,
    source: String,
    /// The sum over verified actions. Except in `[sales]`, it is set only for `count` and `amount`.
    ledger: String,
    target: String,
    explained: String,
    unexplained: String,
}

impl From<reconcile::Total> for Total {
    fn from(total: reconcile::Total) -> Self {
        Self {
            currency: total.currency,
            measure: total.measure,
            source: total.source.to_plain_string(),
            ledger: total.ledger.to_plain_string(),
            target: total.target.to_plain_string(),
            explained: total.explained.to_plain_string(),
            unexplained: total.unexplained.to_plain_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Finding {
    key: String,
    found: MatchKind,
    cause: FindingCause,
    standing: FindingStatus,
    note: String,
    time: Option<Timestamp>,
    /// The state of the key's action.
    state: Option<State>,
    target_ids: Vec<String>,
    /// The source's values compared with the target's.
    values: Vec<Comparison>,
    /// Who accepted the finding, and the reason.
    accepted: Option<String>,
    /// For `[sales]`: target minus source, for each total that this finding changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    amounts: Vec<FindingAmount>,
}

impl From<reconcile::Finding> for Finding {
    fn from(finding: reconcile::Finding) -> Self {
        Self {
            key: finding.key,
            found: finding.match_kind.into(),
            cause: finding.cause.into(),
            standing: finding.status.into(),
            note: finding.note,
            time: finding.time.map(Into::into),
            state: finding.state.map(Into::into),
            target_ids: finding.target_ids,
            values: convert_all(finding.values),
            accepted: finding.acceptance,
            amounts: convert_all(finding.amounts),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct FindingAmount {
    measure: String,
    currency: String,
    amount: String,
}

impl From<reconcile::FindingAmount> for FindingAmount {
    fn from(amount: reconcile::FindingAmount) -> Self {
        Self {
            measure: amount.measure,
            currency: amount.currency,
            amount: amount.amount.to_plain_string(),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunListQuery {
    /// Lists only runs with a lower id.
    pub before: Option<i64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRunRequest {
    /// The name of the reconciliation.
    pub name: String,
    pub month: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub time_zone: Option<String>,
}
