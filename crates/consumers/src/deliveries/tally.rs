//! The deliveries that have yet to be stored.

use std::time::Duration;

use annals_store::{Append, Invalid, NewEvent, ReadError, Store, Timestamp};

use super::{Delivery, Entry, History, Record};
use crate::ledger::json;

/// An entry takes further events for this long.
const OPEN_FOR: Duration = Duration::from_millis(100);
const OPEN_ENTRIES: usize = 8;
const RECORD_ENTRIES: usize = 500;

/// First passes and replays have a stream each, because a replay's positions are in no order.
pub(crate) struct Tallies {
    pub(super) live: Tally,
    pub(super) replayed: Tally,
    pub(super) floor: u64,
    high: u64,
}

pub(super) struct Tally {
    pub stream: String,
    /// How many records it has.
    pub stored: u64,
    open: Vec<Open>,
    /// This many are being stored, and take no more.
    sealed: usize,
}

struct Open {
    delivery: Delivery,
    until: Timestamp,
    positions: Vec<u64>,
}

/// What one append stores.
pub(crate) struct Saving {
    floor: u64,
    records: [u64; 2],
}

impl Tallies {
    /// Its streams' names start with `base`. `floor` is the checkpoint.
    pub fn open(store: &Store, base: &str, floor: u64) -> Result<Self, ReadError> {
        let tally = |name| {
            let stream = format!("{base}-{name}");
            store.stream_length(&stream).map(|stored| Tally { stream, stored, open: Vec::new(), sealed: 0 })
        };
        let mut tallies = Self { live: tally("deliveries")?, replayed: tally("replays")?, floor, high: 0 };
        tallies.high = History::of(store, &tallies, Vec::new()).high()?;
        Ok(tallies)
    }

    pub fn add(&mut self, position: u64, is_replay: bool, delivery: Delivery) {
        self.high = self.high.max(position);
        let Tally { open, sealed, .. } = if is_replay { &mut self.replayed } else { &mut self.live };
        let time = delivery.time.unwrap_or_default();
        let is_alike = |open: &&mut Open| {
            let Delivery { outcome, attempts, first_failure, error, warning, .. } = &open.delivery;
            let began_alike = first_failure
                .zip(delivery.first_failure)
                .is_none_or(|(one, other)| one.duration_until(other).unsigned_abs() < OPEN_FOR);
            (outcome, attempts, error, warning)
                == (&delivery.outcome, &delivery.attempts, &delivery.error, &delivery.warning)
                && time < open.until
                && began_alike
        };
        match open[*sealed..].iter_mut().rev().take(OPEN_ENTRIES).find(is_alike) {
            Some(open) => {
                open.delivery.time = open.delivery.time.max(delivery.time);
                open.positions.push(position);
            }
            None => open.push(Open { delivery, until: time + OPEN_FOR, positions: vec![position] }),
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.live.open.is_empty() || !self.replayed.open.is_empty()
    }

    /// Adds all that is unsaved to `append`, which also stores the checkpoint `floor`.
    pub fn save(&mut self, append: &mut Append, floor: u64) -> Result<Saving, Invalid> {
        let mut records = [0; 2];
        for (tally, count) in [&mut self.live, &mut self.replayed].into_iter().zip(&mut records) {
            tally.sealed = tally.open.len();
            let entries = tally.entries();
            let mut chunks = entries.chunks(RECORD_ENTRIES).peekable();
            while let Some(entries) = chunks.next() {
                let floor = if chunks.peek().is_none() { floor } else { self.floor };
                let record = Record { floor, high: self.high, entries: entries.to_vec() };
                append.push(&tally.stream, &NewEvent::new("$Deliveries").json(json(&record)).unlisted())?;
                *count += 1;
            }
        }
        Ok(Saving { floor, records })
    }

    pub fn count_saved(&mut self, saving: &Saving) {
        self.floor = saving.floor;
        for (tally, count) in [&mut self.live, &mut self.replayed].into_iter().zip(saving.records) {
            tally.open.drain(..std::mem::take(&mut tally.sealed));
            tally.stored += count;
        }
    }
}

impl Tally {
    pub fn entries(&self) -> Vec<Entry> {
        self.open.iter().map(|open| Entry::new(open.delivery.clone(), open.positions.clone())).collect()
    }
}
