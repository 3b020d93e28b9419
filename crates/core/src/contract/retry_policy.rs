//! The limits on the retries of an action.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    pub initial_delay: Duration,
    /// Caps the computed backoff, but never a delay that the provider requests.
    pub max_delay: Duration,
    pub max_attempts: u32,
    pub max_age: Duration,
}
