//! The handlers for `/v1/review`.

use axum::{
    Json,
    extract::{Path, Query},
};
use axum_extra::extract::WithRejection;
use sluis_core::review::ItemFilter;

use super::{
    ApiPath, ApiQuery,
    wire::{
        Acknowledgement, BulkDecisionRequest, BulkResult, CorrectionPreview, DecisionRequest,
        ReviewDetail, ReviewQuery, ReviewQueue,
    },
};
use crate::{
    ApiError,
    middleware::{auth::Caller, body::JsonBody},
};

/// List the review queue
#[utoipa::path(get, path = "/v1/review", tag = "review", params(ReviewQuery),
    responses((status = 200, description = "A page of the queue", body = ReviewQueue)))]
pub async fn list_review_items(
    caller: Caller,
    WithRejection(Query(query), _): ApiQuery<ReviewQuery>,
) -> Result<Json<ReviewQueue>, ApiError> {
    let ReviewQuery { owner, cause, operation, business_key, offset, limit } = query;
    let filter = ItemFilter { owner, cause, operation, business_key, as_of: None };
    let (offset, limit) = (offset.unwrap_or(0), limit.unwrap_or(100).clamp(1, 1000));
    Ok(Json(caller.as_admin().list_review_queue(&filter, offset, limit).await?.into()))
}

/// Get a review item and its available decisions
#[utoipa::path(get, path = "/v1/review/{item}", tag = "review",
    params(("item" = String, Path, example = "action-12")),
    responses((status = 200, description = "The item", body = ReviewDetail)))]
pub async fn get_review_item(
    caller: Caller,
    WithRejection(Path(item), _): ApiPath<String>,
) -> Result<Json<ReviewDetail>, ApiError> {
    let id = item.parse().map_err(ApiError::not_found)?;
    Ok(Json(caller.as_admin().get_review_detail(id).await?.into()))
}

/// Preview a corrected request
#[utoipa::path(post, path = "/v1/review/{item}/preview", tag = "review",
    params(("item" = String, Path, example = "action-12")), request_body = DecisionRequest,
    responses((status = 200, description = "The preview", body = CorrectionPreview)))]
pub async fn preview_correction(
    caller: Caller,
    WithRejection(Path(item), _): ApiPath<String>,
    JsonBody(request): JsonBody<DecisionRequest>,
) -> Result<Json<CorrectionPreview>, ApiError> {
    let id = item.parse().map_err(ApiError::not_found)?;
    Ok(Json(caller.as_admin().preview_correction(id, &request.into()).await?.into()))
}

/// Apply a decision to a review item
#[utoipa::path(post, path = "/v1/review/{item}", tag = "review",
    params(("item" = String, Path, example = "action-12")), request_body = DecisionRequest,
    responses((status = 200, description = "The decision is applied", body = Acknowledgement)))]
pub async fn decide_item(
    caller: Caller,
    WithRejection(Path(item), _): ApiPath<String>,
    JsonBody(request): JsonBody<DecisionRequest>,
) -> Result<Json<Acknowledgement>, ApiError> {
    let id = item.parse().map_err(ApiError::not_found)?;
    let outcome = caller.as_admin().decide_item(id, &request.into()).await?;
    Ok(Json(Acknowledgement { outcome }))
}

/// Preview or apply a bulk decision for one cause
///
/// Applies the decision only if `select.as_of` is set, to the value that a preview returned.
/// Otherwise returns that preview.
#[utoipa::path(post, path = "/v1/review", tag = "review", request_body = BulkDecisionRequest,
    responses((status = 200, description = "The result or its preview", body = BulkResult)))]
pub async fn decide_in_bulk(
    caller: Caller,
    JsonBody(request): JsonBody<BulkDecisionRequest>,
) -> Result<Json<BulkResult>, ApiError> {
    let (filter, decision) = (ItemFilter::from(request.select), request.ruling.into());
    let is_confirmed = filter.as_of.is_some();
    Ok(Json(caller.as_admin().decide_in_bulk(&filter, &decision, is_confirmed).await?.into()))
}
