//! The routes that ask read models. Parameters that start with `_` are the route's own.

use std::time::Duration;

use annals_models::{Ask, Question};
use annals_node::{Freshness, Session};
use annals_store::Position;
use axum::body::Body;
use axum::response::Response;
use http::Uri;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::query::{Parameters, USUAL_WAIT};
use crate::{As, Named, Problem, body, json, query};

const CONTROLS: [&str; 4] = ["_fresh", "_wait", "_limit", "_timeout"];
const USUAL_ROWS: u64 = 10_000;
const MOST_ROWS: u64 = 1_000_000;
const USUAL_HITS: u64 = 100;
const MOST_HITS: u64 = 10_000;
const USUAL_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The parameters of every question. This type only documents them.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Controls {
    /// `any`, or a position that the answer must include. By default it includes every append acknowledged so far.
    _fresh: Option<String>,
    /// How long to wait for that. The default is `5s`.
    _wait: Option<String>,
    /// The most rows. The answer has `truncated` if there were more.
    _limit: Option<u64>,
    /// How long the query may run. The default is `5s`.
    _timeout: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AdHoc {
    /// SQL with `:name` parameters, or for a graph, Cypher with `$name`.
    query: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Map<String, Value>,
}

/// Run a model's view
///
/// Other query parameters are the view's, as strings. The answer has `rows`, `position` and `complete_as_of`.
#[utoipa::path(get, path = "/v1/models/{model}/views/{view}", operation_id = "get_view",
    params(("model" = String, Path), ("view" = String, Path), Controls),
    responses(
        (status = 200, description = "The rows", body = Object),
        (status = 503, description = "The model is not fresh enough; see `lag` and `error`", body = Problem),
        (status = 504, description = "The query has passed its time limit", body = Problem),
    ),
)]
pub async fn view(
    As(session): As,
    Named((model, view)): Named<(String, String)>,
    uri: Uri,
) -> Result<Response, Problem> {
    view_with(&session, &model, view, &uri, Map::new()).await
}

/// Run a model's view, with parameters of any JSON type
#[utoipa::path(post, path = "/v1/models/{model}/views/{view}", operation_id = "post_view",
    params(("model" = String, Path), ("view" = String, Path), Controls), request_body = Object,
    responses((status = 200, description = "The rows", body = Object)),
)]
pub async fn view_by_post(
    As(session): As,
    Named((model, view)): Named<(String, String)>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    view_with(&session, &model, view, &uri, body::object(body).await?).await
}

async fn view_with(
    session: &Session,
    model: &str,
    view: String,
    uri: &Uri,
    mut params: Map<String, Value>,
) -> Result<Response, Problem> {
    let (controls, others) = Parameters::split(uri, &CONTROLS);
    for (name, value) in others {
        if params.insert(name.to_string(), value.into()).is_some() {
            return Err(Problem::bad_request(format!(
                "the parameter {name} is given twice; send a list as JSON, with POST"
            )));
        }
    }
    ask(session, model, Ask::View(view), params, &controls).await
}

/// Search a model
///
/// The best rows come first, each with `_table` and `_score`. Case and accents are ignored.
#[utoipa::path(get, path = "/v1/models/{model}/search", operation_id = "search_model",
    params(
        ("model" = String, Path), ("q" = String, Query, description = "Words that must all be there. It has no syntax."),
        ("match" = Option<String>, Query, description = "`substring`, the default, or `word`"),
        ("table" = Option<String>, Query, description = "Only this one"), Controls,
    ),
    responses((status = 200, description = "The rows", body = Object)),
)]
pub async fn search(As(session): As, Named(model): Named<String>, uri: Uri) -> Result<Response, Problem> {
    let given = Parameters::among(&uri, &[&["q", "match", "table"], &CONTROLS[..]].concat())?;
    let text = |key| given.get(key, "text", |value| Some(value.to_owned()));
    let whole_words = given.get("match", "substring or word", |value| {
        ["substring", "word"].iter().position(|it| *it == value)
    })?;
    let wanted = text("q")?.ok_or_else(|| Problem::bad_request("give the text to search for as `q`"))?;
    let search = Ask::Search { text: wanted, whole_words: whole_words == Some(1), table: text("table")? };
    ask(&session, &model, search, Map::new(), &given).await
}

/// Run a read-only query on a model
#[utoipa::path(post, path = "/v1/models/{model}/query", operation_id = "query_model",
    params(("model" = String, Path), Controls), request_body = AdHoc,
    responses((status = 200, description = "The rows", body = Object), (status = 400, description = "The query is at fault", body = Problem)),
)]
pub async fn ad_hoc(
    As(session): As,
    Named(model): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    let AdHoc { query, params } = body::object(body).await?;
    ask(&session, &model, Ask::Query(query), params, &Parameters::among(&uri, &CONTROLS)?).await
}

async fn ask(
    session: &Session,
    model: &str,
    ask: Ask,
    params: Map<String, Value>,
    given: &Parameters<'_>,
) -> Result<Response, Problem> {
    let freshness = given.get("_fresh", "any, or a position", |value| match value {
        "any" => Some(Freshness::Any),
        _ => value.parse().ok().map(|position| Freshness::At(Position(position))),
    })?;
    let (usual, most) =
        if matches!(ask, Ask::Search { .. }) { (USUAL_HITS, MOST_HITS) } else { (USUAL_ROWS, MOST_ROWS) };
    let limit = given.count("_limit", most)?.unwrap_or(usual) as usize;
    let timeout = given.duration("_timeout", LONGEST_TIMEOUT)?.unwrap_or(USUAL_TIMEOUT);
    let wait = given.duration("_wait", query::LONGEST_WAIT)?.unwrap_or(USUAL_WAIT);
    let answered = session
        .ask(model, Question { ask, params, limit, timeout }, freshness.unwrap_or_default(), wait)
        .await?;

    let (rows, columns) = (&answered.rows, Value::from(answered.rows.columns()));
    let (position, time, is_truncated) = (answered.position, answered.complete_as_of, rows.is_truncated());
    let rest = format!(
        r#"],"columns":{columns},"truncated":{is_truncated},"position":{position},"complete_as_of":"{time:.6}"}}"#
    );
    Ok(json::typed(json::JSON, [br#"{"rows":["#, rows.json(), rest.as_bytes(), b"\n"].concat().into()))
}
