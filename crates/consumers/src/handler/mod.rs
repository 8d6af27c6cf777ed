//! Consumers whose effect commits together with their checkpoint, so that each event takes effect once.

mod runner;

use std::collections::BTreeSet;
use std::sync::Arc;

use annals_store::{Append, AppendError, Event, Timestamp};

pub(crate) use runner::start;

use crate::{Backoff, Mark, Source};

/// Turns events into an effect, one batch at a time.
pub trait Handler: Send + 'static {
    /// Forgets all that was not committed, and says where the checkpoint is kept. It is called at the start,
    /// again after every failure, and on completion, on a thread that may block.
    fn begin(&mut self) -> Result<Checkpointing, Failure>;

    /// Handles the first events of `batch`, and returns how many. That is at least one if there are any, and
    /// no more than take a moment, since orders wait for it. After a failure none count as handled.
    ///
    /// With [`Checkpointing::InLog`] it adds its effect to `out`. With [`Checkpointing::InTarget`] it commits
    /// its effect and [`Batch::mark_after`] in one transaction.
    fn handle(
        &mut self,
        batch: &Batch,
        out: &mut Append,
    ) -> impl Future<Output = Result<usize, Failure>> + Send;

    /// Completes when it has work that no event brings. It is then given a batch, which may be empty, and may handle
    /// none of its events. The future may be dropped.
    fn wants_a_turn(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// What it last added to `out` is durable.
    fn on_stored(&mut self) {}

    /// What it last added to `out` has been refused.
    fn on_refused(&mut self, error: AppendError) -> Failure {
        error.into()
    }

    /// It is given nothing until it is resumed.
    fn on_paused(&mut self) {}

    /// What an operator should know of, though it goes on.
    fn trouble(&self) -> Option<String> {
        None
    }
}

/// Does part of a handler's work on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|panic| Err(Failure::Event { index: None, reason: panic.to_string() }))
}

/// Events for a handler, in order. Clones share them.
#[derive(Clone)]
pub struct Batch {
    events: Arc<[Event]>,
    numbers: Arc<[u64]>,
    end: Mark,
    as_of: Option<Timestamp>,
}

impl Batch {
    fn new<'a>(events: impl Iterator<Item = &'a (u64, Event)> + Clone, end: Mark) -> Self {
        let numbers = events.clone().map(|(number, _)| *number).collect();
        Self { events: events.map(|(_, event)| event.clone()).collect(), numbers, end, as_of: None }
    }

    /// Its events. There are none when only the mark is to move.
    pub fn events(&self) -> &Arc<[Event]> {
        &self.events
    }

    /// A time by which its source had no further events, if one is known.
    pub fn as_of(&self) -> Option<Timestamp> {
        self.as_of
    }

    /// The checkpoint once the first `count` are handled.
    pub fn mark_after(&self, count: usize) -> Mark {
        self.numbers.get(count).map_or(self.end, |next| Mark { next: *next, ..self.end })
    }
}

/// Where a handler's checkpoint is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpointing {
    /// In the log, in the same append as the handler's events.
    InLog,
    /// In the handler's own database, which has this mark, or none if it is new.
    InTarget(Option<Mark>),
}

/// Why a handler did nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// No event is at fault, as when a database is down. It is retried for as long as it takes.
    #[error("{0}")]
    Unavailable(String),
    /// One of the events is at fault. The runtime makes sure which, and retries that one as the plan says.
    #[error("{reason}")]
    Event {
        /// Its place in the batch, if that is known.
        index: Option<usize>,
        /// What went wrong.
        reason: String,
    },
}

/// What a handler is given, and what happens when it fails.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it follows.
    pub source: Source,
    /// Each run has a checkpoint and parked events of its own, so a new number starts it over.
    pub run: u64,
    /// What its name has after the one that it is started under. Its ledger is the same with any.
    pub suffix: &'static str,
    /// The revision or position to start at, when there is no checkpoint.
    pub first: u64,
    /// The revision or position after which it is complete.
    pub last: Option<u64>,
    /// Whether it is paused, when there is no checkpoint.
    pub paused: bool,
    /// Give each link its target.
    pub resolve_links: bool,
    /// How often an event at fault is tried again.
    pub retries: u32,
    /// The wait between tries.
    pub backoff: Backoff,
    /// What happens after the last.
    pub when_exhausted: WhenExhausted,
}

/// What becomes of an event that has used up its retries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WhenExhausted {
    /// It is set aside with the reason, and the consumer goes on.
    Park,
    /// The consumer stops at it, with the event and the error on show, unless it has one of these numbers and is set aside.
    FaultUnless(BTreeSet<u64>),
}
