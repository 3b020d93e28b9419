//! The checklist to review before a resume. A reachable provider alone does not make a resume safe.

use sluis_core::{action::state::Reason, value::time::format_duration};

use super::Status;
use crate::reconcile::describe_run_status;

/// Returns rows of a topic and its current status.
pub fn list_readiness_checks(status: &Status) -> Vec<[String; 2]> {
    let count_actions = |reason| {
        status
            .open
            .iter()
            .filter(|work| work.group.reason == Some(reason))
            .map(|work| work.group.count)
            .sum::<u64>()
    };
    let quota_rows = status.budgets.iter().map(|budget| {
        let reported_quota = budget.reported_quota.map(|reported| {
            format!("; the provider last reported that {} are left", reported.remaining)
        });
        [
            "quota".into(),
            format!(
                "{}: {} in use of {}{}",
                budget.name,
                budget.used,
                budget.description,
                reported_quota.unwrap_or_default()
            ),
        ]
    });
    let drain_duration = std::time::Duration::from_secs(
        status.budgets.iter().map(|budget| budget.drain_seconds).max().unwrap_or(0),
    );
    let waiting_count: u64 = status.iter_in_progress().map(|group| group.count).sum();
    let run_rows = status.reconciliations.iter().map(|run| {
        [
            "references".into(),
            format!("reconciliation {} ({}): {}", run.id, run.name, describe_run_status(run)),
        ]
    });

    let mut rows: Vec<_> = quota_rows.collect();
    rows.push([
        "queue".into(),
        format!(
            "{waiting_count} action(s), which take at least {}",
            format_duration(drain_duration)
        ),
    ]);
    rows.push([
        "payment matches".into(),
        format!(
            "{} check(s) do not hold yet, and {} fail",
            count_actions(Reason::AwaitingCheck),
            count_actions(Reason::CheckFailed)
        ),
    ]);
    rows.push([
        "references".into(),
        format!(
            "{} write(s) await verification, and {} are in doubt",
            status.in_flight, status.in_doubt
        ),
    ]);
    rows.extend(run_rows);
    rows.push([
        "open decisions".into(),
        format!("{} item(s) need review", status.get_review_count()),
    ]);
    rows
}
