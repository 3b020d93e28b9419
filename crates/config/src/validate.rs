//! Validates an operation as a whole: its keys in combination must uphold the delivery guarantees.

use std::sync::Arc;

use sluis_core::{
    contract::{
        IfAbsent, Operation,
        budget::Unit,
        flow::{Flow, StepOutput},
        release::Releaser,
    },
    reconcile::Reconciliation,
    template::{Template, TemplateDependencies},
};

use sluis_sales::state::StepKind;

use crate::toml::field::{Field, Table};

pub fn validate_operation(operation: &Operation, table: &Table) {
    for error in [
        check_verification(operation, table),
        check_idempotency_key(operation, table),
        check_lookup_variables(operation),
        check_signature_id(operation),
        check_batch(operation),
        check_costs(operation),
        check_effect(operation),
        check_definitions(operation),
    ] {
        error.inspect(|error| table.report_error(error));
    }
    let mut names: Vec<_> = operation.uses.iter().map(|read| &read.name).collect();
    for check in &operation.checks {
        if names.contains(&&check.name) {
            table.report_error(format!("`uses` and `checks` both have `{}`", check.name));
        }
        names.push(&check.name);
    }
    let reads = operation.collect_template_inputs().to_json();
    for (name, _) in
        reads["reads"].as_object().into_iter().flatten().filter(|(name, _)| !names.contains(name))
    {
        table.report_error(format!(
            "a template has `reads.{name}`, but no `uses` or check has that name"
        ));
    }
}

pub fn validate_callback(operation: &Operation, operations: &[Arc<Operation>], field: &Field) {
    let callback = operations.iter().find(|other| Some(&other.name) == operation.callback.as_ref());
    if callback.is_some_and(|callback| callback.callback.is_some() || callback.sets_value) {
        field.report_error("its `callback` must have neither `callback` nor `sets_value`");
    }
}

pub fn validate_release(
    operation: &Operation,
    reconciliations: &[Arc<Reconciliation>],
    flows: &[Arc<Flow>],
    field: &Field,
) {
    // Only `[sales]` offers these, and each of its tables has a reconciliation.
    let is_sales_document = [StepKind::Invoice, StepKind::Credit]
        .iter()
        .any(|kind| kind.get_operation_name(&operation.endpoint.name) == operation.name);
    // An endpoint's `release` also applies to the profile's operations that no `[sales]` table
    // uses.
    let is_unused_by_sales = field.get_entry("release").is_none()
        && !flows.iter().flat_map(|flow| &flow.steps).any(
            |step| matches!(&step.output, StepOutput::Action(step) if step.operation == operation.name),
        )
        && reconciliations.iter().any(|reconciliation| {
            reconciliation.is_for_sales
                && reconciliation.operation.endpoint.name == operation.endpoint.name
        });
    if operation.release.by == Releaser::Reconciled
        && !is_sales_document
        && !is_unused_by_sales
        && reconciliations
            .iter()
            .all(|reconciliation| reconciliation.operation.name != operation.name)
    {
        field.report_error("its release waits for a reconciliation, but none names this operation");
    }
}

fn check_effect(operation: &Operation) -> Option<String> {
    Some(String::from(match operation.effect {
        Some(_) if operation.trust_response => {
            "an operation with an `effect` needs a `read_back`, and cannot trust a response"
        }
        Some(_) if operation.lookups.is_empty() && operation.idempotency.is_none() => {
            "an operation with an `effect` needs a `lookup` or `idempotency`"
        }
        _ => return None,
    }))
}

/// `let` definitions are also evaluated for the checks, so they cannot depend on a check's result.
fn check_definitions(operation: &Operation) -> Option<String> {
    let reads =
        TemplateDependencies::from_templates(operation.definitions.iter_templates()).to_json();
    let check = operation.checks.iter().find(|check| reads["reads"].get(&check.name).is_some())?;
    Some(format!(
        "`let` cannot use the result of a check; write `reads.{}` where it is needed",
        check.name
    ))
}

fn check_verification(operation: &Operation, table: &Table) -> Option<String> {
    let is_misspelled = |key| table.contains_key(key) && table.get(key).is_none();
    let by_lookup = table.get("read_back").is_some_and(|field| field.as_text() == Some("lookup"));
    let has_verification = operation.read_back.is_some() || by_lookup || operation.trust_response;
    let read_back = TemplateDependencies::from_templates(
        operation.read_back.iter().flat_map(|request| request.iter_templates()),
    );
    Some(String::from(
        if !has_verification && !is_misspelled("read_back") && !is_misspelled("trust_response") {
            "a 2xx is not proof: add a `read_back`, or set `trust_response = true`"
        } else if read_back.uses_variable("target_id") && !table.contains_key("target_id") {
            "`read_back` uses `target_id`, so set its JSON Pointer in the response: `target_id = \"/id\"`"
        } else if (by_lookup || operation.look_first) && operation.lookups.is_empty() {
            "`look_first` and `read_back = \"lookup\"` need a `lookup`"
        } else if operation.lookups.len() > 1 && !table.contains_key("target_id") {
            "several lookups need `target_id`, or an object that both find counts as two"
        } else {
            return None;
        },
    ))
}

fn check_idempotency_key(operation: &Operation, table: &Table) -> Option<String> {
    let written = collect_written_variables(operation);
    Some(String::from(match &operation.idempotency {
        Some(key)
            if key.header.is_none()
                && !written.uses_variable("wire_key")
                && !written.uses_variable("idempotency_key") =>
        {
            "the key is never sent: set `idempotency.header`, or use `{{ wire_key }}` in the write"
        }
        None if operation.collect_template_inputs().uses_variable("wire_key")
            && !table.contains_key("idempotency") =>
        {
            "`wire_key` exists only with `idempotency`; use `idempotency_key`"
        }
        _ => return None,
    }))
}

fn check_signature_id(operation: &Operation) -> Option<String> {
    let has_id = operation
        .idempotency
        .as_ref()
        .is_some_and(|key| key.header.as_deref() == Some("webhook-id"));
    (!operation.endpoint.credentials.signing_secrets.is_empty() && !has_id)
        .then(|| "a signed request needs an id: set `idempotency = { header = \"webhook-id\", window = … }`".into())
}

/// A lookup that matches on a value that the write never sent always reports the object as absent.
fn check_lookup_variables(operation: &Operation) -> Option<String> {
    let written = collect_written_variables(operation);
    let is_key = |name: &str| matches!(name, "wire_key" | "idempotency_key");
    let is_sent = |name: &str| {
        written.uses_variable(name) || (is_key(name) && operation.idempotency.is_some())
    };
    let matched = TemplateDependencies::from_templates(
        operation.lookups.iter().flat_map(|lookup| lookup.matches.iter_templates()),
    );
    let is_defined =
        |name: &str| operation.definitions.0.iter().any(|(defined, _)| defined == name);
    let unsent = matched
        .iter_variables()
        .find(|name| !is_sent(name) && !is_defined(name) && !["reads", "tables"].contains(name))?;
    (operation.if_absent == IfAbsent::Resend)
        .then(|| format!("the lookup matches on `{unsent}`, which the write does not send, so a resend would repeat it"))
}

fn check_batch(operation: &Operation) -> Option<String> {
    let batch = operation.batch.as_ref()?;
    let write = TemplateDependencies::from_templates(operation.write.iter_templates());
    Some(String::from(if !write.uses_variable("items") || write.iter_variables().count() > 1 {
        "the write of a batch uses `{{ items }}` and no other variable, including in the endpoint's headers"
    } else if operation.idempotency.as_ref().is_some_and(|key| key.header.is_some()) {
        "each action in a batch has its own key: put `{{ wire_key }}` in `batch.item`, not in a header"
    } else if batch.results.is_some() && operation.target_id.is_none() {
        "a batch with `results` needs `target_id`, since only an id shows that an item was created"
    } else if batch.results.is_none() && operation.lookups.is_empty() {
        "a batch needs `results` or a `lookup`, to determine the outcome of each item"
    } else {
        return None;
    }))
}

fn check_costs(operation: &Operation) -> Option<String> {
    let full_write_cost = operation.write.cost
        + operation.batch.as_ref().map_or(0, |batch| batch.item_cost * batch.max_size as u64);
    let reads = operation
        .lookups
        .iter()
        .map(|lookup| &lookup.request)
        .chain(operation.uses.iter().map(|read| &read.request));
    let max_cost =
        reads.chain(&operation.read_back).map(|read| read.cost).fold(full_write_cost, u64::max);
    operation.budgets.iter().find_map(|budget| {
        match (budget.unit, budget.get_max_request_cost(), &budget.name) {
            (Unit::Points, budget_max_cost, name) if max_cost > budget_max_cost => Some(format!(
                "a request costs {max_cost} points, but budget {name} allows {budget_max_cost} per request"
            )),
            (Unit::Amount, _, name) if operation.amount.is_none() => {
                Some(format!("budget {name} counts amounts, so set `amount`"))
            }
            _ => None,
        }
    })
}

/// Returns the variables that the write sends, directly or through `let` definitions.
fn collect_written_variables(operation: &Operation) -> TemplateDependencies {
    let mut sent: Vec<&Template> = operation
        .write
        .iter_templates()
        .chain(operation.batch.iter().map(|batch| &batch.item))
        .collect();
    for (name, template) in operation.definitions.0.iter().rev() {
        sent.extend(
            TemplateDependencies::from_templates(sent.iter().copied())
                .uses_variable(name)
                .then_some(template),
        );
    }
    TemplateDependencies::from_templates(sent)
}
