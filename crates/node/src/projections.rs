//! A caller's management of projections, as KurrentDB offers it.
//!
//! A script reads every stream and writes new ones, so only admins may store one. Operators run them.

use std::time::Duration;

use annals_access::Duty;
use annals_consumers::{Control, State};
use annals_projections::{KIND, Options, SYSTEM, Spec};
use annals_script::limits;
use annals_store::Uuid;

use crate::definitions::projections::Edit;
use crate::definitions::{self, Definitions, check_name};
use crate::{DefinitionError, Error, Output, Session};

/// A projection to be made.
#[derive(Debug, Default)]
pub struct NewProjection {
    /// Without one, it is given a UUID.
    pub name: Option<String>,
    /// Its script.
    pub text: String,
    /// Whether it may emit and link.
    pub emit: bool,
    /// Whether it stops at the present head.
    pub one_time: bool,
    /// Whether it waits to be enabled.
    pub paused: bool,
}

/// What is to change about a projection.
#[derive(Debug, Default)]
pub struct ProjectionChange {
    /// Its script.
    pub text: Option<String>,
    /// Whether it may emit and link.
    pub emit: Option<bool>,
    /// The time for each call of its script, where none is the usual time.
    pub timeout: Option<Option<Duration>>,
}

impl Session {
    /// Makes a projection and returns its name. As in KurrentDB, a script that does not load is stored, and faults.
    pub async fn create_projection(&self, new: NewProjection) -> Result<String, Error> {
        self.caller().check(Duty::Define)?;
        let NewProjection { name, text, emit, one_time, paused } = new;
        let name = name.unwrap_or_else(|| Uuid::new_v4().to_string());
        let options = Options { emit, last: one_time.then(|| self.head().0), paused, timeout_ms: None };
        check_size(&text)?;
        let name = self.edit_projection(move |definitions| {
            if SYSTEM.contains(&&*name) || definitions.projections.get(&name).is_ok() {
                return Err(DefinitionError::Exists { name }.into());
            }
            check_name(&name).map_err(Error::Invalid)?;
            Ok((Edit::Save { name: name.clone(), text, options }, name))
        });
        name.await.inspect(|name| self.note(name, "created"))
    }

    /// Changes a projection, which keeps its state and goes on from its checkpoint. One that had faulted tries again.
    pub async fn update_projection(&self, name: &str, change: ProjectionChange) -> Result<(), Error> {
        self.caller().check(Duty::Define)?;
        change.text.as_deref().map(check_size).transpose()?;
        let most = limits::LONGEST_CALL_TIME;
        if change.timeout.flatten().is_some_and(|timeout| timeout.is_zero() || timeout > most) {
            return Err(Error::Invalid(format!(
                "a projection's timeout is from 1 to {} ms",
                most.as_millis()
            )));
        }
        let own = name.to_owned();
        let updated = self.edit_projection(move |definitions| {
            let Spec { name, text, mut options, .. } =
                definitions.projections.get(&own)?.projection.spec().clone();
            options.emit = change.emit.unwrap_or(options.emit);
            let milliseconds = |timeout: Option<Duration>| timeout.map(|timeout| timeout.as_millis() as u64);
            options.timeout_ms = change.timeout.map_or(options.timeout_ms, milliseconds);
            Ok((Edit::Save { name, text: change.text.unwrap_or(text), options }, ()))
        });
        updated.await.inspect(|()| self.note(name, "updated"))
    }

    /// Starts or stops a projection. One that had faulted tries again when it is started.
    pub async fn enable_projection(&self, name: &str, enabled: bool) -> Result<(), Error> {
        self.check_operator()?;
        if enabled && SYSTEM.contains(&name) {
            return Ok(());
        }
        self.parts().definitions.projections.get(name)?;
        self.control(KIND, name, if enabled { Control::Resume } else { Control::Pause }).await.map(drop)
    }

    /// Removes a projection's state and all that it has emitted, and starts it over.
    pub async fn reset_projection(&self, name: &str) -> Result<(), Error> {
        self.check_operator()?;
        if SYSTEM.contains(&name) {
            return Ok(());
        }
        let own = name.to_owned();
        let reset = self
            .edit_projection(move |definitions| Ok((Edit::Reset(definitions.projections.get(&own)?), ())));
        reset.await.inspect(|()| self.note(name, "reset"))
    }

    /// Removes a projection, with its state. With `only_if_stopped`, one that is running is refused.
    pub async fn remove_projection(
        &self,
        name: &str,
        output: Output,
        only_if_stopped: bool,
    ) -> Result<(), Error> {
        self.check_operator()?;
        let own = name.to_owned();
        let removed = self.edit_projection(move |definitions| {
            let entry = definitions.projections.get(&own)?;
            let is_running = entry.projection.consumer().status()?.state == State::Running;
            if only_if_stopped && is_running && entry.projection.load_error().is_none() {
                return Err(DefinitionError::Running { name: own }.into());
            }
            Ok((Edit::Remove(entry, output), ()))
        });
        removed.await.inspect(|()| self.note(name, "removed"))
    }

    /// Loads every projection again from its checkpoint.
    pub async fn restart_projections(&self) -> Result<(), Error> {
        self.check_operator()?;
        let node = self.node().clone();
        self.blocking(move || node.0.definitions.restart_projections()).await
    }

    /// What a projection is made from.
    pub fn projection_spec(&self, name: &str) -> Result<Spec, Error> {
        self.check_operator()?;
        Ok(self.parts().definitions.projections.get(name)?.projection.spec().clone())
    }

    async fn edit_projection<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Definitions) -> Result<(Edit, T), Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.define(|all| {
            decide(all).map(|(edit, decided)| (vec![definitions::Edit::Projection(edit)], decided))
        })
        .await
    }

    fn note(&self, name: &str, change: &str) {
        tracing::info!(by = self.caller().login(), name, change, "a projection was changed");
    }
}

fn check_size(text: &str) -> Result<(), Error> {
    let (size, limit) = (text.len(), limits::SCRIPT_BYTES);
    if size > limit {
        return Err(Error::Invalid(format!(
            "the script is {size} bytes long, and the limit is {limit}; shorten it"
        )));
    }
    Ok(())
}
