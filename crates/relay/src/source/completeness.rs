//! When a source last knew that it had everything, and how far the log must be read to have that too.
//!
//! A model that is behind needs an earlier pair than the newest. Recent ones are in memory, and one every few seconds is in the log,
//! though only after something has come in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use annals_consumers::CONSUMER_PREFIX;
use annals_store::{
    Append, AppendError, Direction, Event, NewEvent, ReadError, ReadOptions, Store, Timestamp,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::SOURCE;

const RECENT: usize = 1024;
const SAVE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Complete {
    position: u64,
    time: Timestamp,
}

pub(super) struct Completeness {
    store: Store,
    stream: String,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The source has stored nothing after this.
    last_stored: u64,
    recent: VecDeque<Complete>,
    /// The position last saved, and when.
    saved: Option<(u64, Instant)>,
}

impl Completeness {
    pub fn new(store: &Store, name: &str, run: u64) -> Self {
        let (stream, known) = (
            format!("{CONSUMER_PREFIX}{SOURCE}-{name}-{run}-complete"),
            Known { last_stored: store.head().0, ..Known::default() },
        );
        Self { store: store.clone(), stream, known: Mutex::new(known) }
    }

    /// The log's head stands for what was stored, since a repeat does not tell where the first is.
    pub fn count_stored(&self) {
        self.known.lock().last_stored = self.store.head().0;
    }

    pub async fn note(&self, time: Timestamp) -> Result<(), AppendError> {
        let complete = {
            let Known { last_stored, recent, saved } = &mut *self.known.lock();
            let complete = Complete { position: *last_stored, time };
            recent.pop_back_if(|last| last.position == complete.position);
            recent.push_back(complete);
            recent.drain(..recent.len().saturating_sub(RECENT));
            if saved.is_some_and(|(position, at)| position == complete.position || at.elapsed() < SAVE_EVERY)
            {
                return Ok(());
            }
            *saved = Some((complete.position, Instant::now()));
            complete
        };
        let mut append = Append::new();
        append.push(
            &self.stream,
            &NewEvent::new("$Complete")
                .json(serde_json::to_string(&complete).expect("it is plain data"))
                .unlisted(),
        )?;
        self.store.submit(append).await.map(drop)
    }

    pub fn at(&self, position: u64) -> Result<Option<Timestamp>, ReadError> {
        if let Some(complete) =
            self.known.lock().recent.iter().rfind(|complete| complete.position <= position)
        {
            return Ok(Some(complete.time));
        }
        let newest_first = ReadOptions { direction: Direction::Backwards, ..Default::default() };
        let mut saved = self.store.read_records::<Complete>(&self.stream, newest_first, Event::data)?;
        let found =
            saved.find(|complete| !complete.as_ref().is_ok_and(|complete| complete.position > position));
        Ok(found.transpose()?.map(|complete| complete.time))
    }
}
