//! Orders, and the output of `sluis sales preview --json`.

use serde::Serialize;
use sluis_engine::admin::types::OrderRow;
use sluis_sales::{
    setup::preview::{self, PayloadLine},
    state::OrderState,
};
use utoipa::ToSchema;

use super::Timestamp;

/// A row of `sluis.orders`.
#[derive(Serialize, ToSchema)]
pub struct Order {
    id: i64,
    business_key: String,
    source: String,
    number: String,
    reference: String,
    source_version: Option<String>,
    planned_at: Option<Timestamp>,
    /// `None` until its first plan is stored.
    #[schema(value_type = Option<Object>)]
    state: Option<OrderState>,
}

impl From<OrderRow> for Order {
    fn from(order: OrderRow) -> Self {
        Self {
            id: order.id,
            business_key: order.business_key,
            source: order.source,
            number: order.number,
            reference: order.reference,
            source_version: order.source_version,
            planned_at: order.planned_at.map(Into::into),
            state: order.state,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OrderPreview {
    business_key: String,
    number: String,
    contact: String,
    currency: String,
    documents: Vec<DocumentPreview>,
    /// Why it would need review.
    problem: Option<ProblemPreview>,
}

impl From<&preview::OrderPreview> for OrderPreview {
    fn from(preview: &preview::OrderPreview) -> Self {
        Self {
            business_key: preview.business_key.clone(),
            number: preview.number.clone(),
            contact: preview.contact.clone(),
            currency: preview.currency.clone(),
            documents: preview.documents.iter().map(Into::into).collect(),
            problem: preview.problem.as_ref().map(Into::into),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DocumentPreview {
    r#type: String,
    reference: String,
    date: String,
    total: String,
    lines: Vec<LinePreview>,
    payments: Vec<PaymentPreview>,
}

impl From<&preview::DocumentPreview> for DocumentPreview {
    fn from(preview: &preview::DocumentPreview) -> Self {
        Self {
            r#type: preview.kind.to_string(),
            reference: preview.reference.clone(),
            date: preview.date.to_string(),
            total: preview.total.to_string(),
            lines: preview.lines.iter().map(Into::into).collect(),
            payments: preview.payments.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct LinePreview {
    description: String,
    gross: String,
    tax_rate_id: Option<String>,
    account_id: Option<String>,
}

impl From<&PayloadLine> for LinePreview {
    fn from(preview: &PayloadLine) -> Self {
        Self {
            description: preview.description.clone(),
            gross: preview.gross.to_string(),
            tax_rate_id: preview.tax_rate_id.clone(),
            account_id: preview.account_id.clone(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct PaymentPreview {
    date: String,
    gateway: String,
    account_id: Option<String>,
    reference: String,
    amount: String,
}

impl From<&preview::PaymentPreview> for PaymentPreview {
    fn from(preview: &preview::PaymentPreview) -> Self {
        Self {
            date: preview.date.to_string(),
            gateway: preview.gateway.clone(),
            account_id: preview.account_id.clone(),
            reference: preview.reference.clone(),
            amount: preview.amount.to_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ProblemPreview {
    cause: String,
    amount: String,
    note: String,
}

impl From<&preview::ProblemPreview> for ProblemPreview {
    fn from(preview: &preview::ProblemPreview) -> Self {
        Self {
            cause: preview.cause.to_string(),
            amount: preview.amount.to_string(),
            note: preview.note.clone(),
        }
    }
}

/// The keys that follow `orders` in the output.
#[derive(Default, Serialize, ToSchema)]
pub struct PreviewSummary {
    pub order_count: u64,
    pub totals: Vec<PreviewTotal>,
    pub needs_review: Vec<PreviewReviewItem>,
}

#[derive(Serialize, ToSchema)]
pub struct PreviewTotal {
    pub measure: String,
    pub currency: String,
    pub amount: String,
}

#[derive(Serialize, ToSchema)]
pub struct PreviewReviewItem {
    pub order: String,
    pub cause: String,
    pub currency: String,
    pub amount: Option<String>,
    pub note: String,
}
