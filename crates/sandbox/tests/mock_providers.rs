//! The behavior of the mock providers that order booking depends on.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sluis_sandbox::{Line, MockRequest, Moneybird, ObjectStore, Order, Provider, Shopify, Stripe};

const TIME: &str = "2027-01-04T10:00:00Z";
const LATER: &str = "2027-01-05T10:00:00Z";

#[derive(Default)]
struct Client<P> {
    provider: P,
    objects: ObjectStore,
    token: Option<String>,
}

impl<P: Provider> Client<P> {
    fn send_request(&mut self, method: &str, target: &str, body: Value) -> (u16, Value) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let token = self.token.as_deref().unwrap_or("static");
        let mut headers = http::HeaderMap::new();
        headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        headers.insert("x-shopify-access-token", token.parse().unwrap());
        let request = MockRequest {
            received_at: Instant::now(),
            method: method.into(),
            path: path.into(),
            query: query.into(),
            headers,
            body: body.to_string().into(),
        };
        let response = self.provider.handle_request(&request, &mut self.objects);
        (response.status, serde_json::from_slice(&response.body).unwrap())
    }

    fn get_json(&mut self, target: &str) -> Value {
        self.send_request("GET", target, Value::Null).1
    }
}

impl Client<Moneybird> {
    fn create_invoice(&mut self, date: &str, tax_rate_id: &str) -> (u16, Value) {
        self.objects.upsert("contacts", "1", json!({"id": "1"}));
        let line = json!({"price": "12.10", "amount": "2 x", "tax_rate_id": tax_rate_id, "ledger_account_id": "201"});
        let invoice = json!({"contact_id": "1", "invoice_date": date, "prices_are_incl_tax": true, "details_attributes": [line]});
        self.send_request("POST", "/api/v2/123/sales_invoices", json!({"sales_invoice": invoice}))
    }
}

fn collect_field(objects: &Value, pointer: &str) -> Value {
    objects.as_array().unwrap().iter().map(|object| object.pointer(pointer).cloned()).collect()
}

fn build_paid_order() -> Order {
    let lines = [Line::new("TEA", 3, 1090, 9), Line::split_shipping(&[(327, 9), (363, 21)])];
    let mut order = Order::new_unpaid(1041, TIME, lines);
    order.pay_balance(TIME, "paypal");
    order
}

#[test]
fn events_change_order_balance() {
    let mut order = build_paid_order();
    assert_eq!(order.start_refund(LATER, &[("TEA", 1)]).get_balance(), 0);
    assert_eq!(order.complete_refund(LATER).refund_amount(LATER, 500).get_balance(), 0);
    order.edit_lines(LATER, &[("TEA", 1)], &[Line::new("POT", 1, 2420, 21)]);
    assert_eq!(order.get_balance(), 1330);
    order.pay_balance(LATER, "cash");
    order.return_lines(LATER, &[("POT", 1)], &[Line::return_fee(395, 0)]);
    assert_eq!(order.get_balance(), -2025);
    assert_eq!(order.change_price(LATER, "TEA", -109).get_balance(), -2134);
    let history = order.cancel_order(LATER).get_history();
    assert_eq!((history.get_sales_total(), history.get_net_payment()), (0, 0));
    let sales = history.agreements.iter().flat_map(|agreement| &agreement.sales);
    assert_eq!(sales.flat_map(|sale| &sale.taxes).map(|tax| tax.amount).sum::<i64>(), 0);
}

#[test]
fn sales_cursor_is_valid_only_for_its_agreement() {
    let mut client = Client::<Shopify>::default();
    let mut order = build_paid_order();
    order.refund_lines(LATER, &[("TEA", 1)]).add_to_shop(&mut client.objects);
    let query = "query Sales($id: ID!, $agreement: String, $sale: String) { order(id: $id) {
        agreements(first: 1, after: $agreement) { edges { cursor node { sales(first: 1, after: $sale) {
            nodes { lineType ... on ProductSale { quantity } } pageInfo { endCursor } } } } } } }";
    let mut read_page = |agreement: &Value, sale: &Value| {
        let variables = json!({"id": order.get_id(), "agreement": agreement, "sale": sale});
        let body = json!({"query": query, "variables": variables});
        client.send_request("POST", "/graphql.json", body).1
    };
    let get_edge = |response: Value| response["data"]["order"]["agreements"]["edges"][0].clone();
    let first = get_edge(read_page(&Value::Null, &Value::Null));
    let sale_cursor = &first["node"]["sales"]["pageInfo"]["endCursor"];
    assert_eq!(
        get_edge(read_page(&Value::Null, sale_cursor))["node"]["sales"]["nodes"],
        json!([{"lineType": "SHIPPING"}])
    );
    assert_eq!(
        get_edge(read_page(&first["cursor"], &Value::Null))["node"]["sales"]["nodes"],
        json!([{"lineType": "PRODUCT", "quantity": -1}])
    );
    assert!(read_page(&first["cursor"], sale_cursor)["errors"].is_array());
}

#[test]
fn issued_shopify_token_expires_and_static_token_does_not() {
    let mut client = Client::<Shopify>::default();
    let grant = json!({"grant_type": "client_credentials", "client_secret": "secret"});
    let (_, grant) = client.send_request("POST", "/admin/oauth/access_token", grant);
    client.token = grant["access_token"].as_str().map(String::from);
    let query = json!({"query": "{ currentAppInstallation { accessScopes { handle } } }"});
    let (_, response) = client.send_request("POST", "/graphql.json", query.clone());
    let scopes = &response["data"]["currentAppInstallation"]["accessScopes"];
    assert_eq!(collect_field(scopes, "/handle"), json!(client.provider.scopes));
    client.provider.oauth_server.token_ttl = Duration::ZERO;
    assert_eq!(client.send_request("POST", "/graphql.json", query.clone()).0, 401);
    client.token = None;
    assert_eq!(client.send_request("POST", "/graphql.json", query).0, 200);
}

#[test]
fn moneybird_validates_invoice_and_payment() {
    let mut client = Client::<Moneybird>::default();
    Moneybird::set_period_lock(&mut client.objects, Some("2026-12-31"));
    assert_eq!(client.get_json("/api/v2/administrations")[0]["period_locked_until"], "2026-12-31");
    assert_eq!(client.create_invoice("2026-12-31", "101").0, 422);
    assert_eq!(client.create_invoice("2027-01-01", "141").0, 422);
    Moneybird::add_tax_rate(&mut client.objects, "141", "21% btw Spanje", "21.0", Some("ES"));
    let (_, invoice) = client.create_invoice("2027-01-01", "141");
    assert_eq!([&invoice["total_price_excl_tax"], &invoice["due_date"]], ["20.0", "2027-01-15"]);

    let path = format!("/api/v2/123/sales_invoices/{}", invoice["id"].as_str().unwrap());
    let post_payment = |client: &mut Client<Moneybird>, date: &str, account_id: &str| {
        let payment = json!({"payment_date": date, "price": "24.20", "manual_payment_action": "balance_settlement", "ledger_account_id": account_id});
        client.send_request("POST", &format!("{path}/payments"), json!({"payment": payment})).0
    };
    assert_eq!(post_payment(&mut client, "2027-01-01", "301"), 422, "the invoice is a draft");
    for (address, status) in
        [("a@rejected.example", 422), ("a@example.com", 200), ("b@example.com", 200)]
    {
        let body = json!({"sales_invoice_sending": {"delivery_method": "Email", "email_address": address}});
        assert_eq!(client.send_request("PATCH", &format!("{path}/send_invoice"), body).0, status);
    }
    assert_eq!(post_payment(&mut client, "2026-12-31", "301"), 422);
    assert_eq!(post_payment(&mut client, "2027-01-01", "999"), 422);
    assert_eq!(post_payment(&mut client, "2027-01-01", "301"), 201);
    let invoice = client.get_json(&path);
    assert_eq!(invoice["state"], "paid");
    assert!(invoice["invoice_id"].as_str().unwrap().ends_with("-0001"));
}

#[test]
fn moneybird_listing_reflects_edit_between_pages() {
    let mut client = Client::<Moneybird>::default();
    let invoices =
        [1, 2, 3, 4, 5].map(|day| client.create_invoice(&format!("2027-01-0{day}"), "101").1);
    let list_dates = |client: &mut Client<Moneybird>, page: u32| {
        let query = format!("filter=period:20270101..20270131&per_page=2&page={page}");
        collect_field(
            &client.get_json(&format!("/api/v2/123/sales_invoices?{query}")),
            "/invoice_date",
        )
    };
    assert_eq!(list_dates(&mut client, 1), json!(["2027-01-01", "2027-01-02"]));
    assert_eq!(list_dates(&mut client, 2), json!(["2027-01-03", "2027-01-04"]));
    let first =
        client.objects.get_mut("sales_invoices", invoices[0]["id"].as_str().unwrap()).unwrap();
    first["invoice_date"] = "2027-01-09".into();
    assert_eq!(list_dates(&mut client, 3), json!(["2027-01-09"]));
}

#[test]
fn stripe_lists_payment_intents_newest_first() {
    let mut client = Client::<Stripe>::default();
    for number in [3, 1, 4, 2] {
        let order =
            Order { created_at: format!("1970-01-01T00:00:0{number}Z"), ..Order::new(number) };
        order.add_to_stripe_with_metadata_key(&mut client.objects, order.get_total(), "session");
    }
    for (query, expected) in [
        ("created[gt]=1&created[lte]=3", ["p3", "p2"]),
        ("created[gte]=1&created[lt]=3", ["p2", "p1"]),
        ("limit=2&starting_after=pi_4", ["p3", "p2"]),
    ] {
        let page = client.get_json(&format!("/v1/payment_intents?{query}"));
        assert_eq!(collect_field(&page["data"], "/metadata/session"), json!(expected));
    }
}
