//! Starts the reconciliation runs that are due, and executes them.

mod export;
mod sides;

use std::time::Duration;

use sluis_core::{
    action::{offer::Notice, render::RenderContext},
    contract::release::Releaser,
    limits::hold::{HoldCause, HoldScope, NewHold},
    reconcile::{FindingStatus, KeyComparison, Reconciliation, Report},
    review::roles::Role,
    value::{id::ActionId, pool::Pool, time::Timestamp},
};
use sluis_store::{
    Result, Store,
    db::locked_session::LockedSession,
    reconcile::{
        runs::{ReconciliationRun, RunStatus, Trigger},
        staging::StagingTable,
    },
    sales::staging::SalesStaging,
};

pub use self::export::{RunDetail, export_csv};
use self::sides::{SideFetcher, get_unswept_start};
use crate::{
    NIL_WORKER_ID, SYSTEM_AUTHOR, TRANSACTION_TIMEOUT,
    client::log_hold,
    client::metered_reader::ReadError,
    runtime::{
        active_config::ActiveConfig,
        context::TaskContext,
        handle::RuntimeHandle,
        jobs::JobSet,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
    sales::SalesComparison,
};

const LOCK_NAME: &str = "reconciliation";
/// The delay before the next release run, after one that released nothing.
const RELEASE_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Executes run `id` in this process, unless another process holds its lock.
pub async fn run_reconciliation(store: &Store, config: ActiveConfig, id: i64) -> Result<()> {
    match store.try_lock_session(LOCK_NAME, id).await? {
        Some(job) => {
            execute_run(TaskContext::new(store.clone(), RuntimeHandle::new(config)), job, id).await
        }
        None => Ok(()),
    }
}

/// Starts the runs that are due, and executes them.
#[derive(Default)]
pub struct Reconciler {
    runs: JobSet<i64>,
}

impl BackgroundTask for Reconciler {
    const NAME: &str = "reconciler";

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let store = &context.store;
        let config = context.runtime.get_active_config().config.clone();
        if config.reconciliations.is_empty() {
            return Ok(NextRun::Poll);
        }
        let now = store.get_current_time().await?;
        let holds = store.list_active_holds().await?;
        for rules in &config.reconciliations {
            // A period before the first order has nothing that `[sales]` booked.
            let first_order_time = if rules.is_for_sales {
                store.get_first_order_time().await?
            } else {
                Some(Timestamp::default())
            };
            if let Some(first_order_time) = first_order_time.filter(|_| rules.interval.is_some()) {
                let last_run =
                    store.find_latest_reconciliation_run(&rules.name, Trigger::Schedule).await?;
                let covered_until = last_run.as_ref().map(|run| {
                    if run.state == RunStatus::Incomplete { run.since } else { run.until }
                });
                if let Some(window) = rules.get_due_window(covered_until, now).filter(|due| {
                    first_order_time < due.to && last_run.is_none_or(|run| run.until < due.to)
                }) {
                    store
                        .start_reconciliation_run(
                            &rules.name,
                            Trigger::Schedule,
                            (window, &rules.zone),
                            SYSTEM_AUTHOR,
                        )
                        .await?;
                }
            }
            let is_held = holds
                .iter()
                .any(|hold| !hold.is_resuming() && hold.covers(&rules.operation.name, Pool::Live));
            if rules.list_operations().any(|operation| operation.release.by == Releaser::Reconciled)
                && !is_held
            {
                let last_run =
                    store.find_latest_reconciliation_run(&rules.name, Trigger::Release).await?;
                let retry_delay =
                    RELEASE_RETRY_DELAY.min(rules.operation.endpoint.retry[Pool::Live].max_delay);
                if last_run.as_ref().is_none_or(|run| {
                    !run.released_ids.is_empty()
                        || run
                            .ended_at
                            .is_some_and(|ended_at| now.duration_since(ended_at) > retry_delay)
                }) {
                    store.start_release_run(rules, last_run.as_ref()).await?;
                }
            }
        }
        self.runs
            .claim_jobs(
                context,
                LOCK_NAME,
                store.list_due_reconciliation_runs(&config.list_reconciliation_names()).await?,
                execute_run,
            )
            .await?;
        Ok(NextRun::Poll)
    }
}

/// Executes run `id`. An interrupted run restarts from its listings.
async fn execute_run(context: TaskContext, mut job: LockedSession, id: i64) -> Result<()> {
    let config = context.runtime.get_active_config();
    let Some(run) = context
        .store
        .find_reconciliation_run(id)
        .await?
        .filter(|run| run.state == RunStatus::Running)
    else {
        return Ok(());
    };
    let Ok(rules) = config.config.get_reconciliation(&run.name) else { return Ok(()) };

    let mut finished_run = run.clone();
    let mut releasable_actions = match compare_sides(&context, &config, rules, &run, &mut job).await
    {
        Ok(RunResult { report, releasable_actions, second_purchases }) => {
            finished_run.state =
                if report.is_reconciled() { RunStatus::Closes } else { RunStatus::DoesNotClose };
            finished_run.report = Some(report);
            flag_second_purchases(&context.store, second_purchases).await?;
            releasable_actions
        }
        Err(ReadError::Store(error)) => return Err(error),
        Err(error) => {
            finished_run.state = RunStatus::Incomplete;
            finished_run.error = Some(error.to_string());
            Vec::new()
        }
    };
    releasable_actions.retain(|_| run.trigger == Trigger::Release);

    let mut transaction = job.into_connection().begin_transaction(TRANSACTION_TIMEOUT).await?;
    let operation_names = transaction.get_operation_names().await?;
    let now = transaction.get_current_time().await?;
    let mut updates = Vec::new();
    for queue_row in transaction
        .lock_by_id(&releasable_actions.iter().map(|(id, _)| *id).collect::<Vec<_>>())
        .await?
    {
        let operation_name = &operation_names[&queue_row.partition.operation_id];
        let Some(operation) =
            rules.list_operations().find(|operation| operation.name == *operation_name)
        else {
            continue;
        };
        let machine =
            queue_row.create_machine(operation, config.settings.build_transition_context(now));
        let is_unchanged = releasable_actions.iter().any(|(id, payload)| {
            *id == queue_row.action.id
                && payload.as_ref().is_none_or(|payload| *payload == queue_row.action.payload)
        });
        updates.extend(
            machine
                .release_by_reconciliation(id)
.inspect_err(|error| tracing::error!(%error, action_id = queue_row.action.id.0, "cannot release the action")).unwrap_or_default()
                .filter(|_| is_unchanged)
                .map(|change| queue_row.create_update(change)),
        );
    }
    finished_run.released_ids =
        transaction.apply_updates(NIL_WORKER_ID, &updates).await?.ids.into_iter().collect();
    transaction.finish_reconciliation_run(&finished_run, &rules.owner).await?;
    if let Some(unbalanced_count @ 1..) = finished_run
        .report
        .as_ref()
        .map(|report| report.unbalanced_count)
        .filter(|_| rules.holds_on_imbalance)
    {
        let hold_reason = format!(
            "reconciliation {id} ({}) does not close: {unbalanced_count} key(s) cause an unexplained difference in its totals",
            rules.name
        );
        let hold = NewHold::new(
            HoldScope::Operation(rules.operation.name.clone()),
            HoldCause::Unreconciled,
            hold_reason,
        );
        if transaction.place_hold(&hold, SYSTEM_AUTHOR).await? {
            log_hold(&hold);
        }
    }
    transaction.notify_workers().await?;
    transaction.commit().await?;
    tracing::info!(run = id, name = run.name, state = %finished_run.state, problem = finished_run.error, "a reconciliation has ended");
    Ok(())
}

/// The result of a run that listed both sides completely.
struct RunResult {
    report: Report,
    /// Each action id, with the payload that was compared if a later delivery can replace it.
    releasable_actions: Vec<(ActionId, Option<String>)>,
    /// Each business key, with that of the same customer's previous purchase.
    second_purchases: Vec<(String, String)>,
}

async fn compare_sides(
    context: &TaskContext,
    active_config: &ActiveConfig,
    rules: &Reconciliation,
    run: &ReconciliationRun,
    job: &mut LockedSession,
) -> Result<RunResult, ReadError> {
    let store = &context.store;
    let config = &active_config.config;
    let started_at = store.get_current_time().await?;
    // Writes wait for a run on a batch, so that run uses the live pool.
    let pool = if run.batch.is_some() { Pool::Live } else { Pool::Backfill };
    let unswept_from = get_unswept_start(store, config, rules, started_at).await?;
    let mut second_purchases = Vec::new();
    let (report, releasable_actions) = match config.get_sales(&rules.name) {
        Ok(sales) => {
            let mut staging = SalesStaging::create(job, run).await?;
            let reader = context.get_reader(active_config, pool);
            let (report, action_ids) =
                SalesComparison { store, reader, sales, run, started_at, unswept_from }
                    .run(&mut staging)
                    .await?;
            if !rules.second_purchase_within.is_zero() {
                second_purchases =
                    staging.list_second_purchases(rules.second_purchase_within).await?;
            }
            (report, action_ids.into_iter().map(|id| (id, None)).collect())
        }
        Err(_) => {
            let mut staging = job.create_staging_table(rules, run).await?;
            let fetcher = SideFetcher::new(context, active_config, rules, run, pool);
            let (report, actions) =
                compare_keys(&fetcher, &mut staging, started_at, unswept_from).await?;
            if rules.source.customer.is_some() {
                second_purchases =
                    staging.list_repeat_purchases(rules.second_purchase_within).await?;
            }
            let actions = actions
                .into_iter()
                .filter(|_| report.is_reconciled())
                .map(|(id, payload)| (id, Some(payload)))
                .collect();
            (report, actions)
        }
    };
    Ok(RunResult { report, releasable_actions, second_purchases })
}

/// Returns the report, and the releasable actions of the run's batch with the payloads that were
/// compared.
async fn compare_keys(
    fetcher: &SideFetcher<'_>,
    staging: &mut StagingTable<'_>,
    started_at: Timestamp,
    unswept_from: Option<Timestamp>,
) -> Result<(Report, Vec<(ActionId, String)>), ReadError> {
    let SideFetcher { rules, run, .. } = *fetcher;
    fetcher.fetch_sides(staging, started_at).await?;

    let mut report = Report::default();
    let mut releasable_actions = Vec::new();
    let mut cursor = None::<String>;
    loop {
        let mut comparisons = staging.list_key_comparisons(cursor.as_deref()).await?;
        let Some(last) = comparisons.last() else {
            let batch_size = if run.batch.is_some() {
                staging.list_batch_source_times().await?.len() as u64
            } else {
                0
            };
            report.counts.unlisted_count = batch_size.saturating_sub(report.counts.source_records);
            return Ok((report, releasable_actions));
        };
        cursor = Some(last.key.clone());
        for comparison in &mut comparisons {
            add_ledger_data(comparison, fetcher, staging).await?;
            let ledger_entry = comparison
                .ledger_entry
                .as_ref()
                .filter(|_| run.batch.is_some() && comparison.is_releasable(rules));
            releasable_actions.extend(
                ledger_entry.map(|ledger_entry| (ledger_entry.id, ledger_entry.payload.clone())),
            );
        }

        let (equal, differing): (Vec<_>, Vec<_>) =
            comparisons.iter().partition(|comparison| comparison.is_equal(rules));
        equal.iter().for_each(|comparison| report.add_comparison(rules, comparison, None));
        let mut contexts = staging.load_contexts(&differing, started_at).await?;
        contexts.iter_mut().for_each(|context| {
            context.unswept_from = unswept_from;
            context.flow_start = fetcher.get_flow_start();
        });
        let mut findings: Vec<_> = differing
            .iter()
            .zip(&contexts)
            .map(|(comparison, context)| comparison.classify(rules, run.get_window(), context))
            .collect();
        staging
            .session
            .insert_findings(run, &mut findings.iter_mut().flatten().collect::<Vec<_>>())
            .await?;
        for (comparison, finding) in differing.iter().zip(&findings) {
            match finding {
                Some(finding) => report.add_comparison(rules, comparison, Some(finding)),
                None => report.counts.other_window_count += 1,
            }
        }
    }
}

/// Adds the action's amount to `comparison`, and reads back its target object if the listing did
/// not contain it.
async fn add_ledger_data(
    comparison: &mut KeyComparison,
    fetcher: &SideFetcher<'_>,
    staging: &mut StagingTable<'_>,
) -> Result<(), ReadError> {
    comparison.remove_reversed_targets();
    let Some(ledger_entry) = &comparison.ledger_entry else { return Ok(()) };
    let action = ledger_entry.to_action(&comparison.key);
    let render_context = RenderContext {
        reads: &ledger_entry.reads,
        predecessor_ids: &ledger_entry.predecessor_ids,
        ..RenderContext::from_action(&action)
    };
    comparison.money = fetcher
        .rules
        .operation
        .render_money(render_context)
        .ok()
        .flatten()
        .filter(|_| !ledger_entry.is_erased);
    if let Some(target_id) = comparison.get_unlisted_target_id() {
        let entry = fetcher
            .read_back(staging, RenderContext { target_id: Some(target_id), ..render_context })
            .await?;
        comparison.targets.extend(entry);
    }
    Ok(())
}

async fn flag_second_purchases(
    store: &Store,
    second_purchases: Vec<(String, String)>,
) -> Result<()> {
    if second_purchases.is_empty() {
        return Ok(());
    }
    let create_notice = |(business_key, previous_key)| Notice {
        business_key,
        cause: "second_purchase".into(),
        note: format!(
            "the same customer placed {previous_key} shortly before. They are two purchases, and both are booked"
        ),
        owner: Role::Operations.to_string(),
        link: None,
        target_id: None,
    };
    let notices: Vec<_> = second_purchases.into_iter().map(create_notice).collect();
    let mut intake = store.begin_intake("").await?;
    intake.insert_notices(&notices).await?;
    intake.commit().await
}

/// Returns the status of `run` as a sentence.
pub fn describe_run_status(run: &ReconciliationRun) -> String {
    let count_findings = |status| {
        run.report
            .as_ref()
            .and_then(|report| report.status_counts.get(&status).copied())
            .unwrap_or(0)
    };
    let unlisted_count = run.report.as_ref().map_or(0, |report| report.counts.unlisted_count);
    match (run.state, count_findings(FindingStatus::Open)) {
        (RunStatus::Closes, _) if unlisted_count > 0 => format!(
            "It closes, except for {unlisted_count} action(s) of its batch that the source's listing does not show"
        ),
        (RunStatus::Running, _) => "It is in progress".into(),
        (RunStatus::Incomplete, _) => {
            format!("It is incomplete: {}", run.error.as_deref().unwrap_or_default())
        }
        (RunStatus::DoesNotClose, _) => format!(
            "It does not close: {} difference(s) are unresolved",
            count_findings(FindingStatus::Unresolved)
        ),
        (RunStatus::Closes, 0) => "It closes".into(),
        (RunStatus::Closes, open_count) => format!("It closes, with {open_count} still open"),
    }
}
