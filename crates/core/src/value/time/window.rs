//! Time windows, and the time zones in which they are specified.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{
    ToSpan,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use super::Timestamp;

/// The half-open interval from `from` (inclusive) to `to` (exclusive).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: Timestamp,
    pub to: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(TimeZone);

impl Window {
    pub fn contains(self, timestamp: Timestamp) -> bool {
        (self.from..self.to).contains(&timestamp)
    }

    pub fn get_duration(self) -> Duration {
        self.to.duration_since(self.from)
    }

    pub fn widen_by(self, margin: Duration) -> Self {
        Self { from: self.from.saturating_sub(margin), to: self.to + margin }
    }

    pub fn widen_to_seconds(self) -> Self {
        Self {
            from: self.from.truncate_to_second(),
            to: (self.to + Duration::from_micros(999_999)).truncate_to_second(),
        }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

/// An invalid time zone, time or window.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseTimeError {
    #[error("{name:?} is not a time zone such as \"UTC\" or \"Europe/Amsterdam\"")]
    UnknownZone { name: String },
    #[error(
        "{text:?} is not a date or time such as 2027-01-05, 2027-01-05T09:00 or 2027-01-05T09:00:00+01:00"
    )]
    InvalidTime { text: String },
    #[error("{text} occurs twice or never in {zone}; add an offset")]
    AmbiguousTime { text: String, zone: String },
    #[error("{text:?} is not a month such as 2026-11")]
    InvalidMonth { text: String },
    #[error(
        "specify a window: either `from` with a date, such as 2027-01-05, or `month`, such as 2026-11"
    )]
    UnspecifiedWindow,
    #[error("the window is empty or starts in the future")]
    EmptyWindow,
}

impl FromStr for Zone {
    type Err = ParseTimeError;

    fn from_str(name: &str) -> Result<Self, ParseTimeError> {
        TimeZone::get(name).map(Self).map_err(|_| ParseTimeError::UnknownZone { name: name.into() })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

impl Zone {
    pub fn format_date(&self, timestamp: Timestamp) -> String {
        self.get_date(timestamp).to_string()
    }

    pub fn get_date(&self, timestamp: Timestamp) -> Date {
        self.to_local(timestamp).date()
    }

    /// Returns the window from the start of `first_day` to the end of `last_day`.
    pub fn get_days_window(&self, first_day: Date, last_day: Date) -> Window {
        let to = self.get_day_start(last_day.saturating_add(1.day()));
        Window { from: self.get_day_start(first_day), to }
    }

    /// Returns the first midnight after `now`, or the first that begins `billing_day` if that is
    /// set. In a month without that day, the last day is used.
    pub fn get_period_end(&self, now: Timestamp, billing_day: Option<u8>) -> Timestamp {
        let is_period_start = |date: &Date| {
            let last_day = date.days_in_month().unsigned_abs();
            billing_day.is_none_or(|day| date.day().unsigned_abs() == day.clamp(1, last_day))
        };
        let date = self.get_date(now).series(1.day()).skip(1).find(is_period_start);
        self.get_day_start(date.unwrap_or(Date::MAX))
    }

    /// Widens `window` to whole days, but not past `now`.
    pub fn widen_to_days(&self, window: Window, now: Timestamp) -> Window {
        let last_day = self.get_date(window.to.saturating_sub(Duration::from_micros(1)));
        let days = self.get_days_window(self.get_date(window.from), last_day);
        Window { to: days.to.min(now.max(window.to)), ..days }
    }

    /// Formats `timestamp` in RFC 3339, with this zone's offset.
    pub fn format_with_offset(&self, timestamp: Timestamp) -> String {
        let instant = jiff::Timestamp::from_microsecond(timestamp.as_micros())
            .unwrap_or(jiff::Timestamp::MAX);
        instant.display_with_offset(self.0.to_offset(instant)).to_string()
    }

    /// Formats `timestamp` as the local date and time, to the second.
    pub fn format_local_time(&self, timestamp: Timestamp) -> String {
        self.to_local(timestamp).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// Parses a time with an offset, or a date with an optional time in this zone.
    pub fn parse_timestamp(&self, text: &str) -> Result<Timestamp, ParseTimeError> {
        if let Ok(timestamp) = text.parse() {
            return Ok(timestamp);
        }
        let has_offset = text.get(10..).is_some_and(|time| time.contains(['+', '-', 'Z']));
        let create_error = || ParseTimeError::InvalidTime { text: text.into() };
        let local: DateTime = text.parse().ok().filter(|_| !has_offset).ok_or_else(create_error)?;
        let timestamp = self.0.to_ambiguous_timestamp(local).unambiguous();
        timestamp.map(from_jiff_timestamp).map_err(|_| ParseTimeError::AmbiguousTime {
            text: text.into(),
            zone: self.to_string(),
        })
    }

    /// Parses either `month`, or `from` and `to` (default `now`). The window never extends past
    /// `now`.
    pub fn parse_window(
        &self,
        [month, from, to]: [Option<&str>; 3],
        now: Timestamp,
    ) -> Result<Window, ParseTimeError> {
        let window = match (month, from) {
            (Some(month), None) => self.parse_month(month)?,
            (None, Some(from)) => Window {
                from: self.parse_timestamp(from)?,
                to: to.map_or(Ok(now), |to| self.parse_timestamp(to))?,
            },
            _ => return Err(ParseTimeError::UnspecifiedWindow),
        };
        match window.from < window.to.min(now) {
            true => Ok(Window { to: window.to.min(now), ..window }),
            false => Err(ParseTimeError::EmptyWindow),
        }
    }

    /// Parses a month such as `2026-11`.
    pub fn parse_month(&self, text: &str) -> Result<Window, ParseTimeError> {
        let first_day: Date = format!("{text}-01")
            .parse()
            .map_err(|_| ParseTimeError::InvalidMonth { text: text.into() })?;
        Ok(Window {
            from: self.get_day_start(first_day),
            to: self.get_day_start(first_day.saturating_add(1.month())),
        })
    }

    /// Rounds `timestamp` down to a whole number of `step`s after local midnight.
    pub fn round_down(&self, timestamp: Timestamp, step: Duration) -> Timestamp {
        let midnight = self.get_day_start(self.to_local(timestamp).date());
        let elapsed_micros = timestamp.duration_since(midnight).as_micros() as u64;
        let step = step.as_micros().max(1) as u64;
        // A day can have 25 hours.
        midnight
            + Duration::from_micros(if step >= 86_400_000_000 {
                0
            } else {
                elapsed_micros - elapsed_micros % step
            })
    }

    fn get_day_start(&self, day: Date) -> Timestamp {
        self.0
            .to_timestamp(day.into())
            .map_or(Timestamp::from_micros(i64::MAX), from_jiff_timestamp)
    }

    fn to_local(&self, timestamp: Timestamp) -> DateTime {
        self.0.to_datetime(
            jiff::Timestamp::from_microsecond(timestamp.as_micros())
                .unwrap_or(jiff::Timestamp::MAX),
        )
    }
}

fn from_jiff_timestamp(timestamp: jiff::Timestamp) -> Timestamp {
    Timestamp::from_micros(timestamp.as_microsecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn date_and_month_use_local_time_zone() {
        let zone: Zone = "Europe/Amsterdam".parse().unwrap();
        let timestamp = "2026-10-31T23:30:00Z".parse().unwrap();
        assert_eq!(zone.format_date(timestamp), "2026-11-01");
        assert!(
            zone.parse_month("2026-11").unwrap().contains(timestamp)
                && !zone.parse_month("2026-10").unwrap().contains(timestamp)
        );
        assert_eq!(
            zone.round_down(timestamp, Duration::from_secs(86_400)).to_rfc3339(),
            "2026-10-31T23:00:00Z"
        );
    }

    #[test]
    fn period_ends_at_local_midnight_of_billing_day() {
        for (zone, now, billing_day, expected) in [
            ("UTC", "2027-01-05T00:00:00Z", None, "2027-01-06T00:00:00Z"),
            ("UTC", "2027-01-05T00:00:00Z", Some(5), "2027-02-05T00:00:00Z"),
            ("UTC", "2027-01-31T12:00:00Z", Some(31), "2027-02-28T00:00:00Z"),
            ("UTC", "2027-02-28T12:00:00Z", Some(31), "2027-03-31T00:00:00Z"),
            ("Europe/Amsterdam", "2026-10-24T22:30:00Z", None, "2026-10-25T23:00:00Z"),
            // Daylight saving time skips this midnight.
            ("America/Sao_Paulo", "2018-11-03T12:00:00Z", None, "2018-11-04T03:00:00Z"),
        ] {
            let zone: Zone = zone.parse().unwrap();
            let end = zone.get_period_end(now.parse().unwrap(), billing_day);
            assert_eq!(end.to_rfc3339(), expected, "{zone} at {now}");
        }
    }

    #[test]
    fn ambiguous_local_time_requires_offset() {
        let zone: Zone = "Europe/Amsterdam".parse().unwrap();
        assert!(
            zone.parse_timestamp("2026-10-25T02:30").unwrap_err().to_string().contains("twice")
        );
        assert!(zone.parse_timestamp("2026-10-25T09:30+05:00").is_err());
        assert_eq!(
            zone.parse_timestamp("2026-10-25T02:30:00+01:00").unwrap().to_rfc3339(),
            "2026-10-25T01:30:00Z"
        );
        assert_eq!(
            zone.parse_timestamp("2026-10-25").unwrap().to_rfc3339(),
            "2026-10-24T22:00:00Z"
        );
    }
}
