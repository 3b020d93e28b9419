//! The validated configuration that the engine uses.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    contract::{Endpoint, Operation, Route, flow::Flow, source::Source},
    http::credentials::Secret,
    limits::{backoff::JitterSample, hold::HoldScope},
    machine::TransitionContext,
    reconcile::Reconciliation,
    value::{
        pool::{PerPool, Pool},
        suggestion::UnknownName,
        time::{Timestamp, Zone},
    },
};

use crate::sales::{SalesConfig, SalesProfiles};

pub struct Config {
    pub settings: WorkerSettings,
    pub endpoints: Vec<Arc<Endpoint>>,
    pub operations: Vec<Arc<Operation>>,
    /// Only the sources that the rest of the configuration refers to.
    pub sources: Vec<Arc<Source>>,
    pub flows: Vec<Arc<Flow>>,
    pub sales: Vec<Arc<SalesConfig>>,
    pub sales_profiles: SalesProfiles,
    /// Includes the built-in one of each `[sales]` table.
    pub reconciliations: Vec<Arc<Reconciliation>>,
    /// Whether the team's only member may release their own corrections.
    pub one_person_team: bool,
    /// The time zone in which the console shows times.
    pub time_zone: Zone,
    /// The external URL of the console.
    pub public_url: Option<url::Url>,
    pub alerts: Option<AlertConfig>,
    /// The retention period: payloads that have been settled for longer are erased.
    pub purge_after: Option<Duration>,
    /// The version and a hash of the configuration, used to compare replicas.
    pub label: String,
}

#[derive(Clone, Copy, Debug)]
pub struct WorkerSettings {
    pub lease: Duration,
    pub shutdown_grace: Duration,
    /// The maximum time that new work waits if its notification is lost.
    pub poll_interval: Duration,
    /// The maximum number of in-flight requests in this process.
    pub concurrency: PerPool<usize>,
}

pub struct AlertConfig {
    /// The webhook URL, which is itself a credential.
    pub webhook_url: Secret,
    pub interval: Duration,
}

/// The reason that the scope of a hold is invalid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScopeError {
    #[error(transparent)]
    UnknownName(#[from] UnknownName),
    #[error("specify at most one of endpoint, operation and pool")]
    MultipleScopes,
}

fn find_by_name<'a, T>(
    kind: &'static str,
    items: &'a [Arc<T>],
    get_name: fn(&T) -> &str,
    name: &str,
) -> Result<&'a Arc<T>, UnknownName> {
    items
        .iter()
        .find(|item| get_name(item) == name)
        .ok_or_else(|| UnknownName::new(kind, name, items.iter().map(|item| get_name(item))))
}

impl Config {
    pub fn get_endpoint(&self, name: &str) -> Result<&Arc<Endpoint>, UnknownName> {
        find_by_name("endpoint", &self.endpoints, |endpoint| &endpoint.name, name)
    }

    pub fn get_operation(&self, name: &str) -> Result<&Arc<Operation>, UnknownName> {
        find_by_name("operation", &self.operations, |operation| &operation.name, name)
    }

    /// Returns `true` if `name`, which may identify a flow or an operation, refers to a flow.
    pub fn is_flow_name(&self, name: &str) -> bool {
        !name.contains(':') && !self.flows.is_empty()
    }

    pub fn get_flow(&self, name: &str) -> Result<&Arc<Flow>, UnknownName> {
        find_by_name("flow", &self.flows, |flow| &flow.name, name)
    }

    pub fn get_sales(&self, name: &str) -> Result<&Arc<SalesConfig>, UnknownName> {
        find_by_name("[sales] table", &self.sales, |sales| &sales.mapping.name, name)
    }

    /// Returns the `[sales]` table that books the items of `source`.
    pub fn find_sales(&self, source: &Source) -> Option<&Arc<SalesConfig>> {
        self.sales.iter().find(|sales| sales.shop.orders.source.name == source.name)
    }

    pub fn get_reconciliation(&self, name: &str) -> Result<&Arc<Reconciliation>, UnknownName> {
        find_by_name(
            "reconciliation",
            &self.reconciliations,
            |reconciliation| &reconciliation.name,
            name,
        )
    }

    pub fn list_reconciliation_names(&self) -> Vec<&str> {
        self.reconciliations.iter().map(|reconciliation| reconciliation.name.as_str()).collect()
    }

    /// Resolves the scope of a hold. At most one of `endpoint`, `operation` and `pool` may be set.
    pub fn resolve_scope(
        &self,
        endpoint: Option<&str>,
        operation: Option<&str>,
        pool: Option<Pool>,
    ) -> Result<HoldScope, ScopeError> {
        Ok(match (endpoint, operation, pool) {
            (None, None, None) => HoldScope::Everything,
            (Some(name), None, None) => HoldScope::Endpoint(self.get_endpoint(name)?.name.clone()),
            (None, Some(name), None) => {
                HoldScope::Operation(self.get_operation(name)?.name.clone())
            }
            (None, None, Some(pool)) => HoldScope::Pool(pool),
            _ => return Err(ScopeError::MultipleScopes),
        })
    }

    /// Returns the source `name`, if a flow or a `[sales]` table maps its records.
    pub fn get_mapped_source(&self, name: &str) -> Result<&Arc<Source>, UnknownName> {
        let found = self.iter_mapped_sources().find(|source| source.name == name);
        found.ok_or_else(|| {
            UnknownName::new(
                "source of a flow or of [sales]",
                name,
                self.iter_mapped_sources().map(|source| source.name.as_str()),
            )
        })
    }

    pub fn iter_mapped_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.iter().filter(|source| {
            self.iter_source_flows(source).next().is_some() || self.find_sales(source).is_some()
        })
    }

    pub fn list_mapped_source_names(&self) -> Vec<&str> {
        self.iter_mapped_sources().map(|source| source.name.as_str()).collect()
    }

    pub fn iter_source_flows(&self, source: &Arc<Source>) -> impl Iterator<Item = &Arc<Flow>> {
        self.flows
            .iter()
            .filter(|flow| flow.sources.iter().any(|flow_source| Arc::ptr_eq(flow_source, source)))
    }

    /// Returns the endpoints that receive requests, which excludes those that only send webhooks.
    pub fn iter_outbound_endpoints(&self) -> impl Iterator<Item = &Arc<Endpoint>> {
        let write_routes = self.operations.iter().flat_map(|operation| operation.iter_routes());
        let read_routes = self
            .sources
            .iter()
            .filter(|source| source.listing.is_some() || source.bulk.is_some())
            .map(|source| &source.route);
        let names: Vec<_> = write_routes
            .chain(read_routes)
            .chain(self.sales_profiles.list_routes())
            .map(|route| &route.endpoint.name)
            .collect();
        self.endpoints
            .iter()
            .filter(move |endpoint| !endpoint.reads.is_empty() || names.contains(&&endpoint.name))
    }

    /// Returns every route through which a request can be sent.
    pub fn iter_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.operations
            .iter()
            .flat_map(|operation| operation.iter_routes())
            .chain(self.sources.iter().map(|source| &source.route))
            .chain(self.sales_profiles.list_routes())
    }
}

impl WorkerSettings {
    pub fn build_transition_context(&self, now: Timestamp) -> TransitionContext {
        TransitionContext { now, lease_duration: self.lease, jitter: JitterSample(rand::random()) }
    }

    /// Returns how long a round may stall before the database terminates it.
    pub fn get_stall_timeout(&self) -> Duration {
        (self.lease / 2).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LoadedConfig, SecretsMode};

    #[test]
    fn unknown_name_or_multiple_scopes_are_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sluis.toml");
        let text = r#"
            database.url = "postgres://127.0.0.1:1/sluis"
            [endpoints.books]
            base_url = "http://127.0.0.1:1"
            budgets = "unlimited"
            reads.accounts.path = "/accounts"
        "#;
        std::fs::write(&path, text).unwrap();
        let config =
            LoadedConfig::load_without_environment(&path, SecretsMode::Required).unwrap().engine;
        assert_eq!(
            config.resolve_scope(Some("boks"), None, None),
            Err(ScopeError::UnknownName(UnknownName::new("endpoint", "boks", ["books"])))
        );
        assert_eq!(
            config.resolve_scope(Some("books"), None, Some(Pool::Live)),
            Err(ScopeError::MultipleScopes)
        );
    }
}
