//! `sluis reconcile`.

use std::{
    io::{Write, stdout},
    path::Path,
    time::Duration,
};

use clap::Args;
use sluis_core::reconcile::{Finding, MatchKind};
use sluis_engine::{
    admin::Admin,
    reconcile::{self, describe_run_status},
    runtime::active_config::ActiveConfig,
};
use sluis_server::wire;
use sluis_store::reconcile::runs::{ReconciliationRun, RunStatus};

use crate::{
    arguments::Period,
    error::{CliError, CliResult},
    output::{self, format_counts, print_section},
    session::CliSession,
};
use sluis_config::{LoadedConfig, SecretsMode};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_DISPLAYED_FINDINGS: i64 = 50;

#[derive(Args)]
pub struct ReconcileArgs {
    /// The reconciliation's name; required if the configuration has several
    pub name: Option<String>,
    #[command(flatten)]
    pub period: Period,
    /// Use the time window of this backfill, such as one that recovered missed orders
    #[arg(long, value_name = "ID", conflicts_with_all = ["from", "month"])]
    pub backfill: Option<i64>,
    /// Show a stored run
    #[arg(long, value_name = "ID", conflicts_with_all = ["name", "from", "month", "backfill"])]
    pub show: Option<i64>,
    /// List the latest runs
    #[arg(long, conflicts_with_all = ["name", "from", "month", "backfill", "show", "csv"])]
    pub list: bool,
    #[arg(long)]
    pub json: bool,
    /// Print CSV for Excel with Dutch regional settings
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

pub async fn run(file: &Path, arguments: ReconcileArgs) -> CliResult {
    let config = LoadedConfig::load(file, SecretsMode::Unused)?;
    let session = CliSession::open(&config).await?;
    let admin = session.as_admin();
    if arguments.list {
        let runs = admin.list_reconciliation_runs(None, 50).await?;
        if arguments.json {
            return Ok(output::print_json(&wire::convert_all::<_, wire::ReconciliationRun>(runs))?);
        }
        output::print_table(&runs.iter().map(format_run_row).collect::<Vec<_>>());
        return Ok(());
    }

    let run = match arguments.show {
        Some(id) => admin.get_reconciliation_run(id).await?,
        None => wait_for_run(admin, file, start_run(&session, &arguments).await?).await?,
    };
    let failure = (run.state != RunStatus::Closes)
        .then(|| CliError::failed(describe_run_status(&run).replacen("It", "it", 1)));
    match arguments {
        ReconcileArgs { json: true, .. } => {
            output::print_json(&wire::RunDetail::from(admin.get_run_detail(run).await?))?
        }
        ReconcileArgs { csv: true, .. } => {
            stdout().write_all(&admin.export_run_csv(&run).await?)?
        }
        _ => print_run(admin, &run).await?,
    }
    failure.map_or(Ok(()), Err)
}

async fn start_run(
    session: &CliSession<'_>,
    ReconcileArgs { name, period, backfill, .. }: &ReconcileArgs,
) -> CliResult<i64> {
    let name = match (name, session.config.engine.reconciliations.as_slice()) {
        (Some(name), _) => name,
        (None, [only]) => &only.name,
        (None, []) => return Err(CliError::usage("no reconciliation is configured")),
        (None, several) => {
            return Err(CliError::usage(format!(
                "name a reconciliation; the configuration has {}",
                several.len()
            )));
        }
    };
    let bounds = match backfill {
        Some(id) => Some(
            session
                .as_admin()
                .get_backfill(*id)
                .await
                .map(|run| [run.since.to_rfc3339(), run.until.to_rfc3339()])?,
        ),
        None => None,
    };
    let period_bounds = bounds
        .as_ref()
        .map_or(period.as_month_from_to(), |[from, to]| [None, Some(from), Some(to)]);
    session
        .as_admin()
        .start_reconciliation(name, period_bounds, period.time_zone.as_ref())
        .await
        .map_err(CliError::from_argument_error)
}

/// Waits for run `id` to end. If no daemon is running, this process executes it.
async fn wait_for_run(admin: Admin<'_>, file: &Path, id: i64) -> CliResult<ReconciliationRun> {
    loop {
        let run = admin.get_reconciliation_run(id).await?;
        if run.state != RunStatus::Running {
            return Ok(run);
        }
        if admin.count_daemons().await? == 0 {
            let config = LoadedConfig::load(file, SecretsMode::Required)?;

            reconcile::run_reconciliation(
                admin.store,
                ActiveConfig::new_for_reads(admin.store, &config.engine).await?,
                id,
            )
            .await?;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub fn format_run_row(run: &ReconciliationRun) -> [String; 4] {
    [
        format!("{} {}", run.name, run.id),
        run.format_period(),
        run.trigger.to_string(),
        describe_run_status(run),
    ]
}

pub async fn print_run(admin: Admin<'_>, run: &ReconciliationRun) -> CliResult {
    let [name, window, _, status] = format_run_row(run);
    print_line!("Reconciliation {name}, {window} ({})", run.time_zone);
    if let Some(report) = &run.report {
        let counts = &report.counts;
        let counts = format!(
            "{} source records, {} actions, {} target records, {} rejections",
            counts.source_records, counts.actions, counts.target_records, counts.rejections
        );
        output::print_fields([
            ("counts", Some(counts)),
            ("keys", Some(format_counts(&report.match_counts))),
            (
                "causes",
                Some(format_counts(&report.cause_counts)).filter(|counts| !counts.is_empty()),
            ),
        ]);
        let heading =
            ["", "source", "ledger", "target", "explained", "unexplained"].map(String::from);
        let totals = report.totals.iter().map(|total| {
            let [a, b, c, d, e] = total.format_amounts();
            [format!("{} {}", total.measure, total.currency), a, b, c, d, e]
        });
        print_section("Totals", [heading].into_iter().chain(totals));

        let findings = admin.list_first_findings(run.id, MAX_DISPLAYED_FINDINGS).await?;
        let (informational, differences): (Vec<_>, Vec<_>) =
            findings.iter().partition(|finding| finding.is_informational());
        print_section("Differences", differences.iter().copied().map(format_finding_row));
        if report.status_counts.values().sum::<u64>() > differences.len() as u64 {
            print_line!("  … and more: sluis reconcile --show {} --csv", run.id);
        }
        let sums = report.informational_totals.iter().map(|sum| {
            [
                "total".into(),
                sum.measure.clone(),
                format!("{} {}", sum.currency, sum.format_digits()),
                String::new(),
            ]
        });
        let informational = informational.iter().map(|finding| {
            [
                finding.key.clone(),
                finding.cause.to_string(),
                finding.format_amount(),
                finding.note.clone(),
            ]
        });
        print_section("Listed separately", sums.chain(informational));
    }
    print_line!("\n{}.", output::escape_control_characters(&status));
    Ok(())
}

fn format_finding_row(finding: &Finding) -> [String; 5] {
    let differing = finding.values.iter().filter(|row| !row.is_match);
    let values: String = differing
        .filter_map(|comparison| {
            let [source, target] = [&comparison.expected, &comparison.actual].map(|value| {
                value
                    .as_deref()
                    .or((finding.match_kind == MatchKind::Different).then_some("nothing"))
            });
            Some(format!("; {} {} against {}", comparison.field, source?, target?))
        })
        .collect();
    let accepted =
        finding.acceptance.as_ref().map(|by| format!("; accepted by {by}")).unwrap_or_default();
    let amount = Some(finding.format_amount())
        .filter(|amount| !amount.is_empty())
        .map(|amount| amount + ": ");
    let description = format!("{}{}{values}{accepted}", amount.unwrap_or_default(), finding.note);
    [
        finding.key.clone(),
        finding.match_kind.to_string(),
        finding.cause.to_string(),
        finding.status.to_string(),
        description,
    ]
}
