//! Reduces a full result to the fields that a query selects, and pages its connections.

use serde_json::{Map, Value, json};

use super::document::{Document, Field, MAX_DEPTH, Selection};

const MAX_PAGE_SIZE: u64 = 250;
const INTERFACES: [&str; 3] = ["Node", "Sale", "SalesAgreement"];

pub struct Selector<'a> {
    pub document: &'a Document<'a>,
    pub variables: &'a Value,
}

impl<'a> Selector<'a> {
    /// A selected field that `data` lacks is omitted. The error is a GraphQL error message.
    pub fn select_data(&self, data: &Value) -> Result<Value, String> {
        self.select_fields(data, &[&self.document.operation])
    }

    fn select_fields(&self, value: &Value, sets: &[&'a [Selection<'a>]]) -> Result<Value, String> {
        let object = match value {
            Value::Array(items) => {
                return items.iter().map(|item| self.select_fields(item, sets)).collect();
            }
            Value::Object(object) => object,
            scalar => return Ok(scalar.clone()),
        };
        let mut fields = Vec::new();
        for selections in sets {
            self.collect_fields(selections, value["__typename"].as_str(), 0, &mut fields)?;
        }
        let mut result = Map::new();
        for field in &fields {
            let child = object.get(field.response_key).or_else(|| object.get(field.name));
            let Some(child) = child.filter(|_| !result.contains_key(field.response_key)) else {
                continue;
            };
            let child_sets: Vec<_> = (fields.iter())
                .filter(|other_field| other_field.response_key == field.response_key)
                .map(|other_field| other_field.selections.as_slice())
                .collect();
            let selected = match child["nodes"].as_array() {
                Some(nodes) if child.get("pageInfo").is_none() => {
                    let page = self.build_page(nodes, &value["id"], field)?;
                    self.select_fields(&page, &child_sets)?
                }
                _ => self.select_fields(child, &child_sets)?,
            };
            result.insert(field.response_key.into(), selected);
        }
        Ok(result.into())
    }

    fn collect_fields(
        &self,
        selections: &'a [Selection<'a>],
        object_type: Option<&str>,
        depth: usize,
        fields: &mut Vec<&'a Field<'a>>,
    ) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err("Fragments form a cycle".into());
        }
        for selection in selections {
            let nested = match selection {
                Selection::Field(field) => {
                    fields.push(field);
                    continue;
                }
                Selection::FragmentSpread(name) => std::slice::from_ref(
                    (self.document.fragments.get(name))
                        .ok_or_else(|| format!("Fragment {name} is not defined"))?,
                ),
                Selection::InlineFragment { type_name, selections } => {
                    match type_name.zip(object_type) {
                        Some((expected, actual))
                            if expected != actual && !INTERFACES.contains(&expected) =>
                        {
                            continue;
                        }
                        _ => selections,
                    }
                }
            };
            self.collect_fields(nested, object_type, depth + 1, fields)?;
        }
        Ok(())
    }

    /// A cursor holds `parent_id`, so it is invalid on the connection of any other object.
    fn build_page(
        &self,
        nodes: &[Value],
        parent_id: &Value,
        field: &Field,
    ) -> Result<Value, String> {
        let size = (field.get_argument("first", self.variables).as_u64())
            .filter(|size| *size <= MAX_PAGE_SIZE)
            .ok_or_else(|| {
                format!("{} requires a `first` of at most {MAX_PAGE_SIZE}", field.name)
            })?;
        let prefix = format!("{}/{}/", parent_id.as_str().unwrap_or_default(), field.name);
        let start = match field.get_argument("after", self.variables) {
            Value::Null => 0,
            cursor => (cursor.as_str())
                .and_then(|cursor| cursor.strip_prefix(&prefix)?.parse::<usize>().ok())
                .ok_or_else(|| format!("Invalid cursor {cursor} for {}", field.name))?
                .min(nodes.len()),
        };
        let end = nodes.len().min(start + size as usize);
        let format_cursor = |node_count: usize| format!("{prefix}{node_count}");
        let edges = (start..end)
            .map(|index| json!({"cursor": format_cursor(index + 1), "node": nodes[index]}));
        let mut page = json!({"pageInfo": {
            "hasNextPage": end < nodes.len(), "hasPreviousPage": start > 0,
            "startCursor": (start < end).then(|| format_cursor(start + 1)),
            "endCursor": (start < end).then(|| format_cursor(end)),
        }});
        page["edges"] = edges.collect();
        page["nodes"] = nodes[start..end].into();
        Ok(page)
    }
}
