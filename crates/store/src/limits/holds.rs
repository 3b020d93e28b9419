//! The `holds` and `hold_events` tables.

use chrono::DateTime;
use sluis_core::{
    limits::hold::{Hold, HoldScope, NewHold, StageReport},
    value::{pool::Pool, time::Timestamp},
};
use sqlx::{PgExecutor, types::Json};

use crate::{
    Result, Store,
    db::{
        column::Named,
        stored::{self, Stored},
        transaction::Transaction,
    },
    queue::operations::OperationId,
    to_raw_ids,
};

async fn select_active_holds(executor: impl PgExecutor<'_>) -> Result<Vec<Hold>> {
    let query = sqlx::query_scalar!(
        r#"select to_json(h) as "json!: _" from (
            select id, scope, cause, hold_reason as evidence, author, placed_at, until, stage, members, lifted_at,
                array(
                    select unnest(o.former_names || o.name) from sluis.operations o
                    where o.former_names <> '{}' and (scope ->> 'operation' = any(o.former_names || o.name)
                        or scope ->> 'endpoint' = split_part(o.name, ':', 1))
                ) as operation_aliases
            from sluis.holds where lifted_at is null
        ) h order by id"#,
    );
    Ok(stored::unwrap_rows(query.fetch_all(executor).await?))
}

impl Store {
    pub async fn list_active_holds(&self) -> Result<Vec<Hold>> {
        select_active_holds(&self.pool).await
    }

    /// Runs [`Transaction::place_hold`] in a separate transaction.
    pub async fn place_hold(&self, hold: &NewHold, author: &str) -> Result<bool> {
        let mut transaction = self
            .open_connection()
            .await?
            .begin_transaction(std::time::Duration::from_secs(10))
            .await?;
        let is_placed = transaction.place_hold(hold, author).await?;
        transaction.commit().await.map(|_| is_placed)
    }

    /// Returns once every round that began before now has ended.
    pub async fn wait_for_open_rounds(&self) -> Result<()> {
        sqlx::query!("select pg_advisory_xact_lock(hashtext('sluis.round'), 0)")
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

impl Transaction {
    pub async fn list_active_holds(&mut self) -> Result<Vec<Hold>> {
        select_active_holds(&mut self.0).await
    }

    /// Like [`Self::list_active_holds`], but locks the rows, so that replicas agree on the member
    /// count of a stage.
    pub async fn lock_holds(&mut self) -> Result<Vec<Hold>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(h) as "json!: _" from (
                select id, scope, cause, hold_reason as evidence, author, placed_at, until, stage, members, lifted_at,
                    array(
                        select unnest(o.former_names || o.name) from sluis.operations o
                        where o.former_names <> '{}' and (scope ->> 'operation' = any(o.former_names || o.name)
                            or scope ->> 'endpoint' = split_part(o.name, ':', 1))
                    ) as operation_aliases
                from sluis.holds where lifted_at is null order by id for no key update
            ) h order by id"#,
        );
        Ok(stored::unwrap_rows(query.fetch_all(&mut self.0).await?))
    }

    /// Locks `hold` and returns `true` if its row is unlocked and unchanged since it was read.
    pub async fn lock_unchanged_hold(&mut self, hold: &Hold) -> Result<bool> {
        let query = sqlx::query!(
            "select from sluis.holds
            where id = $1 and stage = $2 and members = $3 and lifted_at is null
            for no key update skip locked",
            hold.id,
            hold.stage as i32,
            &to_raw_ids(&hold.members),
        );
        Ok(query.fetch_optional(&mut self.0).await?.is_some())
    }

    /// Returns `false` if the same hold is already active. A hold that was resuming is reset to
    /// stage 0.
    pub async fn place_hold(&mut self, hold: &NewHold, author: &str) -> Result<bool> {
        let query = sqlx::query!(
            "with placed as (
                insert into sluis.holds as h (scope, cause, hold_reason, author, until)
                values ($1, $2, $3, $4, $5)
                on conflict (scope, cause) where lifted_at is null do update
                set stage = 0, members = '{}', hold_reason = $3, author = $4, until = $5
                where h.stage > 0
                returning id
            )
            insert into sluis.hold_events (hold_id, author, kind, event)
            select id, $4, 'placed', 'held: ' || $3 from placed",
            Json(Stored(&hold.scope)) as _,
            <&str>::from(hold.cause),
            &hold.hold_reason,
            author,
            hold.resume_at.map(DateTime::from),
        );
        Ok(query.execute(&mut self.0).await?.rows_affected() > 0)
    }

    /// Begins resume stage `stage`, or ends the hold if `stage` is `None`.
    pub async fn set_hold_stage(
        &mut self,
        id: i64,
        stage: Option<usize>,
        author: &str,
        event: &str,
    ) -> Result<()> {
        sqlx::query!(
            "with updated as (
                update sluis.holds set
                    stage = coalesce($2, stage), members = '{}', until = null,
                    lifted_at = case when $2 is null then clock_timestamp() end
                where id = $1
            )
            insert into sluis.hold_events (hold_id, author, kind, event)
            values ($1, $3, case when $2 is null then 'lifted' else 'stage_started' end, $4)",
            id,
            stage.map(|stage| stage as i32),
            author,
            event,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }

    /// Returns whether the endpoint in `scope` has a ready action that was created after `since`.
    pub async fn has_ready_actions_since(
        &mut self,
        scope: &HoldScope,
        since: Timestamp,
    ) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"select exists (
                select from sluis.operations o join sluis.queue q on q.operation_id = o.id
                where split_part(o.name, ':', 1) = $1::jsonb ->> 'endpoint' and q.wake_at is null
                    and (select created_at from sluis.actions where id = q.action_id) > $2
            ) as "exists!""#,
            Json(Stored(scope)) as _,
            DateTime::from(since),
        );
        Ok(query.fetch_one(&mut self.0).await?)
    }

    /// Returns the operations and pools with writes that may soon be ready: a preceding read is in
    /// flight, or they await a reconciliation.
    pub async fn list_imminent_writes(
        &mut self,
        max_lease_expiry: Timestamp,
    ) -> Result<Vec<(OperationId, Pool)>> {
        let query = sqlx::query!(
            r#"select operation_id as "operation_id!", pool as "pool!: Named<Pool>" from (
                select operation_id, pool from sluis.queue where wake_at <= $1 and leased_by is not null and work_kind = 'write'
                union
                select q.* from sluis.operations o, lateral (
                    select operation_id, pool from sluis.queue where reason = 'awaits_reconciliation' and operation_id = o.id limit 1
                ) q
            ) partitions"#,
            DateTime::from(max_lease_expiry),
        );
        let rows = query.fetch_all(&mut self.0).await?;
        rows.into_iter().map(|row| Ok((OperationId(row.operation_id), row.pool.0?))).collect()
    }

    pub async fn save_stage_members(&mut self, hold: &Hold) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.holds set members = $2 where id = $1",
            hold.id,
            &to_raw_ids(&hold.members),
        );
        query.execute(&mut self.0).await?;
        Ok(())
    }

    pub async fn get_stage_report(&mut self, hold: &Hold) -> Result<StageReport> {
        let query = sqlx::query!(
            r#"select
                count(*) filter (where state = 'write_unconfirmed' and reason is distinct from 'pending') as "unverified_count!",
                count(*) filter (where in_doubt and state in ('retry_wait', 'queued', 'processing')) as "resending_count!",
                count(*) filter (where state = 'needs_review' and may_exist) as "needs_review_count!"
            from sluis.queue where action_id = any($1)"#,
            &to_raw_ids(&hold.members),
        );
        let row = query.fetch_one(&mut self.0).await?;
        Ok(StageReport {
            unverified_count: row.unverified_count.cast_unsigned(),
            resending_count: row.resending_count.cast_unsigned(),
            needs_review_count: row.needs_review_count.cast_unsigned(),
        })
    }
}
