//! The `runs` table: sweeps and backfills, and their pages.

use std::time::Duration;

use chrono::DateTime;
use serde::Deserialize;
use sluis_core::{
    named_enum,
    sources::ListedPage,
    value::time::{Timestamp, Window},
};
use sqlx::{Postgres, Transaction, types::Json};

use super::{
    format::RunPosition,
    records::{self, NewRecord},
};
use crate::{
    Result, Store, collect_column, db::locked_session::LockedSession, sanitize_text, to_json,
    to_millis, unwrap_rows,
};

named_enum! { pub enum RunKind { Sweep, Backfill, Bulk } }
named_enum! { pub enum RunState { Running, Paused, Complete, Incomplete, Cancelled } }

#[derive(Clone, Debug, Deserialize)]
pub struct SourceRun {
    pub id: i64,
    pub source: String,
    pub kind: RunKind,
    pub since: Timestamp,
    pub until: Timestamp,
    pub author: String,
    pub state: RunState,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(rename = "in_hand")]
    pub is_claimed: bool,
    #[serde(rename = "failures")]
    pub failure_count: u32,
    #[serde(rename = "pages")]
    pub page_count: u32,
    #[serde(rename = "records")]
    pub record_count: u64,
    pub position: RunPosition,
    #[serde(rename = "problem")]
    pub error: Option<String>,
    /// The number of the run's records that are not mapped yet.
    #[serde(default)]
    #[serde(rename = "waiting")]
    pub pending_count: u64,
    #[serde(default)]
    #[serde(rename = "stuck")]
    pub failed_count: u64,
}

/// A transaction that stores one step of a run atomically.
pub struct PageTransaction<'a> {
    pub(crate) transaction: Transaction<'a, Postgres>,
    pub(crate) run_id: i64,
}

impl SourceRun {
    pub fn get_window(&self) -> Window {
        Window { from: self.since, to: self.until }
    }
}

impl Store {
    pub async fn start_run(
        &self,
        source: &str,
        kind: RunKind,
        window: Window,
        author: &str,
    ) -> Result<i64> {
        let query = sqlx::query_scalar!(
            r#"insert into sluis.runs (source, kind, since, until, author) values ($1, $2, $3, $4, $5) returning id as "id!""#,
            source,
            <&str>::from(kind),
            DateTime::from(window.from),
            DateTime::from(window.to),
            author,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }

    /// Starts the sweeps that are due. Each element of `sweeps` is a source, its sweep interval and
    /// its overlap. A sweep's window starts at the end of the last complete sweep minus the overlap
    /// or, if there is none, where the first sweep's window started.
    pub async fn start_sweeps(&self, sweeps: &[(&str, Duration, Duration)]) -> Result<()> {
        sqlx::query!(
            "insert into sluis.runs (source, kind, since, until, author)
            select name, 'sweep',
                case when last.state <> 'complete' then last.since
                    else coalesce(last.until, now()) - overlap * interval '1ms' end,
                now(), 'sluis'
            from unnest($1::text[], $2::bigint[], $3::bigint[]) s (name, interval_ms, overlap)
            left join lateral (
                select * from sluis.runs where source = name and kind = 'sweep' order by id desc limit 1
            ) last on true
            where last.id is null
                or (last.state <> 'running' and last.updated_at + interval_ms * interval '1ms' <= now())
            on conflict do nothing",
            collect_column(sweeps, |(source, ..)| *source) as _,
            collect_column(sweeps, |(_, interval, _)| to_millis(*interval)) as _,
            collect_column(sweeps, |(.., overlap)| to_millis(*overlap)) as _,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn list_due_runs(&self, sources: &[&str]) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar!(
            r#"select id as "id!" from sluis.runs where state = 'running' and due_at <= now() and source = any($1)
            order by kind <> 'sweep', updated_at"#,
            sources as _,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns the run `id` or, with `None`, the latest 50 backfills.
    pub async fn list_runs(&self, id: Option<i64>) -> Result<Vec<SourceRun>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(r) as "json!: _" from (
                select *, is_claimed as in_hand, error as problem from (
                    (select * from sluis.runs where id = $1)
                    union all
                    (select * from sluis.runs where $1 is null and kind <> 'sweep' order by id desc limit 50)
                ) r,
                lateral (
                    select count(*) filter (where state <> 'stuck') as waiting,
                        count(*) filter (where state = 'stuck') as stuck
                    from sluis.records where run_id = r.id and state in ('new', 'unread', 'stuck')
                ) counts
            ) r order by id"#,
            id,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Returns `false` if the run cannot transition to `state`. Cancelling a run dismisses its
    /// unmapped records.
    pub async fn set_run_state(&self, id: i64, state: RunState, author: &str) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"with updated as (
                update sluis.runs set state = $2, failures = 0, due_at = '-infinity', updated_at = clock_timestamp(),
                    error = case when $2 <> 'running' then $2 || ' by ' || $3 end
                where id = $1 and kind <> 'sweep' and state not in ($2, 'cancelled') and (
                    state <> 'complete' or ($2 = 'cancelled' and exists (
                        select from sluis.records where run_id = $1 and state in ('new', 'unread')
                    ))
                )
                returning id
            ),
            dismissed_records as (
                update sluis.records set state = 'dismissed', note = 'its backfill was cancelled'
                where $2 = 'cancelled' and run_id = (select id from updated) and state in ('new', 'unread')
            ),
            keys as (delete from sluis.listed_keys where $2 = 'cancelled' and run_id = (select id from updated)),
            lines as (delete from sluis.bulk_lines where $2 = 'cancelled' and run_id = (select id from updated))
            select exists (select from updated) as "exists!""#,
            id,
            <&str>::from(state),
            author,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }
}

impl LockedSession {
    /// Claims the run if it is still due, and returns its row as it was before the claim.
    pub async fn claim_run(&mut self, id: i64) -> Result<Option<SourceRun>> {
        let query = sqlx::query_scalar!(
            r#"update sluis.runs r set is_claimed = true from (select *, is_claimed as in_hand, error as problem from sluis.runs) old
            where r.id = $1 and old.id = $1 and r.state = 'running' and r.due_at <= now()
            returning to_json(old) as "json!: _""#,
            id,
        );
        let run: Option<Json<SourceRun>> = query.fetch_optional(&mut self.0).await?;
        Ok(run.map(|run| run.0))
    }

    /// Begins a page transaction. Returns `None` if the run has been paused or cancelled.
    pub async fn begin_page(&mut self, run_id: i64) -> Result<Option<PageTransaction<'_>>> {
        let mut transaction = self.begin().await?;
        let query = sqlx::query!(
            "select from sluis.runs where id = $1 and state = 'running' for update",
            run_id,
        );
        let row = query.fetch_optional(&mut *transaction).await?;
        Ok(row.map(|_| PageTransaction { transaction, run_id }))
    }

    /// Releases the run and sets its `state`. A run that is still running becomes due again after
    /// `delay`.
    pub async fn release_run(
        &mut self,
        run: &SourceRun,
        state: RunState,
        delay: Duration,
    ) -> Result<()> {
        sqlx::query!(
            "with released as (
                update sluis.runs set
                    state = $2, is_claimed = false, due_at = now() + $3::bigint * interval '1ms', failures = $4, error = $5,
                    position = $6::json, updated_at = clock_timestamp()
                where id = $1 and state = 'running'
                returning id, state = 'complete' or (kind = 'sweep' and state = 'incomplete') as is_finished
            ),
            keys as (delete from sluis.listed_keys where run_id = (select id from released where is_finished))
            delete from sluis.bulk_lines where run_id = (select id from released where is_finished)",
            run.id,
            <&str>::from(state),
            to_millis(delay),
            run.failure_count.cast_signed(),
            run.error.as_ref().map(|error| sanitize_text(error, 2000)),
            to_json(&run.position) as _,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }
}

impl PageTransaction<'_> {
    /// Stores a page's items and the `cursor` that requested it. Returns the number of its keys
    /// that are new to `window_index`.
    pub async fn insert_page(
        &mut self,
        new_record: &NewRecord<'_>,
        (cursor, window_index): (Option<&str>, i32),
        page: &ListedPage<'_>,
    ) -> Result<u64> {
        let inserted_count = records::insert_records(
            &mut self.transaction,
            new_record,
            &collect_column(&page.items, |item| item.item.to_string()),
        )
        .await?;
        let query = sqlx::query_scalar!(
            r#"with run as (
                update sluis.runs set pages = pages + 1, records = records + $7::bigint where id = $1 returning pages
            ),
            page as (
                insert into sluis.pages (run_id, number, cursor, first_key, last_key, response_hash, count)
                select $1, pages, $3, ($2::text[])[1], ($2::text[])[cardinality($2)], $4, $5 from run
            ),
            counted as (
                insert into sluis.listed_keys as l select $1, key, $6 from unnest($2) key
                on conflict (run_id, key) do update set window_index = $6 where l.window_index <> $6
                returning 1
            )
            select count(*) as "count!" from counted"#,
            self.run_id,
            collect_column(&page.items, |item| &item.key) as _,
            cursor,
            page.hash.as_deref().unwrap_or_default(),
            page.item_count as i32,
            window_index,
            inserted_count.cast_signed(),
        );
        let new_key_count: i64 = query.fetch_one(&mut *self.transaction).await?;
        Ok(new_key_count.cast_unsigned())
    }

    pub async fn commit(mut self, position: &RunPosition) -> Result<()> {
        sqlx::query!(
            "update sluis.runs set position = $2::json, failures = 0, error = null, updated_at = clock_timestamp()
            where id = $1",
            self.run_id,
            to_json(position) as _,
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(self.transaction.commit().await?)
    }
}
