//! The handlers for decision forms. A correction and a bulk decision show a preview first.

use axum::extract::Path;
use axum_extra::extract::WithRejection;
use maud::{Html, html};
use sluis_core::{
    review::{DecisionKind, DecisionRequest, format_cause_title},
    value::text::capitalize,
};
use sluis_engine::admin::review::BulkResult;

use super::{
    PagePath,
    layout::{PageError, PageResult, Tab, render_comparison, render_hidden_input},
    queue::{parse_filter, render_filter_fields},
    session::{FormFields, SubmittedForm},
};
use crate::ApiError;

fn parse_decision(fields: &FormFields) -> Result<DecisionRequest, PageError> {
    let kind: DecisionKind = fields
        .get("way")
        .and_then(|value| value.parse().ok())
        .ok_or(ApiError::invalid("choose a decision"))?;
    if fields.get("value").is_some() && fields.get("field").is_none() {
        return Err(ApiError::invalid("choose the field that gets this value").into());
    }
    Ok(DecisionRequest {
        etag: fields.get_owned("stamp"),
        target_id: fields.get_owned("target_id"),
        set: fields
            .get_owned("field")
            .map(|pointer| (pointer, fields.get("value").unwrap_or_default().into()))
            .into_iter()
            .collect(),
        reversed: fields.get("reversed").is_some(),
        ..DecisionRequest::new(kind, fields.get("why").unwrap_or_default())
    })
}

/// Renders the submitted values of `names` as hidden inputs, for a confirmation form.
fn render_submitted_fields(fields: &FormFields, names: &[&str]) -> Html {
    html! { @for name in names { (render_hidden_input(name, fields.get(name))) } }
}

pub async fn decide_item(
    WithRejection(Path(item), _): PagePath,
    SubmittedForm(user, fields): SubmittedForm,
) -> PageResult {
    let id = item.parse().map_err(ApiError::not_found)?;
    let decision = parse_decision(&fields)?;
    let path = format!("/console/items/{id}");
    if decision.kind == DecisionKind::Correct && fields.get("confirmed").is_none() {
        let preview = user.as_admin().preview_correction(id, &decision).await?;
        let confirmation_form = html! {
            (render_submitted_fields(&fields, &["way", "why", "stamp", "field", "value", "reversed"]))
            div.buttons { button.primary name="confirmed" value="yes" { "Enter this correction" } a.button href=(path) { "Back" } }
        };
        let content = html! {
            h1 { "Check the correction" }
            p.lead { "Nothing is sent until it has been released." @if let Some(money) = &preview.money { " Its amount is " (money) "." } }
            section.card {
                @if preview.changes.is_empty() { p { "The values stay the same." } } @else { (render_comparison(["Now", "Corrected"], &preview.changes)) }
                h2 { "The request" } pre { (preview.request) }
                (user.render_form(&path, confirmation_form))
            }
        };
        return user.render_page(Tab::Review, "Check the correction", content);
    }
    let outcome = user.as_admin().decide_item(id, &decision).await?;
    let content = html! {
        h1 { "Recorded" }
        p.notice.good role="status" { (decision.kind.get_label()) ": " (outcome) "." }
        div.buttons { a.button.primary href="/console/review" autofocus { "Back to the queue" } }
    };
    user.render_page(Tab::Review, "Recorded", content)
}

pub async fn decide_in_bulk(SubmittedForm(user, fields): SubmittedForm) -> PageResult {
    let filter = parse_filter(&fields);
    let decision = parse_decision(&fields)?;
    let is_confirmed = filter.as_of.is_some();
    let BulkResult { count, amounts, skipped, as_of } =
        user.as_admin().decide_in_bulk(&filter, &decision, is_confirmed).await?;
    let confirmation_form = html! {
        (render_filter_fields(&filter)) (render_submitted_fields(&fields, &["way", "why"])) (render_hidden_input("as_of", Some(&as_of.to_rfc3339())))
        button.primary { (decision.kind.get_label()) ": all " (count) }
    };
    let heading = if is_confirmed { "Recorded" } else { "Check this decision" };
    let content = html! {
        h1 { (heading) }
        p.lead { (format_cause_title(filter.cause.as_deref().unwrap_or_default())) ". " (decision.kind.get_label()) ": " (decision.kind.get_description()) "." }
        section.card {
            dl {
                dt { "Items" } dd { strong { (count) } }
                @for money in &amounts { dt { "Amount" } dd { strong { (money) } } }
                @for (reason, count) in &skipped { dt { (count) " skipped" } dd { (capitalize(reason)) "." } }
            }
            div.buttons {
                @if !is_confirmed && count > 0 { (user.render_form("/console/bulk", confirmation_form)) }
                a.button href="/console/review" { "Back to the queue" }
            }
        }
    };
    user.render_page(Tab::Review, heading, content)
}
