//! The object store of a mock provider.

pub mod collection;

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
};

use serde::Serialize;
use serde_json::Value;

use crate::objects::collection::Collection;

/// Greater than 2^53, so that converting an id to a float loses precision detectably.
const FIRST_ID: u64 = 496_082_000_000_000_001;

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct ObjectStore {
    collections: BTreeMap<String, Collection>,
    #[serde(skip)]
    allocated_id_count: u64,
    /// The number of the last invoice that was sent.
    #[serde(skip)]
    pub(crate) last_invoice_number: u64,
    /// Whether the provider has inserted its default objects.
    #[serde(skip)]
    pub(crate) is_seeded: bool,
    /// Objects by id, in a provider's own type. They are rendered on request, since their JSON is
    /// much larger.
    #[serde(skip)]
    pub(crate) unrendered_objects: HashMap<String, Box<dyn Any + Send + Sync>>,
}

impl ObjectStore {
    pub fn get_all(&self, collection: &str) -> &[Value] {
        self.collections.get(collection).map_or(&[], Collection::get_all)
    }

    pub fn allocate_id(&mut self) -> u64 {
        self.allocated_id_count += 1;
        FIRST_ID + self.allocated_id_count - 1
    }

    /// Adds the object, or replaces the one with this id.
    pub fn upsert(&mut self, collection: &str, id: impl ToString, object: Value) -> Value {
        self.get_collection(collection).upsert(id.to_string(), object.clone());
        object
    }

    /// Adds the object under a new id, as a string.
    pub fn insert(&mut self, collection: &str, mut object: Value) -> Value {
        let id = self.allocate_id().to_string();
        object["id"] = id.as_str().into();
        self.upsert(collection, id, object)
    }

    pub fn remove(&mut self, collection: &str, id: &str) -> Option<Value> {
        self.collections.get_mut(collection)?.remove(id)
    }

    pub fn find_by_field(&self, collection: &str, field: &str, text: &str) -> Option<&Value> {
        self.get_all(collection).iter().find(|object| object[field] == text)
    }

    pub fn get_mut(&mut self, collection: &str, id: &str) -> Option<&mut Value> {
        self.collections.get_mut(collection)?.get_mut(id)
    }

    pub(crate) fn get_ref(&self, collection: &str, id: &str) -> Option<&Value> {
        self.collections.get(collection)?.get(id)
    }

    /// Creates the collection if it does not exist.
    pub(crate) fn get_collection(&mut self, collection: &str) -> &mut Collection {
        self.collections.entry(collection.into()).or_default()
    }
}

/// Returns the content of a string, or the JSON encoding of any other value.
pub(crate) fn format_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
