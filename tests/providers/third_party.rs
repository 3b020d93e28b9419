//! The Stripe profile against third-party mock servers. `make outside` installs them.

use serde_json::Value;
use sluis_sandbox::GenericProvider;

use crate::support::{third_party::*, *};

/// Replaces the bundled launcher. Those of both servers bind every interface, and localstripe's
/// stores its state in a fixed file.
const LOCALSTRIPE_LAUNCHER: &str =
    "import sys; from aiohttp import web; from localstripe import resources, server
resources.Store.dump_to_disk = lambda self: None
web.run_app(server.app, host='127.0.0.1', port=int(sys.argv[1]))";
const STATEFUL_MOCK_LAUNCHER: &str =
    "require(process.argv[1]).createExpressApp().listen(process.argv[2], '127.0.0.1')";

fn get_install_path(path: &str) -> String {
    format!("{}/{path}", std::env::var("OUTSIDE").expect("`make outside` sets this"))
}

/// Sends 200 partial refunds through a proxy that drops the response to every seventh write.
async fn send_refunds_through_lossy_proxy(
    server: &ThirdPartyServer,
    source: &str,
    config_patch: &str,
) -> TestEnvironment {
    let mut charges = Vec::new();
    for _ in 0..10 {
        charges.push(
            server
                .call_stripe(
                    "/v1/charges",
                    Some(&format!("amount=100000&currency=eur&source={source}")),
                )
                .await["id"]
                .clone(),
        );
    }
    let proxy = DroppingProxy::start(server.address, 7).await;
    let config_patch = format!(
        "budgets.123-stripe.limit = 1000\nendpoints.books.origin = 'http://{}'\n{config_patch}",
        proxy.address
    );
    let env =
        TestEnvironment::from_profile("stripe", GenericProvider::default(), &config_patch).await;
    let _daemon = env.create_cli().with_env("BOOKS_TOKEN", STRIPE_KEY).start_daemon().await;
    for (n, charge) in (0..200).zip(charges.iter().cycle()) {
        env.enqueue_action(
            "books:refund",
            &format!("refund-{n}"),
            &format!(r#"{{"charge": {charge}, "amount": 250}}"#),
        )
        .await;
    }
    env.wait_until_idle().await;

    let mut keys = Vec::new();
    for charge in charges {
        let refunds = server
            .call_stripe(
                &format!("/v1/refunds?limit=100&charge={}", charge.as_str().unwrap()),
                None,
            )
            .await;
        keys.extend(
            refunds["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|refund| Value::to_string(&refund["metadata"])),
        );
    }
    println!(
        "{} refunds exist; the proxy dropped {} responses to writes",
        keys.len(),
        proxy.get_dropped_count()
    );
    assert!(keys.len() == 200 && proxy.get_dropped_count() >= 200 / 7);
    keys.sort();
    keys.dedup();
    assert_eq!((keys.len(), env.count_actions("state = 'verified'").await), (200, 200));
    env
}

/// localstripe ignores idempotency keys and allows over-refunds, so every duplicate is visible.
#[tokio::test]
#[ignore = "run `make outside`"]
async fn localstripe_has_no_duplicate_refunds_with_lookup() {
    let python = get_install_path("localstripe/bin/python");
    let server = ThirdPartyServer::start(|port| {
        vec![python, "-c".into(), LOCALSTRIPE_LAUNCHER.into(), port.to_string()]
    })
    .await;
    let card = "type=card&card[number]=4242424242424242&card[exp_month]=1&card[exp_year]=2040&card[cvc]=123";
    let method = server.call_stripe("/v1/payment_methods", Some(card)).await;
    send_refunds_through_lossy_proxy(&server, method["id"].as_str().unwrap(), "").await;
}

/// stripe-stateful-mock honors idempotency keys. The lookup is disabled, so the keys alone must
/// prevent duplicates.
#[tokio::test]
#[ignore = "run `make outside`"]
async fn stripe_stateful_mock_has_no_duplicate_refunds_with_idempotency_key() {
    let module = get_install_path("stateful-mock/node_modules/stripe-stateful-mock");
    let server = ThirdPartyServer::start(|port| {
        vec!["node".into(), "-e".into(), STATEFUL_MOCK_LAUNCHER.into(), module, port.to_string()]
    })
    .await;
    let env = send_refunds_through_lossy_proxy(
        &server,
        "tok_visa",
        "endpoints.books.operations.refund.lookup = false",
    )
    .await;
    assert!(env.count_actions("attempts > 1").await >= 20);
}

#[tokio::test]
#[ignore = "run `make outside`"]
async fn api_conforms_to_openapi_document() {
    let shop = ShopFixture::new("").await;
    let daemon = shop.start_daemon().await;
    let token = shop.create_token("all", "finance,operations,technical,producer").await;
    for (number, gateway) in [(1, "Stripe Card Payments"), (2, "paypal")] {
        shop.insert_order_with_webhook(
            &daemon,
            &sluis_sandbox::Order { gateways: vec![gateway], ..sluis_sandbox::Order::new(number) },
        )
        .await;
    }
    shop.wait_until_processed().await;
    shop.run_cli(&["reconcile", "--from", &format_time_from_now(-60)]).await.assert_success();

    // Not all checks are enabled: a request can match its schema and still name an unknown
    // operation.
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth,unsupported_method";
    let mut command = tokio::process::Command::new(format!(
        "{}/schemathesis/bin/st",
        std::env::var("OUTSIDE").unwrap()
    ));
    command.args([
        "run",
        &daemon.get_url("/openapi.json"),
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "50",
    ]);
    command
        .args(["--header", &format!("Authorization: Bearer {token}")])
        .current_dir(shop.directory.path());
    assert!(command.status().await.unwrap().success());
}
