//! The handler for `/v1/outcomes`.

use axum::{Json, extract::Query};
use axum_extra::extract::WithRejection;

use super::{
    ApiQuery,
    wire::{FeedPage, FeedQuery},
};
use crate::{ApiError, middleware::auth::Caller};

/// Read the outcome feed
#[utoipa::path(get, path = "/v1/outcomes", tag = "actions", params(FeedQuery),
    responses((status = 200, description = "A page of the feed", body = FeedPage)))]
pub async fn list_outcomes(
    caller: Caller,
    WithRejection(Query(query), _): ApiQuery<FeedQuery>,
) -> Result<Json<FeedPage>, ApiError> {
    let after = query.after.unwrap_or(0);
    let entries =
        caller.as_admin().list_outcomes(after, query.limit.unwrap_or(100).clamp(1, 1000)).await?;
    Ok(Json(FeedPage::decode(entries, after).map_err(ApiError::internal)?))
}
