//! The stored JSON formats of `runs.position`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sluis_core::{
    sources::{BulkCursor, ListingCursor, PassPosition},
    value::time::{Timestamp, Window},
};

use crate::db::stored::{self, Stored, StoredFormat, impl_stored_format};

impl_stored_format! {
    ListingCursor => ListingCursorFormat,
    Window => WindowFormat,
    PassPosition => PassPositionFormat,
    BulkCursor => BulkCursorFormat,
}

/// `runs.position` of a sweep or a backfill.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ListingCursor", deny_unknown_fields)]
struct ListingCursorFormat {
    #[serde(with = "stored")]
    windows: Vec<Window>,
    #[serde(rename = "part")]
    window_index: i32,
    #[serde(rename = "passes")]
    pass_count: u32,
    #[serde(rename = "distinct")]
    distinct_count: u64,
    #[serde(rename = "at", with = "stored")]
    position: PassPosition,
    #[serde(rename = "before", with = "stored")]
    previous_position: Option<PassPosition>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Window", deny_unknown_fields)]
struct WindowFormat {
    from: Timestamp,
    to: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PassPosition", deny_unknown_fields)]
struct PassPositionFormat {
    #[serde(rename = "pages")]
    page_count: u32,
    cursor: Option<String>,
    hash: Option<String>,
    #[serde(rename = "listed")]
    listed_count: u64,
    #[serde(rename = "kept")]
    accepted_count: u64,
    #[serde(rename = "span")]
    time_range: Option<(Timestamp, Timestamp)>,
    #[serde(rename = "went_back")]
    is_out_of_order: bool,
}

/// `runs.position` of a bulk read.
#[derive(Serialize, Deserialize)]
#[serde(remote = "BulkCursor", deny_unknown_fields)]
struct BulkCursorFormat {
    job: Option<Value>,
    #[serde(rename = "expected")]
    expected_count: Option<u64>,
    #[serde(rename = "stored")]
    stored_count: u64,
    #[serde(rename = "joined")]
    joined_count: u64,
    last_parent: i64,
}

/// The encoded cursor of a run. It is decoded on use, so that a run with an invalid cursor can
/// still be listed and cancelled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunPosition(Value);

#[derive(Debug, thiserror::Error)]
#[error("the run's stored cursor is invalid ({0}); cancel the run and start a new one")]
pub struct InvalidCursor(serde_json::Error);

impl RunPosition {
    pub fn from_cursor(cursor: &impl StoredFormat) -> Self {
        Self(json!(Stored(cursor)))
    }

    /// Returns `None` if the run has not stored a cursor yet.
    pub fn decode_cursor<T: StoredFormat>(&self) -> Result<Option<T>, InvalidCursor> {
        stored::deserialize(&self.0).map_err(InvalidCursor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::stored::check_vector;

    const LISTING_CURSOR: &str = r#"{
        "windows": [{"from": "2020-01-01T00:00:00Z", "to": "2020-02-01T00:00:00Z"}],
        "part": 1, "passes": 2, "distinct": 90,
        "at": {"pages": 2, "cursor": "c2", "hash": "ab", "listed": 100, "kept": 90,
            "span": ["2020-01-02T00:00:00Z", "2020-01-15T12:00:00Z"], "went_back": true},
        "before": {"pages": 1, "cursor": "c1", "hash": null, "listed": 50, "kept": 45,
            "span": null, "went_back": false}
    }"#;
    const BULK_CURSOR: &str = r#"{"job": {"id": 496082000000000001}, "expected": 10, "stored": 8, "joined": 2, "last_parent": 1}"#;

    #[test]
    fn listing_cursor_round_trips() {
        let mut cursor: ListingCursor = check_vector(LISTING_CURSOR, &["", "/windows/0", "/at"]);
        assert_eq!((cursor.window_index, cursor.pass_count), (1, 2));
        assert_eq!((cursor.position.listed_count, cursor.position.accepted_count), (100, 90));
        assert_eq!(cursor.get_page_cursor(), Some("c2"));
        cursor.rewind_page();
        assert_eq!(cursor.get_page_cursor(), Some("c1"));
    }

    #[test]
    fn bulk_cursor_round_trips() {
        let position = RunPosition::from_cursor(&check_vector::<BulkCursor>(BULK_CURSOR, &[""]));
        let cursor: BulkCursor = position.decode_cursor().unwrap().unwrap();
        assert_eq!((cursor.stored_count, cursor.joined_count), (8, 2));
        assert_eq!(cursor.job, Some(json!({"id": 496082000000000001_u64})));
    }

    #[test]
    fn null_position_has_no_cursor() {
        assert!(RunPosition(Value::Null).decode_cursor::<ListingCursor>().unwrap().is_none());
    }

    #[test]
    fn invalid_cursor_is_an_error() {
        for json in ["{}", "7", BULK_CURSOR, &LISTING_CURSOR.replace("passes", "pass_count")] {
            let position = RunPosition(json.parse().unwrap());
            assert!(position.decode_cursor::<ListingCursor>().is_err(), "{json}");
        }
    }
}
