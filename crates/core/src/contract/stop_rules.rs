//! The configuration of the stop rules.

use std::time::Duration;

use super::budget::BasisPoints;

/// The thresholds of the stop rules. `None` disables a rule.
#[derive(Clone, Copy, Debug, Default)]
pub struct StopRules {
    pub invalid_run: Option<u32>,
    pub outage_after: Option<usize>,
    pub throttled_share: Option<BasisPoints>,
    /// The duration of a hold for excessive throttling.
    pub cool_down: Duration,
    pub stalled_after: Option<Duration>,
    pub other_retry_after: Option<u32>,
    pub lower_limit: bool,
}
