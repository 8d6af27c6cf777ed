//! Failures as the version 1 protocol reports them. Node's and Rust's clients read the trailers, and
//! Python's matches the text, so both are part of the protocol.

use annals_access::{AccountError, Denied};
use annals_consumers::{GroupError, PatternError};
use annals_node::{DefinitionError, Error};
use annals_store::{AppendError, Conflict, Expected, Invalid, ReadError, StreamState, limits};
use http::{HeaderMap, HeaderValue};
use prost::Name;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::proto::client::Failure;

pub fn exception(
    code: Code,
    kind: &'static str,
    message: String,
    trailers: &[(&'static str, &str)],
) -> Status {
    let mut headers = HeaderMap::new();
    for (name, value) in [("exception", kind)].iter().chain(trailers) {
        // A trailer holds printable ASCII only, and a stream's name can hold anything.
        let printable = value.replace(|c| !matches!(c, ' '..='~'), "?");
        headers.extend(
            HeaderValue::from_str(printable.trim()).map(|value| (http::HeaderName::from_static(name), value)),
        );
    }
    Status::with_metadata(code, message, MetadataMap::from_headers(headers))
}

pub fn stream_deleted(stream: &str) -> Status {
    let message = format!("Event stream '{stream}' is deleted.");
    exception(Code::FailedPrecondition, "stream-deleted", message, &[("stream-name", stream)])
}

/// Whether the protocol calls this conflict a deleted stream, rather than a wrong version.
pub fn is_deletion(conflict: &Conflict) -> bool {
    matches!(
        (conflict.expected, conflict.actual),
        (_, StreamState::Tombstoned) | (Expected::Exists, StreamState::SoftDeleted(_))
    )
}

pub fn invalid(error: Invalid) -> Status {
    let message = error.to_string();
    match error {
        Invalid::ReadOnly { .. } | Invalid::MetadataUndeletable { .. } => access_denied(&message),
        Invalid::AppendTooLarge { .. } => {
            let trailers = [("maximum-append-size", &*limits::APPEND_BYTES.to_string())];
            exception(Code::InvalidArgument, "maximum-append-size-exceeded", message, &trailers)
        }
        Invalid::EventTooLarge { id, size, .. } => {
            let trailers = [
                ("maximum-append-event-size", &*limits::EVENT_BYTES.to_string()),
                ("event-id", &id.to_string()),
                ("proposed-append-event-size", &size.to_string()),
            ];
            exception(Code::InvalidArgument, "maximum-append-event-size-exceeded", message, &trailers)
        }
        _ => Status::invalid_argument(message),
    }
}

/// For any failure that the caller has no reply message for.
pub fn failed(error: impl Into<Error>) -> Status {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::Append(error) => append_failed(error),
        Error::Read(error) => read_failed(error),
        Error::Group(error) => group_failed(error, message),
        Error::Denied(Denied::NoLogin | Denied::BadLogin | Denied::Revoked) => {
            Status::unauthenticated(message)
        }
        Error::Denied(Denied::Throttled(_)) => Status::resource_exhausted(message),
        Error::Denied(_) => access_denied(&message),
        Error::Pattern(PatternError::UnknownIndex { index }) => {
            exception(Code::NotFound, "index-not-found", message, &[("index-name", &index)])
        }
        Error::Account(AccountError::NoUser { login }) => {
            exception(Code::NotFound, "user-not-found", message, &[("login-name", &login)])
        }
        Error::Account(AccountError::UserExists { login }) => {
            exception(Code::FailedPrecondition, "user-conflict", message, &[("login-name", &login)])
        }
        Error::Account(_) => Status::failed_precondition(message),
        Error::Definition(DefinitionError::Refused(_)) => Status::failed_precondition(message),
        Error::Definition(error) => {
            let answer =
                if matches!(error, DefinitionError::Exists { .. }) { "Conflict" } else { "OperationFailed" };
            Status::unknown(format!(
                "Envelope callback expected Updated, received {answer} instead: {message}"
            ))
        }
        Error::NoConsumer { .. } | Error::NoDefinition { .. } => Status::not_found(message),
        Error::Pattern(_)
        | Error::Invalid(_)
        | Error::Question(_)
        | Error::Command(_)
        | Error::Saga(_)
        | Error::Analysis(_) => Status::invalid_argument(message),
        Error::Unavailable(_) | Error::Behind { .. } => Status::unavailable(message),
    }
}

fn access_denied(cause: &str) -> Status {
    exception(Code::PermissionDenied, "access-denied", format!("Access Denied: {cause}"), &[])
}

fn group_failed(error: GroupError, message: String) -> Status {
    let (code, kind, id, message) = match error {
        GroupError::Exists(id) => (Code::AlreadyExists, "persistent-subscription-exists", id, message),
        GroupError::Missing(id) => (Code::NotFound, "persistent-subscription-does-not-exist", id, message),
        GroupError::Invalid { id, .. } => (Code::Internal, "persistent-subscription-failed", id, message),
        GroupError::Dropped(id) => (Code::Cancelled, "persistent-subscription-dropped", id, message),
        GroupError::Full { id, .. } => (
            Code::FailedPrecondition,
            "maximum-subscribers-reached",
            id,
            format!("Maximum subscriptions reached: {message}"),
        ),
        GroupError::Append(_) | GroupError::Read(_) => return failed(error),
    };
    exception(
        code,
        kind,
        message.clone(),
        &[("stream-name", &id.stream), ("group-name", &id.group), ("reason", &message)],
    )
}

fn append_failed(error: AppendError) -> Status {
    match error {
        AppendError::Invalid(error) => invalid(error),
        AppendError::Conflict(conflicts) if is_deletion(&conflicts[0]) => {
            stream_deleted(&conflicts[0].stream)
        }
        AppendError::Conflict(_) | AppendError::ConditionFailed { .. } | AppendError::BeyondHead(_) => {
            Status::failed_precondition(error.to_string())
        }
        AppendError::OutcomeUnknown(_) => Status::unknown(error.to_string()),
        AppendError::Busy | AppendError::NotStored(_) | AppendError::Halted(_) => {
            Status::unavailable(error.to_string())
        }
        AppendError::Closed => stopping(),
    }
}

fn read_failed(error: ReadError) -> Status {
    match error {
        ReadError::Tombstoned { stream } => stream_deleted(&stream),
        ReadError::NotFound { .. } => Status::not_found(error.to_string()),
        ReadError::Invalid(error) => invalid(error),
        ReadError::BeyondHead(_) | ReadError::BeyondStream { .. } => {
            Status::invalid_argument(error.to_string())
        }
        ReadError::Storage(_) | ReadError::UnknownRecord { .. } | ReadError::Refused(_) => {
            tracing::error!("a read failed: {error}");
            Status::data_loss(error.to_string())
        }
        ReadError::Closed => stopping(),
    }
}

pub fn stopping() -> Status {
    Status::unavailable("The server is shutting down.")
}

pub fn failure<D: Name>(code: Code, message: String, detail: &D) -> Failure {
    let detail = prost_types::Any { type_url: D::type_url(), value: detail.encode_to_vec() };
    Failure { code: code as i32, message, detail: Some(detail) }
}
