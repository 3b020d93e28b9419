//! Reads the keys that describe a request: a write, a lookup or a read-back.

use http::{HeaderName, Method};
use sluis_core::{
    http::{
        class::{Access, ResponseRule},
        request::{Encoding, RequestTemplate},
    },
    template::{Template, TemplateDependencies},
};

use super::{budget, rules, template};
use crate::toml::field::{Field, Table};

pub const KEYS: &[&str] =
    &["method", "path", "query", "headers", "json", "form", "graphql", "cost"];

/// Reads the requests of one operation.
pub struct RequestReader<'a> {
    endpoint_headers: &'a [(String, Template)],
    uses_graphql: bool,
}

impl<'a> RequestReader<'a> {
    pub fn new(endpoint_headers: &'a [(String, Template)]) -> Self {
        Self { endpoint_headers, uses_graphql: false }
    }

    /// Returns the response rules that the requests read so far imply.
    pub fn get_implied_rules(&self) -> Vec<ResponseRule> {
        self.uses_graphql.then(rules::build_graphql_error_rule).into_iter().collect()
    }

    /// Reads a table that contains only request keys and `object`.
    pub fn read_standalone_request(
        &mut self,
        field: Option<Field>,
        access: Access,
        variables: &[&str],
    ) -> RequestTemplate {
        let Some(field) = field else { return RequestTemplate::default() };
        let table = field.read_table(&[KEYS, &["object"]].concat());
        let object = table.optional("object", Field::parse).unwrap_or_default();
        RequestTemplate { object_pointer: object, ..self.read_request(&table, access, variables) }
    }

    pub fn read_request(
        &mut self,
        table: &Table,
        access: Access,
        variables: &[&str],
    ) -> RequestTemplate {
        let read_field_template = |field: &Field| Some(template::read_template(field, variables));
        let bodies = [
            table.optional("json", read_field_template).map(|body| (Encoding::Json, body)),
            table.optional("form", read_field_template).map(|body| (Encoding::Form, body)),
            table
                .optional("graphql", |field| read_graphql(field, variables))
                .map(|body| (Encoding::Json, body)),
        ];
        if bodies.iter().flatten().count() > 1 {
            table.report_error("set only one of `json`, `form` and `graphql`");
        }
        let body = bodies.into_iter().flatten().next();
        for (name, value) in self.endpoint_headers {
            if let Some(unknown) = TemplateDependencies::from_templates([value])
                .find_unknown_variables(variables)
                .next()
            {
                table.report_error(format!("the endpoint's header {name} uses `{unknown}`, which this request does not have; set that header on the writes instead"));
            }
        }
        self.uses_graphql |= table.get("graphql").is_some();
        let default_method =
            if access == Access::Write || body.is_some() { Method::POST } else { Method::GET };
        RequestTemplate {
            method: table.read_or("method", default_method, |field| read_method(field, access)),
            path: table
                .required("path")
                .and_then(|field| read_path(&field, variables))
                .unwrap_or_default(),
            query: table.optional("query", read_field_template),
            headers: [self.endpoint_headers, &read_headers(table.get("headers"), variables)]
                .concat(),
            body,
            cost: table.read_or("cost", 1, |field| field.read_integer(1..=budget::MAX_UNITS)),
            ..RequestTemplate::default()
        }
    }
}

pub fn read_headers(field: Option<Field>, variables: &[&str]) -> Vec<(String, Template)> {
    let read_header = |(name, field): (&str, Field)| {
        let name = parse_header_name(name, &field)?;
        if name == "authorization" || (field.is_table() && !template::is_directive(&field)) {
            return field.fail(
                "headers are stored in the ledger; put credentials in the endpoint's `auth`",
            );
        }
        Some((name, template::read_template(&field, variables)))
    };
    field.iter().flat_map(Field::read_entries).filter_map(read_header).collect()
}

pub fn parse_header_name(name: &str, field: &Field) -> Option<String> {
    match name.parse::<HeaderName>().as_ref().map(HeaderName::as_str) {
        Ok("content-length" | "transfer-encoding") => field.fail("sluis sets this header itself"),
        Ok(name) => Some(name.into()),
        Err(_) => field.fail("this is not a valid header name"),
    }
}

/// A read may be repeated at any time, so it must not use PUT, PATCH or DELETE.
fn read_method(field: &Field, access: Access) -> Option<Method> {
    let allowed: &[Method] = match access {
        Access::Write => &[Method::POST, Method::PUT, Method::PATCH, Method::DELETE],
        Access::Read => &[Method::GET, Method::POST],
    };
    let text = field.read_text()?.to_uppercase();
    let names = allowed.iter().map(Method::as_str);
    let report_unknown = || {
        field.fail(sluis_core::value::suggestion::format_unknown_name(
            &format!("{access} method"),
            &text,
            names,
        ))
    };
    allowed.iter().find(|method| **method == *text).cloned().or_else(report_unknown)
}

fn read_path(field: &Field, variables: &[&str]) -> Option<Template> {
    match field.read_text()? {
        text if !text.starts_with('/') => {
            field.fail("`path` must start with a slash; it is appended to `base_url`")
        }
        text if text.replace("{{", "").contains('{') => {
            field.fail("a value in a path is written `{{ value }}`")
        }
        text if text.contains('#') => field.fail("`path` must not contain `#`; encode it as %23"),
        _ => Some(template::read_template(field, variables)),
    }
}

/// Values may appear only in `variables`, so that they cannot alter the query.
fn read_graphql(field: &Field, variables: &[&str]) -> Option<Template> {
    let table = field.read_table(&["query", "variables"]);
    let values = table
        .get("variables")
        .map(|field| ("variables".into(), template::read_template(&field, variables)));
    let query = table.required("query")?;
    match query.read_text()? {
        text if text.contains("{{") => {
            query.fail("a query is fixed text; pass values through `variables`")
        }
        text => Some(Template::Object(
            values.into_iter().chain([("query".into(), Template::Literal(text.into()))]).collect(),
        )),
    }
}
