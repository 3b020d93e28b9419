//! Reads `[budgets]`, and references to budgets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sluis_core::{
    contract::budget::{BasisPoints, Budget, BudgetKind, FieldLocation, QuotaFields, Unit},
    http::retry_after::TimeFormat,
    value::{
        decimal::{self, Decimal},
        suggestion,
        time::Zone,
    },
};

use super::request::parse_header_name;
use crate::toml::{
    field::{Field, Table},
    tree::Value,
};

pub const DEFAULT_RESERVE: BasisPoints = BasisPoints(1000);
pub const MAX_UNITS: u64 = 1_000_000_000_000;
const KEYS: &[&str] = &[
    "limit",
    "per",
    "unit",
    "burst",
    "time_zone",
    "billing_day",
    "live_reserve",
    "headroom",
    "overage",
    "max_cost",
    "reported",
];

pub type Budgets = BTreeMap<String, Arc<Budget>>;

pub fn read_all(field: Option<Field>) -> Budgets {
    let entries = field.iter().flat_map(Field::read_named_entries);
    entries.map(|(name, field)| (name.into(), read_budget(name, &field).into())).collect()
}

fn read_budget(name: &str, field: &Field) -> Budget {
    let table = field.read_table(KEYS);
    let kind = read_budget_kind(&table);
    // Only a monthly quota accepts a limit of 0, which by convention means unlimited.
    let min_limit = u64::from(!matches!(kind, BudgetKind::Calendar { billing_day: Some(_), .. }));
    Budget {
        name: name.into(),
        unit: table.read_or("unit", Unit::Requests, Field::read_enum),
        limit: table
            .required("limit")
            .and_then(|field| field.read_integer(min_limit..=MAX_UNITS))
            .unwrap_or(1),
        kind,
        live_reserve: table.read_or("live_reserve", DEFAULT_RESERVE, read_percentage),
        headroom: table.optional("headroom", read_percentage).unwrap_or_default(),
        overage: table.optional("overage", read_percentage).unwrap_or_default(),
        max_cost: table.optional("max_cost", |field| field.read_integer(1..=MAX_UNITS)),
        quota_fields: table.get("reported").map(|field| read_quota_fields(&field)),
    }
}

fn read_budget_kind(table: &Table) -> BudgetKind {
    let per = table.required("per");
    let per_text = per.as_ref().and_then(Field::as_text);
    let (kind, inapplicable_keys): (_, &[_]) = match per_text {
        Some(period @ ("day" | "month")) => {
            let billing_day = (period == "month")
                .then(|| table.read_or("billing_day", 1, |field| field.read_integer(1..=31)));
            let time_zone = table.read_or("time_zone", Zone::default(), Field::parse);
            let inapplicable_keys: &[_] =
                if period == "month" { &["burst"] } else { &["burst", "billing_day", "overage"] };
            (BudgetKind::Calendar { billing_day, time_zone }, inapplicable_keys)
        }
        _ => {
            let per = per.as_ref().and_then(Field::read_duration).unwrap_or(Duration::from_secs(1));
            let burst = table.optional("burst", |field| field.read_integer(1..=MAX_UNITS));
            (
                burst.map_or(BudgetKind::Window(per), |burst| BudgetKind::Bucket {
                    period: per,
                    burst,
                }),
                &["time_zone", "billing_day", "overage"],
            )
        }
    };
    for field in inapplicable_keys.iter().filter_map(|key| table.get(key)) {
        field.report_error(
            "this key does not apply to the budget's `per`, which is a duration, \"day\" or \"month\"",
        );
    }
    kind
}

fn read_quota_fields(field: &Field) -> QuotaFields {
    let table = field.read_table(&[
        "remaining",
        "limit",
        "used_of_limit",
        "reset",
        "reset_form",
        "refill",
        "requested",
        "actual",
        "ietf",
        "policy",
    ]);
    let read_location = |key| {
        table.optional(key, |field| match field.read_text()? {
            text if text.starts_with('/') => field.parse().map(FieldLocation::Body),
            text => parse_header_name(&text, field).map(FieldLocation::Header),
        })
    };
    let reset_format =
        table.get("reset").and_then(|_| table.required("reset_form")?.read_enum::<TimeFormat>());
    QuotaFields {
        remaining: read_location("remaining"),
        limit: read_location("limit"),
        used_of_limit: read_location("used_of_limit"),
        reset: read_location("reset").zip(reset_format),
        refill_rate: read_location("refill"),
        requested_cost: read_location("requested"),
        actual_cost: read_location("actual"),
        ietf: table.read_or("ietf", table.get("policy").is_some(), Field::read_bool),
        policy: table.optional("policy", Field::read_text),
    }
}

/// Returns the budgets that `field` references. `"unlimited"` yields an empty list.
pub fn resolve_references(field: &Field, budgets: &Budgets) -> Vec<Arc<Budget>> {
    let names: Vec<(String, Field)> = match &field.node.value {
        Value::Untyped(names) => {
            names.split(',').map(|name| (name.trim().into(), field.clone())).collect()
        }
        _ => field
            .read_items()
            .into_iter()
            .filter_map(|item| Some((item.read_text()?, item)))
            .collect(),
    };
    match names.as_slice() {
        [] => field.report_error("name at least one budget, or write \"unlimited\""),
        [(name, _)] if name == "unlimited" => return Vec::new(),
        _ => {}
    }
    let known_names = || budgets.keys().map(String::as_str);
    let find_budget = |(name, item): (String, Field)| {
        budgets
            .get(&name)
            .cloned()
            .or_else(|| item.fail(suggestion::format_unknown_name("budget", &name, known_names())))
    };
    names.into_iter().filter_map(find_budget).collect()
}

/// Reads a percentage below 100, such as `"10%"` or `"2.5%"`.
pub fn read_percentage(field: &Field) -> Option<BasisPoints> {
    let percent = field.as_text().and_then(|text| decimal::parse(text.strip_suffix('%')?.trim()));
    let basis_points = percent.and_then(|percent| {
        (percent * Decimal::from(100)).normalized().to_plain_string().parse().ok()
    });
    let parsed =
        basis_points.filter(|value| *value < BasisPoints::ONE_HUNDRED_PERCENT).map(BasisPoints);
    parsed.or_else(|| field.fail("expected a percentage below 100, such as \"10%\""))
}
