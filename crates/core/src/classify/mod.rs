//! The result of a request, classified with the route's rules.

pub mod batch;
pub mod quota;
pub mod record;

use std::time::Duration;

use crate::{
    classify::{quota::QuotaSample, record::ResponseRecord},
    contract::{Route, budget::Cost, step::Step},
    http::{
        class::{Access, ResponseClass, get_response_class},
        response::{HttpResponse, SendResult},
        retry_after::RetryAfter,
    },
    value::time::Timestamp,
};

#[derive(Clone, Debug)]
pub struct ClassifiedResponse<'a> {
    pub access: Access,
    pub class: ResponseClass,
    pub response: Option<&'a HttpResponse>,
    pub record: Option<ResponseRecord>,
    pub retry_after: RetryAfter,
    /// The `Retry-After` delay, or else the delay computed from the quota samples of a throttled
    /// response.
    pub delay: Option<Duration>,
    /// The quota that the response reports for each of the route's budgets.
    pub quota_samples: Vec<QuotaSample>,
    /// The matching rule's advice, or the transport error.
    pub comment: Option<String>,
    pub suggests_outage: bool,
    /// The provider would return the same cached response for the same idempotency key.
    pub is_response_cached: bool,
    /// Whether a rejection counts towards the stop rule `invalid_run`.
    pub counts_as_invalid_run: bool,
    /// The payload field that the matching rule names as the cause of a rejection.
    pub retry_without: Option<String>,
    /// The token was rejected, and is being renewed.
    pub is_token_renewing: bool,
    /// The time at which the request completed.
    pub completed_at: Timestamp,
}

impl<'a> ClassifiedResponse<'a> {
    pub fn new(
        route: &Route,
        step: Step,
        cost: Cost,
        send_result: &'a SendResult,
        completed_at: Timestamp,
    ) -> Self {
        let endpoint = &route.endpoint;
        let access = step.get_access();
        let response = send_result.as_response();
        let (class, rule) = match send_result {
            SendResult::Response(response) => get_response_class(&route.rules, access, response),
            SendResult::Unreachable(_) | SendResult::NotSent(_) => (ResponseClass::Transient, None),
            SendResult::NoResponse(_) => (ResponseClass::Unknown, None),
        };
        let suggests_outage = matches!(class, ResponseClass::Unknown | ResponseClass::Transient)
            && response.is_none_or(|response| matches!(response.status, 408 | 500 | 502..600))
            && rule.is_none_or(|rule| rule.counts_as_outage);
        // A probe tests only whether the endpoint is reachable.
        let is_alive = step == Step::Probe && !suggests_outage && class != ResponseClass::Throttled;
        let class = if is_alive { ResponseClass::Success } else { class };

        let comment = match send_result {
            SendResult::Response(response) => {
                rule.and_then(|rule| rule.advice.as_ref()).or(response.truncation_error.as_ref())
            }
            SendResult::Unreachable(error)
            | SendResult::NotSent(error)
            | SendResult::NoResponse(error) => Some(error),
        };
        let retry_after = match response {
            Some(response) if class != ResponseClass::Success => {
                RetryAfter::from_response(response, endpoint.retry_after, completed_at)
            }
            _ => RetryAfter::Absent,
        };
        let quota_response =
            response.filter(|response| step != Step::Probe || response.status < 400);
        let samples: Vec<_> = route
            .budgets
            .iter()
            .map(|budget| {
                quota_response
                    .map(|response| budget.parse_quota_sample(response, completed_at))
                    .unwrap_or_default()
            })
            .collect();
        let quota_delays =
            (route.budgets.iter().zip(&samples).filter(|_| class == ResponseClass::Throttled))
                .filter_map(|(budget, sample)| {
                    budget.get_refill_delay(cost.get_units(budget.unit), sample, completed_at)
                });
        Self {
            access,
            class,
            response,
            record: response
                .map(|response| ResponseRecord::new(response, class, &endpoint.credentials)),
            delay: retry_after.get_delay().or(quota_delays.max()),
            retry_after,
            quota_samples: samples,
            comment: comment.map(|text| endpoint.credentials.redact(text)),
            suggests_outage,
            is_response_cached: rule.is_some_and(|rule| rule.is_response_cached),
            counts_as_invalid_run: rule
                .is_none_or(|rule| rule.counts_as_invalid_run && rule.retry_without.is_none()),
            retry_without: rule.and_then(|rule| rule.retry_without.clone()),
            is_token_renewing: false,
            completed_at,
        }
    }

    /// Returns whether the resulting delay applies to every request on the same budgets.
    pub fn throttles_budgets(&self) -> bool {
        match self.class {
            ResponseClass::Throttled => true,
            ResponseClass::Transient | ResponseClass::Unknown => self.delay.is_some(),
            _ => false,
        }
    }

    /// Returns whether requests to the endpoint must stop until this response is recorded.
    pub fn blocks_endpoint(&self) -> bool {
        self.throttles_budgets()
            || matches!(self.class, ResponseClass::Unauthorized | ResponseClass::QuotaExhausted)
    }

    /// Formats a one-line summary, for use as a hold reason.
    pub fn format_summary(&self) -> String {
        let response = self.record.as_ref().map(|record| {
            let body: String = record.body.chars().take(300).collect();
            format!("{} {}", record.status, body.split_whitespace().collect::<Vec<_>>().join(" "))
        });
        response.into_iter().chain(self.comment.clone()).collect::<Vec<_>>().join(": ")
    }
}
