//! The handlers for `/v1/reconciliations`.

use axum::{
    Json,
    extract::{Path, Query},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use axum_extra::extract::WithRejection;
use sluis_engine::admin::types::ReconciliationRun;

use super::{
    ApiPath, ApiQuery,
    wire::{self, RunListQuery, StartRunRequest, convert_all},
};
use crate::{
    ApiError,
    middleware::{auth::Caller, body::JsonBody},
};

/// List the latest runs
#[utoipa::path(get, path = "/v1/reconciliations", tag = "reconciliations", params(RunListQuery),
    responses((status = 200, description = "Up to 50 runs", body = Vec<wire::ReconciliationRun>)))]
pub async fn list_runs(
    caller: Caller,
    WithRejection(Query(query), _): ApiQuery<RunListQuery>,
) -> Result<Json<Vec<wire::ReconciliationRun>>, ApiError> {
    Ok(Json(convert_all(caller.as_admin().list_reconciliation_runs(query.before, 50).await?)))
}

/// Start a run
#[utoipa::path(post, path = "/v1/reconciliations", tag = "reconciliations",
    request_body = StartRunRequest,
    responses((status = 202, description = "The new run", body = wire::ReconciliationRun)))]
pub async fn start_run(
    caller: Caller,
    JsonBody(request): JsonBody<StartRunRequest>,
) -> Result<(StatusCode, Json<wire::ReconciliationRun>), ApiError> {
    let StartRunRequest { name, month, from, to, time_zone } = request;
    let zone = time_zone.map(|name| name.parse()).transpose().map_err(ApiError::invalid)?;
    let id = caller
        .as_admin()
        .start_reconciliation(&name, [&month, &from, &to].map(Option::as_deref), zone.as_ref())
        .await?;
    let run = caller.as_admin().get_reconciliation_run(id).await?;
    Ok((StatusCode::ACCEPTED, Json(run.into())))
}

/// Get a run and its findings
#[utoipa::path(get, path = "/v1/reconciliations/{id}", tag = "reconciliations",
    params(("id" = i64, Path)),
    responses((status = 200, description = "The run", body = wire::RunDetail)))]
pub async fn get_run(
    caller: Caller,
    WithRejection(Path(id), _): ApiPath<String>,
) -> Result<Json<wire::RunDetail>, ApiError> {
    Ok(Json(caller.as_admin().get_run_detail(load_run(&caller, &id).await?).await?.into()))
}

/// Download a run as CSV
#[utoipa::path(get, path = "/v1/reconciliations/{id}/csv", tag = "reconciliations",
    params(("id" = i64, Path)),
    responses((status = 200, description = "The run", body = String, content_type = "text/csv")))]
pub async fn download_csv(
    caller: Caller,
    WithRejection(Path(id), _): ApiPath<String>,
) -> Result<Response, ApiError> {
    build_csv_response(&caller, &id).await
}

pub async fn load_run(caller: &Caller, id: &str) -> Result<ReconciliationRun, ApiError> {
    let id = id.parse().map_err(|_| ApiError::not_found("there is no such run"))?;
    caller.as_admin().get_reconciliation_run(id).await.map_err(Into::into)
}

pub async fn build_csv_response(caller: &Caller, id: &str) -> Result<Response, ApiError> {
    let run = load_run(caller, id).await?;
    let disposition = format!("attachment; filename=\"reconciliation-{}.csv\"", run.id);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    Ok((headers, caller.as_admin().export_run_csv(&run).await?).into_response())
}
