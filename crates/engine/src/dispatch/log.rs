//! Buffers the log lines of a round until its commit, so that only committed changes are logged.

use sluis_core::{
    action::{
        Action,
        history::HistoryEntry,
        state::{Reason, State},
    },
    contract::Operation,
    limits::hold::{Hold, NewHold},
    machine::Change,
};
use tracing::Level;

use crate::client::log_hold;

#[derive(Default)]
pub struct Log(Vec<Line>);

enum Line {
    Entry { level: Level, operation: String, action: i64, key: String, entry: Box<HistoryEntry> },
    Hold(NewHold),
    HoldMoved { scope: String, event: String },
}

impl Log {
    /// Buffers the entries of `change`. Routine transitions are logged only at debug level.
    pub fn push_change(&mut self, operation: &Operation, action: &Action, change: &Change) {
        for entry in &change.entries {
            let level = match (entry.state, entry.reason) {
                (state, _) if state.needs_attention() => Level::WARN,
                (_, Some(Reason::OutcomeUnknown)) => Level::WARN,
                (State::RetryWait, Some(reason)) if reason != Reason::AwaitingProof => Level::INFO,
                _ if entry.detail.retry_delay.is_some() => Level::INFO,
                _ if tracing::enabled!(Level::DEBUG) => Level::DEBUG,
                _ => continue,
            };
            let operation = operation.name.clone();
            let key = action.business_key.clone();
            self.0.push(Line::Entry {
                level,
                operation,
                action: action.id.0,
                key,
                entry: entry.clone().into(),
            });
        }
    }

    pub fn push_hold(&mut self, hold: &NewHold) {
        self.0.push(Line::Hold(hold.clone()));
    }

    pub fn push_hold_event(&mut self, hold: &Hold, event: &str) {
        self.0.push(Line::HoldMoved { scope: hold.scope.to_string(), event: event.into() });
    }

    pub fn emit(self) {
        for line in self.0 {
            match line {
                Line::Entry { level, operation, action, key, entry } => {
                    emit_entry(level, &operation, action, &key, &entry)
                }
                Line::Hold(hold) => log_hold(&hold),
                Line::HoldMoved { scope, event } => tracing::info!(scope, event, "resuming"),
            }
        }
    }
}

fn emit_entry(level: Level, operation: &str, action: i64, key: &str, entry: &HistoryEntry) {
    let response = entry.detail.response.as_ref();
    let wait = entry.detail.retry_delay;
    // `tracing::event!` requires a constant level.
    macro_rules! emit_at {
        ($level:expr) => {
            tracing::event!(
                $level,
                operation,
                action,
                key,
                reason = entry.get_reason_name(),
                status = response.map(|response| response.status),
                retry_after = response.and_then(|response| response.retry_after.as_deref()),
                wait_ms = wait.map(|wait| wait.millis),
                wait_source = wait.map(|wait| <&str>::from(wait.source)),
                ceiling_ms = wait.map(|wait| wait.max_delay_millis),
                note = entry.detail.note.as_deref(),
                "{}",
                entry.state
            )
        };
    }
    match level {
        Level::WARN => emit_at!(Level::WARN),
        Level::INFO => emit_at!(Level::INFO),
        _ => emit_at!(Level::DEBUG),
    }
}
