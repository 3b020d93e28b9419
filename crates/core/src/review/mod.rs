//! Review items, and the decisions that resolve them.

pub mod roles;

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use strum::VariantArray;

use crate::{
    action::state::{Reason, State},
    machine::Decision,
    named_enum,
    value::{decimal, id::ActionId, text::humanize, time::Timestamp},
};

named_enum! {
    pub enum ItemKind {
        Action,
        /// An offer that conflicts with an existing action.
        Conflict,
        /// A notification that needs no write.
        Notice,
        /// A difference that a reconciliation could not explain.
        Difference,
        /// A source record that could not be mapped to actions.
        Record,
        /// An order that `[sales]` cannot book, or finish booking, automatically.
        Sales,
    }
}

/// Formatted as `action-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct ItemId {
    pub kind: ItemKind,
    pub number: i64,
}

/// A row of `sluis.review`.
#[derive(Clone, Debug, Deserialize)]
pub struct ReviewEntry {
    #[serde(flatten)]
    pub id: ItemId,
    pub action_id: Option<ActionId>,
    pub operation: Option<String>,
    pub business_key: Option<String>,
    pub owner: String,
    pub cause: String,
    pub state: Option<State>,
    pub since: Timestamp,
    pub deadline: Timestamp,
}

/// An item that a mapper or a reconciliation reports. `sync_review_items` opens it once.
#[derive(Clone, Debug, Serialize)]
pub struct ReviewItem {
    pub kind: ItemKind,
    /// Names the set of items that are synchronized together.
    pub scope: String,
    /// A hexadecimal hash. A dismissed item stays closed while this value is unchanged.
    pub dedup_key: String,
    /// The id of the record or order that the item is about.
    pub subject_id: Option<i64>,
    pub business_key: Option<String>,
    pub owner: String,
    pub cause: String,
    pub note: String,
    pub link: Option<String>,
    /// For a difference: the timestamp that assigns it to a reconciliation's window.
    pub event_at: Option<Timestamp>,
    pub payload: Option<Value>,
}

impl ReviewItem {
    /// Hashes `parts`, which identify an item, to a `dedup_key`.
    pub fn compute_dedup_key(parts: &[&str]) -> String {
        hex::encode(Sha256::digest(parts.join("\n")))
    }
}

/// A filter that selects the items matching every field that is set.
#[derive(Clone, Debug, Default)]
pub struct ItemFilter {
    pub owner: Option<String>,
    /// A cause, or the state `failed` or `rejected`.
    pub cause: Option<String>,
    pub operation: Option<String>,
    pub business_key: Option<String>,
    /// Excludes items opened after this time, so that a decision covers no more items than its
    /// preview.
    pub as_of: Option<Timestamp>,
}

named_enum! {
    /// Variants are in the order in which they are offered to a reviewer.
    #[derive(VariantArray)]
    pub enum DecisionKind { Release, Exists, Absent, Retry, Correct, Keep, Adjust, ByHand, Reject, Cancel }
}

/// A reviewer's decision, as submitted through the CLI, the API or the console.
#[derive(Clone, Debug)]
pub struct DecisionRequest {
    pub kind: DecisionKind,
    pub reason: String,
    /// The etag of the item as the reviewer saw it. The decision is rejected if the item has
    /// changed since.
    pub etag: Option<String>,
    pub target_id: Option<String>,
    /// For a correction: new values, by JSON Pointer.
    pub set: BTreeMap<String, Value>,
    /// For `correct` and `cancel`: the provider's object, if any, has been credited or deleted.
    pub reversed: bool,
}

/// The reason that a [`DecisionRequest`] is invalid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecisionRequestError {
    #[error("`why` must not be empty")]
    EmptyReason,
    #[error("`why` must be at most 2,000 bytes, without NUL characters")]
    InvalidReason,
    #[error("`exists` requires `target_id`, the provider's id")]
    MissingTargetId,
    #[error("`target_id` must be 1 to 2,000 bytes, without NUL characters")]
    InvalidTargetId,
    #[error("`set` is only allowed with `correct`")]
    UnexpectedCorrection { kind: DecisionKind },
    #[error("{pointer} is not a valid path in the payload")]
    InvalidPointer { pointer: String },
    #[error(
        "{pointer} is a number: write it as 1355.90, with a decimal point and no other separators"
    )]
    ExpectedNumber { pointer: String },
    #[error("{pointer} is true or false")]
    ExpectedBoolean { pointer: String },
    #[error("{pointer} is a list or object: write it as JSON")]
    ExpectedJson { pointer: String },
}

impl DecisionKind {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Release => "Release",
            Self::Exists => "It exists, with this id",
            Self::Absent => "It is absent; send it again",
            Self::Retry => "Try again",
            Self::Correct => "Correct",
            Self::Keep => "Accept as it is",
            Self::Adjust => "Book the difference as an adjustment",
            Self::ByHand => "Booked by hand",
            Self::Reject => "Reject",
            Self::Cancel => "Cancel",
        }
    }

    pub fn get_description(self) -> &'static str {
        match self {
            Self::Release => "it is sent with exactly these values, even if the check shown fails",
            Self::Exists => "you found it at the provider; sluis verifies it with a read-back",
            Self::Absent => {
                "sluis repeats the lookup, then sends the same request with the same key"
            }
            Self::Retry => "nothing of it was booked, so it restarts from the beginning",
            Self::Correct => "makes the next revision, which another user must release",
            Self::Keep => "closes the item as resolved, with no other change",
            Self::Adjust => {
                "sluis books the open entries, with the unpaid difference as an adjustment"
            }
            Self::ByHand => "it was booked manually, so sluis never sends it",
            Self::Reject => "it is invalid, and is never sent",
            Self::Cancel => "it is no longer needed; sluis stops, and reverses nothing",
        }
    }
}

impl DecisionRequest {
    pub fn new(kind: DecisionKind, reason: &str) -> Self {
        Self {
            kind,
            reason: reason.into(),
            etag: None,
            target_id: None,
            set: BTreeMap::new(),
            reversed: false,
        }
    }

    pub fn validate(&self) -> Result<(), DecisionRequestError> {
        let is_invalid = |text: &str| text.len() > 2000 || text.contains('\0');
        match &self.target_id {
            _ if self.reason.trim().is_empty() => Err(DecisionRequestError::EmptyReason),
            _ if is_invalid(&self.reason) => Err(DecisionRequestError::InvalidReason),
            None if self.kind == DecisionKind::Exists => Err(DecisionRequestError::MissingTargetId),
            Some(id) if id.trim().is_empty() || is_invalid(id) => {
                Err(DecisionRequestError::InvalidTargetId)
            }
            _ if self.kind != DecisionKind::Correct && !self.set.is_empty() => {
                Err(DecisionRequestError::UnexpectedCorrection { kind: self.kind })
            }
            _ => Ok(()),
        }
    }

    /// Converts the request to a decision on an open action. Returns `None` if it applies only to
    /// orders.
    pub fn to_decision(&self) -> Option<Decision> {
        Some(match self.kind {
            DecisionKind::Adjust => return None,
            DecisionKind::Release => Decision::Release,
            DecisionKind::Exists => {
                Decision::Exists(self.target_id.as_deref().unwrap_or_default().trim().into())
            }
            DecisionKind::Absent => Decision::Absent,
            DecisionKind::Retry => Decision::Retry,
            DecisionKind::Correct => Decision::Correct { reversed: self.reversed },
            DecisionKind::Keep => Decision::Acknowledge,
            DecisionKind::ByHand => Decision::BookedManually,
            DecisionKind::Reject => Decision::Reject,
            DecisionKind::Cancel => Decision::Cancel { reversed: self.reversed },
        })
    }

    /// Returns `payload` with the values of `set` applied. A string is converted to the type of the
    /// value that it replaces.
    pub fn apply_correction(&self, mut payload: Value) -> Result<Value, DecisionRequestError> {
        for (pointer, new_value) in &self.set {
            let create_pointer_error =
                || DecisionRequestError::InvalidPointer { pointer: pointer.clone() };
            let (parent, name) = pointer.rsplit_once('/').ok_or_else(create_pointer_error)?;
            let target = match payload.pointer_mut(parent) {
                Some(Value::Object(fields)) => Some(
                    fields.entry(name.replace("~1", "/").replace("~0", "~")).or_insert(Value::Null),
                ),
                Some(Value::Array(items)) => {
                    name.parse().ok().and_then(|index: usize| items.get_mut(index))
                }
                _ => None,
            };
            let target = target.ok_or_else(create_pointer_error)?;
            *target = coerce_to_type_of(target, new_value, pointer)?;
        }
        Ok(payload)
    }
}

fn coerce_to_type_of(
    old_value: &Value,
    new_value: &Value,
    pointer: &str,
) -> Result<Value, DecisionRequestError> {
    let create_number_error = || DecisionRequestError::ExpectedNumber { pointer: pointer.into() };
    let Value::String(text) = new_value else { return Ok(new_value.clone()) };
    let is_number_with_comma = || {
        text.contains(',')
            && text
                .trim()
                .chars()
                .all(|character| character.is_ascii_digit() || "-.,".contains(character))
    };
    match old_value {
        Value::Number(_) => decimal::parse(text.trim())
            .map(|number| decimal::to_json(&number))
            .ok_or_else(create_number_error),
        Value::Bool(_) => text
            .trim()
            .parse::<bool>()
            .map(Value::from)
            .map_err(|_| DecisionRequestError::ExpectedBoolean { pointer: pointer.into() }),
        Value::String(_) if decimal::from_json(old_value).is_some() && is_number_with_comma() => {
            Err(create_number_error())
        }
        Value::Array(_) | Value::Object(_) => serde_json::from_str(text)
            .map_err(|_| DecisionRequestError::ExpectedJson { pointer: pointer.into() }),
        _ => Ok(new_value.clone()),
    }
}

/// Formats `cause` as a heading.
pub fn format_cause_title(cause: &str) -> String {
    match cause.parse() {
        Ok(Reason::ReleaseRequired) => "Ready for release".into(),
        Ok(Reason::OutcomeUnknown) => "Unknown whether it was booked".into(),
        Ok(Reason::TargetMismatch) => "Booked with other values".into(),
        Ok(Reason::DuplicateTarget) => "Booked more than once".into(),
        Ok(Reason::Invalid) => "Rejected by the provider".into(),
        Ok(Reason::TemplateError) => "Missing or invalid data".into(),
        Ok(Reason::PredecessorFailed) => "An earlier step did not succeed".into(),
        _ if cause == "conflict" => "Received again with different values".into(),
        _ if cause == "unexplained" => "Unexplained difference".into(),
        _ => humanize(cause),
    }
}

impl From<ActionId> for ItemId {
    fn from(id: ActionId) -> Self {
        Self { kind: ItemKind::Action, number: id.0 }
    }
}

impl fmt::Display for ItemId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected an item id such as action-12")]
pub struct ParseItemIdError;

impl FromStr for ItemId {
    type Err = ParseItemIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('-')
            .and_then(|(kind, number)| kind.parse().ok().zip(number.parse().ok()));
        parts.map(|(kind, number)| Self { kind, number }).ok_or(ParseItemIdError)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn corrected_value_keeps_type_of_field() {
        let correct = |pointer: &str, text: &str| {
            let set = BTreeMap::from([(pointer.into(), text.into())]);
            let payload = json!({"total": "9.00", "lines": [{"count": 1}], "paid": false});
            DecisionRequest { set, ..DecisionRequest::new(DecisionKind::Correct, "") }
                .apply_correction(payload)
                .map(|payload| payload.pointer(pointer).unwrap().to_string())
        };
        assert_eq!(correct("/total", "10.10").unwrap(), "\"10.10\"");
        assert_eq!(correct("/lines/0/count", " 2.50").unwrap(), "2.50");
        assert_eq!(correct("/paid", "true").unwrap(), "true");
        assert_eq!(correct("/new", "007").unwrap(), "\"007\"");
        for (pointer, text) in [
            ("/total", "10,10"),
            ("/lines/0/count", "1e3"),
            ("/lines/1/count", "1"),
            ("total", "1"),
        ] {
            assert!(correct(pointer, text).is_err(), "{pointer} {text}");
        }
    }

    #[test]
    fn invalid_request_reports_variant_and_pointer() {
        let mut request = DecisionRequest::new(DecisionKind::Exists, "found it");
        assert_eq!(request.validate(), Err(DecisionRequestError::MissingTargetId));
        request.set.insert("/paid".into(), "yes".into());
        let error = request.apply_correction(json!({"paid": false})).unwrap_err();
        assert_eq!(error, DecisionRequestError::ExpectedBoolean { pointer: "/paid".into() });
        assert_eq!(error.to_string(), "/paid is true or false");
    }
}
