//! The redacted excerpt of a response that the history stores.

use serde::Serialize;

use crate::http::{class::ResponseClass, credentials::Credentials, response::HttpResponse};

/// The maximum number of bytes of a response body that the history stores.
const MAX_EXCERPT_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResponseRecord {
    pub status: u16,
    pub class: ResponseClass,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<String>,
    /// The provider's request id, which its support needs to trace the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

impl ResponseRecord {
    pub fn new(response: &HttpResponse, class: ResponseClass, credentials: &Credentials) -> Self {
        // Redact before truncating, because truncation could leave part of a secret unmatched.
        let create_excerpt = |text: &str, max_bytes: usize| {
            let mut text = credentials.redact(text);
            if text.len() > max_bytes {
                text.truncate(text.floor_char_boundary(max_bytes));
                text.push('…');
            }
            text
        };
        let get_header = |name| response.get_header(name).map(|value| create_excerpt(value, 100));
        let body_prefix = &response.body[..response.body.len().min(32 * MAX_EXCERPT_BYTES)];
        Self {
            status: response.status,
            class,
            body: create_excerpt(&String::from_utf8_lossy(body_prefix), MAX_EXCERPT_BYTES),
            retry_after: get_header("retry-after"),
            request_id: get_header("request-id").or_else(|| get_header("x-request-id")),
        }
    }
}
