//! The handlers for `/healthz`, `/readyz` and `/metrics`.

use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};

use crate::{ApiError, AppState, metrics};

/// Check that the process is running
#[utoipa::path(get, path = "/healthz", tag = "system",
    responses((status = 200, description = "The process is running", body = String)))]
pub async fn check_liveness() -> &'static str {
    "ok\n"
}

/// Check that the daemon can commit and is not stopping
#[utoipa::path(get, path = "/readyz", tag = "system", responses(
    (status = 200, description = "The daemon is ready", body = String),
    (status = 503, description = "The daemon is not ready", body = String),
))]
pub async fn check_readiness(State(app): State<AppState>) -> (StatusCode, &'static str) {
    match app.runtime.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

/// Get the Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "system", responses(
    (status = 200, description = "The totals of all replicas", body = String,
        content_type = "application/openmetrics-text"),
))]
pub async fn get_metrics(State(app): State<AppState>) -> Result<impl IntoResponse, ApiError> {
    let text = metrics::render_metrics(&app).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
