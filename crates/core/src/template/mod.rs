//! Templates: JSON values with `{{ expressions }}` in their strings.
//!
//! The language is custom because general template engines compute with floats, repeat a string
//! when it is multiplied and order `"5.00"` after `1000`. Here every number is exact, a type
//! mismatch is an error, and [`TemplateDependencies`] lists the payload fields that a template
//! uses.

pub mod condition;
mod eval;
mod field_usage;
mod filters;
#[cfg(test)]
mod fuzz;
mod lexer;
mod parser;
mod syntax_error;
#[cfg(test)]
mod tests;
mod timestamp;

use std::{borrow::Cow, cell::Cell};

use serde_json::{Map, Value};

use self::parser::Expr;
pub use self::{
    field_usage::TemplateDependencies, syntax_error::SyntaxError, timestamp::parse_timestamp_value,
};

/// The maximum number of expressions and loop iterations that one action's templates may evaluate.
const MAX_STEPS: u32 = 2_000_000;
/// The maximum bytes of values that one action's templates may output.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub enum Template {
    Literal(Value),
    /// A string that is one expression, and so retains that expression's JSON type.
    Expression(Expr),
    Text(Vec<TextSegment>),
    List(Vec<Template>),
    Object(Vec<(String, Template)>),
    /// `{ for = "line in payload.lines", each = … }`. Inside a list, its items join that list.
    Each {
        name: String,
        list: Expr,
        body: Box<Template>,
    },
    /// `{ if = "…", then = … }`. When false, its key or list item is omitted.
    When {
        test: Expr,
        then: Box<Template>,
    },
}

#[derive(Clone, Debug)]
pub enum TextSegment {
    Literal(String),
    Expression(Expr),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    #[error("`{0}` is undefined")]
    Undefined(String),
    /// Raised by the `optional` filter and caught by the enclosing list or object.
    #[error("a required value was omitted")]
    Omitted,
    #[error("{0}")]
    Invalid(String),
}

/// The variables visible to templates, and the counters for the evaluation limits.
pub struct Scope<'a> {
    variables: &'a Map<String, Value>,
    local: Option<(&'a str, &'a Value, &'a Scope<'a>)>,
    limits: &'a EvaluationLimits,
}

#[derive(Default)]
pub struct EvaluationLimits {
    step_count: Cell<u32>,
    byte_count: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(variables: &'a Map<String, Value>, limits: &'a EvaluationLimits) -> Self {
        Self { variables, local: None, limits }
    }

    /// Returns a child scope in which `name` is bound to `value`.
    pub fn with_variable(&'a self, name: &'a str, value: &'a Value) -> Self {
        Self { variables: self.variables, local: Some((name, value, self)), limits: self.limits }
    }

    pub(crate) fn get_variable(&self, name: &str) -> Option<&'a Value> {
        match self.local {
            Some((local, value, _)) if local == name => Some(value),
            Some((_, _, outer)) => outer.get_variable(name),
            None => self.variables.get(name),
        }
    }

    fn record_step(&self, bytes: usize) -> Result<(), RenderError> {
        let EvaluationLimits { step_count, byte_count } = self.limits;
        step_count.set(step_count.get() + 1);
        byte_count.set(byte_count.get() + bytes);
        if step_count.get() > MAX_STEPS || byte_count.get() > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return fail_invalid(format!("the templates exceed {MAX_STEPS} steps or {limit} MiB"));
        }
        Ok(())
    }
}

/// The variables of a `let` table. Each may use the preceding ones.
#[derive(Clone, Debug, Default)]
pub struct Definitions(pub Vec<(String, Template)>);

impl Definitions {
    pub fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().map(|(_, template)| template)
    }

    /// Calls `render` with these variables in scope, except for those whose value is omitted.
    pub fn with_scope<T>(
        &self,
        scope: &Scope,
        render: impl FnOnce(&Scope) -> Result<T, RenderError>,
    ) -> Result<T, RenderError> {
        fn bind_variables<T>(
            remaining: &[(String, Template)],
            scope: &Scope,
            render: impl FnOnce(&Scope) -> Result<T, RenderError>,
        ) -> Result<T, RenderError> {
            let Some(((name, template), remaining)) = remaining.split_first() else {
                return render(scope);
            };
            match template.render_optional(scope)? {
                Some(value) => {
                    bind_variables(remaining, &scope.with_variable(name, &value), render)
                }
                None => bind_variables(remaining, scope, render),
            }
        }
        bind_variables(&self.0, scope, render)
    }
}

impl Default for Template {
    fn default() -> Self {
        Self::Literal(Value::Null)
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut segments = parser::parse_segments(text)?;
        Ok(match segments.as_mut_slice() {
            [] | [TextSegment::Literal(_)] => Self::Literal(text.into()),
            [TextSegment::Expression(expr)] => Self::Expression(expr.clone()),
            _ => Self::Text(segments),
        })
    }

    pub fn parse_loop(header: &str, body: Self) -> Result<Self, SyntaxError> {
        let (name, list) = parser::parse_loop_header(header)?;
        Ok(Self::Each { name, list, body: body.into() })
    }

    pub fn parse_conditional(test: &str, then: Self) -> Result<Self, SyntaxError> {
        Ok(Self::When { test: parser::parse_expression(test)?, then: then.into() })
    }

    pub fn render(&self, scope: &Scope) -> Result<Value, RenderError> {
        match self {
            Self::Literal(value) => emit_value(Cow::Borrowed(value), scope),
            Self::Expression(expr) => emit_value(expr.eval(scope)?, scope),
            Self::Text(_) => self.render_text(scope).map(Value::String),
            Self::Object(fields) => {
                let mut object = Map::new();
                for (key, field) in fields {
                    object.extend(field.render_optional(scope)?.map(|value| (key.clone(), value)));
                }
                Ok(object.into())
            }
            Self::List(_) | Self::Each { .. } => {
                let mut list = Vec::new();
                match self {
                    Self::List(items) => {
                        items.iter().try_for_each(|item| item.render_into(scope, &mut list))?
                    }
                    each => each.render_into(scope, &mut list)?,
                }
                Ok(list.into())
            }
            Self::When { test, then } if test.eval_bool(scope)? => then.render(scope),
            Self::When { .. } => Err(RenderError::Omitted),
        }
    }

    /// Renders the template. Returns `None` if its value is omitted.
    pub fn render_optional(&self, scope: &Scope) -> Result<Option<Value>, RenderError> {
        match self.render(scope) {
            Err(RenderError::Omitted) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Returns whether the condition of a template from [`Self::parse_conditional`] is true.
    pub fn is_true(&self, scope: &Scope) -> Result<bool, RenderError> {
        Ok(self.render_optional(scope)?.is_some())
    }

    /// Returns the literal text, with `*` in place of each expression.
    pub fn to_pattern(&self) -> String {
        match self {
            Self::Literal(Value::String(text)) => text.clone(),
            Self::Text(segments) => segments
                .iter()
                .map(|segment| if let TextSegment::Literal(text) = segment { text } else { "*" })
                .collect(),
            _ => "*".into(),
        }
    }

    pub fn get_field_pattern(&self, name: &str) -> Option<String> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find(|(key, _)| key == name).map(|(_, field)| field.to_pattern())
    }

    pub fn render_text(&self, scope: &Scope) -> Result<String, RenderError> {
        self.render_escaped_text(scope, |text| Ok(text.into()))
    }

    /// Renders as text, and applies `escape` to each computed value but not to literal text.
    pub fn render_escaped_text(
        &self,
        scope: &Scope,
        escape: impl Fn(&str) -> Result<String, RenderError>,
    ) -> Result<String, RenderError> {
        let render_expression = |expr: &Expr| {
            let value = expr.eval(scope)?;
            let text = as_text(&value).map_err(|error| error.with_path(expr))?;
            scope.record_step(text.len())?;
            escape(&text)
        };
        match self {
            Self::Expression(expr) => render_expression(expr),
            Self::Text(segments) => (segments.iter())
                .map(|segment| match segment {
                    TextSegment::Literal(text) => Ok(text.clone()),
                    TextSegment::Expression(expr) => render_expression(expr),
                })
                .collect(),
            other => Ok(as_text(&other.render(scope)?)?.into_owned()),
        }
    }

    fn render_into(&self, scope: &Scope, output: &mut Vec<Value>) -> Result<(), RenderError> {
        let Self::Each { name, list, body: each } = self else {
            output.extend(self.render_optional(scope)?);
            return Ok(());
        };
        let items = list.eval(scope)?;
        let items = as_list(&items).map_err(|error| error.with_path(list))?;
        items.iter().try_for_each(|item| {
            scope.record_step(0)?;
            each.render_into(&scope.with_variable(name, item), output)
        })
    }
}

impl RenderError {
    /// Prefixes an `Invalid` error with the path of `expr`.
    fn with_path(self, expr: &Expr) -> Self {
        match (self, expr.to_path()) {
            (Self::Invalid(message), Some(path)) => Self::Invalid(format!("`{path}`: {message}")),
            (other, _) => other,
        }
    }
}

/// Renders `template` as text. Returns `None` if it is `None` or its value is omitted.
pub fn render_optional_text(
    template: &Option<Template>,
    scope: &Scope,
) -> Result<Option<String>, RenderError> {
    let value =
        template.as_ref().map(|template| template.render_optional(scope)).transpose()?.flatten();
    value.map(|value| as_text(&value).map(String::from)).transpose()
}

/// Converts a string, number or boolean to text. Null is an error, because a provider may interpret
/// an empty amount as the full amount.
pub fn as_text(value: &Value) -> Result<Cow<'_, str>, RenderError> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(number) => Ok(number.as_str().into()),
        Value::Bool(flag) => Ok(flag.to_string().into()),
        other => fail_type_mismatch("text or a number", other),
    }
}

fn as_list(value: &Value) -> Result<&[Value], RenderError> {
    value
        .as_array()
        .map_or_else(|| fail_type_mismatch("a list", value), |items| Ok(items.as_slice()))
}

fn emit_value(value: Cow<Value>, scope: &Scope) -> Result<Value, RenderError> {
    scope.record_step(estimate_size(&value))?;
    Ok(value.into_owned())
}

fn estimate_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Number(number) => number.as_str().len(),
        Value::Array(items) => items.iter().map(estimate_size).sum::<usize>() + 2,
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| key.len() + estimate_size(field)).sum::<usize>() + 2
        }
        Value::Null | Value::Bool(_) => 4,
    }
}

pub(crate) fn fail_type_mismatch<T>(expected: &str, actual: &Value) -> Result<T, RenderError> {
    fail_invalid(format!("expected {expected}, found {}", summarize_value(actual)))
}

pub(crate) fn fail_invalid<T>(message: impl Into<String>) -> Result<T, RenderError> {
    Err(RenderError::Invalid(message.into()))
}

/// Formats `value` for an error message, or describes it if it exceeds 200 bytes.
pub fn summarize_value(value: &Value) -> String {
    match value.to_string() {
        text if text.len() <= 200 => text,
        _ if value.is_array() => "a long list".into(),
        _ if value.is_object() => "a large object".into(),
        text => format!("a value of {} bytes", text.len()),
    }
}
