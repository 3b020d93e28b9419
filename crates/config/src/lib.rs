//! Loads and validates the configuration. The engine only receives validated values.
//!
//! A reader reports an invalid value and continues with a placeholder, so that one run shows every
//! error. If there is any error, no configuration is returned.

mod engine;
pub mod sales;
pub mod schema;
mod sections;
pub mod toml;
mod validate;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sluis_core::named_enum;

pub use self::{
    engine::{AlertConfig, Config, ScopeError, WorkerSettings},
    toml::field::ConfigErrors,
};
use self::{
    sections::{endpoint, root::read_config},
    toml::{
        field::{ConfigReader, Field},
        profile,
        tree::{Node, Value},
    },
};

pub struct LoadedConfig {
    pub database: Database,
    pub listen: SocketAddr,
    pub client_timeout: Duration,
    pub log: Log,
    pub engine: Arc<Config>,
}

/// Does not implement `Debug`, because a URL can contain a password.
#[derive(Clone, PartialEq)]
pub enum Database {
    Url(String),
    Managed(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

named_enum! {
    pub enum LogFormat { Text, Json }
}

named_enum! {
    pub enum LogLevel { Error, Warn, Info, Debug }
}

/// Whether to resolve the providers' secrets. Commands that call no provider run without them.
#[derive(Clone, Copy, PartialEq)]
pub enum SecretsMode {
    Required,
    Unused,
}

impl LoadedConfig {
    /// Loads `file`, with `SLUIS__A__B` environment variables as overrides.
    pub fn load(file: &Path, secrets: SecretsMode) -> Result<Self, ConfigErrors> {
        Self::load_with(file, secrets, Node::overlay_environment)
    }

    /// Loads `file` without environment overrides.
    pub fn load_without_environment(
        file: &Path,
        secrets: SecretsMode,
    ) -> Result<Self, ConfigErrors> {
        Self::load_with(file, secrets, |_, _| {})
    }

    /// As [`Self::load`], but it skips `[sales]`, which may be incomplete. Also returns the names of those tables.
    pub fn load_without_sales(
        file: &Path,
        secrets: SecretsMode,
    ) -> Result<(Self, Vec<String>), ConfigErrors> {
        let mut table_names = Vec::new();
        let config = Self::load_with(file, secrets, |root, reader| {
            root.overlay_environment(reader);
            if let Some(Node { value: Value::Table(tables), .. }) = root.remove("sales") {
                table_names = tables.into_iter().map(|(name, _)| name).collect();
            }
        });
        Ok((config?, table_names))
    }

    fn load_with(
        file: &Path,
        secrets: SecretsMode,
        overlay: impl FnOnce(&mut Node, &ConfigReader),
    ) -> Result<Self, ConfigErrors> {
        let mut root = Node::read_file(file)?;
        let reader = ConfigReader::new(file, secrets);
        overlay(&mut root, &reader);
        profile::expand_profiles(&mut root, &reader, endpoint::KEYS);
        let config = read_config(&Field::from_root(&root, &reader));
        reader.finish().map(|()| config)
    }
}
