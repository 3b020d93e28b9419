//! Sends status notifications to systemd. Does nothing if the process does not run under systemd.

use std::time::Duration;

use sd_notify::NotifyState;
use sluis_engine::runtime::handle::RuntimeHandle;
use tokio::time::sleep;

pub fn notify_state(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Reports readiness after the first committed round, then pings the watchdog as long as rounds
/// finish. Failed rounds count too: while the database is unavailable, a restart would only lose
/// the outcomes that are not recorded yet.
pub async fn run_watchdog<Never>(runtime: &RuntimeHandle) -> Never {
    while !runtime.is_dispatching() {
        sleep(Duration::from_millis(20)).await;
    }
    notify_state(NotifyState::Ready);
    let Some(watchdog_timeout) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    let mut last_round_count = 0;
    loop {
        if std::mem::replace(&mut last_round_count, runtime.get_round_count()) != last_round_count {
            notify_state(NotifyState::Watchdog);
        }
        sleep(watchdog_timeout / 8).await;
    }
}
