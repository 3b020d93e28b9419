//! Reports on the review items of orders.

use serde::{Deserialize, Serialize};
use sluis_core::value::decimal::{self, Decimal};

use crate::{Result, Store, to_decode_error, unwrap_rows};

/// The `payload` of an order's review item.
#[derive(Debug, Serialize, Deserialize)]
pub struct SalesItemPayload {
    pub number: String,
    pub currency: String,
    #[serde(with = "decimal::as_text")]
    pub amount: Decimal,
    /// For `unmapped_value`: the lines of TOML to add.
    pub missing_lines: Vec<String>,
}

/// The orders in one currency that wait for the same line of TOML.
#[derive(Debug, Deserialize)]
pub struct UnmappedGroup {
    pub line: String,
    pub order_count: u64,
    pub currency: String,
    #[serde(with = "decimal::as_text")]
    pub amount: Decimal,
}

impl Store {
    /// The largest group comes first.
    pub async fn list_unmapped_groups(&self) -> Result<Vec<UnmappedGroup>> {
        let query = sqlx::query!(
            r#"select line as "line!", payload ->> 'currency' as "currency!", count(*) as "order_count!",
                sum((payload ->> 'amount')::numeric)::text as "amount!"
            from sluis.review_items, jsonb_array_elements_text(payload -> 'missing_lines') line
            where kind = 'sales' and closed_at is null
            group by 1, 2 order by 3 desc, 1, 2"#
        );
        let rows = query.fetch_all(&self.pool).await?.into_iter();
        rows.map(|row| {
            Ok(UnmappedGroup {
                line: row.line,
                order_count: row.order_count.cast_unsigned(),
                currency: row.currency,
                amount: row.amount.parse().map_err(to_decode_error)?,
            })
        })
        .collect()
    }

    /// Returns the payload of the open item of each of `order_ids` that has one.
    pub async fn list_sales_item_payloads(
        &self,
        order_ids: &[i64],
    ) -> Result<Vec<(i64, SalesItemPayload)>> {
        let query = sqlx::query_scalar!(
            r#"select json_build_array(subject_id, payload) as "json!: _" from sluis.review_items
            where kind = 'sales' and closed_at is null and coalesce(subject_id, id) = any($1)"#,
            order_ids,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }
}
