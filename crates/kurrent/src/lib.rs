//! KurrentDB's gRPC protocol, translated into a [`Session`](annals_node::Session)'s operations, so that its clients
//! work unchanged.

mod append;
mod batch;
mod discovery;
mod errors;
mod filter;
mod groups;
mod operations;
mod projections;
pub mod proto;
mod read;
pub mod recorded;
mod streams;
mod subscribe;
mod users;
mod v2;
mod wire;

use std::convert::Infallible;
use std::net::SocketAddr;

use annals_node::{Door, Node};
use http::header::AUTHORIZATION;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, StdError};

use discovery::Discovery;
use proto::features::server_features_server::{self as features, ServerFeaturesServer};
use proto::gossip::gossip_server::{self as gossip, GossipServer};
use proto::groups::persistent_subscriptions_server::{self as persistent, PersistentSubscriptionsServer};
use proto::monitoring::monitoring_server::{self, MonitoringServer};
use proto::operations::operations_server::{self, OperationsServer};
use proto::projections::projections_server::{self, ProjectionsServer};
use proto::streams::streams_server::{self, StreamsServer};
use proto::users::users_server::{self, UsersServer};
use proto::v2::streams_service_server::{self as v2_server, StreamsServiceServer};

/// The largest version 1 message: one event of the largest size, with room to say that it is too large.
pub const MESSAGE_BYTES: usize = annals_store::limits::EVENT_BYTES + (1 << 20);
/// The largest version 2 message, which may hold a whole append.
pub const V2_MESSAGE_BYTES: usize = 64 << 20;
/// The largest message from a caller who has not logged in.
const ANONYMOUS_BYTES: usize = 1 << 10;

/// All of the gRPC services.
#[derive(Clone)]
pub struct Grpc {
    streams: StreamsServer<streams::Streams>,
    v2: StreamsServiceServer<v2::Appends>,
    discovery: Discovery,
}

impl Grpc {
    /// `address` is the one that the server listens on.
    pub fn new(node: &Node, address: SocketAddr) -> Self {
        let address = address.to_string().parse().expect("a socket address is an authority");
        Self {
            streams: StreamsServer::new(streams::Streams).max_decoding_message_size(MESSAGE_BYTES),
            v2: StreamsServiceServer::new(v2::Appends).max_decoding_message_size(V2_MESSAGE_BYTES),
            discovery: Discovery { id: node.id(), address },
        }
    }

    /// Whether a request is a gRPC call.
    pub fn accepts<B>(request: &http::Request<B>) -> bool {
        let content_type = request.headers().get(http::header::CONTENT_TYPE);
        request.version() == http::Version::HTTP_2
            && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }

    /// Answers a gRPC call that came through `door`.
    pub async fn call<B>(
        &self,
        door: &Door,
        mut request: http::Request<B>,
    ) -> Result<http::Response<Body>, Infallible>
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<StdError> + Send,
    {
        // Clients ask these two before they send any login.
        if [gossip::SERVICE_NAME, features::SERVICE_NAME].contains(&service(&request)) {
            if let Some(dialled) = request.uri().authority().cloned() {
                request.extensions_mut().insert(dialled);
            }
        } else {
            match door.enter(request.headers().get(AUTHORIZATION).map(|value| value.as_bytes())).await {
                Ok(session) => request.extensions_mut().insert(session),
                Err(denied) => return Ok(errors::failed(denied).into_http()),
            };
        }
        self.route(request).await
    }

    fn route<B>(&self, request: http::Request<B>) -> BoxFuture<http::Response<Body>, Infallible>
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<StdError> + Send,
    {
        let discovery = || self.discovery.clone();
        match service(&request) {
            streams_server::SERVICE_NAME => self.streams.clone().call(request),
            v2_server::SERVICE_NAME => self.v2.clone().call(request),
            persistent::SERVICE_NAME => PersistentSubscriptionsServer::new(groups::Groups).call(request),
            projections_server::SERVICE_NAME => {
                ProjectionsServer::new(projections::Projections).call(request)
            }
            users_server::SERVICE_NAME => UsersServer::new(users::Users).call(request),
            operations_server::SERVICE_NAME => OperationsServer::new(operations::Operations).call(request),
            monitoring_server::SERVICE_NAME => MonitoringServer::new(operations::Operations).call(request),
            gossip::SERVICE_NAME => {
                GossipServer::new(discovery()).max_decoding_message_size(ANONYMOUS_BYTES).call(request)
            }
            features::SERVICE_NAME => ServerFeaturesServer::new(discovery())
                .max_decoding_message_size(ANONYMOUS_BYTES)
                .call(request),
            other => {
                let response = Status::unimplemented(format!("Annals does not offer {other}")).into_http();
                Box::pin(async { Ok(response) })
            }
        }
    }
}

fn service<B>(request: &http::Request<B>) -> &str {
    request.uri().path().split('/').nth(1).unwrap_or_default()
}
