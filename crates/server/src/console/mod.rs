//! The console's routes. Pages are rendered on the server, contain no JavaScript, and load no
//! external resources.

mod chart;
mod decide;
mod holds;
mod item;
mod layout;
mod overview;
mod queue;
mod reconciliations;
mod session;

use axum::{
    Router,
    extract::Path,
    http::header,
    middleware::map_response,
    response::Redirect,
    routing::{get, post},
};
use axum_extra::extract::WithRejection;

pub use self::session::build_sign_in_path;
use crate::{AppState, middleware::security_headers::add_security_headers};

type PagePath = WithRejection<Path<String>, layout::PageError>;

pub fn build_router() -> Router<AppState> {
    let serve_static = |content_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], text))
    };
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console", get(overview::show_overview))
        .route("/console/review", get(queue::show_queue))
        .route("/console/search", get(queue::show_search_results))
        .route("/console/bulk", post(decide::decide_in_bulk))
        .route("/console/items/{item}", get(item::show_item).post(decide::decide_item))
        .route(
            "/console/reconciliations",
            get(reconciliations::list_runs).post(reconciliations::start_run),
        )
        .route("/console/reconciliations/{id}", get(reconciliations::show_run))
        .route("/console/reconciliations/{id}/csv", get(reconciliations::download_csv))
        .route("/console/pause", post(holds::pause_writes))
        .route("/console/resume/{id}", get(holds::show_resume_form).post(holds::resume_hold))
        .route("/console/backfills/{id}", post(holds::update_backfill))
        .route("/console/sign-in", get(session::show_sign_in_form).post(session::sign_in))
        .route("/console/sign-in/{link}", get(session::sign_in_with_link))
        .route("/console/sign-out", post(session::sign_out))
        .route(
            "/console/style.css",
            serve_static("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route("/console/logo.svg", serve_static("image/svg+xml", include_str!("logo.svg")))
        .layer(map_response(add_security_headers))
}
