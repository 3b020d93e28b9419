//! Sources: the webhooks, listings and bulk files that deliver items, and the records rendered from
//! those.
//!
//! The same templates render an item's key, version and record, regardless of how it was delivered.

mod bulk;
mod cursor;
mod error;
mod flow;
mod list_query;
mod listing;
mod reread;

use serde_json::Value;

pub use self::{
    bulk::{BulkCursor, BulkJobStatus},
    cursor::{ListingCursor, PassPosition},
    error::SourceError,
    flow::FlowPlan,
    list_query::ListQuery,
    listing::{ListedPage, PageItem},
    reread::FetchError,
};
use crate::contract::source::{Source, render_with};
use crate::{
    named_enum,
    template::{RenderError, parse_timestamp_value},
    value::time::Timestamp,
};

named_enum! {
    /// The kind of body that a stored delivery holds.
    pub enum BodyKind {
        Webhook,
        Item,
        /// Only the payload that is needed to read the item.
        Reference,
        /// As `Reference`, for `[sales]` alone: an order that must be planned again.
        OrderReference,
    }
}

/// An item in the form that flows take as input.
#[derive(Clone, Debug)]
pub struct Record {
    pub key: String,
    pub version: Option<String>,
    pub time: Option<Timestamp>,
    pub value: Value,
}

pub enum ParsedRecord {
    Ignored,
    Full(Value),
    /// A reference, and the partial item that was delivered with it.
    Partial(Value, Option<Value>),
}

impl Source {
    pub fn parse_body(
        &self,
        body_kind: BodyKind,
        body: &[u8],
    ) -> Result<ParsedRecord, SourceError> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let body: Value = serde_json::from_slice(body).map_err(SourceError::InvalidBody)?;
        let item = match (body_kind, &self.webhook) {
            (BodyKind::Reference | BodyKind::OrderReference, _) => {
                return Ok(ParsedRecord::Partial(body, None));
            }
            (BodyKind::Item, _) => Some(body),
            (BodyKind::Webhook, Some(webhook)) => {
                render_with("body", &body, |scope| webhook.item.render_optional(scope))?
            }
            (BodyKind::Webhook, None) => return Err(SourceError::MissingWebhook),
        };
        let Some(item) = item else { return Ok(ParsedRecord::Ignored) };
        Ok(match self.render_reference(&item)? {
            Some(reference) => ParsedRecord::Partial(reference, Some(item)),
            None => ParsedRecord::Full(item),
        })
    }

    /// Renders the payload for the `reread` of `item`. Returns `None` if the item is already
    /// complete.
    pub fn render_reference(&self, item: &Value) -> Result<Option<Value>, RenderError> {
        self.reread.as_ref().map_or(Ok(None), |reread| {
            render_with("item", item, |scope| reread.reference.render_optional(scope))
        })
    }

    pub fn render_time(&self, item: &Value) -> Result<Option<Timestamp>, RenderError> {
        render_with("item", item, |scope| {
            self.time
                .as_ref()
                .map(|template| parse_timestamp_value(&template.render(scope)?))
                .transpose()
        })
    }

    pub fn render_record(&self, item: &Value) -> Result<Record, RenderError> {
        let value = render_with("item", item, |scope| {
            self.definitions.with_scope(scope, |scope| self.record.render(scope))
        })?;
        Ok(Record {
            key: self.render_key(item)?,
            version: self.render_version(item)?,
            time: self.render_time(item)?,
            value,
        })
    }
}
