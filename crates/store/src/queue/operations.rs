//! The `operations` table: the part of the configuration that the SQL intake functions use.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;
use sluis_core::contract::{Operation, PreviousName};
use sqlx::PgConnection;

use crate::{RegistrationError, Result, Store, db::transaction::Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
pub struct OperationId(pub(crate) i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistrationMode {
    /// Also updates and renames the registered operations.
    Upsert,
    /// Leaves the registered operations unchanged, since a daemon may run another configuration.
    InsertOnly,
}

impl Store {
    /// Registers `operations` for intake. Returns those that it inserted or updated, by ID.
    pub async fn register_operations(
        &self,
        operations: &[Arc<Operation>],
        mode: RegistrationMode,
    ) -> Result<HashMap<OperationId, Arc<Operation>>> {
        let to_row = |operation: &Arc<Operation>| {
            json!({
                "name": operation.name,
                "reads": if operation.reports_conflicts { operation.collect_template_inputs().to_json() } else { json!({}) },
                "destination": operation.describe_destination(),
                "callback": operation.callback,
                "sets_value": operation.sets_value,
                "allows_backfill": operation.backfill_without_lookup || !operation.lookups.is_empty(),
                "owner": operation.owner,
                "review_within": format!("{} seconds", operation.review_within.as_secs()),
            })
        };
        let mut transaction = self.pool.begin_with(crate::BEGIN).await?;
        let stored_names = apply_renames(&mut transaction, operations, mode).await?;
        let mut operations = operations.to_vec();
        operations.retain(|operation| {
            mode == RegistrationMode::Upsert || !stored_names.contains(&operation.name)
        });
        // A change of `sets_value` would give old actions a new identity.
        let rows = sqlx::query!(
            "insert into sluis.operations as o (
                name, reads, sets_value, allows_backfill, owner, review_within, destination, callback
            )
            select name, reads, sets_value, allows_backfill, owner, review_within, destination, callback
            from jsonb_populate_recordset(null::sluis.operations, $1)
            order by name
            on conflict (name) do update set
                reads = excluded.reads, sets_value = excluded.sets_value, owner = excluded.owner,
                allows_backfill = excluded.allows_backfill, review_within = excluded.review_within,
                destination = excluded.destination, callback = excluded.callback
            where o.sets_value = excluded.sets_value
                or not exists (select from sluis.actions where operation_id = o.id)
            returning id, name",
            operations.iter().map(to_row).collect::<serde_json::Value>() as _,
        )
        .fetch_all(&mut *transaction)
        .await?;
        let ids: HashMap<_, _> =
            rows.into_iter().map(|row| (row.name, OperationId(row.id))).collect();
        let with_id = |operation: &Arc<Operation>| match ids.get(&operation.name) {
            Some(id) => Ok((*id, operation.clone())),
            None => {
                Err(RegistrationError::SetsValueChanged { name: operation.name.clone() }.into())
            }
        };
        let registered = operations.iter().map(with_id).collect::<Result<_>>()?;
        transaction.commit().await?;
        Ok(registered)
    }

    /// Retries the actions that failed to render and the records that failed to map, since the
    /// configuration may have been fixed.
    pub async fn retry_render_failures(&self) -> Result<()> {
        sqlx::query!(
            "update sluis.queue set wake_at = null where action_id in (
                select action_id from sluis.queue
                where wake_at = 'infinity' and reason in ('template_error', 'too_costly')
                for update skip locked
            )",
        )
        .execute(&self.pool)
        .await?;
        self.replay_failed_records(None).await.map(drop)
    }
}

impl Transaction {
    /// Returns the names of all stored operations, including those that this replica has not
    /// configured.
    pub async fn get_operation_names(&mut self) -> Result<HashMap<OperationId, String>> {
        let rows =
            sqlx::query!("select id, name from sluis.operations").fetch_all(&mut self.0).await?;
        Ok(rows.into_iter().map(|row| (OperationId(row.id), row.name)).collect())
    }
}

/// Renames the stored operations according to `formerly`. Otherwise every action would be new under
/// the new name, and be sent again. Returns an error if a new operation looks like a rename but
/// does not set `formerly`. Otherwise returns the names that were stored before.
async fn apply_renames(
    connection: &mut PgConnection,
    operations: &[Arc<Operation>],
    mode: RegistrationMode,
) -> Result<Vec<String>> {
    sqlx::query!("select pg_advisory_xact_lock(hashtext('sluis.register'), 0)")
        .execute(&mut *connection)
        .await?;
    let stored = sqlx::query!("select id, name, former_names, destination from sluis.operations")
        .fetch_all(&mut *connection)
        .await?;
    let mut renames = Vec::new();
    let is_configured = |name: &str| operations.iter().any(|operation| operation.name == name);
    for operation in
        operations.iter().filter(|operation| stored.iter().all(|row| row.name != operation.name))
    {
        let name = &operation.name;
        for row in &stored {
            let stored_name = &row.name;
            match &operation.previous_name {
                PreviousName::Named(former)
                    if former == stored_name && is_configured(stored_name) =>
                {
                    let (name, stored_name) = (name.clone(), stored_name.clone());
                    return Err(
                        RegistrationError::PreviousNameConfigured { name, stored_name }.into()
                    );
                }
                PreviousName::Named(former) if former == stored_name => {
                    if mode == RegistrationMode::InsertOnly {
                        let (name, stored_name) = (name.clone(), stored_name.clone());
                        return Err(RegistrationError::RenamePending { name, stored_name }.into());
                    }
                    rename_operation(connection, row.id, stored_name, name).await?;
                    renames.push((stored_name.as_str(), name.as_str()));
                }
                _ if row.former_names.contains(name) => {
                    let (name, stored_name) = (name.clone(), stored_name.clone());
                    return Err(RegistrationError::AlreadyRenamed { name, stored_name }.into());
                }
                PreviousName::Unspecified
                    if !is_configured(stored_name)
                        && row.destination == operation.describe_destination()
                        && has_actions(connection, row.id).await? =>
                {
                    let (name, stored_name) = (name.clone(), stored_name.clone());
                    return Err(RegistrationError::PossibleRename { name, stored_name }.into());
                }
                _ => {}
            }
        }
        if let PreviousName::Named(former) = &operation.previous_name
            && !stored.is_empty()
            && stored.iter().all(|row| row.name != *former)
        {
            let error = RegistrationError::UnknownPreviousName {
                name: name.clone(),
                previous_name: former.clone(),
                stored_names: stored.iter().map(|row| row.name.clone()).collect(),
            };
            return Err(error.into());
        }
    }
    transfer_endpoint_holds(connection, &renames).await?;
    Ok(stored.into_iter().map(|row| row.name).collect())
}

async fn has_actions(connection: &mut PgConnection, id: i32) -> Result<bool> {
    Ok(sqlx::query_scalar!(
        r#"select exists (select from sluis.actions where operation_id = $1) as "exists!""#,
        id,
    )
    .fetch_one(connection)
    .await?)
}

async fn rename_operation(
    connection: &mut PgConnection,
    id: i32,
    old_name: &str,
    new_name: &str,
) -> Result<()> {
    let query = sqlx::query!(
        "with waiters as (
            update sluis.actions set after = (
                select jsonb_agg(
                    case when named ->> 'operation' = $2 then named || jsonb_build_object('operation', $3::text)
                        else named end
                    order by n)
                from jsonb_array_elements(after) with ordinality a (named, n)
            )
            where after @> jsonb_build_array(jsonb_build_object('operation', $2::text))
        ),
        holds as (
            update sluis.holds set scope = jsonb_build_object('operation', $3::text)
            where scope = jsonb_build_object('operation', $2::text)
        )
        update sluis.operations set name = $3, former_names = array_remove(former_names, $3) || name
        where id = $1",
        id,
        old_name,
        new_name,
    );
    query.execute(connection).await?;
    Ok(())
}

/// Keeps each operation that `renames` moved to another endpoint under the holds of its previous
/// endpoint. Each element of `renames` is the previous and the new name of an operation.
async fn transfer_endpoint_holds(
    connection: &mut PgConnection,
    renames: &[(&str, &str)],
) -> Result<()> {
    for &(old_name, new_name) in renames {
        let [old_endpoint, new_endpoint] = [old_name, new_name].map(get_endpoint_name);
        if old_endpoint == new_endpoint {
            continue;
        }
        let has_one_destination = renames.iter().all(|(old_name, new_name)| {
            get_endpoint_name(old_name) != old_endpoint
                || get_endpoint_name(new_name) == new_endpoint
        });
        if has_one_destination {
            move_endpoint_holds(connection, old_endpoint, new_endpoint).await?;
        }
        copy_endpoint_holds(connection, old_endpoint, new_name).await?;
    }
    Ok(())
}

fn get_endpoint_name(operation_name: &str) -> &str {
    operation_name.split_once(':').map_or(operation_name, |(endpoint, _)| endpoint)
}

/// Moves the active holds of `old_endpoint` to `new_endpoint`, unless an operation remains at
/// `old_endpoint`.
async fn move_endpoint_holds(
    connection: &mut PgConnection,
    old_endpoint: &str,
    new_endpoint: &str,
) -> Result<()> {
    let query = sqlx::query!(
        "update sluis.holds h set scope = jsonb_build_object('endpoint', $2::text)
        where lifted_at is null and scope = jsonb_build_object('endpoint', $1::text)
            and not exists (select from sluis.operations where split_part(name, ':', 1) = $1)
            and not exists (
                select from sluis.holds
                where lifted_at is null and cause = h.cause and scope = jsonb_build_object('endpoint', $2::text)
            )",
        old_endpoint,
        new_endpoint,
    );
    query.execute(connection).await?;
    Ok(())
}

/// Places a copy of each active hold of `endpoint` on `operation`.
async fn copy_endpoint_holds(
    connection: &mut PgConnection,
    endpoint: &str,
    operation: &str,
) -> Result<()> {
    let query = sqlx::query!(
        "with placed as (
            insert into sluis.holds as h (scope, cause, hold_reason, author, until, stage)
            select jsonb_build_object('operation', $2::text), cause, hold_reason, author, until, stage
            from sluis.holds where lifted_at is null and scope = jsonb_build_object('endpoint', $1::text)
            on conflict (scope, cause) where lifted_at is null do update
            set stage = 0, members = '{}', until = excluded.until
            where excluded.stage = 0
            returning id, author, hold_reason
        )
        insert into sluis.hold_events (hold_id, author, kind, event)
        select id, author, 'placed', 'held: ' || hold_reason from placed",
        endpoint,
        operation,
    );
    query.execute(connection).await?;
    Ok(())
}
