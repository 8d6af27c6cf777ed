//! `annals serve`: gRPC and HTTP on one port, and perhaps SQL on another, until a signal or an operator says stop.

mod address;
mod args;
mod connection;
mod guard;
mod logging;
mod socket;
pub mod tls;
mod workers;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use annals_node::{LogLevel, Node, Settings};
use anyhow::{Context, Result, ensure};
use hyper_util::server::graceful::GracefulShutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use args::Args;
use connection::Server;
use tls::Tls;
use workers::Workers;

/// How long requests get to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(3);

pub fn run(args: Args) -> Result<()> {
    let settings = args.settings()?;
    let set_log_level = logging::start(&settings);
    let address = address::resolve(settings.address(), &settings)?;
    let for_sql = settings.sql_listen.as_deref().map(|text| address::resolve(text, &settings)).transpose()?;
    ensure!(for_sql.is_none() || cfg!(feature = "sql"), "this build has no SQL; leave out --sql-listen");
    // The usual soft limit of 1,024 files is too few for one connection per subscriber.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();

    // Its tasks mostly hand work to other threads, and each wake-up also wakes a spare worker, which takes a core from those.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("annals-consume")
        .enable_all()
        .build()?;
    let workers = Workers::start()?;
    let node = Node::start(&settings, runtime.handle().clone())?;
    let served = runtime.block_on(serve(&node, &settings, &workers, (address, for_sql), set_log_level));
    runtime.block_on(node.stop_consumers());
    drop(workers);
    node.close().context("the server did not stop cleanly; it will recover when next started")?;
    served
}

async fn serve(
    node: &Node,
    settings: &Settings,
    workers: &Workers,
    (address, for_sql): (SocketAddr, Option<SocketAddr>),
    set_log_level: impl Fn(LogLevel),
) -> Result<()> {
    let [terminate, interrupt, hang_up] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let (mut terminate, mut interrupt) = (signal(terminate)?, signal(interrupt)?);
    let listener = address::bind(address, "--listen")?;
    let sql_listener = for_sql.map(|address| address::bind(address, "--sql-listen")).transpose()?;
    let (address, for_sql) =
        (listener.local_addr()?, sql_listener.as_ref().map(TcpListener::local_addr).transpose()?);
    let tls = settings.has_tls().then(|| Tls::new(settings, address.ip())).transpose()?;
    let mut server = Server::new(node, settings, address);
    if let Some(tls) = &tls {
        server.use_tls(&tls.config()?);
    }
    let mut reload = tls.as_ref().map(|_| signal(hang_up)).transpose()?;
    announce(node, settings, (address, for_sql), tls.as_ref()).await?;

    let (connections, mut log_level, mut stopping) =
        (GracefulShutdown::new(), node.log_level(), pin!(node.stopping()));
    loop {
        tokio::select! {
            (stream, from) = accept(&listener) => workers.spawn(server.clone().serve(stream, from, connections.watcher())),
            Some((stream, from)) = async { Some(accept(sql_listener.as_ref()?).await) } => {
                workers.spawn(server.clone().serve_sql(stream, from));
            }
            Ok(()) = log_level.changed() => set_log_level(*log_level.borrow_and_update()),
            Some(tls) = async { reload.as_mut()?.recv().await.and(tls.as_ref()) } => match tls.config() {
                Ok(config) => {
                    server.use_tls(&config);
                    tracing::info!("the certificate was read again");
                }
                Err(error) => tracing::error!(error = format!("{error:#}"), "the old certificate stays"),
            },
            () = &mut stopping => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }

    tracing::info!("stopping");
    drop((listener, sql_listener));
    node.begin_stopping();
    tokio::time::timeout(GRACE, connections.shutdown()).await.ok();
    Ok(())
}

async fn accept(listener: &TcpListener) -> (std::net::TcpStream, SocketAddr) {
    loop {
        match listener.accept().await.and_then(|(stream, from)| Ok((stream.into_std()?, from))) {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Says that the server is ready, and makes its first admin. That comes last, so that no failure to start can
/// swallow a generated password.
async fn announce(
    node: &Node,
    settings: &Settings,
    (address, for_sql): (SocketAddr, Option<SocketAddr>),
    tls: Option<&Tls>,
) -> Result<()> {
    let place = settings.folder().map_or("memory".into(), |folder| folder.display().to_string());
    let (scheme, option) = if tls.is_some() { ("https", "") } else { ("http", "?tls=false") };
    let mut lines = format!(
        "Annals is ready at {scheme}://{address} and kurrentdb://{address}{option}, with its events in {place}\n"
    );
    lines.extend(for_sql.map(|address| format!("SQL is at postgresql://{address}/annals\n")));
    if let Some(tls) = tls.filter(|tls| tls.is_self_signed) {
        lines += &format!("Its certificate is self-signed, so give clients {}\n", tls.certificate.display());
    }
    if node.needs_admin() {
        let password = settings.admin_password.clone().unwrap_or_else(annals_access::random_password);
        node.create_admin(password.clone())
            .await
            .context("cannot make the user admin from ANNALS_ADMIN_PASSWORD")?;
        if settings.admin_password.is_none() {
            lines += &format!("The password of the user admin, shown only this once, is {password}\n");
        }
    }
    for address in [address].into_iter().chain(for_sql).filter(|it| tls.is_none() && !it.ip().is_loopback()) {
        tracing::warn!("there is no TLS and no login, so whoever can reach {address} can do everything");
    }
    // Nobody may be reading this, and that is no reason to stop.
    io::stdout().write_all(lines.as_bytes()).ok();
    Ok(())
}
