//! The `records` table: the deliveries from sources, and their mapping results.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;
use sluis_core::{
    machine::SourceRefresh,
    named_enum,
    review::{ItemKind, ReviewItem},
    sources::BodyKind,
    value::{pool::Pool, time::Timestamp},
};
use sqlx::PgConnection;

use super::runs::RunKind;
use crate::{
    Result, Store, collect_column,
    db::column::Named,
    db::transaction::Transaction,
    intake::Intake,
    review::items::{ReviewScope, sync_review_items},
    sanitize_text,
};

named_enum! {
    #[derive(Default)]
    pub enum RecordState {
        New,
        /// The record's item must be fetched before it can be mapped.
        Unread,
        #[default]
        Mapped,
        /// Mapping failed, and the record awaits review by its owner.
        Stuck,
        Dismissed,
    }
}

/// The metadata shared by records that are inserted together.
pub struct NewRecord<'a> {
    pub source: &'a str,
    pub via: &'a str,
    pub event_id: Option<&'a str>,
    pub run_id: Option<i64>,
    pub pool: Pool,
    pub body_kind: BodyKind,
    /// A record with the same body and salt as a stored one is a duplicate, and is skipped.
    pub salt: &'a str,
}

#[derive(Debug)]
pub struct StoredRecord {
    pub id: i64,
    pub source: String,
    pub via: String,
    pub event_id: Option<String>,
    pub business_key: Option<String>,
    pub pool: Pool,
    pub body_kind: BodyKind,
    pub body: Vec<u8>,
    pub failure_count: u32,
    /// When it was locked or leased, by the database's clock.
    pub claimed_at: Timestamp,
}

impl StoredRecord {
    /// Whether a backfill listed it. The `via` of such a record starts with the kind of its run.
    pub fn is_from_backfill(&self) -> bool {
        let kind = self.via.split(' ').next().and_then(|kind| kind.parse().ok());
        matches!(kind, Some(RunKind::Backfill | RunKind::Bulk))
    }
}

/// The result of mapping or fetching a record.
#[derive(Debug, Default)]
pub struct MappingResult {
    pub id: i64,
    pub state: RecordState,
    pub business_key: Option<String>,
    pub source_version: Option<String>,
    pub source_time: Option<Timestamp>,
    pub owner: Option<String>,
    pub note: Option<String>,
    pub failure_count: u32,
    pub retry_delay: Duration,
}

#[derive(Debug, Deserialize)]
pub struct RecordRow {
    pub id: i64,
    pub source: String,
    pub received_at: Timestamp,
    pub via: String,
    pub event_id: Option<String>,
    pub state: RecordState,
    pub source_version: Option<String>,
    pub owner: Option<String>,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    #[serde(rename = "waiting")]
    pub pending_count: u64,
    #[serde(rename = "stuck")]
    pub failed_count: u64,
    #[serde(rename = "stuck_since")]
    pub failed_since: Option<Timestamp>,
    #[serde(rename = "last_webhook")]
    pub last_webhook_at: Option<Timestamp>,
    /// The end of the latest sweep that was complete.
    pub swept_until: Option<Timestamp>,
    /// The error that kept the latest sweep from completing.
    #[serde(rename = "sweep_problem")]
    pub sweep_error: Option<String>,
}

/// Inserts one record per body, and returns the number that were not duplicates.
pub(crate) async fn insert_records(
    connection: &mut PgConnection,
    new_record: &NewRecord<'_>,
    bodies: &[impl AsRef<[u8]>],
) -> Result<u64> {
    let query = sqlx::query!(
        "insert into sluis.records (source, via, event_id, run_id, pool, body_kind, fingerprint, body)
        select $1, $2, $3, $4, $5::sluis.pool, $6, sha256(sha256($7) || body), body
        from unnest($8::bytea[]) body
        on conflict do nothing",
        new_record.source,
        new_record.via,
        new_record.event_id.map(|id| sanitize_text(id, 400)),
        new_record.run_id,
        <&str>::from(new_record.pool) as _,
        <&str>::from(new_record.body_kind),
        new_record.salt.as_bytes(),
        collect_column(bodies, AsRef::as_ref) as _,
    );
    Ok(query.execute(connection).await?.rows_affected())
}

impl Transaction {
    pub(crate) async fn insert_refresh_record(
        &mut self,
        SourceRefresh { source, reference, version }: &SourceRefresh,
    ) -> Result<()> {
        let new_record = NewRecord {
            source,
            via: "a check",
            event_id: None,
            run_id: None,
            pool: Pool::Live,
            body_kind: BodyKind::Reference,
            salt: version,
        };
        insert_records(&mut self.0, &new_record, &[Value::to_string(reference)]).await.map(drop)
    }
}

impl Intake {
    /// Returns `false` if the record is a duplicate.
    pub async fn insert_record(&mut self, new_record: &NewRecord<'_>, body: &[u8]) -> Result<bool> {
        Ok(insert_records(&mut self.transaction, new_record, &[body]).await? > 0)
    }

    /// Locks up to `limit` new records, from the live pool first. Returns those up to and including
    /// the one whose body reaches a total of `max_bytes`.
    pub async fn lock_new_records(
        &mut self,
        sources: &[&str],
        limit: i64,
        max_bytes: i64,
    ) -> Result<Vec<StoredRecord>> {
        let query = sqlx::query_as!(
            RawRecord,
            r#"with locked as materialized (
                select * from sluis.records where state = 'new' and source = any($1)
                order by pool, id limit $2 for update skip locked
            )
            select id as "id!", source as "source!", via as "via!", event_id, business_key, pool as "pool!: _",
                body_kind as "body_kind!: _", body as "body!", failures as "failure_count!", now() as "claimed_at!"
            from (
                select *, sum(octet_length(body)) over (order by pool, id) - octet_length(body) as preceding_bytes
                from locked
            ) sized
            where preceding_bytes < $3"#,
            sources as _,
            limit,
            max_bytes,
        );
        query.fetch_all(&mut *self.transaction).await?.into_iter().map(RawRecord::decode).collect()
    }

    /// Stores `results`. A mapped record also dismisses the failed records of its key that have the
    /// same or an older version. `review_items` contains the item of each failed record.
    pub async fn save_mapping_results(
        &mut self,
        results: &[MappingResult],
        review_items: &[ReviewItem],
    ) -> Result<()> {
        let sanitize = |text: &Option<String>, max_chars| {
            text.as_ref().map(|text| sanitize_text(text, max_chars))
        };
        let finished_ids: Vec<i64> = sqlx::query_scalar!(
            r#"with updated as (
                update sluis.records r set
                    state = f.state, owner = f.owner, note = f.note, failures = f.failures,
                    business_key = coalesce(f.key, r.business_key), source_version = f.version,
                    source_time = f.time, due_at = now() + f.millis * interval '1ms'
                from unnest(
                    $1::bigint[], $2::text[], $3::text[], $4::text[], $5::timestamptz[], $6::text[],
                    $7::text[], $8::integer[], $9::bigint[]
                ) f (id, state, key, version, time, owner, note, failures, millis)
                where r.id = f.id and r.state in ('new', 'unread')
                returning r.*
            ),
            superseded as (
                update sluis.records r set state = 'dismissed', note = r.note || '; a later delivery was mapped'
                from updated s
                where r.state = 'stuck' and s.state = 'mapped' and r.source = s.source
                    and r.business_key = s.business_key
                    -- An order's recheck runs no flow.
                    and (s.body_kind <> 'order_reference' or r.body_kind = s.body_kind)
                    and case when r.source_version is null then s.id > r.id
                            and not exists (select from sluis.runs where id = s.run_id and kind = 'bulk')
                        else sluis.compare_versions(s.source_version, r.source_version) >= 0 end
                returning r.id
            )
            select id as "id!" from updated where state <> 'unread' union all select id from superseded"#,
            collect_column(results, |result| result.id) as _,
            collect_column(results, |result| <&str>::from(result.state)) as _,
            collect_column(results, |result| sanitize(&result.business_key, 400)) as _,
            collect_column(results, |result| sanitize(&result.source_version, 400)) as _,
            collect_column(results, |result| result.source_time.map(DateTime::from)) as _,
            collect_column(results, |result| result.owner.as_deref()) as _,
            collect_column(results, |result| sanitize(&result.note, 2000)) as _,
            collect_column(results, |result| result.failure_count.cast_signed()) as _,
            collect_column(results, |result| crate::to_millis(result.retry_delay)) as _,
        )
        .fetch_all(&mut *self.transaction)
        .await?;

        // A record whose lease expired may have been finished by another reader.
        let names: Vec<_> = finished_ids.iter().map(ToString::to_string).collect();
        let review_items: &Vec<_> =
            &review_items.iter().filter(|item| names.contains(&item.scope)).cloned().collect();
        let scope = ReviewScope {
            kind: ItemKind::Record,
            names: &names,
            window: None,
            close_reason: "the record was mapped again",
        };
        sync_review_items(&mut self.transaction, &scope, review_items).await?;
        if !review_items.is_empty() {
            self.dismiss_repeated_records(review_items).await?;
        }
        Ok(())
    }

    /// Dismisses each failed record whose review item was dismissed or now refers to a later
    /// record.
    async fn dismiss_repeated_records(&mut self, review_items: &[ReviewItem]) -> Result<()> {
        sqlx::query!(
            "update sluis.records r set state = 'dismissed', note = r.note || '; another delivery has the same error'
            where r.state = 'stuck' and r.business_key = any($1) and not exists (
                select from sluis.review_items i where i.closed_at is null and i.kind = 'record' and i.scope = r.id::text
            )",
            collect_column(review_items, |item| item.business_key.as_ref().map(|key| sanitize_text(key, 400))) as _,
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Returns the sources and pools that have a record which is due to be fetched.
    pub async fn list_fetch_partitions(&self, sources: &[&str]) -> Result<Vec<(String, Pool)>> {
        let query = sqlx::query!(
            r#"select name as "source!", p as "pool!: Named<Pool>"
            from unnest(enum_range(null::sluis.pool)) p, unnest($1::text[]) name,
            lateral (
                select from sluis.records where state = 'unread' and source = name and pool = p and due_at <= now()
                order by due_at limit 1
            ) due"#,
            sources as _,
        );
        let rows = query.fetch_all(&self.pool).await?;
        rows.into_iter().map(|row| Ok((row.source, row.pool.0?))).collect()
    }

    /// Leases the next record to fetch. If `lease` expires first, the only consequence is a second
    /// fetch.
    pub async fn lease_record_to_fetch(
        &self,
        source: &str,
        pool: Pool,
        lease: Duration,
    ) -> Result<Option<StoredRecord>> {
        let query = sqlx::query_as!(
            RawRecord,
            r#"update sluis.records set due_at = now() + $3::bigint * interval '1ms'
            where id = (
                select id from sluis.records
                where state = 'unread' and source = $1 and pool = $2::sluis.pool and due_at <= now()
                order by due_at limit 1 for update skip locked
            )
            returning id as "id!", source as "source!", via as "via!", event_id, business_key, pool as "pool!: _",
                body_kind as "body_kind!: _", body as "body!", failures as "failure_count!", now() as "claimed_at!""#,
            source,
            <&str>::from(pool) as _,
            crate::to_millis(lease),
        );
        query.fetch_optional(&self.pool).await?.map(RawRecord::decode).transpose()
    }

    /// Requeues the failed records of `source`, or of all sources, for mapping. Returns their
    /// count.
    pub async fn replay_failed_records(&self, source: Option<&str>) -> Result<u64> {
        let query = sqlx::query!(
            "update sluis.records set state = 'new', failures = 0
            where state = 'stuck' and source = coalesce($1, source)",
            source,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }

    /// Returns the latest 100 records of `business_key`, oldest first.
    pub async fn list_records_by_key(&self, business_key: &str) -> Result<Vec<RecordRow>> {
        let query = sqlx::query!(
            r#"select id, source, received_at, via, event_id, state as "state: Named<RecordState>", source_version, owner, note
            from sluis.records where business_key = $1 order by id desc limit 100"#,
            business_key,
        );
        let rows = query.fetch_all(&self.pool).await?.into_iter().rev();
        rows.map(|row| {
            Ok(RecordRow {
                id: row.id,
                source: row.source,
                received_at: row.received_at.into(),
                via: row.via,
                event_id: row.event_id,
                state: row.state.0?,
                source_version: row.source_version,
                owner: row.owner,
                note: row.note,
            })
        })
        .collect()
    }

    pub async fn list_source_statuses(&self, sources: &[&str]) -> Result<Vec<SourceStatus>> {
        let query = sqlx::query!(
            r#"select name as "name!", coalesce(new.count, 0) + coalesce(unread.count, 0) as "pending_count!",
                coalesce(stuck.count, 0) as "failed_count!", stuck.since as failed_since,
                (
                    select max(received_at) from sluis.records
                    where source = name and run_id is null and body_kind = 'webhook'
                ) as last_webhook_at,
                (
                    select until from sluis.runs where source = name and kind = 'sweep' and state = 'complete'
                    order by id desc limit 1
                ) as swept_until,
                (
                    select error from sluis.runs
                    where source = name and kind = 'sweep' and (state <> 'running' or failures > 0)
                    order by id desc limit 1
                ) as sweep_error
            from unnest($1::text[]) name
            left join (select source, count(*) from sluis.records where state = 'new' group by 1) new
                on new.source = name
            left join (select source, count(*) from sluis.records where state = 'unread' group by 1) unread
                on unread.source = name
            left join (
                select source, count(*), min(received_at) as since from sluis.records
                where state = 'stuck' group by 1
            ) stuck on stuck.source = name
            order by name"#,
            sources as _,
        );
        let query = query.map(|row| SourceStatus {
            name: row.name,
            pending_count: row.pending_count.cast_unsigned(),
            failed_count: row.failed_count.cast_unsigned(),
            failed_since: row.failed_since.map(Into::into),
            last_webhook_at: row.last_webhook_at.map(Into::into),
            swept_until: row.swept_until.map(Into::into),
            sweep_error: row.sweep_error,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }
}

struct RawRecord {
    id: i64,
    source: String,
    via: String,
    event_id: Option<String>,
    business_key: Option<String>,
    pool: Named<Pool>,
    body_kind: Named<BodyKind>,
    body: Vec<u8>,
    failure_count: i32,
    claimed_at: DateTime<Utc>,
}

impl RawRecord {
    fn decode(self) -> Result<StoredRecord> {
        Ok(StoredRecord {
            id: self.id,
            source: self.source,
            via: self.via,
            event_id: self.event_id,
            business_key: self.business_key,
            pool: self.pool.0?,
            body_kind: self.body_kind.0?,
            body: self.body,
            failure_count: self.failure_count.unsigned_abs(),
            claimed_at: self.claimed_at.into(),
        })
    }
}
