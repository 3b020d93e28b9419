//! The `sessions` table. A session has its token's roles, and ends when the token is revoked.

use std::time::Duration;

use super::tokens::{TokenInfo, TokenRow, compute_hash, generate_secret};
use crate::{Result, Store, to_millis};

pub struct Session {
    pub token: TokenInfo,
    /// The CSRF token that forms must submit. It is derived from the session's secret, which
    /// appears in no page.
    pub csrf_token: String,
}

impl Store {
    /// Returns the secret of a new session or, with `is_link`, of a sign-in link. Returns `None` if
    /// no token is named `name`.
    pub async fn create_session(
        &self,
        name: &str,
        is_link: bool,
        ttl: Duration,
    ) -> Result<Option<String>> {
        let secret = generate_secret();
        let query = sqlx::query!(
            "with expired as (delete from sluis.sessions where expires_at < now())
            insert into sluis.sessions (hash, token_id, is_link, expires_at)
            select $1, id, $3, now() + $4::bigint * interval '1ms' from sluis.tokens
            where name = $2 and revoked_at is null",
            compute_hash(&secret),
            name,
            is_link,
            to_millis(ttl),
        );
        Ok((query.execute(&self.pool).await?.rows_affected() > 0).then_some(secret))
    }

    pub async fn find_session(&self, secret: &str) -> Result<Option<Session>> {
        let query = sqlx::query_as!(
            TokenRow,
            "select t.name, t.roles, t.created_at from sluis.sessions s join sluis.tokens t on t.id = s.token_id
            where s.hash = $1 and not is_link and expires_at > now() and revoked_at is null",
            compute_hash(secret),
        );
        let token = query.fetch_optional(&self.pool).await?.map(TokenRow::decode).transpose()?;
        Ok(token.map(|token| Session {
            token,
            csrf_token: hex::encode(compute_hash(&format!("form {secret}"))),
        }))
    }

    /// Deletes a session or consumes a sign-in link. Returns its token if it was still valid.
    pub async fn delete_session(&self, secret: &str, is_link: bool) -> Result<Option<TokenInfo>> {
        let query = sqlx::query_as!(
            TokenRow,
            "delete from sluis.sessions s using sluis.tokens t
            where s.hash = $1 and is_link = $2 and t.id = s.token_id and expires_at > now() and revoked_at is null
            returning t.name, t.roles, t.created_at",
            compute_hash(secret),
            is_link,
        );
        query.fetch_optional(&self.pool).await?.map(TokenRow::decode).transpose()
    }

    /// Deletes the sessions of the token `name`, and returns their count.
    pub async fn delete_token_sessions(&self, name: &str) -> Result<u64> {
        let query = sqlx::query!(
            "delete from sluis.sessions where token_id in (select id from sluis.tokens where name = $1)",
            name,
        );
        Ok(query.execute(&self.pool).await?.rows_affected())
    }
}
