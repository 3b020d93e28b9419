//! Bearer token authentication and role checks for the API.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use sluis_config::Config;
use sluis_core::review::roles::{Principal, Role};
use sluis_engine::admin::{Admin, Gateway};

use crate::{ApiError, AppState};

/// A request extension with the roles that the route table requires for the route.
#[derive(Clone, Copy)]
pub struct RequiredRoles(pub &'static [Role]);

/// A client that sent a valid token with one of the route's required roles.
pub struct Caller {
    pub principal: Principal,
    gateway: Gateway,
    pub config: Arc<Config>,
}

impl FromRequestParts<AppState> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let unauthorized = |reason| ApiError::new(StatusCode::UNAUTHORIZED, reason);
        let (_, token) = (parts.headers.get(AUTHORIZATION))
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| {
                unauthorized(
                    "send `Authorization: Bearer TOKEN`; create a token with `sluis token create`",
                )
            })?;
        let token_info = app.gateway.find_token(token.trim()).await?;
        let principal = Principal::from(
            token_info.ok_or_else(|| unauthorized("this token is unknown or revoked"))?,
        );
        let RequiredRoles(roles) = parts
            .extensions
            .get()
            .expect("a route that extracts Caller must be wrapped in require_roles");
        if !roles.is_empty() {
            principal.require_any_role(roles)?;
        }
        Ok(Self::new(app, principal))
    }
}

impl Caller {
    pub fn new(app: &AppState, principal: Principal) -> Self {
        Self {
            principal,
            gateway: app.gateway.clone(),
            config: app.runtime.get_active_config().config.clone(),
        }
    }

    pub fn as_admin(&self) -> Admin<'_> {
        self.gateway.create_admin(&self.config, &self.principal)
    }
}
