//! How each protocol carries a CloudEvent.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{CONTENT_TYPE, CloudEvent, canonical, check_count, media_type};

const STRUCTURED: &str = "application/cloudevents+json";
const BATCH: &str = "application/cloudevents-batch+json";
/// Senders differ, most of all where the specification has no binding, so each of these is read everywhere.
const PREFIXES: [&str; 4] = ["ce-", "ce_", "cloudevents_", "cloudevents:"];
/// Nearly every message has these, so they are not made anew for each.
const USUAL_HEADERS: [&str; 7] =
    ["ce-specversion", "ce-id", "ce-source", "ce-type", "ce-subject", "ce-time", "ce-datacontenttype"];
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// A protocol, as far as its headers go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// `ce-`, percent-encoded.
    Http,
    /// The same, with the content type among them.
    Nats,
    /// `ce-`, as the SDKs do for RabbitMQ.
    Amqp,
    /// `ce_`, since a selector can name only Java identifiers.
    Jms,
    /// `ce_`.
    Kafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Binary,
    Structured,
}

/// A message as it has arrived. As JSON it lacks its body.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wire {
    /// With its content type as `content-type`, wherever the protocol has that.
    pub headers: Vec<(String, String)>,
    /// Its body.
    #[serde(skip)]
    pub body: Bytes,
}

impl Wire {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }
}

impl Binding {
    /// The events in a message of any mode. The error says what is wrong with it.
    pub fn read(self, wire: &Wire) -> Result<Vec<CloudEvent>, String> {
        let mut events = self.read_events(wire)?;
        if let (Self::Amqp | Self::Jms, [event]) = (self, &mut events[..]) {
            // Senders often set only the protocol's own fields for these.
            for (header, name) in [("correlation-id", "correlationid"), ("reply-to", "replyto")] {
                let value = wire.header(header).filter(|value| !value.contains(char::is_control));
                if let (Some(value), None) = (value, event.value(name)) {
                    event.set(name, value);
                }
            }
        }
        Ok(events)
    }

    fn read_events(self, wire: &Wire) -> Result<Vec<CloudEvent>, String> {
        let content_type = wire.header("content-type").filter(|given| !given.is_empty());
        match &*media_type(content_type.unwrap_or_default()) {
            STRUCTURED => return CloudEvent::from_json(&wire.body).map(|event| vec![event]),
            BATCH => {
                let each: Vec<&RawValue> = serde_json::from_slice(&wire.body)
                    .map_err(|error| format!("a batch must be a JSON list: {error}"))?;
                let read = |(place, raw): (usize, &RawValue)| {
                    CloudEvent::from_json(raw.get().as_bytes())
                        .map_err(|cause| format!("in event {place} of the batch, {cause}"))
                };
                return each.into_iter().enumerate().map(read).collect();
            }
            other if other.starts_with("application/cloudevents") => {
                return Err(format!("{other} is not read; send JSON"));
            }
            _ => {}
        }

        let mut event = CloudEvent::default();
        for (header, value) in &wire.headers {
            let header = header.to_ascii_lowercase();
            if let Some(name) = PREFIXES.iter().find_map(|prefix| header.strip_prefix(prefix)) {
                let value = if self.is_escaped() {
                    unescaped(value).ok_or_else(|| format!("its header {header} is not UTF-8"))?
                } else {
                    value.clone()
                };
                event.set(name.to_owned(), value);
                check_count(event.attributes.len())?;
            }
        }
        if event.attributes.is_empty() {
            return CloudEvent::from_json(&wire.body).map(|event| vec![event]);
        }
        content_type.into_iter().for_each(|given| event.set(CONTENT_TYPE, given));
        event.check()?;
        event.set_data(wire.body.clone());
        Ok(vec![event])
    }

    /// The headers that carry its attributes, apart from the protocol's own for the content type.
    pub(crate) fn headers(
        self,
        event: &CloudEvent,
        mode: Mode,
    ) -> impl Iterator<Item = (Cow<'static, str>, Cow<'_, str>)> {
        let prefix = if matches!(self, Self::Jms | Self::Kafka) { "ce_" } else { "ce-" };
        // Selectors need them in either mode.
        let attributes = if mode == Mode::Binary || self == Self::Jms { &event.attributes[..] } else { &[] };
        let is_sent = move |name: &str| name != CONTENT_TYPE || matches!(self, Self::Nats | Self::Jms);
        attributes.iter().filter(move |(name, _)| is_sent(name)).map(move |(name, value)| {
            let value = match canonical(value) {
                Cow::Borrowed(text) if self.is_escaped() && !is_bare(text) => {
                    utf8_percent_encode(text, ESCAPED).into()
                }
                plain => plain,
            };
            let usual = USUAL_HEADERS.iter().find(|header| header.strip_prefix(prefix) == Some(name));
            (usual.map_or_else(|| [prefix, name].concat().into(), |header| Cow::Borrowed(*header)), value)
        })
    }

    fn is_escaped(self) -> bool {
        matches!(self, Self::Http | Self::Nats)
    }
}

impl Mode {
    pub fn content_type(self, event: &CloudEvent) -> Option<&str> {
        if self == Self::Structured { Some(STRUCTURED) } else { event.text(CONTENT_TYPE) }
    }

    pub fn body(self, event: &CloudEvent) -> Bytes {
        if self == Self::Structured { event.to_json().into() } else { event.data.clone() }
    }
}

/// Whether it has nothing to escape, which is found many bytes at a time.
fn is_bare(text: &str) -> bool {
    text.bytes()
        .fold(true, |is_bare, byte| is_bare & byte.is_ascii_graphic() & (byte != b'"') & (byte != b'%'))
}

/// Older senders put a value in quotes.
fn unescaped(value: &str) -> Option<String> {
    let mut bare = value.to_owned();
    if let Some(mut quoted) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map(str::chars)
    {
        bare = std::iter::from_fn(|| {
            quoted.next().and_then(|c| if c == '\\' { quoted.next() } else { Some(c) })
        })
        .collect();
    }
    percent_decode_str(&bare).decode_utf8().ok().map(Cow::into_owned)
}
