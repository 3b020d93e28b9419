//! The daemon's main loop. A dispatcher runs rounds sequentially.
//!
//! A round is one transaction: it records completed requests, claims as many actions as slots and
//! budgets allow, and stores their write intents. The requests are sent after the commit. Under
//! higher load, each commit covers more actions.

mod clock;
mod context;
mod dispatcher;
mod effects;
mod in_flight;
mod log;
mod pair;
mod planner;
mod ready_cache;
mod round;
mod steps;
mod transition;

use std::time::Duration;

use sluis_store::Store;
use tokio::{runtime, sync::oneshot, time::sleep};

use self::{dispatcher::Dispatcher, pair::DispatcherPair};
use crate::runtime::handle::RuntimeHandle;

const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// Dispatches until shutdown is requested, then drains. Returns `false` if an outcome could not be
/// recorded.
pub async fn run_dispatchers(store: Store, runtime: RuntimeHandle) -> bool {
    let [primary, secondary] = DispatcherPair::new_pair();
    let secondary = Dispatcher::new(&store, &runtime, secondary);
    let primary = async move {
        let forward_renewals = async {
            loop {
                runtime.token_renewals.completed.notified().await;
                primary.notify();
            }
        };
        tokio::select! {
            is_drained = Dispatcher::new(&store, &runtime, primary.clone()).run() => is_drained,
            never = forward_notifications(store.clone(), primary.clone()) => never,
            never = forward_renewals => never,
        }
    };
    let (is_primary_drained, is_secondary_drained) =
        tokio::join!(run_on_thread(primary), run_on_thread(secondary.run()));
    is_primary_drained && is_secondary_drained
}

/// Runs `task` on a new thread with a single-threaded runtime, so that a dispatcher and its
/// requests need no cross-core communication.
async fn run_on_thread(task: impl Future<Output = bool> + Send + 'static) -> bool {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        _ = sender.send(runtime.expect("cannot build the dispatcher's runtime").block_on(task));
    });
    receiver.await.expect("a dispatcher thread panicked")
}

async fn forward_notifications<Never>(store: Store, pair: DispatcherPair) -> Never {
    loop {
        if let Ok(mut listener) = store.listen_for_work().await {
            pair.notify();
            while listener.wait_for_notification().await.is_ok() {
                pair.notify();
            }
        }
        sleep(RECONNECT_DELAY).await;
    }
}
