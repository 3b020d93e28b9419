//! Converts a template value to a timestamp.

use std::time::Duration;

use serde_json::Value;

use super::{RenderError, as_text, fail_type_mismatch};
use crate::value::time::{Timestamp, parse_scaled_duration};

/// Parses a time with an offset, or seconds since 1970. A time without an offset is ambiguous and
/// is rejected.
pub fn parse_timestamp_value(value: &Value) -> Result<Timestamp, RenderError> {
    const YEAR_5000: Duration = Duration::from_secs(95_000_000_000);
    let text = as_text(value)?;
    let parse_epoch_seconds = || {
        parse_scaled_duration(&text, 1_000_000)
            .filter(|duration| *duration < YEAR_5000)
            .map(|duration| Timestamp::default() + duration)
    };
    text.parse().ok().or_else(parse_epoch_seconds).map_or_else(
        || fail_type_mismatch("a time with an offset, or seconds since 1970", value),
        Ok,
    )
}
