//! A mock of Stripe: responses (including errors) stored by idempotency key, and pending refunds.
//!
//! An unknown payment id resolves to a payment of 100 euros. A refund of a payment whose id ends in
//! `_slow` is pending in the creation response and on the first read.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    generic::{IdempotencyStore, KeyLookup},
    get_current_time,
};
use crate::{
    MockRequest, MockResponse, ObjectStore, Provider, RateLimiter,
    objects::{collection::format_index_key, format_value},
};

const DEFAULT_PAYMENT_CENTS: i64 = 10_000;
const KEY_WINDOW: Duration = Duration::from_secs(24 * 3600);

pub struct Stripe {
    pub limit: RateLimiter,
    idempotency_keys: IdempotencyStore,
}

impl Default for Stripe {
    fn default() -> Self {
        Self {
            limit: RateLimiter::sliding_window(25, Duration::from_secs(1)),
            idempotency_keys: IdempotencyStore::default(),
        }
    }
}

fn reply_error(status: u16, kind: &str, code: &str) -> MockResponse {
    MockResponse::from_json(
        status,
        &json!({"error": {"type": kind, "code": code, "message": code.replace('_', " ")}}),
    )
}

impl Provider for Stripe {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        if self.limit.try_acquire(request.received_at).is_err() {
            return reply_error(429, "invalid_request_error", "rate_limit")
                .with_header("stripe-rate-limited-reason", "endpoint-rate");
        }
        if request.get_bearer_token().is_none() {
            return reply_error(401, "invalid_request_error", "secret_key_required");
        }
        match request.get_header("idempotency-key").map_or(KeyLookup::New, |key| {
            self.idempotency_keys.look_up_key(key, request, KEY_WINDOW)
        }) {
            KeyLookup::Replay(response) => response
                .with_header("idempotent-replayed", true)
                .with_header("stripe-should-retry", false),
            KeyLookup::Conflict => reply_error(400, "idempotency_error", "idempotency_key_in_use"),
            KeyLookup::New => {
                let response = route_request(request, objects).unwrap_or_else(|| {
                    reply_error(404, "invalid_request_error", "resource_missing")
                });
                request
                    .get_header("idempotency-key")
                    .inspect(|key| self.idempotency_keys.insert_key(key, request, &response));
                response
            }
        }
    }

    fn handle_fault_response(&mut self, request: &MockRequest, response: &MockResponse) {
        if let Some(key) = request.get_header("idempotency-key").filter(|_| response.status == 500)
        {
            self.idempotency_keys.insert_key(key, request, response);
        }
    }
}

fn route_request(request: &MockRequest, objects: &mut ObjectStore) -> Option<MockResponse> {
    let segments: Vec<_> = request.path.strip_prefix("/v1/")?.split('/').collect();
    Some(match (request.method.as_str(), segments.as_slice()) {
        ("GET", ["payment_intents", "search"]) => {
            let query = request.get_parameter("query")?;
            let (field, value) =
                query.strip_prefix("metadata['")?.strip_suffix('\'')?.split_once("']:'")?;
            let matches: Vec<_> = objects
                .get_all("payment_intents")
                .iter()
                .filter(|payment| payment["metadata"][field] == value)
                .collect();
            MockResponse::from_json(
                200,
                &json!({"object": "search_result", "url": "/v1/payment_intents/search", "data": matches, "has_more": false}),
            )
        }
        ("GET", ["payment_intents", id]) if objects.get_mut("payment_intents", id).is_some() => {
            MockResponse::from_json(200, objects.get_mut("payment_intents", id)?)
        }
        ("GET", ["payment_intents", id]) => MockResponse::from_json(
            200,
            &json!({
                "id": id, "object": "payment_intent", "amount": DEFAULT_PAYMENT_CENTS, "amount_received": DEFAULT_PAYMENT_CENTS, "currency": "eur",
                "status": "succeeded", "capture_method": "automatic", "confirmation_method": "automatic",
                "payment_method_types": ["card"], "livemode": false, "created": get_current_time().timestamp(), "metadata": {},
            }),
        ),
        ("POST", ["refunds"]) => create_refund(&request.parse_json(), objects),
        ("GET", [collection @ ("payment_intents" | "refunds" | "events")]) => {
            list_objects(request, collection, objects)?
        }
        ("GET", ["refunds", id]) => {
            let refund = objects.get_mut("refunds", id)?;
            let response = MockResponse::from_json(200, refund);
            if refund["status"] == "pending" {
                refund["status"] = "succeeded".into();
            }
            response
        }
        _ => return None,
    })
}

fn create_refund(fields: &Value, objects: &mut ObjectStore) -> MockResponse {
    let has_same_payment =
        |other: &&Value| ["payment_intent", "charge"].iter().all(|key| other[key] == fields[key]);
    let stored_payment =
        objects.get_mut("payment_intents", &format_value(&fields["payment_intent"]));
    let refundable_cents = stored_payment
        .and_then(|payment| payment["amount_received"].as_i64())
        .unwrap_or(DEFAULT_PAYMENT_CENTS)
        - objects
            .get_all("refunds")
            .iter()
            .filter(has_same_payment)
            .filter_map(|refund| refund["amount"].as_i64())
            .sum::<i64>();
    let amount = if fields["amount"].is_null() {
        Ok(refundable_cents)
    } else {
        format_value(&fields["amount"]).parse()
    };
    let Some(payment) = fields["payment_intent"].as_str().or(fields["charge"].as_str()) else {
        return reply_error(400, "invalid_request_error", "parameter_missing");
    };
    let Some(amount) = amount.ok().filter(|amount| (1..=refundable_cents).contains(amount)) else {
        return reply_error(
            400,
            "invalid_request_error",
            if refundable_cents == 0 { "charge_already_refunded" } else { "amount_too_large" },
        );
    };
    let id = format!("re_{}", objects.allocate_id());
    let refund = json!({
        "id": id, "object": "refund", "amount": amount, "currency": "eur", "created": get_current_time().timestamp(),
        "payment_intent": fields["payment_intent"], "charge": fields["charge"], "reason": fields["reason"],
        "metadata": fields["metadata"], "status": if payment.ends_with("_slow") { "pending" } else { "succeeded" },
    });
    MockResponse::from_json(200, &objects.upsert("refunds", id, refund))
}

/// Newest first. `None` if the object `starting_after` does not exist.
fn list_objects(
    request: &MockRequest,
    collection: &str,
    objects: &mut ObjectStore,
) -> Option<MockResponse> {
    let get_integer = |name| request.get_parameter(name).and_then(|text| text.parse::<u64>().ok());
    let min_created = get_integer("created[gte]")
        .max(get_integer("created[gt]").map(|seconds| seconds.saturating_add(1)));
    let max_created = (get_integer("created[lte]").unwrap_or(u64::MAX))
        .min(get_integer("created[lt]").map_or(u64::MAX, |seconds| seconds.saturating_sub(1)));
    let created = format_index_key(&min_created.into())..=format_index_key(&max_created.into());
    let types: Vec<_> = request
        .iter_parameters()
        .filter(|(name, _)| name.starts_with("types["))
        .map(|(_, value)| value)
        .collect();
    let parents = ["payment_intent", "charge"].map(|field| (field, request.get_parameter(field)));
    let excludes_delivered = request.get_parameter("delivery_success").is_some();
    let matches_filter = |object: &&Value| {
        parents.iter().all(|(field, id)| id.as_ref().is_none_or(|id| object[field] == *id))
            && !(excludes_delivered && object["pending_webhooks"] == 0)
            && (types.is_empty() || types.contains(&format_value(&object["type"])))
    };
    let mut matches = objects
        .get_collection(collection)
        .scan_descending("created", created, request.get_parameter("starting_after").as_deref())?
        .filter(matches_filter);
    let limit = get_integer("limit").unwrap_or(10).clamp(1, 100);
    let page: Vec<_> = matches.by_ref().take(limit as usize).collect();
    Some(MockResponse::from_json(
        200,
        &json!({"object": "list", "url": request.path, "data": page, "has_more": matches.next().is_some()}),
    ))
}
