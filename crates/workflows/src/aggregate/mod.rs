//! Aggregates, which decide commands against the state that their stream's events give.

mod decide;
mod image;
mod keys;
mod script;
mod shard;
mod snapshots;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;

use annals_script::{ScriptError, UpcastScripts};
use annals_store::{
    Event, Expected, Position, ReadError, ReadOptions, Revision, Selector, Store, Timestamp, Uuid,
};
use foldhash::quality::RandomState;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use keys::Key;
use shard::{Answer, Job, Request};
pub(crate) use snapshots::Snapshots;

use crate::{CommandError, Workflows, json};

/// Their kind, as definitions.
pub const AGGREGATE: &str = "aggregate";
const MOST_SHARDS: usize = 4;
/// What one aggregate's hot states may take, as JSON.
const IMAGE_BYTES: u64 = 64 << 20;
/// What its waiting commands may take. Each counts as at least 2 KiB.
const WAITING_KIB: usize = 256 << 10;

/// An aggregate as the log has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregateSpec {
    /// Its name, which is its streams' category.
    pub name: String,
    /// Its script.
    pub text: String,
    /// The server's upcasters, as they were when it was last applied.
    pub upcasters: UpcastScripts,
}

/// What an aggregate is asked to do.
#[derive(Clone, Debug)]
pub struct Command {
    /// Which of its kind.
    pub id: String,
    /// What.
    pub action: Action,
    /// With one, a repeat gets the first answer.
    pub key: Option<Key>,
    /// What the sender believes about the stream.
    pub expected: Expected,
    /// The sender's login.
    pub user: Option<String>,
    /// For its events.
    pub correlation: Option<String>,
    /// For its events.
    pub causation: Option<String>,
}

/// What a command asks for.
#[derive(Clone, Debug)]
pub enum Action {
    /// The command with this name, and this JSON as its data.
    Named(String, String),
    /// The command that undoes this event.
    Reverse(Revision),
}

/// An aggregate's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decided {
    /// Its events, if it had any, are durable.
    Accepted(Accepted),
    /// It was refused, for this reason.
    Rejected(String),
}

/// Where a command's events are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Accepted {
    count: u64,
    /// The stream's last revision afterwards.
    pub revision: Option<u64>,
    /// That of its last event. With none, the log's head when it was decided.
    pub position: u64,
}

/// When a state is wanted as of. The default is now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Just after this event.
    pub revision: Option<Revision>,
    /// After the events that had been recorded by then.
    pub as_of: Option<Timestamp>,
}

/// A state, and how far it goes.
#[derive(Clone, Debug)]
pub struct StateAt {
    /// The state.
    pub json: String,
    /// That of the last event in it.
    pub revision: Revision,
}

/// A running aggregate. Its threads start when they are first needed, and end once it is dropped and has answered all.
pub struct Aggregate {
    context: Arc<Context>,
    shards: Vec<mpsc::UnboundedSender<Job>>,
    hasher: RandomState,
    room: Arc<Semaphore>,
    /// The names of its commands, in order, unless it no longer loads.
    commands: Option<Vec<String>>,
}

/// What each of an aggregate's shards has.
struct Context {
    spec: AggregateSpec,
    store: Store,
    snapshots: Arc<Snapshots>,
    /// It changes with whatever could change a state.
    version: Uuid,
    image_bytes: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Aggregates(Arc<RwLock<BTreeMap<String, Arc<Aggregate>>>>);

/// The stream of one aggregate.
pub fn stream_of(name: &str, id: &str) -> String {
    format!("{name}-{id}")
}

impl AggregateSpec {
    /// Loads its script, and stores nothing. This blocks.
    pub fn check(&self) -> Result<(), ScriptError> {
        script::check(self.clone()).map(drop)
    }
}

impl Accepted {
    /// Its events, even if they have been deleted since.
    pub fn events(&self, store: &Store) -> Result<Vec<Event>, ReadError> {
        store.read(Selector::everything(), ReadOptions::within(self.positions()))?.collect()
    }

    pub(crate) fn positions(&self) -> std::ops::Range<u64> {
        self.position + 1 - self.count..self.position + 1
    }
}

impl Decided {
    /// As it is once its append has ended at `last`.
    fn stored_at(self, last: Position) -> Self {
        match self {
            Self::Accepted(accepted) if accepted.count > 0 => {
                Self::Accepted(Accepted { position: last.0, ..accepted })
            }
            other => other,
        }
    }
}

impl Aggregates {
    pub fn get(&self, name: &str) -> Result<Arc<Aggregate>, CommandError> {
        self.0.read().get(name).cloned().ok_or_else(|| CommandError::NoAggregate { name: name.to_owned() })
    }
}

impl Workflows {
    /// Runs an aggregate, in place of any with its name. This blocks while its script loads.
    pub fn run_aggregate(&self, spec: AggregateSpec) {
        let (store, name) = (self.consumers.store().clone(), spec.name.clone());
        let commands = script::check(spec.clone()).ok();
        let count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_SHARDS);
        let (version, snapshots) =
            (Uuid::new_v5(&store.id(), json(&spec).as_bytes()), self.snapshots.clone());
        let context =
            Arc::new(Context { spec, store, snapshots, version, image_bytes: IMAGE_BYTES / count as u64 });
        let shard = |_| {
            let (jobs, inbox) = mpsc::unbounded_channel();
            self.runtime.spawn(shard::run(context.clone(), inbox));
            jobs
        };
        let (shards, room) = ((0..count).map(shard).collect(), Arc::new(Semaphore::new(WAITING_KIB)));
        self.aggregates.0.write().insert(
            name,
            Arc::new(Aggregate { context, shards, hasher: RandomState::default(), room, commands }),
        );
    }

    /// Its events stay.
    pub fn remove_aggregate(&self, name: &str) {
        self.aggregates.0.write().remove(name);
    }

    /// One aggregate.
    pub fn aggregate(&self, name: &str) -> Result<Arc<Aggregate>, CommandError> {
        self.aggregates.get(name)
    }

    /// All of them, by name.
    pub fn aggregates(&self) -> Vec<Arc<Aggregate>> {
        self.aggregates.0.read().values().cloned().collect()
    }
}

impl Aggregate {
    /// What it runs from.
    pub fn spec(&self) -> &AggregateSpec {
        &self.context.spec
    }

    pub(crate) fn version(&self) -> Uuid {
        self.context.version
    }

    pub(crate) fn check(&self, command: &str) -> Result<(), CommandError> {
        let lacking = self
            .commands
            .as_ref()
            .filter(|known| known.binary_search_by(|known| (**known).cmp(command)).is_err());
        lacking.map_or(Ok(()), |known| {
            Err(CommandError::NoCommand { name: command.to_owned(), known: known.clone() })
        })
    }

    /// Queues a command at once, so those for one id are decided in the order of these calls. Dropping the future does not cancel it.
    pub fn send(&self, command: Command) -> impl Future<Output = Result<Decided, CommandError>> + use<> {
        let bytes = if let Action::Named(_, data) = &command.action { data.len() } else { 0 };
        let answer = self.queue(stream_of(&self.spec().name, &command.id), Request::Command(command), bytes);
        async {
            let Answer::Decided(decided) = answer.await? else { unreachable!("a command is decided") };
            Ok(decided)
        }
    }

    /// The state of one, which must have had an event by then.
    pub async fn state(&self, id: &str, moment: Moment) -> Result<StateAt, CommandError> {
        let answer = self.queue(stream_of(&self.spec().name, id), Request::State(moment), 0).await?;
        let Answer::State(state) = answer else { unreachable!("a state was asked for") };
        Ok(state)
    }

    fn queue(
        &self,
        stream: String,
        request: Request,
        bytes: usize,
    ) -> impl Future<Output = Result<Answer, CommandError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let queued = self.room.clone().try_acquire_many_owned((2 + (bytes >> 10)) as u32).map(|room| {
            let shard = &self.shards[self.hasher.hash_one(&stream) as usize % self.shards.len()];
            shard.send(Job::new(stream, request, reply, room)).ok();
        });
        async move {
            queued.map_err(|_| CommandError::Busy)?;
            answer.await.unwrap_or(Err(CommandError::Stopped))
        }
    }
}
