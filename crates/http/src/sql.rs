//! The route for SQL.

use std::io;

use annals_analytics::Pieces;
use annals_analytics::sql::{self, Format, Formatter, Query};
use annals_workflows::parse_duration;
use axum::body::Body;
use axum::response::Response;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, Uri};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::read::{POSITION, accepts};
use crate::{ARROW, As, Problem, body, json, query};

/// This much of an answer is waited for. So most answers get a length, and most failures get a status.
const FIRST_BYTES: usize = 64 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlQuery {
    /// One query on the table `events`.
    query: String,
    /// A list for `$1`, `$2` and so on, or an object for `$name`.
    #[serde(default)]
    params: Value,
    /// A time such as `5s`, to give up sooner than the server would.
    timeout: Option<String>,
}

/// Run a query in SQL
///
/// It is cancelled when the connection closes. An answer that fails partway is cut off.
#[utoipa::path(post, path = "/v1/sql", operation_id = "run_sql", request_body = SqlQuery,
    responses(
        (status = 200, description = "`columns`, `position` and `rows`, or the rows alone in the format that is accepted",
            headers(("Annals-Position" = u64, description = "The position that the query has the log up to")),
            content((Object = "application/json"), ("text/csv"), ("application/vnd.apache.arrow.stream"))),
        (status = 400, description = "The query is wrong, or has met a value that it cannot work with", body = Problem),
        (status = 503, description = "Too many queries are running, or they need too much memory", body = Problem),
        (status = 504, description = "It has passed its time limit", body = Problem),
    ),
)]
pub async fn query(As(session): As, uri: Uri, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    query::none(&uri)?;
    let SqlQuery { query, params, timeout } = body::object(body).await?;
    let timeout = timeout.as_deref().map(parse_duration).transpose();
    let timeout = timeout.map_err(|cause| Problem::bad_request(format!("`timeout`: {cause}")))?;
    let (format, content_type) = match (accepts(&headers, ARROW), accepts(&headers, "text/csv")) {
        (true, _) => (Format::Arrow, ARROW),
        (_, true) => (Format::Csv, "text/csv; charset=utf-8"),
        _ => (Format::Json, json::JSON),
    };

    let (analyst, log) = session.analysis()?;
    let [statement] = analyst.parse(query).await?.try_into().map_err(|statements: Vec<_>| {
        Problem::bad_request(format!("the text has {} statements; send one query", statements.len()))
    })?;
    let (query, head) = (Query { statement, parameters: sql::from_json(params)?, timeout }, log.head());
    let (mut pieces, mut first) = (analyst.query(log, query, Formatter::new(format, head))?, Vec::new());
    let body = loop {
        match pieces.next().await? {
            Some(piece) => first.extend(piece),
            None => break Body::from(first),
        }
        if first.len() > FIRST_BYTES {
            break streamed(first, pieces, format);
        }
    };
    let mut response = json::typed(content_type, body);
    response.headers_mut().insert(POSITION, head.0.into());
    Ok(response)
}

/// A failure cuts the response short, so that no client takes it for whole. JSON first gets a line that says why.
fn streamed(first: Vec<u8>, pieces: Pieces<Vec<u8>>, format: Format) -> Body {
    let rest = stream::unfold(Some(Ok(pieces)), move |state| async move {
        Some(match state? {
            Ok(mut pieces) => match pieces.next().await.map_err(Problem::from).transpose()? {
                Ok(piece) => (Ok(piece), Some(Ok(pieces))),
                Err(problem) => {
                    let line = if format == Format::Json { problem.to_line() } else { Vec::new() };
                    (Ok(line), Some(Err(io::Error::other(problem.detail))))
                }
            },
            Err(error) => {
                // Lets that line go out.
                tokio::task::yield_now().await;
                (Err(error), None)
            }
        })
    });
    Body::from_stream(stream::iter([Ok(first)]).chain(rest))
}
