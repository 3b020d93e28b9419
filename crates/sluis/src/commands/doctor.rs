//! `sluis doctor`.

use std::{collections::BTreeSet, ops::ControlFlow, time::Duration};

use sluis_config::{LoadedConfig, sales::SalesConfig};
use sluis_core::value::time::Window;
use sluis_engine::{
    admin::Admin,
    client::metered_reader::ReadError,
    sales::{InspectedOrder, SalesInspector},
};
use sluis_sales::{setup::preview::OrderPreview, state::Cause};
use sluis_store::{Store, db::health::DatabaseHealth};

use crate::{
    database::Ledger,
    error::{CliError, CliResult},
    output,
    session::CliSession,
};

/// The number of orders that are read for each `[sales]` table.
const SAMPLE_SIZE: u32 = 10;
const OK: &str = "ok";
const NOTE: &str = "note";
const ERROR: &str = "PROBLEM";

/// A severity, a subject and a message.
type Finding = [String; 3];

pub async fn run(config: &LoadedConfig) -> CliResult {
    let session = CliSession::for_system_user(Ledger::connect(config).await?, config);
    let store = session.as_admin().store;
    let mut findings = check_database(&store.get_health().await?, config);
    let schema_result =
        async { store.reject_transaction_pooler().await.and(store.check_schema().await) }.await;
    match schema_result {
        Ok(()) => findings.extend(check_credentials(session.as_admin(), config).await?),
        Err(error) => findings.push([ERROR, "ledger", &error.to_string()].map(String::from)),
    }
    output::print_table(&findings);
    match findings.iter().filter(|[severity, ..]| severity == ERROR).count() {
        0 => Ok(()),
        count => Err(CliError::failed(format!("{count} problem(s)"))),
    }
}

fn check_database(health: &DatabaseHealth, config: &LoadedConfig) -> Vec<Finding> {
    let is_old = health
        .version
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .and_then(|major| major.parse().ok())
        < Some(15);
    let mut findings = vec![
        [if is_old { ERROR } else { OK }, "database", &format!("PostgreSQL {}", health.version)]
            .map(String::from),
    ];
    let mut add_findings =
        |subject: &str, success_message: &str, conditions: &[(bool, &str, &str)]| {
            let matches: Vec<_> = conditions
                .iter()
                .filter(|(is_present, ..)| *is_present)
                .map(|(_, severity, message)| [*severity, subject, message].map(String::from))
                .collect();
            findings.extend(if matches.is_empty() {
                vec![[OK, subject, success_message].map(String::from)]
            } else {
                matches
            });
        };
    add_findings(
        "durability",
        "fsync, full_page_writes and autovacuum are on",
        &[
            (
                !health.disabled_settings.is_empty(),
                ERROR,
                &format!("switch on {}", health.disabled_settings.join(" and ")),
            ),
            (health.is_read_only, ERROR, "the database is read-only"),
            (
                health.has_lagging_standby,
                NOTE,
                "a standby is not synchronous, so a failover can lose commits",
            ),
            (
                !health.can_detect_failover,
                NOTE,
                "this role may not call pg_control_system(), so a failover is not noticed",
            ),
        ],
    );
    add_findings(
        "rights",
        "this role has what it needs, and is no superuser",
        &[
            (
                !health.missing_privileges.is_empty(),
                ERROR,
                &format!("this role has no right to {}", health.missing_privileges.join(", ")),
            ),
            (health.is_superuser, NOTE, "this role is a superuser, which sluis does not need"),
            (
                health.is_unencrypted,
                NOTE,
                "the connection is not encrypted; add ?sslmode=verify-full to the URL",
            ),
        ],
    );
    let (local_label, replicas) = (&config.engine.label, &health.replicas);
    let other_labels: Vec<_> =
        replicas.iter().filter(|label| *label != local_label).map(String::as_str).collect();
    add_findings(
        "replicas",
        &format!("{} running, with this version and configuration", replicas.len()),
        &[
            (replicas.is_empty(), NOTE, "no daemon is running"),
            (
                !other_labels.is_empty(),
                ERROR,
                &format!(
                    "{} differ from this version and configuration ({local_label}): {}; send SIGHUP to reload a daemon",
                    other_labels.len(),
                    other_labels.join(", ")
                ),
            ),
        ],
    );
    findings
}

async fn check_credentials(admin: Admin<'_>, config: &LoadedConfig) -> CliResult<Vec<Finding>> {
    // A copy would use up the original's single-use tokens.
    if admin.store.has_moved().await? {
        return Ok(vec![
            [ERROR, "ledger", "it is not where it was; see `sluis adopt --help`"].map(String::from),
        ]);
    }
    let mut findings = Vec::new();
    for endpoint in config.engine.iter_outbound_endpoints() {
        let (severity, message) = match admin.send_probe(endpoint).await? {
            Ok(true) => (OK, "a read with its credentials succeeds".into()),
            Ok(false) => {
                (NOTE, "give it a `probe` that needs its credentials, to have those tested".into())
            }
            Err(ReadError::Store(error)) => return Err(error.into()),
            Err(error @ ReadError::RetryAfter(..)) => (NOTE, error.to_string()),
            Err(error) => (ERROR, error.to_string()),
        };
        findings.push([severity.into(), format!("endpoint {}", endpoint.name), message]);
    }
    // Each of these reads would repeat the error of a failed probe.
    let is_reachable = |name: &str| {
        !findings.iter().any(|[severity, subject, _]| {
            severity == ERROR && *subject == format!("endpoint {name}")
        })
    };
    let tables: Vec<_> = config
        .engine
        .sales
        .iter()
        .filter(|sales| {
            is_reachable(sales.get_books_endpoint())
                && is_reachable(sales.shop.orders.get_endpoint_name())
        })
        .collect();
    for sales in tables {
        findings.extend(check_sales(admin.store, config, sales).await?);
    }
    Ok(findings)
}

async fn check_sales(
    store: &Store,
    config: &LoadedConfig,
    sales: &SalesConfig,
) -> CliResult<Vec<Finding>> {
    let (inspector, mapping, now) = (
        SalesInspector::new(store, &config.engine).await?,
        &sales.mapping,
        store.get_current_time().await?,
    );
    let mapping_errors = inspector.read_accounting_catalog(&sales.books).await;
    let mapping_errors = mapping_errors.map(|catalog| {
        catalog.find_mapping_errors(mapping).iter().map(ToString::to_string).collect()
    });
    let shop_endpoint = sales.shop.orders.get_endpoint_name();
    let scope_errors = (inspector.list_missing_scopes(&sales.shop).await).map(|scopes| {
        scopes
            .iter()
            .map(|scope| format!("the credentials of {shop_endpoint} lack the scope {scope}"))
            .collect()
    });
    let (mut order_count, mut invalid_orders, mut unmapped_notes) =
        (0, Vec::new(), BTreeSet::new());
    let add_order = |InspectedOrder { business_key, result }: InspectedOrder<OrderPreview>| {
        match result {
            Ok(order) => unmapped_notes.extend(
                order
                    .problem
                    .filter(|error| error.cause == Cause::UnmappedValue)
                    .map(|error| error.note),
            ),
            Err(error) => invalid_orders.push(format!("{business_key}: {error}")),
        }
        order_count += 1;
        if order_count < SAMPLE_SIZE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let last_month = Window { from: now.saturating_sub(Duration::from_hours(30 * 24)), to: now };
    let order_errors =
        inspector.preview_orders(sales, last_month, add_order).await.map(|()| invalid_orders);
    let order_message = &*format!("{order_count} order(s) of the last 30 days were read");

    let mut findings = Vec::new();
    for (errors, success_message) in [
        (mapping_errors, "each mapped id exists, and each tax rate has its percentage"),
        (scope_errors, "the shop's credentials have each required scope"),
        (order_errors, order_message),
    ] {
        let errors: Vec<String> = match errors {
            Err(ReadError::Store(error)) => return Err(error.into()),
            result => result.unwrap_or_else(|error| vec![error.to_string()]),
        };
        let subject = format!("sales {}", mapping.name);
        if errors.is_empty() {
            findings.push([OK.into(), subject.clone(), success_message.into()]);
        }
        findings.extend(errors.into_iter().map(|error| [ERROR.into(), subject.clone(), error]));
    }
    findings.extend(
        unmapped_notes
            .into_iter()
            .map(|note| [NOTE.into(), format!("sales {}", mapping.name), note]),
    );
    Ok(findings)
}
