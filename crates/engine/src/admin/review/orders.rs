//! The review of an order of `[sales]`. A reviewer can decide about an order that has no open item.

use serde_json::json;
use sluis_core::{
    review::{DecisionKind, ItemId, ReviewEntry, roles::Role},
    value::{money::Money, text::capitalize},
};
use sluis_sales::state::OrderState;
use sluis_store::sales::orders::OrderRow;

use super::{DecisionOption, ReviewDetail, get_allowed_roles};
use crate::admin::{Admin, AdminError};

/// Returns the stored state of `row`, which is the order that `id` names.
pub(super) fn get_order_state(
    id: ItemId,
    row: Option<OrderRow>,
) -> Result<(OrderRow, OrderState), AdminError> {
    let order = row.and_then(|mut row| row.state.take().map(|state| (row, state)));
    order.ok_or_else(|| AdminError::NotFound(format!("there is no {id}")))
}

/// Returns the amount of the order's error, else that of the adjustment that would balance it.
pub(super) fn get_order_amount(state: &OrderState) -> Option<Money> {
    let amount = state.problem.as_ref().map(|error| error.amount).or(state.get_adjustment())?;
    Some(Money { amount: amount.to_decimal(), currency: state.currency.clone() })
}

impl Admin<'_> {
    /// Every decision about an order changes the books, except for a retry.
    pub(super) fn authorize_order_decision(&self, kind: DecisionKind) -> Result<(), AdminError> {
        self.require_role(&get_allowed_roles(kind, Role::Finance))
    }

    pub(super) async fn describe_order(
        &self,
        id: ItemId,
        item: Option<ReviewEntry>,
    ) -> Result<ReviewDetail, AdminError> {
        let (row, state) = get_order_state(id, self.store.get_order(id.number).await?)?;
        let create_option = |kind| DecisionOption {
            kind,
            denied_reason: self.authorize_order_decision(kind).err().map(|error| error.to_string()),
        };
        let documents = state.segments.iter().filter(|segment| segment.is_document());
        let documents = documents.map(|segment| json!({"type": segment.kind, "date": segment.date, "total": segment.get_total()}));
        let cause = item.as_ref().map(|item| {
            format!(": {}", sluis_core::review::format_cause_title(&item.cause).to_lowercase())
        });
        Ok(ReviewDetail {
            id: id.to_string(),
            title: format!("Order {}{}", row.number, cause.unwrap_or_default()),
            note: state.problem.as_ref().map(|error| capitalize(&error.note)),
            link: self.store.get_review_item_contents(id).await?.link,
            money: get_order_amount(&state),
            payload: json!({"number": row.number, "reference": row.reference, "documents": documents.collect::<Vec<_>>()}),
            etag: Some(state.compute_etag()),
            options: state.list_ways().into_iter().map(create_option).collect(),
            decisions: self.store.list_decisions_by_key(&row.business_key).await?,
            item,
            ..ReviewDetail::default()
        })
    }
}
