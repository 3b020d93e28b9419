//! Loads the configuration that replaces a running daemon's.

use std::path::Path;

use sluis_config::{ConfigErrors, LoadedConfig, SecretsMode};
use sluis_engine::runtime::active_config::ActivationError;

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    InvalidConfig(#[from] ConfigErrors),
    #[error("a change to [database], [server] or [log] needs a restart")]
    RestartRequired,
    #[error(transparent)]
    Activation(#[from] ActivationError),
}

/// Loads `path`, and rejects it if a setting that applies only at startup differs from `old`.
pub fn load_replacement_config(
    path: &Path,
    old: &LoadedConfig,
) -> Result<LoadedConfig, ReloadError> {
    let new = LoadedConfig::load(path, SecretsMode::Required)?;
    if (&new.database, new.listen, new.client_timeout, new.log)
        != (&old.database, old.listen, old.client_timeout, old.log)
    {
        return Err(ReloadError::RestartRequired);
    }
    Ok(new)
}

#[cfg(test)]
mod tests {
    use std::{assert_matches, fs};

    use super::*;

    #[test]
    fn invalid_file_or_changed_listen_address_is_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sluis.toml");
        let text = r#"
            database.url = "postgres://127.0.0.1:1/sluis"
            server.listen = "127.0.0.1:2"
        "#;
        fs::write(&path, text).unwrap();
        let old = LoadedConfig::load(&path, SecretsMode::Required).unwrap();
        let reload_text = |text: &str| {
            fs::write(&path, text).unwrap();
            load_replacement_config(&path, &old).err()
        };
        assert_matches!(reload_text("[server"), Some(ReloadError::InvalidConfig(_)));
        assert_matches!(reload_text(&text.replace(":2", ":3")), Some(ReloadError::RestartRequired));
    }
}
