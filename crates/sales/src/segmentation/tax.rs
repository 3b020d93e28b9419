//! Determines the tax rates of a sale, and the gross amount at each.

use std::collections::BTreeMap;

use crate::{
    amount::{Amount, Percentage},
    mapping::{SalesMapping, TaxKey},
    order::{Address, Order, Sale, SaleAction, SaleType},
};

/// The member states, and Monaco, which is part of France for VAT.
const EU_VAT_AREA: [&str; 28] = [
    "AT", "BE", "BG", "CY", "CZ", "DE", "DK", "EE", "ES", "FI", "FR", "GR", "HR", "HU", "IE", "IT",
    "LT", "LU", "LV", "MC", "MT", "NL", "PL", "PT", "RO", "SE", "SI", "SK",
];

pub(crate) fn is_in_eu(country: &str) -> bool {
    EU_VAT_AREA.contains(&country)
}

/// Returns the country where the goods are delivered or the download is used.
pub(crate) fn get_destination<'a>(order: &'a Order, mapping: &'a SalesMapping) -> &'a str {
    let get_country = |address: &'a Address| {
        address.country.as_deref().filter(|country| !country.trim().is_empty())
    };
    let shipping_country = get_country(&order.shipping_address);
    let country = match order {
        Order { is_counter_sale: true, .. } => None,
        Order { requires_shipping: true, .. } => shipping_country,
        _ => get_country(&order.billing_address).or(shipping_country),
    };
    country.unwrap_or(&mapping.country)
}

/// Returns the key for the part of a sale on which the shop charged `percentage`.
pub(crate) fn get_tax_key(
    order: &Order,
    mapping: &SalesMapping,
    sale_type: SaleType,
    percentage: Percentage,
) -> TaxKey {
    let destination = get_destination(order, mapping);
    let is_abroad = destination != mapping.country;
    let is_within_eu = is_in_eu(destination) && is_in_eu(&mapping.country);
    if percentage.is_positive() {
        let country = if is_within_eu && !mapping.is_oss { &mapping.country } else { destination };
        return TaxKey::Rate { country: country.into(), percentage };
    }
    let has_vat_number = order.vat_number.as_ref().is_some_and(|number| !number.trim().is_empty());
    match sale_type {
        SaleType::Goods | SaleType::Shipping if is_abroad && !is_within_eu => TaxKey::Export,
        SaleType::Goods | SaleType::Shipping
            if is_abroad && order.is_tax_exempt && has_vat_number =>
        {
            TaxKey::ReverseCharge
        }
        SaleType::Goods | SaleType::Shipping => {
            TaxKey::Rate { country: destination.into(), percentage }
        }
        _ => TaxKey::OutsideVat,
    }
}

/// Splits the gross amount of `sale` by the percentage that was charged. The parts add up to
/// `sale.gross`. Returns `None` if the taxes need a larger amount than that, as two rates on one
/// amount do.
pub(crate) fn split_by_percentage(sale: &Sale, unit: Amount) -> Option<Vec<(Percentage, Amount)>> {
    let mut taxes = BTreeMap::<Percentage, Amount>::new();
    for tax in sale.taxes.iter().filter(|tax| !tax.amount.is_zero()) {
        if !tax.percentage.is_positive() {
            return None;
        }
        *taxes.entry(tax.percentage).or_default() += tax.amount;
    }
    let derive_gross = |(percentage, tax): (&Percentage, &Amount)| {
        (*percentage, percentage.compute_gross(*tax).round_to(unit))
    };
    let mut parts: Vec<_> = taxes.iter().map(derive_gross).collect();
    let remainder = sale.gross - parts.iter().map(|(_, gross)| *gross).sum();

    // The shop may round the tax of each unit, so each can be one minor unit off.
    let quantity = sale.quantity.map_or(1, |quantity| quantity.unsigned_abs().max(1));
    let tolerances: Vec<_> =
        taxes.keys().map(|percentage| percentage.compute_gross(unit)).collect();
    let is_rounding =
        remainder.abs() <= tolerances.iter().copied().sum::<Amount>().multiply_by(quantity);
    match remainder.allocate(&tolerances, unit).filter(|_| is_rounding) {
        Some(corrections) => {
            parts
                .iter_mut()
                .zip(corrections)
                .for_each(|((_, gross), correction)| *gross += correction);
        }
        // An update can move an amount from a rate to 0%, so its parts can have either sign.
        None if taxes.is_empty()
            || sale.action == SaleAction::Update
            || (remainder.is_negative() == sale.gross.is_negative()
                && remainder.abs() <= sale.gross.abs()) =>
        {
            parts.push((Percentage::ZERO, remainder));
        }
        None => return None,
    }
    Some(parts)
}
