//! `Read`, for a count of events. The protocol's start points become the store's exclusive bounds:
//!
//! | Start point | Stream revision | `$all` position |
//! |---|---|---|
//! | Forwards | inclusive | inclusive |
//! | Backwards | inclusive | exclusive |

use annals_consumers::Filter;
use annals_node::{Error, Session};
use annals_store::{Direction, Position, ReadError, Reader, Revision};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::Status;

use crate::filter::Filtering;
use crate::proto::streams::read_options::{Extent, Filtering as FilterChoice, Source};
use crate::proto::streams::read_reply::Content;
use crate::proto::streams::{
    LogStart, ReadDirection, ReadReply, ReadRequest, StreamNotFound, StreamStart, id_option, log_start,
    stream_start,
};
use crate::recorded::Encoder;
use crate::wire::{self, required};
use crate::{errors, subscribe};

pub type Replies = BoxStream<'static, Result<ReadReply, Status>>;

/// A start point. The largest numbers are the clients' ways of saying "the end".
#[derive(Clone, Copy)]
pub enum Point {
    Start,
    At(u64),
    End,
}

impl Point {
    pub fn at(number: u64) -> Self {
        if number >= i64::MAX as u64 { Self::End } else { Self::At(number) }
    }

    pub fn of_stream(start: &StreamStart) -> Result<Self, Status> {
        Ok(match required(start.at, "start revision")? {
            stream_start::At::Start(()) => Self::Start,
            stream_start::At::Revision(revision) => Self::at(revision),
            stream_start::At::End(()) => Self::End,
        })
    }

    pub fn of_log(start: &LogStart) -> Result<Self, Status> {
        Ok(match required(start.at, "start position")? {
            log_start::At::Start(()) => Self::Start,
            log_start::At::Position(position) => Self::at(position.commit),
            log_start::At::End(()) => Self::End,
        })
    }
}

pub fn reply(content: Content) -> Result<ReadReply, Status> {
    Ok(ReadReply { content: Some(content) })
}

pub fn start(session: &Session, request: ReadRequest) -> Result<Replies, Status> {
    let options = required(request.options, "options")?;
    let direction = match options.direction() {
        ReadDirection::Forwards => Direction::Forwards,
        ReadDirection::Backwards => Direction::Backwards,
    };
    let ids_as_text =
        matches!(required(options.id_option, "uuid_option")?.form, Some(id_option::Form::Text(())));
    let (resolve_links, source) = (options.resolve_links, required(options.source, "stream")?);
    let encoder = Encoder::new(ids_as_text, resolve_links);
    let filter = match (options.filtering, &source) {
        (Some(FilterChoice::Filter(_)), Source::Stream(_)) => {
            return Err(Status::invalid_argument("a filter works only on $all"));
        }
        (Some(FilterChoice::Filter(filter)), _) => Some(filter),
        _ => None,
    };

    let count = match (required(options.extent, "count")?, direction, &source) {
        (Extent::Count(count), ..) => count,
        (_, Direction::Backwards, _) => {
            return Err(Status::invalid_argument("a subscription cannot go backwards"));
        }
        (_, _, Source::Stream(start)) => return subscribe::to_stream(session, start, resolve_links, encoder),
        (_, _, Source::All(start)) => {
            return subscribe::to_log(session, start, Filtering::parse(filter)?, resolve_links, encoder);
        }
    };
    let read = Read { count, direction, resolve_links, encoder };
    match source {
        Source::Stream(start) => {
            read.stream(session, start, options.compatibility.is_some_and(|asked| asked.level > 0))
        }
        Source::All(start) => read.log(session, &start, Filtering::parse(filter)?),
    }
}

struct Read {
    count: u64,
    direction: Direction,
    resolve_links: bool,
    encoder: Encoder,
}

impl Read {
    fn options<N: Default>(&self, after: Option<N>, before: Option<N>) -> annals_store::ReadOptions<N> {
        let Self { direction, resolve_links, count, .. } = *self;
        annals_store::ReadOptions {
            after,
            before,
            direction,
            resolve_links,
            limit: Some(count),
            ..Default::default()
        }
    }

    fn stream(
        self,
        session: &Session,
        start: StreamStart,
        with_last_revision: bool,
    ) -> Result<Replies, Status> {
        let (after, before) = match (self.direction, Point::of_stream(&start)?) {
            (Direction::Forwards, Point::Start) | (Direction::Backwards, Point::End) => (None, None),
            (Direction::Forwards, Point::At(revision)) => (revision.checked_sub(1), None),
            (Direction::Forwards, Point::End) => (None, Some(0)),
            (Direction::Backwards, Point::Start) => (None, Some(1)),
            (Direction::Backwards, Point::At(revision)) => (None, Some(revision + 1)),
        };
        let options = self.options(after.map(Revision), before.map(Revision));
        let reader = match session.read_stream(wire::stream_name(&start.stream)?.into(), options) {
            Err(Error::Read(ReadError::NotFound { .. })) => {
                return Ok(
                    stream::iter([reply(Content::NotFound(StreamNotFound { stream: start.stream }))]).boxed()
                );
            }
            other => other.map_err(errors::failed)?,
        };
        let last = reader.last_revision().filter(|_| with_last_revision);
        Ok(self.replies(reader, None, last.map(|last| Content::LastRevision(last.0))))
    }

    fn log(self, session: &Session, start: &LogStart, filtering: Filtering) -> Result<Replies, Status> {
        let (after, before) = match (self.direction, Point::of_log(start)?) {
            (Direction::Forwards, Point::Start) | (Direction::Backwards, Point::End) => (None, None),
            (Direction::Forwards, Point::End) | (Direction::Backwards, Point::Start) => (None, Some(0)),
            (Direction::Forwards, Point::At(position)) if position > session.head().0 => {
                let kind = if filtering.checkpoint_every.is_some() { "FilteredReadAll" } else { "ReadAll" };
                return Err(Status::unknown(format!("Unexpected {kind}Result: InvalidPosition")));
            }
            (Direction::Forwards, Point::At(position)) => (position.checked_sub(1), None),
            (Direction::Backwards, Point::At(position)) => (None, Some(position)),
        };
        let mut options = self.options(after.map(Position), before.map(Position));
        // The count is of events that pass the test.
        options.limit = options.limit.filter(|_| filtering.test.is_none());
        let reader = session.read_all(filtering.selector, options).map_err(errors::failed)?;
        Ok(self.replies(reader, filtering.test, None))
    }

    fn replies(self, reader: Reader, test: Option<Filter>, last: Option<Content>) -> Replies {
        let pages = Pages { reader, test, read: self, begun: false };
        let pages = stream::unfold(Some(pages), |pages| async {
            let mut pages = pages.filter(|pages| pages.read.count > 0 && !pages.reader.is_done())?;
            if std::mem::replace(&mut pages.begun, true) {
                tokio::task::yield_now().await;
            }
            Some(match pages.next() {
                Ok(page) => (stream::iter(page), Some(pages)),
                Err(status) => (stream::iter(vec![Err(status)]), None),
            })
        });
        pages.flatten().chain(stream::iter(last.map(reply))).boxed()
    }
}

struct Pages {
    reader: Reader,
    test: Option<Filter>,
    read: Read,
    begun: bool,
}

impl Pages {
    fn next(&mut self) -> Result<Vec<Result<ReadReply, Status>>, Status> {
        let events = self.reader.next_page().map_err(errors::failed)?.unwrap_or_default();
        let mut page = Vec::with_capacity(events.len());
        for event in &events {
            let wanted = self.test.as_mut().map_or(Ok(true), |test| test(event));
            if self.read.count > 0 && wanted.map_err(errors::failed)? {
                self.read.count -= 1;
                page.push(reply(Content::Event(self.read.encoder.encode(event))));
            }
        }
        Ok(page)
    }
}
