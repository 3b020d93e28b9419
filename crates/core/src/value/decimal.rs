//! Exact decimal numbers. Amounts and ids are never converted to floating point.

use std::str::FromStr;

pub use bigdecimal::BigDecimal as Decimal;
use iso_currency::Currency;
use serde_json::Value;

/// The maximum number of digits on either side of the decimal point. It prevents `1e999999999` from
/// exhausting memory.
const MAX_DIGITS: u64 = 200;

/// Converts a JSON number, or a string in plain decimal notation. Returns `None` for strings such
/// as `"007"` and `"1e3"`, which are identifiers.
pub fn from_json(value: &Value) -> Option<Decimal> {
    match value {
        Value::Number(number) => parse_bounded(number.as_str()),
        Value::String(text) => parse(text),
        _ => None,
    }
}

/// Parses digits with an optional minus sign and fraction, and no leading zero.
pub fn parse(text: &str) -> Option<Decimal> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (integer_part, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_plain = is_digits(integer_part)
        && is_digits(fraction)
        && (integer_part == "0" || !integer_part.starts_with('0'));
    is_plain.then(|| parse_bounded(text))?
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Converts `number` to JSON, with its trailing zeros and without an exponent.
pub fn to_json(number: &Decimal) -> Value {
    // The library would write a zero with an exponent as `00`.
    let number = number.with_scale(number.fractional_digit_count().max(0));
    Value::Number(number.to_plain_string().parse().expect("a plain decimal is a JSON number"))
}

/// Returns the ISO 4217 number of decimal places of `currency`, or `None` if it is not a
/// three-letter code. Returns 2 for a code that ISO 4217 does not list, or lists without a minor
/// unit.
pub fn get_currency_scale(currency: &str) -> Option<i64> {
    let is_code = currency.len() == 3 && currency.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_code.then(|| {
        let exponent =
            Currency::from_code(&currency.to_ascii_uppercase()).and_then(Currency::exponent);
        exponent.map_or(2, i64::from)
    })
}

/// Formats `amount` with at least the decimal places of `currency`, without rounding.
pub fn format_amount(amount: &Decimal, currency: &str) -> String {
    let scale = amount.fractional_digit_count().max(get_currency_scale(currency).unwrap_or(0));
    amount.with_scale(scale).to_plain_string()
}

/// Serializes a decimal as a string, so that no client parses it as a float.
pub mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Decimal;

    pub fn serialize<S: Serializer>(number: &Decimal, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&number.to_plain_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Decimal, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}

fn parse_bounded(text: &str) -> Option<Decimal> {
    let number = (text.len() as u64 <= 2 * MAX_DIGITS).then(|| Decimal::from_str(text).ok())??;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_strings_are_numbers() {
        for text in ["0", "-1.50", "4960820000000000001"] {
            assert_eq!(to_json(&parse(text).unwrap()).to_string(), text);
        }
        for text in ["", "007", "1e3", "1.", ".5", "+1", "1,5", " 1", "NaN", "1_000"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn currency_scale_is_stable_for_every_three_letter_code() {
        let exceptions = [
            (0, "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"),
            (3, "BHD IQD JOD KWD LYD OMR TND"),
            (4, "CLF UYW"),
        ];
        for index in 0..26_u32.pow(3) {
            let letters = [index / 676, index / 26, index].map(|digit| b'A' + (digit % 26) as u8);
            let code = str::from_utf8(&letters).unwrap();
            let exception = exceptions.iter().find(|(_, codes)| codes.contains(code));
            let expected = exception.map_or(2, |(scale, _)| *scale);
            assert_eq!(get_currency_scale(code), Some(expected), "{code}");
        }
        assert_eq!(get_currency_scale("jpy"), Some(0));
        for text in ["", "EU", "EURO", "E R", "978", "€"] {
            assert_eq!(get_currency_scale(text), None, "{text}");
        }
    }

    #[test]
    fn huge_exponent_is_rejected() {
        assert_eq!(from_json(&serde_json::from_str("1e999999999").unwrap()), None);
        assert_eq!(from_json(&serde_json::from_str("1e2").unwrap()), parse("100"));
        assert_eq!(to_json(&from_json(&serde_json::from_str("0e1").unwrap()).unwrap()), 0);
    }
}
