//! `annals-store`, in this process.

use std::ops::Range;

use annals_store::{Append, Expected, NewEvent, ReadOptions, Reader, Revision, Selector, Start, Store};
use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::stream::{self, LocalBoxStream, StreamExt, TryStreamExt};

use super::{Check, Connection, Contender, Stream, tally_of_one};
use crate::data::{Loaded, Sample, Tally};

#[derive(Clone)]
pub struct Library(pub Store);

#[async_trait(?Send)]
impl Contender for Library {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }
}

fn event(sample: Sample) -> NewEvent<'static> {
    NewEvent::new(sample.event_type()).json(sample.data())
}

fn tally(reader: Reader) -> Result<Tally> {
    let mut tally = Tally::default();
    for event in reader {
        let event = event?;
        tally.add(event.event_type(), event.data());
    }
    Ok(tally)
}

#[async_trait(?Send)]
impl Connection for Library {
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, check: Check) -> Result<()> {
        let expected = match (check, stream.len.checked_sub(1)) {
            (Check::Any, _) => Expected::Any,
            (_, None) => Expected::NoStream,
            (_, Some(last)) => Expected::Revision(Revision(last)),
        };
        stream.len += samples.end - samples.start;
        let pending = self.0.submit(Append::to(&stream.name, expected, samples.map(Sample).map(event))?);
        // The other writers share this thread, and would otherwise get no turn.
        tokio::task::yield_now().await;
        ensure!(pending.await?.revision() == Some(Revision(stream.len - 1)), "the revision is wrong");
        Ok(())
    }

    async fn read_stream(&mut self, stream: &str) -> Result<Tally> {
        tally(self.0.read_stream(stream, ReadOptions::default())?)
    }

    async fn read_log(&mut self) -> Result<Tally> {
        tally(self.0.read(Selector::default(), ReadOptions::default())?)
    }

    async fn load(&mut self, events: &[Loaded]) -> Result<()> {
        let mut append = Append::new();
        events.iter().try_for_each(|loaded| append.push(&loaded.stream, &event(loaded.sample)))?;
        Ok(self.0.submit(append).await.map(drop)?)
    }

    async fn follow(self: Box<Self>, stream: &str) -> Result<LocalBoxStream<'static, Result<Tally>>> {
        let batches =
            stream::try_unfold(self.0.follow_stream(stream, Start::Beginning)?, |mut follower| async {
                let events = follower.next().await?.events.into_iter();
                let tallies = events.map(|event| Ok(tally_of_one(event.event_type(), event.data())));
                anyhow::Ok(Some((stream::iter(tallies), follower)))
            });
        Ok(batches.try_flatten().boxed_local())
    }
}
