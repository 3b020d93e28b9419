//! Starts sweeps and backfills, and executes their steps with retries.

use std::time::Duration;

use sluis_core::{
    contract::source::Source,
    limits::backoff::JitterSample,
    sources::{BodyKind, BulkCursor, ListingCursor},
    value::pool::Pool,
};
use sluis_store::{
    Result,
    db::{locked_session::LockedSession, stored::StoredFormat},
    sources::{
        records::NewRecord,
        runs::{RunKind, RunState, SourceRun},
    },
};

use super::{bulk, listing};
use crate::{
    client::metered_reader::ReadError,
    runtime::{
        active_config::ActiveConfig,
        context::TaskContext,
        jobs::JobSet,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
};

/// The inputs of one step of a run.
pub(super) struct RunContext<'a> {
    pub context: &'a TaskContext,
    pub config: &'a ActiveConfig,
    pub source: &'a Source,
    pub job: &'a mut LockedSession,
    pub run: &'a mut SourceRun,
}

pub(super) enum StepResult {
    Continue,
    Complete,
    /// A user has paused or cancelled the run.
    Stopped,
}

/// Starts the sweeps that are due, and executes sweeps and backfills.
#[derive(Default)]
pub struct SourceLister {
    runs: JobSet<i64>,
}

impl BackgroundTask for SourceLister {
    const NAME: &str = "source_lister";

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let config = context.runtime.get_active_config().config.clone();
        let listings = config
            .iter_mapped_sources()
            .filter_map(|source| Some((source.name.as_str(), source.listing.as_ref()?)));
        let sweeps: Vec<_> = listings
            .filter_map(|(name, listing)| Some((name, listing.sweep_interval?, listing.overlap)))
            .collect();
        if !sweeps.is_empty() {
            context.store.start_sweeps(&sweeps).await?;
        }
        let sources = config.list_mapped_source_names();
        if !sources.is_empty() {
            let due_ids = context.store.list_due_runs(&sources).await?;
            self.runs.claim_jobs(context, "run", due_ids, execute_run).await?;
        }
        Ok(NextRun::Poll)
    }
}

async fn execute_run(context: TaskContext, mut job: LockedSession, id: i64) -> Result<()> {
    let Some(mut run) = job.claim_run(id).await? else { return Ok(()) };
    // A long run yields after one time slice, since a process has few locked sessions.
    let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
    let (state, delay) = loop {
        let config = context.runtime.get_active_config();
        let source = config
            .config
            .get_mapped_source(&run.source)
            .ok()
            .filter(|_| tokio::time::Instant::now() < deadline);
        let Some(source) = source else { break (RunState::Running, Duration::ZERO) };
        let retry = source.route.endpoint.retry[Pool::Backfill];
        let kind = run.kind;
        let run_context =
            RunContext { context: &context, config: &config, source, job: &mut job, run: &mut run };
        let result = if kind == RunKind::Bulk {
            bulk::run_step(run_context).await
        } else {
            listing::run_step(run_context).await
        };
        context.runtime.new_records.send_replace(());
        run.error = result.as_ref().err().map(|error| match error {
            ReadError::RetryAfter(_, cause) => cause.to_string(),
            other => other.to_string(),
        });
        match result {
            Ok(StepResult::Continue) => run.failure_count = 0,
            Ok(StepResult::Complete) => break (RunState::Complete, Duration::ZERO),
            Ok(StepResult::Stopped) => return Ok(()),
            Err(ReadError::Store(error)) => return Err(error),
            Err(ReadError::RetryAfter(delay, _)) => break (RunState::Running, delay),
            Err(ReadError::Transient(_)) => {
                let Some(delay) =
                    retry.compute_read_retry_delay(run.failure_count, JitterSample(rand::random()))
                else {
                    break (RunState::Incomplete, Duration::ZERO);
                };
                run.failure_count += 1;
                break (RunState::Running, delay);
            }
            Err(_) => break (RunState::Incomplete, Duration::ZERO),
        }
    };
    job.release_run(&run, state, delay).await?;
    if state == RunState::Incomplete {
        tracing::error!(
            run = id,
            source = run.source,
            problem = run.error,
            "a {} is incomplete",
            run.kind
        );
    }
    Ok(())
}

/// Returns the cursor of `run`, or `None` before its first step. An invalid cursor ends the run as
/// incomplete.
pub(super) fn decode_cursor<T: StoredFormat>(run: &SourceRun) -> Result<Option<T>, ReadError> {
    run.position.decode_cursor().map_err(ReadError::permanent)
}

/// Returns the `via` and the salt for the records of `run`. A sweep uses an empty salt if the
/// source has a `version`, so that unchanged items are deduplicated.
pub(super) fn get_via_and_salt(run: &SourceRun, source: &Source) -> (String, String) {
    let run_label = format!("{} {}", run.kind, run.id);
    match run.kind {
        RunKind::Sweep => {
            ("sweep".into(), if source.version.is_some() { String::new() } else { run_label })
        }
        _ => (run_label.clone(), run_label),
    }
}

pub(super) fn create_new_record<'a>(
    run: &'a SourceRun,
    (via, salt): &'a (String, String),
) -> NewRecord<'a> {
    NewRecord {
        source: &run.source,
        via,
        event_id: None,
        run_id: Some(run.id),
        pool: Pool::Backfill,
        body_kind: BodyKind::Item,
        salt,
    }
}

pub fn get_percent_listed(run: &SourceRun) -> u8 {
    match (run.state, run.kind) {
        (RunState::Complete, _) => 100,
        (_, RunKind::Bulk) => decode_cursor::<BulkCursor>(run)
            .unwrap_or_default()
            .map_or(0, |cursor| cursor.get_percent()),
        _ => decode_cursor::<ListingCursor>(run)
            .unwrap_or_default()
            .map_or(0, |cursor| cursor.get_percent(run.get_window()).min(99)),
    }
}
