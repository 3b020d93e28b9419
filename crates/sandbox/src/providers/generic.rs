//! A generic REST provider in which any path is a collection.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::{
    MockRequest, MockResponse, ObjectStore, Provider, RateLimiter, limiter::round_up_seconds,
    objects::format_value,
};

const PAGE_SIZE: usize = 100;

#[derive(Debug, Default)]
pub struct GenericProvider {
    pub limit: Option<RateLimiter>,
    /// The required bearer token, if any.
    pub token: Option<String>,
    /// How long an `Idempotency-Key` is stored. If `None`, the header is ignored.
    pub key_window: Option<Duration>,
    /// Fields that are set on each new object.
    pub extra_fields: Map<String, Value>,
    pub ignores_filters: bool,
    pub idempotency_keys: IdempotencyStore,
}

/// The time, request body and response of the first use of each idempotency key.
#[derive(Debug, Default)]
pub struct IdempotencyStore(HashMap<String, (Instant, Bytes, MockResponse)>);

pub(crate) enum KeyLookup {
    New,
    Replay(MockResponse),
    Conflict,
}

impl IdempotencyStore {
    pub(crate) fn look_up_key(
        &self,
        key: &str,
        request: &MockRequest,
        window: Duration,
    ) -> KeyLookup {
        match self
            .0
            .get(key)
            .filter(|(first_used_at, ..)| request.received_at - *first_used_at < window)
        {
            None => KeyLookup::New,
            Some((_, body, response)) if *body == request.body => {
                KeyLookup::Replay(response.clone())
            }
            Some(_) => KeyLookup::Conflict,
        }
    }

    pub(crate) fn insert_key(&mut self, key: &str, request: &MockRequest, response: &MockResponse) {
        self.0.insert(key.into(), (request.received_at, request.body.clone(), response.clone()));
    }
}

impl Provider for GenericProvider {
    /// Reports the rate limit in the IETF `RateLimit` and `RateLimit-Policy` headers.
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        let Some(limit) = &mut self.limit else {
            return self.handle_admitted_request(request, objects);
        };
        let admission = limit.try_acquire(request.received_at);
        let policy = format!("\"calls\";q={};w={}", limit.get_capacity(), limit.per.as_secs());
        let state = format!(
            "\"calls\";r={};t={}",
            limit.get_remaining(request.received_at),
            round_up_seconds(limit.get_reset_delay(request.received_at))
        );
        let response = match admission {
            Ok(()) => self.handle_admitted_request(request, objects),
            Err(delay) => MockResponse::from_error(429, "too many requests")
                .with_header("retry-after", round_up_seconds(delay)),
        };
        response.with_header("ratelimit-policy", policy).with_header("ratelimit", state)
    }
}

impl GenericProvider {
    fn handle_admitted_request(
        &mut self,
        request: &MockRequest,
        objects: &mut ObjectStore,
    ) -> MockResponse {
        if self.token.as_deref().is_some_and(|token| request.get_bearer_token() != Some(token)) {
            return MockResponse::from_error(401, "wrong or missing bearer token");
        }
        let Some((key, window)) = request.get_header("idempotency-key").zip(self.key_window) else {
            return self.execute_request(request, objects);
        };
        match self.idempotency_keys.look_up_key(key, request, window) {
            KeyLookup::Replay(response) => response.with_header("idempotent-replayed", true),
            KeyLookup::Conflict => {
                MockResponse::from_error(422, "this key was used for another request")
            }
            KeyLookup::New => {
                let response = self.execute_request(request, objects);
                self.idempotency_keys.insert_key(key, request, &response);
                response
            }
        }
    }

    fn execute_request(&self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        let path = request.path.trim_matches('/');
        let (parent, id) = path.rsplit_once('/').unwrap_or(("", path));
        let (status, collection, id) = match request.method.as_str() {
            "GET" if !request.query.is_empty() && objects.get_mut(parent, id).is_none() => {
                return self.list_objects(request, objects.get_all(path));
            }
            "GET" if !objects.get_all(path).is_empty() => {
                return self.list_objects(request, objects.get_all(path));
            }
            "GET" => {
                return objects
                    .get_mut(parent, id)
                    .map_or(MockResponse::from_error(404, "not found"), |object| {
                        MockResponse::from_json(200, object)
                    });
            }
            "POST" => (201, path, Value::from(objects.allocate_id())),
            "PUT" => (200, parent, Value::from(id)),
            _ => {
                return MockResponse::from_error(
                    405,
                    "unsupported method: expected GET, POST or PUT",
                );
            }
        };
        let Some(mut fields) = request.parse_fields() else {
            return MockResponse::from_error(400, "the body is neither a JSON object nor a form");
        };
        fields.extend(self.extra_fields.clone());
        fields.insert("id".into(), id.clone());
        MockResponse::from_json(
            status,
            &objects.upsert(collection, format_value(&id), fields.into()),
        )
    }

    /// Each query parameter except `page` filters on the field of that name.
    fn list_objects(&self, request: &MockRequest, collection: &[Value]) -> MockResponse {
        let filters: Vec<_> =
            request.iter_parameters().filter(|(name, _)| name != "page").collect();
        let matches_filters = |object: &&Value| {
            self.ignores_filters
                || filters.iter().all(|(name, value)| {
                    object.get(name).is_some_and(|field| format_value(field) == *value)
                })
        };
        let (page, next_path) =
            request.get_page(collection.iter().filter(matches_filters), PAGE_SIZE);
        MockResponse::from_json(200, &json!({"data": page})).with_next_link(next_path)
    }
}
