//! The version 2 appends, each atomic over several streams.

use std::collections::{HashMap, HashSet};

use annals_node::Error;
use annals_store::{Append, AppendError, Conflict, Expected, Invalid, NewEvent, StreamState, limits};
use prost::{Message, Name};
use prost_types::value::Kind;
use serde_json::{Map, Value};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::errors;
use crate::proto::v2::streams_service_server::StreamsService;
use crate::proto::v2::{
    Format, Record, RecordsReply, RecordsRequest, RecordsStream, SessionReply, SessionRequest, SessionStream,
    check, errors as details,
};
use crate::wire::{self, required};

pub struct Appends;

#[tonic::async_trait]
impl StreamsService for Appends {
    async fn append_session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<SessionReply>, Status> {
        let (session, mut requests) = wire::session(request);
        let mut append = Append::new();
        let mut named = HashSet::new();
        while let Some(SessionRequest { stream, records, expected }) = requests.message().await? {
            if !named.insert(stream.to_lowercase()) {
                let message =
                    format!("Stream '{stream}' is already in this append session; name each stream once.");
                return Err(rich(
                    Code::Aborted,
                    message,
                    details::StreamAlreadyInAppendSessionErrorDetails { stream },
                ));
            }
            if records.is_empty() {
                return Err(Status::invalid_argument(format!(
                    "the request for stream {stream} has no records"
                )));
            }
            append.expect(&stream, expected.map_or(Ok(Expected::Any), expectation)?).map_err(invalid)?;
            records.iter().try_for_each(|record| push(&mut append, &stream, record))?;
        }
        if named.is_empty() {
            return Err(Status::failed_precondition("The append session has no requests."));
        }

        let appended = session.append(append).await.map_err(|error| match error {
            Error::Append(AppendError::Conflict(conflicts)) => first_conflict(&conflicts[0]),
            other => errors::failed(other),
        })?;
        let streams = appended.streams.into_iter().map(|written| SessionStream {
            stream: written.stream,
            revision: wire::revision_number(written.revision),
            position: None,
        });
        Ok(Response::new(SessionReply {
            streams: streams.collect(),
            position: appended.position.0.cast_signed(),
        }))
    }

    async fn append_records(
        &self,
        request: Request<RecordsRequest>,
    ) -> Result<Response<RecordsReply>, Status> {
        let (session, RecordsRequest { records, checks }) = wire::session(request);
        required(records.first(), "records")?;
        let mut append = Append::new();
        records.iter().try_for_each(|record| push(&mut append, &record.stream, record))?;
        let mut indexes = HashMap::new();
        for (index, check) in (0..).zip(checks) {
            let check::Kind::State(check) = required(check.kind, "kind of check")?;
            match expectation(check.expected)? {
                Expected::Any => {
                    return Err(Status::invalid_argument("a check cannot expect any state; leave it out"));
                }
                expected => append.expect(&check.stream, expected).map_err(invalid)?,
            }
            indexes.entry(check.stream).or_insert(index);
        }

        let appended = session.append(append).await.map_err(|error| match error {
            Error::Append(AppendError::Conflict(conflicts)) => violations(&conflicts, &indexes),
            other => errors::failed(other),
        })?;
        let streams = appended.streams.into_iter().map(|written| RecordsStream {
            stream: written.stream,
            revision: wire::revision_number(written.revision),
        });
        Ok(Response::new(RecordsReply {
            streams: streams.collect(),
            position: appended.position.0.cast_signed(),
        }))
    }
}

fn expectation(number: i64) -> Result<Expected, Status> {
    wire::expected_from_number(number)
        .ok_or_else(|| Status::invalid_argument(format!("{number} is neither a revision nor a stream state")))
}

/// A record's properties and schema become the JSON metadata that version 1 readers see.
fn push(append: &mut Append, stream: &str, record: &Record) -> Result<(), Status> {
    let schema = required(record.schema.as_ref(), "schema for a record")?;
    let format = match schema.format() {
        Format::Json => "Json",
        Format::Protobuf => "Protobuf",
        Format::Avro => "Avro",
        Format::Bytes => "Bytes",
        Format::Unspecified => return Err(Status::invalid_argument("a record's schema has no format")),
    };
    let mut metadata: Map<_, _> =
        record.properties.iter().map(|(key, value)| (key.clone(), json(value))).collect();
    metadata.insert("$schema.name".to_owned(), schema.name.as_str().into());
    metadata.insert("$schema.format".to_owned(), format.into());
    metadata.extend(schema.id.as_deref().map(|id| ("$schema.id".to_owned(), id.into())));

    let mut event = NewEvent::new(&schema.name).metadata(Value::Object(metadata).to_string().into_bytes());
    event = if schema.format() == Format::Json {
        event.declared_json(&*record.data)
    } else {
        event.bytes(&*record.data)
    };
    if let Some(id) = &record.id {
        event = event.id(wire::parse_id(id)?);
    }
    append.push(stream, &event).map_err(invalid)
}

fn json(value: &prost_types::Value) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(value)) => (*value).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        // Protobuf has only doubles, and the writer of 3 does not expect to read 3.0.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() < 9e15 => {
            (*number as i64).into()
        }
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::ListValue(list)) => list.values.iter().map(json).collect(),
        Some(Kind::StructValue(object)) => {
            object.fields.iter().map(|(key, value)| (key, json(value))).collect()
        }
    }
}

fn first_conflict(conflict: &Conflict) -> Status {
    let stream = conflict.stream.clone();
    if conflict.actual == StreamState::Tombstoned {
        let message = format!("Stream '{stream}' has been tombstoned.");
        return rich(Code::FailedPrecondition, message, details::StreamTombstonedErrorDetails { stream });
    }
    let expected = wire::expected_number(conflict.expected);
    let actual = wire::revision_number(wire::last_revision(conflict.actual));
    let message = format!(
        "Append failed due to a revision conflict on stream '{stream}'. Expected revision: {expected}. Actual revision: {actual}."
    );
    rich(
        Code::FailedPrecondition,
        message,
        details::StreamRevisionConflictErrorDetails { stream, expected, actual },
    )
}

/// `indexes` has each checked stream's place among the checks.
fn violations(conflicts: &[Conflict], indexes: &HashMap<String, i32>) -> Status {
    // The details travel in a trailer, and clients drop a call whose trailers pass 8 KiB.
    const DETAIL_BYTES: usize = 3 << 10;

    if let Some(unchecked) = conflicts.iter().find(|conflict| !indexes.contains_key(&conflict.stream)) {
        return first_conflict(unchecked);
    }
    let violation = |conflict: &Conflict| details::Violation {
        check_index: indexes[&conflict.stream],
        kind: Some(details::violation::Kind::State(details::StateViolation {
            stream: conflict.stream.clone(),
            expected: wire::expected_number(conflict.expected),
            actual: match conflict.actual {
                StreamState::SoftDeleted(_) => wire::expected_number(Expected::SoftDeleted),
                StreamState::Tombstoned => wire::expected_number(Expected::Tombstoned),
                other => wire::revision_number(wire::last_revision(other)),
            },
        })),
    };
    let mut violations: Vec<_> = conflicts.iter().map(violation).collect();
    violations.sort_by_key(|violation| violation.check_index);
    let mut bytes = 0;
    violations.retain(|violation| {
        bytes += violation.encoded_len() + 3;
        bytes <= DETAIL_BYTES
    });
    let message =
        format!("Append failed due to {} consistency violation(s): {}.", conflicts.len(), conflicts[0]);
    rich(Code::FailedPrecondition, message, details::AppendConsistencyViolationErrorDetails { violations })
}

fn invalid(error: Invalid) -> Status {
    let message = error.to_string();
    match error {
        Invalid::EventTooLarge { stream, id, size } => {
            let (record_id, size, limit) = (id.to_string(), size as i32, limits::EVENT_BYTES as i32);
            let detail = details::AppendRecordSizeExceededErrorDetails { stream, record_id, size, limit };
            rich(Code::InvalidArgument, message, detail)
        }
        Invalid::AppendTooLarge { size } => {
            let (size, limit) = (size as i32, limits::APPEND_BYTES as i32);
            rich(Code::Aborted, message, details::AppendTransactionSizeExceededErrorDetails { size, limit })
        }
        other => errors::invalid(other),
    }
}

fn rich(code: Code, message: String, detail: impl Name) -> Status {
    let details = errors::failure(code, message.clone(), &detail).encode_to_vec();
    Status::with_details(code, message, details.into())
}
