//! The source entries, the ledger entry and the target entries of one business key.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Entry, Reconciliation};
use crate::{
    action::{Action, state::State},
    value::{
        comparison::{Comparison, format_value, is_value_match},
        id::ActionId,
        money::Money,
        time::Timestamp,
    },
};

#[derive(Debug, Deserialize)]
pub struct KeyComparison {
    pub key: String,
    pub sources: Vec<Entry>,
    pub targets: Vec<Entry>,
    #[serde(rename = "booking")]
    pub ledger_entry: Option<LedgerEntry>,
    /// The amount of the key's action.
    #[serde(skip)]
    pub money: Option<Money>,
}

/// The key's latest action.
#[derive(Debug, Deserialize)]
pub struct LedgerEntry {
    pub id: ActionId,
    pub state: State,
    pub reason: Option<String>,
    pub is_open: bool,
    pub in_doubt: bool,
    pub target_id: Option<String>,
    pub source_version: Option<String>,
    pub updated_at: Timestamp,
    pub payload: String,
    pub is_erased: bool,
    /// The read results of an open action.
    pub reads: Map<String, Value>,
    /// The target ids of an open action's predecessors, by payload field.
    pub predecessor_ids: BTreeMap<String, String>,
    /// The target ids of earlier revisions, which were reversed.
    pub reversed_ids: Vec<String>,
}

impl LedgerEntry {
    pub fn to_action(&self, key: &str) -> Action {
        Action {
            id: self.id,
            business_key: key.into(),
            source_version: self.source_version.clone(),
            payload: self.payload.clone(),
            ..Action::default()
        }
    }
}

impl KeyComparison {
    pub fn find_source(&self) -> Option<&Entry> {
        self.sources.iter().find(|entry| entry.in_window)
    }

    pub(super) fn get_ledger_target_id(&self) -> Option<&str> {
        self.ledger_entry.as_ref()?.target_id.as_deref()
    }

    /// Returns the `target_id` of the key's action if the target's listing does not contain it.
    pub fn get_unlisted_target_id(&self) -> Option<&str> {
        self.get_ledger_target_id().filter(|id| self.targets.iter().all(|target| target.id != *id))
    }

    pub fn remove_reversed_targets(&mut self) {
        let reversed_ids =
            self.ledger_entry.as_ref().map_or(&[][..], |ledger_entry| &ledger_entry.reversed_ids);
        self.targets.retain(|target| !reversed_ids.contains(&target.id));
    }

    /// Returns the targets that count in this window. A target counts in the window of its source.
    pub fn iter_counted_targets(&self) -> impl Iterator<Item = &Entry> {
        let counts_without_source = self.sources.is_empty() || self.targets.len() > 1;
        self.targets.iter().filter(move |target| {
            self.find_source().is_some()
                || (target.in_window
                    && counts_without_source
                    && Some(&*target.id) != self.get_ledger_target_id())
        })
    }

    pub fn is_equal(&self, rules: &Reconciliation) -> bool {
        let ([source], [target]) = (&self.sources[..], &self.targets[..]) else { return false };
        let is_valid = !source.cancelled && source.error.is_none() && target.error.is_none();
        is_valid && source.in_window && self.compare_values(rules).iter().all(|row| row.is_match)
    }

    /// Returns whether the key's action may be released: the source entry is valid and has the
    /// action's amount, and no target exists yet.
    pub fn is_releasable(&self, rules: &Reconciliation) -> bool {
        let is_valid =
            |entry: &&Entry| !entry.cancelled && entry.error.is_none() && self.sources.len() == 1;
        // An amount that could not be rendered matches no source amount.
        let has_ledger_amount = |entry: &Entry| {
            self.matches_ledger_amount(entry).unwrap_or(
                rules.operation.amount.is_none() || entry.get_decimal("amount").is_none(),
            )
        };
        self.targets.is_empty()
            && self.find_source().filter(is_valid).is_some_and(has_ledger_amount)
    }

    /// Returns whether the action has the currency and the absolute amount of `entry`, or `None` if
    /// either has no amount.
    pub(super) fn matches_ledger_amount(&self, entry: &Entry) -> Option<bool> {
        let Money { amount, currency } = self.money.as_ref()?;
        let entry_currency = entry.get_currency();
        let same_currency =
            currency.is_empty() || entry_currency.is_empty() || *currency == entry_currency;
        Some(entry.get_decimal("amount")?.abs() == amount.abs() && same_currency)
    }

    pub(super) fn compare_values(&self, rules: &Reconciliation) -> Vec<Comparison> {
        let ledger_target =
            self.targets.iter().find(|target| Some(&*target.id) == self.get_ledger_target_id());
        let sides = [self.sources.first(), ledger_target.or(self.targets.first())];
        let mut names: Vec<_> =
            sides.iter().flatten().flat_map(|entry| entry.values.keys()).collect();
        names.sort();
        names.dedup();
        let compare_field = |name: &String| {
            let [expected, actual] = sides.map(|side| side?.values.get(name));
            let [expected_number, actual_number] = sides.map(|side| side?.get_decimal(name));
            let is_within_tolerance = expected_number
                .zip(actual_number)
                .zip(rules.tolerances.get(name))
                .is_some_and(|((a, b), tolerance)| (a - b).abs() <= *tolerance);
            let is_same = |(a, b): (&Value, &Value)| is_value_match(a, b) && is_value_match(b, a);
            let agrees = is_within_tolerance || expected.zip(actual).is_some_and(is_same);
            Comparison {
                field: name.clone(),
                expected: expected.map(format_value),
                actual: actual.map(format_value),
                is_match: agrees,
            }
        };
        let reference =
            self.get_ledger_target_id().filter(|_| ledger_target.is_none()).map(|id| Comparison {
                field: REFERENCE_FIELD.into(),
                expected: Some(id.into()),
                actual: sides[1].map(|target| target.id.clone()),
                is_match: false,
            });
        names.into_iter().map(compare_field).chain(reference).collect()
    }
}

pub(super) const REFERENCE_FIELD: &str = "target reference";
