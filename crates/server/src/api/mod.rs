//! The API's routes, from which both the router and the OpenAPI document are built.

pub mod wire;

mod actions;
mod document;
mod health;
mod holds;
mod outcomes;
pub mod reconciliations;
mod review;
mod webhooks;

use axum::{
    Extension,
    extract::{Path, Query},
};
use axum_extra::extract::WithRejection;
use sluis_core::review::roles::{DECIDER_ROLES, Role, STAFF_ROLES};
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouter},
    routes,
};

pub use self::document::build_openapi_document;
use crate::{ApiError, AppState, middleware::auth::RequiredRoles};

type ApiPath<T> = WithRejection<Path<T>, ApiError>;
type ApiQuery<T> = WithRejection<Query<T>, ApiError>;

pub fn build_router() -> OpenApiRouter<AppState> {
    const ANY_ROLE: &[Role] = &[];
    const PRODUCER: &[Role] = &[Role::Producer];
    const TECHNICAL: &[Role] = &[Role::Technical];
    OpenApiRouter::default()
        .routes(require_roles(PRODUCER, routes!(actions::submit_offers)))
        .routes(require_roles(PRODUCER, routes!(actions::submit_records)))
        .routes(require_roles(ANY_ROLE, routes!(actions::list_actions)))
        .routes(require_roles(ANY_ROLE, routes!(actions::get_action)))
        .routes(require_roles(ANY_ROLE, routes!(outcomes::list_outcomes)))
        .routes(require_roles(&STAFF_ROLES, routes!(review::list_review_items)))
        .routes(require_roles(&STAFF_ROLES, routes!(review::get_review_item)))
        .routes(require_roles(&STAFF_ROLES, routes!(review::preview_correction)))
        .routes(require_roles(&DECIDER_ROLES, routes!(review::decide_item)))
        .routes(require_roles(&DECIDER_ROLES, routes!(review::decide_in_bulk)))
        .routes(require_roles(&STAFF_ROLES, routes!(holds::get_status)))
        .routes(require_roles(TECHNICAL, routes!(holds::pause_writes)))
        .routes(require_roles(TECHNICAL, routes!(holds::resume_writes)))
        .routes(require_roles(&STAFF_ROLES, routes!(reconciliations::list_runs)))
        .routes(require_roles(&STAFF_ROLES, routes!(reconciliations::get_run)))
        .routes(require_roles(&STAFF_ROLES, routes!(reconciliations::download_csv)))
        .routes(require_roles(&DECIDER_ROLES, routes!(reconciliations::start_run)))
        .routes(routes!(webhooks::handle_webhook))
        .routes(routes!(health::check_liveness))
        .routes(routes!(health::check_readiness))
        .routes(routes!(health::get_metrics))
        .routes(routes!(document::get_openapi_document))
}

/// Enforces and documents that a route needs a token with one of `roles`. An empty slice accepts
/// any valid token.
fn require_roles(
    roles: &'static [Role],
    (schemas, mut paths, handler): UtoipaMethodRouter<AppState>,
) -> UtoipaMethodRouter<AppState> {
    document::add_required_roles(&mut paths, roles);
    (schemas, paths, handler.route_layer(Extension(RequiredRoles(roles))))
}
