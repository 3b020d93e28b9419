//! Large pools are split between two dispatchers, so that one records while the other claims.
//!
//! The database treats each as a separate replica. The primary reports the health of the process.
//! The secondary claims work only while the primary is saturated.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use sluis_core::value::pool::{PerPool, Pool};
use tokio::sync::Notify;

use super::in_flight::InFlightSet;

/// The minimum pool size to split. In a smaller pool, a second dispatcher would only make the
/// commits smaller.
const MIN_SLOTS_TO_SPLIT: usize = 64;

#[derive(Clone)]
pub struct DispatcherPair {
    is_primary: bool,
    state: Arc<PairState>,
}

#[derive(Default)]
struct PairState {
    is_primary_saturated: AtomicBool,
    is_secondary_busy: AtomicBool,
    notification_count: AtomicU64,
    primary_wakeup: Notify,
    secondary_wakeup: Notify,
}

impl DispatcherPair {
    /// Returns the handles of the primary and the secondary, in that order.
    pub fn new_pair() -> [Self; 2] {
        let state = Arc::new(PairState::default());
        [true, false].map(|is_primary| Self { is_primary, state: state.clone() })
    }

    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Returns this dispatcher's share of the slots in each pool.
    pub fn split_slots(&self, slots: PerPool<usize>) -> PerPool<usize> {
        PerPool::from_fn(|pool| {
            let secondary_slots =
                if slots[pool] < MIN_SLOTS_TO_SPLIT { 0 } else { slots[pool] / 2 };
            if self.is_primary { slots[pool] - secondary_slots } else { secondary_slots }
        })
    }

    /// Returns `true` if this dispatcher may claim actions. Must be called before each claim.
    pub fn may_claim(&self) -> bool {
        self.is_primary || {
            // The store precedes the load, so that the primary cannot miss an imminent claim.
            self.state.is_secondary_busy.store(true, SeqCst);
            self.state.is_primary_saturated.load(SeqCst)
        }
    }

    pub fn is_other_busy(&self) -> bool {
        self.is_primary && self.state.is_secondary_busy.load(SeqCst)
    }

    /// Publishes this dispatcher's load. Must be called after each round.
    pub fn report_load(
        &self,
        requests: &InFlightSet,
        slots: PerPool<usize>,
        needs_exclusive: bool,
    ) {
        if !self.is_primary {
            self.state.is_secondary_busy.store(!requests.is_empty(), SeqCst);
            if !self.state.is_primary_saturated.load(SeqCst) {
                // Wakes the primary to use the capacity that the secondary has released.
                self.state.primary_wakeup.notify_one();
            }
            return;
        }
        // Up to a quarter of the primary's slots may be reserved for idle endpoints.
        let is_saturated = |pool: Pool| {
            slots[pool] >= MIN_SLOTS_TO_SPLIT
                && requests.count_in_pool(pool) >= slots[pool] / 2 * 3 / 4
        };
        let is_saturated = !needs_exclusive && Pool::ALL.into_iter().any(is_saturated);
        self.state.is_primary_saturated.store(is_saturated, SeqCst);
        if is_saturated {
            self.state.secondary_wakeup.notify_one();
        }
    }

    /// Notifies the primary that there may be new work.
    pub fn notify(&self) {
        self.state.notification_count.fetch_add(1, SeqCst);
        self.state.primary_wakeup.notify_one();
    }

    /// Returns the number of calls to `notify` so far.
    pub fn get_notification_count(&self) -> u64 {
        self.state.notification_count.load(SeqCst)
    }

    /// Waits until there may be work for this dispatcher.
    pub async fn wait_for_work(&self) {
        if self.is_primary { &self.state.primary_wakeup } else { &self.state.secondary_wakeup }
            .notified()
            .await;
    }
}
