//! Advances holds through the stages of a resume.

use std::time::Duration;

use sluis_core::{
    contract::step::WorkKind,
    limits::hold::{Hold, HoldCause, NewHold, StageOutcome},
};
use sluis_store::{Result, queue::Partition, reconcile::runs::RunStatus};

use crate::{SYSTEM_AUTHOR, dispatch::context::Context};

/// The interval that is used for a reconciliation without a schedule.
const DEFAULT_RECONCILIATION_INTERVAL: Duration = Duration::from_secs(900);

/// Returns the ready partitions for [`advance_holds`], or `None` if this round must skip that step.
/// Call it before the round's claims, which remove partitions from the cache.
pub fn list_backlog(cx: &Context) -> Option<Vec<Partition>> {
    let ready_cache = &cx.effects.ready_cache;
    (cx.start.has_holds && ready_cache.is_complete())
        .then(|| ready_cache.iter_cursors().map(|cursor| cursor.partition).collect())
}

/// Advances expired and resuming holds. Runs last in a round, because every round locks meters
/// before holds.
pub async fn advance_holds(cx: &mut Context<'_>, partitions: &[Partition]) -> Result<()> {
    let holds = cx.db.list_active_holds().await?;
    for hold in &holds {
        if let Some(until) = hold.resume_at.filter(|until| *until > cx.clock.now) {
            cx.effects.schedule_round(until);
        } else if hold.resume_at.is_some() {
            set_stage(cx, hold, Some(1), "the hold expired; stage 1 of the resume begins").await?;
        } else if hold.is_resuming() {
            evaluate_stage(cx, hold, &holds, partitions).await?;
        }
    }
    Ok(())
}

async fn evaluate_stage(
    cx: &mut Context<'_>,
    hold: &Hold,
    holds: &[Hold],
    partitions: &[Partition],
) -> Result<()> {
    // The backlog includes operations that only another replica knows. It excludes work that
    // another hold blocks, which cannot fill this stage and will have its own stages.
    let operation_names = cx.db.get_operation_names().await?;
    let imminent =
        cx.db.list_imminent_writes(cx.clock.now + 2 * cx.active_config.settings.lease).await?;
    let ready = partitions
        .iter()
        .filter(|partition| partition.work_kind == WorkKind::Write)
        .map(|partition| (partition.operation_id, partition.pool));
    let has_backlog = ready.chain(imminent).any(|(operation, pool)| {
        let covers = |hold: &&Hold| hold.covers(&operation_names[&operation], pool);
        covers(&hold) && holds.iter().filter(covers).all(Hold::is_resuming)
    });
    let report = cx.db.get_stage_report(hold).await?;
    let stage = hold.stage;
    let sent_count = hold.members.len();
    let (next_stage, event) = match hold.evaluate_stage(report, has_backlog) {
        StageOutcome::Undecided => return Ok(()),
        StageOutcome::NextStage | StageOutcome::Resume if !is_reconciled(cx, hold).await? => {
            return Ok(());
        }
        StageOutcome::NextStage => {
            (Some(stage + 1), format!("stage {stage} passed with {sent_count} sent"))
        }
        StageOutcome::Resume => {
            (None, format!("lifted after stage {stage}, with {sent_count} sent"))
        }
        StageOutcome::HoldAgain => {
            let failed_count = report.needs_review_count + report.resending_count;
            let hold_reason = format!(
                "stage {stage} of the resume left {failed_count} of {sent_count} in doubt or mismatched"
            );
            return fail_stage(cx, hold, hold_reason).await;
        }
    };
    if set_stage(cx, hold, next_stage, &event).await? && next_stage.is_none() {
        for reconciliation in &cx.active_config.config.reconciliations {
            cx.db
                .schedule_resume_run(
                    reconciliation,
                    hold,
                    reconciliation.interval.unwrap_or(DEFAULT_RECONCILIATION_INTERVAL),
                )
                .await?;
        }
    }
    Ok(())
}

/// Returns `true` if every reconciliation of the stage's members has closed. Fails the stage if one
/// ended without closing.
async fn is_reconciled(cx: &mut Context<'_>, hold: &Hold) -> Result<bool> {
    let reconciliations = &cx.active_config.config.reconciliations;
    if reconciliations.is_empty() || hold.members.is_empty() {
        return Ok(true);
    }
    // The lock ensures that only one replica starts a run.
    if !cx.db.lock_unchanged_hold(hold).await? {
        return Ok(false);
    }
    let mut are_all_closed = true;
    for reconciliation in reconciliations {
        match cx.db.ensure_stage_run(reconciliation, hold).await? {
            None | Some((_, RunStatus::Closes)) => {}
            Some((_, RunStatus::Running)) => are_all_closed = false,
            Some((run_id, state)) => {
                let hold_reason = format!(
                    "reconciliation {run_id} of stage {} of the resume ended as {state}",
                    hold.stage
                );
                return fail_stage(cx, hold, hold_reason).await.map(|()| false);
            }
        }
    }
    Ok(are_all_closed)
}

async fn fail_stage(cx: &mut Context<'_>, hold: &Hold, hold_reason: String) -> Result<()> {
    if set_stage(cx, hold, None, &format!("stage {} failed", hold.stage)).await? {
        cx.place_holds([NewHold::new(hold.scope.clone(), HoldCause::StageFailed, hold_reason)])
            .await?;
    }
    Ok(())
}

/// Moves `hold` to `stage`, or ends it if `stage` is `None`. Returns `false` if another replica
/// changed it first.
async fn set_stage(
    cx: &mut Context<'_>,
    hold: &Hold,
    stage: Option<usize>,
    event: &str,
) -> Result<bool> {
    let is_locked = cx.db.lock_unchanged_hold(hold).await?;
    if is_locked {
        cx.db.set_hold_stage(hold.id, stage, SYSTEM_AUTHOR, event).await?;
        cx.effects.log.push_hold_event(hold, event);
        cx.effects.schedule_round(cx.clock.now);
    }
    Ok(is_locked)
}
