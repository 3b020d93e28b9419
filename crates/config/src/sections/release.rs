//! Reads the `release` key of an endpoint or an operation.

use sluis_core::contract::release::{Release, Releaser};

use super::template;
use crate::toml::field::Field;

/// Reads `"person"`, `"automatic"`, `"reconciled"`, or a table such as `{ above = 500 }`.
pub fn read_release(field: &Field) -> Option<Release> {
    if !field.is_table() {
        return Some(Release { by: field.read_enum()?, person_above: None });
    }
    let table = field.read_table(&["above", "otherwise"]);
    Some(Release {
        by: table.read_or("otherwise", Releaser::Automatic, Field::read_enum),
        person_above: Some(template::read_decimal(&table.required("above")?)?),
    })
}
