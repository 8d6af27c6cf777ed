//! A running projection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use annals_consumers::{
    Backoff, Batch, Checkpointing, Consumer, Consumers, Failure, Handler, Plan, Source, WhenExhausted,
    blocking,
};
use annals_script::{Lost, ScriptError, Stuck};
use annals_store::{Append, ReadError};

use crate::keeper::Keeper;
use crate::runner::{Runner, Stop};
use crate::states::{Key, Record, States};
use crate::{KIND, Spec};

/// A running projection. Clones share it.
#[derive(Clone)]
pub struct Projection {
    spec: Arc<Spec>,
    consumer: Consumer,
    states: States,
    load_error: Option<ScriptError>,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Counters {
    busy_micros: AtomicU64,
    cached: AtomicU64,
}

/// What is wanted of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// What its handlers have made.
    State,
    /// That, after `transformBy` and `filterBy`.
    Result,
}

impl View {
    fn of(self, record: &Record) -> Option<String> {
        if self == Self::State { record.state() } else { record.result() }.map(str::to_owned)
    }
}

impl Projection {
    /// Runs it from its checkpoint. One whose script does not load is there too, as faulted. This blocks while it loads.
    pub fn start(consumers: &Consumers, spec: Spec) -> Result<Self, ReadError> {
        let (spec, store) = (Arc::new(spec), consumers.store());
        let states = States::new(store.clone(), spec.run);
        let keeper = Keeper::Log(store.clone(), states.clone());
        let inputs = Runner::start(&spec.file(), spec.clone(), keeper.clone()).map(|runner| runner.inputs);
        let plan = Plan {
            source: Source::Log(inputs.as_ref().map(|inputs| inputs.selectors()).unwrap_or_default()),
            run: spec.run,
            suffix: "",
            first: 1,
            last: spec.options.last,
            paused: spec.options.paused,
            resolve_links: inputs.as_ref().is_ok_and(|inputs| inputs.resolves_links()),
            // A script does the same each time.
            retries: 0,
            backoff: Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) },
            when_exhausted: WhenExhausted::FaultUnless([].into()),
        };
        let (load_error, counters) = (inputs.err(), Arc::<Counters>::default());
        let handler = Folding {
            spec: spec.clone(),
            keeper,
            load_error: load_error.clone(),
            counters: counters.clone(),
            runner: None,
            stuck: Stuck::default(),
        };
        let consumer = consumers.start(KIND, &spec.name, plan, handler)?;
        Ok(Self { spec, consumer, states, load_error, counters })
    }

    /// What it is made from.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Its progress and its controls.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Why its script does not load, if it does not.
    pub fn load_error(&self) -> Option<&ScriptError> {
        self.load_error.as_ref()
    }

    /// Whether it has ever had a partition.
    pub fn has_run(&self) -> bool {
        self.states.partitions().is_ok_and(|mut lists| lists.next().is_some())
    }

    /// The time that its batches have taken since it was started.
    pub fn busy(&self) -> Duration {
        Duration::from_micros(self.counters.busy_micros.load(Relaxed))
    }

    /// How many of its partitions are in memory.
    pub fn cached(&self) -> u64 {
        self.counters.cached.load(Relaxed)
    }

    /// A partition as JSON, as last committed. The empty name is that of a projection with no partitions, and
    /// otherwise gives the shared state.
    pub fn view(&self, view: View, partition: &str) -> Result<Option<String>, ReadError> {
        let stored = match self.states.load(Key::Partition(partition))? {
            None if partition.is_empty() => self.states.load(Key::Shared)?,
            stored => stored,
        };
        Ok(stored.and_then(|stored| view.of(&stored.record)))
    }

    /// Each partition that has a `view`, with that as JSON, oldest first. Each is as it is when it is reached.
    pub fn views(
        &self,
        view: View,
    ) -> Result<impl Iterator<Item = Result<(String, String), ReadError>> + use<>, ReadError> {
        let states = self.states.clone();
        let names = states.partitions()?.flat_map(|names| match names {
            Ok(names) => names.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(names.filter_map(move |name| {
            let found = name.and_then(|name| Ok((states.load(Key::Partition(&name))?, name)));
            found.map(|(stored, name)| Some((name, view.of(&stored?.record)?))).transpose()
        }))
    }
}

/// A projection as the consumer runtime sees it. Its script has a thread only once there is work for it.
struct Folding {
    spec: Arc<Spec>,
    keeper: Keeper,
    load_error: Option<ScriptError>,
    counters: Arc<Counters>,
    runner: Option<Runner>,
    stuck: Stuck,
}

impl Handler for Folding {
    fn begin(&mut self) -> Result<Checkpointing, Failure> {
        self.runner = None;
        self.counters.cached.store(0, Relaxed);
        self.load_error.clone().map_or(Ok(Checkpointing::InLog), |error| Err(failure((None, error.into()))))
    }

    async fn handle(&mut self, batch: &Batch, out: &mut Append) -> Result<usize, Failure> {
        let (began, events) = (Instant::now(), batch.events());
        self.stuck.check(events).map_err(|(index, error)| failure((index, error.into())))?;
        let mut runner = match self.runner.take() {
            Some(runner) => runner,
            None => {
                let (spec, keeper) = (self.spec.clone(), self.keeper.clone());
                let start = move || Runner::start(&spec.file(), spec, keeper);
                blocking(move || start().map_err(|error| failure((None, error.into())))).await?
            }
        };
        let folded = runner.fold_async(events.clone()).await;
        if let Err((_, Stop::Stuck(lost))) = &folded {
            self.stuck.note(lost.clone(), events);
        }
        let folded = folded.map_err(failure)?;
        (self.runner, *out) = (Some(runner), folded.append);
        self.counters.cached.store(folded.cached as u64, Relaxed);
        self.counters.busy_micros.fetch_add(began.elapsed().as_micros() as u64, Relaxed);
        Ok(folded.count)
    }
}

fn failure((index, stop): (Option<usize>, Stop)) -> Failure {
    match stop {
        Stop::Script(error) | Stop::Stuck(Lost { error, .. }) => {
            Failure::Event { index, reason: error.to_string() }
        }
        Stop::Read(error) => Failure::Unavailable(error.to_string()),
    }
}
