//! The HTTP API, translated into a [`Session`]'s operations. Its routes and its OpenAPI document are one list.

mod aggregates;
mod append;
mod arrow;
mod body;
mod consumers;
mod definitions;
mod groups;
mod import;
mod json;
mod kurrent;
mod messages;
mod models;
mod operations;
mod problem;
mod process;
mod projections;
mod query;
mod read;
mod receive;
mod sagas;
#[cfg(feature = "sql")]
mod sql;
mod streams;
mod subscribe;
mod traces;
mod users;
mod waiting;

use annals_node::{Door, Node, Session};
use axum::Router;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, StatusCode, Uri, header};
use serde::de::DeserializeOwned;
use tower_service::Service;
use utoipa::OpenApi;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use arrow::ARROW;
pub use body::BODY_ITEMS;
pub use import::check_import_line;
pub use json::JSON_LINES;
pub use problem::Problem;
pub use receive::BODY_BYTES;

/// Probes send no login. These tell only whether the server is up.
const ANONYMOUS: [&str; 3] = ["/health/live", "/health", "/ping"];

#[derive(OpenApi)]
#[openapi(
    info(title = "Annals", description = "Append, read and follow events. Errors are `application/problem+json`."),
    security((), ("basic" = []), ("bearer" = [])),
)]
struct Api;

/// Every route.
#[derive(Clone)]
pub struct Http(Router);

impl Http {
    /// The routes of `node`.
    pub fn new(node: Node) -> Self {
        Self(router(node))
    }

    /// Answers a request that came through `door`.
    pub async fn call(&self, door: &Door, request: Request<Body>) -> Response {
        self.answer(door, request).await.unwrap_or_else(IntoResponse::into_response)
    }

    async fn answer(&self, door: &Door, mut request: Request<Body>) -> Result<Response, Problem> {
        if !ANONYMOUS.contains(&request.uri().path()) {
            let session = door
                .enter(request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()))
                .await?;
            // Most requests append to or read one stream, and those run about 5% faster without the router.
            let is_plain = |name: &&str| !name.is_empty() && !name.contains(['/', '%']);
            let stream =
                request.uri().path().strip_prefix("/v1/streams/").filter(is_plain).map(str::to_owned);
            match (stream, request.method()) {
                (Some(stream), &Method::GET) => {
                    return read::one_stream(&session, stream, request.uri(), request.headers());
                }
                (Some(stream), &Method::POST) => {
                    let waiting = waiting::Waiting::parse(&session, request.uri())?;
                    return append::one_stream(&session, stream, waiting, request.into_body()).await;
                }
                _ => request.extensions_mut().insert(session),
            };
        }
        Ok(Box::pin(self.0.clone().call(request)).await.into_response())
    }
}

/// A handler's session.
struct As(Session);

impl<S: Sync> FromRequestParts<S> for As {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.remove().map(Self).ok_or_else(|| annals_access::Denied::NoLogin.into())
    }
}

/// The names in a route's path.
struct Named<T>(T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|_| Problem::bad_request("a name in the path is not UTF-8; percent-encode it as that"))
    }
}

fn router(node: Node) -> Router {
    let router = OpenApiRouter::with_openapi(Api::openapi());
    #[cfg(feature = "sql")]
    let router = router.routes(routes!(sql::query));
    let (router, mut api) = router
        .routes(routes!(read::stream, append::to_stream, streams::delete))
        .routes(routes!(streams::metadata, streams::set_metadata))
        .routes(routes!(read::log, append::to_log))
        .routes(routes!(import::import))
        .routes(routes!(traces::show))
        .routes(routes!(process::show))
        .routes(routes!(aggregates::command))
        .routes(routes!(aggregates::reverse))
        .routes(routes!(aggregates::state))
        .routes(routes!(sagas::list))
        .routes(routes!(sagas::show))
        .routes(routes!(sagas::intervene))
        .routes(routes!(consumers::list))
        .routes(routes!(consumers::show))
        .routes(routes!(consumers::parked))
        .routes(routes!(consumers::control))
        .routes(routes!(groups::show, groups::create, groups::update, groups::delete))
        .routes(routes!(groups::pull))
        .routes(routes!(groups::ack))
        .routes(routes!(groups::nack))
        .routes(routes!(definitions::list, definitions::apply))
        .routes(routes!(definitions::remove))
        .routes(routes!(definitions::run))
        .routes(routes!(definitions::results))
        .routes(routes!(models::view, models::view_by_post))
        .routes(routes!(messages::list))
        .routes(routes!(messages::receive))
        .routes(routes!(models::search))
        .routes(routes!(models::ad_hoc))
        .routes(routes!(projections::list, projections::create))
        .routes(routes!(projections::show, projections::delete))
        .routes(routes!(projections::statistics))
        .routes(routes!(projections::state))
        .routes(routes!(projections::result))
        .routes(routes!(projections::text, projections::update))
        .routes(routes!(projections::config, projections::configure))
        .routes(routes!(projections::command))
        .routes(routes!(users::list))
        .routes(routes!(users::show, users::create, users::update, users::delete))
        .routes(routes!(users::change_password))
        .routes(routes!(users::tokens, users::create_token))
        .routes(routes!(users::revoke_token))
        .routes(routes!(operations::log_level, operations::set_log_level))
        .routes(routes!(operations::live))
        .routes(routes!(operations::health))
        .routes(routes!(operations::ping))
        .routes(routes!(operations::info))
        .routes(routes!(operations::gossip))
        .routes(routes!(operations::metrics))
        .routes(routes!(kurrent::append))
        .routes(routes!(kurrent::append_with_id))
        .routes(routes!(kurrent::read))
        .split_for_parts();
    for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)] {
        let scheme = SecurityScheme::Http(HttpBuilder::new().scheme(scheme).build());
        api.components.get_or_insert_default().add_security_scheme(name, scheme);
    }
    let document = Bytes::from(api.to_pretty_json().expect("an OpenAPI document always serializes"));
    router
        .route("/openapi.json", get(|| async { ([(header::CONTENT_TYPE, json::JSON)], document) }))
        .fallback(|uri: Uri| async move {
            Problem::new(
                StatusCode::NOT_FOUND,
                format!("there is no {}; /openapi.json lists the routes", uri.path()),
            )
        })
        .method_not_allowed_fallback(|| async {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not take that method; see the Allow header",
            )
        })
        .with_state(node)
}
