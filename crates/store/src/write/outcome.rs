//! What the store answers to an append.

use std::fmt;

use crate::{Expected, Position, Revision};

/// An acknowledged append. Its events are durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The position of its last event, or the head of the log if it had none.
    pub position: Position,
    /// Each stream that it wrote, or if it had no events, each that it checked; in the order first named.
    pub streams: Vec<StreamWritten>,
    /// It was a retry of an append that is already stored, and these are the first one's numbers.
    pub replayed: bool,
}

impl Appended {
    /// The revision of the last event that it wrote to its first stream.
    pub fn revision(&self) -> Option<Revision> {
        self.streams.first()?.revision
    }
}

/// An append's effect on one stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamWritten {
    /// The stream's name.
    pub stream: String,
    /// The revision of the append's last event there. With no events, the stream's last revision.
    pub revision: Option<Revision>,
    /// That event has been deleted or truncated since the append that this one retried.
    pub hidden: bool,
}

/// What a stream turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamState {
    /// It has never had an event.
    Missing,
    /// Its last event has this revision.
    At(Revision),
    /// It is soft-deleted, and had this last revision.
    SoftDeleted(Option<Revision>),
    /// It is deleted for good.
    Tombstoned,
}

/// An expectation that did not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The stream's name.
    pub stream: String,
    /// What the writer expected.
    pub expected: Expected,
    /// What the store found.
    pub actual: StreamState,
    /// Some of the append's event ids are in this stream already, but the append is no retry as a whole.
    pub ids_reused: bool,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stream, expected, actual, ids_reused } = self;
        if *ids_reused {
            return write!(
                f,
                "stream {stream} already holds some of these event ids, but not the whole append; \
                 retry an append unchanged, and give new events new ids"
            );
        }
        match actual {
            StreamState::Tombstoned if *expected == Expected::Any => {
                return write!(f, "stream {stream} is deleted for good; use another name");
            }
            StreamState::Missing if *expected == Expected::Any => {
                return write!(f, "stream {stream} does not exist");
            }
            StreamState::Missing => write!(f, "stream {stream} does not exist"),
            StreamState::At(revision) => write!(f, "stream {stream} is at revision {revision}"),
            StreamState::SoftDeleted(_) => write!(f, "stream {stream} is deleted"),
            StreamState::Tombstoned => write!(f, "stream {stream} is deleted for good"),
        }?;
        write!(f, ", and was expected to {expected}; read it again, then decide anew")
    }
}
