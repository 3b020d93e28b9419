//! `sluis backfill` and `sluis replay`.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use sluis_core::value::time::{Timestamp, format_duration};
use sluis_engine::{admin::Admin, sources::get_percent_listed};
use sluis_server::wire;
use sluis_store::sources::runs::{RunState, SourceRun};

use crate::{
    arguments::Period,
    database::Ledger,
    error::{CliError, CliResult},
    output::{self, escape_control_characters},
    session::CliSession,
};
use sluis_config::LoadedConfig;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct BackfillArgs {
    /// ENDPOINT:NAME
    #[arg(required = true)]
    pub source: Option<String>,
    #[command(flatten)]
    pub period: Period,
    /// Use the provider's bulk export, instead of listing page by page
    #[arg(long)]
    pub bulk: bool,
    /// Start the backfill and exit, instead of waiting for it to finish
    #[arg(long)]
    pub detach: bool,
    #[command(subcommand)]
    pub command: Option<BackfillCommand>,
}

#[derive(Subcommand)]
pub enum BackfillCommand {
    /// List the latest backfills and their progress
    List {
        #[arg(long)]
        json: bool,
    },
    /// Print the progress of a backfill until it ends
    Follow { id: i64 },
    /// Pause the listing. Records that are already listed are still processed
    Pause { id: i64 },
    /// Resume a paused or incomplete backfill
    Resume { id: i64 },
    /// Cancel a backfill permanently. The actions that it created are kept
    Cancel { id: i64 },
}

pub async fn run(config: &LoadedConfig, arguments: BackfillArgs) -> CliResult {
    let session = match arguments.command {
        None => CliSession::from_ledger(Ledger::connect_and_migrate(config).await?, config).await?,
        Some(_) => CliSession::open(config).await?,
    };
    let admin = session.as_admin();
    let (id, state) = match arguments.command {
        None => return start_backfill(admin, arguments).await,
        Some(BackfillCommand::List { json: true }) => {
            let runs: Vec<wire::SourceRun> = wire::convert_all(admin.list_backfills().await?);
            return Ok(output::print_json(&runs)?);
        }
        Some(BackfillCommand::List { .. }) => {
            let now = admin.get_current_time().await?;
            output::print_table(
                &admin
                    .list_backfills()
                    .await?
                    .iter()
                    .map(|run| format_backfill_row(run, now))
                    .collect::<Vec<_>>(),
            );
            return Ok(());
        }
        Some(BackfillCommand::Follow { id }) => return follow_backfill(admin, id).await,
        Some(BackfillCommand::Pause { id }) => (id, RunState::Paused),
        Some(BackfillCommand::Resume { id }) => (id, RunState::Running),
        Some(BackfillCommand::Cancel { id }) => (id, RunState::Cancelled),
    };
    admin.set_backfill_state(id, state).await?;
    let hint = if state == RunState::Running {
        ""
    } else {
        " Its queued actions still run; `sluis pause --pool backfill` pauses them."
    };
    print_line!("BackfillArgs {id} is {state}.{hint}");
    Ok(())
}

async fn start_backfill(
    admin: Admin<'_>,
    BackfillArgs { source, period, bulk, detach, .. }: BackfillArgs,
) -> CliResult {
    let SourceRun { id, source, since, until, .. } = admin
        .start_backfill(
            &source.unwrap_or_default(),
            bulk,
            period.as_month_from_to(),
            period.time_zone.as_ref(),
        )
        .await
        .map_err(CliError::from_argument_error)?;
    print_line!("Backfill {id} imports {source} from {since} up to {until}.");
    if detach { Ok(()) } else { follow_backfill(admin, id).await }
}

async fn follow_backfill(admin: Admin<'_>, id: i64) -> CliResult {
    eprintln!("The backfill runs in the daemon, so it continues after Ctrl-C.");
    let mut reported_at = Instant::now();
    let run = loop {
        let run = admin.get_backfill(id).await?;
        if run.state != RunState::Running
            && (run.state != RunState::Complete || run.pending_count == 0)
        {
            break run;
        }
        if reported_at.elapsed() > PROGRESS_INTERVAL {
            let daemon_warning =
                if admin.count_daemons().await? == 0 { "; no daemon is running" } else { "" };
            eprintln!(
                "{}{daemon_warning}",
                escape_control_characters(&format_progress(&run, admin.get_current_time().await?))
            );
            reported_at = Instant::now();
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    let summary = escape_control_characters(&format!(
        "BackfillArgs {id} is {}: {}",
        run.state,
        format_progress(&run, run.updated_at)
    ));
    match (run.state, run.failed_count) {
        (RunState::Complete, 0) => print_line!("{summary}."),
        (RunState::Complete, _) => {
            return Err(CliError::failed(format!("{summary}. See `sluis review`")));
        }
        _ => return Err(CliError::failed(summary)),
    }
    let status = admin.get_status().await?;
    let in_progress_count: u64 = status.iter_in_progress().map(|group| group.count).sum();
    let drain_duration = Duration::from_secs(
        status.budgets.iter().map(|budget| budget.drain_seconds).max().unwrap_or(0),
    );
    if in_progress_count > 0 {
        print_line!(
            "{in_progress_count} action(s) are in progress. At their budgets' rates they take at least {}.",
            format_duration(drain_duration)
        );
    }
    Ok(())
}

pub fn format_backfill_row(run: &SourceRun, now: Timestamp) -> [String; 5] {
    [
        run.id.to_string(),
        run.source.clone(),
        format!("{} to {}", run.since, run.until),
        run.state.to_string(),
        format_progress(run, now),
    ]
}

fn format_progress(run: &SourceRun, now: Timestamp) -> String {
    let percent = u32::from(get_percent_listed(run));
    let mut parts = vec![format!(
        "{} records in {} page(s), {percent}% of the window",
        run.record_count, run.page_count
    )];
    if run.state == RunState::Running && percent > 0 {
        parts.push(format!(
            "about {} to go",
            format_duration(now.duration_since(run.created_at) * (100 - percent) / percent)
        ));
    }
    parts.extend(
        [(run.pending_count, "not mapped yet"), (run.failed_count, "stuck")]
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, label)| format!("{count} {label}")),
    );
    parts.extend(run.error.clone());
    parts.join("; ")
}

pub async fn run_replay(config: &LoadedConfig, source: Option<&str>) -> CliResult {
    source
        .map(|name| config.engine.get_mapped_source(name))
        .transpose()
        .map_err(CliError::usage)?;
    let session = CliSession::open(config).await?;

    print_line!(
        "{} record(s) will be mapped again.",
        session.as_admin().replay_failed_records(source).await?
    );
    Ok(())
}
