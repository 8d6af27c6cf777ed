//! An aggregate's file, and calls of its functions.

use std::sync::Arc;

use annals_script::{Sandbox, Saved, ScriptError, Upcasters, limits, parse, run_once, save, to_json};
use annals_store::Event;
use foldhash::HashMap;
use rquickjs::{Function, Object, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{AGGREGATE, AggregateSpec, Command};
use crate::CommandError;
use crate::draft::{self, Draft};

pub(super) struct Script<'a, 'js> {
    pub sandbox: &'a Sandbox<'js>,
    pub upcasters: Upcasters<'js>,
    /// Every state starts from the same one, whatever the clock and the random numbers.
    pub initial: Arc<Saved>,
    commands: HashMap<String, Function<'js>>,
    handlers: HashMap<String, Function<'js>>,
    reverse: HashMap<String, Function<'js>>,
    run_command: Function<'js>,
    next_state: Function<'js>,
}

/// How a run of a command ended.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Said {
    Events(Vec<Draft>),
    Rejection(String),
    /// It needs the events of this selector, as JSON.
    Wanted(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Reversal {
    pub command: String,
    pub data: Option<Box<RawValue>>,
}

pub(super) fn file(name: &str) -> String {
    format!("{name}.{AGGREGATE}.js")
}

/// Returns the names of its commands, in order. This blocks.
pub(super) fn check(spec: AggregateSpec) -> Result<Vec<String>, ScriptError> {
    if spec.name.contains('-') {
        return Err(ScriptError::new(
            &file(&spec.name),
            "an aggregate's name is its streams' category, so it has no hyphen; use _",
        ));
    }
    run_once(&file(&spec.name), move |sandbox| {
        Script::load(sandbox, &spec).map(|script| script.command_names())
    })
}

impl<'a, 'js> Script<'a, 'js> {
    pub fn load(sandbox: &'a Sandbox<'js>, spec: &AggregateSpec) -> Result<Self, ScriptError> {
        let (run_command, next_state) = sandbox.work(|| {
            let host: Object =
                sandbox.host_code::<Function>("aggregate.js", include_str!("aggregate.js"))?.call(())?;
            Ok((host.get("runCommand")?, host.get("nextState")?))
        })?;
        let (upcasters, aggregate) =
            (Upcasters::load(sandbox, &spec.upcasters)?, sandbox.module(&file(&spec.name), &spec.text)?);
        sandbox.check_keys(&aggregate, &["initial", "commands", "on", "reverse"])?;
        let [commands, handlers, reverse] =
            ["commands", "on", "reverse"].map(|key| sandbox.functions_under(&aggregate, key));
        let initial = match sandbox.function(&aggregate, "initial")? {
            Some(initial) => sandbox.call(limits::CALL_TIME, &initial, ())?,
            None => sandbox.work(|| parse(sandbox.ctx(), b"{}"))?,
        };
        if initial.is_undefined() {
            return Err(sandbox.refuse("`initial` returns nothing; write it as () => ({ ... })"));
        }
        let initial = sandbox.work(|| save(&initial))?.into();
        let script = Self {
            sandbox,
            upcasters,
            initial,
            commands: commands?,
            handlers: handlers?,
            reverse: reverse?,
            run_command,
            next_state,
        };
        if script.commands.is_empty() {
            return Err(sandbox.refuse("it has no `commands`; add a function for each"));
        }
        Ok(script)
    }

    fn command_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.commands.keys().cloned().collect();
        names.sort();
        names
    }

    /// `known` has the events of each selector that it has asked for so far.
    pub fn decide(
        &self,
        name: &str,
        state: Value<'js>,
        data: &str,
        command: &Command,
        now: &str,
        known: &Object<'js>,
    ) -> Result<Said, CommandError> {
        let function = self
            .commands
            .get(name)
            .ok_or_else(|| CommandError::NoCommand { name: name.to_owned(), known: self.command_names() })?;
        let (sandbox, user) = (self.sandbox, command.user.as_deref());
        let data = sandbox.work(|| parse(sandbox.ctx(), data.as_bytes()))?;
        let said = sandbox.call(
            limits::CALL_TIME,
            &self.run_command,
            (function.clone(), state, data, &*command.id, now, user, known.clone()),
        )?;
        let refuse = |cause| {
            sandbox
                .refuse(format!("{name} must return a list of {{ type, data }}, or reject(reason): {cause}"))
        };
        Ok(draft::read(&sandbox.work(|| to_json(&said))?).map_err(refuse)?)
    }

    /// The state after an event that has yet to be upcast.
    pub fn apply(
        &self,
        state: Value<'js>,
        event: &Object<'js>,
        event_type: &str,
    ) -> Result<Value<'js>, ScriptError> {
        self.handle(state, event, &self.upcasters.apply(self.sandbox, event, event_type)?)
    }

    pub fn handle(
        &self,
        state: Value<'js>,
        event: &Object<'js>,
        event_type: &str,
    ) -> Result<Value<'js>, ScriptError> {
        let handler = self.handlers.get(event_type).or_else(|| self.handlers.get("$any"));
        let handler = handler.ok_or_else(|| {
            self.sandbox.refuse(format!("`on` has no handler for {event_type}; add one, or $any"))
        })?;
        match self.sandbox.call(limits::CALL_TIME, handler, (state.clone(), event.clone()))? {
            returned if returned.is_undefined() => Ok(state),
            returned => self.sandbox.call(
                limits::CALL_TIME,
                &self.next_state,
                (state, returned, handler.clone(), event_type),
            ),
        }
    }

    pub fn reversal(&self, event: &Event) -> Result<Reversal, CommandError> {
        let (object, event_type) = self.upcasters.enter(self.sandbox, event)?;
        let reverse = self
            .reverse
            .get(&*event_type)
            .ok_or_else(|| CommandError::Irreversible { event_type: event_type.to_string() })?;
        let given = self.sandbox.call(limits::CALL_TIME, reverse, (object,))?;
        let refuse = |cause| {
            self.sandbox
                .refuse(format!("the `reverse` of {event_type} must return {{ command, data }}: {cause}"))
        };
        Ok(draft::read(&self.sandbox.work(|| to_json(&given))?).map_err(refuse)?)
    }
}
