//! The feed of outcomes.

use serde_json::Value;

use crate::{Result, Store};

impl Store {
    /// Returns up to `limit` entries whose `number` is greater than `after`, in ascending order.
    pub async fn list_outcomes(&self, after: i64, limit: i64) -> Result<Vec<Value>> {
        // The lock is acquired first, so that the update sees every number already assigned.
        let mut transaction = self.pool.begin_with(crate::BEGIN).await?;
        sqlx::raw_sql(
            "select pg_advisory_xact_lock(hashtext('sluis.news'), 0);
            update sluis.outcome_feed n set last_number = new.last_number
            from (
                select id, sum(cardinality(seqs)) over (order by id)
                    + (select coalesce(max(last_number), 0) from sluis.outcome_feed) as last_number
                from (select id, seqs from sluis.outcome_feed where last_number is null order by id limit 2000) unnumbered
            ) new
            where n.id = new.id",
        )
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        let query = sqlx::query_scalar!(
            r#"select sluis.build_outcome(action_id, seq) || jsonb_build_object('number', number) as "json!: _"
            from (
                select action_id, seq, last_number - cardinality(seqs) + entry_index as number
                from (select * from sluis.outcome_feed where last_number > $1 order by last_number limit $2) n,
                    unnest(action_ids, seqs) with ordinality e (action_id, seq, entry_index)
                where last_number - cardinality(seqs) + entry_index > $1
                order by last_number, entry_index limit $2
            ) entries
            order by number"#,
            after,
            limit,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
