//! A source's paged listing.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{ListingCursor, SourceError};
use crate::{
    contract::{
        PageError,
        source::{Listing, Source},
    },
    http::{paging::compute_page_hash, request::Request, response::HttpResponse},
    template::{EvaluationLimits, RenderError, Scope},
    value::time::{Timestamp, Window},
};

/// Intake rejects longer keys, and they would not fit in an index entry.
const MAX_KEY_BYTES: usize = 1600;

pub struct PageItem<'a> {
    pub key: String,
    pub time: Option<Timestamp>,
    pub item: &'a Value,
}

pub struct ListedPage<'a> {
    /// The items in the window, deduplicated by key.
    pub items: Vec<PageItem<'a>>,
    /// The number of items in the response, including those omitted from `items`.
    pub item_count: u64,
    pub next_cursor: Option<String>,
    pub hash: Option<String>,
}

/// Returns the template variables `from`, `to` and `sweep`. The window is widened to whole seconds,
/// since few provider filters accept fractions.
pub(super) fn create_window_variables(window: Window, is_sweep: bool) -> Map<String, Value> {
    let Window { from, to } = window.widen_to_seconds();
    Map::from_iter([
        ("from".into(), from.to_rfc3339().into()),
        ("to".into(), to.to_rfc3339().into()),
        ("sweep".into(), is_sweep.into()),
    ])
}

impl Listing {
    /// Returns an error if `window` starts before the listing's `reach`, so that it cannot
    /// be listed completely.
    pub fn find_reach_error(&self, window: Window, now: Timestamp) -> Option<SourceError> {
        let reach = self.reach.filter(|reach| window.from < now.saturating_sub(*reach))?;
        Some(SourceError::BeyondReach { reach, earliest: now.saturating_sub(reach) })
    }

    pub fn render_request(
        &self,
        cursor: &ListingCursor,
        is_sweep: bool,
    ) -> Result<Request, RenderError> {
        let variables =
            create_window_variables(cursor.get_current_window().unwrap_or_default(), is_sweep);
        self.paging.render_request(
            &self.request,
            &Scope::new(&variables, &EvaluationLimits::default()),
            cursor.get_page_cursor(),
        )
    }

    /// Parses one page. Items whose time is outside `window` are omitted, since providers may
    /// ignore filters.
    pub fn parse_page<'a>(
        &self,
        source: &Source,
        cursor: &ListingCursor,
        request_and_response: (&Request, &'a HttpResponse),
        window: Option<Window>,
    ) -> Result<ListedPage<'a>, PageError> {
        let list = request_and_response
            .1
            .parse_json()
            .and_then(|body| self.items.find_first(body)?.as_array());
        let list = list.ok_or_else(|| PageError::MissingItems { pointer: self.items.clone() })?;
        let mut seen_keys = std::collections::HashSet::new();
        let items = list
            .iter()
            .map(|item| source.create_page_item(item))
            .filter(|listed| listed.is_within(window) && seen_keys.insert(listed.key.clone()))
            .collect();
        let next = self.paging.find_next_page(
            &source.route.endpoint,
            request_and_response,
            list,
            cursor.get_page_number(),
        )?;
        Ok(ListedPage {
            items,
            item_count: list.len() as u64,
            next_cursor: next,
            hash: compute_page_hash(list),
        })
    }
}

impl Source {
    /// Extracts the key and the time of `item`. An item without a valid key or time is retained, so
    /// that its owner can review it.
    pub fn create_page_item<'a>(&self, item: &'a Value) -> PageItem<'a> {
        let key = self
            .render_key(item)
            .ok()
            .filter(|key| key.len() <= MAX_KEY_BYTES && !key.contains('\0'));
        PageItem {
            key: key.unwrap_or_else(|| hex::encode(Sha256::digest(item.to_string()))),
            time: self.render_time(item).ok().flatten(),
            item,
        }
    }
}

impl PageItem<'_> {
    pub fn is_within(&self, window: Option<Window>) -> bool {
        window.zip(self.time).is_none_or(|(window, time)| window.contains(time))
    }
}
