//! Runs the background tasks, and restarts them with backoff after an error or a panic.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    task::{JoinError, JoinSet, yield_now},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::TaskContext,
    health::{FAILURE_GRACE_PERIOD, HealthRegistry},
};

/// The polling interval for work that becomes due without a notification.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RUN_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Work that runs repeatedly beside the dispatcher. It can be cancelled at any await point. Its
/// state is kept after an error, and is replaced by the default after a panic.
pub trait BackgroundTask<Context = TaskContext>: Default + Send + 'static {
    /// Identifies the task in logs and metrics.
    const NAME: &str;
    /// Whether the process is not ready while this task is unhealthy.
    const AFFECTS_READINESS: bool = true;

    fn run_once(
        &mut self,
        context: &Context,
    ) -> impl Future<Output = Result<NextRun, TaskError>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextRun {
    Immediately,
    /// When there are new records, or else after the polling interval.
    Poll,
    After(Duration),
}

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Store(#[from] sluis_store::StoreError),
    #[error("the run did not finish within {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Panic(#[from] JoinError),
}

/// Owns the background tasks. They are aborted when it is dropped.
pub struct Supervisor<Context = TaskContext> {
    runner: TaskRunner<Context>,
    tasks: JoinSet<Infallible>,
}

#[derive(Clone)]
struct TaskRunner<Context> {
    context: Context,
    health: HealthRegistry,
    new_records: watch::Receiver<()>,
}

impl Supervisor {
    pub fn new(context: TaskContext) -> Self {
        let health = context.runtime.task_health.clone();
        let new_records = context.runtime.new_records.subscribe();
        Self { runner: TaskRunner { context, health, new_records }, tasks: JoinSet::new() }
    }
}

impl<Context: Clone + Send + Sync + 'static> Supervisor<Context> {
    pub fn spawn<Task: BackgroundTask<Context>>(&mut self) {
        self.runner.health.register_task(Task::NAME, Task::AFFECTS_READINESS);
        self.tasks.spawn(self.runner.clone().restart_after_panics::<Task>());
    }

    /// Runs the tasks until `shutdown` completes, then aborts them and waits for them to end.
    /// Returns an error if the supervision of a task itself panics.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> Result<(), JoinError> {
        let result = tokio::select! {
            () = shutdown => Ok(()),
            Some(Err(error)) = self.tasks.join_next() => Err(error),
        };
        self.tasks.shutdown().await;
        result
    }
}

impl<Context: Clone + Send + Sync + 'static> TaskRunner<Context> {
    async fn restart_after_panics<Task: BackgroundTask<Context>>(self) -> Infallible {
        loop {
            let task = AbortOnDropHandle::new(tokio::spawn(self.clone().run_forever::<Task>()));
            let Err(panic) = task.await;
            self.handle_failure(Task::NAME, panic.into()).await;
        }
    }

    async fn run_forever<Task: BackgroundTask<Context>>(mut self) -> Infallible {
        let mut task = Task::default();
        loop {
            self.new_records.mark_unchanged();
            let result = timeout(RUN_TIMEOUT, task.run_once(&self.context)).await;
            match result.unwrap_or(Err(TaskError::Timeout(RUN_TIMEOUT))) {
                Ok(next_run) => {
                    self.health.record_success(Task::NAME);
                    self.wait_for_next_run(next_run).await;
                }
                Err(error) => self.handle_failure(Task::NAME, error).await,
            }
        }
    }

    async fn wait_for_next_run(&mut self, next_run: NextRun) {
        match next_run {
            NextRun::Immediately => yield_now().await,
            NextRun::Poll => _ = timeout(POLL_INTERVAL, self.new_records.changed()).await,
            NextRun::After(delay) => sleep(delay).await,
        }
    }

    /// Records `error`, and waits for the backoff. A repeated error is logged only once.
    async fn handle_failure(&self, name: &'static str, error: TaskError) {
        let is_panic = matches!(error, TaskError::Panic(_));
        let grace_period = if is_panic { Duration::ZERO } else { FAILURE_GRACE_PERIOD };
        let error = error.to_string();
        let previous = self.health.record_failure(name, error.clone(), grace_period);
        if is_panic {
            tracing::error!(task = name, error, "background task panicked and will be restarted");
        } else if previous.consecutive_failure_count == 0
            || previous.last_error.as_ref() != Some(&error)
        {
            tracing::warn!(task = name, error, "background task failed and will be retried");
        }
        sleep(compute_retry_delay(previous.consecutive_failure_count)).await;
    }
}

fn compute_retry_delay(previous_failure_count: u32) -> Duration {
    MIN_RETRY_DELAY.saturating_mul(2u32.saturating_pow(previous_failure_count)).min(MAX_RETRY_DELAY)
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    enum Step {
        Succeed,
        Fail,
        Panic,
    }

    /// Each run sends its number within the task's lifetime, and a channel for its next step.
    type RunSender = mpsc::UnboundedSender<(u32, oneshot::Sender<Step>)>;

    #[derive(Default)]
    struct ScriptedTask {
        run_count: u32,
    }

    impl BackgroundTask<RunSender> for ScriptedTask {
        const NAME: &str = "scripted";

        async fn run_once(&mut self, runs: &RunSender) -> Result<NextRun, TaskError> {
            self.run_count += 1;
            let (sender, step) = oneshot::channel();
            runs.send((self.run_count, sender)).unwrap();
            match step.await.unwrap() {
                Step::Succeed => Ok(NextRun::Immediately),
                Step::Fail => Err(TaskError::Timeout(Duration::ZERO)),
                Step::Panic => panic!("invalid record"),
            }
        }
    }

    fn start_supervisor(context: RunSender, health: &HealthRegistry) -> Supervisor<RunSender> {
        let runner =
            TaskRunner { context, health: health.clone(), new_records: watch::channel(()).1 };
        let mut supervisor = Supervisor { runner, tasks: JoinSet::new() };
        supervisor.spawn::<ScriptedTask>();
        supervisor
    }

    #[tokio::test]
    async fn task_is_retried_after_error_and_restarted_after_panic() {
        let (sender, mut runs) = mpsc::unbounded_channel();
        let health = HealthRegistry::default();
        let _supervisor = start_supervisor(sender, &health);
        // The run number and readiness at the start of each run, and the step of that run.
        for (expected_number, expected_readiness, step) in [
            (1, true, Step::Fail),
            (2, true, Step::Panic),
            (1, false, Step::Succeed),
            (2, true, Step::Succeed),
        ] {
            let (run_number, step_sender) = runs.recv().await.unwrap();
            assert_eq!((run_number, health.is_ready()), (expected_number, expected_readiness));
            assert!(step_sender.send(step).is_ok());
        }
        let task = &health.list_tasks()["scripted"];
        assert_eq!(task.failure_count, 2);
        assert!(task.last_success_at.is_some());
        assert!(task.last_error.as_ref().unwrap().contains("invalid record"));
    }

    #[tokio::test]
    async fn shutdown_cancels_running_task() {
        let (sender, mut runs) = mpsc::unbounded_channel();
        let supervisor = start_supervisor(sender, &HealthRegistry::default());
        let (_, step_sender) = runs.recv().await.unwrap();
        supervisor.run_until(async {}).await.unwrap();
        assert!(runs.recv().await.is_none());
        assert!(step_sender.is_closed());
    }

    #[test]
    fn retry_delay_doubles_up_to_maximum() {
        let delays = [0, 1, 2, 4, u32::MAX].map(|count| compute_retry_delay(count).as_millis());
        assert_eq!(delays, [250, 500, 1000, 4000, 4000]);
    }
}
