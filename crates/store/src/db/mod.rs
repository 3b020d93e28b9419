//! Connections, transactions, locks, the schema and the managed server.

pub(crate) mod column;
pub mod health;
pub mod ledger_state;
pub mod locked_session;
pub mod managed;
pub mod notifications;
pub mod schema;
pub mod stored;
pub mod transaction;
