//! Parses numbers and dates in spreadsheet formats. An ambiguous value is an error.

use sluis_core::value::{decimal::is_digits, time::Timestamp};

use super::options::{CsvOptions, DateOrder, DecimalMark};

/// The reason that a cell is invalid. Each message continues `COLUMN is "CELL", `.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CellError {
    #[error(
        "a number whose digits the spreadsheet has dropped; format that column as text and export it again"
    )]
    ScientificNotation,
    #[error("which is either {point} or {comma}; pass --decimal point or --decimal comma")]
    AmbiguousNumber { point: String, comma: String },
    #[error("which is either {dmy} or {mdy}; pass --dates dmy or --dates mdy")]
    AmbiguousDate { dmy: String, mdy: String },
    #[error("which is not a valid date; if it is text, pass its column to --text")]
    InvalidDate,
    #[error("a date with a two-digit year; export it with a four-digit year")]
    TwoDigitYear,
    #[error("which is not a whole number")]
    NotInteger,
    #[error("which is neither true nor false")]
    NotBoolean,
    #[error("which is not a JSON list")]
    NotJsonList,
}

/// Normalizes `1.355,90` to `1355.90` and `31-12-2026` to `2026-12-31`. Returns any other text
/// unchanged.
pub fn normalize_cell(cell: &str, csv_options: &CsvOptions) -> Result<String, CellError> {
    let (day, time) = match reject_scientific_notation(cell)?.split_once(' ') {
        Some((day, time))
            if time.starts_with(|c: char| c.is_ascii_digit()) && time.contains(':') =>
        {
            (day, &cell[day.len()..])
        }
        _ => (cell, ""),
    };
    Ok(match parse_date(day, csv_options.dates)? {
        Some(date) => date + time,
        None => parse_number(cell, csv_options.decimal)?.unwrap_or_else(|| cell.into()),
    })
}

/// Rejects a cell such as `4,96082E+17`. A spreadsheet saves a long id in that form, which loses
/// digits.
pub fn reject_scientific_notation(cell: &str) -> Result<&str, CellError> {
    let is_scientific = cell.to_uppercase().split_once("E+").is_some_and(|(digits, exponent)| {
        is_digits(&digits.trim_start_matches('-').replacen([',', '.'], "", 1))
            && is_digits(exponent)
    });
    match is_scientific {
        true => Err(CellError::ScientificNotation),
        false => Ok(cell),
    }
}

fn parse_number(cell: &str, mark: Option<DecimalMark>) -> Result<Option<String>, CellError> {
    let is_space_or_currency = |c: char| c.is_whitespace() || "€$£".contains(c);
    let trimmed = cell.trim_matches(is_space_or_currency);
    let negative = (trimmed.strip_prefix(['-', '−']).or(trimmed.strip_suffix('-')))
        .or(trimmed.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')));
    let digits = negative.unwrap_or(trimmed).trim_matches(is_space_or_currency);
    // Without a separator or a currency symbol, the cell may be a code such as a telephone number.
    if !cell.contains([',', '.', '€', '$', '£']) {
        return Ok(None);
    }
    let candidates = [(DecimalMark::Point, '.', ','), (DecimalMark::Comma, ',', '.')].map(
        |(candidate_mark, decimal, thousands)| {
            parse_grouped_number(digits, decimal, thousands)
                .filter(|_| mark.is_none_or(|mark| mark == candidate_mark))
        },
    );
    let number = match candidates {
        [Some(point), Some(comma)] if point != comma => {
            return Err(CellError::AmbiguousNumber { point, comma });
        }
        [point, comma] => point.or(comma),
    };
    Ok(number.map(|number| if negative.is_some() { format!("-{number}") } else { number }))
}

fn parse_grouped_number(text: &str, decimal: char, thousands: char) -> Option<String> {
    let (integer_part, fraction) = text
        .split_once(decimal)
        .map_or((text, None), |(integer_part, fraction)| (integer_part, Some(fraction)));
    let groups: Vec<_> = integer_part.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let is_grouped = groups[0].len() <= 3
        && groups[0] != "0"
        && groups[1..].iter().all(|group| group.len() == 3);
    let is_number = groups.iter().all(|group| is_digits(group)) && fraction.is_none_or(is_digits);
    let has_leading_zero = groups[0].len() > 1 && groups[0].starts_with('0');
    (is_number && !has_leading_zero && (groups.len() == 1 || is_grouped)).then(|| {
        groups.concat() + &fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default()
    })
}

fn parse_date(cell: &str, order: Option<DateOrder>) -> Result<Option<String>, CellError> {
    let Some(separator) = cell.chars().find(|c| "-/.".contains(*c)) else { return Ok(None) };
    let parts: Vec<_> = cell.split(separator).collect();
    let to_iso_date = |year: &str, month: &str, day: &str| {
        let date = format!("{year}-{month:0>2}-{day:0>2}");
        format!("{date}T00:00:00Z").parse::<Timestamp>().ok().map(|_| date)
    };
    match (
        parts.as_slice(),
        parts
            .iter()
            .map(|part| if is_digits(part) { part.len() } else { 0 })
            .collect::<Vec<_>>()
            .as_slice(),
    ) {
        ([year, month, day], [4, 1 | 2, 1 | 2]) if separator != '.' => {
            Ok(to_iso_date(year, month, day))
        }
        ([first, second, year], [1 | 2, 1 | 2, 4]) => {
            let dmy = to_iso_date(year, second, first).filter(|_| order != Some(DateOrder::Mdy));
            match (dmy, to_iso_date(year, first, second).filter(|_| order != Some(DateOrder::Dmy)))
            {
                (Some(dmy), Some(mdy)) if dmy != mdy => Err(CellError::AmbiguousDate { dmy, mdy }),
                (None, None) => Err(CellError::InvalidDate),
                (dmy, mdy) => Ok(dmy.or(mdy)),
            }
        }
        (_, [1 | 2, 1 | 2, 2]) if separator == '/' => Err(CellError::TwoDigitYear),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalize_test_cell(
        cell: &str,
        decimal: Option<DecimalMark>,
        dates: Option<DateOrder>,
    ) -> Result<String, CellError> {
        normalize_cell(
            cell,
            &CsvOptions { key_column: String::new(), decimal, dates, text: Vec::new() },
        )
    }

    #[test]
    fn unambiguous_numbers_and_dates_are_normalized() {
        for (cell, value) in [
            ("1.355,90", "1355.90"),
            ("1,355.90", "1355.90"),
            ("1 355,90", "1355.90"),
            ("1.234.567", "1234567"),
            ("10,10", "10.10"),
            ("0,355", "0.355"),
            ("€ -1.355,90", "-1355.90"),
            ("-€ 5", "-5"),
            ("€ 5", "5"),
            ("(12.50)", "-12.50"),
            ("12,50-", "-12.50"),
            ("31-12-2026", "2026-12-31"),
            ("12/31/2026", "2026-12-31"),
            ("5-5-2026", "2026-05-05"),
            ("31-12-2026 9:05", "2026-12-31 9:05"),
            ("2026/1/2", "2026-01-02"),
        ] {
            assert_eq!(normalize_test_cell(cell, None, None).as_deref(), Ok(value), "{cell}");
        }
    }

    #[test]
    fn other_text_is_unchanged() {
        for cell in [
            "007",
            "4960820000000000001",
            "1234 AB",
            "612 345 678",
            "1,2,3",
            "2026.10",
            "1.2.3",
            "12E5",
            "06-12345678",
        ] {
            assert_eq!(normalize_test_cell(cell, None, None).as_deref(), Ok(cell));
        }
    }

    #[test]
    fn ambiguous_or_invalid_cell_is_rejected_unless_option_disambiguates() {
        for cell in [
            "1.355",
            "1,355",
            "01-02-2026",
            "01/02/2026 10:00",
            "31-02-2026",
            "1/2/26",
            "4,96082E+17",
            "4.96082e+17",
        ] {
            assert!(normalize_test_cell(cell, None, None).is_err(), "{cell}");
        }
        assert_eq!(normalize_test_cell("1.355", Some(DecimalMark::Comma), None).unwrap(), "1355");
        assert_eq!(normalize_test_cell("1.355", Some(DecimalMark::Point), None).unwrap(), "1.355");
        assert_eq!(
            normalize_test_cell("01-02-2026", None, Some(DateOrder::Dmy)).unwrap(),
            "2026-02-01"
        );
    }

    #[test]
    fn ambiguous_number_reports_both_values() {
        assert_eq!(
            normalize_test_cell("1.355", None, None),
            Err(CellError::AmbiguousNumber { point: "1.355".into(), comma: "1355".into() })
        );
    }
}
