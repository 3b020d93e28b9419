//! Webhooks, listings and flows.

mod flows;
mod records;
