//! Conditions on a JSON document, as configured in `expect`, `pending`, `match` and rules.

use serde_json::Value;

use crate::{
    template::{RenderError, Scope, Template, TemplateDependencies, summarize_value},
    value::{
        comparison::{Comparison, format_value, is_value_match},
        decimal::{self, Decimal},
        pointer::Pointer,
    },
};

/// A list of predicates that must all be true.
#[derive(Clone, Debug, Default)]
pub struct Conditions(pub Vec<(Pointer, Predicate)>);

#[derive(Clone, Debug)]
pub enum Predicate {
    OneOf(Vec<Template>),
    /// A value is present unless it is missing, null, an empty string or an empty list.
    Present(bool),
    Contains(String),
    /// A number that differs from the template's value by at most the tolerance.
    Near(Template, Decimal),
}

/// Conditions whose templates are rendered.
#[derive(Debug)]
pub struct Criteria<'a>(Vec<(&'a Pointer, &'a Predicate, Vec<Value>)>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().flat_map(|(_, predicate)| predicate.get_templates())
    }

    /// Returns whether some templates use variables, which distinguish one action from another, and
    /// all of those are omitted in `scope`.
    pub fn has_only_constants_after_render(&self, scope: &Scope) -> bool {
        let is_variable = |template: &&Template| {
            TemplateDependencies::from_templates([*template]).iter_variables().next().is_some()
        };
        let mut variable_templates = self.iter_templates().filter(is_variable).peekable();
        variable_templates.peek().is_some()
            && variable_templates.all(|template| template.render_optional(scope) == Ok(None))
    }

    /// Renders the templates. A predicate is dropped if all its values are omitted.
    pub fn render(&self, scope: &Scope) -> Result<Criteria<'_>, RenderError> {
        let mut criteria = Vec::new();
        for (pointer, predicate) in &self.0 {
            let values = predicate
                .get_templates()
                .iter()
                .filter_map(|template| template.render_optional(scope).transpose());
            let values: Vec<_> = values.collect::<Result<_, _>>()?;
            if !values.is_empty() || predicate.get_templates().is_empty() {
                criteria.push((pointer, predicate, values));
            }
        }
        Ok(Criteria(criteria))
    }
}

impl Predicate {
    fn describe_expected(&self, values: &[Value], format_value: fn(&Value) -> String) -> String {
        match self {
            Self::OneOf(_) => values.iter().map(format_value).collect::<Vec<_>>().join(" or "),
            Self::Near(_, tolerance) => {
                format!("{}, give or take {tolerance}", format_value(&values[0]))
            }
            Self::Present(true) => "a value".into(),
            Self::Present(false) => "no value".into(),
            Self::Contains(text) => format!("text with {text:?}"),
        }
    }

    fn get_templates(&self) -> &[Template] {
        match self {
            Self::OneOf(templates) => templates,
            Self::Near(template, _) => std::slice::from_ref(template),
            Self::Present(_) | Self::Contains(_) => &[],
        }
    }
}

impl Criteria<'_> {
    /// Like [`Self::matches`], but returns `false` if there are no predicates.
    pub fn is_nonempty_match(&self, document: &Value) -> bool {
        !self.0.is_empty() && self.matches(document)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Retains only the predicates on fields that exist in `document`.
    pub fn retain_fields_in(mut self, document: &Value) -> Self {
        self.0.retain(|(pointer, ..)| pointer.find_first(document).is_some());
        self
    }

    pub fn matches(&self, document: &Value) -> bool {
        self.find_failing(document, is_value_match).next().is_none()
    }

    /// Like [`Self::matches`], but compares two strings as text: as references, `"2026.1"` and
    /// `"2026.10"` differ.
    pub fn matches_exactly(&self, document: &Value) -> bool {
        let is_exact_match = |expected: &Value, actual: &Value| match (expected, actual) {
            (Value::String(expected), Value::String(actual)) => expected == actual,
            _ => is_value_match(expected, actual),
        };
        self.find_failing(document, is_exact_match).next().is_none()
    }

    /// Describes the predicates that `document` fails, or returns `None` if all pass.
    pub fn describe_differences(&self, document: &Value) -> Option<String> {
        let describe = |(pointer, predicate, values): &(&Pointer, &Predicate, Vec<Value>)| {
            let actual = pointer.find_first(document).map_or("missing".into(), summarize_value);
            let expected = predicate.describe_expected(values, summarize_value);
            format!("{pointer} is {actual}, expected {expected}")
        };
        let differences: Vec<_> =
            self.find_failing(document, is_value_match).map(describe).collect();
        (!differences.is_empty()).then(|| differences.join("; "))
    }

    /// Returns one row for each predicate, with its expected value and the actual value in
    /// `document`.
    pub fn compare_fields(&self, document: &Value) -> Vec<Comparison> {
        let failing: Vec<_> =
            self.find_failing(document, is_value_match).map(|(pointer, ..)| *pointer).collect();
        let row = |(pointer, predicate, values): &(&Pointer, &Predicate, Vec<Value>)| Comparison {
            field: pointer.to_string(),
            expected: Some(predicate.describe_expected(values, format_value)),
            actual: pointer.find_first(document).map(format_value),
            is_match: !failing.contains(pointer),
        };
        self.0.iter().map(row).collect()
    }

    /// Describes the values that pass only because of a tolerance, or returns `None` if there are
    /// none.
    pub fn describe_deviations(&self, document: &Value) -> Option<String> {
        let deviation = |(pointer, predicate, values): &(&Pointer, &Predicate, Vec<Value>)| {
            let Predicate::Near(..) = predicate else { return None };
            let difference = compute_difference(&values[0], pointer.find_first(document)?)
                .filter(|difference| *difference != 0)?;
            Some(format!(
                "{pointer} differs by {} from {}, within its tolerance",
                difference.to_plain_string(),
                summarize_value(&values[0])
            ))
        };
        self.0
            .iter()
            .filter_map(deviation)
            .reduce(|joined, description| format!("{joined}; {description}"))
    }

    /// Iterates over the predicates, each with its field and its rendered values.
    pub fn iter(&self) -> impl Iterator<Item = (&Pointer, &Predicate, &[Value])> {
        self.0.iter().map(|(pointer, predicate, values)| (*pointer, *predicate, values.as_slice()))
    }

    fn find_failing<'a>(
        &'a self,
        document: &'a Value,
        is_match: impl Fn(&Value, &Value) -> bool + 'a,
    ) -> impl Iterator<Item = &'a (&'a Pointer, &'a Predicate, Vec<Value>)> {
        self.0.iter().filter(move |(pointer, predicate, values)| {
            let mut actual_values = pointer.find_all(document).into_iter();
            !match predicate {
                Predicate::OneOf(_) => actual_values
                    .any(|actual| values.iter().any(|expected| is_match(expected, actual))),
                Predicate::Near(_, tolerance) => actual_values
                    .filter_map(|actual| compute_difference(&values[0], actual))
                    .any(|difference| difference.abs() <= *tolerance),
                Predicate::Present(expected) => actual_values.any(is_present) == *expected,
                Predicate::Contains(substring) => {
                    actual_values.filter_map(Value::as_str).any(|text| text.contains(substring))
                }
            }
        })
    }
}

fn compute_difference(expected: &Value, actual: &Value) -> Option<Decimal> {
    Some(decimal::from_json(actual)? - decimal::from_json(expected)?)
}

fn is_present(value: &Value) -> bool {
    !(value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty))
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::template::EvaluationLimits;

    #[test]
    fn amounts_compare_by_value_and_ids_exactly() {
        for (left, right, is_match) in [
            (r#""363.0""#, r#""363.00""#, true),
            ("10.10", r#""10.1""#, true),
            ("4960820000000000001", "4960820000000000000", false),
            (r#""007""#, r#""7""#, false),
            ("19.99", "1999", false),
            ("null", "0", false),
            (r#"[{"a": 1}]"#, r#"[{"a": "1.0", "b": 2}]"#, true),
            ("[1]", "[1, 1]", false),
        ] {
            let [left, right] = [left, right].map(|text| serde_json::from_str(text).unwrap());
            assert_eq!(is_value_match(&left, &right), is_match, "{left} and {right}");
        }
    }

    #[test]
    fn missing_value_fails_one_of() {
        let predicate =
            Predicate::OneOf(vec![Template::Literal(Value::Null), Template::Literal(5.into())]);
        let conditions = Conditions(vec![("/total".parse().unwrap(), predicate)]);
        let criteria =
            conditions.render(&Scope::new(&Map::new(), &EvaluationLimits::default())).unwrap();
        assert_eq!(
            criteria.describe_differences(&json!({})).unwrap(),
            "/total is missing, expected null or 5"
        );
        assert_eq!(criteria.describe_differences(&json!({"total": "5.00"})), None);
    }
}
