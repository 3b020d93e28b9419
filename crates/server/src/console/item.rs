//! The page of one review item: its cause, evidence, available decisions and history.

use axum::extract::Path;
use axum_extra::extract::WithRejection;
use maud::{Html, html};
use sluis_core::{
    review::{DecisionKind, ItemId, ItemKind},
    value::{
        comparison::{flatten_fields, format_value},
        text::{capitalize, humanize},
    },
};
use sluis_engine::{
    admin::review::{DecisionOption, ReviewDetail},
    status::timeline::build_timeline,
};

use super::{
    PagePath,
    layout::{
        PageResult, Tab, format_field_name, render_comparison, render_deadline,
        render_hidden_input, render_state_badge, render_table,
    },
    session::SessionUser,
};
use crate::ApiError;

const MAX_DISPLAYED_FIELDS: usize = 300;

pub async fn show_item(user: SessionUser, WithRejection(Path(item), _): PagePath) -> PageResult {
    let id: ItemId = item.parse().map_err(ApiError::not_found)?;
    let detail = user.as_admin().get_review_detail(id).await?;
    let now = user.as_admin().get_current_time().await?;
    let action = detail.history.as_ref().map(|action_history| &action_history.action);
    let item = detail.item.as_ref();
    let key = action
        .map(|action| &action.business_key)
        .or(item.and_then(|item| item.business_key.as_ref()));
    let is_http_url = |link: &&String| link.starts_with("https://") || link.starts_with("http://");
    let content = html! {
        p.crumbs { a href="/console/review" { "Review" } " › " (key.unwrap_or(&detail.id)) }
        h1 { (detail.title) }
        p.lead {
            // The comparison table shows the differences more clearly than `note` does.
            @if id.kind == ItemKind::Action && detail.comparisons.iter().any(|row| !row.is_match) { "What the provider shows is not what was expected." }
            @else { (capitalize(detail.note.as_deref().unwrap_or_default())) }
        }
        div.columns {
            div {
                section.card { dl {
                    @if let Some(key) = key { dt { "Order" } dd { a href={ "/console/search?q=" (sluis_core::http::request::percent_encode(key)) } { (key) } } }
                    @if let Some(money) = &detail.money { dt { "Amount" } dd { strong { (money) } } }
                    @if let Some(item) = item { dt { "For" } dd { (capitalize(&item.owner)) ", due " (render_deadline(item.deadline, now)) } }
                    @if let Some(link) = detail.link.as_ref().filter(is_http_url) { dt { "Evidence" } dd { a href=(link) rel="noreferrer" { (link) } } }
                    @if let Some(action) = action {
                        dt { "Step" } dd { (action.operation) " " (render_state_badge(action.state)) }
                        @if let Some(id) = &action.target_id { dt { "At the provider" } dd { (id) } }
                        dt { "Key" } dd { code { (action.idempotency_key) } }
                        dt { "Payload hash" } dd { code { (action.payload_hash) } }
                    }
                } }
                @if !detail.comparisons.is_empty() { section.card { h2 { "Side by side" } (render_comparison(detail.side_labels, &detail.comparisons)) } }
                (render_payload(&detail))
                (render_history(&user, &detail))
            }
            div { (render_decision_options(&user, &detail)) }
        }
    };
    user.render_page(Tab::Review, &detail.title, content)
}

fn render_payload(detail: &ReviewDetail) -> Html {
    let fields = flatten_fields(&detail.payload);
    let rows = html! { @for (pointer, value) in fields.iter().take(MAX_DISPLAYED_FIELDS) { tr { th scope="row" { (format_field_name(pointer)) } td { (format_value(value)) } } } };
    html! {
        @if !detail.payload.is_null() {
            section.card {
                details open[detail.comparisons.is_empty()] { summary { h2 { "Submitted values" } } (render_table(&["Field", "Value"], rows)) }
                @if fields.len() > MAX_DISPLAYED_FIELDS { p.quiet { "And " (fields.len() - MAX_DISPLAYED_FIELDS) " more, which " code { "sluis review --json" } " shows." } }
            }
        }
    }
}

fn render_history(user: &SessionUser, detail: &ReviewDetail) -> Html {
    let entries = detail.history.as_ref().map(build_timeline).unwrap_or_default();
    let decisions = html! {
        @for decision in &detail.decisions {
            tr {
                td { (user.render_time(decision.at)) } td { (decision.author) } td { (humanize(&decision.kind)) }
                td { (decision.reason) " " span.quiet { (decision.comment.as_deref().unwrap_or_default()) } }
            }
        }
    };
    html! {
        @if !detail.decisions.is_empty() { section.card { h2 { "Decisions on this order" } (render_table(&["When", "Who", "What", "Why"], decisions)) } }
        @if !entries.is_empty() {
            section.card {
                h2 { "Timeline" }
                ol.timeline { @for entry in entries.iter().rev().filter(|entry| !entry.events.is_empty()).take(200) { li {
                    strong { (humanize(&entry.kind.to_string())) } " " span.quiet { (user.render_time(entry.at)) }
                    @for event in &entry.events { p.wire[event.is_http_message()] { (event.to_string()) } }
                } } }
            }
        }
    }
}

fn render_decision_options(user: &SessionUser, detail: &ReviewDetail) -> Html {
    let proposed =
        detail.options.first().map(|option| option.kind).filter(|_| detail.item.is_some());
    html! {
        @if !detail.options.is_empty() {
            section.card.ways {
                h2 { "What you can do" }
                @for DecisionOption { kind, denied_reason } in &detail.options {
                    details name="way" id=(kind) open[proposed == Some(*kind)] {
                        summary { (kind.get_label()) @if proposed == Some(*kind) { " " span.badge { "Proposed" } } }
                        p.quiet { (capitalize(kind.get_description())) "." }
                        @match denied_reason {
                            Some(reason) => p.notice.warn { (capitalize(reason)) "." },
                            None => (user.render_form(&format!("/console/items/{}", detail.id), render_decision_form(*kind, detail))),
                        }
                    }
                }
            }
        }
    }
}

fn render_decision_form(kind: DecisionKind, detail: &ReviewDetail) -> Html {
    html! {
        (render_hidden_input("way", Some(kind.into())))
        (render_hidden_input("stamp", detail.etag.as_deref()))
        @if kind == DecisionKind::Exists { label { "Its id at the provider" input name="target_id" required; } }
        @if kind == DecisionKind::Correct {
            label { "Field" select name="field" {
                option value="" { "None: recreate it from the current values" }
                @for (pointer, value) in flatten_fields(&detail.payload).iter().take(MAX_DISPLAYED_FIELDS) {
                    option value=(pointer) { (format_field_name(pointer)) ": " (sluis_core::value::text::truncate_text(&format_value(value), 40)) }
                }
            } }
            label { "New value" input name="value"; }
        }
        @if detail.needs_reversal && matches!(kind, DecisionKind::Correct | DecisionKind::Cancel) {
            label.check { input type="checkbox" name="reversed" required; "What the provider held has been credited or deleted" }
        }
        label { "Why" input name="why" required maxlength="500"; }
        button.primary { @if kind == DecisionKind::Correct { "Preview" } @else { (kind.get_label()) } }
    }
}
