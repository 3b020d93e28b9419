use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::*;
use crate::{
    classify::quota::QuotaSample,
    contract::budget::{BasisPoints, Budget, BudgetKind, FieldLocation, QuotaFields, Unit},
};
use crate::{
    http::{response::HttpResponse, retry_after::TimeFormat},
    limits::slot_leases::WorkerId,
    value::{pool::Pool, time::Timestamp},
};

const SECOND: i64 = 1_000_000;
const WORKER: WorkerId = WorkerId(uuid::Uuid::nil());

fn build_budget(limit: u64, burst: Option<u64>) -> Budget {
    let period = Duration::from_secs(1);
    Budget {
        name: "b".into(),
        unit: Unit::Requests,
        limit,
        kind: burst
            .map_or(BudgetKind::Window(period), |burst| BudgetKind::Bucket { period, burst }),
        live_reserve: BasisPoints(1000),
        headroom: BasisPoints(0),
        overage: BasisPoints(0),
        max_cost: None,
        quota_fields: None,
    }
}

/// Sends as many requests as the meter allows for 20 s, and returns their arrival times.
fn simulate_arrivals(budget: &Budget, pool: Pool, max_latency: i64, seed: u64) -> Vec<i64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut meter = Meter::default();
    let mut arrivals = vec![];
    let mut in_flight = Vec::<i64>::new();
    let expires_at = Timestamp::from_micros(100 * SECOND);
    for micros in (10 * SECOND..30 * SECOND).step_by(1000) {
        let now = Timestamp::from_micros(micros);
        for completed_at in in_flight.extract_if(.., |completed_at| *completed_at <= micros) {
            meter.record_usage(budget, 1, Timestamp::from_micros(completed_at));
        }
        meter.slot_leases.clear(WORKER);
        meter.slot_leases.acquire(WORKER, pool, in_flight.len() as u64, expires_at);
        meter.advance_to(budget, now);
        while meter.get_availability(budget, pool, 1, now) == Availability::Now {
            assert!(meter.get_max_available(budget, pool, now) > 0);
            meter.grant_permit(budget, PermitRequest { worker: WORKER, pool, now, expires_at }, 1);
            let arrival = micros + rng.random_range(0..=max_latency);
            arrivals.push(arrival);
            in_flight.push(arrival + rng.random_range(0..=max_latency));
        }
    }
    arrivals.sort_unstable();
    arrivals
}

#[test]
fn window_limit_is_not_exceeded_at_any_latency() {
    for (seed, limit) in (0..).zip([1, 7, 150, 150]) {
        let arrivals =
            simulate_arrivals(&build_budget(limit as u64, None), Pool::Live, 700_000, seed);
        assert!(arrivals.len() > limit);
        assert!(arrivals.windows(limit + 1).all(|window| window[limit] - window[0] > SECOND));
    }
}

#[test]
fn provider_token_bucket_is_never_overdrawn() {
    let mut tokens = 50 * SECOND;
    let mut previous_arrival = 0;
    for arrival in simulate_arrivals(&build_budget(25, Some(50)), Pool::Live, 700_000, 1) {
        tokens = (tokens + (arrival - previous_arrival) * 25).min(50 * SECOND) - SECOND;
        previous_arrival = arrival;
        assert!(tokens >= 0);
    }
}

#[test]
fn live_pool_reaches_limit_and_backfill_excludes_reserve() {
    assert!(simulate_arrivals(&build_budget(100, None), Pool::Live, 2000, 1).len() >= 1970);
    assert!(simulate_arrivals(&build_budget(25, Some(50)), Pool::Live, 200_000, 1).len() >= 535);
    let backfill = simulate_arrivals(&build_budget(100, None), Pool::Backfill, 2000, 1);
    assert!((1700..=1800).contains(&backfill.len()), "{}", backfill.len());
    assert!(
        backfill.windows(31).all(|window| window[30] - window[0] > SECOND / 5),
        "backfill is not paced"
    );
    assert!(simulate_arrivals(&build_budget(1, None), Pool::Backfill, 2000, 1).len() >= 19);
}

#[test]
fn headroom_applies_to_window_and_token_bucket() {
    for (burst, max_count) in [(None, 1400), (Some(10), 1407)] {
        let sent_count = simulate_arrivals(
            &Budget { headroom: BasisPoints(3000), ..build_budget(100, burst) },
            Pool::Live,
            2000,
            1,
        )
        .len();
        assert!((1380..=max_count).contains(&sent_count), "{sent_count}");
    }
}

#[test]
fn expired_slot_leases_count_as_used() {
    let budget = build_budget(5, None);
    let mut meter = Meter::default();
    let to_timestamp = |tenths| Timestamp::from_micros(tenths * SECOND / 10);
    meter.slot_leases.acquire(WORKER, Pool::Live, 3, to_timestamp(100));
    let used = [50, 105, 111].map(|tenths| {
        meter.advance_to(&budget, to_timestamp(tenths));
        meter.get_used(&budget, to_timestamp(tenths))
    });
    assert_eq!(used, [3, 3, 0]);
}

#[test]
fn monthly_quota_allows_overage_and_resets() {
    let kind = BudgetKind::Calendar { billing_day: Some(1), time_zone: Default::default() };
    let quota = Budget { kind, overage: BasisPoints(1000), ..build_budget(1000, None) };
    let [now, end] = [5, 9].map(Timestamp::from_micros);
    let mut meter = Meter::default();
    meter.period.ends_at = end;
    meter.record_usage(&quota, 1099, now);
    assert_eq!(
        [1, 2].map(|units| meter.get_availability(&quota, Pool::Live, units, now)),
        [Availability::Now, Availability::At(end)]
    );
    assert_eq!(
        meter.get_availability(&Budget { limit: 0, ..quota.clone() }, Pool::Backfill, 1 << 40, now),
        Availability::Now
    );
    meter.advance_to(&quota, end);
    assert_eq!(meter.get_used(&quota, end), 0);
}

#[test]
fn out_of_order_response_does_not_increase_remaining() {
    let budget = build_budget(100, None);
    let mut meter = Meter::default();
    let to_timestamp = Timestamp::from_micros;
    meter.record_usage(&budget, 100, to_timestamp(10));
    let mut apply_sample = |remaining, sent_at, completed_at| {
        meter.apply_quota_sample(
            &budget,
            &QuotaSample { remaining: Some(remaining), ..QuotaSample::default() },
            to_timestamp(sent_at),
            to_timestamp(completed_at),
        );
        meter.reported_quota.unwrap().remaining
    };
    assert_eq!(
        [apply_sample(5, 10, 20), apply_sample(6, 10, 30), apply_sample(99, 40, 50)],
        [5, 5, 99]
    );
}

fn parse_quota_headers(
    quota_fields: QuotaFields,
    headers: &[(&'static str, &str)],
) -> (Option<u64>, Option<u64>, Option<i64>) {
    let budget = Budget {
        quota_fields: Some(quota_fields),
        kind: BudgetKind::Window(Duration::from_secs(60)),
        ..build_budget(60, None)
    };
    let sample = budget
        .parse_quota_sample(&HttpResponse::from_test_parts(200, headers, ""), Timestamp::default());
    (sample.remaining, sample.limit, sample.resets_at.map(|resets_at| resets_at.as_micros() / 1000))
}

#[test]
fn parses_fields_of_each_ietf_draft() {
    let build_ietf_fields = || QuotaFields { ietf: true, ..QuotaFields::default() };
    let policies = ("ratelimit-policy", r#""day";q=5000;w=86400, "min";q=60;w=60;pk=:YQ==:"#);
    for headers in [
        &[policies, ("ratelimit", r#""day";r=900;t=7"#), ("ratelimit", r#""min"; r=12; t=31"#)][..],
        &[("ratelimit-policy", "60;w=60"), ("ratelimit", "limit=60, remaining=12, reset=31")],
        &[
            ("ratelimit-limit", "60, 60;w=60"),
            ("ratelimit-remaining", "12"),
            ("ratelimit-reset", "31"),
        ],
    ] {
        assert_eq!(
            parse_quota_headers(build_ietf_fields(), headers),
            (Some(12), Some(60), Some(31_000)),
            "{headers:?}"
        );
    }
    let other_policy_headers = [policies, ("ratelimit", r#""day";r=0;t=7"#)];
    assert_eq!(
        parse_quota_headers(build_ietf_fields(), &other_policy_headers),
        (None, Some(60), None)
    );
    assert_eq!(
        parse_quota_headers(
            QuotaFields { policy: Some("day".into()), ..build_ietf_fields() },
            &other_policy_headers
        )
        .0,
        Some(0)
    );
    assert_eq!(
        parse_quota_headers(build_ietf_fields(), &[("ratelimit", "remaining=-1, reset=x")]),
        (None, None, None)
    );
}

#[test]
fn parses_headers_in_configured_format_and_missing_header_is_none() {
    let build_header = |name: &str| FieldLocation::Header(name.into());
    let build_fields = |format| QuotaFields {
        used_of_limit: Some(build_header("calls")),
        reset: Some((build_header("reset"), format)),
        ..QuotaFields::default()
    };
    assert_eq!(
        parse_quota_headers(
            build_fields(TimeFormat::Duration),
            &[("calls", "32/40"), ("reset", "6m0s")]
        ),
        (Some(8), Some(40), Some(360_000))
    );
    assert_eq!(
        parse_quota_headers(build_fields(TimeFormat::Millis), &[("reset", "1500")]),
        (None, None, Some(1500))
    );
}
