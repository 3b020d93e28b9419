//! Evaluates expressions.

use std::borrow::Cow;

use bigdecimal::{ToPrimitive, Zero};
use serde_json::Value;

use super::{
    RenderError, Scope, as_text, estimate_size, fail_invalid, fail_type_mismatch, parser::Expr,
};
use crate::value::{
    comparison::is_value_equal,
    decimal::{self, Decimal},
};

pub type EvalResult<'a> = Result<Cow<'a, Value>, RenderError>;

impl Expr {
    pub fn eval<'a>(&'a self, scope: &Scope<'a>) -> EvalResult<'a> {
        let undefined_error =
            || RenderError::Undefined(self.to_path().unwrap_or_else(|| "a value".into()));
        let value = match self {
            Self::Literal(value) => Cow::Borrowed(value),
            Self::Variable(name) => {
                Cow::Borrowed(scope.get_variable(name).ok_or_else(undefined_error)?)
            }
            Self::Field(operand, name) => {
                select_child(operand.eval(scope)?, |operand| operand.get(name))
                    .ok_or_else(undefined_error)?
            }
            Self::Index(operand, index) => {
                let index = index.eval(scope)?;
                let undefined_error = || {
                    RenderError::Undefined(format!(
                        "{}[{}]",
                        operand.to_path().unwrap_or_default(),
                        super::summarize_value(&index)
                    ))
                };
                select_child(operand.eval(scope)?, |operand| get_item(operand, &index))
                    .ok_or_else(undefined_error)?
            }
            Self::Filter(operand, filter, arguments) => filter.apply(operand, arguments, scope)?,
            Self::Not(inner) => Cow::Owned((!inner.eval_bool(scope)?).into()),
            Self::Binary(left, operator, right) => {
                Cow::Owned(eval_binary(left, operator, right, scope)?)
            }
            Self::Conditional { test, then, .. } if test.eval_bool(scope)? => then.eval(scope)?,
            Self::Conditional { otherwise, .. } => otherwise.eval(scope)?,
        };
        scope.record_step(if let Cow::Owned(computed) = &value {
            estimate_size(computed)
        } else {
            0
        })?;
        Ok(value)
    }

    /// Evaluates a condition. Only `true` and `false` are accepted; `"false"` and `0` are not
    /// coerced.
    pub fn eval_bool(&self, scope: &Scope) -> Result<bool, RenderError> {
        match self.eval(scope)?.as_ref() {
            Value::Bool(flag) => Ok(*flag),
            other => {
                fail_type_mismatch("true or false", other).map_err(|error| error.with_path(self))
            }
        }
    }

    pub fn eval_number(&self, scope: &Scope) -> Result<Decimal, RenderError> {
        as_number(self.eval(scope)?.as_ref()).map_err(|error| error.with_path(self))
    }

    pub fn eval_string(&self, scope: &Scope) -> Result<String, RenderError> {
        let value = self.eval(scope)?;
        as_text(&value).map(Cow::into_owned).map_err(|error| error.with_path(self))
    }
}

pub fn as_number(value: &Value) -> Result<Decimal, RenderError> {
    decimal::from_json(value).map_or_else(|| fail_type_mismatch("a number", value), Ok)
}

fn select_child<'a>(
    operand: Cow<'a, Value>,
    select: impl Fn(&Value) -> Option<&Value>,
) -> Option<Cow<'a, Value>> {
    match operand {
        Cow::Borrowed(operand) => select(operand).map(Cow::Borrowed),
        Cow::Owned(operand) => select(&operand).cloned().map(Cow::Owned),
    }
}

fn get_item<'a>(operand: &'a Value, index: &Value) -> Option<&'a Value> {
    let Value::Array(items) = operand else {
        // A numeric index matches a key by value, so 21.0 finds the key "21".
        let find_by_number = || {
            decimal::from_json(index).and_then(|number| {
                operand
                    .as_object()?
                    .iter()
                    .find(|(key, _)| decimal::parse(key).as_ref() == Some(&number))
            })
        };
        return operand
            .get(as_text(index).ok()?.as_ref())
            .or_else(|| find_by_number().filter(|_| index.is_number()).map(|(_, value)| value));
    };
    let position = decimal::from_json(index).filter(Decimal::is_integer)?.to_isize()?;
    items.get(if position < 0 {
        items.len().checked_add_signed(position)?
    } else {
        position.unsigned_abs()
    })
}

fn eval_binary(
    left: &Expr,
    operator: &str,
    right: &Expr,
    scope: &Scope,
) -> Result<Value, RenderError> {
    match operator {
        "and" => return Ok((left.eval_bool(scope)? && right.eval_bool(scope)?).into()),
        "or" => return Ok((left.eval_bool(scope)? || right.eval_bool(scope)?).into()),
        "~" => return Ok((left.eval_string(scope)? + right.eval_string(scope)?.as_str()).into()),
        "==" | "!=" => {
            let is_equal = is_value_equal(left.eval(scope)?.as_ref(), right.eval(scope)?.as_ref());
            return Ok((is_equal == (operator == "==")).into());
        }
        _ => {}
    }
    let left = left.eval_number(scope)?;
    let right = right.eval_number(scope)?;
    // `bigdecimal` drops trailing zeros in some operations, but an amount must preserve its scale.
    let scales = [&left, &right].map(|operand| operand.fractional_digit_count().max(0));
    let max_scale = scales[0].max(scales[1]);
    Ok(match operator {
        "<" => (left < right).into(),
        "<=" => (left <= right).into(),
        ">" => (left > right).into(),
        ">=" => (left >= right).into(),
        "+" => decimal::to_json(&(left + right).with_scale(max_scale)),
        "-" => decimal::to_json(&(left - right).with_scale(max_scale)),
        "*" => decimal::to_json(&(left * right).with_scale(scales[0] + scales[1])),
        _ if right.is_zero() => return fail_invalid("division by zero"),
        _ => decimal::to_json(&(left / right)),
    })
}
