//! Follows a stream or the log.
//!
//! A follower is only a number and a read that is repeated from it. There is no live buffer to overflow and no
//! switch from history to live, so nothing can be missed or repeated, and a slow follower costs nobody else.

use std::sync::Arc;

use event_listener::{EventListener, Listener};
use jiff::Timestamp;

use super::{Reader, Screen, StreamView};
use crate::index::Term;
use crate::store::Shared;
use crate::{BeyondHead, Event, Position, ReadError, ReadOptions, Revision, Selector, StreamSelector, names};

/// Where a follower starts. `N` is a [`Revision`] or a [`Position`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start<N> {
    /// With the first event.
    Beginning,
    /// With the event after this one, which must exist.
    After(N),
    /// With the first event appended from now on.
    Now,
}

/// What a follower found.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The next events. There may be none, when only `position` or `caught_up` is news.
    pub events: Vec<Event>,
    /// Everything up to this position has now been offered.
    pub position: Position,
    /// With this batch the follower has reached the head, for the first time or after falling behind.
    pub caught_up: bool,
}

/// Delivers stored events, and then new ones as they are committed, each once and in order.
///
/// Events appended after it started are delivered even if they have been hidden since. A stream's follower
/// gets the tombstone as an event, and then [`ReadError::Tombstoned`].
pub struct Follower {
    shared: Arc<Shared>,
    target: Target,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    resolve_links: bool,
    screen: Option<Screen>,
    /// The first revision or position that has not been offered.
    next: u64,
    position: Position,
    reader: Option<Reader>,
    live: bool,
}

enum Target {
    Stream { selector: StreamSelector, term: Term, len_at_start: u64 },
    Log { selectors: Arc<[Selector]>, head_at_start: Position },
}

impl Follower {
    pub(crate) fn of_stream(
        shared: &Arc<Shared>,
        selector: StreamSelector,
        start: Start<Revision>,
    ) -> Result<Self, ReadError> {
        names::check_stream(&selector.stream)?;
        shared.head_for_reading()?;
        let stream = StreamView::open(shared, selector.stream.clone())?;
        stream.check_not_tombstoned()?;
        let next = match start {
            Start::Beginning => 0,
            Start::After(revision) if revision.0 < stream.len() => revision.0 + 1,
            Start::After(revision) => return Err(ReadError::BeyondStream { stream: stream.name, revision }),
            Start::Now => stream.len(),
        };
        Ok(Self::new(
            shared,
            Target::Stream { selector, term: stream.term, len_at_start: stream.len() },
            next,
        ))
    }

    pub(crate) fn of_log(
        shared: &Arc<Shared>,
        selectors: Arc<[Selector]>,
        start: Start<Position>,
    ) -> Result<Self, ReadError> {
        selectors.iter().try_for_each(Selector::check)?;
        let head = shared.head_for_reading()?;
        let after = match start {
            Start::Beginning => Position(0),
            Start::After(position) if position <= head => position,
            Start::After(position) => return Err(BeyondHead { position, head }.into()),
            Start::Now => head,
        };
        let target = Target::Log { selectors, head_at_start: head };
        Ok(Self { position: after, ..Self::new(shared, target, after.0 + 1) })
    }

    fn new(shared: &Arc<Shared>, target: Target, next: u64) -> Self {
        Self {
            shared: shared.clone(),
            target,
            since: None,
            until: None,
            resolve_links: false,
            screen: None,
            next,
            position: Position(0),
            reader: None,
            live: false,
        }
    }

    /// Gives each link its [`target`](Event::target).
    pub fn resolve_links(self, resolve_links: bool) -> Self {
        Self { resolve_links, ..self }
    }

    /// Follows the log as if it had been doing so since `position`: later events are delivered even if they are hidden by now.
    pub fn as_if_since(mut self, position: Position) -> Self {
        if let Target::Log { head_at_start, .. } = &mut self.target {
            *head_at_start = position.min(*head_at_start);
        }
        self
    }

    /// Passes each page through `screen`.
    pub fn screen(self, screen: Option<Screen>) -> Self {
        Self { screen, ..self }
    }

    /// Delivers only events whose `time` is at or after `since`, and before `until`.
    pub fn between(self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        Self { since, until, ..self }
    }

    /// The last revision of the stream, or position of the log, that it has passed.
    pub fn last_passed(&self) -> Option<u64> {
        self.next.checked_sub(1)
    }

    /// Whether its last batch reached the head.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Waits for the next batch. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Batch, ReadError> {
        loop {
            match self.batch_or_bell()? {
                Ok(batch) => return Ok(batch),
                Err(bell) => bell.await,
            }
        }
    }

    /// Blocks until there is a next batch.
    pub fn next_blocking(&mut self) -> Result<Batch, ReadError> {
        loop {
            match self.batch_or_bell()? {
                Ok(batch) => return Ok(batch),
                Err(bell) => bell.wait(),
            }
        }
    }

    /// The next batch, if there is one now.
    pub fn try_next(&mut self) -> Result<Option<Batch>, ReadError> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => match self.start_reading()? {
                Some(reader) => reader.screen(self.screen.clone()),
                None => return Ok(None),
            },
        };
        let events = reader.next_page()?.unwrap_or_default();
        let done = reader.is_done();
        self.next = self.next.max(reader.rest.start.min(reader.rest.end));
        self.position = self.position.max(match &self.target {
            _ if done => reader.head().max(events.last().map_or(Position(0), Event::position)),
            Target::Log { .. } => Position(self.next - 1),
            Target::Stream { .. } => events.last().map_or(Position(0), Event::position),
        });
        let caught_up = done && !self.live;
        self.live = done;
        self.reader = (!done).then_some(reader);
        Ok(Some(Batch { events, position: self.position, caught_up }))
    }

    /// Listens before the last look, so that a commit between that look and the wait is not slept through.
    fn batch_or_bell(&mut self) -> Result<Result<Batch, EventListener>, ReadError> {
        if let Some(batch) = self.try_next()? {
            return Ok(Ok(batch));
        }
        let bell = self.shared.signals.listen(match &self.target {
            Target::Stream { term, .. } => Some(*term),
            Target::Log { .. } => None,
        });
        Ok(self.try_next()?.ok_or(bell))
    }

    /// A read from `next` to the head, unless that would tell nothing new.
    fn start_reading(&mut self) -> Result<Option<Reader>, ReadError> {
        let shared = &self.shared;
        let head = shared.head_for_reading()?;
        match &self.target {
            Target::Log { .. } if self.live && self.next > head.0 => Ok(None),
            Target::Log { selectors, head_at_start } => {
                let options = self.options(Some(Position(self.next - 1)));
                Reader::of_log(shared, selectors.clone(), &options, Some(*head_at_start)).map(Some)
            }
            Target::Stream { selector, len_at_start, .. } => {
                let mut stream = StreamView::open(shared, selector.stream.clone())?;
                if self.next >= stream.len() {
                    stream.check_not_tombstoned()?;
                    if self.live {
                        return Ok(None);
                    }
                }
                let first = if self.next < *len_at_start { stream.first_visible(shared)? } else { 0 };
                let options = self.options(self.last_passed().map(Revision));
                let types = selector.types.clone();
                Reader::of_stream_from(shared, head, stream, types, first.min(*len_at_start), &options)
                    .map(Some)
            }
        }
    }

    fn options<N: Default>(&self, after: Option<N>) -> ReadOptions<N> {
        let Self { since, until, resolve_links, .. } = *self;
        ReadOptions { after, since, until, resolve_links, ..ReadOptions::default() }
    }
}
