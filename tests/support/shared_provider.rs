//! Provider wrappers: one that a test can modify while it runs, and one with a competing client.

use std::sync::{Arc, Mutex, MutexGuard};

use sluis_sandbox::{MockRequest, MockResponse, ObjectStore, Provider, RequestKind};

pub struct SharedProvider<P>(Arc<Mutex<P>>);

impl<P> SharedProvider<P> {
    pub fn new(provider: P) -> Self {
        Self(Arc::new(Mutex::new(provider)))
    }

    pub fn clone_handle(&self) -> Self {
        Self(self.0.clone())
    }

    pub fn lock(&self) -> MutexGuard<'_, P> {
        self.0.lock().unwrap()
    }
}

impl<P: Provider> Provider for SharedProvider<P> {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        self.lock().handle_request(request, objects)
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        self.lock().classify_request(request)
    }

    fn handle_fault_response(&mut self, request: &MockRequest, response: &MockResponse) {
        self.lock().handle_fault_response(request, response);
    }
}

/// Simulates another client of `provider`, which consumes one unit of the rate limit per `interval`
/// if one is available.
pub struct CompetingClient<P> {
    pub provider: P,
    pub get_limit: fn(&mut P) -> &mut sluis_sandbox::RateLimiter,
    pub interval: std::time::Duration,
    pub next_request_at: Option<std::time::Instant>,
}

impl<P: Provider> Provider for CompetingClient<P> {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        let next_request_at = self.next_request_at.get_or_insert(request.received_at);
        while *next_request_at <= request.received_at {
            _ = (self.get_limit)(&mut self.provider).try_acquire(*next_request_at);
            *next_request_at += self.interval;
        }
        self.provider.handle_request(request, objects)
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        self.provider.classify_request(request)
    }
}
