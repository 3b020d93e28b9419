//! The test environment: a database, mock providers and a configuration for one test.

mod browser;
mod cluster;
mod program;
mod shared_provider;
mod shop;
pub mod third_party;
mod tls;

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use sluis_sandbox::{
    GenericProvider, MockRequest, MockResponse, Provider, RequestKind, Sandbox, SandboxState,
};
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

pub use self::{
    browser::Browser,
    cluster::Cluster,
    program::{Daemon, Output, Program},
    shared_provider::{CompetingClient, SharedProvider},
    shop::{
        SALES_EXAMPLE, ShopFixture, compute_hmac, format_time_from_now, get_order_key,
        get_order_reference,
    },
    tls::CertificateAuthority,
};

/// The timeout of every wait. It expires only if the code under test is broken.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
pub const INVOICE: &str = "books:invoice";
/// An operation on a separate endpoint. Once it is verified, the daemon has seen all earlier work.
pub const PING: &str = "other:ping";
pub const TOKEN: &str = "s3cret-t0ken";

pub const SIGNING_KEY: &str = "whsec_c2x1aXMtdGVzdC1rZXk=";
/// The environment variables that the example configurations require.
pub const SECRETS: [(&str, &str); 10] = [
    ("CHAT_WEBHOOK", "http://127.0.0.1:9/chat"),
    ("BOOKS_TOKEN", TOKEN),
    ("PAY_KEY", TOKEN),
    ("SHOPIFY_TOKEN", TOKEN),
    ("SHOPIFY_SECRET", TOKEN),
    ("STRIPE_KEY", TOKEN),
    ("STRIPE_WEBHOOK_SECRET", TOKEN),
    ("MONEYBIRD_TOKEN", TOKEN),
    ("PUNTJES_SECRET", TOKEN),
    ("CALLBACK_SECRET", SIGNING_KEY),
];

/// The base configuration, into which each test merges a TOML patch. The value "-" removes a key.
const BASE_CONFIG: &str = r#"
server.listen = "127.0.0.1:0"
log.format = "json"
worker = { lease = "20s", shutdown_grace = "5s" }

[endpoints.books]
base_url = "PROVIDER"
auth.bearer.env = "BOOKS_TOKEN"
budgets = "unlimited"
timeout = "20s"
retry = { initial_delay = "20ms", max_delay = "200ms" }
owner = "finance"

[endpoints.books.operations.invoice]
write = { path = "/invoices", json = { reference = "{{ business_key }}", total = "{{ payload.total }}" } }
target_id = "/id"
read_back.path = "/invoices/{{ target_id }}"
expect."/total" = "{{ payload.total }}"

[endpoints.books.operations.invoice.lookup]
path = "/invoices"
query.reference = "{{ business_key }}"
items = "/data"
match."/reference" = "{{ business_key }}"
settle = "100ms"

[endpoints.other]
base_url = "BYSTANDER"
budgets = "unlimited"
operations.ping = { write = { path = "/pings", json = "{{ payload }}" }, trust_response = true }
"#;

pub const RESEND: &str = "endpoints.books.operations.invoice.lookup.if_absent = 'resend'\n";
pub const NO_LOOKUP: &str = "endpoints.books.operations.invoice.lookup = '-'\n";
/// Gives the invoice operation an `effect`, so that its actions require a manual release.
pub const INVOICE_EFFECT: &str = "[endpoints.books.operations.invoice]\neffect = 'invoice'\namount = '{{ payload.total }}'\ncurrency = 'EUR'\n";
/// For tests in which a lease must expire.
pub const SHORT_LEASE: &str = "worker.lease = '1500ms'\nendpoints.books.timeout = '2s'\n";

pub struct TestEnvironment {
    pub db: PgPool,
    pub database_url: String,
    pub provider: Sandbox,
    pub secondary_provider: Sandbox,
    pub directory: TempDir,
    pub cluster: Arc<Cluster>,
}

impl TestEnvironment {
    pub async fn new(patch: &str) -> Self {
        Self::with_provider(GenericProvider::default(), patch).await
    }

    pub async fn with_provider(provider: impl Provider, patch: &str) -> Self {
        Self::from_base_config(BASE_CONFIG, provider, patch).await
    }

    /// Configures `books` with the built-in `profile`, always pointed at loopback.
    pub async fn from_profile(profile: &str, provider: impl Provider, patch: &str) -> Self {
        let auth = match profile {
            "exact-online" => {
                "oauth = { client_id = 'app', client_secret.env = 'BOOKS_TOKEN', redirect_url = 'http://localhost/back' }"
            }
            "puntjes" => "oauth = { client_id = 'app', client_secret.env = 'BOOKS_TOKEN' }",
            _ => "bearer.env = 'BOOKS_TOKEN'",
        };
        let settings = &BASE_CONFIG[..BASE_CONFIG.find("[endpoints.books]").unwrap()];
        let other_endpoint = &BASE_CONFIG[BASE_CONFIG.find("[endpoints.other]").unwrap()..];
        let books_endpoint = format!(
            "[endpoints.books]
            profile = '{profile}'
            account = '123'
            origin = 'PROVIDER'
            release = 'automatic'
            auth.{auth}
            retry = {{ initial_delay = '20ms', max_delay = '200ms' }}"
        );
        Self::from_base_config(
            &format!("{settings}{books_endpoint}\n{other_endpoint}"),
            provider,
            patch,
        )
        .await
    }

    /// Uses the example `name` from `config/examples`. `patch` must point its endpoints at
    /// loopback.
    pub async fn from_example(name: &str, provider: impl Provider, patch: &str) -> Self {
        let example = fs::read_to_string(format!(
            "{}/../../config/examples/{name}.toml",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        Self::from_configuration(&example, provider, patch).await
    }

    /// Replaces the managed database of `configuration`. The patch must point its endpoints at loopback.
    pub async fn from_configuration(
        configuration: &str,
        provider: impl Provider,
        patch: &str,
    ) -> Self {
        let base =
            configuration.replace("managed = \"./data\"", "[server]\nlisten = '127.0.0.1:0'");
        Self::from_base_config(&base, provider, patch).await
    }

    pub async fn create_token(&self, name: &str, roles: &str) -> String {
        self.run_cli(&["token", "create", name, "--role", roles])
            .await
            .assert_success()
            .trim()
            .into()
    }

    /// Returns the CLI, authenticated with a new token for `name` with `roles`.
    pub async fn create_user_cli(&self, name: &str, roles: &str) -> Program {
        self.create_cli().with_env("SLUIS_TOKEN", &self.create_token(name, roles).await)
    }

    /// Runs `sluis authorize`, simulating the user and the browser. Returns the output after the
    /// URL.
    pub async fn authorize_oauth(&self) -> String {
        let mut command = self.create_cli().spawn(&["authorize", "books"]);
        let mut lines = BufReader::new(command.stdout.take().unwrap()).lines();
        let mut line = String::new();
        while !line.starts_with(&self.provider.get_url()) {
            line = lines
                .next_line()
                .await
                .unwrap()
                .expect("`sluis authorize` printed no authorization URL")
                .trim()
                .into();
        }
        let browser =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let redirect = browser.get(line).send().await.unwrap();
        command
            .stdin
            .take()
            .unwrap()
            .write_all(redirect.headers()["location"].as_bytes())
            .await
            .unwrap();
        let mut output = String::new();
        lines.into_inner().read_to_string(&mut output).await.unwrap();
        assert!(command.wait().await.unwrap().success(), "{output}");
        output
    }

    /// Waits for a hold with `cause`, and returns the text of its first event.
    pub async fn wait_for_hold(&self, cause: &str) -> String {
        let hold_filter = format!("from sluis.holds where cause = '{cause}'");
        self.wait_until(&format!("select exists (select {hold_filter})")).await;
        self.query_text(&format!("select event from sluis.hold_events where hold_id in (select id {hold_filter}) order by at limit 1")).await
    }

    pub async fn wait_until_holds_lifted(&self) {
        self.wait_until("select not exists (select from sluis.holds where lifted_at is null)")
            .await;
    }

    /// Returns every row of the ledger's tables as text.
    pub async fn dump_tables(&self) -> String {
        let mut rows = self
            .query_text("select string_agg(convert_from(body, 'UTF8'), '') from sluis.transitions")
            .await;
        for table in self
            .query_text(
                "select string_agg(tablename, ' ') from pg_tables where schemaname = 'sluis'",
            )
            .await
            .split(' ')
        {
            rows += &self
                .query_text(&format!("select string_agg(t::text, '') from sluis.{table} t"))
                .await;
        }
        rows + &self
            .query_text(
                "select string_agg(encode(ciphertext, 'escape'), '') from sluis.oauth_tokens",
            )
            .await
    }

    /// Counts the provider's responses with status 429 or a `THROTTLED` error.
    pub fn count_throttled_requests(&self) -> usize {
        let is_throttle = |response: &MockResponse| {
            response.status == 429 || String::from_utf8_lossy(&response.body).contains("THROTTLED")
        };
        self.provider
            .lock_state()
            .request_log
            .iter()
            .filter(|recorded| is_throttle(&recorded.response))
            .count()
    }

    pub async fn from_base_config(base: &str, provider: impl Provider, patch: &str) -> Self {
        Self::in_cluster(Cluster::get_shared().await, base, provider, patch).await
    }

    pub async fn in_cluster(
        cluster: Arc<Cluster>,
        base: &str,
        provider: impl Provider,
        patch: &str,
    ) -> Self {
        let url = cluster.create_database().await;
        let env = Self {
            db: sqlx::postgres::PgPoolOptions::new().max_connections(6).connect_lazy(&url).unwrap(),
            provider: start_sandbox(provider).await,
            secondary_provider: start_sandbox(GenericProvider::default()).await,
            directory: tempfile::tempdir().unwrap(),
            database_url: url,
            cluster,
        };
        fs::write(env.get_config_path(), env.substitute_addresses(base)).unwrap();
        env.patch_config(&format!("database.url = '{}'", env.database_url));
        env.patch_config(patch);
        env.run_cli(&["migrate"]).await.assert_success();
        env
    }

    pub fn get_config_path(&self) -> PathBuf {
        self.directory.path().join("sluis.toml")
    }

    pub fn patch_config(&self, patch: &str) {
        let mut config = fs::read_to_string(self.get_config_path()).unwrap().parse().unwrap();
        merge_tables(&mut config, self.substitute_addresses(patch).parse().unwrap());
        fs::write(self.get_config_path(), config.to_string()).unwrap();
    }

    fn substitute_addresses(&self, toml: &str) -> String {
        toml.replace("PROVIDER", &self.provider.get_url())
            .replace("BYSTANDER", &self.secondary_provider.get_url())
    }

    pub fn create_cli(&self) -> Program {
        SECRETS
            .iter()
            .fold(Program::in_directory(self.directory.path()), |program, (name, value)| {
                program.with_env(name, value)
            })
    }

    pub async fn run_cli(&self, arguments: &[&str]) -> Output {
        self.create_cli().run(arguments).await
    }

    pub async fn start_daemon(&self) -> Daemon {
        self.create_cli().start_daemon().await
    }

    pub async fn explain_action(&self, key: &str) -> String {
        self.run_cli(&["explain", key]).await.assert_success()
    }

    pub async fn get_status(&self) -> Value {
        serde_json::from_str(&self.run_cli(&["status", "--json"]).await.assert_success()).unwrap()
    }

    /// Offers an invoice with a total of 10.10.
    pub async fn enqueue_invoice(&self, key: &str) {
        self.enqueue_action(INVOICE, key, r#"{"total": "10.10"}"#).await;
    }

    /// Offers invoices with the business keys `{prefix}-1` to `{prefix}-{count}`.
    pub async fn enqueue_invoices(&self, prefix: &str, count: usize, pool: &str) {
        self.execute_sql(&format!(
            "select count(*) from sluis.enqueue_json((
                select jsonb_agg(jsonb_build_object('operation', '{INVOICE}', 'pool', '{pool}',
                    'business_key', '{prefix}-' || n, 'payload', jsonb_build_object('total', n || '.50')) order by n)
                from generate_series(1, {count}) n))"
        ))
        .await;
    }

    /// Returns the `outcome` column of `sluis.enqueue`.
    pub async fn enqueue_action(&self, operation: &str, key: &str, payload: &str) -> String {
        self.enqueue_action_version(operation, key, payload, None).await
    }

    pub async fn enqueue_action_version(
        &self,
        operation: &str,
        key: &str,
        payload: &str,
        version: Option<&str>,
    ) -> String {
        let query = sqlx::query_scalar(
            "select outcome from sluis.enqueue($1, $2, $3::jsonb, source_version => $4)",
        );
        query
            .bind(operation)
            .bind(key)
            .bind(payload)
            .bind(version)
            .fetch_one(&self.db)
            .await
            .unwrap()
    }

    /// Sends two pings in sequence, after which the daemon has had the opportunity to send every
    /// action that was ready before.
    pub async fn ping_daemon(&self) {
        for _ in 0..2 {
            let key = format!("ping-{}", uuid::Uuid::new_v4());
            self.enqueue_action(PING, &key, "{}").await;
            self.wait_for_state(&key, "verified").await;
        }
    }

    pub async fn execute_sql(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.db).await.unwrap();
    }

    /// Returns the scalar result of `sql` as text, or an empty string if it is null or has no rows.
    pub async fn query_text(&self, sql: &str) -> String {
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("select coalesce(({sql})::text, '')")));
        query.fetch_one(&self.db).await.unwrap()
    }

    pub async fn count_actions(&self, condition: &str) -> usize {
        self.query_text(&format!("select count(*) from sluis.ledger where {condition}"))
            .await
            .parse()
            .unwrap()
    }

    /// Returns `column` of the ledger row with the business key `key`.
    pub async fn get_ledger_column(&self, key: &str, column: &str) -> String {
        self.query_text(&format!("select {column} from sluis.ledger where business_key = '{key}'"))
            .await
    }

    /// Returns the state history of the action `key`, without consecutive duplicates.
    pub async fn get_state_history(&self, key: &str) -> String {
        let history = format!(
            "select string_agg(h.state, ' ' order by step) from sluis.history h
            join sluis.ledger l on l.id = action_id where business_key = '{key}'"
        );
        let history = self.query_text(&history).await;
        let mut states: Vec<_> = history.split(' ').collect();
        states.dedup();
        states.join(" ")
    }

    /// Polls until `sql` returns true.
    pub async fn wait_until(&self, sql: &str) {
        let started_at = Instant::now();
        loop {
            let polled_at = Instant::now();
            if self.query_text(sql).await == "true" {
                return;
            }
            if started_at.elapsed() > WAIT_TIMEOUT {
                panic!(
                    "timed out waiting for query to return true: {sql}\n{}",
                    self.run_cli(&["status"]).await.stdout
                );
            }
            tokio::time::sleep(Duration::from_millis(10) + polled_at.elapsed() * 4).await;
        }
    }

    /// Waits until the action `key` has `state`, which is a state name or `state/reason`.
    pub async fn wait_for_state(&self, key: &str, state: &str) {
        self.wait_until(&format!(
            "select bool_and('{state}' in (state, concat(state, '/', reason))) from sluis.ledger where business_key = '{key}'"
        ))
        .await;
    }

    /// Waits until every action is in a final state or needs a manual decision.
    pub async fn wait_until_idle(&self) {
        self.wait_until(
            "select not exists (select from sluis.queue where not sluis.needs_review(state))",
        )
        .await;
    }

    pub async fn wait_for_request(&self, predicate: impl Fn(&SandboxState) -> bool) {
        wait_for_request(&self.provider, predicate).await;
    }

    pub async fn wait_for_writes(&self, count: usize) {
        self.wait_for_request(|state| {
            state.request_log.len() >= count
                && state.iter_requests(RequestKind::Write).count() >= count
        })
        .await;
    }

    pub fn get_requests(&self, kind: RequestKind) -> Vec<MockRequest> {
        self.provider
            .lock_state()
            .iter_requests(kind)
            .map(|recorded| recorded.request.clone())
            .collect()
    }

    pub fn get_writes(&self) -> Vec<MockRequest> {
        self.get_requests(RequestKind::Write)
    }

    pub fn get_objects(&self, collection: &str) -> Vec<Value> {
        self.provider.lock_state().objects.get_all(collection).to_vec()
    }

    /// Counts the provider's invoices by reference.
    pub fn count_invoices_by_reference(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for invoice in self.get_objects("invoices") {
            *counts.entry(invoice["reference"].as_str().unwrap().into()).or_default() += 1;
        }
        counts
    }

    #[track_caller]
    pub fn assert_one_invoice_each(&self, count: usize) {
        let invoices = self.count_invoices_by_reference();
        assert_eq!(
            invoices.iter().find(|(_, invoice_count)| **invoice_count > 1),
            None,
            "duplicate invoice"
        );
        assert_eq!(invoices.len(), count);
    }

    /// Inserts an invoice directly into the provider's store, and returns its id.
    pub fn insert_invoice(&self, reference: &str, total: &str) -> String {
        let objects = &mut self.provider.lock_state().objects;
        let id = objects.allocate_id();
        objects.upsert(
            "invoices",
            id,
            serde_json::json!({"id": id, "reference": reference, "total": total}),
        );
        id.to_string()
    }
}

pub async fn wait_for_request(provider: &Sandbox, predicate: impl Fn(&SandboxState) -> bool) {
    tokio::time::timeout(WAIT_TIMEOUT, provider.wait_until(predicate))
        .await
        .expect("timed out waiting for a request to the provider");
}

pub async fn start_sandbox(provider: impl Provider) -> Sandbox {
    Sandbox::start(([127, 0, 0, 1], 0).into(), provider).await.unwrap()
}

#[track_caller]
pub fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn merge_tables(base: &mut toml::Table, patch: toml::Table) {
    for (key, value) in patch {
        match (base.get_mut(&key), value) {
            (_, toml::Value::String(text)) if text == "-" => _ = base.remove(&key),
            (Some(toml::Value::Table(base)), toml::Value::Table(patch)) => {
                merge_tables(base, patch)
            }
            (_, value) => _ = base.insert(key, value),
        }
    }
}

/// Sends a GET, or a POST if `body` is set. Returns the status and the JSON body.
pub async fn call_api(
    daemon: &Daemon,
    token: &str,
    path: &str,
    body: Option<Value>,
) -> (u16, Value) {
    let client = reqwest::Client::new();
    let request = body.map_or(client.get(daemon.get_url(path)), |body| {
        client.post(daemon.get_url(path)).body(body.to_string())
    });
    let response = request.bearer_auth(token).send().await.unwrap();
    (
        response.status().as_u16(),
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default(),
    )
}
