//! `sluis enqueue`: JSON Lines and CSV.

use crate::support::*;

#[tokio::test]
async fn file_with_bom_and_crlf_is_accepted() {
    let env = TestEnvironment::new("").await;
    let file = "\u{feff}{\"business_key\": 4960820000000000001, \"payload\": {\"total\": 10.10}}\r\n\r\n\
        {\"business_key\": \"é\", \"payload\": {\"total\": 1}, \"event_id\": \"e1\", \"priority\": 2}\r\n\
        {\"business_key\": \"é\", \"payload\": {\"total\": 1}, \"event_id\": \"e2\"}";
    let arguments = ["enqueue", INVOICE, "--file", "-", "--pool", "backfill", "--priority", "-1"];
    assert_eq!(
        env.create_cli().with_stdin(file).run(&arguments).await.assert_success(),
        "2 created, 1 known\n"
    );
    let stored_actions_query = "select string_agg(concat_ws(' ', business_key, pool, priority, payload), ', ' order by id) from sluis.actions";
    assert_eq!(
        env.query_text(stored_actions_query).await,
        r#"4960820000000000001 backfill -1 {"total": 10.10}, é backfill 2 {"total": 1}"#
    );

    let output = env
        .create_cli()
        .with_stdin(r#"{"business_key": "é", "payload": {"total": 2}}"#)
        .run(&arguments)
        .await;
    assert_contains_all(&output.assert_exit_code(1), &["line 1: sluis explain 'é'"]);
}

#[tokio::test]
async fn invalid_line_is_reported_and_nothing_is_enqueued() {
    let env = TestEnvironment::new("").await;
    let valid_lines: String =
        (0..2500).map(|n| format!("{{\"business_key\": \"k{n}\", \"payload\": {{}}}}\n")).collect();
    for (invalid_line, expected_error) in [
        (&br#"{"business_key": "", "payload": {}}"#[..], "business_key is empty"),
        (br#"{"business_key": 4.96082E+17, "payload": {}}"#, "a string or a whole number"),
        (br#"{"business_key": "k", "paylod": {}}"#, "unknown field `paylod`"),
        (br#"{"business_key": "k", "payload": {"a": "\u0000"}}"#, "cannot store the character"),
        (br#"{"business_key": "k","#, "on a single line"),
        (b"{\"business_key\": \"caf\xe9\"}", "not UTF-8"),
    ] {
        let output = env
            .create_cli()
            .with_stdin([valid_lines.as_bytes(), invalid_line].concat())
            .run(&["enqueue", INVOICE, "--file", "-"])
            .await;
        assert_contains_all(
            &output.assert_exit_code(1),
            &["line 2501: ", expected_error, "Nothing was enqueued"],
        );
    }
    assert_eq!(env.count_actions("true").await, 0);
}

const STORED_ACTIONS_QUERY: &str =
    "select string_agg(business_key || ' ' || payload, ', ' order by id) from sluis.actions";

async fn enqueue_file(env: &TestEnvironment, file: &str, options: &[&str]) -> Output {
    env.create_cli()
        .with_stdin(file)
        .run(&[&["enqueue", INVOICE, "--file", "-"], options].concat())
        .await
}

#[tokio::test]
async fn dutch_and_english_csv_produce_identical_values() {
    let env =
        TestEnvironment::new("endpoints.books.operations.invoice.write.json = '{{ payload }}'")
            .await;
    let dutch = "\u{feff}sep=;\r\nOrders december;;;\r\n\r\nBusiness Key;Total;Date;Customer.Name;\r\n\
        4960820000000000001;1.355,90;31-12-2026;\"Thee; \"\"Co\"\"\";\r\n;;;;\r\n007;€ 10,10;;Zoë ;\r\n";
    let english = "business_key,total,date,customer.name\n\
        4960820000000000001,\"1,355.90\",12/31/2026,\"Thee; \"\"Co\"\"\"\n007,10.10,,Zoë";
    assert_eq!(enqueue_file(&env, dutch, &[]).await.assert_success(), "2 created\n");
    assert_eq!(enqueue_file(&env, english, &[]).await.assert_success(), "0 created, 2 known\n");
    assert_eq!(
        env.query_text(STORED_ACTIONS_QUERY).await,
        r#"4960820000000000001 {"date": "2026-12-31", "total": "1355.90", "customer": {"name": "Thee; \"Co\""}}, 007 {"total": "10.10", "customer": {"name": "Zoë"}}"#
    );
}

#[tokio::test]
async fn corrupt_or_ambiguous_cell_is_rejected_with_line_number() {
    let env = TestEnvironment::new("").await;
    for line_ending in ["\n", "\r\n"] {
        for (row, expected_error) in [
            ("4,96082E+17;1", "order is \"4,96082E+17\", a number whose digits"),
            ("b;1.355", "either 1.355 or 1355; pass --decimal"),
            ("b;1;2", "3 cells do not fit"),
            ("Totaal;9", "a row of totals"),
            ("b;1;", "3 cells do not fit"),
            ("order;total", "the header again"),
            ("b;\"open", "a quote is never closed"),
            (";5", "business_key is empty"),
        ] {
            let file = ["Title", "Order;Total", "a;\"two", "lines\"", row, "z;1"].join(line_ending);
            assert_contains_all(
                &enqueue_file(&env, &file, &["--key-column", "order"]).await.assert_exit_code(1),
                &["line 5: ", expected_error],
            );
        }
    }
    assert_contains_all(
        &enqueue_file(&env, "order,total\na,1", &[]).await.assert_exit_code(1),
        &["--key-column names another"],
    );
    assert_contains_all(
        &enqueue_file(&env, "business_key,a,a.b\na,1,2", &[]).await.assert_exit_code(1),
        &["a.b clashes"],
    );
    assert_eq!(env.count_actions("true").await, 0);

    enqueue_file(
        &env,
        "business_key;total;sku\na;1.355;1,5",
        &["--decimal", "comma", "--text", "sku"],
    )
    .await
    .assert_success();
    assert_eq!(env.query_text(STORED_ACTIONS_QUERY).await, r#"a {"sku": "1,5", "total": "1355"}"#);
}

#[tokio::test]
async fn invalid_lines_are_skipped_with_skip_bad() {
    let env = TestEnvironment::new("").await;
    let output =
        enqueue_file(&env, "business_key,total\na,1\n,2\nb,1.355\nc,3\n", &["--skip-bad"]).await;
    assert_eq!(output.stdout, "2 created\n");
    assert_contains_all(
        &output.assert_exit_code(1),
        &["line 3: business_key is empty. Skipped.", "line 4: ", "2 bad line(s)"],
    );
    assert_eq!(env.query_text(STORED_ACTIONS_QUERY).await, r#"a {"total": "1"}, c {"total": "3"}"#);
}

const FLOW_CONFIG: &str = "[flows.sales]
if = 'record.total > 0'
steps.invoice = { operation = 'books:invoice', payload = '{{ record }}' }
steps.ping = { operation = 'other:ping', payload = '{{ record }}', if = 'record.total > 5' }";

#[tokio::test]
async fn import_continues_after_many_records_filtered_by_flow() {
    let env = TestEnvironment::new(FLOW_CONFIG).await;
    let format_line = |n| {
        format!(
            "{{\"business_key\": {n}, \"payload\": {{\"total\": {}, \"note\": \"{n:>1000}\"}}}}\n",
            n / 5000
        )
    };
    let program = env.create_cli().with_stdin((0..=5000).map(format_line).collect::<String>());
    let output = program.run(&["enqueue", "sales", "--file", "-"]).await.assert_success();
    assert_eq!(output, "1 created, 5000 skipped by the flow\n");
}

#[tokio::test]
async fn skipped_record_enqueues_none_of_its_steps() {
    let env = TestEnvironment::new(FLOW_CONFIG).await;
    let program = env.create_cli().with_stdin("business_key,total\nsmall,1\nlarge,9\n");
    let output =
        program.run(&["enqueue", "sales", "--file", "-", "--pool", "backfill", "--skip-bad"]).await;
    assert_contains_all(
        &output.assert_exit_code(1),
        &["line 3: other:ping has no lookup", "1 bad line(s)"],
    );
    assert_eq!(
        env.query_text("select string_agg(business_key, ' ') from sluis.actions").await,
        "small"
    );
}

#[tokio::test]
async fn csv_row_can_withdraw_action() {
    let env = TestEnvironment::new("").await;
    env.enqueue_invoice("o-1").await;
    let program = env
        .create_cli()
        .with_stdin("business_key;total;Withdraw\no-1;10,10;WAAR\no-2;5,00;FALSE\n");
    program.run(&["enqueue", INVOICE, "--file", "-"]).await.assert_success();
    assert_eq!(
        [env.get_ledger_column("o-1", "state").await, env.get_ledger_column("o-2", "state").await],
        ["cancelled", "queued"]
    );
}
