//! Opens the configured database.

use std::sync::Arc;

use sluis_engine::runtime::active_config::register_operations;
use sluis_store::{Store, db::managed::ManagedPostgres, queue::operations::RegistrationMode};

use crate::error::{CliError, CliResult};
use sluis_config::{Database, LoadedConfig};

pub struct Ledger {
    pub store: Store,
    /// Keeps a managed server running.
    pub managed: Option<Arc<ManagedPostgres>>,
}

impl Ledger {
    /// Creates or migrates the ledger if necessary, and registers the operations for intake.
    pub async fn prepare(config: &LoadedConfig, mode: RegistrationMode) -> CliResult<Self> {
        let ledger = Self::connect_and_migrate(config).await?;
        register_operations(&ledger.store, &config.engine, mode).await?;
        Ok(ledger)
    }

    /// Migrates the ledger without registering operations. For commands that may run before the
    /// first start, and that must work regardless of edits to the configuration.
    pub async fn connect_and_migrate(config: &LoadedConfig) -> CliResult<Self> {
        let ledger = Self::connect(config).await?;
        ledger.store.migrate().await?;
        Ok(ledger)
    }

    /// Opens an existing ledger. Fails if there is none, or if its schema version does not match.
    pub async fn open(config: &LoadedConfig) -> CliResult<Self> {
        if let Database::Managed(directory) = &config.database
            && !ManagedPostgres::exists(directory)
        {
            let directory = directory.display();
            return Err(CliError::failed(format!(
                "{directory} has no ledger yet; `sluis run` creates one"
            )));
        }
        let ledger = Self::connect(config).await?;
        ledger.store.check_schema().await?;
        Ok(ledger)
    }

    /// Connects to the database without checking its schema.
    pub async fn connect(config: &LoadedConfig) -> CliResult<Self> {
        let (address, managed) = match &config.database {
            Database::Url(url) => (url.parse().map_err(CliError::usage)?, None),
            Database::Managed(directory) => {
                let managed = ManagedPostgres::start(directory)?;
                (managed.get_address(), Some(managed.into()))
            }
        };
        Ok(Self { store: Store::connect(&address).await?, managed })
    }
}
