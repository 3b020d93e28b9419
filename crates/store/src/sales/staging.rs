//! The temporary tables of one reconciliation of `[sales]`, which bound its memory use.

use std::{ops::RangeInclusive, time::Duration};

use chrono::DateTime;
use serde_json::Value;
use sluis_core::value::{
    id::ActionId,
    time::{Date, Timestamp},
};
use sluis_sales::plan::REFERENCE_SEPARATOR;

use crate::{
    Result, collect_column, db::locked_session::LockedSession, reconcile::runs::ReconciliationRun,
    sanitize_text, to_json, to_millis, to_raw_ids, unwrap_rows,
};

const BATCH_SIZE: i64 = 500;

pub struct SalesStaging<'a> {
    pub job: &'a mut LockedSession,
}

/// An order that the run compares.
#[derive(sqlx::FromRow)]
pub struct StagedOrder {
    pub business_key: String,
    pub read_payload: Value,
}

impl<'a> SalesStaging<'a> {
    /// Also deletes the findings of an earlier attempt of `run`.
    pub async fn create(job: &'a mut LockedSession, run: &ReconciliationRun) -> Result<Self> {
        sqlx::raw_sql(
            "create temporary table staged_orders (
                business_key text collate \"C\" primary key, read_payload jsonb, customer_id text, placed_at timestamptz
            );
            create temporary table staged_documents (
                id text collate \"C\" primary key, order_key text collate \"C\", order_reference text collate \"C\", document json
            );
            create index on staged_documents (order_key);
            create index on staged_documents (order_reference);
            set enable_seqscan = off",
        )
        .execute(&mut job.0)
        .await?;
        job.delete_findings(run).await?;
        Ok(Self { job })
    }

    /// Adds the orders that the shop has listed.
    pub async fn insert_listed_orders(&mut self, orders: &[StagedOrder]) -> Result<()> {
        sqlx::query("insert into staged_orders select * from unnest($1::text[], $2::text[]::jsonb[]) on conflict do nothing")
            .bind(collect_column(orders, |order| sanitize_text(&order.business_key, 400)))
            .bind(collect_column(orders, |order| to_json(&order.read_payload)))
            .execute(&mut self.job.0)
            .await?;
        Ok(())
    }

    /// Adds the orders of `source` that may have a document in `period` or are unbalanced, and
    /// those that a staged document belongs to.
    pub async fn insert_ledger_orders(
        &mut self,
        source: &str,
        period: &RangeInclusive<Date>,
    ) -> Result<()> {
        let query = sqlx::query(
            "insert into staged_orders
            select business_key, read_payload from sluis.orders
            where source = $1 and (is_unbalanced or (last_date >= $2::date and first_date <= $3::date))
            union
            select business_key, read_payload from sluis.orders
            where source = $1 and business_key in (select order_key from staged_documents)
            on conflict do nothing",
        );
        let query =
            query.bind(source).bind(period.start().to_string()).bind(period.end().to_string());
        query.execute(&mut self.job.0).await?;
        Ok(())
    }

    /// Adds the orders of `action_ids`. Returns the range of dates of each one's documents.
    pub async fn insert_batch_orders(
        &mut self,
        action_ids: &[ActionId],
    ) -> Result<Vec<(Date, Date)>> {
        let query = sqlx::query_scalar(
            "with batch as (
                select * from sluis.orders
                where business_key in (select sluis.get_order_key(business_key) from sluis.actions where id = any($1))
            ),
            staged as (insert into staged_orders select business_key, read_payload from batch)
            select json_build_array(first_date, last_date) from batch where first_date is not null order by first_date",
        );
        Ok(unwrap_rows(query.bind(to_raw_ids(action_ids)).fetch_all(&mut self.job.0).await?))
    }

    /// Adds documents of the accounting system. Each belongs to the order whose action of
    /// `operations` created it, or else to the order with its reference.
    pub async fn insert_documents(
        &mut self,
        documents: &[Value],
        operations: &[String],
    ) -> Result<()> {
        sqlx::query(
            "insert into staged_documents
            select d.id,
                coalesce(
                    (
                        select sluis.get_order_key(a.business_key)
                        from sluis.transitions t join sluis.actions a on a.id = t.action_id
                        where t.target_id = d.id and t.state = 'verified'
                            and a.operation_id in (select id from sluis.operations where name = any($2))
                        limit 1
                    ),
                    (select business_key from sluis.orders where reference = d.order_reference limit 1)),
                d.order_reference, d.document
            from (
                select (document ->> 'id') collate \"C\" as id, document,
                    left(split_part(document ->> 'reference', $3, 1), 400) collate \"C\" as order_reference
                from json_array_elements($1::json) document
            ) d
            on conflict do nothing",
        )
        .bind(to_json(&documents).replace("\\u0000", "\\ufffd"))
        .bind(operations)
        .bind(REFERENCE_SEPARATOR)
        .execute(&mut self.job.0)
        .await?;
        Ok(())
    }

    /// Returns the next batch of orders after `after_key`, by key.
    pub async fn list_orders(&mut self, after_key: &str) -> Result<Vec<StagedOrder>> {
        let query = sqlx::query_as(
            "select business_key, read_payload from staged_orders where business_key > $1 order by business_key limit $2",
        );
        Ok(query.bind(after_key).bind(BATCH_SIZE).fetch_all(&mut self.job.0).await?)
    }

    /// Removes and returns the documents of one order. Most documents have an order, so the test
    /// for one that has none is written in a form that prevents the planner from using that index.
    pub async fn take_documents(
        &mut self,
        business_key: &str,
        reference: &str,
    ) -> Result<Vec<Value>> {
        let query = sqlx::query_scalar(
            "delete from staged_documents
            where id = any(array(
                select id from staged_documents where order_key = $1
                union all
                select id from staged_documents where order_reference = $2 and (order_key = $1) is null
            ))
            returning document",
        );
        Ok(query.bind(business_key).bind(reference).fetch_all(&mut self.job.0).await?)
    }

    /// Returns the next batch of references after `after_reference` that start with `prefix`, and
    /// that belong to no order.
    pub async fn list_unknown_references(
        &mut self,
        prefix: &str,
        after_reference: &str,
    ) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "select distinct order_reference from staged_documents
            where order_reference > $2 and starts_with(order_reference, $1) and (order_key = '') is null
            order by 1 limit $3",
        );
        Ok(query
            .bind(prefix)
            .bind(after_reference)
            .bind(BATCH_SIZE)
            .fetch_all(&mut self.job.0)
            .await?)
    }

    /// Whether a delivery of the order, or a backfill of `source`, has yet to be processed.
    pub async fn is_delivery_pending(&mut self, source: &str, business_key: &str) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"select exists (select from sluis.records where business_key = $2 and state in ('new', 'unread', 'stuck'))
                or exists (select from sluis.records where state = 'new' and source = $1)
                or exists (select from sluis.runs where state = 'running' and source = $1 and kind <> 'sweep') as "value!""#,
            source,
            business_key,
        );
        Ok(query.fetch_one(&mut self.job.0).await?)
    }

    pub async fn update_customer(
        &mut self,
        business_key: &str,
        customer_id: &str,
        placed_at: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query(
            "update staged_orders set customer_id = $2, placed_at = $3 where business_key = $1",
        );
        let query = query
            .bind(business_key)
            .bind(sanitize_text(customer_id, 400))
            .bind(DateTime::from(placed_at));
        query.execute(&mut self.job.0).await?;
        Ok(())
    }

    /// Returns each order whose customer placed another at most `interval` before, with that other's key.
    pub async fn list_second_purchases(
        &mut self,
        interval: Duration,
    ) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as(
            "select business_key, earlier_key from (
                select business_key, lag(business_key) over customer as earlier_key,
                    placed_at - lag(placed_at) over customer as gap
                from staged_orders where customer_id is not null
                window customer as (partition by customer_id order by placed_at, business_key)
            ) purchases
            where gap <= $1 * interval '1ms'",
        );
        Ok(query.bind(to_millis(interval)).fetch_all(&mut self.job.0).await?)
    }
}
