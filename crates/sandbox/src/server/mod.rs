//! The HTTP server. It uses hyper directly, because a web framework cannot drop a connection.

mod control;

use std::{
    convert::Infallible,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use crate::{Fault, FaultAction, MockRequest, MockResponse, RecordedRequest, SandboxState, Shared};

const MAX_BODY_SIZE: usize = 32 << 20;

type Body = UnsyncBoxBody<Bytes, Infallible>;
type BoxError = Box<dyn Error + Send + Sync>;

pub async fn accept_connections(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else { continue };
        _ = socket.set_nodelay(true);
        let shared = shared.clone();
        let idle_timeout = shared.lock_state().idle_timeout;
        let service = service_fn(move |http_request| handle_request(shared.clone(), http_request));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
        connections.spawn(server.serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

async fn handle_request(
    shared: Arc<Shared>,
    http_request: Request<Incoming>,
) -> Result<Response<Body>, BoxError> {
    let (head, body) = http_request.into_parts();
    let body = Limited::new(body, MAX_BODY_SIZE).collect().await?.to_bytes();
    let method = head.method.to_string();
    let path = head.uri.path();
    let query = head.uri.query().unwrap_or_default();
    let request = MockRequest {
        received_at: Instant::now(),
        method,
        path: path.into(),
        query: query.into(),
        headers: head.headers,
        body,
    };
    if path.starts_with(control::PREFIX) {
        return build_http_response(
            control::handle_request(&shared, &request),
            FaultAction::Respond,
        );
    }

    let mut released = shared.released.subscribe();
    let (response, fault) = shared.lock_state().process_request(request);
    let _guard = InFlightGuard(&shared);
    shared.request_received.send_replace(());
    let Fault { delay_ms, then, .. } = fault.unwrap_or_default();
    if delay_ms > 0 {
        sleep(Duration::from_millis(delay_ms)).await;
    }
    if then == FaultAction::Hold {
        released.changed().await?;
    }
    build_http_response(response, then)
}

fn build_http_response(
    response: MockResponse,
    action: FaultAction,
) -> Result<Response<Body>, BoxError> {
    let body = match action {
        FaultAction::Drop => return Err("connection dropped by an injected fault".into()),
        FaultAction::Endless => {
            let first_frame = stream::iter([Ok(Frame::data(response.body))]);
            StreamBody::new(first_frame.chain(stream::pending())).boxed_unsync()
        }
        FaultAction::Respond | FaultAction::Hold => Full::new(response.body).boxed_unsync(),
    };
    let head = Response::builder().status(response.status);
    Ok(response
        .headers
        .iter()
        .fold(head, |head, (name, value)| head.header(name, value))
        .body(body)?)
}

impl SandboxState {
    fn process_request(&mut self, mut request: MockRequest) -> (MockResponse, Option<Fault>) {
        // Read under the lock, so that the timestamps in the request log are monotonic.
        request.received_at = Instant::now();
        self.in_flight_count += 1;
        self.max_in_flight_count = self.max_in_flight_count.max(self.in_flight_count);
        let kind = self.provider.classify_request(&request);
        let fault = self
            .faults
            .iter_mut()
            .find_map(|fault| fault.should_trigger(&request, kind).then(|| fault.clone()));
        let mut execute = || self.provider.handle_request(&request, &mut self.objects);
        let response = match &fault {
            Some(fault) => fault.build_response(execute),
            None => execute(),
        };
        if fault.as_ref().is_some_and(|fault| fault.status.is_some()) {
            self.provider.handle_fault_response(&request, &response);
        }
        self.request_log.push(RecordedRequest { request, kind, response: response.clone() });
        (response, fault)
    }
}

/// Counts a request as in flight until its response is sent or the client disconnects.
struct InFlightGuard<'a>(&'a Shared);

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.0.lock_state().in_flight_count -= 1;
    }
}
