//! Profiles are reusable endpoint definitions. Each is merged into the endpoint that references it
//! before the configuration is read, so the other readers need no knowledge of profiles.

use std::collections::HashMap;

use sluis_core::value::suggestion;

use super::{
    field::{ConfigReader, Field},
    tree::{Node, Value},
};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../config/profiles/", $name, ".toml")))),*]
    };
}

pub const BUILT_IN: [(&str, &str); 6] =
    built_in!["exact-online", "moneybird", "puntjes", "shopify", "shopify-rest", "stripe"];

pub fn get_built_in_text(name: &str) -> Result<&'static str, suggestion::UnknownName> {
    let found = BUILT_IN.iter().find(|(candidate, _)| *candidate == name);
    found.map(|(_, text)| *text).ok_or_else(|| {
        suggestion::UnknownName::new("profile", name, BUILT_IN.map(|(name, _)| name))
    })
}

/// Replaces each endpoint that names a profile with the merged result. Such an endpoint may have
/// only `endpoint_keys` and the profile's parameters.
pub fn expand_profiles(root: &mut Node, reader: &ConfigReader, endpoint_keys: &[&str]) {
    let mut loaded = HashMap::new();
    let mut expanded = Vec::new();
    let endpoints = Field::from_root(root, reader).get_entry("endpoints").filter(Field::is_table);
    for (name, endpoint) in endpoints.iter().flat_map(Field::read_entries) {
        if let Some(profile_field) = endpoint.get_entry("profile") {
            let profile = loaded
                .entry(profile_field.as_text())
                .or_insert_with(|| load_profile(&profile_field));
            expanded.push((
                name.to_owned(),
                profile
                    .as_ref()
                    .and_then(|profile| apply_profile(profile, name, &endpoint, endpoint_keys)),
            ));
        }
    }
    let mut budgets = Node::new_table(&root.origin);
    for (name, applied) in expanded {
        let Some(endpoints) = root.get_mut("endpoints") else { continue };
        // If the profile could not be applied, the endpoint stays removed: its error is already
        // reported, and further errors would be noise.
        endpoints.remove(&name);
        if let Some((endpoint, profile_budgets)) = applied {
            endpoints.insert(&name, endpoint);
            profile_budgets.into_iter().for_each(|layer| budgets.merge(layer));
        }
    }
    root.remove("budgets").into_iter().for_each(|user_budgets| budgets.merge(user_budgets));
    root.insert("budgets", budgets);
}

fn load_profile(profile_field: &Field) -> Option<Node> {
    let name = profile_field.read_text()?;
    let parsed = match name.ends_with(".toml") {
        true => Node::read_file(&profile_field.read_path()?),
        false => Node::parse(
            &format!("profile {name}"),
            profile_field.ok_or_report(get_built_in_text(&name))?,
        ),
    };
    parsed
        .map_err(|errors| {
            errors.0.into_iter().for_each(|error| profile_field.reader.report_error(error))
        })
        .ok()
}

/// Returns the profile's endpoint with `user_endpoint` merged over it, and the profile's budgets.
fn apply_profile(
    profile: &Node,
    name: &str,
    user_endpoint: &Field,
    endpoint_keys: &[&str],
) -> Option<(Node, Option<Node>)> {
    let profile = Field::from_root(profile, user_endpoint.reader).read_table(&[
        "parameters",
        "budgets",
        "endpoint",
    ]);
    let declared =
        profile.get("parameters").iter().flat_map(Field::read_entries).collect::<Vec<_>>();
    let known_keys = || declared.iter().map(|(name, _)| *name).chain(endpoint_keys.iter().copied());
    let mut overrides = user_endpoint.node.clone();
    for (key, field) in user_endpoint
        .read_entries()
        .iter()
        .filter(|(key, _)| !known_keys().any(|known_key| known_key == *key))
    {
        field.report_error(suggestion::format_unknown_name("key", key, known_keys()));
        overrides.remove(key);
    }

    let mut values = vec![(
        "endpoint",
        Node { value: Value::Text(name.into()), origin: user_endpoint.node.origin.clone() },
    )];
    for (parameter, field) in &declared {
        let table = field.read_table(&["about", "default"]);
        let about = table.required("about").and_then(|field| field.read_text()).unwrap_or_default();
        let default = || {
            table
                .get("default")
                .map(|field| substitute_parameters(field.node, &values, user_endpoint))
        };
        let value = overrides.remove(parameter).or_else(default);
        values.push((
            parameter,
            value.or_else(|| {
                user_endpoint.fail(format!("its profile needs `{parameter}`: {about}"))
            })?,
        ));
    }

    let mut endpoint =
        substitute_parameters(profile.required("endpoint")?.node, &values, user_endpoint);
    match (endpoint.get_mut("auth"), user_endpoint.get_entry("auth")) {
        (Some(_), None) => {
            return user_endpoint.fail(
                "its profile needs `auth`; `sluis profile NAME` shows an example at its top",
            );
        }
        // A profile's `oauth` defaults apply only if the user configures OAuth.
        (Some(auth), Some(chosen)) if chosen.get_entry("oauth").is_none() => {
            _ = auth.remove("oauth")
        }
        _ => {}
    }
    endpoint.merge(overrides);
    endpoint.origin = user_endpoint.node.origin.clone();
    Some((
        endpoint,
        profile
            .get("budgets")
            .map(|field| substitute_parameters(field.node, &values, user_endpoint)),
    ))
}

/// Returns `node` with each `${name}` substituted. A string that consists of one placeholder takes
/// the type of the parameter's value.
fn substitute_parameters(node: &Node, values: &[(&str, Node)], user_endpoint: &Field) -> Node {
    let value = match &node.value {
        Value::Text(text) => {
            match values.iter().find(|(name, _)| *text == format!("${{{name}}}")) {
                Some((_, value)) => return value.clone(),
                None => Value::Text(substitute_in_text(text, values, user_endpoint)),
            }
        }
        Value::List(items) => Value::List(
            items.iter().map(|item| substitute_parameters(item, values, user_endpoint)).collect(),
        ),
        Value::Table(entries) => Value::Table(
            entries
                .iter()
                .map(|(key, child)| {
                    (
                        substitute_in_text(key, values, user_endpoint),
                        substitute_parameters(child, values, user_endpoint),
                    )
                })
                .collect(),
        ),
        other => other.clone(),
    };
    Node { value, origin: node.origin.clone() }
}

fn substitute_in_text(text: &str, values: &[(&str, Node)], user_endpoint: &Field) -> String {
    let mut parts = text.split("${");
    let mut output = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').unwrap_or((part, ""));
        // A value that is substituted inside a URL must not be able to change its host or path
        // structure.
        let is_url_safe = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match values.iter().find(|(candidate, _)| *candidate == name).map(|(_, node)| &node.value) {
            Some(Value::Text(text) | Value::Untyped(text) | Value::Number(text))
                if !text.is_empty()
                    && (output.is_empty() || name == "endpoint" || is_url_safe(text)) =>
            {
                output += text.trim_end_matches('/');
            }
            Some(_) => user_endpoint.report_error(format!(
                "`{name}` may have only letters, digits, hyphens and underscores"
            )),
            None => user_endpoint.report_error(suggestion::format_unknown_name(
                "parameter",
                name,
                values.iter().map(|(name, _)| *name),
            )),
        }
        output += rest;
    }
    output
}
