//! The review queue, its items and their decisions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluis_core::review as core_review;
use sluis_engine::{
    admin::review,
    admin::types::{self, DecisionRow},
};
use utoipa::{IntoParams, ToSchema};

use super::{
    ActionHistory, Comparison, DecisionKind, ItemKind, Money, State, Timestamp, convert_all,
};

#[derive(Serialize, ToSchema)]
pub struct ReviewQueue {
    groups: Vec<ReviewGroup>,
    /// The missing TOML mappings that the orders with `unmapped_value` wait for.
    unmapped: Vec<UnmappedGroup>,
    items: Vec<QueueItem>,
}

impl From<review::ReviewQueue> for ReviewQueue {
    fn from(queue: review::ReviewQueue) -> Self {
        Self {
            groups: convert_all(queue.groups),
            unmapped: convert_all(queue.unmapped),
            items: convert_all(queue.items),
        }
    }
}

/// Items that can be decided together.
#[derive(Serialize, ToSchema)]
pub struct ReviewGroup {
    owner: String,
    cause: String,
    operation: Option<String>,
    count: u64,
    overdue: u64,
    since: Timestamp,
}

impl From<types::ReviewGroup> for ReviewGroup {
    fn from(group: types::ReviewGroup) -> Self {
        Self {
            owner: group.owner,
            cause: group.cause,
            operation: group.operation,
            count: group.count,
            overdue: group.overdue_count,
            since: group.since.into(),
        }
    }
}

/// The orders in one currency that wait for the same line of TOML.
#[derive(Serialize, ToSchema)]
pub struct UnmappedGroup {
    line: String,
    order_count: u64,
    currency: String,
    amount: String,
}

impl From<types::UnmappedGroup> for UnmappedGroup {
    fn from(group: types::UnmappedGroup) -> Self {
        Self {
            line: group.line,
            order_count: group.order_count,
            currency: group.currency,
            amount: group.amount.to_plain_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct QueueItem {
    id: String,
    #[serde(flatten)]
    item: ReviewEntry,
    money: Option<Money>,
    /// For an order: the customer-facing order number.
    order_number: Option<String>,
}

impl From<review::QueueItem> for QueueItem {
    fn from(item: review::QueueItem) -> Self {
        Self {
            id: item.id,
            item: item.item.into(),
            money: item.money.map(Into::into),
            order_number: item.order_number,
        }
    }
}

/// A row of `sluis.review`.
#[derive(Serialize, ToSchema)]
pub struct ReviewEntry {
    #[serde(flatten)]
    id: ItemId,
    action_id: Option<i64>,
    operation: Option<String>,
    business_key: Option<String>,
    owner: String,
    cause: String,
    state: Option<State>,
    since: Timestamp,
    deadline: Timestamp,
}

impl From<core_review::ReviewEntry> for ReviewEntry {
    fn from(entry: core_review::ReviewEntry) -> Self {
        Self {
            id: entry.id.into(),
            action_id: entry.action_id.map(|id| id.0),
            operation: entry.operation,
            business_key: entry.business_key,
            owner: entry.owner,
            cause: entry.cause,
            state: entry.state.map(Into::into),
            since: entry.since.into(),
            deadline: entry.deadline.into(),
        }
    }
}

/// The kind and number of a review item.
#[derive(Serialize, ToSchema)]
pub struct ItemId {
    kind: ItemKind,
    number: i64,
}

impl From<core_review::ItemId> for ItemId {
    fn from(id: core_review::ItemId) -> Self {
        Self { kind: id.kind.into(), number: id.number }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReviewDetail {
    id: String,
    title: String,
    /// The open review item, if there is one.
    item: Option<ReviewEntry>,
    note: Option<String>,
    /// The URL of the evidence.
    link: Option<String>,
    money: Option<Money>,
    /// The labels of the two sides of `compared`.
    #[schema(value_type = Vec<String>)]
    sides: [&'static str; 2],
    compared: Vec<Comparison>,
    /// The delivered data: the payload of an action or of a conflict, or the body of a record.
    payload: Value,
    stamp: Option<String>,
    /// The available decisions. The first is the recommended one.
    ways: Vec<DecisionOption>,
    /// Whether a correction requires confirmation that the provider's object was reversed.
    needs_reversal: bool,
    story: Option<ActionHistory>,
    decisions: Vec<Decision>,
}

impl From<review::ReviewDetail> for ReviewDetail {
    fn from(detail: review::ReviewDetail) -> Self {
        Self {
            id: detail.id,
            title: detail.title,
            item: detail.item.map(Into::into),
            note: detail.note,
            link: detail.link,
            money: detail.money.map(Into::into),
            sides: detail.side_labels,
            compared: convert_all(detail.comparisons),
            payload: detail.payload,
            stamp: detail.etag,
            ways: convert_all(detail.options),
            needs_reversal: detail.needs_reversal,
            story: detail.history.map(Into::into),
            decisions: convert_all(detail.decisions),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DecisionOption {
    way: DecisionKind,
    /// The reason why the principal may not apply this decision.
    barred: Option<String>,
}

impl From<review::DecisionOption> for DecisionOption {
    fn from(option: review::DecisionOption) -> Self {
        Self { way: option.kind.into(), barred: option.denied_reason }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Decision {
    at: Timestamp,
    author: String,
    way: String,
    why: String,
    item: String,
    remark: Option<String>,
}

impl From<DecisionRow> for Decision {
    fn from(decision: DecisionRow) -> Self {
        Self {
            at: decision.at.into(),
            author: decision.author,
            way: decision.kind,
            why: decision.reason,
            item: decision.item,
            remark: decision.comment,
        }
    }
}

/// The effect that a correction would have.
#[derive(Serialize, ToSchema)]
pub struct CorrectionPreview {
    changes: Vec<Comparison>,
    money: Option<Money>,
    /// The rendered request, or the reason why it cannot be rendered.
    request: String,
}

impl From<review::CorrectionPreview> for CorrectionPreview {
    fn from(preview: review::CorrectionPreview) -> Self {
        Self {
            changes: convert_all(preview.changes),
            money: preview.money.map(Into::into),
            request: preview.request,
        }
    }
}

/// The result of a bulk decision or of its preview.
#[derive(Serialize, ToSchema)]
pub struct BulkResult {
    count: u64,
    amounts: Vec<Money>,
    /// The number of skipped items, by reason.
    left: BTreeMap<String, u64>,
    /// The selection time. Pass it as `select.as_of` to confirm a preview.
    as_of: Timestamp,
}

impl From<review::BulkResult> for BulkResult {
    fn from(result: review::BulkResult) -> Self {
        Self {
            count: result.count,
            amounts: convert_all(result.amounts),
            left: result.skipped,
            as_of: result.as_of.into(),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReviewQuery {
    pub owner: Option<String>,
    pub cause: Option<String>,
    pub operation: Option<String>,
    pub business_key: Option<String>,
    pub offset: Option<u32>,
    /// The page size: 100 by default, and at most 1,000.
    pub limit: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    way: DecisionKind,
    /// The reason for the decision.
    why: String,
    /// The item's `stamp` as the reviewer saw it. The decision is rejected if it has changed.
    stamp: Option<String>,
    target_id: Option<String>,
    /// For a correction: new values, by JSON Pointer.
    #[serde(default)]
    set: BTreeMap<String, Value>,
    /// For a correction: the provider's object has been credited or deleted.
    #[serde(default)]
    reversed: bool,
}

impl From<DecisionRequest> for core_review::DecisionRequest {
    fn from(request: DecisionRequest) -> Self {
        Self {
            kind: request.way.0,
            reason: request.why,
            etag: request.stamp,
            target_id: request.target_id,
            set: request.set,
            reversed: request.reversed,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkDecisionRequest {
    pub select: ItemFilter,
    pub ruling: DecisionRequest,
}

/// Selects the items that match every field that is set.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemFilter {
    owner: Option<String>,
    /// A cause, or the state `failed` or `rejected`.
    #[schema(value_type = String)]
    cause: Option<String>,
    operation: Option<String>,
    business_key: Option<String>,
    /// The `as_of` that a preview returned. Without it, the request is a preview.
    as_of: Option<Timestamp>,
}

impl From<ItemFilter> for core_review::ItemFilter {
    fn from(filter: ItemFilter) -> Self {
        Self {
            owner: filter.owner,
            cause: filter.cause,
            operation: filter.operation,
            business_key: filter.business_key,
            as_of: filter.as_of.map(|timestamp| timestamp.0),
        }
    }
}
