//! The extractors and layers that the API and the console share.

pub mod auth;
pub mod body;
pub mod security_headers;
