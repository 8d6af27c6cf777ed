//! Sinks, which send the log's events to another system.

mod log;
mod outgoing;
mod pump;
mod script;

use std::sync::Arc;

use annals_consumers::{Consumer, Remote, RemotePlan, Uptake};
use annals_script::{ScriptError, UpcastScripts};
use annals_store::{Event, Position, ReadError, Store};
use pump::Pump;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use log::Logged;
pub use script::SinkOutline;

use crate::Relay;
use crate::cloudevent::{Binding, Mode};
use crate::link::Link;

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
    #[serde(flatten)]
    uptake: Uptake,
}

/// A running sink. Clones share it.
#[derive(Clone)]
pub struct Sink {
    spec: Arc<SinkSpec>,
    remote: Remote,
    store: Store,
    is_due: Arc<dyn Fn(&Event) -> bool + Send + Sync>,
}

impl SinkSpec {
    /// `head` is the log's.
    pub fn new(outline: SinkOutline, run: u64, head: Position) -> Self {
        let uptake = Uptake::new(outline.selector, outline.starts_now, head);
        Self { name: outline.name, text: outline.text, upcasters: outline.upcasters, run, uptake }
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
    ) -> Result<(SinkOutline, Link, Binding), ScriptError> {
        let outline = script::outline(name, text, upcasters)?;
        let (link, binding) =
            self.link(&outline.connection).map_err(|cause| ScriptError::new(&script::file(name), cause))?;
        Ok((outline, link, binding))
    }

    /// Runs a sink from its checkpoint. One that does not load is there too, as faulted. This blocks while the script loads.
    pub fn start_sink(&self, spec: SinkSpec) -> Result<Sink, ReadError> {
        let loaded = self.load_sink(&spec.name, &spec.text, &spec.upcasters);
        let is_due = Arc::new(spec.uptake.is_due());
        let is_webhook = loaded.as_ref().is_ok_and(|(.., binding)| *binding == Binding::Http);
        let room = if is_webhook { WEBHOOK_ROOM } else { BROKER_ROOM };
        let plan = RemotePlan {
            run: spec.run,
            source: annals_consumers::Source::LogSince(
                spec.uptake.since(),
                spec.uptake.eras().map(|(_, selector)| selector).collect(),
            ),
            is_due: is_due.clone(),
            first: spec.uptake.first(),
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
        let uptake =
            self.spec.uptake.changed(outline.selector, self.store.head(), self.remote.history().floor());
        SinkSpec { text: outline.text, upcasters: outline.upcasters, uptake, ..SinkSpec::clone(&self.spec) }
    }

    /// Its spec for sending all again, from where it first started.
    pub fn restarted(&self, run: u64) -> SinkSpec {
        SinkSpec { run, uptake: self.spec.uptake.restarted(self.store.head()), ..SinkSpec::clone(&self.spec) }
    }
}
