//! The projections among the definitions.

use std::collections::BTreeMap;

use annals_consumers::{Consumers, State};
use annals_projections::{ClearError, Clearing, KIND, Options, Projection, Spec};
use annals_store::{Append, Store};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use super::record::{Definition, Record};
use crate::{DefinitionError, Error, Output};

pub(crate) struct Projections {
    consumers: Consumers,
    runtime: Handle,
    /// What is recorded and not yet done. Nothing is started before it is, or its new output would go too.
    clearings: Mutex<Vec<Clearing>>,
    entries: RwLock<BTreeMap<String, Entry>>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub projection: Projection,
    /// It grows with each change.
    pub version: u64,
}

pub(crate) enum Edit {
    /// One that exists keeps its progress.
    Save {
        name: String,
        text: String,
        options: Options,
    },
    Reset(Entry),
    Remove(Entry, Output),
}

impl Projections {
    /// `clearings` are those that a crash interrupted.
    pub fn new(consumers: Consumers, runtime: Handle, clearings: Vec<Clearing>) -> Self {
        Self { consumers, runtime, clearings: Mutex::new(clearings), entries: RwLock::default() }
    }

    pub fn get(&self, name: &str) -> Result<Entry, Error> {
        if annals_projections::SYSTEM.contains(&name) {
            return Err(DefinitionError::System { name: name.to_owned() }.into());
        }
        let missing = || Error::NoConsumer { kind: KIND.to_owned(), name: name.to_owned() };
        self.entries.read().get(name).cloned().ok_or_else(missing)
    }

    pub fn list(&self) -> Vec<Entry> {
        self.entries.read().values().cloned().collect()
    }

    pub(super) fn halt(&self, name: &str) {
        self.get(name).iter().for_each(|entry| self.runtime.block_on(entry.projection.consumer().halt()));
    }

    pub(super) fn records_of(
        &self,
        edit: Edit,
        number: u64,
        append: &mut Append,
    ) -> Result<Vec<Record>, Error> {
        let saved = |name, text, options, (first_run, run)| {
            Record::Saved(Definition { name, text, options, first_run, run, version: number })
        };
        Ok(match edit {
            Edit::Save { name, text, options } => {
                let runs = |old: Entry| (old.projection.spec().first_run, old.projection.spec().run);
                let runs = self.get(&name).map_or((number, number), runs);
                vec![saved(name, text, options, runs)]
            }
            Edit::Reset(Entry { projection, .. }) => {
                let Spec { name, text, options, first_run, .. } = projection.spec().clone();
                let paused = projection.consumer().status()?.state == State::Paused;
                let options =
                    Options { paused, last: options.last.map(|_| self.store().head().0), ..options };
                vec![
                    Record::Clearing(projection.spec().clearing(false)),
                    saved(name, text, options, (first_run, number)),
                ]
            }
            Edit::Remove(Entry { projection, .. }, output) => {
                let spec = projection.spec();
                spec.retire(append)?;
                let removed = Record::Removed { kind: KIND.to_owned(), name: spec.name.clone() };
                let clearing =
                    (output != Output::Keep).then(|| spec.clearing(output == Output::DeleteEmitted));
                [removed].into_iter().chain(clearing.map(Record::Clearing)).collect()
            }
        })
    }

    pub(super) fn remove(&self, name: &str) {
        self.entries.write().remove(name);
        self.runtime.block_on(self.consumers.stop(KIND, name));
    }

    pub(super) fn begin_clearing(&self, clearing: Clearing) -> Result<(), Error> {
        self.clearings.lock().push(clearing);
        self.clear()
    }

    pub(super) fn run(&self, definition: Definition) -> Result<(), Error> {
        self.clear()?;
        let Definition { name, text, options, first_run, run, version } = definition;
        let spec = Spec { name: name.clone(), text, first_run, run, options };
        let projection = Projection::start(&self.consumers, spec)?;
        self.entries.write().insert(name, Entry { projection, version });
        Ok(())
    }

    pub(super) fn clear(&self) -> Result<(), Error> {
        let mut clearings = self.clearings.lock();
        while let Some(clearing) = clearings.last() {
            clearing.carry_out(self.store()).map_err(|error| match error {
                ClearError::Read(error) => Error::from(error),
                ClearError::Append(error) => error.into(),
            })?;
            let mut append = Append::new();
            Record::Cleared(clearing.clone()).add_to(&mut append)?;
            self.store().append(append)?;
            clearings.pop();
        }
        Ok(())
    }

    fn store(&self) -> &Store {
        self.consumers.store()
    }
}

impl Entry {
    pub(super) fn definition(&self) -> Definition {
        let Spec { name, text, first_run, run, options } = self.projection.spec().clone();
        Definition { name, text, options, first_run, run, version: self.version }
    }
}

impl Edit {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Save { name, .. } => name,
            Self::Reset(entry) | Self::Remove(entry, _) => &entry.projection.spec().name,
        }
    }
}
