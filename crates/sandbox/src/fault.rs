//! Fault injection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{MockRequest, MockResponse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    Read,
    Write,
}

/// How the response is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultAction {
    #[default]
    #[serde(rename = "answer")]
    Respond,
    /// The connection is closed without a response.
    Drop,
    /// The response is held until it is released.
    Hold,
    /// The response body never ends.
    Endless,
}

/// An injected fault. Only the first fault that triggers on a request is applied to it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    pub on: Option<RequestKind>,
    /// Matches only requests with this text in their path, query or body.
    pub containing: Option<String>,
    /// Triggers on every `every`-th matching request.
    pub every: u64,
    /// The number of times it triggers; `null` for unlimited.
    pub times: Option<u64>,
    /// Whether the provider executes the request. Defaults to true unless `status` is set.
    pub commit: Option<bool>,
    /// Replaces the provider's response.
    pub status: Option<u16>,
    pub headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "deserialize_body")]
    pub body: Vec<u8>,
    pub delay_ms: u64,
    pub then: FaultAction,
    #[serde(skip)]
    match_count: u64,
}

fn deserialize_body<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<u8>, D::Error> {
    String::deserialize(deserializer).map(String::into_bytes)
}

impl Default for Fault {
    fn default() -> Self {
        Self {
            on: None,
            containing: None,
            every: 1,
            times: Some(1),
            commit: None,
            status: None,
            headers: BTreeMap::new(),
            body: Vec::new(),
            delay_ms: 0,
            then: FaultAction::default(),
            match_count: 0,
        }
    }
}

impl Fault {
    /// Creates a fault that triggers once, on the next request of `kind`, with no effect
    /// configured.
    pub fn on(kind: RequestKind) -> Self {
        Self { on: Some(kind), ..Self::default() }
    }

    pub fn containing(self, text: &str) -> Self {
        Self { containing: Some(text.into()), ..self }
    }

    pub fn every(self, every: u64) -> Self {
        Self { every, ..self }
    }

    pub fn times(self, times: u64) -> Self {
        Self { times: Some(times), ..self }
    }

    pub fn always(self) -> Self {
        Self { times: None, ..self }
    }

    pub fn commit(self, commit: bool) -> Self {
        Self { commit: Some(commit), ..self }
    }

    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.into(), value.to_string());
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn delay_ms(self, delay_ms: u64) -> Self {
        Self { delay_ms, ..self }
    }

    pub fn then(self, then: FaultAction) -> Self {
        Self { then, ..self }
    }

    pub(crate) fn should_trigger(&mut self, request: &MockRequest, kind: RequestKind) -> bool {
        let is_match = self.on.is_none_or(|on| on == kind)
            && self.containing.as_ref().is_none_or(|text| request.contains_text(text));
        if !is_match || self.times == Some(0) {
            return false;
        }
        self.match_count += 1;
        let is_triggered = self.match_count.is_multiple_of(self.every.max(1));
        self.times = self.times.map(|times| times - u64::from(is_triggered));
        is_triggered
    }

    /// Builds the response to a request that triggered this fault. `execute` passes the request to
    /// the provider.
    pub(crate) fn build_response(&self, execute: impl FnOnce() -> MockResponse) -> MockResponse {
        let provider_response = self.commit.unwrap_or(self.status.is_none()).then(execute);
        let mut response = match (self.status, provider_response) {
            (None, Some(provider_response)) => provider_response,
            (status, _) => MockResponse {
                status: status.unwrap_or(503),
                headers: Vec::new(),
                body: self.body.clone().into(),
            },
        };
        response.headers.extend(self.headers.clone());
        response
    }
}
