//! A one-off query: a projection that runs up to the head, in memory, and writes nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use annals_script::{Lost, ScriptError};
use annals_store::{Event, Follower, Position, ReadError, Start, Store};
use parking_lot::Mutex;

use crate::Spec;
use crate::keeper::{InMemory, Keeper};
use crate::runner::{Runner, Stop};

const STEP_PAGES: usize = 32;
const LOG_LINES: usize = 100;

/// A one-off query. It goes a step at a time, so that dropping it ends it.
pub struct Query {
    runner: Runner,
    held: Arc<Mutex<InMemory>>,
    follower: Follower,
    read: Position,
    unhandled: VecDeque<Event>,
    answer: Answer,
}

/// What a one-off query found.
#[derive(Debug, Default)]
pub struct Answer {
    /// It covers the log up to here.
    pub position: Position,
    /// Whether the script has partitions.
    pub is_partitioned: bool,
    /// Each partition that has a result, by name, with that as JSON. The shared state has the empty name.
    pub results: Vec<(String, String)>,
    /// How many events the script would have emitted.
    pub emitted: u64,
    /// The first lines that it logged.
    pub log: Vec<String>,
}

/// Why a one-off query has no answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum QueryError {
    #[error("{}{error}", event.as_ref().map(|event| format!("{event}: ")).unwrap_or_default())]
    Script { event: Option<String>, error: ScriptError },
    #[error(transparent)]
    Read(#[from] ReadError),
}

impl Query {
    /// Loads the script. `file` is for its errors. This blocks, as does each step.
    pub fn start(store: &Store, file: &str, text: String) -> Result<Self, QueryError> {
        let (spec, held) = (Spec::unstored("$query".to_owned(), text), Arc::default());
        let runner = Runner::start(file, Arc::new(spec), Keeper::Memory(Arc::clone(&held)))
            .map_err(|error| QueryError::Script { event: None, error })?;
        let answer = Answer {
            position: store.head(),
            is_partitioned: runner.outline.is_partitioned(),
            ..Answer::default()
        };
        let follower = store
            .follow_any(runner.inputs.selectors(), Start::Beginning)?
            .resolve_links(runner.inputs.resolves_links());
        Ok(Self { runner, held, follower, read: Position(0), unhandled: VecDeque::new(), answer })
    }

    /// Does a moment's work, and returns the answer once there is one.
    pub fn step(&mut self) -> Result<Option<Answer>, QueryError> {
        let head = self.answer.position;
        if self.unhandled.is_empty() {
            for _ in 0..STEP_PAGES {
                let Some(batch) = self.follower.try_next()?.filter(|_| self.read < head) else { break };
                self.read = batch.position;
                self.unhandled.extend(batch.events.into_iter().take_while(|event| event.position() <= head));
            }
        }
        let events: Arc<[Event]> = self.unhandled.iter().cloned().collect();
        let folded = self.runner.fold(events.clone()).map_err(|(index, stop)| match stop {
            Stop::Script(error) | Stop::Stuck(Lost { error, .. }) => {
                QueryError::Script { event: index.map(|index| events[index].place()), error }
            }
            Stop::Read(error) => error.into(),
        })?;
        self.unhandled.drain(..folded.count);
        self.answer.emitted = folded.emitted;
        self.answer.log.extend(folded.log.into_iter().take(LOG_LINES - self.answer.log.len()));
        if self.read < head || !self.unhandled.is_empty() {
            return Ok(None);
        }
        let InMemory { mut partitions, shared, .. } = std::mem::take(&mut *self.held.lock());
        if let Some(shared) = shared {
            partitions.entry(String::new()).or_insert(shared);
        }
        let results =
            partitions.into_iter().filter_map(|(name, record)| Some((name, record.result()?.to_owned())));
        Ok(Some(Answer { results: results.collect(), ..std::mem::take(&mut self.answer) }))
    }
}
