//! The definitions in the log, and what runs from them.
//!
//! - Changes are made one at a time. All of a change's records are one append.
//! - What a definition runs is stopped before that append, and afterwards runs from whatever the log then says.

mod files;
mod record;

use std::collections::BTreeMap;

use annals_consumers::{Consumers, State};
use annals_projections::{ClearError, Clearing, Options, Projection, Spec};
use annals_script::ScriptError;
use annals_store::{Append, Event, ReadOptions, Store};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

pub(crate) use files::{check_name, name_of};
use record::{Definition, Kind, Record, STREAM};

use crate::Error;

const MOST_DEFINITIONS: usize = 1000;

/// Why a definition was not changed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum DefinitionError {
    /// Each file at fault. Never empty.
    #[error("{}", .0.iter().map(ScriptError::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<ScriptError>),
    #[error("there is a projection named {name} already; update it, or choose another name")]
    Exists { name: String },
    #[error("projection {name} is running; disable it first")]
    Running { name: String },
    #[error("{name} is answered from the index, so it is always running and cannot be changed")]
    System { name: String },
}

/// What a removal does with the streams that a projection has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// They become ordinary streams.
    Keep,
    /// They are deleted, except for its `$projections-` streams.
    DeleteEmitted,
    /// They are deleted.
    Delete,
}

pub(crate) struct Definitions {
    consumers: Consumers,
    runtime: Handle,
    changing: Mutex<()>,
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

impl Definitions {
    /// Starts what the log defines, after finishing any removal of output that a crash interrupted.
    pub fn open(consumers: Consumers, runtime: Handle) -> Result<Self, Error> {
        let (mut definitions, mut clearings) = (BTreeMap::new(), Vec::new());
        for record in consumers.store().read_records(STREAM, ReadOptions::default(), Event::data)? {
            match record? {
                Record::Saved(definition) => drop(definitions.insert(definition.name.clone(), definition)),
                Record::Removed { name, .. } => drop(definitions.remove(&name)),
                Record::Clearing(clearing) => clearings.push(clearing),
                Record::Cleared(done) => clearings.retain(|clearing| *clearing != done),
            }
        }
        let (changing, entries, clearings) = (Mutex::default(), RwLock::default(), Mutex::new(clearings));
        let opened = Self { consumers, runtime, changing, clearings, entries };
        opened.clear()?;
        definitions.into_values().try_for_each(|definition| opened.run(definition))?;
        Ok(opened)
    }

    pub fn get(&self, name: &str) -> Result<Entry, Error> {
        if annals_projections::SYSTEM.contains(&name) {
            return Err(DefinitionError::System { name: name.to_owned() }.into());
        }
        let missing =
            || Error::NoConsumer { kind: annals_projections::KIND.to_owned(), name: name.to_owned() };
        self.entries.read().get(name).cloned().ok_or_else(missing)
    }

    pub fn list(&self) -> Vec<Entry> {
        self.entries.read().values().cloned().collect()
    }

    /// Makes the edits that `decide` returns, all or none. This blocks.
    pub fn change<T>(&self, decide: impl FnOnce(&Self) -> Result<(Vec<Edit>, T), Error>) -> Result<T, Error> {
        let _alone = self.changing.lock();
        let (edits, decided) = decide(self)?;
        let added = edits.iter().filter(|edit| self.get(edit.name()).is_err()).count();
        if added > 0 && self.entries.read().len() + added > MOST_DEFINITIONS {
            return Err(Error::Invalid(format!(
                "there would be more than {MOST_DEFINITIONS} definitions; remove some"
            )));
        }
        let old: Vec<_> = edits.iter().filter_map(|edit| self.get(edit.name()).ok()).collect();
        let (mut append, mut records) = (Append::new(), Vec::new());
        let first = self.store().stream_length(STREAM)?;
        for edit in edits {
            let number = first + records.len() as u64;
            records.extend(self.records_of(edit, number, &mut append)?);
        }
        if records.is_empty() {
            return Ok(decided);
        }
        records.iter().try_for_each(|record| record.add_to(&mut append))?;

        old.iter().for_each(|entry| self.halt(entry));
        if let Err(error) = self.store().append(append) {
            old.iter().try_for_each(|entry| self.run(entry.definition()))?;
            return Err(error.into());
        }
        // Each is carried out whatever became of the one before, since the log has them all.
        let outcomes: Vec<_> = records.into_iter().map(|record| self.carry_out(record)).collect();
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| decided)
    }

    /// Starts everything again from its checkpoint. This blocks.
    pub fn restart(&self) -> Result<(), Error> {
        let _alone = self.changing.lock();
        self.list().iter().try_for_each(|entry| {
            self.halt(entry);
            self.run(entry.definition())
        })
    }

    fn halt(&self, entry: &Entry) {
        self.runtime.block_on(self.consumers.halt(annals_projections::KIND, &entry.projection.spec().name));
    }

    /// `number` is one that no other record has had.
    fn records_of(&self, edit: Edit, number: u64, append: &mut Append) -> Result<Vec<Record>, Error> {
        let saved = |name, text, options, (first_run, run)| {
            Record::Saved(Definition {
                name,
                text,
                kind: Kind::Projection(options),
                first_run,
                run,
                version: number,
            })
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
                let removed =
                    Record::Removed { kind: annals_projections::KIND.to_owned(), name: spec.name.clone() };
                let clearing =
                    (output != Output::Keep).then(|| spec.clearing(output == Output::DeleteEmitted));
                [removed].into_iter().chain(clearing.map(Record::Clearing)).collect()
            }
        })
    }

    fn carry_out(&self, record: Record) -> Result<(), Error> {
        match record {
            Record::Saved(definition) => self.run(definition),
            Record::Removed { kind, name } => {
                self.entries.write().remove(&name);
                self.runtime.block_on(self.consumers.stop(&kind, &name));
                Ok(())
            }
            Record::Clearing(clearing) => {
                self.clearings.lock().push(clearing);
                self.clear()
            }
            Record::Cleared(_) => Ok(()),
        }
    }

    fn run(&self, definition: Definition) -> Result<(), Error> {
        self.clear()?;
        let Definition { name, text, kind: Kind::Projection(options), first_run, run, version } = definition;
        let spec = Spec { name: name.clone(), text, first_run, run, options };
        let projection = Projection::start(&self.consumers, spec)?;
        self.entries.write().insert(name, Entry { projection, version });
        Ok(())
    }

    fn clear(&self) -> Result<(), Error> {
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
    fn definition(&self) -> Definition {
        let Spec { name, text, first_run, run, options } = self.projection.spec().clone();
        Definition { name, text, kind: Kind::Projection(options), first_run, run, version: self.version }
    }
}

impl Edit {
    fn name(&self) -> &str {
        match self {
            Self::Save { name, .. } => name,
            Self::Reset(entry) | Self::Remove(entry, _) => &entry.projection.spec().name,
        }
    }
}
