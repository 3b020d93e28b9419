//! Every SQL statement of sluis, with one module per table or task.

pub mod auth;
pub mod db;
mod error;
pub mod intake;
pub mod limits;
pub mod queue;
pub mod reconcile;
pub mod reports;
pub mod review;
pub mod sales;
pub mod sources;

use std::{str::FromStr, time::Duration};

use serde::de::DeserializeOwned;
use sqlx::{
    ConnectOptions, Connection, Executor, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
    types::Json,
};

pub use self::error::{DecodeError, InvalidAddress, RegistrationError, SchemaError, StoreError};

/// Begins a durable `read committed` transaction, regardless of the server's defaults.
const BEGIN: &str = "begin isolation level read committed; set local synchronous_commit = on";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Store {
    pool: PgPool,
}

/// The connection options of a database. It does not implement `Debug`, which would print the
/// password.
#[derive(Clone)]
pub struct DatabaseAddress(pub PgConnectOptions);

impl FromStr for DatabaseAddress {
    type Err = InvalidAddress;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        // The sqlx error is discarded because it could contain the password.
        let options = url.parse().ok().filter(|_| is_postgres);
        options.map(Self).ok_or(InvalidAddress)
    }
}

impl Store {
    pub async fn connect(address: &DatabaseAddress) -> Result<Self> {
        let options = address.0.clone().application_name("sluis").disable_statement_logging();
        // Test one direct connection first: a pool would retry until its timeout and hide the
        // cause.
        with_timeout(CONNECT_TIMEOUT, async { Ok(options.connect().await?.close().await?) })
            .await?;
        let pool = PgPoolOptions::new().max_connections(10).acquire_timeout(CONNECT_TIMEOUT);
        // JIT compilation of a report query takes several times as long as its execution. With the
        // default `random_page_cost`, the planner prefers a sequential scan of the ledger to index
        // lookups for 1% of the actions.
        let pool = pool.after_connect(|connection, _| {
            Box::pin(async {
                connection.execute("set jit = off; set random_page_cost = 1.1").await.map(drop)
            })
        });
        Ok(Self { pool: pool.connect_lazy_with(options) })
    }

    pub async fn close(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.pool.close()).await;
    }

    /// Opens a connection outside the pool. It closes when dropped.
    async fn open_dedicated_connection(&self) -> Result<sqlx::PgConnection> {
        with_timeout(CONNECT_TIMEOUT, async { Ok(self.pool.connect_options().connect().await?) })
            .await
    }
}

/// Returns `StoreError::Timeout` if `future` takes longer than `timeout`. The driver has no TCP
/// keepalive, so it would wait forever on an unresponsive network.
pub async fn with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(timeout, future).await.unwrap_or(Err(StoreError::Timeout(timeout)))
}

/// Calls [`with_timeout`] with 30 seconds, for a statement that is expected to be fast.
pub async fn with_default_timeout<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    with_timeout(Duration::from_secs(30), future).await
}

/// Reports are built as JSON in SQL and read with serde, so the core types do not depend on sqlx.
fn unwrap_rows<T: DeserializeOwned>(rows: Vec<Json<T>>) -> Vec<T> {
    rows.into_iter().map(|row| row.0).collect()
}

fn unwrap_row<T>(row: Option<Json<T>>) -> Option<T> {
    row.map(|row| row.0)
}

fn to_raw_ids(ids: &[sluis_core::value::id::ActionId]) -> Vec<i64> {
    ids.iter().map(|id| id.0).collect()
}

fn to_decode_error(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    DecodeError::Value(error.into()).into()
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have string keys and no floats")
}

/// Collects one value per row into an array parameter for `unnest`.
fn collect_column<'a, Row, Cell>(rows: &'a [Row], get_cell: impl Fn(&'a Row) -> Cell) -> Vec<Cell> {
    rows.iter().map(get_cell).collect()
}

/// Truncates external `text` to `max_chars` and replaces NUL characters, so that PostgreSQL can
/// store and index it.
fn sanitize_text(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).map(|c| if c == '\0' { '\u{fffd}' } else { c }).collect()
}

fn to_millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
