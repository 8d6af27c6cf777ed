//! Subscriptions as server-sent events.
//!
//! Each message's `id` is what to resume after. Only events have `data`, so `checkpoint` and `caught-up` move a
//! browser's resume point without reaching its message handler.

use std::convert::Infallible;
use std::time::Duration;

use annals_node::{Subscription, Update};
use annals_store::{Direction, ReadOptions, Start};
use axum::body::Body;
use axum::response::Response;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, header};

use crate::query::{Read, Source, bad_value};
use crate::{Problem, json};

pub const EVENT_STREAM: &str = "text/event-stream";

/// A quiet subscription gets a comment this often, so that proxies keep it and a dead peer is noticed.
const HEARTBEAT: Duration = Duration::from_secs(10);
const CHECKPOINT_EVERY: u64 = 10_000;

pub fn start<N: Copy>(
    read: &Read<N>,
    headers: &HeaderMap,
    number: fn(u64) -> N,
) -> Result<Start<N>, Problem> {
    let ReadOptions { after, before, direction, as_of, .. } = read.options;
    if before.is_some() || as_of.is_some() || direction == Direction::Backwards {
        let detail =
            "a subscription goes forwards with no end, so it takes no `before`, `as_of` or `direction`";
        return Err(Problem::bad_request(detail));
    }
    let resume = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let id = String::from_utf8_lossy(id.as_bytes());
        id.parse()
            .map(number)
            .map_err(|_| bad_value("Last-Event-ID", &id, "an id that this subscription sent"))
    });
    Ok(match resume.transpose()?.or(after) {
        Some(after) => Start::After(after),
        None if read.after_end => Start::Now,
        None => Start::Beginning,
    })
}

pub fn respond<N>(subscription: Subscription, options: &ReadOptions<N>, source: Source) -> Response {
    let mut subscription =
        subscription.resolve_links(options.resolve_links).between(options.since, options.until);
    if source == Source::Log {
        subscription = subscription.checkpoints(CHECKPOINT_EVERY);
    }
    let messages = Messages {
        subscription,
        source,
        writer: json::Writer::default(),
        left: options.limit.unwrap_or(u64::MAX),
    };
    let chunks = stream::unfold(messages, |mut messages| async {
        if messages.left == 0 {
            return None;
        }
        Some((Ok::<_, Infallible>(messages.next().await), messages))
    });
    let mut response = json::typed(EVENT_STREAM, Body::from_stream(chunks));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

struct Messages {
    subscription: Subscription,
    source: Source,
    writer: json::Writer,
    /// How many more events to send.
    left: u64,
}

impl Messages {
    async fn next(&mut self) -> Vec<u8> {
        let updates = match tokio::time::timeout(HEARTBEAT, self.subscription.next()).await {
            Ok(Ok(updates)) => updates,
            Ok(Err(error)) => {
                self.left = 0;
                return format!("event: error\ndata: {}\n\n", Problem::from(error).to_json()).into_bytes();
            }
            Err(_quiet) => return b":\n\n".to_vec(),
        };
        let mut out = Vec::with_capacity(512 * updates.len());
        for update in updates {
            if self.left == 0 {
                break;
            }
            match update {
                Update::Event(event) => {
                    let id = if self.source == Source::Log { event.position().0 } else { event.revision().0 };
                    write_id(Some(id), &mut out);
                    out.extend_from_slice(b"data: ");
                    self.writer.write(&event, &mut out);
                    out.push(b'\n');
                    self.left -= 1;
                }
                Update::Checkpoint(position) => {
                    out.extend_from_slice(b"event: checkpoint\n");
                    write_id(Some(position.0), &mut out);
                }
                Update::CaughtUp(last) => {
                    out.extend_from_slice(b"event: caught-up\n");
                    write_id(last, &mut out);
                }
            }
            out.push(b'\n');
        }
        out
    }
}

fn write_id(id: Option<u64>, out: &mut Vec<u8>) {
    if let Some(id) = id {
        out.extend_from_slice(b"id: ");
        json::write_number(id, out);
        out.push(b'\n');
    }
}
