//! The overview page: overall health, diagnostics, queues, budgets, holds and sources.

use maud::{Html, html};
use sluis_core::{
    http::class::ResponseClass,
    review::{ItemFilter, format_cause_title},
    value::{text::capitalize, time::Timestamp},
};
use sluis_engine::{
    admin::types::{ReviewGroup, Sample},
    reconcile::describe_run_status,
    status::{Diagnostic, Status, list_diagnostics},
};

use super::{
    chart::render_sparkline,
    holds,
    layout::{
        PageResult, Tab, format_duration_short, render_badge, render_state_badge, render_table,
    },
    queue::build_group_path,
    reconciliations::render_run_status_badge,
    session::SessionUser,
};

pub async fn show_overview(user: SessionUser) -> PageResult {
    let admin = user.as_admin();
    let default_filter = ItemFilter::default();
    let (status, groups, mut samples) = tokio::try_join!(
        admin.get_status(),
        admin.list_review_groups(&default_filter),
        admin.list_samples()
    )?;
    samples.push(Sample::from(&status));
    let diagnostics: Vec<_> = list_diagnostics(&status)
        .into_iter()
        .filter(|diagnostic| !diagnostic.is_listed_elsewhere)
        .collect();
    let content = html! {
        (render_headline(&status, &diagnostics, &groups))
        (render_metrics(&status, &samples))
        div.columns {
            div {
                @if !diagnostics.is_empty() { (render_diagnostics(&diagnostics, status.now)) }
                (render_review_groups(&groups, status.now))
                (render_in_progress(&status))
                (render_budgets(&status, &samples))
            }
            div {
                (holds::render_holds_card(&user, &status))
                (render_reconciliations(&user, &status))
                (holds::render_backfills_card(&user, &status))
                (render_sources(&status))
            }
        }
    };
    user.render_page(Tab::Overview, "Overview", content)
}

fn render_headline(status: &Status, diagnostics: &[Diagnostic], groups: &[ReviewGroup]) -> Html {
    let active_hold = status.holds.iter().find(|hold| !hold.is_resuming());
    let (review_count, overdue_count) =
        groups.iter().fold((0, 0), |sum, group| (sum.0 + group.count, sum.1 + group.overdue_count));
    let oldest_since = groups.iter().map(|group| group.since).min();
    let (color_class, text, since) = match (active_hold, diagnostics.first()) {
        (Some(hold), _) => {
            ("bad", format!("Writes are held for {}", hold.scope), Some(hold.placed_at))
        }
        (_, Some(diagnostic)) => ("bad", diagnostic.summary.clone(), Some(diagnostic.since)),
        _ if overdue_count > 0 => (
            "bad",
            format!("{overdue_count} of {review_count} waiting for a decision, past the deadline"),
            oldest_since,
        ),
        _ if review_count > 0 => {
            ("warn", format!("Running, with {review_count} waiting for a decision"), oldest_since)
        }
        _ => ("good", "All is well".into(), None),
    };
    html! {
        section class={ "headline " (color_class) } {
            h1 { (text) }
            p { @if let Some(since) = since { "For " (format_duration_short(status.now.duration_since(since))) ". " } (status.daemon_count) " daemon(s) running." }
        }
    }
}

fn extract_series(samples: &[Sample], get_value: impl Fn(&Sample) -> u64) -> Vec<(Timestamp, u64)> {
    samples.iter().map(|sample| (sample.at, get_value(sample))).collect()
}

/// Returns the increase of the counter `get_count` between consecutive samples.
fn compute_deltas(samples: &[Sample], get_count: impl Fn(&Sample) -> u64) -> Vec<(Timestamp, u64)> {
    let deltas = samples
        .windows(2)
        .map(|pair| (pair[1].at, get_count(&pair[1]).saturating_sub(get_count(&pair[0]))));
    samples.first().map(|first| (first.at, 0)).into_iter().chain(deltas).collect()
}

fn render_metrics(status: &Status, samples: &[Sample]) -> Html {
    let throttled = compute_deltas(samples, |sample| {
        sample.request_counts.values().map(|(_, throttled)| throttled).sum()
    });
    let with_latest_value =
        |points: Vec<(Timestamp, u64)>| (points.last().map_or(0, |(_, value)| *value), points);
    let metrics = [
        (
            "Live queue",
            with_latest_value(extract_series(samples, |sample| sample.live)),
            format!("{} in flight, {} in doubt", status.in_flight, status.in_doubt),
        ),
        (
            "Backfill queue",
            with_latest_value(extract_series(samples, |sample| sample.backfill)),
            "lower priority than live work".into(),
        ),
        (
            "Needs review",
            with_latest_value(extract_series(samples, |sample| sample.review_count)),
            "in the review queue".into(),
        ),
        (
            "Throttled",
            (throttled.iter().map(|(_, count)| *count).sum(), throttled),
            "responses in the last hour".into(),
        ),
    ];
    html! {
        section.figures aria-label="Figures" {
            @for (name, (value, points), caption) in metrics {
                div.card { h2 { (name) } strong { (value) } p.quiet { (caption) } (render_sparkline(name, &points, 0)) }
            }
        }
    }
}

fn render_diagnostics(diagnostics: &[Diagnostic], now: Timestamp) -> Html {
    html! {
        section.card {
            h2 { "Needs attention" }
            ul.list { @for Diagnostic { summary, since, reason, next_step, .. } in diagnostics { li { div {
                strong { (summary) } span.quiet { " for " (format_duration_short(now.duration_since(*since))) }
                p { (capitalize(reason)) "." } p.quiet { "Next: " (next_step) }
            } } } }
        }
    }
}

fn render_review_groups(groups: &[ReviewGroup], now: Timestamp) -> Html {
    let rows = html! {
        @for group in groups.iter().take(12) {
            tr {
                td { a href=(build_group_path(group)) { (format_cause_title(&group.cause)) } " " span.quiet { (group.operation.as_deref().unwrap_or_default()) } }
                td { (capitalize(&group.owner)) }
                td { (format_duration_short(now.duration_since(group.since))) " " @if group.overdue_count > 0 { (render_badge("bad", "overdue")) } }
                td.number { (group.count) }
            }
        }
    };
    html! {
        section.card {
            h2 { "Waiting for a decision" }
            @if groups.is_empty() { p.quiet { "Nothing." } } @else { (render_table(&["What", "For", "Waiting", "#Items"], rows)) }
        }
    }
}

fn render_in_progress(status: &Status) -> Html {
    let rows = html! {
        @for group in status.iter_in_progress().take(30) {
            tr {
                td { (group.operation) " " span.quiet { (group.pool) } }
                td { (render_state_badge(group.state)) " " span.quiet { (group.reason.map_or("", |reason| reason.get_description())) } }
                td.number { (group.count) }
            }
        }
    };
    html! { @if status.iter_in_progress().next().is_some() { section.card { h2 { "In progress" } (render_table(&["Operation", "State", "#Actions"], rows)) } } }
}

fn render_budgets(status: &Status, samples: &[Sample]) -> Html {
    let budget_rows = html! {
        @for budget in status.budgets.iter().take(30) {
            tr {
                td { (budget.name) br; span.quiet { (budget.description) } }
                td { (render_sparkline(&budget.name, &extract_series(samples, |sample| sample.budget_usage.get(&budget.name).copied().unwrap_or(0)), budget.size.min(budget.limit * 100))) }
                td.number { (budget.used) @if budget.throttled_until.is_some() { " " (render_badge("warn", "throttled")) } }
            }
        }
    };
    let endpoint_rows = html! {
        @for endpoint in status.endpoints.iter().take(30) {
            tr {
                td { (endpoint.name) }
                td { (render_sparkline(&endpoint.name, &compute_deltas(samples, |sample| sample.request_counts.get(&endpoint.name).map_or(0, |(total, _)| *total)), 0)) }
                td.number { (endpoint.outcomes.values().sum::<u64>()) }
                td.number { (endpoint.outcomes.get(&ResponseClass::Throttled).unwrap_or(&0)) }
            }
        }
    };
    html! {
        @if !status.budgets.is_empty() { section.card { h2 { "Budgets" } (render_table(&["Budget", "Last hour", "#In use"], budget_rows)) } }
        section.card { h2 { "Providers" } (render_table(&["Endpoint", "Last hour", "#Requests", "#Throttled"], endpoint_rows)) }
    }
}

fn render_reconciliations(user: &SessionUser, status: &Status) -> Html {
    html! {
        @if !status.reconciliations.is_empty() {
            section.card {
                h2 { "Latest reconciliations" }
                ul.list { @for run in &status.reconciliations { li {
                    div {
                        a href={ "/console/reconciliations/" (run.id) } { (capitalize(&run.name)) }
                        p.quiet { (describe_run_status(run)) ". Up to " (user.render_time(run.until)) "." }
                    }
                    (render_run_status_badge(run.state))
                } } }
            }
        }
    }
}

fn render_sources(status: &Status) -> Html {
    let format_age = |timestamp: Option<Timestamp>| {
        timestamp.map_or("never".into(), |timestamp| {
            format!("{} ago", format_duration_short(status.now.duration_since(timestamp)))
        })
    };
    let rows = html! {
        @for source in &status.sources { tr { td { (source.name) } td { (format_age(source.last_webhook_at)) } td { (format_age(source.swept_until)) } } }
    };
    html! { @if !status.sources.is_empty() { section.card { h2 { "Sources" } (render_table(&["Source", "Webhook", "Sweep"], rows)) } } }
}
