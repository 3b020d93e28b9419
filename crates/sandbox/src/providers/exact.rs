//! A mock of Exact Online: three simultaneous rate limits, rotating refresh tokens, OData, and
//! validation errors with status 500.

use std::time::Duration;

use bigdecimal::BigDecimal;
use serde_json::{Value, json};

use super::{add_tax, format_money, get_array, parse_decimal};
use crate::{
    MockRequest, MockResponse, OAuthServer, ObjectStore, Provider, RateLimiter, RequestKind,
    limiter::get_unix_time,
};

const PAGE_SIZE: usize = 60;

pub struct Exact {
    pub minute_limit: RateLimiter,
    pub day_limit: RateLimiter,
    pub oauth_server: OAuthServer,
    error_limit: RateLimiter,
    /// Whether the client has exceeded `error_limit`.
    is_blocked: bool,
}

impl Default for Exact {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            minute_limit: RateLimiter::fixed_window(60, seconds(60)),
            day_limit: RateLimiter::fixed_window(5000, seconds(24 * 3600)),
            oauth_server: OAuthServer::new(seconds(600), seconds(570)),
            error_limit: RateLimiter::sliding_window(10, seconds(3600)),
            is_blocked: false,
        }
    }
}

fn reply_error(status: u16, message: &str) -> MockResponse {
    MockResponse::from_json(
        status,
        &json!({"error": {"code": "", "message": {"lang": "", "value": message}}}),
    )
}

fn add_limit_headers(
    response: MockResponse,
    prefix: &str,
    limit: &mut RateLimiter,
    request: &MockRequest,
) -> MockResponse {
    response
        .with_header(&format!("{prefix}-limit"), limit.limit)
        .with_header(&format!("{prefix}-remaining"), limit.get_remaining(request.received_at))
        .with_header(
            &format!("{prefix}-reset"),
            get_unix_time(limit.get_reset_delay(request.received_at)).as_millis(),
        )
}

impl Provider for Exact {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        if let Some(response) = self.oauth_server.handle_request(request) {
            return response;
        }
        if self.minute_limit.try_acquire(request.received_at).is_err() {
            // This response omits the daily limit's headers.
            return add_limit_headers(
                reply_error(429, "Too many requests"),
                "x-ratelimit-minutely",
                &mut self.minute_limit,
                request,
            );
        }
        let response = if self.is_blocked
            || self.day_limit.try_acquire(request.received_at).is_err()
        {
            reply_error(
                429,
                if self.is_blocked { "Error rate limit exceeded" } else { "Too many requests" },
            )
        } else if !self.oauth_server.is_valid_token(request.get_bearer_token(), request.received_at)
        {
            reply_error(401, "Unauthorized")
        } else {
            route_request(request, objects).unwrap_or_else(|| reply_error(404, "Not found"))
        };
        self.handle_fault_response(request, &response);
        add_limit_headers(
            add_limit_headers(response, "x-ratelimit", &mut self.day_limit, request),
            "x-ratelimit-minutely",
            &mut self.minute_limit,
            request,
        )
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        if request.method == "GET" || request.path.contains("/oauth") {
            RequestKind::Read
        } else {
            RequestKind::Write
        }
    }

    fn handle_fault_response(&mut self, request: &MockRequest, response: &MockResponse) {
        self.is_blocked |= matches!(response.status, 400 | 401 | 403 | 404)
            && self.error_limit.try_acquire(request.received_at).is_err();
    }
}

fn route_request(request: &MockRequest, objects: &mut ObjectStore) -> Option<MockResponse> {
    let (_, key) = request.path.split_once("/salesinvoice/SalesInvoices")?;
    Some(match (request.method.as_str(), key) {
        ("POST", "") => create_invoice(&request.parse_json(), objects),
        ("GET", _) if request.get_parameter("$select").is_none() => {
            reply_error(400, "Please add a $select or a $top=1 statement")
        }
        ("GET", "") => list_invoices(request, objects.get_all("SalesInvoices")),
        ("GET", key) => {
            let id = key.strip_prefix("(guid'")?.strip_suffix("')")?;
            MockResponse::from_json(200, &json!({"d": objects.get_mut("SalesInvoices", id)?}))
        }
        _ => return None,
    })
}

fn create_invoice(fields: &Value, objects: &mut ObjectStore) -> MockResponse {
    let lines = get_array(&fields["SalesInvoiceLines"]);
    if lines.is_empty() {
        return reply_error(500, "Verplicht: Regels");
    }
    if fields["OrderedBy"].as_str().is_none_or(|guid| guid.len() != 36) {
        return reply_error(400, "Error processing request stream: OrderedBy is not a GUID");
    }
    let compute_line_total = |line: &Value| {
        add_tax(
            parse_decimal(&line["UnitPrice"]) * parse_decimal(&line["Quantity"]),
            &line["VATCode"],
        )
    };
    let total: BigDecimal = lines.iter().map(compute_line_total).sum();
    let id = format!("00000000-0000-4000-8000-{:012}", objects.allocate_id() % 1_000_000_000);
    let invoice = json!({
        "InvoiceID": id, "YourRef": fields["YourRef"], "OrderedBy": fields["OrderedBy"], "Type": 8020, "Status": 20, "Currency": fields["Currency"],
        "AmountFC": format_money(&total).parse::<serde_json::Number>().ok(),
    });
    MockResponse::from_json(201, &json!({"d": objects.upsert("SalesInvoices", id, invoice)}))
}

fn list_invoices(request: &MockRequest, invoices: &[Value]) -> MockResponse {
    let filter = request.get_parameter("$filter");
    let quoted =
        filter.as_ref().map(|filter| filter.strip_prefix("YourRef eq '")?.strip_suffix('\''));
    let requested_reference = match quoted {
        None => None,
        Some(Some(text)) if !text.replace("''", "").contains('\'') => Some(text.replace("''", "'")),
        Some(_) => return reply_error(400, "Syntax error in the filter"),
    };
    let matches_filter = |invoice: &&Value| {
        requested_reference.as_ref().is_none_or(|reference| invoice["YourRef"] == *reference)
    };
    let (results, next_page) = request.get_page_by_parameter(
        "$skiptoken",
        invoices.iter().filter(matches_filter),
        PAGE_SIZE,
    );
    let next_page = next_page
        .map(|path| format!("http://{}{path}", request.get_header("host").unwrap_or_default()));
    MockResponse::from_json(200, &json!({"d": {"results": results, "__next": next_page}}))
}
