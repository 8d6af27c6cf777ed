//! KurrentDB's projection routes. Its tools send parameters in any letter case, and some that mean nothing here.

use std::time::Duration;

use annals_node::{NewProjection, Output, ProjectionChange, ProjectionInfo, Session};
use annals_projections::View;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri, header};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::kurrent::escaped;
use crate::{As, Named, Problem, body, json, query};

/// KurrentDB's other keys tune checkpoints and queues, and are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(alias = "EmitEnabled")]
    emit_enabled: Option<bool>,
    /// The milliseconds for each call of its script.
    #[serde(alias = "ProjectionExecutionTimeout")]
    projection_execution_timeout: Option<u64>,
}

fn parameter(uri: &Uri, name: &str) -> Option<String> {
    query::pairs(uri).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into_owned())
}

fn flag(uri: &Uri, name: &str) -> Result<Option<bool>, Problem> {
    match parameter(uri, name).unwrap_or_default().to_lowercase().as_str() {
        "" => Ok(None),
        "yes" | "true" | "1" => Ok(Some(true)),
        "no" | "false" | "0" => Ok(Some(false)),
        other => Err(query::bad_value(name, other, "true or false")),
    }
}

async fn script(body: Body) -> Result<String, Problem> {
    body::parse(body, |text| Ok(text.to_owned())).await
}

fn updated(name: &str) -> Response {
    json::response(&json!({"name": name}))
}

fn no_route(word: &str, known: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("{word:?} is not {known}"))
}

fn shown(info: &ProjectionInfo) -> Value {
    let (mut shown, path) = (json!(info), format!("/projection/{}", escaped(&info.name)));
    let more = json!({
        "effectiveName": info.name, "lastCheckpoint": info.position, "checkpointStatus": "",
        "bufferedEvents": 0, "readsInProgress": 0, "writesInProgress": 0,
        "writePendingEventsBeforeCheckpoint": 0, "writePendingEventsAfterCheckpoint": 0,
        "stateUrl": format!("{path}/state"), "resultUrl": format!("{path}/result"),
        "queryUrl": format!("{path}/query?config=yes"), "enableCommandUrl": format!("{path}/command/enable"),
        "disableCommandUrl": format!("{path}/command/disable"), "statusUrl": path,
    });
    if let (Value::Object(shown), Value::Object(more)) = (&mut shown, more) {
        shown.extend(more);
    }
    shown
}

fn listed(infos: impl IntoIterator<Item = ProjectionInfo>) -> Response {
    json::response(&json!({"projections": infos.into_iter().map(|info| shown(&info)).collect::<Vec<_>>()}))
}

/// List projections, as KurrentDB does
#[utoipa::path(get, path = "/projections/{mode}", operation_id = "list_projections",
    params(("mode" = String, Path, description = "`any`, `all-non-transient`, `continuous`, `onetime` or `transient`")),
    responses((status = 200, description = "Their statistics, as `projections`", body = Object)),
)]
pub async fn list(As(session): As, Named(mode): Named<String>) -> Result<Response, Problem> {
    let is_any = match &*mode {
        "any" | "all-non-transient" => true,
        "continuous" | "onetime" | "transient" => false,
        _ => return Err(no_route(&mode, "any, all-non-transient, continuous, onetime or transient")),
    };
    Ok(listed(
        session.projections(None)?.into_iter().filter(|info| is_any || info.mode.eq_ignore_ascii_case(&mode)),
    ))
}

/// Make a projection, or restart them all, as in KurrentDB
///
/// The body is the script. One that does not load is stored too, and shows as faulted.
#[utoipa::path(post, path = "/projections/{mode}", operation_id = "create_projection",
    params(
        ("mode" = String, Path, description = "`continuous`, `onetime` or `restart`"),
        ("name" = Option<String>, Query), ("emit" = Option<bool>, Query), ("enabled" = Option<bool>, Query),
    ),
    request_body(content = String, content_type = "text/javascript"),
    responses(
        (status = 201, description = "Its `name`", body = Object),
        (status = 409, description = "The name is taken", body = Problem),
    ),
)]
pub async fn create(
    As(session): As,
    Named(mode): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    let (text, name) = (script(body).await?, parameter(&uri, "name").filter(|name| !name.is_empty()));
    let one_time = match &*mode {
        "restart" => {
            return Ok(session.restart_projections().await.map(|()| json::response(&"Restarting"))?);
        }
        "continuous" if name.is_none() => {
            return Err(Problem::bad_request("a continuous projection needs `name`"));
        }
        "continuous" => false,
        "onetime" => true,
        _ => return Err(no_route(&mode, "continuous, onetime or restart")),
    };
    let (emit, paused) = (flag(&uri, "emit")? == Some(true), flag(&uri, "enabled")? == Some(false));
    let name = session.create_projection(NewProjection { name, text, emit, one_time, paused }).await?;
    let location = [(header::LOCATION, format!("/projection/{}", escaped(&name)))];
    Ok((StatusCode::CREATED, location, updated(&name)).into_response())
}

/// Show a projection's statistics, as KurrentDB does
#[utoipa::path(get, path = "/projection/{name}", operation_id = "show_projection", params(("name" = String, Path)),
    responses((status = 200, description = "Its statistics", body = Object)),
)]
pub async fn show(As(session): As, Named(name): Named<String>) -> Result<Response, Problem> {
    Ok(json::response(&shown(&session.projections(Some(&name))?[0])))
}

/// Show a projection's statistics as a list of one, as KurrentDB does
#[utoipa::path(get, path = "/projection/{name}/statistics", operation_id = "projection_statistics",
    params(("name" = String, Path)), responses((status = 200, description = "As `projections`", body = Object)),
)]
pub async fn statistics(As(session): As, Named(name): Named<String>) -> Result<Response, Problem> {
    Ok(listed(session.projections(Some(&name))?))
}

/// Delete a projection that is not running, as in KurrentDB
#[utoipa::path(delete, path = "/projection/{name}", operation_id = "delete_projection",
    params(("name" = String, Path), ("deleteEmittedStreams" = Option<bool>, Query)),
    responses(
        (status = 200, description = "Its `name`", body = Object),
        (status = 409, description = "It is running", body = Problem),
    ),
)]
pub async fn delete(As(session): As, Named(name): Named<String>, uri: Uri) -> Result<Response, Problem> {
    let output =
        if flag(&uri, "deleteEmittedStreams")? == Some(true) { Output::DeleteEmitted } else { Output::Keep };
    session.remove_projection(&name, output, true).await?;
    Ok(updated(&name))
}

/// Show a partition's state
///
/// The body is empty if there is none. The header `Annals-Position` says how far the projection had got.
#[utoipa::path(get, path = "/projection/{name}/state", operation_id = "projection_state",
    params(("name" = String, Path), ("partition" = Option<String>, Query)),
    responses((status = 200, description = "The state", body = Object)),
)]
pub async fn state(As(session): As, Named(name): Named<String>, uri: Uri) -> Result<Response, Problem> {
    view(&session, &name, View::State, &uri).await
}

/// Show a partition's result, which is its state after `transformBy` and `filterBy`
#[utoipa::path(get, path = "/projection/{name}/result", operation_id = "projection_result",
    params(("name" = String, Path), ("partition" = Option<String>, Query)),
    responses((status = 200, description = "The result", body = Object)),
)]
pub async fn result(As(session): As, Named(name): Named<String>, uri: Uri) -> Result<Response, Problem> {
    view(&session, &name, View::Result, &uri).await
}

async fn view(session: &Session, name: &str, view: View, uri: &Uri) -> Result<Response, Problem> {
    let viewed = session.view(name, view, parameter(uri, "partition").unwrap_or_default()).await?;
    let position = [("annals-position", viewed.position.to_string())];
    Ok((position, json::typed(json::JSON, viewed.json.unwrap_or_default().into())).into_response())
}

/// Show a projection's script
#[utoipa::path(get, path = "/projection/{name}/query", operation_id = "projection_script",
    params(("name" = String, Path), ("config" = Option<bool>, Query, description = "Answer with JSON that has it as `query`")),
    responses((status = 200, description = "The script", content_type = "text/plain")),
)]
pub async fn text(As(session): As, Named(name): Named<String>, uri: Uri) -> Result<Response, Problem> {
    let spec = session.projection_spec(&name)?;
    if flag(&uri, "config")? == Some(true) {
        let shown = json!({"name": name, "query": spec.text, "type": "JS", "emitEnabled": spec.options.emit});
        return Ok(json::response(&shown));
    }
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], spec.text).into_response())
}

/// Replace a projection's script, keeping its state and checkpoint
#[utoipa::path(put, path = "/projection/{name}/query", operation_id = "update_projection",
    params(("name" = String, Path), ("emit" = Option<bool>, Query)),
    request_body(content = String, content_type = "text/javascript"),
    responses((status = 200, description = "Its `name`", body = Object)),
)]
pub async fn update(
    As(session): As,
    Named(name): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    let change =
        ProjectionChange { text: Some(script(body).await?), emit: flag(&uri, "emit")?, timeout: None };
    session.update_projection(&name, change).await?;
    Ok(updated(&name))
}

/// Show a projection's settings
#[utoipa::path(get, path = "/projection/{name}/config", operation_id = "projection_config",
    params(("name" = String, Path)), responses((status = 200, description = "Its settings", body = Config)),
)]
pub async fn config(As(session): As, Named(name): Named<String>) -> Result<Response, Problem> {
    let options = session.projection_spec(&name)?.options;
    Ok(json::response(&json!({
        "emitEnabled": options.emit,
        "trackEmittedStreams": options.emit,
        "projectionExecutionTimeout": options.timeout_ms,
    })))
}

/// Change a projection's settings
#[utoipa::path(put, path = "/projection/{name}/config", operation_id = "configure_projection",
    params(("name" = String, Path)), request_body = Config,
    responses((status = 200, description = "Its `name`", body = Object)),
)]
pub async fn configure(As(session): As, Named(name): Named<String>, body: Body) -> Result<Response, Problem> {
    let config: Config = body::object(body).await?;
    let timeout = Some(config.projection_execution_timeout.map(Duration::from_millis));
    session
        .update_projection(&name, ProjectionChange { text: None, emit: config.emit_enabled, timeout })
        .await?;
    Ok(updated(&name))
}

/// Enable, disable, abort or reset a projection, as in KurrentDB
#[utoipa::path(post, path = "/projection/{name}/command/{command}", operation_id = "command_projection",
    params(("name" = String, Path), ("command" = String, Path, description = "`enable`, `disable`, `abort` or `reset`")),
    responses((status = 200, description = "Its `name`", body = Object)),
)]
pub async fn command(
    As(session): As,
    Named((name, command)): Named<(String, String)>,
    body: Body,
) -> Result<Response, Problem> {
    body::parse_bytes(body, |_| Ok(())).await?;
    match &*command {
        "enable" => session.enable_projection(&name, true).await?,
        "disable" | "abort" => session.enable_projection(&name, false).await?,
        "reset" => session.reset_projection(&name).await?,
        _ => return Err(no_route(&command, "enable, disable, abort or reset")),
    }
    Ok(updated(&name))
}
