//! A mock of Moneybird: no idempotency keys, reset times as Unix timestamps, and listings that
//! default to the current year.

mod administration;
mod contacts;
mod invoices;
mod listing;
mod payments;

use std::time::Duration;

use serde_json::json;

use crate::{
    MockRequest, MockResponse, ObjectStore, Provider, RateLimiter,
    limiter::{get_unix_time, round_up_seconds},
};

pub struct Moneybird {
    pub limit: RateLimiter,
    /// The maximum number of invoices that the plan allows.
    pub max_invoice_count: usize,
    /// If false, every payment has a null `transaction_identifier`.
    pub returns_transaction_identifier: bool,
    /// The euros per 10,000 units of any other currency.
    pub exchange_rate: i64,
}

impl Default for Moneybird {
    fn default() -> Self {
        Self {
            limit: RateLimiter::fixed_window(150, Duration::from_secs(300)),
            max_invoice_count: usize::MAX,
            returns_transaction_identifier: true,
            exchange_rate: 9000,
        }
    }
}

impl Provider for Moneybird {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        Self::seed_defaults(objects);
        let admission = self.limit.try_acquire(request.received_at);
        let reset_delay = self.limit.get_reset_delay(request.received_at);
        let reset_at =
            round_up_seconds(get_unix_time(reset_delay).saturating_sub(Duration::from_millis(1)));
        let response = match admission {
            Err(_) => {
                MockResponse::from_text(429, "Retry later").with_header("retry-after", reset_at)
            }
            Ok(()) if request.get_bearer_token().is_none() => {
                MockResponse::from_error(401, "Access token is missing")
            }
            Ok(()) => {
                self.route_request(request, objects).unwrap_or_else(|error_response| error_response)
            }
        };
        response
            .with_header("ratelimit-limit", self.limit.limit)
            .with_header("ratelimit-remaining", round_up_seconds(reset_delay))
            .with_header(
                "ratelimit-requestsremaining",
                self.limit.get_remaining(request.received_at),
            )
            .with_header("ratelimit-reset", reset_at)
    }
}

impl Moneybird {
    fn route_request(
        &self,
        request: &MockRequest,
        objects: &mut ObjectStore,
    ) -> Result<MockResponse, MockResponse> {
        let body = request.parse_json();
        let path = request.path.trim_end_matches(".json").strip_prefix("/api/v2/");
        let segments: Vec<_> = path.ok_or_else(reply_not_found)?.split('/').collect();
        let is_full = objects.get_all("sales_invoices").len() >= self.max_invoice_count;
        match (request.method.as_str(), segments.as_slice()) {
            ("GET", [collection @ "administrations"] | [_, collection @ "ledger_accounts"]) => {
                Ok(MockResponse::from_json(200, &objects.get_all(collection).into()))
            }
            ("GET", [_, "tax_rates"]) => listing::list_tax_rates(request, objects),
            ("GET", [_, "contacts"]) => listing::list_contacts(request, objects),
            ("GET", [_, "sales_invoices"]) => listing::list_invoices(request, objects),
            ("GET", [_, collection, id]) => Ok(MockResponse::from_json(
                200,
                objects.get_ref(collection, id).ok_or_else(reply_not_found)?,
            )),
            ("POST", [_, "contacts"]) => contacts::create_contact(&body["contact"], objects),
            ("POST", [_, "sales_invoices"]) | ("PATCH", [_, _, _, "duplicate_creditinvoice"])
                if is_full =>
            {
                Err(MockResponse::from_json(
                    402,
                    &json!({"error": "Invoice limit reached", "symbolic": {"invoice": "limit_reached"}}),
                ))
            }
            ("POST", [_, "sales_invoices"]) => self.create_invoice(&body["sales_invoice"], objects),
            ("PATCH", [_, "sales_invoices", id, "send_invoice"]) => {
                invoices::send_invoice(id, &body["sales_invoice_sending"], objects)
            }
            ("PATCH", [_, "sales_invoices", id, "duplicate_creditinvoice"]) => {
                invoices::create_credit_invoice(id, objects)
            }
            ("POST", [_, "sales_invoices", id, "payments"]) => {
                self.create_payment(id, &body["payment"], objects)
            }
            _ => Err(reply_not_found()),
        }
    }
}

fn reply_not_found() -> MockResponse {
    MockResponse::from_error(404, "Record not found")
}

fn reply_invalid(field: &str, code: &str) -> MockResponse {
    MockResponse::from_json(
        422,
        &json!({"error": {field: [format!("is {code}")]}, "details": {field: [{"error": code}]}}),
    )
}
