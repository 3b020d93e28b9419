//! Suggestions for mistyped names.

/// A name that is not among the `known` names of its `kind`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", format_unknown_name(kind, name, known.iter().map(String::as_str)))]
pub struct UnknownName {
    pub kind: &'static str,
    pub name: String,
    pub known: Vec<String>,
}

impl UnknownName {
    pub fn new<'a>(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self { kind, name: name.into(), known: known.into_iter().map(String::from).collect() }
    }
}

/// Returns "unknown key `x`; did you mean `y`?", or lists the known names if none is similar.
pub fn format_unknown_name<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let prefix = format!("unknown {kind} `{name}`");
    match find_closest_name(name, &known) {
        Some(suggestion) => format!("{prefix}; did you mean `{suggestion}`?"),
        None if known.is_empty() => format!("{prefix}; none is defined"),
        None if known.len() > 30 => prefix,
        None => format!("{prefix}; expected one of: {}", known.join(", ")),
    }
}

pub fn find_closest_name<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |other: &str| strsim::damerau_levenshtein(&name, other);
    let closest = known.iter().copied().min_by_key(|other| distance(other))?;
    (distance(closest) <= closest.len().div_ceil(3)).then_some(closest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_similar_name_is_suggested() {
        let known = ["timeout", "base_url"];
        assert_eq!(
            format_unknown_name("key", "timout", known),
            "unknown key `timout`; did you mean `timeout`?"
        );
        assert_eq!(
            format_unknown_name("key", "colour", known),
            "unknown key `colour`; expected one of: timeout, base_url"
        );
    }
}
