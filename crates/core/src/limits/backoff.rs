//! Retry delays: exponential backoff with jitter.

use std::time::Duration;

use serde::Serialize;

use crate::contract::retry_policy::RetryPolicy;
use crate::named_enum;

/// The maximum jitter added to a provider's delay, so that waiting actions do not all retry at
/// once.
const MAX_JITTER: Duration = Duration::from_millis(100);

named_enum! {
    pub enum DelaySource {
        /// The provider requested the delay.
        Provider,
        Backoff,
        /// The provider's lookup is eventually consistent and may not show the write yet.
        Settle,
        /// The action needs review, but is rechecked because the cause may be temporary.
        Recheck,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RetryDelay {
    pub millis: u64,
    pub source: DelaySource,
    #[serde(rename = "ceiling_millis")]
    pub max_delay_millis: u64,
}

/// A uniformly random number, drawn by the caller.
#[derive(Clone, Copy, Debug)]
pub struct JitterSample(pub u32);

impl JitterSample {
    fn scale_to(self, max_duration: Duration) -> Duration {
        let micros = max_duration.as_micros() * u128::from(self.0) / u128::from(u32::MAX);
        Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }
}

impl RetryDelay {
    pub fn new(duration: Duration, source: DelaySource, max_delay: Duration) -> Self {
        let to_millis = |duration: Duration| {
            duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
        };
        Self { millis: to_millis(duration), source, max_delay_millis: to_millis(max_delay) }
    }

    pub fn to_duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

impl RetryPolicy {
    /// Returns the maximum backoff after `backoff_count` previous backoffs.
    pub fn compute_max_backoff(&self, backoff_count: u32) -> Duration {
        self.initial_delay.saturating_mul(2u32.saturating_pow(backoff_count)).min(self.max_delay)
    }

    pub fn compute_delay(
        &self,
        backoff_count: u32,
        provider_delay: Option<Duration>,
        jitter: JitterSample,
    ) -> RetryDelay {
        let backoff = jitter.scale_to(self.compute_max_backoff(backoff_count));
        match provider_delay.map(|delay| add_jitter(delay, jitter)) {
            Some(delay) if delay >= backoff => {
                RetryDelay::new(delay, DelaySource::Provider, self.max_delay)
            }
            _ => RetryDelay::new(backoff, DelaySource::Backoff, self.max_delay),
        }
    }

    /// Returns the delay before retrying a failed read that had `previous_failure_count` failures
    /// before this one, or `None` if `max_attempts` is reached.
    pub fn compute_read_retry_delay(
        &self,
        previous_failure_count: u32,
        jitter: JitterSample,
    ) -> Option<Duration> {
        (previous_failure_count + 1 < self.max_attempts)
            .then(|| self.compute_delay(previous_failure_count, None, jitter).to_duration())
    }

    /// Returns the maximum total backoff of an action, which is often far below `max_age`.
    pub fn compute_max_total_backoff(&self) -> Duration {
        let delays = (0..self.max_attempts.saturating_sub(1))
            .map(|backoff_count| self.compute_max_backoff(backoff_count));
        delays.fold(Duration::ZERO, Duration::saturating_add).min(self.max_age)
    }
}

pub fn add_jitter(delay: Duration, jitter: JitterSample) -> Duration {
    delay + Duration::from_millis(1) + jitter.scale_to(MAX_JITTER.min(delay / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETRY: RetryPolicy = RetryPolicy {
        initial_delay: Duration::from_secs(1),
        max_delay: Duration::from_secs(60),
        max_attempts: 5,
        max_age: Duration::from_secs(1200),
    };

    #[test]
    fn backoff_doubles_up_to_max_delay() {
        let max_delays = [0, 1, 5, 6, 10_000]
            .map(|n| RETRY.compute_delay(n, None, JitterSample(u32::MAX)).millis);
        assert_eq!(max_delays, [1000, 2000, 32_000, 60_000, 60_000]);
        assert_eq!(RETRY.compute_delay(1, None, JitterSample(u32::MAX / 2)).millis, 1000);
        assert_eq!(RETRY.compute_max_total_backoff(), Duration::from_secs(15));
    }

    #[test]
    fn max_delay_does_not_cap_provider_delay() {
        let delays = [0, u32::MAX].map(|jitter| {
            RETRY.compute_delay(0, Some(Duration::from_secs(14_400)), JitterSample(jitter))
        });
        assert_eq!(delays.map(|delay| delay.millis), [14_400_001, 14_400_101]);
        assert_eq!(delays[0].source, DelaySource::Provider);
    }
}
