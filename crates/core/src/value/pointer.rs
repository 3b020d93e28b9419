//! JSON Pointers, extended with `*` for every item of a list, `-1` for the last item, and `**` for
//! any depth.

use std::{fmt, str::FromStr};

use serde_json::Value;

/// The maximum length of an id.
pub const MAX_ID_BYTES: usize = 2000;

/// The default pointer refers to the document root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pointer {
    text: String,
    segments: Vec<String>,
}

impl Pointer {
    pub fn find_first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.find_all(root).into_iter().next()
    }

    pub fn find_all<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let mut matches = Vec::new();
        collect_matches(root, &self.segments, &mut matches);
        matches
    }

    /// Like [`Self::get_text`], but returns `None` above [`MAX_ID_BYTES`], the limit for an indexed
    /// value.
    pub fn get_id(&self, root: &Value) -> Option<String> {
        self.get_text(root).filter(|id| id.len() <= MAX_ID_BYTES)
    }

    /// Returns the first matching value as text if it is a number, or a non-empty string without
    /// NUL.
    pub fn get_text(&self, root: &Value) -> Option<String> {
        match self.find_first(root)? {
            Value::String(text) if !text.is_empty() && !text.contains('\0') => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }
}

fn collect_matches<'a>(value: &'a Value, segments: &[String], matches: &mut Vec<&'a Value>) {
    let Some((segment, remaining)) = segments.split_first() else {
        return matches.push(value);
    };
    let next = match (value, segment.as_str()) {
        (_, "**") => {
            collect_matches(value, remaining, matches);
            let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
            let items = value.as_array().into_iter().flatten();
            return fields.chain(items).for_each(|child| collect_matches(child, segments, matches));
        }
        (Value::Array(items), "*") => {
            return items.iter().for_each(|item| collect_matches(item, remaining, matches));
        }
        (Value::Array(items), "-1") => items.last(),
        (Value::Array(items), index) => {
            index.parse().ok().and_then(|index: usize| items.get(index))
        }
        (_, key) => value.get(key),
    };
    if let Some(next) = next {
        collect_matches(next, remaining, matches);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a JSON Pointer starts with a slash: write \"/{}\"", text.replace('.', "/"))]
pub struct ParsePointerError {
    text: String,
}

impl FromStr for Pointer {
    type Err = ParsePointerError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(ParsePointerError { text: text.into() });
        }
        let segments =
            text.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~"));
        Ok(Self { text: text.into(), segments: segments.collect() })
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn points_into_lists_and_escaped_keys() {
        let root = json!({"a/b": [{"id": 1}, {}, {"id": "z"}]});
        let pointer = |text: &str| text.parse::<Pointer>().unwrap();
        assert_eq!(pointer("/a~1b/*/id").find_all(&root), [&json!(1), &json!("z")]);
        assert_eq!(pointer("/a~1b/-1/id").get_text(&root).unwrap(), "z");
        assert_eq!(pointer("/a~1b/1/id").get_text(&root), None);
        assert_eq!(pointer("").find_first(&root), Some(&root));
    }

    #[test]
    fn double_star_matches_any_depth() {
        let root = json!({"id": 1, "metadata": {"id": 2}, "charges": [{"id": 3}]});
        let pointer: Pointer = "/**/id".parse().unwrap();
        assert_eq!(pointer.find_all(&root), [&json!(1), &json!(3), &json!(2)]);
    }
}
