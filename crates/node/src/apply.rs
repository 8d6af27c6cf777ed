//! A caller's use of definitions as files: applying, listing and removing them.

use annals_access::Duty;
use annals_script::UPCAST;
use serde::Serialize;

use crate::definitions::{Definitions, Edit, Kind, models, relays, workflows};
use crate::plan::{self, Change};
use crate::{Error, Output, Session};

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
            let (edits, changes) = plan::of_files(definitions, files)?;
            Ok((if only_plan { Vec::new() } else { edits }, changes))
        };
        let changes = self.define(decide).await?;
        for Change { kind, name, change, .. } in changes.iter().filter(|one| !only_plan && one.is_real()) {
            tracing::info!(by = self.caller().login(), kind, name, change, "a definition was applied");
        }
        Ok(changes)
    }

    /// Every stored definition.
    pub fn definitions(&self) -> Result<Vec<Stored>, Error> {
        self.check_operator()?;
        let Definitions { projections, models, relays, workflows, .. } = &*self.parts().definitions;
        let stored = |kind: Kind, name: &str, text: &str| Stored {
            kind: kind.name(),
            name: name.into(),
            text: text.into(),
        };
        let mut all: Vec<_> = workflows
            .aggregates()
            .iter()
            .map(|it| stored(Kind::Aggregate, &it.spec().name, &it.spec().text))
            .collect();
        all.extend(
            models.list().iter().map(|it| stored(Kind::Model, &it.stored.name, &it.stored.newest().text)),
        );
        all.extend(
            projections
                .list()
                .iter()
                .map(|it| it.projection.spec())
                .map(|it| stored(Kind::Projection, &it.name, &it.text)),
        );
        all.extend(workflows.sagas().iter().map(|it| stored(Kind::Saga, &it.spec().name, &it.spec().text)));
        all.extend(relays.sinks().iter().map(|it| stored(Kind::Sink, &it.spec().name, &it.spec().text)));
        all.extend(relays.sources().iter().map(|it| stored(Kind::Source, &it.spec().name, &it.spec().text)));
        all.extend(models.upcasters().iter().map(|(name, text)| stored(Kind::Upcast, name, text)));
        Ok(all)
    }

    /// Stops a definition and removes it, with all that this server has derived from it.
    pub async fn remove(&self, kind: &str, name: &str, output: Output) -> Result<(), Error> {
        self.check_operator()?;
        let own = name.to_owned();
        match Kind::named(kind) {
            None => {
                return Err(Error::Invalid(format!(
                    "{kind:?} is not a kind of definition; there are {}",
                    Kind::ALL
                )));
            }
            Some(Kind::Projection) => return self.remove_projection(name, output, false).await,
            Some(Kind::Upcast) => {
                // It changes what models make of their events, as storing one does.
                self.caller().check(Duty::Define)?;
                let decide = move |definitions: &Definitions| match definitions
                    .models
                    .upcasters()
                    .contains_key(&own)
                {
                    true => plan::without_upcaster(definitions, own).map(|edits| (edits, ())),
                    false => Err(Error::NoDefinition { kind: UPCAST, name: own }),
                };
                self.define(decide).await?;
            }
            Some(kind @ (Kind::Sink | Kind::Source)) => {
                let consumers = self.parts().consumers.clone();
                let decide = move |_: &Definitions| match consumers.get(kind.name(), &own) {
                    Some(_) => Ok((vec![Edit::Relay(own, relays::Edit::Remove(kind))], ())),
                    None => Err(Error::NoDefinition { kind: kind.name(), name: own }),
                };
                self.define(decide).await?;
            }
            Some(kind @ (Kind::Aggregate | Kind::Saga)) => {
                let decide = move |definitions: &Definitions| match definitions.script(kind, &own) {
                    Some(_) => Ok((vec![Edit::Workflow(own, workflows::Edit::Remove(kind))], ())),
                    None => Err(Error::NoDefinition { kind: kind.name(), name: own }),
                };
                self.define(decide).await?;
            }
            Some(Kind::Model) => {
                let decide = move |definitions: &Definitions| {
                    let model = definitions.models.get(&own)?;
                    Ok((vec![Edit::Model(own, models::Edit::Remove)], model))
                };
                let model = self.define(decide).await?;
                let left = |cause| {
                    Error::Unavailable(format!("the model is removed, but not all of its tables: {cause}"))
                };
                self.blocking(move || model.destroy(output != Output::Keep).map_err(left)).await?;
            }
        }
        tracing::info!(by = self.caller().login(), kind, name, "a definition was removed");
        Ok(())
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
