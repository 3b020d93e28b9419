//! OAuth 2: token requests and token responses.

use std::time::Duration;

use serde_json::{Map, Value, json};
use url::Url;

use super::{
    credentials::{ExposeSecret, Secret},
    request::{Encoding, Request},
    response::HttpResponse,
};
use crate::named_enum;

#[derive(Clone, Debug)]
pub struct OAuth {
    pub grant_type: GrantType,
    pub token_url: Url,
    pub authorize_url: Option<Url>,
    pub redirect_url: Option<String>,
    pub client_id: Secret,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub encoding: Encoding,
    /// Additional fields for the authorization code exchange.
    pub consent_fields: Vec<(String, String)>,
    pub renew_before: Duration,
    /// The minimum interval that the provider requires between token requests.
    pub min_interval: Duration,
    /// Defaults to the client secret, which is not stored in the database either.
    pub encryption_key: Secret,
}

named_enum! {
    pub enum GrantType { ClientCredentials, RefreshToken }
}

/// Does not implement `Debug`, so that tokens cannot be logged.
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
}

/// A redirect URL from which no authorization code can be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallbackError {
    #[error("the input is not an absolute URL")]
    InvalidUrl,
    #[error("the URL's `state` parameter does not match this authorization request")]
    StateMismatch,
    #[error("the provider returned no authorization code: {provider_error:?}")]
    MissingCode { provider_error: String },
}

impl OAuth {
    /// Builds a token request. Returns `None` if the grant type needs `refresh_token` and it is
    /// `None`.
    pub fn build_renewal_request(&self, refresh_token: Option<&str>) -> Option<Request> {
        Some(self.build_token_request(match self.grant_type {
            GrantType::ClientCredentials => {
                json!({"grant_type": "client_credentials", "scope": self.scope})
            }
            GrantType::RefreshToken => {
                json!({"grant_type": "refresh_token", "refresh_token": refresh_token?})
            }
        }))
    }

    pub fn build_consent_url(&self, state: &str) -> Option<Url> {
        let mut url = self.authorize_url.clone()?;
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", self.client_id.expose_secret())
            .append_pair("redirect_uri", self.redirect_url.as_ref()?)
            .extend_pairs(self.scope.iter().map(|scope| ("scope", scope)))
            .append_pair("state", state);
        Some(url)
    }

    /// Builds the request that exchanges the authorization code in `callback_url`, the URL to which
    /// the browser was redirected.
    pub fn build_code_exchange_request(
        &self,
        callback_url: &str,
        state: &str,
    ) -> Result<Request, CallbackError> {
        let url = Url::parse(callback_url.trim()).map_err(|_| CallbackError::InvalidUrl)?;
        let get_parameter =
            |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value);
        if get_parameter("state").as_deref() != Some(state) {
            return Err(CallbackError::StateMismatch);
        }
        let code = get_parameter("code").ok_or_else(|| CallbackError::MissingCode {
            provider_error: get_parameter("error").unwrap_or_default().into(),
        })?;
        let mut fields = json!({"grant_type": "authorization_code", "code": code, "redirect_uri": self.redirect_url});
        self.consent_fields.iter().for_each(|(name, value)| fields[name] = value.as_str().into());
        Ok(self.build_token_request(fields))
    }

    fn build_token_request(&self, fields: Value) -> Request {
        let non_null_fields =
            fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let client_fields =
            [("client_id", &self.client_id), ("client_secret", &self.client_secret)];
        let client_fields =
            client_fields.map(|(name, secret)| (name.into(), secret.expose_secret().into()));
        let fields: Map<_, _> = non_null_fields
            .map(|(name, value)| (name.clone(), value.clone()))
            .chain(client_fields)
            .collect();
        let headers = vec![("accept".into(), "application/json".into())];
        let mut request = Request { method: "POST".into(), headers, ..Request::default() };
        request.set_body(self.encoding, &fields.into()).expect("named strings fit any encoding");
        request
    }
}

impl Tokens {
    /// Parses the tokens and, if present, their lifetime. Some providers send `expires_in` as a
    /// string.
    pub fn from_response(response: &HttpResponse) -> Option<(Self, Option<Duration>)> {
        let body = response.parse_json()?;
        let get_string = |name: &str| {
            body.get(name)?.as_str().filter(|token| !token.is_empty()).map(String::from)
        };
        let seconds = body
            .get("expires_in")
            .and_then(|expires_in| expires_in.to_string().trim_matches('"').parse::<u32>().ok());
        let tokens =
            Self { access: get_string("access_token")?, refresh: get_string("refresh_token") };
        Some((
            tokens,
            seconds
                .filter(|seconds| *seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.into())),
        ))
    }
}
