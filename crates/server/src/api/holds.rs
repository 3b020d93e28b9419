//! The handlers for `/v1/status`, `/v1/pause` and `/v1/resume`.

use axum::Json;
use sluis_core::limits::hold::HoldScope;

use super::wire::{self, ScopeRequest, convert_all};
use crate::{
    ApiError,
    middleware::{auth::Caller, body::JsonBody},
};

/// Get the system status
#[utoipa::path(get, path = "/v1/status", tag = "holds",
    responses((status = 200, description = "The status", body = wire::Status)))]
pub async fn get_status(caller: Caller) -> Result<Json<wire::Status>, ApiError> {
    Ok(Json(caller.as_admin().get_status().await?.into()))
}

/// Pause writes
#[utoipa::path(post, path = "/v1/pause", tag = "holds", request_body = ScopeRequest,
    responses((status = 200, description = "The active holds", body = Vec<wire::Hold>)))]
pub async fn pause_writes(
    caller: Caller,
    JsonBody(request): JsonBody<ScopeRequest>,
) -> Result<Json<Vec<wire::Hold>>, ApiError> {
    let reason = request.why.as_deref().unwrap_or("paused by the API");
    caller.as_admin().pause_scope(resolve_scope(&caller, &request)?, reason).await?;
    Ok(Json(convert_all(caller.as_admin().list_active_holds().await?)))
}

/// Resume held writes in stages
#[utoipa::path(post, path = "/v1/resume", tag = "holds", request_body = ScopeRequest,
    responses((status = 200, description = "The active holds", body = Vec<wire::Hold>)))]
pub async fn resume_writes(
    caller: Caller,
    JsonBody(request): JsonBody<ScopeRequest>,
) -> Result<Json<Vec<wire::Hold>>, ApiError> {
    let scope = resolve_scope(&caller, &request)?;
    caller.as_admin().resume_matching_holds(|hold| scope.contains(&hold.scope)).await?;
    Ok(Json(convert_all(caller.as_admin().list_active_holds().await?)))
}

fn resolve_scope(caller: &Caller, request: &ScopeRequest) -> Result<HoldScope, ApiError> {
    let ScopeRequest { endpoint, operation, pool, .. } = request;
    (caller.config)
        .resolve_scope(endpoint.as_deref(), operation.as_deref(), pool.map(|pool| pool.0))
        .map_err(ApiError::invalid)
}
