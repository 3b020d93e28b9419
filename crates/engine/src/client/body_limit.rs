//! Limits the total size of the large response bodies that a process holds. Parsed JSON needs about
//! twenty times the memory of its text, and lives as long as the body.

use bytes::Bytes;
use sluis_core::http::response::MAX_BODY_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A body up to this size needs no reservation, so that it never waits for a large one.
pub const MAX_UNRESERVED_BYTES: usize = 1 << 20;

pub static BODY_LIMIT: BodyLimit = BodyLimit::new(MAX_BODY_BYTES / 2 * 3);

pub struct BodyLimit(Semaphore);

pub struct Reservation(SemaphorePermit<'static>);

struct ReservedBody {
    body: Bytes,
    _reservation: Reservation,
}

impl BodyLimit {
    const fn new(max_bytes: usize) -> Self {
        Self(Semaphore::const_new(max_bytes))
    }

    /// Waits until a body of `content_length` bytes fits, or one of the maximum size if that is
    /// `None`. It is reserved at once, because incomplete bodies could otherwise deadlock.
    pub async fn reserve_bytes(&'static self, content_length: Option<u64>) -> Reservation {
        let byte_count = content_length.unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64);
        let permit = self.0.acquire_many(byte_count as u32).await;
        Reservation(permit.expect("the semaphore is never closed"))
    }
}

impl Reservation {
    /// Releases the bytes that `body` does not need, and the rest when the result is dropped.
    pub fn attach_to_body(mut self, body: Bytes) -> Bytes {
        drop(self.0.split(self.0.num_permits().saturating_sub(body.len())));
        Bytes::from_owner(ReservedBody { body, _reservation: self })
    }
}

impl AsRef<[u8]> for ReservedBody {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    fn poll_once<T>(future: impl Future<Output = T>) -> Poll<T> {
        pin!(future).poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn body_blocks_its_bytes_until_last_clone_is_dropped() {
        static LIMIT: BodyLimit = BodyLimit::new(MAX_BODY_BYTES);
        let Poll::Ready(reservation) = poll_once(LIMIT.reserve_bytes(None)) else {
            panic!("expected an unused limit to admit a body of the maximum size");
        };
        assert!(poll_once(LIMIT.reserve_bytes(Some(1))).is_pending());

        let body = reservation.attach_to_body(Bytes::from_static(b"body"));
        let prefix = body.slice(..2);
        drop(body);
        assert!(poll_once(LIMIT.reserve_bytes(Some(MAX_BODY_BYTES as u64 - 4))).is_ready());
        assert!(poll_once(LIMIT.reserve_bytes(None)).is_pending());

        drop(prefix);
        assert!(poll_once(LIMIT.reserve_bytes(Some(u64::MAX))).is_ready());
    }
}
