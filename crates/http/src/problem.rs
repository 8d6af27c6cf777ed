//! Failures as `application/problem+json` (RFC 9457).

use annals_node::SubscriptionError;
use annals_store::{AppendError, Conflict, Expected, Invalid, ReadError, StreamState};
use axum::extract::rejection::PathRejection;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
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
    /// The position of an event that matched `fail_if`.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
struct StreamConflict {
    stream: String,
    /// As it was sent.
    expected: Value,
    /// The last revision, or "none", "deleted" or "tombstoned".
    actual: Value,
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

    /// Says which part of the request it is about.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self { detail: format!("{place}: {}", self.detail), ..self }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a problem is plain data")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made from a status");
        (status, [(header::CONTENT_TYPE, "application/problem+json")], self.to_json() + "\n").into_response()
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

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        let status = match &error {
            ReadError::Invalid(error) => return error.clone().into(),
            ReadError::NotFound { .. } => StatusCode::NOT_FOUND,
            ReadError::Tombstoned { .. } => StatusCode::GONE,
            ReadError::BeyondHead(_) | ReadError::BeyondStream { .. } => StatusCode::BAD_REQUEST,
            ReadError::Storage(error) => {
                tracing::error!("a read failed: {error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
            ReadError::Closed => return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"),
        };
        Self::new(status, error.to_string())
    }
}

impl From<SubscriptionError> for Problem {
    fn from(error: SubscriptionError) -> Self {
        match error {
            SubscriptionError::Read(error) => error.into(),
            SubscriptionError::Filter(message) => Self::bad_request(message),
        }
    }
}

impl From<PathRejection> for Problem {
    fn from(_: PathRejection) -> Self {
        Self::bad_request("the stream name in the path is not UTF-8; percent-encode it as that")
    }
}
