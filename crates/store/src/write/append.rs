//! One atomic request to the store: events, and what must hold for them to be stored.

use std::collections::HashMap;
use std::fmt;

use uuid::Uuid;

use crate::frame::{Frame, Text, flag};
use crate::names::{self, check_stream, check_writable};
use crate::{Invalid, NewEvent, Owner, Position, Revision, Right, Selector, StreamMetadata, limits, owner};

/// What a writer believes about a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// Anything, short of a tombstone.
    #[default]
    Any,
    /// It has no events, or is soft-deleted.
    NoStream,
    /// It has events or metadata, and is not deleted.
    Exists,
    /// Its last event has this revision.
    Revision(Revision),
    /// It is soft-deleted.
    SoftDeleted,
    /// It has a tombstone. This can hold only for a stream that is checked and not written.
    Tombstoned,
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("be writable"),
            Self::NoStream => f.write_str("not exist"),
            Self::Exists => f.write_str("exist"),
            Self::Revision(revision) => write!(f, "be at revision {revision}"),
            Self::SoftDeleted => f.write_str("be deleted"),
            Self::Tombstoned => f.write_str("be deleted for good"),
        }
    }
}

/// A dynamic consistency boundary: the append fails if any event after `after` matches any selector.
///
/// Every stored event counts, hidden and system ones too. An empty query matches every event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// What the writer's decision depended on.
    pub query: Vec<Selector>,
    /// The [`head`](crate::Reader::head) of the read that it was made on.
    pub after: Position,
}

/// Events for one or more streams, stored all together and in this order, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Append {
    /// The events, already laid out as they will be stored.
    pub(super) frames: Vec<u8>,
    /// For each frame, the index of its part and its id.
    pub(super) events: Vec<(usize, Uuid)>,
    pub(super) parts: Vec<Part>,
    pub(super) condition: Option<Condition>,
    pub(super) deletion: Option<Deletion>,
    /// Who writes its owned parts, and whose events are to go from the streams in `cleared`.
    pub(super) owner: Option<Owner>,
    pub(super) cleared: Vec<String>,
    /// Finds all parts but the first, which is all that most appends have.
    later_parts: HashMap<String, usize>,
}

/// An append's dealings with one stream.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub stream: String,
    pub expected: Expected,
    pub events: u64,
    /// The stream is written, if only with an empty batch, and not merely checked.
    pub writes: bool,
    /// It is a metadata stream, and its last event here is a soft delete.
    pub soft_deletes: bool,
    pub is_owned: bool,
    /// Its events are new whatever their ids.
    pub ignores_ids: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Deletion {
    Soft,
    Tombstone,
}

impl Append {
    /// An append with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// An append to one stream. With no events, it only checks the stream, and revives it if it is soft-deleted.
    pub fn to<'a>(
        stream: &str,
        expected: Expected,
        events: impl IntoIterator<Item = NewEvent<'a>>,
    ) -> Result<Self, Invalid> {
        check_writable(stream)?;
        let mut append = Self::new();
        append.expect(stream, expected)?;
        append.parts[0].writes = true;
        for event in events {
            append.push(stream, &event)?;
        }
        Ok(append)
    }

    /// Replaces a stream's metadata with a JSON object. `expected` is about its metadata stream, `$$name`.
    pub fn metadata(stream: &str, expected: Expected, json: &str) -> Result<Self, Invalid> {
        Self::to(&names::metadata_stream(stream), expected, [NewEvent::new(names::METADATA).json(json)])
    }

    /// Soft-deletes a stream: it reads as missing, and a later append carries on its numbering.
    /// A stream with neither events nor metadata cannot be soft-deleted.
    pub fn delete(stream: &str, expected: Expected) -> Result<Self, Invalid> {
        Self::deletion(stream, expected, Deletion::Soft)
    }

    /// Deletes a stream for good: it can never be read or written again.
    pub fn tombstone(stream: &str, expected: Expected) -> Result<Self, Invalid> {
        Self::deletion(stream, expected, Deletion::Tombstone)
    }

    fn deletion(stream: &str, expected: Expected, deletion: Deletion) -> Result<Self, Invalid> {
        if names::described_by(stream).is_some() {
            return Err(Invalid::MetadataUndeletable { stream: stream.to_owned() });
        }
        Ok(Self { deletion: Some(deletion), ..Self::to(stream, expected, [])? })
    }

    /// Adds an event. Its stream is expected to be in [any](Expected::Any) state, unless [`expect`](Self::expect) says more.
    ///
    /// # Panics
    ///
    /// If the append is a deletion.
    pub fn push(&mut self, stream: &str, event: &NewEvent<'_>) -> Result<(), Invalid> {
        self.add(stream, event, 0, check_writable)
    }

    /// Adds an event to a stream that `owner` has to itself. The append is refused if another owner has that
    /// stream, or it shows another writer's events.
    ///
    /// # Panics
    ///
    /// If the append is a deletion, or has another owner's events.
    pub fn push_owned(&mut self, owner: &Owner, stream: &str, event: &NewEvent<'_>) -> Result<(), Invalid> {
        assert!(self.owner.get_or_insert_with(|| owner.clone()) == owner, "an append has one owner");
        self.add(stream, event, flag::OWNED, check_writable)
    }

    /// Ends `owner`'s hold on its streams, however many there are. Their events stay.
    pub fn retire(&mut self, owner: &Owner) -> Result<(), Invalid> {
        self.add(owner.claims(), &NewEvent::new(owner::RETIRED).unlisted(), 0, check_stream)
    }

    /// Soft-deletes those of `streams` that show only `owner`'s events, and keeps their metadata.
    pub fn clear(owner: &Owner, streams: Vec<String>) -> Self {
        Self { owner: Some(owner.clone()), cleared: streams, ..Self::default() }
    }

    fn add(
        &mut self,
        stream: &str,
        event: &NewEvent<'_>,
        flags: u8,
        check_name: fn(&str) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        assert!(self.deletion.is_none(), "a deletion takes no events");
        let known = self.find(stream);
        let is_first = known.is_none_or(|part| self.parts[part].events == 0);
        if is_first {
            check_name(stream)?;
        }
        if known.is_none() {
            self.check_room()?;
        }
        let soft_deletes =
            names::described_by(stream).is_some() && StreamMetadata::parse(event.data())?.is_soft_delete();
        let flags = flags | if is_first { flag::FIRST_IN_STREAM } else { 0 };
        let id = event.encode(stream, flags, &mut self.frames)?;
        let part = known.unwrap_or_else(|| self.add_part(stream, Expected::Any));
        self.events.push((part, id));
        let part = &mut self.parts[part];
        (part.events, part.writes, part.soft_deletes) = (part.events + 1, true, soft_deletes);
        part.is_owned |= flags & flag::OWNED != 0;
        Ok(())
    }

    /// Takes the events that it has for `stream` as new, even if their ids are there already. A retry is then found only by
    /// its events for other streams, and is refused as a conflict with those.
    pub fn ignore_ids(&mut self, stream: &str) {
        if let Some(part) = self.find(stream) {
            self.parts[part].ignores_ids = true;
        }
    }

    /// Makes the append depend on a stream's state, whether or not it writes that stream.
    pub fn expect(&mut self, stream: &str, expected: Expected) -> Result<(), Invalid> {
        check_stream(stream)?;
        if names::BuiltIn::parse(stream).is_some() {
            return Err(Invalid::BuiltInSelected { stream: stream.to_owned() });
        }
        let Some(part) = self.find(stream).map(|part| &mut self.parts[part]) else {
            self.check_room()?;
            self.add_part(stream, expected);
            return Ok(());
        };
        if ![Expected::Any, expected].contains(&part.expected) {
            return Err(Invalid::TwoExpectations { stream: stream.to_owned() });
        }
        part.expected = expected;
        Ok(())
    }

    /// Makes the append fail if `condition` matches an event.
    pub fn fail_if(&mut self, mut condition: Condition) -> Result<(), Invalid> {
        let names: usize = condition.query.iter().map(|selector| selector.names().max(1)).sum();
        if names > limits::SELECTOR_NAMES {
            return Err(Invalid::TooMany { what: "names in the condition", limit: limits::SELECTOR_NAMES });
        }
        condition.query.iter().try_for_each(Selector::check)?;
        if condition.query.is_empty() {
            condition.query.push(Selector::everything());
        }
        self.condition = Some(condition);
        Ok(())
    }

    /// Each stream that it names, with the right that it needs there. One that is only checked is read.
    pub fn rights(&self) -> impl Iterator<Item = (&str, Right)> {
        self.parts.iter().map(|part| match (self.deletion, part.writes) {
            (Some(_), _) => (&*part.stream, Right::Delete),
            (None, true) => (&*part.stream, Right::Write),
            (None, false) => (&*part.stream, Right::Read),
        })
    }

    /// Whether it has a condition.
    pub fn is_conditional(&self) -> bool {
        self.condition.is_some()
    }

    /// The data of its events for one stream.
    pub fn data_for<'a>(&'a self, stream: &'a str) -> impl Iterator<Item = &'a [u8]> {
        Frame::split(&self.frames).filter(move |frame| frame.text(Text::Stream) == stream).map(Frame::data)
    }

    /// The stream and revision that each of its links points to.
    pub fn links(&self) -> impl Iterator<Item = (&str, Revision)> {
        Frame::split(&self.frames).filter_map(Frame::link)
    }

    /// Makes room for about this many more bytes of events.
    pub fn reserve(&mut self, bytes: usize) {
        self.frames.reserve(bytes.min(limits::APPEND_BYTES));
    }

    /// How many events it has for one stream.
    pub fn count_for(&self, stream: &str) -> u64 {
        self.find(stream).map_or(0, |part| self.parts[part].events)
    }

    /// How many streams it writes or checks.
    pub fn stream_count(&self) -> usize {
        self.parts.len()
    }

    /// About how much memory it holds, in bytes.
    pub fn size(&self) -> usize {
        self.frames.len() + 256 * self.parts.len().max(1)
    }

    fn find(&self, stream: &str) -> Option<usize> {
        if self.parts.first()?.stream == stream { Some(0) } else { self.later_parts.get(stream).copied() }
    }

    fn check_room(&self) -> Result<(), Invalid> {
        match self.parts.len() {
            limits::APPEND_STREAMS => {
                Err(Invalid::TooMany { what: "streams in the append", limit: limits::APPEND_STREAMS })
            }
            _ => Ok(()),
        }
    }

    fn add_part(&mut self, stream: &str, expected: Expected) -> usize {
        if !self.parts.is_empty() {
            self.later_parts.insert(stream.to_owned(), self.parts.len());
        }
        self.parts.push(Part {
            ignores_ids: false,
            stream: stream.to_owned(),
            expected,
            events: 0,
            writes: false,
            soft_deletes: false,
            is_owned: false,
        });
        self.parts.len() - 1
    }
}
