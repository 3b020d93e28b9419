//! Decodes the columns that contain the name of an enum variant.

use std::str::FromStr;

use sqlx::{
    Decode, Postgres, Type,
    error::BoxDynError,
    postgres::{PgTypeInfo, PgValueRef},
};

use crate::DecodeError;

/// A text or enum column, parsed without an allocation. An unknown name does not fail the query, so
/// the caller can handle each row separately.
#[derive(Debug)]
pub(crate) struct Named<T>(pub Result<T, DecodeError>);

impl<T> Type<Postgres> for Named<T> {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }

    /// The value of an enum column is encoded like text.
    fn compatible(_: &PgTypeInfo) -> bool {
        true
    }
}

impl<'r, T: FromStr> Decode<'r, Postgres> for Named<T> {
    fn decode(value: PgValueRef<'r>) -> Result<Self, BoxDynError> {
        let name = value.as_str()?;
        Ok(Self(name.parse().map_err(|_| DecodeError::UnknownName { name: name.into() })))
    }
}
