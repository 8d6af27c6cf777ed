//! The routes that manage and consume groups.

use std::time::Duration;

use annals_consumers::{GroupId, Settings, Verdict};
use annals_store::Uuid;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::body::{self, List};
use crate::json::{self, EventOut};
use crate::query::Parameters;
use crate::{As, Named, Problem, query};

const USUAL_PULL: u64 = 100;
const LARGEST_PULL: u64 = 10_000;
const USUAL_WAIT: Duration = Duration::from_secs(10);
/// Even a pull that does not want to wait gives the group this long to read.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    /// The `ack` of each event.
    #[schema(value_type = Vec<String>)]
    ids: List<Uuid>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Nack {
    /// The `ack` of each event.
    #[schema(value_type = Vec<String>)]
    ids: List<Uuid>,
    #[serde(default)]
    action: Action,
    /// Kept with the event if it is parked.
    #[serde(default)]
    reason: String,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Retry,
    Park,
    Skip,
}

/// Show a group
#[utoipa::path(get, path = "/v1/groups/{stream}/{group}", operation_id = "show_group",
    params(("stream" = String, Path, description = "A stream, or `$all`"), ("group" = String, Path)),
    responses((status = 200, description = "Its settings, progress and consumers", body = Object)),
)]
pub async fn show(As(session): As, Named(id): Named<GroupId>, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.group(&id)?))
}

/// Create a group
///
/// The body has any of the keys that a group shows under `settings`.
#[utoipa::path(put, path = "/v1/groups/{stream}/{group}", operation_id = "create_group",
    params(("stream" = String, Path), ("group" = String, Path)), request_body = Object,
    responses((status = 201, description = "The group", body = Object), (status = 409, description = "It exists already", body = Problem)),
)]
pub async fn create(
    As(session): As,
    Named(id): Named<GroupId>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    query::none(&uri)?;
    let group = session.create_group(id, body::object::<Settings>(body).await?).await?;
    Ok((StatusCode::CREATED, json::response(&group)).into_response())
}

/// Change a group
///
/// Settings that are left out stay. Connected consumers are dropped, and must connect again.
#[utoipa::path(patch, path = "/v1/groups/{stream}/{group}", operation_id = "update_group",
    params(("stream" = String, Path), ("group" = String, Path)), request_body = Object,
    responses((status = 200, description = "The group", body = Object)),
)]
pub async fn update(
    As(session): As,
    Named(id): Named<GroupId>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    query::none(&uri)?;
    let changes: Map<String, Value> = body::object(body).await?;
    let change = |old: &Settings| {
        let mut settings = serde_json::json!(old);
        changes.into_iter().for_each(|(key, value)| settings[key] = value);
        serde_json::from_value(settings).map_err(|error| error.to_string())
    };
    Ok(json::response(&session.update_group(id, change).await?))
}

/// Delete a group, with its checkpoint and its parked events
#[utoipa::path(delete, path = "/v1/groups/{stream}/{group}", operation_id = "delete_group",
    params(("stream" = String, Path), ("group" = String, Path)), responses((status = 204, description = "It is deleted")),
)]
pub async fn delete(As(session): As, Named(id): Named<GroupId>, uri: Uri) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    session.delete_group(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take events from a group
///
/// Each also has `ack`, the id to answer it by, and `retries`. One that is not answered within the group's timeout
/// is delivered again.
#[utoipa::path(post, path = "/v1/groups/{stream}/{group}/pull", operation_id = "pull",
    params(
        ("stream" = String, Path),
        ("group" = String, Path),
        ("limit" = Option<u64>, Query, description = "At most this many. The default is 100."),
        ("wait" = Option<String>, Query, description = "How long to wait for the first. The default is `10s`."),
    ),
    responses((status = 200, description = "The events, one a line, or none", content((EventOut = "application/x-ndjson")))),
)]
pub async fn pull(
    As(session): As,
    Named(id): Named<GroupId>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    body::none(body).await?;
    let parameters = Parameters::among(&uri, &["limit", "wait"])?;
    let (limit, wait) = (
        parameters.count("limit", LARGEST_PULL)?.unwrap_or(USUAL_PULL),
        parameters.duration("wait", query::LONGEST_WAIT)?.unwrap_or(USUAL_WAIT),
    );
    let mut membership = session.join(&id, limit as usize, "HTTP".to_owned())?;
    if membership.settings().strategy.is_pinned() && !membership.settings().ordered {
        return Err(Problem::bad_request(
            "a stream cannot be pinned to a consumer that pulls; make the group ordered, or use another strategy",
        ));
    }
    let messages =
        tokio::time::timeout(wait.max(SHORTEST_WAIT), membership.next()).await.unwrap_or(Ok(Vec::new()))?;
    membership.leave_with_events();

    let (mut writer, mut lines) = (
        json::Writer::default(),
        Vec::with_capacity(messages.iter().map(|message| 300 + message.event.size()).sum()),
    );
    for message in &messages {
        writer.write_delivery(message, &mut lines);
        lines.push(b'\n');
    }
    Ok(json::typed(json::JSON_LINES, lines.into()))
}

/// Acknowledge events
#[utoipa::path(post, path = "/v1/groups/{stream}/{group}/ack", operation_id = "ack",
    params(("stream" = String, Path), ("group" = String, Path)), request_body = Ack,
    responses((status = 204, description = "Ids that are not under way were ignored")),
)]
pub async fn ack(
    As(session): As,
    Named(id): Named<GroupId>,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    let Ack { ids } = body::object(body).await?;
    session.answer(&id, &ids.0, Verdict::Done)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Retry, park or skip events
#[utoipa::path(post, path = "/v1/groups/{stream}/{group}/nack", operation_id = "nack",
    params(("stream" = String, Path), ("group" = String, Path)), request_body = Nack,
    responses((status = 204, description = "Ids that are not under way were ignored")),
)]
pub async fn nack(
    As(session): As,
    Named(id): Named<GroupId>,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, Problem> {
    query::none(&uri)?;
    let Nack { ids, action, reason } = body::object(body).await?;
    let verdict = match action {
        Action::Retry => Verdict::Retry(&reason),
        Action::Park => Verdict::Park(&reason),
        Action::Skip => Verdict::Done,
    };
    session.answer(&id, &ids.0, verdict)?;
    Ok(StatusCode::NO_CONTENT)
}
