//! Renews the OAuth token of an endpoint.
//!
//! One replica at a time requests a new token and stores it. Every replica, including that one,
//! loads the token from the database, so that no token is used before it is durable.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sluis_core::{
    classify::ClassifiedResponse,
    contract::{
        Endpoint, Route,
        budget::Cost,
        step::{Step, WorkKind},
    },
    http::{
        class::ResponseClass,
        credentials::{Credentials, Secret},
        oauth::{OAuth, Tokens},
        request::Request,
        response::SendResult,
        token_cipher::{decrypt_tokens, encrypt_tokens},
    },
    limits::{
        admission::{Denied, Permit, RouteKey, admit_request},
        hold::{Hold, HoldCause, HoldScope, NewHold},
        meters::{LockedMeters, Meters},
        slot_leases::WorkerId,
    },
    value::{pool::Pool, time::Timestamp},
};
use sluis_store::{
    Result, Store,
    auth::oauth_tokens::{NewOAuthToken, OAuthTokenInfo},
    with_default_timeout,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, RwLock},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::http::{self, ConnectionPool};
use crate::SYSTEM_AUTHOR;

/// The polling interval while another replica renews the token, or renewal is not yet allowed.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The minimum delay after a failed renewal or a rejected token.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
/// If a token that replaced a rejected one is itself rejected before this age, another renewal will
/// not help.
const MIN_TOKEN_AGE: Duration = Duration::from_secs(60);
/// No request starts within this margin of a token's expiry.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);

/// The renewal state that all token managers of a process share with its dispatcher.
#[derive(Default)]
pub struct TokenRenewals {
    pub completed: Notify,
    in_progress: RwLock<()>,
    /// Owned here and not by a token manager, so that a reload does not abort a renewal.
    tasks: Mutex<JoinSet<()>>,
}

impl TokenRenewals {
    /// Waits for running renewals and blocks new ones permanently. Exiting during a renewal would
    /// lose the new refresh token.
    pub async fn shut_down(&self) {
        std::mem::forget(self.in_progress.write().await);
    }
}

pub struct TokenManager {
    endpoint: Arc<Endpoint>,
    oauth: OAuth,
    store: Store,
    connection_pool: Arc<ConnectionPool>,
    /// The runtime for renewals. A dispatcher's runtime may shut down while connections that it
    /// opened are still needed.
    runtime: Handle,
    state: Mutex<TokenState>,
}

/// Ends a renewal when it is dropped, so that a panic does not block all later renewals.
struct RenewalGuard<'a> {
    manager: &'a TokenManager,
    renewals: &'a TokenRenewals,
}

impl Drop for RenewalGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.manager.lock_state();
        state.is_renewing = false;
        if std::thread::panicking() {
            state.suspended_until = Some(Instant::now() + MIN_RETRY_DELAY);
        }
        self.renewals.completed.notify_one();
    }
}

#[derive(Default)]
struct TokenState {
    token: Option<Arc<Token>>,
    /// The latest token generation that the provider rejected.
    rejected_generation: i64,
    is_renewing: bool,
    /// After a rejection that triggers a hold, renewals are suspended until this time, so that the
    /// hold is placed first.
    suspended_until: Option<Instant>,
}

pub struct Token {
    pub secret: Secret,
    /// The endpoint's credentials, with this token added.
    pub credentials: Credentials,
    generation: i64,
    /// When the token is due for renewal, and when it may no longer be used.
    deadlines: Option<(Instant, Instant)>,
    min_age_reached_at: Instant,
}

/// The reason that a token request failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TokenError {
    pub message: String,
    /// Whether the error requires operator action, so that a retry cannot help.
    pub is_permanent: bool,
    delay: Option<Duration>,
}

impl TokenManager {
    pub fn new(
        endpoint: &Arc<Endpoint>,
        store: &Store,
        connection_pool: &Arc<ConnectionPool>,
    ) -> Option<Self> {
        let oauth = endpoint.oauth.clone()?;
        let state = Mutex::default();
        Some(Self {
            endpoint: endpoint.clone(),
            oauth,
            store: store.clone(),
            connection_pool: connection_pool.clone(),
            runtime: Handle::current(),
            state,
        })
    }

    pub fn get_token(&self) -> Option<Arc<Token>> {
        self.lock_state().token.clone().filter(|token| {
            token.deadlines.is_none_or(|(_, usable_until)| Instant::now() < usable_until)
        })
    }

    pub fn is_ready(self: &Arc<Self>, renewals: &Arc<TokenRenewals>) -> bool {
        let token = self.get_token();
        let mut state = self.lock_state();
        let is_suspended = state.suspended_until.is_some_and(|until| Instant::now() < until);
        if token.as_ref().is_none_or(|token| token.is_due()) && !is_suspended && !state.is_renewing
        {
            state.is_renewing = true;
            let mut tasks = renewals.tasks.lock().unwrap_or_else(PoisonError::into_inner);
            while let Some(joined) = tasks.try_join_next() {
                if let Err(error) = joined {
                    tracing::error!(%error, "a token renewal panicked");
                }
            }
            tasks.spawn_on(self.clone().renew_in_background(renewals.clone()), &self.runtime);
        }
        token.is_some()
    }

    /// Discards `token` after a 401 response. Returns `true` if a new token may help.
    pub fn handle_rejection(&self, token: &Token) -> bool {
        let mut state = self.lock_state();
        state.rejected_generation = state.rejected_generation.max(token.generation);
        state.token.take_if(|current| current.generation == token.generation);
        let may_help = Instant::now() >= token.min_age_reached_at;
        state.suspended_until = (!may_help).then(|| Instant::now() + MIN_RETRY_DELAY);
        may_help
    }

    async fn renew_in_background(self: Arc<Self>, renewals: Arc<TokenRenewals>) {
        let _renewal = RenewalGuard { manager: &self, renewals: &renewals };
        let result = {
            let _guard = renewals.in_progress.read().await;
            self.renew().await
        };
        match result {
            Ok(Some(token_error)) if token_error.is_permanent => {
                self.place_hold(token_error.message).await
            }
            Ok(Some(TokenError { message, .. })) => {
                tracing::warn!(
                    endpoint = self.endpoint.name,
                    problem = message,
                    "token renewal failed"
                )
            }
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(endpoint = self.endpoint.name, %error, "token renewal failed")
            }
        }
        if self.get_token().is_none_or(|token| token.is_due()) {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Loads the stored token, and renews it if renewal is due, `min_interval` allows it, no
    /// other replica is renewing it and the ledger is not held as `restored`.
    pub async fn renew(&self) -> Result<Option<TokenError>> {
        let (grant, tokens, now) = self.load_token().await?;
        if self.get_token().is_some_and(|token| !token.is_due()) {
            return Ok(None);
        }
        let refresh_token = tokens.and_then(|tokens| tokens.refresh);
        let Some(request) = self.oauth.build_renewal_request(refresh_token.as_deref()) else {
            let message = match grant.generation {
                0 => "OAuth consent has not been granted",
                _ => "the stored refresh token is missing, or was encrypted with another key",
            };
            return Ok(Some(TokenError {
                message: message.into(),
                is_permanent: true,
                delay: None,
            }));
        };
        // A copy of the ledger would consume the original's single-use refresh token. Other holds
        // do not apply here, so that a manual command can test new credentials.
        let mut holds = with_default_timeout(self.store.list_active_holds()).await?;
        holds.retain(|hold| hold.cause == HoldCause::Restored);
        let Ok(permit) = self.admit_token_request(&holds) else {
            return Ok(self.get_token().is_none().then(|| TokenError {
                message: "the OAuth token is not renewed while the ledger is held as `restored`, \
                    because it may be a copy; see `sluis adopt --help`"
                    .into(),
                is_permanent: false,
                delay: None,
            }));
        };
        if !with_default_timeout(self.store.begin_renewal(
            &grant,
            self.oauth.min_interval,
            self.endpoint.timeout * 2,
        ))
        .await?
        {
            return Ok(None);
        }
        let is_forced =
            grant.generation > 0 && self.lock_state().rejected_generation == grant.generation;
        match self.request_token(permit, &request, refresh_token, now).await {
            Ok(new_grant) => {
                let new_grant = NewOAuthToken { is_forced, ..new_grant };
                while let Err(error) = with_default_timeout(self.store.save_oauth_token(
                    &grant.endpoint,
                    Some(grant.generation),
                    &new_grant,
                ))
                .await
                {
                    tracing::error!(endpoint = grant.endpoint, %error, "cannot store the new token; retrying");
                    sleep(POLL_INTERVAL).await;
                }
                self.load_token().await.map(|_| None)
            }
            Err(token_error) => {
                let delay = token_error
                    .delay
                    .unwrap_or_default()
                    .max(self.endpoint.retry[Pool::Live].compute_max_backoff(2));
                with_default_timeout(self.store.record_renewal_failure(
                    &grant,
                    &token_error.message,
                    delay.max(MIN_RETRY_DELAY),
                ))
                .await?;
                Ok(Some(token_error))
            }
        }
    }

    /// Exchanges the authorization code in `request` for tokens. No hold applies, because a new
    /// consent consumes no stored token.
    pub async fn exchange_code(
        &self,
        request: &Request,
        now: Timestamp,
    ) -> Result<NewOAuthToken, TokenError> {
        let permit = self.admit_token_request(&[]).expect("only a hold denies a token request");
        self.request_token(permit, request, None, now).await
    }

    /// The token URL uses none of the endpoint's budgets and slots, so only `holds` apply.
    fn admit_token_request(&self, holds: &[Hold]) -> Result<Permit, Denied> {
        let route = Route { budgets: Vec::new(), ..Route::new(&self.endpoint, "token") };
        let key = RouteKey { route: &route, pool: Pool::Live, kind: WorkKind::Verification };
        let worker = WorkerId(uuid::Uuid::nil());
        let mut meters = LockedMeters::new(Meters::default(), worker, Duration::ZERO);
        admit_request(key, Cost::MIN, holds, &mut meters)
    }

    /// Sends a token request. The expiry is computed from `now`, which must not be later than the
    /// request. Retains `refresh_token` if the response contains no new one.
    async fn request_token(
        &self,
        _permit: Permit,
        request: &Request,
        refresh_token: Option<String>,
        now: Timestamp,
    ) -> Result<NewOAuthToken, TokenError> {
        let url = self.oauth.token_url.as_str();
        let timeout = self.endpoint.timeout;
        let mut result = http::send_request(
            &self.connection_pool,
            url,
            request,
            &Credentials::default(),
            timeout,
        )
        .await;
        if let SendResult::Response(response) = &mut result {
            if let Some((tokens, lifetime)) =
                Tokens::from_response(response).filter(|_| response.status == 200)
            {
                let tokens = Tokens { refresh: tokens.refresh.or(refresh_token), ..tokens };
                let ciphertext = encrypt_tokens(
                    &self.oauth.encryption_key,
                    &self.endpoint.name,
                    &tokens,
                    rand::random(),
                );
                return Ok(NewOAuthToken {
                    ciphertext,
                    expires_at: lifetime.map(|lifetime| now + lifetime),
                    is_forced: false,
                });
            }
            refresh_token.into_iter().for_each(|token| response.redact_secret(&token.into()));
        }
        let classified = ClassifiedResponse::new(
            &Route::new(&self.endpoint, "token"),
            Step::Fetch,
            Cost::MIN,
            &result,
            now,
        );
        let message = match classified.class {
            // Omits the body, which may contain tokens under unknown field names.
            ResponseClass::Success => "the token endpoint's response has no `access_token`".into(),
            _ => format!("the token endpoint returned no token: {}", classified.format_summary()),
        };
        let is_permanent = !matches!(
            classified.class,
            ResponseClass::Throttled
                | ResponseClass::Transient
                | ResponseClass::Unknown
                | ResponseClass::Contended
        );
        Err(TokenError { message, is_permanent, delay: classified.delay })
    }

    async fn load_token(&self) -> Result<(OAuthTokenInfo, Option<Tokens>, Timestamp)> {
        let queried_at = Instant::now();
        let (grant, ciphertext, now) =
            with_default_timeout(self.store.load_oauth_token(&self.endpoint.name)).await?;
        let tokens = ciphertext.and_then(|ciphertext| {
            decrypt_tokens(&self.oauth.encryption_key, &grant.endpoint, &ciphertext)
        });
        let mut state = self.lock_state();
        if let Some(tokens) =
            tokens.as_ref().filter(|_| grant.generation > state.rejected_generation)
        {
            let to_instant = |timestamp: Timestamp| queried_at + timestamp.duration_since(now);
            let received_at = grant.received_at.unwrap_or(now);
            let deadlines = grant.expires_at.map(|expires_at| {
                let lifetime = expires_at.duration_since(received_at);
                let renew_at = expires_at.saturating_sub(self.oauth.renew_before.min(lifetime / 2));
                (
                    to_instant(renew_at),
                    to_instant(expires_at.saturating_sub(EXPIRY_MARGIN.min(lifetime / 10))),
                )
            });
            let secret = tokens.access.as_str().into();
            let mut credentials = self.endpoint.credentials.clone();
            credentials.add_bearer(&secret);
            let min_age_reached_at =
                to_instant(if grant.is_forced { received_at + MIN_TOKEN_AGE } else { now });
            state.token = Some(
                Token {
                    secret,
                    credentials,
                    generation: grant.generation,
                    deadlines,
                    min_age_reached_at,
                }
                .into(),
            );
        }
        Ok((grant, tokens, now))
    }

    async fn place_hold(&self, hold_reason: String) {
        let hold = NewHold::new(
            HoldScope::Endpoint(self.endpoint.name.clone()),
            HoldCause::Unauthorized,
            hold_reason,
        );
        match with_default_timeout(self.store.place_hold(&hold, SYSTEM_AUTHOR)).await {
            Ok(true) => super::log_hold(&hold),
            Ok(false) => {}
            Err(error) => {
                tracing::error!(endpoint = self.endpoint.name, %error, "cannot place the hold")
            }
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, TokenState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Token {
    fn is_due(&self) -> bool {
        self.deadlines.is_some_and(|(renew_at, _)| Instant::now() >= renew_at)
    }
}
