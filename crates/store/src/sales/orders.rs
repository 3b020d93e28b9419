//! The `orders` table: the stored state of each order, and its lock.

use chrono::DateTime;
use serde::Deserialize;
use serde_json::Value;
use sluis_core::{
    review::{ItemKind, ReviewItem},
    value::{id::ActionId, pool::Pool, time::Timestamp},
};
use sluis_sales::state::OrderState;
use sqlx::types::Json;

use crate::{
    Result, Store,
    db::transaction::Transaction,
    intake::Intake,
    review::items::{ReviewScope, sync_review_items},
    sanitize_text, to_json, to_raw_ids, unwrap_row, unwrap_rows,
};

/// A row of `sluis.orders`.
#[derive(Debug, Deserialize)]
pub struct OrderRow {
    pub id: i64,
    pub business_key: String,
    pub source: String,
    pub number: String,
    pub reference: String,
    pub source_version: Option<String>,
    pub planned_at: Option<Timestamp>,
    /// `None` until its first plan is stored.
    pub state: Option<OrderState>,
}

/// An order as a delivery names it.
pub struct NewOrder<'a> {
    pub business_key: &'a str,
    pub source: &'a str,
    pub number: &'a str,
    /// The first of these that no other order has becomes its reference.
    pub references: [&'a str; 2],
    pub read_payload: &'a Value,
    pub pool: Pool,
    pub source_version: Option<&'a str>,
}

pub struct LockedOrder {
    pub row: OrderRow,
    /// How the delivery's version compares with the stored one, if the two have an order.
    pub version_order: Option<std::cmp::Ordering>,
}

/// The result of one plan.
pub struct OrderUpdate {
    pub id: i64,
    pub business_key: String,
    pub source_version: Option<String>,
    pub pool: Pool,
    pub mapping_hash: String,
    pub state: OrderState,
    pub is_unbalanced: bool,
    pub due_at: Option<Timestamp>,
    pub superseded_ids: Vec<ActionId>,
}

impl Intake {
    /// Creates the row if it is missing, and locks it until the transaction ends.
    pub async fn lock_order(&mut self, order: &NewOrder<'_>) -> Result<LockedOrder> {
        let query = sqlx::query!(
            r#"insert into sluis.orders as o (business_key, source, number, reference, read_payload, pool)
            select $1, $2, $3, case when exists (select from sluis.orders where reference = $4) then $5 else $4 end,
                $6::jsonb, $7::sluis.pool
            on conflict (business_key) do update
                set source = excluded.source, number = excluded.number, read_payload = excluded.read_payload
            returning to_json(o) as "order!: Json<OrderRow>", sluis.compare_versions($8, o.source_version) as comparison"#,
            sanitize_text(order.business_key, 400),
            order.source,
            sanitize_text(order.number, 400),
            sanitize_text(order.references[0], 400),
            sanitize_text(order.references[1], 400),
            to_json(order.read_payload) as _,
            <&str>::from(order.pool) as _,
            order.source_version.map(|version| sanitize_text(version, 400)),
        );
        let locked = query.fetch_one(&mut *self.transaction).await?;
        Ok(LockedOrder {
            row: locked.order.0,
            version_order: locked.comparison.map(|sign| sign.cmp(&0)),
        })
    }

    /// Stores the plan of a locked order. `review_items` replace its open item.
    pub async fn update_order(
        &mut self,
        update: &OrderUpdate,
        review_items: &[ReviewItem],
    ) -> Result<()> {
        let documents = update.state.segments.iter().filter(|segment| segment.is_document());
        let dates = documents.map(|segment| segment.date);
        sqlx::query!(
            "update sluis.orders set
                source_version = $2, pool = $3::sluis.pool, mapping_hash = $4, state = $5::jsonb, is_unbalanced = $6,
                due_at = $7, first_date = $8::date, last_date = $9::date, planned_at = clock_timestamp()
            where id = $1",
            update.id,
            update.source_version.as_ref().map(|version| sanitize_text(version, 400)),
            <&str>::from(update.pool) as _,
            &update.mapping_hash,
            to_json(&update.state).replace("\\u0000", "\\ufffd") as _,
            update.is_unbalanced,
            update.due_at.map(DateTime::from),
            dates.clone().min().map(|date| date.to_string()) as _,
            dates.max().map(|date| date.to_string()) as _,
        )
        .execute(&mut *self.transaction)
        .await?;
        if !update.superseded_ids.is_empty() {
            let query = sqlx::query!(
                "select sluis.supersede_actions($1)",
                &to_raw_ids(&update.superseded_ids),
            );
            query.execute(&mut *self.transaction).await?;
        }
        let names = std::slice::from_ref(&update.business_key);
        let scope = ReviewScope {
            kind: ItemKind::Sales,
            names,
            window: None,
            close_reason: "its cause has cleared",
        };
        sync_review_items(&mut self.transaction, &scope, review_items).await
    }
}

impl Transaction {
    pub async fn lock_order(&mut self, id: i64) -> Result<Option<OrderRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(o) as "json!: _" from sluis.orders o where id = $1 for update"#,
            id,
        );
        Ok(unwrap_row(query.fetch_optional(&mut self.0).await?))
    }

    /// Stores `state` after a decision, and has the order planned again.
    pub async fn update_order_state(&mut self, id: i64, state: &OrderState) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.orders set state = $2::jsonb, due_at = now() where id = $1",
            id,
            to_json(state) as _,
        );
        query.execute(&mut self.0).await?;
        Ok(())
    }
}

impl Store {
    pub async fn get_order(&self, id: i64) -> Result<Option<OrderRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(o) as "json!: _" from sluis.orders o where id = $1"#,
            id,
        );
        Ok(unwrap_row(query.fetch_optional(&self.pool).await?))
    }

    pub async fn get_order_by_key(&self, business_key: &str) -> Result<Option<OrderRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(o) as "json!: _" from sluis.orders o where business_key = $1"#,
            sanitize_text(business_key, 400),
        );
        Ok(unwrap_row(query.fetch_optional(&self.pool).await?))
    }

    /// Returns the orders that `text` names: by business key, by number with or without `#`, or by
    /// the reference of a document.
    pub async fn search_orders(&self, text: &str) -> Result<Vec<OrderRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(o) as "json!: _" from sluis.orders o
            where business_key = $1 or lower(ltrim(number, '#')) = lower(ltrim($1 collate "C", '#'))
                or reference = split_part($1, $2, 1)
            order by id limit 50"#,
            sanitize_text(text, 400),
            sluis_sales::plan::REFERENCE_SEPARATOR,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Returns when the first order was received, if any was.
    pub async fn get_first_order_time(&self) -> Result<Option<Timestamp>> {
        let query = sqlx::query_scalar!("select created_at from sluis.orders order by id limit 1");
        Ok(query.fetch_optional(&self.pool).await?.map(Into::into))
    }
}
