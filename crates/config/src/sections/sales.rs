//! `[sales.NAME]`.

use std::{sync::Arc, time::Duration};

use crate::{
    sales::{SalesConfig, SalesProfiles},
    toml::field::{Field, Table},
};
use sluis_core::{
    contract::{
        Operation,
        flow::{Flow, StepOutput},
        release::Effect,
    },
    reconcile::{Reconciliation, Side},
    value::time::Zone,
};
use sluis_sales::{plan::format_order_reference, state::StepKind};
use strum::VariantArray;

use super::{
    names,
    sales_mapping::{self, read_mapping},
};

const KEYS: &[&str] = &["orders", "books", "owner", "reconciliation"];

/// The parts of the configuration that a `[sales]` table refers to.
pub struct SalesContext<'a> {
    pub profiles: &'a SalesProfiles,
    pub operations: &'a [Arc<Operation>],
    pub flows: &'a [Arc<Flow>],
    pub time_zone: &'a Zone,
}

/// Also appends the built-in reconciliation of each table to `reconciliations`.
pub fn read_all(
    field: Option<Field>,
    context: &SalesContext,
    reconciliations: &mut Vec<Arc<Reconciliation>>,
) -> Vec<Arc<SalesConfig>> {
    let mut tables = Vec::new();
    for (name, field) in field.iter().flat_map(Field::read_named_entries) {
        let table = field.read_table(&[KEYS, sales_mapping::KEYS].concat());
        let Some(sales) = read_table(name, &field, &table, context) else { continue };
        let errors = [
            find_missing_operation(&sales, context.operations),
            find_booking_flow(&sales, context.flows),
            tables.iter().find_map(|other: &Arc<_>| find_collision(&sales, other)),
            (reconciliations.iter().any(|other| other.name == name))
                .then(|| format!("its built-in reconciliation has the same name as [reconciliations.{name}]; rename one")),
        ];
        errors.into_iter().flatten().for_each(|error| table.report_error(error));
        reconciliations
            .extend(read_reconciliation(&table, &sales, context.operations).map(Arc::new));
        tables.push(Arc::new(sales));
    }
    tables
}

fn read_table(
    name: &str,
    field: &Field,
    table: &Table,
    context: &SalesContext,
) -> Option<SalesConfig> {
    let profiles = context.profiles;
    let mapping = read_mapping(name, table, profiles, context.time_zone);
    let shops = profiles.shops.iter().map(|shop| (shop.orders.get_endpoint_name().into(), shop));
    let shop = table
        .required("orders")
        .and_then(|field| names::find_by_name(&field, "endpoint with orders", shops));
    let all_books =
        profiles.books.iter().map(|books| (books.documents.get_endpoint_name().into(), books));
    let books = table
        .required("books")
        .and_then(|field| names::find_by_name(&field, "accounting endpoint", all_books));
    let (shop, books) = (shop?.clone(), books?.clone());

    let endpoint = books.documents.get_endpoint_name();
    let is_own = |name: &str| {
        StepKind::VARIANTS.iter().any(|kind| kind.get_operation_name(endpoint) == name)
    };
    let other_operations = (context.operations.iter())
        .filter(|operation| {
            operation.endpoint.name == endpoint
                && operation.effect == Some(Effect::Invoice)
                && !is_own(&operation.name)
        })
        .map(|operation| operation.name.clone())
        .collect();
    Some(SalesConfig {
        mapping,
        mapping_hash: format!(
            "{} {}",
            field.node.compute_fingerprint(&["reconciliation"]),
            context.time_zone
        ),
        owner: table.read_or("owner", "finance".into(), Field::read_text),
        shop,
        books,
        other_operations,
    })
}

fn find_missing_operation(sales: &SalesConfig, operations: &[Arc<Operation>]) -> Option<String> {
    let mut names = sales.list_operation_names().into_iter();
    let name = names.find(|name| operations.iter().all(|operation| operation.name != *name))?;
    Some(format!("it needs the operation {name}, which is missing or switched off"))
}

fn find_booking_flow(sales: &SalesConfig, flows: &[Arc<Flow>]) -> Option<String> {
    let source = &sales.shop.orders.source;
    let creates_documents = |work: &StepOutput| matches!(work, StepOutput::Action(step) if sales.other_operations.contains(&step.operation));
    let flow = flows.iter().find(|flow| {
        flow.sources.iter().any(|other| Arc::ptr_eq(other, source))
            && flow.steps.iter().any(|step| creates_documents(&step.output))
    })?;
    Some(format!(
        "the flow {} also creates invoices for {} in {}, so each order would be booked twice; remove that flow",
        flow.name,
        source.name,
        sales.get_books_endpoint()
    ))
}

fn find_collision(sales: &SalesConfig, other: &SalesConfig) -> Option<String> {
    let [prefix, other_prefix] =
        [sales, other].map(|sales| format_order_reference(&[&sales.mapping.name]));
    if Arc::ptr_eq(&sales.shop, &other.shop) {
        Some(format!(
            "[sales.{}] already books the orders of {}",
            other.mapping.name,
            sales.shop.orders.get_endpoint_name()
        ))
    } else if prefix == other_prefix {
        Some(format!(
            "its documents would get the same references as those of [sales.{}]; rename one",
            other.mapping.name
        ))
    } else {
        None
    }
}

fn read_reconciliation(
    table: &Table,
    sales: &SalesConfig,
    operations: &[Arc<Operation>],
) -> Option<Reconciliation> {
    let table =
        table.read_table("reconciliation", &["every", "span", "batch", "second_purchase_within"]);
    let find_operation = |kind: StepKind| {
        let name = kind.get_operation_name(sales.get_books_endpoint());
        operations.iter().find(|operation| operation.name == name).cloned()
    };
    let every = table.read_unless_disabled("every", Some(Duration::from_hours(24)), |field| {
        field.read_duration_at_least(Duration::from_secs(1))
    });
    Some(Reconciliation {
        name: sales.mapping.name.clone(),
        owner: sales.owner.clone(),
        zone: sales.mapping.time_zone.clone(),
        interval: every,
        min_lookback: table.read_or("span", Duration::from_hours(7 * 24), Field::read_duration),
        overlap: Duration::from_mins(5).min(every.unwrap_or_default()),
        batch_size: table.read_or("batch", 10, |field| field.read_integer(1..=1000)),
        second_purchase_within: table
            .read_unless_disabled("second_purchase_within", None, Field::read_duration)
            .unwrap_or_default(),
        operation: find_operation(StepKind::Invoice)?,
        credited_by: find_operation(StepKind::Credit),
        source: Side { from: Some(sales.shop.orders.source.clone()), ..Side::default() },
        target: Side { from: Some(sales.books.documents.source.clone()), ..Side::default() },
        totals: Vec::new(),
        tolerances: Default::default(),
        holds_on_imbalance: false,
        is_for_sales: true,
    })
}
