//! Fetches the full, current item for a record that holds only a reference or a partial item.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use sluis_core::{
    contract::source::Source,
    limits::backoff::JitterSample,
    sources::{BodyKind, ParsedRecord},
    value::{pool::Pool, time::Timestamp},
};
use sluis_store::{
    Result, Store,
    sources::records::{MappingResult, RecordState, StoredRecord},
    with_default_timeout,
};

use super::mapping::{self, MappedRecord, MapperInputs};
use crate::{
    client::{
        ReadCause,
        metered_reader::{PERMIT_TIMEOUT, ReadError},
    },
    runtime::{
        context::TaskContext,
        jobs::JobSet,
        reader::ProviderReader,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
    sales::{OrderDelivery, PlanConflict, ShopOrder, get_read_payload},
};
use sluis_config::Config;

/// A worker locks an action only for one transaction.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// The number of reader tasks per source and pool, in each process.
const READER_COUNT: usize = 4;

/// Starts readers for each source and pool that has records to fetch.
#[derive(Default)]
pub struct RecordFetcher {
    /// Keyed by source name, pool and reader index.
    readers: JobSet<((String, Pool), usize)>,
}

impl BackgroundTask for RecordFetcher {
    const NAME: &str = "record_fetcher";

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        self.readers.reap_finished()?;
        let config = context.runtime.get_active_config();
        let sources = config.config.list_mapped_source_names();
        if sources.is_empty() {
            return Ok(NextRun::Poll);
        }
        for partition in context.store.list_fetch_partitions(&sources).await? {
            for index in 0..READER_COUNT {
                self.readers.spawn_if_absent(
                    (partition.clone(), index),
                    read_partition(context.clone(), partition.clone()),
                );
            }
        }
        Ok(NextRun::Poll)
    }
}

async fn read_partition(context: TaskContext, (name, pool): (String, Pool)) -> Result<()> {
    loop {
        let config = context.runtime.get_active_config();
        let Ok(source) = config.config.get_mapped_source(&name) else { return Ok(()) };
        let lease = config.settings.lease + source.route.endpoint.timeout;
        let Some(record) =
            with_default_timeout(context.store.lease_record_to_fetch(&name, pool, lease)).await?
        else {
            return Ok(());
        };
        let inputs =
            read_inputs(context.get_reader(&config, pool), &context.store, source, &record).await;
        let result = match inputs {
            Ok(inputs) => {
                with_default_timeout(store_plan(
                    &context.store,
                    &config.config,
                    source,
                    &record,
                    &inputs,
                ))
                .await?
            }
            Err(read_error) => Err(read_error),
        };
        if let Err(read_error) = result {
            store_failure(&context.store, source, &record, read_error).await?;
        }
    }
}

/// Reads what each mapper of `source` needs for `record`.
async fn read_inputs<'a>(
    reader: ProviderReader<'a>,
    store: &Store,
    source: &Arc<Source>,
    record: &StoredRecord,
) -> Result<MapperInputs<'a>, ReadError> {
    let config = &reader.active_config.config;
    let (payload, delivered_item) =
        match source.parse_body(record.body_kind, &record.body).map_err(ReadError::permanent)? {
            ParsedRecord::Partial(payload, partial_item) => (Some(payload), partial_item),
            ParsedRecord::Full(item) => (None, Some(item)),
            ParsedRecord::Ignored => {
                return Err(ReadError::Permanent(ReadCause::IgnoredDelivery));
            }
        };
    let get_version_time =
        |item: &Value| source.render_version(item).ok()??.parse::<Timestamp>().ok();
    let read_item = async |source: &Source, payload: &Value| {
        let item = reader.read_item(source, payload).await?;
        match delivered_item.as_ref().and_then(get_version_time).zip(get_version_time(&item)) {
            Some((delivered_version, fetched_version)) if fetched_version < delivered_version => {
                Err(ReadError::Transient(ReadCause::OlderVersion))
            }
            _ => Ok(item),
        }
    };

    let mut inputs = MapperInputs::default();
    if record.body_kind != BodyKind::OrderReference
        && config.iter_source_flows(source).next().is_some()
    {
        inputs.item = match &payload {
            Some(payload) => Some(read_item(source, payload).await?),
            None => delivered_item.clone(),
        };
    }
    if let Some(sales) = config.find_sales(source) {
        let orders = &sales.shop.orders;
        let payload = match delivered_item.as_ref().or(inputs.item.as_ref()) {
            Some(item) => get_read_payload(orders, item)?,
            None => payload.unwrap_or_default(),
        };
        let item = read_item(&orders.view, &payload).await?;
        match ShopOrder::parse(&sales.shop, &item) {
            Ok(order) => {
                inputs.order = Some(
                    OrderDelivery::prepare_delivery(reader, store, sales, record, (order, payload))
                        .await?,
                )
            }
            Err(error) => inputs.invalid_order = Some((item, error)),
        }
    }
    Ok(inputs)
}

/// Maps `record` in one transaction. The inner error means that it must be read again.
async fn store_plan(
    store: &Store,
    config: &Config,
    source: &Arc<Source>,
    record: &StoredRecord,
    inputs: &MapperInputs<'_>,
) -> Result<Result<(), ReadError>> {
    loop {
        let mut intake = store.begin_intake("").await?;
        let conflict =
            match MappedRecord::plan_record(&mut intake, config, source, record, inputs).await? {
                Ok(mapped) => {
                    mapping::store_mapped(&mut intake, vec![mapped]).await?;
                    return intake.commit().await.map(Ok);
                }
                Err(conflict) => conflict,
            };
        intake.rollback().await?;
        match conflict {
            PlanConflict::Locked => tokio::time::sleep(LOCK_RETRY_DELAY).await,
            PlanConflict::Concurrent => {
                return Ok(Err(ReadError::RetryAfter(
                    Duration::ZERO,
                    ReadCause::ConcurrentDelivery,
                )));
            }
            PlanConflict::Outdated => {
                return Ok(Err(ReadError::Transient(ReadCause::OlderVersion)));
            }
        }
    }
}

/// Schedules the next read of `record`, or marks it as failed.
async fn store_failure(
    store: &Store,
    source: &Source,
    record: &StoredRecord,
    read_error: ReadError,
) -> Result<()> {
    let mark_needs_fetch = |cause: ReadCause, failure_count, delay| {
        let mapping_result = MappingResult {
            id: record.id,
            state: RecordState::Unread,
            note: Some(cause.to_string()),
            failure_count,
            retry_delay: delay,
            ..MappingResult::default()
        };
        MappedRecord::without_plan(source, mapping_result)
    };
    let mark_failed = |error: ReadError| {
        MappedRecord::from_error(source, record, format!("it could not be read: {error}"))
    };
    let mut reader_delay = Duration::ZERO;
    let mapped = match read_error {
        ReadError::Store(error) => return Err(error),
        ReadError::RetryAfter(delay, cause) => {
            reader_delay = delay.min(PERMIT_TIMEOUT);
            mark_needs_fetch(cause, record.failure_count, Duration::ZERO)
        }
        ReadError::Transient(error) => {
            match source.route.endpoint.retry[record.pool]
                .compute_read_retry_delay(record.failure_count, JitterSample(rand::random()))
            {
                Some(delay) => mark_needs_fetch(error, record.failure_count + 1, delay),
                None => mark_failed(ReadError::Transient(error)),
            }
        }
        other => mark_failed(other),
    };
    let transaction = async {
        let mut intake = store.begin_intake("").await?;
        mapping::store_mapped(&mut intake, vec![mapped]).await?;
        intake.commit().await
    };
    with_default_timeout(transaction).await?;
    tokio::time::sleep(reader_delay).await;
    Ok(())
}
