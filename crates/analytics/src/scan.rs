//! One pass over the log, shared out among the cores.
//!
//! The positions are cut into stretches, which are dealt out in turn. So each part is in order by itself, and the
//! parts are about even when the wanted events lie together.

use std::ops::Range;
use std::sync::Arc;

use annals_store::{Direction, Event, ReadError, ReadOptions, Reader, Selector, Timestamp};

use crate::Log;
use crate::analyst::CORES;

/// Fewer events than this are not worth another core.
const PART_EVENTS: u64 = 20_000;
const STRETCHES_PER_PART: u64 = 32;
/// After this many, other analyses get a turn and this one can be cancelled. Each such stop wakes an idle thread.
const TURN_PAGES: u64 = 64;
/// This many are read without giving way, which on a busy core would make a look-up several times slower.
const LOOK_UP_PAGES: u64 = 4;

/// Which events to read.
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    /// Alternatives.
    pub selectors: Arc<[Selector]>,
    pub positions: Range<u64>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Scan {
    log: Log,
    pub bounds: Bounds,
    pub direction: Direction,
    /// It finds no more than this.
    #[cfg_attr(not(feature = "sql"), expect(dead_code, reason = "only SQL plans by it"))]
    pub most_events: u64,
    pub parts: usize,
}

/// One core's share of a scan.
pub(crate) struct Part {
    scan: Scan,
    stretches: std::vec::IntoIter<(u64, Range<u64>)>,
    reading: Option<(u64, Reader)>,
    pages: u64,
}

pub(crate) struct Page {
    /// The number of its stretch. They count up in the scan's direction.
    pub stretch: u64,
    pub events: Vec<Event>,
}

impl Scan {
    pub fn new(log: Log, mut bounds: Bounds) -> Result<Self, ReadError> {
        let end = bounds.positions.end.min(log.head().0 + 1);
        bounds.positions = bounds.positions.start.min(end)..end;
        let options = ReadOptions::within(bounds.positions.clone());
        let most_events = log.read(bounds.selectors.clone(), options)?.most_events();
        let parts = ((most_events / PART_EVENTS) as usize).clamp(1, *CORES);
        Ok(Self { log, bounds, direction: Direction::Forwards, most_events, parts })
    }

    pub fn part(&self, part: usize) -> Part {
        let Range { start, end } = self.bounds.positions;
        let count = if self.parts == 1 { 1 } else { self.parts as u64 * STRETCHES_PER_PART };
        let edge = |n: u64| end.min(start + n * (end - start).div_ceil(count));
        let stretch = |number| {
            let n = if self.direction == Direction::Forwards { number } else { count - 1 - number };
            (number, edge(n)..edge(n + 1))
        };
        let stretches: Vec<_> = (part as u64..count).step_by(self.parts).map(stretch).collect();
        Part { scan: self.clone(), stretches: stretches.into_iter(), reading: None, pages: 0 }
    }
}

impl Part {
    /// A page may be empty.
    pub async fn next(&mut self) -> Result<Option<Page>, ReadError> {
        self.pages += 1;
        // A low priority alone would still let this thread finish its slice of some milliseconds before an append.
        if self.pages > LOOK_UP_PAGES {
            std::thread::yield_now();
        }
        if self.pages.is_multiple_of(TURN_PAGES) {
            tokio::task::yield_now().await;
        }
        loop {
            if let Some((stretch, reader)) = &mut self.reading
                && let Some(events) = reader.next_page()?
            {
                return Ok(Some(Page { stretch: *stretch, events }));
            }
            let Some((stretch, positions)) = self.stretches.next() else { return Ok(None) };
            let Scan { ref log, bounds: Bounds { ref selectors, since, until, .. }, direction, .. } =
                self.scan;
            let options = ReadOptions { since, until, direction, ..ReadOptions::within(positions) };
            self.reading = Some((stretch, log.read(selectors.clone(), options)?));
        }
    }
}
