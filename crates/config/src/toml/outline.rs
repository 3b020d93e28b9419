//! The keys and types that the readers request, from which the JSON Schema is generated.

use std::collections::{BTreeMap, BTreeSet};

pub type SchemaOutline = BTreeMap<String, SchemaEntry>;

#[derive(Default)]
pub struct SchemaEntry {
    pub keys: BTreeSet<&'static str>,
    /// Whether the keys are user-defined, as in a template.
    pub has_user_defined_keys: bool,
    pub choices: &'static [&'static str],
    pub json_type: Option<&'static str>,
}
