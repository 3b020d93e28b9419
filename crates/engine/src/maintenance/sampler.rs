//! Samples the status, for the console's charts.

use std::time::Duration;

use sluis_core::{http::class::ResponseClass, value::pool::Pool};
use sluis_store::reports::samples::Sample;
use tokio::time::Instant;

use crate::{
    runtime::{
        context::TaskContext,
        supervisor::{BackgroundTask, NextRun, TaskError},
    },
    status::{SAMPLE_RETENTION, Status},
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

/// Stores one sample per interval, shared by all replicas.
#[derive(Default)]
pub struct Sampler;

impl BackgroundTask for Sampler {
    const NAME: &str = "sampler";
    const AFFECTS_READINESS: bool = false;

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let started_at = Instant::now();
        if context.store.claim_sample(SAMPLE_INTERVAL / 2).await? {
            let status =
                Status::load(&context.store, &context.runtime.get_active_config().config).await?;
            context.store.save_sample(&Sample::from(&status), SAMPLE_RETENTION).await?;
        }
        // Counting a long queue is slow, so the interval grows to limit sampling to 1% of the time.
        Ok(NextRun::After(
            (started_at.elapsed() * 100).clamp(SAMPLE_INTERVAL, SAMPLE_RETENTION / 10),
        ))
    }
}

impl From<&Status> for Sample {
    fn from(status: &Status) -> Self {
        let count_in_progress = |pool| {
            status
                .iter_in_progress()
                .filter(|group| group.pool == pool)
                .map(|group| group.count)
                .sum()
        };
        let requests = status.endpoints.iter().map(|endpoint| {
            (
                endpoint.name.clone(),
                (
                    endpoint.outcomes.values().sum(),
                    endpoint.outcomes.get(&ResponseClass::Throttled).copied().unwrap_or(0),
                ),
            )
        });
        Self {
            at: status.now,
            live: count_in_progress(Pool::Live),
            backfill: count_in_progress(Pool::Backfill),
            review_count: status.get_review_count(),
            budget_usage: status
                .budgets
                .iter()
                .map(|budget| (budget.name.clone(), budget.used))
                .collect(),
            request_counts: requests.collect(),
        }
    }
}
