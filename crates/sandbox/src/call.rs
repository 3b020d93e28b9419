//! The request and response types of the mock providers.

use std::time::Instant;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Map, Value, json};

#[derive(Clone, Debug)]
pub struct MockRequest {
    pub received_at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub struct MockResponse {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl MockRequest {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn get_bearer_token(&self) -> Option<&str> {
        self.get_header("authorization")?.strip_prefix("Bearer ")
    }

    pub fn iter_parameters(&self) -> impl Iterator<Item = (String, String)> {
        form_urlencoded::parse(self.query.as_bytes()).into_owned()
    }

    pub fn get_parameter(&self, name: &str) -> Option<String> {
        self.iter_parameters().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Parses the body as a JSON object, or as a form with `a[b]` for nested fields.
    pub fn parse_fields(&self) -> Option<Map<String, Value>> {
        if !self
            .get_header("content-type")
            .is_some_and(|content_type| content_type.contains("x-www-form-urlencoded"))
        {
            return serde_json::from_slice(&self.body).ok();
        }
        let mut fields = Map::new();
        for (name, value) in form_urlencoded::parse(&self.body) {
            let segments: Vec<_> =
                name.splitn(16, '[').map(|segment| segment.trim_end_matches(']')).collect();
            let (last, parents) = segments.split_last()?;
            let parent = (parents.iter()).try_fold(&mut fields, |object, segment| {
                object.entry(*segment).or_insert(json!({})).as_object_mut()
            })?;
            parent.insert((*last).into(), value.into());
        }
        Some(fields)
    }

    /// Returns the body's fields as a JSON object, or null if the body cannot be parsed.
    pub fn parse_json(&self) -> Value {
        self.parse_fields().map_or(Value::Null, Value::from)
    }

    /// Returns the requested page of `items`, and the path of the next page if one exists.
    pub fn get_page<'a>(
        &self,
        items: impl Iterator<Item = &'a Value>,
        page_size: usize,
    ) -> (Value, Option<String>) {
        self.get_page_by_parameter("page", items, page_size)
    }

    pub fn get_page_by_parameter<'a>(
        &self,
        parameter: &str,
        items: impl Iterator<Item = &'a Value>,
        page_size: usize,
    ) -> (Value, Option<String>) {
        let page_number = self.get_page_number(parameter);
        let mut remaining_items = items.skip((page_number - 1).saturating_mul(page_size));
        let page = remaining_items.by_ref().take(page_size).cloned().collect();
        let next_path =
            remaining_items.next().map(|_| self.format_page_path(parameter, page_number + 1));
        (page, next_path)
    }

    /// The page number in `parameter`, starting at 1.
    pub(crate) fn get_page_number(&self, parameter: &str) -> usize {
        self.get_parameter(parameter).and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
    }

    /// This request's path and query, with `parameter` set to `page_number`.
    pub(crate) fn format_page_path(&self, parameter: &str, page_number: usize) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.iter_parameters().filter(|(name, _)| name != parameter));
        query.append_pair(parameter, &page_number.to_string());
        format!("{}?{}", self.path, query.finish())
    }

    pub fn contains_text(&self, text: &str) -> bool {
        [&self.path, &self.query, &*String::from_utf8_lossy(&self.body)]
            .iter()
            .any(|part| part.contains(text))
    }
}

impl MockResponse {
    pub fn from_json(status: u16, body: &Value) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string().into() }
            .with_header("content-type", "application/json")
    }

    pub fn from_text(status: u16, body: &'static str) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn with_next_link(self, path: Option<String>) -> Self {
        path.into_iter().fold(self, |response, path| {
            response.with_header("link", format!("<{path}>; rel=\"next\""))
        })
    }

    pub fn from_error(status: u16, message: impl ToString) -> Self {
        Self::from_json(status, &json!({"error": message.to_string()}))
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }
}
