//! Aggregate queries over the ledger.

use serde::Deserialize;
use sluis_core::{
    action::state::{Reason, State},
    value::{pool::Pool, time::Timestamp},
};

use crate::{Result, Store, db::column::Named};

/// Open actions with the same operation, pool, state, reason, `in_doubt` and owner.
#[derive(Clone, Debug, Deserialize)]
pub struct ActionGroup {
    pub operation: String,
    pub pool: Pool,
    pub state: State,
    /// `None` also for a reason that this binary does not know.
    pub reason: Option<Reason>,
    pub in_doubt: bool,
    pub owner: String,
    pub count: u64,
    /// The earliest time at which one of the actions entered this state.
    pub since: Timestamp,
    /// The time at which the oldest action first became due.
    pub due_since: Timestamp,
    #[serde(rename = "next_at")]
    pub next_attempt_at: Option<Timestamp>,
    /// The business key of the oldest action.
    #[serde(rename = "example")]
    pub example_key: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ConflictGroup {
    /// The operation's name or, for items without an action, the reconciliation's name or the
    /// cause.
    pub operation: String,
    pub is_sales: bool,
    pub owner: String,
    pub count: u64,
    pub since: Timestamp,
    #[serde(rename = "example")]
    pub example_key: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct SettledCounts {
    pub verified: u64,
    pub cancelled: u64,
}

impl Store {
    pub async fn list_open_action_groups(&self) -> Result<Vec<ActionGroup>> {
        // Only actions that await review are grouped by owner, which avoids a join on the whole
        // queue.
        let query = sqlx::query!(
            r#"select
                o.name as "operation!", q.pool as "pool!: Named<Pool>", q.state as "state!: Named<State>",
                q.reason as "reason?: Named<Reason>", q.in_doubt as "in_doubt!", q.count as "count!",
                q.since as "since!", q.next_attempt_at, coalesce(q.owner, o.owner) as "owner!",
                a.business_key as "example_key!", greatest(a.created_at, a.not_before) as "due_since!"
            from (
                select
                    operation_id, pool, state, reason,
                    in_doubt or (state = 'write_unconfirmed' and target_id is null
                        and leased_by is not null and wake_at < now()) as in_doubt,
                    case when sluis.needs_review(state)
                        then (select owner from sluis.actions where id = action_id) end as owner,
                    count(*), min(since) as since, min(action_id) as oldest,
                    min(wake_at) filter (where leased_by is null and waits_for is null and wake_at < 'infinity') as next_attempt_at
                from sluis.queue group by 1, 2, 3, 4, 5, 6
            ) q
            join sluis.operations o on o.id = q.operation_id
            join sluis.actions a on a.id = q.oldest
            order by o.name, q.pool, q.state, q.reason"#
        );
        let rows = query.fetch_all(&self.pool).await?.into_iter();
        rows.map(|row| {
            Ok(ActionGroup {
                operation: row.operation,
                pool: row.pool.0?,
                state: row.state.0?,
                reason: row.reason.and_then(|reason| reason.0.ok()),
                in_doubt: row.in_doubt,
                owner: row.owner,
                count: row.count.cast_unsigned(),
                since: row.since.into(),
                due_since: row.due_since.into(),
                next_attempt_at: row.next_attempt_at.map(Into::into),
                example_key: row.example_key,
            })
        })
        .collect()
    }

    pub async fn list_conflict_groups(&self) -> Result<Vec<ConflictGroup>> {
        let query = sqlx::query!(
            r#"select coalesce(o.name, case when c.kind = 'difference' then c.scope end, c.cause) as "operation!",
                c.kind = 'sales' as "is_sales!", coalesce(c.owner, a.owner, o.owner) as "owner!",
                count(*) as "count!", min(c.opened_at) as "since!",
                min(coalesce(c.business_key, a.business_key)) as "example_key!"
            from sluis.review_items c
            left join sluis.actions a on a.id = c.action_id
            left join sluis.operations o on o.id = a.operation_id
            where c.closed_at is null and c.kind <> 'record'
            group by 1, 2, 3 order by 1, 3"#
        );
        let query = query.map(|row| ConflictGroup {
            operation: row.operation,
            is_sales: row.is_sales,
            owner: row.owner,
            count: row.count.cast_unsigned(),
            since: row.since.into(),
            example_key: row.example_key,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Counts every action, so its cost grows with the ledger.
    pub async fn count_settled_actions(&self) -> Result<SettledCounts> {
        let query = sqlx::query!(
            r#"select cancelled as "cancelled!", actions - open - without_effect as "verified!"
            from (select count(*) from sluis.actions) a (actions),
                (select count(*) from sluis.queue) q (open),
                (
                    select count(*), count(*) filter (where state = 'cancelled')
                    from sluis.transitions where state = 'cancelled' or reason in ('acknowledged', 'declined', 'corrected')
                ) t (without_effect, cancelled)"#
        );
        let row = query.fetch_one(&self.pool).await?;
        Ok(SettledCounts {
            verified: row.verified.cast_unsigned(),
            cancelled: row.cancelled.cast_unsigned(),
        })
    }

    /// Counts the running daemons, each of which holds a shared advisory lock while it is
    /// connected.
    pub async fn count_daemons(&self) -> Result<i64> {
        Ok(self.list_locked_ids("daemon").await?.len() as i64)
    }
}
