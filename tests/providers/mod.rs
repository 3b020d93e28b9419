//! The built-in profiles and OAuth.

mod oauth;
pub mod profiles;
mod third_party;
