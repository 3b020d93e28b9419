//! Requests, responses, lookups and resends.

mod batches;
mod checks;
mod dependencies;
mod lookups;
mod requests;
mod resends;
mod responses;
