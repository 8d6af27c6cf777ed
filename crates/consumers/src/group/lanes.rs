//! The order of an ordered group: one lane for each stream, with only its first event under way.
//!
//! - Once an event is parked its stream is *held*, and the stream's later events are parked behind it. So they
//!   take no memory, and do not stop the checkpoint.
//! - The parked events of a stream are therefore in order, and a replay reads them in order.
//! - While a replay is being read, new events of held streams wait in memory. Parking them then could put them ahead of an
//!   older event that fails again.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use super::items::Key;

/// A keyed hash of a stream's name.
pub(super) type Lane = u64;

/// For each held stream, the number of the newest event that was parked on its first pass.
type Held = HashMap<Lane, Option<u64>>;

#[derive(Default)]
pub(super) struct Lanes {
    /// For each stream that has an event under way, those behind it.
    busy: HashMap<Lane, VecDeque<Key>>,
    held: Held,
    replay: Option<Replay>,
}

#[derive(Default)]
struct Replay {
    /// The streams that will be held once it is read.
    held_again: Held,
    deferred: Vec<Key>,
}

pub(super) enum Admission {
    Go,
    Wait,
    Park,
    /// It was read again after a restart, and had been acknowledged or parked before.
    Settled,
}

impl Lanes {
    pub fn admit(&mut self, lane: Lane, key: Key) -> Admission {
        match (key, self.held.get(&lane), &mut self.replay) {
            (Key::Live(number), Some(Some(newest)), _) if number <= *newest => Admission::Settled,
            (Key::Live(_), Some(_), None) => Admission::Park,
            (Key::Live(_), Some(_), Some(replay)) => {
                replay.deferred.push(key);
                Admission::Wait
            }
            (Key::Parked(_), _, Some(replay)) if replay.held_again.contains_key(&lane) => Admission::Park,
            _ => match self.busy.entry(lane) {
                Entry::Occupied(mut behind) => {
                    behind.get_mut().push_back(key);
                    Admission::Wait
                }
                Entry::Vacant(free) => {
                    free.insert(VecDeque::new());
                    Admission::Go
                }
            },
        }
    }

    /// The event under way is finished. Returns the next.
    pub fn advance(&mut self, lane: Lane) -> Option<Key> {
        let next = self.busy.get_mut(&lane)?.pop_front();
        if next.is_none() {
            self.busy.remove(&lane);
        }
        next
    }

    /// The event under way is parked. Returns those behind it, which must be parked in turn.
    pub fn close(&mut self, lane: Lane) -> VecDeque<Key> {
        self.busy.remove(&lane).unwrap_or_default()
    }

    /// Notes a parked event. `number` is none if it had been parked before.
    pub fn hold(&mut self, lane: Lane, number: Option<u64>) {
        for held in
            [&mut self.held].into_iter().chain(self.replay.as_mut().map(|replay| &mut replay.held_again))
        {
            let newest = held.entry(lane).or_default();
            *newest = number.max(*newest);
        }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn begin_replay(&mut self) {
        self.replay = Some(Replay::default());
    }

    /// The replay has been read to its end. Returns the events that waited for that, to be admitted again.
    pub fn end_replay(&mut self) -> Vec<Key> {
        let Some(Replay { held_again, deferred }) = self.replay.take() else { return Vec::new() };
        self.held = held_again;
        deferred
    }
}
