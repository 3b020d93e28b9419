//! Creating, sending and crediting sales invoices.

use std::collections::BTreeMap;

use bigdecimal::{BigDecimal, RoundingMode};
use chrono::{Datelike, Days, NaiveDate, SecondsFormat};
use serde_json::{Value, json};

use super::{
    Moneybird,
    administration::{get_tax_percentage, has_ledger_account, validate_date},
    contacts::is_rejected_address,
    payments::compute_state,
    reply_invalid, reply_not_found,
};
use crate::{
    MockResponse, ObjectStore,
    objects::format_value,
    providers::{format_money, get_array, get_current_time, parse_decimal},
};

const DEFAULT_DUE_INTERVAL: u64 = 14;
const DEFAULT_TAX_RATE_ID: &str = "101";
const DEFAULT_LEDGER_ACCOUNT_ID: &str = "201";
const DEFAULT_PAYMENT_CONDITIONS: &str = "Graag betalen voor de vervaldatum.";

impl Moneybird {
    pub(super) fn create_invoice(
        &self,
        fields: &Value,
        objects: &mut ObjectStore,
    ) -> Result<MockResponse, MockResponse> {
        let invoice_date = (!fields["invoice_date"].is_null())
            .then(|| validate_date(fields, "invoice_date", objects))
            .transpose()?;
        let contact_id = format_value(&fields["contact_id"]);
        if objects.get_ref("contacts", &contact_id).is_none() {
            return Err(reply_invalid("contact", "blank"));
        }
        let details: Vec<_> =
            get_array(&fields["details_attributes"]).iter().map(build_detail).collect();
        if !details.iter().all(|detail| has_ledger_account(&detail["ledger_account_id"], objects)) {
            return Err(reply_invalid("details.ledger_account_id", "invalid"));
        }
        let includes_tax = fields["prices_are_incl_tax"] == true;
        let (net, gross) = compute_totals(&details, includes_tax, objects)?;
        let currency = fields["currency"].as_str().unwrap_or("EUR");
        let base_gross =
            if currency == "EUR" { gross.clone() } else { &gross * self.exchange_rate / 10_000 };
        let invoice = json!({
            "contact_id": contact_id, "reference": fields["reference"], "state": "draft", "invoice_id": null,
            "invoice_date": invoice_date, "due_date": compute_due_date(invoice_date, &fields["first_due_interval"])?,
            "payment_conditions": fields["payment_conditions"].as_str().unwrap_or(DEFAULT_PAYMENT_CONDITIONS),
            "currency": currency, "details": details, "prices_are_incl_tax": includes_tax,
            "total_price_incl_tax": format_money(&gross), "total_price_excl_tax": format_money(&net),
            "total_price_incl_tax_base": format_money(&base_gross),
            "original_sales_invoice_id": null, "payments": [], "created_at": format_current_time(),
        });
        Ok(MockResponse::from_json(201, &objects.insert("sales_invoices", invoice)))
    }
}

/// Every request is recorded in the collection `mails`, regardless of its delivery method.
pub fn send_invoice(
    id: &str,
    fields: &Value,
    objects: &mut ObjectStore,
) -> Result<MockResponse, MockResponse> {
    let mut invoice = objects.get_ref("sales_invoices", id).ok_or_else(reply_not_found)?.clone();
    let contact = objects.get_ref("contacts", &format_value(&invoice["contact_id"]));
    let address =
        fields["email_address"].as_str().or_else(|| contact?["send_invoices_to_email"].as_str());
    let default_method = if address.is_some() { "Email" } else { "Manual" };
    let method = fields["delivery_method"].as_str().unwrap_or(default_method);
    let address = match (method, address) {
        ("Email", None) => return Err(reply_invalid("email_address", "blank")),
        ("Email", Some(address)) if is_rejected_address(address) => {
            return Err(reply_invalid("email_address", "invalid"));
        }
        ("Email", address) => address,
        _ => None,
    };
    let mail = json!({"invoice_id": id, "delivery_method": method, "email_address": address});
    objects.insert("mails", mail);
    if invoice["state"] == "draft" {
        objects.last_invoice_number += 1;
        invoice["invoice_id"] =
            format!("{}-{:04}", get_current_time().year(), objects.last_invoice_number).into();
        if invoice["invoice_date"].is_null() {
            invoice["invoice_date"] = json!(get_current_time().date_naive());
        }
        invoice["state"] = compute_state(&invoice).into();
    }
    Ok(MockResponse::from_json(200, &objects.upsert("sales_invoices", id, invoice)))
}

/// Creates an undated draft with a heading without a price, then each line with its quantity
/// negated.
pub fn create_credit_invoice(
    id: &str,
    objects: &mut ObjectStore,
) -> Result<MockResponse, MockResponse> {
    let mut credit = objects.get_ref("sales_invoices", id).ok_or_else(reply_not_found)?.clone();
    let mut details = get_array(&credit["details"]).to_vec();
    for detail in &mut details {
        let quantity = -parse_decimal(&detail["amount_decimal"]);
        detail["amount"] = format!("{} x", quantity.normalized().to_plain_string()).into();
        detail["amount_decimal"] = format_decimal(&quantity).into();
    }
    if let Some(first_detail) = details.first() {
        let number = credit["invoice_id"].as_str().unwrap_or(id);
        let heading = build_detail(&json!({
            "description": format!("Creditering van factuur {number}"),
            "tax_rate_id": first_detail["tax_rate_id"], "ledger_account_id": first_detail["ledger_account_id"],
        }));
        details.insert(0, heading);
    }
    for field in ["total_price_incl_tax", "total_price_excl_tax", "total_price_incl_tax_base"] {
        credit[field] = format_money(&-parse_decimal(&credit[field])).into();
    }
    credit["details"] = details.into();
    credit["original_sales_invoice_id"] = id.into();
    credit["invoice_id"] = Value::Null;
    credit["invoice_date"] = Value::Null;
    credit["due_date"] = json!(compute_due_date(None, &Value::Null)?);
    credit["state"] = "draft".into();
    credit["payments"] = json!([]);
    credit["created_at"] = format_current_time().into();
    Ok(MockResponse::from_json(200, &objects.insert("sales_invoices", credit)))
}

/// `amount` is free text that starts with the quantity, such as `2 x`. The quantity defaults to 1.
fn build_detail(line: &Value) -> Value {
    let amount = Some(&line["amount"]).filter(|amount| !amount.is_null()).map(format_value);
    let quantity = amount.as_deref().and_then(|text| text.split_whitespace().next()).unwrap_or("1");
    let get_id = |field: &str, default_id: &str| match &line[field] {
        Value::Null => default_id.into(),
        id => format_value(id),
    };
    json!({
        "description": line["description"], "price": format_decimal(&parse_decimal(&line["price"])),
        "amount": amount, "amount_decimal": format_decimal(&parse_decimal(&quantity.into())),
        "tax_rate_id": get_id("tax_rate_id", DEFAULT_TAX_RATE_ID),
        "ledger_account_id": get_id("ledger_account_id", DEFAULT_LEDGER_ACCOUNT_ID),
    })
}

/// Returns the net and gross totals. Tax is rounded on the subtotal of each tax rate.
fn compute_totals(
    details: &[Value],
    includes_tax: bool,
    objects: &ObjectStore,
) -> Result<(BigDecimal, BigDecimal), MockResponse> {
    let mut subtotals = BTreeMap::<_, BigDecimal>::new();
    for detail in details {
        *subtotals.entry(format_value(&detail["tax_rate_id"])).or_default() +=
            parse_decimal(&detail["price"]) * parse_decimal(&detail["amount_decimal"]);
    }
    let (mut total, mut tax) = <(BigDecimal, BigDecimal)>::default();
    for (tax_rate_id, subtotal) in subtotals {
        let percentage = get_tax_percentage(&tax_rate_id.into(), objects)
            .ok_or_else(|| reply_invalid("details.tax_rate_id", "invalid"))?;
        let divisor = if includes_tax { &percentage + 100 } else { BigDecimal::from(100) };
        tax += (&subtotal * percentage / divisor).with_scale_round(2, RoundingMode::HalfUp);
        total += subtotal;
    }
    Ok(if includes_tax { (&total - tax, total) } else { (total.clone(), total + tax) })
}

fn compute_due_date(
    invoice_date: Option<NaiveDate>,
    interval: &Value,
) -> Result<NaiveDate, MockResponse> {
    let day_count = if interval.is_null() { Some(DEFAULT_DUE_INTERVAL) } else { interval.as_u64() };
    let start = invoice_date.unwrap_or_else(|| get_current_time().date_naive());
    day_count
        .and_then(|day_count| start.checked_add_days(Days::new(day_count)))
        .ok_or_else(|| reply_invalid("first_due_interval", "invalid"))
}

/// Formats `number` with at least one decimal and no further trailing zeros, as in `1.0` and
/// `0.125`.
fn format_decimal(number: &BigDecimal) -> String {
    let number = number.normalized();
    number.with_scale(number.fractional_digit_count().max(1)).to_plain_string()
}

fn format_current_time() -> String {
    get_current_time().to_rfc3339_opts(SecondsFormat::Millis, true)
}
