//! Signals, suspended processes and database failures.

use rustix::process::Signal;
use sluis_sandbox::{Fault, FaultAction, RequestKind::*};

use crate::support::*;

#[tokio::test]
async fn shutdown_drains_within_grace_period_and_leaves_rest_unconfirmed() {
    let env =
        TestEnvironment::new("worker.shutdown_grace = '2s'\nendpoints.books.concurrency = 2").await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write).containing("o-1").then(FaultAction::Hold),
        Fault::on(Write).containing("o-2").delay_ms(60_000),
    ];
    env.enqueue_invoices("o", 3, "live").await;
    let daemon = env.start_daemon().await;
    env.wait_for_writes(2).await;
    daemon.send_signal(Signal::TERM);
    daemon.wait_for_log("draining", 1).await;
    env.provider.release_responses();
    assert_eq!(daemon.wait_for_exit().await, 0);

    let states_query = "select string_agg(concat_ws(' ', state, attempts, in_doubt), ', ' order by id) from sluis.ledger";
    assert_eq!(
        env.query_text(states_query).await,
        "verified 1 f, write_unconfirmed 1 t, queued 0 f"
    );
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["no daemon is connected", "next: sluis run"],
    );
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(3);
}

#[tokio::test]
async fn large_pool_uses_all_slots_and_shutdown_records_all_results() {
    let env =
        TestEnvironment::new("pools.live.concurrency = 81\nendpoints.books.concurrency = 200")
            .await;
    env.provider.inject_fault(Fault::on(Write).always().then(FaultAction::Hold));
    env.enqueue_invoices("o", 100, "live").await;
    let daemon = env.start_daemon().await;
    // Each of the two dispatchers reserves one slot for the other endpoint.
    env.wait_for_writes(79).await;
    assert_eq!(env.query_text("select count(distinct leased_by) from sluis.queue").await, "2");
    daemon.send_signal(Signal::TERM);
    daemon.wait_for_log("draining", 2).await;
    env.provider.release_responses();
    assert_eq!(daemon.wait_for_exit().await, 0);
    assert_eq!(env.count_actions("state = 'verified'").await, 79);
    env.assert_one_invoice_each(79);
}

#[tokio::test]
async fn second_signal_exits_immediately() {
    let env =
        TestEnvironment::new("worker.shutdown_grace = '1h'\nendpoints.books.timeout = '1h'").await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    daemon.send_signal(Signal::INT);
    daemon.wait_for_log("draining", 1).await;
    daemon.send_signal(Signal::INT);
    assert_eq!(daemon.wait_for_exit().await, 130);
}

#[tokio::test]
async fn invalid_reload_keeps_previous_configuration() {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    env.patch_config("endpoints.books.timout = '1s'");
    daemon.send_signal(Signal::HUP);
    daemon.wait_for_log("did you mean `timeout`?", 1).await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn lease_is_renewed_during_slow_request() {
    let env = TestEnvironment::new("worker.lease = '2s'").await;
    env.provider.inject_fault(Fault::on(Write).delay_ms(4500));
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert!(!env.explain_action("o-1").await.contains("lease"));
}

/// Suspends a worker after the provider has received its write, and waits until a second worker has
/// moved the order to `expected_state`. Returns the suspended worker first.
async fn suspend_worker_during_write(
    config_patch: &str,
    fault: Fault,
    expected_state: &str,
) -> (TestEnvironment, [Daemon; 2]) {
    let env = TestEnvironment::new(&format!("worker.lease = '1500ms'\n{config_patch}")).await;
    env.provider.inject_fault(fault.then(FaultAction::Hold));
    let suspended = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    suspended.send_signal(Signal::STOP);
    let successor = env.start_daemon().await;
    env.wait_for_state("o-1", expected_state).await;
    env.provider.release_responses();
    (env, [suspended, successor])
}

#[tokio::test]
async fn resumed_worker_cannot_overwrite_successor_result() {
    let (env, [suspended, _successor]) =
        suspend_worker_during_write("", Fault::on(Write).status(400).commit(true), "verified")
            .await;
    suspended.send_signal(Signal::CONT);
    env.wait_until("select count(*) = 1 from sluis.late_responses").await;
    assert_eq!(env.get_ledger_column("o-1", "state").await, "verified");
    assert_contains_all(&env.explain_action("o-1").await, &["late response      response 400"]);
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn late_response_resolves_review() {
    let (env, [suspended, _successor]) =
        suspend_worker_during_write(NO_LOOKUP, Fault::on(Write), "needs_review").await;
    suspended.send_signal(Signal::CONT);
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn late_success_after_wrong_decision_opens_conflict() {
    let (env, [suspended, _successor]) =
        suspend_worker_during_write(NO_LOOKUP, Fault::on(Write), "needs_review").await;
    env.run_cli(&["resolve", "o-1", "--absent", "--why", "a mistake"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
    suspended.send_signal(Signal::CONT);
    env.wait_until("select count(*) = 1 from sluis.review_items").await;
    assert_contains_all(&env.explain_action("o-1").await, &["the provider may hold it twice"]);
}

async fn set_read_only(env: &TestEnvironment, read_only: bool) {
    let database_name = env.query_text("select current_database()").await;
    // `alter database` must commit before the daemon reconnects.
    env.cluster
        .execute_as_superuser(&format!(
            "alter database {database_name} set default_transaction_read_only = {read_only}"
        ))
        .await;
    let from_daemon_connections = format!(
        "from pg_stat_activity where datname = '{database_name}' and application_name like 'sluis%'"
    );
    env.cluster
        .execute_as_superuser(&format!(
            "select pg_terminate_backend(pid, 10000) {from_daemon_connections}"
        ))
        .await;
}

#[tokio::test]
async fn read_only_database_stops_writes_and_results_are_recorded_later() {
    let env = TestEnvironment::new(NO_LOOKUP).await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("sent").await;
    env.wait_for_writes(1).await;
    set_read_only(&env, true).await;
    env.provider.release_responses();
    daemon.wait_for_log("read-only transaction", 1).await;
    env.execute_sql("begin read write; select sluis.enqueue('books:invoice', 'unsent', '{\"total\": 1}'); commit").await;
    assert_eq!(reqwest::get(daemon.get_url("/readyz")).await.unwrap().status(), 503);
    assert_eq!(env.provider.lock_state().request_log.len(), 1);

    set_read_only(&env, false).await;
    env.wait_for_state("sent", "verified").await;
    env.wait_for_state("unsent", "verified").await;
    assert_eq!(env.get_writes().len(), 2);
    assert_eq!(reqwest::get(daemon.get_url("/readyz")).await.unwrap().status(), 200);
}

#[tokio::test]
async fn locked_row_delays_only_its_action() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Hold));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    let locking_transaction =
        env.db.begin_with("begin; select from sluis.queue for update").await.unwrap();
    env.provider.release_responses();
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-2", "verified").await;
    locking_transaction.rollback().await.unwrap();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(
        env.get_status().await["endpoints"][0]["outcomes"]["success"],
        4,
        "each request is counted once"
    );
}

#[tokio::test]
async fn replica_ignores_unknown_operation() {
    let env = TestEnvironment::new("").await;
    env.enqueue_invoice("o-1").await;
    env.patch_config("endpoints.books = '-'");
    let _daemon = env.start_daemon().await;
    env.ping_daemon().await;
    assert_eq!(env.get_state_history("o-1").await, "queued");
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["this configuration has no such operation"],
    );
}
