//! The administration's settings: tax rates, ledger accounts and the locked period.

use bigdecimal::BigDecimal;
use chrono::NaiveDate;
use serde_json::{Value, json};

use super::{Moneybird, reply_invalid};
use crate::{MockResponse, ObjectStore, objects::format_value, providers::parse_decimal};

/// Every administration id is an alias of the same objects. These are the listed ones.
const ADMINISTRATION_IDS: [&str; 2] = ["123", "123456789012345678"];

/// Id, name, percentage and country. Only a foreign rate has a country.
const TAX_RATES: [(&str, &str, &str, Option<&str>); 16] = [
    ("101", "21% btw", "21.0", None),
    ("102", "9% btw", "9.0", None),
    ("103", "0% btw", "0.0", None),
    ("111", "21% btw België", "21.0", Some("BE")),
    ("112", "6% btw België", "6.0", Some("BE")),
    ("121", "19% btw Duitsland", "19.0", Some("DE")),
    ("122", "7% btw Duitsland", "7.0", Some("DE")),
    ("131", "Btw verlegd binnen de EU", "0.0", None),
    ("132", "Export buiten de EU", "0.0", None),
    ("133", "Geen btw", "0.0", None),
    ("21", "Hoog tarief", "21.0", None),
    ("9", "Laag tarief", "9.0", None),
    ("0", "Nultarief", "0.0", None),
    ("19", "Hoog tarief Duitsland", "19.0", Some("DE")),
    ("7", "Laag tarief Duitsland", "7.0", Some("DE")),
    ("20", "Hoog tarief Frankrijk", "20.0", Some("FR")),
];

/// Id, name and account type.
const LEDGER_ACCOUNTS: [(&str, &str, &str); 18] = [
    ("201", "Omzet goederen", "revenue"),
    ("202", "Omzet verzendkosten", "revenue"),
    ("203", "Uitstaande cadeaubonnen", "current_liabilities"),
    ("204", "Te betalen fooien", "current_liabilities"),
    ("205", "Af te dragen invoerrechten", "current_liabilities"),
    ("206", "Omzet toeslagen", "revenue"),
    ("207", "Omzet theepotten", "revenue"),
    ("301", "Tussenrekening Shopify Payments", "current_assets"),
    ("302", "Tussenrekening Mollie", "current_assets"),
    ("303", "Tussenrekening PayPal", "current_assets"),
    ("304", "Tussenrekening Klarna", "current_assets"),
    ("305", "Tussenrekening overboekingen", "current_assets"),
    ("306", "Kas", "current_assets"),
    ("307", "Tussenrekening Stripe", "current_assets"),
    ("8000", "Verkoop thee", "revenue"),
    ("8010", "Verkoop servies", "revenue"),
    ("8020", "Verkoop mokken", "revenue"),
    ("8100", "Doorberekende porto", "revenue"),
];

impl Moneybird {
    /// Inserts the administrations, tax rates and ledger accounts, once. The first request also
    /// calls this, so call it only to edit a default before that request.
    pub fn seed_defaults(objects: &mut ObjectStore) {
        if std::mem::replace(&mut objects.is_seeded, true) {
            return;
        }
        for id in ADMINISTRATION_IDS {
            let administration = json!({
                "id": id, "name": "Theehandel B.V.", "language": "nl", "currency": "EUR", "country": "NL",
                "time_zone": "Europe/Amsterdam", "access": "user", "suspended": false, "period_locked_until": null,
            });
            if objects.get_ref("administrations", id).is_none() {
                objects.upsert("administrations", id, administration);
            }
        }
        for (id, name, percentage, country) in TAX_RATES {
            if objects.get_ref("tax_rates", id).is_none() {
                Self::add_tax_rate(objects, id, name, percentage, country);
            }
        }
        for (id, name, account_type) in LEDGER_ACCOUNTS {
            if objects.get_ref("ledger_accounts", id).is_none() {
                Self::add_ledger_account(objects, id, name, account_type);
            }
        }
    }

    /// Adds or replaces a tax rate for sales invoices. `country` is `None` for a Dutch rate.
    pub fn add_tax_rate(
        objects: &mut ObjectStore,
        id: &str,
        name: &str,
        percentage: &str,
        country: Option<&str>,
    ) {
        let tax_rate = json!({
            "id": id, "name": name, "percentage": percentage, "tax_rate_type": "sales_invoice",
            "show_tax": true, "active": true, "country": country,
        });
        objects.upsert("tax_rates", id, tax_rate);
    }

    /// Adds or replaces a ledger account. `account_type` is, for example, `revenue`.
    pub fn add_ledger_account(objects: &mut ObjectStore, id: &str, name: &str, account_type: &str) {
        let account = json!({"id": id, "name": name, "account_type": account_type, "parent_id": null, "active": true});
        objects.upsert("ledger_accounts", id, account);
    }

    /// Sets the last locked day, as `2026-10-31`. `None` removes the lock.
    pub fn set_period_lock(objects: &mut ObjectStore, last_locked_day: Option<&str>) {
        Self::seed_defaults(objects);
        for id in ADMINISTRATION_IDS {
            if let Some(administration) = objects.get_mut("administrations", id) {
                administration["period_locked_until"] = last_locked_day.into();
            }
        }
    }
}

/// Parses `fields[field]`, and rejects a date in the locked period.
pub fn validate_date(
    fields: &Value,
    field: &str,
    objects: &ObjectStore,
) -> Result<NaiveDate, MockResponse> {
    let parse_date = |value: &Value| value.as_str()?.parse::<NaiveDate>().ok();
    let date = parse_date(&fields[field]).ok_or_else(|| reply_invalid(field, "invalid"))?;
    let is_locked = (objects.get_all("administrations").iter())
        .any(|administration| parse_date(&administration["period_locked_until"]) >= Some(date));
    if is_locked { Err(reply_invalid(field, "locked")) } else { Ok(date) }
}

pub fn get_tax_percentage(id: &Value, objects: &ObjectStore) -> Option<BigDecimal> {
    get_active_object("tax_rates", id, objects)
        .map(|tax_rate| parse_decimal(&tax_rate["percentage"]))
}

pub fn has_ledger_account(id: &Value, objects: &ObjectStore) -> bool {
    get_active_object("ledger_accounts", id, objects).is_some()
}

fn get_active_object<'a>(
    collection: &str,
    id: &Value,
    objects: &'a ObjectStore,
) -> Option<&'a Value> {
    objects.get_ref(collection, &format_value(id)).filter(|object| object["active"] != false)
}
