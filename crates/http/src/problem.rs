//! Failures as `application/problem+json` (RFC 9457).

use annals_access::{AccountError, Denied};
use annals_analytics::AnalysisError;
use annals_consumers::{GroupError, State};
use annals_models::QuestionError;
use annals_node::{DefinitionError, Error};
use annals_store::{AppendError, Conflict, Expected, Invalid, ReadError, StreamState};
use annals_workflows::{CommandError, SagaError};
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// Why a request failed.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    title: &'static str,
    status: u16,
    /// The cause, and what to do about it.
    pub detail: String,
    #[serde(flatten)]
    facts: Box<Facts>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
struct Facts {
    /// The first expectation that did not hold.
    #[serde(flatten)]
    conflict: Option<StreamConflict>,
    /// All of them, if there were several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conflicts: Vec<StreamConflict>,
    /// The position of an event that matched `fail_if`, or that a consumer has reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    /// How a consumer stands that is not far enough.
    #[serde(flatten)]
    behind: Option<Behind>,
    /// The first file at fault.
    #[serde(flatten)]
    fault: Option<FileFault>,
    /// All of them, if there were several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<FileFault>,
    /// Why a command was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The seconds after which to try again, which go in a header.
    #[serde(skip)]
    retry_after: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
struct StreamConflict {
    stream: String,
    /// As it was sent.
    expected: Value,
    /// The last revision, or "none", "deleted" or "tombstoned".
    actual: Value,
}

#[derive(Debug, Serialize, ToSchema)]
struct Behind {
    #[schema(value_type = String)]
    state: State,
    lag: u64,
    error: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
struct FileFault {
    file: String,
    line: Option<u32>,
    cause: String,
}

impl Problem {
    /// A problem with no facts beyond its `detail`.
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), detail: detail.into(), facts: Box::default() }
    }

    pub(crate) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn rejection(reason: String) -> Self {
        let facts = Box::new(Facts { reason: Some(reason.clone()), ..Facts::default() });
        Self { facts, ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, reason) }
    }

    /// Says which part of the request it is about.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self { detail: format!("{place}: {}", self.detail), ..self }
    }

    /// The last line of an answer that fails after it has begun.
    pub(crate) fn to_line(&self) -> Vec<u8> {
        format!("{{\"error\":{}}}\n", self.to_json()).into_bytes()
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a problem is plain data")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made from a status");
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], self.to_json() + "\n")
                .into_response();
        let headers = response.headers_mut();
        headers.extend(self.facts.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static(r#"Basic realm="Annals", charset="UTF-8""#),
            );
        }
        response
    }
}

impl From<&Conflict> for StreamConflict {
    fn from(conflict: &Conflict) -> Self {
        let expected = match conflict.expected {
            Expected::Revision(revision) => revision.0.into(),
            Expected::NoStream => "none".into(),
            Expected::Exists => "exists".into(),
            Expected::Any => "any".into(),
            Expected::SoftDeleted => "deleted".into(),
            Expected::Tombstoned => "tombstoned".into(),
        };
        let actual = match conflict.actual {
            StreamState::At(revision) => revision.0.into(),
            StreamState::Missing => "none".into(),
            StreamState::SoftDeleted(_) => "deleted".into(),
            StreamState::Tombstoned => "tombstoned".into(),
        };
        Self { stream: conflict.stream.clone(), expected, actual }
    }
}

impl From<Invalid> for Problem {
    fn from(error: Invalid) -> Self {
        let status = match error {
            Invalid::EventTooLarge { .. } | Invalid::AppendTooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Invalid::ReadOnly { .. } | Invalid::MetadataUndeletable { .. } => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error.to_string())
    }
}

impl From<AppendError> for Problem {
    fn from(error: AppendError) -> Self {
        let mut facts = Facts::default();
        let status = match &error {
            AppendError::Invalid(error) => return error.clone().into(),
            AppendError::Conflict(conflicts) => {
                facts.conflict = Some((&conflicts[0]).into());
                facts.conflicts.extend(conflicts.iter().filter(|_| conflicts.len() > 1).map(Into::into));
                if conflicts[0].actual == StreamState::Tombstoned {
                    StatusCode::GONE
                } else {
                    StatusCode::CONFLICT
                }
            }
            AppendError::ConditionFailed { position } => {
                facts.position = Some(position.0);
                StatusCode::CONFLICT
            }
            AppendError::BeyondHead(_) => StatusCode::BAD_REQUEST,
            AppendError::OutcomeUnknown(_) => StatusCode::INTERNAL_SERVER_ERROR,
            AppendError::Busy | AppendError::NotStored(_) | AppendError::Halted(_) | AppendError::Closed => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self { facts: Box::new(facts), ..Self::new(status, error.to_string()) }
    }
}

impl From<CommandError> for Problem {
    fn from(error: CommandError) -> Self {
        let status = match error {
            CommandError::Irreversible { .. } => return Self::rejection(error.to_string()),
            CommandError::Unexpected(error) => {
                let Self { detail, facts, .. } = error.into();
                return Self { facts, ..Self::new(StatusCode::PRECONDITION_FAILED, detail) };
            }
            CommandError::NoAggregate { .. }
            | CommandError::NoCommand { .. }
            | CommandError::NoEvent { .. } => StatusCode::NOT_FOUND,
            CommandError::KeyReused | CommandError::Reversed { .. } | CommandError::Fenced => {
                StatusCode::CONFLICT
            }
            CommandError::Contended | CommandError::Busy | CommandError::Stopped => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        Error::from(error).into()
    }
}

impl From<AnalysisError> for Problem {
    fn from(error: AnalysisError) -> Self {
        Error::from(error).into()
    }
}

impl From<Denied> for Problem {
    fn from(error: Denied) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (detail, mut facts) = (error.to_string(), Facts::default());
        let status = match error {
            Error::Append(error) => return error.into(),
            Error::Read(ReadError::Invalid(error)) => return error.into(),
            Error::Read(ReadError::Closed) => {
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
            }
            Error::Read(ReadError::Tombstoned { .. }) => StatusCode::GONE,
            Error::Read(ReadError::Storage(_) | ReadError::UnknownRecord { .. } | ReadError::Refused(_)) => {
                tracing::error!("a read failed: {detail}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Error::Denied(Denied::NoLogin | Denied::BadLogin | Denied::Revoked) => StatusCode::UNAUTHORIZED,
            Error::Denied(Denied::Throttled(wait)) => {
                facts.retry_after = Some(wait.as_secs() + 1);
                StatusCode::TOO_MANY_REQUESTS
            }
            Error::Denied(_) => StatusCode::FORBIDDEN,
            Error::Definition(DefinitionError::Refused(errors)) => {
                let faults =
                    errors.into_iter().map(|it| FileFault { file: it.file, line: it.line, cause: it.cause });
                let faults: Vec<_> = faults.collect();
                facts.fault = faults.first().cloned();
                facts.faults = Some(faults).filter(|faults| faults.len() > 1).unwrap_or_default();
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Error::Behind { status, .. } => {
                facts.position = Some(status.position);
                facts.behind = Some(Behind { state: status.state, lag: status.lag, error: status.error });
                StatusCode::SERVICE_UNAVAILABLE
            }
            Error::Command(error) => return error.into(),
            Error::Saga(SagaError::NoSaga { .. } | SagaError::NoInstance { .. }) => StatusCode::NOT_FOUND,
            Error::Saga(SagaError::NotNow { .. } | SagaError::NotRunning) => StatusCode::CONFLICT,
            Error::Saga(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Analysis(
                AnalysisError::Invalid(_) | AnalysisError::NotAQuery | AnalysisError::Value(_),
            ) => StatusCode::BAD_REQUEST,
            Error::Analysis(AnalysisError::Busy(_) | AnalysisError::OutOfMemory(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Error::Analysis(AnalysisError::Engine(_) | AnalysisError::Read(_)) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Error::Analysis(AnalysisError::TimedOut(_)) | Error::Question(QuestionError::TimedOut(_)) => {
                StatusCode::GATEWAY_TIMEOUT
            }
            Error::Question(QuestionError::Invalid(_)) => StatusCode::BAD_REQUEST,
            Error::Question(QuestionError::Unavailable(_)) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Question(QuestionError::NoView { .. })
            | Error::NoDefinition { .. }
            | Error::Read(ReadError::NotFound { .. })
            | Error::Group(GroupError::Missing(_))
            | Error::Account(AccountError::NoUser { .. } | AccountError::NoToken { .. })
            | Error::NoConsumer { .. } => StatusCode::NOT_FOUND,
            Error::Read(ReadError::BeyondHead(_) | ReadError::BeyondStream { .. })
            | Error::Group(GroupError::Invalid { .. })
            | Error::Pattern(_)
            | Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Group(GroupError::Dropped(_)) | Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Group(_) | Error::Account(_) | Error::Definition(_) => StatusCode::CONFLICT,
        };
        Self { facts: Box::new(facts), ..Self::new(status, detail) }
    }
}
