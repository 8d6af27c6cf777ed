//! The sinks and sources among the definitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_consumers::{Consumer, Consumers};
use annals_relay::{Relay, SINK, SOURCE, Sink, SinkOutline, SinkSpec, Source, SourceSpec};
use parking_lot::RwLock;
use tokio::runtime::Handle;

use super::Kind;
use super::record::Record;
use crate::Error;

pub(crate) struct Relays {
    pub relay: Relay,
    consumers: Consumers,
    runtime: Handle,
    sinks: RwLock<BTreeMap<String, Sink>>,
    sources: RwLock<BTreeMap<String, Arc<Source>>>,
}

pub(crate) enum Edit {
    SaveSink(Box<SinkOutline>),
    /// It sends all again, from where it first started.
    ResetSink,
    SaveSource(String),
    Remove(Kind),
}

impl Edit {
    pub fn kind(&self) -> Kind {
        match self {
            Self::SaveSink(_) | Self::ResetSink => Kind::Sink,
            Self::SaveSource(_) => Kind::Source,
            Self::Remove(kind) => *kind,
        }
    }
}

impl Relays {
    pub fn new(relay: Relay, consumers: Consumers, runtime: Handle) -> Self {
        Self { relay, consumers, runtime, sinks: RwLock::default(), sources: RwLock::default() }
    }

    pub fn sink(&self, name: &str) -> Result<Sink, Error> {
        self.sinks
            .read()
            .get(name)
            .cloned()
            .ok_or_else(|| Error::NoConsumer { kind: SINK.to_owned(), name: name.to_owned() })
    }

    pub fn source(&self, name: &str) -> Option<Arc<Source>> {
        self.sources.read().get(name).cloned()
    }

    pub fn sinks(&self) -> Vec<Sink> {
        self.sinks.read().values().cloned().collect()
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.sources.read().values().cloned().collect()
    }

    pub(super) fn stored(&self, kind: Kind, name: &str) -> Option<Record> {
        match kind {
            Kind::Sink => self.sink(name).ok().map(|sink| Record::Sink(sink.spec().clone().into())),
            _ => self.source(name).map(|source| Record::Source(source.spec().clone())),
        }
    }

    /// What it changes must have been halted.
    pub(super) fn record_of(&self, name: String, edit: Edit, number: u64) -> Result<Record, Error> {
        Ok(match edit {
            Edit::SaveSink(outline) => Record::Sink(Box::new(match self.sink(&name) {
                Ok(old) => old.changed(*outline),
                Err(_) => SinkSpec::new(*outline, number, self.consumers.store().head()),
            })),
            Edit::ResetSink => Record::Sink(self.sink(&name)?.restarted(number).into()),
            Edit::SaveSource(text) => Record::Source(SourceSpec {
                run: self.source(&name).map_or(number, |old| old.spec().run),
                name,
                text,
            }),
            Edit::Remove(kind) => Record::Removed { kind: kind.name().to_owned(), name },
        })
    }

    pub(super) fn halt(&self, kind: Kind, name: &str) {
        self.consumers
            .get(kind.name(), name)
            .iter()
            .for_each(|consumer: &Consumer| self.runtime.block_on(consumer.halt()));
    }

    pub(super) fn run_sink(&self, spec: SinkSpec) -> Result<(), Error> {
        let sink = self.relay.start_sink(spec)?;
        self.sinks.write().insert(sink.spec().name.clone(), sink);
        Ok(())
    }

    pub(super) fn run_source(&self, spec: SourceSpec) -> Result<(), Error> {
        let source = self.relay.start_source(spec)?;
        self.sources.write().insert(source.spec().name.clone(), source.into());
        Ok(())
    }

    pub(super) fn remove(&self, kind: Kind, name: &str) {
        match kind.name() {
            SOURCE => drop(self.sources.write().remove(name)),
            _ => drop(self.sinks.write().remove(name)),
        }
        self.runtime.block_on(self.consumers.stop(kind.name(), name));
    }
}
