//! Schedules rounds: during normal operation, while draining, and after a database error.

use std::{sync::atomic::Ordering, time::Duration};

use sluis_store::{Store, db::transaction::IdleConnection};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    RECONNECT_DELAY,
    pair::DispatcherPair,
    round::{RoundResult, Worker},
};
use crate::runtime::handle::RuntimeHandle;

/// The polling interval after any activity. It is short because a notification is dropped while
/// another is pending.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(8);
/// The maximum delay between rounds, well below any watchdog timeout.
const MAX_ROUND_DELAY: Duration = Duration::from_secs(10);
/// With at least this many in-flight requests, a round is delayed to collect more responses.
const BATCH_DELAY_THRESHOLD: usize = 32;
const MAX_BATCH_DELAY: Duration = Duration::from_millis(10);
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);
/// The time allowed for recording the last results after the shutdown grace period.
const FINAL_RECORD_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Dispatcher {
    store: Store,
    runtime: RuntimeHandle,
    /// The idle connection, and the configuration label that it has registered.
    connection: Option<(IdleConnection, String)>,
    /// The error of the latest round. A repeated error is not logged again.
    last_error: Option<String>,
    poll_interval: Duration,
    worker: Worker,
}

impl Dispatcher {
    pub fn new(store: &Store, runtime: &RuntimeHandle, pair: DispatcherPair) -> Self {
        let store = store.clone();
        let runtime = runtime.clone();
        let worker = Worker::new(pair);
        Self {
            store,
            runtime,
            connection: None,
            last_error: None,
            poll_interval: MIN_POLL_INTERVAL,
            worker,
        }
    }

    /// Runs rounds until shutdown, then drains. Returns `false` if an outcome could not be
    /// recorded.
    pub async fn run(mut self) -> bool {
        let stopped_at = self.run_until_stopped().await;
        let grace_deadline = stopped_at + self.runtime.get_active_config().settings.shutdown_grace;
        _ = timeout_at(grace_deadline + FINAL_RECORD_TIMEOUT, self.drain(grace_deadline)).await;
        self.worker.requests.is_empty()
    }

    /// Runs rounds until shutdown is requested, and returns the time of that request.
    async fn run_until_stopped(&mut self) -> Instant {
        let shutdown = self.runtime.shutdown.clone();
        let mut config_receiver = self.runtime.active_config.subscribe();
        while !shutdown.is_cancelled() {
            if self.is_idle() {
                tokio::select! {
                    () = self.worker.pair.wait_for_work() => {}
                    () = shutdown.cancelled() => break,
                }
            }
            let grace = config_receiver.borrow_and_update().settings.shutdown_grace;
            // Shutdown cancels a round only if the database hangs for the whole grace period.
            let grace_elapsed = async {
                shutdown.cancelled().await;
                let stopped_at = Instant::now();
                sleep(grace).await;
                stopped_at
            };
            let started_at = Instant::now();
            let round_result = tokio::select! {
                round_result = self.run_round() => round_result,
                stopped_at = grace_elapsed => return stopped_at,
            };
            tokio::select! {
                () = self.wait_for_next_round(round_result, started_at.elapsed()) => {}
                _ = config_receiver.changed() => {}
                () = shutdown.cancelled() => {}
            }
        }
        Instant::now()
    }

    /// Waits until the next round is due. `round_result` is `None` after a failed round.
    async fn wait_for_next_round(
        &mut self,
        round_result: Option<RoundResult>,
        round_duration: Duration,
    ) {
        let Some(round_result) = round_result else { return sleep(RECONNECT_DELAY).await };
        let settings = self.runtime.get_active_config().settings;
        let is_idle = self.is_idle();
        let Worker { requests, pair, .. } = &mut self.worker;
        if requests.len() >= BATCH_DELAY_THRESHOLD {
            // The cost of a round is mostly fixed, so wait briefly for more responses.
            tokio::select! {
                () = requests.wait_for_all() => {}
                () = sleep(round_duration.min(MAX_BATCH_DELAY)) => {}
                () = pair.wait_for_work(), if pair.is_primary() => return,
            }
        }
        self.poll_interval =
            if round_result.has_changes { MIN_POLL_INTERVAL } else { self.poll_interval * 2 }
                .min(settings.poll_interval);
        let max_delay = self.poll_interval.min(settings.lease / 4).min(MAX_ROUND_DELAY);
        let delay = round_result.next_round_delay.unwrap_or(max_delay).min(max_delay);
        if delay.is_zero() || requests.has_new_completions() || is_idle {
            return tokio::task::yield_now().await;
        }
        tokio::select! {
            () = requests.wait_for_completion() => {}
            () = pair.wait_for_work() => self.poll_interval = MIN_POLL_INTERVAL / 2,
            () = sleep(delay) => {}
        }
    }

    fn is_idle(&self) -> bool {
        !self.worker.pair.is_primary() && self.worker.requests.is_empty()
    }

    async fn drain(&mut self, grace_deadline: Instant) {
        if self.is_idle() {
            return;
        }
        tracing::info!(in_flight = self.worker.requests.len(), "draining");
        let lease = self.runtime.get_active_config().settings.lease;
        while !self.worker.requests.is_empty() {
            if Instant::now() >= grace_deadline {
                self.worker.requests.abort_all().await;
            }
            let Some(round_result) = self.run_round().await else {
                sleep(RECONNECT_DELAY).await;
                continue;
            };
            let delay = round_result.next_round_delay.unwrap_or(Duration::MAX).min(lease / 4);
            if !self.worker.requests.is_empty() {
                tokio::select! {
                    () = self.worker.requests.wait_for_completion() => {}
                    () = sleep_until(grace_deadline.min(Instant::now() + delay)) => {}
                }
            }
        }
        if self.worker.pair.is_primary() {
            self.runtime.token_renewals.shut_down().await;
        }
    }

    /// Runs one round. Returns `None` after a database error, and retains unrecorded completions
    /// for the next round.
    async fn run_round(&mut self) -> Option<RoundResult> {
        let active_config = self.runtime.get_active_config();
        let is_primary = self.worker.pair.is_primary();
        let round = async {
            let (mut connection, label) = match self.connection.take() {
                Some(existing) => existing,
                None => (self.store.open_daemon_connection(is_primary).await?, String::new()),
            };
            if is_primary && label != active_config.config.label {
                connection.set_application_name(&active_config.config.label).await?;
            }
            self.worker.run_round(connection, &active_config, &self.runtime).await
        };
        let result = sluis_store::with_timeout(ROUND_TIMEOUT, round).await;
        self.worker.report_load(&active_config);
        if is_primary {
            self.runtime.round_count.fetch_add(1, Ordering::Relaxed);
            if !self.runtime.is_healthy.swap(result.is_ok(), Ordering::Relaxed) && result.is_ok() {
                tracing::info!(worker = %self.worker.id.0, "ready");
            }
        }
        match result {
            Ok((connection, round_result)) => {
                if round_result.has_changes {
                    self.runtime.progress.send_modify(|count| *count += 1);
                }
                self.connection = Some((connection, active_config.config.label.clone()));
                self.last_error = None;
                Some(round_result)
            }
            Err(error) => {
                if self.last_error.replace(error.to_string()) != self.last_error {
                    tracing::error!(%error, "round failed; no requests are sent until the database recovers");
                }
                None
            }
        }
    }
}
