//! Groups prepared actions into requests: one per action, or one per batch.

use sluis_core::{
    contract::{Operation, budget::Cost},
    machine::{Change, PlannedRequest},
    template::RenderError,
    value::time::Timestamp,
};
use sluis_store::queue::QueueRow;

use crate::dispatch::transition::{TransitionError, catch_panic};

/// An action whose next request is planned. `change` is stored only if the request is admitted.
pub struct PreparedAction {
    pub row: QueueRow,
    pub change: Change,
    pub planned: PlannedRequest,
}

pub struct OutgoingRequest {
    pub planned: PlannedRequest,
    pub members: Vec<PreparedAction>,
    /// For a batch that is not full, the time until which it waits for more members.
    pub not_before: Option<Timestamp>,
}

/// The reason that an action cannot be sent even as a batch of one.
#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Panic(#[from] TransitionError),
}

type Failures = Vec<(QueueRow, BatchError)>;

/// Groups `prepared` into requests, which are sorted by their oldest member. Also returns the
/// actions for which no batch can be rendered.
pub fn group_into_requests(
    operation: &Operation,
    prepared: Vec<PreparedAction>,
) -> (Vec<OutgoingRequest>, Failures) {
    let mut requests = Vec::with_capacity(prepared.len());
    let mut failures = Vec::new();
    let mut batchable = Vec::new();
    for action in prepared {
        match (
            action.planned.request.is_batch_item,
            action.change.action_state.checkpoint.inputs.is_unbatched,
        ) {
            (true, false) => batchable.push(action),
            (true, true) => {
                requests.extend(take_batch(operation, &mut vec![action], 1, &mut failures))
            }
            (false, _) => requests.push(OutgoingRequest {
                planned: action.planned.clone(),
                members: vec![action],
                not_before: None,
            }),
        }
    }
    while let Some(batch) = operation.batch.as_ref().filter(|_| !batchable.is_empty()) {
        let oldest_since = (batchable.len() < batch.max_size)
            .then(|| batchable.iter().map(|action| action.row.progress.state_entered_at).min());
        let not_before = oldest_since.flatten().map(|since| since + batch.max_wait);
        let request = take_batch(operation, &mut batchable, batch.max_size, &mut failures);
        requests.extend(request.map(|request| OutgoingRequest { not_before, ..request }));
    }
    requests.sort_by_key(|request| request.members[0].row.action.id);
    (requests, failures)
}

/// Removes up to `max_size` actions from the front of `prepared` and returns their batch. Takes
/// fewer if they do not fit in one request. If the first cannot be rendered, moves it to `failures`.
fn take_batch(
    operation: &Operation,
    prepared: &mut Vec<PreparedAction>,
    max_size: usize,
    failures: &mut Failures,
) -> Option<OutgoingRequest> {
    let mut size = max_size.min(prepared.len());
    let planned = loop {
        let members = &prepared[..size];
        let fits = |planned: &PlannedRequest| {
            operation
                .budgets
                .iter()
                .all(|budget| planned.cost.get_units(budget.unit) <= budget.get_max_request_cost())
        };
        match build_batch_request(operation, members) {
            Ok(planned) if size == 1 || fits(&planned) => break planned,
            Err(error) if size == 1 => {
                failures.push((prepared.remove(0).row, error));
                return None;
            }
            _ => size /= 2,
        }
    };
    Some(OutgoingRequest { planned, members: prepared.drain(..size).collect(), not_before: None })
}

fn build_batch_request(
    operation: &Operation,
    members: &[PreparedAction],
) -> Result<PlannedRequest, BatchError> {
    let first_planned = &members[0].planned;
    let items = members.iter().map(|member| &member.planned.request);
    let request = catch_panic(|| operation.render_batch_request(items))??;
    let item_cost = operation.batch.as_ref().map_or(0, |batch| batch.item_cost);
    let cost = Cost {
        points: operation.write.cost + item_cost * members.len() as u64,
        bytes: request.body.len() as u64,
        records: members.len() as u64,
        amount: members.iter().map(|member| member.planned.cost.amount).sum(),
    };
    Ok(PlannedRequest { request, cost, ..first_planned.clone() })
}
