//! Kafka: an idempotent producer that waits for all replicas, keyed by stream. Annals makes no topic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use annals_connections::Broker;
use annals_store::Timestamp;
use async_trait::async_trait;
use futures_util::FutureExt;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{Arrivals, BATCH, Inbox, Outgoing, QUIET, Transport, Unconfirmed, destination};
use crate::cloudevent::{Binding, Wire};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Sender {
    producer: FutureProducer,
    topic: String,
}

pub(super) struct Receiver {
    /// Only none while it is being dropped.
    consumer: Option<Arc<StreamConsumer>>,
    topic: String,
    /// The offset after the last arrival, by partition.
    unconfirmed: HashMap<i32, i64>,
}

/// `fixed` are the properties that the guarantees rest on, which the connection's own cannot change.
fn config(broker: &Broker, usual: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", format!("{}:{}", broker.host(), broker.url.port().unwrap_or(9092)))
        .set("client.id", "annals");
    let protocol = if broker.has_tls { "ssl" } else { "plaintext" };
    match broker.login() {
        Some((user, password)) => config
            .set("security.protocol", format!("sasl_{protocol}"))
            .set("sasl.mechanism", "PLAIN")
            .set("sasl.username", user)
            .set("sasl.password", password.unwrap_or_default()),
        None => config.set("security.protocol", protocol),
    };
    config
        .extend(broker.ca_file.iter().map(|file| ("ssl.ca.location".to_owned(), file.display().to_string())));
    let owned = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect::<Vec<_>>()
    };
    config.extend(owned(usual).into_iter().chain(broker.properties.clone()).chain(owned(fixed)));
    config
}

fn failed(error: KafkaError) -> String {
    match error {
        // Its own text has the value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            format!("Kafka: the property {key} is unknown, or its value is not valid")
        }
        other => format!("Kafka: {other}"),
    }
}

impl Sender {
    pub fn connect(broker: &Broker) -> Result<Self, String> {
        // The partitioner is the Java client's, so that a key goes where other producers put it.
        let usual = [
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("message.timeout.ms", "10000"),
            ("allow.auto.create.topics", "false"),
        ];
        let producer = config(broker, &usual, &[("acks", "all"), ("enable.idempotence", "true")])
            .create()
            .map_err(failed)?;
        Ok(Self { producer, topic: destination(broker) })
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, Outgoing { message, mode, stream, .. }: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let content_type = mode.content_type(message).map(|given| ("content-type".into(), given.into()));
        let headers = Binding::Kafka.headers(message, mode).chain(content_type);
        let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key: &key, value: Some(&*value) })
        });
        let body = mode.body(message);
        let record = FutureRecord::to(&self.topic).key(stream).payload(&body[..]).headers(headers);
        self.producer.send(record, PATIENCE).await.map(drop).map_err(|(error, _)| {
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::InvalidRecord) => {
                    Unconfirmed::Lasting(failed(error))
                }
                _ => Unconfirmed::Broken(failed(error)),
            }
        })
    }
}

impl Receiver {
    /// It takes every partition itself, and has a group only to keep its offsets. So after a crash it waits for no rebalance.
    pub async fn connect(broker: &Broker, name: &str) -> Result<Self, String> {
        let usual = [("group.id", name), ("auto.offset.reset", "earliest"), ("fetch.wait.max.ms", "100")];
        let consumer: StreamConsumer =
            config(broker, &usual, &[("enable.auto.commit", "false")]).create().map_err(failed)?;
        let mut receiver =
            Self { consumer: Some(consumer.into()), topic: destination(broker), unconfirmed: HashMap::new() };
        let topic = receiver.topic.clone();
        receiver
            .blocking(move |consumer| consumer.assign(&partitions(consumer, &topic)?))
            .await
            .map(|()| receiver)
    }

    fn consumer(&self) -> Arc<StreamConsumer> {
        self.consumer.clone().expect("it is not being dropped")
    }

    async fn blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&StreamConsumer) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, String> {
        let consumer = self.consumer();
        tokio::task::spawn_blocking(move || work(&consumer))
            .await
            .map_err(|error| error.to_string())?
            .map_err(failed)
    }
}

fn partitions(consumer: &StreamConsumer, topic: &str) -> KafkaResult<TopicPartitionList> {
    let (metadata, mut list) = (consumer.fetch_metadata(Some(topic), PATIENCE)?, TopicPartitionList::new());
    for found in metadata.topics() {
        found.error().map_or(Ok(()), |error| Err(KafkaError::MetadataFetch(error.into())))?;
        found
            .partitions()
            .iter()
            .try_for_each(|partition| list.add_partition_offset(topic, partition.id(), Offset::Stored))?;
    }
    Ok(list)
}

/// Whether it has been given all that is in the topic. It fails once that has more partitions, and so is connected anew.
fn is_at_end(consumer: &StreamConsumer, topic: &str) -> KafkaResult<bool> {
    let positions = consumer.position()?;
    if partitions(consumer, topic)?.count() != positions.count() {
        return Err(KafkaError::Subscription("the topic's partitions have changed".to_owned()));
    }
    for partition in positions.elements() {
        let (first, end) = consumer.fetch_watermarks(partition.topic(), partition.partition(), PATIENCE)?;
        let next = match partition.offset() {
            Offset::Offset(next) => Some(next),
            _ => consumer
                .committed(PATIENCE)?
                .find_partition(partition.topic(), partition.partition())
                .and_then(|it| it.offset().to_raw()),
        };
        if next.unwrap_or_default().max(first) < end {
            return Ok(false);
        }
    }
    Ok(true)
}

#[async_trait]
impl Inbox for Receiver {
    async fn next(&mut self) -> Result<Arrivals, String> {
        let (consumer, mut messages) = (self.consumer(), Vec::new());
        let first = tokio::time::timeout(QUIET, consumer.recv()).await.ok();
        for message in
            first.into_iter().chain(std::iter::from_fn(|| consumer.recv().now_or_never())).take(BATCH)
        {
            let message = message.map_err(failed)?;
            let each = message.headers().into_iter().flat_map(Headers::iter);
            let headers = each.filter_map(|header| {
                Some((header.key.to_owned(), String::from_utf8_lossy(header.value?).into_owned()))
            });
            messages.push(Wire {
                headers: headers.collect(),
                body: message.payload().unwrap_or_default().to_vec().into(),
            });
            self.unconfirmed.insert(message.partition(), message.offset() + 1);
        }
        let (asked, topic) = (Timestamp::now(), self.topic.clone());
        let is_at_end =
            messages.len() < BATCH && self.blocking(move |consumer| is_at_end(consumer, &topic)).await?;
        Ok(Arrivals { messages, complete_as_of: is_at_end.then_some(asked) })
    }

    async fn confirm(&mut self) -> Result<(), String> {
        let mut offsets = TopicPartitionList::new();
        for (partition, next) in self.unconfirmed.drain() {
            offsets.add_partition_offset(&self.topic, partition, Offset::Offset(next)).map_err(failed)?;
        }
        self.blocking(move |consumer| consumer.commit(&offsets, CommitMode::Sync)).await
    }
}

/// Closing it blocks.
impl Drop for Receiver {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        std::thread::spawn(move || drop(consumer));
    }
}
