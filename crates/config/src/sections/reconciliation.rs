//! Reads `[reconciliations.NAME]`.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    contract::Operation,
    reconcile::{Reconciliation, Side},
    value::{suggestion, time::Zone},
};

use super::{
    names::{self, NameRegistry},
    template,
};
use crate::toml::field::{Field, Table};

const KEYS: &[&str] = &[
    "operation",
    "source",
    "target",
    "totals",
    "tolerance",
    "credited_by",
    "time_zone",
    "every",
    "span",
    "overlap",
    "owner",
    "hold",
    "second_purchase_within",
    "batch",
];

pub fn read_all(
    field: Option<Field>,
    names: &NameRegistry,
    operations: &[Arc<Operation>],
    zone: &Zone,
) -> Vec<Arc<Reconciliation>> {
    let entries =
        field.iter().flat_map(Field::read_named_entries).filter(|(_, field)| !field.is_disabled());
    entries
        .filter_map(|(name, field)| {
            read_reconciliation(name, &field.read_table(KEYS), names, operations, zone)
        })
        .map(Arc::new)
        .collect()
}

fn read_reconciliation(
    name: &str,
    table: &Table,
    names: &NameRegistry,
    operations: &[Arc<Operation>],
    zone: &Zone,
) -> Option<Reconciliation> {
    let source = table.required("source");
    let target = table.required("target");
    let source = source?.read_table(&["from", "if", "key", "values", "cancelled", "customer"]);
    let target = target?.read_table(&["from", "if", "key", "values"]);
    let values = [&source, &target].map(|side| {
        side.required("values").iter().flat_map(Field::read_entries).collect::<Vec<_>>()
    });
    for (side_index, other_index) in [(0, 1), (1, 0)] {
        for (_, field) in values[side_index].iter().filter(|(name, _)| {
            values[other_index].iter().all(|(other_name, _)| other_name != name)
        }) {
            field.report_error("the other side has no value of this name");
        }
    }
    let known_names = || values[0].iter().map(|(name, _)| *name);
    let resolve_value_name = |name: &str, field: &Field| match known_names()
        .any(|known_name| known_name == name)
        && name != "count"
    {
        true => Some(name.to_owned()),
        false => field.fail(suggestion::format_unknown_name("value", name, known_names())),
    };
    let totals = match table.get("totals") {
        Some(totals) => totals
            .read_items()
            .iter()
            .filter_map(|field| resolve_value_name(&field.read_text()?, field))
            .collect(),
        None => known_names().filter(|name| *name == "amount").map(String::from).collect(),
    };
    let tolerances =
        table.get("tolerance").iter().flat_map(Field::read_entries).collect::<Vec<_>>();

    let variables: &[&str] = if source.contains_key("from") {
        &["item", "record", "tables"]
    } else {
        &["payload", "tables"]
    };
    target.required("from");
    let every = table.read_unless_disabled("every", None, |field| {
        field.read_duration_at_least(Duration::from_secs(1))
    });
    let source = Side {
        cancelled: template::read_condition(source.get("cancelled"), variables),
        customer: source.get("customer").map(|field| template::read_template(&field, variables)),
        ..read_side(&source, names, variables)
    };
    let find_operation = |field: &Field| {
        names::find_by_name(
            field,
            "operation",
            operations.iter().map(|operation| (operation.name.clone(), operation)),
        )
        .cloned()
    };
    Some(Reconciliation {
        name: name.into(),
        operation: find_operation(&table.required("operation")?)?,
        owner: table.read_or("owner", "finance".into(), Field::read_text),
        zone: table.read_or("time_zone", zone.clone(), Field::parse),
        interval: every,
        min_lookback: table.read_or("span", every.unwrap_or_default(), Field::read_duration),
        overlap: table.read_or("overlap", Duration::from_secs(300), Field::read_duration_or_zero),
        source,
        target: read_side(&target, names, &["item", "tables"]),
        totals,
        tolerances: tolerances
            .iter()
            .filter_map(|(name, field)| {
                resolve_value_name(name, field).zip(template::read_decimal(field))
            })
            .collect(),
        credited_by: table.optional("credited_by", find_operation),
        holds_on_imbalance: table.read_or("hold", true, Field::read_bool),
        second_purchase_within: table.read_or(
            "second_purchase_within",
            Duration::from_secs(3600),
            Field::read_duration,
        ),
        batch_size: table.read_or("batch", 10, |field| field.read_integer(1..=1000)),
        is_for_sales: false,
    })
}

fn read_side(table: &Table, names: &NameRegistry, variables: &[&str]) -> Side {
    let from = table.optional("from", |field| match names.find_source(field)? {
        source if source.listing.is_some() => Some(source),
        _ => field.fail("a source that a reconciliation uses needs a `listing`"),
    });
    Side {
        from,
        only_if: template::read_condition(table.get("if"), variables),
        key: table.get("key").map(|field| template::read_template(&field, variables)),
        values: table
            .get("values")
            .map(|field| template::read_template(&field, variables))
            .unwrap_or_default(),
        tables: names.tables.clone(),
        ..Side::default()
    }
}
