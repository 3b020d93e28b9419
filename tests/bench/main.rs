//! `make bench`: benchmarks of the real binary on a real PostgreSQL with fsync on. Arguments select
//! benchmarks by name.

#![allow(clippy::float_arithmetic, reason = "rates are not amounts")]

mod drain;
mod intake;
mod latency;
mod limits;
mod peers;
mod sales;
mod scale;
mod sink;
#[allow(dead_code, unused_imports, reason = "the benchmarks use only part of this module")]
#[path = "../support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use sluis_sandbox::GenericProvider;

use self::{sink::Sink, support::*};

const ACTION_COUNT: usize = 50_000;
const PUSH: &str = "sink:push";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let selected_names: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let _shared_cluster = Cluster::get_shared().await;
    macro_rules! measures {
        ($($name:literal => $benchmark:path),*) => {$(
            if selected_names.is_empty() || selected_names.iter().any(|name| name == $name) {
                $benchmark().await;
            }
        )*};
    }
    measures!(
        "drain" => drain::measure_drain,
        "loaded" => drain::measure_loaded_drain,
        "settled" => drain::measure_large_ledger_drain,
        "chains" => drain::measure_chains,
        "intake" => intake::measure_intake,
        "latency" => latency::measure_latency,
        "idle" => latency::measure_idle_usage,
        "quotas" => limits::measure_quotas,
        "rivals" => limits::measure_shared_quotas,
        "outages" => limits::measure_outages,
        "commands" => scale::measure_commands,
        "reconciliation" => scale::measure_reconciliation,
        "backfill" => sales::measure_backfill
    );
}

async fn create_environment(sink: &Sink, patch: &str) -> TestEnvironment {
    let base = format!(
        "server.listen = '127.0.0.1:0'
        pools.live.concurrency = 256
        [endpoints.sink]
        base_url = 'http://{}'
        budgets = 'unlimited'
        concurrency = 256
        [endpoints.sink.operations.push]
        write = {{ path = '/objects', json = '{{{{ payload }}}}' }}
        trust_response = true
        backfill_without_lookup = true",
        sink.address
    );
    TestEnvironment::from_base_config(&base, GenericProvider::default(), patch).await
}

/// Formats an offer whose payload has about 300 bytes.
fn format_offer(prefix: &str, index: usize) -> String {
    let payload =
        format!(r#"{{"order": {index}, "total": "{}.95", "note": "{index:x>250}"}}"#, index % 500);
    format!(
        r#"{{"operation": "{PUSH}", "business_key": "{prefix}-{index}", "payload": {payload}}}"#
    )
}

async fn enqueue_from_file(
    env: &TestEnvironment,
    prefix: &str,
    count: usize,
    pool: &str,
) -> Duration {
    let lines: String = (0..count).map(|index| format_offer(prefix, index) + "\n").collect();
    std::fs::write(env.directory.path().join("offers"), lines).unwrap();
    let started_at = Instant::now();
    env.run_cli(&["enqueue", PUSH, "--file", "offers", "--pool", pool]).await.assert_success();
    started_at.elapsed()
}

fn compute_rate(count: usize, duration: Duration) -> f64 {
    count as f64 / duration.as_secs_f64()
}

fn compute_median<T: Ord + Copy>(samples: &[T]) -> T {
    let mut samples = samples.to_vec();
    samples.sort();
    samples[samples.len() / 2]
}

/// Inserts `count` verified actions directly, each with its write intent and verification
/// transitions. This is faster than sending them.
async fn insert_verified_actions(env: &TestEnvironment, operation: &str, count: usize) {
    env.execute_sql(&format!(
        "with inserted as (
            insert into sluis.actions (id, operation_id, ordinal, pool, priority, business_key, idempotency_key, via, payload_hash, payload)
            select id, (select id from sluis.operations where name = '{operation}'), 0, 'live', 0, 'shop:order-' || id,
                'shop:order-' || id || ':{operation}:v1', 'sql', sha256(int8send(id)), jsonb_build_object('total', '10.10')
            from (select nextval('sluis.action_ids') from generate_series(1, {count})) n (id)
            returning id
        )
        insert into sluis.transitions (action_id, at, seq, attempts, state, reason, target_id)
        select id, now(), seq, 1, state::sluis.state, reason, case when seq = 2 then id::text end
        from inserted, (values (1, 'write_unconfirmed', null), (2, 'verified', 'read_back')) t (seq, state, reason)"
    ))
    .await;
    env.execute_sql("vacuum analyze sluis.actions, sluis.transitions").await;
}

/// Returns the peak resident memory of the process `pid`, in MiB.
fn get_peak_memory_mib(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<usize>()
        .unwrap()
        / 1024
}
