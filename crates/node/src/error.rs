//! Why an operation failed. Each cause appears in one place only, however deep it arose.

use annals_access::{AccountError, Denied};
use annals_analytics::AnalysisError;
use annals_consumers::{ControlError, GroupError, PatternError, Status, WaitError};
use annals_models::QuestionError;
use annals_projections::QueryError;
use annals_script::ScriptError;
use annals_store::{AppendError, Invalid, Position, ReadError, StorageError};
use annals_workflows::{CommandError, SagaError};

use crate::DefinitionError;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Error {
    #[error(transparent)]
    Denied(Denied),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Read(ReadError),
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Group(GroupError),
    #[error(transparent)]
    Account(AccountError),
    #[error(transparent)]
    Definition(#[from] DefinitionError),
    #[error("there is no {kind} named {name}; `annals consumers` lists those that there are")]
    NoConsumer { kind: String, name: String },
    #[error("there is no {kind} named {name}")]
    NoDefinition { kind: &'static str, name: String },
    #[error(transparent)]
    Question(#[from] QuestionError),
    #[error("{} {} has not reached position {wanted}; it is {} at {} with a lag of {}{}", .status.kind, .status.name, .status.state, .status.position, .status.lag, .status.error.as_ref().map(|error| format!(", and shows this error: {error}")).unwrap_or_default())]
    Behind { wanted: Position, status: Box<Status> },
    #[error(transparent)]
    Command(CommandError),
    #[error(transparent)]
    Saga(SagaError),
    #[error(transparent)]
    Analysis(AnalysisError),
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// A consumer cannot do that now.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Invalid> for Error {
    fn from(error: Invalid) -> Self {
        Self::Append(error.into())
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        Self::Read(error.into())
    }
}

impl From<Denied> for Error {
    fn from(error: Denied) -> Self {
        match error {
            Denied::Storage(error) => error.into(),
            other => Self::Denied(other),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match &error {
            ReadError::Refused(cause) if let Some(denied) = cause.downcast_ref::<Denied>() => {
                denied.clone().into()
            }
            _ => Self::Read(error),
        }
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Append(error) => error.into(),
            GroupError::Read(error) => error.into(),
            other => Self::Group(other),
        }
    }
}

impl From<AccountError> for Error {
    fn from(error: AccountError) -> Self {
        match error {
            AccountError::Append(error) => error.into(),
            AccountError::Denied(error) => error.into(),
            AccountError::Invalid(cause) => Self::Invalid(cause),
            other => Self::Account(other),
        }
    }
}

impl From<ControlError> for Error {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Append(error) => error.into(),
            ControlError::Read(error) => error.into(),
            ControlError::PartialReplay | ControlError::ResetInPlace => Self::Invalid(error.to_string()),
            ControlError::Stopped => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<WaitError> for Error {
    fn from(error: WaitError) -> Self {
        match error {
            WaitError::Read(error) => error.into(),
            WaitError::Faulted(_) | WaitError::Stopped => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Read(error) => error.into(),
            QueryError::Script { event, error } => {
                let cause = event.map_or(error.cause.clone(), |event| format!("{} ({event})", error.cause));
                DefinitionError::Refused(vec![ScriptError { cause, ..error }]).into()
            }
        }
    }
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Append(error) => error.into(),
            CommandError::Read(error) => error.into(),
            other => Self::Command(other),
        }
    }
}

impl From<SagaError> for Error {
    fn from(error: SagaError) -> Self {
        match error {
            SagaError::Read(error) => error.into(),
            other => Self::Saga(other),
        }
    }
}

impl From<AnalysisError> for Error {
    fn from(error: AnalysisError) -> Self {
        match error {
            AnalysisError::Read(error) => error.into(),
            other => Self::Analysis(other),
        }
    }
}
