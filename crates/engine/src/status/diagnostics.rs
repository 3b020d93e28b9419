//! Diagnostics: the conditions that need an operator, each with a suggested next step.

use sluis_core::{
    action::state::{Reason, State},
    limits::hold::{Hold, HoldCause, HoldScope},
    value::{text::quote_shell_argument, time::Timestamp},
};

use sluis_store::{
    db::health::OldSnapshot,
    reconcile::runs::{ReconciliationRun, RunStatus},
    reports::status::ConflictGroup,
    sources::{
        records::SourceStatus,
        runs::{RunState, SourceRun},
    },
};

use super::{BudgetStatus, EndpointStatus, OpenWork, Status};

pub struct Diagnostic {
    pub summary: String,
    pub since: Timestamp,
    pub reason: String,
    pub next_step: String,
    /// Whether it concerns a hold or review items, which the console lists separately.
    pub is_listed_elsewhere: bool,
}

/// Returns the diagnostics for `status`. Those that block the most work come first.
pub fn list_diagnostics(status: &Status) -> Vec<Diagnostic> {
    let active_holds = status.holds.iter().filter(|hold| !hold.is_resuming());
    let mut diagnostics = Vec::from_iter(diagnose_no_daemon(status));
    diagnostics.extend(active_holds.map(|hold| diagnose_hold(hold, status)));
    diagnostics.extend(
        status.endpoints.iter().filter_map(|endpoint| diagnose_token_error(endpoint, status)),
    );
    diagnostics.extend(status.open.iter().filter_map(diagnose_open_work));
    diagnostics.extend(status.conflicts.iter().map(diagnose_conflicts));
    diagnostics
        .extend(status.sources.iter().flat_map(|source| diagnose_source(source, status.now)));
    diagnostics.extend(
        status
            .backfills
            .iter()
            .filter(|run| run.state == RunState::Incomplete)
            .map(diagnose_backfill),
    );
    diagnostics.extend(
        status.budgets.iter().filter_map(|budget| diagnose_exceeded_allowance(budget, status.now)),
    );
    diagnostics.extend(
        status
            .endpoints
            .iter()
            .filter_map(|endpoint| diagnose_invalid_retry_after(endpoint, status.now)),
    );
    diagnostics.extend(status.reconciliations.iter().filter_map(diagnose_reconciliation));
    diagnostics.extend(status.recovering_since.map(diagnose_recovery));
    diagnostics.extend(
        status
            .old_snapshot
            .iter()
            .map(|old_snapshot| diagnose_old_snapshot(old_snapshot, status.now)),
    );
    diagnostics
}

fn diagnose_no_daemon(status: &Status) -> Option<Diagnostic> {
    Some(Diagnostic {
        is_listed_elsewhere: false,
        summary: "Work is waiting".into(),
        since: status
            .iter_in_progress()
            .map(|group| group.since)
            .min()
            .filter(|_| status.daemon_count == 0)?,
        reason: "no daemon is connected to this database".into(),
        next_step: "sluis run".into(),
    })
}

fn diagnose_hold(hold: &Hold, status: &Status) -> Diagnostic {
    let resume_command = match &hold.scope {
        HoldScope::Everything => "sluis resume".into(),
        HoldScope::Endpoint(name) => format!("sluis resume --endpoint {name}"),
        HoldScope::Operation(name) => format!("sluis resume --operation {name}"),
        HoldScope::Pool(pool) => format!("sluis resume --pool {pool}"),
    };
    let uses_consent = status.endpoints.iter().any(|endpoint| {
        endpoint.needs_consent && hold.scope == HoldScope::Endpoint(endpoint.name.clone())
    });
    let prerequisite = match hold.cause {
        HoldCause::Paused | HoldCause::Throttling => "",
        HoldCause::Unauthorized => "fix the credentials and reload, then ",
        HoldCause::QuotaExhausted => "upgrade the plan, and raise its budget if it has one; then ",
        HoldCause::InvalidRun => "fix the operation or its data and reload, then ",
        HoldCause::Outage => "once the provider accepts writes again, ",
        HoldCause::Stalled => "find the client that exhausts the provider's limit, then ",
        HoldCause::ContractChanged => {
            "update the configuration to match the provider and reload, then "
        }
        HoldCause::ErrorLimit => "fix the cause of the errors, then ",
        HoldCause::AmountCeiling => {
            "check the amounts; raise the budget or let its window pass, then "
        }
        HoldCause::StageFailed => "look at the actions in review, then ",
        HoldCause::Unreconciled => "fix or accept the differences in `sluis review`, then ",
        HoldCause::Restored => "",
    };
    let next_step = match (&hold.scope, hold.resume_at) {
        _ if hold.cause == HoldCause::Restored => {
            "make sure that no daemon runs on the original, then `sluis adopt --why …`".into()
        }
        (HoldScope::Endpoint(name), _) if uses_consent && hold.cause == HoldCause::Unauthorized => {
            format!("sluis authorize {name}")
        }
        (_, Some(until)) => {
            format!("it lifts by itself at {until}; or {prerequisite}{resume_command}")
        }
        (_, None) => format!("{prerequisite}{resume_command}"),
    };
    Diagnostic {
        is_listed_elsewhere: true,
        summary: format!("Hold on {} ({}), by {}", hold.scope, hold.cause, hold.author),
        since: hold.placed_at,
        reason: hold.hold_reason.clone(),
        next_step,
    }
}

fn diagnose_open_work(
    OpenWork { group, is_overdue: overdue, is_configured: configured }: &OpenWork,
) -> Option<Diagnostic> {
    let (description, next_step) = match group.reason {
        _ if !configured => {
            ("this configuration has no such operation", Some("add it again, and reload".into()))
        }
        _ if !overdue && !group.state.needs_attention() => return None,
        Some(reason) if group.state == State::Failed => (
            reason.get_description(),
            Some(format!("sluis retry --failed --operation {}", group.operation)),
        ),
        reason => {
            (reason.map_or("it has waited longer than max_age", Reason::get_description), None)
        }
    };
    let reason = group.reason.map(|reason| format!(" ({reason})"));
    let overdue_suffix = if *overdue { ", OVERDUE" } else { "" };
    Some(Diagnostic {
        is_listed_elsewhere: group.state.needs_attention() && *configured,
        summary: format!(
            "{} {}{} on {}, with {}{overdue_suffix}",
            group.count,
            group.state,
            reason.unwrap_or_default(),
            group.operation,
            group.owner
        ),
        since: group.since,
        reason: description.into(),
        next_step: next_step.unwrap_or_else(|| {
            format!("sluis explain {}", quote_shell_argument(&group.example_key))
        }),
    })
}

/// Reports a failing token request. A rejection that needs an operator is reported as a hold
/// instead.
fn diagnose_token_error(endpoint: &EndpointStatus, status: &Status) -> Option<Diagnostic> {
    let scope = HoldScope::Endpoint(endpoint.name.clone());
    let is_held = status
        .holds
        .iter()
        .any(|hold| hold.scope == scope && hold.cause == HoldCause::Unauthorized);
    let grant = endpoint.oauth_token.as_ref().filter(|_| !is_held)?;
    Some(Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("{} gets no new token", endpoint.name),
        since: grant.received_at.unwrap_or(status.now),
        reason: grant.error.clone()?,
        next_step: "sluis continues to retry; check the provider and `auth.oauth`".into(),
    })
}

fn diagnose_conflicts(group: &ConflictGroup) -> Diagnostic {
    if group.is_sales {
        return Diagnostic {
            is_listed_elsewhere: true,
            summary: format!(
                "{} order(s) with {}, for {}",
                group.count, group.operation, group.owner
            ),
            since: group.since,
            reason: "they are not booked in full until the cause is resolved".into(),
            next_step: format!("sluis review --cause {}", group.operation),
        };
    }
    Diagnostic {
        is_listed_elsewhere: true,
        summary: format!(
            "{} conflict(s) or difference(s) on {}, with {}",
            group.count, group.operation, group.owner
        ),
        since: group.since,
        reason: "a conflicting delivery or a reconciliation difference needs a decision".into(),
        next_step: format!("sluis review --key {}", quote_shell_argument(&group.example_key)),
    }
}

fn diagnose_source(source: &SourceStatus, now: Timestamp) -> impl Iterator<Item = Diagnostic> {
    let failed_records = source.failed_since.map(|since| Diagnostic {
        is_listed_elsewhere: true,
        summary: format!("{} record(s) of {} are stuck", source.failed_count, source.name),
        since,
        reason: "they could not be read, or their flow failed to map them".into(),
        next_step: "sluis review".into(),
    });
    let incomplete_sweep = source.sweep_error.clone().map(|error| Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("The sweep of {} is incomplete", source.name),
        since: source.swept_until.unwrap_or(now),
        reason: error,
        next_step: "sluis continues to retry; check the provider and the source's `listing`".into(),
    });
    failed_records.into_iter().chain(incomplete_sweep)
}

fn diagnose_backfill(run: &SourceRun) -> Diagnostic {
    Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("Backfill {} of {} is incomplete", run.id, run.source),
        since: run.updated_at,
        reason: run.error.clone().unwrap_or_default(),
        next_step: format!("sluis backfill resume {0}, or sluis backfill cancel {0}", run.id),
    }
}

fn diagnose_exceeded_allowance(budget: &BudgetStatus, now: Timestamp) -> Option<Diagnostic> {
    let BudgetStatus { name, used, description: contract, .. } = budget;
    let renews_at = budget.over_allowance_until?;
    Some(Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("Budget {name} has used its allowance"),
        since: now,
        reason: format!("it is {contract}; {used} are used, and it renews at {renews_at}"),
        next_step: "upgrade the plan and raise the budget before the overage is also exhausted"
            .into(),
    })
}

fn diagnose_invalid_retry_after(endpoint: &EndpointStatus, now: Timestamp) -> Option<Diagnostic> {
    let invalid_values = endpoint
        .invalid_retry_after
        .as_ref()
        .filter(|invalid_values| invalid_values.is_recent(now))?;
    let name = &endpoint.name;
    let count = invalid_values.count;
    Some(Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("Contract alarm: {name} sent {count} unusable Retry-After value(s)"),
        since: invalid_values.last_at,
        reason: format!(
            "the last was {:?}; sluis used its own backoff instead",
            invalid_values.last_value
        ),
        next_step: format!(
            "set `retry_after` in [endpoints.{name}] to the format that the provider uses"
        ),
    })
}

fn diagnose_reconciliation(run: &ReconciliationRun) -> Option<Diagnostic> {
    Some(Diagnostic {
        is_listed_elsewhere: false,
        summary: format!("Reconciliation {} ({}) is incomplete", run.id, run.name),
        since: run.ended_at.filter(|_| run.state == RunStatus::Incomplete)?,
        reason: run.error.clone()?,
        next_step: format!("sluis reconcile {} --from {} --to {}", run.name, run.since, run.until),
    })
}

fn diagnose_recovery(since: Timestamp) -> Diagnostic {
    Diagnostic {
        is_listed_elsewhere: false,
        summary: "A recovery is open".into(),
        since,
        reason: "the ledger was restored, so each action does a lookup before its write".into(),
        next_step:
            "offer the actions since the backup again, reconcile, then `sluis adopt --close --why …`"
                .into(),
    }
}

fn diagnose_old_snapshot(
    OldSnapshot { pid, application, since, transaction_age: transactions_ago }: &OldSnapshot,
    now: Timestamp,
) -> Diagnostic {
    Diagnostic {
        is_listed_elsewhere: false,
        summary: format!(
            "Database session {pid} ({}) retains an old snapshot",
            application.as_deref().unwrap_or("unnamed")
        ),
        since: since.unwrap_or(now),
        reason: format!(
            "it is {transactions_ago} transactions old, and the queue's dead rows cannot be vacuumed until it ends"
        ),
        next_step: format!("let it finish, or end it with SELECT pg_terminate_backend({pid})"),
    }
}
