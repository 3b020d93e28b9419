//! The CLI commands, each with its arguments. They reach the ledger through `Admin`.

pub mod adopt;
pub mod backfill;
pub mod check;
pub mod decide;
pub mod demo;
pub mod doctor;
pub mod dry_run;
pub mod enqueue;
pub mod explain;
pub mod generate;
pub mod health;
mod history;
pub mod hold;
pub mod init;
pub mod manual;
mod order_key;
pub mod profile;
pub mod reconcile;
pub mod retention;
pub mod review;
pub mod sales;
pub mod sandbox;
pub mod status;
pub mod token;
