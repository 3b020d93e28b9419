//! A segment: the entries between two balance points, and what is booked for them.
//!
//! These types are stored as JSON. They hold ids and amounts, and no personal data, so that they
//! outlive `erase` and the retention period.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluis_core::{
    named_enum,
    value::time::{Date, Timestamp},
};

use crate::{
    amount::Amount,
    mapping::{TaxKey, UnmappedValue},
    order::{Sale, SaleType, Transaction},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Segment {
    pub kind: SegmentKind,
    /// Numbers the order's documents from 1. A settlement has the number of its invoice, and an
    /// empty segment has 0.
    pub document_number: u32,
    /// The invoice was booked at a fulfillment, and later payments settle it.
    pub is_on_terms: bool,
    /// It is booked manually, so sluis writes nothing.
    pub is_booked_by_hand: bool,
    pub date: Date,
    pub ended_at: Timestamp,
    pub entries: Vec<Entry>,
    pub lines: Vec<Line>,
    pub payments: Vec<Payment>,
}

named_enum! {
    pub enum SegmentKind {
        Invoice,
        Credit,
        /// Payments on an earlier invoice with payment terms.
        Settlement,
        /// It changes no total, so it needs no document.
        Empty,
    }
}

/// A sale, or a transaction that moved money, as it was when it was booked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub id: String,
    pub time: Timestamp,
    pub amount: Amount,
    /// The type, action and taxes of a sale, or the gateway of a transaction.
    pub attributes: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    pub origin: LineOrigin,
    pub bucket: Bucket,
    pub gross: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum LineOrigin {
    Sale {
        entry_id: String,
        line_id: Option<String>,
        sale_type: SaleType,
    },
    /// A share of a positive adjustment, or the later reversal of that share.
    PositiveAdjustment,
    /// A share of a negative adjustment that reverses no positive one.
    NegativeAdjustment,
}

/// A tax rate and a ledger account. An id is `None` while it has no mapping.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bucket {
    pub tax_key: TaxKey,
    pub tax_rate_id: Option<String>,
    pub account_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Payment {
    /// Numbers the payments of a document from 1.
    pub number: u32,
    pub entry_id: String,
    pub date: Date,
    pub gateway: String,
    pub account_id: Option<String>,
    pub reference: String,
    pub amount: Amount,
    pub shop_amount: Amount,
}

impl Segment {
    pub fn is_document(&self) -> bool {
        matches!(self.kind, SegmentKind::Invoice | SegmentKind::Credit)
    }

    /// Whether sluis writes anything for it.
    pub fn needs_writes(&self) -> bool {
        self.kind != SegmentKind::Empty && !self.is_booked_by_hand
    }

    pub fn get_total(&self) -> Amount {
        self.lines.iter().map(|line| line.gross).sum()
    }

    pub fn get_paid_amount(&self) -> Amount {
        self.payments.iter().map(|payment| payment.amount).sum()
    }

    /// Returns each value that its document or payments need and that has no mapping, once.
    pub fn list_unmapped_values(&self) -> Vec<UnmappedValue> {
        let mut values = Vec::new();
        for Line { bucket, .. } in self.lines.iter().filter(|line| !line.gross.is_zero()) {
            if bucket.tax_rate_id.is_none() {
                values.push(UnmappedValue::TaxRate(bucket.tax_key.clone()));
            }
            if bucket.account_id.is_none() {
                values.push(UnmappedValue::GiftCardAccount);
            }
        }
        let unmapped_payments = self.payments.iter().filter(|payment| payment.account_id.is_none());
        values.extend(
            unmapped_payments.map(|payment| UnmappedValue::Gateway(payment.gateway.clone())),
        );
        values.sort();
        values.dedup();
        values
    }

    /// Whether it changes the total of a tax rate and account, or that of a gateway.
    pub(crate) fn changes_totals(&self) -> bool {
        let lines = self.lines.iter().map(|line| (line.bucket.get_identity(), line.gross));
        let payments = self.payments.iter().map(|payment| (&payment.gateway, payment.amount));
        !sum_by_key(lines).is_empty() || !sum_by_key(payments).is_empty()
    }
}

impl Bucket {
    pub(crate) fn is_mapped(&self) -> bool {
        self.tax_rate_id.is_some() && self.account_id.is_some()
    }

    /// Two tax keys that map to one id are one tax rate in the accounting system.
    fn get_identity(&self) -> (Result<&String, &TaxKey>, Option<&String>) {
        (self.tax_rate_id.as_ref().ok_or(&self.tax_key), self.account_id.as_ref())
    }
}

impl Line {
    pub(crate) fn get_line_id(&self) -> Option<&str> {
        match &self.origin {
            LineOrigin::Sale { line_id, .. } => line_id.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn get_entry_id(&self) -> Option<&str> {
        match &self.origin {
            LineOrigin::Sale { entry_id, .. } => Some(entry_id),
            _ => None,
        }
    }

    pub(crate) fn get_sale_type(&self) -> SaleType {
        match self.origin {
            LineOrigin::Sale { sale_type, .. } => sale_type,
            _ => SaleType::Adjustment,
        }
    }
}

impl Sale {
    pub(crate) fn get_entry_id(&self) -> String {
        format!("sale {}", self.id)
    }

    pub(crate) fn to_entry(&self) -> Entry {
        let mut taxes: Vec<_> = (self.taxes.iter().filter(|tax| !tax.amount.is_zero()))
            .map(|tax| format!(", tax {} at {}%", tax.amount, tax.percentage))
            .collect();
        taxes.sort();
        Entry {
            id: self.get_entry_id(),
            time: self.time,
            amount: self.gross,
            attributes: format!("{} {}{}", self.sale_type, self.action, taxes.concat()),
        }
    }
}

impl Transaction {
    pub fn get_entry_id(&self) -> String {
        format!("transaction {}", self.id)
    }

    pub(crate) fn to_entry(&self) -> Entry {
        Entry {
            id: self.get_entry_id(),
            time: self.time,
            amount: self.get_signed_amount(),
            attributes: self.gateway.clone(),
        }
    }
}

/// Returns what is still unpaid of the invoice with payment terms among `segments`.
pub(crate) fn get_unpaid_terms_amount(segments: &[Segment]) -> Amount {
    let is_terms_part =
        |segment: &&Segment| segment.is_on_terms || segment.kind == SegmentKind::Settlement;
    let parts = segments.iter().filter(is_terms_part);
    parts.map(|segment| segment.get_total() - segment.get_paid_amount()).sum()
}

/// Adds up the amounts of each key, and omits the sums that are zero.
pub(crate) fn sum_by_key<K: Ord>(
    amounts: impl Iterator<Item = (K, Amount)>,
) -> BTreeMap<K, Amount> {
    let mut sums = BTreeMap::<K, Amount>::new();
    amounts.for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    sums.retain(|_, sum| !sum.is_zero());
    sums
}
