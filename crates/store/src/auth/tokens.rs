//! The `tokens` table. Only a hash of each token is stored.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sluis_core::{
    review::roles::{Principal, Role},
    value::time::Timestamp,
};

use crate::{Result, Store, to_decode_error};

#[derive(Clone, Debug, Deserialize)]
pub struct TokenInfo {
    pub name: String,
    pub roles: Vec<Role>,
    pub created_at: Timestamp,
}

impl From<TokenInfo> for Principal {
    fn from(TokenInfo { name, roles, .. }: TokenInfo) -> Self {
        Self { name, roles, is_authenticated: true }
    }
}

/// The columns of `sluis.tokens` that [`TokenInfo`] is decoded from.
pub(super) struct TokenRow {
    pub name: String,
    pub roles: Vec<String>,
    pub created_at: DateTime<Utc>,
}

impl TokenRow {
    pub fn decode(self) -> Result<TokenInfo> {
        let roles = self.roles.iter().map(|role| role.parse().map_err(to_decode_error));
        Ok(TokenInfo {
            name: self.name,
            roles: roles.collect::<Result<_>>()?,
            created_at: self.created_at.into(),
        })
    }
}

impl Store {
    /// Returns the new token, or `None` if `name` is already in use.
    pub async fn create_token(&self, name: &str, roles: &[Role]) -> Result<Option<String>> {
        let token = format!("sluis_{}", generate_secret());
        let query = sqlx::query!(
            "insert into sluis.tokens (name, roles, hash) values ($1, $2, $3) on conflict do nothing",
            name,
            roles.iter().map(Role::to_string).collect::<Vec<_>>() as _,
            compute_hash(&token),
        );
        Ok((query.execute(&self.pool).await?.rows_affected() > 0).then_some(token))
    }

    pub async fn find_token(&self, token: &str) -> Result<Option<TokenInfo>> {
        let query = sqlx::query_as!(
            TokenRow,
            "select name, roles, created_at from sluis.tokens where hash = $1 and revoked_at is null",
            compute_hash(token)
        );
        query.fetch_optional(&self.pool).await?.map(TokenRow::decode).transpose()
    }

    pub async fn list_tokens(&self) -> Result<Vec<TokenInfo>> {
        let query = sqlx::query_as!(
            TokenRow,
            "select name, roles, created_at from sluis.tokens where revoked_at is null order by name"
        );
        query.fetch_all(&self.pool).await?.into_iter().map(TokenRow::decode).collect()
    }

    /// Returns `false` if no active token is named `name`.
    pub async fn revoke_token(&self, name: &str) -> Result<bool> {
        let query = sqlx::query!(
            "update sluis.tokens set revoked_at = now() where name = $1 and revoked_at is null",
            name,
        );
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }
}

pub(crate) fn generate_secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

pub(crate) fn compute_hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}
