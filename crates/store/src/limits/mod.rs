//! The state that limits requests: meters and holds.

mod format;
pub mod holds;
pub mod meters;
