//! The metrics of the queue, the holds and the daemons.

use std::collections::BTreeMap;

use prometheus_client::registry::Registry;
use sluis_engine::status::Status;

use super::{
    families::{register_gauge, register_gauges},
    labels::{ActionLabels, HoldLabels, QueueLabels},
};

pub fn register_metrics(registry: &mut Registry, status: &Status) {
    register_gauge(
        registry,
        "writes_in_flight",
        "Writes that await their response or read-back",
        status.in_flight,
    );
    register_gauge(
        registry,
        "writes_in_doubt",
        "Actions with an attempt whose outcome is unknown",
        status.in_doubt,
    );
    register_gauge(registry, "daemons", "Replicas that are connected", status.daemon_count);
    register_gauge(
        registry,
        "recovery_open",
        "1 from `sluis adopt` until `sluis adopt --close`",
        status.recovering_since.is_some(),
    );
    register_gauge(
        registry,
        "snapshot_age_transactions",
        "The age of a snapshot that blocks vacuum, in transactions",
        status.old_snapshot.as_ref().map_or(0, |snapshot| snapshot.transaction_age),
    );

    let open_counts = status.open.iter().map(|work| &work.group).map(|group| {
        let labels = ActionLabels {
            operation: group.operation.clone(),
            pool: group.pool.into(),
            state: group.state.into(),
        };
        (labels, group.count)
    });
    register_gauges(registry, "open_actions", "Unresolved actions", open_counts);

    let mut ages = BTreeMap::<QueueLabels, u64>::new();
    for group in status.iter_in_progress() {
        let labels = QueueLabels { operation: group.operation.clone(), pool: group.pool.into() };
        let age = ages.entry(labels).or_default();
        *age = status.now.duration_since(group.due_since).as_secs().max(*age);
    }
    register_gauges(
        registry,
        "queue_age_seconds",
        "The age of the oldest action in progress",
        ages,
    );

    let holds = status.holds.iter().map(|hold| {
        let labels = HoldLabels {
            scope: hold.scope.to_string(),
            cause: hold.cause.into(),
            lifting: hold.is_resuming(),
        };
        (labels, 1)
    });
    register_gauges(registry, "holds", "Holds that are active or resuming", holds);
}
