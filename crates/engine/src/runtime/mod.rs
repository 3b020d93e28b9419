//! The state that the tasks of one process share, and their supervision.

pub mod active_config;
pub mod context;
pub mod handle;
pub mod health;
pub(crate) mod jobs;
pub mod reader;
pub mod supervisor;
