//! Bare gRPC calls, for what no official client will send.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, StreamExt};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::server::Server;

pub fn framed(messages: &[&dyn Fn() -> Vec<u8>]) -> Vec<u8> {
    let mut body = Vec::new();
    for message in messages.iter().map(|encode| encode()) {
        body.put_u8(0);
        body.put_u32(message.len() as u32);
        body.extend(message);
    }
    body
}

/// Returns the call's status and its first replies. A call that goes on after those counts as OK.
pub async fn call(
    server: &Server,
    method: &str,
    authorization: Option<&str>,
    body: &[u8],
    goes_on: bool,
) -> (u8, Vec<u8>) {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.certificate()).unwrap()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let socket = TcpStream::connect(&server.address).await.unwrap();
    let socket =
        TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket).await.unwrap();
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);

    let request = Request::post(format!("https://{}/{method}", server.address))
        .header("content-type", "application/grpc");
    let request =
        authorization.iter().fold(request, |request, value| request.header("authorization", *value));
    let frames = stream::iter([Ok::<_, std::io::Error>(Frame::data(Bytes::copy_from_slice(body)))]);
    let frames = frames.chain(stream::pending().take(method.ends_with("Subscriptions/Read").into()));
    let (head, mut body) =
        sender.send_request(request.body(StreamBody::new(frames)).unwrap()).await.unwrap().into_parts();

    let (mut trailers, mut replies) = (head.headers, Vec::new());
    while !trailers.contains_key("grpc-status") {
        match body.frame().await.unwrap().unwrap().into_data() {
            Ok(data) if goes_on => return (0, data.to_vec()),
            Ok(data) => replies.extend(data),
            Err(frame) => trailers = frame.into_trailers().unwrap(),
        }
    }
    (trailers["grpc-status"].to_str().unwrap().parse().unwrap(), replies)
}
