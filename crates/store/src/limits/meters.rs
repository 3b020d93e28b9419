//! The `meters` table: the state of budgets and endpoints that replicas share.

use std::{collections::HashMap, sync::Arc};

use chrono::{DateTime, Utc};
use sluis_core::{contract::Route, limits::meters::Meters};

use crate::{
    Result, Store,
    db::{
        stored::{self, StoredFormat},
        transaction::Transaction,
    },
    to_decode_error,
};

const BUDGET_PREFIX: &str = "budget ";
const ENDPOINT_PREFIX: &str = "endpoint ";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MeterKey(String);

impl MeterKey {
    /// Returns the keys of the meters that a request of `route` is charged to.
    pub fn list_for_route(route: &Route) -> impl Iterator<Item = Self> {
        let budgets =
            route.budgets.iter().map(|budget| Self([BUDGET_PREFIX, &budget.name].concat()));
        budgets.chain([Self([ENDPOINT_PREFIX, &route.endpoint.name].concat())])
    }
}

struct MeterRow {
    key: String,
    state: String,
    now: DateTime<Utc>,
}

fn decode_meters(rows: Vec<MeterRow>) -> Result<Meters> {
    let mut meters = Meters::default();
    for MeterRow { key, state, now } in rows {
        meters.now = meters.now.max(now.into());
        if let Some(name) = key.strip_prefix(BUDGET_PREFIX) {
            meters.budgets.insert(name.into(), parse_state(&state)?);
        } else if let Some(name) = key.strip_prefix(ENDPOINT_PREFIX) {
            meters.endpoints.insert(name.into(), parse_state(&state)?);
        }
    }
    Ok(meters)
}

impl Transaction {
    /// Locks the meters of `keys`, waiting for other replicas' rounds. `Meters::now` is read after
    /// that wait.
    pub async fn lock_meters(
        &mut self,
        keys: impl IntoIterator<Item = MeterKey>,
    ) -> Result<Meters> {
        let keys: Vec<_> = keys.into_iter().map(|key| key.0).collect();
        let query = sqlx::query_as!(
            MeterRow,
            r#"with locked as materialized (
                select key, state from sluis.meters where key = any($1) order by key for update
            )
            select key, state::text as "state!", clock_timestamp() as "now!" from locked"#,
            &keys,
        );
        let rows = query.fetch_all(&mut self.0).await?;
        if rows.len() < keys.len() {
            return Err(crate::SchemaError::MissingMeter.into());
        }
        decode_meters(rows)
    }

    /// Writes the `meters` that differ from `original`.
    pub async fn save_meters(&mut self, meters: &Meters, original: &Meters) -> Result<()> {
        let budgets = list_changed_states(BUDGET_PREFIX, &meters.budgets, &original.budgets);
        let endpoints =
            list_changed_states(ENDPOINT_PREFIX, &meters.endpoints, &original.endpoints);
        let (keys, states): (Vec<_>, Vec<_>) = budgets.chain(endpoints).unzip();
        if !keys.is_empty() {
            sqlx::query!(
                "update sluis.meters m set state = new.state::json
                from unnest($1::text[], $2::text[]) new (key, state) where m.key = new.key",
                keys as _,
                states as _,
            )
            .execute(&mut self.0)
            .await?;
        }
        Ok(())
    }
}

impl Store {
    /// Creates the missing meter rows of `routes`.
    pub async fn create_meters(&self, routes: &[Arc<Route>]) -> Result<()> {
        let keys: Vec<_> = routes
            .iter()
            .flat_map(|route| MeterKey::list_for_route(route))
            .map(|key| key.0)
            .collect();
        sqlx::query!(
            "insert into sluis.meters (key)
            select key from unnest($1::text[]) key except select key from sluis.meters order by 1
            on conflict do nothing",
            keys as _,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn load_meters(&self) -> Result<Meters> {
        let query = sqlx::query_as!(
            MeterRow,
            r#"select key, state::text as "state!", clock_timestamp() as "now!" from sluis.meters"#
        );
        decode_meters(query.fetch_all(&self.pool).await?)
    }
}

fn parse_state<T: StoredFormat>(state: &str) -> Result<T> {
    stored::decode(state).map_err(to_decode_error)
}

/// Returns the key and JSON of each changed state. Only the rows in `original` are locked, so only
/// those may be written.
fn list_changed_states<T: StoredFormat + PartialEq>(
    prefix: &str,
    states: &HashMap<String, T>,
    original: &HashMap<String, T>,
) -> impl Iterator<Item = (String, String)> {
    (states.iter())
        .filter(|(name, state)| original.get(*name).is_some_and(|old| old != *state))
        .map(move |(name, state)| ([prefix, name].concat(), stored::encode(state)))
}
