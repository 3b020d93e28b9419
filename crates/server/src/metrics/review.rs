//! The metrics of review items and decisions.

use prometheus_client::registry::Registry;
use sluis_core::limits::endpoint_state::Histogram;
use sluis_engine::admin::types::ReviewGroup;

use super::{
    families::{ConstHistogram, register_gauge, register_gauges},
    labels::{DifferenceLabels, ReviewLabels},
};

/// Each of `differences` is a reconciliation, a match kind and a count. Each of `decision_buckets`
/// is an upper bound, a count and a sum.
pub fn register_metrics(
    registry: &mut Registry,
    groups: &[ReviewGroup],
    differences: Vec<(String, String, u64)>,
    decision_buckets: &[(u64, u64, u64)],
) {
    let list_rows = |get_value: fn(&ReviewGroup) -> u64| {
        groups.iter().map(move |group| {
            (
                ReviewLabels { owner: group.owner.clone(), cause: group.cause.clone() },
                get_value(group),
            )
        })
    };
    register_gauges(registry, "review_items", "Open review items", list_rows(|group| group.count));
    register_gauges(
        registry,
        "review_items_overdue",
        "Open review items past their deadline",
        list_rows(|group| group.overdue_count),
    );

    let duplicate_groups = groups.iter().filter(|group| group.cause == "duplicate_target");
    let duplicate_differences = differences.iter().filter(|(_, found, _)| found == "duplicate");
    let duplicate_count = duplicate_groups.map(|group| group.count).sum::<u64>()
        + duplicate_differences.map(|(_, _, count)| count).sum::<u64>();
    register_gauge(
        registry,
        "duplicate_targets",
        "Keys with more than one object at the provider",
        duplicate_count,
    );
    register_gauges(
        registry,
        "differences",
        "Open differences, such as records without a source or a target",
        differences.into_iter().map(|(reconciliation, found, count)| {
            (DifferenceLabels { reconciliation, found }, count)
        }),
    );

    let histogram = Histogram {
        sum: decision_buckets.iter().map(|(_, _, sum)| sum).sum(),
        counts: decision_buckets.iter().map(|(bound, count, _)| (*bound, *count)).collect(),
    };
    registry.register(
        "decision_seconds",
        "Time from a review item's first error to its decision",
        ConstHistogram { histogram, scale: 1, max_bound: 1 << 21 },
    );
}
