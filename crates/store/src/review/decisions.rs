//! The `decisions` table, and what a decision changes outside the queue.

use serde::Deserialize;
use serde_json::Value;
use sluis_core::{
    review::{DecisionKind, ItemId},
    value::{id::ActionId, time::Timestamp},
};

use crate::{
    Result, Store, collect_column,
    db::transaction::Transaction,
    intake::{IntakeError, classify_intake_error, finish_savepoint, set_savepoint},
    to_json,
};

/// A decision about one item.
pub struct NewDecision {
    pub item: ItemId,
    pub business_key: Option<String>,
    pub action_id: Option<ActionId>,
    /// When the item began to need review. An earlier failure in its action's history takes
    /// precedence.
    pub since: Option<Timestamp>,
    pub comment: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct DecisionRow {
    pub at: Timestamp,
    pub author: String,
    #[serde(rename = "way")]
    pub kind: String,
    #[serde(rename = "why")]
    pub reason: String,
    pub item: String,
    #[serde(rename = "remark")]
    pub comment: Option<String>,
}

impl Transaction {
    pub async fn insert_decisions(
        &mut self,
        author: &str,
        kind: DecisionKind,
        reason: &str,
        decisions: &[NewDecision],
    ) -> Result<()> {
        sqlx::query!(
            "insert into sluis.decisions (author, way, why, item, business_key, action_id, payload_hash, waited, remark)
            select $1, $2, $3, item, key, action, (select payload_hash from sluis.actions where id = action),
                now() - least(since, (
                    select min(at) from sluis.transitions
                    where action_id = action and item like 'action%'
                        and (sluis.needs_review(state) or reason in ('outcome_unknown', 'unreachable'))
                )),
                remark
            from unnest($4::text[], $5::text[], $6::bigint[], $7::timestamptz[], $8::text[]) d (item, key, action, since, remark)",
            author,
            <&str>::from(kind),
            reason,
            collect_column(decisions, |decision| decision.item.to_string()) as _,
            collect_column(decisions, |decision| decision.business_key.as_deref()) as _,
            collect_column(decisions, |decision| decision.action_id.map(|id| id.0)) as _,
            collect_column(decisions, |decision| decision.since.map(chrono::DateTime::from)) as _,
            collect_column(decisions, |decision| decision.comment.as_deref()) as _,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }

    /// Closes a review item that is not an action. With `should_retry`, its record is mapped again.
    /// Returns `false` if the item was already closed.
    pub async fn close_review_item(
        &mut self,
        id: ItemId,
        should_retry: bool,
        author: &str,
        reason: &str,
    ) -> Result<bool> {
        // An item that is retried is closed without an author, so that it can open again.
        let query = sqlx::query_scalar!(
            r#"with closed as (
                update sluis.review_items set closed_at = clock_timestamp(), closed_by = case when not $3 then $4 end, close_reason = $5
                where kind = $1 and coalesce(subject_id, id) = $2 and closed_at is null
                returning kind, subject_id
            ),
            record as (
                update sluis.records set
                    state = case when $3 then 'new' else 'dismissed' end, failures = 0,
                    note = case when $3 then note else format('%s; dismissed by %s: %s', note, $4::text, $5::text) end
                where id in (select subject_id from closed where kind = 'record') and state in ('new', 'unread', 'stuck')
            )
            select exists (select from closed) as "exists!""#,
            <&str>::from(id.kind),
            id.number,
            should_retry,
            author,
            reason,
        );
        Ok(query.fetch_one(&mut self.0).await?)
    }

    /// Creates the next revision of action `id`. Returns `None` if one already exists.
    pub async fn create_revision(
        &mut self,
        id: ActionId,
        payload: &Value,
        author: &str,
        reason: &str,
    ) -> Result<Option<ActionId>, IntakeError> {
        set_savepoint(&mut self.0).await?;
        let query = sqlx::query_scalar!(
            "select sluis.create_revision($1, $2::jsonb, $3, $4)",
            id.0,
            to_json(payload) as _,
            author,
            reason
        );
        let result = query.fetch_one(&mut self.0).await;
        let revision_id: Option<i64> = finish_savepoint(
            &mut self.0,
            result.map_err(|error| classify_intake_error(error, &[])),
        )
        .await?;
        Ok(revision_id.map(ActionId))
    }
}

impl Store {
    pub async fn list_decisions_by_key(&self, business_key: &str) -> Result<Vec<DecisionRow>> {
        let query = sqlx::query_as!(
            DecisionRow,
            "select at, author, way as kind, why as reason, item, remark as comment
            from sluis.decisions where business_key = $1 order by id",
            business_key,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
