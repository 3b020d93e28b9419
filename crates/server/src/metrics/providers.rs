//! The metrics of budgets and endpoints.

use prometheus_client::registry::Registry;
use sluis_core::limits::endpoint_state::Histogram;
use sluis_engine::status::{BudgetStatus, EndpointStatus};

use super::{
    families::{ConstFamily, ConstHistogram, register_counters, register_gauges},
    labels::{BudgetLabels, EndpointLabels, RequestLabels},
};

pub fn register_budget_metrics(registry: &mut Registry, budgets: &[BudgetStatus]) {
    let list_rows = |get_value: fn(&BudgetStatus) -> Option<i64>| {
        budgets.iter().filter_map(move |budget| {
            Some((BudgetLabels { budget: budget.name.clone() }, get_value(budget)?))
        })
    };
    register_gauges(
        registry,
        "budget_used",
        "Units of a budget that are in use",
        list_rows(|budget| budget.used.try_into().ok()),
    );
    register_gauges(
        registry,
        "budget_size",
        "Units of a budget that may be in use",
        list_rows(|budget| budget.size.try_into().ok()),
    );
    register_gauges(
        registry,
        "quota_minus_budget",
        "The limit that the provider reports, minus the budget's size",
        list_rows(|budget| budget.reported_quota?.limit?.checked_signed_diff(budget.size)),
    );
}

pub fn register_endpoint_metrics(registry: &mut Registry, endpoints: &[EndpointStatus]) {
    let outcomes = endpoints.iter().flat_map(|endpoint| {
        endpoint.outcomes.iter().map(|(class, count)| {
            (RequestLabels { endpoint: endpoint.name.clone(), class: class.into() }, *count)
        })
    });
    register_counters(
        registry,
        "requests",
        "Requests by their outcome; an endpoint has one credential",
        outcomes,
    );

    let list_rows = |get_value: fn(&EndpointStatus) -> u64| {
        endpoints.iter().map(move |endpoint| (build_labels(endpoint), get_value(endpoint)))
    };
    register_counters(
        registry,
        "unusable_retry_after",
        "Retry-After values that did not match the configured format",
        list_rows(|endpoint| {
            endpoint.invalid_retry_after.as_ref().map_or(0, |invalid| invalid.count)
        }),
    );
    register_counters(
        registry,
        "cost_requested",
        "Cost points that the provider reported as requested",
        list_rows(|endpoint| endpoint.state.cost.0),
    );
    register_counters(
        registry,
        "cost_actual",
        "Cost points that the provider charged",
        list_rows(|endpoint| endpoint.state.cost.1),
    );

    let build_histograms = |get_value: fn(&EndpointStatus) -> &Histogram, scale, max_bound| {
        let rows = endpoints.iter().map(|endpoint| {
            let histogram = get_value(endpoint).clone();
            (build_labels(endpoint), ConstHistogram { histogram, scale, max_bound })
        });
        ConstFamily(rows.collect())
    };
    registry.register(
        "retry_wait_seconds",
        "Retry delays after a rejected or failed request",
        build_histograms(|endpoint| &endpoint.state.retry_delays, 1000, 1 << 24),
    );
    registry.register(
        "retries_per_key",
        "Attempts beyond the first, for each accepted write",
        build_histograms(|endpoint| &endpoint.state.retries, 1, 32),
    );
}

fn build_labels(endpoint: &EndpointStatus) -> EndpointLabels {
    EndpointLabels { endpoint: endpoint.name.clone() }
}
