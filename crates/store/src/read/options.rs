//! Which part of a stream or of the log to read.

use std::ops::Range;

use jiff::Timestamp;

use crate::{Event, Position};

/// Oldest first, or newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// Oldest first.
    #[default]
    Forwards,
    /// Newest first.
    Backwards,
}

impl Direction {
    pub(super) fn reversed(self) -> Self {
        match self {
            Self::Forwards => Self::Backwards,
            Self::Backwards => Self::Forwards,
        }
    }

    /// The number that comes first when `range`, which is not empty, is read this way.
    pub(super) fn first_of(self, range: &Range<u64>) -> u64 {
        match self {
            Self::Forwards => range.start,
            Self::Backwards => range.end - 1,
        }
    }

    /// Takes `number`, and all that come before it in this direction, out of `range`.
    pub(super) fn pass(self, number: u64, range: &mut Range<u64>) {
        match self {
            Self::Forwards => range.start = number + 1,
            Self::Backwards => range.end = number,
        }
    }
}

/// Bounds on a read. `N` is [`Revision`](crate::Revision) for a stream and [`Position`](crate::Position) for
/// the log. The default reads everything, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadOptions<N> {
    /// Only events with a greater number, in either direction.
    pub after: Option<N>,
    /// Only events with a smaller number, in either direction.
    pub before: Option<N>,
    /// Which end to start from.
    pub direction: Direction,
    /// At most this many events.
    pub limit: Option<u64>,
    /// Only events that had been recorded by this time. What has been deleted since stays hidden.
    pub as_of: Option<Timestamp>,
    /// Only events whose `time` is at or after this.
    pub since: Option<Timestamp>,
    /// Only events whose `time` is before this.
    pub until: Option<Timestamp>,
    /// Give each link its [`target`](crate::Event::target).
    pub resolve_links: bool,
}

impl ReadOptions<Position> {
    /// Only the event at this position.
    pub fn only(position: Position) -> Self {
        Self::within(position.0..position.0.saturating_add(1))
    }

    /// Only the events at these positions.
    pub fn within(positions: Range<u64>) -> Self {
        let (after, before) = (positions.start.checked_sub(1).map(Position), Some(Position(positions.end)));
        Self { after, before, ..Self::default() }
    }
}

/// The `since` and `until` of a read.
#[derive(Clone, Copy)]
pub(super) struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn is_bounded(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    #[inline]
    pub fn contains(self, event: &Event) -> bool {
        self.since.is_none_or(|since| event.time() >= since)
            && self.until.is_none_or(|until| event.time() < until)
    }

    /// Whether times that are cut to these whole seconds can be in it.
    pub fn may_overlap(self, earliest: i64, latest: i64) -> bool {
        self.since.is_none_or(|since| latest >= since.as_second())
            && self.until.is_none_or(|until| earliest <= until.as_second())
    }
}
