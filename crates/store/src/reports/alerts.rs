//! Queries for the holds and review items for which no alert has been sent yet.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use sluis_core::{limits::hold::Hold, value::time::Timestamp};
use sqlx::types::Json;

use crate::{
    Result, Store,
    db::{locked_session::LockedSession, stored},
};

#[derive(Debug, Deserialize)]
pub struct PendingAlerts {
    pub until: Timestamp,
    #[serde(with = "stored")]
    pub holds: Vec<Hold>,
    pub groups: Vec<AlertGroup>,
}

#[derive(Debug, Deserialize)]
pub struct AlertGroup {
    pub owner: String,
    pub cause: String,
    #[serde(rename = "new")]
    pub new_count: u64,
    #[serde(rename = "overdue")]
    pub overdue_count: u64,
}

impl Store {
    /// Returns the alerts up to 5 seconds ago, since a row commits slightly later than its
    /// timestamp.
    pub async fn get_pending_alerts(&self) -> Result<PendingAlerts> {
        let query = sqlx::query_scalar!(
            r#"select json_build_object(
                'until', upper(time_range),
                'holds', array(
                    select to_json(h) from (
                        select id, scope, cause, hold_reason as evidence, author, placed_at, until, stage, members, lifted_at
                        from sluis.holds
                    ) h
                    where id in (select hold_id from sluis.hold_events where kind = 'placed' and time_range @> at) order by id
                ),
                'groups', array(
                    select to_json(g) from (
                        select owner, cause, count(*) filter (where time_range @> since) as new,
                            count(*) filter (where time_range @> deadline) as overdue
                        from sluis.review where time_range @> since or time_range @> deadline group by 1, 2 order by 1, 2
                    ) g
                )
            ) as "json!: _"
            from (select tstzrange(alerted_until, greatest(alerted_until + '1ms', now() - interval '5s')) from sluis.ledger_state) h (time_range)"#,
        );
        let alerts: Json<PendingAlerts> = query.fetch_one(&self.pool).await?;
        Ok(alerts.0)
    }
}

impl LockedSession {
    pub async fn mark_alerted(&mut self, until: Timestamp) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.ledger_state set alerted_until = $1",
            DateTime::<Utc>::from(until),
        );
        query.execute(&mut self.0).await?;
        Ok(())
    }
}
