//! Decides which locked actions to claim. Performs no I/O and reads no clock.

mod admission;
mod outgoing;
mod slots;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{HashSet, VecDeque},
};

use serde_json::Value;
use sluis_core::{
    contract::{
        Operation, Route,
        batch::{Batch, BatchMembership},
        budget::Cost,
        step::{Step, WorkKind},
    },
    http::request::Request,
    limits::{
        admission::{Denied, Permit, RouteKey, admit_request, check_admission},
        budget::Availability,
        hold::{Hold, NewHold},
        meters::LockedMeters,
    },
    machine::{Change, ClaimContext, PlannedRequest, TransitionContext},
    value::{id::ActionId, time::Timestamp},
};
use sluis_store::queue::{ActionUpdate, PartitionCursor, QueueRow};

use self::outgoing::{OutgoingRequest, PreparedAction};
pub use self::{
    admission::{Admission, WorkKey},
    slots::Slots,
};
use super::{
    effects::RoundEffects,
    in_flight::{InFlightRequest, Member},
    transition::try_transition,
};

type GetCachedRead<'a> = dyn Fn(&Route, &Request) -> Option<Value> + Sync + 'a;

/// The inputs that do not change while a round is planned.
pub struct ClaimInputs<'a> {
    pub now: Timestamp,
    /// Actions that must not be claimed.
    pub locked_action_ids: &'a HashSet<ActionId>,
    /// Whether an isolated action may be claimed.
    pub is_exclusive: bool,
    /// An action created before this time may repeat one that a restore lost.
    pub recovery_ends_at: Option<Timestamp>,
    pub build_transition_context: &'a (dyn Fn() -> TransitionContext + Sync),
    /// Returns `true` if the route's endpoint needs no OAuth token or has a valid one.
    pub has_token: &'a (dyn Fn(&Route) -> bool + Sync),
    pub get_cached_read: &'a GetCachedRead<'a>,
}

/// A partition to claim from.
pub struct Candidate {
    pub work: WorkKey,
    pub cursor: PartitionCursor,
    /// The partition's rows, once they are locked.
    pub locked: Option<Vec<QueueRow>>,
    /// Whether the rows were locked for a [`RowRequest`], so that the meters limited their number.
    is_requested: bool,
}

/// Asks the caller to lock up to `limit` rows of the first candidate.
pub struct RowRequest {
    pub cursor: PartitionCursor,
    pub limit: usize,
}

#[derive(Default)]
pub struct ClaimPlan {
    pub requests: Vec<(InFlightRequest, Permit)>,
    /// The leases of `requests`, and the changes of actions that need no request.
    pub updates: Vec<ActionUpdate>,
    /// The holds that exhausted budgets trigger.
    pub new_holds: Vec<NewHold>,
    /// The resuming holds whose stage has gained members.
    pub extended_stages: Vec<Hold>,
    /// An isolated action that was skipped because it must be claimed exclusively.
    pub isolated: Option<ActionId>,
}

struct Planner<'a> {
    inputs: &'a ClaimInputs<'a>,
    admission: &'a mut Admission,
    meters: &'a mut LockedMeters,
    plan: &'a mut ClaimPlan,
    effects: &'a mut RoundEffects,
}

impl Candidate {
    pub fn new(work: WorkKey, cursor: PartitionCursor, locked: Option<Vec<QueueRow>>) -> Self {
        Self { work, cursor, locked, is_requested: false }
    }
}

/// Sorts `candidates` into claim order: live before backfill, verification before writes, then the
/// endpoint with the fewest in-flight requests (ties rotate with `round_number`), then priority and
/// age.
pub fn sort_candidates(candidates: &mut [Candidate], slots: &Slots, round_number: usize) {
    candidates.sort_by_cached_key(|Candidate { work, cursor, .. }| {
        let tie_breaker = work.operation.endpoint.name.bytes().fold(round_number, |hash, byte| {
            (hash ^ usize::from(byte)).wrapping_mul(0x9E37_79B9).rotate_left(15)
        });
        let in_flight_count = slots.count_used(work.pool, &work.operation);
        let priority = Reverse(cursor.partition.priority);
        (work.pool, work.kind, in_flight_count, tie_breaker, priority, cursor.id)
    });
}

/// Removes `candidates` in order, and adds the claims that slots, budgets and holds allow to `plan`.
///
/// Stops at a candidate that has capacity but no locked rows, since their number depends on the
/// preceding claims. The caller then sets `locked` of the first candidate, and calls this again.
pub fn plan_claims(
    inputs: &ClaimInputs,
    candidates: &mut VecDeque<Candidate>,
    admission: &mut Admission,
    meters: &mut LockedMeters,
    plan: &mut ClaimPlan,
    effects: &mut RoundEffects,
) -> Option<RowRequest> {
    let mut planner = Planner { inputs, admission, meters, plan, effects };
    while let Some(candidate) = candidates.front_mut() {
        if let Some(row_request) = planner.plan_candidate(candidate) {
            return Some(row_request);
        }
        candidates.pop_front();
    }
    None
}

impl Planner<'_> {
    fn plan_candidate(
        &mut self,
        Candidate { work, cursor, locked, is_requested }: &mut Candidate,
    ) -> Option<RowRequest> {
        let key = work.as_route_key();
        let free_slots = self.admission.count_free_slots(key);
        if free_slots == 0 {
            return None;
        }
        let previous_count = self.plan.requests.len();
        let expected_count = match locked {
            Some(_) if *is_requested => self.admission.get_max_requests(work),
            Some(rows) => rows.len().min(free_slots),
            None => 1,
        };
        if self.admission.get_hold_limit(key) > 0 && self.has_capacity(key) {
            let limit = self.get_claim_limit(work);
            let Some(mut rows) = locked.take() else {
                *is_requested = true;
                return Some(RowRequest { cursor: *cursor, limit });
            };
            rows.truncate(limit);
            rows.retain(|row| !self.inputs.locked_action_ids.contains(&row.action.id));
            let prepared = self.prepare_actions(&work.operation, rows);
            let (requests, failures) = outgoing::group_into_requests(&work.operation, prepared);
            for (row, error) in failures {
                self.send_to_review(&work.operation, &row, error);
            }
            self.admit_requests(work, requests);
        }
        let blocked = &mut self.effects.ready_cache.blocked;
        match self.plan.requests.len() - previous_count < expected_count {
            true => blocked.insert(cursor.partition),
            false => blocked.remove(&cursor.partition),
        };
        None
    }

    /// Returns the maximum number of actions of `work` that can be sent now, and so should be
    /// locked.
    fn get_claim_limit(&mut self, work: &WorkKey) -> usize {
        let key = work.as_route_key();
        let request_count = (self.meters.get_max_requests(key.route, key.pool))
            .min(self.admission.count_free_slots(key));
        let batch = work.operation.batch.as_ref().filter(|_| work.kind == WorkKind::Write);
        let get_batch_limit = |batch: &Batch| {
            (request_count * batch.max_size)
                .min(self.meters.count_remaining_records(key.route, key.pool))
        };
        batch.map_or(request_count, get_batch_limit).min(self.admission.get_hold_limit(key))
    }

    /// Plans the next request of each row. An action that needs no request is updated and not
    /// returned.
    fn prepare_actions(
        &mut self,
        operation: &Operation,
        rows: Vec<QueueRow>,
    ) -> Vec<PreparedAction> {
        let inputs = self.inputs;
        let outage = self.meters.get_outage(operation);
        let mut prepared = Vec::with_capacity(rows.len());
        for row in rows {
            if row.progress.needs_isolation() && !inputs.is_exclusive {
                // A check may be waiting for another endpoint, which must not block this endpoint's
                // budgets.
                if row.progress.get_step() != Step::Check {
                    self.meters.reserve_budgets(operation);
                }
                self.plan.isolated.get_or_insert(row.action.id);
                self.effects.schedule_round(inputs.now);
                continue;
            }
            let claim = ClaimContext {
                stored_request: row.stored_request.as_ref(),
                outage,
                is_recovering: (inputs.recovery_ends_at)
                    .is_some_and(|ends_at| row.action.created_at < ends_at),
                get_cached_read: &|request| (inputs.get_cached_read)(operation, request),
            };
            let machine = row.create_machine(operation, (inputs.build_transition_context)());
            match try_transition(|| machine.plan_request(&claim)) {
                Ok((change, Some(planned))) => {
                    prepared.push(PreparedAction { row, change, planned })
                }
                Ok((change, None)) => self.update_without_request(operation, &row, change),
                Err(error) => self.send_to_review(operation, &row, error),
            }
        }
        prepared
    }

    fn send_to_review(
        &mut self,
        operation: &Operation,
        row: &QueueRow,
        error: impl std::error::Error,
    ) {
        let machine = row.create_machine(operation, (self.inputs.build_transition_context)());
        self.update_without_request(operation, row, machine.handle_internal_error(error));
    }

    fn update_without_request(&mut self, operation: &Operation, row: &QueueRow, change: Change) {
        self.plan.updates.push(self.effects.prepare_update(operation, row, change));
        self.effects.schedule_round(self.inputs.now);
    }

    fn admit_requests(&mut self, work: &WorkKey, requests: Vec<OutgoingRequest>) {
        let WorkKey { ref operation, pool, .. } = *work;
        self.plan.updates.reserve(requests.len());
        for OutgoingRequest { mut planned, members, not_before } in requests {
            if let Some(timestamp) = not_before.filter(|time| *time > self.meters.get_time()) {
                self.effects.schedule_round(timestamp);
                continue;
            }
            // A check counts as a read at its own endpoint, whatever kind of work it belongs to.
            let check = (planned.route.as_deref()).map(|route| RouteKey {
                route,
                pool,
                kind: WorkKind::Verification,
            });
            let key = check.unwrap_or(work.as_route_key());
            planned.cost = self.meters.estimate_cost(key.route, planned.step, planned.cost);
            let is_admitted =
                check.is_none_or(|check| self.admission.is_admitted(check, self.inputs.has_token));
            match is_admitted.then(|| self.acquire_permit(key, planned.cost)).flatten() {
                Some(permit) => {
                    let request = self.lease_request(work, planned, members);
                    self.plan.requests.push((request, permit));
                }
                // Later actions may overtake a blocked check, but never a blocked write.
                None if check.is_some() => {}
                None => return,
            }
        }
        // Schedules a round for when the budgets allow the partition's remaining actions.
        if let Some(Availability::At(timestamp)) =
            self.meters.get_next_availability(operation, pool)
        {
            self.effects.schedule_round(timestamp);
        }
    }

    fn lease_request(
        &mut self,
        work: &WorkKey,
        planned: PlannedRequest,
        members: Vec<PreparedAction>,
    ) -> InFlightRequest {
        let leader = &members[0];
        let batch = leader.planned.request.is_batch_item.then_some(BatchMembership {
            leader: leader.row.action.id,
            intent_seq: leader.change.action_state.seq,
            position: 0,
            size: members.len(),
        });
        let members = members.into_iter().enumerate().map(|(position, action)| {
            let membership = batch.map(|batch| BatchMembership { position, ..batch });
            self.lease_action(work, action, membership)
        });
        let members = members.collect();
        InFlightRequest { operation: work.operation.clone(), pool: work.pool, planned, members }
    }

    fn lease_action(
        &mut self,
        work: &WorkKey,
        PreparedAction { row, mut change, planned }: PreparedAction,
        membership: Option<BatchMembership>,
    ) -> Member {
        if let Some(intent_entry) =
            change.entries.last_mut().filter(|_| planned.step == Step::Write)
        {
            intent_entry.detail.batch = membership;
            for hold in &mut self.admission.holds {
                hold.add_stage_member(&work.operation.name, work.pool, row.action.id);
            }
        }
        let progress = change.action_state.clone();
        self.plan.updates.push(self.effects.prepare_update(&work.operation, &row, change));
        Member { partition: row.partition, action: row.action, progress, membership }
    }

    /// Returns `true` if the holds and meters allow a request of the minimum cost.
    fn has_capacity(&mut self, key: RouteKey) -> bool {
        check_admission(key, Cost::MIN, &self.admission.holds, self.meters)
            .map_err(|denied| self.handle_denial(denied))
            .is_ok()
    }

    /// Acquires a slot of this dispatcher and a permit, if both are available.
    fn acquire_permit(&mut self, key: RouteKey, cost: Cost) -> Option<Permit> {
        if self.admission.count_free_slots(key) == 0 {
            return None;
        }
        let permit = admit_request(key, cost, &self.admission.holds, self.meters)
            .map_err(|denied| self.handle_denial(denied))
            .ok()?;
        self.admission.slots.acquire(key.pool, key.route, 1);
        Some(permit)
    }

    /// Schedules a later round or adds a hold, as the meters require.
    fn handle_denial(&mut self, denied: Denied) {
        let Denied::Limited { availability, hold } = denied else { return };
        if let Availability::At(timestamp) = availability {
            self.effects.schedule_round(timestamp);
        }
        self.admission.new_holds.extend(hold);
    }
}
