//! Sources, their runs and their records.

use serde::Serialize;
use sluis_engine::admin::types::{self, RecordRow};
use utoipa::ToSchema;

use super::{RecordState, SourceRunKind, SourceRunState, Timestamp};

#[derive(Serialize, ToSchema)]
pub struct SourceStatus {
    name: String,
    waiting: u64,
    stuck: u64,
    stuck_since: Option<Timestamp>,
    last_webhook: Option<Timestamp>,
    /// The end of the latest sweep that was complete.
    swept_until: Option<Timestamp>,
    /// The error that kept the latest sweep from completing.
    sweep_problem: Option<String>,
}

impl From<types::SourceStatus> for SourceStatus {
    fn from(status: types::SourceStatus) -> Self {
        Self {
            name: status.name,
            waiting: status.pending_count,
            stuck: status.failed_count,
            stuck_since: status.failed_since.map(Into::into),
            last_webhook: status.last_webhook_at.map(Into::into),
            swept_until: status.swept_until.map(Into::into),
            sweep_problem: status.sweep_error,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct SourceRun {
    id: i64,
    source: String,
    kind: SourceRunKind,
    since: Timestamp,
    until: Timestamp,
    author: String,
    state: SourceRunState,
    created_at: Timestamp,
    updated_at: Timestamp,
    in_hand: bool,
    failures: u32,
    pages: u32,
    records: u64,
    problem: Option<String>,
    /// The number of the run's records that are not mapped yet.
    waiting: u64,
    stuck: u64,
}

impl From<types::SourceRun> for SourceRun {
    fn from(run: types::SourceRun) -> Self {
        Self {
            id: run.id,
            source: run.source,
            kind: run.kind.into(),
            since: run.since.into(),
            until: run.until.into(),
            author: run.author,
            state: run.state.into(),
            created_at: run.created_at.into(),
            updated_at: run.updated_at.into(),
            in_hand: run.is_claimed,
            failures: run.failure_count,
            pages: run.page_count,
            records: run.record_count,
            problem: run.error,
            waiting: run.pending_count,
            stuck: run.failed_count,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Record {
    id: i64,
    source: String,
    received_at: Timestamp,
    via: String,
    event_id: Option<String>,
    state: RecordState,
    source_version: Option<String>,
    owner: Option<String>,
    note: Option<String>,
}

impl From<RecordRow> for Record {
    fn from(record: RecordRow) -> Self {
        Self {
            id: record.id,
            source: record.source,
            received_at: record.received_at.into(),
            via: record.via,
            event_id: record.event_id,
            state: record.state.into(),
            source_version: record.source_version,
            owner: record.owner,
            note: record.note,
        }
    }
}
