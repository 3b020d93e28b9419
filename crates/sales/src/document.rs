//! An invoice or credit invoice with its payments, and totals over such documents.

use std::collections::BTreeMap;

use serde::Deserialize;
use sluis_core::value::time::Date;

use crate::{
    amount::Amount,
    mapping::SalesMapping,
    segment::{Bucket, Payment, Segment},
};

/// An accounting profile delivers these. Segments are converted to them for comparison.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub id: String,
    /// The invoice number, which a draft lacks.
    pub number: Option<String>,
    pub reference: String,
    pub date: Option<Date>,
    #[serde(default)]
    pub is_draft: bool,
    pub currency: String,
    pub total: Amount,
    /// The total in the administration's currency.
    pub base_total: Option<Amount>,
    pub lines: Vec<DocumentLine>,
    pub payments: Vec<DocumentPayment>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DocumentLine {
    pub tax_rate_id: String,
    pub account_id: String,
    pub gross: Amount,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DocumentPayment {
    pub date: Date,
    pub account_id: String,
    pub amount: Amount,
    pub base_amount: Option<Amount>,
}

/// What a total adds up. The ids are those of the accounting system.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Count,
    Amount,
    /// The gross amount at a tax rate.
    TaxRate(String),
    /// The tax that this gross amount contains.
    Tax(String),
    Account(String),
    /// The payments on a clearing account.
    Gateway(String),
}

/// By currency and measure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals(pub BTreeMap<(String, Measure), Amount>);

impl Document {
    /// Returns the document of `segment`, with `payments`, which can include later settlements.
    pub(crate) fn from_segment<'a>(
        segment: &Segment,
        currency: &str,
        payments: impl Iterator<Item = &'a Payment>,
    ) -> Self {
        let lines = segment.lines.iter().map(|line| DocumentLine {
            tax_rate_id: get_tax_rate_id(&line.bucket),
            account_id: line.bucket.account_id.clone().unwrap_or("unmapped gift_cards".into()),
            gross: line.gross,
        });
        let payments = payments.map(|payment| DocumentPayment {
            date: payment.date,
            account_id: payment
                .account_id
                .clone()
                .unwrap_or_else(|| format!("unmapped {}", payment.gateway)),
            amount: payment.amount,
            base_amount: Some(payment.shop_amount),
        });
        Self {
            date: Some(segment.date),
            currency: currency.into(),
            total: segment.get_total(),
            lines: lines.collect(),
            payments: payments.collect(),
            ..Self::default()
        }
    }
}

pub(crate) fn get_tax_rate_id(bucket: &Bucket) -> String {
    bucket.tax_rate_id.clone().unwrap_or_else(|| format!("unmapped {}", bucket.tax_key))
}

impl Totals {
    pub fn from_documents<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Self {
        let mut totals = Self::default();
        for Document { currency, total, lines, payments, .. } in documents {
            totals.add(currency, Measure::Count, Amount::ONE);
            totals.add(currency, Measure::Amount, *total);
            for line in lines {
                totals.add(currency, Measure::TaxRate(line.tax_rate_id.clone()), line.gross);
                totals.add(currency, Measure::Account(line.account_id.clone()), line.gross);
            }
            for payment in payments {
                totals.add(currency, Measure::Gateway(payment.account_id.clone()), payment.amount);
            }
        }
        totals
    }

    pub fn add(&mut self, currency: &str, measure: Measure, amount: Amount) {
        if !amount.is_zero() {
            *self.0.entry((currency.into(), measure)).or_default() += amount;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|((currency, measure), amount)| self.add(&currency, measure, amount));
    }

    /// Returns `self - other`, without the totals that are equal.
    pub(crate) fn subtract(&self, other: &Self) -> Self {
        let mut difference = self.clone();
        for ((currency, measure), amount) in &other.0 {
            difference.add(currency, measure.clone(), -*amount);
        }
        difference.0.retain(|_, amount| !amount.is_zero());
        difference
    }
}

impl Measure {
    /// Returns a label such as `tax rate 101 (NL 21%)`, with the keys that map to the id.
    pub fn format_label(&self, mapping: &SalesMapping) -> String {
        let list_tax_keys = |id: &String| -> Vec<_> {
            mapping
                .tax_rates
                .iter()
                .filter(|(_, other)| *other == id)
                .map(|(key, _)| key.to_string())
                .collect()
        };
        let (name, id, keys) = match self {
            Self::Count => return "count".into(),
            Self::Amount => return "amount".into(),
            Self::TaxRate(id) => ("tax rate", id, list_tax_keys(id)),
            Self::Tax(id) => ("VAT at tax rate", id, list_tax_keys(id)),
            Self::Account(id) => {
                let accounts = mapping.list_revenue_accounts().filter(|(_, other)| *other == id);
                ("account", id, accounts.map(|(key, _)| key.into()).collect())
            }
            Self::Gateway(id) => {
                let gateways =
                    mapping.gateways.0.iter().filter(|(_, gateway)| gateway.account_id == *id);
                ("gateway account", id, gateways.map(|(pattern, _)| pattern.clone()).collect())
            }
        };
        match keys.as_slice() {
            [] => format!("{name} {id}"),
            [key] => format!("{name} {id} ({key})"),
            [key, others @ ..] => format!("{name} {id} ({key} and {} more)", others.len()),
        }
    }
}
