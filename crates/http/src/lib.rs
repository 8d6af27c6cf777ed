//! The HTTP API, translated into a [`Node`]'s operations. Its routes and its OpenAPI document are one list.

mod append;
mod arrow;
mod body;
mod import;
mod json;
mod problem;
mod query;
mod read;
mod streams;
mod subscribe;

use annals_node::Node;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use http::{Method, Request, StatusCode, Uri, header};
use tower_service::Service;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use body::{BODY_BYTES, BODY_ITEMS};
pub use import::check_import_line;
pub use json::JSON_LINES;
pub use problem::Problem;

#[derive(OpenApi)]
#[openapi(info(
    title = "Annals",
    description = "Append, read and follow events. Errors are `application/problem+json`."
))]
struct Api;

/// Every route.
#[derive(Clone)]
pub struct Http {
    node: Node,
    router: Router,
}

impl Http {
    /// The routes of `node`.
    pub fn new(node: Node) -> Self {
        Self { router: router(node.clone()), node }
    }

    /// Answers a request.
    pub async fn call(&self, request: Request<Body>) -> Response {
        // Most requests append to or read one stream, and those run about 5% faster without the router.
        let is_plain = |name: &&str| !name.is_empty() && !name.contains(['/', '%']);
        let stream = request.uri().path().strip_prefix("/v1/streams/").filter(is_plain).map(str::to_owned);
        let answer = match (stream, request.method()) {
            (Some(stream), &Method::GET) => {
                read::one_stream(&self.node, stream, request.uri(), request.headers())
            }
            (Some(stream), &Method::POST) => match query::none(request.uri()) {
                Ok(()) => append::one_stream(&self.node, stream, request.into_body()).await,
                Err(problem) => Err(problem),
            },
            _ => return Box::pin(self.router.clone().call(request)).await.into_response(),
        };
        answer.unwrap_or_else(IntoResponse::into_response)
    }
}

fn router(node: Node) -> Router {
    let (router, api) = OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(read::stream, append::to_stream, streams::delete))
        .routes(routes!(streams::metadata, streams::set_metadata))
        .routes(routes!(read::log, append::to_log))
        .routes(routes!(import::import))
        .routes(routes!(live))
        .split_for_parts();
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

/// Whether the server is ready
#[utoipa::path(get, path = "/health/live", responses(
    (status = 204, description = "It takes reads and writes"),
    (status = 503, description = "It is stopping, or has halted writes after a disk failure", body = Problem),
))]
async fn live(State(node): State<Node>) -> Result<StatusCode, Problem> {
    node.unready().map_or(Ok(StatusCode::NO_CONTENT), |reason| Err(reason.into()))
}
