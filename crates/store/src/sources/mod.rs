//! Records, and the runs that list them.

pub mod bulk;
pub mod format;
pub mod records;
pub mod runs;
