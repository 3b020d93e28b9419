//! The handler for `/v1/webhooks`. The signature is the only credential.

use std::time::UNIX_EPOCH;

use axum::{
    Json,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
};
use axum_extra::extract::WithRejection;
use sluis_core::value::time::Timestamp;

use super::{ApiPath, wire::Acknowledgement};
use crate::{ApiError, AppState, middleware::body::RequestBody};

/// Receive a source's signed webhook
#[utoipa::path(post, path = "/v1/webhooks/{endpoint}/{source}", tag = "sources",
    params(("endpoint" = String, Path), ("source" = String, Path)),
    request_body = serde_json::Value,
    responses((status = 200, description = "`stored` or `known`", body = Acknowledgement)))]
pub async fn handle_webhook(
    State(app): State<AppState>,
    WithRejection(Path((endpoint, name)), _): ApiPath<(String, String)>,
    headers: HeaderMap,
    RequestBody(body): RequestBody,
) -> Result<Json<Acknowledgement>, ApiError> {
    let active_config = app.runtime.get_active_config();
    let source = active_config.config.get_mapped_source(&format!("{endpoint}:{name}")).ok();
    let source_and_webhook = source.and_then(|source| Some((source, source.webhook.as_ref()?)));
    let (source, webhook) =
        source_and_webhook.ok_or(ApiError::not_found("there is no such webhook"))?;
    // Uses the local clock, so that an unauthenticated request causes no database query.
    let now = Timestamp::default() + UNIX_EPOCH.elapsed().unwrap_or_default();
    webhook.verifier.verify(&headers, &body, now).map_err(|reason| {
        tracing::warn!(source = source.name, why = reason.to_string(), "webhook rejected");
        ApiError::new(StatusCode::UNAUTHORIZED, reason)
    })?;
    let is_new = app.gateway.receive_webhook(&app.runtime, source, &headers, &body).await?;
    Ok(Json(Acknowledgement { outcome: if is_new { "stored" } else { "known" }.into() }))
}
