//! The keys of `[sales.NAME]` that decide how an order is booked.

use std::collections::BTreeMap;

use crate::{
    sales::SalesProfiles,
    toml::{
        field::{Field, Table},
        tree::Value,
    },
};
use sluis_core::value::{suggestion, time::Zone};
use sluis_sales::{
    amount::Percentage,
    mapping::{ACCOUNT_KEYS, Gateway, Patterns, SPECIAL_TAX_KEYS, SalesMapping, TaxKey},
    order::SaleType,
};

use super::names;

pub const KEYS: &[&str] = &[
    "start",
    "country",
    "oss",
    "vat",
    "accounts",
    "gateways",
    "delivery",
    "walk_in_name",
    "max_unbalanced_age",
    "confirm_within",
];
const EXPECTED_COUNTRY: &str = "expected a country code of two capitals, such as \"NL\"";

pub fn read_mapping(
    name: &str,
    table: &Table,
    profiles: &SalesProfiles,
    time_zone: &Zone,
) -> SalesMapping {
    let country = table.required("country").and_then(|field| match field.read_text()? {
        country if is_country_code(&country) => Some(country),
        _ => field.fail(EXPECTED_COUNTRY),
    });
    let defaults = SalesMapping::new(name, &country.unwrap_or_default(), time_zone.clone());
    if !table.contains_key("oss") {
        table.report_error("`oss` is missing: true if EU consumers pay their own country's VAT (One Stop Shop), else false");
    }
    let account_keys: Vec<_> = ACCOUNT_KEYS.iter().map(|(key, _)| *key).chain(["sku"]).collect();
    let accounts = table.read_table("accounts", &account_keys);
    let read_account = |(key, sale_type): (&str, SaleType)| {
        let field =
            if sale_type == SaleType::Goods { accounts.required(key) } else { accounts.get(key) };
        Some((sale_type, read_id(&field?)?))
    };
    SalesMapping {
        start: (table
            .required("start")
            .and_then(|field| field.ok_or_report(time_zone.parse_timestamp(&field.read_text()?))))
        .unwrap_or_default(),
        is_oss: table.read_or("oss", defaults.is_oss, Field::read_bool),
        delivery: table.read_or("delivery", defaults.delivery, Field::read_enum),
        walk_in_name: table.read_or("walk_in_name", defaults.walk_in_name.clone(), |field| {
            field
                .read_text()
                .filter(|name| !name.trim().is_empty())
                .or_else(|| field.fail("expected a name"))
        }),
        max_unbalanced_age: table.read_or(
            "max_unbalanced_age",
            defaults.max_unbalanced_age,
            Field::read_duration,
        ),
        confirm_within: table.read_or(
            "confirm_within",
            defaults.confirm_within,
            Field::read_duration_or_zero,
        ),
        tax_rates: table.get("vat").map(|field| read_tax_rates(&field)).unwrap_or_default(),
        accounts: ACCOUNT_KEYS.into_iter().filter_map(read_account).collect(),
        sku_accounts: read_patterns(accounts.get("sku"), read_id),
        gateways: read_patterns(table.get("gateways"), |field| read_gateway(field, profiles)),
        ..defaults
    }
}

fn is_country_code(text: &str) -> bool {
    text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_uppercase())
}

/// An id may be written without quotes: the tree preserves the digits of a number.
fn read_id(field: &Field) -> Option<String> {
    let is_integer = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    match &field.node.value {
        Value::Text(id) | Value::Untyped(id) if !["", "ID"].contains(&id.trim()) => Some(id.trim().into()),
        Value::Number(digits) if is_integer(digits) => Some(digits.clone()),
        _ => field.fail("expected an id from the accounting system, such as \"101\"; `sluis sales init --print` lists them"),
    }
}

fn read_patterns<T>(field: Option<Field>, read_value: impl Fn(&Field) -> Option<T>) -> Patterns<T> {
    let entries = field.iter().flat_map(Field::read_entries);
    Patterns(
        entries
            .filter_map(|(pattern, field)| Some((pattern.into(), read_value(&field)?)))
            .collect(),
    )
}

fn read_gateway(field: &Field, profiles: &SalesProfiles) -> Option<Gateway> {
    if !field.is_table() {
        return Some(Gateway { account_id: read_id(field)?, confirm: None });
    }
    let table = field.read_table(&["account", "confirm"]);
    let confirm = table.read_unless_disabled("confirm", None, |field| {
        let endpoints = profiles.payment_queries.iter().map(|query| &query.route.endpoint.name);
        names::find_by_name(
            field,
            "endpoint that confirms payments",
            endpoints.map(|name| (name.clone(), name.clone())),
        )
    });
    Some(Gateway { account_id: read_id(&table.required("account")?)?, confirm })
}

fn read_tax_rates(field: &Field) -> BTreeMap<TaxKey, String> {
    let mut tax_rates = BTreeMap::new();
    for (name, field) in field.read_entries() {
        let entries =
            match SPECIAL_TAX_KEYS.into_iter().find(|(special_name, _)| *special_name == name) {
                Some((_, key)) => vec![(key, field)],
                None if is_country_code(name) => list_country_rates(name, &field),
                None if name.len() == 2 => field.fail(EXPECTED_COUNTRY).unwrap_or_default(),
                None => field
                    .fail(suggestion::format_unknown_name(
                        "country code or key",
                        name,
                        SPECIAL_TAX_KEYS.map(|(name, _)| name),
                    ))
                    .unwrap_or_default(),
            };
        for (key, field) in entries {
            if read_id(&field).and_then(|id| tax_rates.insert(key.clone(), id)).is_some() {
                field.report_error(format!("{key} is mapped twice"));
            }
        }
    }
    tax_rates
}

/// TOML reads the unquoted key `8.1` as the key `1` in a table `8`, so the two are joined again.
fn list_country_rates<'a>(country: &str, field: &Field<'a>) -> Vec<(TaxKey, Field<'a>)> {
    let join_decimals = |(digits, field): (&str, Field<'a>)| match field.is_table() {
        true => field
            .read_entries()
            .into_iter()
            .map(|(decimals, field)| (format!("{digits}.{decimals}"), field))
            .collect(),
        false => vec![(digits.to_owned(), field)],
    };
    let parse_key = |(text, field): (String, Field<'a>)| {
        let percentage = text.parse::<Percentage>().ok();
        let percentage = percentage
            .or_else(|| field.fail("expected a percentage as the key, such as 21 or \"8.1\""))?;
        Some((TaxKey::Rate { country: country.into(), percentage }, field))
    };
    field.read_entries().into_iter().flat_map(join_decimals).filter_map(parse_key).collect()
}
