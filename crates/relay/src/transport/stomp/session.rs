//! One STOMP connection, on which many frames can wait for their receipts.

use std::collections::HashMap;

use annals_connections::Broker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsConnector;

use super::frame::{self, Head};
use crate::cloudevent::Wire;
use crate::transport::Unconfirmed;

type Receipt = oneshot::Sender<Result<(), Unconfirmed>>;
type Request = (Head, bytes::Bytes, Option<Receipt>);

/// The connection closes when this is dropped.
pub(super) struct Session {
    requests: mpsc::UnboundedSender<Request>,
    /// What the broker calls itself.
    pub server: String,
}

/// The messages that come, and last, why no more will.
pub(super) type Messages = mpsc::UnboundedReceiver<Result<Wire, String>>;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) fn failed(error: impl std::fmt::Display) -> String {
    format!("STOMP: {error}")
}

/// ActiveMQ's body is a Java stack trace, and its first line says it all.
fn refusal(error: &Wire) -> String {
    let body = String::from_utf8_lossy(&error.body);
    failed(error.header("message").or(body.lines().next()).unwrap_or("the broker sent an error"))
}

impl Session {
    pub async fn open(broker: &Broker, client_id: Option<&str>) -> Result<(Self, Messages), String> {
        let socket = TcpStream::connect(format!("{}:{}", broker.host(), broker.url.port().unwrap_or(61613)))
            .await
            .map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let socket: Box<dyn Socket> = if broker.has_tls {
            let name = broker.host().trim_matches(['[', ']']).to_owned().try_into().map_err(failed)?;
            Box::new(
                TlsConnector::from(std::sync::Arc::new(broker.tls()?))
                    .connect(name, socket)
                    .await
                    .map_err(failed)?,
            )
        } else {
            Box::new(socket)
        };
        let host = Some(broker.url.path().trim_start_matches('/'))
            .filter(|path| !path.is_empty())
            .unwrap_or(broker.host());
        // One with an id receives, and so asks something several times a second. If its machine dies, the broker must free that id.
        let beats = if client_id.is_some() { "60000,0" } else { "0,0" };
        let mut connect =
            Head::new("CONNECT").with("accept-version", "1.2").with("host", host).with("heart-beat", beats);
        if let Some((user, password)) = broker.login() {
            connect = connect.with("login", &user).with("passcode", &password.unwrap_or_default());
        }
        let mut socket = BufReader::new(socket);
        let connect = client_id.into_iter().fold(connect, |head, id| head.with("client-id", id)).end(b"");
        async { socket.write_all(&connect).await.and(socket.flush().await) }.await.map_err(failed)?;
        let answer = frame::read(&mut socket).await.map_err(failed)?;
        if answer.command != "CONNECTED" {
            return Err(refusal(&answer.wire));
        }
        let ((requests, queue), (arrivals, messages)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(run(socket, queue, arrivals));
        Ok((Self { requests, server: answer.wire.header("server").unwrap_or_default().to_owned() }, messages))
    }

    /// Sends a frame, and does not wait.
    pub fn tell(&self, head: Head) {
        self.requests.send((head, Default::default(), None)).ok();
    }

    /// Sends a frame, and waits for its receipt.
    pub async fn ask(&self, head: Head, body: bytes::Bytes) -> Result<(), Unconfirmed> {
        let (reply, receipt) = oneshot::channel();
        self.requests.send((head, body, Some(reply))).ok();
        receipt.await.unwrap_or_else(|_| Err(Unconfirmed::Broken(failed("the connection has closed"))))
    }
}

async fn run(
    socket: impl Socket,
    mut queue: mpsc::UnboundedReceiver<Request>,
    arrivals: mpsc::UnboundedSender<Result<Wire, String>>,
) {
    let (input, output) = tokio::io::split(socket);
    let (mut input, mut output) =
        (BufReader::with_capacity(64 << 10, input), BufWriter::with_capacity(64 << 10, output));
    let waiting = Mutex::new(HashMap::<String, (usize, Receipt)>::new());
    let writing = async {
        let (mut count, mut is_sound) = (0_u64, true);
        while let Some((mut head, body, reply)) = queue.recv().await {
            count += 1;
            if reply.is_some() {
                head = head.with("receipt", &count.to_string());
            }
            waiting.lock().extend(reply.map(|reply| (count.to_string(), (body.len(), reply))));
            // After a failure the reader has the last word, since the broker may have said why.
            is_sound = is_sound
                && output.write_all(&head.end(&body)).await.is_ok()
                && (!queue.is_empty() || output.flush().await.is_ok());
        }
    };
    let reading = async {
        loop {
            match frame::read(&mut input).await {
                Ok(frame) if frame.command == "MESSAGE" => drop(arrivals.send(Ok(frame.wire))),
                Ok(frame) if frame.command == "RECEIPT" => {
                    let settled = waiting.lock().remove(frame.wire.header("receipt-id").unwrap_or_default());
                    settled.into_iter().for_each(|(_, reply)| drop(reply.send(Ok(()))));
                }
                Ok(frame) => break refusal(&frame.wire),
                Err(error) => break failed(error),
            }
        }
    };
    let error = tokio::select! {
        () = writing => return,
        error = reading => error,
    };
    // A frame that is too large ends the connection. Whichever it was, the largest is too.
    let (waiting, words) = (waiting.into_inner(), error.to_lowercase());
    let largest = waiting
        .values()
        .map(|(size, _)| *size)
        .max()
        .filter(|_| words.contains("max") && words.contains("exceeded"));
    for (size, reply) in waiting.into_values() {
        reply
            .send(Err(if Some(size) == largest { Unconfirmed::Lasting } else { Unconfirmed::Broken }(
                error.clone(),
            )))
            .ok();
    }
    arrivals.send(Err(error)).ok();
}
