//! Reads TOML, environment variables and profiles into one tree that records where each value came from.

pub mod field;
pub mod outline;
pub mod profile;
pub mod tree;
