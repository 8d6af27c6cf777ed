//! Which events are for a consumer whose effects cannot be taken back. A change never gives it an earlier event that it
//! would not have had.

use annals_store::{Event, Position, Selector};
use serde::{Deserialize, Serialize};

/// Which events are for a sink or a saga. It is stored, so that one whose script no longer loads still knows its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uptake {
    since: u64,
    first: u64,
    takes: Takes,
    /// What it took up to each change that it had not caught up with.
    earlier: Vec<(u64, Takes)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Takes {
    streams: Vec<String>,
    categories: Vec<String>,
    types: Vec<String>,
    tags: Vec<String>,
}

impl Takes {
    fn of(Selector { streams, categories, types, tags, .. }: Selector) -> Self {
        Self { streams, categories, types, tags }
    }

    fn selector(&self) -> Selector {
        let Self { streams, categories, types, tags } = self.clone();
        Selector { streams, categories, types, tags, ..Selector::default() }
    }
}

impl Uptake {
    /// `head` is the log's.
    pub fn new(selector: Selector, starts_now: bool, head: Position) -> Self {
        Self {
            since: head.0,
            first: if starts_now { head.0 + 1 } else { 1 },
            takes: Takes::of(selector),
            earlier: Vec::new(),
        }
    }

    /// With another selector after `head`, for a consumer that has finished all below the position `floor`.
    pub fn changed(&self, selector: Selector, head: Position, floor: u64) -> Self {
        let (takes, mut earlier) = (Takes::of(selector), self.earlier.clone());
        earlier.extend((takes != self.takes).then(|| (head.0, self.takes.clone())));
        earlier.retain(|(until, _)| *until >= floor);
        Self { takes, earlier, ..*self }
    }

    /// For taking all again, from where it first started.
    pub fn restarted(&self, head: Position) -> Self {
        Self { since: head.0, earlier: Vec::new(), ..self.clone() }
    }

    /// The log's head when it was made. It takes later events even if they are deleted by then.
    pub fn since(&self) -> Position {
        Position(self.since)
    }

    /// The position that it starts at.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// What it takes up to each position.
    pub fn eras(&self) -> impl Iterator<Item = (u64, Selector)> {
        let earlier = self.earlier.iter().map(|(until, takes)| (*until, takes.selector()));
        earlier.chain([(u64::MAX, self.takes.selector())])
    }

    /// Tells whether an event was for it when that event came.
    pub fn is_due(&self) -> impl Fn(&Event) -> bool + Send + Sync + use<> {
        let eras: Vec<_> = self.eras().collect();
        move |event| {
            let era = eras.iter().find(|(until, _)| event.position().0 <= *until);
            !event.is_system()
                && !event.event_type().starts_with('$')
                && era.is_some_and(|(_, selector)| selector.matches(event))
        }
    }
}
