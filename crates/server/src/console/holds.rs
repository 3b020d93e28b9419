//! The cards and handlers that pause and resume writes and backfills.

use axum::{
    extract::Path,
    response::{IntoResponse, Redirect},
};
use axum_extra::extract::WithRejection;
use maud::{Html, html};
use sluis_core::{
    limits::hold::{Hold, HoldCause, HoldScope},
    review::roles::Role,
    value::{
        pool::Pool,
        text::{capitalize, humanize},
    },
};
use sluis_engine::{
    admin::types::RunState,
    sources::get_percent_listed,
    status::{Status, list_readiness_checks},
};

use super::{
    PagePath,
    layout::{PageError, PageResult, Tab, format_duration_short, render_badge},
    session::{SessionUser, SubmittedForm},
};
use crate::ApiError;

fn can_manage_holds(user: &SessionUser) -> bool {
    user.principal.require_any_role(&[Role::Technical]).is_ok()
}

pub fn render_holds_card(user: &SessionUser, status: &Status) -> Html {
    let pause_form = html! {
        label { "Reconciliation" select name="scope" {
            option value="" { "Everything" }
            option value="pool backfill" { "Only backfill" }
            @for endpoint in &user.config.endpoints { option value={ "endpoint " (endpoint.name) } { "Endpoint " (endpoint.name) } }
            @for operation in &user.config.operations { option value={ "operation " (operation.name) } { "Operation " (operation.name) } }
        } }
        label { "Why" input name="why" required maxlength="500"; }
        button.danger { "Pause writes" }
    };
    html! {
        section.card {
            h2 { "Holds" }
            @if status.holds.is_empty() { p.quiet { "Nothing is held." } }
            ul.list { @for hold in &status.holds { li {
                div {
                    strong { (capitalize(&hold.scope.to_string())) } " " (render_badge(if hold.is_resuming() { "warn" } else { "bad" }, hold.cause.into()))
                    p { (capitalize(&hold.hold_reason)) }
                    p.quiet {
                        "By " (hold.author) ", for " (format_duration_short(status.now.duration_since(hold.placed_at))) ". "
                        @if hold.is_resuming() { "Resuming: stage " (hold.stage) ", " (hold.members.len()) " of " (hold.get_stage_size()) " sent." }
                        @else if hold.cause == HoldCause::Restored { "Only " code { "sluis adopt" } " can resume this." }
                        @else if let Some(resume_at) = hold.resume_at { "It resumes automatically in " (format_duration_short(resume_at.duration_since(status.now))) "." }
                    }
                }
                @if can_manage_holds(user) && !hold.is_resuming() && hold.cause != HoldCause::Restored {
                    a.button href={ "/console/resume/" (hold.id) } { "Resume…" }
                }
            } } }
            @if can_manage_holds(user) { details #pause { summary { "Pause writes" } (user.render_form("/console/pause", pause_form)) } }
        }
    }
}

pub fn render_backfills_card(user: &SessionUser, status: &Status) -> Html {
    html! {
        @if !status.backfills.is_empty() {
            section.card {
                h2 { "Backfills" }
                ul.list { @for run in &status.backfills { li { div {
                    strong { (run.source) } " " (render_badge(if run.state == RunState::Incomplete { "bad" } else { "" }, run.state.into()))
                    progress max="100" value=(get_percent_listed(run)) aria-label="Listed" {}
                    p.quiet { (run.record_count) " records, from " (user.render_time(run.since)) ". " (run.error.as_deref().unwrap_or_default()) }
                    @if can_manage_holds(user) {
                        (user.render_form(&format!("/console/backfills/{}", run.id), html! { div.buttons {
                            @match run.state {
                                RunState::Running => button name="state" value="paused" { "Pause" },
                                RunState::Complete => {},
                                _ => button name="state" value="running" { "Resume" },
                            }
                            button name="state" value="cancelled" { "Cancel" }
                        } }))
                    }
                } } } }
            }
        }
    }
}

pub async fn pause_writes(SubmittedForm(user, fields): SubmittedForm) -> PageResult {
    let scope = match fields.get("scope").map(|value| value.split_once(' ').unwrap_or_default()) {
        None => Ok(HoldScope::Everything),
        Some(("endpoint", name)) => user.config.resolve_scope(Some(name), None, None),
        Some(("pool", "backfill")) => Ok(HoldScope::Pool(Pool::Backfill)),
        Some((_, name)) => user.config.resolve_scope(None, Some(name), None),
    };
    user.as_admin()
        .pause_scope(scope.map_err(ApiError::invalid)?, fields.get("why").unwrap_or_default())
        .await?;
    Ok(Redirect::to("/console").into_response())
}

pub async fn show_resume_form(
    user: SessionUser,
    WithRejection(Path(id), _): PagePath,
) -> PageResult {
    user.as_admin().require_role(&[Role::Technical])?;
    let id = parse_id(&id)?;
    let status = user.as_admin().get_status().await?;
    let hold: &Hold = status
        .holds
        .iter()
        .find(|hold| hold.id == id)
        .ok_or(ApiError::not_found("that hold no longer exists"))?;
    let content = html! {
        h1 { "Resume " (hold.scope) }
        p.lead { (humanize(hold.cause.into())) ": " (hold.hold_reason) }
        section.card {
            h2 { "Before you resume" }
            dl { @for [subject, description] in list_readiness_checks(&status) { dt { (capitalize(&subject)) } dd { (description) } } }
            p { "Ten actions go first, then a hundred, then all. Each stage is checked and reconciled before the next." }
            (user.render_form(&format!("/console/resume/{id}"), html! { button.primary { "Resume in stages" } }))
        }
    };
    user.render_page(Tab::Overview, "Resume", content)
}

pub async fn resume_hold(
    WithRejection(Path(id), _): PagePath,
    SubmittedForm(user, _): SubmittedForm,
) -> PageResult {
    let id = parse_id(&id)?;
    user.as_admin().resume_matching_holds(|hold| hold.id == id).await?;
    Ok(Redirect::to("/console").into_response())
}

pub async fn update_backfill(
    WithRejection(Path(id), _): PagePath,
    SubmittedForm(user, fields): SubmittedForm,
) -> PageResult {
    let state =
        fields.get("state").and_then(|value| value.parse().ok()).unwrap_or(RunState::Complete);
    user.as_admin().set_backfill_state(parse_id(&id)?, state).await?;
    Ok(Redirect::to("/console").into_response())
}

fn parse_id(id: &str) -> Result<i64, PageError> {
    Ok(id.parse().map_err(ApiError::not_found)?)
}
