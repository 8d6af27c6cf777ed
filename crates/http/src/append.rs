//! The two routes that append: to one stream, and to any number under checks and a condition.

use annals_node::Session;
use annals_store::{Append, Condition, Position, Selector};
use axum::body::Body;
use axum::response::Response;
use http::Uri;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::body::{self, EventIn, Expectation, List, from_json};
use crate::waiting::{Waited, Waiting};
use crate::{As, Named, Problem, json};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamAppend<'a> {
    #[serde(default)]
    expected: Expectation,
    #[serde(borrow)]
    #[schema(value_type = Vec<EventIn>)]
    events: List<EventIn<'a>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LogAppend<'a> {
    #[serde(borrow)]
    #[schema(value_type = Vec<EventIn>)]
    events: List<EventIn<'a>>,
    /// What must hold of streams, written or not.
    #[serde(default)]
    #[schema(value_type = Vec<Check>)]
    checks: List<Check>,
    fail_if: Option<FailIf>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Check {
    stream: String,
    expected: Expectation,
}

/// The append fails if any event after position `after` matches any item of `query`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct FailIf {
    #[schema(value_type = Vec<QueryItem>)]
    query: List<QueryItem>,
    /// The `Annals-Position` of the read that the decision was made on. Without it, the whole log counts.
    after: Option<u64>,
}

/// Matches an event that has one of `types`, if there are any, and all of `tags`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QueryItem {
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    types: List<String>,
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    tags: List<String>,
}

#[derive(Serialize, ToSchema)]
pub struct StreamAppended {
    /// The revision of the last event appended. With no events, the stream's last, if it has one.
    revision: Option<u64>,
    position: u64,
    #[serde(flatten)]
    waited: Option<Waited>,
}

#[derive(Serialize, ToSchema)]
pub struct LogAppended {
    /// The position of the last event appended.
    position: u64,
    #[serde(flatten)]
    waited: Option<Waited>,
}

/// Append to a stream
///
/// Sent again with the same event ids, it is stored once and gets the same answer.
#[utoipa::path(post, path = "/v1/streams/{stream}", operation_id = "append_to_stream",
    params(("stream" = String, Path), Waiting), request_body = StreamAppend,
    responses(
        (status = 200, description = "The events are durable", body = StreamAppended),
        (status = 409, description = "The stream is not as expected; see `expected` and `actual`", body = Problem),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn to_stream(
    As(session): As,
    Named(stream): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    one_stream(&session, stream, Waiting::parse(&session, &uri)?, body).await
}

pub async fn one_stream(
    session: &Session,
    stream: String,
    waiting: Waiting,
    body: Body,
) -> Result<Response, Problem> {
    let append = body::parse(body, move |text| {
        let request: StreamAppend = from_json(text)?;
        let mut append = Append::to(&stream, request.expected.0, [])?;
        add_events(&mut append, text, &request.events.0, |event| match &event.stream {
            Some(other) if other.0 != stream => {
                Err(Problem::bad_request("it names another stream; use /v1/events"))
            }
            _ => Ok(&stream),
        })?;
        Ok(append)
    });
    write(session, append.await?, waiting).await
}

/// Appends, and answers with the first stream's revision.
pub async fn write(session: &Session, append: Append, waiting: Waiting) -> Result<Response, Problem> {
    let appended = session.append(append).await?;
    let revision = appended.revision().map(|revision| revision.0);
    let waited = waiting.until(session, appended.position).await;
    Ok(json::response(&StreamAppended { revision, position: appended.position.0, waited }))
}

/// Append to several streams at once
///
/// All events are stored, next to each other and in this order, or none are.
#[utoipa::path(post, path = "/v1/events", operation_id = "append", params(Waiting), request_body = LogAppend,
    responses(
        (status = 200, description = "The events are durable", body = LogAppended),
        (status = 409, description = "A check did not hold, or `fail_if` matched", body = Problem),
        (status = 410, description = "A stream has a tombstone", body = Problem),
    ),
)]
pub async fn to_log(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    let waiting = Waiting::parse(&session, &uri)?;
    let append = body::parse(body, |text| {
        let request: LogAppend = from_json(text)?;
        let mut append = Append::new();
        for check in &request.checks.0 {
            append.expect(&check.stream, check.expected.0)?;
        }
        add_events(&mut append, text, &request.events.0, EventIn::own_stream)?;
        if let Some(FailIf { query, after }) = request.fail_if {
            let selector =
                |item: QueryItem| Selector { types: item.types.0, tags: item.tags.0, ..Selector::default() };
            let query = query.0.into_iter().map(selector).collect();
            append.fail_if(Condition { query, after: Position(after.unwrap_or(0)) })?;
        }
        Ok(append)
    });
    let appended = session.append(append.await?).await?;
    let waited = waiting.until(&session, appended.position).await;
    Ok(json::response(&LogAppended { position: appended.position.0, waited }))
}

fn add_events<'a, 'b>(
    append: &mut Append,
    body: &str,
    events: &'a [EventIn<'b>],
    stream: impl Fn(&'a EventIn<'b>) -> Result<&'a str, Problem>,
) -> Result<(), Problem> {
    append.reserve(body.len() + 64 * events.len());
    events.iter().enumerate().try_for_each(|(index, event)| {
        let pushed = stream(event).and_then(|stream| Ok(append.push(stream, &event.to_new_event()?)?));
        pushed.map_err(|problem| problem.at(format_args!("events[{index}]")))
    })
}
