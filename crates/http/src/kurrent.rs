//! KurrentDB's plain HTTP append, and its read of one event. Its headers start with `Kurrent-` or `ES-`.

use annals_node::{Error, Session};
use annals_store::{
    Append, AppendError, Direction, Event, Expected, NewEvent, ReadOptions, Revision, StreamState, Uuid,
};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderName, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sonic_rs::LazyValue;

use crate::body::{self, List, Text, from_json};
use crate::query::bad_value;
use crate::read::accepts;
use crate::{As, Named, Problem, json};

const BYTES: &str = "application/octet-stream";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const CURRENT_VERSION: [HeaderName; 2] =
    [HeaderName::from_static("es-currentversion"), HeaderName::from_static("kurrent-currentversion")];

#[derive(Deserialize)]
struct Listed<'a> {
    #[serde(rename = "eventId", alias = "EventId")]
    id: Uuid,
    #[serde(borrow, rename = "eventType", alias = "EventType")]
    event_type: Text<'a>,
    #[serde(borrow, alias = "Data")]
    data: Option<LazyValue<'a>>,
    #[serde(borrow, alias = "Metadata", alias = "metaData", alias = "MetaData")]
    metadata: Option<LazyValue<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Content<'a> {
    event_stream_id: &'a str,
    event_number: u64,
    event_type: &'a str,
    event_id: Uuid,
    data: Box<RawValue>,
    metadata: Box<RawValue>,
}

#[derive(Serialize)]
struct Entry<'a> {
    title: String,
    id: String,
    updated: annals_store::Timestamp,
    summary: &'a str,
    content: Content<'a>,
}

/// Append, as KurrentDB takes it
///
/// The body is a list of events as `application/vnd.kurrent.events+json`. Or it is one event's data, with the
/// headers `Kurrent-EventType` and `Kurrent-EventId`. `Kurrent-ExpectedVersion` is optional.
#[utoipa::path(post, path = "/streams/{stream}", operation_id = "kurrent_append", params(("stream" = String, Path)),
    request_body(content = Vec<Object>, content_type = "application/vnd.kurrent.events+json"),
    responses(
        (status = 201, description = "The events are durable, and `Location` names the first"),
        (status = 307, description = "The event has no id. `Location` gives it one, so that it can be retried."),
        (status = 400, description = "The stream is not as expected; see `Kurrent-CurrentVersion`", body = Problem),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn append(
    As(session): As,
    Named(stream): Named<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let id = own_header(&headers, "eventid")?;
    write(&session, stream, id, &headers, body).await
}

/// Append one event with this id, as KurrentDB takes it
#[utoipa::path(post, path = "/streams/{stream}/incoming/{id}", operation_id = "kurrent_append_with_id",
    params(("stream" = String, Path), ("id" = String, Path)), request_body = Object,
    responses((status = 201, description = "The event is durable")),
)]
pub async fn append_with_id(
    As(session): As,
    Named((stream, id)): Named<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    write(&session, stream, Some(&id), &headers, body).await
}

async fn write(
    session: &Session,
    stream: String,
    id: Option<&str>,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let path = format!("/streams/{}", escaped(&stream));
    let expected = own_header(headers, "expectedversion")?.map_or(Ok(Expected::Any), parse_expected)?;
    let content_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let content_type = content_type.split(';').next().unwrap_or_default().trim().to_lowercase();

    let (append, count) = match &*content_type {
        "application/vnd.kurrent.events+json" | "application/vnd.eventstore.events+json" => {
            body::parse(body, move |text| listed(&stream, expected, text)).await?
        }
        json::JSON | BYTES => {
            let event_type = own_header(headers, "eventtype")?
                .ok_or_else(|| Problem::bad_request("one event needs the header Kurrent-EventType"))?;
            let event = NewEvent::new(event_type.to_owned());
            let Some(id) = id else {
                return Ok((
                    StatusCode::TEMPORARY_REDIRECT,
                    [(header::LOCATION, format!("{path}/incoming/{}", Uuid::new_v4()))],
                )
                    .into_response());
            };
            let event = event.id(id.parse().map_err(|_| bad_value("Kurrent-EventId", id, "a UUID"))?);
            let one = move |event: NewEvent<'_>| Ok((Append::to(&stream, expected, [event])?, 1));
            match content_type == BYTES {
                true => body::parse_bytes(body, move |data| one(event.bytes(data))).await?,
                false => body::parse(body, move |data| one(event.json(data))).await?,
            }
        }
        _ => {
            let detail = "the Content-Type must be application/vnd.kurrent.events+json, application/json or application/octet-stream";
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
        }
    };
    match session.append(append).await {
        Ok(appended) => {
            let first = appended.revision().map_or(0, |last| last.0 + 1 - count);
            Ok((StatusCode::CREATED, [(header::LOCATION, format!("{path}/{first}"))]).into_response())
        }
        Err(Error::Append(AppendError::Conflict(conflicts)))
            if conflicts[0].actual != StreamState::Tombstoned =>
        {
            let current = match conflicts[0].actual {
                StreamState::At(last) | StreamState::SoftDeleted(Some(last)) => last.to_string(),
                _ => "-1".to_owned(),
            };
            let problem = Problem::bad_request(format!("Wrong expected EventNumber: {}", conflicts[0]));
            Ok((CURRENT_VERSION.map(|name| (name, current.clone())), problem).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

fn listed(stream: &str, expected: Expected, text: &str) -> Result<(Append, u64), Problem> {
    let List::<Listed>(events) = from_json(text)?;
    if events.is_empty() {
        return Err(Problem::bad_request("the list has no events"));
    }
    let new = events.iter().map(|event| {
        let [data, metadata] =
            [&event.data, &event.metadata].map(|json| json.as_ref().map(LazyValue::as_raw_str));
        let new = NewEvent::new(&*event.event_type.0)
            .id(event.id)
            .metadata(metadata.unwrap_or_default().as_bytes());
        new.checked_json(data.unwrap_or("{}"))
    });
    Ok((Append::to(stream, expected, new)?, events.len() as u64))
}

/// Read one event, as KurrentDB gives it
///
/// With `Accept: application/json` the answer is the event's data. Otherwise it is an entry with the event as `content`.
#[utoipa::path(get, path = "/streams/{stream}/{revision}", operation_id = "kurrent_read",
    params(("stream" = String, Path), ("revision" = String, Path, description = "A revision, or `head`")),
    responses(
        (status = 200, description = "The event", body = Object),
        (status = 404, description = "There is no such event", body = Problem),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn read(
    As(session): As,
    Named((stream, revision)): Named<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let resolve_links =
        own_header(&headers, "resolvelinktos")?.is_none_or(|value| !value.eq_ignore_ascii_case("false"));
    let mut options = ReadOptions {
        limit: Some(1),
        direction: Direction::Backwards,
        resolve_links,
        ..ReadOptions::default()
    };
    if revision != "head" {
        let number: u64 =
            revision.parse().map_err(|_| bad_value("revision", &revision, "a whole number or head"))?;
        (options.after, options.before) =
            (number.checked_sub(1).map(Revision), Some(Revision(number.saturating_add(1))));
    }
    let read = session.read_stream(stream.as_str().into(), options)?.next().transpose()?;
    let read = read.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, format!("stream {stream} shows no event at {revision}"))
    })?;
    let event = read.resolved();
    Ok(if accepts(&headers, ".event+json") {
        json::response(&content(event))
    } else if !accepts(&headers, ".atom+json") && (accepts(&headers, json::JSON) || accepts(&headers, BYTES))
    {
        let data =
            json::typed(if event.has_json_data() { json::JSON } else { BYTES }, event.data().to_vec().into());
        ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], data).into_response()
    } else {
        json::response(&Entry {
            title: format!("{}@{}", event.revision(), event.stream()),
            id: format!("/streams/{}/{}", escaped(event.stream()), event.revision()),
            updated: event.recorded(),
            summary: event.event_type(),
            content: content(event),
        })
    })
}

/// What is not JSON is given as a string.
fn content(event: &Event) -> Content<'_> {
    let value = |bytes: &[u8], is_json: bool| {
        let text = String::from_utf8_lossy(bytes);
        let value = if is_json {
            RawValue::from_string(text.into_owned())
        } else {
            serde_json::value::to_raw_value(&text)
        };
        value.expect("it was checked when it was stored")
    };
    let metadata = event.metadata_with_envelope();
    Content {
        event_stream_id: event.stream(),
        event_number: event.revision().0,
        event_type: event.event_type(),
        event_id: event.id(),
        data: value(event.data(), event.has_json_data()),
        metadata: value(&metadata, event.has_json_metadata() || metadata != event.metadata()),
    }
}

/// A name as one part of a path.
pub fn escaped(name: &str) -> PercentEncode<'_> {
    utf8_percent_encode(name, ESCAPED)
}

fn own_header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Problem> {
    let value = headers.get(format!("kurrent-{name}")).or_else(|| headers.get(format!("es-{name}")));
    value
        .map(|value| {
            str::from_utf8(value.as_bytes())
                .map_err(|_| Problem::bad_request(format!("the {name} header is not UTF-8")))
        })
        .transpose()
}

fn parse_expected(text: &str) -> Result<Expected, Problem> {
    Ok(match text {
        "-1" => Expected::NoStream,
        "-2" => Expected::Any,
        "-4" => Expected::Exists,
        _ => Expected::Revision(Revision(
            text.parse()
                .map_err(|_| bad_value("Kurrent-ExpectedVersion", text, "a revision, -1, -2 or -4"))?,
        )),
    })
}
