//! What can go wrong, one type for each operation, grouped by what the caller should do next.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use uuid::Uuid;

use crate::{Conflict, Position, Revision, limits};

/// The request is wrong in itself. Nothing was stored, and sending it again will not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Invalid {
    #[error("the {what} is empty; give it at least one character")]
    Empty { what: &'static str },
    #[error("the {what} is {size} bytes long, and the limit is {limit}; shorten it")]
    TooLong { what: &'static str, size: usize, limit: usize },
    #[error("there are more than {limit} {what}, which is the limit; use fewer")]
    TooMany { what: &'static str, limit: usize },
    #[error(
        "event {id} is {size} bytes, and the limit is {}; keep large content elsewhere and refer to it",
        limits::EVENT_BYTES
    )]
    EventTooLarge { stream: String, id: Uuid, size: usize },
    #[error("the append is at least {size} bytes, and the limit is {}; split it", limits::APPEND_BYTES)]
    AppendTooLarge { size: usize },
    #[error("the event's {what} nests deeper than the limit of {} levels; flatten it", limits::JSON_DEPTH)]
    TooDeep { what: &'static str },
    #[error("the event's data is not JSON ({cause}); correct it, or store it as bytes")]
    NotJson { cause: String },
    #[error("the all-zero UUID is not an event id; give another, or none")]
    NilId,
    #[error("tag {tag:?} holds a control character; remove it")]
    BadTag { tag: String },
    #[error("{key} in the event's metadata must be {wanted}")]
    BadEnvelope { key: &'static str, wanted: &'static str },
    #[error("stream metadata is malformed: {cause}")]
    BadStreamMetadata { cause: String },
    #[error("stream {stream} belongs to {owner} and cannot be written or deleted; use another stream")]
    ReadOnly { stream: String, owner: String },
    #[error(
        "stream {stream} has another writer's events, so {by} cannot have it; write to a new stream, or delete that one"
    )]
    Taken { stream: String, by: String },
    #[error("{stream} is a metadata stream and cannot be deleted; write empty metadata instead")]
    MetadataUndeletable { stream: String },
    #[error("stream {stream} is given two different expectations; keep one")]
    TwoExpectations { stream: String },
    #[error("{category:?} is not a category, which is a stream name up to its first hyphen")]
    HyphenInCategory { category: String },
    #[error(
        "{stream} is built from the index; read it as a stream, or select by category, type or correlation"
    )]
    BuiltInSelected { stream: String },
}

/// A file could not be used. An operator has to look at it.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum StorageError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged at position {position}: {cause}; restore it from a backup", path.display())]
    Damaged { path: PathBuf, position: Position, cause: &'static str },
    #[error(
        "{} has format version {found}, and this build reads version {}; use a newer build",
        path.display(),
        crate::FORMAT_VERSION
    )]
    UnknownFormat { path: PathBuf, found: u32 },
    #[error(
        "the index in {} failed: {cause}; if the disk is sound, stop the store and move that folder away to rebuild it",
        path.display()
    )]
    Index { path: PathBuf, cause: String },
    #[error("the store hit a fault of its own; reopen it, and report the panic")]
    Panicked,
}

impl StorageError {
    pub(crate) fn io(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause: Arc::new(cause) }
    }
}

/// Why a store did not open. Its events are as they were.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum OpenError {
    #[error("{} is in use by another process; stop that one, or choose another folder", path.display())]
    Locked { path: PathBuf },
    #[error(
        "{} exists but there is no log beside it; restore the log, or choose an empty folder for a new store",
        path.display()
    )]
    LogMissing { path: PathBuf },
    #[error("{} holds a log's files itself; move them into a folder named log inside it, or name its parent", path.display())]
    LogMisplaced { path: PathBuf },
    #[error("{} is damaged; it holds no events, so delete it and open the store again", path.display())]
    ClosedMarkDamaged { path: PathBuf },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Why an append was not acknowledged. Only [`OutcomeUnknown`](Self::OutcomeUnknown) may have stored anything.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum AppendError {
    /// Every expectation that did not hold, in the order given. Never empty.
    #[error("{}", .0[0])]
    Conflict(Vec<Conflict>),
    #[error("the event at position {position} matches the append's condition; read again, then decide anew")]
    ConditionFailed { position: Position },
    #[error(transparent)]
    BeyondHead(#[from] BeyondHead),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("more than {} bytes of appends are waiting for the disk; retry shortly", limits::QUEUED_BYTES)]
    Busy,
    #[error("the append was not stored: {0}")]
    NotStored(StorageError),
    #[error(
        "the append may or may not be stored: {0}; fix that, reopen the store, then retry with the same event ids"
    )]
    OutcomeUnknown(StorageError),
    #[error("the store takes no writes until it is reopened, because an earlier one failed: {0}")]
    Halted(StorageError),
    #[error("the store is closed")]
    Closed,
}

/// A position that the log has not reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("position {position} is beyond the log's head at {head}; check that it came from this store")]
pub struct BeyondHead {
    /// The position given.
    pub position: Position,
    /// The last position in the log.
    pub head: Position,
}

/// Why a read or a subscription stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum ReadError {
    #[error("stream {stream} does not exist")]
    NotFound { stream: String },
    #[error("stream {stream} is deleted for good")]
    Tombstoned { stream: String },
    #[error(transparent)]
    BeyondHead(#[from] BeyondHead),
    #[error(
        "event {revision} of {stream} is not a record that this build knows ({cause}); use a newer build"
    )]
    UnknownRecord { stream: String, revision: Revision, cause: String },
    /// From a [`Screen`](crate::Screen).
    #[error(transparent)]
    Refused(Arc<dyn std::error::Error + Send + Sync>),
    #[error("stream {stream} has not reached revision {revision}; check that it came from this store")]
    BeyondStream { stream: String, revision: Revision },
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the store is closed")]
    Closed,
}
