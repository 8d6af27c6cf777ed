//! Events as JSON. Data and metadata are copied through as they were stored, so numbers keep their digits.

use annals_consumers::Message;
use annals_store::{Event, Timestamp};
use axum::body::Body;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, header};
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;
use utoipa::ToSchema;

pub const JSON: &str = "application/json";
/// The media type of a read's answer and of an import's request.
pub const JSON_LINES: &str = "application/x-ndjson";

/// An event as read.
#[derive(ToSchema)]
#[schema(as = Event)]
#[expect(dead_code, reason = "only the OpenAPI document is made from it")]
pub struct EventOut {
    stream: String,
    revision: u64,
    position: u64,
    #[schema(format = "uuid")]
    id: String,
    r#type: String,
    /// When it happened: as its writer said, or else `recorded`.
    #[schema(format = "date-time")]
    time: String,
    /// When it was stored, by the server's clock.
    #[schema(format = "date-time")]
    recorded: String,
    data: Option<serde_json::Value>,
    /// In place of `data`, if that is not JSON.
    data_base64: Option<String>,
    metadata: Option<serde_json::Value>,
    metadata_base64: Option<String>,
    tags: Option<Vec<String>>,
    correlation: Option<String>,
    causation: Option<String>,
    /// The `stream`, `revision` and `position` of the link that led to this event.
    #[schema(value_type = Option<Object>)]
    link: Option<()>,
    /// With `target_ids`, the id of the event that this link points to.
    target_id: Option<String>,
}

pub fn response(value: &impl Serialize) -> Response {
    let mut json = serde_json::to_vec(value).expect("answers are plain data");
    json.push(b'\n');
    typed(JSON, json.into())
}

pub fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Writes events, each as one line without its end.
#[derive(Default)]
pub struct Writer {
    /// The last `recorded` and its text. Events of one commit share it.
    recorded: Option<Timestamp>,
    recorded_text: Vec<u8>,
}

impl Writer {
    /// About how many bytes `events` will take.
    pub fn size_of(events: &[Event]) -> usize {
        events
            .iter()
            .map(|event| 256 + event.resolved().data().len() + event.resolved().metadata().len())
            .sum()
    }

    /// A resolved link is written as its target.
    pub fn write(&mut self, read: &Event, out: &mut Vec<u8>) {
        self.write_keys(read.resolved(), out);
        if read.target().is_some() {
            out.extend_from_slice(br#","link":"#);
            write_place(read, out);
            out.push(b'}');
        }
        out.push(b'}');
    }

    /// Writes an event with what a group's consumer needs to answer it.
    pub fn write_delivery(&mut self, message: &Message, out: &mut Vec<u8>) {
        self.write(&message.event, out);
        out.pop();
        out.extend_from_slice(br#","ack":""#);
        write_id(&message.event, out);
        out.extend_from_slice(br#"","retries":"#);
        write_number(message.retries.into(), out);
        out.push(b'}');
    }

    /// Writes an event with the fields of `more`, which is an object that has some.
    pub fn write_with(&mut self, event: &Event, more: &impl Serialize, out: &mut Vec<u8>) {
        self.write_keys(event, out);
        let start = out.len();
        serde_json::to_writer(&mut *out, more).expect("answers are plain data");
        out[start] = b',';
    }

    /// Writes the link itself, with the id by which an import can tell its target.
    pub fn write_link(&mut self, link: &Event, target: &Event, out: &mut Vec<u8>) {
        self.write_keys(link, out);
        out.extend_from_slice(format!(r#","target_id":"{}"}}"#, target.id()).as_bytes());
    }

    /// Leaves the object open.
    fn write_keys(&mut self, event: &Event, out: &mut Vec<u8>) {
        let (time, recorded) = (event.time(), event.recorded());
        if self.recorded.replace(recorded) != Some(recorded) {
            self.recorded_text.clear();
            write_time(recorded, &mut self.recorded_text);
        }

        write_place(event, out);
        out.extend_from_slice(br#","id":""#);
        write_id(event, out);
        out.extend_from_slice(br#"","type":"#);
        write_text(event.event_type_bytes(), out);
        out.extend_from_slice(br#","time":""#);
        if time == recorded {
            out.extend_from_slice(&self.recorded_text)
        } else {
            write_time(time, out)
        }
        out.extend_from_slice(br#"","recorded":""#);
        out.extend_from_slice(&self.recorded_text);
        out.extend_from_slice(br#"","data"#);
        write_payload(event.data(), event.has_json_data(), out);
        if !event.metadata().is_empty() {
            out.extend_from_slice(br#","metadata"#);
            write_payload(event.metadata(), event.has_json_metadata(), out);
        }
        for (i, tag) in event.tags().enumerate() {
            if i == 0 {
                out.extend_from_slice(br#","tags":["#);
            } else {
                out.pop();
                out.push(b',');
            }
            write_text(tag.as_bytes(), out);
            out.push(b']');
        }
        for (key, id) in
            [(r#","correlation":"#, event.correlation()), (r#","causation":"#, event.causation())]
        {
            if let Some(id) = id {
                out.extend_from_slice(key.as_bytes());
                write_text(id.as_bytes(), out);
            }
        }
    }
}

/// Opens an object with the event's stream, revision and position.
fn write_place(event: &Event, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"stream":"#);
    write_text(event.stream_bytes(), out);
    out.extend_from_slice(br#","revision":"#);
    write_number(event.revision().0, out);
    out.extend_from_slice(br#","position":"#);
    write_number(event.position().0, out);
}

fn write_id(event: &Event, out: &mut Vec<u8>) {
    out.extend_from_slice(event.id().hyphenated().encode_lower(&mut [0; 36]).as_bytes());
}

pub fn write_number(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
fn write_text(text: &[u8], out: &mut Vec<u8>) {
    static ESCAPED: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte <= b'\\' {
            table[byte as usize] = matches!(byte, ..b' ' | b'"' | b'\\');
            byte += 1;
        }
        table
    };
    // Names seldom need escapes, and this test has no branches.
    if text.iter().fold(false, |any, byte| any | ESCAPED[usize::from(*byte)]) {
        return serde_json::to_writer(out, &String::from_utf8_lossy(text))
            .expect("a vector takes every write");
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

fn write_time(time: Timestamp, out: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new();
    PRINTER.print_timestamp(&time, out).expect("a vector takes every write");
}

/// Ends a key that has been begun, and writes its value.
fn write_payload(bytes: &[u8], is_json: bool, out: &mut Vec<u8>) {
    if !is_json {
        out.extend_from_slice(br#"_base64":""#);
        out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
        out.push(b'"');
        return;
    }
    out.extend_from_slice(br#"":"#);
    let start = out.len();
    out.extend_from_slice(bytes);
    // In valid JSON a line break is only ever white space, as is any other control character.
    for byte in &mut out[start..] {
        *byte = (*byte).max(b' ');
    }
}
