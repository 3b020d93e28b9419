//! The conditions under which a write with an unknown outcome is resent.

use std::time::Duration;

use sluis_sandbox::{Fault, FaultAction, GenericProvider, RequestKind::*};

use crate::support::*;

async fn create_idempotent_environment(window_seconds: u64, config_patch: &str) -> TestEnvironment {
    let provider = GenericProvider {
        key_window: Some(Duration::from_secs(window_seconds)),
        ..GenericProvider::default()
    };
    let key = format!("{{ header = 'Idempotency-Key', window = '{window_seconds}s' }}");
    TestEnvironment::with_provider(
        provider,
        &format!("{config_patch}\nendpoints.books.operations.invoice.idempotency = {key}"),
    )
    .await
}

#[tokio::test]
async fn resend_keeps_key_and_body_across_restart_and_config_change() {
    let env = create_idempotent_environment(3600, NO_LOOKUP).await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write).status(500).commit(true).then(FaultAction::Hold),
        Fault::on(Write).then(FaultAction::Drop),
    ];
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    env.run_cli(&["pause"]).await.assert_success();
    env.provider.release_responses();
    env.wait_for_state("o-1", "retry_wait/key_still_valid").await;
    daemon.stop().await;

    env.patch_config(
        "endpoints.books.operations.invoice.write = { json.extra = 1, headers.x-new = 'yes' }",
    );
    let _daemon = env.create_cli().with_env("BOOKS_TOKEN", "rotated").start_daemon().await;
    env.run_cli(&["resume"]).await.assert_success();
    // The second lost response fails the resume stage, so a second resume is needed.
    env.wait_for_hold("stage_failed").await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;

    env.assert_one_invoice_each(1);
    let mut writes = env.get_writes();
    assert_eq!((writes.len(), writes[2].get_bearer_token()), (3, Some("rotated")));
    writes.iter_mut().for_each(|write| _ = write.headers.remove("authorization"));
    assert_eq!(writes[0].get_header("idempotency-key"), Some("o-1:books:invoice:v1"));
    assert!(
        writes
            .iter()
            .all(|write| (&write.headers, &write.body) == (&writes[0].headers, &writes[0].body))
    );
}

#[tokio::test]
async fn throttled_write_keeps_body_across_reload() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).status(429).then(FaultAction::Hold));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    env.patch_config("endpoints.books.operations.invoice.write.json.extra = 1");
    daemon.reload().await;
    env.provider.release_responses();
    env.wait_for_state("o-1", "verified").await;
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-2", "verified").await;
    assert_eq!(env.get_writes()[0].body, env.get_writes()[1].body);
    assert!(env.get_writes()[2].contains_text("extra"));
}

#[tokio::test]
async fn lookup_outage_beyond_key_window_causes_no_resend() {
    let env =
        create_idempotent_environment(2, "worker.lease = '1s'\nendpoints.books.timeout = '800ms'")
            .await;
    env.provider.lock_state().faults =
        vec![Fault::on(Write).then(FaultAction::Drop), Fault::on(Read).status(503).always()];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_request(|sandbox_state| {
        sandbox_state
            .request_log
            .first()
            .is_some_and(|first| first.request.received_at.elapsed().as_secs() >= 3)
    })
    .await;
    env.provider.lock_state().faults.clear();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn hold_longer_than_key_window_leads_to_review() {
    let env = create_idempotent_environment(
        9,
        &format!("{NO_LOOKUP}worker.lease = '2s'\nendpoints.books.timeout = '3s'"),
    )
    .await;
    env.provider.inject_fault(Fault::on(Write).status(504).commit(true).then(FaultAction::Hold));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    env.run_cli(&["pause"]).await.assert_success();
    env.provider.release_responses();
    env.wait_for_state("o-1", "retry_wait/key_still_valid").await;

    // After 4s the idempotency key is still valid, but would expire within the lease plus the
    // timeout.
    env.wait_until("select now() > min(at) + interval '4s' from sluis.transitions").await;
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(&env.explain_action("o-1").await, &["idempotency key may expire"]);
}

#[tokio::test]
async fn empty_lookup_allows_resend_only_after_settle() {
    let env = TestEnvironment::new(&format!(
        "{RESEND}endpoints.books.operations.invoice.lookup.settle = '700ms'"
    ))
    .await;
    env.provider.inject_fault(Fault::on(Write).status(502));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    let writes = env.get_writes();
    let reads = env.get_requests(Read);
    let last_lookup = reads.iter().rfind(|read| read.received_at < writes[1].received_at).unwrap();
    assert!(last_lookup.received_at - writes[0].received_at >= Duration::from_millis(700));
}

#[tokio::test]
async fn changed_lookup_cannot_prove_absence() {
    let env = TestEnvironment::new(RESEND).await;
    env.provider.inject_fault(Fault::on(Write).status(500).commit(true).then(FaultAction::Hold));
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_writes(1).await;
    env.patch_config(
        "[endpoints.books.operations.invoice]
        write.json.reference = 'shop-{{ business_key }}'
        lookup = { query.reference = 'shop-{{ business_key }}', match.'/reference' = 'shop-{{ business_key }}' }",
    );
    daemon.reload().await;
    env.provider.release_responses();
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn in_doubt_action_needs_review_after_rejection_or_max_attempts() {
    let env = create_idempotent_environment(
        3600,
        &format!("{NO_LOOKUP}endpoints.books.retry.max_attempts = 2"),
    )
    .await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write).containing("refused").then(FaultAction::Drop),
        Fault::on(Write).containing("refused").status(400),
        Fault::on(Write).status(500).always(),
    ];
    let _daemon = env.start_daemon().await;
    for key in ["refused", "exhausted"] {
        env.enqueue_invoice(key).await;
        env.wait_for_state(key, "needs_review/outcome_unknown").await;
    }
    assert_eq!(env.get_writes().len(), 4);
    assert_contains_all(&env.run_cli(&["retry", "--failed"]).await.assert_success(), &["0 of 0"]);
}

#[tokio::test]
async fn user_resolves_unknown_outcome_as_absent_existing_or_cancelled() {
    let env = TestEnvironment::new(NO_LOOKUP).await;
    let build_drop_fault =
        |key, commit| Fault::on(Write).containing(key).then(FaultAction::Drop).commit(commit);
    env.provider.lock_state().faults = vec![
        build_drop_fault("o-1", false),
        build_drop_fault("o-2", true),
        build_drop_fault("o-3", false),
    ];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 3, "live").await;
    env.wait_until_idle().await;
    let resolve_action = async |key, options: &[&str]| {
        env.create_cli()
            .with_env("USER", "anna")
            .run(&[&["resolve", key, "--why", "looked in the books"], options].concat())
            .await
            .assert_success()
    };
    assert_contains_all(
        &env.run_cli(&["retry", "o-1"]).await.assert_exit_code(1),
        &["the write may exist at the provider"],
    );

    let correct_id = env.get_objects("invoices")[0]["id"].to_string();
    let wrong_id = env.insert_invoice("another", "99");
    resolve_action("o-2", &["--exists", &wrong_id]).await;
    env.wait_for_state("o-2", "needs_review/target_mismatch").await;
    while env.run_cli(&["resolve", "o-2", "--exists", &correct_id, "--why", "mistyped"]).await.code
        != 0
    {}
    resolve_action("o-1", &["--absent"]).await;
    assert_contains_all(
        &env.run_cli(&["resolve", "o-3", "--cancel", "--why", "unchecked"])
            .await
            .assert_exit_code(1),
        &["the write may exist at the provider", "`reversed`"],
    );
    resolve_action("o-3:books:invoice:v1", &["--cancel", "--reversed"]).await;
    for (key, state) in [("o-1", "verified"), ("o-2", "verified"), ("o-3", "cancelled")] {
        env.wait_for_state(key, state).await;
    }
    assert_eq!(
        env.count_invoices_by_reference().into_keys().collect::<Vec<_>>(),
        ["another", "o-1", "o-2"]
    );
    env.assert_one_invoice_each(3);
    assert_contains_all(&env.explain_action("o-1").await, &["looked in the books", "by anna"]);
}

#[tokio::test]
async fn wrong_target_id_from_user_leaves_action_in_doubt() {
    let env = TestEnvironment::new(
        "endpoints.books.retry.initial_delay = '1h'\nendpoints.books.retry.max_delay = '1ms'",
    )
    .await;
    env.provider.inject_fault(Fault::on(Write).containing("lost").status(503));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("booked").await;
    env.enqueue_invoice("lost").await;
    env.wait_until_idle().await;
    let resolve_as_existing =
        async |id: &str| env.run_cli(&["resolve", "lost", "--exists", id, "--why", "a slip"]).await;
    assert_contains_all(
        &resolve_as_existing(&env.get_ledger_column("booked", "target_id").await)
            .await
            .assert_exit_code(1),
        &["that id is another action's object"],
    );
    for id in ["nonsense".into(), env.insert_invoice("by-hand", "10.10")] {
        resolve_as_existing(&id).await.assert_success();
        env.wait_for_state("lost", "needs_review/outcome_unknown").await;
        assert_eq!(env.get_ledger_column("lost", "concat(in_doubt, target_id)").await, "t");
    }
}

#[tokio::test]
async fn write_that_lookup_cannot_match_needs_review_immediately() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.write.json.reference = 'ref {{ business_key }}'",
    )
    .await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/target_mismatch").await;
    assert_contains_all(&env.explain_action("o-1").await, &["the lookup would not find it"]);
}

#[tokio::test]
async fn manual_retry_runs_lookup_before_write() {
    let env = TestEnvironment::new("endpoints.books = { retry.max_attempts = 1, rules = [{ status = 503, class = 'transient' }] }").await;
    env.provider.inject_fault(Fault::on(Write).status(503));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "failed").await;
    env.insert_invoice("o-1", "10.10");
    env.run_cli(&["retry", "o-1"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
    env.assert_one_invoice_each(1);
}
