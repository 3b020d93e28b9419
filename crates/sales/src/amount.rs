//! Exact amounts and tax percentages, as integers with four decimals.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Neg, Sub},
    str::FromStr,
};

use bigdecimal::ToPrimitive;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;
use sluis_core::value::decimal::{self, Decimal};

/// No currency has more decimals.
const DECIMALS: u32 = 4;
const SCALE: i128 = 10_i128.pow(DECIMALS);
/// The limit on a parsed value. It ensures that the product of two sums fits in `i128`.
const MAX_VALUE: u128 = 1_000_000_000_000 * SCALE.unsigned_abs();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(i128);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Percentage(Amount);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected a number up to 10^12 with at most {DECIMALS} decimals, found {0}")]
pub struct InvalidAmount(String);

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(SCALE);

    pub const fn from_cents(cents: i64) -> Self {
        Self(cents as i128 * SCALE / 100)
    }

    /// Returns the smallest amount of `currency`, such as 0.01 for EUR.
    pub fn get_minor_unit(currency: &str) -> Self {
        let decimals = decimal::get_currency_scale(currency).and_then(|count| count.to_u32());
        Self(SCALE / 10_i128.pow(decimals.unwrap_or(2)))
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn is_positive(self) -> bool {
        self.0 > 0
    }

    pub fn is_negative(self) -> bool {
        self.0 < 0
    }

    pub fn abs(self) -> Self {
        Self(self.0.abs())
    }

    pub fn multiply_by(self, factor: u32) -> Self {
        Self(self.0 * i128::from(factor))
    }

    /// Rounds half away from zero to a multiple of `unit`.
    pub fn round_to(self, unit: Self) -> Self {
        Self(divide_rounded(self.0, unit.0) * unit.0)
    }

    pub fn to_decimal(self) -> Decimal {
        let decimal = Decimal::new(self.0.into(), DECIMALS.into()).normalized();
        decimal.with_scale(decimal.fractional_digit_count().max(0))
    }

    /// Splits `self` in proportion to `weights`, by the largest remainder method. The parts add up
    /// to `self` exactly, and each is within one `unit` of its exact share. Returns `None` if the
    /// weights add up to zero.
    pub fn allocate(self, weights: &[Self], unit: Self) -> Option<Vec<Self>> {
        let total_weight: i128 = weights.iter().map(|weight| weight.0).sum();
        if total_weight == 0 {
            return None;
        }
        // The magnitude is split, so that an amount and its reversal have opposite parts.
        let unit_count = self.0.abs() / unit.0;
        let shares = weights.iter().map(|weight| unit_count * weight.0 * total_weight.signum());
        let (mut parts, remainders): (Vec<_>, Vec<_>) = shares
            .map(|share| {
                (share.div_euclid(total_weight.abs()), share.rem_euclid(total_weight.abs()))
            })
            .unzip();
        let mut indexes: Vec<_> = (0..weights.len()).collect();
        indexes.sort_by_key(|&index| -remainders[index]);
        let leftover_count = unit_count - parts.iter().sum::<i128>();
        for (&index, _) in indexes.iter().zip(0..leftover_count) {
            parts[index] += 1;
        }
        parts.iter_mut().for_each(|part| *part *= unit.0);
        let largest_index = indexes.iter().max_by_key(|&&index| weights[index].abs())?;
        parts[*largest_index] += self.0.abs() % unit.0;
        Some(parts.into_iter().map(|part| Self(part * self.0.signum())).collect())
    }

    fn from_decimal(decimal: &Decimal) -> Option<Self> {
        let scaled = decimal * Decimal::from(SCALE);
        let value = scaled.to_i128().filter(|value| value.unsigned_abs() <= MAX_VALUE)?;
        scaled.is_integer().then_some(Self(value))
    }
}

impl Percentage {
    pub const ZERO: Self = Self(Amount::ZERO);

    pub fn is_positive(self) -> bool {
        self.0.is_positive()
    }

    /// Returns the gross amount that contains `tax`. The percentage must be positive.
    pub(crate) fn compute_gross(self, tax: Amount) -> Amount {
        Amount(divide_rounded(tax.0 * (100 * SCALE + self.0.0), self.0.0))
    }

    /// Returns the tax that `gross` contains.
    pub fn compute_tax(self, gross: Amount) -> Amount {
        Amount(divide_rounded(gross.0 * self.0.0, 100 * SCALE + self.0.0))
    }
}

fn divide_rounded(dividend: i128, positive_divisor: i128) -> i128 {
    dividend.signum() * ((2 * dividend.abs() + positive_divisor) / (2 * positive_divisor))
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Amount {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        let amount = decimal::parse(text).and_then(|decimal| Self::from_decimal(&decimal));
        amount.ok_or_else(|| InvalidAmount(text.into()))
    }
}

impl FromStr for Percentage {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        text.parse().map(Self)
    }
}

/// Writes at least two decimals.
impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        let fraction = format!("{:04}", self.0.abs() % SCALE);
        let length = fraction.trim_end_matches('0').len().max(2);
        write!(formatter, "{sign}{}.{}", self.0.abs() / SCALE, &fraction[..length])
    }
}

/// Writes no trailing zeros.
impl fmt::Display for Percentage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.to_decimal().to_plain_string())
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let amount = decimal::from_json(&value).and_then(|decimal| Self::from_decimal(&decimal));
        amount.ok_or_else(|| D::Error::custom(InvalidAmount(value.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_round_trip_as_text() {
        for (text, expected) in
            [("12.1", "12.10"), ("-0.05", "-0.05"), ("7", "7.00"), ("1.234", "1.234")]
        {
            assert_eq!(text.parse::<Amount>().unwrap().to_string(), expected);
        }
        assert_eq!("20.0".parse::<Percentage>().unwrap().to_string(), "20");
        assert_eq!("8.10".parse::<Percentage>().unwrap().to_string(), "8.1");
    }

    #[test]
    fn inexact_and_huge_amounts_are_rejected() {
        for text in ["0.00001", "1000000000001", "1e3", "1,50"] {
            assert_eq!(text.parse::<Amount>(), Err(InvalidAmount(text.into())));
        }
    }

    #[test]
    fn allocation_uses_the_minor_unit_of_the_currency() {
        let allocate = |amount: &str, currency| {
            let amount: Amount = amount.parse().unwrap();
            let parts = amount.allocate(&[Amount::ONE; 3], Amount::get_minor_unit(currency));
            parts.unwrap().iter().map(Amount::to_string).collect::<Vec<_>>()
        };
        assert_eq!(allocate("-1", "EUR"), ["-0.34", "-0.33", "-0.33"]);
        assert_eq!(allocate("100", "JPY"), ["34.00", "33.00", "33.00"]);
        assert_eq!(Amount::ONE.allocate(&[Amount::ONE, -Amount::ONE], Amount::ONE), None);
    }
}
