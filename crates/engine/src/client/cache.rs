//! Caches the results of reads that change slowly. Lookups and read-backs are never cached.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde_json::Value;
use sluis_core::http::request::Request;

/// The cache of an endpoint is cleared when it exceeds this size.
const MAX_BYTES: usize = 8 << 20;

type CacheKey = (String, Vec<(String, String)>, Bytes);

#[derive(Default)]
pub struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// The JSON text and expiry time of each result.
    results: HashMap<CacheKey, (String, Instant)>,
    byte_count: usize,
}

impl Cache {
    pub fn get(&self, request: &Request) -> Option<Value> {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (text, expires_at) = entries.results.get(&build_key(request))?;
        (Instant::now() < *expires_at).then(|| serde_json::from_str(text).ok())?
    }

    pub fn put(&self, request: &Request, object: &Value, ttl: Duration) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.byte_count > MAX_BYTES {
            *entries = Entries::default();
        }
        let text = object.to_string();
        entries.byte_count += text.len() + request.path.len() + request.body.len();
        entries.results.insert(build_key(request), (text, Instant::now() + ttl));
    }
}

fn build_key(request: &Request) -> CacheKey {
    (request.path.clone(), request.headers.clone(), request.body.clone())
}
