//! Hands each request to the front end that speaks its protocol.

use std::convert::Infallible;
use std::future::{Ready, ready};

use annals_kurrent::Grpc;
use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::future::RouteFuture;
use futures_util::future::{BoxFuture, Either, FutureExt, TryFutureExt};
use hyper::body::Incoming;
use tower_service::Service;

use super::guard;

type Answer = Result<Response, Infallible>;

#[derive(Clone)]
pub struct FrontEnds {
    pub grpc: Grpc,
    pub http: Router,
}

impl hyper::service::Service<http::Request<Incoming>> for FrontEnds {
    type Response = Response;
    type Error = Infallible;
    type Future = Either<RouteFuture<Infallible>, Either<BoxFuture<'static, Answer>, Ready<Answer>>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        match guard::check(&request) {
            Err(problem) => ready(Ok(problem.into_response())).right_future().right_future(),
            Ok(()) if Grpc::accepts(&request) => self
                .grpc
                .call(request)
                .map_ok(IntoResponse::into_response)
                .boxed()
                .left_future()
                .right_future(),
            Ok(()) => self.http.clone().call(request).left_future(),
        }
    }
}
