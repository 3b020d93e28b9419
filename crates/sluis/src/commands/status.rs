//! `sluis status`.

use std::time::Duration;

use sluis_core::{
    action::state::Reason,
    limits::hold::Hold,
    value::time::{Timestamp, format_duration},
};
use sluis_engine::admin::Admin;
use sluis_engine::status::{BudgetStatus, Diagnostic, EndpointStatus, Status, list_diagnostics};
use sluis_server::wire;
use sluis_store::{
    reports::status::{ActionGroup, SettledCounts},
    sources::records::SourceStatus,
};

use crate::{
    database::Ledger,
    error::{CliError, CliResult},
    output::{self, escape_control_characters, format_counts, print_section},
    session::CliSession,
};
use sluis_config::LoadedConfig;

struct StatusReport {
    settled: SettledCounts,
    status: Status,
    diagnostics: Vec<Diagnostic>,
}

pub async fn run(config: &LoadedConfig, json: bool, check: bool) -> CliResult {
    let session = CliSession::for_system_user(Ledger::open(config).await?, config);
    let report = StatusReport::load(session.as_admin()).await?;
    let diagnostic_count = report.diagnostics.len();
    if json {
        output::print_json(&wire::StatusWithTotals::new(report.status, report.settled))?;
    } else {
        report.print();
    }
    match diagnostic_count {
        count @ 1.. if check => Err(CliError::failed(format!("{count} problem(s) need attention"))),
        _ => Ok(()),
    }
}

impl StatusReport {
    async fn load(admin: Admin<'_>) -> CliResult<Self> {
        let status = admin.get_status().await?;
        Ok(Self {
            settled: admin.count_settled_actions().await?,
            diagnostics: list_diagnostics(&status),
            status,
        })
    }

    fn print(&self) {
        let Self { settled: SettledCounts { verified, cancelled }, status, diagnostics } = self;
        let Status { now, in_flight, in_doubt, daemon_count: daemons, .. } = *status;
        let open_count: u64 = status.open.iter().map(|work| work.group.count).sum();
        print_line!(
            "{verified} verified, {open_count} open ({in_flight} in flight, {in_doubt} in doubt), \
             {cancelled} cancelled. {daemons} daemon(s) running.\n"
        );
        print_line!(
            "{}",
            if diagnostics.is_empty() { "Nothing needs attention." } else { "Needs attention" }
        );
        for Diagnostic { summary, since, reason, next_step, .. } in diagnostics {
            print_line!(
                "  {}, for {}",
                escape_control_characters(summary),
                format_duration(now.duration_since(*since))
            );
            print_line!("    why:  {}\n    next: {next_step}", escape_control_characters(reason));
        }
        print_section(
            "In progress",
            status.iter_in_progress().map(|group| format_group_row(group, now)),
        );
        print_section(
            "Resuming",
            status.holds.iter().filter(|hold| hold.is_resuming()).map(format_stage_row),
        );
        print_section(
            "Sources",
            status.sources.iter().map(|source| format_source_row(source, now)),
        );
        print_section(
            "Backfills",
            status.backfills.iter().map(|run| super::backfill::format_backfill_row(run, now)),
        );
        print_section(
            "Reconciliations",
            status.reconciliations.iter().map(super::reconcile::format_run_row),
        );
        print_section(
            "Endpoints",
            status.endpoints.iter().map(|endpoint| format_endpoint_row(endpoint, now)),
        );
        print_section(
            "Budgets",
            status.budgets.iter().flat_map(|budget| format_budget_rows(budget, now)),
        );
    }
}

fn format_group_row(group: &ActionGroup, now: Timestamp) -> [String; 6] {
    [
        group.operation.clone(),
        group.pool.to_string(),
        format!("{} {}", group.count, group.state),
        format!("for {}", format_duration(now.duration_since(group.since))),
        group.reason.map_or("", Reason::get_description).into(),
        format_future_time("next at", group.next_attempt_at, now),
    ]
}

fn format_source_row(source: &SourceStatus, now: Timestamp) -> [String; 4] {
    let format_age = |label, timestamp: Option<Timestamp>| {
        timestamp
            .map(|timestamp| {
                format!("{label} {} ago", format_duration(now.duration_since(timestamp)))
            })
            .unwrap_or_default()
    };
    [
        source.name.clone(),
        format!("{} to map", source.pending_count),
        format_age("last webhook", source.last_webhook_at),
        format_age("swept up to", source.swept_until),
    ]
}

fn format_stage_row(hold: &Hold) -> [String; 2] {
    let sent = hold.members.len();
    let size = hold.get_stage_size();
    [hold.scope.to_string(), format!("stage {}: {sent} of {size} sent", hold.stage)]
}

fn format_endpoint_row(endpoint: &EndpointStatus, now: Timestamp) -> [String; 4] {
    [
        endpoint.name.clone(),
        format!("{} of {} slots", endpoint.in_flight, endpoint.concurrency),
        format_counts(&endpoint.outcomes),
        format_future_time("throttled until", endpoint.throttled_until, now),
    ]
}

fn format_budget_rows(budget: &BudgetStatus, now: Timestamp) -> Vec<[String; 3]> {
    let throttled_text = format_future_time("throttled until", budget.throttled_until, now);
    let drain_duration = Duration::from_secs(budget.drain_seconds);
    let rows = [
        ("ours", format!("{} in use of {}  {throttled_text}", budget.used, budget.description)),
        ("provider's", format_reported_quota(budget, now).unwrap_or_default()),
        ("spent on", format_counts(&budget.usage_by_purpose)),
        (
            "queue takes",
            if drain_duration.is_zero() { String::new() } else { format_duration(drain_duration) },
        ),
    ];
    let mut name = budget.name.clone();
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty());
    rows.map(|(label, text)| [std::mem::take(&mut name), label.into(), text]).collect()
}

fn format_reported_quota(budget: &BudgetStatus, now: Timestamp) -> Option<String> {
    let quota = budget.reported_quota?;
    let format_age = |timestamp| format_duration(now.duration_since(timestamp));
    let limit_text = quota.limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let mut parts = vec![format!(
        "{}{limit_text} left, {} ago",
        quota.remaining,
        format_age(quota.reported_at)
    )];
    parts.extend(budget.has_higher_provider_limit.then(|| "the budget could be higher".into()));
    parts.extend(
        budget
            .external_usage_at
            .map(|timestamp| format!("other clients used it {} ago", format_age(timestamp))),
    );
    Some(parts.join("; "))
}

/// Formats `timestamp` and the time until it after `label`. Returns an empty string for `None`.
fn format_future_time(label: &str, timestamp: Option<Timestamp>, now: Timestamp) -> String {
    timestamp
        .map(|timestamp| {
            format!("{label} {timestamp} (in {})", format_duration(timestamp.duration_since(now)))
        })
        .unwrap_or_default()
}
