//! The entry point of a network front end.

use std::time::Duration;

use http::HeaderMap;
use sluis_config::Config;
use sluis_core::{contract::source::Source, review::roles::Principal};
use sluis_store::{
    Result, Store,
    auth::{sessions::Session, tokens::TokenInfo},
};

use super::Admin;
use crate::{runtime::handle::RuntimeHandle, sources};

/// Handles the requests that have no principal yet: authentication and webhooks. Every other
/// request goes through the [`Admin`] that it creates.
#[derive(Clone)]
pub struct Gateway {
    store: Store,
}

impl Gateway {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    pub fn create_admin<'a>(&'a self, config: &'a Config, principal: &'a Principal) -> Admin<'a> {
        Admin { store: &self.store, config, principal }
    }

    /// Returns `None` if `token` is unknown or revoked.
    pub async fn find_token(&self, token: &str) -> Result<Option<TokenInfo>> {
        self.store.find_token(token).await
    }

    /// Deletes the sign-in link with `secret`, and returns its token if the link was valid.
    pub async fn redeem_sign_in_link(&self, secret: &str) -> Result<Option<TokenInfo>> {
        self.store.delete_session(secret, true).await
    }

    /// Returns the secret of a new session, or `None` if the token of `principal` was revoked.
    pub async fn create_session(
        &self,
        principal: &Principal,
        ttl: Duration,
    ) -> Result<Option<String>> {
        self.store.create_session(&principal.name, false, ttl).await
    }

    pub async fn find_session(&self, secret: &str) -> Result<Option<Session>> {
        self.store.find_session(secret).await
    }

    pub async fn delete_session(&self, secret: &str) -> Result<()> {
        self.store.delete_session(secret, false).await.map(drop)
    }

    /// Stores a webhook whose signature has been verified. Returns `false` if it is a duplicate.
    pub async fn receive_webhook(
        &self,
        runtime: &RuntimeHandle,
        source: &Source,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<bool> {
        sources::receive_webhook(&self.store, runtime, source, headers, body).await
    }
}
