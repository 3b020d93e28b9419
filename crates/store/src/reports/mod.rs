//! Queries for status, history, alerts and retention.

pub mod alerts;
mod format;
pub mod history;
pub mod retention;
pub mod samples;
pub mod status;
