//! The latency from the start of an enqueue until the request arrives, and idle resource usage.

use std::time::{Duration, Instant};

use crate::{PUSH, create_environment, enqueue_from_file, peers::Peer, sink::Sink, support::*};

const SLUIS_ENQUEUE: &str = "select sluis.enqueue('sink:push', 'live-' || $1, '{\"live\":true}')";
const GRAPHILE_ENQUEUE: &str = "select $1, graphile_worker.add_job('push', '{\"live\":true}')";
const SAMPLE_COUNT: usize = 500;

/// Samples of the two idle workers are interleaved, so that both run under the same machine load.
pub async fn measure_latency() {
    let mut sink = Sink::start().await;
    let mut peer_sink = Sink::start().await;
    let env = create_environment(&sink, "").await;
    let peer_env = create_environment(&peer_sink, "").await;
    Peer::Graphile.enqueue_jobs(&peer_env, &peer_sink, 0).await;
    let workers =
        (env.start_daemon().await, Peer::Graphile.start_worker(&peer_env, peer_sink.address));
    let mut sluis_latencies = Vec::new();
    let mut peer_latencies = Vec::new();
    for index in 0..=SAMPLE_COUNT {
        sluis_latencies.push(sample_latency(&env, &mut sink, SLUIS_ENQUEUE, index).await);
        peer_latencies
            .push(sample_latency(&peer_env, &mut peer_sink, GRAPHILE_ENQUEUE, index).await);
    }
    drop(workers);
    print_percentiles("sluis", sluis_latencies);
    print_percentiles("graphile_worker", peer_latencies);

    let env = create_environment(
        &sink,
        "budgets.b = { limit = 1000, per = '1s' }\nendpoints.sink.budgets = ['b']",
    )
    .await;
    enqueue_from_file(&env, "old", 1_000_000, "backfill").await;
    env.execute_sql("vacuum analyze sluis.queue, sluis.actions").await;
    env.cluster.execute_as_superuser("checkpoint").await;
    let _daemon = env.start_daemon().await;
    let mut backlog_latencies = Vec::new();
    for index in 0..=SAMPLE_COUNT {
        backlog_latencies.push(sample_latency(&env, &mut sink, SLUIS_ENQUEUE, index).await);
    }
    print_percentiles("behind a million backfill actions", backlog_latencies);
}

async fn sample_latency(
    env: &TestEnvironment,
    sink: &mut Sink,
    enqueue_sql: &'static str,
    index: usize,
) -> Duration {
    let mut connection = env.db.acquire().await.unwrap();
    tokio::time::sleep(Duration::from_millis(20 + index as u64 % 13)).await;
    let started_at = Instant::now();
    sqlx::query(enqueue_sql).bind(index.to_string()).execute(&mut *connection).await.unwrap();
    loop {
        if let (arrived_at, true) = sink.receive_post().await {
            return arrived_at - started_at;
        }
    }
}

/// Discards the first sample, which is a warm-up.
fn print_percentiles(name: &str, mut latencies: Vec<Duration>) {
    latencies.remove(0);
    latencies.sort();
    println!(
        "latency, {name}: p50 {:.2?}, p99 {:.2?}",
        latencies[SAMPLE_COUNT / 2],
        latencies[SAMPLE_COUNT * 99 / 100 - 1]
    );
}

pub async fn measure_idle_usage() {
    const SECONDS: u64 = 20;
    let env = create_environment(&Sink::start().await, "").await;
    let daemon = env.start_daemon().await;
    env.enqueue_action(PUSH, "one", "{}").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let backend_pids = env.query_text("select string_agg(pid::text, ' ') from pg_stat_activity where application_name like 'sluis%'").await;
    let read_cpu_nanos = |pids: &str| -> u64 {
        let threads = pids
            .split(' ')
            .filter_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).ok())
            .flatten()
            .flatten();
        threads
            .filter_map(|thread| {
                std::fs::read_to_string(thread.path().join("schedstat"))
                    .ok()?
                    .split(' ')
                    .next()?
                    .parse::<u64>()
                    .ok()
            })
            .sum()
    };
    let read_cpu_times =
        || [read_cpu_nanos(&daemon.get_pid().to_string()), read_cpu_nanos(&backend_pids)];
    let initial_cpu_times = read_cpu_times();
    tokio::time::sleep(Duration::from_secs(SECONDS)).await;
    let [daemon_percent, database_percent] = [0, 1].map(|index| {
        read_cpu_times()[index].saturating_sub(initial_cpu_times[index]) as f64
            / (SECONDS as f64 * 1e7)
    });
    println!(
        "idle: {daemon_percent:.2}% of a core, and {database_percent:.2}% in PostgreSQL; {} MiB",
        crate::get_peak_memory_mib(daemon.get_pid())
    );
}
