//! Bulk enqueue throughput from a single client.

use std::time::{Duration, Instant};

use crate::{
    ACTION_COUNT, PUSH, compute_median, compute_rate, create_environment, enqueue_from_file,
    format_offer, peers::Peer, sink::Sink,
};

pub async fn measure_intake() {
    let methods = [
        "graphile_worker",
        "pg-boss",
        "a file",
        "the same file again",
        "SQL arrays",
        "HTTP arrays",
        "a SQL call each",
    ];
    let mut results = methods.map(|_| Vec::new());
    for _ in 0..3 {
        for (method, results) in methods.iter().zip(&mut results) {
            results.push(time_intake(method).await);
        }
    }
    for (method, runs) in methods.iter().zip(&results) {
        println!(
            "intake, {method}: {:.0}/s ({:.2} of the first)",
            compute_rate(ACTION_COUNT, compute_median(runs)),
            compute_median(&results[0]).div_duration_f64(compute_median(runs))
        );
    }
}

async fn time_intake(method: &str) -> Duration {
    let sink = Sink::start().await;
    let env = create_environment(&sink, "").await;
    let offers: Vec<_> = (0..ACTION_COUNT).map(|index| format_offer("o", index)).collect();
    let arrays: Vec<_> =
        offers.chunks(1000).map(|chunk| format!("[{}]", chunk.join(","))).collect();
    env.run_cli(&["pause"]).await.assert_success();
    let token = env.create_token("bench", "producer").await;
    let daemon = env.start_daemon().await;
    let client = reqwest::Client::new();
    env.cluster.execute_as_superuser("checkpoint").await;

    let started_at = Instant::now();
    match method {
        "graphile_worker" => return Peer::Graphile.enqueue_jobs(&env, &sink, ACTION_COUNT).await,
        "pg-boss" => return Peer::PgBoss.enqueue_jobs(&env, &sink, ACTION_COUNT).await,
        "a file" => return enqueue_from_file(&env, "o", ACTION_COUNT, "live").await,
        "the same file again" => {
            enqueue_from_file(&env, "o", ACTION_COUNT, "live").await;
            return enqueue_from_file(&env, "o", ACTION_COUNT, "live").await;
        }
        "SQL arrays" => {
            for array in arrays {
                sqlx::query("select count(*) from sluis.enqueue_json($1::jsonb)")
                    .bind(array)
                    .execute(&env.db)
                    .await
                    .unwrap();
            }
        }
        "HTTP arrays" => {
            for array in arrays {
                assert_eq!(
                    client
                        .post(daemon.get_url("/v1/actions"))
                        .bearer_auth(&token)
                        .body(array)
                        .send()
                        .await
                        .unwrap()
                        .status(),
                    201
                );
            }
        }
        _ => {
            let enqueue_call = format!(
                "sluis.enqueue('{PUSH}', 'o-' || n, jsonb_build_object('note', lpad(n::text, 290)))"
            );
            env.execute_sql(&format!(
                "select count({enqueue_call}) from generate_series(1, {ACTION_COUNT}) n"
            ))
            .await;
        }
    }
    started_at.elapsed()
}
