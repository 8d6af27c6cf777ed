//! NATS JetStream. Annals makes no stream, and a durable consumer for each source.

use std::borrow::Cow;
use std::error::Error as _;
use std::time::Duration;

use annals_connections::Broker;
use annals_store::{Timestamp, Uuid};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{ConnectOptions, HeaderMap, HeaderName, Subject};
use async_trait::async_trait;
use futures_util::StreamExt;

use super::{Arrivals, BATCH, Inbox, Outgoing, QUIET, Transport, Unconfirmed, destination};
use crate::cloudevent::{Binding, Mode, Wire};
use crate::describe;

const ACK_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Sender {
    context: Context,
    subject: Subject,
}

pub(super) struct Receiver {
    consumer: PullConsumer,
    unconfirmed: Vec<Acker>,
    is_quiet: bool,
}

async fn open(broker: &Broker) -> Result<Context, String> {
    // Only the server that the config file names gets the login.
    let mut options = ConnectOptions::new().name("annals").ignore_discovered_servers();
    if broker.has_tls {
        options = options.require_tls(true).tls_client_config(broker.tls()?);
    }
    options = match broker.login() {
        Some((user, Some(password))) => options.user_and_password(user, password),
        Some((token, None)) => options.token(token),
        None => options,
    };
    let address = format!("{}:{}", broker.host(), broker.url.port().unwrap_or(4222));
    options.connect(address).await.map(jetstream::new).map_err(failed)
}

fn failed(error: impl std::error::Error) -> String {
    format!("NATS: {}", describe(&error))
}

impl Sender {
    pub async fn connect(broker: &Broker) -> Result<Self, String> {
        Ok(Self { context: open(broker).await?, subject: destination(broker).into() })
    }

    fn unconfirmed(&self, error: PublishError) -> Unconfirmed {
        let code = error
            .source()
            .and_then(|cause| cause.downcast_ref::<jetstream::Error>())
            .map(jetstream::Error::error_code);
        match (error.kind(), code) {
            (PublishErrorKind::MaxPayloadExceeded, _)
            | (
                _,
                Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM),
            ) => Unconfirmed::Lasting(failed(error)),
            (PublishErrorKind::StreamNotFound, _) => Unconfirmed::Passing(
                format!("NATS: no stream takes the subject {}; make one", self.subject),
                None,
            ),
            (_, Some(_)) => Unconfirmed::Passing(failed(error), None),
            _ => Unconfirmed::Broken(failed(error)),
        }
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, Outgoing { message, mode, key, run, .. }: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let mut headers = HeaderMap::new();
        Binding::Nats.headers(message, mode).for_each(|(name, value)| match name {
            Cow::Borrowed(name) => headers.insert(HeaderName::from_static(name), value.into_owned()),
            Cow::Owned(name) => headers.insert(name, value.into_owned()),
        });
        if let (Mode::Structured, Some(content_type)) = (mode, mode.content_type(message)) {
            headers.insert("Content-Type", content_type);
        }
        // The stream drops a message whose id it has seen, and a reset is meant to send it again.
        headers.insert(
            async_nats::header::NATS_MESSAGE_ID,
            Uuid::from_u128(key.as_u128() ^ u128::from(run))
                .hyphenated()
                .encode_lower(&mut Uuid::encode_buffer())
                .to_owned(),
        );
        let sent = self.context.publish_with_headers(self.subject.clone(), headers, mode.body(message)).await;
        sent.map_err(|error| self.unconfirmed(error))?
            .await
            .map(drop)
            .map_err(|error| self.unconfirmed(error))
    }
}

impl Receiver {
    pub async fn connect(broker: &Broker, name: &str) -> Result<Self, String> {
        let (context, subject) = (open(broker).await?, destination(broker));
        let stream = context.stream_by_subject(&subject).await;
        let stream = stream
            .map_err(|error| format!("{}; is there a stream for the subject {subject}?", failed(error)))?;
        // A consumer keeps the subject that it was made with, and its place in the stream.
        let name =
            &format!("{name}-{:08x}", Uuid::new_v5(&Uuid::NAMESPACE_URL, subject.as_bytes()).as_fields().0);
        let config = pull::Config {
            durable_name: Some(name.to_owned()),
            filter_subject: subject,
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        let consumer = context
            .get_stream(stream)
            .await
            .map_err(failed)?
            .get_or_create_consumer(name, config)
            .await
            .map_err(failed)?;
        // What an earlier connection left unconfirmed comes ahead of later messages only once it is overdue.
        if consumer.cached_info().num_ack_pending > 0 {
            tokio::time::sleep(ACK_WAIT + Duration::from_secs(1)).await;
        }
        Ok(Self { consumer, unconfirmed: Vec::new(), is_quiet: false })
    }
}

#[async_trait]
impl Inbox for Receiver {
    async fn next(&mut self) -> Result<Arrivals, String> {
        if self.is_quiet {
            tokio::time::sleep(QUIET).await;
        }
        let (asked, mut messages) = (Timestamp::now(), Vec::new());
        let mut batch = self.consumer.fetch().max_messages(BATCH).messages().await.map_err(failed)?;
        while let Some(message) = batch.next().await {
            let (message, acker) = message.map_err(|error| failed(&*error))?.split();
            let each = message.headers.iter().flat_map(HeaderMap::iter);
            let headers = each
                .filter_map(|(name, values)| Some((name.to_string(), values.first()?.to_string())))
                .collect();
            messages.push(Wire { headers, body: message.payload });
            self.unconfirmed.push(acker);
        }
        self.is_quiet = messages.is_empty();
        let info = self.consumer.info().await.map_err(failed)?;
        // The client reconnects in silence, and later messages must not overtake those that were lost with that.
        if info.num_ack_pending > messages.len() {
            return Err("NATS: some messages were lost on the way, and are being waited for".to_owned());
        }
        Ok(Arrivals { messages, complete_as_of: (info.num_pending == 0).then_some(asked) })
    }

    async fn confirm(&mut self) -> Result<(), String> {
        let last = self.unconfirmed.pop();
        for acker in self.unconfirmed.drain(..) {
            acker.ack().await.map_err(|error| failed(&*error))?;
        }
        let Some(last) = last else { return Ok(()) };
        last.double_ack().await.map_err(|error| failed(&*error))
    }
}
