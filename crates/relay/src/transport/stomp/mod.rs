//! JMS brokers over STOMP: persistent messages with receipts. Headers become message properties.

mod frame;
mod session;

use annals_connections::Broker;
use annals_store::Timestamp;
use async_trait::async_trait;
use bytes::Bytes;
use frame::Head;
use session::{Messages, Session, failed};

use super::{Arrivals, BATCH, Inbox, Outgoing, QUIET, Transport, Unconfirmed, destination};
use crate::cloudevent::{Binding, Wire, is_text_type};

const SUBSCRIPTION: &str = "messages";

pub(super) struct Sender {
    session: Session,
    destination: String,
}

pub(super) struct Receiver {
    session: Session,
    messages: Messages,
    destination: String,
    unconfirmed: Vec<String>,
    looks: u64,
}

/// A bare name is a queue's.
fn address(name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { format!("/queue/{name}") }
}

/// JMS writes a destination as `queue://NAME`. Any other URL is not one of the broker's.
fn reply_address(given: &str) -> Option<String> {
    match given.split_once("://") {
        Some((kind @ ("queue" | "topic"), name)) => Some(format!("/{kind}/{name}")),
        Some(_) => None,
        None => Some(address(given)),
    }
}

impl Sender {
    pub async fn connect(broker: &Broker) -> Result<Self, String> {
        Ok(Self { session: Session::open(broker, None).await?.0, destination: address(&destination(broker)) })
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, Outgoing { message, mode, .. }: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let (body, content_type) = (mode.body(message), mode.content_type(message));
        // A frame with no length becomes a TextMessage, and one with a length a BytesMessage.
        let is_text = content_type.is_some_and(is_text_type)
            && str::from_utf8(&body).is_ok()
            && memchr::memchr(0, &body).is_none();
        let (length, reply_to) =
            ((!is_text).then(|| body.len().to_string()), message.text("replyto").and_then(reply_address));
        let own = [
            ("destination", Some(&*self.destination)),
            ("persistent", Some("true")),
            ("content-type", content_type),
            ("content-length", length.as_deref()),
            ("type", message.text("type")),
            ("correlation-id", message.text("correlationid")),
            ("reply-to", reply_to.as_deref()),
        ];
        let head = own
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .fold(Head::new("SEND"), |head, (name, value)| head.with(name, value));
        let head =
            Binding::Jms.headers(message, mode).fold(head, |head, (name, value)| head.with(&name, &value));
        self.session.ask(head, body).await
    }
}

impl Receiver {
    pub async fn connect(broker: &Broker, name: &str) -> Result<Self, String> {
        let destination = address(&destination(broker));
        // The broker refuses this name until it has put back what an earlier connection held, so later messages cannot overtake that.
        let (session, messages) = Session::open(broker, Some(name)).await?;
        let receiver = Self { session, messages, destination, unconfirmed: Vec::new(), looks: 0 };
        let mut head = receiver.subscribe(SUBSCRIPTION).with("activemq.prefetchSize", &BATCH.to_string());
        // A topic keeps messages only for a durable subscription.
        if receiver.destination.starts_with("/topic/") {
            head = head.with("activemq.subscriptionName", name).with("durable-subscription-name", name);
        }
        receiver.ask(head).await.map(|()| receiver)
    }

    fn subscribe(&self, id: &str) -> Head {
        Head::new("SUBSCRIBE")
            .with("id", id)
            .with("destination", &self.destination)
            .with("ack", "client-individual")
    }

    async fn ask(&self, head: Head) -> Result<(), String> {
        self.session.ask(head, Bytes::new()).await.map_err(
            |(Unconfirmed::Broken(cause) | Unconfirmed::Lasting(cause) | Unconfirmed::Passing(cause, _))| {
                cause
            },
        )
    }

    async fn receive(&mut self) -> Result<Wire, String> {
        self.messages.recv().await.unwrap_or_else(|| Err(failed("the connection has closed")))
    }

    fn keep(&mut self, message: Wire, messages: &mut Vec<Wire>) {
        if message.header("subscription") == Some(SUBSCRIPTION) {
            self.unconfirmed.extend(message.header("ack").map(str::to_owned));
            messages.push(message);
        }
    }

    /// Whether the broker has nothing for it. STOMP has no such question, but ActiveMQ lets a queue be browsed. Elsewhere, an
    /// answer with no message before it has to do.
    async fn is_empty(&mut self, messages: &mut Vec<Wire>) -> Result<bool, String> {
        self.looks += 1;
        let id = format!("look-{}", self.looks);
        if !self.session.server.starts_with("ActiveMQ/") || !self.destination.starts_with("/queue/") {
            self.session.tell(Head::new("BEGIN").with("transaction", &id));
            return self
                .ask(Head::new("ABORT").with("transaction", &id))
                .await
                .map(|()| self.messages.is_empty());
        }
        self.session.tell(self.subscribe(&id).with("browser", "true").with("activemq.prefetchSize", "1"));
        loop {
            let message = self.receive().await?;
            if message.header("subscription") == Some(&id) {
                self.session.tell(Head::new("UNSUBSCRIBE").with("id", &id));
                return Ok(message.header("browser") == Some("end"));
            }
            self.keep(message, messages);
        }
    }
}

#[async_trait]
impl Inbox for Receiver {
    async fn next(&mut self) -> Result<Arrivals, String> {
        let (mut messages, asked) = (Vec::new(), Timestamp::now());
        let is_empty = self.messages.is_empty() && self.is_empty(&mut messages).await?;
        let mut next =
            if messages.is_empty() { tokio::time::timeout(QUIET, self.receive()).await.ok() } else { None };
        while let Some(message) = next.take().or_else(|| self.messages.try_recv().ok()) {
            self.keep(message?, &mut messages);
        }
        Ok(Arrivals { messages, complete_as_of: is_empty.then_some(asked) })
    }

    async fn confirm(&mut self) -> Result<(), String> {
        let mut acks: Vec<_> =
            self.unconfirmed.drain(..).map(|id| Head::new("ACK").with("id", &id)).collect();
        let Some(last) = acks.pop() else { return Ok(()) };
        acks.into_iter().for_each(|ack| self.session.tell(ack));
        self.ask(last).await
    }
}
