//! The errors of the store.

use std::time::Duration;

use sluis_core::value::id::ActionId;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The connection or the statement failed. A retry may succeed.
    #[error("database: {0}")]
    Unavailable(sqlx::Error),
    #[error("database: no response within {0:?}")]
    Timeout(Duration),
    /// A stored value is invalid, so a retry fails too.
    #[error("database: {0}")]
    Corrupt(DecodeError),
    #[error("{0}")]
    SchemaMismatch(SchemaError),
    #[error("{0}")]
    Registration(RegistrationError),
    #[error(
        "sluis needs PostgreSQL 15 or later in UTF8, not version {major_version} in {encoding}"
    )]
    UnsupportedServer { major_version: i32, encoding: String },
    #[error(
        "this address is a pooler in transaction mode, which loses session locks and LISTEN; \
        connect to PostgreSQL itself, or in session mode"
    )]
    TransactionPooler,
    #[error("managed PostgreSQL: {0}")]
    Managed(String),
}

/// A stored value that this binary cannot decode.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("cannot decode a stored value: {0}")]
    Value(sqlx::error::BoxDynError),
    #[error("cannot decode the stored name {name:?}")]
    UnknownName { name: String },
    #[error("action {}: {error}", id.0)]
    Action { id: ActionId, error: Box<Self> },
}

/// The ledger is not the one that this binary requires.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("the sluis schema is missing or out of date; run `sluis migrate`")]
    Outdated,
    #[error("a newer sluis has migrated this database; upgrade this binary")]
    Newer,
    #[error("cannot migrate: {0}")]
    Migration(sqlx::migrate::MigrateError),
    /// A statement names a missing object, or `sluis.begin_round` found another schema version.
    #[error("database: {0}")]
    Statement(sqlx::Error),
    #[error("the ledger was replaced while this daemon ran; restart it")]
    LedgerReplaced,
    #[error("a dump was loaded over a ledger; drop the schema sluis, and load it again")]
    DumpLoadedOverLedger,
    #[error("a row of sluis.meters is missing; reload the daemon")]
    MissingMeter,
}

/// A configured operation conflicts with the stored operations.
#[derive(Debug, thiserror::Error)]
pub enum RegistrationError {
    #[error("{name} has actions, so its `sets_value` cannot change; give it a new name")]
    SetsValueChanged { name: String },
    #[error(
        "{name}.formerly is {stored_name}, so {stored_name} must be removed from the configuration"
    )]
    PreviousNameConfigured { name: String, stored_name: String },
    #[error("{name} has been renamed to {stored_name}; this configuration is out of date")]
    AlreadyRenamed { name: String, stored_name: String },
    #[error(
        "{stored_name} has not been renamed to {name} yet; reload the daemon or run `sluis migrate`"
    )]
    RenamePending { name: String, stored_name: String },
    #[error(
        "{name} is new and has the same destination as {stored_name}, which has actions. If it is \
        a rename, set `formerly = \"{stored_name}\"`, or those actions would all be sent again. \
        Otherwise set `formerly = false`"
    )]
    PossibleRename { name: String, stored_name: String },
    #[error(
        "{name}.formerly: this ledger has an {}",
        sluis_core::value::suggestion::format_unknown_name(
            "operation", previous_name, stored_names.iter().map(String::as_str)
        )
    )]
    UnknownPreviousName { name: String, previous_name: String, stored_names: Vec<String> },
}

#[derive(Debug, thiserror::Error)]
#[error("expected a URL such as postgres://user:password@host/database")]
pub struct InvalidAddress;

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        /// An undefined schema, column, function or table, and `object_not_in_prerequisite_state`.
        const SCHEMA_CODES: [&str; 5] = ["3F000", "42703", "42883", "42P01", "55000"];
        match error {
            sqlx::Error::Decode(source) | sqlx::Error::ColumnDecode { source, .. } => {
                Self::Corrupt(DecodeError::Value(source))
            }
            sqlx::Error::Database(ref database_error)
                if database_error.code().is_some_and(|code| SCHEMA_CODES.contains(&&*code)) =>
            {
                Self::SchemaMismatch(SchemaError::Statement(error))
            }
            error => Self::Unavailable(error),
        }
    }
}

impl From<DecodeError> for StoreError {
    fn from(error: DecodeError) -> Self {
        Self::Corrupt(error)
    }
}

impl From<SchemaError> for StoreError {
    fn from(error: SchemaError) -> Self {
        Self::SchemaMismatch(error)
    }
}

impl From<RegistrationError> for StoreError {
    fn from(error: RegistrationError) -> Self {
        Self::Registration(error)
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Value(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_failure_is_corrupt_and_connection_failure_is_unavailable() {
        let error = sqlx::Error::ColumnDecode { index: "0".into(), source: "invalid".into() };
        assert!(matches!(error.into(), StoreError::Corrupt(_)));
        assert!(matches!(sqlx::Error::PoolTimedOut.into(), StoreError::Unavailable(_)));
    }
}
