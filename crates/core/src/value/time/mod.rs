//! Timestamps and durations. Every timestamp that affects correctness comes from the database
//! clock.

#[cfg(test)]
mod fuzz;
mod window;

use std::{fmt, ops::Add, str::FromStr, time::Duration};

use bigdecimal::{RoundingMode, ToPrimitive};
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

pub use jiff::civil::Date;

pub use self::window::{ParseTimeError, Window, Zone};
use super::decimal::{self, Decimal};

/// A UTC timestamp with PostgreSQL's precision of one microsecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(DateTime<Utc>);

impl Timestamp {
    /// The last microsecond of the year 9999, at which arithmetic saturates.
    const MAX_MICROS: i64 = 253_402_300_799_999_999;

    pub fn from_micros(micros: i64) -> Self {
        let micros = micros.clamp(0, Self::MAX_MICROS);
        Self(DateTime::from_timestamp_micros(micros).unwrap_or_default())
    }

    /// Formats as RFC 3339 with as many fractional digits as the value needs.
    pub fn to_rfc3339(self) -> String {
        self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }

    /// Rounds down to a whole second.
    pub fn truncate_to_second(self) -> Self {
        Self::from_micros(self.as_micros() / 1_000_000 * 1_000_000)
    }

    pub fn as_micros(self) -> i64 {
        self.0.timestamp_micros()
    }

    /// Returns the time elapsed since `earlier`, or zero if `earlier` is not before `self`.
    pub fn duration_since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).to_std().unwrap_or_default()
    }

    /// Subtracts `duration`, rounding to the later microsecond as addition does.
    pub fn saturating_sub(self, duration: Duration) -> Self {
        let micros = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        Self::from_micros(self.as_micros().saturating_sub(micros))
    }
}

/// Rounds up, so that a wait never ends early.
impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let micros = i64::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(i64::MAX);
        Self::from_micros(self.as_micros().saturating_add(micros))
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(timestamp: DateTime<Utc>) -> Self {
        Self(timestamp)
    }
}

impl From<Timestamp> for DateTime<Utc> {
    fn from(timestamp: Timestamp) -> Self {
        timestamp.0
    }
}

impl FromStr for Timestamp {
    type Err = chrono::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// Formats `duration` in its two largest units, such as `4h 12m`.
pub fn format_duration(duration: Duration) -> String {
    const UNITS: [(u128, &str); 5] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let millis = duration.as_millis();
    let Some(index) = UNITS.iter().position(|(unit_millis, _)| millis >= *unit_millis) else {
        return "0s".into();
    };
    let (unit_millis, unit) = UNITS[index];
    match UNITS
        .get(index + 1)
        .map(|(next_unit_millis, next_unit)| (millis % unit_millis / next_unit_millis, next_unit))
    {
        Some((remainder @ 1.., next_unit)) => {
            format!("{}{unit} {remainder}{next_unit}", millis / unit_millis)
        }
        _ => format!("{}{unit}", millis / unit_millis),
    }
}

/// Parses `text` as a number of units of `unit_micros` microseconds, rounded up to a microsecond.
pub(crate) fn parse_scaled_duration(text: &str, unit_micros: u32) -> Option<Duration> {
    let (integer_part, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if text.len() > 40 || !decimal::is_digits(integer_part) || !decimal::is_digits(fraction) {
        return None;
    }
    let micros = text.parse::<Decimal>().ok()? * Decimal::from(unit_micros);
    micros.with_scale_round(0, RoundingMode::Up).to_u64().map(Duration::from_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addition_rounds_up_and_saturates() {
        let start = Timestamp::from_micros(5);
        assert_eq!((start + Duration::from_nanos(1)).as_micros(), 6);
        assert_eq!((start + Duration::MAX).to_string(), "9999-12-31T23:59:59.999Z");
    }

    #[test]
    fn durations_are_formatted_in_two_units() {
        let formatted =
            [0, 250, 2000, 61_500, 90_000_000].map(|ms| format_duration(Duration::from_millis(ms)));
        assert_eq!(formatted, ["0s", "250ms", "2s", "1m 1s", "1d 1h"]);
    }
}
