//! Reads that take several requests: a full item, a list, or a source's listing.

use std::{collections::HashMap, hash::BuildHasher, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sluis_core::{
    contract::{
        Route,
        lookup::{LookupCursor, MAX_PAGES},
        retry_policy::RetryPolicy,
        source::{Reread, Source},
    },
    http::{
        request::{Request, RequestTemplate},
        response::HttpResponse,
    },
    limits::backoff::JitterSample,
    sources::{FetchError, ListQuery, ListingCursor},
    value::{
        pool::Pool,
        time::{Timestamp, Window},
    },
};
use sluis_store::db::locked_session::LockedSession;

use crate::{
    client::{
        ReadCause,
        metered_reader::{MeteredReader, PERMIT_TIMEOUT, ReadError, ReadRequest},
    },
    runtime::active_config::ActiveConfig,
};

/// The most attempts of one read in [`retry_read`].
const MAX_ATTEMPTS: u32 = 6;

/// Sends reads in one pool, within their budgets.
#[derive(Clone, Copy)]
pub(crate) struct ProviderReader<'a> {
    pub metered_reader: &'a MeteredReader,
    pub active_config: &'a ActiveConfig,
    pub pool: Pool,
}

/// The position in a listing that is not stored, and so starts again after a restart.
pub(crate) struct ListingReader<'a> {
    source: &'a Source,
    cursor: ListingCursor,
    /// Whether the windows apply to the time of the last change, and not to the source's `time`.
    is_by_change: bool,
    /// By the hash of each key: the part of the listing in which it was last seen. Only adjacent
    /// parts overlap, so earlier ones are dropped.
    seen_keys: HashMap<u64, i32>,
}

pub(crate) struct ListedItem {
    pub key: String,
    pub time: Option<Timestamp>,
    pub value: Value,
}

impl ProviderReader<'_> {
    async fn send(
        self,
        route: &Arc<Route>,
        template: &RequestTemplate,
        request: &Request,
    ) -> Result<HttpResponse, ReadError> {
        let read_request = ReadRequest {
            client: self.active_config.get_client(route),
            route,
            pool: self.pool,
            template,
        };
        self.metered_reader.send_read(read_request, request).await
    }

    /// As [`Self::send`], but it waits longer for its budget, since a [`ReadError::RetryAfter`] would discard
    /// the pages that have been read.
    async fn send_next_page(
        self,
        route: &Arc<Route>,
        template: &RequestTemplate,
        request: &Request,
    ) -> Result<HttpResponse, ReadError> {
        for _ in 1..MAX_ATTEMPTS {
            match self.send(route, template, request).await {
                Err(ReadError::RetryAfter(delay, _)) if delay < PERMIT_TIMEOUT => {
                    tokio::time::sleep(delay).await
                }
                result => return result,
            }
        }
        self.send(route, template, request).await
    }

    /// As [`Self::find_item`], but an item that the provider does not show is a temporary failure.
    pub async fn read_item(self, source: &Source, payload: &Value) -> Result<Value, ReadError> {
        self.find_item(source, payload).await?.ok_or(ReadError::Transient(ReadCause::MissingItem))
    }

    /// Reads all pages of the item that `payload` identifies. `None` if the response has no item.
    pub async fn find_item(
        self,
        source: &Source,
        payload: &Value,
    ) -> Result<Option<Value>, ReadError> {
        let reread = source
            .reread
            .as_ref()
            .ok_or(ReadError::Permanent(ReadCause::MissingSection { section: "reread" }))?;
        let (mut item, mut cursor) = (None, None);
        for page_number in 1..=MAX_PAGES {
            let request =
                reread.render_request(payload, cursor.as_deref()).map_err(ReadError::permanent)?;
            let response = match page_number {
                1 => self.send(&source.route, &reread.read.request, &request).await?,
                _ => self.send_next_page(&source.route, &reread.read.request, &request).await?,
            };
            match reread.append_page(source, &mut item, (&request, &response), page_number) {
                Ok(None) => {
                    let mut item = item.unwrap_or_default();
                    self.read_nested_pages(source, reread, &mut item).await?;
                    return Ok(Some(item));
                }
                Ok(next_cursor) if next_cursor == cursor => {
                    return Err(ReadError::Permanent(ReadCause::RepeatedPage));
                }
                Ok(next_cursor) => cursor = next_cursor,
                Err(FetchError::Missing) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
        Err(ReadError::Permanent(ReadCause::TooManyPages { limit: MAX_PAGES }))
    }

    async fn read_nested_pages(
        self,
        source: &Source,
        reread: &Reread,
        item: &mut Value,
    ) -> Result<(), ReadError> {
        let (Some((list, _)), Some(nested)) = (&reread.list, &reread.nested) else { return Ok(()) };
        let (mut pending, mut page_count) = (reread.list_nested_cursors(item)?, 0);
        while let Some((index, cursor)) = pending.pop() {
            page_count += 1;
            if page_count > MAX_PAGES {
                return Err(ReadError::Permanent(ReadCause::TooManyPages { limit: MAX_PAGES }));
            }
            let request = nested.render_request(item, (list, index), &cursor)?;
            let response =
                self.send_next_page(&source.route, &nested.read.request, &request).await?;
            match nested.append_page(source, item, (list, index), &response)? {
                Some(next_cursor) if next_cursor == cursor => {
                    return Err(ReadError::Permanent(ReadCause::RepeatedPage));
                }
                next_cursor => pending.extend(next_cursor.map(|cursor| (index, cursor))),
            }
        }
        Ok(())
    }

    /// Returns the records of all pages of `query`, which has no variables.
    pub async fn list_records<T: DeserializeOwned>(
        self,
        query: &ListQuery,
    ) -> Result<Vec<T>, ReadError> {
        self.list_records_until(query, &Map::new(), |_| false).await
    }

    /// Returns the records of `query`, up to the page after which `is_sufficient` holds for them.
    pub async fn list_records_until<T: DeserializeOwned>(
        self,
        query: &ListQuery,
        variables: &Map<String, Value>,
        is_sufficient: impl Fn(&[T]) -> bool,
    ) -> Result<Vec<T>, ReadError> {
        let to_permanent_error =
            |cause: ReadCause| ReadError::Permanent(cause).with_context(&query.route.name);
        let (mut records, mut search) = (Vec::new(), LookupCursor::default());
        loop {
            let request = query
                .render_request(variables, search.next_page.as_deref())
                .map_err(|error| to_permanent_error(error.into()))?;
            let response = self.send(&query.route, &query.lookup.request, &request).await?;
            let page = query.lookup.parse_page(
                &query.route.endpoint,
                &request,
                &response,
                search.page_count + 1,
            );
            let page = page.map_err(ReadError::transient)?;
            for record in query
                .render_records(variables, page.items)
                .map_err(|error| to_permanent_error(error.into()))?
            {
                records.push(
                    serde_json::from_value(record)
                        .map_err(|error| to_permanent_error(error.into()))?,
                );
            }
            if is_sufficient(&records)
                || search.advance_page(page, 1).map_err(|error| to_permanent_error(error.into()))?
            {
                return Ok(records);
            }
        }
    }
}

impl<'a> ListingReader<'a> {
    /// Lists the items whose `time` is in one of `windows`.
    pub fn new(source: &'a Source, windows: &[Window]) -> Self {
        Self {
            source,
            cursor: ListingCursor::from_windows(windows),
            is_by_change: false,
            seen_keys: HashMap::new(),
        }
    }

    /// Lists the items whose last change is in `window`.
    pub fn new_by_change(source: &'a Source, window: Window) -> Self {
        Self { is_by_change: true, ..Self::new(source, &[window]) }
    }

    /// Returns the items of the next page that no earlier page had, or `None` after the last page.
    pub async fn read_page(
        &mut self,
        reader: ProviderReader<'_>,
        job: Option<&mut LockedSession>,
    ) -> Result<Option<Vec<ListedItem>>, ReadError> {
        let (source, Some(window)) = (self.source, self.cursor.get_current_window()) else {
            return Ok(None);
        };
        let listing = source
            .listing
            .as_ref()
            .ok_or(ReadError::Permanent(ReadCause::MissingSection { section: "listing" }))?;
        let request = listing
            .render_request(&self.cursor, self.is_by_change)
            .map_err(ReadError::permanent)?;
        let response =
            retry_read(source, job, || reader.send(&listing.route, &listing.request, &request))
                .await?;
        let page = listing.parse_page(
            source,
            &self.cursor,
            (&request, &response),
            (!self.is_by_change).then_some(window),
        );
        let page = page.map_err(ReadError::permanent)?;

        let part = self.cursor.window_index;
        let (mut items, mut new_in_part_count) = (Vec::new(), 0);
        for listed in &page.items {
            let previous_part =
                self.seen_keys.insert(self.seen_keys.hasher().hash_one(&listed.key), part);
            new_in_part_count += u64::from(previous_part != Some(part));
            if previous_part.is_none() {
                items.push(ListedItem {
                    key: listed.key.clone(),
                    time: listed.time,
                    value: listed.item.clone(),
                });
            }
        }
        self.cursor
            .advance_page(&page, new_in_part_count, listing.cap)
            .map_err(ReadError::permanent)?;
        if self.cursor.window_index != part {
            self.seen_keys.retain(|_, last_part| *last_part == part);
        }
        Ok(Some(items))
    }
}

/// Calls `read` until budgets and holds admit it, and again after a temporary failure, with the
/// backoff of the endpoint of `source`. It keeps the connection of `job` alive meanwhile.
pub(crate) async fn retry_read<T, F>(
    source: &Source,
    mut job: Option<&mut LockedSession>,
    read: impl Fn() -> F,
) -> Result<T, ReadError>
where
    F: Future<Output = Result<T, ReadError>>,
{
    let retry = source.route.endpoint.retry[Pool::Live];
    let retry = RetryPolicy { max_attempts: MAX_ATTEMPTS.min(retry.max_attempts), ..retry };
    let mut failure_count = 0;
    loop {
        let result = read().await;
        if let Some(job) = &mut job {
            job.ping().await?;
        }
        let delay = match &result {
            Err(ReadError::RetryAfter(delay, _)) => Some(PERMIT_TIMEOUT.min(*delay)),
            Err(ReadError::Transient(_)) => {
                failure_count += 1;
                retry.compute_read_retry_delay(failure_count - 1, JitterSample(rand::random()))
            }
            _ => None,
        };
        let Some(delay) = delay else { return result };
        tokio::time::sleep(delay).await;
    }
}

impl From<FetchError> for ReadError {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Missing | FetchError::Changed => {
                Self::Transient(ReadCause::ChangedBetweenPages)
            }
            FetchError::Invalid(error) => Self::permanent(error),
        }
    }
}
