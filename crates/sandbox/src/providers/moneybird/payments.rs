//! Payments on sales invoices.

use bigdecimal::{BigDecimal, Signed, Zero};
use serde_json::{Value, json};

use super::{
    Moneybird,
    administration::{has_ledger_account, validate_date},
    reply_invalid, reply_not_found,
};
use crate::{
    MockResponse, ObjectStore,
    objects::format_value,
    providers::{format_money, get_array, parse_decimal},
};

impl Moneybird {
    pub(super) fn create_payment(
        &self,
        invoice_id: &str,
        fields: &Value,
        objects: &mut ObjectStore,
    ) -> Result<MockResponse, MockResponse> {
        let invoice = objects.get_ref("sales_invoices", invoice_id).ok_or_else(reply_not_found)?;
        if invoice["state"] == "draft" {
            return Err(reply_invalid("invoice", "draft"));
        }
        let payment_date = validate_date(fields, "payment_date", objects)?;
        let is_foreign = invoice["currency"].as_str().is_some_and(|currency| currency != "EUR");
        let base_field = if is_foreign { "price_base" } else { "price" };
        if let Some(field) = ["price", base_field].iter().find(|field| fields[field].is_null()) {
            return Err(reply_invalid(field, "blank"));
        }
        let is_settlement = fields["manual_payment_action"] == "balance_settlement";
        if is_settlement && !has_ledger_account(&fields["ledger_account_id"], objects) {
            return Err(reply_invalid("ledger_account_id", "invalid"));
        }
        let payment = json!({
            "invoice_id": invoice_id, "payment_date": payment_date,
            "price": format_money(&parse_decimal(&fields["price"])), "price_base": format_money(&parse_decimal(&fields[base_field])),
            "manual_payment_action": fields["manual_payment_action"],
            "ledger_account_id": is_settlement.then(|| format_value(&fields["ledger_account_id"])),
            "financial_account_id": fields["financial_account_id"], "financial_mutation_id": fields["financial_mutation_id"],
            "transaction_identifier": self.returns_transaction_identifier.then_some(&fields["transaction_identifier"]),
        });
        let payment = objects.insert("payments", payment);
        let invoice = objects.get_mut("sales_invoices", invoice_id).ok_or_else(reply_not_found)?;
        invoice["payments"] =
            get_array(&invoice["payments"]).iter().chain([&payment]).cloned().collect();
        invoice["state"] = compute_state(invoice).into();
        Ok(MockResponse::from_json(201, &payment))
    }
}

/// The state of an invoice that has been sent: `paid` once its payments cover its total.
pub fn compute_state(invoice: &Value) -> &'static str {
    let total = parse_decimal(&invoice["total_price_incl_tax"]);
    let paid: BigDecimal = get_array(&invoice["payments"])
        .iter()
        .map(|payment| parse_decimal(&payment["price"]))
        .sum();
    let unpaid = &total - paid;
    if unpaid.is_zero() || (unpaid * total).is_negative() { "paid" } else { "open" }
}
