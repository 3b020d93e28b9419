//! Suggests, checks and previews a mapping before it books anything.

pub mod catalog;
pub mod preview;
pub mod suggestion;
