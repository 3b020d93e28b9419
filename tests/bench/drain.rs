//! Throughput when draining a full queue, compared with other queues and under additional load.

use std::time::Duration;

use crate::{
    ACTION_COUNT, PUSH, compute_median, compute_rate, create_environment, enqueue_from_file,
    get_peak_memory_mib, insert_verified_actions, peers::Peer, sink::Sink, support::*,
};

const RUN_COUNT: usize = 5;

/// The time from the first request until all results are recorded, WAL bytes per action, and peak
/// memory in MiB.
type DrainResult = (Duration, usize, usize);

/// `start` returns the worker, which must stay alive during the measurement.
async fn time_drain<T>(
    env: &TestEnvironment,
    sink: &mut Sink,
    completion_query: &str,
    start: impl FnOnce() -> T,
) -> (Duration, usize, T) {
    env.cluster.execute_as_superuser("checkpoint").await;
    let lsn = env.query_text("select pg_current_wal_lsn()").await;
    let worker = start();
    let started_at = sink.receive_post().await.0;
    for _ in 1..ACTION_COUNT {
        sink.receive_post().await;
    }
    // Polls without the delays of `wait_until`, which would add to the measured duration.
    let recorded = async { while env.query_text(completion_query).await != "true" {} };
    tokio::time::timeout(WAIT_TIMEOUT, recorded)
        .await
        .expect("timed out waiting for the queue to drain");
    let duration = started_at.elapsed();
    (
        duration,
        env.query_text(&format!("select pg_current_wal_lsn() - '{lsn}'"))
            .await
            .parse::<usize>()
            .unwrap()
            / ACTION_COUNT,
        worker,
    )
}

async fn drain_with_sluis(env: &TestEnvironment, sink: &mut Sink) -> DrainResult {
    let last_action_id: usize =
        env.query_text("select max(id) from sluis.actions").await.parse().unwrap();
    let completion_query = format!(
        "select not exists (select from sluis.queue where action_id > {})",
        last_action_id - ACTION_COUNT
    );
    let (duration, wal_bytes, daemon) =
        time_drain(env, sink, &completion_query, || env.create_cli().spawn_daemon()).await;
    let verified_count_query = format!(
        "select count(*) from sluis.transitions where state = 'verified' and action_id > {}",
        last_action_id - ACTION_COUNT
    );
    assert_eq!(env.query_text(&verified_count_query).await, ACTION_COUNT.to_string());
    (duration, wal_bytes, get_peak_memory_mib(daemon.get_pid()))
}

async fn drain_with_peer(peer: Peer) -> DrainResult {
    let mut sink = Sink::start().await;
    let env = create_environment(&sink, "").await;
    peer.enqueue_jobs(&env, &sink, ACTION_COUNT).await;
    let sink_address = sink.address;
    let (duration, wal_bytes, worker) =
        time_drain(&env, &mut sink, peer.get_completion_query(), || {
            peer.start_worker(&env, sink_address)
        })
        .await;
    (duration, wal_bytes, get_peak_memory_mib(worker.id().unwrap()))
}

async fn run_scenario(patch: &str, prepare: impl AsyncFnOnce(&TestEnvironment)) -> DrainResult {
    let mut sink = Sink::start().await;
    let env = create_environment(&sink, patch).await;
    prepare(&env).await;
    enqueue_from_file(&env, "file", ACTION_COUNT, "live").await;
    drain_with_sluis(&env, &mut sink).await
}

/// Interleaves the runs, and prints each median rate relative to that of the first scenario.
async fn compare_scenarios(names: &[&str], run: impl AsyncFn(&str, usize) -> DrainResult) {
    let mut results = vec![Vec::new(); names.len()];
    for round in 0..RUN_COUNT {
        for (name, results) in names.iter().zip(&mut results) {
            results.push(run(name, round).await);
        }
    }
    for (name, runs) in names.iter().zip(&results) {
        let (duration, wal_bytes, peak_mib) = compute_median(runs);
        let relative_rate = compute_median(&results[0]).0.div_duration_f64(duration);
        println!(
            "drain, {name}: {:.0}/s ({relative_rate:.2} of the first), {wal_bytes} B of WAL each, peak {peak_mib} MiB",
            compute_rate(ACTION_COUNT, duration)
        );
    }
}

pub async fn measure_drain() {
    let read_back = "endpoints.sink.operations.push = { trust_response = false, target_id = '/id', read_back.path = '/objects/{{ target_id }}' }";
    let budget = "budgets.b = { limit = 10000000, per = '1s' }\nendpoints.sink.budgets = ['b']";
    compare_scenarios(
        &["sluis", "pg-boss", "graphile_worker", "with read-back", "with a budget"],
        async |name, _| match name {
            "pg-boss" => drain_with_peer(Peer::PgBoss).await,
            "graphile_worker" => drain_with_peer(Peer::Graphile).await,
            "with read-back" => run_scenario(read_back, async |_| {}).await,
            "with a budget" => run_scenario(budget, async |_| {}).await,
            _ => run_scenario("", async |_| {}).await,
        },
    )
    .await;
}

pub async fn measure_loaded_drain() {
    compare_scenarios(
        &["plain", "100,000 held", "100,000 blocked", "500 endpoints", "an open snapshot"],
        async |name, _| match name {
            "100,000 held" | "100,000 blocked" => {
                run_scenario(
                    "endpoints.sink.operations.other = { write.path = '/', trust_response = true }",
                    async |env| enqueue_backlog(env, name).await,
                )
                .await
            }
            "500 endpoints" => drain_many_endpoints().await,
            "an open snapshot" => {
                let mut sink = Sink::start().await;
                let env = create_environment(&sink, "").await;
                let _snapshot = env
                    .db
                    .begin_with("begin isolation level repeatable read; select from sluis.queue")
                    .await
                    .unwrap();
                enqueue_from_file(&env, "file", ACTION_COUNT, "live").await;
                drain_with_sluis(&env, &mut sink).await
            }
            _ => run_scenario("", async |_| {}).await,
        },
    )
    .await;
}

/// Enqueues 100,000 actions that are held or, depending on `name`, blocked by one held predecessor.
async fn enqueue_backlog(env: &TestEnvironment, name: &str) {
    let after = if name.ends_with("held") {
        "null"
    } else {
        r#"'[{"operation": "sink:other", "business_key": "0"}]'"#
    };
    env.run_cli(&["pause", "--operation", "sink:other"]).await.assert_success();
    env.enqueue_action("sink:other", "0", "{}").await;
    env.execute_sql(&format!(
        "select count(*) from sluis.enqueue_json((select jsonb_agg(jsonb_build_object(
            'operation', 'sink:other', 'business_key', n::text, 'payload', n, 'after', {after}::jsonb)) from generate_series(1, 100000) n))"
    ))
    .await;
    let daemon = env.start_daemon().await;
    env.wait_until(
        "select not exists (select from sluis.queue where wake_at is null and work_kind = 'turn')",
    )
    .await;
    daemon.stop().await;
}

async fn drain_many_endpoints() -> DrainResult {
    let mut sink = Sink::start().await;
    let endpoint = |index| {
        let push =
            "{ write = { path = '/objects', json = '{{ payload }}' }, trust_response = true }";
        format!(
            "endpoints.e{index} = {{ base_url = 'http://{}', budgets = 'unlimited', operations.push = {push} }}\n",
            sink.address
        )
    };
    let env = create_environment(&sink, &(0..500).map(endpoint).collect::<String>()).await;
    let offers: Vec<_> = (0..ACTION_COUNT)
        .map(|index| {
            crate::format_offer("o", index).replace("sink:", &format!("e{}:", index % 500))
        })
        .collect();
    sqlx::query("select count(*) from sluis.enqueue_json($1::jsonb)")
        .bind(format!("[{}]", offers.join(",")))
        .execute(&env.db)
        .await
        .unwrap();
    drain_with_sluis(&env, &mut sink).await
}

pub async fn measure_large_ledger_drain() {
    let sink = tokio::sync::Mutex::new(Sink::start().await);
    let env = create_environment(&*sink.lock().await, "").await;
    insert_verified_actions(&env, PUSH, 5_000_000).await;
    compare_scenarios(&["plain", "5,000,000 settled"], async |name, round| match name {
        "plain" => run_scenario("", async |_| {}).await,
        _ => {
            enqueue_from_file(&env, &format!("run{round}"), ACTION_COUNT, "live").await;
            drain_with_sluis(&env, &mut *sink.lock().await).await
        }
    })
    .await;
}

/// Drains chains of three actions, in which each action depends on the previous one.
pub async fn measure_chains() {
    let mut sink = Sink::start().await;
    let env = create_environment(&sink, "").await;
    let action_count = 15_000;
    env.execute_sql(&format!(
        "select count(sluis.enqueue('{PUSH}', n::text, '{{}}', after => case when n % 3 > 0
            then jsonb_build_array(jsonb_build_object('operation', '{PUSH}', 'business_key', (n - 1)::text)) end))
        from generate_series(0, {action_count} - 1) n"
    ))
    .await;
    let _daemon = env.create_cli().spawn_daemon();
    let started_at = sink.receive_post().await.0;
    env.wait_until_idle().await;
    println!("drain, chains of three: {:.0}/s", compute_rate(action_count, started_at.elapsed()));
}
