//! Arguments and value parsers that several commands share.

use clap::Args;
use sluis_core::value::{
    suggestion::UnknownName,
    time::{Timestamp, Zone},
};
use strum::VariantNames;

#[derive(Args)]
pub struct Period {
    /// The start date or time (inclusive), such as 2027-01-05 or 2027-01-05T09:00
    #[arg(long)]
    pub from: Option<String>,
    /// The end date or time (exclusive); defaults to now
    #[arg(long, requires = "from")]
    pub to: Option<String>,
    /// A calendar month, such as 2026-11
    #[arg(long, conflicts_with = "from")]
    pub month: Option<String>,
    /// The time zone of dates and times without an offset, such as Europe/Amsterdam
    #[arg(long, value_name = "NAME")]
    pub time_zone: Option<Zone>,
}

impl Period {
    pub fn as_month_from_to(&self) -> [Option<&str>; 3] {
        [&self.month, &self.from, &self.to].map(Option::as_deref)
    }
}

/// The reason that a value parser rejects an argument. `clap` prints the argument before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    #[error(transparent)]
    UnknownChoice(#[from] UnknownName),
    #[error("expected a date, time and offset, such as 2027-01-05T09:00:00+01:00")]
    InvalidTimestamp,
    #[error("expected NAME=VALUE")]
    MissingEqualsSign,
    #[error("expected 1 to 100 letters, digits, hyphens and underscores")]
    InvalidName,
}

pub fn parse_choice<T: std::str::FromStr + VariantNames>(text: &str) -> Result<T, ArgumentError> {
    text.parse().map_err(|_| UnknownName::new("value", text, T::VARIANTS.iter().copied()).into())
}

pub fn parse_timestamp(text: &str) -> Result<Timestamp, ArgumentError> {
    text.parse().map_err(|_| ArgumentError::InvalidTimestamp)
}

pub fn parse_name_value(text: &str) -> Result<(String, String), ArgumentError> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or(ArgumentError::MissingEqualsSign)
}

#[cfg(test)]
mod tests {
    use sluis_core::value::pool::Pool;

    use super::*;

    #[test]
    fn invalid_arguments_report_their_variant() {
        assert_eq!(parse_timestamp("2027-01-05"), Err(ArgumentError::InvalidTimestamp));
        assert_eq!(parse_name_value("name"), Err(ArgumentError::MissingEqualsSign));
        std::assert_matches!(
            parse_choice::<Pool>("lvie"),
            Err(ArgumentError::UnknownChoice(UnknownName { name, .. })) if name == "lvie"
        );
    }
}
