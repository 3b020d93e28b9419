//! Mutual exclusion between processes for long-running tasks.
//!
//! A `LockedSession` is a connection that holds an advisory lock. A task records its progress only
//! through that connection, so a process that has lost the lock cannot write, and the lock is
//! released as soon as its process dies.

use sqlx::{Connection, PgConnection, Postgres, Transaction};

use super::transaction::IdleConnection;
use crate::{Result, Store};

pub struct LockedSession(pub(crate) PgConnection);

impl Store {
    /// Acquires the advisory lock for `kind` and `id`. Returns `None` if another process holds it.
    pub async fn try_lock_session(&self, kind: &str, id: i64) -> Result<Option<LockedSession>> {
        let mut connection = self.open_dedicated_connection().await?;
        // With these timeouts, the server releases the lock of a frozen or disconnected process.
        let query = sqlx::query!(
            r#"select pg_try_advisory_lock(hashtext('sluis.' || $1), $2::bigint::integer) as "is_acquired!",
                set_config('idle_session_timeout', '15min', false) as _idle_timeout,
                set_config('idle_in_transaction_session_timeout', '1min', false) as _transaction_timeout,
                set_config('tcp_keepalives_idle', '30', false) as _keepalive, set_config('jit', 'off', false) as _jit"#,
            kind,
            id,
        );
        let is_acquired = query.fetch_one(&mut connection).await?.is_acquired;
        Ok(is_acquired.then_some(LockedSession(connection)))
    }

    /// Returns the IDs of the locks of `kind` that any process holds.
    pub async fn list_locked_ids(&self, kind: &str) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar!(
            r#"select objid::bigint as "objid!" from pg_locks
            where locktype = 'advisory' and classid = hashtext('sluis.' || $1)::oid and objsubid = 2
                and database = (select oid from pg_database where datname = current_database())"#,
            kind,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}

impl LockedSession {
    pub(crate) async fn begin(&mut self) -> Result<Transaction<'_, Postgres>> {
        Ok(self.0.begin_with(crate::BEGIN).await?)
    }

    /// Returns the session's connection, for the task's final commit.
    pub fn into_connection(self) -> IdleConnection {
        IdleConnection(self.0)
    }

    /// Resets the idle timeout, so that the lock survives a long wait.
    pub async fn ping(&mut self) -> Result<()> {
        Ok(self.0.ping().await?)
    }
}
