//! Each response class, and the history that it records.

use std::time::{Duration, SystemTime};

use sluis_sandbox::{Fault, FaultAction, GenericProvider, RequestKind::*, Sandbox};

use crate::support::*;

/// Sends one order to a provider that injects `faults`, and waits for `expected_state`.
async fn run_order_with_faults(
    config_patch: &str,
    faults: Vec<Fault>,
    expected_state: &str,
) -> (TestEnvironment, Daemon) {
    let env = TestEnvironment::new(config_patch).await;
    env.provider.lock_state().faults = faults;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", expected_state).await;
    (env, daemon)
}

fn get_delay_between_writes(env: &TestEnvironment) -> Duration {
    env.get_writes()[1].received_at - env.get_writes()[0].received_at
}

#[tokio::test]
async fn order_is_written_once_and_read_back() {
    let (env, daemon) = run_order_with_faults("", vec![], "verified/read_back").await;
    assert_eq!(env.enqueue_action(INVOICE, "o-1", r#"{"total": "10.10"}"#).await, "known");
    env.ping_daemon().await;
    daemon.stop().await;

    assert_eq!(env.get_writes().len(), 1);
    assert_eq!(env.get_writes()[0].get_bearer_token(), Some(TOKEN));
    assert_eq!(
        env.get_ledger_column("o-1", "target_id").await,
        env.get_objects("invoices")[0]["id"].to_string()
    );
    assert_eq!(env.get_state_history("o-1").await, "queued processing write_unconfirmed verified");
    let expected_request = r#"sends POST /invoices {"reference":"o-1","total":"10.10"}"#;
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["created, by sql", "known, by sql", expected_request, "read back"],
    );
}

#[tokio::test]
async fn write_timeout_is_resolved_by_lookup() {
    let no_response = Fault::on(Write).then(FaultAction::Hold);
    let (env, _daemon) =
        run_order_with_faults("endpoints.books.timeout = '1s'", vec![no_response], "verified")
            .await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["no response within 1s", "may or may not", "the lookup found 4960"],
    );
}

#[tokio::test]
async fn throttled_write_honors_retry_after_and_uses_no_attempt() {
    let throttle = Fault::on(Write).status(429).header("retry-after", 1);
    let (env, daemon) =
        run_order_with_faults("endpoints.books.retry.max_attempts = 1", vec![throttle], "verified")
            .await;
    assert!(get_delay_between_writes(&env) >= Duration::from_secs(1));
    assert_eq!(env.get_ledger_column("o-1", "attempts").await, "1");
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["429 (throttled, Retry-After 1)", "as the provider asked"],
    );
    assert_contains_all(&daemon.get_log(), &[r#""wait_source":"provider""#, r#""ceiling_ms":200"#]);
}

#[tokio::test]
async fn retry_after_date_is_relative_to_provider_clock() {
    let one_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    let format_date = |offset_seconds| {
        httpdate::fmt_http_date(one_hour_ago + Duration::from_secs(offset_seconds))
    };
    let throttle = Fault::on(Write)
        .status(429)
        .header("date", format_date(0))
        .header("retry-after", format_date(1));
    let (env, _daemon) = run_order_with_faults("", vec![throttle], "verified").await;
    assert!(get_delay_between_writes(&env) >= Duration::from_secs(1));
    assert_contains_all(&env.explain_action("o-1").await, &["GMT", "as the provider asked"]);
}

#[tokio::test]
async fn decimal_retry_after_is_not_rounded_down() {
    let throttle = Fault::on(Write).status(429).header("retry-after", "0.5");
    let (env, _daemon) = run_order_with_faults(
        "endpoints.books.retry_after = 'decimal_seconds'",
        vec![throttle],
        "verified",
    )
    .await;
    assert!(get_delay_between_writes(&env) >= Duration::from_millis(500));
}

fn build_epoch_throttle_fault() -> Fault {
    let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(epoch));
    let throttle =
        Fault::on(Write).status(429).header("date", date).header("retry-after", epoch + 1);
    throttle.header("content-type", "text/html").body("<h1>Retry later</h1>")
}

#[tokio::test]
async fn declared_epoch_retry_after_is_honored() {
    let (env, _daemon) = run_order_with_faults(
        "endpoints.books.retry_after = 'epoch_seconds'",
        vec![build_epoch_throttle_fault()],
        "verified",
    )
    .await;
    assert!(get_delay_between_writes(&env) >= Duration::from_secs(1));
}

#[tokio::test]
async fn undeclared_epoch_retry_after_raises_alarm_and_falls_back_to_backoff() {
    let (env, _daemon) =
        run_order_with_faults("", vec![build_epoch_throttle_fault()], "verified").await;
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["Contract alarm", "set `retry_after` in [endpoints.books]"],
    );
    assert_contains_all(&env.explain_action("o-1").await, &["by backoff (at most 200ms)"]);
}

#[tokio::test]
async fn invalid_retry_after_falls_back_to_backoff_and_is_logged() {
    let values = ["-1", "NaN", "99999999999999999999", "", "Thu, 01 Jan 1998 00:00:00 GMT"];
    let faults = values.map(|value| Fault::on(Write).status(429).header("retry-after", value));
    let (env, daemon) = run_order_with_faults("", faults.into(), "verified").await;
    daemon.wait_for_log(r#""wait_source":"backoff""#, values.len()).await;
    assert_eq!(env.get_status().await["endpoints"][0]["odd_retry_after"]["count"], values.len());
}

#[tokio::test]
async fn status_408_retries_read_and_triggers_lookup_after_write() {
    let faults =
        vec![Fault::on(Write).status(408).commit(true), Fault::on(Read).status(408).times(2)];
    let (env, _daemon) = run_order_with_faults("", faults, "verified").await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (1, 4));
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["response 408 (unknown)", "the read failed"],
    );
}

#[tokio::test]
async fn unclassified_503_needs_review_if_lookup_finds_nothing() {
    let (env, _daemon) = run_order_with_faults(
        "",
        vec![Fault::on(Write).status(503)],
        "needs_review/outcome_unknown",
    )
    .await;
    assert_eq!(env.get_writes().len(), 1);
    let expected_fragments = [
        "in doubt",
        "finance, before",
        "`if_absent` is \"review\"",
        "--exists TARGET_ID",
        "--absent",
    ];
    assert_contains_all(&env.explain_action("o-1").await, &expected_fragments);
    assert_eq!(env.get_status().await["in_doubt"], 1);
}

#[tokio::test]
async fn transient_rule_retries_503_until_max_attempts() {
    let config_patch = "endpoints.books.retry.max_attempts = 3\nendpoints.books.rules = [{ status = '5xx', class = 'transient' }]";
    let (env, _daemon) = run_order_with_faults(
        config_patch,
        vec![Fault::on(Write).status(503).times(3)],
        "failed/attempts_exhausted",
    )
    .await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (3, 0));

    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["sluis retry --failed --operation books:invoice"],
    );
    assert_contains_all(&env.run_cli(&["retry", "--failed"]).await.assert_success(), &["1 of 1"]);
    env.wait_for_state("o-1", "verified").await;
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn operation_rule_takes_precedence_over_endpoint_rule() {
    let config_patch = "endpoints.books.rules = [{ status = 500, class = 'transient' }]
        endpoints.books.operations.invoice.rules = [
            { status = 500, body = { '/error' = { contains = 'Ongeldig' } }, class = 'invalid', advice = 'check the journal' }]";
    let fault = Fault::on(Write).status(500).body(r#"{"error": "Ongeldig: dagboek"}"#);
    let (env, _daemon) = run_order_with_faults(config_patch, vec![fault], "rejected").await;
    assert_contains_all(&env.explain_action("o-1").await, &["check the journal"]);
}

#[tokio::test]
async fn invalid_write_is_rejected_with_provider_error_message() {
    let rejection = Fault::on(Write).status(400).body(r#"{"error": "vat_number is invalid"}"#);
    let (env, _daemon) = run_order_with_faults("", vec![rejection], "rejected/invalid").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["vat_number is invalid", "rejected its content", "finance, before"],
    );

    env.run_cli(&["status", "--check"]).await.assert_exit_code(1);
    env.run_cli(&["resolve", "o-1", "--keep", "--why", "told the customer"]).await.assert_success();
    env.run_cli(&["status", "--check"]).await.assert_success();
    assert_eq!(
        (env.get_ledger_column("o-1", "state").await.as_str(), &env.get_status().await["verified"]),
        ("rejected", &0.into())
    );
}

#[tokio::test]
async fn refused_connection_is_retried_without_lookup() {
    let env = TestEnvironment::new("").await;
    let address = start_sandbox(GenericProvider::default()).await.address;
    env.patch_config(&format!(
        "endpoints.books.base_url = 'http://{address}'\nendpoints.books.retry.max_attempts = 1000"
    ));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "retry_wait/unreachable").await;
    let provider = Sandbox::start(address, GenericProvider::default()).await.unwrap();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(provider.lock_state().request_log.len(), 2, "one write and its read-back");
}

#[tokio::test]
async fn retries_stop_at_max_age() {
    let config_patch = "endpoints.books.retry = { max_age = '100ms', max_attempts = 1000 }
        endpoints.books.rules = [{ status = 503, class = 'transient' }]";
    let (env, _daemon) = run_order_with_faults(
        config_patch,
        vec![Fault::on(Write).status(503).always()],
        "failed/too_old",
    )
    .await;
    assert!(env.get_writes().len() < 30);
}

#[tokio::test]
async fn status_409_triggers_lookup_and_412_needs_review() {
    let (env, _daemon) =
        run_order_with_faults("", vec![Fault::on(Write).status(409).commit(true)], "verified")
            .await;
    env.provider.inject_fault(Fault::on(Write).status(412));
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-2", "needs_review/stale_write").await;
    assert_eq!(env.get_writes().len(), 2);
}

#[tokio::test]
async fn redirect_is_not_followed_and_leaves_outcome_unknown() {
    let env = TestEnvironment::new(&format!(
        "{NO_LOOKUP}endpoints.books.operations.invoice.trust_response = true"
    ))
    .await;
    let _daemon = env.start_daemon().await;
    for status in [301, 302, 303, 307, 308] {
        env.provider.inject_fault(
            Fault::on(Write)
                .status(status)
                .header("location", format!("{}/x", env.secondary_provider.get_url())),
        );
    }
    env.enqueue_invoices("o", 5, "live").await;
    env.wait_until_idle().await;
    assert_eq!(env.count_actions("reason = 'outcome_unknown'").await, 5);
    assert_eq!(
        (
            env.provider.lock_state().request_log.len(),
            env.secondary_provider.lock_state().request_log.len()
        ),
        (5, 0)
    );
}

#[tokio::test]
async fn malformed_responses_are_recorded_and_not_resent() {
    let env = TestEnvironment::new(&format!("{RESEND}endpoints.books.timeout = '2s'")).await;
    let respond_with = |body: &[u8]| Fault::on(Write).status(201).commit(true).body(body);
    env.provider.lock_state().faults = vec![
        respond_with(b"{\"id\": \"\0\"}"),
        respond_with(br#"{"id": "a\u0000b"}"#),
        respond_with(b"\xff\xfe\xc3"),
        respond_with(b"{}"),
        respond_with(&vec![b'['; 17 << 20]),
        Fault::on(Write).then(FaultAction::Endless),
    ];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 6, "live").await;
    env.wait_until_idle().await;
    assert_eq!((env.count_actions("state = 'verified'").await, env.get_writes().len()), (6, 6));
    assert_eq!(
        env.query_text(
            "select count(*) from sluis.history where detail #>> '{answer,status}' = '201'"
        )
        .await,
        "6"
    );
}

#[tokio::test]
async fn status_202_is_never_trusted() {
    let config_patch = format!(
        "{NO_LOOKUP}endpoints.books.operations.invoice.trust_response = true
        endpoints.books.operations.invoice.read_back = '-'"
    );
    let (env, _daemon) = run_order_with_faults(
        &config_patch,
        vec![Fault::on(Write).status(202)],
        "needs_review/unconfirmed",
    )
    .await;
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-2", "verified/trusted_response").await;
    assert_eq!(env.provider.lock_state().request_log.len(), 2);
}

#[tokio::test]
async fn idle_connection_close_causes_no_unknown_outcome() {
    let env = TestEnvironment::new("").await;
    env.provider.lock_state().idle_timeout = Some(Duration::from_secs(1));
    let _daemon = env.start_daemon().await;
    env.execute_sql(
        "select sluis.enqueue('books:invoice', 'o-' || n, '{\"total\": 1}', not_before => now() + n * interval '1003ms')
        from generate_series(0, 4) n",
    )
    .await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(5);
    assert_eq!(
        env.query_text("select count(*) from sluis.history where reason = 'outcome_unknown'").await,
        "0"
    );
}
