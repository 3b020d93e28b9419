//! The staging table of one reconciliation run. Both sides are stored in a temporary table, so that
//! memory use stays constant.

use std::time::Duration;

use chrono::DateTime;
use serde_json::Value;
use sluis_core::{
    reconcile::{Entry, Finding, FindingStatus, KeyComparison, KeyContext, Reconciliation},
    value::{
        id::ActionId,
        time::{Timestamp, Window},
    },
};

use super::runs::ReconciliationRun;
use crate::{
    Result, collect_column, db::locked_session::LockedSession, db::stored, sanitize_text, to_json,
    to_millis, to_raw_ids, unwrap_rows,
};

const KEY_BATCH_SIZE: i64 = 2000;

pub struct StagingTable<'a> {
    pub session: &'a mut LockedSession,
    rules: &'a Reconciliation,
    run: &'a ReconciliationRun,
}

impl LockedSession {
    /// Creates the temporary table, and deletes the findings of any earlier attempt of `run`.
    pub async fn create_staging_table<'a>(
        &'a mut self,
        rules: &'a Reconciliation,
        run: &'a ReconciliationRun,
    ) -> Result<StagingTable<'a>> {
        sqlx::raw_sql(
            "create temporary table entries (
                is_source boolean, id text collate \"C\", window_index integer, key text collate \"C\", in_window boolean,
                customer text, time timestamptz, entry json, primary key (is_source, id)
            );
            set enable_seqscan = off; set enable_bitmapscan = off; set enable_hashagg = off",
        )
        .execute(&mut self.0)
        .await?;
        self.delete_findings(run).await?;
        Ok(StagingTable { session: self, rules, run })
    }

    pub(crate) async fn delete_findings(&mut self, run: &ReconciliationRun) -> Result<()> {
        let query = sqlx::query!("delete from sluis.findings where run_id = $1", run.id);
        query.execute(&mut self.0).await?;
        Ok(())
    }

    /// Stores `findings`, after marking those that a reviewer has accepted.
    pub async fn insert_findings(
        &mut self,
        run: &ReconciliationRun,
        findings: &mut [&mut Finding],
    ) -> Result<()> {
        let fingerprints =
            collect_column(findings, |finding| finding.compute_fingerprint(&run.name));
        let query = sqlx::query_scalar!(
            "select (select closed_by || ': ' || close_reason from sluis.review_items where action_id is null and dedup_key = f)
            from unnest($1::bytea[]) f",
            &fingerprints,
        );
        let accepted: Vec<Option<String>> = query.fetch_all(&mut self.0).await?;
        for (finding, accepted) in
            findings.iter_mut().zip(accepted).filter(|(_, acceptance)| acceptance.is_some())
        {
            finding.status = FindingStatus::Accepted;
            finding.acceptance = accepted;
        }
        sqlx::query!(
            "insert into sluis.findings select $1, * from unnest($2::text[], $3::text[], $4::bytea[], $5::text[]::jsonb[])",
            run.id,
            collect_column(findings, |finding| &finding.key) as _,
            collect_column(findings, |finding| <&str>::from(finding.status)) as _,
            fingerprints as _,
            collect_column(findings, |finding| stored::encode(&**finding)) as _,
        )
            .execute(&mut self.0)
            .await?;
        Ok(())
    }
}

impl StagingTable<'_> {
    /// Stores `items` by ID, each with an entry if it is to be compared. Returns the number of IDs
    /// that are new to `window_index`.
    pub async fn insert_entries(
        &mut self,
        is_source: bool,
        window_index: i32,
        items: &[(String, Option<Entry>)],
    ) -> Result<u64> {
        let query = sqlx::query(
            "insert into entries as e
            select $1, id, $2,
                case when entry is not null then coalesce(key, (
                    select business_key from sluis.transitions t join sluis.actions a on a.id = t.action_id
                    where t.target_id = i.id and t.state = 'verified'
                        and a.operation_id = (select id from sluis.operations where name = $3) limit 1
                ), (
                    select business_key from sluis.queue q join sluis.actions a on a.id = q.action_id
                    where q.target_id = i.id limit 1
                ), id) end,
                in_window, customer, time, entry::json
            from unnest($4::text[], $5::text[], $6::boolean[], $7::text[], $8::timestamptz[], $9::text[])
                i (id, key, in_window, customer, time, entry)
            on conflict (is_source, id) do update set window_index = $2 where e.window_index <> $2",
        );
        let entries = collect_column(items, |(_, entry)| entry.as_ref());
        let sanitize = |text: &Option<String>| text.as_ref().map(|text| sanitize_text(text, 400));
        let query = (query.bind(is_source).bind(window_index).bind(&self.rules.operation.name))
            .bind(collect_column(items, |(id, _)| id))
            .bind(collect_column(&entries, |entry| sanitize(&(*entry)?.key)))
            .bind(collect_column(&entries, |entry| entry.map(|entry| entry.in_window)))
            .bind(collect_column(&entries, |entry| sanitize(&(*entry)?.customer)))
            .bind(collect_column(&entries, |entry| (*entry)?.time.map(DateTime::from)))
            .bind(collect_column(&entries, |entry| {
                entry.map(|entry| to_json(entry).replace("\\u0000", "\\ufffd"))
            }));
        Ok(query.execute(&mut self.session.0).await?.rows_affected())
    }

    /// Returns the source times of the actions in the run's batch, in ascending order.
    pub async fn list_batch_source_times(&mut self) -> Result<Vec<Timestamp>> {
        let query = sqlx::query_scalar!(
            r#"select at as "at!" from sluis.list_source_times($1, $2, $3) at order by at"#,
            self.run.batch.as_deref().map(to_raw_ids) as _,
            std::slice::from_ref(&self.rules.operation.name),
            self.rules.source.from.as_ref().map(|source| source.name.as_str()),
        );
        Ok(query.fetch_all(&mut self.session.0).await?.into_iter().map(Into::into).collect())
    }

    /// Reads the ledger as the source side: returns the next page of latest revisions with an ID
    /// above `after` that were created within `window`.
    pub async fn list_source_actions(
        &mut self,
        window: Window,
        after: ActionId,
    ) -> Result<Vec<(ActionId, Timestamp, Value)>> {
        if after.0 == 0 {
            let query = sqlx::query(
                "create temporary table window_actions as select id from sluis.actions 
                where created_at >= $1 and created_at < $2 and erased_at is null",
            );
            sqlx::raw_sql("reset enable_bitmapscan").execute(&mut self.session.0).await?;
            query
                .bind(DateTime::from(window.from))
                .bind(DateTime::from(window.to))
                .execute(&mut self.session.0)
                .await?;
            sqlx::raw_sql("create index on window_actions (id); set enable_bitmapscan = off")
                .execute(&mut self.session.0)
                .await?;
        }
        let query = sqlx::query_scalar(
            "select json_build_array(a.id, a.created_at, json_build_object(
                'business_key', a.business_key, 'payload', a.payload, 'state', l.state))
            from window_actions join sluis.actions a using (id), lateral (select state from sluis.ledger where id = a.id offset 0) l
            where window_actions.id > $1 and a.operation_id = (select id from sluis.operations where name = $2) and not exists (
                select from sluis.actions later
                where later.business_key = a.business_key and later.operation_id = a.operation_id and later.id > a.id
            )
            order by window_actions.id limit $3",
        );
        let query = query.bind(after.0).bind(&self.rules.operation.name).bind(KEY_BATCH_SIZE / 2);
        Ok(unwrap_rows(query.fetch_all(&mut self.session.0).await?))
    }

    /// Returns the next page of keys above `after` that have an entry in the window. If the run has
    /// a batch, returns only keys of that batch.
    pub async fn list_key_comparisons(
        &mut self,
        after: Option<&str>,
    ) -> Result<Vec<KeyComparison>> {
        if after.is_none() {
            sqlx::raw_sql("create index on entries (key); analyze entries")
                .execute(&mut self.session.0)
                .await?;
        }
        let query = sqlx::query_scalar(
            "select json_build_object('key', key, 'sources', coalesce(sources, '[]'), 'targets', coalesce(targets, '[]'), 'booking', (
                select json_build_object(
                    'id', a.id, 'state', coalesce(q.state, t.state), 'reason', t.reason, 'is_open', q.state is not null,
                    'in_doubt', q.in_doubt is true, 'target_id', t.target_id, 'source_version', a.source_version,
                    'updated_at', coalesce(t.at, a.created_at),
                    'reads', coalesce(q.checkpoint -> 'reads', '{}'),
                    'predecessor_ids', coalesce(q.checkpoint -> 'given', '{}'),
                    'payload', a.payload::text, 'is_erased', a.erased_at is not null,
                    'reversed_ids', case when a.revision = 1 then '{}' else array(
                        select target_id from sluis.actions e join sluis.transitions on action_id = e.id
                        where e.business_key = a.business_key and e.operation_id = a.operation_id and e.id < a.id and target_id is not null
                    ) end)
                from (
                    select * from sluis.actions
                    where business_key = k.key and operation_id = (select id from sluis.operations where name = $1)
                    order by ordinal desc, revision desc limit 1
                ) a
                left join lateral (select * from sluis.queue where action_id = a.id offset 0) q on true
                left join lateral (select * from sluis.transitions where action_id = a.id order by seq desc limit 1) t on true
            ))
            from (
                select key, json_agg(entry) filter (where is_source) as sources, json_agg(entry) filter (where not is_source) as targets
                from entries
                where key > $2 and ($3::bigint[] is null or key in (select business_key from sluis.actions where id = any($3)))
                group by key having bool_or(in_window) order by key limit $4
            ) k",
        );
        let query = query.bind(&self.rules.operation.name).bind(after.unwrap_or_default());
        let query = query.bind(self.run.batch.as_deref().map(to_raw_ids)).bind(KEY_BATCH_SIZE);
        Ok(unwrap_rows(query.fetch_all(&mut self.session.0).await?))
    }

    /// Returns one context per comparison. `started_at` is when the fetch of both sides started.
    pub async fn load_contexts(
        &mut self,
        comparisons: &[&KeyComparison],
        started_at: Timestamp,
    ) -> Result<Vec<KeyContext>> {
        let query = sqlx::query_scalar(
            "select json_build_object(
                'record_state', r.state, 'record_time', r.source_time,
                'is_busy', exists (
                    select from sluis.actions a where a.business_key = k.key and (
                        exists (select from sluis.queue where action_id = a.id offset 0)
                        or exists (select from sluis.transitions where action_id = a.id and at >= $3 offset 0))
                ),
                'was_in_doubt', exists (
                    select from sluis.actions a join sluis.transitions t on t.action_id = a.id
                    where a.business_key = k.key and a.operation_id = (select id from sluis.operations where name = $2)
                        and t.reason in ('outcome_unknown', 'proven_absent', 'key_still_valid', 'restored')
                ),
                'credits', array(
                    select json_build_object('is_open', state <> 'verified', 'payload', (select payload::text from sluis.actions where id = l.id))
                    from sluis.ledger l
                    where $4::text is not null and operation = $4 and state not in ('cancelled', 'rejected')
                        and business_key >= k.key and business_key < k.key || ';'
                        and (business_key = k.key or starts_with(business_key, k.key || ':'))
                ),
                'other_makers', array(
                    select a.business_key from entries e,
                    lateral (select action_id from sluis.transitions where target_id = e.id and state = 'verified' offset 0) t,
                    lateral (select * from sluis.actions where id = t.action_id offset 0) a
                    where e.key = k.key and not e.is_source and a.business_key <> k.key
                        and a.operation_id = (select id from sluis.operations where name = $2)
                )
            )
            from (select key collate \"C\" as key, n from unnest($1::text[]) with ordinality k (key, n)) k
            left join lateral (
                select * from sluis.records where business_key = k.key and source = $5 order by id desc limit 1
            ) r on true
            order by n",
        );
        let query = query
            .bind(collect_column(comparisons, |comparison| &comparison.key))
            .bind(&self.rules.operation.name)
            .bind(DateTime::from(started_at));
        let query = query
            .bind(self.rules.credited_by.as_ref().map(|operation| &operation.name))
            .bind(self.rules.source.from.as_ref().map(|source| &source.name));
        Ok(unwrap_rows(query.fetch_all(&mut self.session.0).await?))
    }

    /// Returns each key whose customer made another purchase at most `max_gap` earlier, with the
    /// key of that purchase.
    pub async fn list_repeat_purchases(
        &mut self,
        max_gap: Duration,
    ) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as(
            "select key, earlier from (
                select key, in_window, lag(key) over customer as earlier, time - lag(time) over customer as gap
                from entries where is_source and customer is not null and not (entry ->> 'cancelled')::boolean
                window customer as (partition by customer order by time, key)
            ) e
            where in_window and gap <= $1 * interval '1ms'",
        );
        Ok(query.bind(to_millis(max_gap)).fetch_all(&mut self.session.0).await?)
    }
}
