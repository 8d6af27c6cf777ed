//! The definitions in the log, and what runs from them.
//!
//! - Changes are made one at a time. All of a change's records are one append.
//! - What a definition runs is stopped before that append, and afterwards runs from whatever the log then says.

mod files;
pub(crate) mod models;
pub(crate) mod projections;
mod record;
pub(crate) mod relays;
mod switch;
pub(crate) mod workflows;

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_consumers::Consumers;
use annals_models::Site;
use annals_relay::Relay;
use annals_script::{ScriptError, UPCAST, UpcastScripts};
use annals_store::{Append, Event, ReadOptions, Store};
use annals_workflows::Workflows;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(crate) use files::{Kind, check_name, named_by};
use models::Models;
use projections::Projections;
use record::{Record, STREAM};
use relays::Relays;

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
    #[error("model {name} has not stopped at an event, so there is nothing to skip")]
    NothingToSkip { name: String },
}

/// What a removal does with what a definition has written: a projection's streams, or a model's tables in another server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// It stays.
    Keep,
    /// It is deleted, except for a projection's `$projections-` streams.
    DeleteEmitted,
    /// It is deleted.
    Delete,
}

pub(crate) struct Definitions {
    store: Store,
    changing: Mutex<()>,
    pub projections: Projections,
    pub models: Models,
    pub relays: Relays,
    pub workflows: Workflows,
    runtime: Handle,
}

pub(crate) enum Edit {
    Projection(projections::Edit),
    Model(String, models::Edit),
    Relay(String, relays::Edit),
    Workflow(String, workflows::Edit),
    /// With no text, it is removed. Each definition that sees events needs an edit of its own.
    Upcaster(String, Option<String>),
}

impl Definitions {
    /// Starts what the log defines.
    pub fn open(
        consumers: &Consumers,
        site: Site,
        relay: Relay,
        workflows: Workflows,
        runtime: &Handle,
    ) -> Result<Arc<Self>, Error> {
        let store = consumers.store().clone();
        let (mut newest, mut clearings) = (BTreeMap::new(), Vec::new());
        for record in store.read_records(STREAM, ReadOptions::default(), Event::data)? {
            match record? {
                Record::Clearing(clearing) => clearings.push(clearing),
                Record::Cleared(done) => clearings.retain(|clearing| *clearing != done),
                Record::Removed { kind, name } => drop(newest.remove(&(kind, name))),
                saved => {
                    drop(newest.insert(saved.key().expect("every other record saves a definition"), saved))
                }
            }
        }
        let opened = Arc::new_cyclic(|own| Self {
            store,
            changing: Mutex::default(),
            projections: Projections::new(consumers.clone(), runtime.clone(), clearings),
            models: Models::new(site, consumers.clone(), runtime.clone(), own.clone()),
            relays: Relays::new(relay, consumers.clone(), runtime.clone()),
            workflows,
            runtime: runtime.clone(),
        });
        opened.projections.clear()?;
        newest.into_values().try_for_each(|record| opened.carry_out(record))?;
        opened.models.tidy();
        opened.workflows.tidy();
        Ok(opened)
    }

    /// Makes the edits that `decide` returns, all or none. This blocks.
    pub fn change<T>(&self, decide: impl FnOnce(&Self) -> Result<(Vec<Edit>, T), Error>) -> Result<T, Error> {
        let _alone = self.changing.lock();
        let (edits, decided) = decide(self)?;
        let added = edits.iter().filter(|edit| self.stored(edit).is_none()).count();
        let present = self.projections.list().len()
            + self.models.list().len()
            + self.models.upcasters().len()
            + self.relays.sinks().len()
            + self.relays.sources().len()
            + self.workflows.aggregates().len()
            + self.workflows.sagas().len();
        if added > 0 && present + added > MOST_DEFINITIONS {
            return Err(Error::Invalid(format!(
                "there would be more than {MOST_DEFINITIONS} definitions; remove some"
            )));
        }
        let old: Vec<_> = edits.iter().filter_map(|edit| self.stored(edit)).collect();
        let old_workflows = old.iter().any(|record| matches!(record, Record::Aggregate(_) | Record::Saga(_)));
        old.iter().for_each(|record| self.halt(record));
        let (records, outcome) = match self.record(edits) {
            Ok(records) => (records, Ok(decided)),
            Err(error) => (old, Err(error)),
        };
        // Each is carried out whatever became of the one before, since the log has them all.
        let outcomes: Vec<_> = records.into_iter().map(|record| self.carry_out(record)).collect();
        if old_workflows {
            self.workflows.tidy();
        }
        outcome.and_then(|decided| outcomes.into_iter().collect::<Result<(), _>>().map(|()| decided))
    }

    /// Starts every projection again from its checkpoint. This blocks.
    pub fn restart_projections(&self) -> Result<(), Error> {
        let _alone = self.changing.lock();
        self.projections.list().iter().map(|entry| Record::Saved(entry.definition())).try_for_each(|record| {
            self.halt(&record);
            self.carry_out(record)
        })
    }

    /// The names of the aggregates, the sagas or the sinks.
    pub fn script_names(&self, kind: Kind) -> Vec<String> {
        match kind {
            Kind::Aggregate => self.workflows.aggregates().iter().map(|it| it.spec().name.clone()).collect(),
            Kind::Saga => self.workflows.sagas().iter().map(|it| it.spec().name.clone()).collect(),
            _ => self.relays.sinks().iter().map(|it| it.spec().name.clone()).collect(),
        }
    }

    /// The text of one of those, and its upcasters.
    pub fn script(&self, kind: Kind, name: &str) -> Option<(String, UpcastScripts)> {
        match if kind == Kind::Sink {
            self.relays.stored(kind, name)
        } else {
            self.stored_workflow(kind, name)
        }? {
            Record::Aggregate(spec) => Some((spec.text, spec.upcasters)),
            Record::Saga(spec) => Some((spec.text, spec.upcasters)),
            Record::Sink(spec) => Some((spec.text, spec.upcasters)),
            _ => None,
        }
    }

    /// The record of what `edit` changes, if that exists.
    fn stored(&self, edit: &Edit) -> Option<Record> {
        match edit {
            Edit::Projection(edit) => {
                self.projections.get(edit.name()).ok().map(|entry| Record::Saved(entry.definition()))
            }
            Edit::Model(name, _) => {
                self.models.get(name).ok().map(|model| Record::Model(model.stored.clone()))
            }
            Edit::Relay(name, edit) => self.relays.stored(edit.kind(), name),
            Edit::Workflow(name, edit) => self.stored_workflow(edit.kind(), name),
            Edit::Upcaster(name, _) => {
                self.models.upcasters().remove(name).map(|text| Record::Upcaster { name: name.clone(), text })
            }
        }
    }

    fn halt(&self, record: &Record) {
        match record {
            Record::Saved(definition) => self.projections.halt(&definition.name),
            Record::Model(stored) => self.models.halt(&stored.name),
            Record::Sink(spec) => self.relays.halt(Kind::Sink, &spec.name),
            Record::Source(spec) => self.relays.halt(Kind::Source, &spec.name),
            Record::Saga(spec) => self
                .workflows
                .saga(&spec.name)
                .iter()
                .for_each(|saga| self.runtime.block_on(saga.consumer().halt())),
            _ => {}
        }
    }

    fn record(&self, edits: Vec<Edit>) -> Result<Vec<Record>, Error> {
        let (mut append, mut records) = (Append::new(), Vec::new());
        let first = self.store.stream_length(STREAM)?;
        for edit in edits {
            // No other record has had this number.
            let number = first + records.len() as u64;
            match edit {
                Edit::Projection(edit) => {
                    records.extend(self.projections.records_of(edit, number, &mut append)?)
                }
                Edit::Model(name, edit) => records.push(self.models.record_of(name, edit, number)?),
                Edit::Relay(name, edit) => records.push(self.relays.record_of(name, edit, number)?),
                Edit::Workflow(name, edit) => records.push(self.workflow_record(name, edit, number)?),
                Edit::Upcaster(name, Some(text)) => records.push(Record::Upcaster { name, text }),
                Edit::Upcaster(name, None) => records.push(Record::Removed { kind: UPCAST.to_owned(), name }),
            }
        }
        if !records.is_empty() {
            records.iter().try_for_each(|record| record.add_to(&mut append))?;
            self.store.append(append)?;
        }
        Ok(records)
    }

    fn carry_out(&self, record: Record) -> Result<(), Error> {
        match record {
            Record::Saved(definition) => self.projections.run(definition)?,
            Record::Clearing(clearing) => self.projections.begin_clearing(clearing)?,
            Record::Cleared(_) => {}
            Record::Model(stored) => self.models.run(stored)?,
            Record::Sink(spec) => self.relays.run_sink(*spec)?,
            Record::Source(spec) => self.relays.run_source(spec)?,
            Record::Aggregate(spec) => self.workflows.run_aggregate(spec),
            Record::Saga(spec) => self.workflows.run_saga(*spec)?,
            Record::Upcaster { name, text } => self.models.set_upcaster(name, Some(text)),
            Record::Removed { kind, name } => match Kind::named(&kind) {
                Some(Kind::Projection) => self.projections.remove(&name),
                Some(Kind::Model) => self.models.remove(&name),
                Some(kind @ (Kind::Sink | Kind::Source)) => self.relays.remove(kind, &name),
                Some(Kind::Aggregate) => self.workflows.remove_aggregate(&name),
                Some(Kind::Saga) => self.runtime.block_on(self.workflows.remove_saga(&name)),
                Some(Kind::Upcast) | None => self.models.set_upcaster(name, None),
            },
        }
        Ok(())
    }
}
