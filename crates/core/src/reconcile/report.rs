//! The counts and totals of one reconciliation run.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Cause, Entry, Finding, FindingAmount, FindingStatus, KeyComparison, MatchKind, Reconciliation,
};
use crate::{
    action::state::State,
    value::decimal::{self, Decimal},
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub counts: Counts,
    #[serde(rename = "keys")]
    pub match_counts: BTreeMap<MatchKind, u64>,
    #[serde(rename = "causes")]
    pub cause_counts: BTreeMap<Cause, u64>,
    #[serde(rename = "standings")]
    pub status_counts: BTreeMap<FindingStatus, u64>,
    pub totals: Vec<Total>,
    /// The number of unresolved findings that change a total. Two that cancel out are both counted.
    #[serde(rename = "off_balance")]
    pub unbalanced_count: u64,
    /// For `[sales]`: the sum of the informational findings per cause. `measure` is the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "remarks")]
    pub informational_totals: Vec<FindingAmount>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub source_records: u64,
    pub actions: u64,
    pub target_records: u64,
    pub rejections: u64,
    /// The number of targets in this window whose source is in another window. They are compared
    /// there.
    #[serde(rename = "of_other_windows")]
    pub other_window_count: u64,
    /// The number of actions in the batch that were not compared because their source was not
    /// listed.
    #[serde(rename = "unseen")]
    pub unlisted_count: u64,
}

/// `target - source = explained + unexplained`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Total {
    pub currency: String,
    /// `count`, or the name of a value.
    pub measure: String,
    #[serde(with = "decimal::as_text")]
    pub source: Decimal,
    /// The sum over verified actions. Except in `[sales]`, it is set only for `count` and `amount`.
    #[serde(with = "decimal::as_text")]
    pub ledger: Decimal,
    #[serde(with = "decimal::as_text")]
    pub target: Decimal,
    #[serde(with = "decimal::as_text")]
    pub explained: Decimal,
    #[serde(with = "decimal::as_text")]
    pub unexplained: Decimal,
}

impl Total {
    /// Formats `source`, `ledger`, `target`, `explained` and `unexplained` for display.
    pub fn format_amounts(&self) -> [String; 5] {
        let unit = if self.measure == "count" { "" } else { &self.currency };
        let mut amounts =
            [&self.source, &self.ledger, &self.target, &self.explained, &self.unexplained]
                .map(|amount| decimal::format_amount(amount, unit));
        if !matches!(&*self.measure, "count" | "amount") && self.ledger == 0 {
            amounts[1].clear();
        }
        amounts
    }
}

impl Report {
    pub fn is_reconciled(&self) -> bool {
        !self.status_counts.contains_key(&FindingStatus::Unresolved)
    }

    /// Adds `comparison` to the counts and totals. `finding` is `None` if its sides are equal.
    pub fn add_comparison(
        &mut self,
        rules: &Reconciliation,
        comparison: &KeyComparison,
        finding: Option<&Finding>,
    ) {
        *self
            .match_counts
            .entry(finding.map_or(MatchKind::Equal, |finding| finding.match_kind))
            .or_default() += 1;
        if let Some(finding) = finding {
            *self.cause_counts.entry(finding.cause).or_default() += 1;
            *self.status_counts.entry(finding.status).or_default() += 1;
        }
        let sources: Vec<_> = comparison.sources.iter().filter(|source| source.in_window).collect();
        let targets: Vec<_> = match finding.map(|finding| finding.match_kind) {
            Some(MatchKind::TargetOnly) => comparison.targets.iter().collect(),
            _ => comparison.iter_counted_targets().collect(),
        };
        let state = comparison
            .ledger_entry
            .as_ref()
            .filter(|_| !sources.is_empty())
            .map(|ledger_entry| ledger_entry.state);
        self.counts.source_records += sources.len() as u64;
        self.counts.target_records += targets.len() as u64;
        self.counts.actions += u64::from(state.is_some());
        self.counts.rejections += u64::from(state == Some(State::Rejected));

        let is_unresolved =
            finding.is_some_and(|finding| finding.status == FindingStatus::Unresolved);
        let mut changes_total = false;
        for measure in rules.totals.iter().map(String::as_str).chain(["count"]) {
            let get_measure = |entry: &Entry| {
                if measure == "count" {
                    1.into()
                } else {
                    entry.get_decimal(measure).unwrap_or_default()
                }
            };
            let mut differences = BTreeMap::<String, Decimal>::new();
            for source in sources.iter().filter(|source| !source.cancelled) {
                self.get_total_mut(source.get_currency(), measure).source += get_measure(source);
                *differences.entry(source.get_currency()).or_default() -= get_measure(source);
            }
            for target in &targets {
                self.get_total_mut(target.get_currency(), measure).target += get_measure(target);
                *differences.entry(target.get_currency()).or_default() += get_measure(target);
            }
            for (currency, difference) in
                differences.into_iter().filter(|(_, difference)| *difference != 0)
            {
                let total = self.get_total_mut(currency, measure);
                *(if is_unresolved { &mut total.unexplained } else { &mut total.explained }) +=
                    difference;
                changes_total |= is_unresolved;
            }
        }
        self.unbalanced_count += u64::from(changes_total);

        if state == Some(State::Verified) {
            let get_currency = || sources[0].get_currency();
            self.get_total_mut(get_currency(), "count").ledger += 1;
            if let Some(money) = comparison
                .money
                .as_ref()
                .filter(|_| rules.totals.iter().any(|name| name == "amount"))
            {
                let is_credit = sources[0].get_decimal("amount").is_some_and(|amount| amount < 0);
                self.get_total_mut(get_currency(), "amount").ledger +=
                    if is_credit { -money.amount.abs() } else { money.amount.clone() };
            }
        }
    }

    /// Returns the total for `currency` and `measure`, which is created if it is missing.
    pub fn get_total_mut(&mut self, currency: String, measure: &str) -> &mut Total {
        let search_result = self.totals.binary_search_by(|total| {
            (&*total.currency, &*total.measure).cmp(&(&currency, measure))
        });
        let index = search_result.unwrap_or_else(|index| {
            self.totals
                .insert(index, Total { currency, measure: measure.into(), ..Total::default() });
            index
        });
        &mut self.totals[index]
    }
}
