//! The routes that show and control a saga's instances.

use annals_workflows::{Intervention, Listing, Status};
use axum::body::Body;
use axum::response::Response;
use http::{StatusCode, Uri};

use crate::query::Parameters;
use crate::{As, Named, Problem, body, json, query};

const USUAL_INSTANCES: u64 = 100;
const MOST_INSTANCES: u64 = 100_000;

/// List a saga's instances
///
/// Each has `key`, `status`, `updated`, `due` and `error`.
#[utoipa::path(get, path = "/v1/sagas/{saga}", operation_id = "list_saga_instances",
    params(
        ("saga" = String, Path), ("status" = Option<String>, Query),
        ("after" = Option<String>, Query, description = "Only keys that sort after this"),
        ("limit" = Option<u64>, Query, description = "The default is 100"),
    ),
    responses((status = 200, description = "The instances, by key", body = Vec<Object>)),
)]
pub async fn list(As(session): As, Named(saga): Named<String>, uri: Uri) -> Result<Response, Problem> {
    let given = Parameters::among(&uri, &["status", "after", "limit"])?;
    let listing = Listing {
        status: given.get(
            "status",
            "waiting, running, completed, compensating, compensated, paused or failed",
            Status::named,
        )?,
        after: given.get("after", "a key", |key| Some(key.to_owned()))?.unwrap_or_default(),
        limit: given.count("limit", MOST_INSTANCES)?.unwrap_or(USUAL_INSTANCES),
    };
    Ok(json::response(&session.saga_instances(&saga, listing).await?))
}

/// Show a saga's instance
///
/// It has `status`, `state`, `steps`, `timers`, any `error`, and the events that are `waiting` for it.
#[utoipa::path(get, path = "/v1/sagas/{saga}/{key}", operation_id = "show_saga_instance",
    params(("saga" = String, Path), ("key" = String, Path)),
    responses((status = 200, description = "The instance", body = Object)),
)]
pub async fn show(
    As(session): As,
    Named((saga, key)): Named<(String, String)>,
    uri: Uri,
) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.saga_instance(&saga, &key).await?))
}

/// Pause, resume, retry or give up a saga's instance
#[utoipa::path(post, path = "/v1/sagas/{saga}/{key}/{action}", operation_id = "control_saga_instance",
    params(("saga" = String, Path), ("key" = String, Path), ("action" = String, Path, description = "`pause`, `resume`, `retry` or `compensate`")),
    responses((status = 200, description = "The instance afterwards", body = Object)),
)]
pub async fn intervene(
    As(session): As,
    Named((saga, key, action)): Named<(String, String, String)>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    body::none(body).await?;
    query::none(&uri)?;
    let intervention = match &*action {
        "pause" => Intervention::Pause,
        "resume" => Intervention::Resume,
        "retry" => Intervention::Retry,
        "compensate" => Intervention::Compensate,
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("{action:?} is not pause, resume, retry or compensate"),
            ));
        }
    };
    Ok(json::response(&session.intervene(&saga, &key, intervention).await?))
}
