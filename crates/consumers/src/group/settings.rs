//! How a group delivers its events.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Backoff, Pattern};

/// How a group delivers its events. The JSON form is what the log holds and what HTTP takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The first event, until the group has a checkpoint.
    pub start: Begin,
    /// On `$all`, which events. It cannot be changed.
    pub filter: Option<Pattern>,
    /// Deliver a link with its target.
    pub resolve_links: bool,
    /// Which consumer gets an event.
    pub strategy: Strategy,
    /// Deliver a stream's next event only once the one before is acknowledged.
    pub ordered: bool,
    /// How long a consumer has to answer.
    pub timeout_ms: u32,
    /// How often an event is delivered again before it is parked.
    pub retries: u32,
    /// The wait before the first retry, which then doubles.
    pub backoff_ms: u32,
    /// The longest wait before a retry.
    pub backoff_max_ms: u32,
    /// A checkpoint is written after this long, if at least `checkpoint_min` events are finished.
    pub checkpoint_after_ms: u32,
    /// See `checkpoint_after_ms`.
    pub checkpoint_min: u32,
    /// A checkpoint is written as soon as this many events are finished.
    pub checkpoint_max: u32,
    /// How many consumers may be connected. Zero is any number.
    pub max_consumers: u32,
    /// Keep each consumer's recent times from delivery to acknowledgement.
    pub extra_statistics: bool,
    /// KurrentDB's live, history and batch sizes. They are only kept for its clients to read back.
    pub buffers: [u32; 3],
}

/// Where a group starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    rename_all = "lowercase",
    expecting = r#"`start` must be "beginning", "end", or a revision or position"#
)]
pub enum Begin {
    /// With the first event.
    Beginning,
    /// With the first event appended after the group was made.
    End,
    /// With the event at this revision or position.
    #[serde(untagged)]
    At(u64),
}

/// Which consumer gets an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Each in turn.
    RoundRobin,
    /// The first that has room.
    DispatchToSingle,
    /// The same one for all events of a stream, for as long as no consumer comes or goes.
    Pinned,
    /// As `Pinned`, by correlation id where there is one.
    PinnedByCorrelation,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            start: Begin::Beginning,
            filter: None,
            resolve_links: true,
            strategy: Strategy::RoundRobin,
            ordered: false,
            timeout_ms: 30_000,
            retries: 10,
            backoff_ms: 0,
            backoff_max_ms: 300_000,
            checkpoint_after_ms: 1000,
            checkpoint_min: 1,
            checkpoint_max: 1000,
            max_consumers: 0,
            extra_statistics: false,
            buffers: [500, 500, 20],
        }
    }
}

impl Settings {
    pub(super) fn backoff(&self) -> Backoff {
        Backoff { first: millis(self.backoff_ms), longest: millis(self.backoff_max_ms) }
    }
}

impl Strategy {
    /// Whether an event has one consumer that it must go to.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned | Self::PinnedByCorrelation)
    }
}

pub(super) fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
