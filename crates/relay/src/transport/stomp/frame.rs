//! STOMP 1.2 frames.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::cloudevent::Wire;

/// Above what an event can hold, and at ActiveMQ's own usual limit.
const FRAME_BYTES: u64 = 100 << 20;
const ESCAPES: [(&str, &str); 4] = [("\\", "\\\\"), ("\r", "\\r"), ("\n", "\\n"), (":", "\\c")];

pub(super) struct Frame {
    pub command: String,
    pub wire: Wire,
}

/// A frame's command and headers, to which more headers can be added.
pub(super) struct Head(Vec<u8>);

impl Head {
    pub fn new(command: &str) -> Self {
        Self(format!("{command}\n").into())
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        let is_escaped = !self.0.starts_with(b"CONNECT") && value.contains(['\\', '\r', '\n', ':']);
        let escaped = is_escaped.then(|| {
            ESCAPES.iter().fold(value.to_owned(), |value, (plain, escaped)| value.replace(plain, escaped))
        });
        [name, ":", escaped.as_deref().unwrap_or(value), "\n"]
            .iter()
            .for_each(|part| self.0.extend_from_slice(part.as_bytes()));
        self
    }

    pub fn end(mut self, body: &[u8]) -> Vec<u8> {
        [b"\n", body, b"\0"].iter().for_each(|part| self.0.extend_from_slice(part));
        self.0
    }
}

pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Frame> {
    let (mut input, mut lines) = (input.take(FRAME_BYTES), Vec::new());
    let cut_short = || io::Error::other("the connection has closed, or a frame is too large");
    loop {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line).await?;
        let line = String::from_utf8_lossy(line.strip_suffix(b"\n").ok_or_else(cut_short)?);
        match line.trim_end_matches('\r') {
            // Between frames, it is a heartbeat.
            "" if lines.is_empty() => input.set_limit(FRAME_BYTES),
            "" => break,
            line => lines.push(line.to_owned()),
        }
    }
    let headers = lines[1..]
        .iter()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (unescaped(name), unescaped(value)));
    let (mut wire, mut body) = (Wire { headers: headers.collect(), body: Bytes::new() }, Vec::new());
    if let Some(length) = wire.header("content-length").and_then(|length| length.parse().ok()) {
        (&mut input).take(length).read_to_end(&mut body).await?;
    }
    let counted = body.len();
    input.read_until(0, &mut body).await?;
    if body.len() == counted || body.pop() != Some(0) {
        return Err(cut_short());
    }
    wire.body = body.into();
    Ok(Frame { command: lines.swap_remove(0), wire })
}

fn unescaped(text: &str) -> String {
    let parts = text.split("\\\\").map(|part| {
        ESCAPES[1..].iter().fold(part.to_owned(), |part, (plain, escaped)| part.replace(escaped, plain))
    });
    parts.collect::<Vec<_>>().join("\\")
}
