//! `sluis sales preview`. Each order is printed as it is read, so memory does not grow with the period.

use std::{
    io::{self, Write, stdout},
    ops::ControlFlow,
    path::Path,
};

use clap::Args;
use sluis_core::value::{decimal, time::Window};
use sluis_engine::{
    sales::{InspectedOrder, SalesInspector, ShopOrderError},
    spreadsheet::{Cell, Spreadsheet},
};
use sluis_sales::{
    amount::Amount,
    document::{Measure, Totals},
    mapping::SalesMapping,
    setup::preview::OrderPreview,
};
use sluis_server::wire::{self, PreviewReviewItem, PreviewSummary, PreviewTotal};

use crate::{
    arguments::Period,
    database::Ledger,
    error::{CliError, CliResult},
    output::{self, escape_control_characters},
};
use sluis_config::{LoadedConfig, SecretsMode};

const CSV_COLUMNS: &[&str] = &[
    "type",
    "order",
    "reference",
    "date",
    "contact",
    "description",
    "tax_rate",
    "account",
    "currency",
    "amount",
    "note",
];
/// The cause of an order whose record is not valid, as `sluis review` would name it.
const INVALID_ORDER: &str = "stuck_record";

#[derive(Args)]
pub struct PreviewArgs {
    /// The [sales] table, if the configuration has several
    name: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Print one JSON object, with each document's lines and payments
    #[arg(long)]
    json: bool,
    /// Print a row for each line, payment and total, for Excel with Dutch settings
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

enum Output {
    Text,
    Json { has_orders: bool },
    Csv(Box<Spreadsheet<io::Stdout>>),
}

pub async fn run(file: &Path, PreviewArgs { name, period, json, csv }: PreviewArgs) -> CliResult {
    let loaded = LoadedConfig::load(file, SecretsMode::Required)?;
    let config = &loaded.engine;
    let sales = match (name, config.sales.as_slice()) {
        (Some(name), _) => config.get_sales(&name).map_err(CliError::usage)?,
        (None, [sales]) => sales,
        (None, []) => {
            return Err(CliError::usage(
                "the configuration has no [sales] table; `sluis sales init` adds one",
            ));
        }
        (None, all) => {
            return Err(CliError::usage(format!(
                "name a [sales] table; the configuration has {}",
                all.len()
            )));
        }
    };
    let (ledger, mapping) = (Ledger::connect_and_migrate(&loaded).await?, &sales.mapping);
    let zone = period.time_zone.as_ref().unwrap_or(&config.time_zone);
    let window = zone
        .parse_window(period.as_month_from_to(), ledger.store.get_current_time().await?)
        .map_err(CliError::usage)?;
    let inspector = SalesInspector::new(&ledger.store, config).await?;

    let mapping_errors =
        inspector.read_accounting_catalog(&sales.books).await?.find_mapping_errors(mapping);
    if !mapping_errors.is_empty() {
        let lines: Vec<_> = mapping_errors.iter().map(ToString::to_string).collect();
        return Err(CliError::failed(format!(
            "correct [sales.{}] first:\n  {}",
            mapping.name,
            lines.join("\n  ")
        )));
    }

    let mut output = match (json, csv) {
        (true, _) => Output::Json { has_orders: false },
        (_, true) => Output::Csv(Spreadsheet::new(stdout(), CSV_COLUMNS)?.into()),
        _ => Output::Text,
    };
    let (mut summary, mut totals, mut write_result) =
        (PreviewSummary::default(), Totals::default(), Ok(()));
    let add_order = |InspectedOrder { business_key, result }: InspectedOrder<OrderPreview>| {
        summary.order_count += 1;
        summary.needs_review.extend(create_review_row(business_key, &result));
        if let Ok(order) = result {
            write_result = output.write_order(&order);
            totals.merge(order.totals);
        }
        if write_result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    inspector.preview_orders(sales, window, add_order).await?;
    summary.totals = list_total_rows(totals, mapping);
    match write_result.and_then(|()| output.write_summary(&summary)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        result => result?,
    }
    print_footer(&summary, window, mapping);
    Ok(())
}

fn format_amount(amount: Amount, currency: &str) -> String {
    decimal::format_amount(&amount.to_decimal(), currency)
}

fn create_review_row(
    business_key: String,
    result: &Result<OrderPreview, ShopOrderError>,
) -> Option<PreviewReviewItem> {
    Some(match result {
        Ok(OrderPreview { number, currency, problem, .. }) => {
            let problem = problem.as_ref()?;
            PreviewReviewItem {
                order: number.clone(),
                cause: problem.cause.to_string(),
                currency: currency.clone(),
                amount: Some(format_amount(problem.amount, currency)),
                note: problem.note.clone(),
            }
        }
        Err(error) => PreviewReviewItem {
            order: business_key,
            cause: INVALID_ORDER.into(),
            currency: String::new(),
            amount: None,
            note: error.to_string(),
        },
    })
}

fn list_total_rows(totals: Totals, mapping: &SalesMapping) -> Vec<PreviewTotal> {
    let create_row = |((currency, measure), amount): ((String, Measure), Amount)| PreviewTotal {
        amount: format_amount(amount, if measure == Measure::Count { "" } else { &currency }),
        measure: measure.format_label(mapping),
        currency,
    };
    totals.0.into_iter().map(create_row).collect()
}

fn print_footer(summary: &PreviewSummary, window: Window, mapping: &SalesMapping) {
    let (order_count, review_count) = (summary.order_count, summary.needs_review.len());
    eprintln!(
        "\nRead {order_count} order(s), of which {review_count} would need review. Nothing was written."
    );
    if window.from < mapping.start {
        eprintln!(
            "Orders from before `start` ({}) are shown, but sluis does not book them.",
            mapping.time_zone.format_local_time(mapping.start)
        );
    }
}

impl Output {
    fn write_order(&mut self, order: &OrderPreview) -> io::Result<()> {
        match self {
            Self::Text => order.documents.iter().try_for_each(|document| {
                let total = format!(
                    "{} {}",
                    order.currency,
                    format_amount(document.total, &order.currency)
                );
                let (number, kind, reference) =
                    (&order.number, document.kind.to_string(), &document.reference);
                let line = format!(
                    "{number:8}  {}  {kind:7}  {reference:20}  {total:>14}  {}",
                    document.date, order.contact
                );
                writeln!(stdout(), "{}", escape_control_characters(&line))
            }),
            Self::Json { has_orders } => {
                let prefix =
                    if std::mem::replace(has_orders, true) { "," } else { "{\"orders\":[" };
                write!(
                    stdout(),
                    "{prefix}\n{}",
                    serde_json::to_string(&wire::OrderPreview::from(order))?
                )
            }
            Self::Csv(spreadsheet) => write_csv_order(spreadsheet, order),
        }
    }

    fn write_summary(&mut self, summary: &PreviewSummary) -> io::Result<()> {
        let PreviewSummary { totals, needs_review, .. } = summary;
        match self {
            Self::Text => {
                let width = totals.iter().map(|total| total.amount.len()).max().unwrap_or(0);
                let totals = totals.iter().map(|total| {
                    [
                        total.measure.clone(),
                        total.currency.clone(),
                        format!("{:>width$}", total.amount),
                    ]
                });
                output::print_section("Totals", totals);
                let format_row = |row: &PreviewReviewItem| {
                    let amount =
                        format!("{} {}", row.currency, row.amount.as_deref().unwrap_or_default());
                    [row.order.clone(), row.cause.clone(), amount, row.note.clone()]
                };
                output::print_section(
                    "Orders that would need review",
                    needs_review.iter().map(format_row),
                );
                Ok(())
            }
            Self::Json { has_orders } => {
                let prefix = if *has_orders { "" } else { "{\"orders\":[" };
                writeln!(
                    stdout(),
                    "{prefix}\n],{}",
                    serde_json::to_string(summary)?.trim_start_matches('{')
                )
            }
            Self::Csv(spreadsheet) => {
                for PreviewReviewItem { order, cause, currency, amount, note } in needs_review {
                    spreadsheet.write_row(&[
                        ("type", Cell::Text("review")),
                        ("order", Cell::Text(order)),
                        ("description", Cell::Text(cause)),
                        ("currency", Cell::Text(currency)),
                        ("amount", Cell::Number(amount.as_deref().unwrap_or_default())),
                        ("note", Cell::Text(note)),
                    ])?;
                }
                for PreviewTotal { measure, currency, amount } in totals {
                    spreadsheet.write_row(&[
                        ("type", Cell::Text("total")),
                        ("description", Cell::Text(measure)),
                        ("currency", Cell::Text(currency)),
                        ("amount", Cell::Number(amount)),
                    ])?;
                }
                spreadsheet.flush()
            }
        }
    }
}

fn write_csv_order(
    spreadsheet: &mut Spreadsheet<io::Stdout>,
    order: &OrderPreview,
) -> io::Result<()> {
    for document in &order.documents {
        let mut write_row = |date: String, amount: Amount, cells: &[(&str, Cell)]| {
            let amount = format_amount(amount, &order.currency);
            let common_cells = [
                ("order", Cell::Text(&order.number)),
                ("reference", Cell::Text(&document.reference)),
                ("date", Cell::Date(&date)),
                ("contact", Cell::Text(&order.contact)),
                ("currency", Cell::Text(&order.currency)),
                ("amount", Cell::Number(&amount)),
            ];
            spreadsheet.write_row(&[cells, &common_cells].concat())
        };
        for line in &document.lines {
            let cells = [
                ("type", Cell::Text(document.kind.into())),
                ("description", Cell::Text(&line.description)),
                ("tax_rate", Cell::Text(line.tax_rate_id.as_deref().unwrap_or_default())),
                ("account", Cell::Text(line.account_id.as_deref().unwrap_or_default())),
            ];
            write_row(document.date.to_string(), line.gross, &cells)?;
        }
        for payment in &document.payments {
            let cells = [
                ("type", Cell::Text("payment")),
                ("description", Cell::Text(&payment.gateway)),
                ("account", Cell::Text(payment.account_id.as_deref().unwrap_or_default())),
                ("note", Cell::Text(&payment.reference)),
            ];
            write_row(payment.date.to_string(), payment.amount, &cells)?;
        }
    }
    Ok(())
}
