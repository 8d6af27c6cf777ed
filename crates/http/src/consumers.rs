//! The routes that show and control consumers of every kind.

use annals_consumers::{Control, Parked};
use annals_store::Position;
use axum::body::Body;
use axum::response::Response;
use http::{StatusCode, Uri};
use serde_json::json;

use crate::query::{Parameters, USUAL_WAIT};
use crate::{As, Named, Problem, body, json, query};

const USUAL_PARKED: u64 = 1000;
const MOST_PARKED: u64 = 100_000;

/// List consumers
///
/// Each has `kind`, `name`, `state`, `position`, `lag`, `parked` and `error`.
#[utoipa::path(get, path = "/v1/consumers", operation_id = "list_consumers",
    responses((status = 200, description = "Those that the caller may see", body = Vec<Object>)),
)]
pub async fn list(As(session): As, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.consumers()?))
}

/// Show a consumer, or wait for it
#[utoipa::path(get, path = "/v1/consumers/{kind}/{name}", operation_id = "show_consumer",
    params(
        ("kind" = String, Path),
        ("name" = String, Path, description = "For a group, `STREAM::GROUP`"),
        ("position" = Option<u64>, Query, description = "Answer once it has finished all up to here"),
        ("wait" = Option<String>, Query, description = "For at most this long. The default is `5s`."),
    ),
    responses(
        (status = 200, description = "The consumer", body = Object),
        (status = 503, description = "It did not get there in time, or has stopped at an error", body = Problem),
    ),
)]
pub async fn show(
    As(session): As,
    Named((kind, name)): Named<(String, String)>,
    uri: Uri,
) -> Result<Response, Problem> {
    let parameters = Parameters::among(&uri, &["position", "wait"])?;
    let position = Position(parameters.whole("position")?.unwrap_or(0));
    let wait = parameters.duration("wait", query::LONGEST_WAIT)?.unwrap_or(USUAL_WAIT);
    if let Ok(status) = tokio::time::timeout(wait, session.consumer_at(&kind, &name, position)).await {
        return Ok(json::response(&status?));
    }
    let status = session.consumer_at(&kind, &name, Position(0)).await?;
    Err(annals_node::Error::Behind { wanted: position, status: status.into() }.into())
}

/// List a consumer's parked events
///
/// Each has the event's `stream` and `revision`, the `time` that it was parked, and the `reason`.
#[utoipa::path(get, path = "/v1/consumers/{kind}/{name}/parked", operation_id = "list_parked",
    params(("kind" = String, Path), ("name" = String, Path), ("limit" = Option<u64>, Query, description = "The default is 1000")),
    responses((status = 200, description = "The oldest first", body = Vec<Object>)),
)]
pub async fn parked(
    As(session): As,
    Named((kind, name)): Named<(String, String)>,
    uri: Uri,
) -> Result<Response, Problem> {
    let limit = Parameters::among(&uri, &["limit"])?.count("limit", MOST_PARKED)?.unwrap_or(USUAL_PARKED);
    let shown = |Parked { stream, revision, added, reason, .. }| json!({"stream": stream, "revision": revision, "time": added, "reason": reason});
    Ok(json::response(&session.parked(&kind, &name, limit)?.into_iter().map(shown).collect::<Vec<_>>()))
}

/// Pause, resume, replay or reset a consumer
///
/// `replay` offers its parked events again. `reset` forgets its progress and its parked events, and starts it over.
/// `skip` parks the event that a model has stopped at.
#[utoipa::path(post, path = "/v1/consumers/{kind}/{name}/{action}", operation_id = "control_consumer",
    params(("kind" = String, Path), ("name" = String, Path), ("action" = String, Path, description = "`pause`, `resume`, `replay`, `reset` or `skip`")),
    responses((status = 200, description = "The consumer afterwards", body = Object)),
)]
pub async fn control(
    As(session): As,
    Named((kind, name, action)): Named<(String, String, String)>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    body::none(body).await?;
    query::none(&uri)?;
    let control = match &*action {
        "pause" => Control::Pause,
        "resume" => Control::Resume,
        "replay" => Control::Replay { stop_at: None },
        "reset" => Control::Reset,
        "skip" => return Ok(json::response(&session.skip(&kind, &name).await?)),
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("{action:?} is not pause, resume, replay, reset or skip"),
            ));
        }
    };
    Ok(json::response(&session.control(&kind, &name, control).await?))
}
