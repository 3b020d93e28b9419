//! Listens for notifications of new work.

use sqlx::postgres::{PgListener, PgPoolOptions};

use crate::{Result, Store};

pub struct WorkListener(PgListener);

impl Store {
    pub async fn listen_for_work(&self) -> Result<WorkListener> {
        // Use a separate pool: the shared pool must not acquire connections that are bound to the
        // listener's runtime.
        let listener_pool =
            PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let listener_pool =
            listener_pool.connect_lazy_with(self.pool.connect_options().as_ref().clone());
        let mut listener = PgListener::connect_with(&listener_pool).await?;
        listener.listen("sluis_work").await?;
        Ok(WorkListener(listener))
    }
}

impl WorkListener {
    /// Waits for a notification. Also returns after a reconnect, since one may have been missed.
    pub async fn wait_for_notification(&mut self) -> Result<()> {
        self.0.try_recv().await?;
        Ok(())
    }
}
