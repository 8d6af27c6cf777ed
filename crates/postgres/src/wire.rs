//! A connection as messages, each within a limit.

use std::io;
use std::net::SocketAddr;

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use pgwire::api::{DefaultClient, PgWireConnectionState};
use pgwire::error::PgWireError;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tokio::net::TcpStream;
use tokio_util::codec::{Decoder, Encoder, Framed};

use crate::failure::Failure;

const MESSAGE_BYTES: usize = 16 << 20;
/// The same, before the login.
const GREETING_BYTES: usize = 16 << 10;
/// While a query runs, this many further messages are read, to find out whether the client has gone.
const MESSAGES_AHEAD: usize = 4;

pub(crate) struct Wire {
    framed: Framed<MaybeTls, Codec>,
    ahead: std::collections::VecDeque<Request>,
}

struct Codec(PgWireMessageServerCodec<()>);

impl Wire {
    /// None if the client speaks only TLS, and the server has none.
    pub async fn open(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Option<Self>> {
        let framed = negotiate_tls(stream, tls).await?;
        Ok(framed.map(|framed| Self { framed: framed.map_codec(Codec), ahead: Default::default() }))
    }

    pub fn client(&mut self) -> &mut DefaultClient<()> {
        &mut self.framed.codec_mut().0.client_info
    }

    pub fn from(&mut self) -> SocketAddr {
        self.client().socket_addr
    }

    /// None once the client has gone.
    pub async fn receive(&mut self) -> Result<Option<Request>, Failure> {
        let request = match self.ahead.pop_front() {
            Some(request) => Some(request),
            None => self.framed.next().await.transpose().map_err(Failure::protocol)?,
        };
        Ok(request.filter(|request| !matches!(request, Request::Terminate(_))))
    }

    /// Completes if the client goes away.
    pub async fn closed(&mut self) {
        while self.ahead.len() < MESSAGES_AHEAD {
            match self.framed.next().await {
                Some(Ok(request)) => self.ahead.push_back(request),
                _ => return,
            }
        }
        std::future::pending().await
    }

    /// It goes out when there is enough, or at the next [`flush`](Self::flush).
    pub async fn send(&mut self, reply: Reply) -> io::Result<()> {
        self.framed.feed(reply).await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.framed.flush().await
    }
}

impl Decoder for Codec {
    type Item = Request;
    type Error = PgWireError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Request>, PgWireError> {
        let is_in = matches!(self.0.client_info.state, PgWireConnectionState::ReadyForQuery);
        let limit = if is_in { MESSAGE_BYTES } else { GREETING_BYTES };
        match self.0.decode(bytes)? {
            None if bytes.len() > limit => {
                Err(io::Error::other(format!("a message has at most {limit} bytes")).into())
            }
            request => Ok(request),
        }
    }
}

impl Encoder<Reply> for Codec {
    type Error = io::Error;

    fn encode(&mut self, reply: Reply, bytes: &mut BytesMut) -> io::Result<()> {
        self.0.encode(reply, bytes)
    }
}
