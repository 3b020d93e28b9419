//! Reads `[endpoints.NAME.sources.NAME]`.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    contract::{
        DEFAULT_OWNER, Route,
        source::{Bulk, Listing, NestedList, Reread, Source, Webhook},
    },
    http::{
        class::Access,
        signature::{Scheme, Verifier},
    },
    template::{Template, TemplateDependencies},
    value::pointer::Pointer,
};

use super::{
    auth,
    endpoint::EndpointDraft,
    lookup::read_paging,
    names,
    request::{self, RequestReader, parse_header_name},
    template,
};
use crate::toml::field::{Field, Table};

const KEYS: &[&str] =
    &["key", "version", "time", "owner", "reread", "let", "record", "webhook", "listing", "bulk"];
const WINDOW_VARIABLES: [&str; 3] = ["from", "to", "sweep"];

pub fn read_all(draft: &EndpointDraft) -> Vec<Arc<Source>> {
    draft
        .sources
        .iter()
        .map(|(name, field)| read_source(name, &field.read_table(KEYS), draft).into())
        .collect()
}

fn read_source(name: &str, table: &Table, draft: &EndpointDraft) -> Source {
    let read_item_template = |field: Field| template::read_template(&field, &["item"]);
    let mut variables = vec!["item"];
    let definitions = template::read_definitions(table.get("let"), &mut variables);
    let route = Route::new(&draft.endpoint, name);
    let source = Source {
        name: route.name.clone(),
        owner: table
            .optional("owner", Field::read_text)
            .or(draft.owner.clone())
            .unwrap_or(DEFAULT_OWNER.into()),
        route: route.into(),
        key: table.required("key").map(read_item_template).unwrap_or_default(),
        version: table.get("version").map(read_item_template),
        time: table.get("time").map(read_item_template),
        reread: table.read_unless_disabled("reread", None, |field| read_reread(field, draft)),
        definitions,
        record: table.get("record").map_or(build_variable_template("item"), |field| {
            template::read_template(&field, &variables)
        }),
        webhook: table.read_unless_disabled("webhook", None, read_webhook),
        listing: table
            .read_unless_disabled("listing", None, |field| Some(read_listing(name, field, draft))),
        bulk: table.read_unless_disabled("bulk", None, |field| Some(read_bulk(name, field, draft))),
    };
    if table.get("key").is_some()
        && !TemplateDependencies::from_templates([&source.key]).uses_variable("item")
    {
        table.report_error("`key` must identify each item uniquely, as in \"order-{{ item.id }}\"");
    }
    if (source.listing.is_some() || source.bulk.is_some()) && !table.contains_key("time") {
        table.report_error("a listing needs `time`, which assigns each item to a time window");
    }
    source
}

fn build_variable_template(variable: &str) -> Template {
    Template::parse(&format!("{{{{ {variable} }}}}"))
        .expect("a variable name is a valid expression")
}

pub fn build_route(name: &str, draft: &EndpointDraft, requests: &RequestReader) -> Arc<Route> {
    let mut route = Route::new(&draft.endpoint, name);
    route.rules.extend(requests.get_implied_rules());
    route.into()
}

pub fn read_reread(field: &Field, draft: &EndpointDraft) -> Option<Reread> {
    let table = field.read_table(&["read", "payload", "if", "list", "paging", "nested"]);
    let payload = table.get("payload").map_or(build_variable_template("item"), |field| {
        template::read_template(&field, &["item"])
    });
    let read = names::find_endpoint_read(&table.required("read")?, &draft.endpoint)?;
    if let Some(unknown) = TemplateDependencies::from_templates(read.request.iter_templates())
        .find_unknown_variables(&["payload", "cursor"])
        .next()
    {
        table.report_error(format!(
            "its read uses `{unknown}`, but a source provides only `payload`"
        ));
    }
    let list = table
        .optional("list", Field::parse::<Pointer>)
        .map(|list| (list, read_paging(&table, &read.request)));
    let nested = table
        .optional("nested", |field| table.required("list").and(read_nested_list(field, draft)));
    Some(Reread {
        read,
        reference: template::wrap_in_condition(table.get("if"), payload, &["item"]),
        list,
        nested,
    })
}

fn read_nested_list(field: &Field, draft: &EndpointDraft) -> Option<NestedList> {
    let table = field.read_table(&["read", "payload", "id", "list", "cursor", "more"]);
    let [id, list, cursor, more] =
        ["id", "list", "cursor", "more"].map(|key| table.required(key)?.parse());
    Some(NestedList {
        read: names::find_endpoint_read(&table.required("read")?, &draft.endpoint)?,
        payload: template::read_template(&table.required("payload")?, &["item", "previous"]),
        id: id?,
        list: list?,
        cursor: cursor?,
        has_more: more?,
    })
}

/// Returns `None` if `secret` is absent, so that a profile can define a webhook that the user does
/// not enable.
fn read_webhook(field: &Field) -> Option<Webhook> {
    let table = field.read_table(&["scheme", "header", "secret", "event_id", "if", "item"]);
    let read_header_name = |field: &Field| parse_header_name(&field.read_text()?, field);
    let scheme = table.required("scheme")?.read_enum()?;
    let is_standard = scheme == Scheme::Standard;
    let item = table.get("item").map_or(build_variable_template("body"), |field| {
        template::read_template(&field, &["body"])
    });
    let item = template::wrap_in_condition(table.get("if"), item, &["body"]);
    let read_secret =
        if is_standard { auth::read_standard_webhooks_secret } else { auth::read_provider_secret };
    Some(Webhook {
        event_id: table
            .optional("event_id", read_header_name)
            .or(is_standard.then(|| "webhook-id".into())),
        item,
        verifier: Verifier {
            scheme,
            header: if is_standard {
                table.read_or("header", "webhook-signature".into(), read_header_name)
            } else {
                read_header_name(&table.required("header")?)?
            },
            secrets: table.get("secret")?.read_items().iter().filter_map(read_secret).collect(),
        },
    })
}

fn read_listing(name: &str, field: &Field, draft: &EndpointDraft) -> Listing {
    let table = field.read_table(
        &[request::KEYS, &["items", "paging", "cap", "reach", "every", "overlap"]].concat(),
    );
    let mut requests = RequestReader::new(&draft.headers);
    let request =
        requests.read_request(&table, Access::Read, &[&WINDOW_VARIABLES[..], &["cursor"]].concat());
    Listing {
        route: build_route(&format!("{name} listing"), draft, &requests),
        items: table.optional("items", Field::parse).unwrap_or_default(),
        paging: read_paging(&table, &request),
        request,
        cap: table.read_unless_disabled("cap", None, |field| field.read_integer(1..=u64::MAX >> 1)),
        reach: table.read_unless_disabled("reach", None, Field::read_duration),
        sweep_interval: table.read_unless_disabled("every", None, Field::read_duration),
        overlap: table.read_or("overlap", Duration::from_secs(600), Field::read_duration_or_zero),
    }
}

fn read_bulk(name: &str, field: &Field, draft: &EndpointDraft) -> Bulk {
    let table = field.read_table(&[
        "start", "poll", "every", "pending", "expect", "url", "count", "id", "parent", "kind",
        "children",
    ]);
    let mut requests = RequestReader::new(&draft.headers);
    let read_pointer =
        |key| table.required(key).and_then(|field| field.parse()).unwrap_or_default();
    let read_child = |(kind, field): (&str, Field)| {
        let path = field.parse::<Pointer>()?.to_string();
        Some((kind.into(), path.split('/').skip(1).map(String::from).collect()))
    };
    Bulk {
        start: requests.read_standalone_request(
            table.required("start"),
            Access::Read,
            &WINDOW_VARIABLES,
        ),
        poll: requests.read_standalone_request(table.required("poll"), Access::Read, &["job"]),
        route: build_route(&format!("{name} bulk"), draft, &requests),
        poll_interval: table.read_or("every", Duration::from_secs(3), Field::read_duration),
        pending: template::read_conditions(table.required("pending"), &[]),
        expect: template::read_conditions(table.required("expect"), &[]),
        url: read_pointer("url"),
        count: read_pointer("count"),
        id: read_pointer("id"),
        parent: read_pointer("parent"),
        kind: read_pointer("kind"),
        children: table
            .get("children")
            .iter()
            .flat_map(Field::read_entries)
            .filter_map(read_child)
            .collect(),
    }
}
