//! RabbitMQ: persistent, mandatory messages with publisher confirms. Annals declares no queue or exchange.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_connections::Broker;
use annals_store::Timestamp;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer};
use tokio::sync::{mpsc, oneshot};

use super::{Arrivals, BATCH, Inbox, Outgoing, QUIET, Transport, Unconfirmed, destination};
use crate::cloudevent::{Binding, Wire};

const HANDOVER: Duration = Duration::from_secs(10);
const PERSISTENT: u8 = 2;

pub(super) struct Sender {
    broker: Arc<Broker>,
    publishing: mpsc::UnboundedSender<Publish>,
}

struct Publish {
    key: ShortString,
    body: Bytes,
    properties: BasicProperties,
    reply: oneshot::Sender<Result<(), Unconfirmed>>,
}

pub(super) struct Receiver {
    _connection: Connection,
    channel: Channel,
    consumer: Consumer,
    queue: ShortString,
    last_tag: Option<u64>,
}

async fn open(broker: &Broker) -> Result<(Connection, Channel), String> {
    let cert_chain = broker.ca_file.as_ref().map(std::fs::read_to_string).transpose().map_err(failed)?;
    let (tls, runtime) =
        (OwnedTLSConfig { identity: None, cert_chain }, lapin::runtime::default_runtime().map_err(failed)?);
    let properties = ConnectionProperties::default().with_connection_name("annals".into());
    // The parser's own error quotes the url, with its password.
    let uri = broker.url.as_str().parse().map_err(|_| "its url is not one that AMQP takes")?;
    let connection =
        Connection::connect_uri_with_config(uri, properties, tls, runtime).await.map_err(failed)?;
    let channel = connection.create_channel().await.map_err(failed)?;
    Ok((connection, channel))
}

fn failed(error: impl std::fmt::Display) -> String {
    format!("RabbitMQ: {error}")
}

impl Sender {
    pub async fn connect(broker: Arc<Broker>) -> Result<Self, String> {
        let (connection, channel) = open(&broker).await?;
        channel.confirm_select(Default::default()).await.map_err(failed)?;
        let (publishing, queue) = mpsc::unbounded_channel();
        tokio::spawn(publish(connection, channel, broker.clone(), queue));
        Ok(Self { broker, publishing })
    }
}

/// Settles confirms in the order of publishing. The library hands a returned message to whichever confirm comes next, which
/// may be an earlier message's, so the return is looked for by id.
async fn publish(
    _connection: Connection,
    channel: Channel,
    broker: Arc<Broker>,
    mut queue: mpsc::UnboundedReceiver<Publish>,
) {
    let (exchange, channel) = (ShortString::from(broker.exchange.clone().unwrap_or_default()), &channel);
    let (mut confirms, mut waiting, mut returned) = (FuturesOrdered::new(), VecDeque::new(), HashMap::new());
    let error = loop {
        tokio::select! {
            next = queue.recv() => {
                let Some(Publish { key, body, properties, reply }) = next else { return };
                waiting.push_back((properties.message_id().clone(), body.len(), reply));
                let (exchange, options) = (exchange.clone(), BasicPublishOptions { mandatory: true, immediate: false });
                confirms.push_back(async move { channel.basic_publish(exchange, key, options, &body, properties).await?.await });
            }
            Some(confirm) = confirms.next() => {
                let confirm = match confirm {
                    Ok(confirm) => confirm,
                    Err(error) => break failed(error),
                };
                let ((id, _, reply), is_ack) = (waiting.pop_front().expect("each confirm has its message"), confirm.is_ack());
                returned.extend(confirm.take_message().map(|it| (it.delivery.properties.message_id().clone(), it.delivery.routing_key)));
                let unroutable = |key| failed(format_args!("no queue takes the routing key {key}; declare or bind one"));
                reply.send(match returned.remove(&id) {
                    // With one key for all, it is not this message that is at fault.
                    Some(key) if broker.destination.is_some() => Err(Unconfirmed::Passing(unroutable(key), None)),
                    Some(key) => Err(Unconfirmed::Lasting(unroutable(key))),
                    None if is_ack => Ok(()),
                    None => Err(Unconfirmed::Passing(failed("the message was refused, as it is when a queue is full"), None)),
                }).ok();
            }
        }
    };
    // A message that is too large closes the channel. Whichever it was, the largest is too.
    let largest = waiting.iter().map(|(_, size, _)| *size).max().filter(|_| error.contains("is larger than"));
    for (_, size, reply) in waiting {
        reply
            .send(Err(if Some(size) == largest { Unconfirmed::Lasting } else { Unconfirmed::Broken }(
                error.clone(),
            )))
            .ok();
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let Outgoing { message, mode, key, .. } = outgoing;
        let short = |text: Option<&str>| ShortString::try_new(text?.to_owned()).ok();
        let mut headers = FieldTable::default();
        for (name, value) in Binding::Amqp.headers(message, mode) {
            let name = short(Some(&name))
                .ok_or_else(|| Unconfirmed::Lasting("an attribute's name is too long".to_owned()))?;
            headers.insert(name, AMQPValue::LongString(value.into_owned().into()));
        }
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(key.to_string().into())
            .with_headers(headers);
        type With = fn(BasicProperties, ShortString) -> BasicProperties;
        for (with, value) in [
            (BasicProperties::with_content_type as With, mode.content_type(message)),
            (BasicProperties::with_type, message.text("type")),
            (BasicProperties::with_correlation_id, message.text("correlationid")),
            (BasicProperties::with_reply_to, message.text("replyto")),
        ] {
            properties = short(value).into_iter().fold(properties, with);
        }
        let key = short(self.broker.destination.as_deref().or(message.text("type")));
        let key =
            key.ok_or_else(|| Unconfirmed::Lasting("its type is too long for a routing key".to_owned()))?;
        let (reply, confirmed) = oneshot::channel();
        self.publishing.send(Publish { key, body: mode.body(message), properties, reply }).ok();
        confirmed.await.unwrap_or_else(|_| Err(Unconfirmed::Broken(failed("the channel has closed"))))
    }
}

impl Receiver {
    pub async fn connect(broker: &Broker) -> Result<Self, String> {
        let ((connection, channel), queue) = (open(broker).await?, ShortString::from(destination(broker)));
        // What an earlier connection held is put back only once the broker sees that it has gone. One that stays is another's.
        let (began, passive) = (Instant::now(), QueueDeclareOptions { passive: true, ..Default::default() });
        while began.elapsed() < HANDOVER
            && channel
                .queue_declare(queue.clone(), passive, FieldTable::default())
                .await
                .map_err(failed)?
                .consumer_count()
                > 0
        {
            tokio::time::sleep(QUIET).await;
        }
        channel.basic_qos(BATCH as u16, Default::default()).await.map_err(failed)?;
        let consumer = channel
            .basic_consume(queue.clone(), "".into(), Default::default(), FieldTable::default())
            .await
            .map_err(failed)?;
        Ok(Self { _connection: connection, channel, consumer, queue, last_tag: None })
    }
}

#[async_trait]
impl Inbox for Receiver {
    async fn next(&mut self) -> Result<Arrivals, String> {
        let first = tokio::time::timeout(QUIET, self.consumer.next()).await.ok();
        // The count leaves out what has been dispatched, which arrives before it does.
        let (asked, passive) =
            (Timestamp::now(), QueueDeclareOptions { passive: true, ..Default::default() });
        let left = self
            .channel
            .queue_declare(self.queue.clone(), passive, FieldTable::default())
            .await
            .map_err(failed)?
            .message_count();
        let mut messages = Vec::new();
        for delivery in first.into_iter().chain(std::iter::from_fn(|| self.consumer.next().now_or_never())) {
            let delivery = delivery.ok_or_else(|| failed("the queue has been deleted"))?.map_err(failed)?;
            let table = delivery.properties.headers().iter().flat_map(|table| table.inner());
            let mut headers: Vec<_> =
                table.filter_map(|(name, value)| Some((name.to_string(), text(value)?))).collect();
            let own = &delivery.properties;
            let own = [
                ("content-type", own.content_type()),
                ("correlation-id", own.correlation_id()),
                ("reply-to", own.reply_to()),
            ];
            headers.extend(
                own.into_iter()
                    .filter_map(|(name, value)| Some((name.to_owned(), value.as_ref()?.to_string()))),
            );
            self.last_tag = Some(delivery.delivery_tag);
            messages.push(Wire { headers, body: delivery.data.into() });
        }
        Ok(Arrivals { messages, complete_as_of: (left == 0).then_some(asked) })
    }

    async fn confirm(&mut self) -> Result<(), String> {
        let Some(tag) = self.last_tag.take() else { return Ok(()) };
        self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).await.map_err(failed)
    }
}

fn text(value: &AMQPValue) -> Option<String> {
    use AMQPValue::*;

    Some(match value {
        LongString(text) => text.to_string(),
        ShortString(text) => text.to_string(),
        ByteArray(bytes) => String::from_utf8_lossy(bytes.as_slice()).into_owned(),
        Boolean(flag) => flag.to_string(),
        ShortShortInt(number) => number.to_string(),
        ShortShortUInt(number) => number.to_string(),
        ShortInt(number) => number.to_string(),
        ShortUInt(number) => number.to_string(),
        LongInt(number) => number.to_string(),
        LongUInt(number) => number.to_string(),
        LongLongInt(number) => number.to_string(),
        Timestamp(seconds) => jiff::Timestamp::from_second(i64::try_from(*seconds).ok()?).ok()?.to_string(),
        _ => return None,
    })
}
