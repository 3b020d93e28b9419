//! Reads `[endpoints.NAME.operations.NAME]`.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    contract::{
        Idempotency, KeyFormat, Operation, PreviousName, Route, VARIABLES,
        batch::Batch,
        release::{Release, Releaser},
    },
    http::class::Access,
};

use super::{
    budget, check,
    endpoint::EndpointDraft,
    lookup,
    names::{self, NameRegistry},
    release,
    request::{self, RequestReader},
    rules, template,
};
use crate::{toml::field::Field, validate};

const KEYS: &[&str] = &[
    "uses",
    "checks",
    "let",
    "write",
    "batch",
    "amount",
    "currency",
    "effect",
    "release",
    "idempotency",
    "target_id",
    "lookup",
    "look_first",
    "read_back",
    "trust_response",
    "expect",
    "pending",
    "prove_within",
    "wait_within",
    "budgets",
    "rules",
    "owner",
    "review_within",
    "sets_value",
    "backfill_without_lookup",
    "conflicts",
    "callback",
    "formerly",
];

pub fn read_operation(
    name: &str,
    field: &Field,
    draft: &EndpointDraft,
    names: &NameRegistry,
) -> Operation {
    let table = field.read_table(KEYS);
    let defaults = Operation::with_defaults(&draft.endpoint, name);
    let uses: Vec<_> = table
        .get("uses")
        .iter()
        .flat_map(Field::read_items)
        .filter_map(|field| names::find_endpoint_read(&field, &draft.endpoint))
        .collect();
    let mut variables = VARIABLES.to_vec();
    variables.extend(table.get("uses").or(table.get("checks")).map(|_| "reads"));
    let definitions = template::read_definitions(table.get("let"), &mut variables);

    let mut requests = RequestReader::new(&draft.headers);
    let batch =
        table.read_unless_disabled("batch", None, |field| Some(read_batch(field, &variables)));
    let write = requests.read_standalone_request(
        table.required("write"),
        Access::Write,
        if batch.is_some() { &["items"] } else { &variables },
    );
    let read_back_variables = [&variables[..], &["target_id"]].concat();
    let read_back = table
        .get("read_back")
        .filter(|field| !field.is_disabled() && field.as_text() != Some("lookup"));
    let read_back = read_back.map(|field| {
        requests.read_standalone_request(Some(field), Access::Read, &read_back_variables)
    });
    let (lookups, if_absent, settle) = lookup::read_all(
        table.get("lookup").filter(|field| !field.is_disabled()),
        &mut requests,
        &variables,
    );

    let mut budgets = defaults.budgets.clone();
    budgets.extend(
        table
            .get("budgets")
            .iter()
            .flat_map(|field| budget::resolve_references(field, &names.budgets)),
    );
    budgets.sort_by(|a, b| a.name.cmp(&b.name));
    budgets.dedup();
    let effect = table.read_unless_disabled("effect", None, Field::read_enum);
    let manual_release = Release { by: Releaser::Person, person_above: None };
    let default_release =
        effect.map(|_| draft.release.clone().unwrap_or(manual_release)).unwrap_or_default();
    let operation = Operation {
        route: Arc::new(Route {
            budgets,
            rules: [
                rules::read_rules(table.get("rules")),
                defaults.rules.clone(),
                requests.get_implied_rules(),
            ]
            .concat(),
            ..Route::new(&draft.endpoint, name)
        }),
        uses,
        definitions,
        checks: check::read_all(table.get("checks"), names, &variables),
        write,
        batch,
        amount: table.get("amount").map(|field| template::read_template(&field, &variables)),
        currency: table.get("currency").map(|field| template::read_template(&field, &variables)),
        effect,
        release: table.read_or("release", default_release, release::read_release),
        idempotency: table
            .read_unless_disabled("idempotency", None, |field| Some(read_idempotency(field))),
        target_id: table.optional("target_id", Field::parse),
        lookups,
        if_absent,
        settle,
        read_back,
        trust_response: table.read_or("trust_response", false, Field::read_bool),
        expect: template::read_conditions(table.get("expect"), &variables),
        pending: template::read_conditions(table.get("pending"), &variables),
        prove_within: table.read_or("prove_within", defaults.prove_within, Field::read_duration),
        wait_within: table.read_or("wait_within", defaults.wait_within, Field::read_duration),
        owner: table
            .optional("owner", Field::read_text)
            .or(draft.owner.clone())
            .unwrap_or(defaults.owner.clone()),
        review_within: table.read_or("review_within", defaults.review_within, Field::read_duration),
        sets_value: table.read_or("sets_value", false, Field::read_bool),
        backfill_without_lookup: table.read_or("backfill_without_lookup", false, Field::read_bool),
        look_first: table.read_or("look_first", false, Field::read_bool),
        tables: names.tables.clone(),
        reports_conflicts: table.read_or("conflicts", true, Field::read_bool),
        callback: table.read_unless_disabled("callback", None, |field| names.find_operation(field)),
        previous_name: table.get("formerly").map_or(PreviousName::Unspecified, |field| {
            if field.is_disabled() {
                PreviousName::NeverRenamed
            } else {
                PreviousName::Named(field.read_text().unwrap_or_default())
            }
        }),
    };
    validate::validate_operation(&operation, &table);
    operation
}

fn read_batch(field: &Field, variables: &[&str]) -> Batch {
    let table = field.read_table(&[
        "item",
        "max_size",
        "max_wait",
        "item_cost",
        "results",
        "match",
        "rules",
        "all_or_nothing",
    ]);
    Batch {
        item: table
            .required("item")
            .map(|field| template::read_template(&field, variables))
            .unwrap_or_default(),
        max_size: table
            .required("max_size")
            .and_then(|field| field.read_integer(1..=1000))
            .unwrap_or(1),
        max_wait: table.read_or(
            "max_wait",
            Duration::from_millis(200),
            Field::read_duration_or_zero,
        ),
        item_cost: table.read_or("item_cost", 0, |field| field.read_integer(0..=budget::MAX_UNITS)),
        results: table.optional("results", Field::parse),
        matches: template::read_conditions(table.get("match"), variables),
        rules: rules::read_rules(table.get("rules")),
        all_or_nothing: table.read_or("all_or_nothing", false, Field::read_bool),
    }
}

fn read_idempotency(field: &Field) -> Idempotency {
    let table = field.read_table(&["header", "window", "format", "max_length"]);
    Idempotency {
        header: table
            .optional("header", |field| request::parse_header_name(&field.read_text()?, field)),
        window: table
            .required("window")
            .and_then(|field| field.read_duration())
            .unwrap_or_default(),
        format: table.read_or("format", KeyFormat::Plain, Field::read_enum),
        max_length: table.read_or("max_length", 255, |field| field.read_integer(32..=4096)),
    }
}
