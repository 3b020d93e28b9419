//! A mock of Shopify: a token bucket of query cost points, and errors in responses with status 200.
//!
//! A query is identified by its first field, and the response has only the selected fields. While
//! no orders are stored, every order id resolves to an order of 100 euros. Every inventory level
//! starts at 0.

mod document;
mod events;
mod history;
mod line;
mod orders;
mod render;
mod sample;
mod selection;

use std::time::Duration;

use bigdecimal::BigDecimal;
use serde_json::{Value, json};

use self::{document::parse_document, selection::Selector};
pub use self::{
    history::{Agreement, History, Sale, Tax, Transaction},
    line::{Line, LineType},
    sample::{Address, Order},
};
use super::{
    format_money,
    generic::{IdempotencyStore, KeyLookup},
    get_array, get_current_time,
    oauth_server::ACCESS_TOKEN_PREFIX,
    parse_decimal,
};
use crate::{
    MockRequest, MockResponse, OAuthServer, ObjectStore, Provider, RateLimiter, RequestKind,
    objects::format_value,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_COST: u32 = 1000;

pub struct Shopify {
    pub point_limit: RateLimiter,
    pub rest_limit: RateLimiter,
    /// The maximum number of orders that one listing returns.
    pub max_listed_count: usize,
    /// The app's access scopes. They are reported, but not enforced.
    pub scopes: Vec<&'static str>,
    /// A token that this server issued expires after its `token_ttl`. Any other token is static.
    pub oauth_server: OAuthServer,
    idempotency_keys: IdempotencyStore,
}

impl Default for Shopify {
    fn default() -> Self {
        let second = Duration::from_secs(1);
        Self {
            point_limit: RateLimiter::token_bucket(100, second, 2000),
            rest_limit: RateLimiter::token_bucket(2, second, 40),
            max_listed_count: 25_000,
            scopes: vec!["read_orders", "read_all_orders", "read_customers", "read_payment_terms"],
            oauth_server: OAuthServer::new(DAY, Duration::ZERO),
            idempotency_keys: IdempotencyStore::default(),
        }
    }
}

impl Provider for Shopify {
    fn handle_request(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        if let Some(response) = self.oauth_server.handle_request(request) {
            return response;
        }
        if let Some(job_id) = request.path.strip_prefix("/files/") {
            return orders::download_file(job_id, request, objects);
        }
        if !self.is_authorized(request) {
            return MockResponse::from_json(
                401,
                &json!({"errors": "[API] Invalid API key or access token"}),
            );
        }
        if request.path.ends_with("/graphql.json") {
            self.handle_graphql(request, objects)
        } else {
            self.handle_rest(request)
        }
    }

    fn classify_request(&self, request: &MockRequest) -> RequestKind {
        if request.contains_text("@idempotent") { RequestKind::Write } else { RequestKind::Read }
    }
}

impl Shopify {
    fn is_authorized(&self, request: &MockRequest) -> bool {
        match request.get_header("x-shopify-access-token").unwrap_or_default() {
            token if token.starts_with(ACCESS_TOKEN_PREFIX) => {
                self.oauth_server.is_valid_token(Some(token), request.received_at)
            }
            token => !token.is_empty(),
        }
    }

    fn handle_rest(&mut self, request: &MockRequest) -> MockResponse {
        let id = request.path.rsplit('/').next().unwrap_or_default().trim_end_matches(".json");
        let response = match self.rest_limit.try_acquire(request.received_at) {
            Ok(()) => MockResponse::from_json(
                200,
                &json!({"order": {"id": id.parse::<u64>().ok(), "total_price": "100.00"}}),
            ),
            Err(_) => {
                MockResponse::from_json(429, &json!({"errors": "Exceeded 2 calls per second"}))
                    .with_header("retry-after", "2.0")
            }
        };
        let size = self.rest_limit.get_capacity();
        response.with_header(
            "x-shopify-shop-api-call-limit",
            format!("{}/{size}", size - self.rest_limit.get_remaining(request.received_at)),
        )
    }

    fn handle_graphql(&mut self, request: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        let body = request.parse_json();
        let query = body["query"].as_str().unwrap_or_default();
        // A connection's requested cost depends on its page size, and its actual cost on the nodes
        // returned.
        let page_sizes = query
            .split("first: ")
            .skip(1)
            .filter_map(|arguments| arguments.split([')', ',']).next()?.parse::<u16>().ok());
        let base_cost = if query.contains("mutation ") { 10 } else { 2 };
        let (requested_cost, actual_cost) =
            page_sizes.fold((base_cost, base_cost), |(requested_cost, actual_cost), size| {
                (requested_cost + 2 + u32::from(size), actual_cost + 3)
            });
        let build_error =
            |code| json!({"errors": [{"message": code, "extensions": {"code": code}}]});
        let (mut response_body, actual_cost) = if requested_cost > MAX_COST {
            (build_error("MAX_COST_EXCEEDED"), None)
        } else if self.point_limit.get_remaining(request.received_at) < requested_cost {
            (build_error("THROTTLED"), None)
        } else {
            self.point_limit.consume_units(actual_cost, request.received_at);
            let result = self.execute_query(request, query, &body["variables"], objects);
            (
                result.unwrap_or_else(|message| json!({"errors": [{"message": message}]})),
                Some(actual_cost),
            )
        };
        let format_float = |number: u128| format!("{number}.0").parse::<serde_json::Number>().ok();
        response_body["extensions"] = json!({"cost": {
            "requestedQueryCost": requested_cost,
            "actualQueryCost": actual_cost,
            "throttleStatus": {
                "maximumAvailable": format_float(self.point_limit.get_capacity().into()),
                "currentlyAvailable": self.point_limit.get_remaining(request.received_at),
                "restoreRate": format_float(u128::from(self.point_limit.limit) * 1000 / self.point_limit.per.as_millis()),
            },
        }});
        MockResponse::from_json(200, &response_body)
    }

    fn execute_query(
        &mut self,
        request: &MockRequest,
        query: &str,
        variables: &Value,
        objects: &mut ObjectStore,
    ) -> Result<Value, String> {
        let document = parse_document(query).ok_or("The query has a syntax error")?;
        let mut response = self.resolve_operation(request, query, variables, objects);
        if let Some(data) = response.get_mut("data") {
            *data = Selector { document: &document, variables }.select_data(data)?;
        }
        Ok(response)
    }

    fn resolve_operation(
        &mut self,
        request: &MockRequest,
        query: &str,
        variables: &Value,
        objects: &mut ObjectStore,
    ) -> Value {
        if let Some(result) =
            orders::execute_query(request, query, variables, self.max_listed_count, objects)
        {
            return result;
        }
        if query.contains("currentAppInstallation") {
            let scopes: Value = self.scopes.iter().map(|scope| json!({"handle": scope})).collect();
            return json!({"data": {"currentAppInstallation": {"accessScopes": scopes}}});
        }
        if !query.contains("mutation ") {
            return json!({"data": resolve_query(query, variables, objects)});
        }
        let Some(key) = variables["key"].as_str().filter(|_| query.contains("@idempotent")) else {
            return json!({"errors": [{"message": "The @idempotent directive is required"}]});
        };
        match self.idempotency_keys.look_up_key(key, request, DAY) {
            KeyLookup::Replay(response) => {
                serde_json::from_slice(&response.body).unwrap_or_default()
            }
            KeyLookup::Conflict => {
                json!({"data": {"result": {"userErrors": [{"field": null, "message": "The key was used before"}]}}})
            }
            KeyLookup::New => {
                let apply_mutation =
                    if query.contains("refundCreate") { create_refund } else { set_inventory };
                let result =
                    json!({"data": {"result": apply_mutation(&variables["input"], objects)}});
                self.idempotency_keys.insert_key(
                    key,
                    request,
                    &MockResponse::from_json(200, &result),
                );
                result
            }
        }
    }
}

fn render_money_bag(amount: &str, currency: &str) -> Value {
    let money = json!({"amount": amount, "currencyCode": currency});
    json!({"shopMoney": money, "presentmentMoney": money})
}

fn iter_refunds<'a>(objects: &'a ObjectStore, order: &'a Value) -> impl Iterator<Item = &'a Value> {
    objects.get_all("refunds").iter().filter(move |refund| refund["order_id"] == *order)
}

fn sum_refunds(objects: &ObjectStore, order: &Value) -> BigDecimal {
    iter_refunds(objects, order)
        .map(|refund| parse_decimal(&refund["totalRefundedSet"]["shopMoney"]["amount"]))
        .sum()
}

fn get_inventory_level(
    item: &Value,
    location: &Value,
    objects: &mut ObjectStore,
) -> (String, Value) {
    let id = format!("{} at {}", format_value(item), format_value(location));
    let quantity =
        objects.get_mut("inventory", &id).map_or(0.into(), |level| level["quantity"].clone());
    (id, quantity)
}

fn resolve_query(query: &str, variables: &Value, objects: &mut ObjectStore) -> Value {
    let id = &variables["id"];
    if query.contains("inventoryItem(") {
        let (_, quantity) =
            get_inventory_level(&variables["item"], &variables["location"], objects);
        json!({"inventoryItem": {"inventoryLevel": {"quantities": [{"quantity": quantity}]}}})
    } else if query.contains("refund(") {
        json!({"refund": objects.get_mut("refunds", &format_value(id))})
    } else if query.contains("order(") {
        let total = render_money_bag("100.0", "EUR");
        let timestamp = get_current_time().to_rfc3339();
        json!({"order": {
            "id": id, "name": "#1001", "updatedAt": timestamp, "processedAt": timestamp, "cancelledAt": null, "test": true,
            "taxesIncluded": true, "displayFinancialStatus": "PAID", "totalPriceSet": total, "totalTaxSet": render_money_bag("17.36", "EUR"),
            "totalRefundedSet": render_money_bag(&format_money(&sum_refunds(objects, id)), "EUR"),
            "transactions": [{"id": "gid://shopify/OrderTransaction/1", "kind": "SALE", "status": "SUCCESS",
                "gateway": "bogus", "paymentId": "p1", "amountSet": total}],
            "lineItems": {"pageInfo": {"hasNextPage": false, "endCursor": null}, "nodes": [
                {"id": "gid://shopify/LineItem/1", "name": "Tea", "sku": "TEA", "quantity": 1, "originalUnitPriceSet": total}]},
            "refunds": iter_refunds(objects, id).collect::<Vec<_>>(),
        }})
    } else {
        json!({"shop": {"id": "gid://shopify/Shop/1"}})
    }
}

fn create_refund(input: &Value, objects: &mut ObjectStore) -> Value {
    let amount: BigDecimal = get_array(&input["transactions"])
        .iter()
        .map(|transaction| parse_decimal(&transaction["amount"]))
        .sum();
    if &amount + sum_refunds(objects, &input["orderId"]) > 100 {
        return json!({"refund": null, "userErrors": [{"field": ["transactions"], "message": "Refund amount is greater than net payment received"}]});
    }
    let id = format!("gid://shopify/Refund/{}", objects.allocate_id());
    let refund = json!({
        "id": id, "note": input["note"], "order_id": input["orderId"],
        "totalRefundedSet": render_money_bag(&format_money(&amount), &format_value(&input["currency"])), "transactions": {"nodes": [{"status": "SUCCESS"}]},
    });
    json!({"refund": objects.upsert("refunds", id, refund), "userErrors": []})
}

fn set_inventory(input: &Value, objects: &mut ObjectStore) -> Value {
    let change_request = &input["quantities"][0];
    let (id, current_quantity) = get_inventory_level(
        &change_request["inventoryItemId"],
        &change_request["locationId"],
        objects,
    );
    if !change_request["changeFromQuantity"].is_null()
        && change_request["changeFromQuantity"] != current_quantity
    {
        let error = json!({"code": "CHANGE_FROM_QUANTITY_STALE", "field": ["input"], "message": "The quantity has changed"});
        return json!({"inventoryAdjustmentGroup": null, "userErrors": [error]});
    }
    objects.upsert("inventory", &id, json!({"id": id, "quantity": change_request["quantity"]}));
    json!({"inventoryAdjustmentGroup": objects.insert("adjustments", json!({})), "userErrors": []})
}
