//! Production concerns: TLS, connection poolers, clock skew, systemd, alerts and metrics.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::Value;
use sluis_sandbox::{Fault, FaultAction, GenericProvider, Order, RequestKind::*};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixDatagram, UnixStream},
    process::Command,
    time::timeout,
};

use crate::support::*;

#[tokio::test]
async fn tls_certificates_of_provider_and_database_are_verified() {
    let env = TestEnvironment::new("endpoints.books.retry.max_attempts = 1").await;
    let unrelated_authority = CertificateAuthority::new(env.directory.path(), "stranger");
    let authority = CertificateAuthority::new(env.directory.path(), "ours");
    let address = env.provider.address;
    let socket = env.cluster.get_socket_directory().join(".s.PGSQL.5432");
    let provider_port = authority.start_tls_proxy(false, move || TcpStream::connect(address)).await;
    let database_port =
        authority.start_tls_proxy(true, move || UnixStream::connect(socket.clone())).await;
    let database_name = env.query_text("select current_database()").await;
    let build_program = |provider_authority: &CertificateAuthority,
                         database_authority: &CertificateAuthority| {
        let url = format!(
            "postgres://shop@127.0.0.1:{database_port}/{database_name}?sslmode=verify-full&sslrootcert={}",
            database_authority.certificate_path.display()
        );
        (env.create_cli().with_env("SLUIS__DATABASE__URL", &url))
            .with_env(
                "SLUIS__ENDPOINTS__BOOKS__BASE_URL",
                &format!("https://127.0.0.1:{provider_port}"),
            )
            .with_env("SSL_CERT_FILE", provider_authority.certificate_path.to_str().unwrap())
    };
    assert_contains_all(
        &build_program(&unrelated_authority, &unrelated_authority)
            .run(&["status"])
            .await
            .assert_exit_code(1),
        &["certificate"],
    );

    env.enqueue_invoice("o-1").await;
    let daemon = build_program(&unrelated_authority, &authority).start_daemon().await;
    env.wait_for_state("o-1", "failed").await;
    daemon.stop().await;
    assert_eq!(env.provider.lock_state().request_log.len(), 0);
    let _daemon = build_program(&authority, &authority).start_daemon().await;
    env.run_cli(&["retry", "o-1"]).await.assert_success();
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn transaction_mode_pooler_is_rejected_and_session_mode_works() {
    let env = TestEnvironment::new("").await;
    let database_name = env.query_text("select current_database()").await;
    let socket_directory = env.cluster.get_socket_directory().display();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let pools = ["transaction", "session"].map(|mode| {
        format!(
            "{mode} = host={socket_directory} dbname={database_name} user=shop pool_mode={mode}\n"
        )
    });
    let user = if rustix::process::geteuid().is_root() { "user = postgres" } else { "" };
    let settings = format!(
        "listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\nignore_startup_parameters = extra_float_digits\n{user}"
    );
    let config_path = env.directory.path().join("pgbouncer.ini");
    fs::write(&config_path, format!("[databases]\n{}[pgbouncer]\n{settings}\n", pools.concat()))
        .unwrap();
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let mut pooler = Command::new("pgbouncer")
        .env("PATH", path)
        .arg(config_path)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut log = BufReader::new(pooler.stderr.take().unwrap()).lines();
    while !log.next_line().await.unwrap().expect("pgbouncer did not start").contains("process up") {
    }
    tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });

    let build_program = |pool| {
        env.create_cli()
            .with_env("SLUIS__DATABASE__URL", &format!("postgres://shop@127.0.0.1:{port}/{pool}"))
    };
    assert_contains_all(
        &build_program("transaction").run(&["run"]).await.assert_exit_code(1),
        &["a pooler in transaction mode"],
    );
    let _daemon = build_program("session").start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
}

#[tokio::test]
async fn actions_are_dispatched_after_listener_dies_during_concurrent_commits() {
    let env = TestEnvironment::new("").await;
    let _daemon = env.start_daemon().await;
    let from_listener_connections =
        "from pg_stat_activity where datname = current_database() and query like 'LISTEN%'";
    env.wait_until(&format!("select count(*) = 1 {from_listener_connections}")).await;
    let producers = sqlx::postgres::PgPoolOptions::new()
        .max_connections(64)
        .connect_lazy(&env.database_url)
        .unwrap();
    let mut open_transactions = Vec::new();
    for n in 0..64 {
        let mut transaction = producers.begin().await.unwrap();
        let offer =
            sqlx::query("select sluis.enqueue('books:invoice', $1::text, '{\"total\": 1}')");
        offer.bind(n).execute(&mut *transaction).await.unwrap();
        open_transactions.push(transaction);
    }
    env.execute_sql(&format!("select pg_terminate_backend(pid) {from_listener_connections}")).await;
    open_transactions
        .into_iter()
        .map(|transaction| transaction.commit())
        .collect::<tokio::task::JoinSet<_>>()
        .join_all()
        .await;
    producers.close().await;
    env.wait_until_idle().await;
    env.assert_one_invoice_each(64);
}

#[tokio::test]
async fn old_snapshot_blocks_nothing_and_is_reported_by_status() {
    let env = TestEnvironment::new("").await;
    let snapshot_sql = "begin isolation level repeatable read; set local application_name = 'nightly report'; select from sluis.actions";
    let _snapshot_transaction = env.db.begin_with(snapshot_sql).await.unwrap();
    let _daemon = env.start_daemon().await;
    env.execute_sql("do $$ begin for n in 1..1100 loop perform sluis.enqueue('other:ping', n::text, '{}'); commit; end loop; end $$").await;
    env.wait_until_idle().await;
    assert_eq!(env.secondary_provider.lock_state().objects.get_all("pings").len(), 1100);
    assert_contains_all(
        &env.run_cli(&["status"]).await.assert_success(),
        &["(nightly report) retains an old snapshot", "pg_terminate_backend"],
    );
}

#[tokio::test]
async fn clock_skew_does_not_affect_leases_budgets_or_retry_delays() {
    let library = fs::read_dir("/usr/lib")
        .unwrap()
        .map(|entry| entry.unwrap().path().join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists());
    let library = library.expect("libfaketime is missing; `make test` installs it");
    let provider = GenericProvider {
        limit: Some(sluis_sandbox::RateLimiter::sliding_window(
            20,
            std::time::Duration::from_secs(1),
        )),
        ..GenericProvider::default()
    };
    let env = TestEnvironment::with_provider(
        provider,
        "budgets.b = { limit = 20, per = '1s' }\nendpoints.books.budgets = ['b']",
    )
    .await;
    env.provider.lock_state().faults = vec![
        Fault::on(Write).containing("o-1\"").then(FaultAction::Hold),
        Fault::on(Write).containing("o-2\"").status(429).header("retry-after", 1),
    ];
    let build_skewed_program = |offset| {
        env.create_cli()
            .with_env("LD_PRELOAD", library.to_str().unwrap())
            .with_env("FAKETIME", offset)
            .with_env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    };
    let daemons = [
        build_skewed_program("+10m").start_daemon().await,
        build_skewed_program("-10m").start_daemon().await,
    ];
    let [fast_clock_time, slow_clock_time] = daemons.each_ref().map(|daemon| {
        serde_json::from_str::<Value>(daemon.get_log().lines().next().unwrap()).unwrap()["timestamp"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    assert!(
        fast_clock_time > format_time_from_now(500) && slow_clock_time < format_time_from_now(-500),
        "libfaketime did not skew the clocks"
    );

    env.enqueue_invoices("o", 30, "live").await;
    env.wait_until("select count(*) = 29 from sluis.ledger where state = 'verified'").await;
    env.provider.release_responses();
    env.wait_until_idle().await;
    env.assert_one_invoice_each(30);
    let attempts: Vec<_> =
        env.get_writes().into_iter().filter(|call| call.contains_text("o-2\"")).collect();
    assert_eq!(
        (
            env.count_throttled_requests(),
            (attempts[1].received_at - attempts[0].received_at).as_secs() >= 1
        ),
        (1, true)
    );
    assert!(!env.explain_action("o-1").await.contains("lease"));
}

#[tokio::test]
async fn concurrent_start_and_rolling_restart_lose_no_in_flight_work() {
    let mut env = TestEnvironment::new("").await;
    env.database_url = env.cluster.create_database().await;
    env.db = sqlx::PgPool::connect_lazy(&env.database_url).unwrap();
    env.patch_config(&format!("database.url = '{}'", env.database_url));
    let (first, second, third) =
        tokio::join!(env.start_daemon(), env.start_daemon(), env.start_daemon());
    env.provider.inject_fault(Fault::on(Write).always().delay_ms(30));
    env.enqueue_invoices("o", 600, "live").await;

    let mut successors = Vec::new();
    for (step, old_daemon) in (1..).zip([first, second, third]) {
        env.wait_for_writes(step * 100).await;
        old_daemon.reload().await;
        successors.push(env.start_daemon().await);
        old_daemon.stop().await;
    }
    env.wait_until_idle().await;
    env.assert_one_invoice_each(600);
    assert_eq!(
        env.query_text(
            "select count(*) from sluis.history where reason in ('outcome_unknown', 'lease_lost')"
        )
        .await,
        "0"
    );

    env.execute_sql("insert into sluis.migrations select 9999, 'later', now(), true, '', 0").await;
    for command in ["run", "status"] {
        assert_contains_all(
            &env.run_cli(&[command]).await.assert_exit_code(1),
            &["upgrade this binary"],
        );
    }
}

#[tokio::test]
async fn producer_role_can_only_enqueue() {
    let env = TestEnvironment::new("").await;
    let role = format!("app_{}", uuid::Uuid::new_v4().simple());
    env.cluster.execute_as_superuser(&format!("create role {role} login")).await;
    let producer_pool =
        sqlx::PgPool::connect_lazy(&env.database_url.replace("shop@", &format!("{role}@")))
            .unwrap();
    let is_permitted =
        async |sql: &'static str| sqlx::raw_sql(sql).execute(&producer_pool).await.is_ok();
    let enqueue_sql =
        "select sluis.enqueue('books:invoice', 'o-1', '{}'), sluis.enqueue_json('[]')";
    env.execute_sql(&format!("grant usage on schema sluis to {role}")).await;
    assert!(!is_permitted(enqueue_sql).await);
    env.execute_sql(&format!(
        "grant execute on function sluis.enqueue, sluis.enqueue_json to {role}"
    ))
    .await;
    assert!(is_permitted(enqueue_sql).await);
    for sql in [
        "select from sluis.ledger",
        "select from sluis.tokens",
        "delete from sluis.queue",
        "select sluis.erase_actions('{1}')",
        "select sluis.create_revision(1, '{}', '', '')",
    ] {
        assert!(!is_permitted(sql).await, "{sql}");
    }
}

#[tokio::test]
async fn systemd_receives_ready_watchdog_and_stopping_notifications() {
    let env = TestEnvironment::new("").await;
    let path = env.directory.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    let wait_for_notification = async |notification: &str| {
        let mut message = [0; 64];
        while !message.starts_with(notification.as_bytes()) {
            timeout(WAIT_TIMEOUT, socket.recv(&mut message)).await.unwrap().unwrap();
        }
    };
    // `WATCHDOG_PID` must be the daemon's pid, so a shell sets it to `$$` and then calls `exec`.
    let program = env
        .create_cli()
        .with_env("NOTIFY_SOCKET", path.to_str().unwrap())
        .with_env("WATCHDOG_USEC", "400000");
    let daemon =
        program.with_shell_script("WATCHDOG_PID=$$ exec \"$0\" \"$@\"").start_daemon().await;
    for notification in ["READY=1", "WATCHDOG=1"] {
        wait_for_notification(notification).await;
    }
    let listen_address = daemon.get_url("").replace("http://", "");
    let program = env.create_cli().with_env("SLUIS__SERVER__LISTEN", &listen_address);
    program.run(&["health"]).await.assert_success();
    daemon.send_signal(Signal::TERM);
    wait_for_notification("STOPPING=1").await;
    assert_eq!(daemon.wait_for_exit().await, 0);
    program.run(&["health"]).await.assert_exit_code(1);
}

#[tokio::test]
async fn slow_client_and_oversized_body_are_disconnected() {
    let env = TestEnvironment::new("server.client_timeout = '300ms'").await;
    let daemon = env.start_daemon().await;
    let token = env.create_token("n8n", "producer").await;
    let format_request_head = |length: usize| {
        format!(
            "POST /v1/actions HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n{{"
        )
    };
    for (request, expected_status_line) in [
        ("POST /v1/act".into(), ""),
        (format_request_head(10), "HTTP/1.1 408"),
        (format_request_head(17 << 20), "HTTP/1.1 413"),
    ] {
        let mut socket =
            TcpStream::connect(daemon.get_url("").replace("http://", "")).await.unwrap();
        let mut response = String::new();
        socket.write_all(request.as_bytes()).await.unwrap();
        timeout(WAIT_TIMEOUT, socket.read_to_string(&mut response)).await.unwrap().unwrap();
        assert_eq!(&response[..response.len().min(12)], expected_status_line);
    }
}

#[tokio::test]
async fn doctor_tests_credentials_and_compares_replicas() {
    let env = TestEnvironment::with_provider(
        GenericProvider { token: Some(TOKEN.into()), ..GenericProvider::default() },
        "endpoints.books.probe.path = '/invoices?x=1'",
    )
    .await;
    let daemon = env.start_daemon().await;
    let output = env.run_cli(&["doctor"]).await.assert_success();
    assert_contains_all(
        &output,
        &[
            "fsync",
            "1 running, with this version",
            "a read with its credentials succeeds",
            "give it a `probe`",
        ],
    );

    env.patch_config("endpoints.books.timeout = '9s'");
    let output = env.create_cli().with_env("BOOKS_TOKEN", "wrong-one").run(&["doctor"]).await;
    assert_contains_all(&output.stdout, &["1 differ from this version and configuration", "401"]);
    assert_contains_all(&output.assert_exit_code(1), &["2 problem(s)"]);
    daemon.reload().await;
    env.ping_daemon().await;
    env.run_cli(&["doctor"]).await.assert_success();
    assert_eq!(env.get_writes().len(), 0);
}

#[tokio::test]
async fn alert_webhook_reports_holds_and_reviews_and_is_retried() {
    let env = TestEnvironment::new(INVOICE_EFFECT).await;
    env.patch_config("alerts = { webhook.env = 'CHAT', every = '100ms' }\nendpoints.books.operations.invoice.review_within = '1s'");
    env.secondary_provider.inject_fault(Fault::on(Write).status(500));
    let daemon = env
        .create_cli()
        .with_env("CHAT", &format!("{}/hooks/t0ps3cret", env.secondary_provider.get_url()))
        .start_daemon()
        .await;
    env.enqueue_invoices("o", 3, "live").await;
    env.run_cli(&["pause", "--endpoint", "other", "--why", "<!channel>"]).await.assert_success();
    let concat_alerts = |sandbox_state: &sluis_sandbox::SandboxState| {
        sandbox_state
            .objects
            .get_all("hooks/t0ps3cret")
            .iter()
            .map(|alert| alert["text"].as_str().unwrap())
            .collect::<String>()
    };
    wait_for_request(&env.secondary_provider, |sandbox_state| {
        concat_alerts(sandbox_state).contains("past their deadline")
            && concat_alerts(sandbox_state).contains("paused")
    })
    .await;
    assert_contains_all(
        &concat_alerts(&env.secondary_provider.lock_state()),
        &["For finance: Ready for release, 3 new", "endpoint other (paused): &lt;!channel&gt;"],
    );
    assert!(
        daemon.get_log().contains("will be sent again") && !daemon.get_log().contains("t0ps3cret")
    );
}

#[tokio::test]
async fn alerts_and_panels_use_existing_metrics_and_alerts_link_to_runbooks() {
    let shop = ShopFixture::new("").await;
    shop.provider.inject_fault(Fault::on(Write).containing(&get_order_reference(1)).status(422));
    shop.shopify.inject_fault(
        Fault::on(Read).containing("query Version").status(429).header("retry-after", 1),
    );
    let daemon = shop.start_daemon().await;
    shop.insert_order_with_webhook(&daemon, &Order::new(1)).await;
    shop.wait_until_processed().await;
    shop.run_cli(&["resolve", &get_order_key(1), "--keep", "--why", "seen"]).await.assert_success();
    let metrics = reqwest::get(daemon.get_url("/metrics")).await.unwrap().text().await.unwrap();
    assert_contains_all(
        &metrics,
        &[
            "sluis_decision_seconds_count 1",
            r#"sluis_retry_wait_seconds_count{endpoint="shop"} 1"#,
            r#"sluis_retries_per_key_bucket{le="0.0",endpoint="books"} 1"#,
            r#"sluis_quota_minus_budget{budget="my-shop-points"} 0"#,
            r#"sluis_source_silence_seconds{source="shop:orders",via="webhook"}"#,
        ],
    );
    assert!(!metrics.contains("order-1"));

    let rules = include_str!("../../deploy/alerts.yml");
    let dashboard = include_str!("../../deploy/dashboard.json");
    let words = [rules, dashboard]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.filter(|word| word.starts_with("sluis_")) {
        assert_contains_all(
            &metrics,
            &[&format!("# TYPE {} ", name.trim_end_matches("_total").trim_end_matches("_bucket"))],
        );
    }
    let headings: Vec<_> = include_str!("../../docs/runbooks.md")
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .map(|heading| heading.to_lowercase().replace(' ', "-"))
        .collect();
    let links: Vec<_> = rules
        .lines()
        .filter_map(|line| line.split_once("runbooks.md#"))
        .map(|parts| parts.1.to_owned())
        .collect();
    assert_eq!(links.len(), rules.matches("- alert:").count());
    assert_eq!(links.iter().find(|link| !headings.contains(link)), None);
}
