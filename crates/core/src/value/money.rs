//! An amount with its currency.

use std::fmt;

use super::decimal::{self, Decimal};

#[derive(Clone, Debug, PartialEq)]
pub struct Money {
    pub amount: Decimal,
    /// Empty if the operation has no `currency`.
    pub currency: String,
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            format!("{} {}", self.currency, decimal::format_amount(&self.amount, &self.currency))
                .trim_start(),
        )
    }
}
