//! Sends an HTTP request without retries, and reports whether it may have reached the server.

use std::{
    collections::{HashMap, hash_map::Entry},
    error::Error,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, UNIX_EPOCH},
};

use bytes::BytesMut;
use http::HeaderValue;
use reqwest::{Client, RequestBuilder, Response};
use sluis_core::{
    contract::Endpoint,
    http::{
        credentials::{Credentials, ExposeSecret},
        request::Request,
        response::{HttpResponse, MAX_BODY_BYTES, SendResult},
        signature::sign_webhook,
    },
    value::time::format_duration,
};
use tokio::{
    runtime::{self, Handle},
    time::{Instant, timeout_at},
};

use super::body_limit::{BODY_LIMIT, MAX_UNRESERVED_BYTES};

const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The connect timeout, the idle timeout, and whether TLS is needed.
type ClientOptions = (Duration, Duration, bool);

/// Endpoints with equal `ClientOptions` share a pool, because building a client loads the system's
/// certificates.
#[derive(Default)]
pub struct PoolRegistry(HashMap<ClientOptions, Arc<ConnectionPool>>);

/// One HTTP client per Tokio runtime, because a connection is driven by the runtime that opened it.
pub struct ConnectionPool {
    options: ClientOptions,
    clients: Mutex<HashMap<runtime::Id, Client>>,
}

impl PoolRegistry {
    pub fn get_pool(&mut self, endpoint: &Endpoint) -> Arc<ConnectionPool> {
        // Well below the request timeout, so that an unreachable host is reported as not sent
        // instead of as an unknown outcome.
        let connect_timeout = (endpoint.timeout / 2).min(MAX_CONNECT_TIMEOUT);
        let mut urls =
            endpoint.oauth.iter().map(|oauth| &oauth.token_url).chain([&endpoint.base_url]);
        let options =
            (connect_timeout, endpoint.idle_timeout, urls.any(|url| url.scheme() == "https"));
        let create_pool = || ConnectionPool { options, clients: Mutex::default() }.into();
        self.0.entry(options).or_insert_with(create_pool).clone()
    }
}

impl ConnectionPool {
    pub fn get_client(&self) -> reqwest::Result<Client> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match clients.entry(Handle::current().id()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(build_client(self.options)?).clone(),
        })
    }
}

fn build_client(
    (connect_timeout, idle_timeout, needs_tls): ClientOptions,
) -> reqwest::Result<Client> {
    // By default reqwest retries, follows redirects and uses the proxy environment variables.
    let builder = Client::builder()
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(connect_timeout)
        .pool_idle_timeout(idle_timeout)
        .user_agent(concat!("sluis/", env!("CARGO_PKG_VERSION")));
    if needs_tls { builder } else { builder.tls_certs_only([]) }.build()
}

pub async fn send_request(
    connection_pool: &ConnectionPool,
    url: &str,
    request: &Request,
    credentials: &Credentials,
    timeout: Duration,
) -> SendResult {
    let builder = match build_request(connection_pool, url, request, credentials) {
        Ok(builder) => builder.timeout(timeout),
        Err(error) => {
            return SendResult::Unreachable(format!("the request cannot be built: {error}"));
        }
    };
    let started_at = Instant::now();
    match builder.send().await {
        Ok(response) => SendResult::Response(read_response(response, started_at, timeout).await),
        // Only builder and connect errors prove that nothing was sent. This arm comes first because
        // a connect timeout also satisfies `is_timeout`.
        Err(error) if error.is_builder() || error.is_connect() => {
            SendResult::Unreachable(format!("could not connect: {}", format_root_cause(error)))
        }
        Err(error) if error.is_timeout() => {
            SendResult::NoResponse(format!("no response within {}", format_duration(timeout)))
        }
        Err(error) => SendResult::NoResponse(format!("no response: {}", format_root_cause(error))),
    }
}

/// The reason that a download or [`post_json`] failed. It never contains the URL, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{root_cause}")]
    Transport { root_cause: String },
    #[error("the server returned HTTP {status}")]
    PostStatus { status: http::StatusCode },
    #[error("the bulk job returned no https:// file URL")]
    InvalidFileUrl,
    #[error("the request for the file timed out")]
    RequestTimeout,
    #[error("the request for the file returned HTTP {status}")]
    DownloadStatus { status: u16 },
    #[error("the download of the file timed out")]
    DownloadTimeout,
    #[error("a line of the file exceeds {} MiB", .max_bytes >> 20)]
    LineTooLong { max_bytes: usize },
    #[error("the file is not UTF-8")]
    InvalidUtf8,
}

impl From<reqwest::Error> for TransferError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport { root_cause: format_root_cause(error) }
    }
}

/// Posts `json` to a URL that is not a configured endpoint. Errors never contain `url`.
pub async fn post_json(
    url: &str,
    json: &serde_json::Value,
    timeout: Duration,
) -> Result<(), TransferError> {
    let client = build_client((timeout / 2, Duration::ZERO, url.starts_with("https")))?;
    let request =
        client.post(url).header("content-type", "application/json").body(json.to_string());
    match request.timeout(timeout).send().await?.status() {
        status if status.is_success() => Ok(()),
        status => Err(TransferError::PostStatus { status }),
    }
}

fn build_request(
    connection_pool: &ConnectionPool,
    url: &str,
    request: &Request,
    credentials: &Credentials,
) -> Result<RequestBuilder, Box<dyn Error>> {
    let mut url = url::Url::parse(url)?;
    for (name, secret) in &credentials.query {
        url.query_pairs_mut().append_pair(name, secret.expose_secret());
    }
    let mut builder = connection_pool.get_client()?.request(request.method.parse()?, url);
    for (name, value) in &request.headers {
        builder = builder.header(name, value.as_bytes());
    }
    for (name, secret) in &credentials.headers {
        let mut value = HeaderValue::from_str(secret.expose_secret())?;
        value.set_sensitive(true);
        builder = builder.header(name, value);
    }
    if let Some((_, id)) = request
        .headers
        .iter()
        .find(|(name, _)| name == "webhook-id" && !credentials.signing_secrets.is_empty())
    {
        let unix_seconds = UNIX_EPOCH.elapsed()?.as_secs();
        builder = builder.header("webhook-timestamp", unix_seconds).header(
            "webhook-signature",
            sign_webhook(&credentials.signing_secrets, id, unix_seconds, &request.body),
        );
    }
    Ok(match (request.body.is_empty(), request.method.as_str()) {
        (true, "POST" | "PUT" | "PATCH") => builder.header("content-length", "0"),
        (true, _) => builder,
        (false, _) => builder.body(request.body.clone()),
    })
}

async fn read_response(
    mut response: Response,
    started_at: Instant,
    timeout: Duration,
) -> HttpResponse {
    let status = response.status().as_u16();
    let content_length = response.content_length();
    let headers = std::mem::take(response.headers_mut());
    let mut body = BytesMut::new();
    let mut reservation = None;
    let truncation_error = loop {
        if body.len() > MAX_UNRESERVED_BYTES && reservation.is_none() {
            let reserve = BODY_LIMIT.reserve_bytes(content_length);
            reservation = timeout_at(started_at + timeout, reserve).await.ok();
            if reservation.is_none() {
                break Some(format!(
                    "the body was not read within {}, because other large responses filled the buffer",
                    format_duration(timeout)
                ));
            }
        }
        match response.chunk().await {
            Ok(None) => break None,
            Ok(Some(chunk)) if body.len() + chunk.len() > MAX_BODY_BYTES => {
                break Some(format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20));
            }
            Ok(Some(chunk)) => body.extend_from_slice(&chunk),
            Err(error) if error.is_timeout() => {
                break Some(format!(
                    "the body was not received within {}",
                    format_duration(timeout)
                ));
            }
            Err(error) => {
                break Some(format!("the body was truncated: {}", format_root_cause(error)));
            }
        }
    };
    let body = match reservation {
        Some(reservation) => reservation.attach_to_body(body.freeze()),
        None => body.freeze(),
    };
    HttpResponse::new(status, headers, body, truncation_error)
}

/// Returns the message of the innermost error. The outer errors add little, and contain the URL
/// with its secrets.
fn format_root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
