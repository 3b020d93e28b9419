//! Lists the source and the target into the staging table. An incomplete listing is an error.

use std::time::Duration;

use serde_json::Value;
use sluis_core::{
    action::render::RenderContext,
    contract::{
        flow::{FlowStep, StepOutput},
        source::Source,
    },
    reconcile::{Entry, Reconciliation, Side},
    sources::ListingCursor,
    template::RenderError,
    value::{
        id::ActionId,
        pool::Pool,
        time::{Timestamp, Window},
    },
};
use sluis_store::{
    Store,
    reconcile::{runs::ReconciliationRun, staging::StagingTable},
};

use crate::{
    client::metered_reader::{ReadError, ReadRequest},
    runtime::{active_config::ActiveConfig, context::TaskContext, reader::retry_read},
};
use sluis_config::Config;

const MIN_CLUSTER_GAP: Duration = Duration::from_secs(24 * 3600);

pub struct SideFetcher<'a> {
    context: &'a TaskContext,
    config: &'a ActiveConfig,
    pub rules: &'a Reconciliation,
    pub run: &'a ReconciliationRun,
    pool: Pool,
}

impl<'a> SideFetcher<'a> {
    pub fn new(
        context: &'a TaskContext,
        config: &'a ActiveConfig,
        rules: &'a Reconciliation,
        run: &'a ReconciliationRun,
        pool: Pool,
    ) -> Self {
        Self { context, config, rules, run, pool }
    }

    pub async fn fetch_sides(
        &self,
        staging: &mut StagingTable<'_>,
        now: Timestamp,
    ) -> Result<(), ReadError> {
        let full_window = self.run.get_window().widen_by(self.rules.overlap);
        let windows = match self.run.batch {
            Some(_) => self.get_batch_windows(&staging.list_batch_source_times().await?, now),
            None => vec![full_window],
        };
        for (side, is_source) in [(&self.rules.source, true), (&self.rules.target, false)] {
            match &side.from {
                Some(source) => self
                    .list_side(staging, (side, is_source), source, (&windows, now))
                    .await
                    .map_err(|error| error.with_context(&source.name))?,
                None => self.list_ledger(staging, full_window).await?,
            }
        }
        Ok(())
    }

    /// Returns a window around each cluster of `times` that is within the listings' `reach`. One
    /// old order in a batch therefore neither causes a listing of everything since, nor makes the
    /// other orders unreachable.
    fn get_batch_windows(&self, times: &[Timestamp], now: Timestamp) -> Vec<Window> {
        let listings = [&self.rules.source, &self.rules.target]
            .map(|side| side.from.as_ref().and_then(|source| source.listing.as_ref()));
        let create_window = |from, last: Timestamp| {
            Window { from, to: last + Duration::from_secs(1) }.widen_by(self.rules.overlap)
        };
        let is_within_reach = |time: &&Timestamp| {
            listings.iter().flatten().all(|listing| {
                listing.find_reach_error(create_window(**time, **time), now).is_none()
            })
        };
        let times: Vec<_> = times.iter().filter(is_within_reach).copied().collect();
        times
            .chunk_by(|a, b| b.duration_since(*a) < MIN_CLUSTER_GAP.max(self.rules.overlap * 3))
            .map(|cluster| create_window(cluster[0], cluster[cluster.len() - 1]))
            .collect()
    }

    /// Returns the earliest `start` of the flows from the reconciliation's source to its operation.
    pub fn get_flow_start(&self) -> Option<Timestamp> {
        let uses_operation = |step: &FlowStep| matches!(&step.output, StepOutput::Action(action) if action.operation == self.rules.operation.name);
        let flows = self.config.config.iter_source_flows(self.rules.source.from.as_ref()?);
        flows.filter(|flow| flow.steps.iter().any(uses_operation)).map(|flow| flow.start).min()?
    }

    /// Reads the target object by its id. Returns `None` if the provider has no such object, or the
    /// operation has no `read_back`.
    pub async fn read_back(
        &self,
        staging: &mut StagingTable<'_>,
        render_context: RenderContext<'_>,
    ) -> Result<Option<Entry>, ReadError> {
        let operation = &self.rules.operation;
        let route = &operation.route;
        let side = &self.rules.target;
        let Some((template, source)) = operation.read_back.as_ref().zip(side.from.as_ref()) else {
            return Ok(None);
        };
        let request = operation
            .with_scope(render_context, |scope| template.render(scope))
            .map_err(ReadError::permanent)?;
        let read_request =
            ReadRequest { client: self.config.get_client(route), route, pool: self.pool, template };
        let response = match retry_read(source, Some(staging.session), || {
            self.context.metered_reader.send_read(read_request, &request)
        })
        .await
        {
            Err(ReadError::NotFound(_)) => return Ok(None),
            response => response?,
        };
        let base_entry = Entry {
            id: render_context.target_id.unwrap_or_default().into(),
            is_read_back: true,
            ..Entry::default()
        };
        Ok(template
            .extract_object(&response)
            .and_then(|item| side.render_entry(item, &Value::Null, base_entry)))
    }

    async fn list_side(
        &self,
        staging: &mut StagingTable<'_>,
        (side, is_source): (&Side, bool),
        source: &Source,
        (windows, now): (&[Window], Timestamp),
    ) -> Result<(), ReadError> {
        let listing = source
            .listing
            .as_ref()
            .expect("configuration validation requires a `listing` for each side");
        windows
            .iter()
            .find_map(|window| listing.find_reach_error(*window, now))
            .map_or(Ok(()), |error| Err(ReadError::permanent(error)))?;
        let read_request = ReadRequest {
            client: self.config.get_client(&source.route),
            route: &listing.route,
            pool: self.pool,
            template: &listing.request,
        };
        let mut cursor = ListingCursor::from_windows(windows);
        let needs_record = side.needs_record();
        while let Some(window) = cursor.get_current_window() {
            let request = listing.render_request(&cursor, false).map_err(ReadError::permanent)?;
            let response = retry_read(source, Some(staging.session), || {
                self.context.metered_reader.send_read(read_request, &request)
            })
            .await?;
            // A target outside the window is retained, since it may match a source item and save a
            // read-back.
            let page = listing
                .parse_page(source, &cursor, (&request, &response), is_source.then_some(window))
                .map_err(ReadError::permanent)?;
            let mut items = Vec::new();
            for listed in &page.items {
                let base_entry = Entry {
                    id: listed.key.clone(),
                    key: is_source.then(|| listed.key.clone()),
                    time: listed.time,
                    in_window: listed.is_within(Some(self.run.get_window())),
                    version: source.render_version(listed.item).ok().flatten(),
                    ..Entry::default()
                };
                let record = if needs_record {
                    self.fetch_record(staging, source, listed.item).await?
                } else {
                    Ok(Value::Null)
                };
                items.push((
                    listed.key.clone(),
                    match record {
                        Ok(record) => side.render_entry(listed.item, &record, base_entry),
                        Err(error) => Some(Entry { error: Some(error.to_string()), ..base_entry }),
                    },
                ));
            }
            let new_key_count =
                staging.insert_entries(is_source, cursor.window_index, &items).await?;
            cursor.advance_page(&page, new_key_count, listing.cap).map_err(ReadError::permanent)?;
        }
        Ok(())
    }

    async fn fetch_record(
        &self,
        staging: &mut StagingTable<'_>,
        source: &Source,
        item: &Value,
    ) -> Result<Result<Value, RenderError>, ReadError> {
        let full_item = match source.render_reference(item) {
            Ok(Some(reference)) => {
                let reader = self.context.get_reader(self.config, self.pool);
                retry_read(source, Some(staging.session), || reader.read_item(source, &reference))
                    .await?
            }
            Ok(None) => item.clone(),
            Err(error) => return Ok(Err(error)),
        };
        Ok(source.render_record(&full_item).map(|record| record.value))
    }

    async fn list_ledger(
        &self,
        staging: &mut StagingTable<'_>,
        window: Window,
    ) -> Result<(), ReadError> {
        let mut cursor = ActionId(0);
        loop {
            let actions = staging.list_source_actions(window, cursor).await?;
            let Some((last, ..)) = actions.last() else { return Ok(()) };
            cursor = *last;
            let create_entry = |(id, time, item): &(ActionId, Timestamp, Value)| {
                let id = id.0.to_string();
                let key = item["business_key"].as_str().map(String::from);
                let base_entry = Entry {
                    id: id.clone(),
                    key,
                    time: Some(*time),
                    in_window: self.run.get_window().contains(*time),
                    ..Entry::default()
                };
                let cancelled = item["state"] == "cancelled" || item["state"] == "rejected";
                (
                    id,
                    self.rules
                        .source
                        .render_entry(item, &Value::Null, base_entry)
                        .map(|entry| Entry { cancelled, ..entry }),
                )
            };
            staging
                .insert_entries(true, 0, &actions.iter().map(create_entry).collect::<Vec<_>>())
                .await?;
        }
    }
}

/// Returns the time from which a sweep has yet to list the changes of the source of `rules`, or
/// `None` if that is not swept.
pub async fn get_unswept_start(
    store: &Store,
    config: &Config,
    rules: &Reconciliation,
    now: Timestamp,
) -> sluis_store::Result<Option<Timestamp>> {
    let source =
        rules.source.from.as_ref().and_then(|source| config.get_mapped_source(&source.name).ok());
    let listing = source
        .and_then(|source| source.listing.as_ref())
        .filter(|listing| listing.sweep_interval.is_some());
    let Some((source, listing)) = source.zip(listing) else { return Ok(None) };
    let status = store.list_source_statuses(&[&source.name]).await?.pop();
    Ok(Some(
        status.and_then(|status| status.swept_until).unwrap_or(now).saturating_sub(listing.overlap),
    ))
}
