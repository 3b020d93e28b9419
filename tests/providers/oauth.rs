//! OAuth: consent and single-use refresh tokens.

use std::time::Duration;

use rustix::process::Signal;
use sluis_sandbox::{
    Exact, Fault, FaultAction, OAuthServer, Puntjes, RecordedRequest, RequestKind::*,
};

use super::profiles::build_exact_invoice;
use crate::{
    recovery::restores::{copy_database, switch_database},
    support::*,
};

/// Returns an environment whose access tokens expire after three seconds, and can be refreshed only
/// after two.
async fn create_environment_with_short_token_ttl() -> TestEnvironment {
    let mut exact = Exact::default();
    exact.oauth_server = OAuthServer::new(Duration::from_secs(3), Duration::from_secs(2));
    TestEnvironment::from_profile(
        "exact-online",
        exact,
        "endpoints.books = { timeout = '1s', auth.oauth.min_interval = '2s' }",
    )
    .await
}

fn is_refresh_request(request: &&RecordedRequest) -> bool {
    request.request.contains_text("grant_type=refresh_token")
}

fn list_refresh_statuses(env: &TestEnvironment) -> Vec<u16> {
    env.provider
        .lock_state()
        .request_log
        .iter()
        .filter(is_refresh_request)
        .map(|request| request.response.status)
        .collect()
}

/// Enqueues `count` invoices that become due when the access token expires.
async fn enqueue_invoices_at_token_expiry(env: &TestEnvironment, count: usize) {
    env.execute_sql(&format!(
        "select sluis.enqueue('books:invoice', 'o-' || n, '{}', not_before => (select expires_at from sluis.oauth_tokens))
        from generate_series(1, {count}) n",
        build_exact_invoice()
    ))
    .await;
}

#[tokio::test]
async fn three_replicas_refresh_once_at_expiry_and_expose_no_token() {
    let env = create_environment_with_short_token_ttl().await;
    env.authorize_oauth().await;
    env.provider.inject_fault(Fault::on(Write).status(400).body("bad token sandbox-access-1"));
    let daemons = tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    enqueue_invoices_at_token_expiry(&env, 3).await;
    env.wait_until_idle().await;
    assert_eq!(
        (list_refresh_statuses(&env), env.count_actions("state = 'verified'").await),
        (vec![200], 2)
    );
    let all_output = [
        env.dump_tables().await,
        daemons.0.get_log(),
        daemons.1.get_log(),
        daemons.2.get_log(),
        env.get_status().await.to_string(),
    ]
    .concat();
    assert!(
        all_output.contains("bad token ********")
            && !all_output.contains("sandbox-access")
            && !all_output.contains("sandbox-refresh")
    );
}

#[tokio::test]
async fn token_lost_in_crash_causes_one_hold_until_new_consent() {
    let env = create_environment_with_short_token_ttl().await;
    env.authorize_oauth().await;
    env.provider.inject_fault(
        Fault::default().containing("grant_type=refresh_token").then(FaultAction::Hold),
    );
    let crashing_daemon = env.start_daemon().await;
    enqueue_invoices_at_token_expiry(&env, 5).await;
    env.wait_for_request(|sandbox_state| {
        sandbox_state.request_log.iter().any(|request| is_refresh_request(&request))
    })
    .await;
    crashing_daemon.kill().await;

    let daemons = tokio::join!(env.start_daemon(), env.start_daemon());
    assert_contains_all(&env.wait_for_hold("unauthorized").await, &["Old refresh token used"]);
    env.ping_daemon().await;
    assert_eq!(
        (list_refresh_statuses(&env), env.count_actions("state = 'queued'").await),
        (vec![200, 401], 5)
    );
    assert_eq!((daemons.0.get_log() + &daemons.1.get_log()).matches("writes are held").count(), 1);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["next: sluis authorize books"],
    );

    assert_contains_all(&env.authorize_oauth().await, &["resume in stages"]);
    env.wait_until_idle().await;
    assert_eq!(env.get_objects("SalesInvoices").len(), 5);
}

#[tokio::test]
async fn shutdown_waits_for_in_flight_refresh() {
    let env = create_environment_with_short_token_ttl().await;
    env.patch_config("endpoints.books.timeout = '20s'");
    env.authorize_oauth().await;
    env.provider.inject_fault(
        Fault::default().containing("grant_type=refresh_token").then(FaultAction::Hold),
    );
    let daemon = env.start_daemon().await;
    enqueue_invoices_at_token_expiry(&env, 1).await;
    env.wait_for_request(|sandbox_state| {
        sandbox_state.request_log.iter().any(|request| is_refresh_request(&request))
    })
    .await;
    daemon.send_signal(Signal::TERM);
    daemon.wait_for_log("draining", 1).await;
    env.provider.release_responses();
    assert_eq!(daemon.wait_for_exit().await, 0);
    assert_eq!(env.query_text("select generation from sluis.oauth_tokens").await, "2");
}

#[tokio::test]
async fn refresh_after_early_401_respects_min_interval() {
    let env = create_environment_with_short_token_ttl().await;
    env.provider.inject_fault(Fault::on(Write).status(401));
    let _daemon = env.start_daemon().await;
    env.enqueue_action("books:invoice", "o-1", &build_exact_invoice().to_string()).await;
    assert_contains_all(
        &env.wait_for_hold("unauthorized").await,
        &["OAuth consent has not been granted"],
    );
    env.authorize_oauth().await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!((list_refresh_statuses(&env), env.get_writes().len()), (vec![200], 2));
}

#[tokio::test]
async fn rejected_token_is_renewed_once_and_wrong_secret_is_not_retried() {
    let count_token_requests = |env: &TestEnvironment| {
        env.provider
            .lock_state()
            .request_log
            .iter()
            .filter(|request| request.request.path == "/oauth/token")
            .count()
    };
    for (secret, rejection_count, expected_request_count) in [("right", 99, 2), ("wrong", 0, 1)] {
        let env = TestEnvironment::from_profile("puntjes", Puntjes::default(), "").await;
        env.provider.inject_fault(
            Fault::default().containing("/api/v1").status(401).times(rejection_count),
        );
        let _daemon = env.create_cli().with_env("BOOKS_TOKEN", secret).start_daemon().await;
        env.enqueue_action("books:customer", "anna", r#"{"identifiers": [{"value": "card-1"}]}"#)
            .await;
        env.wait_for_hold("unauthorized").await;
        env.ping_daemon().await;
        assert_eq!(count_token_requests(&env), expected_request_count, "{secret}");
    }
}

#[tokio::test]
async fn unavailable_token_endpoint_is_retried_and_consent_validates_state() {
    let env = TestEnvironment::from_profile("puntjes", Puntjes::default(), "").await;
    env.provider.inject_fault(Fault::default().containing("/oauth").status(503));
    let _daemon = env.start_daemon().await;
    env.enqueue_action("books:customer", "anna", r#"{"identifiers": [{"value": "card-1"}]}"#).await;
    env.wait_for_state("anna", "verified").await;
    assert_eq!(env.query_text("select count(*) from sluis.holds").await, "0");

    let env = create_environment_with_short_token_ttl().await;
    let output = env
        .create_cli()
        .with_stdin("http://localhost/back?code=sandbox-code&state=other")
        .run(&["authorize", "books"])
        .await;
    assert_contains_all(&output.assert_exit_code(1), &["`state` parameter does not match"]);
}

#[tokio::test]
async fn manual_read_on_cloned_database_does_not_consume_refresh_token() {
    let mut env = create_environment_with_short_token_ttl().await;
    env.patch_config("endpoints.books.reads.invoices.path = '/salesinvoice/SalesInvoices'");
    env.authorize_oauth().await;
    let original_url = env.database_url.clone();
    let clone_url = copy_database(&env).await;
    env.wait_until("select expires_at < now() from sluis.oauth_tokens").await;

    switch_database(&mut env, clone_url);
    let output = env.run_cli(&["read", "books:invoices"]).await;
    assert_contains_all(&output.assert_exit_code(1), &["held as `restored`", "sluis adopt"]);
    assert!(list_refresh_statuses(&env).is_empty());

    switch_database(&mut env, original_url);
    let _daemon = env.start_daemon().await;
    env.enqueue_action("books:invoice", "o-1", &build_exact_invoice().to_string()).await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(list_refresh_statuses(&env).first(), Some(&200));
}
