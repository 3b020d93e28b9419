//! The stored JSON formats of `meters.state` and `holds.scope`.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sluis_core::{
    http::class::{Access, ResponseClass},
    limits::{
        budget::{Bucket, Meter, Period, ReportedQuota},
        endpoint_state::{EndpointState, Histogram, InvalidRetryAfter},
        hold::{Hold, HoldCause, HoldScope},
        slot_leases::{SlotLease, SlotLeases, WorkerId},
        stop_rules::{FormatMismatches, Outage, StopRuleState, ThrottleWindow},
    },
    value::{
        id::ActionId,
        pool::{PerPool, Pool},
        time::Timestamp,
    },
};

use crate::db::stored::{self, StoredFormat, impl_stored_format, is_default};

impl_stored_format! {
    Meter => MeterFormat,
    Bucket => BucketFormat,
    Period => PeriodFormat,
    ReportedQuota => ReportedQuotaFormat,
    SlotLeases => SlotLeasesFormat,
    SlotLease => SlotLeaseFormat,
    SlotUnits => SlotUnitsFormat,
    EndpointState => EndpointStateFormat,
    InvalidRetryAfter => InvalidRetryAfterFormat,
    Histogram => HistogramFormat,
    StopRuleState => StopRuleStateFormat,
    Outage => OutageFormat,
    HoldScope => HoldScopeFormat,
    Hold => HoldRow,
}

/// `meters.state` of a budget. A new row is `{}`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Meter", default = "Meter::default", deny_unknown_fields)]
struct MeterFormat {
    #[serde(rename = "permits", with = "stored", skip_serializing_if = "is_default")]
    slot_leases: SlotLeases,
    #[serde(rename = "spent", skip_serializing_if = "is_default")]
    usage: VecDeque<(i64, u64)>,
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    bucket: Bucket,
    #[serde(rename = "pace", with = "stored", skip_serializing_if = "is_default")]
    pacing_bucket: Bucket,
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    period: Period,
    #[serde(rename = "parked_until", skip_serializing_if = "is_default")]
    throttled_until: Timestamp,
    #[serde(rename = "told", with = "stored", skip_serializing_if = "is_default")]
    reported_quota: Option<ReportedQuota>,
    #[serde(rename = "others_seen", skip_serializing_if = "is_default")]
    external_usage_at: Option<Timestamp>,
    #[serde(rename = "spent_on", skip_serializing_if = "is_default")]
    usage_by_purpose: BTreeMap<String, u64>,
    #[serde(rename = "prices", skip_serializing_if = "is_default")]
    reported_costs: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bucket", deny_unknown_fields)]
struct BucketFormat {
    #[serde(rename = "debt")]
    level: u128,
    #[serde(rename = "at")]
    updated_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Period", deny_unknown_fields)]
struct PeriodFormat {
    #[serde(rename = "began")]
    started_at: Timestamp,
    #[serde(rename = "ends")]
    ends_at: Timestamp,
    calendar: (Option<u8>, String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReportedQuota", deny_unknown_fields)]
struct ReportedQuotaFormat {
    remaining: u64,
    limit: Option<u64>,
    #[serde(rename = "at")]
    reported_at: Timestamp,
    #[serde(rename = "until")]
    resets_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SlotLeases")]
struct SlotLeasesFormat(#[serde(with = "stored")] BTreeMap<WorkerId, SlotLease>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "SlotLease", deny_unknown_fields)]
struct SlotLeaseFormat {
    #[serde(with = "stored")]
    units: PerPool<u64>,
    #[serde(rename = "until")]
    expires_at: Timestamp,
}

type SlotUnits = PerPool<u64>;

#[derive(Serialize, Deserialize)]
#[serde(remote = "SlotUnits", deny_unknown_fields)]
struct SlotUnitsFormat {
    live: u64,
    backfill: u64,
}

/// `meters.state` of an endpoint. A new row is `{}`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "EndpointState", default = "EndpointState::default", deny_unknown_fields)]
struct EndpointStateFormat {
    #[serde(rename = "permits", with = "stored", skip_serializing_if = "is_default")]
    slot_leases: SlotLeases,
    #[serde(rename = "parked_until", skip_serializing_if = "is_default")]
    throttled_until: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    outcomes: BTreeMap<ResponseClass, u64>,
    #[serde(rename = "odd_retry_after", with = "stored", skip_serializing_if = "is_default")]
    invalid_retry_after: Option<InvalidRetryAfter>,
    #[serde(rename = "watch", with = "stored", skip_serializing_if = "is_default")]
    stop_rule_state: StopRuleState,
    #[serde(rename = "waits", with = "stored", skip_serializing_if = "is_default")]
    retry_delays: Histogram,
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    retries: Histogram,
    #[serde(skip_serializing_if = "is_default")]
    cost: (u64, u64),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "InvalidRetryAfter", deny_unknown_fields)]
struct InvalidRetryAfterFormat {
    count: u64,
    #[serde(rename = "last")]
    last_value: String,
    last_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Histogram", deny_unknown_fields)]
struct HistogramFormat {
    sum: u64,
    counts: BTreeMap<u64, u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopRuleState", default = "StopRuleState::default", deny_unknown_fields)]
struct StopRuleStateFormat {
    #[serde(skip_serializing_if = "is_default")]
    invalid_runs: BTreeMap<String, u32>,
    #[serde(rename = "failing", skip_serializing_if = "is_default")]
    failing_actions: BTreeMap<ActionId, Access>,
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    outage: Option<Outage>,
    #[serde(rename = "throttles", with = "stored", skip_serializing_if = "is_default")]
    throttle_window: ThrottleWindow,
    #[serde(skip_serializing_if = "is_default")]
    stalled_since: Option<Timestamp>,
    #[serde(rename = "other_form", with = "stored", skip_serializing_if = "is_default")]
    format_mismatches: FormatMismatches,
    #[serde(rename = "refused", skip_serializing_if = "is_default")]
    is_unauthorized: bool,
}

/// Stored as the array `[bits, sample_count]`.
impl StoredFormat for ThrottleWindow {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.bits, self.sample_count).serialize(serializer)
    }

    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bits, sample_count) = Deserialize::deserialize(deserializer)?;
        Ok(Self { bits, sample_count })
    }
}

/// Stored as the array `[consecutive_count, last_seen_at]`.
impl StoredFormat for FormatMismatches {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.consecutive_count, self.last_seen_at).serialize(serializer)
    }

    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (consecutive_count, last_seen_at) = Deserialize::deserialize(deserializer)?;
        Ok(Self { consecutive_count, last_seen_at })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outage", deny_unknown_fields)]
struct OutageFormat {
    #[serde(rename = "began")]
    started_at: Timestamp,
    #[serde(rename = "ended")]
    ended_at: Option<Timestamp>,
    recovered: bool,
}

/// `holds.scope`. SQL statements and users' queries also read it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "HoldScope", rename_all = "snake_case")]
enum HoldScopeFormat {
    Everything,
    Endpoint(String),
    Operation(String),
    Pool(Pool),
}

/// A row of `holds` that a query returns as JSON.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Hold")]
struct HoldRow {
    id: i64,
    #[serde(with = "stored")]
    scope: HoldScope,
    cause: HoldCause,
    #[serde(rename = "evidence")]
    hold_reason: String,
    author: String,
    placed_at: Timestamp,
    #[serde(rename = "until")]
    resume_at: Option<Timestamp>,
    stage: usize,
    members: Vec<ActionId>,
    #[serde(default, skip_serializing)]
    operation_aliases: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::stored::check_vector;

    #[test]
    fn empty_object_is_default_state() {
        assert_eq!(check_vector::<Meter>("{}", &[""]), Meter::default());
        assert_eq!(check_vector::<EndpointState>("{}", &[""]), EndpointState::default());
    }

    #[test]
    fn meter_with_every_key_round_trips() {
        let meter: Meter = check_vector(
            r#"{
                "permits": {"71642966-b43f-40b5-88bf-51e2102581b3":
                    {"units": {"live": 2, "backfill": 1}, "until": "2024-01-09T13:05:38.047769Z"}},
                "spent": [[1704805508046275, 3]],
                "bucket": {"debt": 36893488147419103232, "at": "2024-01-09T13:05:01Z"},
                "pace": {"debt": 5, "at": "2024-01-09T13:05:02Z"},
                "period": {"began": "2023-12-15T00:00:00Z", "ends": "2024-01-15T00:00:00Z", "calendar": [15, "UTC"]},
                "parked_until": "2024-01-09T14:05:08.092075Z",
                "told": {"remaining": 7, "limit": 150, "at": "2024-01-09T13:05:03Z", "until": "2024-01-09T13:10:00Z"},
                "others_seen": "2024-01-09T13:05:04Z",
                "spent_on": {"write": 12},
                "prices": {"write": 10}
            }"#,
            &["", "/bucket", "/period", "/told", "/permits/71642966-b43f-40b5-88bf-51e2102581b3"],
        );
        assert_eq!((meter.bucket.level, meter.pacing_bucket.level), (1 << 65, 5));
        assert_eq!((meter.usage_by_purpose["write"], meter.reported_costs["write"]), (12, 10));
        assert!(meter.period.started_at < meter.period.ends_at);
        assert!(meter.reported_quota.is_some_and(|quota| quota.reported_at < quota.resets_at));
    }

    #[test]
    fn released_endpoint_state_round_trips() {
        let json = r#"{"permits":{"71642966-b43f-40b5-88bf-51e2102581b3":{"units":{"live":2,"backfill":1},"until":"2024-01-09T13:05:38.047769Z"}},"parked_until":"2024-01-09T14:05:08.092075Z","outcomes":{"success":19,"throttled":1,"transient":2,"unknown":1,"invalid":1},"watch":{"invalid_runs":{"books:payment":1},"throttles":[1,23],"stalled_since":"2024-01-09T13:05:08.046275Z"},"waits":{"sum":3600066,"counts":{"8":1,"16":1,"4194304":1}},"retries":{"sum":0,"counts":{"0":5}}}"#;
        let state: EndpointState = check_vector(json, &["", "/watch", "/waits"]);
        assert_eq!(stored::encode(&state), json);
        assert_eq!(state.slot_leases.count_in_pool(Pool::Live), 2);
        assert_eq!((state.retry_delays.sum, state.retries.sum), (3_600_066, 0));
        assert_eq!(
            state.stop_rule_state.throttle_window,
            ThrottleWindow { bits: 1, sample_count: 23 }
        );
    }

    #[test]
    fn endpoint_state_during_outage_round_trips() {
        let state: EndpointState = check_vector(
            r#"{
                "outcomes": {"success": 1, "throttled": 2, "transient": 3, "unknown": 4, "contended": 5,
                    "stale": 6, "invalid": 7, "unauthorized": 8, "quota_exhausted": 9},
                "odd_retry_after": {"count": 2, "last": "soon", "last_at": "2024-01-09T13:05:01Z"},
                "watch": {
                    "failing": {"7": "write", "8": "read"},
                    "outage": {"began": "2024-01-09T13:05:02Z", "ended": null, "recovered": false},
                    "other_form": [3, "2024-01-09T13:05:03Z"],
                    "refused": true
                },
                "cost": [100, 40]
            }"#,
            &["/odd_retry_after", "/watch/outage"],
        );
        assert!(state.stop_rule_state.is_down());
        assert_eq!(state.stop_rule_state.failing_actions[&ActionId(7)], Access::Write);
    }

    #[test]
    fn hold_scopes_round_trip() {
        for (json, expected) in [
            (r#""everything""#, HoldScope::Everything),
            (r#"{"endpoint": "books"}"#, HoldScope::Endpoint("books".into())),
            (r#"{"operation": "books:payment"}"#, HoldScope::Operation("books:payment".into())),
            (r#"{"pool": "live"}"#, HoldScope::Pool(Pool::Live)),
            (r#"{"pool": "backfill"}"#, HoldScope::Pool(Pool::Backfill)),
        ] {
            assert_eq!(check_vector::<HoldScope>(json, &[]), expected);
        }
    }
}
