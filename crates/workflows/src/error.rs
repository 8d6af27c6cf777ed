//! Why a command was not decided, or a saga did not do as it was asked.

use annals_script::ScriptError;
use annals_store::{AppendError, Conflict, Invalid, ReadError, Revision, StorageError};

use crate::Status;

/// Why a command was not decided, or a state was not found. Nothing was stored, unless the store says that it is unsure.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum CommandError {
    #[error("there is no aggregate named {name}; apply {name}.aggregate.js")]
    NoAggregate { name: String },
    #[error("the aggregate has no command {name}; there are {}", known.join(", "))]
    NoCommand { name: String, known: Vec<String> },
    #[error("stream {stream} has no such event")]
    NoEvent { stream: String },
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error("{place} cannot be applied: {error}")]
    Unfoldable { place: String, error: ScriptError },
    #[error("that idempotency key has been used for another command or body; give each command its own")]
    KeyReused,
    #[error(transparent)]
    Unexpected(AppendError),
    #[error("{event_type} is irreversible, because the aggregate has no `reverse` for it")]
    Irreversible { event_type: String },
    #[error("event {revision} of {stream} has been reversed already")]
    Reversed { stream: String, revision: Revision },
    #[error("other writers kept changing what the command had read; try again")]
    Contended,
    #[error("too many commands are waiting; try again shortly")]
    Busy,
    #[error("the server is stopping; send the command again with the same idempotency key")]
    Stopped,
    #[error("the saga has given up on this command")]
    Fenced,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

/// Why a saga did not do as it was asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum SagaError {
    #[error("there is no saga named {name}; `annals consumers` lists those that there are")]
    NoSaga { name: String },
    #[error("the saga has no instance with the key {key}; `annals saga list` shows those that it has")]
    NoInstance { key: String },
    #[error("the instance is {status}, {remedy}")]
    NotNow { status: Status, remedy: &'static str },
    #[error("the whole saga is paused, has stopped or is being changed; see `annals consumers`")]
    NotRunning,
    #[error("the saga's agenda cannot be used ({0}); it is made again if its file in workflows/ is deleted")]
    Agenda(#[from] rusqlite::Error),
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

impl CommandError {
    /// Whether the same command may do better later, with nobody's help.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Append(error) => !matches!(error, AppendError::Invalid(_) | AppendError::Conflict(_)),
            Self::Read(error) => matches!(error, ReadError::Closed),
            other => matches!(other, Self::Contended | Self::Busy | Self::Stopped),
        }
    }
}

impl From<Conflict> for CommandError {
    fn from(conflict: Conflict) -> Self {
        Self::Unexpected(AppendError::Conflict(vec![conflict]))
    }
}

impl From<Invalid> for CommandError {
    fn from(error: Invalid) -> Self {
        Self::Append(error.into())
    }
}

impl From<StorageError> for CommandError {
    fn from(error: StorageError) -> Self {
        Self::Read(error.into())
    }
}

impl From<StorageError> for SagaError {
    fn from(error: StorageError) -> Self {
        Self::Read(error.into())
    }
}
