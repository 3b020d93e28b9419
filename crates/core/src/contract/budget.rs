//! Budgets (a provider's rate limits and quotas) and request costs.

use std::{fmt, time::Duration};

use crate::{
    http::retry_after::TimeFormat,
    named_enum,
    value::{
        pointer::Pointer,
        pool::Pool,
        time::{Zone, format_duration},
    },
};

/// The capacity of a budget whose `limit` is 0.
pub(crate) const UNLIMITED: u64 = u64::MAX >> 2;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub name: String,
    pub unit: Unit,
    /// 0 means an unlimited quota.
    pub limit: u64,
    pub kind: BudgetKind,
    pub live_reserve: BasisPoints,
    /// The fraction left unused for other clients of the provider.
    pub headroom: BasisPoints,
    /// The fraction by which a quota may be exceeded before the provider rejects requests.
    pub overage: BasisPoints,
    /// The maximum cost of one request.
    pub max_cost: Option<u64>,
    pub quota_fields: Option<QuotaFields>,
}

named_enum! {
    pub enum Unit {
        Requests,
        Points,
        /// The size of the request body.
        Bytes,
        /// Actions that are written.
        Records,
        /// Responses with a status of 400 or above except 429, and requests without a response.
        Errors,
        /// The operation's `amount`, rounded up.
        Amount,
    }
}

/// The location of each quota field in a response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaFields {
    pub remaining: Option<FieldLocation>,
    pub limit: Option<FieldLocation>,
    /// The usage and the limit in one field, such as `32/40`.
    pub used_of_limit: Option<FieldLocation>,
    pub reset: Option<(FieldLocation, TimeFormat)>,
    /// The refill rate in units per second.
    pub refill_rate: Option<FieldLocation>,
    pub requested_cost: Option<FieldLocation>,
    pub actual_cost: Option<FieldLocation>,
    /// Whether to parse the IETF `RateLimit` fields, in the format of any draft.
    pub ietf: bool,
    /// The name of the IETF policy. Defaults to the policy whose window equals this budget's.
    pub policy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FieldLocation {
    Header(String),
    Body(Pointer),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BudgetKind {
    /// A sliding window that allows at most `limit` units in any interval of this duration.
    Window(Duration),
    /// A token bucket that refills at `limit / period`.
    Bucket { period: Duration, burst: u64 },
    /// A quota that resets at midnight: daily, or monthly on `billing_day`.
    Calendar { billing_day: Option<u8>, time_zone: Zone },
}

/// A fraction, in hundredths of a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BasisPoints(pub u16);

/// The maximum cost of one request, in each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub points: u64,
    pub bytes: u64,
    pub records: u64,
    pub amount: u64,
}

impl BasisPoints {
    pub const ONE_HUNDRED_PERCENT: u16 = 10_000;

    /// Returns this fraction of `units`, rounded down.
    pub fn apply_to(self, units: u64) -> u64 {
        (u128::from(units) * u128::from(self.0) / u128::from(Self::ONE_HUNDRED_PERCENT)) as u64
    }

    pub(crate) fn subtract_from(self, units: u64) -> u64 {
        units - self.apply_to(units)
    }
}

impl Cost {
    /// The minimum cost of any request.
    pub const MIN: Self = Self { points: 1, bytes: 0, records: 0, amount: 0 };

    pub fn get_units(self, unit: Unit) -> u64 {
        match unit {
            Unit::Requests | Unit::Errors => 1,
            Unit::Points => self.points,
            Unit::Bytes => self.bytes,
            Unit::Records => self.records,
            Unit::Amount => self.amount,
        }
    }
}

impl Budget {
    /// Returns the maximum units that the provider allows to be in use.
    pub fn get_capacity(&self) -> u64 {
        match self.kind {
            BudgetKind::Bucket { burst, .. } => burst,
            _ if self.limit == 0 => UNLIMITED,
            _ => self.limit + self.overage.apply_to(self.limit),
        }
    }

    /// Returns the maximum units that `pool` may have in use.
    pub fn get_pool_capacity(&self, pool: Pool) -> u64 {
        self.get_pool_share(pool, self.get_capacity())
    }

    /// Returns the maximum cost of one request. A more expensive request can never be admitted.
    pub fn get_max_request_cost(&self) -> u64 {
        self.get_pool_capacity(Pool::Live).min(self.max_cost.unwrap_or(u64::MAX))
    }

    /// Returns whether exhausting this budget starts a hold instead of a normal wait.
    pub fn triggers_hold(&self) -> bool {
        matches!(self.unit, Unit::Errors | Unit::Amount) || self.is_monthly_quota()
    }

    pub fn is_monthly_quota(&self) -> bool {
        matches!(self.kind, BudgetKind::Calendar { billing_day: Some(_), .. })
    }

    /// Returns the sustained rate of `pool`, as units per duration.
    pub fn get_rate(&self, pool: Pool) -> (u64, Duration) {
        match self.kind {
            BudgetKind::Bucket { period: per, .. } => (self.get_pool_share(pool, self.limit), per),
            BudgetKind::Window(period) => (self.get_pool_capacity(pool), period),
            BudgetKind::Calendar { billing_day, .. } => {
                (self.get_pool_capacity(pool), DAY * billing_day.map_or(1, |_| 31))
            }
        }
    }

    pub(crate) fn get_pool_share(&self, pool: Pool, units: u64) -> u64 {
        match pool {
            Pool::Live => self.headroom.subtract_from(units),
            Pool::Backfill => self.live_reserve.subtract_from(self.headroom.subtract_from(units)),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = if self.limit == 0 { "unlimited".into() } else { self.limit.to_string() };
        let amount =
            if self.unit == Unit::Requests { limit } else { format!("{limit} {}", self.unit) };
        match &self.kind {
            BudgetKind::Window(period) => write!(f, "{amount} in any {}", format_duration(*period)),
            BudgetKind::Bucket { period: per, burst } => {
                write!(
                    f,
                    "a bucket of {burst} that refills at {amount} per {}",
                    format_duration(*per)
                )
            }
            BudgetKind::Calendar { billing_day: None, time_zone } => {
                write!(f, "{amount} a day ({time_zone})")
            }
            BudgetKind::Calendar { billing_day: Some(day), .. } => {
                write!(f, "{amount} a month, from day {day}")
            }
        }
    }
}
