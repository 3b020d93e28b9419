//! Releases, roles, corrections and bulk decisions.

use serde_json::{Value, json};
use sluis_sandbox::{Fault, FaultAction, Order, RequestKind::*};

use crate::support::*;

async fn list_totals_when_idle(env: &TestEnvironment) -> Vec<Value> {
    env.wait_until_idle().await;
    env.get_objects("invoices").iter().map(|invoice| invoice["total"].clone()).collect()
}

#[tokio::test]
async fn release_needs_finance_role_and_is_invalidated_by_payload_change() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let finance = env.create_user_cli("fay", "finance").await;
    let operations = env.create_user_cli("omar", "operations,technical").await;
    let offer_total = async |total: u32, version| {
        env.enqueue_action_version(
            INVOICE,
            "o-1",
            &format!(r#"{{"total": {total}}}"#),
            Some(version),
        )
        .await
    };
    let release_arguments = ["resolve", "o-1", "--release", "--why", "checked"];
    let _daemon = env.start_daemon().await;
    offer_total(10, "1").await;
    env.wait_for_state("o-1", "needs_review/release_required").await;
    assert_contains_all(
        &operations.run(&release_arguments).await.assert_exit_code(1),
        &["needs the role finance"],
    );
    let review_detail: Value = serde_json::from_str(
        &finance.run(&["review", "action-1", "--json"]).await.assert_success(),
    )
    .unwrap();

    env.run_cli(&["pause"]).await.assert_success();
    finance.run(&release_arguments).await.assert_success();
    assert_eq!(offer_total(9000, "2").await, "replaced");
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_for_state("o-1", "needs_review/release_required").await;
    let stale_arguments =
        [&release_arguments[..], &["--stamp", review_detail["stamp"].as_str().unwrap()]].concat();
    assert_contains_all(
        &finance.run(&stale_arguments).await.assert_exit_code(1),
        &["has changed since you looked"],
    );
    assert_eq!(env.get_writes().len(), 0);

    assert_contains_all(
        &finance.run(&["review"]).await.assert_success(),
        &["action-1", "release_required", "EUR 9000.00"],
    );
    assert_contains_all(
        &finance.run(&release_arguments).await.assert_exit_code(1),
        &["give the stamp"],
    );
    let review_output = finance.run(&["review", "action-1"]).await.assert_success();
    finance
        .run(
            &[
                &release_arguments[..],
                &["--stamp", &review_output.split_once("--stamp ").unwrap().1[..24]],
            ]
            .concat(),
        )
        .await
        .assert_success();
    assert_eq!(list_totals_when_idle(&env).await, [9000]);
    assert_eq!(env.query_text("select count(distinct payload_hash) from sluis.decisions where author = 'fay' and why = 'checked'").await, "2");
    for statement in ["update sluis.decisions set why = ''", "delete from sluis.decisions"] {
        assert_contains_all(
            &sqlx::query(statement).execute(&env.db).await.unwrap_err().to_string(),
            &["append-only"],
        );
    }
}

#[tokio::test]
async fn only_amount_above_threshold_needs_release_and_other_decisions_send_nothing() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    env.patch_config("endpoints.books.operations.invoice.release.above = 100");
    let _daemon = env.start_daemon().await;
    for (key, total) in
        [("small", "100.00"), ("reject", "100.01"), ("cancel", "-500"), ("by-hand", "101")]
    {
        env.enqueue_action(INVOICE, key, &format!(r#"{{"total": "{total}"}}"#)).await;
    }
    assert_eq!(list_totals_when_idle(&env).await, ["100.00"]);
    for (key, expected_state) in [
        ("reject", "rejected/declined"),
        ("cancel", "cancelled/decided"),
        ("by-hand", "cancelled/booked_by_hand"),
    ] {
        env.run_cli(&["resolve", key, &format!("--{key}"), "--why", "so"]).await.assert_success();
        env.wait_for_state(key, expected_state).await;
    }
    env.run_cli(&["pause"]).await.assert_success();
    env.enqueue_invoice("held").await;
    env.run_cli(&["resolve", "held", "--by-hand", "--why", "it could not wait"])
        .await
        .assert_success();
    env.run_cli(&["resume"]).await.assert_success();
    env.wait_until_holds_lifted().await;
    assert_contains_all(
        &env.run_cli(&["resolve", "held", "--correct", "--why", "so", "--yes"])
            .await
            .assert_exit_code(1),
        &["it may be booked"],
    );
    assert_eq!(list_totals_when_idle(&env).await, ["100.00"]);
    env.run_cli(&["status", "--check"]).await.assert_success();
    assert_eq!(
        (&env.get_status().await["verified"], &env.get_status().await["cancelled"]),
        (&json!(1), &json!(3))
    );
}

#[tokio::test]
async fn manually_created_invoice_is_found_after_release() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_until_idle().await;
    env.insert_invoice("o-1", "10.10");
    env.run_cli(&["resolve", "o-1", "--release", "--why", "fine"]).await.assert_success();
    env.wait_for_state("o-1", "verified/already_there").await;
    assert_eq!(env.get_writes().len(), 0);
}

#[tokio::test]
async fn correction_needs_second_user_unless_one_person_is_set() {
    let env = TestEnvironment::new("").await;
    let anna = env.create_user_cli("anna", "finance").await;
    let bram = env.create_user_cli("bram", "finance").await;
    env.provider.inject_fault(Fault::on(Write).status(422).times(2));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 2, "live").await;
    env.wait_until_idle().await;

    let correct_arguments =
        ["resolve", "o-1", "--correct", "--set", "/total=7.25", "--why", "a typo", "--yes"];
    let build_release_arguments = |key| ["resolve", key, "--release", "--why", "seen"];
    assert_contains_all(
        &anna.run(&correct_arguments[..7]).await.assert_success(),
        &[r#""total":"7.25""#, "Nothing has changed"],
    );
    assert_contains_all(
        &env.run_cli(&correct_arguments).await.assert_exit_code(1),
        &["set SLUIS_TOKEN"],
    );
    anna.run(&correct_arguments).await.assert_success();
    env.wait_until("select state = 'needs_review' from sluis.ledger where revision = 2").await;
    assert_contains_all(
        &anna.run(&build_release_arguments("o-1")).await.assert_exit_code(1),
        &["another user must release it"],
    );
    assert_contains_all(
        &env.run_cli(&build_release_arguments("o-1")).await.assert_exit_code(1),
        &["set SLUIS_TOKEN"],
    );
    bram.run(&build_release_arguments("o-1")).await.assert_success();
    assert_eq!(list_totals_when_idle(&env).await, ["7.25"]);
    assert_eq!(env.enqueue_action(INVOICE, "o-1", r#"{"total": "1.50"}"#).await, "known");

    env.patch_config("team.one_person = true");
    anna.run(&[
        "resolve",
        "--cause",
        "rejected",
        "--correct",
        "--why",
        "the template is mended",
        "--yes",
    ])
    .await
    .assert_success();
    env.wait_until_idle().await;
    anna.run(&build_release_arguments("o-2")).await.assert_success();
    assert_eq!(list_totals_when_idle(&env).await, ["7.25", "2.50"]);
    assert_contains_all(
        &env.explain_action("o-2:books:invoice:v2").await,
        &["as a one-person team"],
    );
    env.run_cli(&["status", "--check"]).await.assert_success();
}

#[tokio::test]
async fn verified_action_is_corrected_only_after_reversal_and_old_object_is_skipped() {
    let env = TestEnvironment::new("team.one_person = true").await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_until_idle().await;
    assert_eq!(env.enqueue_action(INVOICE, "o-1", r#"{"total": "12.00"}"#).await, "conflict");
    assert_contains_all(
        &env.run_cli(&["review", "conflict-1"]).await.assert_success(),
        &["10.10", "12.00", "DIFFERS"],
    );

    let correct_arguments =
        ["resolve", "conflict-1", "--correct", "--why", "credited", "--yes", "--reversed"];
    assert_contains_all(
        &env.run_cli(&correct_arguments[..6]).await.assert_exit_code(1),
        &["reverse it at the provider first"],
    );
    env.run_cli(&correct_arguments).await.assert_success();
    env.wait_until_idle().await;
    env.provider.inject_fault(Fault::on(Write).then(FaultAction::Drop));
    env.run_cli(&["resolve", "o-1", "--release", "--why", "seen"]).await.assert_success();
    assert_eq!(list_totals_when_idle(&env).await, ["10.10", "12.00"]);
    assert_eq!(
        env.query_text(
            "select count(distinct target_id) from sluis.ledger where state = 'verified'"
        )
        .await,
        "2"
    );
    env.run_cli(&["status", "--check"]).await.assert_success();
}

#[tokio::test]
async fn bulk_decision_applies_to_previewed_items_and_skips_in_doubt_actions() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let daemon = env.start_daemon().await;
    let token = env.create_token("fay", "finance").await;
    env.enqueue_invoices("o", 3, "live").await;
    env.wait_until_idle().await;
    let decide_in_bulk = async |selector: Value, decision: &str| {
        call_api(
            &daemon,
            &token,
            "/v1/review",
            Some(json!({"select": selector, "ruling": {"way": decision, "why": "all"}})),
        )
        .await
        .1
    };
    let preview = decide_in_bulk(json!({"cause": "release_required"}), "release").await;
    assert_eq!(
        (&preview["count"], &preview["amounts"]),
        (&json!(3), &json!([{"amount": "7.50", "currency": "EUR"}]))
    );
    env.enqueue_invoice("later").await;
    assert_eq!(list_totals_when_idle(&env).await.len(), 0);

    env.provider.inject_fault(Fault::on(Write).containing("o-2").status(503));
    assert_eq!(
        decide_in_bulk(json!({"cause": "release_required", "as_of": preview["as_of"]}), "release")
            .await["count"],
        3
    );
    assert_eq!(list_totals_when_idle(&env).await.len(), 2);
    for decision in ["retry", "absent", "cancel", "correct"] {
        let result = decide_in_bulk(
            json!({"cause": "outcome_unknown", "as_of": format_time_from_now(60)}),
            decision,
        )
        .await;
        assert_eq!((&result["count"], result["left"].as_object().unwrap().len()), (&json!(0), 1));
    }
    assert_eq!(env.count_actions("state = 'needs_review'").await, 2);
}

#[tokio::test]
async fn concurrent_decisions_record_only_one() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let daemon = env.start_daemon().await;
    let anna = env.create_token("anna", "finance").await;
    let bram = env.create_token("bram", "finance").await;
    env.enqueue_invoices("o", 10, "live").await;
    env.wait_until_idle().await;
    for id in 1..=10 {
        let path = format!("/v1/review/action-{id}");
        let etag = call_api(&daemon, &anna, &path, None).await.1["stamp"].clone();
        let submit_decision = |token, decision| {
            call_api(
                &daemon,
                token,
                &path,
                Some(json!({"way": decision, "why": "mine", "stamp": etag})),
            )
        };
        let (release_response, cancel_response) =
            tokio::join!(submit_decision(&anna, "release"), submit_decision(&bram, "cancel"));
        assert_eq!(
            (release_response.0.min(cancel_response.0), release_response.0.max(cancel_response.0)),
            (200, 409)
        );
    }
    let release_count =
        env.query_text("select count(*) from sluis.decisions where way = 'release'").await;
    assert_eq!(
        (
            list_totals_when_idle(&env).await.len().to_string(),
            env.query_text("select count(*) from sluis.decisions").await
        ),
        (release_count, "10".into())
    );
}

#[tokio::test]
async fn finance_overrides_check_and_dismisses_record() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let underpaid_order = Order::new(1);
    shop.insert_paid_order(&underpaid_order);
    underpaid_order.add_to_stripe(&mut shop.stripe.lock_state().objects, 1);
    shop.send_order_webhook(&daemon, &underpaid_order).await;
    shop.insert_order_with_webhook(&daemon, &Order { country: "FR", ..Order::new(2) }).await;
    shop.wait_until_processed().await;

    let id = shop
        .query_text("select number from sluis.review where cause = 'payment_not_confirmed'")
        .await;
    assert_contains_all(
        &shop.run_cli(&["review", &format!("action-{id}")]).await.assert_success(),
        &["/0/amount_received", "DIFFERS", "admin.shopify.com"],
    );
    shop.run_cli(&["resolve", &get_order_key(1), "--release", "--why", "the rest came by bank"])
        .await
        .assert_success();
    shop.run_cli(&["resolve", &get_order_key(2), "--keep", "--why", "invoiced elsewhere"])
        .await
        .assert_success();
    shop.wait_until_processed().await;
    assert_eq!(
        (shop.get_step_state(1, "payment").await.as_str(), shop.get_invoice_totals(2).len()),
        ("verified/read_back", 0)
    );
    assert_contains_all(&shop.run_cli(&["review"]).await.assert_success(), &["Nothing waits"]);
}

#[tokio::test]
async fn effect_requires_read_back_and_profile_defaults_to_manual_release() {
    let env = TestEnvironment::from_profile(
        "stripe",
        sluis_sandbox::Stripe::default(),
        "endpoints.books.release = '-'",
    )
    .await;
    assert_contains_all(&env.run_cli(&["check"]).await.assert_success(), &["a user releases it"]);
    env.patch_config(
        "endpoints.other.operations.ping = { effect = 'money', release = 'reconciled' }",
    );
    assert_contains_all(
        &env.run_cli(&["check"]).await.assert_exit_code(2),
        &["needs a `read_back`", "none names this operation"],
    );
}
