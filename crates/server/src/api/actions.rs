//! The handlers for `/v1/actions` and `/v1/flows`.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use axum_extra::extract::WithRejection;
use sluis_core::{
    action::offer::Offer,
    sources::FlowPlan,
    value::{decimal, id::ActionId},
};
use sluis_engine::admin::types::{IntakeOutcome, LedgerRow, Receipt};
use tokio::time::{Instant, sleep, timeout};

use super::{
    ApiPath, ApiQuery,
    wire::{self, ActionQuery, ReceiptAction, Receipts, WaitQuery, convert_all},
};
use crate::{
    ApiError, AppState,
    middleware::{
        auth::Caller,
        body::{RequestBody, parse_json, strip_bom},
    },
};

const INVALID_ID_MESSAGE: &str =
    "`id` must be an integer; for a business key, use /v1/actions?business_key=…";
const MAX_ARRAY_LENGTH: usize = 10_000;
const MAX_WAIT: Duration = Duration::from_secs(300);
/// Polling is needed because another replica may process the action without notifying this one.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Submit one offer or an array of offers
#[utoipa::path(post, path = "/v1/actions", tag = "actions", params(WaitQuery),
    request_body = wire::Offers,
    responses(
        (status = 200, description = "No action is new", body = Receipts),
        (status = 201, description = "At least one action is new", body = Receipts),
        (status = 409, description = "At least one offer is a conflict", body = Receipts),
    ))]
pub async fn submit_offers(
    State(app): State<AppState>,
    caller: Caller,
    WithRejection(Query(query), _): ApiQuery<WaitQuery>,
    RequestBody(body): RequestBody,
) -> Result<Response, ApiError> {
    let wait = parse_wait(&query)?;
    let (offers, is_array) = parse_offers(&body)?;
    let plan = FlowPlan { offers, ..FlowPlan::default() };
    let receipts = insert_plan(&caller, &plan)
        .await
        .map_err(|error| ApiError { index: error.index.filter(|_| is_array), ..error })?;
    let mut bodies =
        build_receipt_bodies(&app, &caller, &receipts, wait, !is_array || !wait.is_zero()).await?;
    let body = if is_array { Receipts::Many(bodies) } else { Receipts::One(bodies.remove(0)) };
    Ok((select_status_code(&receipts), Json(body)).into_response())
}

/// Submit records to a flow
///
/// Maps the records with the flow `name`, and returns a receipt for each resulting action.
#[utoipa::path(post, path = "/v1/flows/{name}", tag = "actions",
    params(("name" = String, Path), WaitQuery), request_body = wire::Offers,
    responses(
        (status = 200, description = "No action is new", body = Vec<wire::Receipt>),
        (status = 201, description = "At least one action is new", body = Vec<wire::Receipt>),
        (status = 409, description = "At least one offer is a conflict", body = Vec<wire::Receipt>),
    ))]
pub async fn submit_records(
    State(app): State<AppState>,
    caller: Caller,
    WithRejection(Path(name), _): ApiPath<String>,
    WithRejection(Query(query), _): ApiQuery<WaitQuery>,
    RequestBody(body): RequestBody,
) -> Result<Response, ApiError> {
    let active_config = app.runtime.get_active_config();
    let flow = active_config.config.get_flow(&name).map_err(ApiError::not_found)?;
    let wait = parse_wait(&query)?;
    let (records, is_array) = parse_offers(&body)?;
    let mut plan = FlowPlan::default();
    let mut record_indexes = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let to_record_error =
            |reason| ApiError { index: is_array.then_some(index), ..ApiError::invalid(reason) };
        plan.extend(flow.plan_submitted_record(record).map_err(to_record_error)?);
        record_indexes.resize(plan.offers.len(), index);
        if record_indexes.len() > 10 * MAX_ARRAY_LENGTH {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "the request maps to more than the limit of {} actions",
                    10 * MAX_ARRAY_LENGTH
                ),
            ));
        }
    }
    let with_record_index = |error: ApiError| ApiError {
        index: error.index.filter(|_| is_array).map(|offer_index| record_indexes[offer_index]),
        ..error
    };
    let receipts = insert_plan(&caller, &plan).await.map_err(with_record_index)?;
    Ok((
        select_status_code(&receipts),
        Json(build_receipt_bodies(&app, &caller, &receipts, wait, true).await?),
    )
        .into_response())
}

async fn insert_plan(caller: &Caller, plan: &FlowPlan) -> Result<Vec<Receipt>, ApiError> {
    let mut intake =
        caller.as_admin().begin_intake(&format!("http, token {}", caller.principal.name)).await?;
    let receipts = intake.submit_offers(&Vec::from_iter(&plan.offers)).await?;
    intake.insert_notices(&plan.notices).await?;
    intake.commit().await?;
    Ok(receipts)
}

async fn build_receipt_bodies(
    app: &AppState,
    caller: &Caller,
    receipts: &[Receipt],
    wait: Duration,
    include_rows: bool,
) -> Result<Vec<wire::Receipt>, ApiError> {
    let ids: Vec<_> = receipts.iter().map(|receipt| receipt.id).collect();
    let actions: Vec<_> = match include_rows {
        true => wait_for_actions(app, caller, &ids, wait)
            .await?
            .into_iter()
            .map(|row| ReceiptAction::Full(Box::new(row.into())))
            .collect(),
        false => ids.into_iter().map(|id| ReceiptAction::Id { id: id.0 }).collect(),
    };
    Ok(receipts
        .iter()
        .zip(actions)
        .map(|(receipt, action)| wire::Receipt { outcome: receipt.outcome.into(), action })
        .collect())
}

/// Get one action
#[utoipa::path(get, path = "/v1/actions/{id}", tag = "actions",
    params(("id" = i64, Path), WaitQuery),
    responses((status = 200, description = "The action", body = wire::Action)))]
pub async fn get_action(
    State(app): State<AppState>,
    caller: Caller,
    WithRejection(Path(id), _): ApiPath<String>,
    WithRejection(Query(query), _): ApiQuery<WaitQuery>,
) -> Result<Json<wire::Action>, ApiError> {
    let id = id.parse().map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, INVALID_ID_MESSAGE))?;
    let row = wait_for_actions(&app, &caller, &[ActionId(id)], parse_wait(&query)?).await?.pop();
    row.map(|row| Json(row.into()))
        .ok_or_else(|| ApiError::not_found("there is no action with this id"))
}

/// List the actions of a business key
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(ActionQuery),
    responses((status = 200, description = "The actions", body = Vec<wire::Action>)))]
pub async fn list_actions(
    caller: Caller,
    WithRejection(Query(query), _): ApiQuery<ActionQuery>,
) -> Result<Json<Vec<wire::Action>>, ApiError> {
    let ActionQuery { business_key, operation } = query;
    if business_key.contains('\0') || operation.as_ref().is_some_and(|name| name.contains('\0')) {
        return Ok(Json(Vec::new()));
    }
    let rows =
        caller.as_admin().list_ledger_rows_by_key(&business_key, operation.as_deref()).await?;
    Ok(Json(convert_all(rows)))
}

/// Returns the offers in `body`, and whether `body` is a JSON array.
fn parse_offers(body: &[u8]) -> Result<(Vec<Offer>, bool), ApiError> {
    let is_array = strip_bom(body).trim_ascii_start().starts_with(b"[");
    let offers: Vec<wire::Offer> =
        if is_array { parse_json(body)? } else { vec![parse_json(body)?] };
    if offers.len() > MAX_ARRAY_LENGTH {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the array exceeds the limit of {MAX_ARRAY_LENGTH} items"),
        ));
    }
    Ok((offers.into_iter().map(Offer::from).collect(), is_array))
}

fn select_status_code(receipts: &[Receipt]) -> StatusCode {
    let has_outcome = |outcome| receipts.iter().any(|receipt| receipt.outcome == outcome);
    match (has_outcome(IntakeOutcome::Conflict), has_outcome(IntakeOutcome::Created)) {
        (true, _) => StatusCode::CONFLICT,
        (_, true) => StatusCode::CREATED,
        _ => StatusCode::OK,
    }
}

/// Returns the ledger rows of `ids` once every action is resolved or needs attention, or their
/// current rows when `wait` has elapsed or the daemon is stopping.
async fn wait_for_actions(
    app: &AppState,
    caller: &Caller,
    ids: &[ActionId],
    wait: Duration,
) -> Result<Vec<LedgerRow>, ApiError> {
    let deadline = Instant::now() + wait;
    let mut progress = app.runtime.progress.subscribe();
    loop {
        let query_started_at = Instant::now();
        let rows = caller.as_admin().get_ledger_rows(ids).await?;
        let is_finished =
            rows.iter().all(|row| row.state.is_resolved() || row.state.needs_attention());
        if is_finished || Instant::now() >= deadline || app.runtime.shutdown.is_cancelled() {
            return Ok(rows);
        }
        // A busy daemon signals progress after every round. This delay limits each waiting request
        // to 20% of one database connection.
        sleep(query_started_at.elapsed() * 4).await;
        _ = timeout(POLL_INTERVAL.min(deadline - Instant::now()), progress.changed()).await;
    }
}

fn parse_wait(query: &WaitQuery) -> Result<Duration, ApiError> {
    let wait = match query.wait.as_deref() {
        None => Some(Duration::ZERO),
        Some(seconds) if decimal::is_digits(seconds) => {
            seconds.parse().ok().map(Duration::from_secs)
        }
        Some(text) => humantime::parse_duration(text).ok(),
    };
    let invalid_wait = || {
        ApiError::new(
            StatusCode::BAD_REQUEST,
            "`wait` must be a duration of at most 5m, such as 10s",
        )
    };
    wait.filter(|wait| *wait <= MAX_WAIT).ok_or_else(invalid_wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wait_is_seconds_or_duration_up_to_maximum() {
        let parse_seconds = |text: &str| {
            parse_wait(&WaitQuery { wait: Some(text.into()) }).ok().map(|wait| wait.as_secs())
        };
        assert_eq!(["10", "5m", "301", "-1"].map(parse_seconds), [Some(10), Some(300), None, None]);
    }
}
