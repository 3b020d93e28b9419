//! A local certificate authority, and a TLS-terminating proxy for a provider or a database.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::TcpListener,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

pub struct CertificateAuthority {
    /// The path of the CA certificate.
    pub certificate_path: PathBuf,
    acceptor: TlsAcceptor,
}

impl CertificateAuthority {
    /// Creates the CA and a server certificate for 127.0.0.1 in `directory`.
    pub fn new(directory: &Path, name: &str) -> Self {
        let openssl_req =
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1";
        let script = format!(
            "{openssl_req} -subj /CN={name} -keyout {name}.key -out {name}.pem &&
            {openssl_req} -subj /CN=server -keyout server.key -out server.pem -CA {name}.pem -CAkey {name}.key \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        );
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(directory)
                .output()
                .unwrap()
                .status
                .success()
        );
        let chain = vec![CertificateDer::from_pem_file(directory.join("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(directory.join("server.key")).unwrap();
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        Self {
            certificate_path: directory.join(format!("{name}.pem")),
            acceptor: Arc::new(config).into(),
        }
    }

    /// Starts a TLS proxy to the server that `connect` opens, and returns its port. With
    /// `is_postgres`, it first accepts the client's `SSLRequest` message.
    pub async fn start_tls_proxy<S, F>(
        &self,
        is_postgres: bool,
        connect: impl Fn() -> F + Send + 'static,
    ) -> u16
    where
        S: AsyncRead + AsyncWrite + Unpin + Send,
        F: Future<Output = std::io::Result<S>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let acceptor = self.acceptor.clone();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let acceptor = acceptor.clone();
                let server = connect();
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    if is_postgres {
                        client.read_u64().await?;
                        client.write_all(b"S").await?;
                    }
                    copy_bidirectional(&mut acceptor.accept(client).await?, &mut server.await?)
                        .await
                });
            }
        });
        port
    }
}
