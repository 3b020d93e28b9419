//! Selects the partitions to claim from and locks their rows, before the shared meters are locked.

use std::{collections::VecDeque, sync::Arc};

use sluis_core::{
    action::checkpoint::Schedule,
    contract::{Route, step::WorkKind},
    value::id::ActionId,
};
use sluis_store::{
    Result,
    queue::{Partition, PartitionCursor},
};

use crate::dispatch::{
    context::Context,
    planner::{Admission, Candidate, Slots, WorkKey, sort_candidates},
};

pub enum ClaimFilter {
    All,
    Nothing,
    /// Only the read-backs of these actions. A draining dispatcher claims nothing else.
    ReadBacks(Vec<ActionId>),
    /// One isolated action. No other request may be in flight.
    Exclusive(ActionId),
}

pub struct Selection {
    /// The partitions in claim order.
    pub candidates: VecDeque<Candidate>,
    /// Partitions that were skipped because `candidates` is expected to fill the slots.
    pub skipped: Vec<WorkKey>,
    pub admission: Admission,
    pub is_exclusive: bool,
}

/// `round_number` rotates the order of endpoints with equal load.
pub async fn lock_candidates(
    cx: &mut Context<'_>,
    filter: ClaimFilter,
    slots: Slots,
    round_number: usize,
) -> Result<Selection> {
    let holds = if cx.start.has_holds { cx.db.list_active_holds().await? } else { Vec::new() };
    let mut selection = Selection {
        candidates: VecDeque::new(),
        skipped: Vec::new(),
        admission: Admission { slots, holds, new_holds: Vec::new() },
        is_exclusive: matches!(filter, ClaimFilter::Exclusive(_)),
    };
    match filter {
        ClaimFilter::Nothing => {}
        ClaimFilter::ReadBacks(ids) => {
            selection.add_actions(cx, &ids, Some(WorkKind::Verification)).await?
        }
        ClaimFilter::Exclusive(id) => selection.add_actions(cx, &[id], None).await?,
        ClaimFilter::All => selection.add_partitions(cx, round_number).await?,
    }
    Ok(selection)
}

/// Returns `true` if the rows can be locked before the meters. Excludes batched operations, blocked
/// partitions, and endpoints that preserve order by sending one request at a time.
fn can_lock_early(cx: &Context, Candidate { work, cursor, .. }: &Candidate) -> bool {
    work.operation.batch.is_none()
        && work.operation.endpoint.concurrency > 1
        && !cx.effects.ready_cache.blocked.contains(&cursor.partition)
}

impl Selection {
    pub fn iter_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.candidates.iter().flat_map(|candidate| candidate.work.operation.iter_routes())
    }

    async fn add_actions(
        &mut self,
        cx: &mut Context<'_>,
        ids: &[ActionId],
        kind: Option<WorkKind>,
    ) -> Result<()> {
        for row in cx.db.lock_by_id(ids).await? {
            let cursor = PartitionCursor { partition: row.partition, id: row.action.id };
            if row.progress.schedule == Schedule::Now
                && kind.is_none_or(|expected_kind| expected_kind == row.partition.work_kind)
                && let Some(work) = self.admit_partition(cx, row.partition)
            {
                self.candidates.push_back(Candidate::new(work, cursor, Some(vec![row])));
            }
        }
        Ok(())
    }

    /// Adds the ready partitions. Those that only slots limit are locked now, many per statement,
    /// until all slots are allocated. This shortens the time that the meters are locked, and avoids
    /// locking the meters of the remaining partitions.
    async fn add_partitions(&mut self, cx: &mut Context<'_>, round_number: usize) -> Result<()> {
        let mut remaining = self.list_candidates(cx, round_number).into_iter().peekable();
        let mut admission = self.admission.clone();
        while remaining.peek().is_some() {
            let mut limits = Vec::new();
            let mut indexes = Vec::new();
            let mut projected = admission.clone();
            while let Some(candidate) = remaining.next_if(|candidate| {
                limits.is_empty() || projected.count_free_slots(candidate.work.as_route_key()) > 0
            }) {
                let can_lock_early = can_lock_early(cx, &candidate);
                let limit =
                    if can_lock_early { projected.get_max_requests(&candidate.work) } else { 0 };
                if limit > 0 {
                    projected.slots.acquire(candidate.work.pool, &candidate.work.operation, limit);
                    limits.push((candidate.cursor, limit));
                    indexes.push(self.candidates.len());
                } else if can_lock_early
                    && admission.count_free_slots(candidate.work.as_route_key()) == 0
                {
                    self.skipped.push(candidate.work);
                    continue;
                }
                self.candidates.push_back(candidate);
            }
            for (index, rows) in indexes
                .into_iter()
                .zip(cx.effects.ready_cache.lock_ready(&mut cx.db, &limits).await?)
            {
                let Candidate { work, locked, .. } = &mut self.candidates[index];
                admission.slots.acquire(work.pool, &work.operation, rows.len());
                *locked = Some(rows);
            }
        }
        self.candidates
            .retain(|candidate| candidate.locked.as_ref().is_none_or(|rows| !rows.is_empty()));
        Ok(())
    }

    /// Returns the admitted partitions in claim order.
    fn list_candidates(&self, cx: &Context, round_number: usize) -> Vec<Candidate> {
        let cursors = cx
            .effects
            .ready_cache
            .iter_cursors()
            .filter(|cursor| cursor.partition.work_kind != WorkKind::Dependencies);
        let to_candidate = |cursor: PartitionCursor| {
            Some(Candidate::new(self.admit_partition(cx, cursor.partition)?, cursor, None))
        };
        let mut candidates: Vec<_> = cursors.filter_map(to_candidate).collect();
        sort_candidates(&mut candidates, &self.admission.slots, round_number);
        candidates
    }

    fn admit_partition(
        &self,
        cx: &Context,
        Partition { operation_id, pool, work_kind: kind, .. }: Partition,
    ) -> Option<WorkKey> {
        let operation = cx.active_config.operations.get(&operation_id)?.clone();
        let work = WorkKey { operation, pool, kind };
        let has_token = |route: &Route| cx.active_config.get_client(route).is_ready(cx.renewals);
        self.admission.is_admitted(work.as_route_key(), has_token).then_some(work)
    }
}
