//! `sluis dry-run`.

use std::{path::PathBuf, time::SystemTime};

use clap::Args;
use serde_json::{Map, Value};
use sluis_core::{
    action::{Action, offer::Offer, render::RenderContext},
    contract::{Operation, Route},
    http::{credentials::MASK, request::Request},
    template::RenderError,
    value::{decimal, time::Timestamp},
};
use sluis_server::wire;

use crate::{
    error::{CliError, CliResult},
    import::{CsvOptions, OfferReader},
    output::{self, escape_control_characters},
};
use sluis_config::LoadedConfig;

#[derive(Args)]
pub struct DryRunArgs {
    /// ENDPOINT:NAME, or a flow
    pub operation: String,
    /// A payload, as JSON
    #[arg(long, required_unless_present = "file")]
    pub payload: Option<String>,
    /// The business key for --payload
    #[arg(long, default_value = "example-1")]
    pub key: String,
    /// The source version for --payload
    #[arg(long)]
    pub source_version: Option<String>,
    /// The results of the operation's reads, as a JSON object keyed by read name
    #[arg(long, default_value = "{}")]
    pub reads: String,
    /// A file in a format that `enqueue` accepts; - for standard input
    #[arg(long, conflicts_with_all = ["payload", "key", "source_version"])]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub csv_options: CsvOptions,
}

pub fn run(config: &LoadedConfig, arguments: DryRunArgs) -> CliResult {
    if config.engine.is_flow_name(&arguments.operation) {
        return print_flow_plans(config, arguments);
    }
    let operation = config.engine.get_operation(&arguments.operation).map_err(CliError::usage)?;
    let reads = serde_json::from_str(&arguments.reads)
        .map_err(|error| CliError::usage(format!("--reads: {error}")))?;
    let build_action = |key: String, version: Option<String>, payload: &str| {
        let idempotency_key = operation.build_idempotency_key(&key, 1, version.as_deref());
        build_example_action(idempotency_key, key, version, payload)
    };
    let Some(file) = arguments.file else {
        let payload = arguments.payload.unwrap_or_default();
        return print_requests(
            operation,
            &build_action(arguments.key, arguments.source_version, &payload)?,
            &reads,
        );
    };
    let mut offers = OfferReader::open(&file, &operation.name, arguments.csv_options)?;
    while let Some((line_number, offer)) = offers.read_row()? {
        let offer = offer.map_err(|error| offers.to_line_error(line_number, &error))?;
        let key = offer.business_key.unwrap_or_default();
        print_requests(
            operation,
            &build_action(key, offer.source_version, offer.payload.get())?,
            &reads,
        )?;
    }
    Ok(())
}

/// Prints the offers and notices that the flow maps each record to.
fn print_flow_plans(
    config: &LoadedConfig,
    DryRunArgs { operation: name, payload, key, source_version, file, csv_options, .. }: DryRunArgs,
) -> CliResult {
    let flow = config.engine.get_flow(&name).map_err(CliError::usage)?;
    let print_plan = |record: &Offer| {
        let plan = flow.plan_submitted_record(record).map_err(CliError::failed)?;
        plan.skip_reason.iter().for_each(|reason| print_line!("# skipped by {reason}"));
        plan.offers
            .into_iter()
            .map(wire::Offer::from)
            .try_for_each(|offer| output::print_json(&offer))?;
        Ok(plan
            .notices
            .into_iter()
            .map(wire::Notice::from)
            .try_for_each(|notice| output::print_json(&notice))?)
    };
    let Some(file) = file else {
        let payload = serde_json::from_str(&payload.unwrap_or_default())
            .map_err(|error| CliError::usage(format!("the payload is not JSON: {error}")))?;
        return print_plan(&Offer {
            business_key: Some(key),
            source_version,
            payload,
            ..Offer::default()
        });
    };
    let mut records = OfferReader::open(&file, &name, csv_options)?;
    while let Some((line_number, record)) = records.read_row()? {
        print_plan(&record.map_err(|error| records.to_line_error(line_number, &error))?)?;
    }
    Ok(())
}

/// Builds the action that intake would store for these values.
pub fn build_example_action(
    idempotency_key: String,
    business_key: String,
    source_version: Option<String>,
    payload: &str,
) -> CliResult<Action> {
    let mut payload = serde_json::from_str(payload)
        .map_err(|error| CliError::usage(format!("the payload is not JSON: {error}")))?;
    expand_exponents(&mut payload);
    Ok(Action {
        idempotency_key,
        business_key,
        source_version,
        created_at: Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed()?,
        payload: payload.to_string(),
        ..Action::default()
    })
}

/// Rewrites numbers in scientific notation as plain decimals, as PostgreSQL's `jsonb` does.
fn expand_exponents(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(expand_exponents),
        Value::Object(fields) => fields.values_mut().for_each(expand_exponents),
        Value::Number(_) => decimal::from_json(value)
            .into_iter()
            .for_each(|number| *value = decimal::to_json(&number)),
        _ => {}
    }
}

fn print_requests(operation: &Operation, action: &Action, reads: &Map<String, Value>) -> CliResult {
    let key = escape_control_characters(&action.business_key);
    let requests = render_requests(
        operation,
        RenderContext { target_id: Some("TARGET_ID"), reads, ..RenderContext::from_action(action) },
    );
    for (purpose, route, request) in
        requests.map_err(|error| CliError::failed(format!("{key}: {error}")))?
    {
        print_line!("# {purpose} for {key}");
        print_request(route, request);
    }
    match operation.uses.iter().find(|read| !reads.contains_key(&read.name)) {
        Some(read) => Err(CliError::usage(format!(
            "the remaining requests need the result of that read: add --reads '{{\"{}\": {{…}}}}'",
            read.name
        ))),
        None => Ok(()),
    }
}

fn render_requests<'a>(
    operation: &'a Operation,
    context: RenderContext,
) -> Result<Vec<(&'static str, &'a Route, Request)>, RenderError> {
    operation.with_scope(context, |scope| {
        let route = &*operation.route;
        let mut requests = Vec::new();
        for read in &operation.uses {
            requests.extend(read.render_request(scope)?.map(|request| ("read", route, request)));
        }
        if operation.uses.iter().any(|read| !context.reads.contains_key(&read.name)) {
            return Ok(requests);
        }
        for check in &operation.checks {
            requests.extend(
                check
                    .render_request(scope)?
                    .zip(check.get_route())
                    .map(|(request, route)| ("check", &**route, request)),
            );
        }
        let write = operation.render_write(context)?.request;
        requests.push((
            "write",
            route,
            if write.is_batch_item {
                operation.render_batch_request([&write].into_iter())?
            } else {
                write
            },
        ));
        for lookup in &operation.lookups {
            requests.push(("lookup", route, lookup.render_request(scope, None)?));
        }
        if let Some(read_back) = &operation.read_back {
            requests.push(("read-back", route, read_back.render(scope)?));
        }
        Ok(requests)
    })
}

fn print_request(route: &Route, mut request: Request) {
    let mut credentials = route.endpoint.credentials.clone();
    if route.endpoint.oauth.is_some() {
        credentials.add_bearer(&MASK.into());
    }
    for (name, _) in &credentials.query {
        request.path +=
            &format!("{}{name}={MASK}", if request.path.contains('?') { '&' } else { '?' });
    }
    print_line!("{} {}", request.method, route.endpoint.build_url(&request.path));
    request.headers.iter().for_each(|(name, value)| print_line!("{name}: {value}"));
    credentials.headers.iter().for_each(|(name, _)| print_line!("{name}: {MASK}"));
    if !request.body.is_empty() {
        print_line!("\n{}", escape_control_characters(&String::from_utf8_lossy(&request.body)));
    }
    print_line!();
}
