//! The `samples` table, and queries that only metrics use.

use std::{collections::BTreeMap, time::Duration};

use sluis_core::value::time::Timestamp;

use crate::{Result, Store, db::stored, to_millis};

#[derive(Debug)]
pub struct Sample {
    pub at: Timestamp,
    pub live: u64,
    pub backfill: u64,
    pub review_count: u64,
    /// The units in use, by budget.
    pub budget_usage: BTreeMap<String, u64>,
    /// The cumulative counts of all requests and of throttled requests, by endpoint.
    pub request_counts: BTreeMap<String, (u64, u64)>,
}

impl Store {
    /// Returns `true` for one caller per `interval`, which then takes the sample.
    pub async fn claim_sample(&self, interval: Duration) -> Result<bool> {
        let query = sqlx::query!(
            "insert into sluis.samples (at) select date_bin($1::bigint * interval '1ms', now(), 'epoch')
            where not exists (select from sluis.samples where at > now() - $1::bigint * interval '1ms') on conflict do nothing",
            to_millis(interval),
        );
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn save_sample(&self, sample: &Sample, retention: Duration) -> Result<()> {
        let query = sqlx::query!(
            "with old as (delete from sluis.samples where at < now() - $2::bigint * interval '1ms')
            update sluis.samples set metrics = $1::json where at = (select max(at) from sluis.samples)",
            stored::encode(sample) as _,
            to_millis(retention),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the samples, oldest first.
    pub async fn list_samples(&self) -> Result<Vec<Sample>> {
        let query = sqlx::query_scalar!(
            r#"select metrics as "json!: _" from sluis.samples where metrics is not null order by at"#,
        );
        Ok(stored::unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Returns a histogram of how long review items waited for a decision. Each bucket is its upper
    /// bound in seconds (a power of two), its item count and its sum of seconds.
    pub async fn get_decision_time_histogram(&self) -> Result<Vec<(u64, u64, u64)>> {
        let query = sqlx::query!(
            r#"select 1::bigint << ceil(ln(seconds) / ln(2))::integer as "upper_bound!", count(*) as "count!",
                sum(seconds)::bigint as "sum!"
            from (select greatest(extract(epoch from waited), 1)::float8 from sluis.decisions where waited is not null) d (seconds)
            group by ceil(ln(seconds) / ln(2))"#
        );
        let query = query.map(|row| {
            (row.upper_bound.cast_unsigned(), row.count.cast_unsigned(), row.sum.cast_unsigned())
        });
        Ok(query.fetch_all(&self.pool).await?)
    }
}
