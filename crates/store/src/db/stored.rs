//! Encodes and decodes the JSON columns.
//!
//! The `format` module of each directory defines the keys of its columns, in structs that use
//! serde's `remote` attribute. Such a struct encodes a domain value without copying it, and stops
//! compiling if a field of the domain type is added or renamed. A field whose type has its own
//! format is annotated with `#[serde(with = "stored")]`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use sqlx::types::Json;

/// A domain type that has a stored JSON format.
pub trait StoredFormat: Sized {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// Implements [`StoredFormat`] for each domain type with its format struct.
macro_rules! impl_stored_format {
    ($($domain:ty => $format:ty),+ $(,)?) => {$(
        impl $crate::db::stored::StoredFormat for $domain {
            fn serialize_stored<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$format>::serialize(self, serializer)
            }

            fn deserialize_stored<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$format>::deserialize(deserializer)
            }
        }
    )+};
}
pub(crate) use impl_stored_format;

/// Makes serde use the stored format of `T`. `Stored<&T>` serializes, and `Stored<T>` deserializes.
#[derive(Debug)]
pub(crate) struct Stored<T>(pub T);

impl<T: StoredFormat> Serialize for Stored<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_stored(serializer)
    }
}

impl<'de, T: StoredFormat> Deserialize<'de> for Stored<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize_stored(deserializer).map(Self)
    }
}

impl<T: StoredFormat> StoredFormat for Option<T> {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Stored).serialize(serializer)
    }

    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<Stored<T>>::deserialize(deserializer)?.map(|value| value.0))
    }
}

impl<T: StoredFormat> StoredFormat for Vec<T> {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Stored))
    }

    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<Stored<T>>::deserialize(deserializer)?.into_iter().map(|value| value.0).collect())
    }
}

impl<K: Ord + Serialize + DeserializeOwned, T: StoredFormat> StoredFormat for BTreeMap<K, T> {
    fn serialize_stored<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, Stored(value))))
    }

    fn deserialize_stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<K, Stored<T>>::deserialize(deserializer)?;
        Ok(entries.into_iter().map(|(key, value)| (key, value.0)).collect())
    }
}

pub(crate) fn serialize<S: Serializer>(
    value: &impl StoredFormat,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.serialize_stored(serializer)
}

pub(crate) fn deserialize<'de, T: StoredFormat, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::deserialize_stored(deserializer)
}

pub(crate) fn encode(value: &impl StoredFormat) -> String {
    crate::to_json(&Stored(value))
}

pub(crate) fn decode<T: StoredFormat>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).map(|Stored(value)| value)
}

pub(crate) fn unwrap_rows<T>(rows: Vec<Json<Stored<T>>>) -> Vec<T> {
    rows.into_iter().map(|Json(Stored(value))| value).collect()
}

/// A `skip_serializing_if` predicate that omits default values, to reduce the row size.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Decodes the test vector `json`. Asserts that it encodes to the same JSON, and that a field
/// unknown to the format is rejected in each of the objects at `pointers`.
#[cfg(test)]
#[track_caller]
pub(crate) fn check_vector<T: StoredFormat>(json: &str, pointers: &[&str]) -> T {
    let parse_json = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
    let value = decode(json).unwrap();
    assert_eq!(parse_json(&encode(&value)), parse_json(json));
    for pointer in pointers {
        let mut extended = parse_json(json);
        extended.pointer_mut(pointer).expect(pointer)["unexpected"] = 1.into();
        let error = decode::<T>(&extended.to_string()).err().expect(pointer);
        assert!(error.to_string().contains("unknown field `unexpected`"), "{pointer}: {error}");
    }
    value
}
