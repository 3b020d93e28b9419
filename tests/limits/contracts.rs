//! Budgets that adapt to the quota that the provider reports, and budgets in units other than
//! requests.

use std::time::Duration;

use sluis_sandbox::{Exact, Fault, GenericProvider, RateLimiter, RequestKind::*, Shopify};

use crate::{providers::profiles::build_exact_invoice, support::*};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn competing_client_using_half_of_window_causes_few_throttles() {
    let provider = GenericProvider {
        limit: Some(RateLimiter::sliding_window(200, SECOND)),
        ..GenericProvider::default()
    };
    let competing_client = CompetingClient {
        provider,
        get_limit: |provider| provider.limit.as_mut().unwrap(),
        interval: SECOND / 100,
        next_request_at: None,
    };
    let env = TestEnvironment::with_provider(competing_client, "budgets.b = { limit = 200, per = '1s', reported.ietf = true }\nendpoints.books.budgets = ['b']").await;
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    env.enqueue_invoices("o", 300, "live").await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(300);
    assert!(
        env.count_throttled_requests() < 6,
        "{} of 600 were throttled",
        env.count_throttled_requests()
    );
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["other clients used it"],
    );
}

#[tokio::test]
async fn points_budget_tracks_reported_quota_with_competing_client() {
    let mut shopify = Shopify::default();
    shopify.point_limit = RateLimiter::token_bucket(1000, SECOND, 1000);
    let competing_client = CompetingClient {
        provider: shopify,
        get_limit: |provider| &mut provider.point_limit,
        interval: SECOND / 500,
        next_request_at: None,
    };
    let env = TestEnvironment::from_profile(
        "shopify",
        competing_client,
        "endpoints.books.points_per_second = 1000",
    )
    .await;
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    env.execute_sql(
        "select sluis.enqueue('books:refund', 'r-' || n, jsonb_build_object('order_id', n::text,
            'transaction_id', '1', 'gateway', 'x', 'amount', 1, 'currency', 'EUR')) from generate_series(1, 200) n",
    )
    .await;
    env.wait_until_idle().await;
    assert_eq!(env.get_objects("refunds").len(), 200);
    assert!(
        env.count_throttled_requests() < 4,
        "{} of 400 were throttled",
        env.count_throttled_requests()
    );
    assert_eq!(env.get_status().await["budgets"][0]["spent_on"]["refund write"], 2000);
}

#[tokio::test]
async fn three_replicas_respect_short_and_daily_limits() {
    let mut exact = Exact::default();
    exact.minute_limit = RateLimiter::fixed_window(10, SECOND);
    exact.day_limit = RateLimiter::sliding_window(24, 86_400 * SECOND);
    let budgets = "budgets = { 123-minute = { limit = 10, per = '1s' }, 123-day = { limit = 24, time_zone = 'ZONE' } }";
    // Selects a time zone in which midnight is hours away, so that the daily limit cannot reset
    // during the test.
    let hour = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
    let budgets =
        budgets.replace("ZONE", if (3..21).contains(&hour) { "UTC" } else { "Asia/Tokyo" });
    let env = TestEnvironment::from_profile("exact-online", exact, &budgets).await;
    env.authorize_oauth().await;
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    for n in 0..20 {
        env.enqueue_action("books:invoice", &format!("o-{n}"), &build_exact_invoice().to_string())
            .await;
    }
    env.wait_until("select count(*) = 12 from sluis.ledger where state = 'verified' and operation = 'books:invoice'").await;
    env.ping_daemon().await;
    assert_eq!(
        (
            env.get_writes().len(),
            env.count_throttled_requests(),
            env.provider.lock_state().max_in_flight_count
        ),
        (12, 0, 1)
    );
}

#[tokio::test]
async fn byte_budget_is_charged_and_oversized_body_needs_review() {
    let env = TestEnvironment::new(
        "budgets.b = { unit = 'bytes', limit = 120, per = '1h' }\nendpoints.books.budgets = ['b']",
    )
    .await;
    env.enqueue_invoice(&"x".repeat(120)).await;
    env.enqueue_invoices("o", 9, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-3", "verified").await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().iter().map(|write| write.body.len()).sum::<usize>(), 3 * 34);
    assert_eq!(env.count_actions("reason = 'too_costly'").await, 1);
}

#[tokio::test]
async fn reads_are_cached_until_ttl_and_read_backs_are_not() {
    let config_patch = "[endpoints.books]
        concurrency = 1
        reads.rates = { path = '/rates/{{ payload.country | default(\"nl\") }}', cache = '1h' }
        operations.invoice = { uses = ['rates'], write.json.vat = '{{ reads.rates.vat }}' }";
    let env = TestEnvironment::new(config_patch).await;
    for (country, vat) in [("nl", 21), ("de", 19)] {
        env.provider.lock_state().objects.upsert("rates", country, serde_json::json!({"vat": vat}));
    }
    env.provider.inject_fault(Fault::on(Read).status(500));
    env.enqueue_invoices("o", 3, "live").await;
    env.enqueue_action(INVOICE, "german", r#"{"total": 1, "country": "de"}"#).await;
    let daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    let count_reads =
        |path| env.get_requests(Read).iter().filter(|call| call.path.starts_with(path)).count();
    assert_eq!(
        [count_reads("/rates/nl"), count_reads("/rates/de"), count_reads("/invoices/")],
        [2, 1, 4]
    );
    assert_eq!(
        env.get_objects("invoices").iter().filter(|invoice| invoice["vat"] == 21).count(),
        3
    );

    env.patch_config("endpoints.books.reads.rates.cache = '1ms'");
    daemon.reload().await;
    env.enqueue_invoices("later", 2, "live").await;
    env.wait_until_idle().await;
    assert_eq!(count_reads("/rates/nl"), 4);
}

#[tokio::test]
async fn unknown_time_zone_is_rejected_at_startup() {
    let env = TestEnvironment::new("").await;
    env.patch_config("budgets.b = { limit = 1, per = 'day', time_zone = 'Europe/Amsterdm' }\nendpoints.books.budgets = ['b']");
    for command in ["check", "run"] {
        assert_contains_all(
            &env.run_cli(&[command]).await.assert_exit_code(2),
            &["Europe/Amsterdm"],
        );
    }
}

#[tokio::test]
async fn changed_budget_period_applies_on_reload() {
    let env = TestEnvironment::new("budgets.b = { limit = 100, per = 'month', time_zone = 'Asia/Kathmandu' }\nendpoints.books.budgets = ['b']").await;
    let daemon = env.start_daemon().await;
    let period_end_query = "select to_char((state #>> '{period,ends}')::timestamptz at time zone 'UTC', 'HH24:MI') from sluis.meters where key = 'budget b'";
    for (key, expected_period_end) in [("o-1", "18:15"), ("o-2", "00:00")] {
        env.enqueue_invoice(key).await;
        env.wait_for_state(key, "verified").await;
        assert_eq!(env.query_text(period_end_query).await, expected_period_end);
        env.patch_config("budgets.b = { per = 'day', time_zone = '-' }");
        daemon.reload().await;
    }
}

#[tokio::test]
async fn backfill_is_paced_by_actual_request_cost() {
    let env = TestEnvironment::new(
        "budgets.b = { unit = 'points', limit = 1000, per = '1h', burst = 1000, reported.actual = 'X-Cost' }
        endpoints.books = { budgets = ['b'], operations.invoice = { write.cost = 500, lookup.cost = 500, read_back.cost = 500 } }",
    )
    .await;
    env.provider.inject_fault(Fault::default().always().header("x-cost", 0));
    env.enqueue_invoices("old", 3, "backfill").await;
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(3);
}
