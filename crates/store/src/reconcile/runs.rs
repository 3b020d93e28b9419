//! The `reconciliations` and `findings` tables: which runs are due, and what each found.

use std::time::Duration;

use chrono::DateTime;
use serde::Deserialize;
use sluis_core::{
    limits::hold::Hold,
    named_enum,
    reconcile::{Finding, Reconciliation, Report},
    review::{ItemKind, ReviewItem},
    value::{
        id::ActionId,
        time::{Timestamp, Window, Zone},
    },
};
use sqlx::{PgConnection, PgExecutor};

use super::format::encode_difference_payload;
use crate::{
    Result, Store,
    db::column::Named,
    db::{stored, transaction::Transaction},
    review::items::{ReviewScope, open_review_items, sync_review_items},
    sanitize_text, to_millis, to_raw_ids, unwrap_row, unwrap_rows,
};

named_enum! {
    pub enum Trigger {
        Command,
        Schedule,
        /// A run for the actions that await reconciliation.
        Release,
        Stage,
        /// A run one cycle after a hold ended.
        Resume,
    }
}

named_enum! {
    pub enum RunStatus { Running, Closes, DoesNotClose, Incomplete }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ReconciliationRun {
    pub id: i64,
    pub name: String,
    #[serde(rename = "occasion")]
    pub trigger: Trigger,
    pub since: Timestamp,
    pub until: Timestamp,
    pub time_zone: String,
    pub batch: Option<Vec<ActionId>>,
    #[serde(rename = "released")]
    pub released_ids: Vec<ActionId>,
    pub author: String,
    pub state: RunStatus,
    pub due_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    #[serde(rename = "problem")]
    pub error: Option<String>,
    #[serde(with = "stored")]
    pub report: Option<Report>,
}

impl ReconciliationRun {
    pub fn get_window(&self) -> Window {
        Window { from: self.since, to: self.until }
    }

    /// Formats the run's window in its time zone.
    pub fn format_period(&self) -> String {
        let zone = self.get_zone();
        format!("{} to {}", zone.format_local_time(self.since), zone.format_local_time(self.until))
    }

    pub fn get_zone(&self) -> Zone {
        self.time_zone.parse().unwrap_or_default()
    }
}

fn list_operation_names(rules: &Reconciliation) -> Vec<&str> {
    rules.list_operations().map(|operation| operation.name.as_str()).collect()
}

/// Starts a run on those `ids` that belong to the operations of `rules`, with a window that spans
/// their source times. Returns whether a run was inserted.
async fn start_batch_run(
    connection: &mut PgConnection,
    rules: &Reconciliation,
    (trigger, hold_id): (Trigger, Option<i64>),
    ids: &[ActionId],
) -> Result<bool> {
    let query = sqlx::query!(
        "insert into sluis.reconciliations (name, trigger, since, until, time_zone, batch, hold_id, author)
        select $1, $2, min(at), max(at) + '1s', $3, $4, $5, 'sluis'
        from sluis.list_source_times($4, $6, $7) at
        having count(*) > 0
        on conflict do nothing",
        &rules.name,
        <&str>::from(trigger),
        rules.zone.to_string(),
        &to_raw_ids(ids),
        hold_id,
        list_operation_names(rules) as _,
        rules.source.from.as_ref().map(|source| source.name.as_str()),
    );
    Ok(query.execute(connection).await?.rows_affected() > 0)
}

impl Store {
    /// Returns the new run's ID. Returns `None` for a scheduled run if one is in progress or has
    /// already reached the end of `window`.
    pub async fn start_reconciliation_run(
        &self,
        name: &str,
        trigger: Trigger,
        (window, zone): (Window, &Zone),
        author: &str,
    ) -> Result<Option<i64>> {
        let query = sqlx::query_scalar!(
            r#"insert into sluis.reconciliations (name, trigger, since, until, time_zone, author)
            select $1, $2, $3, $4, $5, $6
            where $2 <> 'schedule' or ((
                select until from sluis.reconciliations where name = $1 and trigger = $2 order by id desc limit 1
            ) >= $4) is not true
            on conflict do nothing returning id as "id!""#,
            name,
            <&str>::from(trigger),
            DateTime::from(window.from),
            DateTime::from(window.to),
            zone.to_string(),
            author,
        );
        Ok(query.fetch_optional(&self.pool).await?)
    }

    pub async fn find_latest_reconciliation_run(
        &self,
        name: &str,
        trigger: Trigger,
    ) -> Result<Option<ReconciliationRun>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(r) as "json!: _"
            from (select *, trigger as occasion, error as problem from sluis.reconciliations) r
            where name = $1 and trigger = $2 order by id desc limit 1"#,
            name,
            <&str>::from(trigger),
        );
        Ok(unwrap_row(query.fetch_optional(&self.pool).await?))
    }

    /// Starts a run on the next actions that await reconciliation and on those that `last_run`
    /// released, once the latter have been sent. Actions that `last_run` skipped are ordered last,
    /// so that they block no others.
    pub async fn start_release_run(
        &self,
        rules: &Reconciliation,
        last_run: Option<&ReconciliationRun>,
    ) -> Result<()> {
        let released = last_run.map_or(&[][..], |run| &run.released_ids);
        let cursor = last_run
            .and_then(|run| run.batch.as_ref()?.iter().rfind(|id| !released.contains(id)).copied());
        let query = sqlx::query_scalar!(
            r#"with waiting as not materialized (
                select action_id from sluis.queue
                where reason = 'awaits_reconciliation' and operation_id in (select id from sluis.operations where name = any($1))
            )
            select action_id as "action_id!" from (
                (select action_id from waiting where action_id > $2 order by 1 limit $3)
                union all
                (select action_id from waiting where action_id <= $2 order by 1 limit $3)
            ) next
            where not exists (
                select from sluis.queue
                where action_id = any($4) and not sluis.needs_review(state) and reason is distinct from 'pending'
            )
            limit $3"#,
            list_operation_names(rules) as _,
            cursor.unwrap_or_default().0,
            i64::from(rules.batch_size),
            &to_raw_ids(released),
        );
        let waiting: Vec<i64> = query.fetch_all(&self.pool).await?;
        if !waiting.is_empty() {
            let batch: Vec<_> =
                released.iter().copied().chain(waiting.into_iter().map(ActionId)).collect();
            start_batch_run(
                &mut *self.pool.acquire().await?,
                rules,
                (Trigger::Release, None),
                &batch,
            )
            .await?;
        }
        Ok(())
    }

    pub async fn list_due_reconciliation_runs(&self, names: &[&str]) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar!(
            r#"select id as "id!" from sluis.reconciliations where state = 'running' and due_at <= now() and name = any($1)
            order by batch is null, id"#,
            names as _,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn find_reconciliation_run(&self, id: i64) -> Result<Option<ReconciliationRun>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(r) as "json!: _"
            from (select *, trigger as occasion, error as problem from sluis.reconciliations) r
            where id = $1"#,
            id,
        );
        Ok(unwrap_row(query.fetch_optional(&self.pool).await?))
    }

    /// Returns up to `limit` runs with an ID below `before`, newest first.
    pub async fn list_reconciliation_runs(
        &self,
        before: Option<i64>,
        limit: i64,
    ) -> Result<Vec<ReconciliationRun>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(r) as "json!: _"
            from (select *, trigger as occasion, error as problem from sluis.reconciliations) r
            where id < $1 and due_at <= now() order by id desc limit $2"#,
            before.unwrap_or(i64::MAX),
            limit,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Returns the latest finished run of each of `names`.
    pub async fn list_last_finished_runs(&self, names: &[&str]) -> Result<Vec<ReconciliationRun>> {
        let query = sqlx::query_scalar!(
            r#"select distinct on (r.name) to_json(r) as "json!: _"
            from unnest($1::text[]) n, unnest('{command,schedule,release,stage,resume}'::text[]) o, lateral (
                select *, trigger as occasion, error as problem from sluis.reconciliations
                where name = n and trigger = o and state <> 'running' order by id desc limit 1
            ) r
            order by r.name, r.ended_at desc"#,
            names as _,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Returns up to `limit` unresolved findings, followed by up to `limit` other findings.
    pub async fn list_first_findings(&self, run_id: i64, limit: i64) -> Result<Vec<Finding>> {
        let mut findings = self.list_findings(run_id, true, "", limit).await?;
        findings.extend(self.list_findings(run_id, false, "", limit).await?);
        Ok(findings)
    }

    /// Returns up to `limit` findings after `after_key`, ordered by key: the unresolved ones if
    /// `is_unresolved` is set, otherwise the others.
    pub async fn list_findings(
        &self,
        run_id: i64,
        is_unresolved: bool,
        after_key: &str,
        limit: i64,
    ) -> Result<Vec<Finding>> {
        query_findings(&self.pool, run_id, is_unresolved, after_key, limit).await
    }

    /// Counts the open differences by reconciliation name and type of finding.
    pub async fn count_open_differences(&self) -> Result<Vec<(String, String, u64)>> {
        let query = sqlx::query!(
            r#"select scope as "name!", payload ->> 'found' as "finding_type!", count(*) as "count!"
            from sluis.review_items where closed_at is null and kind = 'difference' group by 1, 2"#
        );
        let query = query.map(|row| (row.name, row.finding_type, row.count.cast_unsigned()));
        Ok(query.fetch_all(&self.pool).await?)
    }
}

impl Transaction {
    /// Returns the ID and status of the run on the members of the current stage of `hold`, and
    /// starts that run if needed. Returns `None` if `rules` covers none of the members.
    pub async fn ensure_stage_run(
        &mut self,
        rules: &Reconciliation,
        hold: &Hold,
    ) -> Result<Option<(i64, RunStatus)>> {
        for _ in 0..2 {
            let query = sqlx::query!(
                r#"select id, state as "state: Named<RunStatus>" from sluis.reconciliations where hold_id = $1 and name = $2 and batch = $3"#,
                hold.id,
                &rules.name,
                &to_raw_ids(&hold.members),
            );
            if let Some(row) = query.fetch_optional(&mut self.0).await? {
                return Ok(Some((row.id, row.state.0?)));
            }
            if !start_batch_run(&mut self.0, rules, (Trigger::Stage, Some(hold.id)), &hold.members)
                .await?
            {
                break;
            }
        }
        Ok(None)
    }

    /// If a stage of `hold` was reconciled, schedules a run over the whole period since the hold
    /// began, due after `cycle`.
    pub async fn schedule_resume_run(
        &mut self,
        rules: &Reconciliation,
        hold: &Hold,
        cycle: Duration,
    ) -> Result<()> {
        let query = sqlx::query!(
            "insert into sluis.reconciliations (name, trigger, since, until, time_zone, author, due_at)
            select $1, 'resume', least(min(since), $3), now() + $4::bigint * interval '1ms', min(time_zone), 'sluis',
                now() + ($4 + $5::bigint) * interval '1ms'
            from sluis.reconciliations where hold_id = $2 and name = $1 having count(*) > 0",
            &rules.name,
            hold.id,
            DateTime::from(hold.placed_at),
            to_millis(cycle),
            to_millis(rules.overlap),
        );
        query.execute(&mut self.0).await?;
        Ok(())
    }

    /// Stores the result of `run`. If it is complete, opens a review item for `owner` per
    /// unresolved finding, and closes the items in its window that it did not find again.
    pub async fn finish_reconciliation_run(
        &mut self,
        run: &ReconciliationRun,
        owner: &str,
    ) -> Result<()> {
        sqlx::query!(
            "update sluis.reconciliations
            set state = $2, ended_at = clock_timestamp(), error = $3, report = $4::json, released = $5
            where id = $1",
            run.id,
            <&str>::from(run.state),
            run.error.as_ref().map(|problem| sanitize_text(problem, 2000)),
            stored::encode(&run.report) as _,
            &to_raw_ids(&run.released_ids),
        )
        .execute(&mut self.0)
        .await?;
        if run.state == RunStatus::Incomplete {
            return Ok(());
        }
        let mut last_key = String::new();
        while let findings = query_findings(&mut self.0, run.id, true, &last_key, 1000).await?
            && let Some(last) = findings.last()
        {
            last_key.clone_from(&last.key);
            let items: Vec<_> =
                findings.iter().map(|finding| create_review_item(run, owner, finding)).collect();
            open_review_items(&mut self.0, &items).await?;
        }
        // A run on a batch has not compared all keys of its window.
        let names = Vec::from_iter(run.batch.is_none().then(|| run.name.clone()));
        let close_reason = &format!("reconciliation {} no longer finds it", run.id);
        let scope = ReviewScope {
            kind: ItemKind::Difference,
            names: &names,
            window: Some(run.get_window()),
            close_reason,
        };
        sync_review_items(&mut self.0, &scope, &[]).await
    }
}

async fn query_findings(
    executor: impl PgExecutor<'_>,
    run_id: i64,
    is_unresolved: bool,
    after_key: &str,
    limit: i64,
) -> Result<Vec<Finding>> {
    let query = sqlx::query_scalar!(
        r#"select finding as "json!: _" from sluis.findings where run_id = $1 and (status = 'unresolved') = $2 and key > $3 order by key limit $4"#,
        run_id,
        is_unresolved,
        after_key,
        limit,
    );
    Ok(stored::unwrap_rows(query.fetch_all(executor).await?))
}

fn create_review_item(run: &ReconciliationRun, owner: &str, finding: &Finding) -> ReviewItem {
    ReviewItem {
        kind: ItemKind::Difference,
        scope: run.name.clone(),
        dedup_key: hex::encode(finding.compute_fingerprint(&run.name)),
        subject_id: None,
        business_key: Some(finding.key.clone()),
        owner: owner.into(),
        cause: finding.cause.to_string(),
        note: finding.note.clone(),
        link: None,
        event_at: finding.time,
        payload: Some(encode_difference_payload(finding, run.id)),
    }
}
