//! The settings of one `[sales]` table: which tax rate and account each sale and payment gets.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use sluis_core::{
    named_enum,
    value::time::{Timestamp, Zone},
};
use wildmatch::WildMatch;

use crate::{amount::Percentage, order::SaleType};

/// The key in `accounts` for each type of sale that can have an account of its own.
pub const ACCOUNT_KEYS: [(&str, SaleType); 6] = [
    ("goods", SaleType::Goods),
    ("shipping", SaleType::Shipping),
    ("gift_cards", SaleType::GiftCard),
    ("tips", SaleType::Tip),
    ("duties", SaleType::Duty),
    ("fees", SaleType::Fee),
];
/// The keys in `vat` that are no country.
pub const SPECIAL_TAX_KEYS: [(&str, TaxKey); 3] = [
    ("reverse_charge", TaxKey::ReverseCharge),
    ("export", TaxKey::Export),
    ("none", TaxKey::OutsideVat),
];

#[derive(Clone, Debug)]
pub struct SalesMapping {
    pub name: String,
    /// Orders that were placed before this are not booked.
    pub start: Timestamp,
    pub country: String,
    /// Whether a taxed sale to another EU country uses that country's tax rates.
    pub is_oss: bool,
    pub time_zone: Zone,
    pub delivery: Delivery,
    /// The name of the contact for orders without an address.
    pub walk_in_name: String,
    pub max_unbalanced_age: Duration,
    /// How long after a payment its provider may still not show it.
    pub confirm_within: Duration,
    pub tax_rates: BTreeMap<TaxKey, String>,
    pub accounts: BTreeMap<SaleType, String>,
    pub sku_accounts: Patterns<String>,
    pub gateways: Patterns<Gateway>,
}

named_enum! {
    /// How a document reaches the customer.
    pub enum Delivery { None, Email }
}

#[derive(Clone, Debug)]
pub struct Gateway {
    pub account_id: String,
    /// The endpoint that must show each payment.
    pub confirm: Option<String>,
}

/// Values by name, or by a pattern with `*` and `?`.
#[derive(Clone, Debug)]
pub struct Patterns<T>(pub Vec<(String, T)>);

/// Identifies an entry of the `vat` table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum TaxKey {
    Rate { country: String, percentage: Percentage },
    ReverseCharge,
    Export,
    OutsideVat,
}

/// A value of an order that has no mapping.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnmappedValue {
    TaxRate(TaxKey),
    GiftCardAccount,
    Gateway(String),
}

impl SalesMapping {
    /// Returns a mapping with the default settings and no ids.
    pub fn new(name: &str, country: &str, time_zone: Zone) -> Self {
        Self {
            name: name.into(),
            start: Timestamp::default(),
            country: country.into(),
            is_oss: true,
            time_zone,
            delivery: Delivery::None,
            walk_in_name: "Walk-in customer".into(),
            max_unbalanced_age: Duration::from_hours(14 * 24),
            confirm_within: Duration::from_mins(15),
            tax_rates: BTreeMap::new(),
            accounts: BTreeMap::new(),
            sku_accounts: Patterns(Vec::new()),
            gateways: Patterns(Vec::new()),
        }
    }

    /// Returns `None` only for a gift card without `accounts.gift_cards`: its price is a debt, not revenue.
    pub fn find_account(&self, sale_type: SaleType, sku: Option<&str>) -> Option<&String> {
        let sku_account = sku.and_then(|sku| self.sku_accounts.find(sku));
        let default_account =
            self.accounts.get(&SaleType::Goods).filter(|_| sale_type != SaleType::GiftCard);
        sku_account.or(self.accounts.get(&sale_type)).or(default_account)
    }

    /// Returns each key and SKU pattern of `accounts`, with its id.
    pub fn list_revenue_accounts(&self) -> impl Iterator<Item = (&str, &String)> {
        let accounts = (ACCOUNT_KEYS.iter())
            .filter_map(|(key, sale_type)| Some((*key, self.accounts.get(sale_type)?)));
        accounts.chain(self.sku_accounts.0.iter().map(|(pattern, id)| (pattern.as_str(), id)))
    }

    /// Returns the line of TOML that would map `value`, and the table that it belongs in.
    pub fn format_missing_line(&self, value: &UnmappedValue) -> String {
        let (table, line) = match value {
            UnmappedValue::TaxRate(TaxKey::Rate { country, percentage }) => {
                let entry = format!("{} = \"ID\"", format_key(&percentage.to_string()));
                let has_rates = self.tax_rates.keys().any(
                    |key| matches!(key, TaxKey::Rate { country: other, .. } if other == country),
                );
                // TOML cannot add a dotted key to an inline table.
                let alternative =
                    has_rates.then(|| format!(" (or {entry} inside {country} = {{ … }})"));
                (
                    "vat",
                    format!("{}.{entry}{}", format_key(country), alternative.unwrap_or_default()),
                )
            }
            UnmappedValue::TaxRate(key) => ("vat", format!("{key} = \"ID\"")),
            UnmappedValue::GiftCardAccount => ("accounts", "gift_cards = \"ID\"".into()),
            UnmappedValue::Gateway(name) => ("gateways", format!("{} = \"ID\"", format_key(name))),
        };
        format!("{line} under [sales.{}.{table}]", format_key(&self.name))
    }
}

impl<T> Patterns<T> {
    /// Returns the value of the exact name, else that of the longest pattern that matches.
    pub fn find(&self, name: &str) -> Option<&T> {
        let matches =
            self.0.iter().rev().filter(|(pattern, _)| WildMatch::new(pattern).matches(name));
        matches.max_by_key(|(pattern, _)| (pattern == name, pattern.len())).map(|(_, value)| value)
    }
}

impl TaxKey {
    pub fn get_percentage(&self) -> Percentage {
        match self {
            Self::Rate { percentage, .. } => *percentage,
            Self::ReverseCharge | Self::Export | Self::OutsideVat => Percentage::ZERO,
        }
    }
}

impl fmt::Display for TaxKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rate { country, percentage } => write!(formatter, "{country} {percentage}%"),
            special => {
                let entry = SPECIAL_TAX_KEYS.iter().find(|(_, key)| key == special);
                formatter.write_str(entry.map_or("", |(name, _)| name))
            }
        }
    }
}

impl fmt::Display for UnmappedValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TaxRate(key) => write!(formatter, "tax rate {key}"),
            Self::GiftCardAccount => formatter.write_str("account gift_cards"),
            Self::Gateway(name) => write!(formatter, "gateway {name}"),
        }
    }
}

/// Formats `key` as a TOML key, in quotes where it needs them.
pub(crate) fn format_key(key: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !key.is_empty() && key.bytes().all(is_bare) {
        return key.into();
    }
    serde_json::Value::from(key).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_name_and_then_longest_pattern_wins() {
        let patterns = Patterns(
            [("*", 1), ("POT-*", 2), ("POT-RED*", 3), ("POT-RED", 4)]
                .map(|(pattern, value)| (pattern.into(), value))
                .into(),
        );
        let values = ["TEA", "POT-GREEN", "POT-RED-XL", "POT-RED"].map(|sku| patterns.find(sku));
        assert_eq!(values, [Some(&1), Some(&2), Some(&3), Some(&4)]);
    }

    #[test]
    fn missing_line_fits_dotted_keys_and_inline_tables() {
        let create_key = |percentage: &str| TaxKey::Rate {
            country: "FI".into(),
            percentage: percentage.parse().unwrap(),
        };
        let mut mapping = SalesMapping::new("webshop", "NL", Zone::default());
        mapping.tax_rates.insert(create_key("14"), "7".into());
        assert_eq!(
            mapping.format_missing_line(&UnmappedValue::TaxRate(create_key("25.5"))),
            r#"FI."25.5" = "ID" (or "25.5" = "ID" inside FI = { … }) under [sales.webshop.vat]"#
        );
    }
}
