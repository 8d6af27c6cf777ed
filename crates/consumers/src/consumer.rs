//! What every kind of consumer shows, and how it is controlled.

use std::sync::Arc;

use annals_store::{AppendError, Position, ReadError, Store, Timestamp};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use crate::ledger::Ledger;
use crate::{Parked, Source};

/// A running consumer of any kind. Clones share it.
#[derive(Clone)]
pub struct Consumer(Arc<Handle>);

struct Handle {
    kind: &'static str,
    name: String,
    store: Store,
    source: Source,
    ledger_name: String,
    progress: watch::Receiver<Progress>,
    orders: mpsc::Sender<(Order, Reply)>,
}

/// Whether a consumer is at work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It takes events. It may be waiting to retry one, and then has an error.
    #[default]
    Running,
    /// An operator has paused it, which outlasts a restart.
    Paused,
    /// It has stopped at an error, and tries again when it is resumed.
    Faulted,
    /// It was to go up to a position, and has.
    Completed,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A consumer at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// `group`, or a definition's kind.
    pub kind: &'static str,
    /// Unique within its kind.
    pub name: String,
    /// Whether it is at work.
    pub state: State,
    /// It has finished or parked all of its events up to this position.
    pub position: u64,
    /// How many events it has yet to finish. On the log, each position not yet looked at counts as one.
    pub lag: u64,
    /// How many events are parked.
    pub parked: u64,
    /// What has stopped it, or is being retried.
    pub error: Option<String>,
    /// For one that brings messages in, the last time at which it knew that the log had them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complete_as_of: Option<Timestamp>,
    /// How many events a handler has finished since it was started.
    #[serde(skip)]
    pub handled: u64,
    /// The revision or position of the event at fault, if one has stopped a handler.
    #[serde(skip)]
    pub stopped_at: Option<u64>,
}

impl Status {
    /// For a consumer that could not be looked at.
    pub fn lost(kind: &'static str, name: &str, error: &impl ToString) -> Self {
        let (name, state, error) = (name.to_owned(), State::Faulted, Some(error.to_string()));
        Self {
            kind,
            name,
            state,
            position: 0,
            lag: 0,
            parked: 0,
            error,
            complete_as_of: None,
            handled: 0,
            stopped_at: None,
        }
    }
}

/// What an operator can ask of a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Take no more events.
    Pause,
    /// Carry on after a pause or a fault.
    Resume,
    /// Offer the parked events again. Each stays parked until it is finished.
    Replay {
        /// Only those before this revision of the parked stream.
        stop_at: Option<u64>,
    },
    /// Make a group forget all progress and parked events, and start over.
    Reset,
}

/// Why a [`Control`] had no effect.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum ControlError {
    #[error(
        "the consumer has stopped, because it was changed or removed or the server is stopping; try again"
    )]
    Stopped,
    #[error("an ordered group replays all of its parked events or none; leave out where to stop")]
    PartialReplay,
    #[error("a handler is reset by starting it with a new run")]
    ResetInPlace,
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// Why a consumer will not reach a position by itself.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum WaitError {
    #[error("{} {} has stopped at position {}: {}", .0.kind, .0.name, .0.position, .0.error.as_deref().unwrap_or_default())]
    Faulted(Box<Status>),
    #[error(
        "the consumer has stopped, because it was changed or removed or the server is stopping; try again"
    )]
    Stopped,
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// What a consumer's task makes known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub state: State,
    pub position: Position,
    /// The first number that it has not read.
    pub next: u64,
    /// Events that it has read and not finished.
    pub unfinished: u64,
    pub parked: u64,
    pub error: Option<Arc<str>>,
    pub handled: u64,
    pub stopped_at: Option<u64>,
    /// It has yet to look for its checkpoint, so its position says too little.
    pub is_starting: bool,
    pub complete_as_of: Option<Timestamp>,
}

pub(crate) enum Order {
    Control(Control),
    /// With `save`, progress that is not yet due for a checkpoint gets one.
    Stop {
        save: bool,
    },
}

pub(crate) type Reply = oneshot::Sender<Result<(), ControlError>>;
pub(crate) type Orders = mpsc::Receiver<(Order, Reply)>;

impl Consumer {
    /// Also returns the ends that its task holds.
    pub(crate) fn new(
        kind: &'static str,
        name: String,
        store: &Store,
        source: &Source,
        ledger_name: String,
    ) -> (Self, watch::Sender<Progress>, Orders) {
        let ((publisher, progress), (orders, inbox)) =
            (watch::channel(Progress::default()), mpsc::channel(16));
        let (store, source) = (store.clone(), source.clone());
        (
            Self(Arc::new(Handle { kind, name, store, source, ledger_name, progress, orders })),
            publisher,
            inbox,
        )
    }

    /// `group`, or a definition's kind.
    pub fn kind(&self) -> &'static str {
        self.0.kind
    }

    /// Unique within its kind.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The stream that it follows, which for the log is `$all`.
    pub fn stream(&self) -> &str {
        if let Source::Stream(stream) = &self.0.source { stream } else { "$all" }
    }

    /// How it stands now.
    pub fn status(&self) -> Result<Status, ReadError> {
        let Handle { kind, name, store, source, progress, .. } = &*self.0;
        // In this order, so that with no lag there is nothing to do up to `head`.
        let head = store.head();
        let end = source.end(store)?;
        let Progress {
            state,
            position,
            next,
            unfinished,
            parked,
            error,
            handled,
            stopped_at,
            complete_as_of,
            ..
        } = progress.borrow().clone();
        let lag = match state {
            State::Completed => 0,
            _ => end.saturating_sub(next.max(source.first())) + unfinished,
        };
        let position = if lag == 0 { position.max(head) } else { position }.0;
        Ok(Status {
            kind,
            name: name.clone(),
            state,
            position,
            lag,
            parked,
            error: error.map(|e| e.to_string()),
            complete_as_of,
            handled,
            stopped_at,
        })
    }

    /// The first revision or position that its stored checkpoint does not cover, if it has one.
    pub fn checkpoint(&self) -> Result<Option<u64>, ReadError> {
        Ok(self.ledger()?.checkpoint.map(|checkpoint| checkpoint.mark.next))
    }

    /// The oldest `limit` of its parked events.
    pub fn parked(&self, limit: u64) -> Result<Vec<Parked>, ReadError> {
        let ledger = self.ledger()?;
        let waiting = &ledger.waiting;
        ledger.read_parked(waiting.start..waiting.end.min(waiting.start.saturating_add(limit)))
    }

    /// Waits until it has finished or parked all of its events up to `position`. The caller bounds the wait.
    pub async fn wait_for(&self, position: Position) -> Result<Status, WaitError> {
        let head = self.0.store.head();
        if position > head {
            return Err(ReadError::from(annals_store::BeyondHead { position, head }).into());
        }
        let mut progress = self.0.progress.clone();
        loop {
            let is_starting = progress.borrow_and_update().is_starting;
            let status = self.status()?;
            if status.position >= position.0 && !is_starting {
                return Ok(status);
            }
            if status.state == State::Faulted {
                return Err(WaitError::Faulted(status.into()));
            }
            tokio::select! {
                _ = progress.changed() => {}
                () = self.0.orders.closed() => return Err(WaitError::Stopped),
            }
        }
    }

    pub(crate) fn state(&self) -> State {
        self.0.progress.borrow().state
    }

    /// Waits for a state of which `holds`, or until it has stopped.
    pub async fn until(&self, holds: impl Fn(State) -> bool) {
        self.0.progress.clone().wait_for(|progress| holds(progress.state)).await.ok();
    }

    /// Returns once a pause or reset is durable, or a replay has begun.
    pub async fn control(&self, control: Control) -> Result<(), ControlError> {
        self.order(Order::Control(control)).await
    }

    /// Stops it, for a caller that is about to replace it. It is listed until then.
    pub async fn halt(&self) {
        self.stop(true).await;
    }

    /// Whether it has been stopped for good, as it is when it is replaced or removed.
    pub fn has_stopped(&self) -> bool {
        self.0.orders.is_closed()
    }

    pub(crate) async fn stop(&self, save: bool) {
        if let Err(error @ ControlError::Append(_)) = self.order(Order::Stop { save }).await {
            tracing::warn!(kind = self.kind(), name = self.name(), %error, "the last checkpoint was not saved");
        }
    }

    pub(crate) fn ledger(&self) -> Result<Ledger, ReadError> {
        Ledger::open(&self.0.store, &self.0.ledger_name)
    }

    async fn order(&self, order: Order) -> Result<(), ControlError> {
        let (reply, answer) = oneshot::channel();
        self.0.orders.send((order, reply)).await.map_err(|_| ControlError::Stopped)?;
        answer.await.map_err(|_| ControlError::Stopped)?
    }
}

/// Wakes those who wait only if there is news.
pub(crate) fn publish(publisher: &watch::Sender<Progress>, progress: Progress) {
    publisher.send_if_modified(|old| {
        *old != progress && {
            *old = progress;
            true
        }
    });
}
