//! What a consumer follows, read as numbered events. A number is a revision on a stream, and a position on the log.

use std::fmt;
use std::sync::Arc;

use annals_store::{Event, Follower, Position, ReadError, ReadOptions, Revision, Selector, Start, Store};

use crate::{Filter, Pattern, PatternError};

/// What a consumer follows.
#[derive(Clone, Debug)]
pub enum Source {
    /// One stream, which may be a built-in one and need not exist yet.
    Stream(String),
    /// What any of these selectors picks from the log.
    Log(Vec<Selector>),
    /// The same, with every event after this position, even one that is deleted or truncated by the time that it is read.
    /// So what the consumer is given does not depend on how far behind it was.
    LogSince(Position, Vec<Selector>),
    /// What a pattern picks from the log.
    Matching(Pattern),
    /// What a sieve keeps of all users' events, for what no index knows. The position is as for `LogSince`.
    Sifted(Position, Sieve),
}

/// Tells which events to keep.
#[derive(Clone)]
pub struct Sieve(pub Arc<dyn Fn(&Event) -> bool + Send + Sync>);

impl fmt::Debug for Sieve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sieve")
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum FeedError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Pattern(#[from] PatternError),
}

pub(crate) struct Feed {
    follower: Follower,
    filter: Option<Filter>,
    is_stream: bool,
    next: u64,
}

pub(crate) struct Page {
    pub events: Vec<(u64, Event)>,
    /// How many events the filter left out.
    pub passed_over: u64,
    /// The first number that has not been read.
    pub next: u64,
    /// The source has nothing else up to here.
    pub position: Position,
}

impl Source {
    /// The number that its next event will have, at the least.
    pub(crate) fn end(&self, store: &Store) -> Result<u64, ReadError> {
        match self {
            Self::Stream(stream) => Ok(store.stream_length(stream)?),
            _ => Ok(store.head().0 + 1),
        }
    }

    /// The lowest number that it can have.
    pub(crate) fn first(&self) -> u64 {
        u64::from(!matches!(self, Self::Stream(_)))
    }

    /// A position up to which it has no event numbered `next` or more. A revision does not tell much.
    pub(crate) fn position_before(&self, next: u64) -> Position {
        Position(if matches!(self, Self::Stream(_)) { 0 } else { next.saturating_sub(1) })
    }

    /// Reads from the event numbered `next`.
    pub(crate) fn open(&self, store: &Store, next: u64, resolve_links: bool) -> Result<Feed, FeedError> {
        let after = Start::After(Position(next.saturating_sub(1)));
        let (follower, filter) = match self {
            Self::Stream(stream) => {
                // A start that the stream has not reached is waited for.
                let last = next.min(self.end(store)?).checked_sub(1).map(Revision);
                (store.follow_stream(stream, last.map_or(Start::Beginning, Start::After))?, None)
            }
            Self::Log(selectors) => (store.follow_any(selectors.clone(), after)?, None),
            Self::LogSince(since, selectors) => {
                (store.follow_any(selectors.clone(), after)?.as_if_since(*since), None)
            }
            Self::Sifted(since, Sieve(keeps)) => {
                let keeps = keeps.clone();
                let filter: Filter = Box::new(move |event| Ok(keeps(event)));
                (store.follow(Selector::default(), after)?.as_if_since(*since), Some(filter))
            }
            Self::Matching(pattern) => {
                let (selector, filter) = pattern.compile()?;
                (store.follow(selector, after)?, filter)
            }
        };
        let (follower, is_stream) = (follower.resolve_links(resolve_links), matches!(self, Self::Stream(_)));
        Ok(Feed { follower, filter, is_stream, next })
    }

    /// One event again, unless its stream no longer shows it.
    pub(crate) fn fetch(
        &self,
        store: &Store,
        number: u64,
        resolve_links: bool,
    ) -> Result<Option<Event>, ReadError> {
        fn only<N: Default>(number: u64, kind: fn(u64) -> N, resolve_links: bool) -> ReadOptions<N> {
            let (after, before) = (number.checked_sub(1).map(kind), Some(kind(number + 1)));
            ReadOptions { after, before, resolve_links, ..ReadOptions::default() }
        }

        let reader = match self {
            Self::Stream(stream) => store.read_stream(stream, only(number, Revision, resolve_links)),
            _ => store.read(Selector::everything(), only(number, Position, resolve_links)),
        };
        match reader {
            Err(ReadError::NotFound { .. } | ReadError::Tombstoned { .. }) => Ok(None),
            reader => reader?.next().transpose(),
        }
    }
}

impl Feed {
    /// Whether its last page reached the head. If not, the next one needs no waiting.
    pub fn is_live(&self) -> bool {
        self.follower.is_live()
    }

    /// Waits for news. Dropping the future loses nothing, but after an error the feed must be opened anew.
    pub async fn next(&mut self) -> Result<Page, FeedError> {
        if !self.follower.is_live() {
            tokio::task::yield_now().await;
        }
        let batch = self.follower.next().await?;
        let passed = self.follower.last_passed();
        let (mut events, mut passed_over) = (Vec::with_capacity(batch.events.len()), 0);
        for event in batch.events {
            let number = match event.revision() {
                _ if !self.is_stream => event.position().0,
                Revision::DELETED => passed.unwrap_or_default(),
                revision => revision.0,
            };
            if number >= self.next && self.filter.as_mut().map_or(Ok(true), |filter| filter(&event))? {
                events.push((number, event));
            } else {
                passed_over += 1;
            }
        }
        self.next = self.next.max(passed.map_or(0, |last| last + 1));
        Ok(Page { events, passed_over, next: self.next, position: batch.position })
    }
}
