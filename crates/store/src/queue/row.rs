//! Selects queue rows with their actions, and decodes them one at a time.

use chrono::{DateTime, Utc};
use sluis_core::{
    action::{
        Action,
        checkpoint::{ActionState, Schedule},
        history::HistoryDetail,
        state::{Reason, State},
    },
    contract::step::WorkKind,
    http::request::Request,
    limits::slot_leases::WorkerId,
    value::{id::ActionId, pool::Pool},
};
use uuid::Uuid;

use super::{Partition, QueueRow, format::decode_checkpoint, operations::OperationId};
use crate::{
    DecodeError,
    db::{column::Named, stored},
};

/// A queue row that a statement has locked.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "almost every row is `Ready`")]
pub enum ClaimedRow {
    Ready(QueueRow),
    /// The payload was replaced after the statement's snapshot, so the statement cannot read it.
    Changed(ActionId),
    Undecodable(ActionId, DecodeError),
}

impl ClaimedRow {
    pub fn get_id(&self) -> ActionId {
        match self {
            Self::Ready(row) => row.action.id,
            Self::Changed(id) | Self::Undecodable(id, _) => *id,
        }
    }

    pub fn into_ready(self) -> Option<QueueRow> {
        match self {
            Self::Ready(row) => Some(row),
            Self::Changed(_) | Self::Undecodable(..) => None,
        }
    }
}

/// Builds a query for the queue rows that `$selection` selects, joined with their actions and
/// stored requests. Each parameter must be followed by a comma.
macro_rules! select_queue_rows {
    ($selection:literal, $($parameters:tt)*) => {
        sqlx::query_as!(
            RawQueueRow,
            "with q as materialized (" + $selection + r#")
            select
                q.action_id as "id!", q.operation_id as "operation_id!", q.pool as "pool!: _",
                q.work_kind as "work_kind!: _", q.priority as "priority!", q.state as "state!: _",
                q.reason as "reason?: _", q.since as "state_entered_at!", q.seq as "seq!",
                q.attempts as "attempt_count!", q.target_id, nullif(q.wake_at, 'infinity') as wake_at,
                q.wake_at is null as "is_ready!", q.leased_by, q.first_intent_seq, q.checkpoint::text,
                q.later_version, q.later_differs, q.payload_version > 0 as "was_replaced!",
                a.business_key as "business_key?", a.idempotency_key as "idempotency_key?",
                a.source_version, a.not_before, a.payload::text, a.created_at as "created_at?",
                a.corrected_by, a.owner, t.detail::text as intent_detail, t.body as intent_body
            from q
            left join lateral (
                select * from sluis.actions where id = q.action_id and payload_version = q.payload_version offset 0
            ) a on true
            left join lateral (
                select * from sluis.transitions
                where q.work_kind = 'write' and action_id = q.action_id and seq = q.first_intent_seq offset 0
            ) t on true"#,
            $($parameters)*
        )
    };
}
pub(super) use select_queue_rows;

/// A row of [`select_queue_rows`]. The columns of `actions` are null if the payload has changed.
pub(super) struct RawQueueRow {
    pub id: i64,
    pub operation_id: i32,
    pub pool: Named<Pool>,
    pub work_kind: Named<WorkKind>,
    pub priority: i16,
    pub state: Named<State>,
    pub reason: Option<Named<Reason>>,
    pub state_entered_at: DateTime<Utc>,
    pub seq: i32,
    pub attempt_count: i32,
    pub target_id: Option<String>,
    pub wake_at: Option<DateTime<Utc>>,
    pub is_ready: bool,
    pub leased_by: Option<Uuid>,
    pub first_intent_seq: Option<i32>,
    pub checkpoint: Option<String>,
    pub later_version: Option<String>,
    pub later_differs: Option<bool>,
    pub was_replaced: bool,
    pub business_key: Option<String>,
    pub idempotency_key: Option<String>,
    pub source_version: Option<String>,
    pub not_before: Option<DateTime<Utc>>,
    pub payload: Option<String>,
    pub created_at: Option<DateTime<Utc>>,
    pub corrected_by: Option<String>,
    pub owner: Option<String>,
    pub intent_detail: Option<String>,
    pub intent_body: Option<Vec<u8>>,
}

impl RawQueueRow {
    pub fn is_in(&self, partition: Partition) -> bool {
        self.operation_id == partition.operation_id.0
            && self.priority == partition.priority
            && self.pool.0.as_ref().is_ok_and(|pool| *pool == partition.pool)
            && self.work_kind.0.as_ref().is_ok_and(|kind| *kind == partition.work_kind)
    }

    pub fn decode(self) -> ClaimedRow {
        let id = ActionId(self.id);
        self.try_decode().unwrap_or_else(|error| ClaimedRow::Undecodable(id, error))
    }

    fn try_decode(self) -> Result<ClaimedRow, DecodeError> {
        let id = ActionId(self.id);
        let (Some(business_key), Some(idempotency_key), Some(payload), Some(created_at)) =
            (self.business_key, self.idempotency_key, self.payload, self.created_at)
        else {
            return Ok(ClaimedRow::Changed(id));
        };
        let action = Action {
            id,
            business_key,
            idempotency_key,
            pool: self.pool.0?,
            source_version: self.source_version,
            created_at: created_at.into(),
            not_before: self.not_before.map(Into::into),
            corrected_by: self.corrected_by,
            later_version: self.later_version.zip(self.later_differs),
            payload,
        };
        let progress = ActionState {
            state: self.state.0?,
            reason: self.reason.map(|reason| reason.0).transpose()?,
            state_entered_at: self.state_entered_at.into(),
            seq: self.seq,
            attempt_count: self.attempt_count.unsigned_abs(),
            schedule: match self.wake_at {
                Some(wake_at) if self.leased_by.is_some() => Schedule::Leased(wake_at.into()),
                Some(wake_at) => Schedule::At(wake_at.into()),
                None if self.is_ready => Schedule::Now,
                None => Schedule::Never,
            },
            first_intent_seq: self.first_intent_seq,
            checkpoint: decode_checkpoint(self.checkpoint.as_deref(), self.target_id)
                .map_err(|error| DecodeError::Value(error.into()))?,
        };
        let intent_detail: Option<HistoryDetail> =
            self.intent_detail.as_deref().map(stored::decode).transpose()?;
        let stored_request = intent_detail.and_then(|detail| detail.request).map(|request| {
            Request { body: self.intent_body.unwrap_or_default().into(), ..request }
        });
        Ok(ClaimedRow::Ready(QueueRow {
            partition: Partition {
                operation_id: OperationId(self.operation_id),
                pool: action.pool,
                work_kind: self.work_kind.0?,
                priority: self.priority,
            },
            owner: self.owner,
            was_replaced: self.was_replaced,
            action,
            progress,
            leased_by: self.leased_by.map(WorkerId),
            stored_request,
        }))
    }
}
