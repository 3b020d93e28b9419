//! Cut-over from another connector, and renaming of operations.

use serde_json::json;
use sluis_sandbox::Order;

use crate::support::*;

#[tokio::test]
async fn existing_invoices_and_orders_before_start_are_not_invoiced() {
    let example = include_str!("../../config/examples/cut-over.toml");
    let shop = ShopFixture::new(&example[example.find("[flows").unwrap()..]).await;
    shop.patch_config(&format!("flows.invoices.start = '{}'", format_time_from_now(-5 * 86_400)));
    for (number, age_days) in [(1, 9), (2, 3), (3, 2)] {
        shop.insert_paid_order(&Order {
            created_at: format_time_from_now(-age_days * 86_400),
            ..Order::new(number)
        });
    }
    let created_at = format_time_from_now(-3 * 86_400);
    let existing_invoice = json!({"reference": Order::new(2).get_legacy_id().to_string(), "state": "paid", "total_price_incl_tax": "5.0", "invoice_date": created_at[..10], "created_at": created_at, "payments": [{"id": "77"}]});
    let existing_invoice =
        shop.provider.lock_state().objects.insert("sales_invoices", existing_invoice);
    let _daemon = shop.start_daemon().await;

    for source in ["books:invoices", "shop:orders"] {
        shop.run_cli(&["backfill", source, "--from", &format_time_from_now(-10 * 86_400)])
            .await
            .assert_success();
    }
    shop.wait_until_processed().await;
    assert_eq!(
        ["sales_invoices", "mails", "payments"]
            .map(|collection| shop.get_objects(collection).len()),
        [2, 1, 1]
    );
    assert_eq!(shop.get_step_state(2, "invoice").await, "verified/imported");
    assert_contains_all(
        &shop.explain_action(&get_order_key(2)).await,
        &[existing_invoice["id"].as_str().unwrap()],
    );
    assert_contains_all(&shop.explain_action(&get_order_key(1)).await, &["it is from before"]);
    shop.run_cli(&["status", "--check"]).await.assert_success();
}

#[tokio::test]
async fn file_imports_target_ids_and_different_id_is_conflict() {
    let env = TestEnvironment::new("").await;
    let import_rows = async |rows: &str| {
        env.create_cli()
            .with_stdin(format!("business_key,exists_as\n{rows}"))
            .run(&["enqueue", INVOICE, "--file", "-"])
            .await
    };
    env.enqueue_invoice("queued").await;
    assert_contains_all(
        &import_rows("old,17\nqueued,18\n").await.assert_success(),
        &["2 imported"],
    );
    assert_contains_all(
        &import_rows("old,17\nqueued,19\n").await.assert_exit_code(1),
        &["sluis explain queued"],
    );
    assert_eq!(env.enqueue_action(INVOICE, "old", r#"{"total": 1}"#).await, "known");
    let _daemon = env.start_daemon().await;
    env.ping_daemon().await;
    assert_eq!(
        (env.get_writes().len(), env.get_ledger_column("queued", "target_id").await),
        (0, "18".into())
    );
}

#[tokio::test]
async fn renamed_operation_keeps_its_actions() {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    daemon.stop().await;
    let original_config = std::fs::read_to_string(env.get_config_path()).unwrap();
    std::fs::write(
        env.get_config_path(),
        original_config.replace("operations.invoice", "operations.bill"),
    )
    .unwrap();
    assert_contains_all(
        &env.run_cli(&["migrate"]).await.assert_exit_code(1),
        &["set `formerly = \"books:invoice\"`"],
    );

    env.patch_config("endpoints.books.operations.bill.formerly = 'books:invoce'");
    assert_contains_all(
        &env.run_cli(&["migrate"]).await.assert_exit_code(1),
        &["did you mean `books:invoice`"],
    );
    env.patch_config("endpoints.books.operations.bill.formerly = 'books:invoice'");
    let _daemon = env.start_daemon().await;
    assert_eq!(env.enqueue_action("books:bill", "o-1", r#"{"total": "10.10"}"#).await, "known");

    std::fs::write(env.get_config_path(), original_config).unwrap();
    assert_contains_all(
        &env.run_cli(&["migrate"]).await.assert_exit_code(1),
        &["has been renamed to books:bill"],
    );
}
