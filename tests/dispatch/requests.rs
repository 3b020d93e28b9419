//! The exact requests that are sent, and the redaction of secrets.

use sluis_sandbox::{Fault, FaultAction, GenericProvider, RequestKind::*};

use crate::support::*;

const ORDER_PAYLOAD: &str = r#"{"id": 4960820000000000001, "total": 10.10, "note": "a&b \"c\"",
    "lines": [{"sku": "A", "qty": 2, "price": "4.81"}, {"sku": "B", "qty": 0, "price": "1"}]}"#;

#[tokio::test]
async fn json_form_and_graphql_requests_match_dry_run() {
    let config = r#"
        [endpoints.books]
        base_url = "PROVIDER/v1/"
        budgets = "unlimited"
        headers = { X-Shop = "one" }
        auth = { bearer.env = "BOOKS_TOKEN", query.key.env = "BOOKS_TOKEN" }
        [endpoints.books.operations.json]
        trust_response = true
        write.path = "/orders/{{ business_key }}"
        write.query = { note = "{{ payload.note }}", gone = "{{ payload.gone | optional }}" }
        write.json = { id = "{{ payload.id }}", total = "{{ payload.total }}", rate = 0.210, lines = [
            { for = "line in payload.lines", if = "line.qty > 0", each = { sum = "{{ line.qty * line.price }}" } },
            { if = "payload.total > 10", then = "free shipping" }] }
        [endpoints.books.operations.form]
        trust_response = true
        write = { path = "/refunds", form = { amount = "{{ payload.total | shift(2) }}", metadata.note = "{{ payload.note }}" } }
        [endpoints.books.operations.graphql]
        trust_response = true
        write = { path = "/graphql", graphql = { query = "mutation($id: ID!) { close(id: $id) }", variables.id = "gid/{{ payload.id }}" } }
    "#;
    let env = TestEnvironment::new("endpoints.books = '-'").await;
    let base_config = std::fs::read_to_string(env.get_config_path()).unwrap();
    std::fs::write(
        env.get_config_path(),
        base_config + &config.replace("PROVIDER", &env.provider.get_url()),
    )
    .unwrap();
    let _daemon = env.start_daemon().await;
    for (operation, target, body) in [
        (
            "books:json",
            "/v1/orders/a%2F1?note=a%26b%20%22c%22&key=",
            r#"{"id":4960820000000000001,"lines":[{"sum":9.62},"free shipping"],"rate":0.210,"total":10.10}"#,
        ),
        ("books:form", "/v1/refunds?key=", "amount=1010&metadata%5Bnote%5D=a%26b%20%22c%22"),
        (
            "books:graphql",
            "/v1/graphql?key=",
            r#"{"query":"mutation($id: ID!) { close(id: $id) }","variables":{"id":"gid/4960820000000000001"}}"#,
        ),
    ] {
        env.enqueue_action(operation, "a/1", ORDER_PAYLOAD).await;
        env.wait_for_state("a/1", "verified").await;
        let write = env.get_writes().pop().unwrap();
        assert_eq!(format!("{}?{}", write.path, write.query), format!("{target}{TOKEN}"));
        assert_eq!((&write.body[..], write.get_header("x-shop")), (body.as_bytes(), Some("one")));
        let dry_run_output = env
            .run_cli(&["dry-run", operation, "--key", "a/1", "--payload", ORDER_PAYLOAD])
            .await
            .assert_success();
        assert_contains_all(
            &dry_run_output,
            &[&format!("{target}********\n"), "authorization: ********", &format!("\n{body}\n")],
        );
    }

    env.provider.inject_fault(
        Fault::on(Write).status(200).body(r#"{"errors": [{"message": "internal"}]}"#),
    );
    env.enqueue_action("books:graphql", "a/2", ORDER_PAYLOAD).await;
    env.wait_for_state("a/2", "needs_review/outcome_unknown").await;
}

#[tokio::test]
async fn undefined_template_value_blocks_write_until_template_is_fixed() {
    let env = TestEnvironment::new(
        "endpoints.books.operations.invoice.expect.'/total' = '{{ payload.totl }}'",
    )
    .await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "needs_review/template_error").await;
    assert_eq!(env.provider.lock_state().request_log.len(), 0);
    assert_contains_all(&env.explain_action("o-1").await, &["`payload.totl` is undefined"]);

    env.patch_config("endpoints.books.operations.invoice.expect.'/total' = '{{ payload.total }}'");
    daemon.reload().await;
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    let env = TestEnvironment::new("").await;
    let _daemon = env
        .create_cli()
        .with_env("http_proxy", &env.secondary_provider.get_url())
        .with_env("ALL_PROXY", &env.secondary_provider.get_url())
        .start_daemon()
        .await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.secondary_provider.lock_state().request_log.len(), 0);
}

#[tokio::test]
async fn secrets_are_redacted_from_logs_database_metrics_and_output() {
    let secrets = [
        ("BOOKS_TOKEN", TOKEN),
        ("QUERY", "qu3ry/s+cret"),
        ("HEADER", "h3ader-secret"),
        ("", "d4tabase-pw"),
    ];
    let env = TestEnvironment::new("log.level = 'debug'\nendpoints.books.auth = { query.key.env = 'QUERY', header.x-key.env = 'HEADER' }").await;
    env.patch_config(&format!(
        "database.url = '{}'",
        env.database_url.replace("shop@", "shop:d4tabase-pw@")
    ));
    let closed_port_url = start_sandbox(GenericProvider::default()).await.get_url();
    env.patch_config(&format!(
        "endpoints.other = {{ base_url = '{closed_port_url}', auth.query.key.env = 'QUERY' }}"
    ));
    let body_with_secrets =
        format!(r#"{{"error": "{TOKEN} qu3ry%2Fs%2Bcret qu3ry\/s+cret h3ader-secret"}}"#);
    let next_link = "</invoices?page=2&key=qu3ry%2Fs%2Bcret>; rel=next";
    env.provider.lock_state().faults = vec![
        Fault::on(Write)
            .containing("o-1")
            .status(400)
            .header("x-request-id", TOKEN)
            .body(body_with_secrets.clone()),
        Fault::on(Write).containing("o-2").then(FaultAction::Drop),
        Fault::on(Read).status(200).header("link", next_link).body(r#"{"data": []}"#),
        Fault::on(Read).status(401).body(body_with_secrets),
    ];
    let program = secrets[..3]
        .iter()
        .fold(env.create_cli(), |program, (name, value)| program.with_env(name, value));
    let daemon = program.start_daemon().await;
    env.enqueue_action(PING, "o-3", "{}").await;
    env.enqueue_invoices("o", 2, "live").await;
    env.wait_until("select count(*) = 1 from sluis.holds").await;
    env.wait_until("select count(distinct action_id) = 2 from sluis.history where reason in ('invalid', 'unreachable')").await;

    let mut all_output = daemon.get_log()
        + &reqwest::get(daemon.get_url("/metrics")).await.unwrap().text().await.unwrap();
    for arguments in [
        &["check"][..],
        &["status"],
        &["status", "--json"],
        &["explain", "o-1"],
        &["explain", "o-2", "--json"],
    ] {
        all_output += &program.run(arguments).await.assert_success();
    }
    all_output += &env.dump_tables().await;
    all_output += &program
        .with_env("SLUIS__DATABASE__URL", "postgres://shop:d4tabase-pw@:x")
        .run(&["status"])
        .await
        .assert_exit_code(2);
    assert_contains_all(&all_output, &["******** ******** ******** ********"]);
    for (_, secret) in secrets {
        assert!(!all_output.contains(&secret[..5]), "{secret} leaked:\n{all_output}");
    }
}
