//! Rate limits, concurrency limits, backoff, holds and the rules that place them.

pub mod admission;
pub mod backoff;
pub mod budget;
pub mod endpoint_state;
pub mod hold;
pub mod meters;
pub mod slot_leases;
pub mod stop_rules;
