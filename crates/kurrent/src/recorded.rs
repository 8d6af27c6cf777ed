//! Encodes stored events for the wire. Generated messages would cost a dozen allocations an event, so these
//! two are written directly, in the form that `proto/streams.proto` declares.

use annals_store::{Event, Position};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::encoding::{self, DecodeContext, WireType, encode_key, encode_varint, encoded_len_varint};
use prost::{DecodeError, Message};

use crate::proto::client::IdHalves;
use crate::wire;

/// A `ReadEvent` message, already encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReadEvent(Bytes);

impl Message for ReadEvent {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    /// A server never decodes one.
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        encoding::skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// Encodes the events of one read, in the form that it asked for.
pub struct Encoder {
    ids_as_text: bool,
    resolve_links: bool,
    fields: Vec<u8>,
    buffer: BytesMut,
}

impl Encoder {
    /// With `resolve_links`, the events must have been read that way.
    pub fn new(ids_as_text: bool, resolve_links: bool) -> Self {
        Self { ids_as_text, resolve_links, fields: Vec::new(), buffer: BytesMut::new() }
    }

    /// A link whose target is gone goes out as a link with no event.
    pub fn encode(&mut self, event: &Event) -> ReadEvent {
        self.write(event, event.resolved().position());
        ReadEvent(self.buffer.split().freeze())
    }

    /// For a group's consumer, whose resolved events have their link's position.
    pub(crate) fn encode_delivery(&mut self, message: &annals_consumers::Message) -> ReadEvent {
        self.write(&message.event, message.event.position());
        encoding::uint32::encode(5, &message.retries, &mut self.buffer);
        ReadEvent(self.buffer.split().freeze())
    }

    /// `position` is shown as that of the event, or of the link's target.
    fn write(&mut self, event: &Event, position: Position) {
        let is_link = self.resolve_links && event.link().is_some();
        if let Some(event) = if is_link { event.target() } else { Some(event) } {
            self.recorded(1, event, position);
        }
        if is_link {
            self.recorded(2, event, event.position());
        }
        encoding::uint64::encode(3, &event.position().0, &mut self.buffer);
    }

    fn recorded(&mut self, tag: u32, event: &Event, position: Position) {
        let out = &mut self.fields;
        out.clear();
        if self.ids_as_text {
            nested(1, 2, event.id().hyphenated().encode_lower(&mut [0; 36]).as_bytes(), out);
        } else {
            let halves = IdHalves::from(event.id());
            start(1, delimited_len(halves.encoded_len()), out);
            encoding::message::encode(1, &halves, out);
        }
        nested(2, 3, event.stream_bytes(), out);
        encoding::uint64::encode(3, &event.revision().0, out);
        encoding::uint64::encode(4, &position.0, out);
        encoding::uint64::encode(5, &position.0, out);
        property("type", event.event_type_bytes(), out);
        property("content-type", if event.is_declared_json() { wire::JSON } else { wire::BYTES }, out);
        property("created", itoa::Buffer::new().format(wire::ticks(event.recorded())), out);
        let metadata = event.metadata_with_envelope();
        if !metadata.is_empty() {
            delimited(7, &metadata, out);
        }

        let length = out.len() + delimited_len(event.data().len());
        if self.buffer.capacity() - self.buffer.len() < length + 32 {
            self.buffer.reserve(length + (16 << 10));
        }
        start(tag, length, &mut self.buffer);
        self.buffer.put_slice(out);
        delimited(8, event.data(), &mut self.buffer);
    }
}

/// The size of a field with this much in it. Every tag here takes one byte.
fn delimited_len(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

fn start(tag: u32, length: usize, out: &mut impl BufMut) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

fn delimited(tag: u32, bytes: &[u8], out: &mut impl BufMut) {
    start(tag, bytes.len(), out);
    out.put_slice(bytes);
}

/// A message with one field.
fn nested(tag: u32, inner_tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    start(tag, delimited_len(bytes.len()), out);
    delimited(inner_tag, bytes, out);
}

fn property(key: &str, value: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    let value = value.as_ref();
    start(6, delimited_len(key.len()) + delimited_len(value.len()), out);
    delimited(1, key.as_bytes(), out);
    delimited(2, value, out);
}
