//! `sluis check`.

use std::fs;

use crate::support::*;

async fn run_check(toml: &str, variables: &[(&str, &str)]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("sluis.toml"), toml).unwrap();
    let program =
        variables.iter().fold(Program::in_directory(directory.path()), |program, (name, value)| {
            program.with_env(name, value)
        });
    program.run(&["check"]).await
}

const MINIMAL_CONFIG: &str = r#"database.managed = "data"
[endpoints.my-erp]
base_url = "http://127.0.0.1:9"
budgets = "unlimited"
[endpoints.my-erp.operations.push]
write = { path = "/objects", json = "{{ payload }}" }
trust_response = true
"#;

#[tokio::test]
async fn all_errors_are_reported_with_line_number_and_suggestion() {
    let toml = r#"[database]
[budgets.books]
limit = 2.5
per = 60
[endpoints.books]
base_ulr = "http://127.0.0.1:9"
auth = { bearer = "sk_live_oops" }
budgets = ["boks"]
retry_after = "epoch_second"
[endpoints.books.operations.invoice]
write = { path = "/x", json = { a = "{{ paylod.a }}", b = "{{ payload.b | uper }}" } }
target_id = "data.id"
lookup = { path = "/x", method = "DELETE", match = { "/kind" = "invoice" } }
"#;
    let errors = run_check(toml, &[]).await.assert_exit_code(2);
    assert_contains_all(
        &errors,
        &[
            "has 13 problem(s)",
            "sluis.toml:1: database: no database is configured",
            "sluis.toml:3: budgets.books.limit: expected a whole number",
            "sluis.toml:4: budgets.books.per: expected a duration with its unit",
            "sluis.toml:6: endpoints.books: unknown key `base_ulr`; did you mean `base_url`?",
            "sluis.toml:7: endpoints.books.auth.bearer: a secret is { env",
            "sluis.toml:8: endpoints.books.budgets[0]: unknown budget `boks`; did you mean `books`?",
            "did you mean `epoch_seconds`?",
            "sluis.toml:10: endpoints.books.operations.invoice: a 2xx is not proof",
            "unknown variable `paylod`; did you mean `payload`?",
            "did you mean `upper`?",
            "write \"/data/id\"",
            "unknown read method `DELETE`",
            "`match` must tie an item to its action",
        ],
    );
    assert!(!errors.contains("sk_live"));
}

#[tokio::test]
async fn unsafe_operations_are_rejected() {
    for (line, expected_error) in [
        ("idempotency = { window = '1h' }", "the key is never sent"),
        ("read_back = { path = '/x/{{ target_id }}' }", "set its JSON Pointer in the response"),
        ("read_back = { path = '/x', headers.Authorization = 'Bearer x' }", "put credentials in"),
        (
            "read_back = { path = '/x', graphql.query = '{ a(id: {{ business_key }}) }' }",
            "through `variables`",
        ),
        (
            "read_back = { path = '/x', json = { for = 'l in payload.l', eahc = 1 } }",
            "did you mean `each`?",
        ),
        ("expect.'/ref' = '{ business_key }'", "two braces on each side"),
        ("read_back = { path = '/x/{id}' }", "a value in a path is written"),
        (
            "lookup = { path = '/x', match.'/ref' = '{{ business_key }}', if_absent = 'resend' }",
            "which the write does not send",
        ),
        ("rules = [{ class = 'success' }]", "would match every response"),
        ("owner = 'a'\nowner = 'b'", "sluis.toml:9: this is not valid TOML: duplicate key"),
    ] {
        assert_contains_all(
            &run_check(&format!("{MINIMAL_CONFIG}{line}"), &[]).await.assert_exit_code(2),
            &[expected_error],
        );
    }
}

#[tokio::test]
async fn environment_variables_override_file_and_are_validated() {
    let attempts_variable = "SLUIS__ENDPOINTS__MY_ERP__RETRY__MAX_ATTEMPTS";
    let report = run_check(
        MINIMAL_CONFIG,
        &[(attempts_variable, "5"), ("SLUIS__POOLS__BACKFILL__RETRY__MAX_AGE", "3s")],
    )
    .await
    .assert_success();
    assert_contains_all(
        &report,
        &["5 attempts wait at most 15s in all", "backfill retry horizon  3s (max_age)"],
    );
    let errors =
        run_check(MINIMAL_CONFIG, &[(attempts_variable, "2.5"), ("SLUIS__WORKER__LEESE", "1s")])
            .await
            .assert_exit_code(2);
    assert_contains_all(
        &errors,
        &[
            attempts_variable,
            "SLUIS__WORKER__LEESE: worker: unknown key `leese`; did you mean `lease`?",
        ],
    );
}

#[tokio::test]
async fn bom_and_crlf_are_accepted_and_missing_secret_is_reported() {
    let windows_config = format!("\u{feff}{}", MINIMAL_CONFIG.replace('\n', "\r\n"));
    assert_eq!(
        run_check(&windows_config, &[]).await.assert_success(),
        run_check(MINIMAL_CONFIG, &[]).await.assert_success()
    );
    let config_with_secret =
        MINIMAL_CONFIG.replace("budgets =", "auth.bearer.env = 'ERP_TOKEN'\nbudgets =");
    assert_contains_all(
        &run_check(&config_with_secret, &[]).await.assert_exit_code(2),
        &["sluis.toml:4", "ERP_TOKEN is not set"],
    );
}

#[tokio::test]
async fn every_configuration_in_repository_is_valid() {
    let mut file_count = 0;
    let list_directory = |name| {
        fs::read_dir(format!("{}/../../{name}", env!("CARGO_MANIFEST_DIR"))).unwrap().flatten()
    };
    for entry in list_directory("config").chain(list_directory("config/examples")) {
        if entry.path().extension().is_some_and(|extension| extension == "toml") {
            run_check(&fs::read_to_string(entry.path()).unwrap(), &SECRETS).await.assert_success();
            file_count += 1;
        }
    }
    assert!(file_count >= 6);
}

#[tokio::test]
async fn hundred_shops_need_one_line_each() {
    let format_shop_config = |n| {
        format!(
            "shop-{n} = {{ profile = 'shopify', account = 'shop-{n}', auth.bearer.env = 'TOKEN' }}\n"
        )
    };
    let shops: String = (0..100).map(format_shop_config).collect();
    let report =
        run_check(&format!("database.managed = 'data'\n[endpoints]\n{shops}"), &[("TOKEN", "x")])
            .await
            .assert_success();
    assert_contains_all(
        &report,
        &[
            "shop-99 at https://shop-99.myshopify.com/admin/api/2026-10",
            "shop-99-points",
            "shop-99:refund",
        ],
    );
}

#[tokio::test]
async fn printed_profile_loads_as_file_and_accepts_overrides() {
    let directory = tempfile::tempdir().unwrap();
    let program = Program::in_directory(directory.path()).with_env("TOKEN", "x");
    fs::write(
        directory.path().join("mine.toml"),
        program.run(&["profile", "moneybird"]).await.assert_success(),
    )
    .unwrap();
    let config = "database.managed = 'data'
        budgets.moneybird.limit = 100
        [endpoints.a]
        profile = 'mine.toml'
        account = 1
        auth.bearer.env = 'TOKEN'
        operations = { send = false, invoice.lookup.if_absent = 'resend' }";
    fs::write(directory.path().join("sluis.toml"), config).unwrap();
    let report = program
        .with_env("SLUIS__ENDPOINTS__A__OPERATIONS__PARTIAL_CREDIT__OWNER", "anna")
        .run(&["check"])
        .await
        .assert_success();
    assert_contains_all(&report, &["100 in any 5m", "sent again if absent", "goes to anna"]);
    assert!(!report.contains("a:send"));
}

#[tokio::test]
async fn profile_errors_are_reported() {
    for (keys, expected_error) in [
        ("profile = 'monybird'", "did you mean `moneybird`?"),
        ("profile = 'moneybird'", "its profile needs `account`: the id of the administration"),
        ("profile = 'moneybird', acount = '1'", "did you mean `account`?"),
        ("profile = 'moneybird', account = '1'", "its profile needs `auth`"),
        (
            "profile = 'shopify', account = 'evil.example/x', auth.bearer.env = 'T'",
            "`account` may have only letters",
        ),
        (
            "profile = 'shopify', account = 'a', auth.bearer.env = 'T', operations.refund.write.cost = 1001",
            "allows 1000 per request",
        ),
        (
            "profile = 'exact-online', account = '1', auth.oauth.client_id = 'a'",
            "`redirect_url` is missing",
        ),
    ] {
        assert_contains_all(
            &run_check(
                &format!("database.managed = 'data'\nendpoints.a = {{ {keys} }}"),
                &[("T", "x")],
            )
            .await
            .assert_exit_code(2),
            &[expected_error],
        );
    }
}

#[tokio::test]
async fn template_with_unavailable_variable_is_rejected() {
    for (addition, expected_error) in [
        (
            "let.id = '{{ reads.paid.id }}'\nchecks.paid = { read = 'my-erp:payment', expect.'/paid' = true }\n[endpoints.my-erp.reads.payment]\npath = '/payment'",
            "`let` cannot use the result of a check",
        ),
        (
            "[endpoints.my-erp.headers]\nx-id = '{{ idempotency_key }}'\n[endpoints.my-erp.sources.all]\nkey = '{{ item.id }}'\ntime = '{{ item.at }}'\nlisting.path = '/all'",
            "header x-id uses `idempotency_key`, which this request does not have",
        ),
        (
            "[endpoints.my-erp.reads.one]\npath = '/{{ business_key }}'\n[endpoints.my-erp.sources.all]\nkey = '{{ item.id }}'\nreread.read = 'one'",
            "its read uses `business_key`",
        ),
    ] {
        assert_contains_all(
            &run_check(&format!("{MINIMAL_CONFIG}{addition}"), &[]).await.assert_exit_code(2),
            &[expected_error, "has 1 problem"],
        );
    }
}
