//! The `Streams` service.

use annals_store::Append;
use futures_util::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::batch::Batches;
use crate::proto::streams::{
    AppendReply, AppendRequest, BatchRequest, DeleteReply, DeleteRequest, ReadReply, ReadRequest,
    streams_server,
};
use crate::wire::session;
use crate::{append, read};

pub struct Streams;

#[tonic::async_trait]
impl streams_server::Streams for Streams {
    type ReadStream = BoxStream<'static, Result<ReadReply, Status>>;
    type BatchAppendStream = Batches;

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Self::ReadStream>, Status> {
        let (session, request) = session(request);
        // A failure goes in the trailers of an ordinary response, where every client looks for it.
        let replies = read::start(&session, request);
        Ok(Response::new(
            replies.unwrap_or_else(|status| Box::pin(futures_util::stream::iter([Err(status)]))),
        ))
    }

    async fn append(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> Result<Response<AppendReply>, Status> {
        let (session, request) = session(request);
        append::append(&session, request).await.map(Response::new)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        let (session, request) = session(request);
        append::delete(&session, request, Append::delete).await.map(Response::new)
    }

    async fn tombstone(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        let (session, request) = session(request);
        append::delete(&session, request, Append::tombstone).await.map(Response::new)
    }

    async fn batch_append(
        &self,
        request: Request<Streaming<BatchRequest>>,
    ) -> Result<Response<Batches>, Status> {
        let (session, request) = session(request);
        Ok(Response::new(Batches::new(session, request)))
    }
}
