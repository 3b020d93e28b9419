//! Parses the `Retry-After` header and other delays that a provider requests.

use std::time::{Duration, UNIX_EPOCH};

use super::response::HttpResponse;
use crate::{
    named_enum,
    value::{
        decimal,
        time::{Timestamp, parse_scaled_duration},
    },
};

/// Longer than any billing month. A Unix timestamp that is misread as a number of seconds far
/// exceeds it.
const MAX_PLAUSIBLE_DELAY: Duration = Duration::from_secs(32 * 24 * 3600);

named_enum! {
    /// The format of a provider's delays and reset times. An HTTP date is accepted in every format.
    #[derive(Default)]
    pub enum TimeFormat {
        /// Whole seconds from now.
        #[default]
        Standard,
        DecimalSeconds,
        EpochSeconds,
        EpochMillis,
        Millis,
        /// Such as `6m0s`.
        Duration,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RetryAfter {
    Absent,
    Delay(Duration),
    /// The value is invalid, in the past or implausible. It may parse in a format other than the
    /// configured one.
    Invalid {
        detected_format: Option<TimeFormat>,
    },
}

impl RetryAfter {
    /// Parses the `Retry-After` headers of `response`. If there are several, the longest delay
    /// applies.
    pub fn from_response(
        response: &HttpResponse,
        format: TimeFormat,
        received_at: Timestamp,
    ) -> Self {
        let values: Vec<_> = (response.headers.get_all("retry-after").iter())
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        let provider_time = get_provider_time(response, received_at);
        let parse_header = |text: &str| {
            let parse_list = || {
                text.split(", ")
                    .map(|part| format.parse_delay(part, provider_time))
                    .collect::<Option<Vec<_>>>()
            };
            format.parse_delay(text, provider_time).or_else(|| parse_list()?.into_iter().max())
        };
        match values.iter().filter_map(|text| parse_header(text)).max() {
            Some(delay) => Self::Delay(delay),
            None if values.is_empty() => Self::Absent,
            None => {
                let candidate_formats = [
                    TimeFormat::EpochMillis,
                    TimeFormat::EpochSeconds,
                    TimeFormat::Standard,
                    TimeFormat::DecimalSeconds,
                    TimeFormat::Duration,
                ];
                Self::Invalid {
                    detected_format: candidate_formats.into_iter().find(|candidate| {
                        candidate.parse_delay(&values[0], provider_time).is_some()
                    }),
                }
            }
        }
    }

    pub fn get_delay(&self) -> Option<Duration> {
        match self {
            Self::Delay(delay) => Some(*delay),
            Self::Absent | Self::Invalid { .. } => None,
        }
    }
}

/// Returns the provider's current time, which its absolute times refer to: the `Date` header, or
/// else `received_at`.
pub fn get_provider_time(response: &HttpResponse, received_at: Timestamp) -> Timestamp {
    response.get_header("date").and_then(parse_http_date).unwrap_or(received_at)
}

impl TimeFormat {
    /// Parses `text` as a delay from `provider_time`. Returns `None` if it is invalid, in the past
    /// or above `MAX_PLAUSIBLE_DELAY`.
    pub fn parse_delay(self, text: &str, provider_time: Timestamp) -> Option<Duration> {
        let text = text.trim();
        let delay_until = |timestamp: Timestamp| {
            (timestamp >= provider_time).then(|| timestamp.duration_since(provider_time))
        };
        let delay_until_epoch = |micros| delay_until(Timestamp::default() + micros);
        let delay = match (parse_http_date(text), self) {
            (Some(timestamp), _) => delay_until(timestamp),
            (None, Self::Standard) => {
                decimal::is_digits(text).then(|| parse_scaled_duration(text, 1_000_000))?
            }
            (None, Self::DecimalSeconds) => parse_scaled_duration(text, 1_000_000),
            (None, Self::EpochSeconds) => {
                delay_until_epoch(parse_scaled_duration(text, 1_000_000)?)
            }
            (None, Self::EpochMillis) => delay_until_epoch(parse_scaled_duration(text, 1000)?),
            (None, Self::Millis) => parse_scaled_duration(text, 1000),
            (None, Self::Duration) => humantime::parse_duration(text).ok(),
        };
        delay.filter(|delay| *delay <= MAX_PLAUSIBLE_DELAY)
    }
}

fn parse_http_date(text: &str) -> Option<Timestamp> {
    let timestamp = httpdate::parse_http_date(text).ok()?;
    Some(Timestamp::default() + timestamp.duration_since(UNIX_EPOCH).ok()?)
}

#[cfg(test)]
mod tests {
    use super::{
        TimeFormat::{DecimalSeconds, EpochMillis, EpochSeconds, Standard},
        *,
    };

    /// Unix time 1799139600. The local clock in these tests is very different, and must not affect
    /// the result.
    const DATE: (&str, &str) = ("date", "Tue, 05 Jan 2027 09:00:00 GMT");

    fn parse_retry_after(format: TimeFormat, values: &[&str]) -> RetryAfter {
        let headers: Vec<_> =
            values.iter().map(|value| ("retry-after", *value)).chain([DATE]).collect();
        RetryAfter::from_response(
            &HttpResponse::from_test_parts(429, &headers, ""),
            format,
            Timestamp::default(),
        )
    }

    #[test]
    fn each_format_is_parsed_and_rounded_up() {
        for (format, text, micros) in [
            (Standard, "2", 2_000_000),
            (Standard, "002", 2_000_000),
            (Standard, "0", 0),
            (Standard, "2, 3", 3_000_000),
            (Standard, "Tue, 05 Jan 2027 09:02:00 GMT", 120_000_000),
            (Standard, "Tuesday, 05-Jan-27 09:02:00 GMT", 120_000_000),
            (Standard, "Tue Jan  5 09:02:00 2027", 120_000_000),
            (DecimalSeconds, "0.5", 500_000),
            (DecimalSeconds, "0.0000001", 1),
            (EpochSeconds, "1799139660", 60_000_000),
            (EpochMillis, "1799139600250", 250_000),
        ] {
            assert_eq!(
                parse_retry_after(format, &[text]).get_delay(),
                Some(Duration::from_micros(micros)),
                "{text}"
            );
        }
        assert_eq!(
            parse_retry_after(Standard, &["5", "x", "2"]).get_delay(),
            Some(Duration::from_secs(5))
        );
        assert_eq!(parse_retry_after(Standard, &[]), RetryAfter::Absent);
    }

    #[test]
    fn malformed_past_or_implausible_value_is_invalid() {
        let past = "Tue, 05 Jan 2027 08:59:59 GMT";
        for text in ["-1", "NaN", "99999999999999999999", "", "0,5", "1e3", past] {
            assert_eq!(
                parse_retry_after(Standard, &[text]),
                RetryAfter::Invalid { detected_format: None },
                "{text}"
            );
        }
    }

    #[test]
    fn value_in_other_format_is_invalid_and_format_is_detected() {
        for (configured_format, text, detected_format) in [
            (Standard, "2.0", DecimalSeconds),
            (Standard, "1799139660", EpochSeconds),
            (EpochSeconds, "2", Standard),
        ] {
            assert_eq!(
                parse_retry_after(configured_format, &[text]),
                RetryAfter::Invalid { detected_format: Some(detected_format) }
            );
        }
    }
}
