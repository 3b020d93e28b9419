//! The history of an action, and the output of `sluis explain --json`.

use serde::Serialize;
use serde_json::value::RawValue;
use sluis_core::{
    action::history::HistoryDetail, classify::record::ResponseRecord, contract::batch,
    http::request::Request, limits::backoff,
};
use sluis_engine::admin::types::{self, ConflictRow, DeliveryRow, HistoryRow};
use utoipa::ToSchema;

use super::{
    Action, Comparison, DelaySource, IntakeOutcome, Order, Record, ResponseClass, State, Timestamp,
    convert_all,
};

#[derive(Serialize, ToSchema)]
pub struct ActionHistory {
    action: Action,
    #[schema(value_type = Value)]
    payload: Box<RawValue>,
    erased_at: Option<Timestamp>,
    deliveries: Vec<Delivery>,
    history: Vec<Transition>,
    late_answers: Vec<LateResponse>,
    conflicts: Vec<Conflict>,
    /// The events of the holds that covered the action while it was open.
    holds: Vec<HoldEvent>,
}

impl From<types::ActionHistory> for ActionHistory {
    fn from(history: types::ActionHistory) -> Self {
        Self {
            action: history.action.into(),
            payload: history.payload,
            erased_at: history.erased_at.map(Into::into),
            deliveries: convert_all(history.deliveries),
            history: convert_all(history.history),
            late_answers: convert_all(history.late_responses),
            conflicts: convert_all(history.conflicts),
            holds: convert_all(history.holds),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Delivery {
    at: Timestamp,
    via: String,
    event_id: Option<String>,
    source_version: Option<String>,
    outcome: IntakeOutcome,
}

impl From<DeliveryRow> for Delivery {
    fn from(delivery: DeliveryRow) -> Self {
        Self {
            at: delivery.at.into(),
            via: delivery.via,
            event_id: delivery.event_id,
            source_version: delivery.source_version,
            outcome: delivery.outcome.into(),
        }
    }
}

/// A row of `sluis.history`.
#[derive(Serialize, ToSchema)]
pub struct Transition {
    at: Timestamp,
    state: State,
    reason: Option<String>,
    detail: Option<TransitionDetail>,
    /// The body of the request in `detail`.
    body: Option<String>,
}

impl From<HistoryRow> for Transition {
    fn from(transition: HistoryRow) -> Self {
        Self {
            at: transition.at.into(),
            state: transition.state.into(),
            reason: transition.reason,
            detail: transition.detail.map(Into::into),
            body: transition.body,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct LateResponse {
    at: Timestamp,
    detail: TransitionDetail,
}

impl From<types::LateResponse> for LateResponse {
    fn from(response: types::LateResponse) -> Self {
        Self { at: response.at.into(), detail: response.detail.into() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Conflict {
    opened_at: Timestamp,
    note: String,
    source_version: Option<String>,
    #[schema(value_type = Value)]
    payload: Option<Box<RawValue>>,
    closed_at: Option<Timestamp>,
    closed_by: Option<String>,
    why: Option<String>,
}

impl From<ConflictRow> for Conflict {
    fn from(conflict: ConflictRow) -> Self {
        Self {
            opened_at: conflict.opened_at.into(),
            note: conflict.note,
            source_version: conflict.source_version,
            payload: conflict.payload,
            closed_at: conflict.closed_at.map(Into::into),
            closed_by: conflict.closed_by,
            why: conflict.close_reason,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct HoldEvent {
    at: Timestamp,
    author: String,
    event: String,
}

impl From<types::HoldEvent> for HoldEvent {
    fn from(event: types::HoldEvent) -> Self {
        Self { at: event.at.into(), author: event.author, event: event.event }
    }
}

#[derive(Serialize, ToSchema)]
pub struct TransitionDetail {
    /// The request of a write intent, or the read request that `answer` belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<ProviderRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<ProviderResponse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<RetryDelay>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<BatchMembership>,
    /// The expected and actual value of each compared field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    compared: Vec<Comparison>,
    /// A URL at which a reviewer can inspect the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
    /// The author of the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
}

impl From<HistoryDetail> for TransitionDetail {
    fn from(detail: HistoryDetail) -> Self {
        Self {
            request: detail.request.map(Into::into),
            answer: detail.response.map(Into::into),
            note: detail.note,
            wait: detail.retry_delay.map(Into::into),
            batch: detail.batch.map(Into::into),
            compared: convert_all(detail.comparisons),
            link: detail.link,
            author: detail.author,
        }
    }
}

/// A rendered request. It contains no credentials, which are added when it is sent.
#[derive(Serialize, ToSchema)]
pub struct ProviderRequest {
    method: String,
    /// The path and query, after the endpoint's base URL.
    path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Vec<String>>)]
    headers: Vec<(String, String)>,
    /// Whether `body` is one item of a batch instead of a complete request body.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    item: bool,
}

impl From<Request> for ProviderRequest {
    fn from(request: Request) -> Self {
        Self {
            method: request.method,
            path: request.path,
            headers: request.headers,
            item: request.is_batch_item,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ProviderResponse {
    status: u16,
    class: ResponseClass,
    #[serde(skip_serializing_if = "String::is_empty")]
    body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<String>,
    /// The provider's request id, which its support needs to trace the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
}

impl From<ResponseRecord> for ProviderResponse {
    fn from(response: ResponseRecord) -> Self {
        Self {
            status: response.status,
            class: response.class.into(),
            body: response.body,
            retry_after: response.retry_after,
            request_id: response.request_id,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RetryDelay {
    millis: u64,
    source: DelaySource,
    ceiling_millis: u64,
}

impl From<backoff::RetryDelay> for RetryDelay {
    fn from(delay: backoff::RetryDelay) -> Self {
        Self {
            millis: delay.millis,
            source: delay.source.into(),
            ceiling_millis: delay.max_delay_millis,
        }
    }
}

/// An action's position in a batch. The batch is identified by its first member and the sequence
/// number of that member's write intent.
#[derive(Serialize, ToSchema)]
pub struct BatchMembership {
    leader: i64,
    mark: i32,
    position: usize,
    size: usize,
}

impl From<batch::BatchMembership> for BatchMembership {
    fn from(membership: batch::BatchMembership) -> Self {
        Self {
            leader: membership.leader.0,
            mark: membership.intent_seq,
            position: membership.position,
            size: membership.size,
        }
    }
}

/// The output of `sluis explain --json`.
#[derive(Serialize, ToSchema)]
pub struct Explanation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    pub records: Vec<Record>,
    pub actions: Vec<ActionHistory>,
}
