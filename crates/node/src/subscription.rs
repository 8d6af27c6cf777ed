//! What a remote subscriber is told: events, and how far it has got when no event shows that.
//!
//! - A checkpoint never runs ahead of an event that has not been delivered, and checkpoints only rise.
//! - A subscriber whose filter matches nothing still learns the head within [`IDLE_CHECKPOINT`].

use std::time::Duration;

use annals_consumers::Filter;
use annals_store::{Batch, Event, Follower, Position, Timestamp};
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::lease::Lease;

const IDLE_CHECKPOINT: Duration = Duration::from_secs(1);

/// One message to a subscriber.
#[derive(Debug)]
pub enum Update {
    /// The next event.
    Event(Event),
    /// Every wanted event up to this position has been delivered.
    Checkpoint(Position),
    /// The subscriber has reached the head. This is the last revision or position passed, if there is one.
    CaughtUp(Option<u64>),
}

/// A follower on behalf of a remote subscriber.
pub struct Subscription {
    follower: Follower,
    filter: Option<Filter>,
    lease: Lease,
    checkpoints: Option<Checkpoints>,
    /// The last batch left more to read.
    behind: bool,
}

struct Checkpoints {
    /// How many events are examined between two.
    every: u64,
    last: Position,
    /// Progress that nothing has told of yet, and when to tell of it.
    untold: Option<(Position, Instant)>,
}

impl Subscription {
    /// Delivers all that `follower` finds, with no checkpoints.
    pub(crate) fn new(follower: Follower, lease: Lease) -> Self {
        Self { follower, filter: None, lease, checkpoints: None, behind: false }
    }

    /// Gives each link its target, if the subscriber may read that.
    pub fn resolve_links(self, resolve_links: bool) -> Self {
        Self { follower: self.follower.resolve_links(resolve_links), ..self }
    }

    /// Delivers only events whose `time` is at or after `since`, and before `until`.
    pub fn between(self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        Self { follower: self.follower.between(since, until), ..self }
    }

    /// Delivers only what `filter` picks.
    pub fn filter(self, filter: Option<Filter>) -> Self {
        Self { filter, ..self }
    }

    /// For a follower of the log: adds a checkpoint after `every` positions, on catching up, and when idle.
    pub fn checkpoints(self, every: u64) -> Self {
        let last = Position(self.follower.last_passed().unwrap_or(0));
        Self { checkpoints: Some(Checkpoints { every: every.max(1), last, untold: None }), ..self }
    }

    /// Waits for at least one update. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Update>, Error> {
        loop {
            if std::mem::take(&mut self.behind) {
                tokio::task::yield_now().await;
            }
            let due =
                self.checkpoints.as_ref().and_then(|checkpoints| checkpoints.untold).map(|(_, due)| due);
            let batch = tokio::select! {
                biased;
                error = self.lease.ended() => return Err(error),
                batch = self.follower.next() => Some(batch?),
                Some(()) = async { sleep_until(due?).await; Some(()) } => None,
            };
            let updates = self.updates(batch)?;
            if !updates.is_empty() {
                return Ok(updates);
            }
        }
    }

    fn updates(&mut self, batch: Option<Batch>) -> Result<Vec<Update>, Error> {
        let mut updates = Vec::new();
        let Some(batch) = batch else {
            if let Some(checkpoints) = &mut self.checkpoints {
                checkpoints.tell_untold(&mut updates);
            }
            return Ok(updates);
        };
        self.behind = !self.follower.is_live();

        updates.reserve(batch.events.len() + 2);
        let mut delivered = Position(0);
        for event in batch.events {
            let position = event.position();
            if self.filter.as_mut().map_or(Ok(true), |filter| filter(&event))? {
                delivered = position;
                updates.push(Update::Event(event));
            }
            if let Some(checkpoints) = &mut self.checkpoints {
                checkpoints.tell_if_far(position, &mut updates);
            }
        }
        if let Some(checkpoints) = &mut self.checkpoints {
            checkpoints.end_batch(batch.position, delivered, batch.caught_up, &mut updates);
        }
        if batch.caught_up {
            updates.push(Update::CaughtUp(self.follower.last_passed()));
        }
        Ok(updates)
    }
}

impl Checkpoints {
    fn tell(&mut self, position: Position, updates: &mut Vec<Update>) {
        if position > self.last {
            (self.last, self.untold) = (position, None);
            updates.push(Update::Checkpoint(position));
        }
    }

    fn tell_if_far(&mut self, position: Position, updates: &mut Vec<Update>) {
        if position.0 - self.last.0 >= self.every {
            self.tell(position, updates);
        }
    }

    fn tell_untold(&mut self, updates: &mut Vec<Update>) {
        if let Some((position, _)) = self.untold {
            self.tell(position, updates);
        }
    }

    fn end_batch(
        &mut self,
        position: Position,
        delivered: Position,
        caught_up: bool,
        updates: &mut Vec<Update>,
    ) {
        self.tell_if_far(position, updates);
        if position == self.last || position == delivered && !caught_up {
            self.untold = None;
            return;
        }
        let now = Instant::now();
        let due = self.untold.map_or(now + IDLE_CHECKPOINT, |(_, due)| due);
        self.untold = Some((position, due));
        if caught_up || due <= now {
            self.tell_untold(updates);
        }
    }
}
