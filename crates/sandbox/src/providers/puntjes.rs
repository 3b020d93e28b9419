//! A mock of Puntjes: an idempotency key in the body, a monthly quota, and a lower rate limit for
//! unauthenticated clients.

use std::time::Duration;

use serde_json::{Value, json};

use super::{get_array, get_current_time};
use crate::{
    MockRequest, MockResponse, OAuthServer, ObjectStore, Provider, RateLimiter, RequestKind,
    limiter::round_up_seconds, objects::format_value,
};

pub struct Puntjes {
    pub limit: RateLimiter,
    pub oauth_server: OAuthServer,
    /// The plan's maximum number of transactions this month.
    pub max_transaction_count: usize,
    /// The plan's maximum number of customers.
    pub max_customer_count: usize,
    unauthenticated_limit: RateLimiter,
}

impl Default for Puntjes {
    fn default() -> Self {
        let minute = Duration::from_secs(60);
        Self {
            limit: RateLimiter::fixed_window(60, minute),
            oauth_server: OAuthServer::new(60 * minute, Duration::ZERO),
            max_transaction_count: usize::MAX,
            max_customer_count: usize::MAX,
            unauthenticated_limit: RateLimiter::fixed_window(5, minute),
        }
    }
}

fn reply_error(status: u16, code: &str) -> MockResponse {
    let message = code.to_lowercase().replace('_', " ");
    MockResponse::from_json(
        status,
        &json!({"error": {"code": code, "message": message, "status": status, "request_id": "req-1"}}),
    )
}

fn reply_data(status: u16, data: &Value) -> MockResponse {
    MockResponse::from_json(status, &json!({"data": data}))
}

impl Provider for Puntjes {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        if let Some(response) = self.oauth_server.handle_request(request) {
            return response;
        }
        let is_authenticated =
            self.oauth_server.is_valid_token(request.get_bearer_token(), request.received_at);
        let limit =
            if is_authenticated { &mut self.limit } else { &mut self.unauthenticated_limit };
        let admission = limit.try_acquire(request.received_at);
        let size = limit.limit;
        let remaining = limit.get_remaining(request.received_at);
        let response = match admission {
            Err(delay) => {
                reply_error(429, "RATE_LIMITED").with_header("retry-after", round_up_seconds(delay))
            }
            Ok(()) if !is_authenticated => reply_error(401, "UNAUTHENTICATED"),
            Ok(()) => self
                .route_request(request, objects)
                .unwrap_or_else(|| reply_error(404, "CUSTOMER_NOT_FOUND")),
        };
        response
            .with_header("x-ratelimit-limit", size)
            .with_header("x-ratelimit-remaining", remaining)
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        if request.method == "GET" || request.path.contains("/oauth") {
            RequestKind::Read
        } else {
            RequestKind::Write
        }
    }
}

impl Puntjes {
    fn route_request(
        &self,
        request: &MockRequest,
        objects: &mut ObjectStore,
    ) -> Option<MockResponse> {
        let segments: Vec<_> = request.path.strip_prefix("/api/v1/")?.split('/').collect();
        Some(match (request.method.as_str(), segments.as_slice()) {
            ("GET", ["customers", "lookup"]) => reply_data(
                200,
                match request.get_parameter("identifier") {
                    Some(identifier) => find_customer(objects, &identifier)?,
                    None => objects.find_by_field(
                        "customers",
                        "external_id",
                        &request.get_parameter("external_id")?,
                    )?,
                },
            ),
            ("GET", ["customers", id]) => reply_data(200, objects.get_mut("customers", id)?),
            ("GET", ["customers", id, "transactions"]) => {
                let date_from = request.get_parameter("date_from").unwrap_or_default();
                let matches_filter = |transaction: &&Value| {
                    format_value(&transaction["customer_id"]) == *id
                        && format_value(&transaction["created_at"]) >= date_from
                };
                let (page, next_path) = request.get_page(
                    objects.get_all("transactions").iter().rev().filter(matches_filter),
                    15,
                );
                reply_data(
                    200,
                    &json!({"data": page, "links": {"next": next_path}, "meta": {"per_page": 15}}),
                )
            }
            ("POST", ["customers"]) => self.create_customer(request.parse_json(), objects),
            ("POST", ["transactions"]) => {
                self.create_transaction(&request.parse_json(), objects)?
            }
            _ => reply_error(404, "ROUTE_NOT_FOUND"),
        })
    }

    fn create_customer(&self, mut fields: Value, objects: &mut ObjectStore) -> MockResponse {
        let identifiers = get_array(&fields["identifiers"]);
        if identifiers.is_empty() || objects.get_all("customers").len() >= self.max_customer_count {
            return reply_error(422, "VALIDATION_ERROR");
        }
        if objects
            .find_by_field("customers", "external_id", &format_value(&fields["external_id"]))
            .is_some()
        {
            return reply_error(409, "EXTERNAL_ID_DUPLICATE");
        }
        if identifiers
            .iter()
            .any(|identifier| find_customer(objects, &format_value(&identifier["value"])).is_some())
        {
            return reply_error(409, "IDENTIFIER_DUPLICATE");
        }
        let id = objects.allocate_id();
        fields["id"] = id.into();
        reply_data(201, &objects.upsert("customers", id, fields))
    }

    fn create_transaction(
        &self,
        fields: &Value,
        objects: &mut ObjectStore,
    ) -> Option<MockResponse> {
        let Some((key, cents)) = fields["idempotency_key"]
            .as_str()
            .zip(fields["total_amount"].as_u64().filter(|cents| *cents > 0))
        else {
            return Some(reply_error(422, "VALIDATION_ERROR"));
        };
        let customer_id =
            find_customer(objects, &format_value(&fields["identifier"]))?["id"].clone();
        if let Some(mut existing) =
            objects.find_by_field("transactions", "idempotency_key", key).cloned()
        {
            let is_same =
                existing["total_amount"] == cents && existing["customer_id"] == customer_id;
            existing["points_earned"] = 0.into();
            return Some(if is_same {
                reply_data(201, &existing)
            } else {
                reply_error(422, "IDEMPOTENCY_KEY_CONFLICT")
            });
        }
        if objects.get_all("transactions").len() >= self.max_transaction_count {
            return Some(reply_error(429, "PLAN_LIMIT_EXCEEDED"));
        }
        let id = objects.allocate_id();
        let transaction = json!({
            "id": id, "customer_id": customer_id, "idempotency_key": key, "total_amount": cents, "points_earned": cents / 100,
            "external_reference": fields["external_reference"], "created_at": get_current_time().to_rfc3339(),
        });
        Some(reply_data(201, &objects.upsert("transactions", id, transaction)))
    }
}

fn find_customer<'a>(objects: &'a ObjectStore, identifier: &str) -> Option<&'a Value> {
    objects.get_all("customers").iter().find(|customer| {
        get_array(&customer["identifiers"]).iter().any(|entry| entry["value"] == identifier)
    })
}
