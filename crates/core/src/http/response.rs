//! The result of sending one request, and the provider's response.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::credentials::{Credentials, MASK, Secret};

/// The maximum number of bytes read from a response body.
pub const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub enum SendResult {
    Response(HttpResponse),
    /// The provider was unreachable, so no byte of the request was sent.
    Unreachable(String),
    /// The request may have reached the provider, but no response was received.
    NoResponse(String),
    /// The request was prepared but deliberately not sent.
    NotSent(String),
}

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The error that truncated `body`, or `None` if it is complete.
    pub truncation_error: Option<String>,
    json: OnceLock<Option<Value>>,
}

impl HttpResponse {
    pub fn new(
        status: u16,
        headers: HeaderMap,
        body: Bytes,
        truncation_error: Option<String>,
    ) -> Self {
        Self { status, headers, body, truncation_error, json: OnceLock::new() }
    }

    /// Returns the parsed body, or `None` if it is truncated or is not JSON.
    pub fn parse_json(&self) -> Option<&Value> {
        let parse = || {
            let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
            self.truncation_error.is_none().then(|| serde_json::from_slice(body).ok())?
        };
        self.json.get_or_init(parse).as_ref()
    }

    /// Redacts `secret`, which is not among the endpoint's credentials, from the headers and body.
    pub fn redact_secret(&mut self, secret: &Secret) {
        let mut credentials = Credentials::default();
        credentials.register_secret(secret);
        let redact_bytes = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            Some(credentials.redact(&text)).filter(|redacted| *redacted != text)
        };
        for value in
            self.headers.values_mut().filter(|value| redact_bytes(value.as_bytes()).is_some())
        {
            *value = HeaderValue::from_static(MASK);
        }
        if let Some(body) = redact_bytes(&self.body) {
            self.body = body.into();
            self.json = OnceLock::new();
        }
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    /// Returns whether the body is truncated, or has a JSON `Content-Type` but does not parse.
    pub fn is_unreadable(&self) -> bool {
        let has_json_content_type = self
            .get_header("content-type")
            .is_some_and(|content_type| content_type.contains("json"));
        self.truncation_error.is_some()
            || (has_json_content_type && !self.body.is_empty() && self.parse_json().is_none())
    }
}

impl SendResult {
    pub fn as_response(&self) -> Option<&HttpResponse> {
        match self {
            Self::Response(response) => Some(response),
            _ => None,
        }
    }
}

#[cfg(test)]
impl HttpResponse {
    pub(crate) fn from_test_parts(
        status: u16,
        headers: &[(&'static str, &str)],
        body: &str,
    ) -> Self {
        let mut header_map = HeaderMap::new();
        for (name, value) in headers {
            header_map.append(*name, value.parse().unwrap());
        }
        Self::new(status, header_map, body.to_owned().into(), None)
    }
}
