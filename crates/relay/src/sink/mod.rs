//! Sinks, which send the log's events to another system.

mod link;
mod log;
mod outgoing;
mod pump;
mod script;

use std::sync::Arc;

use annals_consumers::{Consumer, Remote, RemotePlan};
use annals_script::{ScriptError, UpcastScripts};
use annals_store::{Event, Position, ReadError, Selector, Store};
use pump::Pump;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use log::Logged;
pub use script::SinkOutline;

use crate::cloudevent::{Binding, Mode};
use crate::{Relay, transport};

/// Their kind, as consumers and as definitions.
pub const SINK: &str = "sink";
/// How many messages are under way. Over HTTP each takes a connection, and one of the receiver's workers.
const WEBHOOK_ROOM: usize = 32;
const BROKER_ROOM: usize = 1000;

/// A sink as the log has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SinkSpec {
    /// Its name.
    pub name: String,
    /// Its script.
    pub text: String,
    /// The server's upcasters, as they were when it was last applied.
    pub upcasters: UpcastScripts,
    /// A number that no earlier life of it has had.
    pub run: u64,
    /// The log's head when it was made. It sends every later event, even one that is deleted by then.
    since: u64,
    /// The position that it starts at.
    first: u64,
    takes: Takes,
    /// What it took up to each change that it had not caught up with. An event is due if it was when it came.
    earlier: Vec<(u64, Takes)>,
}

/// A selector as it is stored, so that a sink whose script no longer loads still knows its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Takes {
    streams: Vec<String>,
    categories: Vec<String>,
    types: Vec<String>,
    tags: Vec<String>,
}

/// A running sink. Clones share it.
#[derive(Clone)]
pub struct Sink {
    spec: Arc<SinkSpec>,
    remote: Remote,
    store: Store,
    is_due: Arc<dyn Fn(&Event) -> bool + Send + Sync>,
}

impl Takes {
    fn of(Selector { streams, categories, types, tags, .. }: Selector) -> Self {
        Self { streams, categories, types, tags }
    }

    fn selector(&self) -> Selector {
        let Self { streams, categories, types, tags } = self.clone();
        Selector { streams, categories, types, tags, ..Selector::default() }
    }
}

impl SinkSpec {
    /// `head` is the log's.
    pub fn new(outline: SinkOutline, run: u64, head: Position) -> Self {
        let (first, takes) = (if outline.starts_now { head.0 + 1 } else { 1 }, Takes::of(outline.selector));
        Self {
            name: outline.name,
            text: outline.text,
            upcasters: outline.upcasters,
            run,
            since: head.0,
            first,
            takes,
            earlier: Vec::new(),
        }
    }

    /// What it takes up to each position.
    fn eras(&self) -> impl Iterator<Item = (u64, Selector)> {
        let earlier = self.earlier.iter().map(|(until, takes)| (*until, takes.selector()));
        earlier.chain([(u64::MAX, self.takes.selector())])
    }
}

impl Relay {
    /// Loads a sink's script, storing and sending nothing. This blocks.
    pub fn check_sink(
        &self,
        name: &str,
        text: &str,
        upcasters: &UpcastScripts,
    ) -> Result<SinkOutline, ScriptError> {
        self.load_sink(name, text, upcasters).map(|(outline, ..)| outline)
    }

    fn load_sink(
        &self,
        name: &str,
        text: &str,
        upcasters: &UpcastScripts,
    ) -> Result<(SinkOutline, link::Link, Binding), ScriptError> {
        let (outline, refuse) = (script::outline(name, text, upcasters)?, |cause: String| {
            ScriptError::new(&script::file(name), cause)
        });
        let connection =
            self.connections.get(&outline.connection).map_err(|error| refuse(error.to_string()))?;
        let binding = transport::binding(connection)
            .map_err(|cause| refuse(format!("the connection {} {cause}", outline.connection)))?;
        Ok((outline, link::Link::new(connection.clone()), binding))
    }

    /// Runs a sink from its checkpoint. One that does not load is there too, as faulted. This blocks while the script loads.
    pub fn start_sink(&self, spec: SinkSpec) -> Result<Sink, ReadError> {
        let loaded = self.load_sink(&spec.name, &spec.text, &spec.upcasters);
        let eras: Vec<_> = spec.eras().collect();
        let is_due = Arc::new(move |event: &Event| {
            let is_internal = event.is_system() || event.event_type().starts_with('$');
            let era = eras.iter().find(|(until, _)| event.position().0 <= *until);
            !is_internal && era.is_some_and(|(_, selector)| selector.matches(event))
        });
        let is_webhook = loaded.as_ref().is_ok_and(|(.., binding)| *binding == Binding::Http);
        let room = if is_webhook { WEBHOOK_ROOM } else { BROKER_ROOM };
        let plan = RemotePlan {
            run: spec.run,
            source: annals_consumers::Source::LogSince(
                Position(spec.since),
                spec.eras().map(|(_, selector)| selector).collect(),
            ),
            is_due: is_due.clone(),
            first: spec.first,
            room,
            fault: loaded.as_ref().err().map(ToString::to_string),
        };
        let remote = self.consumers.start_remote(SINK, &spec.name, plan)?;
        if let Ok((outline, link, _)) = loaded {
            // A webhook's signature covers only its body.
            let mode = outline.mode.unwrap_or(if is_webhook { Mode::Structured } else { Mode::Binary });
            let (remote, run, turns) = (remote.clone(), spec.run, Semaphore::new(room));
            self.runtime.spawn(Pump { remote, outline, link, mode, run, turns }.run());
        }
        Ok(Sink { spec: spec.into(), remote, store: self.consumers.store().clone(), is_due })
    }
}

impl Sink {
    /// What it runs from.
    pub fn spec(&self) -> &SinkSpec {
        &self.spec
    }

    /// Its progress and its controls.
    pub fn consumer(&self) -> &Consumer {
        self.remote.consumer()
    }

    /// Its spec with a new script, which takes no event so far that the old one would not have. It must have been halted.
    pub fn changed(&self, outline: SinkOutline) -> SinkSpec {
        let (old, takes, floor) =
            (SinkSpec::clone(&self.spec), Takes::of(outline.selector), self.remote.history().floor());
        let mut earlier = old.earlier.clone();
        earlier.extend((takes != old.takes).then(|| (self.store.head().0, old.takes.clone())));
        earlier.retain(|(until, _)| *until >= floor);
        SinkSpec { text: outline.text, upcasters: outline.upcasters, takes, earlier, ..old }
    }

    /// Its spec for sending all again, from where it first started.
    pub fn restarted(&self, run: u64) -> SinkSpec {
        SinkSpec { run, since: self.store.head().0, earlier: Vec::new(), ..SinkSpec::clone(&self.spec) }
    }
}
