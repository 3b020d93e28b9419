//! Upgrade of a ledger that a released binary wrote (commit 167b7ed, schema version 9).
//!
//! `create-dump.sh` generates the fixtures, and names each business key after its scenario. The test
//! reads only the documented views, because a migration may change any table.

use std::{collections::BTreeMap, fs};

use serde_json::Value;
use sluis_sandbox::GenericProvider;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::process::Command;

use crate::support::{Daemon, TestEnvironment, assert_contains_all};

const WEBHOOK_TOKEN: &str = "webhook-token";

/// The columns that each documented view had in schema version 9. Later versions may add more.
const VIEW_COLUMNS: [(&str, &str); 4] = [
    (
        "ledger",
        "id, operation, business_key, idempotency_key, revision, pool, state, reason, owner,
        attempts, next_attempt_at, source_version, payload_hash, target_id, created_at, updated_at,
        priority, in_doubt, may_exist, deadline",
    ),
    ("review", "kind, number, business_key, cause, owner, since"),
    ("history", "action_id, step, at, state, reason, detail::jsonb, body"),
    ("decisions", "id, at, author, way, why, item, business_key, action_id, payload_hash"),
];

#[tokio::test]
async fn released_dump_migrates_and_drains_without_duplicates() {
    let env = load_fixtures().await;
    assert_fixture_coverage(&env).await;

    let expected_rows = read_views(&env).await;
    env.run_cli(&["migrate"]).await.assert_success();
    for (view, rows) in read_views(&env).await {
        assert_eq!(rows, expected_rows[view], "the migration changed sluis.{view}");
    }
    assert_rows_are_displayed(&env).await;

    env.run_cli(&["adopt", "--nothing-lost", "--why", "upgraded"]).await.assert_success();
    let daemon = env.create_cli().with_env("WEBHOOK_TOKEN", WEBHOOK_TOKEN).start_daemon().await;
    for key in ["payment-unconfirmed-stored", "payment-unconfirmed-lost", "payment-retry-wait"] {
        env.wait_for_state(key, "verified").await;
    }
    // The hold on the backfill pool and the pending decisions still block all other writes.
    assert_eq!(
        list_references(&env, "payments"),
        [
            "payment-retry-wait",
            "payment-unconfirmed-lost",
            "payment-unconfirmed-stored",
            "payment-verified"
        ]
    );
    assert_eq!(env.get_writes().len(), 2);

    assert_repeated_input_opens_no_item(&env, &daemon).await;
    drain_ledger(&env, &daemon).await;
    // Both differences are accepted now, and the remaining orders have their invoices.
    env.run_cli(&["reconcile", "--month", "2020-01"]).await.assert_success();
    daemon.stop().await;

    assert_eq!(list_review_items(&env).await, [""; 0]);
    assert_eq!(
        list_references(&env, "payments"),
        [
            "payment-failed",
            "payment-processing",
            "payment-queued",
            "payment-received",
            "payment-retry-wait",
            "payment-unconfirmed-lost",
            "payment-unconfirmed-stored",
            "payment-unreleased",
            "payment-verified",
        ]
    );
    assert_eq!(
        list_references(&env, "invoices"),
        [
            "order-after-upgrade",
            "order-difference-accepted",
            "order-difference-open",
            "order-notice-dismissed",
            "order-notice-open",
            "order-outcome-unknown",
            "order-unmapped",
        ]
    );
}

/// Returns an environment with the unmigrated dump as its database, and the objects in its sandbox.
async fn load_fixtures() -> TestEnvironment {
    let mut env = TestEnvironment::from_base_config(
        include_str!("sluis.toml"),
        GenericProvider::default(),
        "",
    )
    .await;
    // The environment's own database is already migrated, so the dump needs another.
    env.database_url = env.cluster.create_database().await;
    env.db = PgPool::connect_lazy(&env.database_url).unwrap();
    env.patch_config(&format!("database.url = '{}'", env.database_url));

    let dump_path = env.get_config_path().with_file_name("ledger.sql");
    fs::write(&dump_path, include_str!("ledger.sql").replace("PROVIDER", &env.provider.get_url()))
        .unwrap();
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", &env.database_url, "--file"]);
    let output = psql.arg(dump_path).output().await.unwrap();
    assert!(output.status.success(), "psql failed: {}", String::from_utf8_lossy(&output.stderr));

    let collections: BTreeMap<String, Vec<Value>> =
        serde_json::from_str(include_str!("objects.json")).unwrap();
    for (collection, objects) in collections {
        let sandbox_objects = &mut env.provider.lock_state().objects;
        for object in objects {
            // Advances the id sequence, so that a new object cannot overwrite a loaded one.
            sandbox_objects.allocate_id();
            let id = object["id"].as_str().map_or_else(|| object["id"].to_string(), String::from);
            sandbox_objects.upsert(&collection, id, object);
        }
    }
    env
}

/// Fails if a regenerated fixture lacks a state, a kind of review item or a decision.
async fn assert_fixture_coverage(env: &TestEnvironment) {
    assert_eq!(
        select_sorted(env, "select distinct state from sluis.ledger").await,
        [
            "cancelled",
            "failed",
            "needs_review",
            "processing",
            "queued",
            "received",
            "rejected",
            "retry_wait",
            "verified",
            "write_unconfirmed",
        ]
    );
    assert_eq!(
        list_review_items(env).await,
        [
            "action order-outcome-unknown",
            "action payment-failed",
            "action payment-rejected",
            "action payment-unreleased",
            "conflict payment-verified",
            "difference order-difference-open",
            "notice order-notice-open",
            "record order-unmapped",
        ]
    );
    assert_eq!(
        select_sorted(env, "select way || ' ' || business_key from sluis.decisions").await,
        [
            "cancel payment-cancelled",
            "keep order-difference-accepted",
            "keep order-notice-dismissed"
        ]
    );
    // The provider has stored one of the two unconfirmed writes.
    let query = "select business_key from sluis.ledger where state = 'write_unconfirmed'";
    assert_eq!(
        select_sorted(env, query).await,
        ["payment-unconfirmed-lost", "payment-unconfirmed-stored"]
    );
    assert_eq!(
        list_references(env, "payments"),
        ["payment-unconfirmed-stored", "payment-verified"]
    );
}

/// Runs `sluis explain` for every action and `sluis review` for every review item.
async fn assert_rows_are_displayed(env: &TestEnvironment) {
    for key in select_sorted(env, "select business_key from sluis.ledger").await {
        assert_contains_all(
            &env.explain_action(&key).await,
            &[&key, &env.get_ledger_column(&key, "state").await],
        );
    }
    let query = sqlx::query_as("select kind || '-' || number, business_key from sluis.review");
    let items: Vec<(String, String)> = query.fetch_all(&env.db).await.unwrap();
    for (item, key) in items {
        assert_contains_all(
            &env.run_cli(&["review", &item]).await.assert_success(),
            &[&item, &key],
        );
    }
}

/// Repeats the offers, webhooks and reconciliation that opened items before the upgrade. No open
/// item may be duplicated, and no closed item reopened.
async fn assert_repeated_input_opens_no_item(env: &TestEnvironment, daemon: &Daemon) {
    let query = "select concat_ws(' ', kind, number, business_key, since) from sluis.review
        where kind in ('conflict', 'notice', 'difference')";
    let expected_items = select_sorted(env, query).await;
    assert_eq!(expected_items.len(), 3, "{expected_items:?}");

    for (total, expected_outcome) in [("10.00", "known"), ("11.00", "conflict")] {
        let payload = format!(r#"{{"total": "{total}"}}"#);
        let outcome = env.enqueue_action("books:payment", "payment-verified", &payload).await;
        assert_eq!(outcome, expected_outcome);
    }

    let orders = env.get_objects("orders");
    for order in orders.iter().filter(|order| order["disputed"] == true) {
        deliver_order(daemon, order).await;
    }
    // Records are mapped in order of arrival, so this one is verified after the others are mapped.
    // Its date is outside the reconciled month.
    let new_order = serde_json::json!({
        "id": "order-after-upgrade", "total": "10.00", "date": "2020-03-15T12:00:00Z",
        "country": "NL", "disputed": false,
    });
    deliver_order(daemon, &new_order).await;
    env.wait_for_state("order-after-upgrade", "verified").await;

    let error = env.run_cli(&["reconcile", "--month", "2020-01"]).await.assert_exit_code(1);
    assert_contains_all(&error, &["1 difference(s) are unresolved"]);
    assert_eq!(select_sorted(env, query).await, expected_items);
}

/// Resumes the backfill pool, decides every review item, and waits until all actions are final.
async fn drain_ledger(env: &TestEnvironment, daemon: &Daemon) {
    env.run_cli(&["resume", "--pool", "backfill"]).await.assert_success();
    for (key, decision) in [
        ("payment-failed", "--retry"),
        ("payment-rejected", "--keep"),
        ("payment-unreleased", "--release"),
        ("payment-verified", "--keep"),
        ("order-outcome-unknown", "--absent"),
        ("order-notice-open", "--keep"),
        ("order-difference-open", "--keep"),
    ] {
        env.run_cli(&["resolve", key, decision, "--why", "checked after the upgrade"])
            .await
            .assert_success();
    }
    // A reload maps the failed record again, now with a VAT rate for its country.
    env.patch_config("tables.vat.BE = '21'");
    daemon.reload().await;
    env.wait_for_state("order-unmapped", "verified").await;
    env.wait_until(
        "select bool_and(state = 'verified') from sluis.ledger
        where business_key not in ('payment-cancelled', 'payment-rejected')",
    )
    .await;
}

/// Posts `order` to the webhook under a new event id, so that it is stored and mapped.
async fn deliver_order(daemon: &Daemon, order: &Value) {
    let request = reqwest::Client::new()
        .post(daemon.get_url("/v1/webhooks/books/orders"))
        .header("x-token", WEBHOOK_TOKEN)
        .header("x-delivery", uuid::Uuid::new_v4().to_string())
        .body(order.to_string());
    assert_contains_all(&request.send().await.unwrap().text().await.unwrap(), &["stored"]);
}

/// Returns the rows of each view in `VIEW_COLUMNS` as JSON text, by view name.
async fn read_views(env: &TestEnvironment) -> BTreeMap<&'static str, Vec<String>> {
    let mut rows_by_view = BTreeMap::new();
    for (view, columns) in VIEW_COLUMNS {
        let query = format!("select to_json(v)::text from (select {columns} from sluis.{view}) v");
        rows_by_view.insert(view, select_sorted(env, &query).await);
    }
    rows_by_view
}

/// Returns `KIND BUSINESS_KEY` for each open review item, sorted.
async fn list_review_items(env: &TestEnvironment) -> Vec<String> {
    select_sorted(env, "select kind || ' ' || business_key from sluis.review").await
}

/// Returns the `reference` of each object in the provider's `collection`, sorted, with duplicates.
fn list_references(env: &TestEnvironment, collection: &str) -> Vec<String> {
    let objects = env.get_objects(collection);
    let mut references: Vec<String> =
        objects.iter().map(|object| object["reference"].as_str().unwrap().into()).collect();
    references.sort();
    references
}

/// Returns the single text column of `query`, sorted.
async fn select_sorted(env: &TestEnvironment, query: &str) -> Vec<String> {
    let mut values: Vec<String> =
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&env.db).await.unwrap();
    values.sort();
    values
}
