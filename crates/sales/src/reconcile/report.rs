//! Adds the comparison of one order to the report of a run.

use sluis_core::reconcile::{FindingAmount, FindingStatus, MatchKind, Report, Total};

use super::OrderComparison;
use crate::{
    document::{Measure, Totals},
    mapping::SalesMapping,
};

pub fn add_to_report(report: &mut Report, mapping: &SalesMapping, comparison: &OrderComparison) {
    let OrderComparison { source, ledger, target, difference, remarks, .. } = comparison;
    let columns: [(_, fn(&mut Total) -> &mut _); 3] = [
        (source, |total| &mut total.source),
        (ledger, |total| &mut total.ledger),
        (target, |total| &mut total.target),
    ];
    for (totals, get_column) in columns {
        for ((currency, measure), amount) in &totals.0 {
            *get_column(report.get_total_mut(currency.clone(), &measure.format_label(mapping))) +=
                amount.to_decimal();
        }
    }
    report.counts.source_records += count_documents(source);
    report.counts.actions += count_documents(ledger);
    report.counts.target_records += count_documents(target);
    remarks.iter().flat_map(|remark| &remark.amounts).for_each(|amount| add_remark(report, amount));

    let Some(finding) = difference else {
        if !source.0.is_empty() {
            *report.match_counts.entry(MatchKind::Equal).or_default() += 1;
        }
        return;
    };
    *report.match_counts.entry(finding.match_kind).or_default() += 1;
    *report.cause_counts.entry(finding.cause).or_default() += 1;
    *report.status_counts.entry(finding.status).or_default() += 1;
    let is_unresolved = finding.status == FindingStatus::Unresolved;
    report.unbalanced_count += u64::from(is_unresolved && !finding.amounts.is_empty());
    for FindingAmount { measure, currency, amount } in &finding.amounts {
        let total = report.get_total_mut(currency.clone(), measure);
        *(if is_unresolved { &mut total.unexplained } else { &mut total.explained }) += amount;
    }
}

fn count_documents(totals: &Totals) -> u64 {
    let counts = totals.0.iter().filter(|((_, measure), _)| *measure == Measure::Count);
    counts.filter_map(|(_, count)| bigdecimal::ToPrimitive::to_u64(&count.to_decimal())).sum()
}

fn add_remark(report: &mut Report, remark: &FindingAmount) {
    let is_same =
        |sum: &&mut FindingAmount| sum.measure == remark.measure && sum.currency == remark.currency;
    match report.informational_totals.iter_mut().find(is_same) {
        Some(sum) => sum.amount += &remark.amount,
        None => report.informational_totals.push(remark.clone()),
    }
}
