//! Migrates and checks the `sluis` schema.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use sqlx::{
    Connection, Executor, PgConnection, Row,
    migrate::{MigrateError, Migrator},
};

use crate::{Result, SchemaError, Store, StoreError};

const MIN_SERVER_VERSION: i32 = 150_000;

/// The current functions and views. A file may depend only on the files before it, except inside a
/// PL/pgSQL body, which is resolved at run time.
const DEFINITIONS: &str = concat!(
    include_str!("../../../../migrations/definitions/values.sql"),
    include_str!("../../../../migrations/definitions/views.sql"),
    include_str!("../../../../migrations/definitions/validation.sql"),
    include_str!("../../../../migrations/definitions/outcomes.sql"),
    include_str!("../../../../migrations/definitions/redelivery.sql"),
    include_str!("../../../../migrations/definitions/intake.sql"),
    include_str!("../../../../migrations/definitions/review.sql"),
    include_str!("../../../../migrations/definitions/sales.sql"),
    include_str!("../../../../migrations/definitions/maintenance.sql"),
    include_str!("../../../../migrations/definitions/rounds.sql"),
);

/// The version of the latest migration in this binary.
pub(crate) static SCHEMA_VERSION: LazyLock<i64> = LazyLock::new(|| {
    create_migrator().iter().map(|migration| migration.version).max().unwrap_or_default()
});

fn create_migrator() -> Migrator {
    let mut migrator = sqlx::migrate!("../../migrations");
    // The database may be shared with an application that has its own sqlx migrations table.
    migrator.dangerous_set_table_name("sluis.migrations");
    migrator.set_locking(false);
    migrator
}

impl Store {
    pub async fn migrate(&self) -> Result<()> {
        self.reject_transaction_pooler().await?;
        // The lock is released when this connection closes, including after an error.
        let mut connection = self.open_dedicated_connection().await?;
        sqlx::query!("select pg_advisory_lock(hashtext('sluis.migrate'), 0)")
            .execute(&mut connection)
            .await?;
        let server = sqlx::query!(
            r#"select current_setting('server_version_num')::integer as "version!",
                current_setting('server_encoding') as "encoding!", to_regnamespace('sluis') is not null as "has_schema!""#
        )
        .fetch_one(&mut connection)
        .await?;
        if server.version < MIN_SERVER_VERSION || server.encoding != "UTF8" {
            return Err(StoreError::UnsupportedServer {
                major_version: server.version / 10_000,
                encoding: server.encoding,
            });
        }
        // `if not exists` would require the CREATE privilege even when the schema exists.
        if !server.has_schema {
            sqlx::raw_sql("create schema sluis").execute(&mut connection).await?;
        }
        // One transaction, so that no caller sees new tables with old functions. The migrator fails
        // on a newer schema, so an older binary never applies its definitions.
        let mut transaction = connection.begin_with(crate::BEGIN).await?;
        create_migrator().run_direct(None, &mut *transaction, false).await.map_err(|error| {
            match error {
                MigrateError::VersionMissing(_) => SchemaError::Newer,
                error => SchemaError::Migration(error),
            }
        })?;
        apply_definitions(&mut transaction).await?;
        transaction.commit().await?;
        sqlx::query!("select sluis.detect_restore()").execute(&mut connection).await?;
        Ok(connection.close().await?)
    }

    /// Returns an error if the address is a pooler in transaction mode. Such a pooler assigns one
    /// backend to two clients, or different backends to one client.
    pub async fn reject_transaction_pooler(&self) -> Result<()> {
        let (mut connection, mut other_connection) =
            tokio::try_join!(self.open_dedicated_connection(), self.open_dedicated_connection())?;
        let first_pid = get_backend_pid(&mut connection).await?;
        let other_pid = get_backend_pid(&mut other_connection).await?;
        let second_pid = get_backend_pid(&mut connection).await?;
        tokio::try_join!(connection.close(), other_connection.close())?;
        match first_pid == second_pid && first_pid != other_pid {
            true => Ok(()),
            false => Err(StoreError::TransactionPooler),
        }
    }

    /// Returns an error unless the schema version matches this binary. Read-only commands call this
    /// instead of migrating.
    pub async fn check_schema(&self) -> Result<()> {
        let has_migrations_table: bool = sqlx::query_scalar!(
            r#"select to_regclass('sluis.migrations') is not null as "exists!""#,
        )
        .fetch_one(&self.pool)
        .await?;
        let applied_version: Option<i64> = match has_migrations_table {
            true => {
                sqlx::query_scalar!("select max(version) from sluis.migrations")
                    .fetch_one(&self.pool)
                    .await?
            }
            false => None,
        };
        match applied_version.cmp(&Some(*SCHEMA_VERSION)) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(SchemaError::Newer.into()),
            std::cmp::Ordering::Less => Err(SchemaError::Outdated.into()),
        }
    }
}

/// Applies [`DEFINITIONS`] if their hash or the schema version has changed. The version matters
/// because a migration may drop a function or a view that the definitions must create again.
async fn apply_definitions(connection: &mut PgConnection) -> Result<()> {
    let hash = Sha256::digest(DEFINITIONS).to_vec();
    let query = sqlx::query!(
        "with outdated as (delete from sluis.definitions where schema_version <> $1)
        insert into sluis.definitions as d (schema_version, hash) values ($1, $2)
        on conflict (schema_version) do update set hash = $2 where d.hash <> $2",
        *SCHEMA_VERSION,
        hash,
    );
    let result = query.execute(&mut *connection).await?;
    if result.rows_affected() > 0 {
        connection.execute(DEFINITIONS).await?;
    }
    Ok(())
}

async fn get_backend_pid(connection: &mut PgConnection) -> Result<i32> {
    Ok(sqlx::raw_sql("select pg_backend_pid()").fetch_one(connection).await?.try_get(0)?)
}
