//! API tokens, console sessions and OAuth tokens.

pub mod oauth_tokens;
pub mod sessions;
pub mod tokens;
