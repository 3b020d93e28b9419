//! Third-party mock servers on loopback, and a proxy that drops their responses.

use std::{
    io,
    net::SocketAddr,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use super::WAIT_TIMEOUT;

pub const STRIPE_KEY: &str = "sk_test_12345";

pub struct ThirdPartyServer {
    pub address: SocketAddr,
    _child: Child,
}

impl ThirdPartyServer {
    /// `build_command` receives a free port, and returns the program and its arguments.
    pub async fn start(build_command: impl FnOnce(u16) -> Vec<String>) -> Self {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let arguments = build_command(address.port());
        let child = Command::new(&arguments[0])
            .args(&arguments[1..])
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let started_at = Instant::now();
        while TcpStream::connect(address).await.is_err() {
            assert!(started_at.elapsed() < WAIT_TIMEOUT, "{} did not start", arguments[0]);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Self { address, _child: child }
    }

    /// Sends a GET to the Stripe API, or a POST if `form` is set.
    pub async fn call_stripe(&self, path: &str, form: Option<&str>) -> Value {
        let client = reqwest::Client::new();
        let url = format!("http://{}{path}", self.address);
        let request = match form {
            Some(form) => client
                .post(url)
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form.to_owned()),
            None => client.get(url),
        };
        let response =
            request.bearer_auth(STRIPE_KEY).send().await.unwrap().error_for_status().unwrap();
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
    }
}

/// Forwards every request, and closes the connection instead of forwarding the response to every
/// `drop_interval`-th POST.
pub struct DroppingProxy {
    pub address: SocketAddr,
    post_count: Arc<AtomicUsize>,
    drop_interval: usize,
}

impl DroppingProxy {
    pub async fn start(server: SocketAddr, drop_interval: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            post_count: Arc::default(),
            drop_interval,
        };
        let post_count = proxy.post_count.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward_connection(client, server, post_count.clone(), drop_interval));
            }
        });
        proxy
    }

    pub fn get_dropped_count(&self) -> usize {
        self.post_count.load(Relaxed) / self.drop_interval
    }
}

async fn forward_connection(
    mut client: TcpStream,
    server: SocketAddr,
    post_count: Arc<AtomicUsize>,
    drop_interval: usize,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let mut request = vec![0; 1 << 16];
    let mut response = vec![0; 1 << 16];
    let mut should_drop = false;
    loop {
        tokio::select! {
            length = client.read(&mut request) => match &request[..length?] {
                [] => return Ok(()),
                bytes => {
                    should_drop |= bytes.starts_with(b"POST ") && (post_count.fetch_add(1, Relaxed) + 1).is_multiple_of(drop_interval);
                    server.write_all(bytes).await?;
                }
            },
            length = server.read(&mut response) => match &response[..length?] {
                bytes if bytes.is_empty() || should_drop => return Ok(()),
                bytes => client.write_all(bytes).await?,
            },
        }
    }
}
