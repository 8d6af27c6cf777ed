//! The routes that `annals apply`, `annals remove` and `annals projection` use.

use std::collections::BTreeMap;
use std::io::{self, Write};

use annals_node::Output;
use annals_projections::View;
use axum::body::Body;
use axum::response::Response;
use futures_util::stream;
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::query::Parameters;
use crate::{As, Named, Problem, body, json, query};

const MOST_FILES: usize = 1000;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// Each file's text, by its name, such as `totals.projection.js`.
    files: BTreeMap<String, String>,
    /// Only check the files, and say what would change.
    #[serde(default)]
    plan: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OneOff {
    /// A projection's script.
    script: String,
    /// What errors call its file.
    file: Option<String>,
}

#[derive(Serialize)]
struct Partition {
    partition: String,
    result: Box<RawValue>,
}

impl Partition {
    fn new((partition, json): (String, String)) -> Self {
        Self { partition, result: RawValue::from_string(json).expect("results are JSON") }
    }
}

/// Apply definitions, all or nothing
///
/// The answer has `changes`, each with `kind`, `name`, `change` and `note`, and the log's `position`.
#[utoipa::path(post, path = "/v1/definitions", operation_id = "apply_definitions", request_body = Files,
    responses(
        (status = 200, description = "They are stored and running", body = Object),
        (status = 422, description = "A file is at fault, and nothing has changed", body = Problem),
    ),
)]
pub async fn apply(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    query::none(&uri)?;
    let Files { files, plan } = body::object(body).await?;
    if files.len() > MOST_FILES {
        return Err(Problem::bad_request(format!(
            "there are more than {MOST_FILES} files, which is the limit"
        )));
    }
    let changes = session.apply(files.into_iter().collect(), plan).await?;
    Ok(json::response(&json!({"changes": changes, "position": session.head().0})))
}

/// List definitions
///
/// Each has `kind`, `name` and `text`.
#[utoipa::path(get, path = "/v1/definitions", operation_id = "list_definitions",
    responses((status = 200, description = "All of them", body = Vec<Object>)),
)]
pub async fn list(As(session): As, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&session.definitions()?))
}

/// Remove a definition, with its state
#[utoipa::path(delete, path = "/v1/definitions/{kind}/{name}", operation_id = "remove_definition",
    params(
        ("kind" = String, Path), ("name" = String, Path),
        ("output" = Option<bool>, Query, description = "Also delete the streams that it has written, or its tables in another server"),
    ),
    responses((status = 204, description = "It is gone")),
)]
pub async fn remove(
    As(session): As,
    Named((kind, name)): Named<(String, String)>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    let output =
        Parameters::among(&uri, &["output"])?.get("output", "true or false", |value| value.parse().ok())?;
    session.remove(&kind, &name, if output == Some(true) { Output::Delete } else { Output::Keep }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Run a projection once, and write nothing
///
/// The answer has `results`, each with `partition` and `result`. It also has `partitioned`, the `position` that it
/// covers, how many events it would have `emitted`, and the first lines of its `log`.
#[utoipa::path(post, path = "/v1/projections/run", operation_id = "run_projection", request_body = OneOff,
    responses(
        (status = 200, description = "What it found", body = Object),
        (status = 422, description = "The script is at fault", body = Problem),
    ),
)]
pub async fn run(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Answer {
        position: u64,
        partitioned: bool,
        emitted: u64,
        log: Vec<String>,
        results: Vec<Partition>,
    }

    query::none(&uri)?;
    let OneOff { script, file } = body::object(body).await?;
    let answer = session.query(file.unwrap_or_else(|| "script.js".to_owned()), script).await?;
    let respond = move || {
        json::response(&Answer {
            position: answer.position.0,
            partitioned: answer.is_partitioned,
            emitted: answer.emitted,
            log: answer.log,
            results: answer.results.into_iter().map(Partition::new).collect(),
        })
    };
    Ok(tokio::task::spawn_blocking(respond).await.expect("writing JSON does not panic"))
}

/// List a projection's partitions, with their results
///
/// The answer is JSON Lines, each with `partition` and `result`. Without `transformBy` or `filterBy`, the result is the state.
#[utoipa::path(get, path = "/v1/projections/{name}/results", operation_id = "list_results",
    params(("name" = String, Path)),
    responses((status = 200, description = "The oldest partition first", content_type = "application/x-ndjson")),
)]
pub async fn results(As(session): As, Named(name): Named<String>, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    let chunks = stream::try_unfold(session.views(&name, View::Result).await?.fuse(), |mut results| async {
        let fill = move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK_BYTES
                && let Some(result) = results.next()
            {
                serde_json::to_writer(&mut chunk, &Partition::new(result.map_err(io::Error::other)?))?;
                writeln!(chunk)?;
            }
            io::Result::Ok((!chunk.is_empty()).then_some((chunk, results)))
        };
        tokio::task::spawn_blocking(fill).await?
    });
    Ok(json::typed(json::JSON_LINES, Body::from_stream(chunks)))
}
