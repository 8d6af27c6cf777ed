//! The official KurrentDB client for Rust, on one connection.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use kurrentdb::{
    AppendToStreamOptions, BatchAppendClient, Client, EventData, ReadAllOptions, ReadStream, StreamPosition,
    StreamState, SubscribeToStreamOptions, SubscriptionEvent,
};
use uuid::Uuid;

use super::{Check, Connection, Contender, Stream, tally_of_one};
use crate::data::{Sample, Tally};
use crate::servers::Login;

#[derive(Clone)]
pub struct Grpc {
    pub client: Client,
    /// Appends go through `BatchAppend` if this is set, and otherwise through `Append`.
    batches: Option<Rc<BatchAppendClient>>,
}

impl Grpc {
    pub async fn open(port: u16, login: Option<&Login>, batch_append: bool) -> Result<Self> {
        let url = match login {
            Some(Login { user, password, certificate }) => {
                format!("kurrentdb://{user}:{password}@127.0.0.1:{port}?tlsCaFile={}", certificate.display())
            }
            None => format!("kurrentdb://127.0.0.1:{port}?tls=false"),
        };
        let client = Client::new(url.parse()?).map_err(anyhow::Error::msg)?;
        let batches =
            if batch_append { Some(client.batch_append(&Default::default()).await?.into()) } else { None };
        Ok(Self { client, batches })
    }
}

#[async_trait(?Send)]
impl Contender for Grpc {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }
}

async fn tally(mut events: ReadStream) -> Result<Tally> {
    let mut tally = Tally::default();
    while let Some(event) = events.next().await? {
        let event = event.get_original_event();
        if !event.event_type.starts_with('$') {
            tally.add(&event.event_type, &event.data);
        }
    }
    Ok(tally)
}

#[async_trait(?Send)]
impl Connection for Grpc {
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, check: Check) -> Result<()> {
        let expected = match (check, stream.len.checked_sub(1)) {
            (Check::Any, _) => StreamState::Any,
            (_, None) => StreamState::NoStream,
            (_, Some(last)) => StreamState::StreamRevision(last),
        };
        stream.len += samples.end - samples.start;
        let events = samples.map(Sample).map(event).collect::<Vec<_>>();
        let revision = match &self.batches {
            Some(batches) => {
                batches.append_to_stream(&stream.name, expected, events).await?.current_revision()
            }
            None => {
                let options = AppendToStreamOptions::default().stream_state(expected);
                Some(
                    self.client
                        .append_to_stream(&*stream.name, &options, events)
                        .await?
                        .next_expected_version,
                )
            }
        };
        ensure!(check == Check::Any || revision == Some(stream.len - 1), "the revision is wrong");
        Ok(())
    }

    async fn read_stream(&mut self, stream: &str) -> Result<Tally> {
        tally(self.client.read_stream(stream, &Default::default()).await?).await
    }

    async fn read_log(&mut self) -> Result<Tally> {
        tally(self.client.read_all(&ReadAllOptions::default()).await?).await
    }

    async fn follow(self: Box<Self>, stream: &str) -> Result<LocalBoxStream<'static, Result<Tally>>> {
        let options = SubscribeToStreamOptions::default().start_from(StreamPosition::Start);
        let mut subscription = self.client.subscribe_to_stream(stream, &options).await;
        while !matches!(subscription.next_subscription_event().await?, SubscriptionEvent::Confirmed(_)) {}
        let events = stream::try_unfold(subscription, |mut subscription| async {
            let event = subscription.next().await?;
            let event = event.get_original_event();
            Ok(Some((tally_of_one(&event.event_type, &event.data), subscription)))
        });
        Ok(events.boxed_local())
    }
}

fn event(sample: Sample) -> EventData {
    EventData::json(sample.event_type(), &sample.raw()).expect("it is JSON").id(Uuid::new_v4())
}
