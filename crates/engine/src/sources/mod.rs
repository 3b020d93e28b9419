//! Ingestion from sources. Every delivery is first stored as a record, and then mapped to actions.

pub mod bisection;
mod bulk;
mod fetch;
mod listing;
mod mapper;
mod mapping;
mod runs;

use http::HeaderMap;
use sluis_core::{contract::source::Source, sources::BodyKind, value::pool::Pool};
use sluis_store::{Result, Store, sources::records::NewRecord};

pub use self::{
    fetch::RecordFetcher,
    mapping::RecordMapper,
    runs::{SourceLister, get_percent_listed},
};
use crate::runtime::handle::RuntimeHandle;

/// Stores a webhook whose signature has been verified. Returns `false` if it is a duplicate.
pub async fn receive_webhook(
    store: &Store,
    runtime: &RuntimeHandle,
    source: &Source,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<bool> {
    let header =
        source.webhook.as_ref().and_then(|webhook| headers.get(webhook.event_id.as_ref()?));
    let event_id = header.and_then(|value| value.to_str().ok());
    // Without an event id, an identical body may announce a new change, so the salt is random.
    let salt = event_id.map_or_else(|| uuid::Uuid::new_v4().to_string(), String::from);
    let new_record = NewRecord {
        source: &source.name,
        via: "webhook",
        event_id,
        run_id: None,
        pool: Pool::Live,
        body_kind: BodyKind::Webhook,
        salt: &salt,
    };
    let mut intake = store.begin_intake("").await?;
    let is_new = intake.insert_record(&new_record, body).await?;
    intake.commit().await?;
    runtime.new_records.send_replace(());
    Ok(is_new)
}
