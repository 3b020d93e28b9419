//! A minimal HTTP server, so that it uses little CPU during a benchmark.

use std::{net::SocketAddr, time::Instant};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 8\r\n\r\n{\"id\":1}";

/// The arrival time of a POST, and whether its payload has `"live":true`.
type Post = (Instant, bool);

pub struct Sink {
    pub address: SocketAddr,
    posts: mpsc::UnboundedReceiver<Post>,
}

impl Sink {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (post_sender, posts) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve_connection(socket, post_sender.clone()));
            }
        });
        Self { address, posts }
    }

    pub async fn receive_post(&mut self) -> Post {
        self.posts.recv().await.unwrap()
    }
}

/// A GET ends with its headers, and each POST body is an object whose only `}` is its last byte.
async fn serve_connection(
    mut socket: TcpStream,
    post_sender: mpsc::UnboundedSender<Post>,
) -> std::io::Result<()> {
    let mut request = Vec::with_capacity(2048);
    while socket.read_buf(&mut request).await? > 0 {
        let is_post = request.starts_with(b"POST");
        if request.ends_with(if is_post { b"}" } else { b"\r\n\r\n" }) {
            if is_post {
                _ = post_sender.send((Instant::now(), request.ends_with(b"\"live\":true}")));
            }
            request.clear();
            socket.write_all(RESPONSE).await?;
        }
    }
    Ok(())
}
