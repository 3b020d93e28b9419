//! Plans the order that a record names, under the order's lock.

use std::{cmp::Ordering, time::Duration};

use serde_json::{Value, json};
use sluis_core::{
    action::offer::Offer,
    review::{ItemKind, ReviewItem},
    value::{
        pool::Pool,
        time::{Date, Timestamp},
    },
};
use sluis_sales::{
    confirmation::list_payment_queries,
    plan::{OrderContext, PlanFacts, format_order_reference, plan_order},
    state::{ActionStatus, OrderState, Remedy},
};
use sluis_store::{
    Store,
    intake::Intake,
    sales::{
        orders::{LockedOrder, NewOrder, OrderUpdate},
        review::SalesItemPayload,
        steps::{OrderActions, OrderSelector},
    },
    sources::records::StoredRecord,
};

use super::providers::ShopOrder;
use crate::{
    client::metered_reader::ReadError,
    runtime::{active_config::LockDate, reader::ProviderReader},
};
use sluis_config::sales::SalesConfig;

/// How long the accounting system's lock date is used before it is read again.
const LOCK_DATE_TTL: Duration = Duration::from_mins(10);

/// An order, and all else from the providers that its plan needs.
pub(crate) struct OrderDelivery<'a> {
    pub sales: &'a SalesConfig,
    pub shop_order: ShopOrder,
    read_payload: Value,
    /// Its `now` is from before the order was read.
    facts: PlanFacts,
}

/// What a plan stores once its offers are accepted.
pub(crate) struct OrderChange {
    pub update: OrderUpdate,
    pub review_item: Option<ReviewItem>,
}

/// Why an order cannot be planned now.
pub(crate) enum PlanConflict {
    /// A worker has locked one of its actions.
    Locked,
    /// Another plan was stored after this read began, and may rest on a later read.
    Concurrent,
    /// The stored plan is of a later version.
    Outdated,
}

pub(super) fn select_order<'a>(
    sales: &'a SalesConfig,
    business_key: &'a str,
    state: &'a OrderState,
) -> OrderSelector<'a> {
    let books_endpoint = sales.get_books_endpoint();
    OrderSelector { business_key, state, books_endpoint, other_operations: &sales.other_operations }
}

/// Returns facts without a lock date or confirmations.
pub(super) fn create_facts(sales: &SalesConfig, now: Timestamp) -> PlanFacts {
    PlanFacts {
        now,
        books_endpoint: sales.get_books_endpoint().into(),
        pool: Pool::Live,
        is_backfill: false,
        locked_until: None,
        confirmations: Default::default(),
    }
}

impl<'a> OrderDelivery<'a> {
    /// Confirms the payments of `shop_order`, which was read with `read_payload` for `record`.
    pub async fn prepare_delivery(
        reader: ProviderReader<'_>,
        store: &Store,
        sales: &'a SalesConfig,
        record: &StoredRecord,
        (shop_order, read_payload): (ShopOrder, Value),
    ) -> Result<Self, ReadError> {
        let ShopOrder { business_key, order, .. } = &shop_order;
        let stored_state = store.get_order_by_key(business_key).await?.and_then(|row| row.state);
        let actions = match &stored_state {
            Some(state) => {
                store.get_order_actions(select_order(sales, business_key, state)).await?.steps
            }
            None => Default::default(),
        };
        let state = stored_state.unwrap_or_default();
        // A write may have failed because a period was locked, and a user may have unlocked one.
        let failures =
            actions.values().filter(|action| matches!(action.status, ActionStatus::Failed(_)));
        let changed_at =
            failures.map(|action| action.updated_at).chain(state.decisions.last_decided_at).max();
        let facts = PlanFacts {
            pool: record.pool,
            is_backfill: record.is_from_backfill(),
            locked_until: get_lock_date(reader, sales, record.claimed_at, changed_at).await?,
            confirmations: reader
                .confirm_payments(&list_payment_queries(order, &sales.mapping, &state, &actions))
                .await?,
            ..create_facts(sales, record.claimed_at)
        };
        Ok(Self { sales, shop_order, read_payload, facts })
    }

    /// The order and its open actions stay locked until `intake` ends.
    pub async fn plan_delivery(
        &self,
        intake: &mut Intake,
    ) -> sluis_store::Result<Result<(Vec<Offer>, OrderChange), PlanConflict>> {
        let (sales, ShopOrder { business_key, version, order, .. }) =
            (self.sales, &self.shop_order);
        let mapping = &sales.mapping;
        let new_order = NewOrder {
            business_key,
            source: &sales.shop.orders.source.name,
            number: &order.number,
            references: [
                &format_order_reference(&[&mapping.name, &order.number]),
                &format_order_reference(&[&mapping.name, &order.number, business_key]),
            ],
            read_payload: &self.read_payload,
            pool: self.facts.pool,
            source_version: version.as_deref(),
        };
        let LockedOrder { row, version_order } = intake.lock_order(&new_order).await?;
        match version_order {
            Some(Ordering::Less) => return Ok(Err(PlanConflict::Outdated)),
            Some(Ordering::Equal) | None if row.planned_at >= Some(self.facts.now) => {
                return Ok(Err(PlanConflict::Concurrent));
            }
            _ => {}
        }
        let state = &row.state.unwrap_or_default();
        let Some(OrderActions { steps, booked_elsewhere_at }) =
            intake.try_lock_order_actions(select_order(sales, business_key, state)).await?
        else {
            return Ok(Err(PlanConflict::Locked));
        };
        let reference = &row.reference;
        let context = OrderContext {
            mapping,
            order,
            business_key,
            reference,
            state,
            actions: &steps,
            booked_elsewhere_at,
        };
        let plan = plan_order(context, &self.facts);
        let review_item = self.create_review_item(row.id, &plan.state);
        let update = OrderUpdate {
            id: row.id,
            business_key: business_key.clone(),
            source_version: version.clone(),
            pool: self.facts.pool,
            mapping_hash: sales.mapping_hash.clone(),
            state: plan.state,
            is_unbalanced: plan.is_unbalanced,
            due_at: plan.recheck_at,
            superseded_ids: plan.superseded_ids,
        };
        Ok(Ok((plan.offers, OrderChange { update, review_item })))
    }

    fn create_review_item(&self, order_id: i64, state: &OrderState) -> Option<ReviewItem> {
        let (problem, ShopOrder { business_key, order, .. }) =
            (state.problem.as_ref()?, &self.shop_order);
        let payload = SalesItemPayload {
            number: order.number.clone(),
            currency: order.currency.clone(),
            amount: problem.amount.to_decimal(),
            missing_lines: match &problem.remedy {
                Remedy::AddMappings(lines) => lines.clone(),
                _ => Vec::new(),
            },
        };
        let decision_count = state.decisions.count.to_string();
        let identity =
            ["sales", business_key, problem.cause.into(), &problem.fingerprint, &decision_count];
        Some(ReviewItem {
            kind: ItemKind::Sales,
            scope: business_key.clone(),
            dedup_key: ReviewItem::compute_dedup_key(&identity),
            subject_id: Some(order_id),
            business_key: Some(business_key.clone()),
            owner: self.sales.owner.clone(),
            cause: problem.cause.to_string(),
            note: problem.note.clone(),
            link: order.link.clone(),
            event_at: None,
            payload: Some(json!(payload)),
        })
    }
}

/// Returns the last locked day, as read after `changed_at` and at most [`LOCK_DATE_TTL`] before `now`.
///
/// The accounting system enforces the lock itself, so a failed read retains the previous date. Only
/// after `changed_at` is a temporary failure an error.
async fn get_lock_date(
    reader: ProviderReader<'_>,
    sales: &SalesConfig,
    now: Timestamp,
    changed_at: Option<Timestamp>,
) -> Result<Option<Date>, ReadError> {
    let mut cached = reader.active_config.lock_dates[sales.get_books_endpoint()].lock().await;
    let is_invalidated = changed_at.is_some_and(|changed_at| cached.read_at < changed_at.min(now));
    if is_invalidated || now.duration_since(cached.read_at) > LOCK_DATE_TTL {
        let locked_until = match reader.read_administration(&sales.books).await {
            Ok(administration) => administration.locked_until,
            Err(error @ ReadError::Store(_)) => return Err(error),
            Err(error @ (ReadError::RetryAfter(..) | ReadError::Transient(_)))
                if is_invalidated =>
            {
                return Err(error);
            }
            Err(error) => {
                tracing::warn!(sales = sales.mapping.name, %error, "cannot read the period lock date");
                cached.locked_until
            }
        };
        *cached = LockDate { read_at: now, locked_until };
    }
    Ok(cached.locked_until)
}
