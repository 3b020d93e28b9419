//! Reads `[flows.NAME]`.

use std::sync::Arc;

use sluis_core::{
    contract::flow::{ActionStep, Flow, FlowStep, NoticeStep, StepOutput, VARIABLES},
    template::Template,
};

use super::{
    names::{self, NameRegistry},
    template,
};
use crate::toml::field::{Field, Table};

const COMMON_KEYS: [&str; 4] = ["for", "if", "key", "let"];
const ACTION_KEYS: [&str; 7] =
    ["not_before", "operation", "payload", "after", "ids", "withdraw_if", "exists_as"];
const NOTICE_KEYS: [&str; 4] = ["notice", "owner", "link", "target_id"];

pub fn read_all(field: Option<Field>, names: &NameRegistry) -> Vec<Arc<Flow>> {
    field
        .iter()
        .flat_map(Field::read_named_entries)
        .map(|(name, field)| read_flow(name, &field, names).into())
        .collect()
}

fn read_flow(name: &str, field: &Field, names: &NameRegistry) -> Flow {
    let table = field.read_table(&["source", "owner", "start", "if", "let", "steps"]);
    let start = table.optional("start", |field| {
        field.parse_or_report("expected a date, time and offset, such as 2027-01-01T00:00:00+01:00")
    });
    let read_source = |field: Field| match names.find_source(&field)? {
        source if start.is_some() && source.time.is_none() => {
            field.fail("`start` needs a source with `time`")
        }
        source => Some(source),
    };
    let mut variables = VARIABLES.to_vec();
    let only_if = template::read_condition(table.get("if"), &variables);
    let definitions = template::read_definitions(table.get("let"), &mut variables);
    let mut steps = Vec::new();
    for (name, field) in table.required("steps").iter().flat_map(Field::read_named_entries) {
        steps.push(read_step(name, &field, &steps, names, &variables));
    }
    Flow {
        name: name.into(),
        sources: table
            .get("source")
            .iter()
            .flat_map(Field::read_items)
            .filter_map(read_source)
            .collect(),
        owner: table.optional("owner", Field::read_text),
        start,
        only_if,
        tables: names.tables.clone(),
        definitions,
        steps,
    }
}

fn read_step(
    name: &str,
    field: &Field,
    earlier_steps: &[FlowStep],
    names: &NameRegistry,
    variables: &[&str],
) -> FlowStep {
    let is_notice = field.get_entry("notice").is_some();
    let table = field.read_table(
        &[&COMMON_KEYS[..], if is_notice { &NOTICE_KEYS } else { &ACTION_KEYS }].concat(),
    );
    let each = table.optional("for", |field| template::read_loop_header(field, variables));
    let outer_variables: Vec<_> =
        variables.iter().copied().chain(each.iter().map(|(name, _)| name.as_str())).collect();
    let key = if each.is_some() { table.required("key") } else { table.get("key") };
    let key = key.map_or_else(
        || Template::parse("{{ business_key }}").unwrap_or_default(),
        |field| template::read_template(&field, &outer_variables),
    );
    let mut inner_variables = outer_variables.clone();
    let definitions = template::read_definitions(table.get("let"), &mut inner_variables);
    let read_optional_template = |key, variables: &[&str]| {
        table.get(key).map(|field| template::read_template(&field, variables))
    };
    let work = match is_notice {
        true => StepOutput::Notice(Box::new(NoticeStep {
            text: read_optional_template("notice", &inner_variables).unwrap_or_default(),
            owner: table.read_or("owner", "finance".into(), Field::read_text),
            link: read_optional_template("link", &inner_variables),
            target_id: read_optional_template("target_id", &inner_variables),
        })),
        false => StepOutput::Action(Box::new(ActionStep {
            operation: table
                .required("operation")
                .and_then(|field| names.find_operation(&field))
                .unwrap_or_default(),
            payload: read_optional_template("payload", &inner_variables)
                .unwrap_or(Template::Object(Vec::new())),
            after: read_predecessors(
                &table,
                earlier_steps,
                each.as_ref().map(|(variable, _)| variable.as_str()),
            ),
            withdraw_if: template::read_condition(table.get("withdraw_if"), &outer_variables),
            not_before: read_optional_template("not_before", &outer_variables),
            exists_as: read_optional_template("exists_as", &outer_variables),
        })),
    };
    let is_duplicate = |other: &FlowStep| match (&other.output, &work) {
        (StepOutput::Action(a), StepOutput::Action(b)) => {
            a.operation == b.operation
                && other.only_if.is_none()
                && other.key.to_pattern() == "*"
                && table.get("key").is_none()
        }
        _ => false,
    };
    if let Some(duplicate) = earlier_steps.iter().find(|step| is_duplicate(step)) {
        table.report_error(format!(
            "step {} has the same operation, so this one needs a `key` of its own",
            duplicate.name
        ));
    }
    FlowStep {
        name: name.into(),
        only_if: template::read_condition(table.get("if"), &outer_variables),
        each: each.clone(),
        key,
        definitions,
        output: work,
    }
}

/// Reads a step's predecessors from `after` and `ids`. Returns the index of each, and for `ids` the
/// name that receives its target id.
fn read_predecessors(
    table: &Table,
    earlier_steps: &[FlowStep],
    variable: Option<&str>,
) -> Vec<(usize, Option<String>)> {
    let find_predecessor =
        |field: &Field| {
            match names::find_by_name(
        field,
        "earlier step",
        earlier_steps.iter().map(|step| step.name.clone()).zip(0..),
    )? {
        index
            if [None, variable].contains(
                &earlier_steps[index].each.as_ref().map(|(variable, _)| variable.as_str()),
            ) && matches!(earlier_steps[index].output, StepOutput::Action(_)) =>
        {
            Some(index)
        }
        _ => field.fail(
            "a predecessor must be an action step without `for`, or with the same `for` variable",
        ),
    }
        };
    let after = table.get("after");
    let ids = table.get("ids");
    let after = after
        .iter()
        .flat_map(Field::read_items)
        .filter_map(|field| Some((find_predecessor(&field)?, None)));
    after
        .chain(
            ids.iter().flat_map(Field::read_entries).filter_map(|(id_name, field)| {
                Some((find_predecessor(&field)?, Some(id_name.into())))
            }),
        )
        .collect()
}
