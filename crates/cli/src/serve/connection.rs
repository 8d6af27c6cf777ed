//! Serves one connection: its handshake, and each of its requests through the front end that speaks its protocol.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use annals_http::Http;
use annals_kurrent::Grpc;
use annals_node::{Door, Node, Settings};
use anyhow::{Result, anyhow};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::Watcher;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::guard::Guard;
use super::socket::Socket;
use super::tls;

const USUAL_KEEP_ALIVE_SECONDS: u16 = 10;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// For the head of an HTTP/1 request, counted from the end of the one before.
const IDLE: Duration = Duration::from_secs(120);

/// All that a connection needs.
#[derive(Clone)]
pub struct Server {
    tls: Option<TlsAcceptor>,
    #[cfg(feature = "sql")]
    postgres: annals_postgres::Postgres,
    node: Node,
    grpc: Grpc,
    http: Http,
    guard: Guard,
    keep_alive: Duration,
}

/// Each connection has a copy of its own, so that cores do not contend for one reference count.
struct Connection {
    server: Server,
    door: Door,
    from: SocketAddr,
}

impl Server {
    pub fn new(node: &Node, settings: &Settings, address: SocketAddr) -> Self {
        let has_tls = settings.has_tls();
        Self {
            guard: Guard { has_tls, only_loopback: !has_tls && settings.insecure != Some(true) },
            tls: None,
            #[cfg(feature = "sql")]
            postgres: annals_postgres::Postgres::new(node.clone()),
            node: node.clone(),
            grpc: Grpc::new(node, address),
            http: Http::new(node.clone()),
            keep_alive: Duration::from_secs(
                settings.keep_alive.map_or(USUAL_KEEP_ALIVE_SECONDS, u16::from).into(),
            ),
        }
    }

    /// For the connections that come from now on.
    pub fn use_tls(&mut self, config: &ServerConfig) {
        self.tls = Some(tls::acceptor(config, &["h2", "http/1.1"]));
        #[cfg(feature = "sql")]
        self.postgres.use_tls(tls::acceptor(config, &["postgresql"]));
    }

    pub async fn serve_sql(self, stream: std::net::TcpStream, from: SocketAddr) {
        #[cfg(feature = "sql")]
        if let Err(error) = async { self.postgres.serve(TcpStream::from_std(stream)?).await }.await {
            tracing::debug!(%from, %error, "a connection for SQL failed");
        }
        #[cfg(not(feature = "sql"))]
        drop((stream, from));
    }

    pub async fn serve(self, stream: std::net::TcpStream, from: SocketAddr, watcher: Watcher) {
        if let Err(error) = self.open(stream, from, watcher).await {
            tracing::debug!(%from, %error, "a connection failed");
        }
    }

    async fn open(self, stream: std::net::TcpStream, from: SocketAddr, watcher: Watcher) -> Result<()> {
        let (stream, builder) = (TcpStream::from_std(stream)?, self.builder());
        let Some(tls) = self.tls.clone() else {
            timeout(IDLE, stream.readable()).await??;
            return self.speak(builder, Socket::new(stream), from, watcher).await;
        };
        let mut stream = timeout(HANDSHAKE, tls.accept(Socket::new(stream))).await??;
        let (socket, session) = stream.get_mut();
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        socket.is_http2 = Some(is_http2);
        self.speak(if is_http2 { builder.http2_only() } else { builder.http1_only() }, stream, from, watcher)
            .await
    }

    fn builder(&self) -> auto::Builder<TokioExecutor> {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(self.keep_alive)
            .keep_alive_timeout(self.keep_alive)
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(4 << 20)
            .max_concurrent_streams(10_000);
        builder
    }

    async fn speak(
        self,
        builder: auto::Builder<TokioExecutor>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        from: SocketAddr,
        watcher: Watcher,
    ) -> Result<()> {
        let connection =
            Arc::new(Connection { door: Door::new(self.node.clone(), from), server: self, from });
        let service = service_fn(move |request| connection.clone().answer(request));
        watcher
            .watch(builder.serve_connection(TokioIo::new(stream), service))
            .await
            .map_err(|error| anyhow!(error))
    }
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let Self { server, door, from } = &*self;
        let logged = tracing::enabled!(tracing::Level::DEBUG)
            .then(|| format!("{} {}", request.method(), request.uri().path()));
        let response = match server.guard.check(&request) {
            Err(problem) => problem.into_response(),
            Ok(()) if Grpc::accepts(&request) => server.grpc.call(door, request).await?.into_response(),
            Ok(()) => server.http.call(door, request.map(Body::new)).await,
        };
        if let Some(request) = logged {
            tracing::debug!(%from, request, status = response.status().as_u16(), "a request was answered");
        }
        Ok(response)
    }
}
