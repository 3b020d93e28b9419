//! graphile_worker with its fastest settings. `fill COUNT` adds jobs and prints the duration in
//! microseconds; `work` posts each job to SINK.

use std::{
    env,
    error::Error,
    sync::LazyLock,
    time::{Duration, Instant},
};

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(reqwest::Client::new);
static SINK: LazyLock<String> = LazyLock::new(|| env::var("SINK").expect("SINK is set"));

#[derive(Clone, Serialize, Deserialize)]
struct Push(Value);

impl TaskHandler for Push {
    const IDENTIFIER: &'static str = "push";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        let request = CLIENT.post(&*SINK).header("content-type", "application/json");
        let response = request.body(self.0.to_string()).send().await?;
        response.error_for_status()?.bytes().await.map(drop)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let worker = WorkerOptions::default()
        .database_url(&env::var("DATABASE_URL")?)
        .concurrency(24)
        .local_queue(LocalQueueConfig::default().with_size(500))
        .complete_job_batch_delay(Duration::from_millis(5))
        .define_job::<Push>()
        .init()
        .await?;
    let Some(count) = env::args().nth(2) else { return Ok(worker.run().await?) };

    let spec = JobSpec::default();
    let build_job = |index: usize| {
        let total = format!("{}.95", index % 500);
        (Push(json!({"order": index, "total": total, "note": format!("{index:x>250}")})), &spec)
    };
    let jobs = Vec::from_iter((0..count.parse()?).map(build_job));
    let utils = worker.create_utils();
    let started_at = Instant::now();
    for jobs in jobs.chunks(1000) {
        utils.add_jobs::<Push>(jobs).await?;
    }
    println!("{}", started_at.elapsed().as_micros());
    Ok(())
}
