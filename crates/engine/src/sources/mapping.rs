//! Maps records to actions, and stores the results.

use std::sync::Arc;

use serde_json::Value;
use sluis_core::{
    contract::source::Source,
    review::{ItemKind, ReviewItem},
    sources::ParsedRecord,
};
use sluis_store::{
    Result,
    intake::Intake,
    sources::records::{MappingResult, RecordState, StoredRecord},
};

use super::{
    bisection::{Bisection, SubmitResult},
    mapper::{Mapper, MappingPlan},
};
use crate::{
    runtime::{
        context::TaskContext,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
    sales::{OrderDelivery, PlanConflict, ShopOrderError},
};
use sluis_config::Config;

const RECORD_BATCH_SIZE: i64 = 500;
const MAX_BATCH_BYTES: i64 = 2 << 20;

/// The mappers' plan for one record, and the record's new state.
pub(super) struct MappedRecord {
    source_name: String,
    via: String,
    plan: MappingPlan,
    result: MappingResult,
}

/// The fetched inputs for the mappers of a record.
#[derive(Default)]
pub(super) struct MapperInputs<'a> {
    /// The full item, for the flows.
    pub item: Option<Value>,
    /// For `[sales]`.
    pub order: Option<OrderDelivery<'a>>,
    /// The item that was read for `[sales]`, and the error that makes it an invalid order.
    pub invalid_order: Option<(Value, ShopOrderError)>,
}

/// Maps one batch of new records in each run.
#[derive(Default)]
pub struct RecordMapper;

impl BackgroundTask for RecordMapper {
    const NAME: &str = "record_mapper";

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let config = context.runtime.get_active_config().config.clone();
        let sources = config.list_mapped_source_names();
        if sources.is_empty() {
            return Ok(NextRun::Poll);
        }
        let mut intake = context.store.begin_intake("").await?;
        let records = intake.lock_new_records(&sources, RECORD_BATCH_SIZE, MAX_BATCH_BYTES).await?;
        let mut mapped = Vec::with_capacity(records.len());
        for record in &records {
            if let Ok(source) = config.get_mapped_source(&record.source) {
                mapped.push(map_record(&mut intake, &config, source, record).await?);
            }
        }
        let needs_fetch = mapped.iter().any(|mapped| mapped.result.state == RecordState::Unread);
        store_mapped(&mut intake, mapped).await?;
        intake.commit().await?;
        if needs_fetch {
            context.runtime.new_records.send_replace(());
        }
        Ok(if records.is_empty() { NextRun::Poll } else { NextRun::Immediately })
    }
}

async fn map_record(
    intake: &mut Intake,
    config: &Config,
    source: &Arc<Source>,
    record: &StoredRecord,
) -> Result<MappedRecord> {
    let mark_needs_fetch = |business_key| {
        MappedRecord::without_plan(
            source,
            MappingResult {
                id: record.id,
                state: RecordState::Unread,
                business_key,
                ..MappingResult::default()
            },
        )
    };
    Ok(match source.parse_body(record.body_kind, &record.body) {
        Ok(ParsedRecord::Full(item)) if config.find_sales(source).is_none() => {
            let inputs = MapperInputs { item: Some(item), ..MapperInputs::default() };
            MappedRecord::plan_record(intake, config, source, record, &inputs)
                .await?
                .unwrap_or_else(|_| mark_needs_fetch(None))
        }
        Ok(ParsedRecord::Full(item) | ParsedRecord::Partial(_, Some(item))) => {
            mark_needs_fetch(source.render_key(&item).ok())
        }
        Ok(ParsedRecord::Partial(_, None)) => mark_needs_fetch(None),
        Ok(ParsedRecord::Ignored) => MappedRecord::without_plan(
            source,
            MappingResult {
                id: record.id,
                note: Some("the source's `webhook.item` ignores this delivery".into()),
                ..MappingResult::default()
            },
        ),
        Err(error) => MappedRecord::from_error(source, record, error.to_string()),
    })
}

impl MappedRecord {
    /// Runs each mapper that `inputs` has an input for. An error in one does not stop the others.
    pub async fn plan_record(
        intake: &mut Intake,
        config: &Config,
        source: &Arc<Source>,
        stored: &StoredRecord,
        inputs: &MapperInputs<'_>,
    ) -> Result<Result<Self, PlanConflict>> {
        let mut result = MappingResult { id: stored.id, ..MappingResult::default() };
        let mut plan = MappingPlan::default();
        let mut mappers = Vec::new();
        let mut invalid_items = Vec::from_iter(
            inputs.invalid_order.as_ref().map(|(item, error)| (item, error.to_string())),
        );
        let record = inputs.item.as_ref().map(|item| (item, source.render_record(item)));
        match &record {
            Some((_, Ok(record))) => {
                result.business_key = Some(record.key.clone());
                result.source_version = record.version.clone();
                result.source_time = record.time;
                mappers.extend(
                    config.iter_source_flows(source).map(|flow| Mapper::Flow(flow, record)),
                );
            }
            Some((item, Err(error))) => invalid_items.push((item, error.to_string())),
            None => {}
        }
        if let Some(delivery) = &inputs.order {
            let order = &delivery.shop_order;
            result.business_key = Some(order.business_key.clone());
            result.source_version = order.version.clone();
            result.source_time = order.time;
            mappers.push(Mapper::Sales(delivery));
        }
        for (item, error) in invalid_items {
            result.business_key = source.render_key(item).ok();
            result.source_version = source.render_version(item).ok().flatten();
            plan.errors.push(error);
        }
        for mapper in mappers {
            match mapper.plan_offers(intake, stored).await? {
                Ok(other) => plan.merge(other),
                Err(conflict) => return Ok(Err(conflict)),
            }
        }
        result.owner = plan.owner.take().or(Some(source.owner.clone()));
        (result.state, result.note) = match plan.errors.is_empty() {
            true => (RecordState::Mapped, plan.skip_reason.take()),
            false => (RecordState::Stuck, Some(plan.errors.join("; "))),
        };
        Ok(Ok(Self {
            via: format!("{} of {}", stored.via, source.name),
            plan,
            ..Self::without_plan(source, result)
        }))
    }

    pub fn from_error(source: &Source, record: &StoredRecord, error: String) -> Self {
        let result = MappingResult {
            id: record.id,
            state: RecordState::Stuck,
            business_key: record.business_key.clone(),
            owner: Some(source.owner.clone()),
            note: Some(error),
            ..MappingResult::default()
        };
        Self::without_plan(source, result)
    }

    pub fn without_plan(source: &Source, result: MappingResult) -> Self {
        Self {
            source_name: source.name.clone(),
            via: String::new(),
            plan: MappingPlan::default(),
            result,
        }
    }

    /// Deliveries of one version with the same error share an item, and so share its dismissal.
    fn create_review_item(&self) -> ReviewItem {
        let MappingResult { id, business_key, source_version, owner, note, .. } = &self.result;
        let scope = id.to_string();
        let note = note.clone().unwrap_or_default();
        let dedup_key = match (business_key, source_version) {
            (Some(key), Some(version)) => {
                ReviewItem::compute_dedup_key(&["record", &self.source_name, key, version, &note])
            }
            _ => ReviewItem::compute_dedup_key(&["record", &scope]),
        };
        ReviewItem {
            kind: ItemKind::Record,
            scope,
            dedup_key,
            subject_id: Some(*id),
            business_key: business_key.clone(),
            owner: owner.clone().unwrap_or_default(),
            cause: "stuck_record".into(),
            note,
            link: None,
            event_at: None,
            payload: None,
        }
    }
}

/// Stores the plans and the record states. If intake rejects a range of records, the range is
/// bisected to find the invalid ones.
pub(super) async fn store_mapped(intake: &mut Intake, mut mapped: Vec<MappedRecord>) -> Result<()> {
    if mapped.is_empty() {
        return Ok(());
    }
    mapped.sort_by(|a, b| a.via.cmp(&b.via));
    for batch in mapped.chunk_by_mut(|a, b| a.via == b.via).rev() {
        intake.set_via(&batch[0].via);
        let mut bisection = Bisection::new(batch.len());
        while let Some(result) =
            bisection.submit_next(intake, batch, |record| &record.plan.offers).await?
        {
            if let SubmitResult::Rejected { index, reason } = result {
                let record = &mut batch[index];
                record.plan.order_change = None;
                record.result.state = RecordState::Stuck;
                record.result.note = Some(format!("intake rejects it: {reason}"));
            }
        }
    }
    for change in mapped.iter().filter_map(|mapped| mapped.plan.order_change.as_ref()) {
        intake.update_order(&change.update, change.review_item.as_slice()).await?;
    }
    let failed_records = mapped.iter().filter(|mapped| mapped.result.state == RecordState::Stuck);
    let review_items: Vec<_> = failed_records.map(MappedRecord::create_review_item).collect();
    let (notices, results): (Vec<_>, Vec<_>) =
        mapped.into_iter().map(|mapped| (mapped.plan.notices, mapped.result)).unzip();
    for result in results.iter().filter(|result| result.state == RecordState::Stuck) {
        tracing::warn!(
            record = result.id,
            key = result.business_key,
            note = result.note,
            "a record is stuck"
        );
    }
    intake.insert_notices(&notices.concat()).await?;
    intake.save_mapping_results(&results, &review_items).await
}
