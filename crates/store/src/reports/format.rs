//! The stored JSON formats of history details and samples.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sluis_core::{
    action::history::HistoryDetail,
    classify::record::ResponseRecord,
    contract::batch::BatchMembership,
    http::{class::ResponseClass, request::Request},
    limits::backoff::{DelaySource, RetryDelay},
    value::{comparison::Comparison, id::ActionId, time::Timestamp},
};

use super::samples::Sample;
use crate::db::stored::{self, impl_stored_format, is_default};

impl_stored_format! {
    HistoryDetail => HistoryDetailFormat,
    Request => RequestFormat,
    ResponseRecord => ResponseRecordFormat,
    RetryDelay => RetryDelayFormat,
    BatchMembership => BatchMembershipFormat,
    Comparison => ComparisonFormat,
    Sample => SampleFormat,
}

/// `transitions.detail` and `late_responses.detail`. Users read these keys in `sluis.history`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "HistoryDetail", default = "HistoryDetail::default", deny_unknown_fields)]
struct HistoryDetailFormat {
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    request: Option<Request>,
    #[serde(rename = "answer", with = "stored", skip_serializing_if = "is_default")]
    response: Option<ResponseRecord>,
    #[serde(skip_serializing_if = "is_default")]
    note: Option<String>,
    #[serde(rename = "wait", with = "stored", skip_serializing_if = "is_default")]
    retry_delay: Option<RetryDelay>,
    #[serde(with = "stored", skip_serializing_if = "is_default")]
    batch: Option<BatchMembership>,
    #[serde(rename = "compared", with = "stored", skip_serializing_if = "is_default")]
    comparisons: Vec<Comparison>,
    #[serde(skip_serializing_if = "is_default")]
    link: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    author: Option<String>,
}

/// Also `batches.request`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Request", deny_unknown_fields)]
struct RequestFormat {
    method: String,
    path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    headers: Vec<(String, String)>,
    /// Stored as bytes, in a separate column.
    #[serde(skip)]
    body: Bytes,
    #[serde(rename = "item", default, skip_serializing_if = "is_default")]
    is_batch_item: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ResponseRecord", deny_unknown_fields)]
struct ResponseRecordFormat {
    status: u16,
    class: ResponseClass,
    #[serde(default, skip_serializing_if = "is_default")]
    body: String,
    #[serde(default, skip_serializing_if = "is_default")]
    retry_after: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    request_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetryDelay", deny_unknown_fields)]
struct RetryDelayFormat {
    millis: u64,
    source: DelaySource,
    #[serde(rename = "ceiling_millis")]
    max_delay_millis: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BatchMembership", deny_unknown_fields)]
struct BatchMembershipFormat {
    leader: ActionId,
    #[serde(rename = "mark")]
    intent_seq: i32,
    position: usize,
    size: usize,
}

/// Also part of `findings.finding`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Comparison", deny_unknown_fields)]
struct ComparisonFormat {
    field: String,
    #[serde(rename = "ours")]
    expected: Option<String>,
    #[serde(rename = "theirs")]
    actual: Option<String>,
    #[serde(rename = "agrees")]
    is_match: bool,
}

/// `samples.metrics`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Sample", deny_unknown_fields)]
struct SampleFormat {
    at: Timestamp,
    live: u64,
    backfill: u64,
    #[serde(rename = "in_review")]
    review_count: u64,
    #[serde(rename = "used")]
    budget_usage: BTreeMap<String, u64>,
    #[serde(rename = "requests")]
    request_counts: BTreeMap<String, (u64, u64)>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::stored::check_vector;

    #[test]
    fn released_details_round_trip() {
        for json in [
            "{}",
            r#"{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}"#,
            r#"{"request":{"method":"GET","path":"/payments/496082000000000001"},"answer":{"status":200,"class":"success","body":"{\"id\":496082000000000001,\"reference\":\"payment-verified\",\"total\":\"10.00\"}"}}"#,
            r#"{"answer":{"status":503,"class":"transient"},"wait":{"millis":7,"source":"backoff","ceiling_millis":200}}"#,
            r#"{"answer":{"status":429,"class":"throttled","retry_after":"3600"},"wait":{"millis":3600046,"source":"provider","ceiling_millis":200}}"#,
            r#"{"note":"entered by mistake","author":"operator (command line)"}"#,
            r#"{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\"data\":[]}"},"note":"the lookup found nothing; not sent again: the lookup does not show it, but `if_absent` is \"review\"","wait":{"millis":20,"source":"recheck","ceiling_millis":21600000}}"#,
        ] {
            assert_eq!(stored::encode(&check_vector::<HistoryDetail>(json, &[""])), json);
        }
    }

    #[test]
    fn detail_with_every_key_round_trips() {
        let detail: HistoryDetail = check_vector(
            r#"{
                "request": {"method": "POST", "path": "/payments", "headers": [["accept", "*/*"]], "item": true},
                "answer": {"status": 429, "class": "throttled", "body": "{}", "retry_after": "1", "request_id": "r1"},
                "note": "a note",
                "wait": {"millis": 1000, "source": "settle", "ceiling_millis": 200},
                "batch": {"leader": 7, "mark": 2, "position": 1, "size": 3},
                "compared": [{"field": "total", "ours": "10.00", "theirs": null, "agrees": false}],
                "link": "https://books.example/payments/1",
                "author": "operator"
            }"#,
            &["/request", "/answer", "/wait", "/batch", "/compared/0"],
        );
        assert!(detail.request.unwrap().is_batch_item);
        assert_eq!(detail.batch.unwrap().intent_seq, 2);
        assert_eq!(detail.comparisons[0].expected.as_deref(), Some("10.00"));
    }

    #[test]
    fn request_body_is_not_encoded() {
        let request = Request {
            method: "PUT".into(),
            path: "/".into(),
            body: "{}".into(),
            ..Request::default()
        };
        assert_eq!(stored::encode(&request), r#"{"method":"PUT","path":"/"}"#);
    }

    #[test]
    fn released_sample_round_trips() {
        let json = r#"{"at":"2024-01-09T13:05:05.983946Z","live":0,"backfill":0,"in_review":0,"used":{},"requests":{"books":[0,0]}}"#;
        assert_eq!(check_vector::<Sample>(json, &[""]).request_counts["books"], (0, 0));
    }
}
