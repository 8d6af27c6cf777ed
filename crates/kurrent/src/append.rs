//! `Append`, `Delete` and `Tombstone`: one write to one stream per call.

use annals_node::{Error, Session};
use annals_store::{Append, AppendError, Appended, Conflict, Expected, Invalid, NewEvent};
use tonic::{Code, Status, Streaming};

use crate::errors::{self, exception};
use crate::proto::client::Id;
use crate::proto::streams::{
    AppendConflict, AppendReply, AppendRequest, DeleteReply, DeleteRequest, ProposedEvent, Target, Written,
    append_conflict, append_reply, append_request, delete_reply, target, written,
};
use crate::wire::{self, expected_from, expected_into, required};

pub async fn append(
    session: &Session,
    mut requests: Streaming<AppendRequest>,
) -> Result<AppendReply, Status> {
    let Some(append_request::Content::Target(target)) =
        requests.message().await?.and_then(|first| first.content)
    else {
        return Err(Status::invalid_argument("an append's first message must name its stream"));
    };
    let (stream, expected) = parse_target(&target)?;
    let mut append = Append::to(stream, expected, []).map_err(errors::invalid)?;
    while let Some(request) = requests.message().await? {
        let Some(append_request::Content::Event(event)) = request.content else {
            return Err(Status::invalid_argument("an append's later messages must be events"));
        };
        append.push(stream, &new_event(&event)?).map_err(errors::invalid)?;
    }
    let outcome = match session.append(append).await {
        Ok(appended) => append_reply::Outcome::Written(written(&appended)),
        Err(Error::Append(AppendError::Conflict(conflicts))) if !errors::is_deletion(&conflicts[0]) => {
            append_reply::Outcome::Conflict(conflict(&conflicts[0]))
        }
        Err(error) => return Err(errors::failed(error)),
    };
    Ok(AppendReply { outcome: Some(outcome) })
}

pub async fn delete(
    session: &Session,
    request: DeleteRequest,
    deletion: fn(&str, Expected) -> Result<Append, Invalid>,
) -> Result<DeleteReply, Status> {
    let target = required(request.target, "options")?;
    let (stream, expected) = parse_target(&target)?;
    match session.append(deletion(stream, expected).map_err(errors::invalid)?).await {
        Ok(deleted) => {
            Ok(DeleteReply { place: Some(delete_reply::Place::Position(deleted.position.into())) })
        }
        Err(Error::Append(AppendError::Conflict(conflicts))) if !errors::is_deletion(&conflicts[0]) => {
            let expected = wire::expected_number(expected).to_string();
            let actual = wire::revision_number(wire::last_revision(conflicts[0].actual)).to_string();
            let message = format!(
                "Delete failed due to WrongExpectedVersion. Stream: {stream}, Expected version: {expected}, Actual version: {actual}"
            );
            let trailers =
                [("stream-name", stream), ("expected-version", &expected), ("actual-version", &actual)];
            Err(exception(Code::FailedPrecondition, "wrong-expected-version", message, &trailers))
        }
        Err(error) => Err(errors::failed(error)),
    }
}

fn parse_target(target: &Target) -> Result<(&str, Expected), Status> {
    Ok((
        wire::stream_name(&target.stream)?,
        required(expected_from!(target, target.expected), "expected revision")?,
    ))
}

pub fn new_event(event: &ProposedEvent) -> Result<NewEvent<'_>, Status> {
    let property = |key: &'static str| {
        let found = event.properties.iter().rfind(|property| property.key == key);
        found.map(|property| property.value.as_str()).ok_or_else(|| {
            let message = format!("Required metadata property '{key}' is missing.");
            let trailers = [("required-metadata-properties", "type,content-type")];
            exception(Code::InvalidArgument, "missing-required-metadata-property", message, &trailers)
        })
    };
    let new = NewEvent::new(property("type")?).id(Id::parse(&event.id)?).metadata(&*event.metadata);
    Ok(match property("content-type")? {
        wire::JSON => new.declared_json(&*event.data),
        _ => new.bytes(&*event.data),
    })
}

pub fn written(appended: &Appended) -> Written {
    let last =
        appended.revision().map_or(written::Last::NoStream(()), |last| written::Last::Revision(last.0));
    let place = match appended.streams[0].hidden {
        true => written::Place::NoPosition(()),
        false => written::Place::Position(appended.position.into()),
    };
    Written { last: Some(last), place: Some(place) }
}

fn conflict(conflict: &Conflict) -> AppendConflict {
    use append_conflict::{Actual, OldActual, OldExpected};

    let last = wire::last_revision(conflict.actual).map(|last| last.0);
    AppendConflict {
        old_actual: Some(last.map_or(OldActual::OldActualNoStream(()), OldActual::OldActualRevision)),
        old_expected: match conflict.expected {
            Expected::Revision(revision) => Some(OldExpected::OldRevision(revision.0)),
            Expected::Any => Some(OldExpected::OldAny(())),
            Expected::Exists => Some(OldExpected::OldExists(())),
            _ => None,
        },
        actual: Some(last.map_or(Actual::ActualNoStream(()), Actual::ActualRevision)),
        expected: expected_into!(append_conflict, conflict.expected),
    }
}
