//! A gRPC server that stores and looks up nothing. What the client manages against it is the most that any
//! server could give that client.

#[path = "../../crates/cli/src/serve/socket.rs"]
mod socket;

use std::sync::Arc;

use annals_kurrent::proto::client::LogPosition;
use annals_kurrent::proto::streams::streams_server::{SERVICE_NAME, Streams, StreamsServer};
use annals_kurrent::proto::streams::{
    AppendReply, AppendRequest, BatchReply, BatchRequest, DeleteReply, DeleteRequest, ReadReply, ReadRequest,
    Written, append_reply, append_request, batch_reply, batch_target, read_options, read_reply, target,
    written,
};
use annals_kurrent::recorded::Encoder;
use annals_node::{Door, Node, Settings};
use annals_store::{Append, Expected, NewEvent, Store};
use anyhow::Result;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Handle;
use tonic::codegen::Service;
use tonic::{Request, Response, Status, Streaming};

use crate::data::Sample;

pub const STREAM_EVENTS: u64 = 20;
pub const LOG_EVENTS: u64 = 1_000_000;

/// Answers every read with one event, over and over.
struct Idle(ReadReply);

fn written(expected: Option<u64>, events: u64) -> Written {
    let revision = expected.map_or(events - 1, |last| last + events);
    let position = LogPosition { commit: 1_000_000, prepare: 1_000_000 };
    Written { last: Some(written::Last::Revision(revision)), place: Some(written::Place::Position(position)) }
}

#[tonic::async_trait]
impl Streams for Idle {
    type ReadStream = BoxStream<'static, Result<ReadReply, Status>>;
    type BatchAppendStream = BoxStream<'static, Result<BatchReply, Status>>;

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Self::ReadStream>, Status> {
        let count = match request.into_inner().options.and_then(|options| options.source) {
            Some(read_options::Source::All(_)) => LOG_EVENTS,
            _ => STREAM_EVENTS,
        };
        Ok(Response::new(stream::repeat(Ok(self.0.clone())).take(count as usize).boxed()))
    }

    async fn append(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> Result<Response<AppendReply>, Status> {
        let (mut requests, mut expected, mut events) = (request.into_inner(), None, 0);
        while let Some(request) = requests.message().await? {
            match request.content {
                Some(append_request::Content::Target(target)) => {
                    if let Some(target::Expected::Revision(last)) = target.expected {
                        expected = Some(last);
                    }
                }
                _ => events += 1,
            }
        }
        Ok(Response::new(AppendReply {
            outcome: Some(append_reply::Outcome::Written(written(expected, events))),
        }))
    }

    async fn batch_append(
        &self,
        request: Request<Streaming<BatchRequest>>,
    ) -> Result<Response<Self::BatchAppendStream>, Status> {
        let replies = request.into_inner().map_ok(|request| {
            let target = request.target.unwrap_or_default();
            let expected = match target.expected {
                Some(batch_target::Expected::Revision(last)) => Some(last),
                _ => None,
            };
            let outcome = Some(batch_reply::Outcome::Written(written(expected, request.events.len() as u64)));
            BatchReply { correlation: request.correlation, outcome, stream: target.stream, expected: None }
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn delete(&self, _: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        Err(Status::unimplemented("deletions are not measured"))
    }

    async fn tombstone(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        self.delete(request).await
    }
}

fn canned_event() -> Result<ReadReply> {
    let (store, sample) = (Store::in_memory()?, Sample(0));
    store.append(Append::to(
        "order-10000",
        Expected::Any,
        [NewEvent::new(sample.event_type()).json(sample.data())],
    )?)?;
    let event =
        store.read_stream("order-10000", Default::default())?.next().expect("it was just appended")?;
    Ok(ReadReply { content: Some(read_reply::Content::Event(Encoder::new(true, false).encode(&event))) })
}

#[tokio::main]
pub async fn serve(port: u16) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let idle = StreamsServer::new(Idle(canned_event()?));
    // The client asks about features once, when it connects.
    let node = Node::start(&Settings { memory: Some(true), ..Settings::default() }, Handle::current())?;
    let address = listener.local_addr()?;
    let real = Arc::new((annals_kurrent::Grpc::new(&node, address), Door::new(node, address)));
    let service = service_fn(move |request| match request.uri().path().contains(SERVICE_NAME) {
        true => idle.clone().call(request),
        false => {
            let real = real.clone();
            Box::pin(async move { real.0.call(&real.1, request).await })
        }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(1 << 20).initial_connection_window_size(4 << 20);
    loop {
        let socket = socket::Socket::new(listener.accept().await?.0);
        tokio::spawn(builder.serve_connection(TokioIo::new(socket), service.clone()));
    }
}
