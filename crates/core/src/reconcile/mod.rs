//! Reconciliation: compares the items of a source with the ledger's actions and the target's
//! objects.
//!
//! Each item of either side becomes an [`Entry`]. The entries and the action of one key form a
//! [`KeyComparison`], which is equal or produces a [`Finding`]. A [`Report`] aggregates them.

mod causes;
mod finding;
mod fingerprint;
mod key_comparison;
mod report;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    causes::KeyContext,
    finding::{Cause, Finding, FindingAmount, FindingStatus, MatchKind},
    key_comparison::{KeyComparison, LedgerEntry},
    report::{Counts, Report, Total},
};
use crate::{
    contract::{
        Operation,
        source::{Source, render_with},
    },
    template::{RenderError, Scope, Template, TemplateDependencies, render_optional_text},
    value::{
        decimal::{self, Decimal},
        time::{Timestamp, Window, Zone},
    },
};

#[derive(Debug)]
pub struct Reconciliation {
    pub name: String,
    pub operation: Arc<Operation>,
    pub owner: String,
    pub zone: Zone,
    pub interval: Option<Duration>,
    /// The minimum length of a scheduled run's window.
    pub min_lookback: Duration,
    /// How far beyond the window both sides are listed, for matching only.
    pub overlap: Duration,
    pub source: Side,
    pub target: Side,
    /// The names of the values that are summed.
    pub totals: Vec<String>,
    /// The maximum difference per key, by value name.
    pub tolerances: BTreeMap<String, Decimal>,
    /// An action of this operation reverses the action whose business key is a prefix of its own.
    pub credited_by: Option<Arc<Operation>>,
    /// Whether an unexplained difference in a total places a hold on the operation.
    pub holds_on_imbalance: bool,
    /// Two items of one customer are flagged if their times differ by at most this duration.
    pub second_purchase_within: Duration,
    /// The maximum number of actions that one run releases.
    pub batch_size: u32,
    /// Whether this is the built-in reconciliation of the `[sales]` table with the same name.
    pub is_for_sales: bool,
}

#[derive(Debug, Default)]
pub struct Side {
    /// The source that lists this side. If `None`, the side is the ledger and each item is an
    /// action.
    pub from: Option<Arc<Source>>,
    pub only_if: Option<Template>,
    pub key: Option<Template>,
    pub cancelled: Option<Template>,
    pub customer: Option<Template>,
    pub values: Template,
    pub tables: Arc<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub id: String,
    /// `None` for a target whose key is known only from the ledger.
    pub key: Option<String>,
    pub time: Option<Timestamp>,
    pub in_window: bool,
    /// Whether the item was fetched by the ledger's `target_id`. The `if` filter then does not
    /// apply.
    #[serde(skip)]
    pub is_read_back: bool,
    pub version: Option<String>,
    pub cancelled: bool,
    pub customer: Option<String>,
    pub values: Map<String, Value>,
    /// The error from rendering `values`.
    #[serde(rename = "problem")]
    pub error: Option<String>,
}

impl Reconciliation {
    /// Returns the operations whose actions its runs release and verify.
    pub fn list_operations(&self) -> impl Iterator<Item = &Arc<Operation>> {
        [&self.operation].into_iter().chain(self.credited_by.iter().filter(|_| self.is_for_sales))
    }

    /// Returns the window of the next scheduled run, given that earlier runs covered all times
    /// before `covered_until`. Returns `None` if there is no schedule.
    pub fn get_due_window(
        &self,
        covered_until: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Window> {
        let to = self.zone.round_down(now.saturating_sub(self.overlap), self.interval?);
        let from = to.saturating_sub(self.min_lookback);
        Some(self.align_window(
            Window {
                from: covered_until.map_or(from, |covered_until| covered_until.min(from)),
                to,
            },
            to,
        ))
    }

    /// Documents have a date and no time, so `[sales]` compares whole days, up to `now`.
    pub fn align_window(&self, window: Window, now: Timestamp) -> Window {
        if self.is_for_sales { self.zone.widen_to_days(window, now) } else { window }
    }
}

impl Side {
    /// Returns whether a template reads `record`, which requires the full item and not only the
    /// listed fields.
    pub fn needs_record(&self) -> bool {
        let optional_templates = [&self.only_if, &self.key, &self.cancelled, &self.customer];
        TemplateDependencies::from_templates(
            optional_templates.into_iter().flatten().chain([&self.values]),
        )
        .uses_variable("record")
    }

    /// Renders the entry for `item` on top of `base_entry`. Returns `None` if `if` excludes the
    /// item. An item that fails to render is returned with `error` set.
    pub fn render_entry(&self, item: &Value, record: &Value, base_entry: Entry) -> Option<Entry> {
        let entry = render_with("item", item, |scope| {
            let with_tables = scope.with_variable("tables", &self.tables);
            let with_record = with_tables.with_variable("record", record);
            self.render_fields(
                &with_record.with_variable("payload", &item["payload"]),
                base_entry.clone(),
            )
        });
        entry.unwrap_or_else(|error| Some(Entry { error: Some(error.to_string()), ..base_entry }))
    }

    fn render_fields(
        &self,
        scope: &Scope,
        base_entry: Entry,
    ) -> Result<Option<Entry>, RenderError> {
        let evaluate = |condition: &Option<Template>| {
            condition.as_ref().map(|template| template.is_true(scope)).transpose()
        };
        if !base_entry.is_read_back && evaluate(&self.only_if)? == Some(false) {
            return Ok(None);
        }
        let key = render_optional_text(&self.key, scope)?
            .filter(|key| !key.is_empty())
            .or(base_entry.key.clone());
        let values =
            self.values.render(scope).map(|values| values.as_object().cloned().unwrap_or_default());
        Ok(Some(Entry {
            key,
            cancelled: evaluate(&self.cancelled)? == Some(true),
            customer: render_optional_text(&self.customer, scope)?,
            error: values.as_ref().err().map(ToString::to_string),
            values: values.unwrap_or_default(),
            ..base_entry
        }))
    }
}

impl Entry {
    pub fn get_decimal(&self, name: &str) -> Option<Decimal> {
        decimal::from_json(self.values.get(name)?)
    }

    pub fn get_currency(&self) -> String {
        self.values.get("currency").and_then(Value::as_str).unwrap_or_default().to_uppercase()
    }
}
