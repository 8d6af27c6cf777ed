//! A caller's use of messaging: the message log, and CloudEvents that are posted.

use annals_access::{Denied, Duty};
use annals_consumers::Outcome;
use annals_relay::{CloudEvent, Incoming, Logged, Sink, Taken, Template, take_all};
use annals_store::{
    Append, Direction, Event, Expected, Position, ReadError, ReadOptions, Selector, Store, Uuid,
};

use crate::session::ALL;
use crate::{Error, Session};

/// Which deliveries to list.
#[derive(Clone, Debug, Default)]
pub struct MessageQuery {
    /// Only this sink's.
    pub sink: Option<String>,
    /// Only this event's.
    pub event: Option<EventName>,
    /// Only those of events with this correlation id.
    pub correlation: Option<String>,
    /// Only those that stand so.
    pub status: Option<Outcome>,
    /// Only those of events before this position.
    pub before: Option<Position>,
    /// Of at most this many events.
    pub limit: usize,
}

/// One event.
#[derive(Clone, Copy, Debug)]
pub enum EventName {
    /// The one at this position.
    At(Position),
    /// The newest with this id. Ids have no index, so the log is read backwards until it is found.
    Id(Uuid),
}

impl Session {
    /// Deliveries, newest event first.
    pub async fn messages(&self, query: MessageQuery) -> Result<Vec<Logged>, Error> {
        self.check_sees_deliveries()?;
        let (relays, store) = (&self.parts().definitions.relays, self.store().clone());
        let sinks = query
            .sink
            .as_ref()
            .map_or_else(|| Ok(relays.sinks()), |name| relays.sink(name).map(|sink| vec![sink]))?;
        self.blocking(move || Ok(list(&store, &sinks, &query)?)).await
    }

    pub(crate) fn check_sees_deliveries(&self) -> Result<(), Denied> {
        self.caller().check(Duty::Operate(Some(ALL))).or_else(|_| self.check_reads(ALL))
    }

    /// Stores each as an event, unless this caller has sent its source and id before. If any cannot be one, none is stored.
    pub async fn receive(&self, messages: &[CloudEvent], stream: &Template) -> Result<Vec<Taken>, Error> {
        self.rights()?;
        // By the caller, so that nobody can suppress another's message by sending its id first.
        let scope = self.caller().login().unwrap_or_default();
        let mut incoming = Vec::with_capacity(messages.len());
        for (place, message) in messages.iter().enumerate() {
            let one = Incoming::new(message, stream, scope)
                .map_err(|cause| Error::Invalid(format!("event {place} cannot be stored: {cause}")))?;
            self.check_append(&Append::to(one.stream(), Expected::Any, [])?)?;
            incoming.push(one);
        }
        Ok(take_all(self.store(), incoming).await?)
    }
}

fn list(store: &Store, sinks: &[Sink], query: &MessageQuery) -> Result<Vec<Logged>, ReadError> {
    let before = query.before.unwrap_or(Position(u64::MAX)).min(Position(store.head().0 + 1));
    let selector = Selector { correlation: query.correlation.clone(), hidden: true, ..Selector::default() };
    let newest_first = || {
        let options = ReadOptions { direction: Direction::Backwards, ..ReadOptions::within(0..before.0) };
        store.read(selector.clone(), options)
    };
    let named: Option<Option<Event>> = match query.event {
        Some(EventName::At(position)) if position == Position(0) || position >= before => Some(None),
        Some(EventName::At(position)) => {
            Some(store.read(selector.clone(), ReadOptions::only(position))?.next().transpose()?)
        }
        Some(EventName::Id(id)) => Some(
            newest_first()?.find(|event| !event.as_ref().is_ok_and(|event| event.id() != id)).transpose()?,
        ),
        None => None,
    };
    let mut logged = Vec::new();
    for sink in sinks {
        logged.extend(match &named {
            Some(event) => sink.deliveries_of(event.iter().cloned().map(Ok), query.status, 1)?,
            None if query.correlation.is_some() => {
                sink.deliveries_of(newest_first()?, query.status, query.limit)?
            }
            None => sink.deliveries(before, query.status, query.limit)?,
        });
    }
    logged.sort_by_key(|one| std::cmp::Reverse(one.event.position()));
    let kept = logged
        .chunk_by(|one, next| one.event.position() == next.event.position())
        .take(query.limit)
        .map(<[_]>::len)
        .sum();
    logged.truncate(kept);
    Ok(logged)
}
