//! The quota utilization of three replicas, with and without a competing client, and the effect of
//! an outage.

use std::time::Duration;

use sluis_sandbox::{Fault, GenericProvider, Provider, RateLimiter, RequestKind, Sandbox, Shopify};

use crate::{compute_rate, support::*};

const SECOND: Duration = Duration::from_secs(1);
const REPORTED: &str = ", reported.ietf = true";

pub async fn measure_quotas() {
    for (name, limit, budget_options) in [
        ("20 in any second", RateLimiter::sliding_window(20, SECOND), ""),
        ("500 in any second", RateLimiter::sliding_window(500, SECOND), ""),
        ("100 in any second, reported", RateLimiter::sliding_window(100, SECOND), REPORTED),
        (
            "a bucket of 50 at 25 a second",
            RateLimiter::token_bucket(25, SECOND, 50),
            ", burst = 50",
        ),
    ] {
        measure_request_quota(name, limit, budget_options, 0).await;
    }
    measure_point_quota("a bucket of 1,000 points at 200 a second", 0).await;
}

pub async fn measure_shared_quotas() {
    measure_request_quota(
        "half of a sliding window of 100 taken",
        RateLimiter::sliding_window(100, SECOND),
        REPORTED,
        50,
    )
    .await;
    measure_request_quota(
        "half of a fixed window of 100 taken",
        RateLimiter::fixed_window(100, SECOND),
        REPORTED,
        50,
    )
    .await;
    measure_point_quota("half of 200 points a second taken", 100).await;
}

fn add_competing_client<P: Provider>(
    provider: P,
    limit: fn(&mut P) -> &mut RateLimiter,
    competitor_rate: u32,
) -> CompetingClient<P> {
    let next = (competitor_rate == 0).then(|| std::time::Instant::now() + 3600 * SECOND);
    CompetingClient {
        provider,
        get_limit: limit,
        interval: SECOND / competitor_rate.max(1),
        next_request_at: next,
    }
}

async fn measure_request_quota(
    name: &str,
    limit: RateLimiter,
    budget_options: &str,
    competitor_rate: u32,
) {
    let per_second = limit.limit;
    let provider = GenericProvider { limit: Some(limit), ..GenericProvider::default() };
    let patch = format!(
        "budgets.b = {{ limit = {per_second}, per = '1s'{budget_options} }}\nendpoints.books.budgets = ['b']"
    );
    let env = TestEnvironment::with_provider(
        add_competing_client(
            provider,
            |provider| provider.limit.as_mut().unwrap(),
            competitor_rate,
        ),
        &patch,
    )
    .await;
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    env.enqueue_invoices("o", per_second as usize * 15, "live").await;
    let available_rate = (per_second - competitor_rate) as usize;
    print_utilization(name, &env, available_rate * 2 + 50, available_rate * 20, 20).await;
}

/// A refund costs 10 points and its read-back 5.
async fn measure_point_quota(name: &str, competitor_rate: u32) {
    let mut shopify = Shopify::default();
    shopify.point_limit = RateLimiter::token_bucket(200, SECOND, 1000);
    let provider =
        add_competing_client(shopify, |shopify| &mut shopify.point_limit, competitor_rate);
    let env = TestEnvironment::from_profile(
        "shopify",
        provider,
        "endpoints.books.points_per_second = 200",
    )
    .await;
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    env.execute_sql(
        "select sluis.enqueue('books:refund', 'r-' || n, jsonb_build_object('order_id', n::text,
            'transaction_id', '1', 'gateway', 'x', 'amount', 1, 'currency', 'EUR')) from generate_series(1, 1000) n",
    )
    .await;
    print_utilization(name, &env, 150, (200 - competitor_rate as usize) * 30 * 2 / 15, 30).await;
}

/// Skips the first `warm_up_count` requests, which empty a token bucket, and times the next
/// `measured_count`. At the full quota those take `ideal_seconds`.
async fn print_utilization(
    name: &str,
    env: &TestEnvironment,
    warm_up_count: usize,
    measured_count: usize,
    ideal_seconds: u32,
) {
    env.wait_for_request(|state| state.request_log.len() > warm_up_count + measured_count).await;
    let throttled_count = env.count_throttled_requests();
    let state = env.provider.lock_state();
    let duration = state.request_log[warm_up_count + measured_count].request.received_at
        - state.request_log[warm_up_count].request.received_at;
    let utilization = 100.0 * compute_rate(ideal_seconds as usize, duration);
    println!(
        "quota, {name}: {utilization:.1}% of the available quota used; {throttled_count} of {} throttled",
        state.request_log.len()
    );
}

/// Simulates a one-minute provider outage with 1,000 queued actions and the default retry delays.
pub async fn measure_outages() {
    let measure_outage = async |name: &str, patch: &str, is_port_closed: bool| {
        let env = TestEnvironment::new(&format!("{patch}endpoints.books.retry = '-'")).await;
        let mut provider = Some(start_sandbox(GenericProvider::default()).await);
        let address = provider.as_ref().unwrap().address;
        env.patch_config(&format!("endpoints.books.base_url = 'http://{address}'"));
        provider.take_if(|_| is_port_closed);
        provider
            .iter()
            .for_each(|provider| provider.inject_fault(Fault::default().status(503).always()));
        env.enqueue_invoices("o", 1000, "live").await;
        let _daemon = env.start_daemon().await;
        tokio::time::sleep(60 * SECOND).await;

        let provider = match provider {
            Some(provider) => provider,
            None => Sandbox::start(address, GenericProvider::default()).await.unwrap(),
        };
        let write_count = provider.lock_state().iter_requests(RequestKind::Write).count();
        provider.lock_state().faults.clear();
        env.wait_until_idle().await;
        let verified_count = env.count_actions("state = 'verified'").await;
        let review_count = env.count_actions("state <> 'verified'").await;
        let duplicate_count =
            provider.lock_state().objects.get_all("invoices").len() - verified_count;
        println!(
            "outage, {name}: {write_count} writes received during the outage; {verified_count} verified, {duplicate_count} repeated, {review_count} for review"
        );
    };
    tokio::join!(
        measure_outage("connections refused", "", true),
        measure_outage("503 with a resend rule", RESEND, false),
        measure_outage("503 without one", "", false),
    );
}
