//! The HTTP API.

use reqwest::Method;
use serde_json::{Value, json};
use sluis_sandbox::{Fault, FaultAction, RequestKind::*};
use tokio::task::JoinSet;

use crate::support::*;

#[derive(Clone)]
struct Client {
    base_url: String,
    token: String,
}

impl Client {
    async fn new(env: &TestEnvironment, daemon: &Daemon, role: &str) -> Self {
        let token = env.run_cli(&["token", "create", role, "--role", role]).await.assert_success();
        Self {
            base_url: daemon.get_url("/v1/actions"),
            token: token.strip_suffix('\n').unwrap().into(),
        }
    }

    async fn send_request(&self, method: Method, path: &str, body: String) -> (u16, Value) {
        let request = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        let request = request
            .request(method, format!("{}{path}", self.base_url))
            .bearer_auth(&self.token)
            .body(body);
        let response = request.send().await.unwrap();
        (
            response.status().as_u16(),
            serde_json::from_slice(&response.bytes().await.unwrap()).unwrap(),
        )
    }

    async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.send_request(Method::POST, path, body.to_string()).await
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        self.send_request(Method::GET, path, String::new()).await
    }
}

fn build_offer(key: &str, total: &str) -> Value {
    json!({"operation": INVOICE, "business_key": key, "payload": {"total": total}})
}

async fn start_api() -> (TestEnvironment, Daemon, Client) {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    let client = Client::new(&env, &daemon, "producer").await;
    (env, daemon, client)
}

#[tokio::test]
async fn created_known_and_conflicting_offers_return_distinct_statuses() {
    let (_env, _daemon, client) = start_api().await;
    let (status, created) = client.post("?wait=1m", build_offer("o 1", "5.00")).await;
    assert_eq!(
        (status, &created["state"], &created["outcome"]),
        (201, &json!("verified"), &json!("created"))
    );
    let (status, known) = client.post("", build_offer("o 1", "5.00")).await;
    assert_eq!(
        (status, &known["id"], &known["target_id"]),
        (200, &created["id"], &created["target_id"])
    );
    assert_eq!(client.post("", build_offer("o 1", "6.00")).await.0, 409);

    let (status, actions) =
        client.post("", json!([build_offer("o 1", "5.00"), build_offer("o 2", "5.00")])).await;
    assert_eq!(
        (status, &actions[0]["id"], &actions[1]["outcome"]),
        (201, &created["id"], &json!("created"))
    );
    assert_eq!(client.post("", json!([])).await, (200, json!([])));
    assert_eq!(client.get(&format!("/{}?wait=60", actions[1]["id"])).await.1["state"], "verified");
    assert_eq!(client.get("?business_key=o%201").await.1[0]["id"], created["id"]);
    assert_eq!(client.get("/999999").await.0, 404);
}

#[tokio::test]
async fn expired_wait_returns_current_state() {
    let (env, _daemon, client) = start_api().await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    let (status, action) = client.post("?wait=50ms", build_offer("o-1", "1")).await;
    assert_eq!(status, 201);
    assert_ne!(action["state"], "verified");
}

#[tokio::test]
async fn concurrent_offers_create_one_action_per_business_key() {
    let (env, _daemon, client) = start_api().await;
    let mut callers = JoinSet::new();
    for n in 0..20 {
        let client = client.clone();
        let mut offer = build_offer("refund-1", "5.00");
        offer["event_id"] = format!("event-{}", n % 5).into();
        callers.spawn(async move { client.post("", offer).await });
    }
    let responses = callers.join_all().await;
    assert_eq!(responses.iter().filter(|(status, _)| *status == 201).count(), 1);
    assert!(
        responses
            .iter()
            .all(|(_, action)| action["id"].is_number() && action["id"] == responses[0].1["id"])
    );
    client.post("", build_offer("refund-2", "5.00")).await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(2);
    assert_eq!(
        env.explain_action("refund-1")
            .await
            .matches("by http, token producer, event event-")
            .count(),
        20
    );
}

#[tokio::test]
async fn invalid_requests_return_error_and_enqueue_nothing() {
    let (env, _daemon, client) = start_api().await;
    let (status, error_body) =
        client.post("", json!([build_offer("good", "1"), build_offer("", "1")])).await;
    assert_eq!((status, error_body), (422, json!({"error": "business_key is empty", "index": 1})));
    let deeply_nested_body = format!(
        r#"{{"operation": "{INVOICE}", "business_key": "k", "payload": {}{}}}"#,
        "[".repeat(99_999),
        "]".repeat(99_999)
    );
    for (path, body, status) in [
        ("", "{".into(), 400),
        ("?wait=1y", build_offer("k", "1").to_string(), 400),
        ("", json!({"business_key": "k", "payload": {}}).to_string(), 422),
        ("", json!({"operation": INVOICE, "business_key": "k"}).to_string(), 422),
        ("", build_offer("k", "\0").to_string(), 422),
        ("", deeply_nested_body, 422),
        ("", Value::from(vec![build_offer("k", "1"); 10_001]).to_string(), 413),
    ] {
        let (actual_status, error_body) = client.send_request(Method::POST, path, body).await;
        assert_eq!(
            (actual_status, error_body["error"].is_string()),
            (status, true),
            "{error_body}"
        );
    }
    assert_eq!(env.count_actions("true").await, 0);
}

#[tokio::test]
async fn every_request_needs_token_and_enqueue_needs_producer_role() {
    let (env, daemon, producer) = start_api().await;
    let viewer = Client::new(&env, &daemon, "viewer").await;
    assert_eq!(
        (viewer.post("", build_offer("k", "1")).await.0, viewer.get("?business_key=k").await.0),
        (403, 200)
    );
    assert_contains_all(
        &env.run_cli(&["token", "list"]).await.assert_success(),
        &["producer", "viewer"],
    );
    assert!(
        !env.query_text("select string_agg(t::text, '') from sluis.tokens t")
            .await
            .contains(&producer.token[6..])
    );

    env.run_cli(&["token", "revoke", "producer"]).await.assert_success();
    for client in [Client { token: String::new(), ..viewer }, producer] {
        let statuses = [
            client.post("", build_offer("k", "1")).await.0,
            client.get("/1").await.0,
            client.get("?business_key=k").await.0,
        ];
        assert_eq!(statuses, [401; 3]);
    }
}

#[tokio::test]
async fn metrics_distinguish_in_flight_from_in_doubt_writes() {
    let env = TestEnvironment::new(NO_LOOKUP).await;
    env.provider.lock_state().faults =
        vec![Fault::on(Write).status(500), Fault::on(Write).times(2).then(FaultAction::Hold)];
    let daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 3, "live").await;
    env.wait_until("select count(*) = 1 from sluis.ledger where state = 'needs_review'").await;
    let fetch_page =
        async |path| reqwest::get(daemon.get_url(path)).await.unwrap().text().await.unwrap();
    let expected_lines = [
        "sluis_writes_in_flight 2",
        "sluis_writes_in_doubt 1",
        r#"sluis_requests_total{endpoint="books",class="unknown"} 1"#,
    ];
    assert_contains_all(&fetch_page("/metrics").await, &expected_lines);
    assert_eq!(fetch_page("/healthz").await, "ok\n");
}
