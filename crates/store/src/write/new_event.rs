//! An event to be appended, and the checks that it must pass.

use std::borrow::Cow;

use jiff::Timestamp;
use uuid::Uuid;

use crate::envelope::Envelope;
use crate::frame::{Contents, TAG_SEPARATOR, flag};
use crate::json::{check_depth, check_json};
use crate::names::check_name;
use crate::{Invalid, limits};

/// An event to be appended. It needs only a type, and borrows whatever it can.
///
/// If its metadata is a JSON object, the keys `$time`, `$tags`, `$correlationId` and `$causationId` there
/// set those fields, unless they are set here too.
#[derive(Clone, Debug)]
pub struct NewEvent<'a> {
    event_type: Cow<'a, str>,
    id: Option<Uuid>,
    data: Cow<'a, [u8]>,
    form: Form,
    metadata: Cow<'a, [u8]>,
    time: Option<Timestamp>,
    tags: Vec<Cow<'a, str>>,
    correlation: Option<Cow<'a, str>>,
    causation: Option<Cow<'a, str>>,
    unlisted: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Bytes,
    ToCheck,
    Checked,
    Declared,
}

impl<'a> NewEvent<'a> {
    /// An event with no data.
    pub fn new(event_type: impl Into<Cow<'a, str>>) -> Self {
        Self {
            event_type: event_type.into(),
            id: None,
            data: Cow::default(),
            form: Form::Bytes,
            metadata: Cow::default(),
            time: None,
            tags: Vec::new(),
            correlation: None,
            causation: None,
            unlisted: false,
        }
    }

    /// Sets its id, by which a retry is known. Without one it gets a random id.
    pub fn id(self, id: Uuid) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Sets its data to JSON text. Anything else is refused.
    pub fn json(self, json: impl Into<Cow<'a, str>>) -> Self {
        let data = match json.into() {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        };
        Self { data, form: Form::ToCheck, ..self }
    }

    /// Sets its data to JSON that the caller has just parsed or made, and which is not checked again.
    /// Readers are told that it is valid, so if in doubt use [`json`](Self::json).
    pub fn checked_json(self, json: &'a str) -> Self {
        Self { data: json.as_bytes().into(), form: Form::Checked, ..self }
    }

    /// Sets its data to bytes that someone else calls JSON. They are stored even if they are not.
    pub fn declared_json(self, data: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { data: data.into(), form: Form::Declared, ..self }
    }

    /// Sets its data to opaque bytes.
    pub fn bytes(self, data: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { data: data.into(), form: Form::Bytes, ..self }
    }

    /// Sets its metadata: JSON, or any other bytes.
    pub fn metadata(self, metadata: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    /// Sets when it happened.
    pub fn time(self, time: Timestamp) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: impl Into<Cow<'a, str>>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Sets the id of the business transaction that it is part of.
    pub fn correlation(self, id: impl Into<Cow<'a, str>>) -> Self {
        Self { correlation: Some(id.into()), ..self }
    }

    /// Sets the id of what caused it.
    pub fn causation(self, id: impl Into<Cow<'a, str>>) -> Self {
        Self { causation: Some(id.into()), ..self }
    }

    /// Keeps it out of every read of the log and every built-in stream, and from being a link's target. It is found
    /// only by reading its own stream. This is for a program's own records, such as checkpoints and credentials.
    pub fn unlisted(self) -> Self {
        Self { unlisted: true, ..self }
    }

    pub(super) fn data(&self) -> &[u8] {
        &self.data
    }

    /// Adds its frame to `out`, or nothing if it is refused. Returns its id.
    pub(crate) fn encode(&self, stream: &str, flags: u8, out: &mut Vec<u8>) -> Result<Uuid, Invalid> {
        let id = self.id.unwrap_or_else(Uuid::new_v4);
        if id.is_nil() {
            return Err(Invalid::NilId);
        }
        check_name("event type", &self.event_type, limits::NAME_BYTES)?;
        let size = self.data.len() + self.metadata.len() + 2 * self.event_type.len();
        if size > limits::EVENT_BYTES {
            return Err(Invalid::EventTooLarge { stream: stream.to_owned(), id, size });
        }

        let mut flags = flags | self.data_flags()? | if self.unlisted { flag::UNLISTED } else { 0 };
        let mut lifted = Envelope::default();
        if !self.metadata.is_empty() && is_json("metadata", &self.metadata)? {
            flags |= flag::JSON_METADATA;
            lifted = Envelope::lift(&self.metadata)?;
        }
        let tags = if self.tags.is_empty() { join_tags(&lifted.tags) } else { join_tags(&self.tags) }?;
        let correlation = self.correlation.as_deref().or(lifted.correlation.as_deref());
        let causation = self.causation.as_deref().or(lifted.causation.as_deref());
        for (what, id) in [("correlation id", correlation), ("causation id", causation)] {
            id.map_or(Ok(()), |id| check_name(what, id, limits::NAME_BYTES))?;
        }

        let contents = Contents {
            id,
            flags,
            time: self.time.or(lifted.time),
            texts: [stream, &self.event_type, correlation.unwrap_or(""), causation.unwrap_or(""), &tags],
            metadata: &self.metadata,
            data: &self.data,
        };
        match out.len() + contents.len() {
            size if size > limits::APPEND_BYTES => return Err(Invalid::AppendTooLarge { size }),
            _ => contents.encode(out),
        }
        Ok(id)
    }

    /// JSON is checked once, here, so that no read has to.
    fn data_flags(&self) -> Result<u8, Invalid> {
        let is_valid = match self.form {
            Form::Bytes => return Ok(0),
            Form::Declared => is_json("data", &self.data)?,
            Form::Checked => check_depth("data", &self.data).map(|()| true)?,
            Form::ToCheck => {
                check_depth("data", &self.data)?;
                check_json(&self.data).map(|()| true).map_err(|cause| Invalid::NotJson { cause })?
            }
        };
        Ok(flag::DECLARED_JSON | if is_valid { flag::JSON_DATA } else { 0 })
    }
}

/// For bytes that may be anything. Only those that start as JSON does are held to its depth.
fn is_json(what: &'static str, bytes: &[u8]) -> Result<bool, Invalid> {
    if matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]) {
        check_depth(what, bytes)?;
    }
    Ok(check_json(bytes).is_ok())
}

fn join_tags(tags: &[impl AsRef<str>]) -> Result<String, Invalid> {
    if tags.len() > limits::TAGS {
        return Err(Invalid::TooMany { what: "tags on the event", limit: limits::TAGS });
    }
    let mut joined = String::new();
    for (i, tag) in tags.iter().map(AsRef::as_ref).enumerate() {
        check_name("tag", tag, limits::TAG_BYTES)?;
        if tag.contains(char::is_control) {
            return Err(Invalid::BadTag { tag: tag.to_owned() });
        }
        if !tags[..i].iter().any(|earlier| earlier.as_ref() == tag) {
            joined.push_str(tag);
            joined.push(TAG_SEPARATOR);
        }
    }
    Ok(joined)
}
