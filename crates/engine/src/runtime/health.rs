//! The latest results of the background tasks of this process.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

/// A task is unhealthy once all its runs have failed for this long.
pub(super) const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct TaskHealth {
    pub last_success_at: Option<SystemTime>,
    /// The latest error. It is kept after a later success.
    pub last_error: Option<String>,
    /// The number of failed runs since the process started, including panics.
    pub failure_count: u64,
    /// The number of failed runs since the latest success.
    pub consecutive_failure_count: u32,
    /// The time from which the task counts as unhealthy, unless a run succeeds.
    unhealthy_from: Option<Instant>,
    affects_readiness: bool,
}

impl TaskHealth {
    /// Returns `false` if no run has succeeded since a panic, or for `FAILURE_GRACE_PERIOD` since an
    /// error.
    pub fn is_healthy(&self) -> bool {
        self.unhealthy_from.is_none_or(|from| Instant::now() < from)
    }
}

/// The health of each task, by name.
#[derive(Clone, Default)]
pub struct HealthRegistry(Arc<Mutex<BTreeMap<&'static str, TaskHealth>>>);

impl HealthRegistry {
    pub fn list_tasks(&self) -> BTreeMap<&'static str, TaskHealth> {
        self.lock_tasks().clone()
    }

    /// Returns `true` if each task that affects readiness is healthy.
    pub fn is_ready(&self) -> bool {
        self.lock_tasks().values().all(|task| task.is_healthy() || !task.affects_readiness)
    }

    pub(super) fn register_task(&self, name: &'static str, affects_readiness: bool) {
        self.lock_tasks().insert(name, TaskHealth { affects_readiness, ..TaskHealth::default() });
    }

    pub(super) fn record_success(&self, name: &'static str) {
        let mut tasks = self.lock_tasks();
        let task = tasks.entry(name).or_default();
        task.last_success_at = Some(SystemTime::now());
        task.consecutive_failure_count = 0;
        task.unhealthy_from = None;
    }

    /// Makes the task unhealthy after at most `grace_period`. Returns its previous health.
    pub(super) fn record_failure(
        &self,
        name: &'static str,
        error: String,
        grace_period: Duration,
    ) -> TaskHealth {
        let mut tasks = self.lock_tasks();
        let task = tasks.entry(name).or_default();
        let previous = task.clone();
        let deadline = Instant::now() + grace_period;
        task.last_error = Some(error);
        task.failure_count += 1;
        task.consecutive_failure_count = task.consecutive_failure_count.saturating_add(1);
        task.unhealthy_from = Some(task.unhealthy_from.map_or(deadline, |from| from.min(deadline)));
        previous
    }

    fn lock_tasks(&self) -> MutexGuard<'_, BTreeMap<&'static str, TaskHealth>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_affects_readiness_only_after_grace_period() {
        let registry = HealthRegistry::default();
        registry.register_task("mapper", true);
        registry.record_failure("mapper", "first".into(), FAILURE_GRACE_PERIOD);
        assert!(registry.is_ready());
        registry.record_failure("mapper", "second".into(), Duration::ZERO);
        registry.record_failure("mapper", "third".into(), FAILURE_GRACE_PERIOD);
        assert!(!registry.is_ready());

        registry.record_success("mapper");
        assert!(registry.is_ready());
        let health = &registry.list_tasks()["mapper"];
        assert_eq!((health.failure_count, health.consecutive_failure_count), (3, 0));
        assert_eq!(health.last_error.as_deref(), Some("third"));
    }

    #[test]
    fn maintenance_failure_does_not_affect_readiness() {
        let registry = HealthRegistry::default();
        registry.register_task("sampler", false);
        registry.record_failure("sampler", "failed".into(), Duration::ZERO);
        assert!(registry.is_ready());
        assert!(!registry.list_tasks()["sampler"].is_healthy());
    }
}
