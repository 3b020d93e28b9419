//! The built-in reconciliation.

use serde_json::json;
use sluis_core::value::decimal::Decimal;

use super::*;

/// Books orders 1 to `order_count`, each with an invoice of 46.00 and a credit of 10.90.
async fn book_refunded_orders(patch: &str, order_count: u64) -> SalesRig {
    let rig = SalesRig::new(patch).await;
    for number in 1..=order_count {
        rig.insert_order_with_webhook(
            &rig.daemon,
            create_mixed_order(number).refund_lines(&get_past_time(5), &[("TEA", 1)]),
        )
        .await;
    }
    rig.wait_until_orders_idle().await;
    rig
}

async fn reconcile(rig: &SalesRig, options: &[&str]) -> Output {
    rig.run_cli(&[&["reconcile", "--from", &get_past_date(12)], options].concat()).await
}

fn edit_document(rig: &SalesRig, number: u64, index: usize, edit: impl FnOnce(&mut Value)) {
    let mut document = rig.list_documents(number)[index].clone();
    edit(&mut document);
    rig.provider.lock_state().objects.upsert(
        "sales_invoices",
        document["id"].as_str().unwrap(),
        document.clone(),
    );
}

#[tokio::test]
async fn it_closes_with_totals_by_tax_rate_account_and_gateway() {
    let rig = book_refunded_orders("", 2).await;
    let report: Value =
        serde_json::from_str(&reconcile(&rig, &["--json"]).await.assert_success()).unwrap();
    let format_total = |total: &Value| {
        assert_eq!(
            [&total["ledger"], &total["target"]].map(decimal::from_json),
            [&total["source"]; 2].map(decimal::from_json)
        );
        format!(
            "{} {}",
            total["measure"].as_str().unwrap(),
            decimal::from_json(&total["source"]).unwrap().normalized()
        )
    };
    let totals: Vec<_> =
        report["report"]["totals"].as_array().unwrap().iter().map(format_total).collect();
    let expected = [
        "account 201 (goods) 70.2",
        "amount 70.2",
        "count 4",
        "gateway account 301 (shopify_payments) 70.2",
        "tax rate 101 (NL 21%) 48.4",
        "tax rate 102 (NL 9%) 21.8",
    ];
    assert_eq!(totals, expected);
}

#[tokio::test]
async fn it_finds_each_change_by_hand_to_an_invoice_or_a_credit_invoice() {
    let rig = book_refunded_orders("", 11).await;
    for (index, first_number) in [(0, 1), (1, 6)] {
        edit_document(&rig, first_number, index, |document| {
            let add_euro = |amount: &Value| {
                json!((decimal::from_json(amount).unwrap() + Decimal::from(1)).to_string())
            };
            document["details"][0]["price"] = add_euro(&document["details"][0]["price"]);
            document["total_price_incl_tax"] = add_euro(&document["total_price_incl_tax"]);
        });
        edit_document(&rig, first_number + 1, index, |document| {
            document["invoice_date"] = get_past_date(-40).into()
        });
        edit_document(&rig, first_number + 2, index, |document| {
            document["details"][0]["ledger_account_id"] = "8000".into()
        });
        let [deleted, duplicated] =
            [3, 4].map(|offset| rig.list_documents(first_number + offset)[index].clone());
        let objects = &mut rig.provider.lock_state().objects;
        objects.remove("sales_invoices", deleted["id"].as_str().unwrap());
        objects.insert("sales_invoices", duplicated);
    }

    let output = reconcile(&rig, &["--json"]).await;
    let run: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_contains_all(&output.assert_exit_code(1), &["10 difference(s) are unresolved"]);
    let findings = run["findings"].as_array().unwrap();
    let causes: Vec<_> =
        findings.iter().map(|finding| finding["cause"].as_str().unwrap()).collect();
    assert_eq!(causes, ["edited", "redated", "reaccounted", "deleted", "duplicated"].repeat(2));
    assert!(
        findings
            .iter()
            .map(|finding| finding["key"].as_str().unwrap())
            .eq((1..=10).map(get_order_key))
    );
    for total in run["report"]["totals"].as_array().unwrap() {
        let amounts = findings.iter().flat_map(|finding| finding["amounts"].as_array().unwrap());
        let sum: Decimal = (amounts.filter(|amount| amount["measure"] == total["measure"]))
            .map(|amount| decimal::from_json(&amount["amount"]).unwrap())
            .sum();
        assert_eq!(
            sum,
            decimal::from_json(&total["target"]).unwrap()
                - decimal::from_json(&total["source"]).unwrap(),
            "{total}"
        );
    }
    assert_contains_all(
        &reconcile(&rig, &["--csv"]).await.stdout,
        &["deleted;unresolved;EUR;amount;;;;;-46,00"],
    );

    rig.deliver(&create_mixed_order(12)).await;
    assert_eq!(rig.format_documents(12), [MIXED_INVOICE]);
    assert!(!rig.list_causes().await.contains("hold"));
}

#[tokio::test]
async fn a_difference_closes_when_it_is_repaired_or_accepted() {
    let rig = book_refunded_orders("", 2).await;
    let set_account = |number, account: &str| {
        edit_document(&rig, number, 0, |document| {
            document["details"][0]["ledger_account_id"] = account.into()
        })
    };
    set_account(1, "8000");
    set_account(2, "8000");
    reconcile(&rig, &[]).await.assert_exit_code(1);
    assert_eq!(rig.list_causes().await, "reaccounted reaccounted");
    set_account(1, "201");
    rig.resolve(2, "--keep").await;
    assert_contains_all(&reconcile(&rig, &[]).await.assert_success(), &["accepted by"]);
    assert_eq!(rig.list_causes().await, "");
}

#[tokio::test]
async fn it_finds_a_missed_order_and_a_document_without_an_order() {
    let rig = book_refunded_orders("", 1).await;
    rig.insert_paid_order(&create_mixed_order(2));
    for reference in ["webshop-77", "consultancy-3"] {
        let mut document = rig.list_documents(1)[0].clone();
        document["reference"] = reference.into();
        rig.provider.lock_state().objects.insert("sales_invoices", document);
    }
    let report = reconcile(&rig, &[]).await.stdout;
    assert_contains_all(
        &report,
        &["1 equal, 1 source_only, 1 target_only", "missing_webhook", "webshop-77"],
    );
}

#[tokio::test]
async fn a_missed_refund_is_booked_after_the_reconciliation_finds_it() {
    let rig = SalesRig::new("").await;
    let mut order = create_mixed_order(1);
    rig.deliver(&order).await;
    rig.insert_paid_order(order.refund_lines(&get_past_time(5), &[("TEA", 1)]));
    assert_contains_all(
        &reconcile(&rig, &[]).await.assert_success(),
        &["missing_webhook", "the order is read again"],
    );
    rig.wait_until_orders_idle().await;
    assert_eq!(rig.list_documents(1).len(), 2);
    reconcile(&rig, &[]).await.assert_success();
}

#[tokio::test]
async fn it_lists_unbalanced_orders_restocks_and_cash_rounding_separately() {
    let rig = SalesRig::new("").await;
    rig.deliver(create_mixed_order(1).edit_lines(
        &get_past_time(3),
        &[],
        &[Line::new("CUP", 1, 1500, 21)],
    ))
    .await;
    rig.deliver(create_mixed_order(2).restock_lines(&get_past_time(3), &[("TEA", 1)])).await;
    rig.deliver(create_mixed_order(3).edit_history(&get_past_time(10), |history| {
        history.transactions[0].cash_rounding = Some(2)
    }))
    .await;
    let report = reconcile(&rig, &[]).await.assert_success();
    assert_contains_all(
        &report,
        &[
            "Listed separately",
            "unbalanced",
            "15.00",
            "reversed_without_money",
            "10.90",
            "cash_rounding",
            "0.02",
        ],
    );
}

#[tokio::test]
async fn it_runs_on_a_schedule() {
    let rig =
        book_refunded_orders("sales.webshop.reconciliation = { every = '1s', span = '12d' }", 1)
            .await;
    edit_document(&rig, 1, 1, |document| document["payments"] = json!([]));
    rig.wait_until("select count(*) = 1 from sluis.review where cause = 'edited'").await;
    assert_eq!(
        rig.query_text("select bool_and(trigger = 'schedule') from sluis.reconciliations").await,
        "true"
    );
}
