//! Consumers whose effect commits together with their checkpoint, so that each event takes effect once.

mod runner;

use annals_store::{Append, Event};

pub(crate) use runner::start;

use crate::{Backoff, Mark, Source};

/// Turns events into an effect. It is called on a thread that may block, for one batch at a time.
pub trait Handler: Send + 'static {
    /// Forgets all that was not committed, and says where the checkpoint is kept. It is called at the start,
    /// and again after every failure and reset.
    fn begin(&mut self) -> Result<Checkpointing, Failure>;

    /// Handles all of `events`, or none of them.
    ///
    /// With [`Checkpointing::InLog`] it adds its effect to `out`. With [`Checkpointing::InTarget`] it commits
    /// its effect and `mark` in one transaction.
    fn handle(&mut self, events: &[Event], mark: Mark, out: &mut Append) -> Result<(), Failure>;

    /// Undoes all that it has done: by adding to `out`, or by emptying its target, mark included.
    fn reset(&mut self, out: &mut Append) -> Result<(), Failure>;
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
    /// One of the events is at fault. The runtime finds out which, and retries that one as the plan says.
    #[error("{0}")]
    Event(String),
}

/// What a handler is given, and what happens when it fails.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it follows.
    pub source: Source,
    /// The revision or position to start at, when there is no checkpoint.
    pub first: u64,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenExhausted {
    /// It is set aside with the reason, and the consumer goes on.
    Park,
    /// The consumer stops at it, with the event and the error on show.
    Fault,
}
