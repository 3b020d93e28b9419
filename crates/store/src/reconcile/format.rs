//! The stored JSON formats of reconciliation reports and findings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sluis_core::{
    action::state::State,
    reconcile::{Cause, Counts, Finding, FindingAmount, FindingStatus, MatchKind, Report, Total},
    value::{
        comparison::Comparison,
        decimal::{self, Decimal},
        time::Timestamp,
    },
};

use crate::db::stored::{self, Stored, impl_stored_format, is_default};

impl_stored_format! {
    Report => ReportFormat,
    Counts => CountsFormat,
    Total => TotalFormat,
    Finding => FindingFormat,
    FindingAmount => FindingAmountFormat,
}

/// `reconciliations.report`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Report", deny_unknown_fields)]
struct ReportFormat {
    #[serde(with = "stored")]
    counts: Counts,
    #[serde(rename = "keys")]
    match_counts: BTreeMap<MatchKind, u64>,
    #[serde(rename = "causes")]
    cause_counts: BTreeMap<Cause, u64>,
    #[serde(rename = "standings")]
    status_counts: BTreeMap<FindingStatus, u64>,
    #[serde(with = "stored")]
    totals: Vec<Total>,
    #[serde(rename = "off_balance")]
    unbalanced_count: u64,
    #[serde(rename = "remarks", with = "stored", default, skip_serializing_if = "is_default")]
    informational_totals: Vec<FindingAmount>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Counts", deny_unknown_fields)]
struct CountsFormat {
    source_records: u64,
    actions: u64,
    target_records: u64,
    rejections: u64,
    #[serde(rename = "of_other_windows")]
    other_window_count: u64,
    #[serde(rename = "unseen")]
    unlisted_count: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Total", deny_unknown_fields)]
struct TotalFormat {
    currency: String,
    measure: String,
    #[serde(with = "decimal::as_text")]
    source: Decimal,
    #[serde(with = "decimal::as_text")]
    ledger: Decimal,
    #[serde(with = "decimal::as_text")]
    target: Decimal,
    #[serde(with = "decimal::as_text")]
    explained: Decimal,
    #[serde(with = "decimal::as_text")]
    unexplained: Decimal,
}

/// `findings.finding`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Finding", deny_unknown_fields)]
struct FindingFormat {
    key: String,
    #[serde(rename = "found")]
    match_kind: MatchKind,
    cause: Cause,
    #[serde(rename = "standing")]
    status: FindingStatus,
    note: String,
    time: Option<Timestamp>,
    state: Option<State>,
    target_ids: Vec<String>,
    #[serde(with = "stored")]
    values: Vec<Comparison>,
    #[serde(rename = "accepted")]
    acceptance: Option<String>,
    #[serde(with = "stored", default, skip_serializing_if = "is_default")]
    amounts: Vec<FindingAmount>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FindingAmount", deny_unknown_fields)]
struct FindingAmountFormat {
    measure: String,
    currency: String,
    #[serde(with = "decimal::as_text")]
    amount: Decimal,
}

/// Encodes `review_items.payload` of a difference: the keys of `finding`, and `run`.
pub(crate) fn encode_difference_payload(finding: &Finding, run_id: i64) -> Value {
    let mut payload = json!(Stored(finding));
    payload["run"] = run_id.into();
    payload
}

/// Decodes the finding in `review_items.payload` of a difference. Returns `None` if `payload` is
/// not a finding, for example after it was erased.
pub fn decode_difference_payload(mut payload: Value) -> Option<Finding> {
    payload.as_object_mut()?.remove("run");
    stored::deserialize(payload).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::stored::check_vector;

    const RELEASED_FINDING: &str = r#"{"key": "order-difference-accepted", "note": "the target has another amount than was booked", "time": "2020-01-15T12:00:00Z", "cause": "unexplained", "found": "different", "state": "verified", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": "9.00"}, {"ours": "EUR", "field": "currency", "agrees": true, "theirs": "EUR"}], "accepted": null, "standing": "unresolved", "target_ids": ["496082000000000005"]}"#;

    #[test]
    fn released_report_round_trips() {
        let json = r#"{"counts":{"source_records":6,"actions":5,"target_records":4,"rejections":0,"of_other_windows":0,"unseen":0},"keys":{"equal":2,"source_only":2,"different":2},"causes":{"invalid_record":1,"unknown_write":1,"unexplained":2},"standings":{"unresolved":2,"open":2},"totals":[{"currency":"EUR","measure":"amount","source":"60.00","ledger":"40.00","target":"38.00","explained":"-20.00","unexplained":"-2.00"},{"currency":"EUR","measure":"count","source":"6","ledger":"4","target":"4","explained":"-2","unexplained":"0"}],"off_balance":2}"#;
        let report: Report = check_vector(json, &["", "/counts", "/totals/0"]);
        assert_eq!(stored::encode(&report), json);
        assert_eq!(report.unbalanced_count, 2);
        assert!(!report.is_reconciled());
    }

    #[test]
    fn report_with_every_released_name_round_trips() {
        let report: Report = check_vector(
            r#"{
                "counts": {"source_records": 1, "actions": 2, "target_records": 3, "rejections": 4,
                    "of_other_windows": 5, "unseen": 6},
                "keys": {"equal": 1, "source_only": 1, "target_only": 1, "different": 1, "duplicate": 1},
                "causes": {"under_way": 1, "before_start": 1, "duplicate_delivery": 1, "missing_webhook": 1,
                    "late_change": 1, "cancellation": 1, "invalid_record": 1, "unknown_write": 1,
                    "stale_write": 1, "unexplained": 1},
                "standings": {"unresolved": 1, "open": 1, "explained": 1, "accepted": 1},
                "totals": [],
                "off_balance": 0,
                "remarks": [{"measure": "cash_rounding", "currency": "EUR", "amount": "-0.02"}]
            }"#,
            &["/remarks/0"],
        );
        assert_eq!((report.counts.other_window_count, report.counts.unlisted_count), (5, 6));
    }

    #[test]
    fn released_finding_round_trips() {
        let finding: Finding = check_vector(RELEASED_FINDING, &["", "/values/0"]);
        assert_eq!(finding.match_kind, MatchKind::Different);
        assert_eq!(finding.values[0].actual.as_deref(), Some("9.00"));
    }

    #[test]
    fn released_difference_payload_round_trips() {
        let payload: Value = RELEASED_FINDING.replacen('{', r#"{"run": 1, "#, 1).parse().unwrap();
        let finding = decode_difference_payload(payload.clone()).unwrap();
        assert_eq!(encode_difference_payload(&finding, 1), payload);
        assert!(decode_difference_payload(Value::Null).is_none());
    }
}
