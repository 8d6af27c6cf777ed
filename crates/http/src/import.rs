//! The route that `annals import` uses: events as JSON Lines, each skipped if it is there already.

use annals_node::ImportEvent;
use annals_store::{Revision, Uuid};
use axum::body::Body;
use axum::response::Response;
use http::Uri;
use serde::Serialize;
use utoipa::ToSchema;

use crate::body::{self, BODY_ITEMS, EventIn, from_json};
use crate::{As, Problem, json, query};

#[derive(Serialize, ToSchema)]
pub struct Imported {
    appended: u64,
    /// Events whose ids their streams held already.
    known: u64,
    /// How many of those have been deleted or truncated since. They stay so.
    hidden: u64,
    refused: Vec<Refused>,
}

/// An event that its stream would not take.
#[derive(Serialize, ToSchema)]
struct Refused {
    /// Its place among the request's events, from 0.
    index: usize,
    reason: String,
}

/// Import events
///
/// Each line is one event with its `stream` and `id`, and is appended unless that stream holds that id. So a
/// request can be repeated, whole or in part. If any line is malformed, nothing is appended.
#[utoipa::path(post, path = "/v1/import",
    request_body(content = EventIn, content_type = "application/x-ndjson"),
    responses((status = 200, description = "The new events are durable", body = Imported)),
)]
pub async fn import(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    query::none(&uri)?;
    let events = body::parse(body, |text| {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let events = lines.enumerate().map(|(index, (number, line))| match index {
            BODY_ITEMS => {
                Err(Problem::bad_request(format!("an import request is limited to {BODY_ITEMS} events")))
            }
            _ => from_json(line)
                .and_then(|event| to_import(&event))
                .map_err(|problem| problem.at(format_args!("line {number}"))),
        });
        events.collect()
    });
    let imported = session.import(events.await?).await?;
    let refused = imported.refused.into_iter().map(|(index, reason)| Refused { index, reason });
    Ok(json::response(&Imported {
        appended: imported.appended,
        known: imported.known,
        hidden: imported.hidden,
        refused: refused.collect(),
    }))
}

/// Checks one line of an import as the server will, so that a client can check a whole file before it sends any.
/// Returns the event's stream.
pub fn check_import_line(line: &str) -> Result<String, Problem> {
    let event: EventIn = from_json(line)?;
    to_import(&event)?;
    event.own_stream().map(str::to_owned)
}

fn to_import(event: &EventIn<'_>) -> Result<ImportEvent, Problem> {
    let id: Uuid =
        event.id.ok_or_else(|| Problem::bad_request("it has no `id`, by which to know it again"))?;
    Ok(ImportEvent::new(
        event.own_stream()?,
        id,
        event.to_new_event()?,
        event.revision.map(Revision),
        event.repeats_id,
        event.target_id,
    )?)
}
