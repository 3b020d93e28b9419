//! Queries for an action's ledger row and its full history.

use serde::Deserialize;
use serde_json::value::RawValue;
use sluis_core::{
    action::{history::HistoryDetail, state::State},
    value::{id::ActionId, pool::Pool, time::Timestamp},
};
use sqlx::types::Json;

use crate::{Result, Store, db::stored, intake::IntakeOutcome, to_raw_ids, unwrap_rows};

/// A row of `sluis.ledger`.
#[derive(Clone, Debug, Deserialize)]
pub struct LedgerRow {
    pub id: ActionId,
    pub operation: String,
    pub business_key: String,
    pub idempotency_key: String,
    pub revision: i32,
    pub pool: Pool,
    pub priority: i16,
    pub state: State,
    pub reason: Option<String>,
    pub in_doubt: bool,
    /// Whether the action is open, and either in doubt or known to exist at the provider.
    pub may_exist: bool,
    pub owner: String,
    pub deadline: Option<Timestamp>,
    pub attempts: u32,
    pub next_attempt_at: Option<Timestamp>,
    pub source_version: Option<String>,
    pub payload_hash: String,
    pub target_id: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Deserialize)]
pub struct ActionHistory {
    pub action: LedgerRow,
    pub payload: Box<RawValue>,
    pub erased_at: Option<Timestamp>,
    pub deliveries: Vec<DeliveryRow>,
    pub history: Vec<HistoryRow>,
    #[serde(rename = "late_answers")]
    pub late_responses: Vec<LateResponse>,
    pub conflicts: Vec<ConflictRow>,
    /// The events of the holds that covered the action while it was open.
    pub holds: Vec<HoldEvent>,
}

#[derive(Debug, Deserialize)]
pub struct DeliveryRow {
    pub at: Timestamp,
    pub via: String,
    pub event_id: Option<String>,
    pub source_version: Option<String>,
    pub outcome: IntakeOutcome,
}

/// A row of `sluis.history`.
#[derive(Debug, Deserialize)]
pub struct HistoryRow {
    pub at: Timestamp,
    pub state: State,
    pub reason: Option<String>,
    #[serde(with = "stored")]
    pub detail: Option<HistoryDetail>,
    /// The body of the request in `detail`.
    pub body: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct LateResponse {
    pub at: Timestamp,
    #[serde(with = "stored")]
    pub detail: HistoryDetail,
}

#[derive(Debug, Deserialize)]
pub struct ConflictRow {
    pub opened_at: Timestamp,
    pub note: String,
    pub source_version: Option<String>,
    pub payload: Option<Box<RawValue>>,
    pub closed_at: Option<Timestamp>,
    pub closed_by: Option<String>,
    #[serde(rename = "why")]
    pub close_reason: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct HoldEvent {
    pub at: Timestamp,
    pub author: String,
    pub event: String,
}

impl ActionHistory {
    /// Returns whether the provider may have an object from this action, which a new revision would
    /// duplicate.
    pub fn may_have_had_effect(&self) -> bool {
        let has_write_intent = self.history.iter().any(|row| row.state == State::WriteUnconfirmed);
        match (self.action.state, self.action.reason.as_deref()) {
            (State::Verified, _) | (_, Some("booked_by_hand")) => true,
            (State::Cancelled, Some("decided")) => {
                has_write_intent || self.action.target_id.is_some()
            }
            _ => self.action.may_exist,
        }
    }
}

impl Store {
    pub async fn get_ledger_rows(&self, ids: &[ActionId]) -> Result<Vec<LedgerRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(l) as "json!: _" from unnest($1::bigint[]) with ordinality requested (id, n),
                lateral (select * from sluis.ledger where id = requested.id offset 0) l
            order by n"#,
            &to_raw_ids(ids),
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    pub async fn get_ledger_row(&self, id: ActionId) -> Result<Option<LedgerRow>> {
        Ok(self.get_ledger_rows(&[id]).await?.pop())
    }

    /// Returns the latest 1,000 actions of `business_key`, or of the order with that key, oldest
    /// first.
    pub async fn list_ledger_rows_by_key(
        &self,
        business_key: &str,
        operation: Option<&str>,
    ) -> Result<Vec<LedgerRow>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(l) as "json!: _" from (
                select * from sluis.ledger
                where business_key = any(sluis.list_action_keys($1)) and operation = coalesce($2, operation)
                order by id desc limit 1000
            ) l order by id"#,
            business_key,
            operation,
        );
        Ok(unwrap_rows(query.fetch_all(&self.pool).await?))
    }

    /// Finds actions by business key or, if there are none, by idempotency key.
    pub async fn find_ledger_rows(
        &self,
        key: &str,
        operation: Option<&str>,
    ) -> Result<Vec<LedgerRow>> {
        let mut rows = self.list_ledger_rows_by_key(key, operation).await?;
        // An idempotency key starts with its business key, and only the business key is indexed.
        for (end, _) in key.match_indices(':') {
            if rows.is_empty() {
                rows = self.list_ledger_rows_by_key(&key[..end], operation).await?;
                rows.retain(|row| row.idempotency_key == key);
            }
        }
        Ok(rows)
    }

    pub async fn get_action_history(&self, id: ActionId) -> Result<ActionHistory> {
        let history: Json<ActionHistory> = sqlx::query_scalar!(
            r#"select json_build_object(
                'action', l,
                'payload', a.payload,
                'erased_at', a.erased_at,
                'deliveries', (
                    select json_agg(d order by first desc, at) from (
                        select true as first, a.created_at as at, a.via, a.event_id, 'created' as outcome,
                            coalesce((
                                select former_version from sluis.deliveries
                                where action_id = a.id and former_version is not null order by at limit 1
                            ), a.source_version) as source_version
                        union all
                        select false, at, via, event_id, outcome, source_version
                        from sluis.deliveries where action_id = a.id
                    ) d
                ),
                'history', (
                    select json_agg(h order by step) from (
                        select step, at, state, reason, detail, nullif(convert_from(body, 'UTF8'), '') as body
                        from sluis.history where action_id = a.id
                    ) h
                ),
                'late_answers', array(select to_json(x) from sluis.late_responses x where action_id = a.id order by at),
                'conflicts', array(
                    select to_json(c) from (
                        select id, opened_at, note, source_version, payload, closed_at, closed_by, close_reason as why
                        from sluis.review_items where action_id = a.id
                    ) c order by id
                ),
                'holds', array(
                    select to_json(e) from sluis.holds h join sluis.hold_events e on e.hold_id = h.id
                    where coalesce(h.lifted_at, 'infinity') > a.created_at
                        and e.at < case when l.state in ('verified', 'cancelled', 'rejected')
                            then l.updated_at else 'infinity' end
                        and h.scope in (
                            '"everything"', jsonb_build_object('pool', l.pool),
                            jsonb_build_object('operation', l.operation),
                            jsonb_build_object('endpoint', split_part(l.operation, ':', 1)))
                    order by e.at
                )
            ) as "json!: _"
            from sluis.actions a join sluis.ledger l using (id) where a.id = $1"#,
            id.0,
        )
        .fetch_one(&self.pool)
        .await?;
        Ok(history.0)
    }
}
