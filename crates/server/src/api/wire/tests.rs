//! Pins the keys of each `--json` output, and tests the parsing of requests.

use serde_json::{Map, Value, json};
use sluis_core::{action::offer, review};
use utoipa::ToSchema;

use super::*;

/// Lists the path of each key of `T`, one per line. The schema is used instead of a value because
/// it includes the keys of absent options and empty arrays.
fn list_key_paths<T: ToSchema>() -> String {
    let mut schemas = Vec::new();
    T::schemas(&mut schemas);
    let components = schemas.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    let mut paths = Vec::new();
    collect_key_paths(&json!(T::schema()), &components, "", &mut paths);
    paths.sort();
    paths.join("\n")
}

fn collect_key_paths(
    schema: &Value,
    components: &Map<String, Value>,
    prefix: &str,
    paths: &mut Vec<String>,
) {
    if let Some(reference) = schema["$ref"].as_str() {
        let name = reference.trim_start_matches("#/components/schemas/");
        collect_key_paths(&components[name], components, prefix, paths);
    }
    for member in ["allOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        collect_key_paths(member, components, prefix, paths);
    }
    if let Some(items) = schema.get("items") {
        collect_key_paths(items, components, &format!("{prefix}[]"), paths);
    }
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}.{key}");
        collect_key_paths(property, components, &path, paths);
        paths.push(path);
    }
}

#[test]
fn json_output_keys_match_snapshots() {
    let outputs = [
        ("backfill_list_item", list_key_paths::<SourceRun>()),
        ("explain", list_key_paths::<Explanation>()),
        ("reconcile", list_key_paths::<RunDetail>()),
        ("reconcile_list_item", list_key_paths::<ReconciliationRun>()),
        ("review", list_key_paths::<ReviewQueue>()),
        ("review_item", list_key_paths::<ReviewDetail>()),
        ("sales_preview_order", list_key_paths::<OrderPreview>()),
        ("sales_preview_summary", list_key_paths::<PreviewSummary>()),
        ("status", list_key_paths::<StatusWithTotals>()),
    ];
    for (name, key_paths) in outputs {
        insta::assert_snapshot!(name, key_paths);
    }
}

#[test]
fn offer_keeps_payload_text_and_reads_integer_key_as_digits() {
    let text = r#"{"business_key": 1041, "payload": {"total": 10.10}, "pool": "backfill"}"#;
    let offer = offer::Offer::from(serde_json::from_str::<Offer>(text).unwrap());
    assert_eq!(
        serde_json::to_string(&Offer::from(offer)).unwrap(),
        r#"{"operation":null,"business_key":"1041","payload":{"total": 10.10},"pool":"backfill"}"#
    );
}

#[test]
fn offer_rejects_missing_key_float_key_and_unknown_field() {
    for text in [
        r#"{"payload": {}}"#,
        r#"{"business_key": 4.96e17, "payload": {}}"#,
        r#"{"business_key": "a", "payload": {}, "withdrawn": true}"#,
    ] {
        assert!(serde_json::from_str::<Offer>(text).is_err(), "{text}");
    }
}

#[test]
fn decision_request_maps_public_keys_to_internal_fields() {
    let body = json!({"way": "release", "why": "checked", "stamp": "abc"});
    let request: review::DecisionRequest =
        serde_json::from_value::<DecisionRequest>(body).unwrap().into();
    assert_eq!(request.kind, review::DecisionKind::Release);
    assert_eq!((request.reason.as_str(), request.etag.as_deref()), ("checked", Some("abc")));
}

#[test]
fn feed_page_keeps_entries_and_continues_after_last_number() {
    let entry = json!({
        "number": 8, "id": 1, "operation": "invoice", "business_key": "a", "revision": 1,
        "idempotency_key": "key", "state": "verified", "reason": null, "target_id": "2",
        "at": "2026-01-01T00:00:00.000000Z",
    });
    let page = FeedPage::decode(vec![entry.clone()], 7).unwrap();
    assert_eq!(json!(page), json!({"outcomes": [entry], "next": 8}));
    assert_eq!(json!(FeedPage::decode(Vec::new(), 7).unwrap())["next"], 7);
}
