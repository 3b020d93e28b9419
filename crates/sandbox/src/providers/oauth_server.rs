//! A mock OAuth server with single-use refresh tokens.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{MockRequest, MockResponse};

pub(crate) const ACCESS_TOKEN_PREFIX: &str = "sandbox-access-";
const AUTHORIZATION_CODE: &str = "sandbox-code";
/// Any other client secret is accepted.
const WRONG_SECRET: &str = "wrong";

#[derive(Debug)]
pub struct OAuthServer {
    pub token_ttl: Duration,
    /// A refresh is rejected if the last token was issued less than this duration ago.
    pub min_refresh_interval: Duration,
    /// The issue time of each token. Only the latest refresh token is valid.
    issue_times: Vec<Instant>,
}

impl OAuthServer {
    pub fn new(token_ttl: Duration, min_refresh_interval: Duration) -> Self {
        Self { token_ttl, min_refresh_interval, issue_times: Vec::new() }
    }

    /// Returns whether this server issued `token` and it has not expired at `now`.
    pub fn is_valid_token(&self, token: Option<&str>, now: Instant) -> bool {
        let token_index =
            token.and_then(|token| token.strip_prefix(ACCESS_TOKEN_PREFIX)?.parse::<usize>().ok());
        token_index
            .and_then(|token_index| self.issue_times.get(token_index))
            .is_some_and(|issued_at| now - *issued_at < self.token_ttl)
    }

    /// Returns `None` if `request` is not an OAuth request. Consent is granted immediately.
    pub fn handle_request(&mut self, request: &MockRequest) -> Option<MockResponse> {
        if !request.path.contains("/oauth") {
            return None;
        }
        if request.method == "GET" {
            let redirect_uri = request.get_parameter("redirect_uri")?;
            let state = request.get_parameter("state")?;
            return Some(MockResponse::from_json(302, &json!({})).with_header(
                "location",
                format!("{redirect_uri}?code={AUTHORIZATION_CODE}&state={state}"),
            ));
        }
        let fields = serde_json::Value::from(request.parse_fields()?);
        let build_error = |status, error, description| {
            MockResponse::from_json(
                status,
                &json!({"error": error, "error_description": description}),
            )
        };
        let latest_refresh_token =
            format!("sandbox-refresh-{}", self.issue_times.len().wrapping_sub(1));
        let is_too_early = self
            .issue_times
            .last()
            .is_some_and(|last| request.received_at - *last < self.min_refresh_interval);
        Some(match fields["grant_type"].as_str().unwrap_or_default() {
            _ if fields["client_secret"].as_str().is_none_or(|secret| secret == WRONG_SECRET) => {
                build_error(401, "invalid_client", "Wrong secret")
            }
            "refresh_token" if fields["refresh_token"] != *latest_refresh_token => {
                build_error(401, "unauthorized_client", "Old refresh token used")
            }
            "refresh_token" if is_too_early => {
                build_error(400, "access_denied", "Rate limit exceeded: access_token not expired")
                    .with_header("reason", "TooEarlyToRefreshTokens")
            }
            "authorization_code" if fields["code"] != AUTHORIZATION_CODE => {
                build_error(400, "invalid_grant", "Unknown code")
            }
            "refresh_token" | "authorization_code" | "client_credentials" => {
                self.issue_token(request.received_at)
            }
            _ => build_error(400, "unsupported_grant_type", "Unknown grant"),
        })
    }

    fn issue_token(&mut self, now: Instant) -> MockResponse {
        let token_index = self.issue_times.len();
        self.issue_times.push(now);
        let access_token = format!("{ACCESS_TOKEN_PREFIX}{token_index}");
        let refresh_token = format!("sandbox-refresh-{token_index}");
        let lifetime = self.token_ttl.as_secs().to_string();
        MockResponse::from_json(
            200,
            &json!({"access_token": access_token, "refresh_token": refresh_token, "token_type": "bearer", "expires_in": lifetime}),
        )
    }
}
