//! The filters that follow a `|`.

use std::borrow::Cow;

use bigdecimal::{RoundingMode, ToPrimitive};
use serde_json::Value;
use strum::VariantNames;

use super::{
    MAX_OUTPUT_BYTES, RenderError, Scope, SyntaxError, as_list, as_text,
    eval::{EvalResult, as_number},
    fail_invalid, parse_timestamp_value,
    parser::Expr,
};
use crate::{
    named_enum,
    value::{
        decimal::{self, Decimal},
        suggestion,
        time::Zone,
    },
};

named_enum! {
    pub enum Filter {
        Default, Optional, Defined,
        String, Number, Json,
        Round, Abs, Shift, MinorUnits, MajorUnits,
        Upper, Lower, Trim, Truncate, Replace, Only,
        Length, Map,
        Sum,
        Join,
        Utc,
        Seconds,
        Date,
    }
}

impl Filter {
    pub fn from_name(name: &str, argument_count: usize) -> Result<Self, SyntaxError> {
        let unknown_filter_error =
            |_| suggestion::UnknownName::new("filter", name, Self::VARIANTS.iter().copied());
        let filter: Self = name.parse().map_err(unknown_filter_error)?;
        let expected_count = match filter {
            Self::Replace => 2,
            Self::Default
            | Self::Round
            | Self::Shift
            | Self::Truncate
            | Self::Map
            | Self::Join
            | Self::Only
            | Self::Date
            | Self::MinorUnits
            | Self::MajorUnits => 1,
            _ => 0,
        };
        if argument_count == expected_count {
            return Ok(filter);
        }
        Err(SyntaxError::ArgumentCount {
            filter: name.into(),
            expected: expected_count,
            actual: argument_count,
        })
    }

    pub fn apply<'a>(
        self,
        operand: &'a Expr,
        arguments: &'a [Expr],
        scope: &Scope<'a>,
    ) -> EvalResult<'a> {
        if !matches!(self, Self::Default | Self::Optional | Self::Defined) {
            let value = operand.eval(scope)?;
            return self
                .compute_value(&value, arguments, scope)
                .map(Cow::Owned)
                .map_err(|error| error.with_path(operand));
        }
        let present = match operand.eval(scope) {
            Err(RenderError::Undefined(_)) => None,
            other => Some(other?).filter(|value| !value.is_null()),
        };
        match (self, present) {
            (Self::Defined, present) => Ok(Cow::Owned(present.is_some().into())),
            (_, Some(value)) => Ok(value),
            (Self::Default, None) => arguments[0].eval(scope),
            (_, None) => Err(RenderError::Omitted),
        }
    }

    fn compute_value(
        self,
        value: &Value,
        arguments: &[Expr],
        scope: &Scope,
    ) -> Result<Value, RenderError> {
        let eval_text_argument = |index: usize| arguments[index].eval_string(scope);
        let eval_integer_argument = |range| eval_integer(&arguments[0], range, scope);
        Ok(match self {
            Self::String => as_text(value)?.into(),
            Self::Number => decimal::to_json(&as_number(value)?),
            Self::Json => value.to_string().into(),
            Self::Round => {
                let places = eval_integer_argument(0..=50)?;
                decimal::to_json(&as_number(value)?.with_scale_round(places, RoundingMode::HalfUp))
            }
            Self::Abs => decimal::to_json(&as_number(value)?.abs()),
            Self::Shift => {
                shift_decimal_point(as_number(value)?, eval_integer_argument(-50..=50)?)?
            }
            Self::MinorUnits => shift_decimal_point(
                as_number(value)?,
                get_currency_scale(&eval_text_argument(0)?)?,
            )?,
            Self::MajorUnits => shift_decimal_point(
                as_number(value)?,
                -get_currency_scale(&eval_text_argument(0)?)?,
            )?,
            Self::Upper => as_text(value)?.to_uppercase().into(),
            Self::Lower => as_text(value)?.to_lowercase().into(),
            Self::Trim => as_text(value)?.trim().into(),
            Self::Truncate => {
                let max_length = eval_integer_argument(0..=1_000_000)? as usize;
                as_text(value)?.chars().take(max_length).collect::<String>().into()
            }
            Self::Replace => {
                let input = as_text(value)?;
                let from = eval_text_argument(0)?;
                let to = eval_text_argument(1)?;
                check_output_size(input.matches(&from).count(), &to)?;
                input.replace(&from, &to).into()
            }
            Self::Only => {
                let input = as_text(value)?;
                let allowed = eval_text_argument(0)?;
                if let Some(invalid_char) =
                    input.chars().find(|c| !c.is_ascii_alphanumeric() && !allowed.contains(*c))
                {
                    return fail_invalid(format!(
                        "{invalid_char:?} is not a letter, a digit or one of {allowed:?}"
                    ));
                }
                input.into()
            }
            Self::Length => match value {
                Value::Array(items) => items.len().into(),
                other => as_text(other)?.chars().count().into(),
            },
            Self::Map => {
                let field = eval_text_argument(0)?;
                let missing_field_error =
                    || RenderError::Invalid(format!("an item has no `{field}`"));
                let get_field = |item: &Value| {
                    field
                        .split('.')
                        .try_fold(item, |parent, key| parent.get(key))
                        .cloned()
                        .ok_or_else(missing_field_error)
                };
                as_list(value)?.iter().map(get_field).collect::<Result<_, _>>()?
            }
            Self::Sum => {
                let terms = as_list(value)?.iter().map(as_number).collect::<Result<Vec<_>, _>>()?;
                let places = terms.iter().map(Decimal::fractional_digit_count).fold(0, i64::max);
                decimal::to_json(&terms.iter().sum::<Decimal>().with_scale(places))
            }
            Self::Join => {
                let parts = as_list(value)?.iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
                let separator = eval_text_argument(0)?;
                check_output_size(parts.len(), &separator)?;
                parts.join(&separator).into()
            }
            Self::Utc => parse_timestamp_value(value)?.to_rfc3339().into(),
            Self::Seconds => decimal::to_json(
                &Decimal::new(parse_timestamp_value(value)?.as_micros().into(), 6).normalized(),
            ),
            Self::Date => eval_text_argument(0)?
                .parse::<Zone>()
                .or_else(|error| fail_invalid(error.to_string()))?
                .format_date(parse_timestamp_value(value)?)
                .into(),
            Self::Default | Self::Optional | Self::Defined => value.clone(),
        })
    }
}

/// Moves the decimal point by `places`. A shift to the right yields minor units, so a remaining
/// fraction is an error.
fn shift_decimal_point(number: Decimal, places: i64) -> Result<Value, RenderError> {
    let (digits, scale) = number.as_bigint_and_exponent();
    match Decimal::new(digits, scale - places) {
        shifted if places < 0 => Ok(decimal::to_json(&shifted)),
        shifted if shifted.is_integer() => Ok(decimal::to_json(&shifted.with_scale(0))),
        _ => fail_invalid(format!("{number} has more than {places} decimals; round it first")),
    }
}

fn get_currency_scale(currency: &str) -> Result<i64, RenderError> {
    decimal::get_currency_scale(currency)
        .map_or_else(|| fail_invalid(format!("{currency:?} is not a currency code")), Ok)
}

fn eval_integer(
    expr: &Expr,
    range: std::ops::RangeInclusive<i64>,
    scope: &Scope,
) -> Result<i64, RenderError> {
    let number = expr.eval_number(scope)?;
    match number.to_i64() {
        Some(integer) if number.is_integer() && range.contains(&integer) => Ok(integer),
        _ => fail_invalid(format!(
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        )),
    }
}

/// Checks the size of `text` repeated `repeat_count` times before allocating, since both may come
/// from a payload.
fn check_output_size(repeat_count: usize, text: &str) -> Result<(), RenderError> {
    if repeat_count.saturating_mul(text.len()) > MAX_OUTPUT_BYTES {
        return fail_invalid(format!("the result exceeds {} MiB", MAX_OUTPUT_BYTES >> 20));
    }
    Ok(())
}
