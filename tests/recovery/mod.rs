//! Recovery of a ledger from a dump.

mod chaos;
mod crashes;
mod process;
pub mod restores;
mod upgrade;
