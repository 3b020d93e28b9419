//! Offers and notices, which callers and flows submit to intake.

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Value, value::RawValue};

use crate::value::{decimal, pool::Pool, time::Timestamp};

/// A caller's request to create an action.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with business_key and payload")]
pub struct Offer {
    pub operation: Option<String>,
    #[serde(deserialize_with = "deserialize_reference")]
    pub business_key: Option<String>,
    pub payload: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    #[serde(
        default,
        deserialize_with = "deserialize_reference",
        skip_serializing_if = "Option::is_none"
    )]
    pub event_id: Option<String>,
    #[serde(
        default,
        deserialize_with = "deserialize_reference",
        skip_serializing_if = "Option::is_none"
    )]
    pub source_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// Withdraw the action, unless it may have been sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdraw: Option<bool>,
    /// The object already exists at the provider under this id, so the action is `verified` and
    /// never sent.
    #[serde(
        default,
        deserialize_with = "deserialize_reference",
        skip_serializing_if = "Option::is_none"
    )]
    pub exists_as: Option<String>,
}

/// Deserializes a string, or a non-negative integer as its digits. Rejects numbers such as
/// `4.96e17`, which are ids that lost precision as floats.
pub fn deserialize_reference<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) if decimal::is_digits(number.as_str()) => {
            Ok(Some(number.to_string()))
        }
        _ => Err(D::Error::custom("a key, event id or version is a string or a whole number")),
    }
}

/// A notification for a user that needs no write, such as a chargeback.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    pub business_key: String,
    pub cause: String,
    pub note: String,
    pub owner: String,
    pub link: Option<String>,
    /// The provider's id of the object that the notice refers to, if sluis may have created it.
    pub target_id: Option<String>,
}
