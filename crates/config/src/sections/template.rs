//! Converts TOML values into templates and conditions.

use sluis_core::{
    template::{
        Definitions, SyntaxError, Template, TemplateDependencies,
        condition::{Conditions, Predicate},
    },
    value::{
        decimal::{self, Decimal},
        suggestion,
    },
};

use crate::toml::{field::Field, tree::Value};

pub fn read_template(field: &Field, variables: &[&str]) -> Template {
    let template = match &field.node.value {
        Value::Text(text) | Value::Untyped(text) if has_single_braces(text, variables) => {
            field.fail("an expression needs two braces on each side: `{{ … }}`")
        }
        Value::Text(text) | Value::Untyped(text) => {
            validate_template(field, Template::parse(text), variables)
        }
        Value::Number(digits) => field
            .ok_or_report(
                digits
                    .parse()
                    .map(serde_json::Value::Number)
                    .map_err(|_| "the number cannot be represented in JSON"),
            )
            .map(Template::Literal),
        Value::Boolean(flag) => Some(Template::Literal((*flag).into())),
        Value::List(_) => Some(Template::List(
            field.read_items().iter().map(|field| read_template(field, variables)).collect(),
        )),
        Value::Table(_) if is_directive(field) => read_directive(field, variables),
        Value::Table(_) => {
            let entries = field.read_entries().into_iter();
            Some(Template::Object(
                entries
                    .map(|(key, field)| (key.into(), read_template(&field, variables)))
                    .collect(),
            ))
        }
    };
    template.unwrap_or_default()
}

/// Detects a mistake such as `{ business_key }`, which would be sent literally for every action.
fn has_single_braces(text: &str, variables: &[&str]) -> bool {
    let first_word = |rest: &str| {
        rest.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().map(String::from)
    };
    text.replace("{{", "")
        .split('{')
        .skip(1)
        .filter_map(first_word)
        .any(|word| variables.contains(&word.as_str()))
}

/// Returns whether `field` is a loop or a conditional. That includes one with a misspelled key,
/// which must not be sent as data.
pub fn is_directive(field: &Field) -> bool {
    has_key(field, "each")
        || has_key(field, "then")
        || has_key(field, "if")
        || field.read_entries().iter().any(is_loop_header)
}

fn is_loop_header((key, field): &(&str, Field)) -> bool {
    *key == "for" && matches!(&field.node.value, Value::Text(text) if text.contains(" in payload"))
}

fn has_key(field: &Field, key: &str) -> bool {
    field.read_entries().iter().any(|(name, _)| *name == key)
}

fn read_loop(field: &Field, variables: &[&str]) -> Option<Template> {
    let table = field.read_table(&["for", "each", "if"]);
    let Template::Each { name, list, .. } = read_loop_header(&table.required("for")?, variables)?.1
    else {
        return None;
    };
    let variables = [variables, &[&name]].concat();
    let each = wrap_in_condition(
        table.get("if"),
        read_template(&table.required("each")?, &variables),
        &variables,
    );
    Some(Template::Each { name, list, body: each.into() })
}

fn read_directive(field: &Field, variables: &[&str]) -> Option<Template> {
    if has_key(field, "for") || has_key(field, "each") {
        return read_loop(field, variables);
    }
    let table = field.read_table(&["if", "then"]);
    let test = table.required("if");
    let then = table.required("then").map(|field| read_template(&field, variables));
    build_conditional(&test?, then?, variables)
}

/// Wraps `then` so that it is omitted when `test` is false. Returns `then` unchanged if `test` is
/// `None`.
pub fn wrap_in_condition(test: Option<Field>, then: Template, variables: &[&str]) -> Template {
    match test {
        Some(test) => build_conditional(&test, then, variables).unwrap_or_default(),
        None => then,
    }
}

/// Reads a boolean expression as a template that is present if it is true, and omitted otherwise.
pub fn read_condition(test: Option<Field>, variables: &[&str]) -> Option<Template> {
    build_conditional(&test?, Template::default(), variables)
}

/// Reads a loop header such as `for = "line in payload.lines"`. Returns the loop variable, and a
/// template that yields the items.
pub fn read_loop_header(header: &Field, variables: &[&str]) -> Option<(String, Template)> {
    let Template::Each { name, list, .. } = validate_template(
        header,
        Template::parse_loop(&header.read_text()?, Template::default()),
        variables,
    )?
    else {
        return None;
    };
    let each = Template::parse(&format!("{{{{ {name} }}}}")).ok()?.into();
    Some((name.clone(), Template::Each { name, list, body: each }))
}

/// Reads `let`. Each name is appended to `variables`, so later templates can use it.
pub fn read_definitions<'a>(field: Option<Field<'a>>, variables: &mut Vec<&'a str>) -> Definitions {
    let read_definition = |(name, field): (&'a str, Field)| {
        if variables.contains(&name) || ["target_id", "cursor", "items", "reads"].contains(&name) {
            field.report_error("this name is reserved or already defined");
        }
        let template = read_template(&field, variables);
        variables.push(name);
        (name.into(), template)
    };
    Definitions(field.iter().flat_map(Field::read_entries).map(read_definition).collect())
}

/// Reads `[tables]` as plain JSON data, without parsing templates.
pub fn read_tables(field: &Field) -> serde_json::Value {
    match &field.node.value {
        Value::Text(text) | Value::Untyped(text) => text.as_str().into(),
        Value::Number(digits) => digits
            .parse::<serde_json::Number>()
            .ok()
            .or_else(|| field.fail("the number cannot be represented in JSON"))
            .into(),
        Value::Boolean(flag) => (*flag).into(),
        Value::List(_) => field.read_items().iter().map(read_tables).collect(),
        Value::Table(_) => {
            field.read_entries().iter().map(|(key, field)| (*key, read_tables(field))).collect()
        }
    }
}

fn build_conditional(test: &Field, then: Template, variables: &[&str]) -> Option<Template> {
    validate_template(test, Template::parse_conditional(&test.read_text()?, then), variables)
}

fn validate_template(
    field: &Field,
    parsed: Result<Template, SyntaxError>,
    variables: &[&str],
) -> Option<Template> {
    let template = field.ok_or_report(parsed)?;
    for name in TemplateDependencies::from_templates([&template]).find_unknown_variables(variables)
    {
        field.report_error(suggestion::format_unknown_name(
            "variable",
            name,
            variables.iter().copied(),
        ));
    }
    Some(template)
}

/// Reads a table that maps JSON Pointers to tests.
pub fn read_conditions(field: Option<Field>, variables: &[&str]) -> Conditions {
    let read_entry = |(pointer, field): (&str, Field)| {
        field.ok_or_report(pointer.parse()).zip(read_test(&field, variables))
    };
    Conditions(field.iter().flat_map(Field::read_entries).filter_map(read_entry).collect())
}

/// Reads a test: a value, a list of alternatives, or a table with `present`, `contains` or `near`.
pub fn read_test(field: &Field, variables: &[&str]) -> Option<Predicate> {
    if !field.is_table() || is_directive(field) {
        return Some(Predicate::OneOf(
            field.read_items().iter().map(|field| read_template(field, variables)).collect(),
        ));
    }
    let table = field.read_table(&["present", "contains", "near", "within"]);
    match (table.get("present"), table.get("contains"), table.get("near")) {
        (Some(flag), None, None) => flag.read_bool().map(Predicate::Present),
        (None, Some(part), None) => part.read_text().map(Predicate::Contains),
        (None, None, Some(value)) => Some(Predicate::Near(
            read_template(&value, variables),
            read_decimal(&table.required("within")?)?,
        )),
        _ => {
            field.fail("expected a value, a list of alternatives, `present`, `contains` or `near`")
        }
    }
}

pub fn read_decimal(field: &Field) -> Option<Decimal> {
    let digits = match &field.node.value {
        Value::Number(digits) | Value::Text(digits) | Value::Untyped(digits) => {
            decimal::parse(digits)
        }
        _ => None,
    };
    digits.filter(|number| *number >= 0).or_else(|| field.fail("expected a number such as 0.01"))
}
