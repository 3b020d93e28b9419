//! Reads an operation's `checks`.

use std::time::Duration;

use sluis_core::{
    action::state::Reason,
    contract::{Route, check::Check},
    template::Template,
};

use super::{names::NameRegistry, template};
use crate::toml::field::Field;

const KEYS: &[&str] = &[
    "read", "source", "payload", "if", "compute", "expect", "pending", "within", "reason", "link",
];

pub fn read_all(field: Option<Field>, names: &NameRegistry, variables: &[&str]) -> Vec<Check> {
    let entries =
        field.iter().flat_map(Field::read_named_entries).filter(|(_, field)| !field.is_disabled());
    entries.filter_map(|(name, field)| read_check(name, &field, names, variables)).collect()
}

fn read_check(
    name: &str,
    field: &Field,
    names: &NameRegistry,
    variables: &[&str],
) -> Option<Check> {
    let table = field.read_table(KEYS);
    let source = table.optional("source", |field| match names.find_source(field)? {
        source if source.version.is_some() && source.reread.is_some() => Some(source),
        _ => field.fail("a source that a check uses needs `version` and `reread`"),
    });
    let source_read = source
        .as_ref()
        .and_then(|source| Some((&source.route.endpoint, &source.reread.as_ref()?.read)));
    let read = table.optional("read", |field| names.find_read(field)).or(source_read);
    let payload = table.get("payload").map(|field| template::read_template(&field, variables));
    let payload = template::wrap_in_condition(
        table.get("if"),
        payload.or(Template::parse("{{ payload }}").ok())?,
        variables,
    );
    let (expect, default_reason) = match table.contains_key("source") {
        true => (table.get("expect"), "source_changed".into()),
        false => (table.required("expect"), Reason::CheckFailed.to_string()),
    };
    if table.get("compute").is_some() && (table.get("read").is_none() || source.is_some()) {
        table.report_error("`compute` needs `read`, and cannot be combined with `source`");
    }
    Some(Check {
        compute: template::read_definitions(
            table.get("compute"),
            &mut [variables, &["result"]].concat(),
        ),
        name: name.into(),
        read: read.map(|(endpoint, read)| (read.clone(), Route::new(endpoint, &read.name).into())),
        payload,
        expect: template::read_conditions(expect, variables),
        pending: template::read_conditions(table.get("pending"), variables),
        pending_timeout: table.read_or(
            "within",
            Duration::from_secs(3600),
            Field::read_duration_or_zero,
        ),
        reason: table.read_or("reason", default_reason, read_custom_reason),
        link: table.get("link").map(|field| template::read_template(&field, variables)),
        source,
    })
}

fn read_custom_reason(field: &Field) -> Option<String> {
    match field.read_text()? {
        reason if reason.parse::<Reason>().is_ok() => {
            field.fail("this name is reserved for a built-in reason")
        }
        reason
            if !reason.is_empty()
                && reason.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') =>
        {
            Some(reason)
        }
        _ => field.fail("expected a name such as \"payment_not_confirmed\""),
    }
}
