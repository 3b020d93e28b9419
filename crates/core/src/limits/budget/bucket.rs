//! A leaky bucket that uses integer arithmetic.

use std::time::Duration;

use crate::value::time::Timestamp;

const NANOUNITS_PER_UNIT: u128 = 1_000_000_000;

/// The units that were consumed and not yet refilled, in billionths of a unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bucket {
    pub level: u128,
    pub updated_at: Timestamp,
}

/// Units per duration.
type Rate = (u64, Duration);

impl Bucket {
    pub fn get_used(self, now: Timestamp, rate: Rate) -> u64 {
        self.get_level_at(now, rate).div_ceil(NANOUNITS_PER_UNIT).try_into().unwrap_or(u64::MAX)
    }

    pub fn add_units(&mut self, units: u64, timestamp: Timestamp, rate: Rate) {
        *self = Self {
            level: self.get_level_at(timestamp, rate) + u128::from(units) * NANOUNITS_PER_UNIT,
            updated_at: timestamp.max(self.updated_at),
        };
    }

    pub fn refund_units(&mut self, units: u64) {
        self.level = self.level.saturating_sub(u128::from(units) * NANOUNITS_PER_UNIT);
    }

    pub fn raise_level_to(&mut self, units: u64, timestamp: Timestamp, rate: Rate) {
        *self = Self {
            level: self.get_level_at(timestamp, rate).max(u128::from(units) * NANOUNITS_PER_UNIT),
            updated_at: timestamp.max(self.updated_at),
        };
    }

    /// Returns the time from which at most `max_used` units are in use.
    pub fn get_refill_time(self, max_used: u64, (units, period): Rate) -> Timestamp {
        let excess = self.level.saturating_sub(u128::from(max_used) * NANOUNITS_PER_UNIT);
        let micros = excess
            .saturating_mul(period.as_micros())
            .div_ceil(u128::from(units) * NANOUNITS_PER_UNIT);
        self.updated_at + Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }

    fn get_level_at(self, now: Timestamp, (units, period): Rate) -> u128 {
        let refill = now
            .duration_since(self.updated_at)
            .as_micros()
            .saturating_mul(u128::from(units) * NANOUNITS_PER_UNIT);
        self.level.saturating_sub(refill / period.as_micros())
    }
}
