//! Actions, their offers and receipts, and the outcome feed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use sluis_core::action::offer;
use sluis_engine::admin::types::LedgerRow;
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{ObjectBuilder, Ref, RefOr, Schema, Type, schema::AnyOfBuilder},
};

use super::{IntakeOutcome, Pool, State, Timestamp};

/// The current state of an action.
#[derive(Serialize, ToSchema)]
pub struct Action {
    id: i64,
    operation: String,
    business_key: String,
    idempotency_key: String,
    revision: i32,
    pool: Pool,
    priority: i16,
    state: State,
    reason: Option<String>,
    in_doubt: bool,
    /// Whether the action is open, and either in doubt or known to exist at the provider.
    may_exist: bool,
    owner: String,
    deadline: Option<Timestamp>,
    attempts: u32,
    next_attempt_at: Option<Timestamp>,
    source_version: Option<String>,
    payload_hash: String,
    target_id: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl From<LedgerRow> for Action {
    fn from(action: LedgerRow) -> Self {
        Self {
            id: action.id.0,
            operation: action.operation,
            business_key: action.business_key,
            idempotency_key: action.idempotency_key,
            revision: action.revision,
            pool: action.pool.into(),
            priority: action.priority,
            state: action.state.into(),
            reason: action.reason,
            in_doubt: action.in_doubt,
            may_exist: action.may_exist,
            owner: action.owner,
            deadline: action.deadline.map(Into::into),
            attempts: action.attempts,
            next_attempt_at: action.next_attempt_at.map(Into::into),
            source_version: action.source_version,
            payload_hash: action.payload_hash,
            target_id: action.target_id,
            created_at: action.created_at.into(),
            updated_at: action.updated_at.into(),
        }
    }
}

/// A notification for a user that needs no write, such as a chargeback.
#[derive(Serialize)]
pub struct Notice {
    business_key: String,
    cause: String,
    note: String,
    owner: String,
    link: Option<String>,
    /// The provider's id of the object that the notice refers to, if sluis may have created it.
    target_id: Option<String>,
}

impl From<offer::Notice> for Notice {
    fn from(notice: offer::Notice) -> Self {
        Self {
            business_key: notice.business_key,
            cause: notice.cause,
            note: notice.note,
            owner: notice.owner,
            link: notice.link,
            target_id: notice.target_id,
        }
    }
}

/// A request to create an action.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with business_key and payload")]
pub struct Offer {
    operation: Option<String>,
    #[serde(deserialize_with = "offer::deserialize_reference")]
    #[schema(value_type = Reference)]
    business_key: Option<String>,
    #[schema(value_type = Value)]
    payload: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<Pool>,
    #[serde(default, deserialize_with = "offer::deserialize_reference")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Reference>)]
    event_id: Option<String>,
    #[serde(default, deserialize_with = "offer::deserialize_reference")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Reference>)]
    source_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Predecessor>>)]
    after: Option<Value>,
    /// Withdraws the action, unless it may have been sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    withdraw: Option<bool>,
    /// The id under which the object already exists at the provider. The action is never sent.
    #[serde(default, deserialize_with = "offer::deserialize_reference")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Reference>)]
    exists_as: Option<String>,
}

impl From<Offer> for offer::Offer {
    fn from(offer: Offer) -> Self {
        Self {
            operation: offer.operation,
            business_key: offer.business_key,
            payload: offer.payload,
            pool: offer.pool.map(|pool| pool.0),
            event_id: offer.event_id,
            source_version: offer.source_version,
            priority: offer.priority,
            not_before: offer.not_before.map(|timestamp| timestamp.0),
            owner: offer.owner,
            reason: offer.reason,
            after: offer.after,
            withdraw: offer.withdraw,
            exists_as: offer.exists_as,
        }
    }
}

impl From<offer::Offer> for Offer {
    fn from(offer: offer::Offer) -> Self {
        Self {
            operation: offer.operation,
            business_key: offer.business_key,
            payload: offer.payload,
            pool: offer.pool.map(Into::into),
            event_id: offer.event_id,
            source_version: offer.source_version,
            priority: offer.priority,
            not_before: offer.not_before.map(Into::into),
            owner: offer.owner,
            reason: offer.reason,
            after: offer.after,
            withdraw: offer.withdraw,
            exists_as: offer.exists_as,
        }
    }
}

/// A string, or a non-negative integer that is read as its digits.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Reference {
    Text(String),
    Integer(u64),
}

/// An action that must be verified first.
#[derive(ToSchema)]
pub struct Predecessor {
    pub operation: String,
    pub business_key: Option<String>,
    /// The JSON Pointer in `payload` that receives the predecessor's `target_id`.
    pub into: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Offers {
    One(Box<Offer>),
    Many(Vec<Offer>),
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Receipts {
    One(Receipt),
    Many(Vec<Receipt>),
}

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    pub outcome: IntakeOutcome,
    #[serde(flatten)]
    pub action: ReceiptAction,
}

/// The action in a receipt. Items of an array get only their id, unless the request sets `wait`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum ReceiptAction {
    Full(Box<Action>),
    Id { id: i64 },
}

/// The derived schema would be a `oneOf`, which rejects `Full` because it matches both variants.
impl PartialSchema for ReceiptAction {
    fn schema() -> RefOr<Schema> {
        let id = ObjectBuilder::new().schema_type(Type::Integer);
        let variants = AnyOfBuilder::new()
            .item(Ref::from_schema_name(Action::name()))
            .item(ObjectBuilder::new().property("id", id).required("id"));
        Schema::AnyOf(variants.build()).into()
    }
}

impl ToSchema for ReceiptAction {}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// The maximum time to wait for the outcome, such as `10s`. At most `5m`.
    pub wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ActionQuery {
    pub business_key: String,
    pub operation: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FeedQuery {
    /// The `next` of the previous page.
    pub after: Option<i64>,
    /// The page size: 100 by default, and at most 1,000.
    pub limit: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct FeedPage {
    outcomes: Vec<Outcome>,
    /// The value of `after` for the next request.
    next: i64,
}

impl FeedPage {
    /// Decodes `entries`, which the database builds as JSON because callbacks have the same keys.
    pub fn decode(entries: Vec<Value>, after: i64) -> serde_json::Result<Self> {
        let outcomes: Vec<Outcome> = serde_json::from_value(entries.into())?;
        Ok(Self { next: outcomes.last().map_or(after, |last| last.number), outcomes })
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    /// The position in the feed.
    number: i64,
    /// The id of the action.
    id: i64,
    operation: String,
    business_key: String,
    revision: i32,
    idempotency_key: String,
    state: State,
    reason: Option<String>,
    target_id: Option<String>,
    #[schema(format = DateTime)]
    at: String,
}
