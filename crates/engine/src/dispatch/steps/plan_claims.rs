//! Runs the planner, and loads the holds and rows that it needs.

use std::collections::HashSet;

use sluis_core::{
    limits::{hold::Hold, meters::LockedMeters},
    value::id::ActionId,
};
use sluis_store::Result;

use super::lock_candidates::Selection;
use crate::dispatch::{
    context::Context,
    planner::{self, ClaimInputs, ClaimPlan, RowRequest},
};

/// Plans as many claims as slots, budgets and holds allow. Skips `locked_action_ids`.
pub async fn plan_claims(
    cx: &mut Context<'_>,
    Selection { mut candidates, skipped, mut admission, is_exclusive }: Selection,
    meters: &mut LockedMeters,
    locked_action_ids: &HashSet<ActionId>,
) -> Result<ClaimPlan> {
    let mut plan = ClaimPlan::default();
    if candidates.is_empty() {
        return Ok(plan);
    }
    // Reloads the holds, because another replica may have placed one while this round waited for
    // the meters.
    admission.holds = cx.db.list_active_holds().await?;
    if admission.holds.iter().any(Hold::is_resuming) {
        admission.holds = cx.db.lock_holds().await?;
    }
    let member_counts: Vec<_> = admission.holds.iter().map(|hold| hold.members.len()).collect();

    let Context { active_config, renewals, clock, .. } = *cx;
    let inputs = ClaimInputs {
        now: clock.now,
        locked_action_ids,
        is_exclusive,
        recovery_ends_at: cx.start.recovery_ends_at,
        build_transition_context: &|| active_config.settings.build_transition_context(clock.now),
        has_token: &|route| active_config.get_client(route).is_ready(renewals),
        get_cached_read: &|route, request| active_config.get_client(route).cache.get(request),
    };
    while let Some(RowRequest { cursor, limit }) = planner::plan_claims(
        &inputs,
        &mut candidates,
        &mut admission,
        meters,
        &mut plan,
        &mut cx.effects,
    ) {
        candidates[0].locked = Some(cx.lock_ready(cursor, limit).await?);
    }
    if skipped.iter().any(|work| admission.is_admitted(work.as_route_key(), inputs.has_token)) {
        cx.effects.schedule_round(clock.now);
    }
    plan.new_holds = admission.new_holds;
    plan.extended_stages = (admission.holds.into_iter().zip(member_counts))
        .filter_map(|(hold, previous_count)| (hold.members.len() > previous_count).then_some(hold))
        .collect();
    Ok(plan)
}
