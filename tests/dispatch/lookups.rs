//! Verification: lookups and read-backs.

use serde_json::json;
use sluis_sandbox::{Fault, FaultAction, GenericProvider, RequestKind::*};

use crate::support::*;

fn drop_response() -> Fault {
    Fault::on(Write).then(FaultAction::Drop)
}

fn drop_request() -> Fault {
    drop_response().commit(false)
}

fn respond_with_page(body: serde_json::Value) -> Fault {
    Fault::on(Read).status(200).body(body.to_string())
}

#[tokio::test]
async fn eventually_consistent_lookup_verifies_without_resend() {
    let env = TestEnvironment::new(&format!(
        "{RESEND}endpoints.books.operations.invoice.lookup.settle = '1m'"
    ))
    .await;
    let respond_with_empty_page =
        || respond_with_page(json!({"data": []})).containing("reference=");
    env.provider.lock_state().faults = vec![
        drop_response(),
        respond_with_empty_page().times(2),
        Fault::on(Read),
        respond_with_empty_page().always(),
    ];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    env.ping_daemon().await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (1, 4));
}

#[tokio::test]
async fn lookup_with_ignored_filter_reads_all_pages_and_matches_no_other_object() {
    let env = TestEnvironment::with_provider(
        GenericProvider { ignores_filters: true, ..GenericProvider::default() },
        "",
    )
    .await;
    (0..250).for_each(|n| _ = env.insert_invoice(&format!("other-{n}"), "10.10"));
    env.provider.lock_state().faults = vec![drop_request().containing("o-1"), drop_response()];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;
    env.wait_for_state("o-2", "verified").await;
    assert_eq!(env.get_ledger_column("o-1", "target_id").await, "");
    assert_eq!(
        env.get_ledger_column("o-2", "target_id").await,
        env.get_objects("invoices")[250]["id"].to_string()
    );
}

#[tokio::test]
async fn lookup_follows_each_paging_style() {
    for (paging, first_page, expected_query) in [
        (
            "{ url = '/next' }",
            json!({"data": [], "next": "/invoices?reference=o-1&page=1"}),
            "reference=o-1&page=1",
        ),
        (
            "{ cursor = '/data/-1/id', more = '/more', param = 'reference' }",
            json!({"data": [{"id": "o-1"}], "more": true}),
            "reference=o-1&reference=o-1",
        ),
        ("{ page = 'page' }", json!({"data": [{"id": 7}]}), "reference=o-1&page=2"),
    ] {
        let env = TestEnvironment::new(&format!(
            "endpoints.books.operations.invoice.lookup.paging = {paging}"
        ))
        .await;
        let id = env.insert_invoice("o-1", "10.10");
        let matching_page =
            respond_with_page(json!({"data": [{"id": id, "reference": "o-1"}], "more": false}));
        env.provider.lock_state().faults =
            vec![drop_request(), respond_with_page(first_page), matching_page];
        let _daemon = env.start_daemon().await;
        env.enqueue_invoice("o-1").await;
        env.wait_for_state("o-1", "verified").await;
        assert_eq!(env.get_requests(Read)[1].query, expected_query);
    }
}

#[tokio::test]
async fn failed_lookup_is_not_treated_as_absent() {
    let format_cross_origin_link = |env: &TestEnvironment| {
        format!("<{}/invoices?page=2>; rel=next", env.secondary_provider.get_url())
    };
    let env = TestEnvironment::new(&format!(
        "{RESEND}endpoints.books.operations.invoice.prove_within = '1s'"
    ))
    .await;
    env.provider.lock_state().faults = vec![
        drop_request(),
        respond_with_page(json!({"error": "no list here"})),
        Fault::on(Read).status(200).body("<html>maintenance</html>"),
        respond_with_page(json!({"data": []})).header("link", format_cross_origin_link(&env)),
        respond_with_page(json!({"data": [{"id": 1}]}))
            .header("link", "</invoices?page=2>; rel=next")
            .times(2),
        Fault::on(Read).status(404).always(),
    ];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;
    env.wait_for_request(|sandbox_state| sandbox_state.request_log.len() > 7).await;
    assert_eq!(
        (env.get_writes().len(), env.secondary_provider.lock_state().request_log.len()),
        (1, 0)
    );
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["no list at", "not JSON", "not under the endpoint", "same page again"],
    );
}

#[tokio::test]
async fn lookup_404_means_absent_with_absent_status() {
    let lookup =
        "endpoints.books.operations.invoice.lookup = { path = '/by-reference/{{ business_key }}',
        query = '-', items = '-', absent_status = 404, if_absent = 'resend' }";
    let env = TestEnvironment::new(lookup).await;
    env.provider.inject_fault(drop_request());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 2);
    env.assert_one_invoice_each(1);
}

#[tokio::test]
async fn all_lookups_run_and_same_object_counts_once() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.lookup = [
            { path = '/drafts', query.q = 1, items = '/data', match.'/reference' = '{{ business_key }}' },
            { path = '/invoices', items = '/data', match.'/reference' = '{{ business_key }}' },
            { path = '/invoices', items = '/data', match.'/reference' = '{{ business_key }}' }]",
    )
    .await;
    env.provider.inject_fault(drop_response());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_requests(Read).len(), 4);
}

#[tokio::test]
async fn duplicates_mismatches_and_inexact_matches_need_review() {
    let env = TestEnvironment::with_provider(
        GenericProvider { ignores_filters: true, ..GenericProvider::default() },
        RESEND,
    )
    .await;
    for (reference, total) in
        [("twice", "10.10"), ("twice", "10.10"), ("differs", "10.11"), ("2026.10", "10.10")]
    {
        env.insert_invoice(reference, total);
    }
    env.provider.inject_fault(drop_request().always());
    let _daemon = env.start_daemon().await;
    for (key, reason) in [
        ("twice", "duplicate_target"),
        ("differs", "target_mismatch"),
        ("2026.1", "target_mismatch"),
    ] {
        env.enqueue_invoice(key).await;
        env.wait_for_state(key, &format!("needs_review/{reason}")).await;
    }
    assert_eq!(env.get_writes().len(), 3);
    assert_contains_all(
        &env.explain_action("differs").await,
        &[r#"/total is "10.11", expected "10.10""#],
    );
}

#[tokio::test]
async fn object_that_appears_later_resolves_review_automatically() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(drop_request());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review").await;
    env.insert_invoice("o-1", "10.1");
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn missing_or_pending_read_back_is_retried_without_resend() {
    let extra_fields = json!({"status": "pending"}).as_object().cloned().unwrap();
    let config_patch = format!(
        "{RESEND}endpoints.books.operations.invoice.pending.'/status' = ['pending', 'held']"
    );
    let env = TestEnvironment::with_provider(
        GenericProvider { extra_fields, ..GenericProvider::default() },
        &config_patch,
    )
    .await;
    env.provider.inject_fault(Fault::on(Read).status(404).times(2));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "write_unconfirmed/pending").await;
    assert_eq!(env.get_status().await["in_doubt"], 0);

    let id = env.get_ledger_column("o-1", "target_id").await;
    env.provider.lock_state().objects.get_mut("invoices", &id).unwrap()["status"] = "done".into();
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn unverified_write_needs_review_after_prove_within() {
    let env =
        TestEnvironment::new("endpoints.books.operations.invoice.prove_within = '200ms'").await;
    env.provider.inject_fault(Fault::on(Read).status(404).always());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/unconfirmed").await;
    assert_contains_all(&env.run_cli(&["retry", "o-1"]).await.assert_exit_code(1), &["o-1"]);
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn backfill_runs_lookup_before_write() {
    let env = TestEnvironment::new("").await;
    env.insert_invoice("old-1", "1.50");
    let _daemon = env.start_daemon().await;
    env.enqueue_invoices("old", 2, "backfill").await;
    env.wait_for_state("old-1", "verified/already_there").await;
    env.wait_for_state("old-2", "verified/read_back").await;
    env.assert_one_invoice_each(2);
}

#[tokio::test]
async fn lookup_404_on_later_page_is_not_treated_as_absent() {
    let env = TestEnvironment::new(&format!(
        "{RESEND}endpoints.books.operations.invoice.lookup.absent_status = 404"
    ))
    .await;
    let first_page =
        respond_with_page(json!({"data": []})).header("link", "</invoices?cursor=x>; rel=next");
    env.provider.lock_state().faults = vec![
        drop_response(),
        Fault::on(Read).containing("cursor=x").status(404).always(),
        first_page.always(),
    ];
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn lookup_prefers_exact_match_and_inexact_match_needs_review_until_retried() {
    let config_patch = "endpoints.books.retry.initial_delay = '1h'\nendpoints.books.operations.invoice.look_first = true";
    let env = TestEnvironment::with_provider(
        GenericProvider { ignores_filters: true, ..GenericProvider::default() },
        config_patch,
    )
    .await;
    ["2026.10", "2026.20", "2026.2"]
        .iter()
        .for_each(|reference| _ = env.insert_invoice(reference, "10.10"));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("2026.2").await;
    env.wait_for_state("2026.2", "verified/already_there").await;
    env.enqueue_invoice("2026.1").await;
    env.wait_for_state("2026.1", "needs_review").await;
    env.run_cli(&["retry", "2026.1"]).await.assert_success();
    env.wait_for_state("2026.1", "verified/read_back").await;
}

#[tokio::test]
async fn exhausted_quota_on_read_is_not_retried_immediately() {
    let env = TestEnvironment::new(
        "endpoints.books.rules = [{ status = 429, class = 'quota_exhausted' }]",
    )
    .await;
    env.provider.inject_fault(Fault::on(Read).status(429).header("retry-after", 3600).always());
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_hold("quota_exhausted").await;
    env.ping_daemon().await;
    assert_eq!(env.get_requests(Read).len(), 1);
}

#[tokio::test]
async fn rounding_difference_needs_review_unless_within_tolerance() {
    let extra_fields = json!({"total": "8.79"}).as_object().cloned().unwrap();
    let env = TestEnvironment::with_provider(
        GenericProvider { extra_fields, ..GenericProvider::default() },
        RESEND,
    )
    .await;
    let daemon = env.start_daemon().await;
    for (key, total) in [("cent", "8.78"), ("more", "8.77")] {
        env.enqueue_action(INVOICE, key, &format!(r#"{{"total": {total}}}"#)).await;
        env.wait_for_state(key, "needs_review/target_mismatch").await;
    }
    env.patch_config("endpoints.books.operations.invoice.expect.'/total' = { near = '{{ payload.total }}', within = '0.01' }");
    daemon.reload().await;
    env.wait_for_state("cent", "verified").await;
    env.wait_until("select count(*) > 0 from sluis.history where detail ->> 'note' like '%8.77, give or take 0.01'").await;
    assert_contains_all(
        &env.explain_action("cent").await,
        &["/total differs by 0.01 from 8.78, within its tolerance"],
    );
    assert_eq!(env.get_writes().len(), 2);
}

#[tokio::test]
async fn lookup_skips_object_claimed_by_another_action() {
    let config_patch = "[endpoints.books.operations.invoice]
        write.json.reference = '{{ payload.po }}'
        lookup = { query.reference = '{{ payload.po }}', match.'/reference' = '{{ payload.po }}' }";
    let env = TestEnvironment::new(config_patch).await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write),
        drop_request(),
        drop_response(),
        // The read-back of the `january` action always fails, so it stays unverified.
        Fault::on(Read).containing("0001").status(404).always(),
    ];
    let _daemon = env.start_daemon().await;
    for (key, expected_state) in
        [("january", "write_unconfirmed/unconfirmed"), ("february", "needs_review/outcome_unknown")]
    {
        env.enqueue_action(INVOICE, key, r#"{"po": "PO-9", "total": 5}"#).await;
        env.wait_for_state(key, expected_state).await;
    }
    while env.run_cli(&["resolve", "february", "--absent", "--why", "looked"]).await.code != 0 {}
    env.wait_for_state("february", "verified").await;
    assert_eq!(
        env.get_ledger_column("february", "target_id").await,
        env.get_objects("invoices")[1]["id"].to_string()
    );
}

#[tokio::test]
async fn omitted_optional_value_does_not_widen_match() {
    let env = TestEnvironment::new(
        "[endpoints.books.operations.invoice]
        look_first = true
        lookup.query = '-'
        lookup.match = { '/total' = '10.10', '/reference' = ['{{ payload.new | optional }}', '{{ payload.old | optional }}', 'none'] }",
    )
    .await;
    env.insert_invoice("a stranger's", "10.10");
    let _daemon = env.start_daemon().await;
    env.enqueue_action(INVOICE, "o-1", r#"{"total": "10.10", "new": "o-1"}"#).await;
    env.enqueue_invoice("o-2").await;
    env.wait_for_state("o-1", "verified/read_back").await;
    env.wait_for_state("o-2", "needs_review/template_error").await;
    env.assert_one_invoice_each(2);
}
