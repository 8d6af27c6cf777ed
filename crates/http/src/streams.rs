//! The routes about a stream as a whole: deleting it, and its metadata.

use annals_node::Error;
use annals_store::{Append, AppendError, Expected, StreamState};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri, header};

use crate::append::{self, StreamAppended};
use crate::body::{self, Expectation};
use crate::query::Parameters;
use crate::{As, Named, Problem, json, query};

/// Delete a stream
///
/// It then reads as missing, and a later append carries on its revisions. With `tombstone=true` it can never be
/// read or written again. Deleting a stream that was never written changes nothing.
#[utoipa::path(delete, path = "/v1/streams/{stream}", operation_id = "delete_stream",
    params(
        ("stream" = String, Path),
        ("expected" = Option<String>, Query, description = "A revision, `none`, `exists` or `any`"),
        ("tombstone" = Option<bool>, Query, description = "Delete it for good"),
    ),
    responses(
        (status = 204, description = "The stream is deleted"),
        (status = 409, description = "The stream is not as expected", body = Problem),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn delete(As(session): As, Named(stream): Named<String>, uri: Uri) -> Result<StatusCode, Problem> {
    let parameters = Parameters::among(&uri, &["expected", "tombstone"])?;
    let expected = expected(&parameters)?;
    let tombstone =
        parameters.get("tombstone", "true or false", |value| value.parse().ok())?.unwrap_or(false);
    let deletion = if tombstone { Append::tombstone } else { Append::delete };
    match session.append(deletion(&stream, expected)?).await {
        Err(Error::Append(AppendError::Conflict(conflicts)))
            if conflicts[0].actual == StreamState::Missing
                && matches!(expected, Expected::Any | Expected::NoStream) => {}
        other => drop(other?),
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Read a stream's metadata
#[utoipa::path(get, path = "/v1/streams/{stream}/metadata", operation_id = "read_metadata",
    params(("stream" = String, Path)),
    responses(
        (status = 200, description = "The metadata, which is `{}` if none was set", body = Object),
        (status = 410, description = "The stream has a tombstone", body = Problem),
    ),
)]
pub async fn metadata(As(session): As, Named(stream): Named<String>, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    let metadata = session.metadata(&stream)?.map_or_else(|| "{}".to_owned(), |metadata| metadata.json);
    Ok(([(header::CONTENT_TYPE, json::JSON)], metadata + "\n").into_response())
}

/// Replace a stream's metadata
///
/// `$maxCount`, `$maxAge` (seconds) and `$tb` (the first revision kept) hide events. Other keys are yours.
#[utoipa::path(put, path = "/v1/streams/{stream}/metadata", operation_id = "set_metadata",
    params(
        ("stream" = String, Path),
        ("expected" = Option<String>, Query, description = "What is expected of the metadata stream, `$$name`"),
    ),
    request_body = Object,
    responses(
        (status = 200, description = "The metadata is durable", body = StreamAppended),
        (status = 409, description = "The metadata stream is not as expected", body = Problem),
    ),
)]
pub async fn set_metadata(
    As(session): As,
    Named(stream): Named<String>,
    uri: Uri,
    body: Body,
) -> Result<Response, Problem> {
    let expected = expected(&Parameters::among(&uri, &["expected"])?)?;
    let append = body::parse(body, move |json| Ok(Append::metadata(&stream, expected, json)?)).await?;
    append::write(&session, append, Default::default()).await
}

fn expected(parameters: &Parameters<'_>) -> Result<Expected, Problem> {
    Ok(parameters.get("expected", Expectation::CHOICES, Expectation::named)?.unwrap_or_default().0)
}
