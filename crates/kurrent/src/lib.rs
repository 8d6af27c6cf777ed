//! KurrentDB's gRPC protocol, translated into a [`Node`]'s operations, so that its clients work unchanged.

mod append;
mod batch;
mod discovery;
mod errors;
mod filter;
pub mod proto;
mod read;
pub mod recorded;
mod streams;
mod subscribe;
mod v2;
mod wire;

use std::convert::Infallible;
use std::net::SocketAddr;

use annals_node::Node;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, StdError};

use discovery::Discovery;
use proto::{features, gossip, streams as v1, v2 as v2_proto};

/// The largest version 1 message: one event of the largest size, with room to say that it is too large.
pub const MESSAGE_BYTES: usize = annals_store::limits::EVENT_BYTES + (1 << 20);
/// The largest version 2 message, which may hold a whole append.
pub const V2_MESSAGE_BYTES: usize = 64 << 20;

/// All of the gRPC services.
#[derive(Clone)]
pub struct Grpc {
    streams: v1::streams_server::StreamsServer<streams::Streams>,
    v2: v2_proto::streams_service_server::StreamsServiceServer<v2::Appends>,
    gossip: gossip::gossip_server::GossipServer<Discovery>,
    features: features::server_features_server::ServerFeaturesServer<Discovery>,
}

impl Grpc {
    /// `address` is the one that the server listens on.
    pub fn new(node: Node, address: SocketAddr) -> Self {
        let address = address.to_string().parse().expect("a socket address is an authority");
        let discovery = Discovery { id: node.id(), address };
        Self {
            streams: v1::streams_server::StreamsServer::new(streams::Streams(node.clone()))
                .max_decoding_message_size(MESSAGE_BYTES),
            v2: v2_proto::streams_service_server::StreamsServiceServer::new(v2::Appends(node))
                .max_decoding_message_size(V2_MESSAGE_BYTES),
            gossip: gossip::gossip_server::GossipServer::new(discovery.clone()),
            features: features::server_features_server::ServerFeaturesServer::new(discovery),
        }
    }

    /// Whether a request is a gRPC call.
    pub fn accepts<B>(request: &http::Request<B>) -> bool {
        let content_type = request.headers().get(http::header::CONTENT_TYPE);
        request.version() == http::Version::HTTP_2
            && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }

    /// Answers a gRPC call.
    pub fn call<B>(&self, mut request: http::Request<B>) -> BoxFuture<http::Response<Body>, Infallible>
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<StdError> + Send,
    {
        match request.uri().path().split('/').nth(1).unwrap_or_default() {
            v1::streams_server::SERVICE_NAME => self.streams.clone().call(request),
            v2_proto::streams_service_server::SERVICE_NAME => self.v2.clone().call(request),
            gossip::gossip_server::SERVICE_NAME => {
                if let Some(dialled) = request.uri().authority().cloned() {
                    request.extensions_mut().insert(dialled);
                }
                self.gossip.clone().call(request)
            }
            features::server_features_server::SERVICE_NAME => self.features.clone().call(request),
            other => {
                let response = Status::unimplemented(format!("Annals does not offer {other}")).into_http();
                Box::pin(async { Ok(response) })
            }
        }
    }
}
