//! Submits offers to `sluis.enqueue_json`, which implements the intake rules.

pub mod outcome_feed;

use sluis_core::{action::offer::Offer, named_enum, value::id::ActionId};
use sqlx::{PgConnection, Postgres, Transaction, postgres::PgDatabaseError};

use crate::{Result, Store, StoreError, db::column::Named, to_json};

named_enum! {
    pub enum IntakeOutcome {
        Created,
        /// The action exists, and this offer would produce the same request.
        Known,
        /// This newer version replaced the unsent payload.
        Replaced,
        /// A newer version is already stored.
        Outdated,
        Conflict,
        Withdrawn,
        /// The offer is a withdrawal, but the action may already have been sent.
        TooLate,
        Imported,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub id: ActionId,
    pub outcome: IntakeOutcome,
}

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    /// `index` is the offer's zero-based index, or `None` if PostgreSQL could not parse the JSON.
    #[error("{reason}")]
    Rejected { index: Option<usize>, reason: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A transaction that accepts offers. Nothing is stored until it commits.
pub struct Intake {
    pub(crate) transaction: Transaction<'static, Postgres>,
    via: String,
}

impl Store {
    /// Begins an intake transaction. `via` is stored as the origin of its offers.
    pub async fn begin_intake(&self, via: &str) -> Result<Intake> {
        Ok(Intake { transaction: self.pool.begin_with(crate::BEGIN).await?, via: via.into() })
    }
}

impl Intake {
    pub async fn submit_offers(&mut self, offers: &[&Offer]) -> Result<Vec<Receipt>, IntakeError> {
        let query = sqlx::query!(
            r#"select id as "id!", outcome as "outcome!: Named<IntakeOutcome>"
            from sluis.enqueue_json($1::jsonb, $2) receipt (id, outcome)"#,
            to_json(&offers) as _,
            self.via,
        );
        let rows = query
            .fetch_all(&mut *self.transaction)
            .await
            .map_err(|error| classify_intake_error(error, offers))?;
        rows.into_iter()
            .map(|row| {
                Ok(Receipt {
                    id: ActionId(row.id),
                    outcome: row.outcome.0.map_err(StoreError::from)?,
                })
            })
            .collect()
    }

    /// Like [`Self::submit_offers`], but a rejection rolls back only `offers`, so the transaction
    /// remains usable.
    pub async fn try_submit_offers(
        &mut self,
        offers: &[&Offer],
    ) -> Result<Vec<Receipt>, IntakeError> {
        set_savepoint(&mut self.transaction).await?;
        let receipts = self.submit_offers(offers).await;
        finish_savepoint(&mut self.transaction, receipts).await
    }

    /// Sets the origin that is stored with subsequent offers.
    pub fn set_via(&mut self, via: &str) {
        via.clone_into(&mut self.via);
    }

    pub async fn rollback(self) -> Result<()> {
        Ok(self.transaction.rollback().await?)
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}

pub(crate) async fn set_savepoint(connection: &mut PgConnection) -> Result<()> {
    sqlx::raw_sql("savepoint offers").execute(connection).await?;
    Ok(())
}

/// Releases the savepoint. If `result` is a rejection, rolls back to it first, so that the
/// transaction remains usable.
pub(crate) async fn finish_savepoint<T>(
    connection: &mut PgConnection,
    result: Result<T, IntakeError>,
) -> Result<T, IntakeError> {
    let statement = match result {
        Ok(_) => "release offers",
        Err(IntakeError::Rejected { .. }) => "rollback to offers; release offers",
        Err(IntakeError::Store(_)) => return result,
    };
    sqlx::raw_sql(statement).execute(connection).await.map_err(StoreError::from)?;
    result
}

/// Distinguishes invalid offers (`Rejected`) from database failures (`Store`).
pub(crate) fn classify_intake_error(error: sqlx::Error, offers: &[&Offer]) -> IntakeError {
    const NUL_CHARACTER: &str = "22P05";
    const TOO_DEEP: &str = "54001";
    let reject = |index, reason: &str| IntakeError::Rejected { index, reason: reason.into() };
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(pg_error) if pg_error.code() == NUL_CHARACTER => reject(
            offers.iter().position(|offer| to_json(offer).replace("\\\\", "").contains("\\u0000")),
            "PostgreSQL cannot store the character \\u0000",
        ),
        Some(pg_error) if pg_error.code() == TOO_DEEP => {
            reject(None, "payload is nested deeper than 64 levels")
        }
        Some(pg_error) if pg_error.code().starts_with("22") => {
            let number = pg_error
                .detail()
                .and_then(|text| text.strip_prefix("offer ")?.parse::<usize>().ok());
            reject(number.map(|number| number - 1), pg_error.message())
        }
        _ => StoreError::from(error).into(),
    }
}
