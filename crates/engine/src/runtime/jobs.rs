//! Long-running jobs that a background task owns.

use std::hash::Hash;

use sluis_store::{Result, db::locked_session::LockedSession};
use tokio_util::task::JoinMap;

use super::{context::TaskContext, supervisor::TaskError};

/// The maximum number of locked jobs of one kind in one process. Each has its own connection.
const MAX_LOCKED_JOBS: usize = 4;

/// Jobs by key. They are aborted when the set is dropped.
pub(crate) struct JobSet<Key>(JoinMap<Key, Result<()>>);

impl<Key> Default for JobSet<Key> {
    fn default() -> Self {
        Self(JoinMap::new())
    }
}

impl<Key: Hash + Eq> JobSet<Key> {
    /// Spawns `job`, unless a job with `key` is running or has not been reaped.
    pub fn spawn_if_absent(
        &mut self,
        key: Key,
        job: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        if !self.0.contains_key(&key) {
            self.0.spawn(key, job);
        }
    }

    /// Removes the finished jobs. Stops at the first that failed or panicked, and returns its error.
    pub fn reap_finished(&mut self) -> Result<(), TaskError> {
        while let Some((_, joined)) = self.0.try_join_next() {
            match joined {
                Ok(result) => result?,
                Err(error) if error.is_cancelled() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl JobSet<i64> {
    /// Spawns `execute` for each id in `due_ids` whose advisory lock no process holds.
    pub async fn claim_jobs<F>(
        &mut self,
        context: &TaskContext,
        lock_name: &str,
        due_ids: Vec<i64>,
        execute: impl Fn(TaskContext, LockedSession, i64) -> F,
    ) -> Result<(), TaskError>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.reap_finished()?;
        if due_ids.is_empty() {
            return Ok(());
        }
        let locked_ids = context.store.list_locked_ids(lock_name).await?;
        // After a failover, a job that has lost its lock may block forever on its old connection.
        self.0.abort_matching(|id| due_ids.contains(id) && !locked_ids.contains(id));
        for id in due_ids.into_iter().filter(|id| !locked_ids.contains(id)) {
            if !self.0.contains_key(&id)
                && self.0.len() < MAX_LOCKED_JOBS
                && let Some(session) = context.store.try_lock_session(lock_name, id).await?
            {
                self.0.spawn(id, execute(context.clone(), session, id));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn reap_reports_panic_and_error_but_not_abort() {
        let mut jobs = JobSet::default();
        jobs.spawn_if_absent(1, async { panic!("invalid row") });
        yield_now().await;
        let error = jobs.reap_finished().unwrap_err();
        assert!(matches!(&error, TaskError::Panic(_)) && error.to_string().contains("invalid row"));

        jobs.spawn_if_absent(1, async { Err(sluis_store::StoreError::Timeout(Duration::ZERO)) });
        yield_now().await;
        assert!(matches!(jobs.reap_finished(), Err(TaskError::Store(_))));

        jobs.spawn_if_absent(1, pending());
        jobs.0.abort(&1);
        yield_now().await;
        jobs.reap_finished().unwrap();
        assert!(jobs.0.is_empty());
    }

    #[tokio::test]
    async fn running_job_is_not_replaced() {
        let mut jobs = JobSet::default();
        jobs.spawn_if_absent(1, pending());
        jobs.spawn_if_absent(1, async { panic!("the second job must not run") });
        yield_now().await;
        jobs.reap_finished().unwrap();
        assert_eq!(jobs.0.len(), 1);
    }
}
