//! The transactions that modify the queue. A round is one transaction of a worker: it records
//! completed requests and claims the next actions in a single commit.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use chrono::{DateTime, Utc};
use sluis_core::value::time::Timestamp;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, Row, postgres::PgRow};

use crate::{Result, SchemaError, Store};

/// A connection between transactions.
pub struct IdleConnection(pub(crate) PgConnection);

/// An open transaction. Dropping it closes the connection, which rolls back, so after a failover or
/// any other error the next transaction uses a new connection.
pub struct Transaction(pub(crate) PgConnection);

/// A [`Transaction`] whose planner settings force the index scans that a round relies on.
pub struct RoundTransaction {
    pub(crate) transaction: Transaction,
}

impl Deref for RoundTransaction {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.transaction
    }
}

impl DerefMut for RoundTransaction {
    fn deref_mut(&mut self) -> &mut Transaction {
        &mut self.transaction
    }
}

impl RoundTransaction {
    pub async fn commit(self) -> Result<IdleConnection> {
        self.transaction.commit().await
    }
}

/// The state of the ledger at the start of a round.
pub struct RoundStart {
    pub now: Timestamp,
    pub has_holds: bool,
    pub has_pending_wakeups: bool,
    /// An action created before this time may repeat one that a restore lost.
    pub recovery_ends_at: Option<Timestamp>,
    /// Changes when the schema is recreated. `None` unless `sluis.ledger_state` has exactly one row.
    ledger_id: Option<i64>,
}

impl Store {
    pub async fn get_current_time(&self) -> Result<Timestamp> {
        query_current_time(&self.pool).await
    }

    pub async fn open_connection(&self) -> Result<IdleConnection> {
        self.open_dedicated_connection().await.map(IdleConnection)
    }

    /// Opens a connection and checks whether the database has moved, since this may be the first
    /// connection after a failover. [`Store::count_daemons`] includes it if `is_counted` is set.
    pub async fn open_daemon_connection(&self, is_counted: bool) -> Result<IdleConnection> {
        let mut connection = self.open_connection().await?;
        sqlx::query!(
            r#"select sluis.detect_restore() as "detected: ()",
                case when $1 then pg_advisory_lock_shared(hashtext('sluis.daemon'), 0) end as "locked: ()""#,
            is_counted,
        )
        .fetch_one(&mut connection.0)
        .await?;
        Ok(connection)
    }
}

impl IdleConnection {
    /// Publishes `label`, this replica's version and configuration, for [`Store::get_health`].
    pub async fn set_application_name(&mut self, label: &str) -> Result<()> {
        let query =
            sqlx::query!("select set_config('application_name', 'sluis ' || $1, false)", label);
        query.fetch_one(&mut self.0).await?;
        Ok(())
    }

    /// Begins a round. The server terminates it if it stalls for `timeout`, so that a frozen worker
    /// cannot keep the meters locked.
    pub async fn open_round(mut self, timeout: Duration) -> Result<(RoundTransaction, RoundStart)> {
        let row = self.execute_begin("begin_round", timeout).await?;
        let round_start = RoundStart {
            now: row.try_get::<DateTime<Utc>, _>("now")?.into(),
            has_holds: row.try_get("has_holds")?,
            has_pending_wakeups: row.try_get("has_pending_wakeups")?,
            recovery_ends_at: row
                .try_get::<Option<DateTime<Utc>>, _>("recovery_ends")?
                .map(Into::into),
            ledger_id: row.try_get("ledger_id")?,
        };
        Ok((RoundTransaction { transaction: Transaction(self.0) }, round_start))
    }

    pub async fn begin_round(self, timeout: Duration) -> Result<RoundTransaction> {
        Ok(self.open_round(timeout).await?.0)
    }

    /// Begins a transaction with the default planner settings. The server terminates it if it
    /// stalls for `timeout`.
    pub async fn begin_transaction(mut self, timeout: Duration) -> Result<Transaction> {
        self.execute_begin("begin_transaction", timeout).await?;
        Ok(Transaction(self.0))
    }

    /// Begins a transaction and calls the SQL function `function_name` in one round trip.
    async fn execute_begin(
        &mut self,
        function_name: &'static str,
        timeout: Duration,
    ) -> Result<PgRow> {
        let begin = format!(
            "begin isolation level read committed; select * from sluis.{function_name}({}, {})",
            *super::schema::SCHEMA_VERSION,
            timeout.as_millis()
        );
        Ok(sqlx::raw_sql(AssertSqlSafe(begin)).fetch_one(&mut self.0).await?)
    }
}

impl RoundStart {
    /// Returns an error if a dump was loaded over the ledger, or if its ID differs from `known_id`.
    /// Sets `known_id` if it is `None`.
    pub fn check_ledger(&self, known_id: &mut Option<i64>) -> Result<()> {
        match self.ledger_id {
            Some(id) if *known_id.get_or_insert(id) == id => Ok(()),
            Some(_) => Err(SchemaError::LedgerReplaced.into()),
            None => Err(SchemaError::DumpLoadedOverLedger.into()),
        }
    }
}

impl Transaction {
    pub async fn get_current_time(&mut self) -> Result<Timestamp> {
        query_current_time(&mut self.0).await
    }

    /// Notifies workers of new work when this transaction commits.
    pub async fn notify_workers(&mut self) -> Result<()> {
        sqlx::query!("select sluis.notify_workers('live')").execute(&mut self.0).await?;
        Ok(())
    }

    pub async fn commit(mut self) -> Result<IdleConnection> {
        sqlx::raw_sql("commit").execute(&mut self.0).await?;
        Ok(IdleConnection(self.0))
    }
}

async fn query_current_time(executor: impl PgExecutor<'_>) -> Result<Timestamp> {
    let now: DateTime<Utc> =
        sqlx::query_scalar!(r#"select clock_timestamp() as "now!""#).fetch_one(executor).await?;
    Ok(now.into())
}
