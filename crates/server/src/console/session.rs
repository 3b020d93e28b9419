//! Console sessions: sign-in, sign-out, and the extractors that authenticate pages and forms.

use std::{collections::HashMap, ops::Deref, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request, State},
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::{
    CookieJar, WithRejection,
    cookie::{Cookie, SameSite},
};
use maud::{Html, html};
use sluis_core::review::roles::{Principal, STAFF_ROLES};
use sluis_engine::admin::types::TokenInfo;
use subtle::ConstantTimeEq;

use super::{
    PagePath,
    layout::{PageError, render_standalone_page},
};
use crate::{
    ApiError, AppState,
    middleware::{auth::Caller, body::RequestBody},
};

const COOKIE_NAME: &str = "sluis_session";
const COOKIE_PATH: &str = "/console";
const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);

/// A user with a valid session cookie and a staff role.
pub struct SessionUser {
    caller: Caller,
    csrf_token: String,
}

/// A posted form whose CSRF token matches the session's.
pub struct SubmittedForm(pub SessionUser, pub FormFields);

/// The fields of a form or query string. Fields with an empty value are omitted.
#[derive(Clone, Default)]
pub struct FormFields(pub HashMap<String, String>);

pub fn build_sign_in_path(secret: &str) -> String {
    format!("/console/sign-in/{secret}")
}

impl Deref for SessionUser {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl SessionUser {
    pub fn render_form(&self, action: &str, content: Html) -> Html {
        html! { form method="post" action=(action) { input type="hidden" name="form_key" value=(self.csrf_token); (content) } }
    }
}

impl FormFields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(encoded)
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn get_owned(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }
}

impl<S: Sync> FromRequestParts<S> for FormFields {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl FromRequestParts<AppState> for SessionUser {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, PageError> {
        let cookies = CookieJar::from_headers(&parts.headers);
        let cookie = cookies.get(COOKIE_NAME).ok_or(PageError::SignInRequired)?;
        let session =
            app.gateway.find_session(cookie.value()).await?.ok_or(PageError::SignInRequired)?;
        let principal = Principal::from(session.token);
        principal.require_any_role(&STAFF_ROLES)?;
        Ok(Self { caller: Caller::new(app, principal), csrf_token: session.csrf_token })
    }
}

impl FromRequest<AppState> for SubmittedForm {
    type Rejection = PageError;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, PageError> {
        let (mut parts, body) = request.into_parts();
        let user = SessionUser::from_request_parts(&mut parts, app).await?;
        let fields = FormFields::parse(
            &RequestBody::from_request(Request::from_parts(parts, body), app).await?.0,
        );
        match bool::from(
            fields.get("form_key").unwrap_or_default().as_bytes().ct_eq(user.csrf_token.as_bytes()),
        ) {
            true => Ok(Self(user, fields)),
            false => Err(build_csrf_error()),
        }
    }
}

fn build_csrf_error() -> PageError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        "this form is not from this session; go back and load the page again",
    )
    .into()
}

fn build_session_cookie(secret: String, is_https: bool) -> Cookie<'static> {
    Cookie::build((COOKIE_NAME, secret))
        .path(COOKIE_PATH)
        .max_age(SESSION_TTL.try_into().expect("SESSION_TTL is less than i64::MAX seconds"))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_https)
        .build()
}

pub async fn show_sign_in_form() -> Response {
    render_sign_in_page(StatusCode::OK, None)
}

pub async fn sign_in(
    State(app): State<AppState>,
    headers: HeaderMap,
    RequestBody(body): RequestBody,
) -> Result<Response, PageError> {
    // There is no session and so no CSRF token yet, so rely on the `Sec-Fetch-Site` header.
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Err(build_csrf_error());
    }
    let token_info = app
        .gateway
        .find_token(FormFields::parse(&body).get("token").unwrap_or_default().trim())
        .await?;
    start_session(&app, &headers, token_info, "That token is unknown or revoked.").await
}

pub async fn sign_in_with_link(
    State(app): State<AppState>,
    headers: HeaderMap,
    WithRejection(Path(link), _): PagePath,
) -> Result<Response, PageError> {
    let token_info = app.gateway.redeem_sign_in_link(&link).await?;
    start_session(&app, &headers, token_info, "That link has been used, or has expired.").await
}

pub async fn sign_out(
    State(app): State<AppState>,
    cookies: CookieJar,
    _: SubmittedForm,
) -> Result<Response, PageError> {
    app.gateway.delete_session(cookies.get(COOKIE_NAME).map_or("", Cookie::value)).await?;
    let cookies = cookies.remove(Cookie::build(COOKIE_NAME).path(COOKIE_PATH));
    Ok((cookies, Redirect::to("/console/sign-in")).into_response())
}

async fn start_session(
    app: &AppState,
    headers: &HeaderMap,
    token_info: Option<TokenInfo>,
    invalid_token_message: &str,
) -> Result<Response, PageError> {
    let Some(principal) = token_info.map(Principal::from) else {
        return Ok(render_sign_in_page(StatusCode::FORBIDDEN, Some(invalid_token_message)));
    };
    if principal.require_any_role(&STAFF_ROLES).is_err() {
        return Ok(render_sign_in_page(
            StatusCode::FORBIDDEN,
            Some("That is an application's token. It has no role that can use the console."),
        ));
    }
    let secret = app
        .gateway
        .create_session(&principal, SESSION_TTL)
        .await?
        .ok_or(PageError::SignInRequired)?;
    let is_https = app
        .runtime
        .get_active_config()
        .config
        .public_url
        .as_ref()
        .is_some_and(|url| url.scheme() == "https")
        || headers.get("x-forwarded-proto").is_some_and(|protocol| protocol == "https");
    let cookies = CookieJar::new().add(build_session_cookie(secret, is_https));
    Ok((cookies, Redirect::to("/console")).into_response())
}

fn render_sign_in_page(status: StatusCode, error: Option<&str>) -> Response {
    let content = html! {
        h1 { "Sign in" }
        @if let Some(error) = error { p.notice.bad role="alert" { (error) } }
        form method="post" action="/console/sign-in" {
            label { "Your personal token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            button.primary { "Sign in" }
        }
        p.quiet { "Your administrator can create one with " code { "sluis token create" } "." }
    };
    render_standalone_page(status, "Sign in", content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_cookie_is_secure_only_for_https() {
        let format_cookie = |is_https| build_session_cookie("abc".into(), is_https).to_string();
        assert_eq!(
            format_cookie(true),
            "sluis_session=abc; HttpOnly; SameSite=Lax; Secure; Path=/console; Max-Age=43200"
        );
        assert!(!format_cookie(false).contains("Secure"));
    }
}
