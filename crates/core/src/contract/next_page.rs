//! Finds the next page of a list, within the endpoint's base URL.

use serde_json::Value;

use super::Endpoint;
use crate::{
    http::{
        paging::{Paging, find_next_link},
        request::Request,
        response::HttpResponse,
    },
    value::pointer::Pointer,
};

/// The reason that a paged list cannot be read to its end.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("the response is not JSON")]
    NotJson,
    #[error("the response has no list at `items` (\"{pointer}\")")]
    MissingItems { pointer: Pointer },
    #[error("no cursor at {pointer}")]
    MissingCursor { pointer: Pointer },
    #[error("the response has no boolean at {pointer}")]
    MissingBoolean { pointer: Pointer },
    /// The URL is omitted from this variant and the next, since it may contain credentials.
    #[error("the next page has no valid URL")]
    InvalidUrl,
    #[error("the next page is not under the endpoint's base URL")]
    OutsideBaseUrl,
    #[error("the provider returned the same page again")]
    RepeatedPage,
    #[error("there are more than {limit} pages")]
    TooManyPages { limit: u32 },
    #[error("more than {limit} objects match")]
    TooManyHits { limit: usize },
}

impl Paging {
    /// Returns the path, cursor or number of the page after `page_number`, or `None` if that is the
    /// last page.
    pub fn find_next_page(
        &self,
        endpoint: &Endpoint,
        (request, response): (&Request, &HttpResponse),
        items: &[Value],
        page_number: u32,
    ) -> Result<Option<String>, PageError> {
        let body = response.parse_json().ok_or(PageError::NotJson)?;
        let resolve_url = |url: Option<String>| {
            url.map(|url| to_endpoint_path(endpoint, request, &url)).transpose()
        };
        Ok(match self {
            Self::Link => resolve_url(find_next_link(response))?,
            Self::Url(pointer) => resolve_url(pointer.get_text(body))?,
            Self::Number { .. } => (!items.is_empty()).then(|| (page_number + 1).to_string()),
            Self::Cursor { cursor, more: None, .. } => cursor.get_text(body),
            Self::Cursor { cursor, more: Some(more), .. } => match more.find_first(body) {
                Some(Value::Bool(false)) => None,
                Some(Value::Bool(true)) => Some(
                    cursor
                        .get_text(body)
                        .ok_or_else(|| PageError::MissingCursor { pointer: cursor.clone() })?,
                ),
                _ => return Err(PageError::MissingBoolean { pointer: more.clone() }),
            },
        })
    }
}

/// Converts `url` to a path under the endpoint's base URL, so that credentials are sent nowhere
/// else. Removes query credentials, so that they are not stored.
fn to_endpoint_path(
    endpoint: &Endpoint,
    request: &Request,
    url: &str,
) -> Result<String, PageError> {
    let current_url = url::Url::parse(&endpoint.build_url(&request.path));
    let mut url = current_url
        .and_then(|current_url| current_url.join(url))
        .map_err(|_| PageError::InvalidUrl)?;
    let secrets = &endpoint.credentials.query;
    let is_secret = |pair: &str| {
        let name = form_urlencoded::parse(pair.as_bytes()).next();
        name.is_some_and(|(name, _)| secrets.iter().any(|(secret, _)| *secret == name))
    };
    let query = url.query().map(|query| {
        query.split('&').filter(|pair| !is_secret(pair)).collect::<Vec<_>>().join("&")
    });
    url.set_query(query.as_deref());
    url.set_fragment(None);
    match url.as_str().strip_prefix(&endpoint.build_url("")) {
        Some(path) if path.starts_with(['/', '?']) => Ok(path.into()),
        _ => Err(PageError::OutsideBaseUrl),
    }
}
