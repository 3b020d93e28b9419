//! The console, and the authorization of every route.

use reqwest::{Client, Method, Response, redirect::Policy};
use serde_json::json;

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

#[tokio::test]
async fn users_release_correct_pause_and_resume_in_browser() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let (daemon, browser) = tokio::join!(env.start_daemon(), Browser::open());
    let anna = env.create_token("anna", "finance").await;
    let tom = env.create_token("tom", "technical").await;
    env.enqueue_action(INVOICE, "order-1", &json!({"total": "10.10", "note": MARKUP}).to_string())
        .await;
    env.enqueue_invoice("order-2").await;
    env.wait_until_idle().await;

    browser.navigate_to(&daemon.get_url("/console/review")).await;
    browser.fill_field("Your personal token", &format!("{anna}\n")).await;
    browser.click("Ready for release").await;
    browser.click("order-1").await;
    browser.wait_for_text(MARKUP).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length").await, 0);
    browser.fill_field("Why", "the order is right\n").await;
    browser.wait_for_text("Recorded").await;
    env.wait_for_state("order-1", "verified").await;

    browser.navigate_to(&daemon.get_url("/console/search?q=%232")).await;
    browser.click("books:invoice").await;
    browser.click("Correct").await;
    for (label, keys) in [("Field", "Total"), ("New value", "11.00"), ("Why", "a typo\n")] {
        browser.fill_field(label, keys).await;
    }
    browser.click("Enter this correction").await;
    browser.wait_for_text("its next revision is action-3").await;
    env.wait_until_idle().await;
    browser.navigate_to(&daemon.get_url("/console/items/action-3")).await;
    browser.wait_for_text("You entered this correction, so another user must release it").await;

    browser.click("Sign out").await;
    browser.fill_field("Your personal token", &format!("{tom}\n")).await;
    browser.click("Pause writes").await;
    browser.fill_field("Why", "year end\n").await;
    browser.wait_for_text("Writes are held for everything").await;
    browser.click("Resume").await;
    browser.wait_for_text("1 item(s) need review").await;
    browser.click("Resume in stages").await;
    env.wait_until_holds_lifted().await;
    browser.navigate_to(&daemon.get_url("/console/items/action-3")).await;
    browser.wait_for_text("This needs the role finance").await;
    env.assert_one_invoice_each(1);
}

struct Session {
    cookie: String,
    form_key: String,
}

async fn send_request(daemon: &Daemon, path: &str, cookie: &str, form: Option<&str>) -> Response {
    let client = Client::builder().redirect(Policy::none()).build().unwrap();
    let request = client
        .request(if form.is_some() { Method::POST } else { Method::GET }, daemon.get_url(path));
    request.header("cookie", cookie).body(form.unwrap_or_default().to_owned()).send().await.unwrap()
}

async fn sign_in(daemon: &Daemon, token: &str) -> Session {
    let response =
        send_request(daemon, "/console/sign-in", "", Some(&format!("token={token}"))).await;
    let cookie = response.headers()["set-cookie"].to_str().unwrap();
    assert_contains_all(cookie, &["HttpOnly", "SameSite=Lax"]);
    let cookie = cookie.split(';').next().unwrap().to_owned();
    let page = send_request(daemon, "/console", &cookie, None).await;
    assert_contains_all(
        page.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'"],
    );
    let form_key =
        page.text().await.unwrap().split("name=\"form_key\" value=\"").nth(1).unwrap()[..64].into();
    Session { cookie, form_key }
}

#[tokio::test]
async fn console_routes_reject_missing_session_wrong_form_key_and_missing_role() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_until_idle().await;
    let viewer = sign_in(&daemon, &env.create_token("vera", "viewer").await).await;
    let privileged = sign_in(&daemon, &env.create_token("al", "finance,technical").await).await;

    for path in [
        "",
        "/review",
        "/search?q=o",
        "/items/action-1",
        "/reconciliations",
        "/reconciliations/1",
        "/reconciliations/1/csv",
        "/resume/1",
    ] {
        assert_eq!(
            send_request(&daemon, &format!("/console{path}"), "sluis_session=0", None)
                .await
                .headers()["location"],
            "/console/sign-in"
        );
    }
    let fields = "way=release&why=x&state=paused&name=x&from=2026-01-01";
    for path in
        ["/items/action-1", "/reconciliations", "/pause", "/resume/1", "/backfills/1", "/bulk"]
    {
        let post_form = async |cookie: &str, key: &str| {
            let form = format!(
                "{fields}&form_key={key}&cause=release_required&as_of={}",
                format_time_from_now(60)
            );
            send_request(&daemon, &format!("/console{path}"), cookie, Some(&form))
                .await
                .status()
                .as_u16()
        };
        let statuses = [
            post_form("", &privileged.form_key).await,
            post_form(&privileged.cookie, &viewer.form_key).await,
            post_form(&viewer.cookie, &viewer.form_key).await,
        ];
        assert_eq!(statuses, [303, 403, 403], "{path}");
    }
    assert_eq!(
        env.query_text(
            "select (select count(*) from sluis.decisions) + (select count(*) from sluis.holds)"
        )
        .await,
        "0"
    );
    let producer_form = format!("token={}", env.create_token("n8n", "producer").await);
    assert_eq!(
        send_request(&daemon, "/console/sign-in", "", Some(&producer_form)).await.status(),
        403
    );
}

#[tokio::test]
async fn session_expires_and_is_revocable_and_sign_in_link_is_single_use() {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    let token = env.create_token("vera", "viewer").await;
    let is_signed_in = async |session: &Session| {
        send_request(&daemon, "/console", &session.cookie, None).await.status() == 200
    };

    let link = env.run_cli(&["token", "link", "vera"]).await.assert_success();
    let link = &link.trim()[link.find("/console").unwrap()..];
    assert!(
        !is_signed_in(&Session {
            cookie: format!("sluis_session={}", &link[link.len() - 64..]),
            form_key: String::new()
        })
        .await
    );
    assert_eq!(
        [
            send_request(&daemon, link, "", None).await.status(),
            send_request(&daemon, link, "", None).await.status()
        ],
        [303, 403]
    );

    let session = sign_in(&daemon, &token).await;
    env.execute_sql("update sluis.sessions set expires_at = now()").await;
    assert!(!is_signed_in(&session).await);
    for command in ["sign-out", "revoke"] {
        let session = sign_in(&daemon, &token).await;
        env.run_cli(&["token", command, "vera"]).await.assert_success();
        assert!(!is_signed_in(&session).await);
    }
}

#[tokio::test]
async fn api_routes_accept_exactly_their_documented_roles() {
    let env = TestEnvironment::new("").await;
    let daemon = env.start_daemon().await;
    let mut tokens = vec![("nobody", String::new())];
    for role in ["finance", "operations", "technical", "producer", "viewer"] {
        tokens.push((role, env.create_token(role, role).await));
    }
    let document = call_api(&daemon, "", "/openapi.json", None).await.1;
    let mut public_paths = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let Some(roles) = operation["description"].as_str() else {
                public_paths.push(path.as_str());
                continue;
            };
            for (role, token) in &tokens {
                let (status, _) = call_api(
                    &daemon,
                    token,
                    &path.replace(['{', '}'], ""),
                    (method == "post").then_some(json!(0)),
                )
                .await;
                let is_authorized = roles.contains(role) || roles == "Any role";
                let expected =
                    if token.is_empty() { Some(401) } else { (!is_authorized).then_some(403) };
                assert_eq!(
                    Some(status).filter(|status| [401, 403].contains(status)),
                    expected,
                    "{method} {path} as {role}"
                );
            }
        }
    }
    assert_eq!(
        public_paths,
        ["/healthz", "/metrics", "/openapi.json", "/readyz", "/v1/webhooks/{endpoint}/{source}"]
    );
}
