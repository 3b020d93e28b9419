//! Streams a provider's bulk export file line by line.

use std::time::Duration;

use bytes::BytesMut;
use reqwest::Response;
use sluis_core::http::response::MAX_BODY_BYTES;
use tokio::time::timeout;

use super::{EndpointClient, TransferError};

pub struct Download {
    response: Response,
    buffer: BytesMut,
    /// The length of the prefix of `buffer` that is known to contain no newline.
    scanned_len: usize,
    read_timeout: Duration,
}

impl EndpointClient {
    /// Starts to download `url`. Sends no credentials, because the file may be at another origin.
    pub async fn start_download(&self, url: &str) -> Result<Download, TransferError> {
        let is_safe = |url: &url::Url| {
            url.scheme() == "https" || url.origin() == self.endpoint.base_url.origin()
        };
        let url = url.parse().ok().filter(is_safe).ok_or(TransferError::InvalidFileUrl)?;
        let read_timeout = self.endpoint.timeout;
        let response = timeout(read_timeout, self.connection_pool.get_client()?.get(url).send())
            .await
            .map_err(|_| TransferError::RequestTimeout)??;
        match response.status().as_u16() {
            200 => Ok(Download { response, buffer: BytesMut::new(), scanned_len: 0, read_timeout }),
            status => Err(TransferError::DownloadStatus { status }),
        }
    }
}

impl Download {
    /// Returns the next non-blank line, or `None` at the end of the file.
    pub async fn read_line(&mut self) -> Result<Option<String>, TransferError> {
        loop {
            let line = match self.buffer[self.scanned_len..].iter().position(|byte| *byte == b'\n')
            {
                Some(end) => self.buffer.split_to(self.scanned_len + end + 1),
                None if self.buffer.len() > MAX_BODY_BYTES => {
                    return Err(TransferError::LineTooLong { max_bytes: MAX_BODY_BYTES });
                }
                None => match timeout(self.read_timeout, self.response.chunk())
                    .await
                    .map_err(|_| TransferError::DownloadTimeout)??
                {
                    Some(chunk) => {
                        self.scanned_len = self.buffer.len();
                        self.buffer.extend_from_slice(&chunk);
                        continue;
                    }
                    None if self.buffer.is_empty() => return Ok(None),
                    None => self.buffer.split(),
                },
            };
            self.scanned_len = 0;
            if !line.trim_ascii().is_empty() {
                return String::from_utf8(line.trim_ascii().into())
                    .map(Some)
                    .map_err(|_| TransferError::InvalidUtf8);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn line_with_invalid_utf8_is_an_error() {
        let mut download = Download {
            response: http::Response::new(b"{}\n\xff\n".to_vec()).into(),
            buffer: BytesMut::new(),
            scanned_len: 0,
            read_timeout: Duration::from_secs(10),
        };
        assert_eq!(download.read_line().await.unwrap().as_deref(), Some("{}"));
        assert!(matches!(download.read_line().await, Err(TransferError::InvalidUtf8)));
    }
}
