//! Tracks the usage of a budget across all replicas.
//!
//! A provider counts a request at some time between the send and the response. A request therefore
//! counts as used *now* while it is in flight, and ages only from its response. No window is
//! exceeded at the provider, regardless of network latency.
//!
//! The quota that the provider reports can only lower the availability given by the local count.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde::Serialize;

use super::bucket::Bucket;
use crate::{
    classify::{ClassifiedResponse, quota::QuotaSample},
    contract::budget::{BasisPoints, Budget, BudgetKind, Cost, Unit},
    limits::slot_leases::{SlotLeases, WorkerId},
    value::{pool::Pool, time::Timestamp},
};

/// The number of intervals per window. Usage within one interval shares an entry, which bounds the
/// size of a meter.
const BUCKET_COUNT: i64 = 200;
/// The burst that backfill may use, as a duration at its sustained rate.
const PACING_BURST_DURATION: Duration = Duration::from_millis(100);
/// The safety margin for usage by other clients between two reports. In a token bucket it costs no
/// throughput.
const BUCKET_SAFETY_MARGIN: BasisPoints = BasisPoints(2000);
/// In a sliding window a margin costs throughput, so it applies only for `CONTENDED_WINDOW_COUNT`
/// windows after external usage was detected.
const WINDOW_SAFETY_MARGIN: BasisPoints = BasisPoints(1000);
const CONTENDED_WINDOW_COUNT: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meter {
    pub slot_leases: SlotLeases,
    /// Epoch microseconds and units, oldest first. Not used for a bucket.
    pub usage: VecDeque<(i64, u64)>,
    pub bucket: Bucket,
    pub pacing_bucket: Bucket,
    /// The current day or month of a calendar budget.
    pub period: Period,
    /// The time until which the provider throttles requests.
    pub throttled_until: Timestamp,
    pub reported_quota: Option<ReportedQuota>,
    /// When the provider last reported more usage than the local count.
    pub external_usage_at: Option<Timestamp>,
    /// The cumulative units used, by request purpose.
    pub usage_by_purpose: BTreeMap<String, u64>,
    /// The cost in points that the provider last reported, by request purpose.
    pub reported_costs: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    /// The end of the previous period, if the meter recorded one.
    pub started_at: Timestamp,
    pub ends_at: Timestamp,
    /// The billing day and time zone from which the period was computed.
    pub calendar: (Option<u8>, String),
}

/// The latest quota that the provider reported.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ReportedQuota {
    pub remaining: u64,
    pub limit: Option<u64>,
    #[serde(rename = "at")]
    pub reported_at: Timestamp,
    /// `remaining` does not increase before this time.
    #[serde(rename = "until")]
    pub resets_at: Timestamp,
}

/// When a request can be admitted. The variants are ordered by increasing delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Now,
    At(Timestamp),
    /// Only after an in-flight request has completed.
    AfterResponse,
}

/// The worker and pool that request a permit, the current time and the permit's expiry.
#[derive(Clone, Copy, Debug)]
pub struct PermitRequest {
    pub worker: WorkerId,
    pub pool: Pool,
    pub now: Timestamp,
    pub expires_at: Timestamp,
}

impl Availability {
    pub fn from_timestamp(timestamp: Timestamp, now: Timestamp) -> Self {
        if timestamp > now { Self::At(timestamp) } else { Self::Now }
    }
}

impl Meter {
    /// Discards expired usage. The expired slot leases of a lost worker count as used.
    pub fn advance_to(&mut self, budget: &Budget, now: Timestamp) {
        if matches!(budget.kind, BudgetKind::Calendar { .. }) && now >= self.period.ends_at {
            self.usage.clear();
        }
        for (units, expires_at) in self.slot_leases.remove_expired(now) {
            self.record_usage(budget, units, expires_at);
        }
        if let BudgetKind::Window(period) = budget.kind {
            // A reported quota describes an earlier time, so comparing it needs a longer history.
            let cutoff_micros = now
                .saturating_sub(if budget.quota_fields.is_some() { 2 * period } else { period })
                .as_micros();
            while self.usage.pop_front_if(|(micros, _)| *micros < cutoff_micros).is_some() {}
        }
    }

    pub fn get_used(&self, budget: &Budget, now: Timestamp) -> u64 {
        self.slot_leases.count_total()
            + match budget.kind {
                BudgetKind::Bucket { .. } => self.bucket.get_used(now, budget.get_rate(Pool::Live)),
                BudgetKind::Window(period) => self.sum_usage_since(now.saturating_sub(period)),
                BudgetKind::Calendar { .. } => self.sum_usage_since(Timestamp::default()),
            }
    }

    pub fn get_availability(
        &self,
        budget: &Budget,
        pool: Pool,
        units: u64,
        now: Timestamp,
    ) -> Availability {
        let throttle_availability = Availability::from_timestamp(self.throttled_until, now);
        if units == 0 {
            return throttle_availability;
        }
        let local_availability = self.get_local_availability(budget, pool, units, now);
        let paced_availability = match get_pacing_burst(budget, pool) {
            Some(burst) => Availability::from_timestamp(
                self.pacing_bucket
                    .get_refill_time(burst.saturating_sub(units), budget.get_rate(pool)),
                now,
            ),
            None => Availability::Now,
        };
        throttle_availability
            .max(local_availability)
            .max(paced_availability)
            .max(self.get_reported_availability(budget, pool, units, now))
    }

    /// Returns an upper bound on the units available at `now`.
    pub fn get_max_available(&self, budget: &Budget, pool: Pool, now: Timestamp) -> u64 {
        let available = budget.get_pool_capacity(pool).saturating_sub(self.get_used(budget, now));
        available.min(get_pacing_burst(budget, pool).unwrap_or(u64::MAX))
    }

    /// Grants `units` to a request that is about to be sent.
    pub fn grant_permit(&mut self, budget: &Budget, permit_request: PermitRequest, units: u64) {
        self.slot_leases.acquire(
            permit_request.worker,
            permit_request.pool,
            units,
            permit_request.expires_at,
        );
        if get_pacing_burst(budget, permit_request.pool).is_some() {
            self.pacing_bucket.add_units(
                units,
                permit_request.now,
                budget.get_rate(permit_request.pool),
            );
        }
    }

    /// Charges a completed request to `purpose`. Its permit must have been cleared.
    pub fn charge_request(
        &mut self,
        budget: &Budget,
        (pool, cost): (Pool, Cost),
        purpose: &str,
        classified: &ClassifiedResponse,
        sample: &QuotaSample,
    ) {
        let units = cost.get_actual_units(budget.unit, classified, sample);
        if get_pacing_burst(budget, pool).is_some() {
            self.pacing_bucket.refund_units(cost.get_units(budget.unit).saturating_sub(units));
        }
        if units > 0 {
            self.record_usage(budget, units, classified.completed_at);
            *self.usage_by_purpose.entry(purpose.into()).or_default() += units;
        }
        if let Some(reported_cost) = sample.requested_cost.filter(|_| cost.records <= 1) {
            self.reported_costs.insert(purpose.into(), reported_cost);
        }
        if let (None, Some(quota)) = (sample.remaining, &mut self.reported_quota) {
            quota.remaining = quota.remaining.saturating_sub(units);
        }
    }

    /// Applies the quota `sample` from the response to a request sent at `sent_at`. All completed
    /// requests must be charged first.
    pub fn apply_quota_sample(
        &mut self,
        budget: &Budget,
        sample: &QuotaSample,
        sent_at: Timestamp,
        completed_at: Timestamp,
    ) {
        let Some(remaining) = sample.remaining else { return };
        let build_quota = |resets_at| ReportedQuota {
            remaining,
            limit: sample.limit,
            reported_at: completed_at,
            resets_at,
        };
        let period = budget.get_rate(Pool::Live).1;
        let reported_usage =
            sample.limit.unwrap_or(budget.get_capacity()).saturating_sub(remaining);
        if let BudgetKind::Bucket { burst, .. } = budget.kind {
            self.bucket.raise_level_to(
                burst.saturating_sub(remaining),
                completed_at,
                budget.get_rate(Pool::Live),
            );
            return self.reported_quota = Some(build_quota(completed_at));
        }
        let previous = self.reported_quota.filter(|previous| sent_at < previous.resets_at);
        if reported_usage > self.get_used(budget, sent_at)
            && completed_at.duration_since(sent_at) < period
        {
            self.external_usage_at = Some(completed_at);
        }
        let is_refilled = previous.is_some_and(|previous| remaining > previous.remaining);
        // Responses can arrive out of order, so only a later request can show that `remaining`
        // increased.
        if is_refilled && previous.is_some_and(|previous| sent_at < previous.reported_at) {
            return;
        }
        // If the reset freed few units, the window is sliding, and other clients would compete for
        // each unit.
        let safety_margin = self.get_safety_margin(budget, completed_at);
        let was_low = self
            .reported_quota
            .is_some_and(|quota| quota.remaining <= safety_margin && sent_at >= quota.resets_at);
        let stays_low = safety_margin > 0 && was_low && remaining <= safety_margin;
        // A window ends at most `period` after its first response; a reported reset may be rounded
        // up.
        let max_reset_at = previous
            .filter(|_| !is_refilled && safety_margin == 0)
            .map_or(completed_at + period, |previous| previous.resets_at);
        let resets_at = match (&budget.kind, sample.resets_at) {
            (BudgetKind::Calendar { .. }, reset) => reset.unwrap_or(self.period.ends_at),
            (_, Some(reset)) if !stays_low => reset.min(max_reset_at),
            _ => max_reset_at,
        };
        self.reported_quota = Some(build_quota(resets_at));
    }

    pub(super) fn record_usage(&mut self, budget: &Budget, units: u64, completed_at: Timestamp) {
        let interval_micros = match budget.kind {
            BudgetKind::Bucket { .. } => {
                return self.bucket.add_units(units, completed_at, budget.get_rate(Pool::Live));
            }
            BudgetKind::Window(period) => (period.as_micros() as i64 / BUCKET_COUNT).max(1),
            BudgetKind::Calendar { .. } => i64::MAX,
        };
        match self.usage.back_mut() {
            Some((last_micros, total))
                if completed_at.as_micros() / interval_micros <= *last_micros / interval_micros =>
            {
                *last_micros = completed_at.as_micros().max(*last_micros);
                *total += units;
            }
            _ => self.usage.push_back((completed_at.as_micros(), units)),
        }
    }

    fn sum_usage_since(&self, timestamp: Timestamp) -> u64 {
        let recent =
            self.usage.iter().rev().take_while(|(micros, _)| *micros >= timestamp.as_micros());
        recent.map(|(_, units)| units).sum()
    }

    fn get_local_availability(
        &self,
        budget: &Budget,
        pool: Pool,
        units: u64,
        now: Timestamp,
    ) -> Availability {
        let ceiling = match (&budget.kind, &budget.quota_fields) {
            (BudgetKind::Bucket { .. }, Some(_)) => {
                BUCKET_SAFETY_MARGIN.subtract_from(budget.get_pool_capacity(pool))
            }
            _ => budget.get_pool_capacity(pool),
        };
        // A request that exceeds this pool's capacity is admitted when the budget is otherwise
        // unused.
        let Some(max_retained) =
            ceiling.checked_sub(self.slot_leases.count_total() + units.min(ceiling))
        else {
            return Availability::AfterResponse;
        };
        let mut newer_units = 0;
        let blocking_entry = self.usage.iter().rev().find(|(_, units)| {
            newer_units += units;
            newer_units > max_retained
        });
        let timestamp = match (&budget.kind, blocking_entry) {
            (BudgetKind::Bucket { .. }, _) => {
                self.bucket.get_refill_time(max_retained, budget.get_rate(Pool::Live))
            }
            (_, None) => now,
            (BudgetKind::Window(period), Some((micros, _))) => {
                Timestamp::from_micros(micros + 1) + *period
            }
            (BudgetKind::Calendar { .. }, Some(_)) => self.period.ends_at,
        };
        Availability::from_timestamp(timestamp, now)
    }

    fn get_reported_availability(
        &self,
        budget: &Budget,
        pool: Pool,
        units: u64,
        now: Timestamp,
    ) -> Availability {
        let in_flight = self.slot_leases.count_total();
        let safety_margin = self.get_safety_margin(budget, now);
        let Some(quota) = self.reported_quota.filter(|quota| now < quota.resets_at) else {
            // Send a single request to get the quota if none was reported yet, or if the report has
            // expired and the budget is contended.
            let is_quota_unknown = safety_margin > 0
                || (budget.quota_fields.is_some() && self.usage_by_purpose.is_empty());
            return if is_quota_unknown && in_flight > 0 {
                Availability::AfterResponse
            } else {
                Availability::Now
            };
        };
        // Headroom is for other clients, whose usage `remaining` already reflects, so it is not
        // reserved again.
        let reserve = budget.get_pool_capacity(Pool::Live) - budget.get_pool_capacity(pool);
        match quota.remaining.checked_sub(units + safety_margin + reserve) {
            None => Availability::At(quota.resets_at),
            Some(spare) if spare < in_flight => Availability::AfterResponse,
            Some(_) => Availability::Now,
        }
    }

    /// Returns the safety margin of a sliding window, which is 0 unless external usage was detected
    /// recently.
    fn get_safety_margin(&self, budget: &Budget, now: Timestamp) -> u64 {
        let contention_ttl = budget.get_rate(Pool::Live).1 * CONTENDED_WINDOW_COUNT;
        let is_contended = self
            .external_usage_at
            .is_some_and(|seen_at| now.duration_since(seen_at) < contention_ttl);
        if is_contended {
            WINDOW_SAFETY_MARGIN.apply_to(budget.get_capacity()).clamp(1, 50)
        } else {
            0
        }
    }
}

/// Returns the burst limit of `pool`, or `None` if it is not paced. Backfill is spread over the
/// budget's period, so that it never uses its full share in one burst.
fn get_pacing_burst(budget: &Budget, pool: Pool) -> Option<u64> {
    let is_traffic = matches!(budget.unit, Unit::Requests | Unit::Points | Unit::Bytes);
    (pool == Pool::Backfill && is_traffic && !budget.is_monthly_quota()).then(|| {
        let (units, period) = budget.get_rate(pool);
        let burst = u128::from(units) * PACING_BURST_DURATION.as_micros() / period.as_micros();
        u64::try_from(burst).unwrap_or(u64::MAX).max(1)
    })
}
