//! Sagas, which turn events into commands and see each to its end.
//!
//! The `engine` changes instances on the script's thread, by the rules in `progress` and `compensation`. The `handler` commits
//! each round, and only then has `dispatch` send its commands.

mod agenda;
mod compensation;
mod dispatch;
mod engine;
mod handler;
mod ids;
mod instance;
mod progress;
mod records;
mod requests;
mod script;
mod traced;
mod view;

use std::sync::Arc;
use std::time::Duration;

use annals_consumers::{Backoff, Consumer, Plan, Sieve, Source, State, Uptake, WhenExhausted};
use annals_relay::Relay;
use annals_script::{ScriptError, UpcastScripts};
use annals_store::{Event, Position, ReadError, Selector, Store, Timestamp, Uuid};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

pub use agenda::{Listing, Summary};
pub use instance::{Status, StepStatus};
pub use traced::{TracedInstance, TracedStep};
pub use view::{InstanceView, StepView};

use self::agenda::Agenda;
use self::dispatch::Tries;
use self::engine::News;
use self::ids::Ids;
use self::instance::{Outcome, Reply};
use crate::aggregate::Aggregates;
use crate::{SagaError, Workflows};

/// Their kind, as consumers and as definitions.
pub const SAGA: &str = "saga";
pub(crate) const AGENDA_PREFIX: &str = "saga-";
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// A saga as the log has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SagaSpec {
    /// Its name.
    pub name: String,
    /// Its script.
    pub text: String,
    /// The server's upcasters, as they were when it was last applied.
    pub upcasters: UpcastScripts,
    run: u64,
    /// Its commands' ids are made with this.
    secret: Uuid,
    uptake: Uptake,
}

/// What a saga's file says, apart from its functions.
#[derive(Clone, Debug)]
pub struct SagaOutline {
    name: String,
    text: String,
    upcasters: UpcastScripts,
    selector: Selector,
    starts_now: bool,
}

/// What an operator can do to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intervention {
    /// It sends and handles nothing, and keeps what comes.
    Pause,
    /// It goes on from where it was paused.
    Resume,
    /// It tries again whatever has failed.
    Retry,
    /// It gives up, and undoes its steps.
    Compensate,
}

/// What a saga has yet to do by itself.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// It has commands under way.
    pub is_busy: bool,
    /// Nothing is due before this.
    pub next_due: Option<Timestamp>,
}

/// A running saga. Clones share it.
#[derive(Clone)]
pub struct Saga {
    context: Arc<Context>,
    consumer: Consumer,
}

/// What all of a saga's parts have.
struct Context {
    spec: SagaSpec,
    store: Store,
    ids: Ids,
    /// It outlasts a change of code, so that its file has one writer.
    agenda: Arc<Mutex<Agenda>>,
    tries: Tries,
    aggregates: Aggregates,
    /// With none, commands for connections go nowhere.
    relay: Option<Relay>,
    news: mpsc::UnboundedSender<News>,
}

impl SagaOutline {
    /// Loads a saga's script, storing and sending nothing. This blocks.
    pub fn check(name: &str, text: &str, upcasters: &UpcastScripts) -> Result<Self, ScriptError> {
        script::outline(name, text, upcasters)
    }
}

impl SagaSpec {
    /// `run` is a number that no other saga has had, and `head` is the log's.
    pub fn new(
        SagaOutline { name, text, upcasters, selector, starts_now }: SagaOutline,
        run: u64,
        head: Position,
    ) -> Self {
        Self {
            name,
            text,
            upcasters,
            run,
            secret: Uuid::new_v4(),
            uptake: Uptake::new(selector, starts_now, head),
        }
    }

    pub(crate) fn agenda_name(&self) -> String {
        format!("{AGENDA_PREFIX}{}.db", self.run)
    }
}

impl Workflows {
    /// Runs a saga from its checkpoint. Any with its name must have been halted.
    pub fn run_saga(&self, spec: SagaSpec) -> Result<(), ReadError> {
        let (store, ids) = (self.consumers.store().clone(), Ids::new(&spec));
        let agenda = match self.saga(&spec.name) {
            Ok(old) => old.context.agenda.clone(),
            Err(_) => Arc::new(Agenda::new(self.files.clone(), spec.agenda_name(), ids.journal()).into()),
        };
        // A command's outcome can be an event of any stream and type.
        let (is_due, own) = (spec.uptake.is_due(), ids.clone());
        let sieve = Sieve(Arc::new(move |event| is_due(event) || own.answered_by(event).is_some()));
        let plan = Plan {
            source: Source::Sifted(spec.uptake.since(), sieve),
            run: spec.run,
            suffix: "",
            first: spec.uptake.first(),
            last: None,
            paused: false,
            resolve_links: false,
            retries: 0,
            backoff: BACKOFF,
            when_exhausted: WhenExhausted::Park,
        };
        let (news, inbox) = mpsc::unbounded_channel();
        let context = Arc::new(Context {
            spec,
            store,
            ids,
            agenda,
            tries: Tries::default(),
            aggregates: self.aggregates.clone(),
            relay: self.relay.clone(),
            news,
        });
        let dispatch = dispatch::Dispatch::new(context.clone());
        let consumer = self.consumers.start(
            SAGA,
            &context.spec.name,
            plan,
            handler::Driver::new(context.clone(), dispatch, inbox),
        )?;
        self.sagas.write().insert(context.spec.name.clone(), Saga { context, consumer });
        Ok(())
    }

    /// Stops a saga with all of its instances.
    pub async fn remove_saga(&self, name: &str) {
        self.sagas.write().remove(name);
        self.consumers.stop(SAGA, name).await;
    }

    /// One saga.
    pub fn saga(&self, name: &str) -> Result<Saga, SagaError> {
        self.sagas.read().get(name).cloned().ok_or_else(|| SagaError::NoSaga { name: name.to_owned() })
    }

    /// All of them, by name.
    pub fn sagas(&self) -> Vec<Saga> {
        self.sagas.read().values().cloned().collect()
    }
}

impl Saga {
    /// What it runs from.
    pub fn spec(&self) -> &SagaSpec {
        &self.context.spec
    }

    /// Its progress and its controls as a whole.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Its spec with a new script, which takes no event so far that the old one would not have. It must have been halted.
    pub fn changed(&self, outline: SagaOutline) -> Result<SagaSpec, ReadError> {
        let (old, floor) = (self.spec().clone(), self.consumer.checkpoint()?.unwrap_or_default());
        let uptake = old.uptake.changed(outline.selector, self.context.store.head(), floor);
        Ok(SagaSpec { text: outline.text, upcasters: outline.upcasters, uptake, ..old })
    }

    /// One instance as the log has it. This blocks.
    pub fn instance(&self, key: &str) -> Result<InstanceView, SagaError> {
        view::of(&self.context, key)
    }

    /// Some of its instances, by key. This blocks.
    pub fn instances(&self, listing: &Listing) -> Result<Vec<Summary>, SagaError> {
        self.context.agenda.lock().list(&self.context.store, listing)
    }

    /// The instances that have taken any of `events`, with the steps that belong with them. This blocks.
    pub fn trace(&self, correlation: &str, events: &[Event]) -> Result<Vec<TracedInstance>, SagaError> {
        traced::find(&self.context, correlation, events)
    }

    /// Returns once that is durable.
    pub async fn intervene(&self, key: &str, intervention: Intervention) -> Result<(), SagaError> {
        self.tell(|reply| News::Intervention(key.to_owned(), intervention, reply)).await?
    }

    /// Has it do all that is due now, and says what is left.
    pub async fn activity(&self) -> Result<Activity, SagaError> {
        self.tell(News::Inquiry).await
    }

    /// Stands in for the receiver of a command, where there is no relay.
    pub fn answer(&self, command: Uuid, is_rejected: bool, reply: Box<RawValue>) {
        let outcome = if is_rejected { Outcome::Rejected } else { Outcome::Done };
        self.context.news.send(News::Outcome(command, outcome(Reply::Json(reply)))).ok();
    }

    async fn tell<T>(&self, news: impl FnOnce(oneshot::Sender<T>) -> News) -> Result<T, SagaError> {
        let (reply, answer) = oneshot::channel();
        self.context.news.send(news(reply)).ok();
        // What nobody waits for any more is not carried out.
        tokio::select! {
            biased;
            answer = answer => answer.map_err(|_| SagaError::NotRunning),
            () = self.consumer.until(|state| state != State::Running) => Err(SagaError::NotRunning),
        }
    }
}
