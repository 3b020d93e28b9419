//! Erasure of payloads and bodies, and the audit export.

use std::time::Duration;

use chrono::DateTime;
use sluis_core::value::time::Window;

use crate::{Result, Store, to_millis};

/// The position of one purge pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PurgeCursor {
    action_id: i64,
    record_id: i64,
}

impl Store {
    /// Erases the next batch of actions and records that have been settled for longer than `age`.
    /// Returns their count and the next cursor, which is `None` at the end of the pass.
    pub async fn purge_expired(
        &self,
        age: Duration,
        cursor: PurgeCursor,
    ) -> Result<(u64, Option<PurgeCursor>)> {
        // The stored watermarks stop before the first expired row that could not be erased, so a
        // later pass revisits it.
        let query = sqlx::query!(
            r#"with actions as materialized (
                select id, created_at < now() - $1::bigint * interval '1ms' as is_old, erased_at from sluis.actions
                where id > greatest($2, (select purged_action from sluis.ledger_state)) order by id limit 2000
            ),
            records as materialized (
                select id, received_at < now() - $1::bigint * interval '1ms' as is_old from sluis.records
                where id > greatest($3, (select purged_record from sluis.ledger_state)) order by id limit 2000
            ),
            erased_records as (
                update sluis.records set body = '', note = null
                where id in (select id from records where is_old) and state in ('mapped', 'dismissed') and body <> ''
                returning 1
            )
            select
                sluis.erase_actions(array(
                    select id from actions where is_old and erased_at is null
                        and (select max(at) from sluis.transitions where action_id = id) < now() - $1::bigint * interval '1ms'
                )) + (select count(*) from erased_records) as "erased_count!",
                coalesce((select max(id) from actions where is_old), $2) as "action_id!",
                coalesce((select max(id) from records where is_old), $3) as "record_id!""#,
            to_millis(age),
            cursor.action_id,
            cursor.record_id,
        );
        let row = query.fetch_one(&self.pool).await?;
        let next = Some(PurgeCursor { action_id: row.action_id, record_id: row.record_id })
            .filter(|next| *next != cursor);
        if next.is_none() {
            let query = sqlx::query!(
                r#"with notices as (
                    update sluis.review_items set payload = null, note = 'erased'
                    where closed_at < now() - $1::bigint * interval '1ms' and note <> 'erased'
                ),
                runs as (
                    update sluis.reconciliations set is_purged = true
                    where ended_at < now() - $1::bigint * interval '1ms' and not is_purged returning id
                ),
                findings as (
                    update sluis.findings set finding = finding || '{"values": [], "note": "erased"}'
                    where run_id in (select id from runs)
                )
                update sluis.ledger_state set
                    purged_action = coalesce((select min(id) - 1 from sluis.actions where id > purged_action and erased_at is null), purged_action),
                    purged_record = coalesce((select min(id) - 1 from sluis.records where id > purged_record and body <> ''), purged_record)"#,
                to_millis(age),
            );
            query.execute(&self.pool).await?;
        }
        Ok((row.erased_count.cast_unsigned(), next))
    }

    /// Erases all data whose key is `business_key` or starts with `business_key` and a colon, and
    /// the contact actions of an order with that key. Returns `Ok` with the number of erased
    /// actions and records, or `Err` with the number of actions, review items and records that are
    /// still open.
    pub async fn erase_business_key(
        &self,
        business_key: &str,
        author: &str,
        reason: &str,
    ) -> Result<Result<u64, u64>> {
        let mut transaction = self.pool.begin_with(crate::BEGIN).await?;
        let query = sqlx::query!(
            r#"with keys as (select $1::text collate "C" as key, ($1 || ':') collate "C" as low, ($1 || ';') collate "C" as high),
            actions as (
                select id from sluis.actions, keys where business_key >= low and business_key < high
                union
                select id from sluis.actions where business_key = any(sluis.list_action_keys($1))
            ),
            records as (
                update sluis.records set body = '', note = null from keys
                where business_key = key or (business_key >= low and business_key < high) returning state
            ),
            notices as (
                update sluis.review_items set payload = null, note = 'erased' from keys
                where business_key = key or (business_key >= low and business_key < high) returning closed_at
            ),
            findings as (
                update sluis.findings f set finding = finding || '{"values": [], "note": "erased"}' from keys k
                where f.key = k.key or (f.key >= low and f.key < high)
            ),
            decision as (
                insert into sluis.decisions (author, way, why, item, business_key) values ($2, 'erase', $3, 'key', $1)
            )
            select
                sluis.erase_actions(array(select id from actions)) + (select count(*) from records) as "erased_count!",
                (select count(*) from sluis.queue where action_id in (select id from actions))
                    + (select count(*) from sluis.review_items where action_id in (select id from actions) and closed_at is null)
                    + (select count(*) from notices where closed_at is null)
                    + (select count(*) from records where state not in ('mapped', 'dismissed')) as "open_count!""#,
            business_key,
            author,
            reason,
        );
        let row = query.fetch_one(&mut *transaction).await?;
        if row.open_count > 0 {
            return Ok(Err(row.open_count.cast_unsigned()));
        }
        if row.erased_count > 0 {
            transaction.commit().await?;
        }
        Ok(Ok(row.erased_count.cast_unsigned()))
    }

    /// Calls `write_line` with a JSON line for each action created within `window`, including its
    /// history and deliveries, and then for each decision and hold event in `window`. All rows come
    /// from one snapshot. Stops when `write_line` returns `false`.
    pub async fn export_audit_log(
        &self,
        window: Window,
        mut write_line: impl FnMut(&str) -> bool,
    ) -> Result<()> {
        let mut transaction =
            self.pool.begin_with("begin isolation level repeatable read read only").await?;
        let query = sqlx::query(
            "declare audit no scroll cursor for
            select jsonb_build_object(
                'type', 'action',
                'history', array(
                    select jsonb_strip_nulls(jsonb_build_object(
                        'at', at, 'state', state, 'reason', reason, 'author', detail -> 'author', 'note', detail -> 'note',
                        'status', detail -> 'answer' -> 'status', 'request_id', detail -> 'answer' -> 'request_id'))
                    from sluis.history where action_id = l.id order by step
                ),
                'deliveries', array(
                    select jsonb_build_object('at', at, 'via', via, 'event_id', event_id, 'outcome', outcome)
                    from sluis.deliveries where action_id = l.id order by at
                ),
                'via', a.via, 'event_id', a.event_id, 'erased_at', a.erased_at
            ) || to_jsonb(l)
            from sluis.ledger l join sluis.actions a using (id) where a.created_at >= $1 and a.created_at < $2
            union all
            select jsonb_build_object('type', 'decision', 'payload_hash', encode(payload_hash, 'hex')) || (to_jsonb(d) - 'payload_hash')
            from sluis.decisions d where at >= $1 and at < $2
            union all
            select jsonb_build_object('type', 'hold', 'scope', scope, 'cause', cause) || (to_jsonb(e) - 'kind')
            from sluis.hold_events e join sluis.holds h on h.id = e.hold_id where at >= $1 and at < $2",
        );
        query
            .bind(DateTime::from(window.from))
            .bind(DateTime::from(window.to))
            .execute(&mut *transaction)
            .await?;
        loop {
            let query = sqlx::query_scalar::<_, serde_json::Value>("fetch 1000 from audit")
                .persistent(false);
            let lines = query.fetch_all(&mut *transaction).await?;
            if lines.is_empty() || !lines.iter().all(|line| write_line(&line.to_string())) {
                return Ok(());
            }
        }
    }
}
