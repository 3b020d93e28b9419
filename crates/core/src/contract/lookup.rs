//! Lookups: paginated searches for an action's object at the provider.

use serde_json::Value;

use crate::{
    contract::{Endpoint, PageError},
    http::{
        paging::{Paging, compute_page_hash},
        request::{Request, RequestTemplate},
        response::HttpResponse,
    },
    template::{
        RenderError, Scope, Template,
        condition::{Conditions, Criteria},
        fail_invalid,
    },
    value::{pointer::Pointer, time::Timestamp},
};

/// A lookup that needs more pages than this fails, because its filter is not working.
pub const MAX_PAGES: u32 = 1000;
const MAX_HITS: usize = 200;

#[derive(Clone, Debug)]
pub struct Lookup {
    pub request: RequestTemplate,
    /// Points to the list of candidates, or to the single candidate.
    pub items: Pointer,
    /// Evaluated locally on every item, because providers may ignore filters.
    pub matches: Conditions,
    /// The status that this provider returns if the object does not exist.
    pub absent_status: Option<u16>,
    pub paging: Paging,
}

/// The position and results of a lookup in progress.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LookupCursor {
    pub started_at: Timestamp,
    /// The index of the current lookup in the operation's `lookups`.
    pub lookup_index: usize,
    pub page_count: u32,
    /// The next page's path, cursor or number.
    pub next_page: Option<String>,
    /// A hash of the previous page.
    pub previous_page_hash: Option<String>,
    pub hits: Vec<LookupHit>,
    /// An item matched numerically, but not as exact text.
    pub has_inexact_match: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LookupHit {
    pub target_id: Option<String>,
    pub match_result: MatchResult,
}

/// The result of comparing an object at the provider with the expected values.
#[derive(Clone, Debug, PartialEq)]
pub enum MatchResult {
    Matches,
    /// The object matches within a tolerance.
    WithinTolerance(String),
    Pending,
    Differs(String),
}

pub struct LookupPage<'a> {
    pub items: &'a [Value],
    pub next_page: Option<String>,
}

impl Lookup {
    pub fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        self.request.iter_templates().chain(self.matches.iter_templates())
    }

    pub fn render_request(
        &self,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Request, RenderError> {
        self.paging.render_request(&self.request, scope, next)
    }

    pub fn render_criteria(&self, scope: &Scope) -> Result<Criteria<'_>, RenderError> {
        match self.matches.render(scope)? {
            criteria if criteria.is_empty() => {
                fail_invalid("`match` is empty, so every item would match")
            }
            _ if self.matches.has_only_constants_after_render(scope) => fail_invalid(
                "all values of `match` are omitted, so another action's object would match",
            ),
            criteria => Ok(criteria),
        }
    }

    /// Parses one page. An unexpected response is an error, and never means that the object is
    /// absent.
    pub fn parse_page<'a>(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        response: &'a HttpResponse,
        page_number: u32,
    ) -> Result<LookupPage<'a>, PageError> {
        let body = response.parse_json().ok_or(PageError::NotJson)?;
        let items = match self.items.find_first(body) {
            Some(Value::Array(items)) => items.as_slice(),
            Some(object @ Value::Object(_)) if self.absent_status.is_some() => {
                std::slice::from_ref(object)
            }
            _ => return Err(PageError::MissingItems { pointer: self.items.clone() }),
        };
        let next = self.paging.find_next_page(endpoint, (request, response), items, page_number)?;
        Ok(LookupPage { items, next_page: next })
    }
}

impl LookupCursor {
    /// Advances past `page`. Returns `true` if it was the last page of the last of `lookup_count`
    /// lookups.
    pub fn advance_page(
        &mut self,
        page: LookupPage,
        lookup_count: usize,
    ) -> Result<bool, PageError> {
        self.page_count += 1;
        if page.next_page.is_none() {
            self.lookup_index += 1;
            self.page_count = 0;
            self.next_page = None;
            self.previous_page_hash = None;
            return Ok(self.lookup_index >= lookup_count);
        }
        let hash = compute_page_hash(page.items);
        if page.next_page == self.next_page || (hash.is_some() && hash == self.previous_page_hash) {
            return Err(PageError::RepeatedPage);
        }
        if self.page_count >= MAX_PAGES {
            return Err(PageError::TooManyPages { limit: MAX_PAGES });
        }
        self.next_page = page.next_page;
        self.previous_page_hash = hash;
        Ok(false)
    }

    /// Adds `hit` unless its target id is already recorded: pages can shift and lookups can
    /// overlap, so an object may appear twice.
    pub fn add_hit(&mut self, hit: LookupHit) -> Result<(), PageError> {
        let is_duplicate = hit.target_id.is_some()
            && self.hits.iter().any(|existing| existing.target_id == hit.target_id);
        self.hits.extend((!is_duplicate).then_some(hit));
        if self.hits.len() > MAX_HITS {
            Err(PageError::TooManyHits { limit: MAX_HITS })
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn repeated_page_fails_lookup() {
        let items = [json!({"id": 1})];
        let mut cursor = LookupCursor::default();
        assert_eq!(
            cursor.advance_page(LookupPage { items: &items, next_page: Some("2".into()) }, 1),
            Ok(false)
        );
        assert_eq!(
            cursor.advance_page(LookupPage { items: &items, next_page: Some("3".into()) }, 1),
            Err(PageError::RepeatedPage)
        );
    }
}
