//! A mock provider that records every write, independently of the ledger.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use sluis_sandbox::{MockRequest, MockResponse, ObjectStore, Provider};

/// The delay before a lookup returns a new object. It is shorter than the configured `settle`.
const LOOKUP_LAG: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct RecordingProvider {
    pub key_window: Duration,
    pub ids_by_key: HashMap<String, Vec<usize>>,
    /// An object's id is its index in this vector.
    pub objects: Vec<(Instant, Value)>,
    idempotency_keys: HashMap<String, (Instant, Value)>,
}

impl RecordingProvider {
    pub fn with_key_window(key_window: Duration) -> Self {
        Self { key_window, ..Self::default() }
    }

    pub fn get_ids(&self, key: &str) -> &[usize] {
        self.ids_by_key.get(key).map_or(&[], Vec::as_slice)
    }

    fn create_object(&mut self, mut fields: Value, created_at: Instant) -> Value {
        let key = fields["key"].as_str().unwrap().to_owned();
        if key.ends_with("bad") {
            return json!({"error": "a key that ends in `bad` is invalid"});
        }
        fields["id"] = self.objects.len().into();
        self.ids_by_key.entry(key).or_default().push(self.objects.len());
        self.objects.push((created_at, fields.clone()));
        fields
    }
}

impl Provider for RecordingProvider {
    fn handle_request(&mut self, request: &MockRequest, _: &mut ObjectStore) -> MockResponse {
        let body = || serde_json::from_slice::<Value>(&request.body).unwrap();
        let result = match (
            request.method.as_str(),
            request.path.as_str(),
            request.get_header("idempotency-key"),
        ) {
            ("POST", "/batches", _) => body()
                .as_array()
                .unwrap()
                .iter()
                .map(|item| self.create_object(item.clone(), request.received_at))
                .collect(),
            ("POST", _, None) => self.create_object(body(), request.received_at),
            ("POST", _, Some(key)) => {
                match self.idempotency_keys.get(key).filter(|(first_used_at, _)| {
                    request.received_at - *first_used_at < self.key_window
                }) {
                    Some((_, result)) => result.clone(),
                    None => {
                        let result = self.create_object(body(), request.received_at);
                        self.idempotency_keys
                            .insert(key.into(), (request.received_at, result.clone()));
                        result
                    }
                }
            }
            (_, "/objects", _) => {
                let matches = self
                    .get_ids(&request.get_parameter("key").unwrap())
                    .iter()
                    .map(|id| &self.objects[*id]);
                matches
                    .filter(|(created_at, _)| request.received_at - *created_at >= LOOKUP_LAG)
                    .map(|(_, object)| object.clone())
                    .collect()
            }
            (_, path, _) => match path
                .strip_prefix("/objects/")
                .and_then(|id| self.objects.get(id.parse::<usize>().ok()?))
            {
                Some((_, object)) => object.clone(),
                None => return MockResponse::from_error(404, "no such object"),
            },
        };
        MockResponse::from_json(if result.get("error").is_some() { 422 } else { 200 }, &result)
    }
}
