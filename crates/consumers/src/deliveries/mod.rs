//! What became of each event that a [`Remote`](crate::Remote) has taken.
//!
//! Events that fared alike at about the same time share one entry, which has their positions as ranges. Entries are stored
//! with the checkpoint, so neither can be ahead of the other.

mod history;
mod tally;

use std::ops::Range;
use std::sync::Arc;

use annals_store::Timestamp;
use serde::{Deserialize, Serialize};

pub use history::History;
pub(crate) use tally::Tallies;

/// How it stands with one event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It has yet to be confirmed.
    #[default]
    Pending,
    /// The receiver has confirmed it.
    Delivered,
    /// There was nothing to send for it.
    Skipped,
    /// It is set aside.
    Parked,
}

/// What is known of one event's delivery.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// How it stands.
    pub outcome: Outcome,
    /// How often it was tried. Tries that a restart cut short are not counted.
    pub attempts: u32,
    /// When it was first tried, if that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_failure: Option<Timestamp>,
    /// When it was last tried or settled, to within a tenth of a second.
    pub time: Option<Timestamp>,
    /// Why it last failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Arc<str>>,
    /// What was changed so that it could be sent, or why it was not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Arc<str>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    delivery: Delivery,
    /// In pairs: how many positions to pass over, and how many to take.
    ranges: Vec<u64>,
}

/// Neither bound ever goes down from one record to the next, so both can be searched for.
#[derive(Serialize, Deserialize)]
struct Record {
    /// Every lower position is in this record or an earlier one, if it is in any.
    floor: u64,
    /// No record so far has a higher position.
    high: u64,
    entries: Vec<Entry>,
}

impl Entry {
    fn new(delivery: Delivery, mut positions: Vec<u64>) -> Self {
        positions.sort_unstable();
        positions.dedup();
        let (mut ranges, mut end) = (Vec::new(), 0);
        for run in positions.chunk_by(|one, next| one + 1 == *next) {
            ranges.extend([run[0] - end, run.len() as u64]);
            end = run[0] + run.len() as u64;
        }
        Self { delivery, ranges }
    }

    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges.chunks_exact(2).scan(0, |end, pair| {
            let start = *end + pair[0];
            *end = start + pair[1];
            Some(start..*end)
        })
    }

    fn has(&self, position: u64) -> bool {
        self.ranges().any(|range| range.contains(&position))
    }
}

impl Delivery {
    /// Adds what a replay made of it.
    fn then(self, later: &Self) -> Self {
        let Self { outcome, attempts, first_failure, time, error, warning } = later.clone();
        Self {
            outcome,
            attempts: self.attempts.saturating_add(attempts),
            first_failure: self.first_failure.or(first_failure),
            time: time.or(self.time),
            error: error.or(self.error),
            warning,
        }
    }
}

/// Positions, as ranges in order that do not touch.
#[derive(Default)]
pub struct Positions(Vec<Range<u64>>);

impl Positions {
    fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        Self(ranges)
    }

    /// Whether it has this one.
    pub fn has(&self, position: u64) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.end <= position))
            .is_some_and(|range| range.start <= position)
    }
}
