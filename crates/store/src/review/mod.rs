//! Queries on the view `sluis.review`, which lists everything that awaits review.

pub mod decisions;
pub mod items;

use chrono::DateTime;
use serde::Deserialize;
use serde_json::Value;
use sluis_core::{
    review::{ItemFilter, ItemId, ReviewEntry},
    value::time::Timestamp,
};
use sqlx::types::Json;

use crate::{Result, Store, sanitize_text, unwrap_row};

/// Items that can be decided together.
#[derive(Clone, Debug, Deserialize)]
pub struct ReviewGroup {
    pub owner: String,
    pub cause: String,
    pub operation: Option<String>,
    pub count: u64,
    #[serde(rename = "overdue")]
    pub overdue_count: u64,
    pub since: Timestamp,
}

/// The contents of a conflict, notice, difference or record item.
#[derive(Debug, Default)]
pub struct ReviewItemContents {
    pub note: Option<String>,
    pub link: Option<String>,
    pub payload: Value,
    pub body: Option<String>,
}

/// Builds a query that runs `$statement` on the CTE `selected`, which contains the items that match
/// `$selection`. The parameters of `$statement` start at `$6`.
macro_rules! query_selected {
    ($selection:expr, $statement:literal $(, $parameter:expr)*) => {
        sqlx::query!(
            "with selected as not materialized (
                select * from sluis.review
                where ($1::text is null or owner = $1) and ($2::text is null or $2 in (cause, state))
                    and ($3::text is null or operation = $3) and ($4::text is null or business_key = any((select sluis.list_action_keys($4))::text[]))
                    and ($5::timestamptz is null or since <= $5)
            ) " + $statement,
            sanitize_filter($selection.owner.as_deref()),
            sanitize_filter($selection.cause.as_deref()),
            sanitize_filter($selection.operation.as_deref()),
            sanitize_filter($selection.business_key.as_deref()),
            $selection.as_of.map(DateTime::from)
            $(, $parameter)*
        )
    };
}

fn sanitize_filter(filter: Option<&str>) -> Option<String> {
    filter.map(|text| sanitize_text(text, 500))
}

impl Store {
    /// Returns a page of the items that match `selection`, ordered by deadline.
    pub async fn list_review_items(
        &self,
        selection: &ItemFilter,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<ReviewEntry>> {
        let query = query_selected!(
            selection,
            r#"select to_json(i) as "entry!: Json<ReviewEntry>"
            from (select * from selected order by deadline, kind, number offset $6 limit $7) i"#,
            i64::from(offset),
            i64::from(limit)
        );
        Ok(query.map(|row| row.entry.0).fetch_all(&self.pool).await?)
    }

    pub async fn list_review_groups(&self, selection: &ItemFilter) -> Result<Vec<ReviewGroup>> {
        let query = query_selected!(
            selection,
            r#"select owner as "owner!", cause as "cause!", operation, count(*) as "count!", min(since) as "since!",
                count(*) filter (where deadline < now()) as "overdue_count!"
            from selected group by 1, 2, 3 order by 1, min(deadline)"#
        );
        let query = query.map(|row| ReviewGroup {
            owner: row.owner,
            cause: row.cause,
            operation: row.operation,
            count: row.count.cast_unsigned(),
            overdue_count: row.overdue_count.cast_unsigned(),
            since: row.since.into(),
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn find_review_item(&self, id: ItemId) -> Result<Option<ReviewEntry>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(i) as "json!: _" from sluis.review i where kind = $1 and number = $2"#,
            <&str>::from(id.kind),
            id.number,
        );
        Ok(unwrap_row(query.fetch_optional(&self.pool).await?))
    }

    /// Returns the contents of an open item that is not an action, or empty contents if there is no
    /// such item.
    pub async fn get_review_item_contents(&self, id: ItemId) -> Result<ReviewItemContents> {
        let query = sqlx::query!(
            r#"select i.note as "note?", i.link, i.payload, r.body as "body?"
            from sluis.review_items i
            left join sluis.records r on i.kind = 'record' and r.id = i.subject_id
            where i.kind = $1 and coalesce(i.subject_id, i.id) = $2 and i.closed_at is null"#,
            <&str>::from(id.kind),
            id.number,
        );
        let query = query.map(|row| ReviewItemContents {
            note: row.note,
            link: row.link,
            payload: row.payload.unwrap_or_default(),
            body: row.body.map(|body| String::from_utf8_lossy(&body).into()),
        });
        Ok(query.fetch_optional(&self.pool).await?.unwrap_or_default())
    }

    /// Returns the keys of the orders that match `text`. If there are none, returns the business
    /// keys that start with `text`, and those of the actions whose target ID is `text`. The key of
    /// an order's step is replaced by the order's key.
    pub async fn search_business_keys(&self, text: &str, limit: i64) -> Result<Vec<String>> {
        let orders = self.search_orders(text).await?;
        if !orders.is_empty() {
            return Ok(orders.into_iter().map(|order| order.business_key).collect());
        }
        // Most keys are a fixed prefix and a number. A skip scan of the index finds the prefixes.
        let query = sqlx::query_scalar!(
            r#"with recursive prefixes (prefix, count) as (
                select '' collate "C", 0
                union all
                select (
                    select regexp_replace(business_key, '([0-9]*[^0-9]+)[0-9].*$', '\1') from sluis.actions
                    where business_key > case when count = 0 then '' else prefix || ':' end
                    order by business_key limit 1
                ), count + 1
                from prefixes where prefix is not null and count < 200
            )
            select key as "key!" from (select distinct coalesce(o.business_key, key) as key from (
                select found.* from prefixes, lateral (
                    select distinct business_key as key from sluis.actions
                    where business_key >= prefix || $1 and business_key < prefix || $1 || chr(1114111)
                    order by 1 limit $2
                ) found
                union
                select business_key from sluis.records where business_key = $1
                union
                select business_key from sluis.transitions t join sluis.actions a on a.id = t.action_id
                where t.target_id = $1 and t.state = 'verified'
            ) keys left join sluis.orders o on o.business_key = sluis.get_order_key(keys.key)) merged
            order by length(key), key limit $2"#,
            sanitize_text(text, 400),
            limit,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
