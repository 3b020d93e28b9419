//! The JSON bodies and query strings of the API. The CLI prints the same types for `--json`.
//!
//! Each field name is a public JSON key, and each doc comment is a description in the OpenAPI
//! document. No internal struct is serialized, so renaming one of its fields changes no output.

mod actions;
mod enums;
mod history;
mod holds;
mod reconciliations;
mod review;
mod sales;
mod sources;
mod status;
mod values;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::{
    actions::*, enums::*, history::*, holds::*, reconciliations::*, review::*, sales::*,
    sources::*, status::*, values::*,
};

/// Converts each of `items` to its wire type.
pub fn convert_all<T, W: From<T>>(items: Vec<T>) -> Vec<W> {
    items.into_iter().map(W::from).collect()
}

fn convert_keys<K, W: From<K> + Ord>(counts: BTreeMap<K, u64>) -> BTreeMap<W, u64> {
    counts.into_iter().map(|(key, count)| (key.into(), count)).collect()
}
