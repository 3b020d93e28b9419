//! `sluis health`, so that an image needs no HTTP client for its health check.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::error::{CliError, CliResult};
use sluis_config::LoadedConfig;

pub fn run(config: &LoadedConfig) -> CliResult {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let request_readiness = || {
        let mut socket = TcpStream::connect_timeout(&config.listen, TIMEOUT)?;
        let mut response = String::new();
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut response).map(|_| response)
    };
    match request_readiness() {
        Ok(response) if response.split(' ').nth(1) == Some("200") => Ok(()),
        Ok(_) => Err(CliError::failed("the daemon is not ready")),
        Err(error) => {
            Err(CliError::failed(format!("cannot reach the daemon at {}: {error}", config.listen)))
        }
    }
}
