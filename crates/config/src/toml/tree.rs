//! The configuration as a tree in which each value records its origin.

use std::{fmt, fs, path::Path, rc::Rc};

use config::Source;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::field::{ConfigError, ConfigErrors, ConfigReader};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    /// Stored as text, so that `10.10` stays exact.
    Number(String),
    Boolean(bool),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
    /// The value of an environment variable, which has no type.
    Untyped(String),
}

/// Where a value was defined: a file and line, or an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub source: Rc<str>,
    pub line: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

struct Document {
    name: Rc<str>,
    line_ends: Vec<usize>,
}

impl Node {
    pub fn read_file(file: &Path) -> Result<Self, ConfigErrors> {
        let name = file.display().to_string();
        let text = fs::read_to_string(file).map_err(|error| {
            let message = match error.kind() {
                std::io::ErrorKind::NotFound => {
                    "the file does not exist; `sluis init` writes one".into()
                }
                std::io::ErrorKind::InvalidData => {
                    "the file is not UTF-8; save it in that encoding".into()
                }
                _ => error.to_string(),
            };
            ConfigErrors(vec![ConfigError {
                origin: Origin { source: name.as_str().into(), line: None },
                message,
            }])
        })?;
        Self::parse(&name, &text)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigErrors> {
        let document = Document {
            name: name.into(),
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        };
        let (table, errors) = DeTable::parse_recoverable(text);
        // Use only the message: the library's `Display` output quotes the line, which may contain a
        // secret.
        let to_config_error = |error: &toml::de::Error| ConfigError {
            origin: document.get_origin(error.span().map_or(0, |span| span.start)),
            message: format!("this is not valid TOML: {}", error.message()),
        };
        let mut config_errors: Vec<_> = errors.iter().map(to_config_error).collect();
        config_errors.sort();
        config_errors.dedup_by(|a, b| a.origin == b.origin);
        let origin = Origin { source: document.name.clone(), line: None };
        match config_errors.is_empty() {
            true => Ok(Self { value: document.convert_table(table.get_ref()), origin }),
            false => Err(ConfigErrors(config_errors)),
        }
    }

    /// Applies environment overrides. For example, `SLUIS__WORKER__LEASE=10s` sets `worker.lease`.
    pub fn overlay_environment(&mut self, reader: &ConfigReader) {
        let variables = config::Environment::with_prefix("SLUIS").separator("__").collect();
        let mut variables: Vec<_> = variables.into_iter().flatten().collect();
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, value) in variables {
            let source = format!("SLUIS__{}", path.replace('.', "__").to_uppercase()).into();
            let origin = Origin { source, line: None };
            match path
                .split('.')
                .try_fold(&mut *self, |node, segment| node.get_or_insert_child(segment, &origin))
            {
                Some(node) => *node = Self { value: Value::Untyped(value.to_string()), origin },
                None => reader.report_error(ConfigError {
                    origin,
                    message: "a parent of this key is not a table".into(),
                }),
            }
        }
    }

    /// Returns a hash of the values that does not depend on formatting, key order or the top-level
    /// `ignored_keys`.
    pub fn compute_fingerprint(&self, ignored_keys: &[&str]) -> String {
        let mut parts = match &self.value {
            Value::Text(text) | Value::Number(text) | Value::Untyped(text) => vec![text.clone()],
            Value::Boolean(flag) => vec![flag.to_string()],
            Value::List(items) => items.iter().map(|item| item.compute_fingerprint(&[])).collect(),
            Value::Table(entries) => {
                let included =
                    entries.iter().filter(|(key, _)| !ignored_keys.contains(&key.as_str()));
                included
                    .map(|(key, node)| format!("{key}={}", node.compute_fingerprint(&[])))
                    .collect()
            }
        };
        if let Value::Table(_) = self.value {
            parts.sort();
        }
        uuid::Uuid::new_v5(&uuid::Uuid::nil(), parts.join(" ").as_bytes()).simple().to_string()
            [..12]
            .into()
    }

    pub fn new_table(origin: &Origin) -> Self {
        Self { value: Value::Table(Vec::new()), origin: origin.clone() }
    }

    /// Merges `other` into this node. Tables merge key by key, `rules` are prepended to the
    /// existing rules, and any other value replaces the existing one.
    pub fn merge(&mut self, other: Self) {
        let (Value::Table(_), Value::Table(entries)) = (&self.value, &other.value) else {
            return *self = other;
        };
        for (key, node) in entries.iter().cloned() {
            // A key from the environment has lost its case and hyphens.
            let from_environment = node.origin.line.is_none();
            let existing = if from_environment {
                self.get_or_insert_child(&key, &node.origin)
            } else {
                self.get_mut(&key)
            };
            match existing {
                Some(Self { value: Value::List(rules), .. })
                    if key == "rules" && node.is_list_or_table() =>
                {
                    rules.splice(..0, node.into_items());
                }
                Some(existing) => existing.merge(node),
                None => self.insert(&key, node),
            }
        }
    }

    /// Returns whether this is a list or a table. A table counts as a list of one item.
    fn is_list_or_table(&self) -> bool {
        matches!(self.value, Value::List(_) | Value::Table(_))
    }

    fn into_items(self) -> Vec<Self> {
        match self.value {
            Value::List(items) => items,
            _ => vec![self],
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.entries_mut()?.iter_mut().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn insert(&mut self, key: &str, node: Self) {
        if let Some(entries) = self.entries_mut() {
            entries.push((key.into(), node));
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        self.entries_mut()?.extract_if(.., |(name, _)| name == key).next().map(|(_, node)| node)
    }

    fn entries_mut(&mut self) -> Option<&mut Vec<(String, Self)>> {
        match &mut self.value {
            Value::Table(entries) => Some(entries),
            _ => None,
        }
    }

    /// Returns the entry that matches `segment` of an environment variable's name, and inserts an
    /// empty table if there is none.
    fn get_or_insert_child(&mut self, segment: &str, origin: &Origin) -> Option<&mut Self> {
        let entries = self.entries_mut()?;
        let matches_segment =
            |key: &str| key.to_lowercase().replace('-', "_") == segment.replace('-', "_");
        let index = entries.iter().position(|(key, _)| matches_segment(key)).unwrap_or_else(|| {
            entries.push((segment.into(), Self::new_table(origin)));
            entries.len() - 1
        });
        Some(&mut entries[index].1)
    }
}

impl Document {
    fn get_origin(&self, offset: usize) -> Origin {
        Origin {
            source: self.name.clone(),
            line: Some(self.line_ends.partition_point(|end| *end < offset) + 1),
        }
    }

    fn convert_table(&self, table: &DeTable) -> Value {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let convert_entry = |(key, value): (&Spanned<_>, _)| {
            (format!("{}", key.get_ref()), self.convert_node(value, key.span().start))
        };
        Value::Table(entries.into_iter().map(convert_entry).collect())
    }

    fn convert_node(&self, value: &Spanned<DeValue>, offset: usize) -> Node {
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(datetime) => Value::Text(datetime.to_string()),
            DeValue::Boolean(flag) => Value::Boolean(*flag),
            DeValue::Float(number) => Value::Number(number.as_str().trim_start_matches('+').into()),
            DeValue::Integer(number) => {
                let decimal = i128::from_str_radix(number.as_str(), number.radix());
                Value::Number(
                    decimal.map_or_else(|_| number.to_string(), |integer| integer.to_string()),
                )
            }
            DeValue::Array(items) => Value::List(
                items.iter().map(|item| self.convert_node(item, item.span().start)).collect(),
            ),
            DeValue::Table(table) => self.convert_table(table),
        };
        Node { value, origin: self.get_origin(offset) }
    }
}
