//! A caller's use of definitions as files: applying, listing and removing them.

use std::collections::BTreeMap;

use annals_access::Duty;
use annals_projections::{KIND, Options, Spec};
use annals_script::ScriptError;
use serde::Serialize;

use crate::definitions::{Definitions, Edit, name_of};
use crate::{DefinitionError, Error, Output, Session};

/// What applying one file does.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The kind of definition.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// `created`, `updated` or `unchanged`.
    pub change: &'static str,
    /// What else its author should know.
    pub note: Option<&'static str>,
}

/// A stored definition.
#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    /// The kind of definition.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// Its file's contents.
    pub text: String,
}

impl Session {
    /// Stores and starts the definitions in `files`, all or none. With `only_plan` it only says what that would do.
    pub async fn apply(&self, files: Vec<(String, String)>, only_plan: bool) -> Result<Vec<Change>, Error> {
        self.caller().check(Duty::Define)?;
        let decide = move |definitions: &Definitions| {
            let (mut edits, mut changes, mut faults) = (Vec::new(), Vec::new(), Vec::new());
            let mut seen = BTreeMap::new();
            for (file, text) in files {
                let planned = plan(definitions, &file, text).and_then(|(change, edit)| {
                    match seen.insert(change.name.clone(), file.clone()) {
                        Some(other) => {
                            Err(ScriptError::new(&file, format!("{other} has the same name; rename one")))
                        }
                        None => Ok((change, edit)),
                    }
                });
                match planned {
                    Ok((change, edit)) => (changes.push(change), edits.extend(edit.filter(|_| !only_plan))).0,
                    Err(fault) => faults.push(ScriptError { file, ..fault }),
                }
            }
            if faults.is_empty() {
                Ok((edits, changes))
            } else {
                Err(DefinitionError::Refused(faults).into())
            }
        };
        let changes = self.define(decide).await?;
        for Change { kind, name, change, .. } in
            changes.iter().filter(|one| !only_plan && one.change != UNCHANGED)
        {
            tracing::info!(by = self.caller().login(), kind, name, change, "a definition was applied");
        }
        Ok(changes)
    }

    /// Every stored definition.
    pub fn definitions(&self) -> Result<Vec<Stored>, Error> {
        self.check_operator()?;
        let stored = |spec: &Spec| Stored { kind: KIND, name: spec.name.clone(), text: spec.text.clone() };
        Ok(self.parts().definitions.list().iter().map(|entry| stored(entry.projection.spec())).collect())
    }

    /// Stops a definition and removes it, with its state.
    pub async fn remove(&self, kind: &str, name: &str, output: Output) -> Result<(), Error> {
        self.check_operator()?;
        if kind != KIND {
            return Err(Error::Invalid(format!("{kind:?} is not a kind of definition; there is {KIND}")));
        }
        self.remove_projection(name, output, false).await
    }

    /// Makes a change on a thread that may block. It goes on even if the caller goes away.
    pub(crate) async fn define<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Definitions) -> Result<(Vec<Edit>, T), Error> + Send + 'static,
    ) -> Result<T, Error> {
        let node = self.node().clone();
        self.blocking(move || node.0.definitions.change(decide)).await
    }
}

const UNCHANGED: &str = "unchanged";

fn plan(definitions: &Definitions, file: &str, text: String) -> Result<(Change, Option<Edit>), ScriptError> {
    let name = name_of(file).map_err(|cause| ScriptError::new(file, cause))?.to_owned();
    // A checkout on another system must not count as a change. JavaScript takes both line ends alike.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let old = definitions.get(&name).ok().map(|entry| entry.projection.spec().clone());
    let options = Options { emit: true, ..old.as_ref().map(|old| old.options.clone()).unwrap_or_default() };
    annals_projections::check(Spec::unstored(name.clone(), text.clone()))?;
    let (change, note) = match old {
        None => ("created", None),
        Some(old) if old.text == text && old.options == options => (UNCHANGED, None),
        Some(_) => {
            ("updated", Some("it keeps its state and goes on from its checkpoint; reset it to start over"))
        }
    };
    let edit = (change != UNCHANGED).then(|| Edit::Save { name: name.clone(), text, options });
    Ok((Change { kind: KIND, name, change, note }, edit))
}
