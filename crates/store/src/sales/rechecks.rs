//! Finds the orders that must be planned again without a delivery from the shop.

use crate::{Result, Store};

const BATCH_SIZE: i64 = 500;

impl Store {
    /// Stores a record for each order of `sources` that is due, up to one batch. Returns their count.
    pub async fn insert_due_order_records(&self, sources: &[&str]) -> Result<u64> {
        let query = sqlx::query!(
            "with due as (
                update sluis.orders set due_at = null, rechecked_at = now()
                where id = any(array(
                    select id from sluis.orders where due_at <= now() and source = any($1)
                    order by due_at, id limit $2 for update skip locked
                ))
                returning id, source, pool, business_key, read_payload
            )
            insert into sluis.records (source, via, pool, body_kind, state, business_key, fingerprint, body)
            select source, 'recheck', pool, 'order_reference', 'unread', business_key,
                uuid_send(gen_random_uuid()), convert_to(read_payload::text, 'UTF8')
            from due order by id",
            sources as _,
            BATCH_SIZE,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }

    /// Makes the orders due that have an action of `operations` which failed, or whose predecessor
    /// did. An order that was planned after the failure waits a minute, and one whose last
    /// recheck gave no plan waits an hour, so that no loop is fast.
    pub async fn schedule_orders_with_failures(&self, operations: &[String]) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.orders set due_at = now()
            where id = any(array(
                select o.id from sluis.queue q,
                lateral (select business_key from sluis.actions where id = q.action_id offset 0) a,
                lateral (
                    select id, business_key from sluis.orders
                    where business_key = sluis.get_order_key(a.business_key)
                        and (planned_at < q.since or planned_at < now() - interval '1 minute')
                        and (rechecked_at > greatest(planned_at, now() - interval '1 hour')) is not true
                        and (due_at <= now()) is not true
                    for update skip locked
                ) o
                where (q.state in ('failed', 'rejected') or q.reason = 'predecessor_failed')
                    and q.operation_id in (select id from sluis.operations where name = any($1))
                    and not exists (
                        select from sluis.records
                        where business_key = o.business_key and state in ('new', 'unread', 'stuck')
                    )
            ))",
            operations,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Makes the orders of `source` due that have a review item or an unsent action of `operations`,
    /// and that were planned with another mapping.
    pub async fn schedule_orders_with_other_mapping(
        &self,
        source: &str,
        operations: &[String],
        mapping_hash: &str,
    ) -> Result<()> {
        let query = sqlx::query!(
            r#"update sluis.orders set due_at = now(), mapping_hash = $3
            where id = any(array(
                select id from sluis.orders
                where source = $1 and mapping_hash <> $3 and business_key in (
                    select scope collate "C" from sluis.review_items where kind = 'sales' and closed_at is null
                    union
                    select sluis.get_order_key(a.business_key)
                    from sluis.queue q join sluis.actions a on a.id = q.action_id
                    where not q.may_exist and q.operation_id in (select id from sluis.operations where name = any($2))
                )
                for update skip locked
            ))"#,
            source,
            operations,
            mapping_hash,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn schedule_order(&self, business_key: &str) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.orders set due_at = now() where business_key = $1",
            business_key,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}
