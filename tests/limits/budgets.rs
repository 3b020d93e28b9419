//! Budgets, concurrency limits and pools across several replicas.

use std::time::Duration;

use sluis_sandbox::{Fault, FaultAction, GenericProvider, RateLimiter, RequestKind::*};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

async fn run_three_replicas(limit: RateLimiter, budget: &str) -> TestEnvironment {
    let config_patch = format!(
        "budgets.b = {budget}\nendpoints.books.budgets = ['b']\nendpoints.books.concurrency = 5"
    );
    let env = TestEnvironment::with_provider(
        GenericProvider { limit: Some(limit), ..GenericProvider::default() },
        &config_patch,
    )
    .await;
    env.provider.inject_fault(Fault::default().every(7).always().delay_ms(30));
    let _daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    env.enqueue_invoices("live", 70, "live").await;
    env.enqueue_invoices("old", 20, "backfill").await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(90);
    assert_eq!(env.count_throttled_requests(), 0);
    let sandbox_state = env.provider.lock_state();
    assert!(
        sandbox_state.max_in_flight_count <= 5,
        "{} in flight",
        sandbox_state.max_in_flight_count
    );
    drop(sandbox_state);
    env
}

#[tokio::test]
async fn three_replicas_stay_within_window_limit() {
    run_three_replicas(RateLimiter::sliding_window(50, SECOND), "{ limit = 50, per = '1s' }").await;
}

#[tokio::test]
async fn three_replicas_stay_within_token_bucket_limit() {
    run_three_replicas(
        RateLimiter::token_bucket(50, SECOND, 20),
        "{ limit = 50, per = '1s', burst = 20 }",
    )
    .await;
}

#[tokio::test]
async fn budget_is_shared_by_endpoints_and_survives_crash() {
    let env = TestEnvironment::new(
        "budgets = { short = { limit = 100, per = '1s' }, long = { limit = 7, per = '1h' } }
        [endpoints]
        books.budgets = ['short', 'long']
        twin = { base_url = 'PROVIDER', budgets = ['long'],
            operations.push = { write = { path = '/x', json = '{{ payload }}' }, trust_response = true } }",
    )
    .await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 2, "live").await;
    env.wait_until_idle().await;
    env.execute_sql(
        "select sluis.enqueue('twin:push', 'p-' || n, '{}') from generate_series(1, 9) n",
    )
    .await;
    env.wait_for_request(|sandbox_state| sandbox_state.request_log.len() >= 7).await;
    daemon.kill().await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-3").await;
    env.ping_daemon().await;
    assert_eq!(env.provider.lock_state().request_log.len(), 7);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["7 in use of 7 in any 1h", "2 invoice read_back", "queue takes"],
    );
}

#[tokio::test]
async fn long_retry_after_throttles_only_its_endpoint_and_survives_restart() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).status(429).header("retry-after", 14_400));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "retry_wait/throttled").await;
    env.enqueue_invoice("o-2").await;
    daemon.kill().await;
    let _daemon = env.start_daemon().await;
    env.ping_daemon().await;
    assert_eq!(env.provider.lock_state().request_log.len(), 1);
    assert_eq!(
        env.get_ledger_column("o-1", "next_attempt_at > created_at + interval '4h'").await,
        "true"
    );
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["throttled until", "(in 3h 59m)"],
    );
}

#[tokio::test]
async fn live_action_runs_while_backfill_slots_are_full() {
    let env = TestEnvironment::new("endpoints.books.concurrency = 4").await;
    env.provider.inject_fault(Fault::default().containing("old").always().then(FaultAction::Hold));
    env.enqueue_invoices("old", 20_000, "backfill").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_request(|sandbox_state| sandbox_state.in_flight_count == 3).await;
    env.enqueue_invoice("live").await;
    env.wait_for_state("live", "verified").await;
    assert_eq!(env.provider.lock_state().request_log.len(), 5);
}

#[tokio::test]
async fn backfill_does_not_use_live_reserve() {
    let env = TestEnvironment::new(
        "budgets.b = { limit = 1000000, per = '1s', burst = 10, live_reserve = '30%' }\nendpoints.books.budgets = ['b']",
    )
    .await;
    env.provider.inject_fault(Fault::default().always().then(FaultAction::Hold));
    env.enqueue_invoices("old", 50, "backfill").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_request(|sandbox_state| sandbox_state.in_flight_count == 7).await;
    env.enqueue_invoices("live", 9, "live").await;
    env.wait_for_writes(3).await;
    env.ping_daemon().await;
    assert_eq!((env.get_requests(Read).len(), env.get_writes().len()), (7, 3));
}

#[tokio::test]
async fn unresponsive_endpoint_does_not_starve_other_endpoint() {
    let env = TestEnvironment::new(
        "pools.live.concurrency = 8\nendpoints.books = { concurrency = 100, timeout = '1h' }",
    )
    .await;
    env.provider.inject_fault(Fault::on(Write).always().then(FaultAction::Hold));
    env.enqueue_invoices("o", 100, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_for_writes(7).await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 7);
}

#[tokio::test]
async fn actions_are_sent_by_priority_and_respect_not_before() {
    let env = TestEnvironment::new("endpoints.books.concurrency = 1").await;
    env.execute_sql(
        "select sluis.enqueue('books:invoice', key, '{\"total\": 1}', priority => p, not_before => now() + wait::interval)
        from (values ('d', -5, '0s'), ('b', 0, '0s'), ('c', 0, '0s'), ('a', 9, '0s'), ('later', 99, '1h')) v (key, p, wait)",
    )
    .await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("d", "verified").await;
    let references: Vec<_> =
        env.get_objects("invoices").iter().map(|invoice| invoice["reference"].clone()).collect();
    assert_eq!(references, ["a", "b", "c", "d"]);
    let kinds: Vec<_> =
        env.provider.lock_state().request_log.iter().map(|request| request.kind).collect();
    assert_eq!(kinds, [Write, Read].repeat(4), "read-backs must precede new writes");
}

#[tokio::test]
async fn endpoints_with_exhausted_budgets_do_not_occupy_slots() {
    let format_endpoint_config = |n| {
        format!(
            "budgets.b{n} = {{ limit = 1, per = '1h' }}
            endpoints.e{n} = {{ base_url = 'BYSTANDER', budgets = ['b{n}'], operations.push = {{ write = {{ path = '/pings', json = {{}} }}, trust_response = true }} }}\n"
        )
    };
    let env = TestEnvironment::new(
        &((0..20).map(format_endpoint_config).collect::<String>() + "pools.live.concurrency = 2"),
    )
    .await;
    env.execute_sql("select sluis.enqueue(format('e%s:push', n % 20), n::text, '{}') from generate_series(1, 200) n").await;
    env.enqueue_invoices("o", 50, "live").await;
    let _daemon = env.start_daemon().await;
    env.wait_until("select count(*) = 70 from sluis.ledger where state = 'verified'").await;
    env.assert_one_invoice_each(50);
    assert_eq!(env.secondary_provider.lock_state().request_log.len(), 20);
}
