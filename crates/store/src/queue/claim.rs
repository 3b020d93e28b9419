//! Locks open actions. A dispatcher skips locked rows, so a caller's long transaction can delay
//! only the actions that it modified.

use sluis_core::value::id::ActionId;

use super::{
    PartitionCursor, QueueRow,
    operations::OperationId,
    row::{ClaimedRow, RawQueueRow, select_queue_rows},
};
use crate::{
    DecodeError, Result, Store, collect_column, db::transaction::Transaction, sanitize_text,
    to_raw_ids,
};

pub enum LockResult {
    Locked(Box<QueueRow>),
    /// Another transaction has locked or just changed the row, or it cannot be decoded.
    Busy,
    Settled,
}

impl Transaction {
    /// Locks up to the given number of ready actions from each cursor. Returns one list of rows for
    /// each element of `limits`.
    pub async fn lock_ready(
        &mut self,
        limits: &[(PartitionCursor, usize)],
    ) -> Result<Vec<Vec<ClaimedRow>>> {
        let partitions = collect_column(limits, |(cursor, _)| cursor.partition);
        let query = select_queue_rows!(
            "select first.* from (
                select unnest($1::integer[]) as operation_id, unnest($2::text[])::sluis.pool as pool,
                    unnest($3::text[])::sluis.work_kind as work_kind, unnest($4::smallint[]) as priority,
                    unnest($5::bigint[]) as first_id, unnest($6::bigint[]) as max_count
            ) claim, lateral (
                select * from sluis.queue
                where wake_at is null and operation_id = claim.operation_id and pool = claim.pool
                    and work_kind = claim.work_kind and priority = claim.priority and action_id >= claim.first_id
                order by operation_id, pool, work_kind, priority, action_id limit claim.max_count
                for update skip locked
            ) first",
            &collect_column(&partitions, |partition| partition.operation_id.0),
            collect_column(&partitions, |partition| <&str>::from(partition.pool)) as _,
            collect_column(&partitions, |partition| <&str>::from(partition.work_kind)) as _,
            &collect_column(&partitions, |partition| partition.priority),
            &collect_column(limits, |(cursor, _)| cursor.id.0),
            &collect_column(limits, |(_, max_count)| *max_count as i64),
        );
        let mut rows = query.fetch_all(&mut self.0).await?.into_iter();
        let take_partition_rows = |partition| {
            let row_count = rows.as_slice().iter().take_while(|row| row.is_in(partition)).count();
            rows.by_ref().take(row_count).map(RawQueueRow::decode).collect()
        };
        Ok(partitions.into_iter().map(take_partition_rows).collect())
    }

    /// Returns the `Ready` rows of a claim, and defers the `Undecodable` ones so that they do not
    /// block their partition. A `Changed` row is left for the next round.
    pub async fn filter_ready_rows(&mut self, rows: Vec<ClaimedRow>) -> Result<Vec<QueueRow>> {
        for row in &rows {
            if let ClaimedRow::Undecodable(id, error) = row {
                self.defer_undecodable_action(*id, error).await?;
            }
        }
        Ok(rows.into_iter().filter_map(ClaimedRow::into_ready).collect())
    }

    /// Postpones a claimed action by one minute, and opens a review item for it. Its state and
    /// checkpoint are not modified, so it continues where it stopped once the row is repaired.
    async fn defer_undecodable_action(&mut self, id: ActionId, error: &DecodeError) -> Result<()> {
        tracing::error!(action = id.0, %error, "an action is skipped because its queue row cannot be decoded");
        sqlx::query!(
            "with deferred as (
                update sluis.queue set wake_at = now() + interval '1 minute' where action_id = $1
            )
            insert into sluis.review_items (action_id, note, dedup_key) values ($1, $2, 'undecodable')
            on conflict do nothing",
            id.0,
            sanitize_text(&format!("it is skipped until its queue row is repaired: {error}"), 2000),
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }

    /// Locks those `ids` that are open. Omits a row that is locked, changed or undecodable.
    pub async fn lock_by_id(&mut self, ids: &[ActionId]) -> Result<Vec<QueueRow>> {
        let query = select_queue_rows!(
            "select * from sluis.queue where action_id = any($1) for update skip locked",
            &to_raw_ids(ids),
        );
        Ok(decode_ready_rows(query.fetch_all(&mut self.0).await?))
    }

    /// Locks the next 1,000 open actions after `id`. Unlike the other methods, this skips none: it
    /// waits for a locked row, and returns an error for an undecodable one.
    pub async fn lock_page_after(&mut self, id: ActionId) -> Result<Vec<QueueRow>> {
        'query: loop {
            let query = select_queue_rows!(
                "select * from sluis.queue where action_id > $1 order by action_id limit 1000 for update",
                id.0,
            );
            let mut page = Vec::new();
            for row in query.fetch_all(&mut self.0).await? {
                match row.decode() {
                    ClaimedRow::Ready(row) => page.push(row),
                    // The row is now locked, so the next snapshot contains its current payload.
                    ClaimedRow::Changed(_) => continue 'query,
                    ClaimedRow::Undecodable(id, error) => {
                        return Err(DecodeError::Action { id, error: error.into() }.into());
                    }
                }
            }
            return Ok(page);
        }
    }

    pub async fn lock_action(&mut self, id: ActionId) -> Result<LockResult> {
        if let Some(row) = self.lock_by_id(&[id]).await?.pop() {
            return Ok(LockResult::Locked(row.into()));
        }
        let query = sqlx::query_scalar!(
            r#"select exists (select from sluis.queue where action_id = $1) as "exists!""#,
            id.0,
        );
        Ok(if query.fetch_one(&mut self.0).await? { LockResult::Busy } else { LockResult::Settled })
    }

    /// Locks up to 1,000 actions of `operations` whose lease has expired.
    pub async fn lock_expired_leases(
        &mut self,
        operations: &[OperationId],
    ) -> Result<Vec<QueueRow>> {
        let query = select_queue_rows!(
            "select * from sluis.queue
            where wake_at <= now() and leased_by is not null and operation_id = any($1)
            order by wake_at limit 1000 for update skip locked",
            &collect_column(operations, |id| id.0),
        );
        let rows = query.fetch_all(&mut self.0).await?;
        self.filter_ready_rows(rows.into_iter().map(RawQueueRow::decode).collect()).await
    }
}

impl Store {
    /// Returns the queue rows of those `ids` that are open and decodable, without locking them.
    pub async fn get_queue_rows(&self, ids: &[ActionId]) -> Result<Vec<QueueRow>> {
        let query = select_queue_rows!(
            "select * from sluis.queue where action_id = any($1)",
            &to_raw_ids(ids),
        );
        Ok(decode_ready_rows(query.fetch_all(&self.pool).await?))
    }
}

fn decode_ready_rows(rows: Vec<RawQueueRow>) -> Vec<QueueRow> {
    rows.into_iter().filter_map(|row| row.decode().into_ready()).collect()
}
