//! The routes of aggregates: commands, reversals and states.

use annals_node::{Carried, NewCommand, Session};
use annals_store::{Expected, Position, Revision};
use annals_workflows::{Action, Moment};
use axum::body::Body;
use axum::response::Response;
use http::{HeaderMap, HeaderValue, Uri, header};
use serde::de::IgnoredAny;
use utoipa::IntoParams;

use crate::query::{Parameters, parse_time};
use crate::waiting::Waiting;
use crate::{As, Named, Problem, body, json};

/// The headers of every command. This type only documents them.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Headers {
    /// A repeat with the same key gets the first answer.
    #[param(rename = "Idempotency-Key")]
    _key: Option<String>,
    /// The revision that the stream must be at, or `*` if it must exist.
    #[param(rename = "If-Match")]
    _revision: Option<String>,
    /// `*` if the stream must not exist.
    #[param(rename = "If-None-Match")]
    _none: Option<String>,
    /// The correlation id of its events.
    #[param(rename = "Annals-Correlation")]
    _correlation: Option<String>,
}

/// Send a command
///
/// The answer has its `events`, and the stream's `revision` and the `position` after them.
#[utoipa::path(post, path = "/v1/aggregates/{aggregate}/{id}/commands/{command}", operation_id = "send_command",
    params(("aggregate" = String, Path), ("id" = String, Path), ("command" = String, Path), Headers, Waiting),
    request_body = Object,
    responses(
        (status = 200, description = "It was carried out", body = Object),
        (status = 412, description = "The stream is not as `If-Match` says", body = Problem),
        (status = 422, description = "It was rejected; see `reason`", body = Problem),
    ),
)]
pub async fn command(
    As(session): As,
    Named((aggregate, id, name)): Named<(String, String, String)>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let data = body::parse(body, |text| match text.trim() {
        "" => Ok("{}".to_owned()),
        text => match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(error) => Err(Problem::bad_request(format!("the body is not JSON: {error}"))),
        },
    });
    carry_out(&session, (aggregate, id), Action::Named(name, data.await?), &uri, &headers).await
}

/// Undo an event
///
/// The aggregate's `reverse` gives a command, whose events name this one as their cause. An event is undone only once.
#[utoipa::path(post, path = "/v1/aggregates/{aggregate}/{id}/reverse/{revision}", operation_id = "reverse_event",
    params(("aggregate" = String, Path), ("id" = String, Path), ("revision" = u64, Path), Headers, Waiting),
    responses(
        (status = 200, description = "It was undone", body = Object),
        (status = 409, description = "It has been undone already", body = Problem),
        (status = 422, description = "It is irreversible, or the command was rejected; see `reason`", body = Problem),
    ),
)]
pub async fn reverse(
    As(session): As,
    Named((aggregate, id, revision)): Named<(String, String, String)>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    body::none(body).await?;
    let revision =
        revision.parse().map_err(|_| Problem::bad_request(format!("{revision:?} is not a revision")))?;
    carry_out(&session, (aggregate, id), Action::Reverse(Revision(revision)), &uri, &headers).await
}

/// Show an aggregate's state
///
/// The answer has `state` and `revision`.
#[utoipa::path(get, path = "/v1/aggregates/{aggregate}/{id}", operation_id = "show_aggregate",
    params(
        ("aggregate" = String, Path), ("id" = String, Path),
        ("revision" = Option<u64>, Query, description = "As it was just after this event"),
        ("as_of" = Option<String>, Query, description = "As it was at this time"),
    ),
    responses((status = 200, description = "The state", body = Object), (status = 404, description = "It had no events", body = Problem)),
)]
pub async fn state(
    As(session): As,
    Named((aggregate, id)): Named<(String, String)>,
    uri: Uri,
) -> Result<Response, Problem> {
    let given = Parameters::among(&uri, &["revision", "as_of"])?;
    let as_of =
        given.get("as_of", "a time such as 2027-01-02T10:00:00Z", |value| parse_time("as_of", value).ok())?;
    let state = session
        .aggregate_state(&aggregate, &id, Moment { revision: given.whole("revision")?.map(Revision), as_of })
        .await?;
    Ok(tagged(
        format!("{{\"state\":{},\"revision\":{}}}\n", state.json, state.revision).into(),
        Some(state.revision.0),
    ))
}

async fn carry_out(
    session: &Session,
    (aggregate, id): (String, String),
    action: Action,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let waiting = Waiting::parse(session, uri)?;
    let text = |name: &str| {
        let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| Problem::bad_request(format!("the header {name} is not UTF-8")))
    };
    let expected = match (text("if-match")?, text("if-none-match")?) {
        (None, None) => Some(Expected::Any),
        (None, Some("*")) => Some(Expected::NoStream),
        (Some("*"), None) => Some(Expected::Exists),
        (Some(tag), None) => {
            tag.trim_matches('"').parse().ok().map(|revision| Expected::Revision(Revision(revision)))
        }
        _ => None,
    };
    let expected = expected
        .ok_or_else(|| Problem::bad_request("give If-Match with a revision or *, or If-None-Match with *"))?;
    let (key, correlation) =
        (text("idempotency-key")?.map(str::to_owned), text("annals-correlation")?.map(str::to_owned));
    let (accepted, events) =
        match session.command(NewCommand { aggregate, id, action, key, expected, correlation }).await? {
            Carried::Out(accepted, events) => (accepted, events),
            Carried::Rejected(reason) => return Err(Problem::rejection(reason)),
        };

    let (mut writer, mut out) =
        (json::Writer::default(), Vec::with_capacity(64 + json::Writer::size_of(&events)));
    out.extend_from_slice(br#"{"events":["#);
    for (place, event) in events.iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        writer.write(event, &mut out);
    }
    let waited = waiting.until(session, Position(accepted.position)).await;
    let rest =
        serde_json::to_vec(&Place { revision: accepted.revision, position: accepted.position, waited })
            .expect("it is plain data");
    out.extend_from_slice(b"],");
    out.extend_from_slice(&rest[1..]);
    out.push(b'\n');
    Ok(tagged(out, accepted.revision))
}

#[derive(serde::Serialize)]
struct Place {
    revision: Option<u64>,
    position: u64,
    #[serde(flatten)]
    waited: Option<crate::waiting::Waited>,
}

/// Its `ETag` is what `If-Match` takes.
fn tagged(body: Vec<u8>, revision: Option<u64>) -> Response {
    let mut response = json::typed(json::JSON, body.into());
    let tag =
        revision.map(|revision| HeaderValue::try_from(format!("\"{revision}\"")).expect("it is digits"));
    response.headers_mut().extend(tag.map(|tag| (header::ETAG, tag)));
    response
}
