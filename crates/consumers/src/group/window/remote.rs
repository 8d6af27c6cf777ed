//! What a window also does for a [`Remote`](crate::Remote): it keeps how each event fared, and leaves timeouts and retries to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_store::{Event, Store, Timestamp};

use super::{Item, Key, Window};
use crate::deliveries::{Delivery, History, Outcome, Positions, Tallies};

const EXCUSED: usize = 1000;

pub(in crate::group) struct Tracking {
    pub tallies: Tallies,
    /// What had been delivered beyond the checkpoint when it started.
    pub done: Positions,
    pub is_due: Arc<dyn Fn(&Event) -> bool + Send + Sync>,
    /// The events that are being tried again.
    pub failing: BTreeMap<Key, Delivery>,
    /// Why nothing sends its events.
    pub fault: Option<Arc<str>>,
}

impl Tracking {
    pub fn takes(&self, position: u64, event: &Event) -> bool {
        !self.done.has(position) && (self.is_due)(event)
    }

    /// `reason` is for an event that was parked with no try.
    pub(super) fn count_parked(&mut self, key: Key, item: &Item, reason: &str) {
        let untried =
            || Delivery { time: Some(Timestamp::now()), error: Some(reason.into()), ..Delivery::default() };
        let delivery =
            Delivery { outcome: Outcome::Parked, ..self.failing.remove(&key).unwrap_or_else(untried) };
        self.tallies.add(item.number, matches!(key, Key::Parked(_)), delivery);
    }

    pub fn error(&self) -> Option<Arc<str>> {
        self.fault.clone().or_else(|| self.failing.values().next()?.error.clone())
    }
}

impl Window {
    /// The event stays out if it is still pending.
    pub fn report(&mut self, key: Key, delivery: Delivery) {
        let Some(tracking) = self.tracking.as_mut().filter(|_| !self.closed) else { return };
        match delivery.outcome {
            Outcome::Pending => drop(tracking.failing.insert(key, delivery)),
            Outcome::Parked => {
                let reason = delivery.error.clone().unwrap_or_default();
                tracking.failing.insert(key, delivery);
                self.items[key].unanswered = None;
                self.park(key, &reason);
            }
            Outcome::Delivered | Outcome::Skipped => {
                let item = &mut self.items[key];
                item.unanswered = None;
                tracking.failing.remove(&key);
                tracking.tallies.add(item.number, matches!(key, Key::Parked(_)), delivery);
                self.finish(key);
            }
        }
        // Streams that the receiver keeps refusing must not hold up the others.
        let failing = self.tracking.as_ref().map_or(0, |tracking| tracking.failing.len());
        self.seats.each().for_each(|seat| seat.excused = failing.min(EXCUSED));
    }

    /// Gives out no more. Returns whether an event is on its first try, and so is likely to be confirmed soon.
    pub fn drain(&mut self) -> bool {
        let Some(tracking) = &self.tracking else { return false };
        self.paused = true;
        self.out(|_, _| true).iter().any(|key| !tracking.failing.contains_key(key))
    }

    pub fn history(&self, store: &Store) -> History {
        let tracking = self.tracking.as_ref().expect("only a remote consumer asks");
        let failing =
            tracking.failing.iter().map(|(key, delivery)| (self.items[*key].number, delivery.clone()));
        History::of(store, &tracking.tallies, failing.collect())
    }
}
