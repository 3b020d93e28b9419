//! The payloads that an accounting profile's operations take, and the reference of a document.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use sluis_core::value::text::humanize;

use super::contact::normalize_field;
use crate::{
    amount::Amount,
    mapping::{SalesMapping, TaxKey},
    order::{Order, Sale, SaleType},
    segment::{Line, Payment, Segment},
};

/// Separates an order's reference from the number of a later document. No reference contains it.
pub const REFERENCE_SEPARATOR: &str = "--";

#[derive(Clone, Debug, Serialize)]
pub struct PayloadLine {
    pub description: String,
    pub gross: Amount,
    pub tax_rate_id: Option<String>,
    pub account_id: Option<String>,
}

/// Joins the letters and digits of `parts` with single hyphens: `webshop` and `#1041` give `webshop-1041`.
pub fn format_order_reference(parts: &[&str]) -> String {
    let words =
        parts.iter().flat_map(|part| part.split(|character: char| !character.is_alphanumeric()));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

pub(crate) fn format_document_reference(order_reference: &str, document_number: u32) -> String {
    match document_number {
        1 => order_reference.into(),
        number => format!("{order_reference}{REFERENCE_SEPARATOR}{number}"),
    }
}

/// A line without an amount needs no mapping, so it is omitted if it has none.
pub(crate) fn list_payload_lines(
    order: &Order,
    mapping: &SalesMapping,
    segment: &Segment,
) -> Vec<PayloadLine> {
    let sales: HashMap<_, _> = order.sales.iter().map(|sale| (sale.get_entry_id(), sale)).collect();
    let is_shown = |line: &&Line| !line.gross.is_zero() || line.bucket.is_mapped();
    let mut lines: Vec<_> = (segment.lines.iter().filter(is_shown))
        .map(|line| PayloadLine {
            description: format_description(
                line,
                line.get_entry_id().and_then(|id| sales.get(id).copied()),
            ),
            gross: line.gross,
            tax_rate_id: line.bucket.tax_rate_id.clone(),
            account_id: line.bucket.account_id.clone(),
        })
        .collect();
    if lines.is_empty() {
        // The segment only moves money between gateways, but a document needs a line.
        let tax_rate_id =
            mapping.tax_rates.get(&TaxKey::OutsideVat).or(mapping.tax_rates.values().next());
        lines.push(PayloadLine {
            description: "Change of payment method".into(),
            gross: Amount::ZERO,
            tax_rate_id: tax_rate_id.cloned(),
            account_id: mapping.find_account(SaleType::Goods, None).cloned(),
        });
    }
    lines
}

pub(crate) fn create_document_payload(
    order: &Order,
    mapping: &SalesMapping,
    order_reference: &str,
    segment: &Segment,
) -> Value {
    let due_at =
        order.payment_terms.as_ref().and_then(|terms| terms.due_at).filter(|_| segment.is_on_terms);
    let due_days =
        due_at.map(|due_at| (mapping.time_zone.get_date(due_at) - segment.date).get_days().max(0));
    json!({
        "reference": format_document_reference(order_reference, segment.document_number),
        "date": segment.date,
        "due_days": due_days,
        "currency": order.currency,
        "total": segment.get_total(),
        "lines": list_payload_lines(order, mapping, segment),
    })
}

pub(crate) fn create_payment_payload(order: &Order, payment: &Payment) -> Value {
    json!({
        "date": payment.date,
        "currency": order.currency,
        "amount": payment.amount,
        "shop_amount": payment.shop_amount,
        "account_id": payment.account_id,
        "reference": payment.reference,
    })
}

fn format_description(line: &Line, sale: Option<&Sale>) -> String {
    let name = sale.and_then(|sale| normalize_field(&sale.description));
    let name = name.unwrap_or_else(|| humanize(line.get_sale_type().into()));
    match sale.and_then(|sale| sale.quantity).map(i32::unsigned_abs) {
        Some(quantity @ 2..) => format!("{quantity} × {name}"),
        _ => name,
    }
}
