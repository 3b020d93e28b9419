//! The causes of a failed or postponed read.

use sluis_core::{contract::PageError, sources::SourceError, template::RenderError};
use sluis_store::sources::format::InvalidCursor;

use super::{TransferError, metered_reader::ReadError, token_manager::TokenError};

/// The cause of a [`ReadError`]. The caller chooses the `ReadError` variant, since the same cause
/// can be transient for one read and permanent for another.
#[derive(Debug, thiserror::Error)]
pub enum ReadCause {
    #[error("{name}: {error}")]
    Context { name: String, error: Box<ReadError> },
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Page(#[from] PageError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Cursor(#[from] InvalidCursor),
    #[error(transparent)]
    InvalidRecord(#[from] serde_json::Error),

    // Admission and sending.
    #[error("cannot set up HTTPS: {0}")]
    ClientSetup(reqwest::Error),
    #[error("the endpoint does not use OAuth")]
    NoOAuth,
    #[error("no OAuth token is available yet")]
    NoToken,
    #[error("the endpoint is held")]
    Held,
    #[error("a budget is exhausted or the endpoint is throttled")]
    RateLimited,
    #[error("the endpoint has no free slot")]
    NoFreeSlot,
    /// The request got no response of class `success`.
    #[error("{summary}")]
    Unsuccessful { summary: String },

    // Items.
    #[error("its source has no `{section}`")]
    MissingSection { section: &'static str },
    #[error("the source's `webhook.item` now ignores this delivery")]
    IgnoredDelivery,
    #[error("the provider does not return it, which does not imply that it was deleted")]
    MissingItem,
    #[error("the provider still shows an older version")]
    OlderVersion,
    #[error("it changed between two of its pages")]
    ChangedBetweenPages,
    #[error("the provider gives the same page again")]
    RepeatedPage,
    #[error("it has more than {limit} pages")]
    TooManyPages { limit: u32 },

    // Bulk reads.
    #[error("the response to `bulk.start` contains no job")]
    MissingJob,
    #[error("the provider is preparing the file")]
    JobPending,
    #[error("line {line_number} of the file is not JSON")]
    InvalidLine { line_number: u64 },
    #[error("the file has {actual} lines, but the provider counted {expected}")]
    LineCountMismatch { expected: u64, actual: u64 },
    #[error("{orphan_count} line(s) of the file belong to no item")]
    OrphanLines { orphan_count: u64 },

    // Sales.
    #[error("`sales.orders.reread` gives no payload for it")]
    MissingOrderPayload,
    #[error("the shop may hide older orders, since its credentials lack the scope(s) {}", .scopes.join(", "))]
    MissingScopes { scopes: Vec<String> },
    #[error("the credentials of {endpoint} do not show its `account`")]
    MissingAccount { endpoint: String },
    #[error("another delivery of the same order was mapped concurrently")]
    ConcurrentDelivery,
    #[error("document {id} of {view}: {error}")]
    DocumentRender { id: String, view: String, error: RenderError },
    #[error("a document of {reference} is not valid: {error}")]
    InvalidDocument { reference: String, error: serde_json::Error },
}

#[cfg(test)]
mod tests {
    use sluis_core::contract::lookup::{LookupCursor, LookupPage};

    use super::*;

    #[test]
    fn context_preserves_cause_and_prefixes_message() {
        let mut cursor = LookupCursor { next_page: Some("2".into()), ..LookupCursor::default() };
        let result = cursor.advance_page(LookupPage { items: &[], next_page: Some("2".into()) }, 1);
        let error = ReadError::transient(result.unwrap_err()).with_context("shop:orders");
        assert_eq!(error.to_string(), "shop:orders: the provider returned the same page again");
        let ReadError::Permanent(ReadCause::Context { error, .. }) = error else {
            panic!("expected a permanent error with context, got {error:?}");
        };
        assert!(matches!(*error, ReadError::Transient(ReadCause::Page(PageError::RepeatedPage))));
    }
}
