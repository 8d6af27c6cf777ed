//! UmaDB through its own Rust client. A stream is a tag, and the concurrency check is a condition on that tag.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::{LocalBoxStream, StreamExt, TryStreamExt};
use umadb_client::{AsyncUmaDbClient, UmaDbClient};
use umadb_dcb::{DcbAppendCondition, DcbEvent, DcbEventStoreAsync, DcbQuery, DcbQueryItem};
use uuid::Uuid;

use super::{Check, Connection, Contender, Stream, size_on_disk, tally_of_one};
use crate::data::{Loaded, Sample, Tally};
use crate::totals::Totals;

#[derive(Clone)]
pub struct UmaDb {
    client: Rc<AsyncUmaDbClient>,
    folder: PathBuf,
}

impl UmaDb {
    pub async fn open(port: u16, folder: PathBuf) -> Result<Self> {
        let client = UmaDbClient::new(format!("http://127.0.0.1:{port}")).connect_async().await?;
        Ok(Self { client: Rc::new(client), folder })
    }

    /// Reads and folds a stream, and appends to it unless it has changed meanwhile. Returns the state before that.
    pub async fn command(&self, stream: &str, sample: Sample) -> Result<Totals> {
        let (mut events, mut state, mut after) =
            (self.client.read(Some(tagged(stream)), None, false, None).await?, Totals::default(), None);
        while let Some(read) = events.try_next().await? {
            state.add(&read.event.event_type, serde_json::from_slice(&read.event.data)?);
            after = Some(read.position);
        }
        let added = DcbEvent { event_type: "ItemAdded".to_owned(), ..event(stream, sample) };
        self.client
            .append(
                vec![added],
                Some(DcbAppendCondition { fail_if_events_match: tagged(stream), after }),
                None,
            )
            .await?;
        Ok(state)
    }

    async fn tally(&self, query: Option<DcbQuery>) -> Result<Tally> {
        let mut events = self.client.read(query, None, false, None).await?;
        let mut tally = Tally::default();
        while let Some(read) = events.try_next().await? {
            tally.add(&read.event.event_type, &read.event.data);
        }
        Ok(tally)
    }
}

#[async_trait(?Send)]
impl Contender for UmaDb {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }

    async fn disk_bytes(&self) -> Result<u64> {
        size_on_disk(self.folder.clone())
    }
}

fn tagged(stream: &str) -> DcbQuery {
    DcbQuery { items: vec![DcbQueryItem { types: Vec::new(), tags: vec![stream.to_owned()] }] }
}

fn event(stream: &str, sample: Sample) -> DcbEvent {
    DcbEvent {
        event_type: sample.event_type().to_owned(),
        tags: vec![stream.to_owned()],
        data: sample.data().into(),
        uuid: Some(Uuid::new_v4()),
        metadata: Vec::new(),
    }
}

#[async_trait(?Send)]
impl Connection for UmaDb {
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, check: Check) -> Result<()> {
        stream.len += samples.end - samples.start;
        let events = samples.map(|sample| event(&stream.name, Sample(sample))).collect();
        let condition = (check == Check::Revision).then(|| DcbAppendCondition {
            fail_if_events_match: tagged(&stream.name),
            after: stream.position,
        });
        stream.position = Some(self.client.append(events, condition, None).await?);
        Ok(())
    }

    async fn read_stream(&mut self, stream: &str) -> Result<Tally> {
        self.tally(Some(tagged(stream))).await
    }

    async fn read_log(&mut self) -> Result<Tally> {
        self.tally(None).await
    }

    async fn load(&mut self, events: &[Loaded]) -> Result<()> {
        let events = events.iter().map(|loaded| event(&loaded.stream, loaded.sample)).collect();
        Ok(self.client.append(events, None, None).await.map(drop)?)
    }

    async fn follow(self: Box<Self>, stream: &str) -> Result<LocalBoxStream<'static, Result<Tally>>> {
        let events = self.client.subscribe(Some(tagged(stream)), self.client.head().await?).await?;
        Ok(events
            .map_ok(|read| tally_of_one(&read.event.event_type, &read.event.data))
            .err_into()
            .boxed_local())
    }
}
