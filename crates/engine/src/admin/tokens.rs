//! Commands for access tokens and their console sessions.

use std::time::Duration;

use sluis_core::review::roles::Role;
use sluis_store::auth::tokens::TokenInfo;

use super::{Admin, AdminError};

impl Admin<'_> {
    /// Returns the new token's secret.
    pub async fn create_token(&self, name: &str, roles: &[Role]) -> Result<String, AdminError> {
        self.require_role(&[Role::Technical])?;
        let secret = self.store.create_token(name, roles).await?;
        secret.ok_or_else(|| {
            AdminError::Conflict(format!("a token named {name} exists; revoke it first"))
        })
    }

    pub async fn list_tokens(&self) -> Result<Vec<TokenInfo>, AdminError> {
        self.require_role(&[Role::Technical])?;
        Ok(self.store.list_tokens().await?)
    }

    /// Returns the secret of a single-use sign-in link for the token `name`.
    pub async fn create_sign_in_link(
        &self,
        name: &str,
        ttl: Duration,
    ) -> Result<String, AdminError> {
        self.require_role(&[Role::Technical])?;
        self.store.create_session(name, true, ttl).await?.ok_or_else(|| to_not_found_error(name))
    }

    /// Returns the number of sessions and sign-in links that were deleted.
    pub async fn delete_token_sessions(&self, name: &str) -> Result<u64, AdminError> {
        self.require_role(&[Role::Technical])?;
        Ok(self.store.delete_token_sessions(name).await?)
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), AdminError> {
        self.require_role(&[Role::Technical])?;
        self.store.revoke_token(name).await?.then_some(()).ok_or_else(|| to_not_found_error(name))
    }
}

fn to_not_found_error(name: &str) -> AdminError {
    AdminError::NotFound(format!("no valid token is named {name}"))
}
