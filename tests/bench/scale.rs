//! Commands, console pages, webhooks and reconciliation, at a typical ledger size and at ten times
//! that.

use std::time::Instant;

use serde_json::{Value, json};
use sluis_sandbox::{MockRequest, MockResponse, ObjectStore, Provider};

use crate::{
    compute_median, compute_rate, get_peak_memory_mib, insert_verified_actions, support::*,
};

const SOURCE: &str = r#"
flows.copy = { source = "books:orders", steps.invoice = { operation = "books:invoice", payload = "{{ record }}" } }
[endpoints.books.sources.orders]
key = "hook-{{ item.id }}"
webhook = { scheme = "token", header = "X-Token", secret.env = "BOOKS_TOKEN" }
"#;

async fn format_median_time<F: Future>(name: &str, operation: impl Fn() -> F) -> String {
    let mut runs = Vec::new();
    for _ in 0..5 {
        let started_at = Instant::now();
        operation().await;
        runs.push(started_at.elapsed());
    }
    format!("{name} {} ms", compute_median(&runs).as_millis())
}

/// Per 100 verified actions, one action waits for its release and one is held.
pub async fn measure_commands() {
    for size in [100_000, 1_000_000] {
        let env = TestEnvironment::new(SOURCE).await;
        env.patch_config(INVOICE_EFFECT);
        insert_verified_actions(&env, INVOICE, size).await;
        env.enqueue_invoices("review", size / 100, "live").await;
        let daemon = env.start_daemon().await;
        env.wait_until_idle().await;
        env.run_cli(&["pause"]).await.assert_success();
        env.enqueue_invoices("held", size / 100, "live").await;
        env.execute_sql("vacuum analyze sluis.queue").await;

        let client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let sign_in_response = client
            .post(daemon.get_url("/console/sign-in"))
            .body(format!("token={}", env.create_token("fay", "finance").await))
            .send()
            .await;
        let cookie = sign_in_response.unwrap().headers()["set-cookie"].clone();
        let mut timings = Vec::new();
        let item = format!("/console/items/action-{}", size + 1);
        for path in ["/console", "/console/review", &item, "/console/search?q=77777", "/metrics"] {
            let get = async || {
                client
                    .get(daemon.get_url(path))
                    .header("cookie", &cookie)
                    .send()
                    .await
                    .unwrap()
                    .error_for_status()
                    .unwrap()
                    .text()
                    .await
            };
            timings.push(format_median_time(path, get).await);
        }
        for command in [&["status"][..], &["explain", "shop:order-77777"], &["review"]] {
            timings.push(
                format_median_time(command[0], async || {
                    env.run_cli(command).await.assert_success()
                })
                .await,
            );
        }
        timings.push(format_median_time("start-up", || env.start_daemon()).await);
        let bulk = ["resolve", "--cause", "release_required", "--release", "--why", "all", "--yes"];
        timings.push(
            format_median_time("bulk preview", async || {
                env.run_cli(&bulk[..6]).await.assert_success()
            })
            .await,
        );
        let started_at = Instant::now();
        env.run_cli(&bulk).await.assert_success();
        timings.push(format!("bulk release {} ms", started_at.elapsed().as_millis()));
        println!("with {size} settled: {}", timings.join(", "));

        let count = size / 100;
        let started_at = Instant::now();
        let mut senders = tokio::task::JoinSet::new();
        for sender in 0..16 {
            let client = client.clone();
            let url = daemon.get_url("/v1/webhooks/books/orders");
            senders.spawn(async move {
                for id in (sender..count).step_by(16) {
                    let request = client
                        .post(&url)
                        .header("x-token", TOKEN)
                        .body(json!({"id": id, "total": 1}).to_string());
                    request.send().await.unwrap().error_for_status().unwrap();
                }
            });
        }
        senders.join_all().await;
        env.wait_until("select not exists (select from sluis.records where state = 'new')").await;
        println!(
            "{count} webhooks from 16 senders, until each is an action: {:.0}/s",
            compute_rate(count, started_at.elapsed())
        );
    }
}

/// Lists `item_count` orders or invoices, 1,000 per page.
struct ListingProvider {
    item_count: usize,
    timestamp: String,
}

impl Provider for ListingProvider {
    fn handle_request(&mut self, request: &MockRequest, _: &mut ObjectStore) -> MockResponse {
        let offset = request
            .get_parameter("page")
            .map_or(0, |page| (page.parse::<usize>().unwrap() - 1) * 1000);
        let item = |id: usize| json!({"id": id, "key": format!("shop:order-{id}"), "at": self.timestamp, "total": "10.10", "vat": if id % 1000 == 7 { request.path.len() } else { 1 }});
        MockResponse::from_json(
            200,
            &(offset + 1..=self.item_count.min(offset + 1000)).map(item).collect::<Value>(),
        )
    }
}

/// One key in 1,000 differs between the source and the target.
pub async fn measure_reconciliation() {
    let format_source = |name: &str, key: &str| {
        format!(
            "endpoints.books.sources.{name} = {{ key = '{{{{ item.{key} }}}}', time = '{{{{ item.at }}}}', listing = {{ path = '/{name}', paging.page = 'page' }} }}\n"
        )
    };
    let values =
        "values = { amount = '{{ item.total }}', vat = '{{ item.vat }}', currency = 'EUR' }";
    let rules = format!(
        "reconciliations.all = {{ operation = '{INVOICE}', totals = ['amount', 'vat'], source = {{ from = 'books:orders', {values} }}, \
        target = {{ from = 'books:invoices', key = '{{{{ item.key }}}}', {values} }} }}"
    );
    for size in [100_000, 1_000_000] {
        let env = TestEnvironment::with_provider(
            ListingProvider { item_count: size, timestamp: format_time_from_now(-60) },
            &(format_source("orders", "key") + &format_source("invoices", "id") + &rules),
        )
        .await;
        env.patch_config(INVOICE_EFFECT);
        insert_verified_actions(&env, INVOICE, size).await;
        let daemon = env.start_daemon().await;
        let started_at = Instant::now();
        let report =
            env.run_cli(&["reconcile", "--from", &format_time_from_now(-3600)]).await.stdout;
        assert_contains_all(
            &report,
            &[&format!("{} equal, {} different", size - size / 1000, size / 1000)],
        );
        println!(
            "reconciliation of {size} a side, with the fetch: {:.1?}, peak {} MiB",
            started_at.elapsed(),
            get_peak_memory_mib(daemon.get_pid())
        );
    }
}
