//! A consumer's own records in the log: its checkpoint, and a link to each event that it has parked.
//!
//! - They change in one append, so a checkpoint never passes an event whose parking could be lost.
//! - That append expects the checkpoint last seen, so a consumer that has been replaced can move nothing.
//! - They are unlisted, so no consumer is offered them, and a checkpoint never causes another.

use std::ops::Range;

use annals_store::{
    Append, AppendError, Direction, Event, Expected, Invalid, NewEvent, ReadError, ReadOptions, Revision,
    Store, Timestamp,
};
use serde::{Deserialize, Serialize};

pub(crate) const GROUP_PREFIX: &str = "$persistentsubscription-";
/// The streams of handlers' records start with this.
pub const CONSUMER_PREFIX: &str = "$consumer-";
const REASON_CHARS: usize = 2000;

/// Whether only the runtime may write this stream.
pub fn owns_stream(stream: &str) -> bool {
    stream.starts_with(GROUP_PREFIX) || stream.starts_with(CONSUMER_PREFIX)
}

/// How far a consumer has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The first revision or position of its source that it has not finished.
    pub next: u64,
    /// How many of its parked events, counted from the first that it ever parked, have been replayed.
    pub unparked: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    #[serde(flatten)]
    pub mark: Mark,
    pub paused: bool,
}

/// An event that was set aside. As JSON, it is the metadata of the link to that event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parked {
    /// The event's stream.
    pub stream: String,
    /// Its revision there.
    pub revision: u64,
    /// Its revision or position in the consumer's source.
    #[serde(rename = "subscriptionEventNumber")]
    pub number: u64,
    /// When it was parked, in RFC 3339.
    pub added: String,
    /// Why.
    pub reason: String,
    /// Its stream's later events wait for it.
    #[serde(default)]
    pub holds_stream: bool,
    /// It had been parked before.
    #[serde(default)]
    pub replayed: bool,
}

impl Parked {
    pub(crate) fn new(number: u64, event: &Event, reason: &str) -> Self {
        let (stream, revision) = subject(event);
        Self::at(number, stream, revision.0, reason)
    }

    pub(crate) fn at(number: u64, stream: &str, revision: u64, reason: &str) -> Self {
        Self {
            stream: stream.to_owned(),
            revision,
            number,
            added: Timestamp::now().to_string(),
            reason: reason.chars().take(REASON_CHARS).collect(),
            holds_stream: false,
            replayed: false,
        }
    }
}

/// The place of the event that `event` is or links to.
pub(crate) fn subject(event: &Event) -> (&str, Revision) {
    event.link().unwrap_or_else(|| (event.stream(), event.revision()))
}

#[derive(Clone)]
pub(crate) struct Ledger {
    store: Store,
    checkpoints: String,
    parked: String,
    checkpoints_len: u64,
    /// The revisions of the parked stream that have not been replayed.
    pub waiting: Range<u64>,
    pub checkpoint: Option<Checkpoint>,
}

impl Ledger {
    /// Its two streams' names start with `base`.
    pub fn open(store: &Store, base: &str) -> Result<Self, ReadError> {
        let (checkpoints, parked) = (format!("{base}-checkpoint"), format!("{base}-parked"));
        let newest = ReadOptions { direction: Direction::Backwards, limit: Some(1), ..Default::default() };
        let checkpoint = store.read_records(&checkpoints, newest, Event::data)?.next().transpose()?;
        let len = store.stream_length(&parked)?;
        let first = store.metadata(&parked)?.and_then(|metadata| metadata.truncate_before);
        Ok(Self {
            store: store.clone(),
            checkpoints_len: store.stream_length(&checkpoints)?,
            waiting: first.map_or(0, |first| first.0.min(len))..len,
            checkpoints,
            parked,
            checkpoint,
        })
    }

    /// Whether the stored checkpoint says so, if there is one.
    pub fn is_paused(&self) -> Option<bool> {
        self.checkpoint.map(|checkpoint| checkpoint.paused)
    }

    /// The parked events with these revisions, which must be among those `waiting`.
    pub fn read_parked(&self, revisions: Range<u64>) -> Result<Vec<Parked>, ReadError> {
        let (after, before) = (revisions.start.checked_sub(1).map(Revision), Some(Revision(revisions.end)));
        let options = ReadOptions { after, before, ..Default::default() };
        self.store.read_records(&self.parked, options, Event::metadata)?.collect()
    }

    /// Adds the checkpoint and `parks` to `append`, and stores it all or nothing.
    pub async fn commit(
        &mut self,
        mut append: Append,
        checkpoint: Checkpoint,
        parks: &[Parked],
    ) -> Result<(), AppendError> {
        let last = self.checkpoints_len.checked_sub(1).map(Revision);
        append.expect(&self.checkpoints, last.map_or(Expected::NoStream, Expected::Revision))?;
        let event = NewEvent::new("$SubscriptionCheckpoint").json(json(&checkpoint));
        append.push(&self.checkpoints, &event.unlisted())?;
        if self.checkpoints_len == 0 {
            describe(&mut append, &self.checkpoints, r#""$maxCount":2"#)?;
        }
        for parked in parks {
            let link =
                NewEvent::new("$>").bytes(format!("{}@{}", parked.revision, parked.stream).into_bytes());
            append.push(&self.parked, &link.metadata(json(parked).into_bytes()).unlisted())?;
        }
        let unparked = checkpoint.mark.unparked.max(self.waiting.start);
        if unparked > self.waiting.start {
            describe(&mut append, &self.parked, &format!(r#""$tb":{unparked}"#))?;
        }
        self.store.submit(append).await?;
        self.checkpoints_len += 1;
        self.waiting = unparked..self.waiting.end + parks.len() as u64;
        self.checkpoint = Some(checkpoint);
        Ok(())
    }

    /// Adds the deletion of both streams to `append`.
    pub fn delete(&self, append: &mut Append) -> Result<(), Invalid> {
        let deleted = format!(r#""$tb":{}"#, Revision::DELETED);
        if self.checkpoints_len > 0 {
            describe(append, &self.checkpoints, &format!(r#""$maxCount":2,{deleted}"#))?;
        }
        if self.waiting.end > 0 {
            describe(append, &self.parked, &deleted)?;
        }
        Ok(())
    }
}

fn describe(append: &mut Append, stream: &str, keys: &str) -> Result<(), Invalid> {
    append.push(&format!("$${stream}"), &NewEvent::new("$metadata").json(format!("{{{keys}}}")).unlisted())
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}
