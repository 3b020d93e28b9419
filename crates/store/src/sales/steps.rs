//! What the ledger has of an order's steps.

use serde::Deserialize;
use sluis_core::{
    action::{
        history::HistoryDetail,
        state::{Reason, State},
    },
    value::{id::ActionId, text::truncate_text, time::Timestamp},
};
use sluis_sales::state::{ActionStatus, OrderState, StepAction, StepActions, StepKind};
use sqlx::PgConnection;

use crate::{Result, Store, intake::Intake, unwrap_rows};

/// What the ledger has of an order, apart from its own row.
#[derive(Debug, Default)]
pub struct OrderActions {
    pub steps: StepActions,
    /// The time up to which other operations have booked the order.
    pub booked_elsewhere_at: Option<Timestamp>,
}

/// Selects the actions of one order.
#[derive(Clone, Copy)]
pub struct OrderSelector<'a> {
    pub business_key: &'a str,
    pub state: &'a OrderState,
    pub books_endpoint: &'a str,
    /// The operations outside `[sales]` that create documents in the same accounting system.
    pub other_operations: &'a [String],
}

#[derive(Deserialize)]
struct StepRow {
    step_name: String,
    id: ActionId,
    operation: String,
    revision: i32,
    state: State,
    reason: Option<String>,
    is_open: bool,
    may_exist: bool,
    target_id: Option<String>,
    updated_at: Timestamp,
    /// Only of an action that failed.
    #[serde(deserialize_with = "crate::db::stored::deserialize")]
    detail: Option<HistoryDetail>,
}

impl Store {
    pub async fn get_order_actions(&self, selector: OrderSelector<'_>) -> Result<OrderActions> {
        select_order_actions(&mut *self.pool.acquire().await?, selector).await
    }
}

impl Intake {
    /// Locks the order's open actions first, so that none is sent before the transaction ends.
    /// Returns `None` if a worker has locked one: to wait for it could deadlock with that worker.
    pub async fn try_lock_order_actions(
        &mut self,
        selector: OrderSelector<'_>,
    ) -> Result<Option<OrderActions>> {
        let keys: Vec<_> = selector.state.steps.values().map(|step| &step.business_key).collect();
        if !keys.is_empty() {
            let query = sqlx::query_scalar!(
                r#"with open as materialized (
                    select action_id from sluis.queue
                    where action_id = any(array(select id from sluis.actions where business_key = any($1)))
                ),
                locked as (
                    select from sluis.queue where action_id = any(array(select action_id from open)) for update skip locked
                )
                select (select count(*) from locked) = (select count(*) from open) as "value!""#,
                keys as _,
            );
            let has_all_locks: bool = query.fetch_one(&mut *self.transaction).await?;
            if !has_all_locks {
                return Ok(None);
            }
        }
        select_order_actions(&mut self.transaction, selector).await.map(Some)
    }
}

async fn select_order_actions(
    connection: &mut PgConnection,
    selector: OrderSelector<'_>,
) -> Result<OrderActions> {
    Ok(OrderActions {
        steps: select_step_actions(connection, selector).await?,
        booked_elsewhere_at: select_external_booking_time(connection, selector).await?,
    })
}

/// The key identifies a step's action, so that a renamed operation or endpoint does not hide it.
/// Only a contact's key can exist for several operations.
async fn select_step_actions(
    connection: &mut PgConnection,
    selector: OrderSelector<'_>,
) -> Result<StepActions> {
    let steps = &selector.state.steps;
    if steps.is_empty() {
        return Ok(StepActions::new());
    }
    let operations =
        steps.values().map(|step| step.kind.get_operation_name(selector.books_endpoint));
    let query = sqlx::query_scalar!(
        r#"select json_build_object(
            'step_name', step.name, 'id', a.id, 'operation', a.operation, 'revision', a.revision,
            'state', coalesce(q.state, t.state), 'reason', t.reason, 'is_open', q.state is not null,
            'may_exist', q.may_exist is true, 'target_id', t.target_id, 'updated_at', coalesce(t.at, a.created_at),
            'detail', case when q.state in ('failed', 'rejected') then t.detail end) as "json!: _"
        from unnest($1::text[], $2::text[], $3::text[]) step (name, business_key, operation),
        lateral (
            select a.id, a.revision, a.created_at, o.name as operation
            from sluis.actions a join sluis.operations o on o.id = a.operation_id
            where a.business_key = step.business_key collate "C"
            order by o.name = step.operation desc, a.revision desc limit 1
        ) a
        left join lateral (select * from sluis.queue where action_id = a.id offset 0) q on true
        left join lateral (select * from sluis.transitions where action_id = a.id order by seq desc limit 1) t on true"#,
        steps.keys().collect::<Vec<_>>() as _,
        steps.values().map(|step| &step.business_key).collect::<Vec<_>>() as _,
        operations.collect::<Vec<_>>() as _,
    );
    let rows: Vec<StepRow> = unwrap_rows(query.fetch_all(connection).await?);
    let convert = |row: StepRow| {
        let status = row.get_status();
        let StepRow { step_name, id, operation, target_id, updated_at, .. } = row;
        (step_name, StepAction { id, operation, status, target_id, updated_at })
    };
    Ok(rows.into_iter().map(convert).collect())
}

/// An action covers the entries up to and including the second of its source version. Without such
/// a version, as for an import, it covers those before its intake.
///
/// An operation that the configuration no longer has counts if it wrote where invoices are created.
async fn select_external_booking_time(
    connection: &mut PgConnection,
    selector: OrderSelector<'_>,
) -> Result<Option<Timestamp>> {
    let query = sqlx::query_scalar!(
        "select max(case when version.series like 'time%' then to_timestamp(version.rank + 1) else l.created_at end)
        from (
            select id from sluis.actions
            where business_key >= $1 and business_key < $1 || ';'
                and (business_key = $1 or starts_with(business_key, $1 || ':'))
                and operation_id in (
                    select id from sluis.operations
                    where name = any($2) or (
                        destination = (select destination from sluis.operations where name = $3) and name not like '%:sales-%'
                    )
                )
        ) a,
        lateral (select * from sluis.ledger where id = a.id offset 0) l,
        lateral sluis.parse_version(l.source_version) version
        where l.state not in ('cancelled', 'rejected') or l.reason in ('booked_by_hand', 'acknowledged') or l.deadline is not null",
        selector.business_key,
        selector.other_operations,
        StepKind::Invoice.get_operation_name(selector.books_endpoint),
    );
    let time = query.fetch_one(connection).await?;
    Ok(time.map(Into::into))
}

impl StepRow {
    fn get_status(&self) -> ActionStatus {
        let reason = self.reason.as_deref().and_then(|reason| reason.parse().ok());
        match self.state {
            State::Verified => ActionStatus::Verified,
            _ if !self.is_open => match reason {
                Some(Reason::Superseded | Reason::Corrected | Reason::Withdrawn) => {
                    ActionStatus::Withdrawn
                }
                _ => ActionStatus::EndedByUser,
            },
            State::Failed | State::Rejected => ActionStatus::Failed(self.format_error(reason)),
            State::WriteUnconfirmed => ActionStatus::Sent,
            _ if self.may_exist || self.revision > 1 => ActionStatus::Sent,
            _ => ActionStatus::Unsent,
        }
    }

    fn format_error(&self, reason: Option<Reason>) -> String {
        let response = self.detail.as_ref().and_then(|detail| detail.response.as_ref());
        let parts = [
            reason.map(|reason| reason.get_description().to_owned()),
            response.map(|response| {
                format!("{} {}", response.status, truncate_text(&response.body, 300))
            }),
            self.detail.as_ref().and_then(|detail| detail.note.clone()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
    }
}
