//! `sluis check`: validates the configuration and prints its effective behaviour.

use sluis_core::{
    contract::{Endpoint, IfAbsent, Operation, release::Releaser, source::Source},
    value::{pool::Pool, time::format_duration},
};

use sluis_config::{LoadedConfig, sales::SalesConfig};
use sluis_sales::mapping::Delivery;

use crate::{error::CliResult, output};

pub fn run(config: &LoadedConfig) -> CliResult {
    for endpoint in &config.engine.endpoints {
        print_line!("{} at {}", endpoint.name, endpoint.build_url(""));
        let mut rows = vec![["budgets".into(), format_budgets(endpoint)]];
        rows.extend(
            Pool::ALL.map(|pool| {
                [format!("{pool} retry horizon"), describe_retry_horizon(endpoint, pool)]
            }),
        );
        let operations = config
            .engine
            .operations
            .iter()
            .filter(|operation| operation.endpoint.name == endpoint.name);
        rows.extend(operations.map(|operation| {
            [
                operation.name.clone(),
                describe_release(operation) + &describe_unknown_outcome(operation, config),
            ]
        }));
        output::print_table(&rows);
        print_line!();
    }
    for flow in &config.engine.flows {
        print_line!("flow {}", flow.name);
        let mut rows: Vec<_> = flow
            .sources
            .iter()
            .map(|source| [source.name.clone(), describe_ingestion(source)])
            .collect();
        rows.push([
            "steps".into(),
            flow.steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>().join(", "),
        ]);
        output::print_table(&rows);
        print_line!();
    }
    for sales in &config.engine.sales {
        print_sales(sales, config);
    }
    print_line!("The configuration is valid.");
    Ok(())
}

fn print_sales(sales: &SalesConfig, config: &LoadedConfig) {
    let mapping = &sales.mapping;
    let source = &sales.shop.orders.source;
    let interval =
        config.engine.get_reconciliation(&mapping.name).ok().and_then(|rules| rules.interval);
    let delivery = if mapping.delivery == Delivery::Email {
        "sent by e-mail"
    } else {
        "finalised without e-mail"
    };
    print_line!("sales {}", mapping.name);
    output::print_table(&[
        [source.name.clone(), describe_ingestion(source)],
        [
            "start".into(),
            format!(
                "{} ({})",
                mapping.time_zone.format_local_time(mapping.start),
                mapping.time_zone
            ),
        ],
        [
            "documents".into(),
            format!("are created in {}, and {delivery}", sales.get_books_endpoint()),
        ],
        [
            "mapping".into(),
            format!(
                "{} tax rate(s), {} account(s), {} gateway(s); `sluis doctor` checks their ids",
                mapping.tax_rates.len(),
                mapping.list_revenue_accounts().count(),
                mapping.gateways.0.len()
            ),
        ],
        [
            "reconciliation".into(),
            interval.map_or("runs only by command".into(), |interval| {
                format!("runs every {}", format_duration(interval))
            }),
        ],
    ]);
    print_line!();
}

fn describe_ingestion(source: &Source) -> String {
    let webhook = source
        .webhook
        .as_ref()
        .map(|_| format!("accepts webhooks at /v1/webhooks/{}", source.name.replace(':', "/")));
    let sweep = source
        .listing
        .as_ref()
        .and_then(|listing| listing.sweep_interval)
        .map(|interval| format!("is swept every {}", format_duration(interval)));
    format!(
        "{}, and {}",
        webhook.unwrap_or("accepts no webhooks, because `webhook.secret` is not set".into()),
        sweep.unwrap_or("is not swept".into())
    )
}

fn describe_release(operation: &Operation) -> String {
    let threshold_text = operation
        .release
        .person_above
        .as_ref()
        .map(|limit| format!("a user releases it above {limit}; "));
    let releaser_text = match operation.release.by {
        Releaser::Automatic => "",
        Releaser::Reconciled => "a reconciliation releases it; ",
        Releaser::Person => "a user releases it; ",
    };
    threshold_text.unwrap_or_default() + releaser_text
}

fn format_budgets(endpoint: &Endpoint) -> String {
    let budgets: Vec<_> =
        endpoint.budgets.iter().map(|budget| format!("{} ({budget})", budget.name)).collect();
    if budgets.is_empty() { "unlimited".into() } else { budgets.join(", ") }
}

fn describe_retry_horizon(endpoint: &Endpoint, pool: Pool) -> String {
    let retry = endpoint.retry[pool];
    let max_total_backoff = retry.compute_max_total_backoff();
    let max_attempts = retry.max_attempts;
    let max_age = format_duration(retry.max_age);
    match max_total_backoff < retry.max_age {
        true => format!(
            "{max_attempts} attempts wait at most {} in all, {} on average; they end before max_age ({max_age})",
            format_duration(max_total_backoff),
            format_duration(max_total_backoff / 2)
        ),
        false => format!("{max_age} (max_age), or {max_attempts} attempts if those come first"),
    }
}

fn describe_unknown_outcome(operation: &Operation, config: &LoadedConfig) -> String {
    let mut steps = Vec::new();
    if !operation.lookups.is_empty() {
        steps.push(format!("is looked up for {}", format_duration(operation.settle)));
    }
    if let Some(idempotency) = &operation.idempotency {
        let max_send_duration = config.engine.settings.lease + operation.endpoint.timeout;
        steps.push(match idempotency.window.checked_sub(max_send_duration) {
            Some(resend_window) => {
                format!("is sent again with its key for up to {}", format_duration(resend_window))
            }
            None => "cannot use its key, whose window is shorter than lease and timeout".into(),
        });
    }
    steps.push(match operation.if_absent {
        IfAbsent::Resend => "is sent again if absent".into(),
        IfAbsent::Review => format!("goes to {}", operation.owner),
    });
    format!("an unknown outcome {}", steps.join(", then "))
}
