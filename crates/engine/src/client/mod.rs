//! The client for one endpoint: its connection pool, OAuth token and read cache.

mod body_limit;
mod cache;
mod download;
mod http;
pub mod manual;
pub mod metered_reader;
pub mod meters;
mod read_cause;
mod token_manager;

use std::sync::Arc;

use sluis_core::{
    contract::Endpoint,
    http::{credentials::Credentials, request::Request, response::SendResult},
    limits::{admission::Permit, hold::NewHold},
};
use sluis_store::Store;

use self::{cache::Cache, http::ConnectionPool};
pub use self::{
    http::{PoolRegistry, TransferError, post_json},
    read_cause::ReadCause,
    token_manager::{TokenManager, TokenRenewals},
};

pub struct EndpointClient {
    pub endpoint: Arc<Endpoint>,
    pub cache: Cache,
    pub token_manager: Option<Arc<TokenManager>>,
    connection_pool: Arc<ConnectionPool>,
}

pub struct SendOutcome {
    pub result: SendResult,
    /// Whether the provider rejected the token and a new one will be fetched.
    pub will_renew_token: bool,
}

impl EndpointClient {
    pub fn new(
        endpoint: &Arc<Endpoint>,
        store: &Store,
        registry: &mut PoolRegistry,
    ) -> reqwest::Result<Self> {
        let connection_pool = registry.get_pool(endpoint);
        // Builds a client now, so that missing root certificates cause an error at startup.
        connection_pool.get_client()?;
        let token_manager = TokenManager::new(endpoint, store, &connection_pool).map(Arc::new);
        Ok(Self {
            endpoint: endpoint.clone(),
            cache: Cache::default(),
            token_manager,
            connection_pool,
        })
    }

    /// Returns `true` if the endpoint needs no token or has a valid one. No write intent is
    /// committed for it before then. Starts a renewal if one is due.
    pub fn is_ready(&self, renewals: &Arc<TokenRenewals>) -> bool {
        self.token_manager.as_ref().is_none_or(|token_manager| token_manager.is_ready(renewals))
    }

    pub async fn send(&self, _permit: Permit, request: &Request) -> SendOutcome {
        let endpoint = &self.endpoint;
        let url = self.endpoint.build_url(&request.path);
        let send_with = async |credentials: &Credentials| {
            http::send_request(&self.connection_pool, &url, request, credentials, endpoint.timeout)
                .await
        };
        let Some(token_manager) = &self.token_manager else {
            return send_with(&endpoint.credentials).await.into();
        };
        let Some(token) = token_manager.get_token() else {
            return SendResult::NotSent("the OAuth token had just expired".into()).into();
        };
        let mut result = send_with(&token.credentials).await;
        let SendResult::Response(response) = &mut result else {
            return result.into();
        };
        // Redacts the token here, because no later stage knows its value.
        response.redact_secret(&token.secret);
        let will_renew_token = response.status == 401 && token_manager.handle_rejection(&token);
        SendOutcome { result, will_renew_token }
    }
}

impl From<SendResult> for SendOutcome {
    fn from(result: SendResult) -> Self {
        Self { result, will_renew_token: false }
    }
}

pub(crate) fn log_hold(NewHold { scope, cause, hold_reason, resume_at, .. }: &NewHold) {
    let until = resume_at.map(|timestamp| timestamp.to_string());
    tracing::error!(scope = scope.to_string(), %cause, evidence = hold_reason, until, "writes are held");
}
