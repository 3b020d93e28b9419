//! `sluis sales init`.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    ops::ControlFlow,
    path::Path,
    sync::Arc,
    time::Duration,
};

use clap::Args;
use sluis_config::{LoadedConfig, SecretsMode, sales::ShopProfile};
use sluis_core::value::{
    suggestion,
    time::{Timestamp, Window},
};
use sluis_engine::sales::{InspectedOrder, SalesInspector};
use sluis_sales::{
    mapping::SalesMapping,
    order::Order,
    setup::suggestion::{SuggestionTarget, UNMATCHED, Usage, suggest_tables},
};

use crate::{
    arguments::ArgumentError,
    database::Ledger,
    error::{CliError, CliResult},
    output::escape_control_characters,
};

/// The ages in days between which orders are sampled, newest first. A shop may hide older ones.
const SAMPLE_AGES: [u64; 4] = [0, 1, 7, 59];

#[derive(Args)]
pub struct InitArgs {
    /// The name of the table. Each document's reference starts with it
    #[arg(default_value = "webshop", value_parser = parse_name)]
    name: String,
    /// The shop's endpoint, if the configuration has several
    #[arg(long, value_name = "ENDPOINT")]
    orders: Option<String>,
    /// The accounting system's endpoint, if the configuration has several
    #[arg(long, value_name = "ENDPOINT")]
    books: Option<String>,
    /// Book the orders from this date or time on; by default from tomorrow
    #[arg(long, value_name = "DATE")]
    start: Option<String>,
    /// How many recent orders are read
    #[arg(long, default_value = "250", value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    sample: u64,
    /// Print the tables, instead of appending them to the configuration
    #[arg(long)]
    print: bool,
}

pub async fn run(file: &Path, arguments: InitArgs) -> CliResult {
    let InitArgs { name, print, .. } = &arguments;
    let (loaded, table_names) = LoadedConfig::load_without_sales(file, SecretsMode::Required)?;
    let (config, file_name) = (&loaded.engine, file.display());
    let shop =
        select_endpoint("--orders", &arguments.orders, &config.sales_profiles.shops, |shop| {
            shop.orders.get_endpoint_name()
        })?;
    let books =
        select_endpoint("--books", &arguments.books, &config.sales_profiles.books, |books| {
            books.documents.get_endpoint_name()
        })?;
    if table_names.contains(name) && !print {
        return Err(CliError::usage(format!(
            "{file_name} has [sales.{name}] already; add --print to see what would be written"
        )));
    }

    let ledger = Ledger::connect_and_migrate(&loaded).await?;
    let (inspector, now) =
        (SalesInspector::new(&ledger.store, config).await?, ledger.store.get_current_time().await?);
    let today = config.time_zone.get_date(now);
    let start = match &arguments.start {
        Some(text) => config.time_zone.parse_timestamp(text).map_err(CliError::usage)?,
        None => config.time_zone.get_days_window(today, today).to,
    };
    let catalog = inspector.read_accounting_catalog(books).await?;
    let country = inspector.read_administration(books).await?.country;
    let mapping =
        &SalesMapping { start, ..SalesMapping::new(name, &country, config.time_zone.clone()) };
    let usage = sample_orders(&inspector, shop, mapping, now, arguments.sample).await?;
    let target = SuggestionTarget {
        mapping,
        orders_endpoint: shop.orders.get_endpoint_name(),
        books_endpoint: books.documents.get_endpoint_name(),
    };
    let suggestion = suggest_tables(&target, &usage, &catalog);

    eprintln!(
        "Read {} tax rate(s), {} ledger account(s) and {} recent order(s).",
        catalog.tax_rates.len(),
        catalog.accounts.len(),
        usage.order_count
    );
    if *print {
        print_line!("{}", suggestion.toml.trim_end());
    } else {
        let line_ending = if fs::read_to_string(file)?.contains("\r\n") { "\r\n" } else { "\n" };
        let tables = format!("\n{}", suggestion.toml).replace('\n', line_ending);
        OpenOptions::new().append(true).open(file)?.write_all(tables.as_bytes())?;
        eprintln!(
            "Added [sales.{name}] to {file_name}. It books the orders from {} on.",
            config.time_zone.format_local_time(start)
        );
    }
    if suggestion.unmatched_count > 0 {
        eprintln!("Complete the {} line(s) marked {UNMATCHED}.", suggestion.unmatched_count);
    }
    eprintln!(
        "Ids are matched by name, so check each one. Then run `sluis doctor` and `sluis sales preview --from DATE`."
    );
    Ok(())
}

fn parse_name(text: &str) -> Result<String, ArgumentError> {
    let is_valid = (1..=100).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_valid.then(|| text.into()).ok_or(ArgumentError::InvalidName)
}

/// Returns the profile of the endpoint that `option` names, or else the only one.
fn select_endpoint<'a, T>(
    option: &str,
    name: &Option<String>,
    profiles: &'a [Arc<T>],
    get_name: fn(&T) -> &str,
) -> CliResult<&'a T> {
    let names = || profiles.iter().map(|profile| get_name(profile));
    let error = match (name, profiles) {
        (None, [profile]) => return Ok(profile),
        (_, []) => "the configuration needs an endpoint with the profile \"shopify\" and one with \"moneybird\"; see docs/sales.md".into(),
        (None, _) => format!("give {option} with one of {}", names().collect::<Vec<_>>().join(", ")),
        (Some(name), _) => match profiles.iter().find(|profile| get_name(profile) == name) {
            Some(profile) => return Ok(profile),
            None => suggestion::format_unknown_name(&format!("endpoint for {option}"), name, names()),
        },
    };
    Err(CliError::usage(error))
}

async fn sample_orders(
    inspector: &SalesInspector<'_>,
    shop: &ShopProfile,
    mapping: &SalesMapping,
    now: Timestamp,
    max_order_count: u64,
) -> CliResult<Usage> {
    let mut usage = Usage::default();
    for [to, from] in SAMPLE_AGES
        .map(|days| now.saturating_sub(Duration::from_hours(days * 24)))
        .array_windows()
        .copied()
    {
        if usage.order_count >= max_order_count {
            break;
        }
        let add_order = async |InspectedOrder { business_key, result }: InspectedOrder<Order>| {
            match result {
                Ok(order) => usage.add_order(&order, mapping),
                Err(error) => eprintln!(
                    "{}",
                    escape_control_characters(&format!("Skipped {business_key}: {error}"))
                ),
            }
            Ok(if usage.order_count < max_order_count {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        };
        inspector.visit_orders(shop, Window { from, to }, add_order).await?;
    }
    Ok(usage)
}
