//! Reads typed values from the configuration tree, and collects the errors.
//!
//! No message quotes a value that could be a misplaced secret.

use std::{
    cell::RefCell,
    fmt::{self, Display},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use sluis_core::value::suggestion;
use strum::VariantNames;
use url::Url;

use super::{
    outline::{SchemaEntry, SchemaOutline},
    tree::{Node, Origin, Value},
};
use crate::SecretsMode;

const MAX_DURATION: Duration = Duration::from_secs(3660 * 24 * 3600);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigError {
    pub origin: Origin,
    pub message: String,
}

#[derive(Debug)]
pub struct ConfigErrors(pub Vec<ConfigError>);

impl std::error::Error for ConfigErrors {}

impl Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> =
            self.0.iter().map(|error| format!("{}: {}", error.origin, error.message)).collect();
        f.write_str(&lines.join("\n"))
    }
}

pub struct ConfigReader {
    /// The directory of the configuration file, against which relative paths are resolved.
    base_directory: PathBuf,
    pub secrets: SecretsMode,
    errors: RefCell<Vec<ConfigError>>,
    /// Records the expected type at each path. `Some` only while the JSON Schema is generated.
    pub outline: Option<RefCell<SchemaOutline>>,
}

impl ConfigReader {
    pub fn new(file: &Path, secrets: SecretsMode) -> Self {
        Self {
            base_directory: file.parent().unwrap_or(file).into(),
            secrets,
            errors: RefCell::default(),
            outline: None,
        }
    }

    pub fn report_error(&self, error: ConfigError) {
        self.errors.borrow_mut().push(error);
    }

    pub fn finish(self) -> Result<(), ConfigErrors> {
        let mut errors = self.errors.into_inner();
        errors.sort();
        errors.dedup();
        if errors.is_empty() { Ok(()) } else { Err(ConfigErrors(errors)) }
    }
}

/// A value and its key path. A method that returns `None` has reported an error.
#[derive(Clone)]
pub struct Field<'a> {
    pub node: &'a Node,
    pub reader: &'a ConfigReader,
    name: String,
    /// The path in the schema, with `*` for a user-defined key and `[]` for a list item.
    schema_path: String,
}

/// A table whose keys are validated. An absent table has no entries.
pub struct Table<'a> {
    field: Field<'a>,
    entries: &'a [(String, Node)],
    keys: Vec<&'static str>,
}

impl<'a> Field<'a> {
    pub fn from_root(node: &'a Node, reader: &'a ConfigReader) -> Self {
        Self { node, reader, name: String::new(), schema_path: String::new() }
    }

    pub fn fail<T>(&self, message: impl Display) -> Option<T> {
        let message = if self.name.is_empty() {
            message.to_string()
        } else {
            format!("{}: {message}", self.name)
        };
        self.reader.report_error(ConfigError { origin: self.node.origin.clone(), message });
        None
    }

    pub fn report_error(&self, message: impl Display) {
        self.fail::<()>(message);
    }

    pub fn ok_or_report<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|error| self.fail(error), Some)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.node.value, Value::Table(_))
    }

    /// Returns whether the value is `false`, which disables a default or a profile's setting.
    pub fn is_disabled(&self) -> bool {
        matches!(&self.node.value, Value::Boolean(false))
            || matches!(&self.node.value, Value::Untyped(text) if text == "false")
    }

    /// Returns the value if it is text. Unlike the `read_*` methods, this and [`Self::get_entry`]
    /// report no error.
    pub fn as_text(&self) -> Option<&'a str> {
        match &self.node.value {
            Value::Text(text) | Value::Untyped(text) => Some(text),
            _ => None,
        }
    }

    pub fn get_entry(&self, key: &str) -> Option<Self> {
        let entries = self.is_table().then(|| self.read_raw_entries())?;
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| self.to_child(key, node))
    }

    pub fn read_text(&self) -> Option<String> {
        self.as_text().map(String::from).or_else(|| self.fail("expected text in quotes"))
    }

    pub fn read_url(&self) -> Option<Url> {
        const EXPECTED: &str = "expected a URL that starts with https:// or http://";
        match self.parse_or_report::<Url>(EXPECTED)? {
            url if !matches!(url.scheme(), "http" | "https") => self.fail(EXPECTED),
            url if !url.username().is_empty()
                || url.password().is_some()
                || url.fragment().is_some() =>
            {
                self.fail(
                    "the URL must not contain a user, password or fragment; credentials belong in `auth`",
                )
            }
            url => Some(url),
        }
    }

    pub fn read_path(&self) -> Option<PathBuf> {
        let text = self
            .read_text()
            .filter(|text| !text.is_empty())
            .or_else(|| self.fail("expected a path"))?;
        self.ok_or_report(std::path::absolute(self.reader.base_directory.join(text)))
    }

    pub fn read_bool(&self) -> Option<bool> {
        self.record_schema(|entry| entry.json_type = Some("boolean"));
        match &self.node.value {
            Value::Boolean(flag) => Some(*flag),
            Value::Untyped(text) if text == "true" || text == "false" => Some(text == "true"),
            _ => self.fail("expected true or false, without quotes"),
        }
    }

    pub fn read_integer<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        self.record_schema(|entry| entry.json_type = Some("integer"));
        let count = match &self.node.value {
            Value::Number(digits) | Value::Untyped(digits) => digits.parse().ok(),
            _ => None,
        };
        let report_range_error = || {
            self.fail(format!("expected a whole number from {} to {}", range.start(), range.end()))
        };
        count.filter(|count| range.contains(count)).or_else(report_range_error)
    }

    pub fn read_duration(&self) -> Option<Duration> {
        self.read_duration_at_least(Duration::from_millis(1))
    }

    pub fn read_duration_or_zero(&self) -> Option<Duration> {
        self.read_duration_at_least(Duration::ZERO)
    }

    pub fn read_duration_at_least(&self, min_duration: Duration) -> Option<Duration> {
        self.record_schema(|entry| entry.json_type = Some("string"));
        let duration = match &self.node.value {
            // `humantime` parses `5M` as five months, but here it means five minutes.
            Value::Text(text) | Value::Untyped(text) => {
                humantime::parse_duration(&text.to_lowercase()).ok()
            }
            _ => None,
        };
        match duration {
            Some(duration) if (min_duration..=MAX_DURATION).contains(&duration) => Some(duration),
            Some(_) => {
                self.fail(format!("expected at least {min_duration:?} and at most ten years"))
            }
            None => self.fail(
                "expected a duration with its unit, such as \"500ms\", \"30s\", \"5m\" or \"24h\"",
            ),
        }
    }

    pub fn read_enum<T: FromStr + VariantNames>(&self) -> Option<T> {
        self.record_schema(|entry| entry.choices = T::VARIANTS);
        let text = self.read_text()?;
        text.parse().ok().or_else(|| {
            self.fail(suggestion::format_unknown_name("value", &text, T::VARIANTS.iter().copied()))
        })
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.ok_or_report(self.read_text()?.parse())
    }

    pub fn parse_or_report<T: FromStr>(&self, expected: &str) -> Option<T> {
        self.ok_or_report(self.read_text()?.parse().map_err(|_| expected))
    }

    /// Returns the items of a list. Any other value counts as a list of one item.
    pub fn read_items(&self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => {
                let to_item = |(index, node)| Self {
                    node,
                    reader: self.reader,
                    name: format!("{}[{index}]", self.name),
                    schema_path: format!("{}/[]", self.schema_path),
                };
                items.iter().enumerate().map(to_item).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// Returns the entries of a table with user-defined keys.
    pub fn read_entries(&self) -> Vec<(&'a str, Self)> {
        self.record_schema(|entry| entry.has_user_defined_keys = true);
        self.read_raw_entries()
            .iter()
            .map(|(key, node)| {
                (
                    key.as_str(),
                    Self {
                        schema_path: format!("{}/*", self.schema_path),
                        ..self.to_child(key, node)
                    },
                )
            })
            .collect()
    }

    /// Like [`Self::read_entries`], but also validates each key as the name of an endpoint, an
    /// operation or a budget.
    pub fn read_named_entries(&self) -> Vec<(&'a str, Self)> {
        let entries = self.read_entries();
        for (name, field) in &entries {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if !(1..=100).contains(&name.len()) || !name.bytes().all(is_allowed) {
                field.report_error(
                    "a name must have 1 to 100 letters, digits, hyphens, underscores and dots",
                );
            }
        }
        entries
    }

    /// Reads a table, and reports each key that is not in `keys`.
    pub fn read_table(&self, keys: &[&'static str]) -> Table<'a> {
        self.record_schema(|entry| entry.keys.extend(keys));
        let entries = self.read_raw_entries();
        for (key, node) in entries.iter().filter(|(key, _)| !keys.contains(&key.as_str())) {
            Self { node, ..self.clone() }.report_error(suggestion::format_unknown_name(
                "key",
                key,
                keys.iter().copied(),
            ));
        }
        Table { field: self.clone(), entries, keys: keys.into() }
    }

    fn record_schema(&self, update: impl FnOnce(&mut SchemaEntry)) {
        if let Some(outline) = &self.reader.outline {
            update(outline.borrow_mut().entry(self.schema_path.clone()).or_default());
        }
    }

    fn read_raw_entries(&self) -> &'a [(String, Node)] {
        match &self.node.value {
            Value::Table(entries) => entries,
            _ => self.fail("expected a table").unwrap_or_default(),
        }
    }

    fn to_child(&self, key: &str, node: &'a Node) -> Self {
        let name = if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) };
        Self { node, reader: self.reader, name, schema_path: format!("{}/{key}", self.schema_path) }
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        debug_assert!(self.keys.contains(&key), "`{key}` is not declared");
        let (_, node) = self.entries.iter().find(|(name, _)| name == key)?;
        Some(self.field.to_child(key, node))
    }

    /// Returns whether `key` or a misspelling of it is present. A misspelling is already reported.
    pub fn contains_key(&self, key: &str) -> bool {
        self.entries
            .iter()
            .any(|(name, _)| suggestion::find_closest_name(name, &self.keys) == Some(key))
    }

    pub fn required(&self, key: &str) -> Option<Field<'a>> {
        if !self.contains_key(key) && self.field.is_table() {
            self.report_error(format!("`{key}` is missing"));
        }
        self.get(key)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    pub fn read_or<T>(
        &self,
        key: &str,
        default: T,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> T {
        self.optional(key, read).unwrap_or(default)
    }

    /// Returns `None` if `key` is `false`, `default` if it is absent, and otherwise the result of
    /// `read`.
    pub fn read_unless_disabled<T>(
        &self,
        key: &str,
        default: Option<T>,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        match self.get(key) {
            Some(field) if field.is_disabled() => None,
            Some(field) => read(&field),
            None => default,
        }
    }

    pub fn read_table(&self, key: &str, keys: &[&'static str]) -> Self {
        match self.get(key) {
            Some(field) => field.read_table(keys),
            None => {
                let field = self.field.to_child(key, self.field.node);
                field.record_schema(|entry| entry.keys.extend(keys));
                Self { field, entries: &[], keys: keys.into() }
            }
        }
    }

    pub fn fail<T>(&self, message: impl Display) -> Option<T> {
        self.field.fail(message)
    }

    pub fn report_error(&self, message: impl Display) {
        self.field.report_error(message);
    }
}
