//! One version of a model, running.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use annals_consumers::{
    Backoff, Batch, Checkpointing, Consumer, Failure, Handler, Mark, Plan, Source, WhenExhausted,
};
use annals_script::{ScriptError, Stuck, UpcastScripts};
use annals_store::{Append, Position, ReadError, ReadOptions, Selector, Store, Timestamp};
use serde::{Deserialize, Serialize};

use crate::db::Lent;
use crate::handling::{self, Handling, failure, file};
use crate::outline::Until;
use crate::statement::Statement;
use crate::target::{Target, TargetError};
use crate::{KIND, Outline, Site};

/// What a version of a model is made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    /// A number that is higher than any earlier version's.
    pub run: u64,
    /// The log's head when it was made. It is given every later event, and those up to here that are not hidden.
    pub since: u64,
    /// Its script.
    pub text: String,
    /// The server's upcasters, as they were when it was last applied.
    pub upcasters: UpcastScripts,
}

/// What a version is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It answers queries, and its consumer has the model's name.
    Serving,
    /// It is being built to take over. Its consumer's name ends with `@next`.
    Next,
}

/// One version of a model, running. Clones share it.
#[derive(Clone)]
pub struct Version {
    consumer: Consumer,
    loaded: Result<Arc<Loaded>, ScriptError>,
}

pub(crate) struct Loaded {
    pub outline: Outline,
    pub target: Arc<dyn Target>,
    pub views: Vec<(String, Statement)>,
    /// The position that `until` stands for.
    pub last: Option<u64>,
}

impl Role {
    /// What its consumer's name has after the model's.
    pub fn suffix(self) -> &'static str {
        if self == Self::Next { "@next" } else { "" }
    }
}

impl Site {
    /// Loads a model and tries its schema and views out, storing nothing. A server that cannot be reached is not asked.
    /// This blocks.
    pub fn check(&self, name: &str, text: &str, upcasters: &UpcastScripts) -> Result<Outline, ScriptError> {
        // A run that no version will have.
        let loaded = self.load(
            name,
            &Build {
                run: u64::from(u32::MAX),
                since: 0,
                text: text.to_owned(),
                upcasters: upcasters.clone(),
            },
        )?;
        let views: Vec<_> = loaded.views.iter().map(|(name, view)| (&**name, view.clone())).collect();
        match loaded.target.try_out(&views) {
            Ok(()) | Err(TargetError::Unavailable(_)) => Ok(loaded.outline),
            Err(error) => Err(ScriptError::new(&file(name), error)),
        }
    }

    fn load(&self, name: &str, build: &Build) -> Result<Loaded, ScriptError> {
        let (outline, refuse) =
            (handling::outline(name, build.clone())?, |cause| ScriptError::new(&file(name), cause));
        let target = self.target(name, build.run, &outline).map_err(refuse)?;
        let views = outline.views.iter().map(|(view, text)| {
            let statement =
                target.dialect().statement(text).map_err(|cause| format!("in the view {view}: {cause}"))?;
            Ok((view.clone(), statement))
        });
        let views = views.collect::<Result<_, String>>().map_err(refuse)?;
        let last = outline
            .until
            .map(|until| position_of(self.consumers.store(), until))
            .transpose()
            .map_err(refuse)?;
        Ok(Loaded { outline, target, views, last })
    }

    /// Runs a version from its target's checkpoint. One that does not load is there too, as faulted. If a handler fails on
    /// an event whose position is among `skipped`, that event is parked. This blocks while the script loads.
    pub fn start(
        &self,
        name: &str,
        build: &Build,
        role: Role,
        skipped: &BTreeSet<u64>,
    ) -> Result<Version, ReadError> {
        let loaded = self.load(name, build).map(Arc::new);
        let plan = Plan {
            source: Source::LogSince(
                Position(build.since),
                loaded.as_ref().map(|loaded| loaded.outline.selectors.clone()).unwrap_or_default(),
            ),
            run: build.run,
            suffix: role.suffix(),
            first: 1,
            last: loaded.as_ref().ok().and_then(|loaded| loaded.last),
            paused: false,
            resolve_links: false,
            retries: 0,
            backoff: Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) },
            when_exhausted: WhenExhausted::FaultUnless(skipped.clone()),
        };
        let handler = Filling {
            name: name.to_owned(),
            build: build.clone(),
            role,
            store: self.consumers.store().clone(),
            loaded: loaded.clone(),
            writer: None,
            handling: None,
            stuck: Stuck::default(),
        };
        Ok(Version { consumer: self.consumers.start(KIND, name, plan, handler)?, loaded })
    }
}

fn position_of(store: &Store, until: Until) -> Result<u64, String> {
    let head = store.head().0;
    match until {
        Until::Position(position) if position <= head => Ok(position),
        Until::Position(position) => {
            Err(format!("`until` is {position}, and the log ends at {head}; give a past position"))
        }
        Until::Time(time) if time > Timestamp::now() => {
            Err(format!("`until` is {time}, which is yet to come; give a past time"))
        }
        Until::Time(time) => {
            let reader =
                store.read(Selector::default(), ReadOptions { as_of: Some(time), ..Default::default() });
            reader.map(|reader| reader.head().0).map_err(|error| error.to_string())
        }
    }
}

impl Version {
    /// Its progress and its controls.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// What its script says, or why that does not load.
    pub fn outline(&self) -> Result<&Outline, &ScriptError> {
        self.loaded.as_ref().map(|loaded| &loaded.outline)
    }

    /// The position that it stops at, if it has `until`.
    pub fn last(&self) -> Option<u64> {
        self.loaded.as_ref().ok()?.last
    }

    pub(crate) fn loaded(&self) -> Result<&Loaded, &ScriptError> {
        self.loaded.as_deref()
    }

    /// Drops what this server keeps of it, and with `remote_too`, what is in another. Its consumer must have stopped.
    /// The error says what is left. This blocks.
    pub fn destroy(&self, remote_too: bool) -> Result<(), String> {
        self.loaded
            .as_ref()
            .map_or(Ok(()), |loaded| loaded.target.destroy(remote_too).map_err(|error| error.to_string()))
    }

    /// Whether both are kept in the same database, cluster or folder.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.outline().ok().zip(other.outline().ok()).is_some_and(|(own, other)| own.into == other.into)
    }
}

/// A version as the consumer runtime sees it. Its script has a thread only once there is work for it.
struct Filling {
    name: String,
    build: Build,
    role: Role,
    store: Store,
    loaded: Result<Arc<Loaded>, ScriptError>,
    writer: Option<Lent>,
    handling: Option<Handling>,
    stuck: Stuck,
}

impl Filling {
    fn loaded(&self) -> Result<Arc<Loaded>, Failure> {
        self.loaded.clone().map_err(|error| Failure::Event { index: None, reason: error.to_string() })
    }

    /// Ends the script, and returns the writer, whose transaction may be open.
    fn let_go(&mut self) -> Option<Lent> {
        self.handling = None;
        self.writer.take()
    }

    async fn fill(&mut self, batch: &Batch) -> Result<usize, Failure> {
        let at = |index, error: ScriptError| Failure::Event { index, reason: error.to_string() };
        self.stuck.check(batch.events()).map_err(|(index, error)| at(index, error))?;
        if let (None, Some(writer)) = (&self.handling, self.writer.clone()) {
            let started =
                handling::start(&self.name, self.build.clone(), writer, self.loaded()?.target.dialect());
            self.handling = Some(started.map_err(|error| at(None, error))?);
        }
        let handling = self.handling.as_mut().expect("the runtime begins again after every failure");
        let handled =
            handling.ask_async(batch.clone()).await.map_err(|lost| self.stuck.note(lost, batch.events()));
        handled.map_err(|(index, error)| at(index, error))?
    }
}

impl Handler for Filling {
    fn begin(&mut self) -> Result<Checkpointing, Failure> {
        self.let_go().iter().for_each(Lent::take_back);
        let (target, failed) = (self.loaded()?.target.clone(), |error| failure(&file(&self.name), error));
        // A target that is ahead of the log was built from one that has since been restored to an earlier state.
        let (writer, mark) =
            target.open(&|mark: Mark| mark.next <= self.store.head().0 + 1).map_err(failed)?;
        // So that a version which cannot take over faults while the old one still answers.
        target.publish(self.role == Role::Next).map_err(failed)?;
        self.writer = Some(Lent::new(writer));
        Ok(Checkpointing::InTarget(mark))
    }

    async fn handle(&mut self, batch: &Batch, _: &mut Append) -> Result<usize, Failure> {
        let filled = self.fill(batch).await;
        if filled.is_err()
            && let Some(writer) = self.let_go()
        {
            // So that a model which has stopped holds no locks.
            tokio::task::spawn_blocking(move || writer.take_back()).await.ok();
        }
        filled
    }
}
