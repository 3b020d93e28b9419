//! Values that several responses share.

use serde::{Deserialize, Serialize};
use sluis_core::{value::comparison, value::money, value::time};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Money {
    amount: String,
    /// Empty if the operation has no `currency`.
    currency: String,
}

impl From<money::Money> for Money {
    fn from(money: money::Money) -> Self {
        Self { amount: money.amount.to_plain_string(), currency: money.currency }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Comparison {
    field: String,
    /// The requested value, or the source's value. `None` if the field is missing.
    ours: Option<String>,
    theirs: Option<String>,
    agrees: bool,
}

impl From<comparison::Comparison> for Comparison {
    fn from(comparison: comparison::Comparison) -> Self {
        Self {
            field: comparison.field,
            ours: comparison.expected,
            theirs: comparison.actual,
            agrees: comparison.is_match,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(pub time::Timestamp);

impl From<time::Timestamp> for Timestamp {
    fn from(timestamp: time::Timestamp) -> Self {
        Self(timestamp)
    }
}

/// The response to a decision or a webhook.
#[derive(Serialize, ToSchema)]
pub struct Acknowledgement {
    pub outcome: String,
}
