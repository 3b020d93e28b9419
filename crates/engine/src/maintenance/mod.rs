//! Maintenance tasks. Their failures do not affect readiness, since no write depends on them.

mod alerter;
mod purger;
mod sampler;

pub use self::{alerter::Alerter, purger::Purger, sampler::Sampler};
