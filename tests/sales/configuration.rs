//! What `sluis check` says about `[sales]`.

use super::*;

async fn check_configuration(configuration: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("sluis.toml"), configuration).unwrap();
    let program =
        SECRETS.iter().fold(Program::in_directory(directory.path()), |program, (name, value)| {
            program.with_env(name, value)
        });
    program.run(&["check"]).await
}

#[tokio::test]
async fn each_mistake_is_named() {
    let second_table = "[sales.other]\norders = 'shop'\nbooks = 'books'\nstart = 2027-01-01\ncountry = 'NL'\noss = true\naccounts.goods = 1\n[sales.webshop]";
    for (original, replacement, expected) in [
        ("oss = true", "", "`oss` is missing: true if EU consumers"),
        (
            "country = \"NL\"",
            "country = \"Nederland\"",
            "sales.webshop.country: expected a country code",
        ),
        ("goods = \"201\"", "", "`goods` is missing"),
        ("BE = {", "be = {", "vat.be: expected a country code"),
        ("export =", "exports =", "did you mean `export`"),
        ("9 = \"102\"", "low = \"102\"", "expected a percentage as the key"),
        ("9 = \"102\"", "\"21.0\" = \"102\"", "NL 21% is mapped twice"),
        ("paypal = \"303\"", "paypal = \"ID\"", "gateways.paypal: expected an id"),
        (
            "paypal = \"303\"",
            "paypal = { account = 303, confirm = \"books\" }",
            "endpoint that confirms payments",
        ),
        ("orders = \"shop\"", "orders = \"books\"", "endpoint with orders"),
        (
            "release = \"automatic\"",
            "operations.sales-send = false",
            "needs the operation books:sales-send",
        ),
        (
            "release = \"automatic\"",
            "release = 'reconciled'\n[flows.a]\nsteps.pay.operation = 'books:payment'",
            "operations.payment: its release waits",
        ),
        ("[sales.webshop]", second_table, "[sales.other] already books the orders of shop"),
    ] {
        assert_contains_all(
            &check_configuration(&SALES_EXAMPLE.replace(original, replacement))
                .await
                .assert_exit_code(2),
            &[expected],
        );
    }
}

#[tokio::test]
async fn a_rate_with_decimals_and_an_id_need_no_quotes() {
    let configuration = SALES_EXAMPLE
        .replace("export =", "FI = { 25.5 = 496082000000000001, 13.5 = \"7\" }\nexport =");
    assert_contains_all(
        &check_configuration(&configuration).await.assert_success(),
        &["12 tax rate(s)"],
    );

    let rig = SalesRig::new("sales.webshop.vat.FI = { 25.5 = 496082000000000001 }").await;
    sluis_sandbox::Moneybird::add_tax_rate(
        &mut rig.provider.lock_state().objects,
        "496082000000000001",
        "Finland",
        "25.5",
        Some("FI"),
    );
    let mut order =
        Order { country: "FI", ..create_paid_order(1, [Line::new("MUG", 1, 1255, 25)]) };
    order.edit_history(&get_past_time(10), |history| {
        history.agreements[0].sales[0].taxes[0] =
            sluis_sandbox::Tax { basis_points: 2550, amount: 255, is_channel_liable: false };
    });
    rig.deliver(&order).await;
    assert_eq!(rig.format_documents(1), ["paid 12.55: 496082000000000001/201 12.55; 301 12.55"]);
}
