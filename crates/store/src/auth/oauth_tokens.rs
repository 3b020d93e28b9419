//! The `oauth_tokens` table: OAuth tokens, and the lease on their renewal.

use std::time::Duration;

use chrono::DateTime;
use serde::Deserialize;
use sluis_core::value::time::Timestamp;

use crate::{Result, Store, to_millis};

#[derive(Clone, Debug, Deserialize)]
pub struct OAuthTokenInfo {
    pub endpoint: String,
    /// Incremented each time a token is stored.
    pub generation: i64,
    pub received_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    #[serde(rename = "forced")]
    pub is_forced: bool,
    /// The error of the latest renewal, if it failed.
    #[serde(rename = "problem")]
    pub error: Option<String>,
}

pub struct NewOAuthToken {
    pub ciphertext: Vec<u8>,
    pub expires_at: Option<Timestamp>,
    pub is_forced: bool,
}

impl Store {
    /// Returns the token's metadata, its ciphertext and the database time. Creates the row of
    /// `endpoint` if it is missing.
    pub async fn load_oauth_token(
        &self,
        endpoint: &str,
    ) -> Result<(OAuthTokenInfo, Option<Vec<u8>>, Timestamp)> {
        sqlx::query!(
            "insert into sluis.oauth_tokens (endpoint) values ($1) on conflict do nothing",
            endpoint,
        )
        .execute(&self.pool)
        .await?;
        let query = sqlx::query!(
            r#"select endpoint, generation, received_at, expires_at, forced, error, ciphertext, clock_timestamp() as "now!"
            from sluis.oauth_tokens where endpoint = $1"#,
            endpoint,
        );
        let row = query.fetch_one(&self.pool).await?;
        let token = OAuthTokenInfo {
            endpoint: row.endpoint,
            generation: row.generation,
            received_at: row.received_at.map(Into::into),
            expires_at: row.expires_at.map(Into::into),
            is_forced: row.forced,
            error: row.error,
        };
        Ok((token, row.ciphertext, row.now.into()))
    }

    pub async fn list_oauth_tokens(&self) -> Result<Vec<OAuthTokenInfo>> {
        let query = sqlx::query!(
            "select endpoint, generation, received_at, expires_at, forced, error from sluis.oauth_tokens"
        );
        let query = query.map(|row| OAuthTokenInfo {
            endpoint: row.endpoint,
            generation: row.generation,
            received_at: row.received_at.map(Into::into),
            expires_at: row.expires_at.map(Into::into),
            is_forced: row.forced,
            error: row.error,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns `true` for the one caller that may renew `token` now. That caller holds the lease
    /// for `lease_duration`.
    pub async fn begin_renewal(
        &self,
        token: &OAuthTokenInfo,
        min_interval: Duration,
        lease_duration: Duration,
    ) -> Result<bool> {
        let query = sqlx::query!(
            "update sluis.oauth_tokens set busy_until = clock_timestamp() + $4::bigint * interval '1ms'
            where endpoint = $1 and generation = $2 and (busy_until > clock_timestamp()) is not true
                and (received_at + $3::bigint * interval '1ms' > clock_timestamp()) is not true",
            &token.endpoint,
            token.generation,
            to_millis(min_interval),
            to_millis(lease_duration),
        );
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Stores `error`, and blocks renewal by any replica for `retry_delay`.
    pub async fn record_renewal_failure(
        &self,
        token: &OAuthTokenInfo,
        error: &str,
        retry_delay: Duration,
    ) -> Result<()> {
        let query = sqlx::query!(
            "update sluis.oauth_tokens set error = $3, busy_until = clock_timestamp() + $4::bigint * interval '1ms'
            where endpoint = $1 and generation = $2",
            &token.endpoint,
            token.generation,
            error,
            to_millis(retry_delay),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Stores `token` with a synchronous commit, since the provider has already invalidated the
    /// previous refresh token. If `expected_generation` is set, replaces only that generation.
    pub async fn save_oauth_token(
        &self,
        endpoint: &str,
        expected_generation: Option<i64>,
        token: &NewOAuthToken,
    ) -> Result<()> {
        let mut transaction = self.pool.begin_with(crate::BEGIN).await?;
        sqlx::query!(
            "update sluis.oauth_tokens set
                generation = generation + 1, ciphertext = $3, expires_at = $4, forced = $5,
                received_at = clock_timestamp(), busy_until = null, error = null
            where endpoint = $1 and generation = coalesce($2::bigint, generation)",
            endpoint,
            expected_generation,
            &token.ciphertext,
            token.expires_at.map(DateTime::from),
            token.is_forced,
        )
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }
}
