//! The models and upcasters among the definitions.
//!
//! A model's record has the version that answers, and any that is being built to take over. Each has its own copy of the
//! upcasters, so that the old one goes on unchanged meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use annals_consumers::Consumers;
use annals_models::{Build, KIND, Role, Site, Version, makes_same_data};
use annals_script::{UpcastScripts, upcast_types};
use annals_store::{ReadOptions, Selector};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::record::Record;
use super::{Definitions, switch};
use crate::Error;

pub(crate) struct Models {
    pub site: Site,
    consumers: Consumers,
    pub(super) runtime: Handle,
    definitions: Weak<Definitions>,
    running: RwLock<BTreeMap<String, Arc<Model>>>,
    upcasters: RwLock<UpcastScripts>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub name: String,
    pub serving: Build,
    pub next: Option<Build>,
    /// The positions of the events that an operator has let every version fail on.
    pub skipped: BTreeSet<u64>,
}

pub(crate) struct Model {
    pub stored: Stored,
    pub serving: Version,
    pub next: Option<Version>,
}

pub(crate) enum Edit {
    Save(Wanted),
    Rebuild,
    Skip(u64),
    /// The next version takes over.
    Switch,
    Remove,
}

/// What a model is to be.
pub(crate) struct Wanted {
    pub text: String,
    pub upcasters: UpcastScripts,
    /// What that text selects.
    pub from: Selector,
}

impl Stored {
    /// The one that was last applied.
    pub fn newest(&self) -> &Build {
        self.next.as_ref().unwrap_or(&self.serving)
    }
}

impl Model {
    pub fn newest(&self) -> &Version {
        self.next.as_ref().unwrap_or(&self.serving)
    }

    fn versions(&self) -> impl Iterator<Item = (u64, &Version)> {
        let next = self.stored.next.as_ref().map(|build| build.run).zip(self.next.as_ref());
        [(self.stored.serving.run, &self.serving)].into_iter().chain(next)
    }

    /// Drops all that is kept of a model that has been removed. The error says what is left.
    pub fn destroy(&self, remote_too: bool) -> Result<(), String> {
        self.next.iter().try_for_each(|next| next.destroy(true)).and(self.serving.destroy(remote_too))
    }
}

impl Models {
    pub fn new(site: Site, consumers: Consumers, runtime: Handle, definitions: Weak<Definitions>) -> Self {
        Self {
            site,
            consumers,
            runtime,
            definitions,
            running: RwLock::default(),
            upcasters: RwLock::default(),
        }
    }

    pub fn get(&self, name: &str) -> Result<Arc<Model>, Error> {
        let missing = || Error::NoConsumer { kind: KIND.to_owned(), name: name.to_owned() };
        self.running.read().get(name).cloned().ok_or_else(missing)
    }

    pub fn list(&self) -> Vec<Arc<Model>> {
        self.running.read().values().cloned().collect()
    }

    pub fn upcasters(&self) -> UpcastScripts {
        self.upcasters.read().clone()
    }

    pub(super) fn set_upcaster(&self, name: String, text: Option<String>) {
        let mut upcasters = self.upcasters.write();
        upcasters.remove(&name);
        upcasters.extend(text.map(|text| (name, text)));
    }

    /// Whether what `build` has made so far is what `wanted` would have made.
    pub fn will_do(&self, build: &Build, wanted: &Wanted) -> bool {
        let (old, new) = (&build.upcasters, &wanted.upcasters);
        let is_alike = old.keys().eq(new.keys())
            && old.values().zip(new.values()).all(|(old, new)| makes_same_data(old, new));
        makes_same_data(&build.text, &wanted.text)
            && (is_alike || self.has_met_no_upcaster(&wanted.from, [old, new]) == Some(true))
    }

    /// One upcaster can give any other its input, so only a model that has had events for none is sure to be unchanged.
    fn has_met_no_upcaster(&self, from: &Selector, sets: [&UpcastScripts; 2]) -> Option<bool> {
        let [old, new] = sets.map(|scripts| upcast_types(scripts.clone()).ok());
        let selector = Selector { types: [old?, new?].concat(), hidden: true, ..from.clone() };
        let first = ReadOptions { limit: Some(1), ..Default::default() };
        Some(selector.types.is_empty() || self.consumers.store().read(selector, first).ok()?.next().is_none())
    }

    /// The model must have been halted, so that it has not handled more by the time that this takes effect.
    pub(super) fn record_of(&self, name: String, edit: Edit, number: u64) -> Result<Record, Error> {
        let new = (number, self.consumers.store().head().0);
        let build = |(run, since), Wanted { text, upcasters, .. }| Build { run, since, text, upcasters };
        let stored = match (self.get(&name), edit) {
            (Err(_), Edit::Save(wanted)) => {
                Stored { name, serving: build(new, wanted), next: None, skipped: BTreeSet::new() }
            }
            (_, Edit::Remove) => return Ok(Record::Removed { kind: KIND.to_owned(), name }),
            (old, edit) => {
                let mut stored = old?.stored.clone();
                match edit {
                    Edit::Save(wanted)
                        if let Some(next) =
                            stored.next.as_ref().filter(|next| self.will_do(next, &wanted)) =>
                    {
                        stored.next = Some(build((next.run, next.since), wanted));
                    }
                    Edit::Save(wanted) if self.will_do(&stored.serving, &wanted) => {
                        (stored.serving, stored.next) =
                            (build((stored.serving.run, stored.serving.since), wanted), None);
                    }
                    Edit::Save(wanted) => stored.next = Some(build(new, wanted)),
                    Edit::Rebuild => {
                        stored.next = Some(Build { run: new.0, since: new.1, ..stored.newest().clone() })
                    }
                    Edit::Skip(position) => drop(stored.skipped.insert(position)),
                    Edit::Switch | Edit::Remove => {
                        stored.serving = stored.next.take().unwrap_or(stored.serving)
                    }
                }
                stored
            }
        };
        Ok(Record::Model(stored))
    }

    pub(super) fn halt(&self, name: &str) {
        for model in self.get(name).iter() {
            model.versions().for_each(|(_, version)| self.runtime.block_on(version.consumer().halt()));
        }
    }

    pub(super) fn run(&self, stored: Stored) -> Result<(), Error> {
        let (name, start) =
            (&stored.name.clone(), |build, role| self.site.start(&stored.name, build, role, &stored.skipped));
        let serving = start(&stored.serving, Role::Serving)?;
        let next = stored.next.as_ref().map(|build| start(build, Role::Next)).transpose()?;
        let model = Arc::new(Model { stored, serving, next });
        let old = self.running.write().insert(name.clone(), model.clone());
        match &model.next {
            Some(_) => {
                drop(self.runtime.spawn(switch::when_caught_up(self.definitions.clone(), model.clone())))
            }
            None => self.stop(name, Role::Next),
        }
        for (run, version) in old.iter().flat_map(|old| old.versions()) {
            if model.versions().all(|(kept, _)| kept != run) {
                // A version that takes over in the same server drops its forerunners there, once it has their names.
                let (remote_too, version) =
                    (run > model.stored.serving.run || !version.is_beside(&model.serving), version.clone());
                let name = name.clone();
                self.runtime.spawn_blocking(move || {
                    version.destroy(remote_too).inspect_err(|error| {
                        tracing::warn!(name, run, error, "an old version of a model is left")
                    })
                });
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, name: &str) {
        self.running.write().remove(name);
        [Role::Serving, Role::Next].into_iter().for_each(|role| self.stop(name, role));
    }

    /// Deletes the files of versions that are no more.
    pub(super) fn tidy(&self) {
        let models = self.list();
        let kept =
            models.iter().flat_map(|model| model.versions().map(|(run, _)| (&*model.stored.name, run)));
        if let Err(error) = self.site.keep_only(kept) {
            tracing::warn!(%error, "the files of old models are left");
        }
    }

    fn stop(&self, name: &str, role: Role) {
        self.runtime.block_on(self.consumers.stop(KIND, &format!("{name}{}", role.suffix())));
    }
}
