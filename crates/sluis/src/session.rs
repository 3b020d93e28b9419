//! The connection and the principal of a command.

use sluis_config::LoadedConfig;
use sluis_core::review::roles::Principal;
use sluis_engine::admin::Admin;

use crate::{
    database::Ledger,
    error::{CliError, CliResult},
};

/// An open ledger and the principal who runs the command.
pub struct CliSession<'a> {
    ledger: Ledger,
    pub config: &'a LoadedConfig,
    principal: Principal,
}

impl<'a> CliSession<'a> {
    pub async fn open(config: &'a LoadedConfig) -> CliResult<Self> {
        Self::from_ledger(Ledger::open(config).await?, config).await
    }

    /// The principal is the owner of `SLUIS_TOKEN` if that is set, or else the operating system user.
    pub async fn from_ledger(ledger: Ledger, config: &'a LoadedConfig) -> CliResult<Self> {
        let Some(token) = read_variable("SLUIS_TOKEN") else {
            return Ok(Self::for_system_user(ledger, config));
        };
        let token_info = ledger.store.find_token(token.trim()).await?;
        let principal =
            token_info.ok_or(CliError::usage("SLUIS_TOKEN is unknown or revoked"))?.into();
        Ok(Self { ledger, config, principal })
    }

    /// Ignores `SLUIS_TOKEN`. The operating system user has the database credentials, and therefore
    /// every role.
    pub fn for_system_user(ledger: Ledger, config: &'a LoadedConfig) -> Self {
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(read_variable);
        let user = user.unwrap_or_else(|| format!("user {}", rustix::process::getuid().as_raw()));
        Self {
            ledger,
            config,
            principal: Principal::with_every_role(format!("{user} (command line)")),
        }
    }

    pub fn as_admin(&self) -> Admin<'_> {
        Admin { store: &self.ledger.store, config: &self.config.engine, principal: &self.principal }
    }
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
