//! Checks the files that are to be applied, and works out what they change.

use std::collections::BTreeMap;

use annals_projections::{Options, Spec};
use annals_script::{ScriptError, UpcastScripts, upcast_types};
use annals_workflows::{AggregateSpec, SagaOutline};
use serde::Serialize;

use crate::definitions::models::{self, Wanted};
use crate::definitions::{Definitions, Edit, Kind, named_by, projections, relays, workflows};
use crate::{DefinitionError, Error};

/// They keep a copy of the upcasters, and go on from where they are when it changes.
const WITH_UPCASTERS: [Kind; 3] = [Kind::Aggregate, Kind::Saga, Kind::Sink];
const UNCHANGED: &str = "unchanged";
const REBUILT: &str = "it is being rebuilt, and the old version answers until the new one has caught up";

/// What applying does to one definition.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The kind of definition.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// `created`, `updated` or `unchanged`. A model can also be `rebuilt` for a change to an upcaster.
    pub change: &'static str,
    /// What else its author should know.
    pub note: Option<&'static str>,
}

impl Change {
    pub(crate) fn is_real(&self) -> bool {
        self.change != UNCHANGED
    }
}

struct Plan<'a> {
    definitions: &'a Definitions,
    /// As they will be.
    upcasters: UpcastScripts,
    edits: Vec<Edit>,
    changes: Vec<Change>,
}

pub(crate) fn of_files(
    definitions: &Definitions,
    files: Vec<(String, String)>,
) -> Result<(Vec<Edit>, Vec<Change>), Error> {
    let (mut named, mut faults) = (BTreeMap::new(), Vec::new());
    for (file, text) in files {
        // A checkout on another system must not count as a change. JavaScript takes both line ends alike.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        match named_by(&file).map(|(kind, name)| named.insert((kind, name.to_owned()), (file.clone(), text)))
        {
            Ok(None) => {}
            Ok(Some((other, _))) => {
                faults.push(ScriptError::new(&file, format!("{other} has the same name; rename one")))
            }
            Err(cause) => faults.push(ScriptError::new(&file, cause)),
        }
    }
    // An error names a file by its definition, and its author knows it by its path.
    let at_path = |fault: ScriptError| {
        let given = named_by(&fault.file).ok().and_then(|(kind, name)| named.get(&(kind, name.to_owned())));
        ScriptError { file: given.map_or(fault.file, |(file, _)| file.clone()), ..fault }
    };
    let of_kind = |wanted| {
        named.iter().filter(move |((kind, _), _)| *kind == wanted).map(|((_, name), (_, text))| (name, text))
    };

    let mut plan = Plan::new(definitions);
    of_kind(Kind::Upcast).for_each(|(name, text)| plan.upcaster(name, text));
    match upcast_types(plan.upcasters.clone()) {
        Ok(_) => {
            faults.extend(
                of_kind(Kind::Model).filter_map(|(name, text)| plan.model(name, text).err()).map(at_path),
            );
            // Aggregates come before the sagas that send them commands.
            for kind in WITH_UPCASTERS {
                faults.extend(
                    of_kind(kind).filter_map(|(name, text)| plan.script(kind, name, text).err()).map(at_path),
                );
            }
            faults
                .extend(plan.other_scripts(|kind, name| !named.contains_key(&(kind, name.to_owned()))).err());
        }
        Err(fault) => faults.push(at_path(fault)),
    }
    faults.extend(
        of_kind(Kind::Projection).filter_map(|(name, text)| plan.projection(name, text).err()).map(at_path),
    );
    faults
        .extend(of_kind(Kind::Source).filter_map(|(name, text)| plan.source(name, text).err()).map(at_path));
    if !faults.is_empty() {
        return Err(DefinitionError::Refused(faults).into());
    }
    plan.other_models(|name| !named.contains_key(&(Kind::Model, name.to_owned())));
    Ok((plan.edits, plan.changes))
}

pub(crate) fn without_upcaster(definitions: &Definitions, name: String) -> Result<Vec<Edit>, Error> {
    let mut plan = Plan::new(definitions);
    plan.upcasters.remove(&name);
    plan.edits.push(Edit::Upcaster(name, None));
    plan.other_models(|_| true);
    plan.other_scripts(|_, _| true).map_err(|fault| DefinitionError::Refused(vec![fault]))?;
    Ok(plan.edits)
}

impl<'a> Plan<'a> {
    fn new(definitions: &'a Definitions) -> Self {
        Self {
            definitions,
            upcasters: definitions.models.upcasters(),
            edits: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// `is_same` is none for a new one.
    fn add(&mut self, kind: Kind, name: &str, is_same: Option<bool>, note: Option<&'static str>) {
        let change = is_same.map_or("created", |is_same| if is_same { UNCHANGED } else { "updated" });
        let change = if change == UNCHANGED && note.is_some() { "rebuilt" } else { change };
        self.changes.push(Change { kind: kind.name(), name: name.to_owned(), change, note });
    }

    fn upcaster(&mut self, name: &str, text: &str) {
        let is_same = self.upcasters.insert(name.to_owned(), text.to_owned()).map(|old| old == text);
        self.edits
            .extend((is_same != Some(true)).then(|| Edit::Upcaster(name.to_owned(), Some(text.to_owned()))));
        self.add(Kind::Upcast, name, is_same, None);
    }

    fn model(&mut self, name: &str, text: &str) -> Result<(), ScriptError> {
        let from = self.definitions.models.site.check(name, text, &self.upcasters)?.from;
        let is_same = self.definitions.models.get(name).ok().map(|old| old.stored.newest().text == text);
        let is_rebuilt =
            self.save_model(name, Wanted { text: text.to_owned(), upcasters: self.upcasters.clone(), from });
        self.add(Kind::Model, name, is_same, is_rebuilt.then_some(REBUILT));
        Ok(())
    }

    /// Gives the upcasters to the models whose files are not being applied.
    fn other_models(&mut self, is_other: impl Fn(&str) -> bool) {
        for model in self.definitions.models.list().iter().filter(|model| is_other(&model.stored.name)) {
            let from = model.newest().outline().map(|outline| outline.from.clone()).unwrap_or_default();
            let wanted =
                Wanted { text: model.stored.newest().text.clone(), upcasters: self.upcasters.clone(), from };
            if self.save_model(&model.stored.name, wanted) {
                self.add(Kind::Model, &model.stored.name, Some(true), Some(REBUILT));
            }
        }
    }

    /// Returns whether that starts a rebuild.
    fn save_model(&mut self, name: &str, wanted: Wanted) -> bool {
        let (models, mut is_rebuilt) = (&self.definitions.models, false);
        if let Ok(old) = models.get(name) {
            let (stored, newest) = (&old.stored, old.stored.newest());
            if newest.text == wanted.text && newest.upcasters == wanted.upcasters {
                return false;
            }
            is_rebuilt =
                !stored.next.iter().chain([&stored.serving]).any(|build| models.will_do(build, &wanted));
        }
        self.edits.push(Edit::Model(name.to_owned(), models::Edit::Save(wanted)));
        is_rebuilt
    }

    /// For one of the kinds in [`WITH_UPCASTERS`].
    fn script(&mut self, kind: Kind, name: &str, text: &str) -> Result<(), ScriptError> {
        let old = self.definitions.script(kind, name);
        let edit = self.saving(kind, name, text)?;
        self.edits
            .extend(old.as_ref().is_none_or(|old| old.0 != text || old.1 != self.upcasters).then_some(edit));
        let note = match kind {
            Kind::Sink => "it goes on from its checkpoint, and sends nothing for the past",
            Kind::Saga => "its instances go on with the new code, and it sends nothing for the past",
            _ => "its states are folded again from their events",
        };
        let is_same = old.map(|(old, _)| old == text);
        self.add(kind, name, is_same, (is_same == Some(false)).then_some(note));
        Ok(())
    }

    /// Gives the upcasters to those whose files are not being applied.
    fn other_scripts(&mut self, is_other: impl Fn(Kind, &str) -> bool) -> Result<(), ScriptError> {
        for kind in WITH_UPCASTERS {
            for name in self.definitions.script_names(kind).iter().filter(|name| is_other(kind, name)) {
                if let Some((text, _)) =
                    self.definitions.script(kind, name).filter(|(_, old)| *old != self.upcasters)
                {
                    self.edits.push(self.saving(kind, name, &text)?);
                }
            }
        }
        Ok(())
    }

    fn saving(&self, kind: Kind, name: &str, text: &str) -> Result<Edit, ScriptError> {
        let (own, upcasters) = (name.to_owned(), &self.upcasters);
        Ok(match kind {
            Kind::Sink => Edit::Relay(
                own,
                relays::Edit::SaveSink(
                    self.definitions.relays.relay.check_sink(name, text, upcasters)?.into(),
                ),
            ),
            Kind::Saga => Edit::Workflow(
                own,
                workflows::Edit::SaveSaga(SagaOutline::check(name, text, upcasters)?.into()),
            ),
            _ => {
                let spec =
                    AggregateSpec { name: own.clone(), text: text.to_owned(), upcasters: upcasters.clone() };
                spec.check().map(|()| Edit::Workflow(own, workflows::Edit::SaveAggregate(spec)))?
            }
        })
    }

    fn source(&mut self, name: &str, text: &str) -> Result<(), ScriptError> {
        self.definitions.relays.relay.check_source(name, text)?;
        let is_same = self.definitions.relays.source(name).map(|old| old.spec().text == text);
        self.add(Kind::Source, name, is_same, None);
        self.edits.extend(
            (is_same != Some(true))
                .then(|| Edit::Relay(name.to_owned(), relays::Edit::SaveSource(text.to_owned()))),
        );
        Ok(())
    }

    fn projection(&mut self, name: &str, text: &str) -> Result<(), ScriptError> {
        annals_projections::check(Spec::unstored(name.to_owned(), text.to_owned()))?;
        let old = self.definitions.projections.get(name).ok().map(|entry| entry.projection.spec().clone());
        let options =
            Options { emit: true, ..old.as_ref().map(|old| old.options.clone()).unwrap_or_default() };
        let is_same = old.map(|old| old.text == text && old.options == options);
        let note = "it keeps its state and goes on from its checkpoint; reset it to start over";
        self.add(Kind::Projection, name, is_same, (is_same == Some(false)).then_some(note));
        let edit = projections::Edit::Save { name: name.to_owned(), text: text.to_owned(), options };
        self.edits.extend((is_same != Some(true)).then_some(Edit::Projection(edit)));
        Ok(())
    }
}
