//! `annals serve`: gRPC and HTTP on one port, until a signal says stop.

mod front_ends;
mod guard;
mod socket;
mod workers;

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use annals_http::Http;
use annals_kurrent::Grpc;
use annals_node::{Node, Settings};
use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use front_ends::FrontEnds;
use socket::Socket;
use workers::Workers;

/// How long requests get to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The data folder [default: ./annals-data]
    #[arg(long, env = "ANNALS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The loopback address for gRPC and HTTP; port 0 picks a free one [default: 127.0.0.1:2113]
    #[arg(long, env = "ANNALS_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// A file with any of these settings [default: ./annals.toml, if it exists]
    #[arg(long, env = "ANNALS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep events in memory only, and lose them on exit
    #[arg(long, env = "ANNALS_MEMORY", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    memory: Option<bool>,
    /// Memory for the index's caches, in MiB [default: 160]
    #[arg(long, env = "ANNALS_CACHE", value_name = "MIB")]
    cache: Option<u32>,
}

pub fn run(Args { data, listen, config, memory, cache }: Args) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::INFO)
        .init();
    let settings = Settings { data, listen, memory, cache }.or_file(config.as_deref())?;
    let address = loopback_address(settings.address())?;
    // The usual soft limit of 1,024 files is too few for one connection per subscriber.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let workers = Workers::start()?;
    let node = Node::start(&settings)?;
    let place = settings.folder().map_or("memory".into(), |folder| folder.display().to_string());
    let served = runtime.block_on(serve(node.clone(), &workers, address, place));
    drop(workers);
    node.close().context("the server did not stop cleanly; it will recover when next started")?;
    served
}

fn loopback_address(text: &str) -> Result<SocketAddr> {
    let port_only = text.trim_start_matches(':').parse::<u16>().map(|port| format!("127.0.0.1:{port}"));
    let addresses = port_only.as_deref().unwrap_or(text).to_socket_addrs();
    let addresses =
        addresses.with_context(|| format!("cannot listen on {text:?}; give one like 127.0.0.1:2113"))?;
    match addresses.min_by_key(SocketAddr::is_ipv6) {
        Some(address) if address.ip().is_loopback() => Ok(address),
        _ => bail!(
            "{text} is not a loopback address, and Annals has no logins to keep others out; use 127.0.0.1"
        ),
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn serve(node: Node, workers: &Workers, address: SocketAddr, place: String) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener =
        bind(address).with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    let address = listener.local_addr()?;
    let front_ends = FrontEnds { grpc: Grpc::new(node.clone(), address), http: Http::new(node.clone()) };

    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(4 << 20)
        .max_concurrent_streams(10_000);

    // Nobody may be reading this, and that is no reason to stop.
    writeln!(
        io::stdout(),
        "Annals is ready at http://{address} and kurrentdb://{address}?tls=false, with its events in {place}"
    )
    .ok();
    let connections = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted.and_then(|(stream, _)| stream.into_std()),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        match accepted {
            Ok(stream) => {
                let (builder, front_ends, watcher) =
                    (builder.clone(), Arc::new(front_ends.clone()), connections.watcher());
                let service = service_fn(move |request| front_ends.clone().answer(request));
                workers.spawn(async move {
                    // A connection that fails has only its own client to tell.
                    if let Ok(stream) = TcpStream::from_std(stream) {
                        let connection = builder.serve_connection(TokioIo::new(Socket::new(stream)), service);
                        watcher.watch(connection).await.ok();
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    tracing::info!("stopping");
    drop(listener);
    node.begin_stopping();
    tokio::time::timeout(GRACE, connections.shutdown()).await.ok();
    Ok(())
}
