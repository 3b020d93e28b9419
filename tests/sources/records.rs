//! Webhooks, sweeps, backfills and bulk reads.

use base64::{Engine, prelude::BASE64_STANDARD};
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};
use serde_json::{Value, json};
use sluis_sandbox::{
    Fault, FaultAction, Line, MockRequest, MockResponse, ObjectStore, Order, Provider,
    RequestKind::*,
};

use crate::support::*;

/// A source with page-number paging, and a flow that maps each of its records to `other:ping`.
const SOURCE_CONFIG: &str = r#"
    endpoints.other.operations.ping.backfill_without_lookup = true
    flows.copy = { source = "books:orders", steps.ping = { operation = "other:ping", payload = "{{ record }}" } }

    [endpoints.books.sources.orders]
    key = "order-{{ item.id }}"
    version = "{{ item.at | utc }}"
    time = "{{ item.at }}"
    listing = { path = "/orders", query = { from = "{{ from }}", to = "{{ to }}" }, paging.page = "page" }
    webhook = { scheme = "hmac", header = "X-Signature", event_id = "X-Delivery", secret = [{ env = "CALLBACK_SECRET" }, { env = "BOOKS_TOKEN" }] }
"#;

/// Lists its orders in pages of 100, and ignores the time filter.
struct ListingProvider {
    orders: Vec<Value>,
    shuffle: Option<Xoshiro256PlusPlus>,
    ignores_page: bool,
}

impl ListingProvider {
    fn from_timestamps(timestamps: impl IntoIterator<Item = String>) -> Self {
        Self {
            orders: timestamps
                .into_iter()
                .zip(1..)
                .map(|(created_at, id)| json!({"id": id, "at": created_at}))
                .collect(),
            shuffle: None,
            ignores_page: false,
        }
    }

    fn with_same_timestamp(count: usize) -> Self {
        Self::from_timestamps(vec!["2026-10-25T00:30:00Z".into(); count])
    }
}

impl Provider for ListingProvider {
    fn handle_request(&mut self, call: &MockRequest, _: &mut ObjectStore) -> MockResponse {
        self.shuffle.iter_mut().for_each(|rng| self.orders.shuffle(rng));
        MockResponse::from_json(
            200,
            &call
                .get_page_by_parameter(
                    if self.ignores_page { "none" } else { "page" },
                    self.orders.iter(),
                    100,
                )
                .0,
        )
    }
}

async fn run_backfill(env: &TestEnvironment) -> Output {
    env.run_cli(&[
        "backfill",
        "books:orders",
        "--from",
        "2026-10-25",
        "--to",
        "2026-10-26",
        "--time-zone",
        "Europe/Amsterdam",
    ])
    .await
}

async fn count_pings_when_idle(env: &TestEnvironment) -> usize {
    env.wait_until_idle().await;
    env.secondary_provider.lock_state().objects.get_all("pings").len()
}

#[tokio::test]
async fn webhook_signature_covers_raw_body_and_record_is_stored_before_acknowledgement() {
    let env = TestEnvironment::new(SOURCE_CONFIG).await;
    env.run_cli(&["pause"]).await.assert_success();
    let daemon = env.start_daemon().await;
    let body = r#"{ "id" :7, "at":"2026-10-25T02:30:00+01:00",  "note":"a\u2028b\/c" }"#;
    let deliver_webhook = async |delivery_id: &str, signed_body: &str, key: &str, body: &str| {
        let request = reqwest::Client::new()
            .post(daemon.get_url("/v1/webhooks/books/orders"))
            .header("x-delivery", delivery_id);
        let response = request
            .header(
                "x-signature",
                BASE64_STANDARD.encode(compute_hmac(key.as_bytes(), signed_body)),
            )
            .body(body.to_owned())
            .send()
            .await
            .unwrap();
        format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
    };
    assert_contains_all(
        &deliver_webhook("1", body, TOKEN, &body.replace('7', "8")).await,
        &["401"],
    );
    assert_contains_all(&deliver_webhook("1", body, "another", body).await, &["401"]);
    assert_contains_all(&deliver_webhook("1", body, TOKEN, body).await, &["200", "stored"]);
    assert_contains_all(&deliver_webhook("1", body, TOKEN, body).await, &["200", "known"]);
    assert_contains_all(&deliver_webhook("2", body, SIGNING_KEY, body).await, &["200", "stored"]);
    assert_contains_all(
        &deliver_webhook("3", "<html>\0", TOKEN, "<html>\0").await,
        &["200", "stored"],
    );
    daemon.kill().await;

    let _daemon = env.start_daemon().await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("order-7", "verified").await;
    assert_eq!(
        env.secondary_provider.lock_state().objects.get_all("pings")[0]["note"],
        "a\u{2028}b/c"
    );
    assert_eq!(count_pings_when_idle(&env).await, 1);
    assert_contains_all(
        &env.explain_action("order-7").await,
        &["webhook of books:orders, event 1, version 2026-10-25T01:30:00Z"],
    );
    assert_contains_all(&env.run_cli(&["replay"]).await.assert_success(), &["1 record(s)"]);
}

#[tokio::test]
async fn listing_with_unstable_order_is_imported_completely() {
    let env = TestEnvironment::with_provider(
        ListingProvider {
            shuffle: Some(Xoshiro256PlusPlus::seed_from_u64(1)),
            ..ListingProvider::with_same_timestamp(250)
        },
        SOURCE_CONFIG,
    )
    .await;
    let _daemon = env.start_daemon().await;
    assert_contains_all(&run_backfill(&env).await.assert_success(), &["is complete: 250 records"]);
    assert_eq!(count_pings_when_idle(&env).await, 250);
}

#[tokio::test]
async fn incomplete_listing_is_reported() {
    let shuffle_rng = Some(Xoshiro256PlusPlus::seed_from_u64(1));
    for (provider, config_patch, expected_error) in [
        (
            ListingProvider { ignores_page: true, ..ListingProvider::with_same_timestamp(250) },
            "",
            "the same page again",
        ),
        (
            ListingProvider {
                ignores_page: true,
                shuffle: shuffle_rng,
                ..ListingProvider::with_same_timestamp(250)
            },
            "",
            "the same items",
        ),
        (
            ListingProvider::with_same_timestamp(250),
            "endpoints.books.sources.orders.listing.cap = 200",
            "more items than the listing's `cap`",
        ),
    ] {
        let env = TestEnvironment::with_provider(provider, SOURCE_CONFIG).await;
        env.patch_config(config_patch);
        let _daemon = env.start_daemon().await;
        assert_contains_all(
            &run_backfill(&env).await.assert_exit_code(1),
            &["is incomplete", expected_error],
        );
        assert_contains_all(
            &env.run_cli(&["status"]).await.assert_success(),
            &["Backfill 1 of books:orders is incomplete"],
        );
    }
}

#[tokio::test]
async fn backfill_across_daylight_saving_change_imports_each_order_once() {
    let timestamps = [
        "2026-10-24T23:59:59+02:00",
        "2026-10-25T00:00:00+02:00",
        "2026-10-25T02:30:00+02:00",
        "2026-10-25T02:30:00+01:00",
        "2026-10-25T23:59:59+01:00",
        "2026-10-26T00:00:00+01:00",
    ];
    let env = TestEnvironment::with_provider(
        ListingProvider::from_timestamps(timestamps.map(String::from)),
        SOURCE_CONFIG,
    )
    .await;
    let _daemon = env.start_daemon().await;
    run_backfill(&env).await.assert_success();
    run_backfill(&env).await.assert_success();
    assert_eq!(count_pings_when_idle(&env).await, 4);
    assert_eq!(
        env.query_text(
            "select string_agg(business_key, ' ' order by business_key) from sluis.ledger"
        )
        .await,
        "order-2 order-3 order-4 order-5"
    );
    assert_eq!(
        env.get_requests(Read)[0].query,
        "from=2026-10-24T22%3A00%3A00Z&to=2026-10-25T23%3A00%3A00Z"
    );
    assert_eq!(env.query_text("select concat_ws(' ', first_key, last_key, count, length(response_hash)) from sluis.pages where run_id = 1 and number = 1").await, "order-2 order-5 6 16");
}

#[tokio::test]
async fn cross_origin_next_page_is_not_followed() {
    let env =
        TestEnvironment::with_provider(ListingProvider::with_same_timestamp(1), SOURCE_CONFIG)
            .await;
    env.patch_config(
        "endpoints.books = { retry.max_attempts = 2, sources.orders.listing.paging = '-' }",
    );
    env.provider.inject_fault(
        Fault::on(Read)
            .always()
            .header("link", format!("<{}/orders>; rel=next", env.secondary_provider.get_url())),
    );
    let _daemon = env.start_daemon().await;
    assert_contains_all(
        &run_backfill(&env).await.assert_exit_code(1),
        &["not under the endpoint's base URL"],
    );
    assert_eq!(env.secondary_provider.lock_state().request_log.len(), 0);
}

#[tokio::test]
async fn backfill_can_be_paused_resumed_and_cancelled() {
    let env =
        TestEnvironment::with_provider(ListingProvider::with_same_timestamp(300), SOURCE_CONFIG)
            .await;
    env.provider.lock_state().faults = vec![
        Fault::on(Read).containing("page=2").then(FaultAction::Hold),
        Fault::on(Read).containing("page=3").status(429).header("retry-after", 1),
    ];
    let start_backfill = async || {
        env.run_cli(&["backfill", "books:orders", "--month", "2026-10", "--detach"])
            .await
            .assert_success()
    };
    start_backfill().await;
    let _daemon = env.start_daemon().await;
    env.wait_for_request(|sandbox_state| sandbox_state.request_log.len() == 2).await;
    env.run_cli(&["backfill", "pause", "1"]).await.assert_success();
    env.provider.release_responses();
    assert_contains_all(
        &env.run_cli(&["backfill", "follow", "1"]).await.assert_exit_code(1),
        &["is paused: 100 records in 1 page(s)"],
    );
    env.run_cli(&["backfill", "resume", "1"]).await.assert_success();
    assert_contains_all(
        &env.run_cli(&["backfill", "follow", "1"]).await.assert_success(),
        &["300 records"],
    );
    assert_eq!(count_pings_when_idle(&env).await, 300);

    env.provider.inject_fault(Fault::on(Read).then(FaultAction::Hold));
    start_backfill().await;
    env.run_cli(&["backfill", "cancel", "2"]).await.assert_success();
    assert_contains_all(
        &env.run_cli(&["backfill", "resume", "2"]).await.assert_exit_code(1),
        &["is cancelled"],
    );
    assert_contains_all(
        &env.run_cli(&["backfill", "list"]).await.assert_success(),
        &["complete", "cancelled by"],
    );
}

#[tokio::test]
async fn sweep_imports_orders_with_missed_webhooks() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    for number in 1..=40 {
        let order = Order::new(number);
        shop.insert_paid_order(&order);
        if number % 13 != 0 {
            shop.send_order_webhook(&daemon, &order).await;
        }
    }
    shop.wait_until_processed().await;
    assert_eq!(shop.get_objects("sales_invoices").len(), 37);
    shop.patch_config("endpoints.shop.sources.orders.listing.every = '100ms'");
    daemon.reload().await;
    shop.wait_until("select count(*) >= 3 from sluis.runs where state = 'complete'").await;
    shop.wait_until_processed().await;
    shop.assert_one_invoice_each(40);
    assert_eq!(
        shop.query_text("select count(*) from sluis.records where via = 'sweep'").await,
        "40",
        "a later sweep skips what it has seen"
    );
    assert_eq!(shop.query_text("select count(*) from sluis.review_items").await, "0");
}

fn generate_past_orders(count: u64) -> impl Iterator<Item = Order> {
    (1..=count).map(move |number| {
        let created_at = format_time_from_now(-3600 - (count - number).cast_signed() * 60);
        Order { created_at: created_at.clone(), updated_at: created_at, ..Order::new(number) }
    })
}

#[tokio::test]
async fn backfill_beyond_cap_survives_three_crashes_alongside_new_orders() {
    let config_patch = "endpoints.shop.sources.orders.listing.cap = 250\nreconciliations = '-'\nflows.invoices.steps = { send = '-', payment = '-', refund = '-', cancellation = '-', send-refund = '-', send-cancellation = '-' }";
    let shop =
        ShopFixture::with_flows(config_patch, |shopify, _| shopify.max_listed_count = 250).await;
    generate_past_orders(500).for_each(|order| shop.insert_paid_order(&order));
    shop.run_cli(&["pause"]).await.assert_success();
    shop.run_cli(&[
        "backfill",
        "shop:orders",
        "--from",
        &format_time_from_now(-86_400),
        "--detach",
    ])
    .await
    .assert_success();
    for (crash_number, page) in [(1, 2), (2, 3), (3, 2)] {
        shop.shopify.lock_state().faults =
            vec![Fault::on(Read).containing("query Orders").every(page).then(FaultAction::Hold)];
        let count_listing_requests = |sandbox_state: &sluis_sandbox::SandboxState| {
            sandbox_state
                .request_log
                .iter()
                .filter(|request| request.request.contains_text("query Orders"))
                .count()
        };
        let initial_count = count_listing_requests(&shop.shopify.lock_state());
        let daemon = shop.start_daemon().await;
        shop.insert_order_with_webhook(&daemon, &Order::new(1000 + crash_number)).await;
        wait_for_request(&shop.shopify, |sandbox_state| {
            count_listing_requests(sandbox_state) >= initial_count + page as usize
        })
        .await;
        daemon.kill().await;
    }
    shop.shopify.lock_state().faults.clear();
    let _daemon = shop.start_daemon().await;
    shop.run_cli(&["backfill", "follow", "1"]).await.assert_success();
    shop.run_cli(&["resume"]).await.assert_success();
    shop.wait_until_processed().await;
    shop.assert_one_invoice_each(503);
}

#[tokio::test]
async fn webhook_listing_and_bulk_produce_same_key_version_and_request() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let mut orders: Vec<_> = generate_past_orders(30).collect();
    orders[0].lines = vec![Line::new("TEA", 1, 101, 9); 60];
    orders[1].lines.push(Line::new("shipping", 1, 695, 21));
    orders[2].refunds = vec![(format_time_from_now(-100), vec![Line::new("TEA", 1, 100, 9)])];
    orders.iter().for_each(|order| shop.insert_paid_order(order));
    shop.shopify.inject_fault(Fault::on(Read).containing("/files/").then(FaultAction::Drop));

    assert_contains_all(
        &shop
            .run_cli(&[
                "backfill",
                "shop:orders",
                "--bulk",
                "--from",
                &format_time_from_now(-86_400),
            ])
            .await
            .assert_success(),
        &["30 records"],
    );
    shop.wait_until_processed().await;
    assert_eq!(
        shop.shopify
            .lock_state()
            .request_log
            .iter()
            .filter(|request| request.request.contains_text("WholeOrder"))
            .count(),
        1,
        "only the order with a refund"
    );
    assert_eq!(
        (shop.get_objects("sales_invoices").len(), shop.get_invoice_totals(1)),
        (31, vec!["60.6".into()])
    );

    shop.run_cli(&["backfill", "shop:orders", "--from", &format_time_from_now(-86_400)])
        .await
        .assert_success();
    for order in &orders {
        shop.send_order_webhook(&daemon, order).await;
    }
    shop.wait_until_processed().await;
    assert_eq!(
        shop.query_text(
            "select concat_ws(' ', count(*), min(outcome), max(outcome)) from sluis.deliveries"
        )
        .await,
        "244 known known"
    );
    assert_eq!(
        shop.query_text("select count(distinct (business_key, source_version)) from sluis.records")
            .await,
        "30"
    );
}

#[tokio::test]
async fn truncated_bulk_file_fails_backfill() {
    let shop = ShopFixture::new("endpoints.shop.retry.max_attempts = 2").await;
    generate_past_orders(3).for_each(|order| shop.insert_paid_order(&order));
    shop.shopify.inject_fault(
        Fault::on(Read).containing("/files/").always().status(200).body("{\"id\": \"1\"}\n"),
    );
    let _daemon = shop.start_daemon().await;
    let error = shop
        .run_cli(&["backfill", "shop:orders", "--bulk", "--from", &format_time_from_now(-86_400)])
        .await
        .assert_exit_code(1);
    assert_contains_all(&error, &["the file has 1 lines, but the provider counted 6"]);
}
