//! Exports a run with its findings, for JSON output and as CSV for Excel with Dutch settings.

use sluis_core::{
    reconcile::{Finding, FindingStatus, Report},
    value::{comparison::Comparison, decimal},
};
use sluis_store::{Result, Store, reconcile::runs::ReconciliationRun};

use crate::spreadsheet::{Cell, Spreadsheet};

const COLUMNS: &[&str] = &[
    "type",
    "key",
    "found",
    "cause",
    "standing",
    "currency",
    "field",
    "source",
    "ledger",
    "target",
    "explained",
    "unexplained",
    "target_ids",
    "note",
    "accepted",
];

pub struct RunDetail {
    pub run: ReconciliationRun,
    pub findings: Vec<Finding>,
}

impl RunDetail {
    pub async fn load(store: &Store, run: ReconciliationRun) -> Result<Self> {
        let mut findings = Vec::new();
        stream_findings(store, run.id, |page| findings.extend(page)).await?;
        Ok(Self { run, findings })
    }
}

/// Passes the findings of `run_id` to `handle_page` in pages of 1,000, the unresolved ones first.
async fn stream_findings(
    store: &Store,
    run_id: i64,
    mut handle_page: impl FnMut(Vec<Finding>),
) -> Result<()> {
    for is_unresolved in [true, false] {
        let mut cursor = String::new();
        while let findings = store.list_findings(run_id, is_unresolved, &cursor, 1000).await?
            && let Some(last) = findings.last()
        {
            cursor = last.key.clone();
            handle_page(findings);
        }
    }
    Ok(())
}

/// Returns CSV with one row for the run, for its counts, for each total, and for each differing
/// value and amount of a finding.
pub async fn export_csv(store: &Store, run: &ReconciliationRun) -> Result<Vec<u8>> {
    const INFALLIBLE: &str = "a write to memory cannot fail";
    let mut bytes = Vec::new();
    let mut spreadsheet = Spreadsheet::new(&mut bytes, COLUMNS).expect(INFALLIBLE);
    let mut write_row = |cells: &[(&str, Cell)]| spreadsheet.write_row(cells).expect(INFALLIBLE);
    write_summary(run, &mut write_row);
    stream_findings(store, run.id, |findings| {
        findings.iter().for_each(|finding| write_finding(run, finding, &mut write_row))
    })
    .await?;
    drop(spreadsheet);
    Ok(bytes)
}

fn write_summary(run: &ReconciliationRun, write_row: &mut impl FnMut(&[(&str, Cell)])) {
    let zone = run.get_zone();
    let window = format!(
        "from {} up to {} ({zone})",
        zone.format_local_time(run.since),
        zone.format_local_time(run.until)
    );
    write_row(&[
        ("type", Cell::Text("run")),
        ("key", Cell::Text(&run.name)),
        ("standing", Cell::Text(run.state.into())),
        ("note", Cell::Text(&format!("{}, {window}", super::describe_run_status(run)))),
    ]);
    let Some(Report { counts, totals, .. }) = &run.report else { return };
    write_row(&[
        ("type", Cell::Text("count")),
        ("source", Cell::Number(&counts.source_records.to_string())),
        ("ledger", Cell::Number(&counts.actions.to_string())),
        ("target", Cell::Number(&counts.target_records.to_string())),
        ("note", Cell::Text(&format!("rejections: {}", counts.rejections))),
    ]);
    for total in totals {
        let amounts = total.format_amounts();
        let columns = ["source", "ledger", "target", "explained", "unexplained"];
        let amounts = columns.into_iter().zip(amounts.iter().map(|amount| Cell::Number(amount)));
        let labels = [
            ("type", Cell::Text("total")),
            ("currency", Cell::Text(&total.currency)),
            ("field", Cell::Text(&total.measure)),
        ];
        write_row(&labels.into_iter().chain(amounts).collect::<Vec<_>>());
    }
}

fn write_finding(
    run: &ReconciliationRun,
    finding: &Finding,
    write_row: &mut impl FnMut(&[(&str, Cell)]),
) {
    let is_total = |field: &str| {
        run.report.iter().flat_map(|report| &report.totals).any(|total| total.measure == field)
    };
    let currency = finding.values.iter().find(|value| value.field == "currency");
    let currency = currency.and_then(|value| value.expected.as_deref().or(value.actual.as_deref()));
    let target_ids = finding.target_ids.join(" ");
    let labels = [
        ("type", Cell::Text(if finding.is_informational() { "remark" } else { "finding" })),
        ("key", Cell::Text(&finding.key)),
        ("found", Cell::Text(finding.match_kind.into())),
        ("cause", Cell::Text(finding.cause.into())),
        ("standing", Cell::Text(finding.status.into())),
        ("currency", Cell::Text(currency.unwrap_or_default())),
        ("target_ids", Cell::Text(&target_ids)),
        ("note", Cell::Text(&finding.note)),
        ("accepted", Cell::Text(finding.acceptance.as_deref().unwrap_or_default())),
    ];
    let differing_values: Vec<_> = finding.values.iter().filter(|value| !value.is_match).collect();
    for Comparison { field, expected, actual, .. } in &differing_values {
        let [source, target] =
            [expected, actual].map(|value| match value.as_deref().unwrap_or_default() {
                amount if is_total(field) && decimal::parse(amount).is_some() => {
                    Cell::Number(amount)
                }
                other => Cell::Text(other),
            });
        write_row(
            &[&[("field", Cell::Text(field)), ("source", source), ("target", target)], &labels[..]]
                .concat(),
        );
    }
    for amount in &finding.amounts {
        let column =
            if finding.status == FindingStatus::Unresolved { "unexplained" } else { "explained" };
        let digits = amount.format_digits();
        let cells = [
            ("currency", Cell::Text(&amount.currency)),
            ("field", Cell::Text(&amount.measure)),
            (column, Cell::Number(&digits)),
        ];
        write_row(&[&cells, &labels[..]].concat());
    }
    if differing_values.is_empty() && finding.amounts.is_empty() {
        write_row(&labels);
    }
}
