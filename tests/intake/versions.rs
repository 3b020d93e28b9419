//! Operations that set a value.

use serde_json::json;
use sluis_sandbox::{
    Fault, FaultAction, GenericProvider, MockRequest, MockResponse, ObjectStore, Provider,
    RequestKind::*,
};

use crate::support::*;

async fn create_stock_environment(config_patch: &str) -> TestEnvironment {
    TestEnvironment::new(&format!(
        "[endpoints.books.operations.stock]
        write = {{ method = 'PUT', path = '/stock/{{{{ business_key }}}}', json = '{{{{ payload }}}}' }}
        trust_response = true
        sets_value = true
        {config_patch}"
    ))
    .await
}

async fn offer_stock_version(env: &TestEnvironment, version: u32) -> String {
    env.enqueue_action_version(
        "books:stock",
        "sku",
        &format!(r#"{{"count": {version}}}"#),
        Some(&version.to_string()),
    )
    .await
}

fn list_sent_counts(env: &TestEnvironment) -> Vec<String> {
    env.get_writes()
        .iter()
        .map(|write| write.parse_fields().unwrap()["count"].to_string())
        .collect()
}

async fn wait_for_version_state(env: &TestEnvironment, version: u32, state: &str) {
    env.wait_until(&format!("select state || '/' || reason = '{state}' from sluis.ledger where source_version = '{version}'")).await;
}

#[tokio::test]
async fn versions_are_sent_in_order_and_unsent_versions_are_superseded() {
    let env = create_stock_environment("").await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    assert_eq!(
        [
            offer_stock_version(&env, 2).await,
            offer_stock_version(&env, 1).await,
            offer_stock_version(&env, 9).await
        ],
        ["created", "outdated", "created"]
    );
    let _daemon = env.start_daemon().await;
    env.wait_for_writes(1).await;
    offer_stock_version(&env, 10).await;
    offer_stock_version(&env, 11).await;
    wait_for_version_state(&env, 10, "cancelled/superseded").await;
    wait_for_version_state(&env, 11, "received/earlier_version_open").await;
    env.provider.release_responses();
    env.wait_until_idle().await;

    assert_eq!(list_sent_counts(&env), ["9", "11"]);
    assert_eq!(offer_stock_version(&env, 9).await, "known");
    assert_eq!(
        env.query_text("select max(idempotency_key) from sluis.ledger").await,
        "sku:books:stock:v1@9"
    );
}

#[tokio::test]
async fn newer_version_waits_while_older_version_is_in_doubt() {
    let env = create_stock_environment("wait_within = '300ms'").await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    let _daemon = env.start_daemon().await;
    offer_stock_version(&env, 1).await;
    wait_for_version_state(&env, 1, "needs_review/outcome_unknown").await;
    offer_stock_version(&env, 2).await;
    wait_for_version_state(&env, 2, "needs_review/earlier_version_open").await;
    assert_eq!(list_sent_counts(&env), ["1"]);

    env.run_cli(&["resolve", "sku:books:stock:v1@1", "--cancel", "--why", "2 replaces it"])
        .await
        .assert_success();
    wait_for_version_state(&env, 2, "verified/trusted_response").await;
    assert_eq!(env.get_objects("stock")[0]["count"], 2);
}

#[tokio::test]
async fn concurrent_producers_and_replicas_never_overwrite_newer_version() {
    let env = create_stock_environment("").await;
    env.provider.inject_fault(Fault::on(Write).every(3).always().status(429));
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    let offer_versions = async |first_version: u32| {
        for version in (first_version..=120).step_by(3) {
            offer_stock_version(&env, version).await;
        }
    };
    tokio::join!(offer_versions(1), offer_versions(2), offer_versions(3));
    env.wait_until_idle().await;
    assert!(list_sent_counts(&env).iter().map(|count| count.parse::<u32>().unwrap()).is_sorted());
    assert_eq!(env.get_objects("stock")[0]["count"], 120);
}

#[tokio::test]
async fn sets_value_requires_version_and_cannot_be_changed() {
    let env = create_stock_environment("").await;
    let result =
        sqlx::query("select sluis.enqueue('books:stock', 'sku', '{}')").execute(&env.db).await;
    assert_contains_all(&result.unwrap_err().to_string(), &["requires a source_version"]);
    offer_stock_version(&env, 1).await;
    env.patch_config("endpoints.books.operations.stock.sets_value = false");
    assert_contains_all(
        &env.run_cli(&["migrate"]).await.assert_exit_code(1),
        &["`sets_value` cannot change"],
    );
}

/// Serves the stock level with an ETag, and rejects a write whose `If-Match` differs.
#[derive(Default)]
struct EtagProvider(GenericProvider);

impl Provider for EtagProvider {
    fn handle_request(&mut self, call: &MockRequest, objects: &mut ObjectStore) -> MockResponse {
        let etag = format!("\"{}\"", objects.get_mut("stock", "sku").unwrap()["count"]);
        match call.get_header("if-match") {
            Some(if_match) if if_match != etag => MockResponse::from_error(412, "it has changed"),
            _ => self.0.handle_request(call, objects).with_header("etag", etag),
        }
    }
}

#[tokio::test]
async fn value_is_rerendered_when_target_or_source_changes() {
    let config_patch = r#"
        flows.stock = { source = "other:levels", steps.set = { operation = "books:stock", payload.count = "{{ record.count }}" } }
        endpoints.books.reads.level = { path = "/stock/{{ business_key }}", etag = "etag" }

        [endpoints.other]
        reads.level.path = "/levels/{{ payload.id }}"
        sources.levels = { key = "{{ item.id }}", version = "{{ item.version }}", reread.read = "level" }

        [endpoints.books.operations.stock]
        sets_value = true
        trust_response = true
        uses = ["level"]
        checks.source = { source = "other:levels", payload.id = "{{ business_key }}" }
        write = { method = "PUT", path = "/stock/{{ business_key }}", json = "{{ payload }}", headers.If-Match = "{{ reads.level.etag }}" }
    "#;
    let env = TestEnvironment::with_provider(EtagProvider::default(), config_patch).await;
    let set_target_count = |count: u32| {
        env.provider.lock_state().objects.upsert("stock", "sku", json!({"count": count}))
    };
    let set_source_version = |version: u32| {
        env.secondary_provider.lock_state().objects.upsert(
            "levels",
            "sku",
            json!({"id": "sku", "version": version, "count": version}),
        )
    };
    set_target_count(0);
    set_source_version(1);
    let _daemon = env.start_daemon().await;

    // Another client writes between the daemon's read and its write.
    env.provider.inject_fault(Fault::on(Read).then(FaultAction::Hold));
    offer_stock_version(&env, 1).await;
    env.wait_for_request(|sandbox_state| sandbox_state.request_log.len() == 1).await;
    set_target_count(50);
    env.provider.release_responses();
    wait_for_version_state(&env, 1, "verified/trusted_response").await;
    assert_eq!(
        env.get_writes()
            .iter()
            .map(|write| write.get_header("if-match").unwrap())
            .collect::<Vec<_>>(),
        ["\"0\"", "\"50\""]
    );

    // Version 2 is offered when the source is already at version 3, and the source advances to 4
    // during that write.
    set_source_version(3);
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    offer_stock_version(&env, 2).await;
    env.wait_for_writes(3).await;
    set_source_version(4);
    env.provider.release_responses();
    wait_for_version_state(&env, 4, "verified/trusted_response").await;
    assert_eq!(list_sent_counts(&env), ["1", "1", "3", "4"]);
}

#[tokio::test]
async fn older_version_does_not_withdraw_action() {
    let env = TestEnvironment::new("").await;
    env.enqueue_action_version(INVOICE, "o-1", "{}", Some("5")).await;
    let withdraw_query = "select outcome from sluis.enqueue('books:invoice', 'o-1', '{}', source_version => '4', withdraw => true)";
    assert_eq!(
        [env.query_text(withdraw_query).await, env.get_ledger_column("o-1", "state").await],
        ["outdated", "queued"]
    );
}
