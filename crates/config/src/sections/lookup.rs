//! Reads an operation's `lookup`, which is one table or a list of tables.

use std::time::Duration;

use sluis_core::{
    contract::{IfAbsent, lookup::Lookup},
    http::{class::Access, paging::Paging, request::RequestTemplate},
    template::TemplateDependencies,
};

use super::{
    request::{self, RequestReader},
    template,
};
use crate::toml::field::{Field, Table};

const KEYS: &[&str] = &["items", "match", "absent_status", "paging", "settle", "if_absent"];
const DEFAULT_SETTLE: Duration = Duration::from_secs(30);

/// Returns the lookups, `IfAbsent::Resend` if any of them allows a resend, and the maximum
/// `settle`.
pub fn read_all(
    field: Option<Field>,
    requests: &mut RequestReader,
    variables: &[&str],
) -> (Vec<Lookup>, IfAbsent, Duration) {
    let mut lookups = Vec::new();
    let mut if_absent = IfAbsent::Review;
    let mut settle = Duration::ZERO;
    for field in field.iter().flat_map(Field::read_items) {
        let table = field.read_table(&[request::KEYS, KEYS].concat());
        let request =
            requests.read_request(&table, Access::Read, &[variables, &["cursor"]].concat());
        let matches = template::read_conditions(table.required("match"), variables);
        if table.get("match").is_some()
            && TemplateDependencies::from_templates(matches.iter_templates())
                .iter_variables()
                .next()
                .is_none()
        {
            table.report_error("`match` must tie an item to its action, as in { \"/reference\" = \"{{ business_key }}\" }");
        }
        let paging = read_paging(&table, &request);
        if_absent = if_absent.max(table.read_or("if_absent", IfAbsent::Review, Field::read_enum));
        settle = settle.max(table.read_or("settle", DEFAULT_SETTLE, Field::read_duration_or_zero));
        lookups.push(Lookup {
            request,
            items: table.optional("items", Field::parse).unwrap_or_default(),
            matches,
            absent_status: table.optional("absent_status", |field| field.read_integer(200..=499)),
            paging,
        });
    }
    (lookups, if_absent, settle)
}

pub fn read_paging(table: &Table, request: &RequestTemplate) -> Paging {
    let paging = table.read_or("paging", Paging::Link, read_paging_table);
    if matches!(paging, Paging::Cursor { param: None, .. })
        && !TemplateDependencies::from_templates(request.iter_templates()).uses_variable("cursor")
    {
        table.report_error(
            "the cursor is never sent: set `paging.param`, or use `{{ cursor }}` in the request",
        );
    }
    paging
}

fn read_paging_table(field: &Field) -> Option<Paging> {
    let table = field.read_table(&["url", "cursor", "more", "param", "page"]);
    match (table.get("url"), table.get("cursor"), table.get("page")) {
        (Some(url), None, None) => url.parse().map(Paging::Url),
        (None, Some(cursor), None) => {
            let more = table.optional("more", Field::parse);
            let param = table.optional("param", Field::read_text);
            Some(Paging::Cursor { cursor: cursor.parse()?, more, param })
        }
        (None, None, Some(param)) => Some(Paging::Number { param: param.read_text()? }),
        _ => field.fail("set exactly one of `url`, `cursor` and `page`"),
    }
}
