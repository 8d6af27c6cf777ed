//! Upcasters: old events as definitions should see them. The log is unchanged.

use std::borrow::Cow;
use std::collections::BTreeMap;

use annals_store::{Event, Selector};
use rquickjs::{Function, Object, Value};

use crate::{EVENT_FIELDS, Sandbox, ScriptError, limits, run_once};

/// Their kind, as definitions.
pub const UPCAST: &str = "upcast";
const CHANGEABLE: [&str; 7] = ["type", "data", "metadata", "time", "tags", "correlation", "causation"];

/// The scripts of a server's upcasters, by name.
pub type UpcastScripts = BTreeMap<String, String>;

/// All upcasters, loaded into one definition's sandbox.
pub struct Upcasters<'js>(BTreeMap<String, (String, Function<'js>)>);

/// Loads upcasters by themselves, and returns the types that they take. This blocks.
pub fn upcast_types(scripts: UpcastScripts) -> Result<Vec<String>, ScriptError> {
    run_once("upcasters", move |sandbox| Upcasters::load(sandbox, &scripts).map(|loaded| loaded.types()))
}

impl<'js> Upcasters<'js> {
    /// Runs each script's top level.
    pub fn load(sandbox: &Sandbox<'js>, scripts: &UpcastScripts) -> Result<Self, ScriptError> {
        let mut by_type = BTreeMap::new();
        for (name, text) in scripts {
            let file = format!("{name}.{UPCAST}.js");
            let functions =
                sandbox.module(&file, text).and_then(|exported| sandbox.functions(&exported, "it"));
            for (event_type, function) in
                functions.map_err(|error| ScriptError { file: file.clone(), ..error })?
            {
                if let Some((other, _)) = by_type.insert(event_type.clone(), (file.clone(), function)) {
                    return Err(ScriptError::new(
                        &file,
                        format!("{other} upcasts {event_type} too; keep one"),
                    ));
                }
            }
        }
        Ok(Self(by_type))
    }

    /// The types that they take.
    pub fn types(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// What to ask the index for, to get all that may become one of `from`'s types, or if it lists none, of those `handled`.
    pub fn narrow(&self, from: &Selector, handled: Vec<String>) -> Selector {
        let mut types = if from.types.is_empty() { handled } else { from.types.clone() };
        if !types.is_empty() {
            types.extend(self.types());
        }
        let narrowed = Selector { types, ..from.clone() };
        if narrowed.check().is_ok() { narrowed } else { Selector { types: Vec::new(), ..narrowed } }
    }

    /// Whether one takes this type.
    #[inline]
    pub fn takes(&self, event_type: &str) -> bool {
        self.0.contains_key(event_type)
    }

    /// Enters an event, and returns it as they leave it, with its type then.
    pub fn enter<'e>(
        &self,
        sandbox: &Sandbox<'js>,
        event: &'e Event,
    ) -> Result<(Object<'js>, Cow<'e, str>), ScriptError> {
        let (object, stored) = (sandbox.enter(event)?.into_inner(), event.event_type());
        let event_type =
            if self.takes(stored) { self.apply(sandbox, &object, stored)?.into() } else { stored.into() };
        Ok((object, event_type))
    }

    /// Changes `event` by one upcaster after another, each at most once. Returns its last type.
    pub fn apply(
        &self,
        sandbox: &Sandbox<'js>,
        event: &Object<'js>,
        event_type: &str,
    ) -> Result<String, ScriptError> {
        let (mut event_type, mut done) = (event_type.to_owned(), Vec::new());
        while let Some((file, upcast)) = self.0.get(&event_type).filter(|_| !done.contains(&event_type)) {
            let refuse =
                |cause: String| ScriptError::new(file, format!("the upcaster of {event_type} {cause}"));
            let returned = sandbox.call(limits::CALL_TIME, upcast, (event.clone(),))?;
            if let Some(changes) = returned.as_object().filter(|changes| *changes != event) {
                for (key, value) in
                    sandbox.work(|| changes.props::<String, Value>().collect::<Result<Vec<_>, _>>())?
                {
                    // The others may be there from `{ ...event }`.
                    if CHANGEABLE.contains(&&*key) {
                        sandbox.work(|| event.set(key, value))?;
                    } else if !EVENT_FIELDS.iter().any(|field| field.names.contains(&&*key)) {
                        return Err(refuse(format!(
                            "returned `{key}`, which is no field of an event; return {{ type, data }}"
                        )));
                    }
                }
            } else if !returned.is_undefined() && !returned.is_object() {
                return Err(refuse(
                    "must return { type, data }, or nothing to leave the event as it is".to_owned(),
                ));
            }
            let next = sandbox
                .work(|| event.get::<_, String>("type"))
                .map_err(|_| refuse("gave a type that is no string".to_owned()))?;
            done.push(std::mem::replace(&mut event_type, next));
        }
        Ok(event_type)
    }
}
