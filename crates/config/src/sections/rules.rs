//! Reads `rules`, which map responses to response classes.

use std::ops::RangeInclusive;

use sluis_core::{
    http::class::{ResponseClass, ResponseRule, SUCCESS_STATUSES},
    template::condition::{Conditions, Predicate},
};

use super::{request::parse_header_name, template};
use crate::toml::{field::Field, tree::Value};

pub fn read_rules(field: Option<Field>) -> Vec<ResponseRule> {
    field.iter().flat_map(Field::read_items).filter_map(|field| read_rule(&field)).collect()
}

/// Returns the rule for GraphQL errors. They arrive with status 200, and leave the outcome unknown.
pub fn build_graphql_error_rule() -> ResponseRule {
    let errors = "/errors".parse().expect("this is a pointer");
    ResponseRule {
        access: None,
        statuses: vec![SUCCESS_STATUSES],
        headers: Conditions::default(),
        body: Conditions(vec![(errors, Predicate::Present(true))]),
        class: ResponseClass::Unknown,
        advice: None,
        counts_as_outage: false,
        is_response_cached: false,
        counts_as_invalid_run: true,
        retry_without: None,
    }
}

fn read_rule(field: &Field) -> Option<ResponseRule> {
    let table = field.read_table(&[
        "on",
        "status",
        "headers",
        "body",
        "class",
        "advice",
        "outage",
        "key_spent",
        "invalid_run",
        "retry_without",
    ]);
    if !["status", "headers", "body"].iter().any(|key| table.contains_key(key)) {
        table.report_error(
            "a rule needs `status`, `headers` or `body`; this one would match every response",
        );
    }
    let read_header_condition = |(name, field): (&str, Field)| {
        field
            .ok_or_report(format!("/{}", parse_header_name(name, &field)?).parse())
            .zip(template::read_test(&field, &[]))
    };
    Some(ResponseRule {
        access: table.optional("on", Field::read_enum),
        statuses: table
            .get("status")
            .iter()
            .flat_map(Field::read_items)
            .filter_map(|field| read_status_range(&field))
            .collect(),
        headers: Conditions(
            table
                .get("headers")
                .iter()
                .flat_map(Field::read_entries)
                .filter_map(read_header_condition)
                .collect(),
        ),
        body: template::read_conditions(table.get("body"), &[]),
        advice: table.optional("advice", Field::read_text),
        counts_as_outage: table.read_or("outage", true, Field::read_bool),
        is_response_cached: table.read_or("key_spent", false, Field::read_bool),
        counts_as_invalid_run: table.read_or("invalid_run", true, Field::read_bool),
        retry_without: table.optional("retry_without", Field::read_text),
        class: table.required("class")?.read_enum()?,
    })
}

/// Reads a status such as `429`, or a range such as `"5xx"`.
fn read_status_range(field: &Field) -> Option<RangeInclusive<u16>> {
    let Value::Text(text) = &field.node.value else {
        return field.read_integer(100..=999).map(|status| status..=status);
    };
    match text.to_lowercase().strip_suffix("xx").and_then(|digit| digit.parse::<u16>().ok()) {
        Some(hundreds @ 1..=9) => Some(hundreds * 100..=hundreds * 100 + 99),
        _ => field.fail("expected a status such as 429, or a range such as \"5xx\""),
    }
}
