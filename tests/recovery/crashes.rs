//! `kill -9` at each commit boundary of an attempt, and in the middle of a large run.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use sluis_sandbox::{Fault, FaultAction, RequestKind::*};
use sqlx::{Postgres, Transaction};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixStream},
};

use crate::support::*;

/// Blocks the commit of any transition that satisfies `condition`, until it is released or dropped.
struct CommitBarrier<'a>(&'a TestEnvironment, Transaction<'static, Postgres>);

const FROM_BLOCKED_COMMITS: &str = "from pg_stat_activity where datname = current_database() and wait_event = 'advisory' and query = 'commit'";

impl<'a> CommitBarrier<'a> {
    async fn new(env: &'a TestEnvironment, condition: &str) -> Self {
        env.execute_sql(&format!(
            "create function stall() returns trigger language plpgsql as
                'begin perform pg_advisory_xact_lock_shared(1); return null; end';
            create constraint trigger stall after insert on sluis.transitions initially deferred
                for each row when ({condition}) execute function stall()"
        ))
        .await;
        Self(env, env.db.begin_with("begin; select pg_advisory_xact_lock(1)").await.unwrap())
    }

    async fn wait_for_blocked_commit(&self) {
        self.0.wait_until(&format!("select count(*) > 0 {FROM_BLOCKED_COMMITS}")).await;
    }

    /// Lets the blocked transaction commit if `commit` is true, and otherwise terminates it.
    async fn release(self, commit: bool) {
        if !commit {
            self.0
                .execute_sql(&format!(
                    "select pg_terminate_backend(pid, 10000) {FROM_BLOCKED_COMMITS}"
                ))
                .await;
        }
        self.1.rollback().await.unwrap();
    }
}

const WRITE_INTENT_TRANSITION: &str = "new.intermediate_state is not null";
const RESPONSE_TRANSITION: &str = "new.reason = 'awaiting_proof'";
const VERIFIED_TRANSITION: &str = "new.state = 'verified'";

/// Kills the daemon while it commits a transition that satisfies `condition`, then starts another
/// and waits for `expected_state`.
async fn crash_during_commit(
    condition: &str,
    commit: bool,
    config_patch: &str,
    expected_state: &str,
) -> TestEnvironment {
    let env = TestEnvironment::new(&format!("{SHORT_LEASE}{config_patch}")).await;
    let barrier = CommitBarrier::new(&env, condition).await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    barrier.wait_for_blocked_commit().await;
    daemon.kill().await;
    barrier.release(commit).await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-1", expected_state).await;
    env
}

/// Kills the daemon while the provider withholds the response to a request that matches `fault`,
/// then starts another and waits for `expected_state`.
async fn crash_during_request(
    fault: Fault,
    pool: &str,
    config_patch: &str,
    expected_state: &str,
) -> TestEnvironment {
    let env = TestEnvironment::new(&format!("{SHORT_LEASE}{config_patch}")).await;
    let kind = fault.on.unwrap();
    env.provider.inject_fault(fault.then(FaultAction::Hold));
    let daemon = env.start_daemon().await;
    env.enqueue_invoices("o", 1, pool).await;
    env.wait_for_request(|sandbox_state| sandbox_state.iter_requests(kind).count() == 1).await;
    daemon.kill().await;
    let _daemon = env.start_daemon().await;
    env.wait_for_state("o-1", expected_state).await;
    env
}

#[tokio::test]
async fn crash_during_initial_lookup_writes_once() {
    let env = crash_during_request(Fault::on(Read), "backfill", "", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(&env.explain_action("o-1").await, &["[lease_lost]"]);
}

#[tokio::test]
async fn crash_before_intent_commit_writes_once() {
    let env = crash_during_commit(WRITE_INTENT_TRANSITION, false, "", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_eq!(env.get_ledger_column("o-1", "attempts").await, "1");
}

#[tokio::test]
async fn crash_between_intent_and_send_needs_review() {
    let env =
        crash_during_commit(WRITE_INTENT_TRANSITION, true, "", "needs_review/outcome_unknown")
            .await;
    assert_eq!(env.get_writes().len(), 0, "no write may be sent before its intent is committed");
}

#[tokio::test]
async fn crash_between_intent_and_send_resends_after_lease_timeout_and_settle() {
    let env = crash_during_commit(WRITE_INTENT_TRANSITION, true, RESEND, "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    let delay_query = "select max(at) - min(at) >= interval '3600ms' from sluis.history where state = 'processing'";
    assert_eq!(env.query_text(delay_query).await, "true");
}

#[tokio::test]
async fn crash_after_provider_commit_writes_once() {
    let env = crash_during_request(Fault::on(Write), "live", RESEND, "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn crash_before_response_is_recorded_writes_once() {
    let env = crash_during_commit(RESPONSE_TRANSITION, false, RESEND, "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(
        &env.explain_action("o-1").await,
        &["the lease expired", "the lookup found"],
    );
}

#[tokio::test]
async fn crash_after_response_is_recorded_writes_once() {
    let env = crash_during_commit(RESPONSE_TRANSITION, true, NO_LOOKUP, "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn crash_during_read_back_repeats_only_read_back() {
    let env = crash_during_request(Fault::on(Read), "live", NO_LOOKUP, "verified").await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (1, 2));
}

#[tokio::test]
async fn crash_before_verification_is_recorded_repeats_only_read_back() {
    let env = crash_during_commit(VERIFIED_TRANSITION, false, NO_LOOKUP, "verified").await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (1, 2));
}

#[tokio::test]
async fn crash_after_verification_is_recorded_repeats_nothing() {
    let env = crash_during_commit(VERIFIED_TRANSITION, true, NO_LOOKUP, "verified").await;
    assert_eq!((env.get_writes().len(), env.get_requests(Read).len()), (1, 1));
}

#[tokio::test]
async fn write_is_not_sent_if_intent_commit_fails() {
    let env = TestEnvironment::new("").await;
    let barrier = CommitBarrier::new(&env, WRITE_INTENT_TRANSITION).await;
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    barrier.wait_for_blocked_commit().await;
    barrier.release(false).await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
}

#[tokio::test]
async fn shutdown_between_intent_and_send_refunds_attempt() {
    let env = TestEnvironment::new("").await;
    let barrier = CommitBarrier::new(&env, WRITE_INTENT_TRANSITION).await;
    let daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    barrier.wait_for_blocked_commit().await;
    daemon.send_signal(rustix::process::Signal::TERM);
    daemon.wait_for_log("stopping", 1).await;
    barrier.release(true).await;
    assert_eq!(daemon.wait_for_exit().await, 0);
    assert_eq!(
        env.get_ledger_column("o-1", "concat_ws(' ', state, attempts, in_doubt)").await,
        "retry_wait 0 f"
    );
    assert_eq!(env.get_writes().len(), 0);
}

#[tokio::test]
async fn worker_suspended_between_intent_and_send_never_sends() {
    use rustix::process::Signal;
    let env = TestEnvironment::new(SHORT_LEASE).await;
    let barrier = CommitBarrier::new(&env, WRITE_INTENT_TRANSITION).await;
    let suspended = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    barrier.wait_for_blocked_commit().await;
    suspended.send_signal(Signal::STOP);
    barrier.release(true).await;
    let _successor = env.start_daemon().await;
    env.wait_for_state("o-1", "needs_review/outcome_unknown").await;

    // The resumed worker reports that it sent nothing, which resolves the unknown outcome.
    suspended.send_signal(Signal::CONT);
    env.wait_for_state("o-1", "verified").await;
    assert_eq!(env.get_writes().len(), 1);
    assert_contains_all(&env.explain_action("o-1").await, &["it never sent the request"]);
}

/// Sends 5,000 orders. The provider drops 2% of its responses after it commits, and the daemon is
/// killed halfway.
async fn run_5000_orders_with_crash(config_patch: &str) -> TestEnvironment {
    let env = TestEnvironment::new(&format!(
        "worker.lease = '4s'\nendpoints.books.timeout = '4s'\n{config_patch}"
    ))
    .await;
    env.provider.inject_fault(Fault::on(Write).every(50).always().then(FaultAction::Drop));
    env.enqueue_invoices("o", 5000, "live").await;
    let daemon = env.start_daemon().await;
    env.wait_for_request(|sandbox_state| sandbox_state.objects.get_all("invoices").len() >= 2500)
        .await;
    daemon.kill().await;
    let _daemon = env.start_daemon().await;
    env.wait_until_idle().await;
    env
}

#[tokio::test]
async fn large_run_with_trusted_lookup_verifies_all_orders() {
    let env = run_5000_orders_with_crash(RESEND).await;
    env.assert_one_invoice_each(5000);
    assert_eq!(env.count_actions("state = 'verified'").await, 5000);
}

#[tokio::test]
async fn large_run_by_default_needs_review_only_for_unsent_intents() {
    let env = run_5000_orders_with_crash("").await;
    let review_keys = env
        .query_text(
            "select string_agg(business_key, ' ') from sluis.ledger where state <> 'verified'",
        )
        .await;
    let review_keys: Vec<_> = review_keys.split_whitespace().collect();
    println!("{} of 5000 went to review", review_keys.len());
    assert!(review_keys.len() <= 16, "at most the endpoint's concurrency: {review_keys:?}");
    assert_eq!(env.count_actions("reason = 'outcome_unknown'").await, review_keys.len());
    assert!(review_keys.iter().all(|key| !env.count_invoices_by_reference().contains_key(*key)));
    env.assert_one_invoice_each(5000 - review_keys.len());
}

#[tokio::test]
async fn action_that_crashes_worker_needs_review_and_others_are_verified() {
    let env = TestEnvironment::new(&format!(
        "worker.lease = '1s'\nendpoints.books.timeout = '1s'\n{RESEND}"
    ))
    .await;
    env.provider.inject_fault(
        Fault::on(Write).containing("poison").commit(false).always().then(FaultAction::Hold),
    );
    env.enqueue_invoice("poison").await;
    env.enqueue_invoices("o", 20, "live").await;
    let count_poison_writes = |sandbox_state: &sluis_sandbox::SandboxState| {
        sandbox_state
            .iter_requests(Write)
            .filter(|request| request.request.contains_text("poison"))
            .count()
    };
    for crash_count in 0.. {
        let daemon = env.create_cli().spawn_daemon();
        tokio::select! {
            () = env.wait_for_request(|sandbox_state| count_poison_writes(sandbox_state) > crash_count) => daemon.kill().await,
            () = env.wait_until_idle() => break,
        }
    }
    assert_eq!(
        env.get_ledger_column("poison", "state || '/' || reason").await,
        "needs_review/crashes_worker"
    );
    assert_eq!(env.count_actions("state = 'verified'").await, 20);
    env.assert_one_invoice_each(20);
}

/// Proxies a connection to PostgreSQL. At the first commit of a write intent, it drops the commit,
/// closes the daemon's connection and leaves the server's open, as a load balancer can.
async fn proxy_and_drop_one_commit(
    mut daemon: TcpStream,
    socket: String,
    should_drop_commit: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let mut server = UnixStream::connect(socket).await?;
    let mut client_buffer = vec![0; 1 << 16];
    let mut server_buffer = vec![0; 1 << 16];
    let mut has_seen_intent = false;
    loop {
        tokio::select! {
            length = daemon.read(&mut client_buffer) => {
                let bytes = &client_buffer[..length?];
                let contains_bytes = |text: &[u8]| bytes.windows(text.len()).any(|part| part == text);
                has_seen_intent |= contains_bytes(b"write_unconfirmed");
                if bytes.is_empty() {
                    return Ok(());
                } else if has_seen_intent && contains_bytes(b"commit\0") && should_drop_commit.swap(false, Ordering::Relaxed) {
                    drop(daemon);
                    return server.read_to_end(&mut server_buffer).await.map(drop);
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut server_buffer) => match &server_buffer[..length?] {
                [] => return Ok(()),
                bytes => daemon.write_all(bytes).await?,
            },
        }
    }
}

#[tokio::test]
async fn lost_commit_results_in_one_write() {
    let env = TestEnvironment::new("worker.lease = '4s'").await;
    let (database, directory) = env.database_url.rsplit_once("?host=").unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let should_drop_commit = Arc::new(AtomicBool::new(true));
    env.patch_config(&format!(
        "database.url = '{}'",
        database.replace("localhost:5432", &proxy.local_addr().unwrap().to_string())
    ));
    let socket = format!("{directory}/.s.PGSQL.5432");
    let is_drop_pending = should_drop_commit.clone();
    tokio::spawn(async move {
        while let Ok((daemon, _)) = proxy.accept().await {
            tokio::spawn(proxy_and_drop_one_commit(
                daemon,
                socket.clone(),
                should_drop_commit.clone(),
            ));
        }
    });
    env.provider.inject_fault(Fault::on(Write).always().delay_ms(200));
    let _daemon = env.start_daemon().await;
    env.enqueue_invoice("o-1").await;
    env.wait_for_state("o-1", "verified").await;
    assert_eq!((is_drop_pending.load(Ordering::Relaxed), env.get_writes().len()), (false, 1));
}
