//! The rate limiter of a mock provider.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

#[derive(Clone, Debug)]
pub struct RateLimiter {
    pub limit: u32,
    pub per: Duration,
    algorithm: Algorithm,
}

#[derive(Clone, Debug)]
enum Algorithm {
    Sliding(VecDeque<Instant>),
    /// The index of the current wall-clock window, and its request count.
    Fixed(u128, u32),
    Bucket {
        burst: u32,
        full_at: Instant,
    },
}

impl RateLimiter {
    /// Allows `limit` requests in any interval of length `per`.
    pub fn sliding_window(limit: u32, per: Duration) -> Self {
        Self {
            limit: limit.max(1),
            per: per.max(Duration::from_millis(1)),
            algorithm: Algorithm::Sliding(VecDeque::new()),
        }
    }

    /// Allows `limit` requests in each wall-clock window of length `per`.
    pub fn fixed_window(limit: u32, per: Duration) -> Self {
        Self { algorithm: Algorithm::Fixed(0, 0), ..Self::sliding_window(limit, per) }
    }

    pub fn token_bucket(limit: u32, per: Duration, burst: u32) -> Self {
        Self {
            algorithm: Algorithm::Bucket { burst, full_at: Instant::now() },
            ..Self::sliding_window(limit, per)
        }
    }

    pub fn get_capacity(&self) -> u32 {
        match self.algorithm {
            Algorithm::Bucket { burst, .. } => burst,
            _ => self.limit,
        }
    }

    pub fn get_remaining(&mut self, now: Instant) -> u32 {
        let per = self.per;
        let interval = self.get_refill_interval();
        let used = match &mut self.algorithm {
            Algorithm::Sliding(admitted) => {
                while admitted.pop_front_if(|admitted_at| now - *admitted_at >= per).is_some() {}
                admitted.len() as u32
            }
            Algorithm::Fixed(window, count) => {
                let current_window = get_unix_time(Duration::ZERO).as_nanos() / per.as_nanos();
                if std::mem::replace(window, current_window) != current_window {
                    *count = 0;
                }
                *count
            }
            Algorithm::Bucket { full_at, .. } => {
                (*full_at - now).as_nanos().div_ceil(interval.as_nanos()) as u32
            }
        };
        self.get_capacity().saturating_sub(used)
    }

    /// Returns the delay from `now` until the remaining quota next increases.
    pub fn get_reset_delay(&self, now: Instant) -> Duration {
        match &self.algorithm {
            Algorithm::Sliding(admitted) => {
                admitted.front().map_or(Duration::ZERO, |oldest| *oldest + self.per - now)
            }
            Algorithm::Fixed(window, _) => {
                Duration::from_nanos_u128((window + 1) * self.per.as_nanos())
                    .saturating_sub(get_unix_time(Duration::ZERO))
            }
            Algorithm::Bucket { .. } => self.get_refill_interval(),
        }
    }

    /// Consumes one unit, or returns the delay until one is available.
    pub fn try_acquire(&mut self, now: Instant) -> Result<(), Duration> {
        if self.get_remaining(now) == 0 {
            return Err(self.get_reset_delay(now));
        }
        self.consume_units(1, now);
        Ok(())
    }

    pub fn consume_units(&mut self, units: u32, now: Instant) {
        let interval = self.get_refill_interval();
        match &mut self.algorithm {
            Algorithm::Sliding(admitted) => admitted.extend((0..units).map(|_| now)),
            Algorithm::Fixed(_, count) => *count += units,
            Algorithm::Bucket { full_at, .. } => *full_at = now.max(*full_at) + interval * units,
        }
    }

    fn get_refill_interval(&self) -> Duration {
        (self.per / self.limit).max(Duration::from_nanos(1))
    }
}

pub(crate) fn round_up_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

/// Returns the current Unix time plus `offset`.
pub(crate) fn get_unix_time(offset: Duration) -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + offset
}

#[cfg(test)]
mod tests {
    use super::*;

    fn simulate_requests(mut limit: RateLimiter, offsets_ms: [u64; 6]) -> [bool; 6] {
        let start = Instant::now();
        offsets_ms
            .map(|offset_ms| limit.try_acquire(start + Duration::from_millis(offset_ms)).is_ok())
    }

    #[test]
    fn sliding_window_expires_requests_and_token_bucket_refills() {
        let second = Duration::from_secs(1);
        let window = simulate_requests(
            RateLimiter::sliding_window(2, second),
            [0, 900, 999, 1000, 1800, 1900],
        );
        assert_eq!(window, [true, true, false, true, false, true]);
        let bucket =
            simulate_requests(RateLimiter::token_bucket(2, second, 3), [0, 0, 0, 0, 499, 500]);
        assert_eq!(bucket, [true, true, true, false, false, true]);
    }
}
