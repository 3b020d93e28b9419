//! The page layout, and the HTML components that pages share.

use axum::{
    http::StatusCode,
    response::{self, IntoResponse, Redirect, Response},
};
use maud::{DOCTYPE, Html, html};
use sluis_core::{
    action::state::State,
    value::{
        comparison::Comparison,
        text::{capitalize, humanize},
        time::{Timestamp, format_duration},
    },
};

use super::session::SessionUser;
use crate::ApiError;

pub type PageResult = Result<Response, PageError>;

/// The reason why a handler returns no page: a redirect to the sign-in page, or an error page.
pub enum PageError {
    SignInRequired,
    Api(ApiError),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Review,
    Reconciliations,
}

impl<E: Into<ApiError>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self::Api(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let Self::Api(ApiError { status, error, .. }) = self else {
            return Redirect::to("/console/sign-in").into_response();
        };
        // A bulk decision commits in several transactions, so a server error may follow a change.
        let title =
            if status.is_server_error() { "This did not finish" } else { "Nothing was changed" };
        let content = html! {
            h1 { (title) }
            p.notice.bad role="alert" { (capitalize(&error)) "." }
            p { a href="/console/review" { "To the review queue" } " · " a href="/console" { "To the overview" } }
        };
        render_standalone_page(status, title, content)
    }
}

fn render_document(title: &str, auto_refresh: bool, body: Html) -> response::Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if auto_refresh { meta http-equiv="refresh" content="2"; }
                title { (title) " · sluis" }
                link rel="stylesheet" href="/console/style.css";
                link rel="icon" href="/console/logo.svg";
            }
            body { (body) }
        }
    };
    response::Html(page.into_string())
}

fn render_brand() -> Html {
    html! { a.brand href="/console" { img src="/console/logo.svg" alt="" width="26" height="26"; "sluis" } }
}

pub fn render_standalone_page(status: StatusCode, title: &str, content: Html) -> Response {
    (
        status,
        render_document(
            title,
            false,
            html! { main.alone { (render_brand()) section.card { (content) } } },
        ),
    )
        .into_response()
}

impl SessionUser {
    pub fn render_page(&self, tab: Tab, title: &str, content: Html) -> PageResult {
        self.render_page_with_refresh(false, tab, title, content)
    }

    pub fn render_page_with_refresh(
        &self,
        auto_refresh: bool,
        tab: Tab,
        title: &str,
        content: Html,
    ) -> PageResult {
        let tabs = [
            (Tab::Overview, "/console", "Overview"),
            (Tab::Review, "/console/review", "Review"),
            (Tab::Reconciliations, "/console/reconciliations", "Reconciliations"),
        ];
        let roles: Vec<&str> = self.principal.roles.iter().map(Into::into).collect();
        let body = html! {
            a.skip href="#content" { "Skip to the content" }
            header {
                (render_brand())
                nav aria-label="Sections" {
                    @for (link_tab, path, name) in tabs { a href=(path) aria-current=[(link_tab == tab).then_some("page")] { (name) } }
                }
                form.search role="search" action="/console/search" {
                    input type="search" name="q" placeholder="Order, key or invoice id" aria-label="Search by order";
                }
                span.who title=(roles.join(", ")) { (self.principal.name) }
                (self.render_form("/console/sign-out", html! { button.plain { "Sign out" } }))
            }
            main #content { (content) }
        };
        Ok(render_document(title, auto_refresh, body).into_response())
    }

    /// Renders `timestamp` in the configured time zone.
    pub fn render_time(&self, timestamp: Timestamp) -> Html {
        html! { time datetime=(timestamp) title=(self.config.time_zone) { (self.config.time_zone.format_local_time(timestamp)) } }
    }
}

/// Formats `duration` in its largest unit only, and as at least one second.
pub fn format_duration_short(duration: std::time::Duration) -> String {
    let text = format_duration(duration.max(std::time::Duration::from_secs(1)));
    text.split(' ').next().unwrap_or_default().into()
}

pub fn render_deadline(deadline: Timestamp, now: Timestamp) -> Html {
    html! {
        @if deadline < now { span.badge.bad { (format_duration_short(now.duration_since(deadline))) " overdue" } }
        @else { "in " (format_duration_short(deadline.duration_since(now))) }
    }
}

pub fn render_badge(color_class: &str, name: &str) -> Html {
    html! { span class={ "badge " (color_class) } { (humanize(name)) } }
}

pub fn render_state_badge(state: State) -> Html {
    let color_class = match state {
        State::Verified => "good",
        State::NeedsReview => "warn",
        State::Failed | State::Rejected => "bad",
        _ => "",
    };
    render_badge(color_class, state.into())
}

pub fn render_table(headings: &[&str], rows: Html) -> Html {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

/// Formats `/lines/0/price` as "Lines › 0 › price". Numbers are unchanged, because a number may be
/// an object key instead of an index.
pub fn format_field_name(pointer: &str) -> String {
    let segments = pointer.trim_start_matches('/').replace('/', " › ");
    humanize(&segments.replace("~1", "/").replace("~0", "~"))
}

/// Like [`format_field_name`], but `pointer` may start with an index into a list of search results.
fn format_comparison_field(pointer: &str) -> String {
    match pointer.strip_prefix('/').and_then(|segment| segment.parse::<u8>().ok()) {
        Some(index @ ..10) => format!("Result {}", index + 1),
        _ => format_field_name(pointer.strip_prefix("/0/").unwrap_or(pointer)),
    }
}

pub fn render_comparison([expected_label, actual_label]: [&str; 2], rows: &[Comparison]) -> Html {
    let render_cell = |value: &Option<String>| html! { td { @if let Some(value) = value { (value) } @else { span.quiet { "nothing" } } } };
    let rows = html! {
        @for row in rows.iter().take(300) {
            tr.differs[!row.is_match] {
                th scope="row" { (format_comparison_field(&row.field)) }
                (render_cell(&row.expected)) (render_cell(&row.actual))
                td { @if !row.is_match { (render_badge("bad", "differs")) } }
            }
        }
    };
    render_table(&["Field", expected_label, actual_label, ""], rows)
}

pub fn render_hidden_input(name: &str, value: Option<&str>) -> Html {
    html! { @if let Some(value) = value { input type="hidden" name=(name) value=(value); } }
}
