//! The endpoint, budgets and response rules that apply to a request.

use std::sync::Arc;

use super::{Endpoint, budget::Budget, step::Step};
use crate::http::class::ResponseRule;

/// Determines where a request is sent, which budgets it uses and how its response is classified.
#[derive(Debug)]
pub struct Route {
    /// `endpoint:name`.
    pub name: String,
    pub endpoint: Arc<Endpoint>,
    /// The route's own budgets and the endpoint's.
    pub budgets: Vec<Arc<Budget>>,
    /// In order of precedence. Includes the endpoint's rules.
    pub rules: Vec<ResponseRule>,
}

impl Route {
    /// Creates a route called `name` with the budgets and rules of `endpoint`.
    pub fn new(endpoint: &Arc<Endpoint>, name: &str) -> Self {
        Self {
            name: format!("{}:{name}", endpoint.name),
            endpoint: endpoint.clone(),
            budgets: endpoint.budgets.clone(),
            rules: endpoint.rules.clone(),
        }
    }

    /// Returns whether both routes use the same endpoint or a common budget, so that throttling
    /// of one affects the other.
    pub fn shares_limits_with(&self, other: &Self) -> bool {
        self.endpoint.name == other.endpoint.name
            || self.budgets.iter().any(|budget| {
                other.budgets.iter().any(|other_budget| other_budget.name == budget.name)
            })
    }

    /// Returns the label under which a budget records the usage of `step`. Endpoints that share a
    /// budget share its labels.
    pub fn format_usage_label(&self, step: Step) -> String {
        format!("{} {step}", &self.name[self.endpoint.name.len() + 1..])
    }

    /// Formats the idempotency key of a request on this route.
    pub fn format_idempotency_key(
        &self,
        business_key: &str,
        revision: i32,
        version: Option<&str>,
    ) -> String {
        let version = version.map(|version| format!("@{version}"));
        format!("{business_key}:{}:v{revision}{}", self.name, version.unwrap_or_default())
    }
}
