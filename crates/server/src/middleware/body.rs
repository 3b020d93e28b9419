//! Extractors for request bodies, which enforce a size limit and a timeout.

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde::de::DeserializeOwned;
use serde_json::error::Category;
use tokio::time::timeout;

use crate::{ApiError, AppState};

pub const MAX_BODY_BYTES: usize = 16 << 20;

/// A request body that was read completely within `client_timeout` and `MAX_BODY_BYTES`.
pub struct RequestBody(pub Bytes);

impl FromRequest<AppState> for RequestBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, ApiError> {
        let content_length = request
            .headers()
            .get("content-length")
            .and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
        if content_length > Some(MAX_BODY_BYTES) {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the request body exceeds the limit of {} MiB", MAX_BODY_BYTES >> 20),
            ));
        }
        let to_timeout_error =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timed out reading the request body");
        Ok(Self(
            timeout(app.client_timeout, Bytes::from_request(request, app))
                .await
                .map_err(to_timeout_error)??,
        ))
    }
}

/// A `RequestBody` parsed as JSON regardless of `Content-Type`, because `curl -d` sends a form
/// content type.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<AppState> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, ApiError> {
        parse_json(&RequestBody::from_request(request, app).await?.0).map(Self)
    }
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(strip_bom(body)).map_err(|error| match error.classify() {
        Category::Data => ApiError::invalid(error),
        _ => ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")),
    })
}

pub fn strip_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_mark_is_ignored() {
        assert_eq!(parse_json::<u32>("\u{feff}7".as_bytes()).unwrap(), 7);
    }

    #[test]
    fn syntax_error_is_400_and_type_error_is_422() {
        assert_eq!(parse_json::<u32>(b"x").unwrap_err().status, 400);
        assert_eq!(parse_json::<u32>(b"true").unwrap_err().status, 422);
    }
}
