//! The `ledger_state` table, which detects that the ledger was restored or moved to another database.

use chrono::{DateTime, Utc};
use sluis_core::value::time::Timestamp;

use super::transaction::Transaction;
use crate::{Result, Store};

impl Store {
    pub async fn has_moved(&self) -> Result<bool> {
        Ok(sqlx::query_scalar!(
            r#"select database_identity <> sluis.get_database_identity() as "has_moved!" from sluis.ledger_state"#,
        )
        .fetch_one(&self.pool)
        .await?)
    }

    pub async fn get_recovery_start(&self) -> Result<Option<Timestamp>> {
        let query = sqlx::query_scalar!("select recovering_since from sluis.ledger_state");
        let since: Option<DateTime<Utc>> = query.fetch_one(&self.pool).await?;
        Ok(since.map(Into::into))
    }
}

impl Transaction {
    /// Records a decision about a moved ledger. If `recovering` is `Some(true)`, adopts the current
    /// database and begins a recovery; if `None`, only adopts it; if `Some(false)`, ends the
    /// recovery.
    pub async fn record_adoption(
        &mut self,
        recovering: Option<bool>,
        author: &str,
        reason: &str,
    ) -> Result<()> {
        let query = sqlx::query!(
            "with updated as (
                update sluis.ledger_state set
                    database_identity = case when $1 is not false then sluis.get_database_identity() else database_identity end,
                    recovering_since = case when $1 then now() when $1 is null then recovering_since end,
                    recovered_at = case when not $1 then now() else recovered_at end
            )
            insert into sluis.decisions (author, way, why, item, remark)
            values ($2, case when $1 is false then 'close_recovery' else 'adopt' end, $3, 'ledger',
                case when $1 is null then 'nothing was lost' end)",
            recovering,
            author,
            reason,
        );
        query.execute(&mut self.0).await?;
        Ok(())
    }
}
