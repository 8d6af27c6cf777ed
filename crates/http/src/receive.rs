//! Takes in a request's body, within a limit for each and a limit for all of them together.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;

use crate::Problem;

/// Bytes in a request's body.
pub const BODY_BYTES: usize = 64 << 20;
/// Bytes in all bodies that are being received or parsed, but for those that arrived in one piece.
const ALL_BODIES_BYTES: usize = 512 << 20;
/// A body that stalls for this long is given up, so that it cannot keep its share.
const STALL: Duration = Duration::from_secs(30);

static HELD: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Received {
    /// Most bodies are one piece, which is not copied.
    only: Bytes,
    joined: Vec<u8>,
}

pub async fn receive(mut body: Body) -> Result<Received, Problem> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let mut received = Received::default();
    while !body.is_end_stream() {
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => Box::pin(tokio::time::timeout(STALL, body.frame())).await.map_err(|_| {
                Problem::new(
                    StatusCode::REQUEST_TIMEOUT,
                    format!("no more of the request's body came for {} s", STALL.as_secs()),
                )
            })?,
        };
        let frame = frame.transpose().map_err(|error| {
            Problem::bad_request(format!("the request's body did not arrive whole: {error}"))
        })?;
        let Some(frame) = frame else { break };
        received.add(frame.into_data().unwrap_or_default())?;
    }
    Ok(received)
}

fn check_size(bytes: usize) -> Result<(), Problem> {
    let detail = || format!("the request's body is larger than the limit of {BODY_BYTES} bytes; split it");
    if bytes > BODY_BYTES { Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail())) } else { Ok(()) }
}

impl Received {
    pub fn bytes(&self) -> &[u8] {
        if self.joined.is_empty() { &self.only } else { &self.joined }
    }

    fn add(&mut self, piece: Bytes) -> Result<(), Problem> {
        check_size(self.bytes().len() + piece.len())?;
        if self.bytes().is_empty() {
            self.only = piece;
            return Ok(());
        }
        let added = self.only.len() + piece.len();
        self.joined.extend_from_slice(&std::mem::take(&mut self.only));
        self.joined.extend_from_slice(&piece);
        if HELD.fetch_add(added, Ordering::Relaxed) + added > ALL_BODIES_BYTES {
            let detail =
                format!("more than {ALL_BODIES_BYTES} bytes of requests are being received; retry shortly");
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        Ok(())
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if !self.joined.is_empty() {
            HELD.fetch_sub(self.joined.len(), Ordering::Relaxed);
        }
    }
}
