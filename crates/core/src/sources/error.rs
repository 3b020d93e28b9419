//! The errors of reading and mapping the items of a source.

use std::time::Duration;

use crate::{
    contract::PageError,
    template::RenderError,
    value::{
        pointer::Pointer,
        time::{Timestamp, format_duration},
    },
};

/// The reason that a delivery, listing, bulk job or submitted record cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Page(#[from] PageError),

    // Deliveries and rereads.
    #[error("the body is not JSON: {0}")]
    InvalidBody(serde_json::Error),
    #[error("the source no longer has a `webhook`")]
    MissingWebhook,
    #[error("the item has no list at {pointer}")]
    MissingList { pointer: Pointer },
    #[error("an element has no boolean at {has_more}, or no cursor at {cursor}")]
    MissingNestedCursor { has_more: Pointer, cursor: Pointer },

    // Listings.
    #[error(
        "the provider shows only the last {}, from {earliest} on; if your account sees further, raise the listing's `reach`",
        format_duration(*.reach)
    )]
    BeyondReach { reach: Duration, earliest: Timestamp },
    #[error("the provider returned the same page again, so it ignores the paging parameters")]
    RepeatedPage,
    #[error("the provider repeatedly returns the same items, so it ignores the paging parameters")]
    RepeatedItems,
    #[error(
        "the provider's order shifts between pages: it lists {accepted_count} items, but {pass_count} passes showed only {distinct_count}"
    )]
    UnstableOrder { accepted_count: u64, pass_count: u32, distinct_count: u64 },
    #[error("the second at {second} has more items than the listing's `cap`")]
    CapExceeded { second: Timestamp },

    // Bulk reads.
    #[error("the poll response contains no job")]
    MissingJob,
    #[error("the provider did not finish the job: {differences}")]
    JobFailed { differences: String },
    #[error("the job has no count at {pointer}")]
    MissingLineCount { pointer: Pointer },
    #[error("a line is not an object")]
    LineNotObject,

    // Submitted records.
    #[error("a flow sets after, withdraw and exists_as itself")]
    ReservedField,
    #[error("the payload cannot be read: {0}")]
    InvalidPayload(serde_json::Error),
    #[error("business_key is empty")]
    EmptyBusinessKey,
    #[error("{}", .errors.join("; "))]
    FlowFailed { errors: Vec<String> },
}
