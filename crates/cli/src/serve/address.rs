//! Where the server listens.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use annals_node::Settings;
use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket};

/// A port alone is on loopback.
pub fn resolve(text: &str, settings: &Settings) -> Result<SocketAddr> {
    let port_only = text.trim_start_matches(':').parse::<u16>().map(|port| format!("127.0.0.1:{port}"));
    let address = port_only.as_deref().unwrap_or(text).to_socket_addrs();
    let address =
        address.and_then(|all| all.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()));
    let address =
        address.with_context(|| format!("cannot listen on {text:?}; give one like 127.0.0.1:2113"))?;
    if !address.ip().is_loopback() && !settings.has_tls() && settings.insecure != Some(true) {
        bail!(
            "{text} is not a loopback address, and without TLS there are no logins to keep others out; \
             add --tls, or --insecure to let in everyone who can reach it"
        );
    }
    Ok(address)
}

/// `flag` is the one that gives this address.
pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}
