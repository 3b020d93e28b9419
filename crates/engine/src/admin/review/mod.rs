//! The review queue: lists items, and applies single and bulk decisions.

mod detail;
mod orders;
mod transaction;

use std::collections::BTreeMap;

use sluis_core::{
    action::render::RenderContext,
    review::{
        DecisionKind, DecisionRequest, ItemFilter, ItemId, ItemKind, ReviewEntry,
        roles::{DECIDER_ROLES, Role, STAFF_ROLES, get_owner_role},
    },
    value::{decimal::Decimal, id::ActionId, money::Money, time::Timestamp},
};
use sluis_sales::state::Cause;
use sluis_store::{review::ReviewGroup, sales::review::UnmappedGroup};

pub use self::detail::{CorrectionPreview, DecisionOption, ReviewDetail};
use self::transaction::DecisionTransaction;
use super::{Admin, AdminError};

/// The number of items that one transaction decides.
const DECISION_BATCH_SIZE: usize = 500;
/// The maximum number of items in one bulk decision.
const MAX_BULK_ITEMS: u32 = 100_000;

#[derive(Debug)]
pub struct ReviewQueue {
    pub groups: Vec<ReviewGroup>,
    /// The missing TOML mappings that the orders with `unmapped_value` wait for.
    pub unmapped: Vec<UnmappedGroup>,
    pub items: Vec<QueueItem>,
}

#[derive(Debug)]
pub struct QueueItem {
    pub id: String,
    pub item: ReviewEntry,
    pub money: Option<Money>,
    /// For an order: the customer-facing order number.
    pub order_number: Option<String>,
}

/// The result of a bulk decision or of its preview.
#[derive(Debug, Default)]
pub struct BulkResult {
    pub count: u64,
    pub amounts: Vec<Money>,
    /// The number of skipped items, by reason.
    pub skipped: BTreeMap<String, u64>,
    /// The selection time. Pass it as `Selection::as_of` to confirm a preview.
    pub as_of: Timestamp,
}

impl Admin<'_> {
    pub async fn list_review_queue(
        &self,
        selection: &ItemFilter,
        offset: u32,
        limit: u32,
    ) -> Result<ReviewQueue, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        let (items, groups) = tokio::try_join!(
            self.store.list_review_items(selection, offset, limit),
            self.store.list_review_groups(selection)
        )?;
        let queue_rows = self.store.get_queue_rows(&get_action_ids(&items)).await?;
        let order_ids: Vec<_> = items
            .iter()
            .filter(|item| item.id.kind == ItemKind::Sales)
            .map(|item| item.id.number)
            .collect();
        let orders: BTreeMap<_, _> =
            self.store.list_sales_item_payloads(&order_ids).await?.into_iter().collect();
        let unmapped =
            match groups.iter().any(|group| group.cause.parse() == Ok(Cause::UnmappedValue)) {
                true => self.store.list_unmapped_groups().await?,
                false => Vec::new(),
            };
        let create_queue_item = |item: ReviewEntry| {
            let order = orders.get(&item.id.number).filter(|_| item.id.kind == ItemKind::Sales);
            let order_amount = order.map(|order| Money {
                amount: order.amount.clone(),
                currency: order.currency.clone(),
            });
            let money = queue_rows
                .iter()
                .find(|queue_row| item.id == queue_row.action.id.into())
                .and_then(|queue_row| {
                    let operation = self.config.get_operation(item.operation.as_ref()?).ok()?;
                    operation
                        .render_money(RenderContext::new(&queue_row.action, &queue_row.progress))
                        .ok()?
                });
            QueueItem {
                id: item.id.to_string(),
                item,
                money: money.or(order_amount),
                order_number: order.map(|order| order.number.clone()),
            }
        };
        Ok(ReviewQueue {
            groups,
            unmapped,
            items: items.into_iter().map(create_queue_item).collect(),
        })
    }

    /// Applies `request` to item `id`, and returns a description of the outcome.
    pub async fn decide_item(
        &self,
        id: ItemId,
        request: &DecisionRequest,
    ) -> Result<String, AdminError> {
        self.require_role(&DECIDER_ROLES)?;
        let mut transaction = DecisionTransaction::begin(*self, request).await?;
        let outcome = match id.kind {
            ItemKind::Action => transaction.decide_action(ActionId(id.number), None).await?,
            ItemKind::Sales => {
                transaction
                    .decide_order(id, self.store.find_review_item(id).await?.as_ref())
                    .await?
            }
            _ => {
                let create_missing_error = || {
                    AdminError::NotFound(format!(
                        "{id} is not open; another user may have decided it"
                    ))
                };
                transaction
                    .decide_other(
                        &self.store.find_review_item(id).await?.ok_or_else(create_missing_error)?,
                    )
                    .await?
            }
        };
        transaction.commit().await.map(|()| outcome)
    }

    /// Applies `request` to all selected items of one cause, except actions that may exist at the
    /// provider. If `commit` is false, it only returns a preview.
    pub async fn decide_in_bulk(
        &self,
        selection: &ItemFilter,
        request: &DecisionRequest,
        commit: bool,
    ) -> Result<BulkResult, AdminError> {
        self.require_role(&DECIDER_ROLES)?;
        if selection.cause.is_none() || request.kind == DecisionKind::Exists || request.reversed {
            return Err(AdminError::Invalid(
                "a bulk decision needs a cause, and cannot use `exists` or `reversed`".into(),
            ));
        }
        let as_of = match selection.as_of {
            Some(as_of) => as_of,
            None => self.store.get_current_time().await?,
        };
        let items = self
            .store
            .list_review_items(
                &ItemFilter { as_of: Some(as_of), ..selection.clone() },
                0,
                MAX_BULK_ITEMS,
            )
            .await?;
        let mut result = BulkResult { as_of, ..BulkResult::default() };
        let mut amounts = BTreeMap::<String, Decimal>::new();
        request.validate()?;
        for items in items.chunks(DECISION_BATCH_SIZE) {
            let mut transaction =
                DecisionTransaction::begin(*self, request).await?.into_bulk(commit);
            let mut locked_rows = transaction.lock_actions(&get_action_ids(items)).await?;
            for item in items {
                let outcome = match item.id.kind {
                    ItemKind::Action => {
                        let queue_row = locked_rows
                            .iter()
                            .position(|queue_row| item.id == queue_row.action.id.into())
                            .map(|index| locked_rows.swap_remove(index));
                        transaction.decide_listed_action(item, queue_row).await
                    }
                    ItemKind::Sales => transaction.decide_order(item.id, Some(item)).await,
                    _ => transaction.decide_other(item).await,
                };
                match outcome {
                    Ok(_) => result.count += 1,
                    Err(AdminError::Store(error)) => return Err(error.into()),
                    Err(error) => *result.skipped.entry(error.to_string()).or_default() += 1,
                }
            }
            for Money { amount, currency } in std::mem::take(&mut transaction.amounts) {
                *amounts.entry(currency).or_default() += amount;
            }
            transaction.commit().await?;
        }
        result.amounts =
            amounts.into_iter().map(|(currency, amount)| Money { amount, currency }).collect();
        Ok(result)
    }
}

fn get_action_ids(items: &[ReviewEntry]) -> Vec<ActionId> {
    items
        .iter()
        .filter(|item| item.id.kind == ItemKind::Action)
        .filter_map(|item| item.action_id)
        .collect()
}

/// Returns the decision kinds for an item that is not an action, and the roles that may apply them.
fn get_decision_kinds(item: &ReviewEntry) -> (&'static [DecisionKind], [Role; 2]) {
    let owner = get_owner_role(&item.owner);
    match item.id.kind {
        ItemKind::Record => (&[DecisionKind::Retry, DecisionKind::Keep], [owner, Role::Technical]),
        ItemKind::Conflict => {
            (&[DecisionKind::Keep, DecisionKind::Correct], [Role::Operations, owner])
        }
        _ => (&[DecisionKind::Keep], [owner; 2]),
    }
}

/// Returns the roles that may apply `kind` to an action that `decider` decides. A retry does not
/// change the action, so `Role::Technical` may also apply it.
fn get_allowed_roles(kind: DecisionKind, decider: Role) -> [Role; 2] {
    [decider, if kind == DecisionKind::Retry { Role::Technical } else { decider }]
}
