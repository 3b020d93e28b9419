//! Tests of whole plans, against a simulated ledger.

mod builder;
mod history;
mod ledger;

mod adjustments;
mod catalog;
mod contacts;
mod edits;
mod payments;
mod properties;
mod reconciliation;
mod review;
mod state;
mod taxes;
