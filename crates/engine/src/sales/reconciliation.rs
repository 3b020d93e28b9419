//! One run of the built-in reconciliation: it reads the three sides of each order, and compares them.

use std::{ops::RangeInclusive, time::Duration};

use serde_json::{Value, json};
use sluis_core::{
    reconcile::{Cause, Finding, FindingStatus, MatchKind, Report},
    value::{
        id::ActionId,
        time::{Date, Timestamp, Window},
    },
};
use sluis_sales::{
    document::Document,
    plan::{OrderContext, format_order_reference, plan_order},
    reconcile::{
        OrderComparison, OrderSides, add_to_report, compare_order, create_finding, list_target_ids,
    },
    state::{ActionStatus, OrderState, StepKind},
};
use sluis_store::{
    Store,
    reconcile::runs::ReconciliationRun,
    sales::{
        staging::{SalesStaging, StagedOrder},
        steps::OrderActions,
    },
};

use super::delivery::{create_facts, select_order};
use super::providers::{ShopOrder, check_reach, get_read_payload};
use crate::{
    client::{ReadCause, metered_reader::ReadError},
    runtime::reader::{ListingReader, ProviderReader, retry_read},
};
use sluis_config::sales::SalesConfig;

/// The inputs of one run.
pub(crate) struct SalesComparison<'a> {
    pub store: &'a Store,
    pub reader: ProviderReader<'a>,
    pub sales: &'a SalesConfig,
    pub run: &'a ReconciliationRun,
    pub started_at: Timestamp,
    /// A sweep has yet to list the changes from this time on.
    pub unswept_from: Option<Timestamp>,
}

impl SalesComparison<'_> {
    /// Returns the report, and the actions of the run's batch that may be released.
    pub async fn run(
        &self,
        staging: &mut SalesStaging<'_>,
    ) -> Result<(Report, Vec<ActionId>), ReadError> {
        let period = match &self.run.batch {
            Some(action_ids) => self.stage_batch(staging, action_ids).await?,
            None => self.stage_period(staging).await?,
        };
        let (mut report, mut releasable_ids, mut last_key) =
            (Report::default(), Vec::new(), String::new());
        while let orders = staging.list_orders(&last_key).await?
            && let Some(last) = orders.last()
        {
            last_key.clone_from(&last.business_key);
            let (mut comparisons, mut current_ids) = (Vec::new(), Vec::new());
            for order in &orders {
                let (comparison, action_ids) =
                    self.compare_staged_order(staging, order, &period).await?;
                comparisons.push(comparison);
                current_ids.push(action_ids);
            }
            self.store_comparisons(staging, &mut report, &mut comparisons).await?;
            for (comparison, action_ids) in comparisons.iter().zip(current_ids) {
                if comparison
                    .difference
                    .as_ref()
                    .is_none_or(|finding| finding.status != FindingStatus::Unresolved)
                {
                    releasable_ids.extend(action_ids);
                }
            }
        }
        if self.run.batch.is_none() {
            self.compare_unknown_documents(staging, &period, &mut report).await?;
        }
        Ok((report, releasable_ids))
    }

    /// Stages the orders of `action_ids`, and the documents of their days.
    async fn stage_batch(
        &self,
        staging: &mut SalesStaging<'_>,
        action_ids: &[ActionId],
    ) -> Result<RangeInclusive<Date>, ReadError> {
        let zone = &self.sales.mapping.time_zone;
        let ranges = staging.insert_batch_orders(action_ids).await?;
        let mut days: Vec<_> = ranges.into_iter().flat_map(|(first, last)| [first, last]).collect();
        days.sort();
        let is_adjacent = |earlier: &Date, later: &Date| (*later - *earlier).get_days() <= 2;
        let windows: Vec<_> = days
            .chunk_by(is_adjacent)
            .map(|days| zone.get_days_window(days[0], days[days.len() - 1]))
            .collect();
        self.stage_documents(staging, &windows).await?;
        Ok(*days.first().unwrap_or(&Date::MAX)..=*days.last().unwrap_or(&Date::MIN))
    }

    /// Stages the documents of the run's days, and each order that can have one of them.
    async fn stage_period(
        &self,
        staging: &mut SalesStaging<'_>,
    ) -> Result<RangeInclusive<Date>, ReadError> {
        let (zone, orders) = (&self.sales.mapping.time_zone, &self.sales.shop.orders);
        let period = zone.get_date(self.run.since)
            ..=zone.get_date(self.run.until.saturating_sub(Duration::from_micros(1)));
        let window = zone.get_days_window(*period.start(), *period.end());
        self.stage_documents(staging, &[window]).await?;

        // An order with an entry in the period has changed since its start.
        let changes = Window {
            from: window.from.max(self.sales.mapping.start),
            to: self.started_at + Duration::from_secs(1),
        };
        if changes.from < window.to.min(changes.to) {
            let check = || check_reach(self.reader, &orders.source, changes, self.started_at);
            retry_read(&orders.source, Some(staging.job), check).await?;
            let mut cursor = ListingReader::new_by_change(&orders.source, changes);
            while let Some(mut items) = cursor.read_page(self.reader, Some(staging.job)).await? {
                items.retain(|item| item.time.is_none_or(|created_at| created_at < window.to));
                let listed_orders = items.into_iter().map(|item| {
                    Ok(StagedOrder {
                        read_payload: get_read_payload(orders, &item.value)?,
                        business_key: item.key,
                    })
                });
                staging
                    .insert_listed_orders(&listed_orders.collect::<Result<Vec<_>, ReadError>>()?)
                    .await?;
            }
        }
        staging.insert_ledger_orders(&orders.source.name, &period).await?;
        Ok(period)
    }

    async fn stage_documents(
        &self,
        staging: &mut SalesStaging<'_>,
        windows: &[Window],
    ) -> Result<(), ReadError> {
        let documents = &self.sales.books.documents;
        let operations = [StepKind::Invoice, StepKind::Credit]
            .map(|kind| kind.get_operation_name(self.sales.get_books_endpoint()));
        // A source's `time` need not be on the document's date in the team's time zone.
        let windows: Vec<_> =
            windows.iter().map(|window| window.widen_by(Duration::from_hours(24))).collect();
        let mut cursor = ListingReader::new(&documents.source, &windows);
        while let Some(items) = cursor.read_page(self.reader, Some(staging.job)).await? {
            let mut records = Vec::new();
            for item in items {
                records.extend(self.read_document(staging, &item.value).await?);
            }
            staging.insert_documents(&records, &operations).await?;
        }
        Ok(())
    }

    /// Returns the record of the document that `item` is, or is a part of. `None` if it is deleted.
    async fn read_document(
        &self,
        staging: &mut SalesStaging<'_>,
        item: &Value,
    ) -> Result<Option<Value>, ReadError> {
        let view = &self.sales.books.documents.view;
        let to_permanent_error = |error| {
            ReadError::Permanent(ReadCause::DocumentRender {
                id: item["id"].to_string(),
                view: view.name.clone(),
                error,
            })
        };
        let full_item = match view.render_reference(item).map_err(to_permanent_error)? {
            Some(payload) => {
                match retry_read(view, Some(staging.job), || self.reader.find_item(view, &payload))
                    .await
                {
                    Err(ReadError::NotFound(_)) | Ok(None) => return Ok(None),
                    result => result?,
                }
            }
            None => None,
        };
        Ok(Some(
            view.render_record(full_item.as_ref().unwrap_or(item))
                .map_err(to_permanent_error)?
                .value,
        ))
    }

    /// Returns the staged documents of an order, and those of `target_ids` that were not listed.
    async fn collect_documents(
        &self,
        staging: &mut SalesStaging<'_>,
        [business_key, reference]: [&str; 2],
        target_ids: &[&String],
    ) -> Result<Vec<Document>, ReadError> {
        let mut records = staging.take_documents(business_key, reference).await?;
        for id in target_ids {
            if records.iter().all(|record| record["id"] != **id) {
                records.extend(self.read_document(staging, &json!({"id": id})).await?);
            }
        }
        let parse = |record| {
            serde_json::from_value(record).map_err(|error| {
                ReadError::Permanent(ReadCause::InvalidDocument {
                    reference: reference.into(),
                    error,
                })
            })
        };
        records.into_iter().map(parse).collect()
    }

    /// Also returns the order's unsent actions in the run's batch, if a new plan would keep them.
    async fn compare_staged_order(
        &self,
        staging: &mut SalesStaging<'_>,
        StagedOrder { business_key, read_payload }: &StagedOrder,
        period: &RangeInclusive<Date>,
    ) -> Result<(OrderComparison, Vec<ActionId>), ReadError> {
        let (sales, view) = (self.sales, &self.sales.shop.orders.view);
        let item =
            retry_read(view, Some(staging.job), || self.reader.find_item(view, read_payload))
                .await?;
        let shop_order = match item.map(|item| ShopOrder::parse(&sales.shop, &item)).transpose() {
            Ok(shop_order) => shop_order,
            Err(error) => {
                let finding = create_finding(
                    business_key.clone(),
                    MatchKind::SourceOnly,
                    Cause::InvalidRecord,
                    FindingStatus::Unresolved,
                );
                let difference = Some(Finding {
                    note: error.to_string(),
                    time: Some(self.run.since),
                    ..finding
                });
                return Ok((
                    OrderComparison { difference, ..OrderComparison::default() },
                    Vec::new(),
                ));
            }
        };
        let changed_at =
            shop_order.as_ref().and_then(|order| order.version.as_ref()?.parse::<Timestamp>().ok());
        // This is read before the ledger, so that a delivery that ends in between shows in one of them.
        let is_delivery_pending =
            changed_at.zip(self.unswept_from).is_some_and(|(changed_at, from)| changed_at >= from)
                || staging.is_delivery_pending(&view.name, business_key).await?;

        let (mapping, order) =
            (&sales.mapping, shop_order.as_ref().map(|shop_order| &shop_order.order));
        let row = self.store.get_order_by_key(business_key).await?;
        let reference = &match (&row, order) {
            (Some(row), _) => row.reference.clone(),
            (None, order) => format_order_reference(&[
                &mapping.name,
                order.map_or(business_key, |order| &order.number),
            ]),
        };
        let (stored_state, empty_state) = (row.and_then(|row| row.state), OrderState::default());
        let state = stored_state.as_ref().unwrap_or(&empty_state);
        let OrderActions { steps: actions, booked_elsewhere_at } =
            &self.store.get_order_actions(select_order(sales, business_key, state)).await?;
        let booked_elsewhere_at = *booked_elsewhere_at;
        let targets = &self
            .collect_documents(staging, [business_key, reference], &list_target_ids(state, actions))
            .await?;
        let comparison = compare_order(OrderSides {
            mapping,
            business_key,
            reference,
            order,
            state: stored_state.as_ref(),
            actions,
            booked_elsewhere_at,
            targets,
            period,
            started_at: self.started_at,
            is_delivery_pending,
        });

        let (mut needs_recheck, mut current_ids) = (comparison.needs_recheck, Vec::new());
        if let Some((order, batch)) = order.zip(self.run.batch.as_ref()) {
            let context = OrderContext {
                mapping,
                order,
                business_key,
                reference,
                state,
                actions,
                booked_elsewhere_at,
            };
            let is_outdated = !plan_order(context, &create_facts(sales, self.started_at))
                .superseded_ids
                .is_empty();
            needs_recheck |= is_outdated;
            let unsent_actions = actions
                .values()
                .filter(|action| action.status == ActionStatus::Unsent && !is_outdated);
            current_ids
                .extend(unsent_actions.map(|action| action.id).filter(|id| batch.contains(id)));
        }
        if needs_recheck {
            self.store.schedule_order(business_key).await?;
        }
        if let Some((order, customer_id)) = order
            .filter(|order| !order.is_test)
            .and_then(|order| Some((order, order.customer_id.as_ref()?)))
        {
            staging.update_customer(business_key, customer_id, order.placed_at).await?;
        }
        Ok((comparison, current_ids))
    }

    /// Reports the documents with a reference of this table that no order has.
    async fn compare_unknown_documents(
        &self,
        staging: &mut SalesStaging<'_>,
        period: &RangeInclusive<Date>,
        report: &mut Report,
    ) -> Result<(), ReadError> {
        let mapping = &self.sales.mapping;
        let (prefix, mut last_reference) =
            (format_order_reference(&[&mapping.name]) + "-", String::new());
        while let references = staging.list_unknown_references(&prefix, &last_reference).await?
            && let Some(last) = references.last()
        {
            last_reference.clone_from(last);
            let mut comparisons = Vec::new();
            for reference in &references {
                comparisons.push(compare_order(OrderSides {
                    mapping,
                    business_key: reference,
                    reference,
                    order: None,
                    state: None,
                    actions: &Default::default(),
                    booked_elsewhere_at: None,
                    targets: &self.collect_documents(staging, [reference, reference], &[]).await?,
                    period,
                    started_at: self.started_at,
                    is_delivery_pending: false,
                }));
            }
            self.store_comparisons(staging, report, &mut comparisons).await?;
        }
        Ok(())
    }

    async fn store_comparisons(
        &self,
        staging: &mut SalesStaging<'_>,
        report: &mut Report,
        comparisons: &mut [OrderComparison],
    ) -> Result<(), ReadError> {
        let mut findings: Vec<_> = (comparisons.iter_mut())
            .flat_map(|comparison| comparison.difference.iter_mut().chain(&mut comparison.remarks))
            .collect();
        staging.job.insert_findings(self.run, &mut findings).await?;
        comparisons
            .iter()
            .for_each(|comparison| add_to_report(report, &self.sales.mapping, comparison));
        Ok(())
    }
}
