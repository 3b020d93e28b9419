//! Parses the quota fields of a provider's responses.

use std::time::Duration;

use bigdecimal::{RoundingMode, ToPrimitive};

use crate::{
    contract::budget::{Budget, BudgetKind, FieldLocation},
    http::{
        response::HttpResponse,
        retry_after::{TimeFormat, get_provider_time},
    },
    value::{
        decimal::{self, Decimal},
        time::Timestamp,
    },
};

/// The quota values of one response. A missing or malformed value is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuotaSample {
    pub remaining: Option<u64>,
    pub limit: Option<u64>,
    pub resets_at: Option<Timestamp>,
    pub refill_rate: Option<u64>,
    pub requested_cost: Option<u64>,
    pub actual_cost: Option<u64>,
}

impl FieldLocation {
    fn read_text(&self, response: &HttpResponse) -> Option<String> {
        match self {
            Self::Header(name) => response.get_header(name).map(String::from),
            Self::Body(pointer) => pointer.get_text(response.parse_json()?),
        }
    }
}

impl Budget {
    pub fn parse_quota_sample(
        &self,
        response: &HttpResponse,
        received_at: Timestamp,
    ) -> QuotaSample {
        let Some(report) = &self.quota_fields else { return QuotaSample::default() };
        let read_field = |location: &Option<FieldLocation>| location.as_ref()?.read_text(response);
        let read_number = |location, rounding| parse_number(&read_field(location)?, rounding);
        let pair = read_field(&report.used_of_limit).and_then(|text| {
            let (used, limit) = text.split_once('/')?;
            parse_number(used, RoundingMode::Up).zip(parse_number(limit, RoundingMode::Down))
        });
        let ietf = if report.ietf {
            self.parse_ietf_fields(response, report.policy.as_deref(), received_at)
        } else {
            QuotaSample::default()
        };
        let reset = report.reset.as_ref().and_then(|(location, format)| {
            format.parse_delay(
                &location.read_text(response)?,
                get_provider_time(response, received_at),
            )
        });
        QuotaSample {
            remaining: read_number(&report.remaining, RoundingMode::Down)
                .or(pair.map(|(used, limit)| limit.saturating_sub(used)))
                .or(ietf.remaining),
            limit: read_number(&report.limit, RoundingMode::Down)
                .or(pair.map(|(_, limit)| limit))
                .or(ietf.limit),
            resets_at: reset.map(|delay| received_at + delay).or(ietf.resets_at),
            refill_rate: read_number(&report.refill_rate, RoundingMode::Up),
            requested_cost: read_number(&report.requested_cost, RoundingMode::Up),
            actual_cost: read_number(&report.actual_cost, RoundingMode::Up),
        }
    }

    /// Returns the delay until `units` are available, if `sample` reports that too few remain.
    pub fn get_refill_delay(
        &self,
        units: u64,
        sample: &QuotaSample,
        received_at: Timestamp,
    ) -> Option<Duration> {
        let deficit = sample
            .requested_cost
            .unwrap_or(units)
            .checked_sub(sample.remaining?)
            .filter(|deficit| *deficit > 0)?;
        let BudgetKind::Bucket { period, .. } = self.kind else {
            return Some(sample.resets_at?.duration_since(received_at));
        };
        let (rate, period) = sample
            .refill_rate
            .filter(|rate| *rate > 0)
            .map_or((self.limit, period), |rate| (rate, Duration::from_secs(1)));
        let micros = (u128::from(deficit.min(self.get_capacity())) * period.as_micros())
            .div_ceil(rate.into());
        Some(Duration::from_micros(micros.try_into().ok()?))
    }

    /// Returns a message if the provider reports a lower limit or refill rate than the configured
    /// one.
    pub fn describe_limit_mismatch(&self, sample: &QuotaSample) -> Option<String> {
        let name = &self.name;
        let (configured, rate) = match self.kind {
            BudgetKind::Bucket { period, burst } => (burst, Some(period)),
            _ => (self.limit, None),
        };
        if let Some(limit) = sample.limit.filter(|limit| (1..configured).contains(limit)) {
            return Some(format!(
                "the provider reports a limit of {limit}, but budget {name} is {self}"
            ));
        }
        let (refill, period) = sample.refill_rate.zip(rate)?;
        let is_slower =
            u128::from(refill) * period.as_micros() < u128::from(self.limit) * 1_000_000;
        is_slower
            .then(|| format!("the provider refills {refill} a second, but budget {name} is {self}"))
    }

    fn parse_ietf_fields(
        &self,
        response: &HttpResponse,
        policy: Option<&str>,
        received_at: Timestamp,
    ) -> QuotaSample {
        let policies = parse_members(response, "ratelimit-policy");
        let states = parse_members(response, "ratelimit");
        let window = self.get_rate(crate::value::pool::Pool::Live).1.as_secs();
        let policy = policy.or_else(|| {
            let named = policies.iter().filter(|member| member.starts_with('"'));
            named
                .into_iter()
                .find(|member| get_parameter(member, "w") == Some(window))
                .map(|member| get_member_name(member))
        });
        let get_policy_parameter = |members: &[&str], key| match (policy, members) {
            (Some(policy), _) => {
                get_parameter(members.iter().find(|member| get_member_name(member) == policy)?, key)
            }
            (None, [member]) if policies.is_empty() => get_parameter(member, key),
            (None, _) => None,
        };
        // Tries draft 8 and later, then draft 7, then the separate fields of earlier drafts.
        let read_number = |policy_value: Option<u64>, key: &str| {
            let read_combined_field =
                || states.iter().find_map(|member| get_parameter(member, key));
            let read_separate_field = || {
                parse_number(
                    get_member_name(parse_members(response, &format!("ratelimit-{key}")).first()?),
                    RoundingMode::Down,
                )
            };
            policy_value.or_else(read_combined_field).or_else(read_separate_field)
        };
        let reset = read_number(get_policy_parameter(&states, "t"), "reset").and_then(|seconds| {
            TimeFormat::Standard.parse_delay(&seconds.to_string(), received_at)
        });
        QuotaSample {
            remaining: read_number(get_policy_parameter(&states, "r"), "remaining"),
            limit: read_number(get_policy_parameter(&policies, "q"), "limit"),
            resets_at: reset.map(|delay| received_at + delay),
            ..QuotaSample::default()
        }
    }
}

fn parse_members<'a>(response: &'a HttpResponse, header: &str) -> Vec<&'a str> {
    let lines = response.headers.get_all(header).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).collect()
}

fn get_member_name(member: &str) -> &str {
    member.split(';').next().unwrap_or(member).trim().trim_matches('"')
}

fn get_parameter(member: &str, key: &str) -> Option<u64> {
    let mut pairs = member.split(';').filter_map(|pair| pair.trim().split_once('='));
    parse_number(pairs.find(|(name, _)| *name == key)?.1, RoundingMode::Down)
}

/// Parses an integer or a decimal such as `2000.0`. Returns `None` from 2^48 upwards, so that sums
/// cannot overflow.
fn parse_number(text: &str, rounding: RoundingMode) -> Option<u64> {
    let number: Decimal = decimal::parse(text.trim())?;
    number.with_scale_round(0, rounding).to_u64().filter(|value| *value < 1 << 48)
}
