//! Reconciliation runs, their findings and their staging tables.

pub mod format;
pub mod runs;
pub mod staging;
