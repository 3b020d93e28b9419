//! Converts between database timestamps and the local monotonic clock.

use std::time::Duration;

use sluis_core::value::time::Timestamp;
use tokio::time::Instant;

/// A database timestamp, paired with the monotonic time at which it was queried.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    pub queried_at: Instant,
}

impl Clock {
    /// `queried_at` is taken before the query, so a converted timestamp may be late but never
    /// early.
    pub fn new(queried_at: Instant, now: Timestamp) -> Self {
        Self { now, queried_at }
    }

    pub fn to_timestamp(self, instant: Instant) -> Timestamp {
        self.now.saturating_sub(self.queried_at.saturating_duration_since(instant))
    }

    pub fn get_duration_until(self, timestamp: Timestamp) -> Duration {
        timestamp.duration_since(self.now).saturating_sub(self.queried_at.elapsed())
    }
}
