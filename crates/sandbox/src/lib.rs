//! Mock providers that store their objects, enforce a rate limit and inject configured faults.
//!
//! This crate shares no code with the daemon, so that tests can use it as an independent oracle.

mod call;
mod fault;
mod limiter;
mod objects;
mod providers;
mod server;

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

pub use self::{
    call::{MockRequest, MockResponse},
    fault::{Fault, FaultAction, RequestKind},
    limiter::RateLimiter,
    objects::ObjectStore,
    providers::{
        Address, Agreement, Exact, History, Line, LineType, Moneybird, Order, Puntjes, Sale,
        Shopify, Stripe, Tax, Transaction, create_mock_provider, generic::GenericProvider,
        oauth_server::OAuthServer,
    },
};

/// The behavior of one provider in the absence of faults.
pub trait Provider: Send + 'static {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse;

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        if request.method == "GET" { RequestKind::Read } else { RequestKind::Write }
    }

    /// Called after a fault has replaced the provider's response with `response`.
    fn handle_fault_response(&mut self, _request: &MockRequest, _response: &MockResponse) {}
}

impl Provider for Box<dyn Provider> {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        self.as_mut().handle_request(request, objects)
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        self.as_ref().classify_request(request)
    }

    fn handle_fault_response(&mut self, request: &MockRequest, response: &MockResponse) {
        self.as_mut().handle_fault_response(request, response);
    }
}

/// The mutable state of a sandbox.
pub struct SandboxState {
    provider: Box<dyn Provider>,
    pub objects: ObjectStore,
    pub faults: Vec<Fault>,
    /// Every request, in order of arrival.
    pub request_log: Vec<RecordedRequest>,
    pub in_flight_count: usize,
    pub max_in_flight_count: usize,
    /// Connections that are idle for this duration are closed.
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub request: MockRequest,
    pub kind: RequestKind,
    /// Recorded even if the client never received it.
    pub response: MockResponse,
}

struct Shared {
    state: Mutex<SandboxState>,
    /// Notified when a request arrives.
    request_received: watch::Sender<()>,
    /// Notified when held responses are released.
    released: watch::Sender<()>,
}

/// A running sandbox. Dropping it closes its port and its connections.
pub struct Sandbox {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Sandbox {
    pub async fn start(address: SocketAddr, provider: impl Provider) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let state = SandboxState {
            provider: Box::new(provider),
            objects: ObjectStore::default(),
            faults: Vec::new(),
            request_log: Vec::new(),
            in_flight_count: 0,
            max_in_flight_count: 0,
            idle_timeout: None,
        };
        let shared = Arc::new(Shared {
            state: state.into(),
            request_received: watch::Sender::default(),
            released: watch::Sender::default(),
        });
        Ok(Self {
            address: listener.local_addr()?,
            server: tokio::spawn(server::accept_connections(listener, shared.clone())),
            shared,
        })
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn lock_state(&self) -> MutexGuard<'_, SandboxState> {
        self.shared.lock_state()
    }

    pub fn inject_fault(&self, fault: Fault) {
        self.lock_state().faults.push(fault);
    }

    /// Sends the responses that a `FaultAction::Hold` fault is holding.
    pub fn release_responses(&self) {
        self.shared.released.send_replace(());
    }

    /// Waits until `predicate` is true. It is evaluated again after each request.
    pub async fn wait_until(&self, predicate: impl Fn(&SandboxState) -> bool) {
        _ = self
            .shared
            .request_received
            .subscribe()
            .wait_for(|()| predicate(&self.lock_state()))
            .await;
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    fn lock_state(&self) -> MutexGuard<'_, SandboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SandboxState {
    pub fn iter_requests(&self, kind: RequestKind) -> impl Iterator<Item = &RecordedRequest> {
        self.request_log.iter().filter(move |recorded| recorded.kind == kind)
    }
}
