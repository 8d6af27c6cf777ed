//! SQL over PostgreSQL's wire protocol, for psql, Grafana, pandas and the drivers under them. Translation only.
//!
//! pgwire frames the messages. The conversation is ours, because pgwire's own holds a prepared statement's whole result
//! in memory, and cannot cancel a query once its rows have begun.

mod cancel;
mod connection;
mod control;
mod extended;
mod failure;
mod login;
mod parameters;
mod rows;
mod wire;

use std::io;
use std::time::Duration;

use annals_node::Node;
use pgwire::tokio::TlsAcceptor;
use tokio::net::TcpStream;

use self::cancel::Cancels;
use self::wire::Wire;

/// For the handshake and the login together.
const LOGIN_TIME: Duration = Duration::from_secs(30);

/// The front end. Clones share what lets one connection cancel another's query.
#[derive(Clone)]
pub struct Postgres {
    node: Node,
    tls: Option<TlsAcceptor>,
    cancels: Cancels,
}

impl Postgres {
    /// A server that has logins lets nobody in until it has been given [TLS](Self::use_tls).
    pub fn new(node: Node) -> Self {
        Self { node, tls: None, cancels: Cancels::default() }
    }

    /// For the connections that come from now on.
    pub fn use_tls(&mut self, tls: TlsAcceptor) {
        self.tls = Some(tls);
    }

    /// Serves one connection until it ends.
    pub async fn serve(self, stream: TcpStream) -> io::Result<()> {
        let opening = async {
            let Some(wire) = Wire::open(stream, self.tls.clone()).await? else { return Ok(None) };
            login::admit(wire, &self).await
        };
        match tokio::time::timeout(LOGIN_TIME, opening).await?? {
            Some(connection) => connection.serve(self.node.stopping()).await,
            None => Ok(()),
        }
    }
}
