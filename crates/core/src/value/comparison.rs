//! Field-by-field comparison of expected and actual values.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{decimal, text::truncate_text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub field: String,
    /// The requested value, or the source's value. `None` if the field is missing.
    #[serde(rename = "ours")]
    pub expected: Option<String>,
    #[serde(rename = "theirs")]
    pub actual: Option<String>,
    #[serde(rename = "agrees")]
    pub is_match: bool,
}

/// Formats `value` for display: strings are unquoted, and the text is truncated to 500 characters.
pub fn format_value(value: &Value) -> String {
    truncate_text(&value.as_str().map_or_else(|| value.to_string(), String::from), 500)
}

/// Returns each leaf value of `document` with its JSON Pointer. Empty objects and arrays are
/// leaves.
pub fn flatten_fields(document: &Value) -> Vec<(String, &Value)> {
    fn collect_leaves<'a>(
        pointer: String,
        value: &'a Value,
        leaves: &mut Vec<(String, &'a Value)>,
    ) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(name, field)| {
                    collect_leaves(
                        format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                        field,
                        leaves,
                    )
                })
            }
            Value::Array(items) if !items.is_empty() => {
                (0..).zip(items).for_each(|(index, item): (usize, _)| {
                    collect_leaves(format!("{pointer}/{index}"), item, leaves)
                })
            }
            _ => leaves.push((pointer, value)),
        }
    }
    let mut leaves = Vec::new();
    collect_leaves(String::new(), document, &mut leaves);
    leaves
}

/// Compares `expected` and `actual` field by field. Rows that differ are sorted first.
pub fn compare_fields(expected: &Value, actual: &Value) -> Vec<Comparison> {
    let mut pairs = BTreeMap::<_, [Option<&Value>; 2]>::new();
    for (side, document) in [expected, actual].into_iter().enumerate() {
        flatten_fields(document)
            .into_iter()
            .for_each(|(pointer, value)| pairs.entry(pointer).or_default()[side] = Some(value));
    }
    let compare = |(field, [expected, actual]): (String, [Option<&Value>; 2])| Comparison {
        field,
        expected: expected.map(format_value),
        actual: actual.map(format_value),
        is_match: expected
            .zip(actual)
            .is_some_and(|(expected, actual)| is_value_match(expected, actual)),
    };
    let mut rows: Vec<_> = pairs.into_iter().map(compare).collect();
    rows.sort_by_key(|row| row.is_match);
    rows
}

/// Like [`is_value_match`], but objects must have the same fields.
pub fn is_value_equal(left: &Value, right: &Value) -> bool {
    is_value_match(left, right) && is_value_match(right, left)
}

/// Compares numbers by value, also inside strings. An `actual` object may have additional fields.
pub fn is_value_match(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(left, right)| is_value_match(left, right))
        }
        (Value::Object(expected), Value::Object(actual)) => expected
            .iter()
            .all(|(key, left)| actual.get(key).is_some_and(|right| is_value_match(left, right))),
        _ => {
            expected == actual
                || decimal::from_json(expected)
                    .is_some_and(|left| decimal::from_json(actual) == Some(left))
        }
    }
}
