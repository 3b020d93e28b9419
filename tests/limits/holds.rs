//! Holds, and the staged resume.

use rustix::process::Signal;
use sluis_sandbox::{Fault, FaultAction, GenericProvider, RequestKind::*};

use crate::support::*;

#[tokio::test]
async fn pause_applies_to_all_replicas_survives_restart_and_allows_verification() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).status(504).commit(true).then(FaultAction::Hold));
    let first = env.start_daemon().await;
    let _second = env.start_daemon().await;
    env.enqueue_invoice("sent").await;
    env.wait_for_writes(1).await;
    env.run_cli(&["pause", "--endpoint", "books", "--why", "year end"]).await.assert_success();
    env.enqueue_invoice("held").await;
    env.provider.release_responses();
    env.wait_for_state("sent", "verified").await;
    first.stop().await;
    let _third = env.start_daemon().await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["year end", "next: sluis resume --endpoint books"],
    );

    env.run_cli(&["resume", "--endpoint", "books"]).await.assert_success();
    env.wait_for_state("held", "verified").await;
    env.wait_until_holds_lifted().await;
    assert_contains_all(&env.explain_action("held").await, &["held: year end", "resumed"]);
}

#[tokio::test]
async fn staged_resume_sends_ten_then_hundred_then_all() {
    let env =
        TestEnvironment::new("pools.live.concurrency = 500\nendpoints.books.concurrency = 500")
            .await;
    env.provider.inject_fault(Fault::on(Write).always().then(FaultAction::Hold));
    env.run_cli(&["pause", "--operation", INVOICE]).await.assert_success();
    env.enqueue_invoices("o", 150, "live").await;
    let _daemons = (env.start_daemon().await, env.start_daemon().await);
    env.run_cli(&["resume"]).await.assert_success();
    for expected_write_count in [10, 110, 150] {
        env.wait_for_writes(expected_write_count).await;
        env.ping_daemon().await;
        assert_eq!(env.get_writes().len(), expected_write_count);
        env.provider.release_responses();
    }
    env.wait_until_idle().await;
    env.assert_one_invoice_each(150);
}

#[tokio::test]
async fn stage_with_unknown_outcome_reinstates_hold() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).status(500));
    env.run_cli(&["pause", "--endpoint", "books"]).await.assert_success();
    env.enqueue_invoices("o", 30, "live").await;
    let daemon = env.start_daemon().await;
    env.run_cli(&["resume"]).await.assert_success();
    daemon.wait_for_log("left 1 of 10 in doubt", 1).await;
    env.ping_daemon().await;
    assert_eq!(env.get_writes().len(), 10);
}

#[tokio::test]
async fn signals_pause_and_resume_but_do_not_clear_stop_rule_hold() {
    let env = TestEnvironment::with_provider(
        GenericProvider { token: Some("new".into()), ..GenericProvider::default() },
        "",
    )
    .await;
    let token_path = env.directory.path().join("token");
    std::fs::write(&token_path, "old\n").unwrap();
    env.patch_config("endpoints.books.auth.bearer = { env = '-', file = 'token' }");
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "retry_wait/unauthorized").await;

    daemon.send_signal(Signal::USR1);
    daemon.wait_for_log("all writes are held", 1).await;
    env.enqueue_action(PING, "held", "{}").await;
    daemon.send_signal(Signal::USR2);
    env.wait_for_state("held", "verified").await;
    let sent_after_resume_query = "select (select min(at) from sluis.transitions t join sluis.ledger on id = action_id
        where business_key = 'held') > (select at from sluis.hold_events where event like 'resumed%')";
    assert_eq!(env.query_text(sent_after_resume_query).await, "true");
    env.ping_daemon().await;
    assert_eq!(env.provider.lock_state().request_log.len(), 1, "no retry loop on bad credentials");
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["(unauthorized)", "fix the credentials"],
    );

    std::fs::write(&token_path, "new\r\n").unwrap();
    daemon.reload().await;
    env.run_cli(&["resume", "--endpoint", "books"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_ledger_column("o-1", "attempts").await, "1");
}

#[tokio::test]
async fn consecutive_rejections_hold_operation() {
    let env =
        TestEnvironment::new("endpoints.books = { concurrency = 1, stop.invalid_run = 3 }").await;
    env.provider.inject_fault(Fault::on(Write).status(404).always());
    env.enqueue_invoices("o", 50, "live").await;
    let daemon = env.start_daemon().await;
    daemon.wait_for_log("3 consecutive writes were rejected", 1).await;
    env.ping_daemon().await;
    assert_eq!(
        (
            env.count_actions("state = 'rejected'").await,
            env.count_actions("state = 'queued'").await
        ),
        (3, 47)
    );
}

#[tokio::test]
async fn exhausted_quota_holds_operation_until_cool_down_ends() {
    let rule = "endpoints.books.rules = [{ status = 429, body.'/error/code' = 'PLAN', class = 'quota_exhausted' }]
        endpoints.books.stop.cool_down = '1s'";
    let env = TestEnvironment::new(rule).await;
    env.provider.inject_fault(
        Fault::on(Write)
            .status(429)
            .header("retry-after", 0)
            .body(r#"{"error": {"code": "PLAN"}}"#),
    );
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert!((env.get_writes()[1].received_at - env.get_writes()[0].received_at).as_secs() >= 1);
    assert_eq!(
        env.query_text("select cause || scope::text from sluis.holds").await,
        r#"quota_exhausted{"operation": "books:invoice"}"#
    );
    env.wait_until_holds_lifted().await;
}

#[tokio::test]
async fn pool_hold_affects_only_that_pool_and_does_not_expire_actions() {
    let env = TestEnvironment::new("endpoints.books.retry.max_age = '1ms'").await;
    env.run_cli(&["pause", "--pool", "backfill"]).await.assert_success();
    env.enqueue_invoices("old", 1, "backfill").await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("live").await;
    env.wait_for_state("live", "verified").await;
    assert_eq!(env.provider.lock_state().request_log.len(), 2);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["1 queued on books:invoice, with finance, OVERDUE"],
    );
    env.run_cli(&["resume", "--pool", "backfill"]).await.assert_success();
    env.wait_for_state("old-1", "verified").await;
}

#[tokio::test]
async fn replica_without_endpoint_does_not_advance_resume_stage() {
    let env = TestEnvironment::new("").await;
    env.run_cli(&["pause", "--endpoint", "books"]).await.assert_success();
    env.enqueue_invoices("o", 20, "live").await;
    env.patch_config("endpoints.books = '-'");
    let _daemon = env.start_daemon().await;
    env.run_cli(&["resume"]).await.assert_success();
    env.ping_daemon().await;
    assert_eq!(env.query_text("select stage from sluis.holds where lifted_at is null").await, "1");
}
