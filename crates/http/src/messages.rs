//! The message log, and the route that takes CloudEvents.

use annals_consumers::Delivery;
use annals_node::{EventName, MessageQuery};
use annals_relay::{Binding, Logged, Taken, Template, Wire};
use annals_store::{Position, Timestamp, Uuid};
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::body::BODY_ITEMS;
use crate::query::Parameters;
use crate::{As, Problem, body, json};

const USUAL_EVENTS: u64 = 100;
const MOST_EVENTS: u64 = 10_000;

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    delivery: DeliveryOut<'a>,
    event: Uuid,
    position: u64,
    stream: &'a str,
    revision: u64,
    r#type: &'a str,
    correlation: Option<&'a str>,
    recorded: Timestamp,
}

#[derive(Serialize)]
pub struct DeliveryOut<'a> {
    sink: &'a str,
    status: annals_consumers::Outcome,
    time: Option<Timestamp>,
    attempts: u32,
    first_failure: Option<Timestamp>,
    error: Option<&'a str>,
    warning: Option<&'a str>,
}

/// List deliveries
///
/// One for each event and sink, newest event first.
#[utoipa::path(get, path = "/v1/messages", operation_id = "list_messages",
    params(
        ("sink" = Option<String>, Query), ("event" = Option<String>, Query, description = "Its id or its position"),
        ("correlation" = Option<String>, Query),
        ("status" = Option<String>, Query, description = "`pending`, `delivered`, `skipped` or `parked`"),
        ("before" = Option<u64>, Query, description = "A position"),
        ("limit" = Option<u64>, Query, description = "Of how many events. The default is 100."),
    ),
    responses((status = 200, description = "The deliveries", body = Vec<Object>)),
)]
pub async fn list(As(session): As, uri: Uri) -> Result<Response, Problem> {
    let given = Parameters::among(&uri, &["sink", "event", "correlation", "status", "before", "limit"])?;
    let text = |key| given.get(key, "text", |value| Some(value.to_owned()));
    let event = |value: &str| {
        // A message's id starts with its event's.
        value
            .split('.')
            .next()?
            .parse()
            .map(EventName::Id)
            .ok()
            .or_else(|| Some(EventName::At(Position(value.parse().ok()?))))
    };
    let status = |value: &str| Deserialize::deserialize(json!(value.to_lowercase())).ok();
    let query = MessageQuery {
        sink: text("sink")?,
        event: given.get("event", "an event's id or position", event)?,
        correlation: text("correlation")?,
        status: given.get("status", "pending, delivered, skipped or parked", status)?,
        before: given.whole("before")?.map(Position),
        limit: given.count("limit", MOST_EVENTS)?.unwrap_or(USUAL_EVENTS) as usize,
    };
    Ok(json::response(&session.messages(query).await?.iter().map(shown).collect::<Vec<_>>()))
}

fn shown(logged @ Logged { event, .. }: &Logged) -> Shown<'_> {
    Shown {
        delivery: delivery(logged),
        event: event.id(),
        position: event.position().0,
        stream: event.stream(),
        revision: event.revision().0,
        r#type: event.event_type(),
        correlation: event.correlation(),
        recorded: event.recorded(),
    }
}

pub fn delivery(Logged { sink, delivery, .. }: &Logged) -> DeliveryOut<'_> {
    let Delivery { outcome, attempts, first_failure, time, error, warning } = delivery;
    DeliveryOut {
        sink,
        status: *outcome,
        time: *time,
        attempts: *attempts,
        first_failure: *first_failure,
        error: error.as_deref(),
        warning: warning.as_deref(),
    }
}

/// Store CloudEvents
///
/// It takes the structured, binary and batch modes. An event whose source and id have come before is dropped.
#[utoipa::path(post, path = "/v1/cloudevents", operation_id = "receive_cloudevents",
    params(("stream" = Option<String>, Query, description = "With attributes in braces. The default is `cloudevents-{subject}`.")),
    request_body(content = Object, content_type = "application/cloudevents+json"),
    responses((status = 200, description = "They are durable. It has `appended`, `known` and `position`.", body = Object)),
)]
pub async fn receive(As(session): As, uri: Uri, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let stream =
        Parameters::among(&uri, &["stream"])?.get("stream", "text", |value| Some(Template::parse(value)))?;
    let stream =
        stream.unwrap_or_else(|| Ok(Template::by_subject("cloudevents"))).map_err(Problem::bad_request)?;
    let headers = headers
        .iter()
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect();
    let messages = body::parse_bytes(body, |body| {
        let read = Binding::Http.read(&Wire { headers, body: Bytes::copy_from_slice(body) });
        read.map_err(|cause| Problem::bad_request(format!("this is not a valid CloudEvent: {cause}")))
    });
    let messages = messages.await?;
    if messages.len() > BODY_ITEMS {
        return Err(Problem::bad_request(format!("a batch is limited to {BODY_ITEMS} events")));
    }
    let (mut appended, mut known) = (0, 0);
    for (place, taken) in session.receive(&messages, &stream).await?.into_iter().enumerate() {
        match taken {
            Taken::New => appended += 1,
            Taken::Known => known += 1,
            Taken::Refused(cause) => {
                return Err(Problem::new(
                    StatusCode::CONFLICT,
                    format!("event {place} is not stored, though others may be: {cause}"),
                ));
            }
        }
    }
    Ok(json::response(&json!({"appended": appended, "known": known, "position": session.head().0})))
}
