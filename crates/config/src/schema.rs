//! Generates a JSON Schema for editors. The schema records the keys and types that the readers
//! request while they read sample configurations that use every table, so it stays in sync with
//! them. `sluis check` validates much more than the schema does.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    SecretsMode,
    sections::endpoint,
    toml::{
        field::{ConfigReader, Field},
        outline::{SchemaEntry, SchemaOutline},
        profile,
        tree::Node,
    },
};

const SAMPLES: [&str; 4] = [
    include_str!("../../../config/reference.toml"),
    include_str!("../../../config/examples/shopify-to-moneybird.toml"),
    include_str!("../../../config/examples/stripe-refund.toml"),
    include_str!("../../../config/examples/puntjes-transaction.toml"),
];

pub fn build_json_schema() -> Value {
    let mut reader = ConfigReader::new(Path::new("sluis.toml"), SecretsMode::Unused);
    let mut roots = SAMPLES.map(|text| Node::parse("a sample", text).expect("tests load these"));
    roots.iter_mut().for_each(|root| profile::expand_profiles(root, &reader, endpoint::KEYS));
    reader.outline = Some(Default::default());
    roots.iter().for_each(|root| {
        drop(crate::sections::root::read_config(&Field::from_root(root, &reader)))
    });

    let mut schema = build_schema("", &reader.outline.unwrap_or_default().into_inner());
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "sluis.toml".into();
    // A profile defines additional parameters.
    let endpoint = &mut schema["properties"]["endpoints"]["additionalProperties"];
    endpoint["additionalProperties"] = true.into();
    schema
}

/// Builds the schema at `path`. Object and array keywords do not constrain other types, so `false`
/// is also valid for a table or a list.
fn build_schema(path: &str, outline: &SchemaOutline) -> Value {
    let build_child_schema = |segment: &str| {
        let child_path = format!("{path}/{segment}");
        outline
            .keys()
            .any(|key| key.starts_with(&child_path))
            .then(|| build_schema(&child_path, outline))
    };
    let mut schema = match outline.get(path) {
        Some(SchemaEntry { keys, has_user_defined_keys: false, .. }) if !keys.is_empty() => {
            let properties: Value = keys
                .iter()
                .map(|key| (*key, build_child_schema(key).unwrap_or(json!({}))))
                .collect();
            json!({"properties": properties, "additionalProperties": false})
        }
        Some(SchemaEntry { choices: choices @ [_, ..], .. }) => {
            json!({"anyOf": [{"enum": choices}, {"type": ["boolean", "object"]}]})
        }
        Some(SchemaEntry { json_type: Some(kind), .. }) => {
            json!({"anyOf": [{"type": kind}, {"const": false}]})
        }
        _ => build_child_schema("*")
            .map_or(json!({}), |item_schema| json!({"additionalProperties": item_schema})),
    };
    build_child_schema("[]").into_iter().for_each(|item_schema| schema["items"] = item_schema);
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_unknown_keys(value: &Value, schema: &Value) -> Vec<String> {
        let check_entry = |(key, child): (&String, &Value)| match schema["properties"]
            .get(key)
            .unwrap_or(&schema["additionalProperties"])
        {
            Value::Bool(false) => vec![key.clone()],
            schema => find_unknown_keys(child, schema),
        };
        match value {
            Value::Object(entries) => entries.iter().flat_map(check_entry).collect(),
            Value::Array(items) => {
                items.iter().flat_map(|item| find_unknown_keys(item, &schema["items"])).collect()
            }
            _ => Vec::new(),
        }
    }

    #[test]
    fn schema_accepts_sample_configs_and_rejects_misspelled_key() {
        let find_unknown_in_toml = |text: &str| {
            find_unknown_keys(
                &json!(toml::from_str::<toml::Table>(text).unwrap()),
                &build_json_schema(),
            )
        };
        for text in SAMPLES.into_iter().chain([include_str!("../../../config/starter.toml")]) {
            assert_eq!(find_unknown_in_toml(text), [""; 0]);
        }
        assert_eq!(find_unknown_in_toml("endpoints.a.operations.b.write.paht = '/'"), ["paht"]);
    }
}
