//! A seeded fault-injection campaign against three replicas. The seed determines the faults, but
//! not their timing.

mod books;
mod checker;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sluis_sandbox::{Fault, FaultAction, RequestKind::*, Sandbox};
use tokio::time::sleep;

use self::{books::RecordingProvider, checker::RequestStats};
use crate::support::*;

/// The last two have resend rules that are unsafe if a process is stopped for long enough.
const ENDPOINTS: [&str; 5] = ["keyed", "plain", "batch", "resend", "brief"];
/// The short freeze exceeds the lease, but not lease plus timeout. The long freeze exceeds the sum
/// of lease, timeout and `settle`.
const FREEZE_DURATIONS: [Duration; 2] = [Duration::from_millis(2200), Duration::from_secs(6)];
/// Longer than the idempotency key window of the endpoint `brief`.
const OUTAGE_DURATION: Duration = Duration::from_secs(7);
const FAULT_INTERVAL: Duration = Duration::from_millis(300);

struct ProviderFixture {
    name: &'static str,
    recorder: SharedProvider<RecordingProvider>,
    sandbox: Sandbox,
    request_stats: RequestStats,
    down_until: Option<Instant>,
}

struct Campaign {
    env: TestEnvironment,
    providers: Vec<ProviderFixture>,
    /// Each replica, with the end time of its freeze (SIGSTOP) if it is frozen.
    replicas: Vec<(Daemon, Option<Instant>)>,
    long_freezes: bool,
    random: Xoshiro256PlusPlus,
    offered_count: usize,
    resume_times: Vec<Instant>,
    fault_counts: BTreeMap<&'static str, usize>,
}

fn build_default_faults() -> Vec<Fault> {
    let repeat_fault = |kind, every| Fault::on(kind).every(every).always();
    vec![
        repeat_fault(Write, 53).then(FaultAction::Drop),
        repeat_fault(Write, 211).status(503).commit(true),
        repeat_fault(Write, 499).status(500),
        repeat_fault(Write, 997).then(FaultAction::Drop).commit(false),
        repeat_fault(Write, 401).delay_ms(2500),
        repeat_fault(Write, 1499).status(429).header("retry-after", 1),
        repeat_fault(Read, 97).status(502),
        repeat_fault(Read, 199).then(FaultAction::Drop),
    ]
}

impl Campaign {
    async fn new(seed: u64, long_freezes: bool) -> Self {
        let mut providers = Vec::new();
        let mut patch = String::new();
        for name in ENDPOINTS {
            let recorder = SharedProvider::new(RecordingProvider::with_key_window(
                Duration::from_secs(if name == "brief" { 6 } else { 86_400 }),
            ));
            let sandbox = start_sandbox(recorder.clone_handle()).await;
            sandbox.lock_state().faults = build_default_faults();
            if name == "plain" {
                // Ensures that a write is in flight during the first freeze.
                sandbox.lock_state().faults.insert(0, Fault::on(Write).delay_ms(2500));
            }
            patch += &format!("endpoints.{name}.base_url = '{}'\n", sandbox.get_url());
            providers.push(ProviderFixture {
                name,
                recorder,
                sandbox,
                request_stats: RequestStats::default(),
                down_until: None,
            });
        }
        let base = include_str!("sluis.toml")
            .replace("./", concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recovery/chaos/"));
        let env = TestEnvironment::in_cluster(
            Cluster::start_private().await,
            &base,
            RecordingProvider::default(),
            &patch,
        )
        .await;
        let replicas = vec![
            (env.start_daemon().await, None),
            (env.start_daemon().await, None),
            (env.start_daemon().await, None),
        ];
        Self {
            env,
            providers,
            replicas,
            long_freezes,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            offered_count: 0,
            resume_times: Vec::new(),
            fault_counts: BTreeMap::new(),
        }
    }

    /// Offers actions until `count` have been offered, retrying until the database acknowledges
    /// them. A few are withdrawn immediately afterwards.
    async fn offer_up_to(&mut self, count: usize) {
        let kind_count = if self.long_freezes { 4 } else { 6 };
        let build_offer = |index: usize| match (index % kind_count, index % 1009) {
            (1, _) => {
                let parent = json!({"operation": "keyed:make", "business_key": format!("o-{}", index - 1), "into": "parent"});
                json!({"operation": "plain:make", "business_key": format!("after-o-{}", index - 1), "payload": {}, "after": [parent]})
            }
            (kind, remainder) => {
                let suffix = if kind == 0 {
                    ""
                } else {
                    ["bad", "gone", "gone", "gone"].get(remainder).unwrap_or(&"")
                };
                json!({"operation": format!("{}:make", ENDPOINTS[kind.max(1) - 1]), "business_key": format!("o-{index}{suffix}"), "payload": {}})
            }
        };
        let offers: Vec<_> = (self.offered_count..count).map(build_offer).collect();
        let mut withdrawals: Vec<_> = offers
            .iter()
            .filter(|offer| offer["business_key"].as_str().unwrap().ends_with("gone"))
            .cloned()
            .collect();
        withdrawals.iter_mut().for_each(|offer| offer["withdraw"] = true.into());
        for offers in [json!(offers), json!(withdrawals)] {
            let started_at = Instant::now();
            while let Err(error) = sqlx::query("select sluis.enqueue_json($1)")
                .bind(&offers)
                .execute(&self.env.db)
                .await
            {
                assert!(started_at.elapsed() < WAIT_TIMEOUT, "{error}");
                self.supervise_replicas().await;
            }
        }
        self.offered_count = count;
    }

    /// Ends expired freezes and outages, and restarts a replica that exited because the database
    /// was unavailable, as a supervisor would.
    async fn supervise_replicas(&mut self) {
        for (daemon, frozen_until) in &mut self.replicas {
            if frozen_until.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                self.resume_times.push(Instant::now());
                daemon.send_signal(Signal::CONT);
            }
            // The ledger's constraints are a fallback, which the daemon must never violate.
            let log = daemon.get_log();
            let is_failure = |line: &&str| line.contains("panicked") || line.contains("violates");
            assert_eq!(log.lines().find(is_failure), None, "{log}");
            if daemon.has_exited() {
                *daemon = self.env.create_cli().spawn_daemon();
                *frozen_until = None;
            }
        }
        for ProviderFixture { sandbox, request_stats, down_until, .. } in &mut self.providers {
            let mut state = sandbox.lock_state();
            state.request_log.drain(..).for_each(|recorded| request_stats.record_request(recorded));
            if down_until.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                state.faults = build_default_faults();
            }
        }
        sleep(Duration::from_millis(20)).await;
    }

    /// The first eight values of `iteration` select fixed faults, so that a short campaign has each
    /// kind.
    async fn inject_fault(&mut self, iteration: usize) {
        let kind = if iteration < 8 {
            [16, 12, 0, 19, 14, 12, 17, 18][iteration]
        } else {
            self.random.random_range(0..20)
        };
        let replica_index = self.random.random_range(0..3);
        let provider_index = if iteration < 8 { 4 } else { self.random.random_range(0..5) };
        let replica_index = if kind == 12 {
            self.find_oldest_writer().await.unwrap_or(replica_index)
        } else {
            replica_index
        };
        let (daemon, frozen_until) = &mut self.replicas[replica_index];
        let is_up = daemon.get_log().contains("\"ready\"")
            && frozen_until.is_none()
            && !daemon.has_exited();
        let sessions = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() and usename = user";
        let name = match kind {
            0..12 if is_up => {
                std::mem::replace(daemon, self.env.create_cli().spawn_daemon()).kill().await;
                "kills"
            }
            12 | 13
                if is_up
                    && self
                        .resume_times
                        .last()
                        .is_none_or(|resumed_at| resumed_at.elapsed() > FAULT_INTERVAL) =>
            {
                daemon.send_signal(Signal::STOP);
                *frozen_until =
                    Some(Instant::now() + FREEZE_DURATIONS[usize::from(self.long_freezes)]);
                "freezes"
            }
            14 | 15 if is_up => {
                daemon.send_signal(Signal::HUP);
                "reloads"
            }
            16 if self.providers[provider_index].down_until.is_none()
                && (iteration == 0 || self.random.random()) =>
            {
                let ProviderFixture { sandbox, down_until, .. } =
                    &mut self.providers[provider_index];
                sandbox.lock_state().faults =
                    vec![Fault::default().always().status(503).commit(true)];
                *down_until = Some(Instant::now() + OUTAGE_DURATION);
                "outages"
            }
            17 | 18 => {
                let sql = format!("select pg_terminate_backend(pid) {sessions} and random() < 0.5");
                _ = sqlx::query(sqlx::AssertSqlSafe(sql)).execute(&self.env.db).await;
                "terminated connections"
            }
            // When a backend is killed, PostgreSQL closes all connections and recovers from its
            // WAL.
            19 => match sqlx::query_scalar(sqlx::AssertSqlSafe(format!("select pid {sessions}")))
                .fetch_one(&self.env.db)
                .await
            {
                Ok(pid) if kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).is_ok() => {
                    "database crashes"
                }
                _ => return,
            },
            _ => return,
        };
        *self.fault_counts.entry(name).or_default() += 1;
    }

    /// Returns the index of the replica with the oldest in-flight write. After a freeze, it tries
    /// to record a stale result.
    async fn find_oldest_writer(&self) -> Option<usize> {
        let query = sqlx::query_scalar::<_, String>(
            "select leased_by::text from sluis.queue
            where leased_by is not null and state = 'write_unconfirmed' order by since limit 1",
        );
        let worker = query.fetch_one(&self.env.db).await.ok()?;
        self.replicas.iter().position(|(daemon, _)| daemon.get_log().contains(&worker))
    }

    /// Resumes holds that need an operator, until every open action depends on a manual decision.
    async fn wait_until_idle(&mut self) {
        let pending_count_query = "select count(*) from sluis.queue where not sluis.needs_review(state) and waits_for is null";
        let mut min_pending_count = i64::MAX;
        let mut last_progress_at = Instant::now();
        while min_pending_count > 0 {
            self.supervise_replicas().await;
            self.resume_holds().await;
            if let Ok(count) =
                sqlx::query_scalar::<_, i64>(pending_count_query).fetch_one(&self.env.db).await
                && count < min_pending_count
            {
                min_pending_count = count;
                last_progress_at = Instant::now();
            }
            assert!(
                last_progress_at.elapsed() < WAIT_TIMEOUT,
                "timed out waiting for the queue to become idle: {}",
                self.env.run_cli(&["status"]).await.stdout
            );
        }
    }

    async fn resume_holds(&mut self) {
        let has_manual_hold = sqlx::query_scalar(
            "select exists (select from sluis.holds where lifted_at is null and stage = 0 and until is null)",
        );
        if has_manual_hold.fetch_one(&self.env.db).await.unwrap_or(false) {
            // Not awaited, so that it cannot delay the end of a freeze.
            let program = self.env.create_cli();
            tokio::spawn(async move { program.run(&["resume"]).await });
        }
    }

    /// Simulates a reviewer who resolves each item according to the provider's objects. Returns the
    /// number of decisions by operation and decision kind.
    async fn resolve_review_items(&mut self) -> BTreeMap<String, usize> {
        let token = self.env.create_token("finance", "operations").await;
        let mut decision_counts = BTreeMap::new();
        let daemon = self.env.start_daemon().await;
        loop {
            // An object that appears late closes its review item automatically, and needs no
            // decision.
            sleep(Duration::from_secs(2)).await;
            self.wait_until_idle().await;
            let query = sqlx::query_as(
                "select id, operation, business_key, may_exist from sluis.ledger where state in ('needs_review', 'failed')",
            );
            let items: Vec<(i64, String, String, bool)> =
                query.fetch_all(&self.env.db).await.unwrap();
            if items.is_empty() {
                return decision_counts;
            }
            for (id, operation, key, may_exist) in items {
                let decision = match self.get_actual_id(&operation, &key) {
                    Some(id) => {
                        json!({"way": "exists", "target_id": id.to_string(), "why": "the object exists"})
                    }
                    None if key.ends_with("bad") && may_exist => {
                        json!({"way": "cancel", "reversed": true, "why": "the provider always rejects this key"})
                    }
                    None => {
                        json!({"way": if may_exist { "absent" } else { "retry" }, "why": "the object does not exist"})
                    }
                };
                if call_api(
                    &daemon,
                    &token,
                    &format!("/v1/review/action-{id}"),
                    Some(decision.clone()),
                )
                .await
                .0 == 200
                {
                    *decision_counts
                        .entry(format!("{operation} {}", decision["way"].as_str().unwrap()))
                        .or_default() += 1;
                }
            }
        }
    }
}

async fn run_campaign(
    seed: u64,
    action_count: usize,
    target_kill_count: usize,
    long_freezes: bool,
) {
    let mut campaign = Campaign::new(seed, long_freezes).await;
    for iteration in 0.. {
        let kill_count = campaign.fault_counts.get("kills").copied().unwrap_or(0);
        if kill_count >= target_kill_count
            && campaign.offered_count == action_count
            && iteration >= 8
        {
            break;
        }
        // Offers are spread over the whole period of fault injection.
        let target_count =
            action_count * (kill_count + 1).min(target_kill_count) / target_kill_count;
        campaign
            .offer_up_to(
                target_count.min(campaign.offered_count + action_count / target_kill_count / 2 + 1),
            )
            .await;
        let next_fault_at =
            Instant::now() + FAULT_INTERVAL.mul_f32(campaign.random.random_range(0.1..2.0));
        while Instant::now() < next_fault_at {
            campaign.supervise_replicas().await;
        }
        campaign.inject_fault(iteration).await;
        campaign.resume_holds().await;
    }

    while campaign.replicas.iter().any(|(_, frozen_until)| frozen_until.is_some())
        || campaign.providers.iter().any(|provider| provider.down_until.is_some())
    {
        campaign.supervise_replicas().await;
    }
    campaign.providers.iter().for_each(|provider| provider.sandbox.lock_state().faults.clear());
    campaign.wait_until_idle().await;
    campaign.check_ledger(false).await;
    let decision_counts = campaign.resolve_review_items().await;
    campaign.check_ledger(true).await;
    campaign.check_requests();

    let in_doubt_count = campaign.env.query_text("select count(distinct action_id) from sluis.transitions where reason = 'outcome_unknown'").await;
    let resume_count = campaign
        .env
        .query_text("select count(*) from sluis.hold_events where event like 'resumed%'")
        .await;
    let decision_count: usize = decision_counts.values().sum();
    println!(
        "seed {seed}, {action_count} actions, {:?}: {in_doubt_count} in doubt, {decision_count} manual decisions {decision_counts:?}, {resume_count} manual resumes",
        campaign.fault_counts
    );
    for (daemon, _) in campaign.replicas {
        daemon.wait_for_log("\"ready\"", 1).await;
        daemon.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn short_campaign_has_no_duplicate_or_lost_writes() {
    run_campaign(1, 3000, 8, false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run `make chaos`"]
async fn full_campaign_has_no_duplicate_or_lost_writes() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    for long_freezes in [false, true] {
        run_campaign(seed, 100_000, 100, long_freezes).await;
    }
}
