//! The seam between the relay and other systems. `tests/python/test_transports.py` holds each implementation to it.

mod amqp;
#[cfg(feature = "kafka")]
mod kafka;
mod nats;
mod stomp;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use annals_connections::{Broker, Connection, Protocol};
use annals_store::{Timestamp, Uuid};
use async_trait::async_trait;
use bytes::Bytes;

use crate::cloudevent::{Binding, CloudEvent, Mode, Wire};

/// How many messages an inbox takes before it confirms them.
pub(crate) const BATCH: usize = 500;
/// How often a quiet inbox looks again, and so how far its `complete_as_of` trails the clock.
pub(crate) const QUIET: Duration = Duration::from_millis(100);

/// One message on its way out.
pub(crate) struct Outgoing<'a> {
    pub message: &'a CloudEvent,
    pub mode: Mode,
    /// Its event's.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub stream: &'a str,
    /// The same on every try, and that of no other message, even where writers reuse their events' ids.
    pub key: Uuid,
    /// Its sink's, which a reset changes.
    pub run: u64,
}

/// Why a message was not confirmed.
#[derive(Clone, Debug)]
pub enum Unconfirmed {
    /// The connection is of no more use. The message may have arrived.
    Broken(String),
    /// It may be taken later. With a time, nothing is to be sent for that long.
    Passing(String, Option<Duration>),
    /// The receiver will not take this message.
    Lasting(String),
}

/// What the receiver of a command has said.
pub enum Answer {
    /// It has the command, and will tell the outcome as an event.
    Later,
    /// It has carried it out, and answers with this.
    Done(Bytes),
    /// It refuses it for a reason of its business, and answers with this.
    Rejected(Bytes),
}

/// One connection that sends. The caller bounds each wait, and has one message of a stream under way at a time.
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    /// Returns once the receiver has taken charge of the message.
    async fn send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed>;

    /// The same for a command.
    async fn ask(&self, outgoing: Outgoing<'_>) -> Result<Answer, Unconfirmed> {
        self.send(outgoing).await.map(|()| Answer::Later)
    }
}

/// One connection that receives. After an error it is dropped, and what it has not confirmed comes again, in order.
#[async_trait]
pub(crate) trait Inbox: Send {
    /// What is there, or after about [`QUIET`], nothing.
    async fn next(&mut self) -> Result<Arrivals, String>;

    /// Lets the other system forget the last arrivals.
    async fn confirm(&mut self) -> Result<(), String>;
}

#[derive(Default)]
pub(crate) struct Arrivals {
    pub messages: Vec<Wire>,
    /// With these, the inbox has had all that the other system had then.
    pub complete_as_of: Option<Timestamp>,
}

/// The error says why no message can go over it.
pub(crate) fn binding(connection: &Connection) -> Result<Binding, &'static str> {
    match connection {
        Connection::Webhook(_) => Ok(Binding::Http),
        Connection::Broker(broker) => match broker.protocol {
            Protocol::Amqp => Ok(Binding::Amqp),
            Protocol::Nats => Ok(Binding::Nats),
            Protocol::Stomp => Ok(Binding::Jms),
            Protocol::Kafka if cfg!(feature = "kafka") => Ok(Binding::Kafka),
            Protocol::Kafka => Err("needs a build of Annals with `--features kafka`"),
        },
        _ => Err("is no broker or webhook"),
    }
}

/// `connection` must have a [`binding`].
pub(crate) async fn connect(connection: &Connection) -> Result<Arc<dyn Transport>, String> {
    Ok(match connection {
        Connection::Webhook(webhook) => Arc::new(webhook::Sender::new(webhook.clone())),
        Connection::Broker(broker) => match broker.protocol {
            Protocol::Amqp => Arc::new(amqp::Sender::connect(broker.clone()).await?),
            Protocol::Nats => Arc::new(nats::Sender::connect(broker).await?),
            Protocol::Stomp => Arc::new(stomp::Sender::connect(broker).await?),
            #[cfg(feature = "kafka")]
            Protocol::Kafka => Arc::new(kafka::Sender::connect(broker)?),
            #[cfg(not(feature = "kafka"))]
            Protocol::Kafka => unreachable!("it has no binding"),
        },
        _ => unreachable!("it has no binding"),
    })
}

/// `name` is what the broker remembers its progress by. The broker must have a [`binding`].
pub(crate) async fn open_inbox(broker: &Broker, name: &str) -> Result<Box<dyn Inbox>, String> {
    Ok(match broker.protocol {
        Protocol::Amqp => Box::new(amqp::Receiver::connect(broker).await?),
        Protocol::Nats => Box::new(nats::Receiver::connect(broker, name).await?),
        Protocol::Stomp => Box::new(stomp::Receiver::connect(broker, name).await?),
        #[cfg(feature = "kafka")]
        Protocol::Kafka => Box::new(kafka::Receiver::connect(broker, name).await?),
        #[cfg(not(feature = "kafka"))]
        Protocol::Kafka => unreachable!("it has no binding"),
    })
}

fn destination(broker: &Broker) -> String {
    broker.destination.clone().unwrap_or_default()
}
