//! The objects of one kind, with secondary indexes that are built on first use.

use std::{
    collections::{BTreeSet, HashMap},
    ops::{Bound, RangeInclusive},
    sync::Arc,
};

use serde::Serialize;
use serde_json::Value;

use crate::objects::format_value;

const MAX_CURSOR_COUNT: usize = 64;

/// An index key, and the position of its object in the collection.
type IndexEntry = (Arc<str>, usize);

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Collection {
    objects: Vec<Value>,
    #[serde(skip)]
    positions: HashMap<String, usize>,
    #[serde(skip)]
    indexes: HashMap<&'static str, Index>,
}

#[derive(Debug, Default)]
struct Index {
    entries: BTreeSet<IndexEntry>,
    /// The key of each indexed position.
    keys: Vec<Arc<str>>,
    /// Indexed positions that were borrowed mutably since the last refresh.
    dirty_positions: BTreeSet<usize>,
    /// By `PageQuery::filter`: the offset of the next page, and its first entry.
    cursors: HashMap<String, (usize, IndexEntry)>,
}

pub(crate) struct PageQuery<'a> {
    /// The indexed field, which also orders the result.
    pub field: &'static str,
    /// Ascending, disjoint ranges of index keys.
    pub ranges: Vec<RangeInclusive<String>>,
    /// Identifies the listing, so that its next page resumes where this one ends.
    pub filter: &'a str,
    pub offset: usize,
    pub limit: usize,
}

pub(crate) struct Page {
    pub objects: Vec<Value>,
    pub has_more: bool,
}

/// Null is the empty key, and an unsigned integer is padded so that it sorts numerically.
pub(crate) fn format_index_key(value: &Value) -> String {
    match value.as_u64() {
        Some(number) => format!("{number:020}"),
        None if value.is_null() => String::new(),
        None => format_value(value),
    }
}

impl Collection {
    pub fn get_all(&self) -> &[Value] {
        &self.objects
    }

    pub fn get(&self, id: &str) -> Option<&Value> {
        self.objects.get(*self.positions.get(id)?)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Value> {
        let position = *self.positions.get(id)?;
        for index in self.indexes.values_mut().filter(|index| position < index.keys.len()) {
            index.dirty_positions.insert(position);
        }
        self.objects.get_mut(position)
    }

    pub fn upsert(&mut self, id: String, object: Value) {
        if let Some(existing) = self.get_mut(&id) {
            *existing = object;
        } else {
            self.positions.insert(id, self.objects.len());
            self.objects.push(object);
        }
    }

    pub fn remove(&mut self, id: &str) -> Option<Value> {
        let removed = self.positions.remove(id)?;
        for position in self.positions.values_mut().filter(|position| **position > removed) {
            *position -= 1;
        }
        self.indexes.clear();
        Some(self.objects.remove(removed))
    }

    pub fn contains_key(&mut self, field: &'static str, key: &str) -> bool {
        let (index, _) = self.refresh_index(field);
        index.entries.range((key.into(), 0)..).next().is_some_and(|entry| *entry.0 == *key)
    }

    /// Consecutive pages of one listing take time in proportion to `query.limit`.
    pub fn get_page(&mut self, query: &PageQuery, predicate: impl Fn(&Value) -> bool) -> Page {
        let (index, objects) = self.refresh_index(query.field);
        let cursor = index.cursors.remove(query.filter).filter(|cursor| cursor.0 == query.offset);
        let (skip_count, start) =
            cursor.map_or((query.offset, ("".into(), 0)), |cursor| (0, cursor.1));
        let mut matches = (query.ranges.iter())
            .flat_map(|range| {
                let first = start.clone().max((range.start().as_str().into(), 0));
                index.entries.range(first..).take_while(|entry| *entry.0 <= **range.end())
            })
            .filter(|entry| predicate(&objects[entry.1]))
            .skip(skip_count);
        let page = matches.by_ref().take(query.limit).map(|entry| objects[entry.1].clone());
        let objects = page.collect();
        let next_entry = matches.next().cloned();
        let has_more = next_entry.is_some();
        if let Some(entry) = next_entry {
            if index.cursors.len() >= MAX_CURSOR_COUNT {
                index.cursors.clear();
            }
            index.cursors.insert(query.filter.into(), (query.offset + query.limit, entry));
        }
        Page { objects, has_more }
    }

    /// The objects with `field` in `range`, descending, that follow the object `after_id`.
    /// `None` if `after_id` does not exist.
    pub fn scan_descending(
        &mut self,
        field: &'static str,
        range: RangeInclusive<String>,
        after_id: Option<&str>,
    ) -> Option<impl Iterator<Item = &Value> + use<'_>> {
        let after_position = match after_id {
            Some(id) => Some(*self.positions.get(id)?),
            None => None,
        };
        let (index, objects) = self.refresh_index(field);
        let mut end: IndexEntry = (range.end().as_str().into(), usize::MAX);
        if let Some(position) = after_position {
            end = end.min((index.keys[position].clone(), position));
        }
        let entries = index.entries.range((Bound::Unbounded, Bound::Excluded(end))).rev();
        Some(
            entries
                .take_while(move |entry| *entry.0 >= **range.start())
                .map(|entry| &objects[entry.1]),
        )
    }

    fn refresh_index(&mut self, field: &'static str) -> (&mut Index, &[Value]) {
        let index = self.indexes.entry(field).or_default();
        let new_positions = index.keys.len()..self.objects.len();
        for position in std::mem::take(&mut index.dirty_positions).into_iter().chain(new_positions)
        {
            index.set_key(position, format_index_key(&self.objects[position][field]).into());
        }
        (index, &self.objects)
    }
}

impl Index {
    fn set_key(&mut self, position: usize, key: Arc<str>) {
        let entry = (key.clone(), position);
        let mut first_change = entry.clone();
        match self.keys.get_mut(position) {
            Some(previous_key) if *previous_key == key => return,
            Some(previous_key) => {
                let previous_entry = (std::mem::replace(previous_key, key), position);
                self.entries.remove(&previous_entry);
                first_change = first_change.min(previous_entry);
            }
            None => self.keys.push(key),
        }
        self.entries.insert(entry);
        // A change before a cursor shifts its offset.
        self.cursors.retain(|_, (_, next_entry)| *next_entry < first_change);
    }
}
