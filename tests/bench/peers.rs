//! The job queues that sluis is compared with, which `make bench` builds separately.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use tokio::process::{Child, Command};

use crate::{sink::Sink, support::*};

const BUILD_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/peers");

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    PgBoss,
    Graphile,
}

impl Peer {
    /// Enqueues `count` jobs with the peer's bulk API, and returns the duration that it reports.
    pub async fn enqueue_jobs(self, env: &TestEnvironment, sink: &Sink, count: usize) -> Duration {
        let output = self
            .build_command(env, sink.address)
            .args(["fill", &count.to_string()])
            .stderr(Stdio::inherit())
            .output()
            .await
            .unwrap();
        Duration::from_micros(String::from_utf8_lossy(&output.stdout).trim().parse().unwrap())
    }

    pub fn start_worker(self, env: &TestEnvironment, sink: SocketAddr) -> Child {
        self.build_command(env, sink).arg("work").spawn().unwrap()
    }

    /// Returns a query that is true once every job is recorded as completed.
    pub fn get_completion_query(self) -> &'static str {
        match self {
            Self::PgBoss => {
                "select not exists (select from pgboss.job where name = 'push' and state < 'completed')"
            }
            Self::Graphile => "select not exists (select from graphile_worker._private_jobs)",
        }
    }

    fn build_command(self, env: &TestEnvironment, sink: SocketAddr) -> Command {
        let (program, arguments) = match self {
            Self::PgBoss => ("node".into(), vec![format!("{BUILD_DIRECTORY}/pg-boss/peer.ts")]),
            Self::Graphile => (format!("{BUILD_DIRECTORY}/release/graphile-peer"), Vec::new()),
        };
        let mut command = Command::new::<String>(program);
        command
            .args(arguments)
            .env("DATABASE_URL", &env.database_url)
            .env("SINK", format!("http://{sink}/objects"))
            .kill_on_drop(true);
        command
    }
}
