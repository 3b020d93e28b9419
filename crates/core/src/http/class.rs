//! Classifies responses. The class determines an action's next transition.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::response::HttpResponse;
use crate::{
    named_enum,
    template::{EvaluationLimits, Scope, condition::Conditions},
};

pub const SUCCESS_STATUSES: RangeInclusive<u16> = 200..=299;

named_enum! {
    pub enum ResponseClass {
        Success,
        /// Not applied, because a rate limit was exceeded.
        Throttled,
        /// Not applied, and safe to retry.
        Transient,
        /// The request may have been applied.
        Unknown,
        /// Another request has locked the object or the key, possibly an earlier attempt of this
        /// action.
        Contended,
        /// A precondition failed.
        Stale,
        /// Rejected because of its content.
        Invalid,
        Unauthorized,
        QuotaExhausted,
    }
}

named_enum! {
    pub enum Access { Read, Write }
}

/// Assigns `class` to responses that match all of the rule's conditions.
#[derive(Clone, Debug)]
pub struct ResponseRule {
    pub access: Option<Access>,
    /// An empty list matches any status.
    pub statuses: Vec<RangeInclusive<u16>>,
    /// Evaluated on an object whose keys are the lower-case header names.
    pub headers: Conditions,
    /// A body that is not JSON is evaluated as one string.
    pub body: Conditions,
    pub class: ResponseClass,
    /// Advice for the action's owner on how to fix the error.
    pub advice: Option<String>,
    /// Whether a matching server error counts towards an outage.
    pub counts_as_outage: bool,
    /// The provider caches a matching response under its idempotency key, so a resend would return
    /// it again.
    pub is_response_cached: bool,
    /// Whether a matching rejection counts towards the stop rule `invalid_run`.
    pub counts_as_invalid_run: bool,
    /// The payload field that the provider rejects. The write is rendered again without it.
    pub retry_without: Option<String>,
}

/// Returns the first matching rule with its class, or the default class of the status if no rule
/// matches.
pub fn get_response_class<'a>(
    rules: &'a [ResponseRule],
    access: Access,
    response: &HttpResponse,
) -> (ResponseClass, Option<&'a ResponseRule>) {
    let is_2xx = SUCCESS_STATUSES.contains(&response.status);
    if is_2xx && response.is_unreadable() {
        return (ResponseClass::Unknown, None);
    }
    for rule in rules.iter().filter(|rule| rule.matches_access_status_and_headers(access, response))
    {
        // The missing part of a truncated body could change whether the rule matches.
        if response.truncation_error.is_some() && !rule.body.is_empty() {
            return (ResponseClass::Unknown, None);
        }
        if rule.matches_body(response) {
            return (rule.class, Some(rule));
        }
    }
    let class = match response.status {
        _ if is_2xx => ResponseClass::Success,
        429 => ResponseClass::Throttled,
        409 => ResponseClass::Contended,
        412 => ResponseClass::Stale,
        401..=403 => ResponseClass::Unauthorized,
        408 => ResponseClass::Unknown,
        400..500 => ResponseClass::Invalid,
        _ => ResponseClass::Unknown,
    };
    (class, None)
}

impl ResponseRule {
    fn matches_access_status_and_headers(&self, access: Access, response: &HttpResponse) -> bool {
        let collect_headers = || {
            let to_entry = |name: &http::HeaderName| {
                (name.to_string(), response.get_header(name.as_str()).into())
            };
            response.headers.keys().map(to_entry).collect::<Map<_, _>>().into()
        };
        self.access.is_none_or(|on| on == access)
            && (self.statuses.is_empty()
                || self.statuses.iter().any(|range| range.contains(&response.status)))
            && (self.headers.is_empty() || evaluate_conditions(&self.headers, &collect_headers()))
    }

    fn matches_body(&self, response: &HttpResponse) -> bool {
        self.body.is_empty()
            || match response.parse_json() {
                Some(json) => evaluate_conditions(&self.body, json),
                None => {
                    evaluate_conditions(&self.body, &String::from_utf8_lossy(&response.body).into())
                }
            }
    }
}

/// Renders in an empty scope: configuration validation ensures that rules use no variables.
fn evaluate_conditions(conditions: &Conditions, document: &Value) -> bool {
    let criteria = conditions.render(&Scope::new(&Map::new(), &EvaluationLimits::default()));
    criteria.is_ok_and(|criteria| criteria.matches(document))
}

#[cfg(test)]
mod tests {
    use super::{ResponseClass::*, *};
    use crate::template::{Template, condition::Predicate};

    #[test]
    fn statuses_have_default_classes() {
        for (class, statuses) in [
            (Success, &[200, 201, 202, 204][..]),
            (Throttled, &[429]),
            (Unknown, &[301, 307, 408, 500, 502, 503, 504, 599, 783]),
            (Contended, &[409]),
            (Stale, &[412]),
            (Invalid, &[400, 404, 418, 422]),
            (Unauthorized, &[401, 402, 403]),
        ] {
            for status in statuses {
                let response = HttpResponse::from_test_parts(*status, &[], "");
                assert_eq!(get_response_class(&[], Access::Write, &response).0, class, "{status}");
            }
        }
    }

    #[test]
    fn rule_matches_only_if_all_conditions_match() {
        let equals = |pointer: &str, value: &str| {
            let test = Predicate::OneOf(vec![Template::Literal(value.into())]);
            Conditions(vec![(pointer.parse().unwrap(), test)])
        };
        let rules = [ResponseRule {
            access: Some(Access::Write),
            statuses: vec![SUCCESS_STATUSES],
            headers: equals("/x-kind", "plan"),
            body: equals("/errors/*/code", "FULL"),
            class: QuotaExhausted,
            advice: None,
            counts_as_outage: true,
            is_response_cached: false,
            counts_as_invalid_run: true,
            retry_without: None,
        }];
        let quota_body = r#"{"errors": [{"code": "OTHER"}, {"code": "FULL"}]}"#;
        let class = |access, status, kind, body| {
            get_response_class(
                &rules,
                access,
                &HttpResponse::from_test_parts(status, &[("x-kind", kind)], body),
            )
            .0
        };
        assert_eq!(class(Access::Write, 200, "plan", quota_body), QuotaExhausted);
        assert_eq!(class(Access::Read, 200, "plan", quota_body), Success);
        assert_eq!(class(Access::Write, 429, "plan", quota_body), Throttled);
        assert_eq!(class(Access::Write, 200, "rate", quota_body), Success);
        assert_eq!(class(Access::Write, 200, "plan", "{}"), Success);
    }

    #[test]
    fn unreadable_success_response_is_unknown() {
        let response =
            HttpResponse::from_test_parts(200, &[("content-type", "application/json")], "{\"id\":");
        assert_eq!(get_response_class(&[], Access::Write, &response).0, Unknown);
    }
}
