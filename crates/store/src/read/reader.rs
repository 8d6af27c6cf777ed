//! One read of a stream or of the log, up to the head that it found when it began.

use std::ops::Range;
use std::sync::Arc;
use std::vec;

use super::StreamView;
use super::log::LogWalk;
use super::options::Period;
use crate::store::Shared;
use crate::{
    BeyondHead, Direction, Event, Position, ReadError, ReadOptions, Revision, Selector, StreamSelector, names,
};

/// The most events that one page looks at.
const PAGE_EVENTS: usize = 768;

/// Sees each page before a read's own filters do. It may take events or their targets away, or end the read.
pub type Screen = Arc<dyn Fn(&mut Vec<Event>) -> Result<(), ReadError> + Send + Sync>;

/// The events of one read. Iterate over it, or take it a [page](Self::next_page) at a time.
///
/// It holds no lock and little memory, and later appends do not change what it returns.
pub struct Reader {
    shared: Arc<Shared>,
    source: Source,
    /// The revisions or positions that are still to be looked at.
    pub(super) rest: Range<u64>,
    direction: Direction,
    period: Period,
    limit: u64,
    resolve_links: bool,
    screen: Option<Screen>,
    head: Position,
    unread: vec::IntoIter<Event>,
}

enum Source {
    Stream { stream: StreamView, types: Vec<String> },
    Log(LogWalk),
}

impl Reader {
    pub(crate) fn of_stream(
        shared: &Arc<Shared>,
        selector: StreamSelector,
        options: &ReadOptions<Revision>,
    ) -> Result<Self, ReadError> {
        names::check_stream(&selector.stream)?;
        let head = shared.head_for_reading()?;
        let mut stream = StreamView::open(shared, selector.stream)?;
        stream.check_exists()?;
        let first = stream.first_visible(shared)?;
        Self::of_stream_from(shared, head, stream, selector.types, first, options)
    }

    /// `first` is the first revision that is not hidden.
    pub(super) fn of_stream_from(
        shared: &Arc<Shared>,
        head: Position,
        mut stream: StreamView,
        types: Vec<String>,
        first: u64,
        options: &ReadOptions<Revision>,
    ) -> Result<Self, ReadError> {
        let len = options.as_of.map_or(Ok(stream.len()), |time| stream.recorded_by(shared, time))?;
        let start = options.after.map_or(0, |after| after.0.saturating_add(1)).max(first);
        let end = options.before.map_or(len, |before| before.0.min(len));
        Ok(Self::new(shared, head, Source::Stream { stream, types }, start..end, options))
    }

    /// Events after `followed_from` are returned even if they are hidden.
    pub(crate) fn of_log(
        shared: &Arc<Shared>,
        selectors: Arc<[Selector]>,
        options: &ReadOptions<Position>,
        followed_from: Option<Position>,
    ) -> Result<Self, ReadError> {
        selectors.iter().try_for_each(Selector::check)?;
        let mut head = shared.head_for_reading()?;
        let after = options.after.unwrap_or_default();
        if after > head {
            return Err(BeyondHead { position: after, head }.into());
        }
        if let Some(time) = options.as_of {
            head = Position(shared.segments.count_recorded_by(time, head.0, |n| Ok(n + 1))?);
        }
        let end = options.before.map_or(head.0 + 1, |before| before.0.min(head.0 + 1));
        let walk = LogWalk::new(shared, selectors, period(options), followed_from.unwrap_or(head))?;
        Ok(Self::new(shared, head, Source::Log(walk), after.0 + 1..end, options))
    }

    fn new<N>(
        shared: &Arc<Shared>,
        head: Position,
        source: Source,
        rest: Range<u64>,
        options: &ReadOptions<N>,
    ) -> Self {
        Self {
            shared: shared.clone(),
            source,
            rest,
            direction: options.direction,
            period: period(options),
            limit: options.limit.unwrap_or(u64::MAX),
            resolve_links: options.resolve_links,
            screen: None,
            head,
            unread: Vec::new().into_iter(),
        }
    }

    /// Passes each page through `screen`.
    pub fn screen(self, screen: Option<Screen>) -> Self {
        Self { screen, ..self }
    }

    /// The position up to which this read is complete. It is the `after` of a [`Condition`](crate::Condition)
    /// that rests on the read.
    pub fn head(&self) -> Position {
        self.head
    }

    /// On a read of a stream, that stream's last revision, whatever the bounds and filters.
    pub fn last_revision(&self) -> Option<Revision> {
        match &self.source {
            Source::Stream { stream, .. } => stream.last_revision(),
            Source::Log(_) => None,
        }
    }

    /// An upper bound on the events that it has yet to look at, from the index alone.
    pub fn most_events(&self) -> u64 {
        let rest = self.rest.end.saturating_sub(self.rest.start);
        match &self.source {
            Source::Stream { .. } => rest,
            Source::Log(walk) => rest.min(walk.most()),
        }
    }

    /// Whether there are no more pages.
    pub fn is_done(&self) -> bool {
        (self.rest.is_empty() || self.limit == 0) && self.unread.len() == 0
    }

    /// The next events, or `None` at the end. A page costs a bounded amount of work, so it can be empty
    /// where the events that it looked at were not wanted. An error ends the read.
    pub fn next_page(&mut self) -> Result<Option<Vec<Event>>, ReadError> {
        if self.unread.len() > 0 {
            return Ok(Some(self.unread.by_ref().collect()));
        }
        if self.is_done() {
            return Ok(None);
        }
        self.read_page().map(Some).inspect_err(|_| self.limit = 0)
    }

    fn read_page(&mut self) -> Result<Vec<Event>, ReadError> {
        let Self { shared, rest, direction, resolve_links, period, .. } = self;
        shared.head_for_reading()?;
        let most = self.limit.min(PAGE_EVENTS as u64) as usize;
        let mut events = match &mut self.source {
            Source::Log(walk) => walk.read(shared, rest, *direction, most, *resolve_links)?,
            Source::Stream { stream, .. } => stream.read(shared, rest, *direction, most, *resolve_links)?,
        };
        self.screen.iter().try_for_each(|screen| screen(&mut events))?;
        if let Source::Stream { types, .. } = &self.source
            && !types.is_empty()
        {
            events.retain(|event| types.iter().any(|wanted| wanted == event.resolved().event_type()));
        }
        if period.is_bounded() {
            events.retain(|event| period.contains(event));
        }
        self.limit -= events.len() as u64;
        Ok(events)
    }
}

fn period<N>(options: &ReadOptions<N>) -> Period {
    Period { since: options.since, until: options.until }
}

impl Iterator for Reader {
    type Item = Result<Event, ReadError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(event) = self.unread.next() {
                return Some(Ok(event));
            }
            match self.next_page().transpose()? {
                Ok(page) => self.unread = page.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
