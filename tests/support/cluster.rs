//! A PostgreSQL server shared by concurrent tests, with one database per test.

use std::sync::{Arc, Weak};

use sluis_store::db::managed::ManagedPostgres;
use sqlx::{AssertSqlSafe, ConnectOptions};
use tempfile::TempDir;
use tokio::sync::Mutex;

static SHARED: Mutex<Weak<Cluster>> = Mutex::const_new(Weak::new());

pub struct Cluster {
    server: ManagedPostgres,
    _directory: TempDir,
}

impl Cluster {
    pub async fn get_shared() -> Arc<Self> {
        let mut shared = SHARED.lock().await;
        if let Some(cluster) = shared.upgrade() {
            return cluster;
        }
        let cluster = Self::start_private().await;
        *shared = Arc::downgrade(&cluster);
        cluster
    }

    /// Starts an unshared server, for a test that crashes it.
    pub async fn start_private() -> Arc<Self> {
        let directory = tempfile::tempdir().unwrap();
        let cluster = Arc::new(Self {
            server: ManagedPostgres::start(directory.path()).unwrap(),
            _directory: directory,
        });
        // An unprivileged role, since sluis must not require a superuser.
        cluster.execute_as_superuser("create role shop login").await;
        cluster
    }

    /// Creates a database and returns its URL.
    pub async fn create_database(&self) -> String {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        self.execute_as_superuser(&format!("create database {name} owner shop")).await;
        format!(
            "postgres://shop@localhost:5432/{name}?host={}",
            self.server.get_socket_directory().display()
        )
    }

    pub fn get_socket_directory(&self) -> &std::path::Path {
        self.server.get_socket_directory()
    }

    pub async fn execute_as_superuser(&self, sql: &str) {
        let mut connection = self.server.get_address().0.connect().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    }
}
