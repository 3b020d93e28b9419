//! The metrics of sources and reconciliations.

use prometheus_client::registry::Registry;
use sluis_engine::admin::types::RunStatus;
use sluis_engine::status::Status;

use super::{
    families::register_gauges,
    labels::{ReconciliationLabels, SourceChannelLabels, SourceLabels},
};

pub fn register_metrics(registry: &mut Registry, status: &Status) {
    let ages = status.sources.iter().flat_map(|source| {
        [("webhook", source.last_webhook_at), ("sweep", source.swept_until)].map(
            |(via, timestamp)| {
                let labels = SourceChannelLabels { source: source.name.clone(), via };
                Some((labels, status.now.duration_since(timestamp?).as_secs()))
            },
        )
    });
    register_gauges(
        registry,
        "source_silence_seconds",
        "Time since a source's last webhook or complete sweep",
        ages.flatten(),
    );

    let pending_counts = status
        .sources
        .iter()
        .map(|source| (SourceLabels { source: source.name.clone() }, source.pending_count));
    register_gauges(
        registry,
        "unmapped_records",
        "Records that are not yet mapped to actions",
        pending_counts,
    );

    let incomplete = status.reconciliations.iter().map(|run| {
        (
            ReconciliationLabels { reconciliation: run.name.clone() },
            run.state == RunStatus::Incomplete,
        )
    });
    register_gauges(
        registry,
        "reconciliation_incomplete",
        "1 if the reconciliation's latest run could not be completed",
        incomplete,
    );
}
