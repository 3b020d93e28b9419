//! Stores a plan: its holds, batches, leases, write intents, stage members and slot leases.

use sluis_core::limits::meters::LockedMeters;
use sluis_store::Result;

use crate::{
    client::meters::save_meters,
    dispatch::{context::Context, planner::ClaimPlan},
};

pub async fn apply_claims(
    cx: &mut Context<'_>,
    plan: &mut ClaimPlan,
    meters: &LockedMeters,
) -> Result<()> {
    cx.place_holds(std::mem::take(&mut plan.new_holds)).await?;
    for (request, _) in &plan.requests {
        if let Some(membership) = request.members[0].membership {
            let ids: Vec<_> = request.members.iter().map(|member| member.action.id).collect();
            cx.db.insert_batch(&ids, membership.intent_seq, &request.planned.request).await?;
        }
    }
    cx.apply(&plan.updates).await?;
    for hold in &plan.extended_stages {
        cx.db.save_stage_members(hold).await?;
    }
    save_meters(&mut cx.db, meters).await
}
