//! The entries of an action's append-only history.

use serde::Serialize;

use super::state::{Reason, State};
use crate::classify::record::ResponseRecord;
use crate::{
    contract::batch::BatchMembership,
    http::request::Request,
    limits::backoff::RetryDelay,
    value::{comparison::Comparison, time::Timestamp},
};

#[derive(Clone, Debug)]
pub struct HistoryEntry {
    pub seq: i32,
    pub timestamp: Timestamp,
    /// An intermediate state that the action entered in the same commit, before `state`.
    pub intermediate_state: Option<State>,
    pub state: State,
    pub reason: Option<Reason>,
    /// The configured name for `reason`, which overrides the built-in name.
    pub label: Option<String>,
    pub detail: HistoryDetail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HistoryDetail {
    /// The request of a write intent, or the read request that `response` belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "answer")]
    pub response: Option<ResponseRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "wait")]
    pub retry_delay: Option<RetryDelay>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<BatchMembership>,
    /// The expected and actual value of each compared field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "compared")]
    pub comparisons: Vec<Comparison>,
    /// A URL at which a reviewer can inspect the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// The author of the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

impl HistoryEntry {
    pub fn get_reason_name(&self) -> Option<&str> {
        self.label.as_deref().or(self.reason.map(Into::into))
    }
}
