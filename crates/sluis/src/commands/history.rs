//! Prints the history of an action, for `sluis explain` and `sluis review`.

use sluis_core::action::state::{Reason, State};
use sluis_engine::status::timeline::{TimelineEntry, build_timeline, truncate_body};
use sluis_store::reports::history::ActionHistory;

use crate::output::{self, escape_control_characters};

pub fn print_history(history: &ActionHistory) {
    let action = &history.action;
    let in_doubt_suffix = if action.in_doubt { ", in doubt" } else { "" };
    print_line!(
        "{}: {} is {}{in_doubt_suffix}",
        escape_control_characters(&action.business_key),
        action.operation,
        action.state
    );
    let fields = [
        ("because", action.reason.as_deref().map(Reason::describe_name)),
        ("target id", action.target_id.clone()),
        (
            "next try",
            action
                .next_attempt_at
                .filter(|_| action.state != State::Received)
                .map(|at| at.to_string()),
        ),
        ("owner", action.deadline.map(|deadline| format!("{}, before {deadline}", action.owner))),
        (
            "action",
            Some(format!(
                "#{}, {}, {} attempt(s) spent",
                action.id.0, action.pool, action.attempts
            )),
        ),
        ("key", Some(action.idempotency_key.clone())),
        (
            "payload",
            Some(
                history
                    .erased_at
                    .map_or(truncate_body(history.payload.get()), |at| format!("erased at {at}")),
            ),
        ),
    ];
    output::print_fields(fields);
    print_line!();
    for TimelineEntry { at, kind, events } in build_timeline(history) {
        let mut lines = events.iter().map(|event| escape_control_characters(&event.to_string()));
        print_line!(
            "{}",
            format!("  {at}  {kind:17}  {}", lines.next().unwrap_or_default()).trim_end()
        );
        lines.for_each(|line| print_line!("{:47}{line}", ""));
    }
    print_line!();
}
