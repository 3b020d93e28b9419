//! The state and the signals that the tasks of one process share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{active_config::ActiveConfig, health::HealthRegistry};
use crate::client::TokenRenewals;

#[derive(Clone)]
pub struct RuntimeHandle {
    pub active_config: watch::Sender<Arc<ActiveConfig>>,
    /// Cancelled when the process starts to shut down.
    pub shutdown: CancellationToken,
    pub task_health: HealthRegistry,
    /// Counts the rounds that changed something.
    pub progress: watch::Sender<u64>,
    /// Signals that there may be new records or a new run.
    pub(crate) new_records: watch::Sender<()>,
    pub(crate) token_renewals: Arc<TokenRenewals>,
    pub(crate) is_healthy: Arc<AtomicBool>,
    pub(crate) round_count: Arc<AtomicU64>,
    is_hold_pending: Arc<AtomicBool>,
}

impl RuntimeHandle {
    pub fn new(active_config: ActiveConfig) -> Self {
        Self {
            active_config: watch::Sender::new(active_config.into()),
            shutdown: CancellationToken::new(),
            task_health: HealthRegistry::default(),
            progress: watch::Sender::new(0),
            new_records: watch::Sender::default(),
            token_renewals: Arc::default(),
            is_healthy: Arc::default(),
            round_count: Arc::default(),
            is_hold_pending: Arc::default(),
        }
    }

    pub fn get_active_config(&self) -> Arc<ActiveConfig> {
        self.active_config.borrow().clone()
    }

    /// Suspends claims in this process while a hold is being written to the database.
    pub fn set_hold_pending(&self, is_hold_pending: bool) {
        self.is_hold_pending.store(is_hold_pending, Ordering::Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_hold_pending.load(Ordering::Relaxed) || self.shutdown.is_cancelled()
    }

    /// Returns the number of finished rounds, including failed ones. It stops increasing only if
    /// the dispatcher hangs.
    pub fn get_round_count(&self) -> u64 {
        self.round_count.load(Ordering::Relaxed)
    }

    /// Returns `true` if the dispatcher and the background tasks that affect readiness are healthy.
    pub fn is_ready(&self) -> bool {
        self.is_dispatching() && self.task_health.is_ready()
    }

    /// Returns `true` if the latest round committed and the daemon is not stopping.
    pub fn is_dispatching(&self) -> bool {
        self.is_healthy.load(Ordering::Relaxed) && !self.shutdown.is_cancelled()
    }
}
