//! Health checks on the PostgreSQL server's settings, privileges and sessions.

use serde::Deserialize;
use sluis_core::value::time::Timestamp;
use sqlx::types::Json;

use crate::{Result, Store};

#[derive(Debug, Deserialize)]
pub struct DatabaseHealth {
    pub version: String,
    /// The settings that are `off` although durability or queue performance requires them.
    #[serde(rename = "switched_off")]
    pub disabled_settings: Vec<String>,
    pub is_read_only: bool,
    pub has_lagging_standby: bool,
    /// Whether the connection is TCP to another host without TLS.
    #[serde(rename = "is_exposed")]
    pub is_unencrypted: bool,
    pub is_superuser: bool,
    #[serde(rename = "lacking_rights")]
    pub missing_privileges: Vec<String>,
    #[serde(rename = "can_notice_a_failover")]
    pub can_detect_failover: bool,
    /// The version and configuration of each daemon.
    pub replicas: Vec<String>,
}

/// A session whose snapshot prevents vacuum from removing the queue's dead rows.
#[derive(Clone, Debug, Deserialize)]
pub struct OldSnapshot {
    pub pid: i32,
    pub application: Option<String>,
    /// The start of the transaction. `None` for another role's session.
    pub since: Option<Timestamp>,
    #[serde(rename = "transactions_ago")]
    pub transaction_age: i64,
}

impl Store {
    pub async fn get_health(&self) -> Result<DatabaseHealth> {
        let query = sqlx::query_scalar!(
            r#"select json_build_object(
                'version', current_setting('server_version'),
                'switched_off', array(
                    select name from unnest('{fsync,full_page_writes,autovacuum}'::text[]) name
                    where current_setting(name) = 'off'
                ),
                'is_read_only', current_setting('transaction_read_only')::boolean,
                'has_lagging_standby', exists (select from pg_stat_replication)
                    and current_setting('synchronous_standby_names') = '',
                'is_exposed', (inet_client_addr() <> inet_server_addr()
                    and not (select ssl from pg_stat_ssl where pid = pg_backend_pid())) is true,
                'is_superuser', current_setting('is_superuser')::boolean,
                'lacking_rights', array(
                    select 'temporary tables' where not has_database_privilege(current_database(), 'temporary')
                    union all
                    select 'the schema sluis' from pg_namespace where nspname = 'sluis' and not pg_has_role(nspowner, 'usage')
                        and not has_schema_privilege(oid, 'create')
                    union all
                    select 'sluis.' || relname from pg_class
                    where relnamespace = to_regnamespace('sluis') and relkind = 'r' and not pg_has_role(relowner, 'usage')
                ),
                'can_notice_a_failover', has_function_privilege('pg_control_system()', 'execute'),
                'replicas', array(
                    select substr(application_name, 7) from pg_stat_activity
                    where datname = current_database() and application_name like 'sluis %' order by 1
                )
            ) as "json!: _""#,
        );
        let health: Json<DatabaseHealth> = query.fetch_one(&self.pool).await?;
        Ok(health.0)
    }

    /// Returns the session with the oldest snapshot, if that is more than 1,000 transactions old.
    pub async fn find_old_snapshot(&self) -> Result<Option<OldSnapshot>> {
        let query = sqlx::query!(
            r#"select pid as "pid!", application, since, transaction_age as "transaction_age!" from (
                select pid, nullif(application_name, '') as application, xact_start as since,
                    greatest(age(backend_xmin), age(backend_xid)) as transaction_age
                from pg_stat_activity where datname = current_database() and usename is not null
            ) s
            where transaction_age > 1000 order by transaction_age desc limit 1"#
        );
        Ok(query.fetch_optional(&self.pool).await?.map(|row| OldSnapshot {
            pid: row.pid,
            application: row.application,
            since: row.since.map(Into::into),
            transaction_age: row.transaction_age.into(),
        }))
    }
}
