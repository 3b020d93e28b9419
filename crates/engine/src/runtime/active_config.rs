//! The active configuration: a `Config` with its registered operations and endpoint clients.

use std::{collections::HashMap, sync::Arc};

use sluis_core::{
    contract::{Operation, Route},
    value::time::{Date, Timestamp},
};
use sluis_store::{
    Store,
    queue::operations::{OperationId, RegistrationMode},
};
use tokio::sync::Mutex;

use crate::client::{EndpointClient, PoolRegistry};
use sluis_config::{Config, WorkerSettings};

pub struct ActiveConfig {
    pub config: Arc<Config>,
    pub(crate) settings: WorkerSettings,
    pub(crate) operations: HashMap<OperationId, Arc<Operation>>,
    /// Keyed by endpoint name.
    pub(crate) clients: HashMap<String, Arc<EndpointClient>>,
    /// Keyed by the endpoint name of each accounting system.
    pub(crate) lock_dates: HashMap<String, Mutex<LockDate>>,
}

/// The cached period lock of an accounting system.
#[derive(Default)]
pub(crate) struct LockDate {
    pub read_at: Timestamp,
    pub locked_until: Option<Date>,
}

#[derive(Debug, thiserror::Error)]
pub enum ActivationError {
    #[error(transparent)]
    Store(#[from] sluis_store::StoreError),
    #[error("cannot set up HTTPS: {0}")]
    Http(#[from] reqwest::Error),
}

impl ActiveConfig {
    /// Registers the operations for intake, and creates the endpoint clients.
    pub async fn new(store: &Store, config: &Arc<Config>) -> Result<Self, ActivationError> {
        Ok(Self {
            operations: register_operations(store, config, RegistrationMode::Upsert).await?,
            ..Self::connect(store, config)?
        })
    }

    /// Registers no operation, so it can only send reads that belong to no action.
    pub async fn new_for_reads(
        store: &Store,
        config: &Arc<Config>,
    ) -> Result<Self, ActivationError> {
        store.create_meters(&config.iter_routes().cloned().collect::<Vec<_>>()).await?;
        Self::connect(store, config)
    }

    fn connect(store: &Store, config: &Arc<Config>) -> Result<Self, ActivationError> {
        let mut registry = PoolRegistry::default();
        let mut clients = HashMap::new();
        for Route { endpoint, .. } in config.iter_routes().map(AsRef::as_ref) {
            if !clients.contains_key(&endpoint.name) {
                clients.insert(
                    endpoint.name.clone(),
                    EndpointClient::new(endpoint, store, &mut registry)?.into(),
                );
            }
        }
        Ok(Self {
            config: config.clone(),
            settings: config.settings,
            operations: HashMap::new(),
            clients,
            lock_dates: config
                .sales
                .iter()
                .map(|sales| (sales.get_books_endpoint().into(), Mutex::default()))
                .collect(),
        })
    }

    pub(crate) fn get_client(&self, route: &Route) -> &Arc<EndpointClient> {
        &self.clients[&route.endpoint.name]
    }
}

/// Registers the operations for intake, and creates the meters that all replicas share.
pub async fn register_operations(
    store: &Store,
    config: &Config,
    mode: RegistrationMode,
) -> sluis_store::Result<HashMap<OperationId, Arc<Operation>>> {
    store.create_meters(&config.iter_routes().cloned().collect::<Vec<_>>()).await?;
    store.register_operations(&config.operations, mode).await
}
