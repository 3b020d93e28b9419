//! Computes the lines of a segment from its sales and from the order's earlier lines.

use std::collections::{BTreeMap, HashMap};

use super::tax;
use crate::{
    amount::{Amount, Percentage},
    mapping::SalesMapping,
    order::{Order, Sale, SaleAction, SaleType, Tax},
    segment::{Bucket, Line, LineOrigin, sum_by_key},
};

/// A reason why a segment cannot be booked, whatever the mapping.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnsupportedEntry {
    #[error("sale {0} has an unknown type or action")]
    UnknownSale(String),
    #[error(
        "the taxes of sale {0} exceed what its amount can contain, as with two rates on one amount"
    )]
    OverlappingTaxes(String),
    #[error("a marketplace remits the tax of sale {0}")]
    MarketplaceTax(String),
    #[error("an adjustment of {0} has no lines to be allocated over")]
    UnallocatedAdjustment(Amount),
    #[error("the invoice with payment terms was booked by hand, so its payment must be too")]
    SettlementWithoutInvoice,
}

/// Accumulates the lines of an order, one segment at a time.
pub(crate) struct LineBuilder<'a> {
    order: &'a Order,
    mapping: &'a SalesMapping,
    lines: Vec<Line>,
    /// The indexes in `lines` for each of the shop's line ids.
    indexes_by_line_id: HashMap<String, Vec<usize>>,
}

impl<'a> LineBuilder<'a> {
    pub fn new(order: &'a Order, mapping: &'a SalesMapping) -> Self {
        Self { order, mapping, lines: Vec::new(), indexes_by_line_id: HashMap::new() }
    }

    /// Adds the lines of a booked segment. Only an id that was missing comes from the current mapping.
    pub fn add_booked_lines(&mut self, lines: &[Line]) {
        for mut line in lines.iter().cloned() {
            let Bucket { tax_key, tax_rate_id, account_id } = &mut line.bucket;
            if tax_rate_id.is_none() {
                *tax_rate_id = self.mapping.tax_rates.get(tax_key).cloned();
            }
            if account_id.is_none() {
                *account_id = self.mapping.find_account(SaleType::GiftCard, None).cloned();
            }
            self.add_line(line);
        }
    }

    /// Returns the lines for `sales` and `extra_adjustment`, which add up to their total. If an
    /// entry is unsupported, its lines only keep that total, and the first error is returned too.
    pub fn build_lines(
        &mut self,
        sales: &[&Sale],
        extra_adjustment: Amount,
    ) -> (Vec<Line>, Option<UnsupportedEntry>) {
        let first_index = self.lines.len();
        let mut errors = Vec::new();
        let mut adjustment = extra_adjustment;
        for sale in sales {
            errors.extend(validate_sale(sale).err());
            let is_taxed = sale.taxes.iter().any(|tax| !tax.amount.is_zero());
            if sale.sale_type == SaleType::Adjustment && !is_taxed {
                adjustment += sale.gross;
            } else {
                errors.extend(self.add_sale(sale).err());
            }
        }
        errors.extend(self.add_adjustment(adjustment, first_index).err());
        (self.lines[first_index..].to_vec(), errors.into_iter().next())
    }

    fn add_sale(&mut self, sale: &Sale) -> Result<(), UnsupportedEntry> {
        let (parts, result) = match self.split_sale(sale) {
            Some(parts) => (parts, Ok(())),
            None => (
                vec![(self.create_bucket(sale, Percentage::ZERO), sale.gross)],
                Err(UnsupportedEntry::OverlappingTaxes(sale.id.clone())),
            ),
        };
        for (bucket, gross) in parts {
            let origin = LineOrigin::Sale {
                entry_id: sale.get_entry_id(),
                line_id: sale.line_id.clone(),
                sale_type: sale.sale_type,
            };
            self.add_line(Line { origin, bucket, gross });
        }
        result
    }

    /// A return takes the tax rates and account of what is left of the line that it reverses.
    fn split_sale(&self, sale: &Sale) -> Option<Vec<(Bucket, Amount)>> {
        let unit = self.order.get_minor_unit();
        let reversed_line_id = sale.line_id.as_ref().filter(|_| sale.action == SaleAction::Return);
        let indexes = reversed_line_id.and_then(|line_id| self.indexes_by_line_id.get(line_id));
        let remaining =
            sum_by_bucket(indexes.into_iter().flatten().map(|&index| &self.lines[index]));
        let own_parts = tax::split_by_percentage(sale, unit);
        // A line with overlapping taxes only keeps its total at 0%, which a return must not take over.
        let is_on_line = |tax: &Tax| {
            tax.amount.is_zero()
                || remaining.keys().any(|bucket| bucket.tax_key.get_percentage() == tax.percentage)
        };
        if (own_parts.is_some() || sale.taxes.iter().all(is_on_line))
            && (remaining.len() == 1 || remaining.values().copied().sum::<Amount>() == -sale.gross)
            && let Some(parts) = allocate_over(&remaining, sale.gross, unit)
        {
            return Some(parts);
        }
        let mut parts = Vec::new();
        for (percentage, gross) in own_parts? {
            let mut base = remaining.clone();
            base.retain(|bucket, _| bucket.tax_key.get_percentage() == percentage);
            // A part that is too small to contain any tax still reverses taxed amounts.
            let base =
                if base.is_empty() && !percentage.is_positive() { &remaining } else { &base };
            let own_part = || vec![(self.create_bucket(sale, percentage), gross)];
            parts.extend(allocate_over(base, gross, unit).unwrap_or_else(own_part));
        }
        Some(parts)
    }

    /// Allocates the net untaxed adjustment of the segment whose lines start at `first_index`.
    fn add_adjustment(
        &mut self,
        adjustment: Amount,
        first_index: usize,
    ) -> Result<(), UnsupportedEntry> {
        let unreversed = sum_by_bucket(
            self.lines.iter().filter(|line| line.origin == LineOrigin::PositiveAdjustment),
        );
        let reversal = (-adjustment).min(unreversed.values().copied().sum()).max(Amount::ZERO);
        self.add_allocation(&LineOrigin::PositiveAdjustment, &unreversed, -reversal);

        let rest = adjustment + reversal;
        let is_reversed_sale =
            |line: &&Line| line.gross.is_negative() && line.get_sale_type() != SaleType::Adjustment;
        let mut base = sum_by_bucket(self.lines[first_index..].iter().filter(is_reversed_sale));
        if base.is_empty() {
            let is_delivered =
                |line: &&Line| matches!(line.get_sale_type(), SaleType::Goods | SaleType::Shipping);
            base = sum_by_bucket(self.lines.iter().filter(is_delivered));
        }
        let origin = if rest.is_positive() {
            LineOrigin::PositiveAdjustment
        } else {
            LineOrigin::NegativeAdjustment
        };
        if self.add_allocation(&origin, &base, rest) {
            return Ok(());
        }
        let bucket = self.create_untaxed_bucket();
        self.add_line(Line { origin: LineOrigin::NegativeAdjustment, bucket, gross: rest });
        Err(UnsupportedEntry::UnallocatedAdjustment(rest))
    }

    /// Returns false if `amount` is not zero and `base` adds up to zero.
    fn add_allocation(
        &mut self,
        origin: &LineOrigin,
        base: &BTreeMap<Bucket, Amount>,
        amount: Amount,
    ) -> bool {
        let Some(parts) = allocate_over(base, amount, self.order.get_minor_unit()) else {
            return amount.is_zero();
        };
        for (bucket, gross) in parts.into_iter().filter(|(_, gross)| !gross.is_zero()) {
            self.add_line(Line { origin: origin.clone(), bucket, gross });
        }
        true
    }

    /// Returns the bucket for an amount that is outside VAT and has no account of its own.
    fn create_untaxed_bucket(&self) -> Bucket {
        self.map_bucket(SaleType::Adjustment, None, Percentage::ZERO)
    }

    fn create_bucket(&self, sale: &Sale, percentage: Percentage) -> Bucket {
        self.map_bucket(sale.sale_type, sale.sku.as_deref(), percentage)
    }

    fn map_bucket(&self, sale_type: SaleType, sku: Option<&str>, percentage: Percentage) -> Bucket {
        let tax_key = tax::get_tax_key(self.order, self.mapping, sale_type, percentage);
        Bucket {
            tax_rate_id: self.mapping.tax_rates.get(&tax_key).cloned(),
            account_id: self.mapping.find_account(sale_type, sku).cloned(),
            tax_key,
        }
    }

    fn add_line(&mut self, line: Line) {
        if let Some(line_id) = line.get_line_id() {
            self.indexes_by_line_id.entry(line_id.into()).or_default().push(self.lines.len());
        }
        self.lines.push(line);
    }
}

fn validate_sale(sale: &Sale) -> Result<(), UnsupportedEntry> {
    if sale.sale_type == SaleType::Unknown || sale.action == SaleAction::Unknown {
        return Err(UnsupportedEntry::UnknownSale(sale.id.clone()));
    }
    if sale.taxes.iter().any(|tax| tax.is_remitted_by_marketplace) {
        return Err(UnsupportedEntry::MarketplaceTax(sale.id.clone()));
    }
    Ok(())
}

fn sum_by_bucket<'a>(lines: impl Iterator<Item = &'a Line>) -> BTreeMap<Bucket, Amount> {
    sum_by_key(lines.map(|line| (line.bucket.clone(), line.gross)))
}

fn allocate_over(
    base: &BTreeMap<Bucket, Amount>,
    amount: Amount,
    unit: Amount,
) -> Option<Vec<(Bucket, Amount)>> {
    let weights: Vec<_> = base.values().copied().collect();
    Some(base.keys().cloned().zip(amount.allocate(&weights, unit)?).collect())
}
