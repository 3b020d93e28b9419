//! The top-level tables of the configuration.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    http::credentials::ExposeSecret,
    value::{
        pool::{PerPool, Pool},
        time::Zone,
    },
};

use super::{
    auth, budget, endpoint, flow,
    names::NameRegistry,
    operation, reconciliation,
    sales::{self, SalesContext},
    sales_profile, source, template,
};
use crate::{
    AlertConfig, Config, Database, LoadedConfig, Log, LogFormat, LogLevel, SecretsMode,
    WorkerSettings,
    toml::field::{Field, Table},
    validate,
};

pub fn read_config(root: &Field) -> LoadedConfig {
    let label = format!(
        "{} {}",
        env!("CARGO_PKG_VERSION"),
        root.node.compute_fingerprint(&["database", "server", "log"])
    );
    let root = root.read_table(&[
        "team",
        "alerts",
        "retention",
        "reconciliations",
        "database",
        "server",
        "log",
        "worker",
        "pools",
        "budgets",
        "tables",
        "endpoints",
        "flows",
        "sales",
    ]);
    let log = root.read_table("log", &["format", "level"]);
    let pools = root.read_table("pools", &["live", "backfill"]);
    let pools = PerPool::from_fn(|pool| pools.read_table(pool.into(), &["concurrency", "retry"]));
    let settings = read_settings(&root, &pools);
    let retry = PerPool::from_fn(|pool| endpoint::read_pool_retry(pool, pools[pool].get("retry")));
    let budgets = budget::read_all(root.get("budgets"));

    let fields = root.get("endpoints").map(|field| field.read_named_entries()).unwrap_or_default();
    let drafts: Vec<_> = fields
        .iter()
        .map(|(name, field)| endpoint::read_endpoint(name, field, &budgets, retry))
        .collect();
    let mut names = NameRegistry {
        endpoints: drafts.iter().map(|draft| draft.endpoint.clone()).collect(),
        sources: drafts.iter().flat_map(source::read_all).collect(),
        referenced_source_names: Default::default(),
        operations: drafts
            .iter()
            .flat_map(|draft| {
                draft.operations.iter().map(|(name, _)| format!("{}:{name}", draft.endpoint.name))
            })
            .collect(),
        tables: Arc::new(
            root.get("tables").map(|field| template::read_tables(&field)).unwrap_or_default(),
        ),
        budgets,
    };
    let fields =
        || drafts.iter().flat_map(|draft| draft.operations.iter().map(move |entry| (draft, entry)));
    let operations: Vec<Arc<_>> = fields()
        .map(|(draft, (name, field))| operation::read_operation(name, field, draft, &names).into())
        .collect();
    let flows = flow::read_all(root.get("flows"), &names);
    let team = root.read_table("team", &["one_person", "time_zone"]);
    let zone = team.read_or("time_zone", Zone::default(), Field::parse);
    let mut reconciliations =
        reconciliation::read_all(root.get("reconciliations"), &names, &operations, &zone);
    let sales_profiles = sales_profile::read_all(&drafts, &names);
    let context = SalesContext {
        profiles: &sales_profiles,
        operations: &operations,
        flows: &flows,
        time_zone: &zone,
    };
    let sales = sales::read_all(root.get("sales"), &context, &mut reconciliations);
    let sales_sources =
        sales.iter().flat_map(|sales| [&sales.shop.orders.source, &sales.books.documents.source]);
    // Each profile defines sources. Keep only those that a flow, check, reconciliation or `[sales]`
    // table references.
    let mut used_source_names = names.referenced_source_names.take();
    used_source_names.extend(sales_sources.map(|source| source.name.clone()));
    names.sources.retain(|source| used_source_names.contains(&source.name));
    for (operation, (_, (_, field))) in operations.iter().zip(fields()) {
        validate::validate_callback(operation, &operations, field);
        validate::validate_release(operation, &reconciliations, &flows, field);
    }
    let server = root.read_table("server", &["listen", "public_url", "client_timeout"]);
    let setup = Arc::new(Config {
        settings,
        endpoints: names.endpoints,
        operations,
        sources: names.sources,
        flows,
        sales,
        sales_profiles,
        reconciliations,
        one_person_team: team.read_or("one_person", false, Field::read_bool),
        time_zone: zone,
        public_url: server.optional("public_url", Field::read_url),
        alerts: root.optional("alerts", read_alerts),
        purge_after: root.read_table("retention", &["purge_after"]).read_unless_disabled(
            "purge_after",
            None,
            Field::read_duration,
        ),
        label,
    });
    let read_address = |field: &Field| {
        field.parse_or_report("expected an address and port, such as \"127.0.0.1:8470\"")
    };
    LoadedConfig {
        database: read_database(&root.read_table("database", &["url", "managed"])),
        client_timeout: server.read_or(
            "client_timeout",
            Duration::from_secs(30),
            Field::read_duration,
        ),
        listen: server.read_or("listen", ([127, 0, 0, 1], 8470).into(), read_address),
        log: Log {
            format: log.read_or("format", LogFormat::Text, Field::read_enum),
            level: log.read_or("level", LogLevel::Info, Field::read_enum),
        },
        engine: setup,
    }
}

fn read_settings(root: &Table, pools: &PerPool<Table>) -> WorkerSettings {
    let worker = root.read_table("worker", &["lease", "shutdown_grace", "poll"]);
    let read_concurrency = |pool, default| {
        pools[pool].read_or("concurrency", default, |field| field.read_integer(1..=10_000))
    };
    WorkerSettings {
        lease: worker.read_or("lease", Duration::from_secs(30), |field| {
            field.read_duration_at_least(Duration::from_millis(500))
        }),
        shutdown_grace: worker.read_or(
            "shutdown_grace",
            Duration::from_secs(20),
            Field::read_duration_or_zero,
        ),
        poll_interval: worker.read_or("poll", Duration::from_millis(200), Field::read_duration),
        concurrency: PerPool {
            live: read_concurrency(Pool::Live, 64),
            backfill: read_concurrency(Pool::Backfill, 16),
        },
    }
}

fn read_alerts(field: &Field) -> Option<AlertConfig> {
    let table = field.read_table(&["webhook", "every"]);
    let every = table.read_or("every", Duration::from_secs(60), Field::read_duration);
    let field = table.required("webhook")?;
    let webhook = auth::read_provider_secret(&field)?;
    let is_url = webhook
        .expose_secret()
        .parse::<url::Url>()
        .is_ok_and(|url| url.scheme().starts_with("http"));
    match is_url || field.reader.secrets == SecretsMode::Unused {
        true => Some(AlertConfig { webhook_url: webhook, interval: every }),
        false => field.fail("the secret is not a URL that starts with https:// or http://"),
    }
}

fn read_database(table: &Table) -> Database {
    let database = match (table.get("url"), table.get("managed")) {
        (Some(field), None) => {
            let url = match field.is_table() {
                true => auth::read_secret(&field).map(|secret| secret.expose_secret().to_owned()),
                false => field.read_text(),
            };
            let validate_url = |url: String| match url.parse::<url::Url>() {
    Ok(parsed) if ["postgres", "postgresql"].contains(&parsed.scheme()) => Some(url),
    _ => field.fail("expected a URL such as postgres://user:password@host/database"),
};
            url.and_then(validate_url).map(Database::Url)
        }
        (None, Some(directory)) => directory.read_path().map(Database::Managed),
        (Some(_), Some(directory)) => directory.fail("set `url` or `managed`, not both"),
        (None, None) => table.fail(
            "no database is configured; set `url = \"postgres://…\"`, or `managed = \"./data\"` for a \
             private PostgreSQL. There is no default, since a second, empty ledger would repeat every write",
        ),
    };
    database.unwrap_or(Database::Url(String::new()))
}
