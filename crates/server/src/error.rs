//! The error of a handler, and conversions to it.

use axum::{
    Json,
    extract::rejection::{BytesRejection, PathRejection, QueryRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use sluis_core::review::roles::MissingRole;
use sluis_engine::admin::{
    AdminError,
    types::{IntakeError, StoreError},
};
use utoipa::ToSchema;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub error: String,
    /// The zero-based index of the array item that caused the error.
    pub index: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
    /// The zero-based index of the array item that caused the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
}

impl ApiError {
    pub fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn invalid(error: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }

    /// Logs `error`, and omits it from the response because it may contain stored data.
    pub fn internal(error: impl std::error::Error) -> Self {
        tracing::error!(%error, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal error; see the daemon's log")
    }

    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string(), index: None }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(ErrorBody { error: self.error, index: self.index }))
            .into_response()
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        if let StoreError::Corrupt(_) = error {
            return Self::internal(error);
        }
        tracing::error!(%error, "a request failed");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the database is unavailable; it is safe to try again",
        )
    }
}

impl From<IntakeError> for ApiError {
    fn from(error: IntakeError) -> Self {
        match error {
            IntakeError::Rejected { index, reason } => Self { index, ..Self::invalid(reason) },
            IntakeError::Store(error) => error.into(),
        }
    }
}

impl From<MissingRole> for ApiError {
    fn from(error: MissingRole) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }
}

impl From<AdminError> for ApiError {
    fn from(admin_error: AdminError) -> Self {
        match admin_error {
            AdminError::Store(error) => error.into(),
            AdminError::MissingRole(error) => error.into(),
            AdminError::UnknownName(error) => Self::not_found(error),
            AdminError::InvalidDecision(error) => Self::invalid(error),
            AdminError::UnknownOperation(_) | AdminError::UnknownRecoveryOperation(_) => {
                Self::new(StatusCode::CONFLICT, admin_error)
            }
            AdminError::Forbidden(reason) => Self::new(StatusCode::FORBIDDEN, reason),
            AdminError::NotFound(reason) => Self::not_found(reason),
            AdminError::Invalid(reason) => Self::invalid(reason),
            AdminError::Conflict(reason) => Self::new(StatusCode::CONFLICT, reason),
        }
    }
}

macro_rules! impl_from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self::new(rejection.status(), rejection.body_text())
            }
        }
    )*};
}
impl_from_rejections!(BytesRejection, PathRejection, QueryRejection);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sluis_engine::admin::types::DecodeError;

    use super::*;

    #[test]
    fn decode_error_is_500_without_stored_data() {
        let decode_error = DecodeError::UnknownName { name: "stored_value".into() };
        let error = ApiError::from(StoreError::Corrupt(decode_error));
        assert_eq!(error.status, 500);
        assert!(!error.error.contains("stored_value"));
    }

    #[test]
    fn database_timeout_is_503() {
        assert_eq!(ApiError::from(StoreError::Timeout(Duration::ZERO)).status, 503);
    }
}
