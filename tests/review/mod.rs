//! Releases, decisions, reconciliations and the console.

mod console;
mod reconciliations;
mod releases;
