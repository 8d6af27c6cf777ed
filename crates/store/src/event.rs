//! An event as read.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::frame::{Frame, Text, flag};
use crate::{Position, ReadError, Revision, StreamMetadata, envelope, names};

/// A stored event.
///
/// It is a view of the page that it was read in, so it is cheap to clone, and keeps that page in memory.
#[derive(Clone, PartialEq, Eq)]
pub struct Event {
    frame: Bytes,
    pub(crate) target: Option<Box<Event>>,
}

impl Event {
    pub(crate) fn new(frame: Bytes) -> Self {
        Self { frame, target: None }
    }

    #[inline]
    pub(crate) fn frame(&self) -> Frame<'_> {
        Frame(&self.frame)
    }

    /// The stream that holds it.
    #[inline]
    pub fn stream(&self) -> &str {
        self.frame().text(Text::Stream)
    }

    /// The UTF-8 of [`stream`](Self::stream), which is quicker to get where it is only to be copied.
    #[inline]
    pub fn stream_bytes(&self) -> &[u8] {
        self.frame().text_bytes(Text::Stream)
    }

    /// Whether its stream's name starts with `$`.
    #[inline]
    pub fn is_system(&self) -> bool {
        self.stream_bytes().starts_with(b"$")
    }

    /// Its place in its stream.
    #[inline]
    pub fn revision(&self) -> Revision {
        self.frame().revision()
    }

    /// Its place in the log.
    #[inline]
    pub fn position(&self) -> Position {
        self.frame().position()
    }

    /// The id that its writer gave, or a random one.
    #[inline]
    pub fn id(&self) -> Uuid {
        self.frame().id()
    }

    /// What kind of thing happened.
    #[inline]
    pub fn event_type(&self) -> &str {
        self.frame().text(Text::Type)
    }

    /// The UTF-8 of [`event_type`](Self::event_type).
    #[inline]
    pub fn event_type_bytes(&self) -> &[u8] {
        self.frame().text_bytes(Text::Type)
    }

    /// When it happened: the time that its writer gave, or else [`recorded`](Self::recorded).
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.frame().time()
    }

    /// When it was stored, by the store's clock. This never decreases along the log.
    #[inline]
    pub fn recorded(&self) -> Timestamp {
        self.frame().recorded()
    }

    /// Its data, byte for byte as given.
    #[inline]
    pub fn data(&self) -> &[u8] {
        self.frame().data()
    }

    /// Its metadata, byte for byte as given. Empty if there is none.
    #[inline]
    pub fn metadata(&self) -> &[u8] {
        self.frame().metadata()
    }

    /// Whether its writer called the data JSON, rightly or not.
    #[inline]
    pub fn is_declared_json(&self) -> bool {
        self.frame().has(flag::DECLARED_JSON)
    }

    /// Whether the data was declared as JSON and is valid JSON.
    #[inline]
    pub fn has_json_data(&self) -> bool {
        self.frame().has(flag::JSON_DATA)
    }

    /// Whether the metadata is valid JSON.
    #[inline]
    pub fn has_json_metadata(&self) -> bool {
        self.frame().has(flag::JSON_METADATA)
    }

    /// Its tags, in the order given.
    #[inline]
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.frame().tags()
    }

    /// The id of the business transaction that it is part of.
    #[inline]
    pub fn correlation(&self) -> Option<&str> {
        Some(self.frame().text(Text::Correlation)).filter(|id| !id.is_empty())
    }

    /// The UTF-8 of [`correlation`](Self::correlation).
    #[inline]
    pub fn correlation_bytes(&self) -> Option<&[u8]> {
        Some(self.frame().text_bytes(Text::Correlation)).filter(|id| !id.is_empty())
    }

    /// The id of what caused it.
    #[inline]
    pub fn causation(&self) -> Option<&str> {
        Some(self.frame().text(Text::Causation)).filter(|id| !id.is_empty())
    }

    /// Its metadata with `$time`, `$tags`, `$correlationId` and `$causationId` added where the event has
    /// them, for readers that have no other place for these. Metadata that is no JSON object is unchanged.
    pub fn metadata_with_envelope(&self) -> Cow<'_, [u8]> {
        envelope::merge(self)
    }

    /// The stream and revision that it points to, if it is a well-formed link.
    pub fn link(&self) -> Option<(&str, Revision)> {
        self.frame().link()
    }

    /// Whether the [`Owner`](crate::Owner) of its stream wrote it, or it marks the removal of an owner's events.
    #[inline]
    pub fn is_owned(&self) -> bool {
        self.frame().has(flag::OWNED)
    }

    /// The stream that it deletes, if it is a tombstone or the metadata of a soft delete.
    pub fn deleted_stream(&self) -> Option<&str> {
        if self.revision() == Revision::DELETED {
            return Some(self.stream());
        }
        names::described_by(self.stream())
            .filter(|_| StreamMetadata::decode(self.data()).is_ok_and(|metadata| metadata.is_soft_delete()))
    }

    /// The event that this link points to, if links were resolved and that event can still be read.
    #[inline]
    pub fn target(&self) -> Option<&Event> {
        self.target.as_deref()
    }

    /// Where it is, in words.
    pub fn place(&self) -> String {
        format!("event {} of {}, at position {}", self.revision(), self.stream(), self.position())
    }

    /// Reads `part` of it as JSON, for an event that is one of the program's own records.
    pub fn record<T: DeserializeOwned>(&self, part: fn(&Event) -> &[u8]) -> Result<T, ReadError> {
        serde_json::from_slice(part(self)).map_err(|cause| ReadError::UnknownRecord {
            stream: self.stream().to_owned(),
            revision: self.revision(),
            cause: cause.to_string(),
        })
    }

    /// Forgets its target.
    pub fn unresolve(&mut self) {
        self.target = None;
    }

    /// How many bytes it and its target take.
    pub fn size(&self) -> usize {
        self.frame.len() + self.target().map_or(0, Self::size)
    }

    /// A copy that does not keep the rest of its page in memory.
    pub fn detached(&self) -> Self {
        Self {
            frame: Bytes::copy_from_slice(&self.frame),
            target: self.target().map(|target| target.detached().into()),
        }
    }

    #[inline]
    pub(crate) fn is_unlisted(&self) -> bool {
        self.frame().has(flag::UNLISTED)
    }

    /// Its [`target`](Self::target) if it has one, or else itself.
    #[inline]
    pub fn resolved(&self) -> &Event {
        self.target().unwrap_or(self)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("stream", &self.stream())
            .field("revision", &self.revision().0)
            .field("position", &self.position().0)
            .field("type", &self.event_type())
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
