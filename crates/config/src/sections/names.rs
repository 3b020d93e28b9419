//! Resolves references by name between parts of the configuration.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use sluis_core::{
    contract::{Endpoint, NamedRead, source::Source},
    value::suggestion,
};

use super::budget::Budgets;
use crate::toml::field::Field;

pub struct NameRegistry {
    pub budgets: Budgets,
    pub tables: Arc<serde_json::Value>,
    pub endpoints: Vec<Arc<Endpoint>>,
    pub sources: Vec<Arc<Source>>,
    /// The names that `find_source` has resolved.
    pub referenced_source_names: RefCell<HashSet<String>>,
    pub operations: Vec<String>,
}

/// Returns the candidate whose name is the value of `field`. Reports an unknown `kind` if there is
/// none.
pub fn find_by_name<T>(
    field: &Field,
    kind: &str,
    candidates: impl Iterator<Item = (String, T)>,
) -> Option<T> {
    let name = field.read_text()?;
    let mut candidates: Vec<_> = candidates.collect();
    match candidates.iter().position(|(candidate_name, _)| *candidate_name == name) {
        Some(index) => Some(candidates.swap_remove(index).1),
        None => field.fail(suggestion::format_unknown_name(
            kind,
            &name,
            candidates.iter().map(|(name, _)| name.as_str()),
        )),
    }
}

pub fn find_endpoint_read(field: &Field, endpoint: &Endpoint) -> Option<Arc<NamedRead>> {
    find_by_name(field, "read", endpoint.reads.iter().map(|read| (read.name.clone(), read.clone())))
}

impl NameRegistry {
    pub fn find_read(&self, field: &Field) -> Option<(&Arc<Endpoint>, &Arc<NamedRead>)> {
        let reads = self
            .endpoints
            .iter()
            .flat_map(|endpoint| endpoint.reads.iter().map(move |read| (endpoint, read)));
        find_by_name(
            field,
            "read",
            reads.map(|(endpoint, read)| {
                (format!("{}:{}", endpoint.name, read.name), (endpoint, read))
            }),
        )
    }

    pub fn find_source(&self, field: &Field) -> Option<Arc<Source>> {
        find_by_name(
            field,
            "source",
            self.sources.iter().map(|source| (source.name.clone(), source)),
        )
        .inspect(|source| _ = self.referenced_source_names.borrow_mut().insert(source.name.clone()))
        .cloned()
    }

    pub fn find_operation(&self, field: &Field) -> Option<String> {
        find_by_name(field, "operation", self.operations.iter().map(|name| (name.clone(), name)))
            .cloned()
    }
}
