//! The Prometheus metrics. Every value is read from the database, so each replica reports the
//! totals of all replicas. No label identifies an order.

mod families;
mod labels;
mod providers;
mod queue;
mod review;
mod sources;

use prometheus_client::{encoding::text::encode, registry::Registry};
use sluis_core::review::{
    ItemFilter,
    roles::{Principal, Role},
};
use sluis_engine::status::Status;

use crate::{ApiError, AppState};

pub async fn render_metrics(app: &AppState) -> Result<String, ApiError> {
    let active_config = app.runtime.get_active_config();
    // The route needs no token, and exposes only aggregates.
    let principal =
        Principal { name: "metrics".into(), roles: vec![Role::Viewer], is_authenticated: false };
    let admin = app.gateway.create_admin(&active_config.config, &principal);
    let status = admin.get_status().await?;
    let groups = admin.list_review_groups(&ItemFilter::default()).await?;
    let differences = admin.count_open_differences().await?;
    let decision_buckets = admin.get_decision_time_histogram().await?;

    let mut registry = Registry::with_prefix("sluis");
    register_status_metrics(&mut registry, &status);
    review::register_metrics(&mut registry, &groups, differences, &decision_buckets);
    Ok(encode_registry(&registry))
}

fn register_status_metrics(registry: &mut Registry, status: &Status) {
    queue::register_metrics(registry, status);
    providers::register_budget_metrics(registry, &status.budgets);
    providers::register_endpoint_metrics(registry, &status.endpoints);
    sources::register_metrics(registry, status);
}

fn encode_registry(registry: &Registry) -> String {
    let mut text = String::new();
    encode(&mut text, registry).expect("writing to a String cannot fail");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metric_names_match_snapshot() {
        let mut registry = Registry::with_prefix("sluis");
        register_status_metrics(&mut registry, &Status::default());
        review::register_metrics(&mut registry, &[], Vec::new(), &[]);
        let text = encode_registry(&registry);
        let mut names: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE ")).collect();
        names.sort();
        insta::assert_snapshot!("metric_names", names.join("\n"));
    }
}
