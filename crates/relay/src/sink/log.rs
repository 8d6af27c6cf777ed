//! The message log: a sink's deliveries together with their events. All of this may block.

use annals_consumers::{Delivery, History, Outcome};
use annals_store::{Direction, Event, Position, ReadError, ReadOptions, Selector};

use super::Sink;

/// One event's delivery by one sink.
pub struct Logged {
    /// The sink's name.
    pub sink: String,
    /// The event.
    pub event: Event,
    /// How it has fared.
    pub delivery: Delivery,
}

impl Sink {
    /// Of these events, which come newest first, the first `most` that it has taken or will, with that `outcome`.
    pub fn deliveries_of(
        &self,
        events: impl Iterator<Item = Result<Event, ReadError>>,
        outcome: Option<Outcome>,
        most: usize,
    ) -> Result<Vec<Logged>, ReadError> {
        let history = self.remote.history();
        let logged = events.map(|event| {
            let event = event?;
            let pending = || Ok::<_, ReadError>(self.will_take(&event, &history)?.then(Delivery::default));
            let delivery =
                history.of_event(event.position().0)?.map_or_else(pending, |delivery| Ok(Some(delivery)))?;
            Ok(delivery
                .filter(|delivery| outcome.is_none_or(|outcome| outcome == delivery.outcome))
                .map(|delivery| self.logged(event, delivery)))
        });
        logged.filter_map(Result::transpose).take(most).collect()
    }

    /// At least its newest `most` before a position with that `outcome`, in no order.
    pub fn deliveries(
        &self,
        before: Position,
        outcome: Option<Outcome>,
        most: usize,
    ) -> Result<Vec<Logged>, ReadError> {
        if outcome == Some(Outcome::Parked) {
            let mut positions: Vec<_> =
                self.consumer().parked(u64::MAX)?.iter().map(|parked| parked.number).collect();
            positions.sort_unstable_by(|one, other| other.cmp(one));
            positions.dedup();
            let events = positions
                .into_iter()
                .filter(|position| *position < before.0)
                .filter_map(|position| self.store.event_at(Position(position)).transpose());
            return self.deliveries_of(events, outcome, most);
        }
        let (history, mut logged) = (self.remote.history(), Vec::new());
        if outcome != Some(Outcome::Pending) {
            for (position, delivery) in
                history.newest(before.0, most, |other| outcome.is_none_or(|outcome| outcome == other))?
            {
                logged.extend(
                    self.store.event_at(Position(position))?.map(|event| self.logged(event, delivery)),
                );
            }
        }
        if outcome.is_none_or(|outcome| outcome == Outcome::Pending) {
            let (settled, mut after) = (history.ahead(|_| true)?, history.floor().saturating_sub(1));
            for (until, selector) in self.spec.uptake.eras() {
                let before = Some(before.min(Position(until.saturating_add(1))));
                let options = ReadOptions {
                    after: Some(Position(after)),
                    before,
                    direction: Direction::Backwards,
                    ..Default::default()
                };
                let enough = logged.len() + most;
                for event in self.store.read(Selector { hidden: true, ..selector }, options)? {
                    let event = event?;
                    if logged.len() == enough {
                        break;
                    }
                    if !settled.has(event.position().0) && self.will_take(&event, &history)? {
                        logged.push(self.logged(event.clone(), history.pending(event.position().0)));
                    }
                }
                after = after.max(until);
            }
            if outcome.is_some() {
                let is_replayed = |position: &u64| {
                    *position < before.0 && (*position < history.floor() || settled.has(*position))
                };
                let replayed = history
                    .failing()
                    .filter(is_replayed)
                    .filter_map(|position| self.store.event_at(Position(position)).transpose());
                logged.extend(self.deliveries_of(replayed, outcome, most)?);
            }
        }
        Ok(logged)
    }

    fn will_take(&self, event: &Event, history: &History) -> Result<bool, ReadError> {
        let position = event.position().0;
        let is_shown = || {
            let shown = self.store.read(Selector::default(), ReadOptions::only(event.position()))?.next();
            shown.transpose().map(|event| event.is_some())
        };
        Ok(position >= history.floor()
            && (self.is_due)(event)
            && (position > self.spec.uptake.since().0 || is_shown()?))
    }

    fn logged(&self, event: Event, delivery: Delivery) -> Logged {
        Logged { sink: self.spec.name.clone(), event: event.detached(), delivery }
    }
}
