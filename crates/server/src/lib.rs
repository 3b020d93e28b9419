//! The HTTP server: the API, the console, health checks and metrics.

mod api;
mod console;
mod error;
mod metrics;
mod middleware;

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::DefaultBodyLimit};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use sluis_engine::{admin::Gateway, runtime::handle::RuntimeHandle};
use tokio::{net::TcpListener, sync::Semaphore};

pub use self::{
    api::{build_openapi_document, wire},
    console::build_sign_in_path,
};
use self::{error::ApiError, middleware::body::MAX_BODY_BYTES};

/// Further connections wait in the listen backlog, which leaves file descriptors for providers and
/// the database.
const MAX_CONNECTIONS: usize = 512;

#[derive(Clone)]
struct AppState {
    gateway: Gateway,
    runtime: RuntimeHandle,
    /// Applies to reading a request's headers, and separately to reading its body.
    client_timeout: Duration,
}

/// Accepts connections until the daemon stops, then waits for the requests in progress to finish.
pub async fn serve(
    listener: TcpListener,
    gateway: Gateway,
    runtime: RuntimeHandle,
    client_timeout: Duration,
) {
    let shutdown = runtime.shutdown.clone();
    let routes = Router::from(api::build_router())
        .merge(console::build_router())
        .fallback(async || ApiError::not_found("there is no such route"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(AppState { gateway, runtime, client_timeout });

    let semaphore = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let connections = GracefulShutdown::new();
    loop {
        let next = async { (semaphore.clone().acquire_owned().await, listener.accept().await) };
        let (permit, accepted) = tokio::select! {
            next = next => next,
            () = shutdown.cancelled() => break,
        };
        let Ok((socket, _)) = accepted else {
            // Accept errors, such as running out of file descriptors, are transient.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(client_timeout);
        let connection = connections.watch(
            server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone())),
        );
        tokio::spawn(async move { drop((connection.await, permit)) });
    }
    drop(listener);
    connections.shutdown().await;
}
