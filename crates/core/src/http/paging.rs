//! Pagination strategies for list requests.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    request::{Request, RequestTemplate},
    response::HttpResponse,
};
use crate::{
    template::{RenderError, Scope},
    value::pointer::Pointer,
};

#[derive(Clone, Debug, Default)]
pub enum Paging {
    /// Follows a `Link: <…>; rel="next"` header if there is one.
    #[default]
    Link,
    /// The body contains the next page's URL.
    Url(Pointer),
    /// The body contains a cursor, which is passed in the query field `param` or the variable
    /// `cursor`.
    Cursor { cursor: Pointer, more: Option<Pointer>, param: Option<String> },
    /// Counts pages from 1 in the query field `param`, until one is empty.
    Number { param: String },
}

impl Paging {
    /// Renders the request for the page that `next` identifies, or for the first page if it is
    /// `None`.
    pub fn render_request(
        &self,
        template: &RequestTemplate,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Request, RenderError> {
        let mut request = template.render(&scope.with_variable("cursor", &next.into()))?;
        match (self, next) {
            (Self::Link | Self::Url(_), Some(path)) => request.path = path.into(),
            (Self::Cursor { param: Some(param), .. } | Self::Number { param }, Some(next)) => {
                request.add_query(&json!({ param: next }))?
            }
            _ => {}
        }
        Ok(request)
    }
}

/// Hashes `items` to detect a repeated page. Returns `None` for an empty page, because consecutive
/// empty pages do not indicate a loop.
pub fn compute_page_hash(items: &[Value]) -> Option<String> {
    let text: String = items.iter().map(Value::to_string).collect();
    (!text.is_empty()).then(|| hex::encode(&Sha256::digest(text)[..8]))
}

pub(crate) fn find_next_link(response: &HttpResponse) -> Option<String> {
    let headers = response.headers.get_all("link").iter().filter_map(|value| value.to_str().ok());
    headers.flat_map(|header| header.split('<')).find_map(|link| {
        let (url, parameters) = link.split_once('>')?;
        let parameters = parameters.to_ascii_lowercase().replace(['"', ','], " ");
        let relations =
            parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix("rel"))?;
        relations.split([' ', '=']).any(|relation| relation == "next").then(|| url.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_link_is_found_among_other_relations() {
        let link =
            |header| find_next_link(&HttpResponse::from_test_parts(200, &[("link", header)], ""));
        assert_eq!(link(r#"</a?p=1>; rel="prev", </a?p=3,4>; rel="next""#).unwrap(), "/a?p=3,4");
        assert_eq!(link("</b>; title=x; REL=next").unwrap(), "/b");
        assert_eq!(link(r#"</next>; rel="last"; title="next""#), None);
    }
}
