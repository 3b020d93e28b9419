//! The history of an action as a chronological list of typed events.

use std::{fmt, time::Duration};

use sluis_core::{
    action::{
        history::HistoryDetail,
        state::{Reason, State},
    },
    classify::record::ResponseRecord,
    contract::batch::BatchMembership,
    http::request::Request,
    limits::backoff::{DelaySource, RetryDelay},
    value::{
        text::truncate_text,
        time::{Timestamp, format_duration},
    },
};
use sluis_store::reports::history::{ActionHistory, DeliveryRow, HistoryRow};

/// The events that were recorded together.
pub struct TimelineEntry<'a> {
    pub at: Timestamp,
    pub kind: EntryKind,
    pub events: Vec<TimelineEvent<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Delivery,
    /// The action entered this state.
    Transition(State),
    LateResponse,
    ConflictOpened,
    ConflictClosed,
    Hold,
}

/// One fact of an entry. It is displayed as one line.
#[derive(Clone, Copy, Debug)]
pub enum TimelineEvent<'a> {
    Delivery(&'a DeliveryRow),
    Write {
        request: &'a Request,
        body: &'a str,
    },
    /// A write of the same request as the previous write.
    RepeatedWrite,
    PurgedWrite,
    Read {
        request: &'a Request,
        body: &'a str,
    },
    Batch(BatchMembership),
    Response(&'a ResponseRecord),
    Note(&'a str),
    Link(&'a str),
    Author(&'a str),
    Reason(Reason),
    /// The configured name of a reason.
    CustomReason(&'a str),
    RetryDelay(RetryDelay),
    ConflictingPayload(&'a str),
    ConflictDecision {
        author: &'a str,
        reason: &'a str,
    },
    HoldChange {
        description: &'a str,
        author: &'a str,
    },
}

impl TimelineEvent<'_> {
    /// Returns `true` if the event quotes a request or a response.
    pub fn is_http_message(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Read { .. } | Self::Response(_))
    }
}

/// Truncates `body` for display. `ActionHistory` contains the full stored body.
pub fn truncate_body(body: &str) -> String {
    truncate_text(body, 300)
}

pub fn build_timeline(history: &ActionHistory) -> Vec<TimelineEntry<'_>> {
    let mut entries = Vec::new();
    for delivery in &history.deliveries {
        entries.push((delivery.at, EntryKind::Delivery, vec![TimelineEvent::Delivery(delivery)]));
    }
    let has_stored_request = history.history.iter().any(has_request);
    let mut previous_state = State::Queued;
    for row in &history.history {
        let is_write = previous_state == State::Processing && row.state == State::WriteUnconfirmed;
        previous_state = row.state;
        let events = list_transition_events(row, is_write, has_stored_request);
        entries.push((row.at, EntryKind::Transition(row.state), events));
    }
    for response in &history.late_responses {
        entries.push((
            response.at,
            EntryKind::LateResponse,
            list_detail_events(&response.detail, "", false),
        ));
    }
    for conflict in &history.conflicts {
        let mut events = vec![TimelineEvent::Note(&conflict.note)];
        events.extend(
            conflict
                .payload
                .as_ref()
                .map(|payload| TimelineEvent::ConflictingPayload(payload.get())),
        );
        entries.push((conflict.opened_at, EntryKind::ConflictOpened, events));
        let decision = TimelineEvent::ConflictDecision {
            author: conflict.closed_by.as_deref().unwrap_or_default(),
            reason: conflict.close_reason.as_deref().unwrap_or_default(),
        };
        entries
            .extend(conflict.closed_at.map(|at| (at, EntryKind::ConflictClosed, vec![decision])));
    }
    for hold in &history.holds {
        let event = TimelineEvent::HoldChange { description: &hold.event, author: &hold.author };
        entries.push((hold.at, EntryKind::Hold, vec![event]));
    }
    entries.sort_by_key(|(at, ..)| *at);
    entries.into_iter().map(|(at, kind, events)| TimelineEntry { at, kind, events }).collect()
}

fn has_request(row: &HistoryRow) -> bool {
    row.detail.as_ref().is_some_and(|detail| detail.request.is_some())
}

/// `has_stored_request` is `false` if the requests of the action have been purged.
fn list_transition_events(
    row: &HistoryRow,
    is_write: bool,
    has_stored_request: bool,
) -> Vec<TimelineEvent<'_>> {
    let mut events = Vec::new();
    if is_write && !has_request(row) {
        events.push(if has_stored_request {
            TimelineEvent::RepeatedWrite
        } else {
            TimelineEvent::PurgedWrite
        });
    }
    if let Some(detail) = &row.detail {
        events.extend(list_detail_events(
            detail,
            row.body.as_deref().unwrap_or_default(),
            is_write,
        ));
    }
    events.extend(
        row.reason.as_deref().map(|name| {
            name.parse().map_or(TimelineEvent::CustomReason(name), TimelineEvent::Reason)
        }),
    );
    events.extend(
        row.detail.as_ref().and_then(|detail| detail.retry_delay).map(TimelineEvent::RetryDelay),
    );
    events
}

fn list_detail_events<'a>(
    detail: &'a HistoryDetail,
    body: &'a str,
    is_write: bool,
) -> Vec<TimelineEvent<'a>> {
    let events = [
        detail.request.as_ref().map(|request| match is_write {
            true => TimelineEvent::Write { request, body },
            false => TimelineEvent::Read { request, body },
        }),
        detail.batch.map(TimelineEvent::Batch),
        detail.response.as_ref().map(TimelineEvent::Response),
        detail.note.as_deref().map(TimelineEvent::Note),
        detail.link.as_deref().map(TimelineEvent::Link),
        detail.author.as_deref().map(TimelineEvent::Author),
    ];
    events.into_iter().flatten().collect()
}

impl fmt::Display for EntryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Delivery => "delivery",
            Self::Transition(state) => state.into(),
            Self::LateResponse => "late response",
            Self::ConflictOpened => "conflict",
            Self::ConflictClosed => "conflict closed",
            Self::Hold => "hold",
        })
    }
}

impl fmt::Display for TimelineEvent<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = match *self {
            Self::Delivery(delivery) => {
                let fields = format_fields([
                    ("event", &delivery.event_id),
                    ("version", &delivery.source_version),
                ]);
                format!("{}, by {}{fields}", delivery.outcome, delivery.via)
            }
            Self::Write { request, body } => format!("sends {}", format_request(request, body)),
            Self::RepeatedWrite => "the same request is sent again".into(),
            Self::PurgedWrite => "a request is sent; its content has been purged".into(),
            Self::Read { request, body } => format!("asked {}", format_request(request, body)),
            Self::Batch(BatchMembership { position, size, leader, .. }) => {
                format!("as item {} of {size} in the batch of action #{}", position + 1, leader.0)
            }
            Self::Response(ResponseRecord { status, class, body, retry_after, request_id }) => {
                let fields = format_fields([("Retry-After", retry_after), ("request", request_id)]);
                format!("response {status} ({class}{fields}) {}", truncate_body(body))
            }
            Self::Note(note) => note.into(),
            Self::Link(link) => format!("see {link}"),
            Self::Author(author) => format!("by {author}"),
            Self::Reason(reason) => Reason::describe_name(reason.into()),
            Self::CustomReason(name) => Reason::describe_name(name),
            Self::RetryDelay(delay) => format_wait(delay),
            Self::ConflictingPayload(payload) => format!("offered: {}", truncate_body(payload)),
            Self::ConflictDecision { author, reason } => format!("{author}: {reason}"),
            Self::HoldChange { description, author } => format!("{description}, by {author}"),
        };
        formatter.write_str(line.trim_end())
    }
}

fn format_request(request: &Request, body: &str) -> String {
    format!("{} {} {}", request.method, request.path, truncate_body(body))
}

/// Formats each field that has a value as `, NAME VALUE`.
fn format_fields(fields: [(&str, &Option<String>); 2]) -> String {
    fields
        .iter()
        .filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?)))
        .collect()
}

fn format_wait(wait: RetryDelay) -> String {
    let delay = format_duration(wait.to_duration());
    let max_delay = format_duration(Duration::from_millis(wait.max_delay_millis));
    match wait.source {
        DelaySource::Provider => format!("waits {delay}, as the provider asked"),
        DelaySource::Backoff => format!("waits {delay}, by backoff (at most {max_delay})"),
        DelaySource::Settle => {
            format!("waits {delay}, until the provider's lookup has had {max_delay} to catch up")
        }
        DelaySource::Recheck => {
            format!("checks again in {delay}, in case that resolves the review")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn note_that_resembles_a_response_is_not_an_http_message() {
        let response = ResponseRecord {
            status: 429,
            class: "throttled".parse().unwrap(),
            body: String::new(),
            retry_after: Some("2".into()),
            request_id: None,
        };
        let line = "response 429 (throttled, Retry-After 2)";
        let detail = HistoryDetail {
            response: Some(response),
            note: Some(line.into()),
            ..HistoryDetail::default()
        };
        let events = list_detail_events(&detail, "", false);
        let actual: Vec<_> =
            events.iter().map(|event| (event.to_string(), event.is_http_message())).collect();
        assert_eq!(actual, [(line.into(), true), (line.into(), false)]);
    }
}
