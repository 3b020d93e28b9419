//! `[endpoints.NAME.sales]`: what an endpoint offers to `[sales]`.

use std::sync::Arc;

use crate::{
    sales::{BooksProfile, RequiredScopes, SalesProfiles, ShopProfile, SourceView},
    toml::field::{Field, Table},
};
use sluis_core::{
    contract::{lookup::Lookup, source::Source},
    http::class::Access,
    sources::ListQuery,
};

use super::{
    endpoint::EndpointDraft,
    lookup::read_paging,
    names::{self, NameRegistry},
    request::{self, RequestReader},
    source, template,
};

const KEYS: &[&str] =
    &["orders", "scopes", "documents", "tax_rates", "accounts", "administration", "payments"];
const QUERY_KEYS: &[&str] = &["items", "paging", "match", "record"];

pub fn read_all(drafts: &[EndpointDraft], names: &NameRegistry) -> SalesProfiles {
    let mut profiles = SalesProfiles::default();
    for (draft, field) in drafts.iter().filter_map(|draft| Some((draft, draft.sales.as_ref()?))) {
        let table = field.read_table(KEYS);
        profiles.shops.extend(read_shop(&table, draft, names).map(Arc::new));
        profiles.books.extend(read_books(&table, draft, names).map(Arc::new));
        let payments = table
            .get("payments")
            .map(|field| field.read_table(&[request::KEYS, QUERY_KEYS].concat()));
        profiles
            .payment_queries
            .extend(payments.map(|table| read_query("payments", &table, draft, &["payment"])));
    }
    profiles
}

fn read_shop(table: &Table, draft: &EndpointDraft, names: &NameRegistry) -> Option<ShopProfile> {
    let scopes = table.read_unless_disabled("scopes", None, |field| {
        let table = field.read_table(&[request::KEYS, QUERY_KEYS, &["required"]].concat());
        let names =
            table.required("required")?.read_items().iter().filter_map(Field::read_text).collect();
        Some(RequiredScopes { names, query: read_query("scopes", &table, draft, &[]) })
    });
    Some(ShopProfile { orders: read_view(&table.get("orders")?, draft, names)?, scopes })
}

fn read_books(table: &Table, draft: &EndpointDraft, names: &NameRegistry) -> Option<BooksProfile> {
    let documents = read_view(&table.get("documents")?, draft, names);
    let [tax_rates, accounts, administration] =
        ["tax_rates", "accounts", "administration"].map(|key| {
            Some(read_query(
                key,
                &table.required(key)?.read_table(&[request::KEYS, QUERY_KEYS].concat()),
                draft,
                &[],
            ))
        });
    Some(BooksProfile {
        documents: documents?,
        tax_rates: tax_rates?,
        accounts: accounts?,
        administration: administration?,
    })
}

/// Returns `None` without an error if the user has switched off the source.
fn read_view(field: &Field, draft: &EndpointDraft, names: &NameRegistry) -> Option<SourceView> {
    let table = field.read_table(&["source", "reread", "let", "record"]);
    let source_field = table.required("source")?;
    if draft.disabled_sources.contains(&source_field.as_text().unwrap_or_default()) {
        return None;
    }
    let prefix = format!("{}:", draft.endpoint.name);
    let own_sources = names
        .sources
        .iter()
        .filter_map(|source| Some((source.name.strip_prefix(&prefix)?.into(), source)));
    let source = names::find_by_name(&source_field, "source", own_sources)?.clone();
    let mut variables = vec!["item"];
    let view = Source {
        name: source.name.clone(),
        route: source.route.clone(),
        owner: source.owner.clone(),
        key: source.key.clone(),
        version: source.version.clone(),
        time: source.time.clone(),
        reread: Some(source::read_reread(&table.required("reread")?, draft)?),
        definitions: template::read_definitions(table.get("let"), &mut variables),
        record: template::read_template(&table.required("record")?, &variables),
        webhook: None,
        listing: None,
        bulk: None,
    };
    Some(SourceView { source, view })
}

fn read_query(name: &str, table: &Table, draft: &EndpointDraft, variables: &[&str]) -> ListQuery {
    let mut requests = RequestReader::new(&draft.headers);
    let request = requests.read_request(table, Access::Read, &[variables, &["cursor"]].concat());
    ListQuery {
        route: source::build_route(name, draft, &requests),
        lookup: Lookup {
            paging: read_paging(table, &request),
            request,
            items: table.optional("items", Field::parse).unwrap_or_default(),
            matches: template::read_conditions(table.get("match"), variables),
            absent_status: None,
        },
        record: (table
            .required("record")
            .map(|field| template::read_template(&field, &[variables, &["item"]].concat())))
        .unwrap_or_default(),
    }
}
