//! The two routes that read: one stream, and the log by selector. Either becomes a subscription on request.

use std::io;

use annals_node::Session;
use annals_store::{Position, ReadError, Reader, Revision, StreamSelector};
use axum::body::Body;
use axum::response::Response;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, HeaderName, Uri, header};

use crate::json::{self, EventOut};
use crate::query::{Read, ReadParameters, SelectorParameters, Source};
use crate::{As, Named, Problem, arrow, subscribe};

const REVISION: HeaderName = HeaderName::from_static("annals-revision");
pub const POSITION: HeaderName = HeaderName::from_static("annals-position");

/// Read or follow a stream
///
/// With `Accept: text/event-stream` it is a subscription, which resumes from `Last-Event-ID`.
#[utoipa::path(get, path = "/v1/streams/{stream}", operation_id = "read_stream",
    params(("stream" = String, Path), ReadParameters),
    responses(
        (status = 200, description = "The events, one a line",
            headers(("Annals-Revision" = u64, description = "The stream's last revision, whatever was asked for")),
            content((EventOut = "application/x-ndjson"), ("text/event-stream"), ("application/vnd.apache.arrow.stream"))),
        (status = 404, description = "The stream was never written, or is deleted", body = Problem),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn stream(
    As(session): As,
    Named(stream): Named<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    one_stream(&session, stream, &uri, &headers)
}

pub fn one_stream(
    session: &Session,
    stream: String,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let read = Read::parse(uri, Source::Stream, Revision)?;
    let selector = StreamSelector { stream, types: read.selector.types.clone() };
    if accepts(headers, subscribe::EVENT_STREAM) {
        let subscription = session.follow_stream(selector, subscribe::start(&read, headers, Revision)?)?;
        return Ok(subscribe::respond(subscription, &read.options, Source::Stream));
    }
    check_finite(&read)?;
    let reader = session.read_stream(selector, read.options)?;
    let last = reader.last_revision().expect("a stream that can be read has had an event");
    respond(reader, Format::new(headers, false), REVISION, last.0)
}

/// Read or follow the log
///
/// With `Accept: text/event-stream` it is a subscription, which resumes from `Last-Event-ID`.
#[utoipa::path(get, path = "/v1/events", operation_id = "read", params(SelectorParameters, ReadParameters),
    responses(
        (status = 200, description = "The events, one a line",
            headers(("Annals-Position" = u64, description = "The head that the read covers, for `fail_if.after`")),
            content((EventOut = "application/x-ndjson"), ("text/event-stream"), ("application/vnd.apache.arrow.stream"))),
    ),
)]
pub async fn log(As(session): As, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    let read = Read::parse(&uri, Source::Log, Position)?;
    if accepts(&headers, subscribe::EVENT_STREAM) {
        let start = subscribe::start(&read, &headers, Position)?;
        return Ok(subscribe::respond(
            session.follow_search(read.selector, start)?,
            &read.options,
            Source::Log,
        ));
    }
    check_finite(&read)?;
    let reader = session.search(read.selector, read.options)?;
    let head = reader.head();
    respond(reader, Format::new(&headers, read.target_ids), POSITION, head.0)
}

pub fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    headers
        .get_all(header::ACCEPT)
        .iter()
        .any(|value| value.to_str().is_ok_and(|value| value.contains(media_type)))
}

fn check_finite<N>(read: &Read<N>) -> Result<(), Problem> {
    let detail = "`after=end` is for subscriptions; send `Accept: text/event-stream`";
    if read.after_end { Err(Problem::bad_request(detail)) } else { Ok(()) }
}

fn respond(reader: Reader, format: Format, head_name: HeaderName, head: u64) -> Result<Response, Problem> {
    let content_type = if matches!(format, Format::Arrow(_)) { arrow::ARROW } else { json::JSON_LINES };
    let mut pages = Pages { reader, format };
    // Most reads are one page. They get a length, and a failure gets a status.
    let first = pages.next()?;
    let body = if pages.reader.is_done() { Body::from(first) } else { pages.into_body(first) };
    let mut response = json::typed(content_type, body);
    response.headers_mut().insert(head_name, head.into());
    Ok(response)
}

struct Pages {
    reader: Reader,
    format: Format,
}

enum Format {
    Lines { writer: json::Writer, target_ids: bool },
    Arrow(Box<arrow::Writer>),
}

impl Format {
    fn new(headers: &HeaderMap, target_ids: bool) -> Self {
        match accepts(headers, arrow::ARROW) && !target_ids {
            true => Self::Arrow(Box::new(arrow::Writer::new())),
            false => Self::Lines { writer: json::Writer::default(), target_ids },
        }
    }
}

impl Pages {
    fn next(&mut self) -> Result<Vec<u8>, ReadError> {
        let events = self.reader.next_page()?.unwrap_or_default();
        Ok(match &mut self.format {
            Format::Arrow(writer) => writer.write(&events, self.reader.is_done()),
            Format::Lines { writer, target_ids } => {
                let mut lines = Vec::with_capacity(json::Writer::size_of(&events));
                for event in &events {
                    match event.target() {
                        Some(target) if *target_ids => writer.write_link(event, target, &mut lines),
                        None if *target_ids && event.link().is_some() => continue,
                        _ => writer.write(event, &mut lines),
                    }
                    lines.push(b'\n');
                }
                lines
            }
        })
    }

    /// A failure from here on cuts the response short, so that no client takes it for whole. JSON Lines
    /// first get a last line that says why.
    fn into_body(self, first: Vec<u8>) -> Body {
        let rest = stream::unfold(Some(Ok(self)), |state| async {
            let state = state?;
            // Gives other requests a turn, and lets what has been written go out.
            tokio::task::yield_now().await;
            let mut pages: Self = match state {
                Ok(pages) => pages,
                Err(error) => return Some((Err(error), None)),
            };
            Some(match pages.next() {
                Ok(page) => (Ok(page), (!pages.reader.is_done()).then_some(Ok(pages))),
                Err(error) => {
                    let problem = Problem::from(error);
                    let line = match pages.format {
                        Format::Lines { .. } => problem.to_line(),
                        Format::Arrow(_) => Vec::new(),
                    };
                    (Ok(line), Some(Err(io::Error::other(problem.detail))))
                }
            })
        });
        Body::from_stream(stream::iter([Ok(first)]).chain(rest))
    }
}
