//! The small values that many messages share.

use annals_node::Session;
use annals_store::{Expected, Position, Revision, StreamState, Timestamp, Uuid};
use tonic::{Request, Status};

use crate::proto::client::{Id, IdHalves, LogPosition, StreamName, id};

pub const JSON: &str = "application/json";
pub const BYTES: &str = "application/octet-stream";

/// Turns one of the generated `expected` choices, which all have these four cases, into [`Expected`].
macro_rules! expected_from {
    ($module:ident, $choice:expr) => {
        $choice.map(|choice| match choice {
            $module::Expected::Revision(revision) => Expected::Revision(annals_store::Revision(revision)),
            $module::Expected::NoStream(()) => Expected::NoStream,
            $module::Expected::Any(()) => Expected::Any,
            $module::Expected::Exists(()) => Expected::Exists,
        })
    };
}

/// The reverse of [`expected_from`]. Version 1 cannot ask for a deleted stream, so none is ever reported.
macro_rules! expected_into {
    ($module:ident, $expected:expr) => {
        match $expected {
            Expected::Revision(revision) => Some($module::Expected::Revision(revision.0)),
            Expected::NoStream => Some($module::Expected::NoStream(())),
            Expected::Any => Some($module::Expected::Any(())),
            Expected::Exists => Some($module::Expected::Exists(())),
            Expected::SoftDeleted | Expected::Tombstoned => None,
        }
    };
}

pub(crate) use {expected_from, expected_into};

const NUMBERED: [(i64, Expected); 5] = [
    (-1, Expected::NoStream),
    (-2, Expected::Any),
    (-4, Expected::Exists),
    (-5, Expected::SoftDeleted),
    (-6, Expected::Tombstoned),
];

pub fn expected_from_number(number: i64) -> Option<Expected> {
    let named = NUMBERED.iter().find(|(other, _)| *other == number).map(|(_, expected)| *expected);
    named.or(u64::try_from(number).ok().map(|revision| Expected::Revision(Revision(revision))))
}

pub fn expected_number(expected: Expected) -> i64 {
    match expected {
        Expected::Revision(revision) => revision.0.cast_signed(),
        named => NUMBERED.iter().find(|(_, other)| *other == named).map_or(-2, |(number, _)| *number),
    }
}

/// A stream's last revision, which a soft delete does not reset.
pub fn last_revision(state: StreamState) -> Option<Revision> {
    match state {
        StreamState::Missing => None,
        StreamState::At(revision) => Some(revision),
        StreamState::SoftDeleted(revision) => revision,
        StreamState::Tombstoned => Some(Revision::DELETED),
    }
}

pub fn revision_number(revision: Option<Revision>) -> i64 {
    revision.map_or(-1, |revision| revision.0.cast_signed())
}

/// A call's session and its message.
pub fn session<T>(request: Request<T>) -> (Session, T) {
    let (_, mut extensions, message) = request.into_parts();
    (extensions.remove().expect("each call that needs a session is given one"), message)
}

pub fn required<T>(value: Option<T>, what: &str) -> Result<T, Status> {
    value.ok_or_else(|| Status::invalid_argument(format!("the request has no {what}")))
}

pub fn stream_name(name: &Option<StreamName>) -> Result<&str, Status> {
    str::from_utf8(name.as_ref().map_or(&[], |name| &name.name))
        .map_err(|_| Status::invalid_argument("the stream name is not UTF-8"))
}

pub fn parse_id(text: &str) -> Result<Uuid, Status> {
    Uuid::try_parse(text).map_err(|_| Status::invalid_argument("an id is not a UUID"))
}

impl Id {
    pub(crate) fn parse(id: &Option<Self>) -> Result<Uuid, Status> {
        match required(id.as_ref().and_then(|id| id.form.as_ref()), "id")? {
            id::Form::Halves(id) => Ok(Uuid::from_u64_pair(id.high.cast_unsigned(), id.low.cast_unsigned())),
            id::Form::Text(text) => parse_id(text),
        }
    }
}

impl From<Uuid> for IdHalves {
    fn from(id: Uuid) -> Self {
        let (high, low) = id.as_u64_pair();
        Self { high: high.cast_signed(), low: low.cast_signed() }
    }
}

impl From<String> for StreamName {
    fn from(name: String) -> Self {
        Self { name: name.into() }
    }
}

impl From<Position> for LogPosition {
    fn from(position: Position) -> Self {
        Self { commit: position.0, prepare: position.0 }
    }
}

/// A time in steps of 100 ns since the Unix epoch.
pub fn ticks(time: Timestamp) -> i64 {
    time.as_second() * 10_000_000 + i64::from(time.subsec_nanosecond()) / 100
}
