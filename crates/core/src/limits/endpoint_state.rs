//! The state of one endpoint that all replicas share: requests in flight and response statistics.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    hold::NewHold,
    slot_leases::SlotLeases,
    stop_rules::{RequestEvent, StopRuleState},
};
use crate::{
    contract::Endpoint,
    http::{class::ResponseClass, retry_after::RetryAfter},
    value::{pool::Pool, time::Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EndpointState {
    pub slot_leases: SlotLeases,
    /// The provider requested that no request be sent before this time.
    pub throttled_until: Timestamp,
    /// The total number of outcomes, by class.
    pub outcomes: BTreeMap<ResponseClass, u64>,
    pub invalid_retry_after: Option<InvalidRetryAfter>,
    pub stop_rule_state: StopRuleState,
    /// The retry delays of actions after a rejection or a failure, in milliseconds.
    pub retry_delays: Histogram,
    /// The number of retries that each write needed before the provider accepted it.
    pub retries: Histogram,
    /// The total requested cost and the total actual cost that the provider reported, in points.
    pub cost: (u64, u64),
}

/// A histogram whose bucket bounds are powers of two.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    pub sum: u64,
    /// The count of each bucket, by upper bound.
    pub counts: BTreeMap<u64, u64>,
}

impl Histogram {
    pub fn record_value(&mut self, value: u64) {
        self.sum = self.sum.saturating_add(value);
        let bound = if value == 0 { 0 } else { value.min(1 << 40).next_power_of_two() };
        *self.counts.entry(bound).or_default() += 1;
    }
}

/// `Retry-After` values that were invalid in the endpoint's configured format.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InvalidRetryAfter {
    pub count: u64,
    #[serde(rename = "last")]
    pub last_value: String,
    pub last_at: Timestamp,
}

impl InvalidRetryAfter {
    /// Returns whether the last invalid value is less than a day old, which keeps the alert active.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.last_at).as_secs() < 24 * 3600
    }
}

impl EndpointState {
    pub fn count_free_slots(&self, endpoint: &Endpoint, pool: Pool) -> u64 {
        // During an outage, one request at a time probes for recovery.
        let slots = if self.stop_rule_state.is_down() { 1 } else { endpoint.concurrency };
        let free_count = slots.saturating_sub(self.slot_leases.count_total());
        match pool {
            Pool::Live => free_count,
            Pool::Backfill => {
                let backfill_slots = endpoint.concurrency - count_reserved_slots(endpoint);
                free_count.min(
                    backfill_slots.saturating_sub(self.slot_leases.count_in_pool(Pool::Backfill)),
                )
            }
        }
    }

    /// Records the outcome of a request, and returns the holds that it triggers.
    pub fn record_event(&mut self, event: &RequestEvent) -> Vec<NewHold> {
        let classified = event.classified;
        *self.outcomes.entry(classified.class).or_default() += 1;
        if let Some(sample) =
            classified.quota_samples.iter().find(|sample| sample.requested_cost.is_some())
        {
            self.cost.0 = self.cost.0.saturating_add(sample.requested_cost.unwrap_or(0));
            self.cost.1 = self.cost.1.saturating_add(sample.actual_cost.unwrap_or(0));
        }
        if let (RetryAfter::Invalid { .. }, Some(record)) =
            (&classified.retry_after, &classified.record)
        {
            self.invalid_retry_after = Some(InvalidRetryAfter {
                count: self.invalid_retry_after.as_ref().map_or(0, |previous| previous.count) + 1,
                last_value: record.retry_after.clone().unwrap_or_default(),
                last_at: classified.completed_at,
            });
        }
        self.stop_rule_state.record_event(event)
    }
}

/// Returns the number of slots reserved for the live pool. Rounds down, but reserves at least one
/// if `live_reserve` is positive and `concurrency` is above 1, so that backfill cannot block live
/// work.
fn count_reserved_slots(endpoint: &Endpoint) -> u64 {
    let min_slots = u64::from(endpoint.live_reserve.0 > 0 && endpoint.concurrency > 1);
    endpoint.live_reserve.apply_to(endpoint.concurrency).max(min_slots)
}
