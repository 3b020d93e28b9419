//! Records completed requests.

use std::collections::HashSet;

use sluis_core::{
    action::{history::HistoryDetail, render::RenderContext},
    classify::{ClassifiedResponse, batch::ItemResult},
    contract::step::Step,
    http::class::ResponseClass,
    limits::meters::Charge,
    machine::{Change, Machine},
    value::id::ActionId,
};
use sluis_store::{
    Result,
    queue::{ActionUpdate, Fence, LockResult},
};

use crate::dispatch::{
    context::Context,
    in_flight::{Completion, InFlightRequest, Member},
    transition::{catch_panic, run_transition},
};

pub struct RecordedCompletions<'a> {
    pub updates: Vec<ActionUpdate>,
    pub charges: Vec<Charge<'a>>,
    /// Actions whose rows another transaction has locked. The next round retries them. They must
    /// not be claimed before then, because a new lease could have the same fence as the unrecorded
    /// one.
    pub locked_action_ids: HashSet<ActionId>,
}

impl RecordedCompletions<'_> {
    /// Returns the actions whose next step is a read-back.
    pub fn list_read_backs(&self) -> Vec<ActionId> {
        let needs_read_back =
            |update: &&ActionUpdate| update.change.action_state.get_step() == Step::ReadBack;
        self.updates.iter().filter(needs_read_back).map(|update| update.id).collect()
    }
}

pub async fn record_completions<'a>(
    cx: &mut Context<'_>,
    completed: &'a [Completion],
) -> Result<RecordedCompletions<'a>> {
    let updates = Vec::with_capacity(completed.len());
    let charges = Vec::with_capacity(completed.len());
    let mut recorded = RecordedCompletions { updates, charges, locked_action_ids: HashSet::new() };
    for completion in completed {
        let request = &completion.request;
        let response = completion.classify_response(cx.clock);
        let first_index = recorded.updates.len();
        for member in &request.members {
            let response = response.as_ref().map_err(|reason| *reason);
            let mut change = compute_change(cx, request, member, response, &[]);
            // References need not be unique, so a lookup can find another action's object.
            if !change.found_target_ids.is_empty() && request.operation.creates_distinct_objects() {
                let mut assigned_target_ids = cx
                    .db
                    .filter_assigned_target_ids(member.action.id, &change.found_target_ids)
                    .await?;
                // The updates that this round has computed so far are not in the database yet.
                let earlier = iter_members(completed).zip(&recorded.updates).filter(
                    |((other, _), update)| {
                        other.request.operation.name == request.operation.name
                            && update.id != member.action.id
                    },
                );
                let round_target_ids = earlier.filter_map(|(_, update)| {
                    update.change.action_state.get_target_id().map(String::from)
                });
                assigned_target_ids
                    .extend(round_target_ids.filter(|id| change.found_target_ids.contains(id)));
                change = compute_change(cx, request, member, response, &assigned_target_ids);
            }
            let fence = Fence { seq: member.progress.seq, leased_by: Some(cx.worker) };
            recorded.updates.push(ActionUpdate { id: member.action.id, fence, change });
        }
        if let (Ok(response), false) = (response, completion.is_charged) {
            cache_read(cx, request, &response);
            recorded.charges.push(build_charge(
                request,
                response,
                &recorded.updates[first_index..],
            ));
        }
    }

    // An action can have two completions if its first lease was lost. In that case the updates are
    // applied one at a time.
    let mut seen = HashSet::new();
    let has_duplicates = recorded.updates.iter().any(|update| !seen.insert(update.id));
    let mut applied = Vec::new();
    for chunk in recorded.updates.chunks(if has_duplicates { 1 } else { usize::MAX }) {
        let ids = cx.try_apply(chunk).await?;
        applied.extend(chunk.iter().map(|update| ids.contains(&update.id)));
    }

    let members: Vec<_> = iter_members(completed).zip(&recorded.updates).zip(applied).collect();
    for (((completion, member), update), applied) in members {
        if applied {
            cx.effects.track_change(
                &completion.request.operation,
                member.partition,
                &member.action,
                &update.change,
            );
        } else if !record_unapplied(cx, completion, member, update).await? {
            recorded.locked_action_ids.insert(update.id);
        }
    }
    Ok(recorded)
}

fn iter_members(completed: &[Completion]) -> impl Iterator<Item = (&Completion, &Member)> {
    completed.iter().flat_map(|completion| {
        completion.request.members.iter().map(move |member| (completion, member))
    })
}

fn compute_change(
    cx: &Context,
    request: &InFlightRequest,
    member: &Member,
    response: Result<&ClassifiedResponse, &str>,
    assigned_target_ids: &[String],
) -> Change {
    let transition_context = cx.active_config.settings.build_transition_context(cx.clock.now);
    let build_machine = || {
        Machine::new(
            &request.operation,
            &member.action,
            member.progress.clone(),
            transition_context,
        )
    };
    run_transition(build_machine, |machine| {
        let full_response = match response {
            Ok(full_response) => full_response,
            Err(reason) => return machine.handle_not_sent(reason),
        };
        with_item_response(request, member, full_response, |item_response| match item_response {
            Some(item_response) => machine
                .with_assigned_target_ids(assigned_target_ids)
                .handle_response(&request.planned, item_response),
            None => machine.handle_batch_rejection(full_response),
        })
    })
}

fn build_charge<'a>(
    request: &'a InFlightRequest,
    response: ClassifiedResponse<'a>,
    updates: &[ActionUpdate],
) -> Charge<'a> {
    let InFlightRequest { pool, planned, members, .. } = request;
    let classify_item = |member| {
        with_item_response(request, member, &response, |item_response| {
            let ClassifiedResponse { class, record, comment, .. } = item_response?.clone();
            Some(ClassifiedResponse { class, record, comment, ..response.clone() })
        })
    };
    // The same panic has already sent the member to review.
    let get_item_response = |member| catch_panic(|| classify_item(member)).ok()?;
    // A throttled batch throttles its budgets, whatever the results of its members are.
    let batch_throttled_until = response
        .delay
        .filter(|_| response.throttles_budgets())
        .map(|delay| response.completed_at + delay);
    let iter_changes = || updates.iter().map(|update| &update.change);
    let accepted = iter_changes().filter(|change| {
        planned.step == Step::Write && change.action_state.checkpoint.remote.is_existing()
    });
    Charge {
        route: request.get_route(),
        can_resend: request.operation.can_resend(),
        action: Some(members[0].action.id),
        pool: *pool,
        kind: members[0].progress.get_work_kind(),
        step: planned.step,
        cost: planned.cost,
        sent_at: planned.started_at,
        item_responses: members
            .iter()
            .filter(|member| member.membership.is_some())
            .filter_map(get_item_response)
            .collect(),
        retry_delays_ms: iter_changes()
            .filter(|_| response.class != ResponseClass::Success)
            .filter_map(|change| Some(change.entries.last()?.detail.retry_delay?.millis))
            .collect(),
        retry_counts: accepted
            .map(|change| change.action_state.attempt_count.saturating_sub(1).into())
            .collect(),
        throttled_until: updates
            .iter()
            .map(|update| update.change.throttled_until)
            .fold(batch_throttled_until, Option::max),
        response,
    }
}

/// Calls `callback` with the response for `member`, or with `None` if the member must be retried
/// outside a batch.
fn with_item_response<T>(
    request: &InFlightRequest,
    member: &Member,
    full_response: &ClassifiedResponse,
    callback: impl FnOnce(Option<&ClassifiedResponse>) -> T,
) -> T {
    let operation = &request.operation;
    let Some((batch, membership)) = operation.batch.as_ref().zip(member.membership) else {
        return callback(Some(full_response));
    };
    let render_context = RenderContext::new(&member.action, &member.progress);
    let result = full_response.response.and_then(|http_response| {
        batch.find_item_response(operation, render_context, membership, http_response)
    });
    match batch.classify_item(operation, full_response, result.as_ref(), membership.size) {
        ItemResult::Classified(item_response) => callback(Some(&item_response)),
        ItemResult::RetryUnbatched => callback(None),
    }
}

fn cache_read(
    cx: &Context,
    InFlightRequest { operation, planned, members, .. }: &InFlightRequest,
    response: &ClassifiedResponse,
) {
    let read =
        operation.find_missing_read(&members[0].progress).filter(|_| planned.step == Step::Fetch);
    if let (Some(read), Some(http_response), ResponseClass::Success) =
        (read, response.response, response.class)
        && let Some((object, ttl)) = read.extract_result(http_response).zip(read.cache_ttl)
        && let Some(client) = cx.active_config.clients.get(&operation.endpoint.name)
    {
        client.cache.put(&planned.request, &object, ttl);
    }
}

/// Handles an update that was not applied. Returns `false` if its row is locked, so that it must be
/// retried.
async fn record_unapplied(
    cx: &mut Context<'_>,
    completion: &Completion,
    member: &Member,
    update: &ActionUpdate,
) -> Result<bool> {
    let InFlightRequest { operation, planned, .. } = &completion.request;
    let intent_seq = member.progress.seq;
    let row = match cx.db.lock_action(update.id).await? {
        LockResult::Busy => return Ok(false),
        LockResult::Locked(row)
            if row.progress.seq == intent_seq && row.leased_by == Some(cx.worker) =>
        {
            cx.effects.track_change(operation, member.partition, &member.action, &update.change);
            return cx.apply(std::slice::from_ref(update)).await.map(|()| true);
        }
        LockResult::Locked(row) => Some(row),
        LockResult::Settled => None,
    };
    // A read can be repeated. If the lease is uncertain, the write intent may belong to another
    // worker, so nothing is recorded for it.
    if planned.step != Step::Write || completion.is_lease_uncertain {
        return Ok(true);
    }

    let full_response = completion.classify_response(cx.clock).ok();
    let late_change = row.as_ref().and_then(|row| {
        let handle_late_response = |machine: Machine| match &full_response {
            Some(full_response) => {
                with_item_response(&completion.request, member, full_response, |item_response| {
                    match item_response {
                        Some(_) => machine.handle_late_response(intent_seq, planned, item_response),
                        None => Ok(None),
                    }
                })
            }
            None => machine.handle_late_response(intent_seq, planned, None),
        };
        let change = run_transition(|| cx.build_machine(operation, row), handle_late_response)?;
        Some((row, change))
    });
    if let Some((row, change)) = late_change {
        let update = cx.effects.prepare_update(operation, row, change);
        return cx.apply(&[update]).await.map(|()| true);
    }
    let Change { action_state: progress, entries, .. } = &update.change;
    let detail = entries
        .last()
        .map(|entry| HistoryDetail { retry_delay: None, ..entry.detail.clone() })
        .unwrap_or_default();
    cx.db.insert_late_response(update.id, intent_seq, &detail).await?;
    if progress.checkpoint.remote.is_existing() {
        cx.db.flag_late_success(update.id, intent_seq, progress.get_target_id()).await?;
    }
    Ok(true)
}
