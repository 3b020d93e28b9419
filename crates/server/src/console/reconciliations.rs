//! The list of reconciliation runs, and the report page of one run.

use axum::{
    extract::Path,
    response::{IntoResponse, Redirect},
};
use axum_extra::extract::WithRejection;
use maud::{Html, html};
use sluis_core::{
    http::request::percent_encode,
    reconcile::{Finding, FindingStatus, Report},
    review::roles::DECIDER_ROLES,
    value::text::{capitalize, humanize},
};
use sluis_engine::{admin::types::RunStatus, reconcile::describe_run_status};

use super::{
    PagePath,
    layout::{PageResult, Tab, render_badge, render_table},
    session::{FormFields, SessionUser, SubmittedForm},
};
use crate::api::reconciliations::{build_csv_response, load_run};

const RUN_PAGE_SIZE: usize = 50;
const MAX_DISPLAYED_FINDINGS: i64 = 100;

pub fn render_run_status_badge(state: RunStatus) -> Html {
    let color_class = match state {
        RunStatus::Running => "",
        RunStatus::Closes => "good",
        RunStatus::DoesNotClose | RunStatus::Incomplete => "bad",
    };
    render_badge(color_class, state.into())
}

pub async fn list_runs(user: SessionUser, fields: FormFields) -> PageResult {
    let runs = user
        .as_admin()
        .list_reconciliation_runs(
            fields.get("before").and_then(|value| value.parse().ok()),
            RUN_PAGE_SIZE as i64,
        )
        .await?;
    let rows = html! {
        @for run in &runs {
            tr {
                td { a href={ "/console/reconciliations/" (run.id) } { (capitalize(&run.name)) " " (run.id) } }
                td { (run.format_period()) } td { (humanize(run.trigger.into())) } td { (render_run_status_badge(run.state)) }
            }
        }
    };
    let form_content = html! {
        label { "Reconciliation" select name="name" { @for reconciliation in &user.config.reconciliations { option { (reconciliation.name) } } } }
        label { "Month" input type="month" name="month" placeholder="2026-11"; }
        label { "Or start date" input type="date" name="from"; }
        label { "End date (exclusive)" input type="date" name="to"; }
        button.primary { "Reconcile" }
    };
    let content = html! {
        h1 { "Reconciliations" }
        p.lead { "Each run compares the records at the source, the actions in the ledger and the objects at the target." }
        div.columns {
            section.card {
                @if runs.is_empty() { p.quiet { "None yet." } } @else { (render_table(&["Run", "Window", "Trigger", "Result"], rows)) }
                @if let Some(last) = runs.get(RUN_PAGE_SIZE - 1) { a.button href={ "?before=" (last.id) } { "Older" } }
            }
            @if !user.config.reconciliations.is_empty() && user.principal.require_any_role(&DECIDER_ROLES).is_ok() {
                div { section.card { h2 { "Reconcile a period" } (user.render_form("/console/reconciliations", form_content)) } }
            }
        }
    };
    user.render_page(Tab::Reconciliations, "Reconciliations", content)
}

pub async fn start_run(SubmittedForm(user, fields): SubmittedForm) -> PageResult {
    let period = ["month", "from", "to"].map(|name| fields.get(name));
    let id = user
        .as_admin()
        .start_reconciliation(fields.get("name").unwrap_or_default(), period, None)
        .await?;
    Ok(Redirect::to(&format!("/console/reconciliations/{id}")).into_response())
}

pub async fn download_csv(user: SessionUser, WithRejection(Path(id), _): PagePath) -> PageResult {
    Ok(build_csv_response(&user, &id).await?)
}

pub async fn show_run(user: SessionUser, WithRejection(Path(id), _): PagePath) -> PageResult {
    let run = load_run(&user, &id).await?;
    let findings = user.as_admin().list_first_findings(run.id, MAX_DISPLAYED_FINDINGS).await?;
    let (informational_findings, findings): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(Finding::is_informational);
    let title = format!("{} {}", capitalize(&run.name), run.id);
    let content = html! {
        p.crumbs { a href="/console/reconciliations" { "Reconciliations" } " › " (title) }
        h1 { (describe_run_status(&run)) }
        p.lead {
            (run.format_period()) " (" (run.time_zone) "), by " (run.author) ". "
            @if let Some(batch) = &run.batch { "Only a batch of " (batch.len()) " was compared. " }
            @if !run.released_ids.is_empty() { "It released " (run.released_ids.len()) ". " }
            @if run.report.is_some() { a href={ "/console/reconciliations/" (run.id) "/csv" } { "Download for Excel" } }
        }
        @if let Some(report) = &run.report {
            (render_totals(report))
            @if !findings.is_empty() { (render_differences(&findings, report.status_counts.values().sum())) }
            @if !report.informational_totals.is_empty() { (render_informational_findings(report, &informational_findings)) }
        }
    };
    user.render_page_with_refresh(
        run.state == RunStatus::Running,
        Tab::Reconciliations,
        &title,
        content,
    )
}

fn render_totals(report: &Report) -> Html {
    let counts = &report.counts;
    let counts = [
        ("At the source", counts.source_records),
        ("In the ledger", counts.actions),
        ("At the provider", counts.target_records),
        ("Rejected", counts.rejections),
    ];
    let totals = html! {
        @for total in &report.totals {
            tr.differs[total.unexplained != 0] {
                th scope="row" { (humanize(&total.measure)) " " span.quiet { (total.currency) } }
                @for amount in total.format_amounts() { td.number { (amount) } }
            }
        }
    };
    html! {
        section.figures aria-label="Counts" { @for (name, count) in counts { div.card { h2 { (name) } strong { (count) } } } }
        section.card {
            h2 { "Totals" }
            (render_table(&["", "#Source", "#Ledger", "#Provider", "#Explained", "#Unexplained"], totals))
            p.chips { @for (match_kind, count) in &report.match_counts { span { (humanize(match_kind.into())) b { (count) } } } }
        }
    }
}

fn render_informational_findings(report: &Report, informational_findings: &[Finding]) -> Html {
    let rows = html! {
        @for sum in &report.informational_totals {
            tr { th scope="row" { "Total" } td { (humanize(&sum.measure)) } td.number { (sum.currency) " " (sum.format_digits()) } }
        }
        @for finding in informational_findings {
            tr { td { (finding.key) } td { (capitalize(&finding.note)) } td.number { (finding.format_amount()) } }
        }
    };
    html! { section.card { h2 { "Listed separately" } (render_table(&["Order", "What", "#Amount"], rows)) } }
}

fn render_differences(findings: &[Finding], count: u64) -> Html {
    let rows = html! {
        @for finding in findings {
            @let color_class = match finding.status { FindingStatus::Unresolved => "bad", FindingStatus::Open => "warn", _ => "good" };
            tr {
                td { a href={ "/console/search?q=" (percent_encode(&finding.key)) } { (finding.key) } }
                td { (humanize(finding.match_kind.into())) } td { (humanize(finding.cause.into())) }
                td {
                    strong { (finding.format_amount()) } " " (capitalize(&finding.note)) "."
                    @for row in finding.values.iter().filter(|comparison| !comparison.is_match) {
                        @if let (Some(expected), Some(actual)) = (&row.expected, &row.actual) {
                            p.quiet { (humanize(&row.field)) ": " (expected) " at the source, " (actual) " at the provider" }
                        }
                    }
                    @if let Some(acceptance) = &finding.acceptance { p.quiet { "Accepted by " (acceptance) } }
                }
                td { (render_badge(color_class, finding.status.into())) }
            }
        }
    };
    html! {
        section.card {
            h2 { "Differences" }
            (render_table(&["Order", "Found", "Cause", "What", ""], rows))
            @if count > findings.len() as u64 { p.quiet { "The download has all " (count) "." } }
        }
    }
}
