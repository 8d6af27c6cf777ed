//! The `Streams` service.

use annals_node::Node;
use annals_store::Append;
use futures_util::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::batch::Batches;
use crate::proto::streams::{
    AppendReply, AppendRequest, BatchRequest, DeleteReply, DeleteRequest, ReadReply, ReadRequest,
    streams_server,
};
use crate::{append, read};

pub struct Streams(pub Node);

#[tonic::async_trait]
impl streams_server::Streams for Streams {
    type ReadStream = BoxStream<'static, Result<ReadReply, Status>>;
    type BatchAppendStream = Batches;

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Self::ReadStream>, Status> {
        // A failure goes in the trailers of an ordinary response, where every client looks for it.
        let replies = read::start(&self.0, request.into_inner());
        Ok(Response::new(
            replies.unwrap_or_else(|status| Box::pin(futures_util::stream::iter([Err(status)]))),
        ))
    }

    async fn append(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> Result<Response<AppendReply>, Status> {
        append::append(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        append::delete(&self.0, request.into_inner(), Append::delete).await.map(Response::new)
    }

    async fn tombstone(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteReply>, Status> {
        append::delete(&self.0, request.into_inner(), Append::tombstone).await.map(Response::new)
    }

    async fn batch_append(
        &self,
        request: Request<Streaming<BatchRequest>>,
    ) -> Result<Response<Batches>, Status> {
        Ok(Response::new(Batches::new(self.0.clone(), request.into_inner())))
    }
}
