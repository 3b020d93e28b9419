//! The domain logic of sluis. This crate does no I/O and reads no clock: the current time and
//! random numbers are parameters.

pub mod action;
pub mod classify;
pub mod contract;
pub mod http;
pub mod limits;
pub mod machine;
pub mod reconcile;
pub mod review;
pub mod sources;
pub mod template;
pub mod value;

/// Declares an enum whose variants have one snake_case name in TOML, JSON, SQL and text.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($body:tt)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $(#[$meta])*
        $vis enum $name { $($body)* }
    };
}

/// A `skip_serializing_if` predicate that omits default values, to reduce the size of stored rows.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
