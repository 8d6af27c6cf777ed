//! The routes about the server itself. Those outside `/v1` have the shapes that KurrentDB's tools expect.

use annals_node::{LogLevel, Metric, Node, PROTOCOL_VERSION};
use annals_store::{Timestamp, Uuid};
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri, header};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{As, Problem, body, json, query};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Logging {
    /// `error`, `warn`, `info` or `debug`.
    #[schema(value_type = String)]
    level: LogLevel,
}

/// Whether the server is ready
#[utoipa::path(get, path = "/health/live", security(()),
    params(("liveCode" = Option<u16>, Query, description = "The status to answer with when it is")),
    responses(
        (status = 204, description = "It takes reads and writes"),
        (status = 503, description = "It is stopping, or has halted writes after a disk failure", body = Problem),
    ),
)]
pub async fn live(State(node): State<Node>, uri: Uri) -> Result<StatusCode, Problem> {
    check_ready(&node)?;
    let Some((key, code)) = query::pairs(&uri).find(|(key, _)| key == "liveCode") else {
        return Ok(StatusCode::NO_CONTENT);
    };
    code.parse()
        .ok()
        .filter(StatusCode::is_success)
        .ok_or_else(|| query::bad_value(&key, &code, "a status from 200 to 299"))
}

/// Whether the server is ready, with a body
#[utoipa::path(get, path = "/health", security(()), responses(
    (status = 200, description = "It takes reads and writes", body = Object),
    (status = 503, description = "It does not", body = Problem),
))]
pub async fn health(State(node): State<Node>) -> Result<Response, Problem> {
    check_ready(&node).map(|()| json::response(&json!({"status": "ready"})))
}

fn check_ready(node: &Node) -> Result<(), Problem> {
    node.unready().map_or(Ok(()), |reason| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason)))
}

/// Whether the server answers at all
#[utoipa::path(get, path = "/ping", security(()), responses((status = 200, description = "It does", body = Object)))]
pub async fn ping() -> Response {
    json::response(&json!({"text": "Ping request successfully handled"}))
}

/// The server's version and features
#[utoipa::path(get, path = "/info", responses((status = 200, description = "As KurrentDB gives them", body = Object)))]
pub async fn info(As(session): As) -> Response {
    json::response(&json!({
        "annalsVersion": env!("CARGO_PKG_VERSION"),
        "dbVersion": PROTOCOL_VERSION,
        "esVersion": PROTOCOL_VERSION,
        "state": "leader",
        "features": {"projections": true, "userManagement": session.has_logins(), "atomPub": false},
        "authentication": {"type": if session.has_logins() { "internal" } else { "insecure" }, "properties": {}},
    }))
}

/// The members of the cluster, which is this server
#[utoipa::path(get, path = "/gossip", responses((status = 200, description = "As KurrentDB gives them", body = Object)))]
pub async fn gossip(As(session): As, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    let dialled =
        uri.authority().cloned().or_else(|| Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok());
    let dialled = dialled.ok_or_else(|| Problem::bad_request("the request has no Host"))?;
    let (host, port) =
        (dialled.host(), dialled.port_u16().unwrap_or(if session.has_logins() { 443 } else { 80 }));
    let head = session.head().0;
    let member = json!({
        "instanceId": session.node().id(), "timeStamp": Timestamp::now(), "state": "Leader", "isAlive": true,
        "httpEndPointIp": host, "httpEndPointPort": port,
        "internalTcpIp": host, "internalTcpPort": 0, "internalSecureTcpPort": 0,
        "externalTcpIp": host, "externalTcpPort": 0, "externalSecureTcpPort": 0,
        "lastCommitPosition": head, "writerCheckpoint": head, "chaserCheckpoint": head,
        "epochPosition": 0, "epochNumber": 0, "epochId": Uuid::nil(),
        "nodePriority": 0, "isReadOnlyReplica": false, "esVersion": PROTOCOL_VERSION,
    });
    Ok(json::response(&json!({"members": [member], "serverIp": host, "serverPort": port})))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "In its text format", content_type = "text/plain")))]
pub async fn metrics(As(session): As) -> Result<Response, Problem> {
    let text = to_text(session.metrics()?).expect("the metrics' names are valid and distinct");
    Ok(json::typed("text/plain; version=0.0.4; charset=utf-8", text.into()))
}

fn to_text(metrics: Vec<Metric>) -> prometheus::Result<String> {
    let registry = Registry::new();
    for Metric { name, help, labels, values } in metrics {
        if name.ends_with("_total") {
            let counters = CounterVec::new(Opts::new(name, help), labels)?;
            values.iter().for_each(|(labels, value)| counters.with_label_values(labels).inc_by(*value));
            registry.register(Box::new(counters))?;
        } else {
            let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
            values.iter().for_each(|(labels, value)| gauges.with_label_values(labels).set(*value));
            registry.register(Box::new(gauges))?;
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Show the log level
#[utoipa::path(get, path = "/v1/log-level", responses((status = 200, description = "The level", body = Logging)))]
pub async fn log_level(As(session): As, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    Ok(json::response(&Logging { level: session.log_level()? }))
}

/// Change the log level, until the server stops
#[utoipa::path(put, path = "/v1/log-level", request_body = Logging, responses((status = 200, description = "The level", body = Logging)))]
pub async fn set_log_level(As(session): As, uri: Uri, body: Body) -> Result<Response, Problem> {
    query::none(&uri)?;
    let logging: Logging = body::object(body).await?;
    session.set_log_level(logging.level)?;
    Ok(json::response(&logging))
}
