//! A saga's file, and calls of its functions.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use annals_script::{
    Sandbox, Saved, ScriptError, Selection, UpcastScripts, Upcasters, limits, restore, run_once, save,
    to_json,
};
use annals_store::{Event, Selector, limits::NAME_BYTES};
use foldhash::HashMap;
use rquickjs::function::Rest;
use rquickjs::{Coerced, Function, Object, Value};

use super::instance::Instance;
use super::requests::{self, Requests};
use super::{SAGA, SagaOutline};
use crate::time::parse_duration;

const STATE_BYTES: usize = 2 << 20;
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const REJECTING_ENDS: [&str; 5] = ["rejected", "refused", "declined", "denied", "failed"];

pub(super) struct Script<'a, 'js> {
    pub sandbox: &'a Sandbox<'js>,
    pub upcasters: Upcasters<'js>,
    pub selector: Selector,
    starts_now: bool,
    /// Those that `from` lists.
    types: Vec<String>,
    starts: Vec<String>,
    key: Function<'js>,
    handlers: HashMap<String, Function<'js>>,
    pub timers: HashMap<String, Function<'js>>,
    steps: HashMap<String, StepRules<'js>>,
    usual_rules: StepRules<'js>,
    methods: Object<'js>,
    requests: Rc<RefCell<Requests>>,
}

#[derive(Default)]
pub(super) struct StepRules<'js> {
    pub done: Option<Function<'js>>,
    pub rejected: Option<Function<'js>>,
    pub timed_out: Option<Function<'js>>,
    pub undo: Option<Function<'js>>,
    pub deadline: Option<Duration>,
    timeout: Option<Duration>,
    rejected_by: Option<Vec<String>>,
}

/// The instance that an event is for.
pub(super) struct Addressed {
    pub key: String,
    pub starts: bool,
}

/// What a handler has made of its instance.
pub(super) struct Called {
    pub state: Saved,
    pub requests: Requests,
}

pub(super) fn file(name: &str) -> String {
    format!("{name}.{SAGA}.js")
}

/// This blocks.
pub(super) fn outline(name: &str, text: &str, upcasters: &UpcastScripts) -> Result<SagaOutline, ScriptError> {
    let (name, text, upcasters) = (name.to_owned(), text.to_owned(), upcasters.clone());
    run_once(&file(&name), move |sandbox| {
        let Script { selector, starts_now, .. } = Script::load(sandbox, &name, &text, &upcasters)?;
        Ok(SagaOutline {
            name: name.clone(),
            text: text.clone(),
            upcasters: upcasters.clone(),
            selector,
            starts_now,
        })
    })
}

impl<'js> StepRules<'js> {
    fn read(sandbox: &Sandbox<'js>, step: Value<'js>) -> Result<Self, ScriptError> {
        let step = step.into_object().filter(|step| !step.is_function());
        let step = step.ok_or_else(|| sandbox.refuse("it must be an object, such as { done, undo }"))?;
        sandbox.check_keys(
            &step,
            &["done", "rejected", "timedOut", "undo", "deadline", "timeout", "rejectedBy"],
        )?;
        let duration = |key| {
            let text: Option<String> = sandbox.setting(&step, key, r#"a time such as "30s""#)?;
            let parsed = text.map(|text| {
                parse_duration(&text)
                    .and_then(|time| Some(time).filter(|time| !time.is_zero()).ok_or("it cannot be 0"))
            });
            parsed.transpose().map_err(|cause| sandbox.refuse(format!("`{key}`: {cause}")))
        };
        Ok(Self {
            done: sandbox.function(&step, "done")?,
            rejected: sandbox.function(&step, "rejected")?,
            timed_out: sandbox.function(&step, "timedOut")?,
            undo: sandbox.function(&step, "undo")?,
            deadline: duration("deadline")?,
            timeout: duration("timeout")?,
            rejected_by: sandbox.setting(&step, "rejectedBy", "a list of event types")?,
        })
    }

    /// For one try, so that one that hangs leaves time for another.
    pub fn timeout(&self) -> Duration {
        self.timeout
            .unwrap_or(self.deadline.map_or(USUAL_TIMEOUT, |deadline| USUAL_TIMEOUT.min(deadline / 2)))
    }

    pub fn is_rejection(&self, event_type: &str) -> bool {
        let sounds_like_one = || REJECTING_ENDS.iter().any(|end| event_type.to_lowercase().ends_with(end));
        self.rejected_by
            .as_ref()
            .map_or_else(sounds_like_one, |types| types.iter().any(|listed| listed == event_type))
    }
}

impl<'a, 'js> Script<'a, 'js> {
    pub fn load(
        sandbox: &'a Sandbox<'js>,
        name: &str,
        text: &str,
        scripts: &UpcastScripts,
    ) -> Result<Self, ScriptError> {
        let (upcasters, saga) = (Upcasters::load(sandbox, scripts)?, sandbox.module(&file(name), text)?);
        sandbox.check_keys(&saga, &["from", "start", "key", "starts", "on", "steps", "timers"])?;
        let (from, starts_now) = (Selection::read(sandbox, &saga)?, Selection::starts_now(sandbox, &saga)?);
        let key = sandbox.function(&saga, "key")?;
        let key =
            key.ok_or_else(|| sandbox.refuse("it has no `key`; add one such as (event) => event.stream"))?;
        let (handlers, timers) =
            (sandbox.functions_under(&saga, "on")?, sandbox.functions_under(&saga, "timers")?);
        let starts: Vec<String> =
            sandbox.setting(&saga, "starts", "a list of event types")?.unwrap_or_default();
        if starts.is_empty() {
            return Err(sandbox.refuse("it has no `starts`; list the event types that start an instance"));
        }
        if let Some(unhandled) =
            starts.iter().find(|name| !handlers.contains_key(*name) && !handlers.contains_key("$any"))
        {
            return Err(sandbox.refuse(format!("`starts` has {unhandled}, and `on` has no handler for it")));
        }
        if let Some(unread) = starts.iter().find(|name| !from.types.is_empty() && !from.types.contains(name))
        {
            return Err(sandbox.refuse(format!("`starts` has {unread}, which `from` leaves out")));
        }
        let given: Value = sandbox.work(|| saga.get("steps"))?;
        if !given.is_undefined() && (!given.is_object() || given.is_array()) {
            return Err(sandbox.refuse("`steps` must be an object, with a key for each step"));
        }
        let given = sandbox.work(|| {
            given
                .as_object()
                .into_iter()
                .flat_map(Object::props::<String, Value>)
                .collect::<Result<Vec<_>, _>>()
        })?;
        let rules = |(name, step): (String, _)| match StepRules::read(sandbox, step) {
            Ok(rules) => Ok((name, rules)),
            Err(error) => Err(ScriptError { cause: format!("in the step {name}, {}", error.cause), ..error }),
        };
        let steps = given.into_iter().map(rules).collect::<Result<_, _>>()?;

        let mut handled: Vec<_> =
            handlers.keys().filter(|_| !handlers.contains_key("$any")).cloned().collect();
        handled.sort();
        let (selector, requests) = (upcasters.narrow(&from, handled), Rc::default());
        let methods =
            sandbox.work(|| requests::methods(sandbox.ctx(), &requests, timers.keys().cloned().collect()))?;
        let (types, usual_rules) = (from.types, StepRules::default());
        Ok(Self {
            sandbox,
            upcasters,
            selector,
            starts_now,
            types,
            starts,
            key,
            handlers,
            timers,
            steps,
            usual_rules,
            methods,
            requests,
        })
    }

    pub fn rules(&self, step: &str) -> &StepRules<'js> {
        self.steps.get(step).unwrap_or(&self.usual_rules)
    }

    pub fn handler(&self, event_type: &str) -> Option<&Function<'js>> {
        let is_listed = self.types.is_empty() || self.types.iter().any(|listed| listed == event_type);
        self.handlers.get(event_type).or_else(|| self.handlers.get("$any")).filter(|_| is_listed)
    }

    /// None if it has no handler, or its key is null.
    pub fn address(&self, event: &Event) -> Result<Option<Addressed>, ScriptError> {
        let (object, event_type) = self.upcasters.enter(self.sandbox, event)?;
        if self.handler(&event_type).is_none() {
            return Ok(None);
        }
        let key = match self.sandbox.call(limits::CALL_TIME, &self.key, (object,))? {
            key if key.is_null() => return Ok(None),
            key if key.is_string() || key.as_number().is_some_and(f64::is_finite) => {
                self.sandbox.work(|| key.get::<Coerced<String>>())?.0
            }
            _ => String::new(),
        };
        if !(1..=NAME_BYTES).contains(&key.len()) {
            return Err(self.sandbox.refuse(format!("`key` must return a string of 1 to {NAME_BYTES} bytes, a number, or null to pass an event over")));
        }
        Ok(Some(Addressed { key, starts: self.starts.iter().any(|start| *start == event_type) }))
    }

    /// Calls it with a `saga` and then `arguments`. Also returns what it returns.
    pub fn call(
        &self,
        function: &Function<'js>,
        instance: &Instance,
        arguments: Vec<Value<'js>>,
    ) -> Result<(Called, Value<'js>), ScriptError> {
        let (sandbox, ctx) = (self.sandbox, self.sandbox.ctx());
        let saga = sandbox.work(|| {
            let saga = Object::new_proto(ctx.clone(), Some(&self.methods))?;
            saga.set("key", &*instance.head.key)?;
            saga.set("state", restore(ctx, &instance.state)?).map(|()| saga)
        })?;
        self.requests.take();
        let returned = sandbox.call(limits::CALL_TIME, function, (saga.clone(), Rest(arguments)))?;
        let state = sandbox.work(|| save(&saga.get("state")?))?;
        if state.json.len() + state.exact.len() > STATE_BYTES {
            return Err(
                sandbox.refuse(format!("a saga's state has at most {} MiB; keep less", STATE_BYTES >> 20))
            );
        }
        Ok((Called { state, requests: self.requests.take() }, returned))
    }

    pub fn json_of(&self, value: &Value<'js>) -> Result<String, ScriptError> {
        self.sandbox.work(|| to_json(value))
    }
}
