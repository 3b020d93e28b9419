//! Reads `[endpoints.NAME]`.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    contract::{
        Endpoint, NamedRead, VARIABLES, budget::BasisPoints, release::Release,
        retry_policy::RetryPolicy, stop_rules::StopRules,
    },
    http::{class::Access, request::RequestTemplate, retry_after::TimeFormat},
    template::Template,
    value::pool::{PerPool, Pool},
};
use url::Url;

use super::{
    auth,
    budget::{self, Budgets},
    release,
    request::{self, RequestReader},
    rules,
};
use crate::toml::field::{Field, Table};

pub const KEYS: &[&str] = &[
    "profile",
    "base_url",
    "auth",
    "headers",
    "budgets",
    "concurrency",
    "live_reserve",
    "timeout",
    "idle_timeout",
    "retry_after",
    "retry",
    "stop",
    "probe",
    "rules",
    "owner",
    "release",
    "reads",
    "sources",
    "operations",
    "sales",
];
const RETRY_KEYS: [&str; 4] = ["initial_delay", "max_delay", "max_attempts", "max_age"];

/// An endpoint whose operations are not read yet, because their checks may reference any other
/// endpoint.
pub struct EndpointDraft<'a> {
    pub endpoint: Arc<Endpoint>,
    pub headers: Vec<(String, Template)>,
    pub owner: Option<String>,
    /// The default `release` of the endpoint's operations that have an `effect`.
    pub release: Option<Release>,
    pub operations: Vec<(&'a str, Field<'a>)>,
    pub sources: Vec<(&'a str, Field<'a>)>,
    /// The names of the sources that are `false`.
    pub disabled_sources: Vec<&'a str>,
    pub sales: Option<Field<'a>>,
}

pub fn read_endpoint<'a>(
    name: &str,
    field: &Field<'a>,
    budgets: &Budgets,
    retry: PerPool<RetryPolicy>,
) -> EndpointDraft<'a> {
    let table = field.read_table(KEYS);
    let sends_requests = |(_, source): &(&str, Field)| {
        source.get_entry("listing").or(source.get_entry("bulk")).is_some()
    };
    let [operations, sources] = ["operations", "sources"].map(|key| {
        table
            .get(key)
            .iter()
            .flat_map(Field::read_named_entries)
            .filter(|(_, field)| !field.is_disabled())
            .collect::<Vec<_>>()
    });
    let is_called = table.contains_key("operations")
        || table.contains_key("reads")
        || sources.iter().any(sends_requests);
    if !is_called && !table.contains_key("sources") {
        table.report_error("the endpoint has no `operations`, `reads` or `sources`");
    }
    // An endpoint that only receives webhooks needs no `base_url` and no `budgets`.
    let is_called = is_called || sources.is_empty();
    if is_called && !table.contains_key("budgets") {
        table.report_error(
            "`budgets` is missing: name the provider's limits, or write \"unlimited\"",
        );
    }
    let retry_table = table.read_table("retry", &[&RETRY_KEYS[..], &["live", "backfill"]].concat());
    let headers = request::read_headers(table.get("headers"), &VARIABLES);
    let mut requests = RequestReader::new(&headers);
    let reads = table
        .get("reads")
        .iter()
        .flat_map(Field::read_named_entries)
        .map(|(name, field)| read_named_read(name, &field, &mut requests))
        .collect();
    let (credentials, oauth) =
        table.get("auth").map(|field| auth::read_auth(&field)).unwrap_or_default();
    let placeholder_url = || Url::parse("http://localhost").expect("this is a URL");
    let endpoint = Arc::new(Endpoint {
        name: name.into(),
        base_url: if is_called { table.required("base_url") } else { table.get("base_url") }
            .and_then(|field| read_base_url(&field))
            .unwrap_or_else(placeholder_url),
        credentials,
        oauth,
        budgets: table
            .get("budgets")
            .map(|field| budget::resolve_references(&field, budgets))
            .unwrap_or_default(),
        concurrency: table.read_or("concurrency", 16, |field| field.read_integer(1..=100_000)),
        live_reserve: table.read_or(
            "live_reserve",
            budget::DEFAULT_RESERVE,
            budget::read_percentage,
        ),
        timeout: table.read_or("timeout", Duration::from_secs(30), Field::read_duration),
        idle_timeout: table.read_or(
            "idle_timeout",
            Duration::from_millis(500),
            Field::read_duration,
        ),
        retry_after: table.read_or("retry_after", TimeFormat::Standard, Field::read_enum),
        retry: PerPool::from_fn(|pool| {
            override_retry(
                override_retry(retry[pool], &retry_table),
                &retry_table.read_table(pool.into(), &RETRY_KEYS),
            )
        }),
        stop: read_stop_rules(&table),
        probe: table.read_unless_disabled("probe", build_default_probe(), |field| {
            Some(requests.read_standalone_request(Some(field.clone()), Access::Read, &[]))
        }),
        reads,
        rules: [rules::read_rules(table.get("rules")), requests.get_implied_rules()].concat(),
    });
    EndpointDraft {
        endpoint,
        headers,
        owner: table.optional("owner", Field::read_text),
        release: table.optional("release", release::read_release),
        operations,
        sources,
        disabled_sources: (table.get("sources").iter().flat_map(Field::read_entries))
            .filter_map(|(name, field)| field.is_disabled().then_some(name))
            .collect(),
        sales: table.get("sales").filter(|field| !field.is_disabled()),
    }
}

fn read_named_read(name: &str, field: &Field, requests: &mut RequestReader) -> Arc<NamedRead> {
    let table = field.read_table(&[request::KEYS, &["object", "cache", "etag"]].concat());
    let object = table.optional("object", Field::parse).unwrap_or_default();
    let request = RequestTemplate {
        object_pointer: object,
        ..requests.read_request(&table, Access::Read, &[&VARIABLES[..], &["cursor"]].concat())
    };
    NamedRead {
        name: name.into(),
        request,
        etag_field: table.optional("etag", Field::read_text),
        cache_ttl: table.read_unless_disabled("cache", None, Field::read_duration),
    }
    .into()
}

fn build_default_probe() -> Option<RequestTemplate> {
    Some(RequestTemplate {
        path: Template::Literal("/".into()),
        cost: 1,
        ..RequestTemplate::default()
    })
}

fn read_stop_rules(endpoint: &Table) -> StopRules {
    let table = endpoint.read_table(
        "stop",
        &[
            "invalid_run",
            "outage_after",
            "throttled_share",
            "cool_down",
            "stalled_after",
            "other_retry_after",
            "lower_limit",
        ],
    );
    StopRules {
        invalid_run: table.read_unless_disabled("invalid_run", Some(10), |field| {
            field.read_integer(1..=1_000_000)
        }),
        outage_after: table
            .read_unless_disabled("outage_after", Some(5), |field| field.read_integer(1..=100)),
        throttled_share: table.read_unless_disabled(
            "throttled_share",
            Some(BasisPoints(5000)),
            budget::read_percentage,
        ),
        cool_down: table.read_or("cool_down", Duration::from_secs(30), Field::read_duration),
        stalled_after: table.read_unless_disabled(
            "stalled_after",
            Some(Duration::from_secs(900)),
            Field::read_duration,
        ),
        other_retry_after: table.read_unless_disabled("other_retry_after", Some(5), |field| {
            field.read_integer(1..=1_000_000)
        }),
        lower_limit: table.read_or("lower_limit", true, Field::read_bool),
    }
}

pub fn read_pool_retry(pool: Pool, field: Option<Field>) -> RetryPolicy {
    let (max_delay, max_attempts, max_age) = match pool {
        Pool::Live => (60, 25, 3600),
        Pool::Backfill => (900, 40, 24 * 3600),
    };
    let [initial_delay, max_delay, max_age] = [1, max_delay, max_age].map(Duration::from_secs);
    let default = RetryPolicy { initial_delay, max_delay, max_attempts, max_age };
    field.map_or(default, |field| override_retry(default, &field.read_table(&RETRY_KEYS)))
}

fn override_retry(retry: RetryPolicy, table: &Table) -> RetryPolicy {
    RetryPolicy {
        initial_delay: table.read_or("initial_delay", retry.initial_delay, Field::read_duration),
        max_delay: table.read_or("max_delay", retry.max_delay, Field::read_duration),
        max_attempts: table
            .read_or("max_attempts", retry.max_attempts, |field| field.read_integer(1..=1_000_000)),
        max_age: table.read_or("max_age", retry.max_age, Field::read_duration),
    }
}

fn read_base_url(field: &Field) -> Option<Url> {
    match field.read_url()? {
        url if url.query().is_some() => {
            field.fail("`base_url` must not have a query; credentials belong in `auth`")
        }
        url => Some(url),
    }
}
