//! Stop rules: patterns in an endpoint's responses that trigger a hold.

use std::{collections::BTreeMap, time::Duration};

use super::{
    budget::Period,
    hold::{HoldCause, HoldScope, NewHold},
};
use crate::contract::stop_rules::StopRules;
use crate::{
    classify::ClassifiedResponse,
    contract::Route,
    http::{
        class::{Access, ResponseClass},
        retry_after::RetryAfter,
    },
    value::{
        id::ActionId,
        pool::Pool,
        time::{Timestamp, format_duration},
    },
};

/// The number of recent responses over which the throttled share is computed.
const SAMPLE_SIZE: u32 = 50;

/// The persisted state of the stop rules for one endpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StopRuleState {
    /// The number of consecutive rejected writes, by operation.
    pub invalid_runs: BTreeMap<String, u32>,
    /// The actions whose write, or read before a write, failed since the last such request that did
    /// not fail. Failures of a single action are not an outage.
    pub failing_actions: BTreeMap<ActionId, Access>,
    pub outage: Option<Outage>,
    pub throttle_window: ThrottleWindow,
    /// The time of the first throttled response since the last success.
    pub stalled_since: Option<Timestamp>,
    pub format_mismatches: FormatMismatches,
    /// The latest response that was not a 429 rejected the credentials.
    pub is_unauthorized: bool,
}

/// The latest responses of an endpoint, at most `SAMPLE_SIZE`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ThrottleWindow {
    /// One bit per response, which is set if the response was throttled.
    pub bits: u64,
    pub sample_count: u32,
}

/// Consecutive `Retry-After` values in an unexpected format.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FormatMismatches {
    pub consecutive_count: u32,
    pub last_seen_at: Timestamp,
}

/// The endpoint's latest outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outage {
    pub started_at: Timestamp,
    /// The time at which the endpoint responded again.
    pub ended_at: Option<Timestamp>,
    /// A write has reached the provider since the outage started.
    pub recovered: bool,
}

/// A completed request, as input to the stop rules.
#[derive(Clone, Copy)]
pub struct RequestEvent<'a> {
    pub route: &'a Route,
    /// Whether a write with an unknown outcome can be resent without review.
    pub can_resend: bool,
    /// `None` for a read that belongs to no action.
    pub action: Option<ActionId>,
    pub sent_at: Timestamp,
    pub classified: &'a ClassifiedResponse<'a>,
    /// For a batch, the classified result of each member.
    pub item_results: &'a [ClassifiedResponse<'a>],
    /// The request is a write, or a read that precedes one.
    pub leads_to_write: bool,
    /// The current period of the route's monthly quota, if it has one.
    pub quota_period: Option<&'a Period>,
}

impl StopRuleState {
    pub fn is_down(&self) -> bool {
        self.outage.is_some_and(|outage| outage.ended_at.is_none())
    }

    /// Returns whether the quota fields of the response must be ignored. A provider applies a
    /// separate, smaller limit to an unauthenticated caller, so those fields, also in a subsequent
    /// 429, do not describe the account's budget.
    pub fn ignores_quota_fields(&self, classified: &ClassifiedResponse) -> bool {
        classified.class == ResponseClass::Unauthorized
            || (self.is_unauthorized && classified.class == ResponseClass::Throttled)
    }

    pub fn record_event(&mut self, event: &RequestEvent) -> Vec<NewHold> {
        let classified = event.classified;
        let mut holds = vec![];
        holds.extend(check_auth_and_quota(event));
        if event.item_results.is_empty() {
            holds.extend(self.check_invalid_run(event));
        }
        for item_event in
            event.item_results.iter().map(|classified| RequestEvent { classified, ..*event })
        {
            holds.extend(
                check_auth_and_quota(&item_event)
                    .into_iter()
                    .chain(self.check_invalid_run(&item_event)),
            );
        }
        holds.extend(self.check_outage(event));
        if !self.ignores_quota_fields(classified) && classified.response.is_some() {
            holds.extend(self.check_throttled_share(event));
            holds.extend(self.check_stall(event));
            holds.extend(self.check_retry_after_format(event));
            holds.extend(check_lower_limit(event));
        }
        if classified.response.is_some() && classified.class != ResponseClass::Throttled {
            self.is_unauthorized = classified.class == ResponseClass::Unauthorized;
        }
        holds
    }

    fn check_invalid_run(&mut self, event: &RequestEvent) -> Option<NewHold> {
        let name = &event.route.name;
        let classified = event.classified;
        match (classified.class, classified.access) {
            (ResponseClass::Success, Access::Write) => self.invalid_runs.remove(name).and(None),
            (ResponseClass::Invalid, Access::Write) if classified.counts_as_invalid_run => {
                let consecutive_count = self.invalid_runs.entry(name.clone()).or_default();
                *consecutive_count += 1;
                let consecutive_count = event
                    .get_rules()
                    .invalid_run
                    .filter(|threshold| *consecutive_count >= *threshold)?;
                self.invalid_runs.remove(name);
                let last_action_id = event.action?.0;
                let reason = format!(
                    "{consecutive_count} consecutive writes were rejected; the last is action-{last_action_id}"
                );
                Some(NewHold::new(
                    HoldScope::Operation(name.clone()),
                    HoldCause::InvalidRun,
                    reason,
                ))
            }
            _ => None,
        }
    }

    fn check_outage(&mut self, event: &RequestEvent) -> Option<NewHold> {
        let classified = event.classified;
        let is_write = classified.access == Access::Write;
        if !classified.suggests_outage {
            let ended_outage = self.outage.as_mut().filter(|outage| {
                event.sent_at > outage.started_at && classified.class != ResponseClass::Throttled
            });
            if let Some(outage) = ended_outage {
                outage.ended_at.get_or_insert(classified.completed_at);
                outage.recovered |= is_write;
            }
            // A successful read does not show that writes work.
            self.failing_actions.retain(|_, access| !is_write && *access == Access::Write);
            return None;
        }
        let unrecovered_outage = self.outage.filter(|outage| !outage.recovered);
        let was_down = self.is_down();
        let reason = if was_down {
            format!("the endpoint is still down: {}", event.format_hold_reason())
        } else {
            self.failing_actions.extend(
                event.action.filter(|_| event.leads_to_write).map(|id| (id, classified.access)),
            );
            let threshold = event
                .get_rules()
                .outage_after
                .filter(|threshold| self.failing_actions.len() >= *threshold)?;
            self.failing_actions.clear();
            let started_at =
                unrecovered_outage.map_or(classified.completed_at, |outage| outage.started_at);
            self.outage = Some(Outage { started_at, ended_at: None, recovered: false });
            format!(
                "the requests of {threshold} consecutive actions failed; the last: {}",
                event.format_hold_reason()
            )
        };
        let retry = event.route.endpoint.retry[Pool::Live];
        let hold_duration = (classified.completed_at.duration_since(self.outage?.started_at) / 4)
            .min(retry.max_delay)
            .max(retry.initial_delay);
        // If reads succeed and writes still fail, each automatic resume would only create more
        // review items.
        let needs_manual_resume = is_write
            && !was_down
            && unrecovered_outage.is_some()
            && classified.class == ResponseClass::Unknown
            && !event.can_resend;
        Some(NewHold {
            resume_at: (!needs_manual_resume).then(|| classified.completed_at + hold_duration),
            ..event.create_hold(HoldCause::Outage, reason)
        })
    }

    fn check_throttled_share(&mut self, event: &RequestEvent) -> Option<NewHold> {
        let ThrottleWindow { bits, sample_count } = &mut self.throttle_window;
        *bits = (*bits << 1 | u64::from(event.classified.class == ResponseClass::Throttled))
            & ((1 << SAMPLE_SIZE) - 1);
        *sample_count = (*sample_count + 1).min(SAMPLE_SIZE);
        let throttled_count = bits.count_ones();
        event
            .get_rules()
            .throttled_share
            .filter(|share| u64::from(throttled_count) > share.apply_to(SAMPLE_SIZE.into()))?;
        let reason =
            format!("{throttled_count} of the last {sample_count} responses were throttled");
        self.throttle_window = ThrottleWindow::default();
        let until = event.classified.completed_at + event.get_rules().cool_down;
        Some(NewHold { resume_at: Some(until), ..event.create_hold(HoldCause::Throttling, reason) })
    }

    fn check_stall(&mut self, event: &RequestEvent) -> Option<NewHold> {
        if event.classified.class != ResponseClass::Throttled {
            return self.stalled_since.take().and(None);
        }
        let since = *self.stalled_since.get_or_insert(event.classified.completed_at);
        let stall_duration = event.classified.completed_at.duration_since(since);
        event.get_rules().stalled_after.filter(|limit| stall_duration >= *limit)?;
        self.stalled_since = Some(event.classified.completed_at);
        let reason =
            format!("every response for {} was throttled", format_duration(stall_duration));
        Some(NewHold {
            if_grown_since: Some(since),
            ..event.create_hold(HoldCause::Stalled, reason)
        })
    }

    /// Requests that were in flight together count once.
    fn check_retry_after_format(&mut self, event: &RequestEvent) -> Option<NewHold> {
        let FormatMismatches { consecutive_count, last_seen_at } = &mut self.format_mismatches;
        let detected_format = match event.classified.retry_after {
            RetryAfter::Invalid { detected_format: Some(detected_format) }
                if event.sent_at > *last_seen_at =>
            {
                detected_format
            }
            RetryAfter::Delay(_) => {
                *consecutive_count = 0;
                return None;
            }
            _ => return None,
        };
        *consecutive_count += 1;
        *last_seen_at = event.classified.completed_at;
        let threshold = event
            .get_rules()
            .other_retry_after
            .filter(|threshold| *consecutive_count >= *threshold)?;
        *consecutive_count = 0;
        let configured_format = event.route.endpoint.retry_after;
        let reason = format!(
            "Retry-After was received {threshold} times as {detected_format}, but `retry_after` is {configured_format}"
        );
        Some(event.create_hold(HoldCause::ContractChanged, reason))
    }
}

fn check_auth_and_quota(event: &RequestEvent) -> Option<NewHold> {
    let classified = event.classified;
    match classified.class {
        ResponseClass::Unauthorized if !classified.is_token_renewing => {
            Some(event.create_hold(HoldCause::Unauthorized, event.format_hold_reason()))
        }
        ResponseClass::QuotaExhausted => Some(NewHold {
            scope: HoldScope::Operation(event.route.name.clone()),
            resume_at: compute_quota_reset_time(event),
            ..event.create_hold(HoldCause::QuotaExhausted, event.format_hold_reason())
        }),
        _ => None,
    }
}

fn compute_quota_reset_time(event: &RequestEvent) -> Option<Timestamp> {
    const HOUR: Duration = Duration::from_secs(3600);
    let now = event.classified.completed_at;
    let retry_at = event
        .classified
        .retry_after
        .get_delay()
        .map(|wait| now + wait.max(event.get_rules().cool_down));
    // The provider's billing month may start some hours after the configured one.
    let renews_at = event.quota_period.map(|month| {
        if now.duration_since(month.started_at) < 24 * HOUR { now + HOUR } else { month.ends_at }
    });
    retry_at.into_iter().chain(renews_at).min()
}

/// Only an accepted request shows that the reported limit applies to this account.
fn check_lower_limit(event: &RequestEvent) -> Option<NewHold> {
    let is_applicable =
        event.get_rules().lower_limit && event.classified.class != ResponseClass::Throttled;
    let mut samples =
        event.route.budgets.iter().zip(&event.classified.quota_samples).filter(|_| is_applicable);
    let reason = samples.find_map(|(budget, sample)| budget.describe_limit_mismatch(sample))?;
    Some(event.create_hold(HoldCause::ContractChanged, reason))
}

impl RequestEvent<'_> {
    /// Formats the hold reason. A response for an action may contain personal data and a hold
    /// reason is never erased, so this refers to the action's history instead of quoting the body.
    fn format_hold_reason(&self) -> String {
        match (self.action, &self.classified.record) {
            (Some(ActionId(id)), Some(record)) => {
                let comment = self
                    .classified
                    .comment
                    .iter()
                    .map(|comment| format!(": {comment}"))
                    .collect::<String>();
                format!(
                    "{}{comment}; `sluis explain action-{id}` shows the response",
                    record.status
                )
            }
            _ => self.classified.format_summary(),
        }
    }

    fn get_rules(&self) -> &StopRules {
        &self.route.endpoint.stop
    }

    fn create_hold(&self, cause: HoldCause, reason: String) -> NewHold {
        NewHold::new(HoldScope::Endpoint(self.route.endpoint.name.clone()), cause, reason)
    }
}
