//! Claims actions, sends their requests to providers and records the results.
//!
//! [`dispatch`] is the daemon's main loop, and [`runtime`] supervises the background tasks of
//! [`sales`], [`sources`], [`reconcile`] and [`maintenance`]. [`admin`] has every command and query
//! of a user. The command line, the HTTP API and the console are front ends to it.

pub mod admin;
pub mod client;
pub mod dispatch;
pub mod maintenance;
pub mod reconcile;
pub mod runtime;
pub mod sales;
pub mod sources;
pub mod spreadsheet;
pub mod status;

use std::time::Duration;

use sluis_core::limits::slot_leases::WorkerId;

/// The author that is recorded for automatic changes.
const SYSTEM_AUTHOR: &str = "sluis";
/// The worker id for changes made outside a dispatcher, which take no lease.
const NIL_WORKER_ID: WorkerId = WorkerId(uuid::Uuid::nil());
/// The timeout of a transaction that changes actions or holds outside a dispatcher.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
