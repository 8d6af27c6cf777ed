//! Looks deliveries up, among those stored and those that are not yet.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use annals_store::{Direction, Event, ReadError, ReadOptions, Revision, Store};

use super::{Delivery, Entry, Outcome, Positions, Record, Tallies};

/// A consumer's deliveries at one moment. Its methods may block.
pub struct History {
    store: Store,
    live: Part,
    replayed: Part,
    replays: OnceCell<Vec<Entry>>,
    failing: BTreeMap<u64, Delivery>,
    floor: u64,
}

struct Part {
    stream: String,
    stored: u64,
    unsaved: Vec<Entry>,
}

impl History {
    pub(crate) fn of(store: &Store, tallies: &Tallies, failing: Vec<(u64, Delivery)>) -> Self {
        let [live, replayed] = [&tallies.live, &tallies.replayed].map(|tally| Part {
            stream: tally.stream.clone(),
            stored: tally.stored,
            unsaved: tally.entries(),
        });
        let (store, failing) = (store.clone(), failing.into_iter().collect());
        Self { store, live, replayed, replays: OnceCell::new(), failing, floor: tallies.floor }
    }

    /// No lower position is pending.
    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// None for an event that has not been tried, or that the consumer has not taken.
    pub fn of_event(&self, position: u64) -> Result<Option<Delivery>, ReadError> {
        let find = |entries: &[Entry]| {
            entries.iter().find(|entry| entry.has(position)).map(|entry| entry.delivery.clone())
        };
        let mut found = find(&self.live.unsaved);
        let mut records = self.records(
            &self.live,
            self.first(|record| record.high >= position)?..self.live.stored,
            Direction::Forwards,
        )?;
        while found.is_none()
            && let Some(record) = records.next().transpose()?
        {
            found = find(&record.entries);
            if record.floor > position {
                break;
            }
        }
        match found {
            Some(delivery) => self.with_replays(position, delivery).map(Some),
            None => Ok(self.failing.get(&position).cloned()),
        }
    }

    /// The highest `most` settled positions below `before` whose outcome is `wanted`.
    pub fn newest(
        &self,
        before: u64,
        most: usize,
        wanted: impl Fn(Outcome) -> bool,
    ) -> Result<BTreeMap<u64, Delivery>, ReadError> {
        let mut kept = BTreeMap::new();
        let end = self.live.stored.min(self.first(|record| record.floor >= before)? + 1);
        let unsaved = Record { floor: 0, high: u64::MAX, entries: self.live.unsaved.clone() };
        for record in
            [Ok(unsaved)].into_iter().chain(self.records(&self.live, 0..end, Direction::Backwards)?)
        {
            let record = record?;
            let least = |kept: &BTreeMap<u64, _>| {
                kept.keys().next().copied().filter(|_| kept.len() >= most).unwrap_or(0)
            };
            if record.high < least(&kept) {
                break;
            }
            for entry in record
                .entries
                .iter()
                .filter(|entry| entry.delivery.outcome == Outcome::Parked || wanted(entry.delivery.outcome))
            {
                for range in entry.ranges() {
                    for position in (range.start..range.end.min(before)).rev() {
                        if position < least(&kept) {
                            break;
                        }
                        let delivery = self.with_replays(position, entry.delivery.clone())?;
                        kept.extend(wanted(delivery.outcome).then_some((position, delivery)));
                        if kept.len() > most {
                            kept.pop_first();
                        }
                    }
                }
            }
        }
        Ok(kept)
    }

    /// The settled positions from the [`floor`](Self::floor) on, and perhaps others, whose first outcome is `wanted`.
    pub fn ahead(&self, wanted: impl Fn(Outcome) -> bool) -> Result<Positions, ReadError> {
        let mut ranges = Vec::new();
        let mut add = |entries: &[Entry]| {
            ranges
                .extend(entries.iter().filter(|entry| wanted(entry.delivery.outcome)).flat_map(Entry::ranges))
        };
        add(&self.live.unsaved);
        let first = self.first(|record| record.high >= self.floor)?;
        for record in self.records(&self.live, first..self.live.stored, Direction::Forwards)? {
            add(&record?.entries);
        }
        Ok(Positions::new(ranges))
    }

    /// What is known of an event that is not settled.
    pub fn pending(&self, position: u64) -> Delivery {
        self.failing.get(&position).cloned().unwrap_or_default()
    }

    /// The positions of the events that are being tried again, highest first.
    pub fn failing(&self) -> impl Iterator<Item = u64> {
        self.failing.keys().rev().copied()
    }

    pub(super) fn high(&self) -> Result<u64, ReadError> {
        let last = self.records(&self.live, 0..self.live.stored, Direction::Backwards)?.next().transpose()?;
        Ok(last.map_or(0, |record| record.high))
    }

    fn with_replays(&self, position: u64, first: Delivery) -> Result<Delivery, ReadError> {
        if first.outcome != Outcome::Parked {
            return Ok(first);
        }
        if self.replays.get().is_none() {
            let records = self
                .records(&self.replayed, 0..self.replayed.stored, Direction::Forwards)?
                .collect::<Result<Vec<_>, _>>()?;
            let entries =
                records.into_iter().flat_map(|record| record.entries).chain(self.replayed.unsaved.clone());
            self.replays.get_or_init(|| entries.collect());
        }
        let replays = self.replays.get().into_iter().flatten().filter(|entry| entry.has(position));
        Ok(replays
            .map(|entry| &entry.delivery)
            .chain(self.failing.get(&position))
            .fold(first, Delivery::then))
    }

    /// The first record of which `holds`, which holds of all later ones.
    fn first(&self, holds: impl Fn(&Record) -> bool) -> Result<u64, ReadError> {
        let (mut low, mut high) = (0, self.live.stored);
        while low < high {
            let middle = low.midpoint(high);
            let record =
                self.records(&self.live, middle..middle + 1, Direction::Forwards)?.next().transpose()?;
            (low, high) =
                if record.as_ref().is_some_and(&holds) { (low, middle) } else { (middle + 1, high) };
        }
        Ok(low)
    }

    fn records(
        &self,
        part: &Part,
        revisions: Range<u64>,
        direction: Direction,
    ) -> Result<impl Iterator<Item = Result<Record, ReadError>> + use<>, ReadError> {
        let (after, before) = (revisions.start.checked_sub(1).map(Revision), Some(Revision(revisions.end)));
        self.store.read_records(
            &part.stream,
            ReadOptions { after, before, direction, ..Default::default() },
            Event::data,
        )
    }
}
