//! Hands each request to the front end that speaks its protocol.

use std::convert::Infallible;
use std::sync::Arc;

use annals_http::Http;
use annals_kurrent::Grpc;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;

use super::guard;

#[derive(Clone)]
pub struct FrontEnds {
    pub grpc: Grpc,
    pub http: Http,
}

impl FrontEnds {
    /// Each connection has a copy of its own, so that cores do not contend for one reference count.
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        Ok(match guard::check(&request) {
            Err(problem) => problem.into_response(),
            Ok(()) if Grpc::accepts(&request) => self.grpc.call(request).await?.into_response(),
            Ok(()) => self.http.call(request.map(Body::new)).await,
        })
    }
}
