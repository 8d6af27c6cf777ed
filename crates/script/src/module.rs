//! Definitions that are modules, which export one object.

use annals_store::Selector;
use foldhash::HashMap;
use rquickjs::{Function, Module, Object, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Sandbox, ScriptError, limits, to_json};

/// A definition's `from`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    streams: Option<Vec<String>>,
    categories: Option<Vec<String>>,
    types: Option<Vec<String>>,
    tags: Vec<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Start {
    Now,
    Beginning,
}

impl Selection {
    /// What a definition's `from` selects, which without one is every event.
    pub fn read<'js>(sandbox: &Sandbox<'js>, definition: &Object<'js>) -> Result<Selector, ScriptError> {
        let from: Option<Self> =
            sandbox.setting(definition, "from", "lists of streams, categories, types and tags")?;
        from.unwrap_or_default().selector().map_err(|cause| sandbox.refuse(format!("in `from`, {cause}")))
    }

    /// Whether a definition's `start` is now, and not the beginning. It has to say, since its effects cannot be taken back.
    pub fn starts_now<'js>(sandbox: &Sandbox<'js>, definition: &Object<'js>) -> Result<bool, ScriptError> {
        let start: Option<Start> = sandbox.setting(definition, "start", r#""now" or "beginning""#)?;
        let missing =
            || sandbox.refuse(r#"it has no `start`; add "now", or "beginning" to take the past too"#);
        start.map(|start| start == Start::Now).ok_or_else(missing)
    }

    /// The error says what is wrong with it.
    pub fn selector(self) -> Result<Selector, String> {
        let Self { streams, categories, types, tags } = self;
        let has_source = streams.is_some() || categories.is_some();
        let is_of_no_type = types.as_ref().is_some_and(Vec::is_empty);
        let [streams, categories, types] = [streams, categories, types].map(Option::unwrap_or_default);
        // To a selector an empty list is no condition at all.
        if is_of_no_type || has_source && streams.is_empty() && categories.is_empty() {
            return Err("an empty list selects nothing; fill it, or leave it out to select all".to_owned());
        }
        if let Some(stream) = streams.iter().find(|stream| stream.starts_with('$')) {
            return Err(format!("the stream {stream} cannot be selected; select by `categories` or `types`"));
        }
        let selector = Selector { streams, categories, types, tags, ..Selector::default() };
        selector.check().map(|()| selector).map_err(|invalid| invalid.to_string())
    }
}

impl<'js> Sandbox<'js> {
    /// Runs a module's top level, and returns its default export.
    pub fn module(&self, file: &str, text: &str) -> Result<Object<'js>, ScriptError> {
        let exported = self.load(file, text, || {
            let (module, evaluated) = Module::declare(self.ctx().clone(), file, text)?.eval()?;
            evaluated.finish::<()>()?;
            module.get::<_, Value>("default")
        })?;
        let object = exported.into_object().filter(|object| !object.is_function() && !object.is_array());
        object
            .ok_or_else(|| ScriptError::new(file, "it exports no definition; write `export default { ... }`"))
    }

    /// Refuses a definition that has any other key, since a misspelt one would be passed over in silence.
    pub fn check_keys(&self, object: &Object<'js>, known: &[&str]) -> Result<(), ScriptError> {
        let keys = self.work(|| object.keys::<String>().collect::<Result<Vec<_>, _>>())?;
        match keys.iter().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(self
                .refuse(format!("`{key}` is not a key of this definition; there are {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    /// The data under one key, if it is there. `wanted` says what it must be.
    pub fn setting<T: DeserializeOwned>(
        &self,
        object: &Object<'js>,
        key: &str,
        wanted: &str,
    ) -> Result<Option<T>, ScriptError> {
        let value: Value = self.work(|| object.get(key))?;
        if value.is_undefined() {
            return Ok(None);
        }
        let json: serde_json::Value =
            serde_json::from_str(&self.work(|| to_json(&value))?).unwrap_or_default();
        // JSON has dropped any functions, so a key that held one would be missing.
        let has_all =
            |object: &Object<'js>| json.as_object().is_none_or(|fields| fields.len() == object.len());
        match T::deserialize(&json) {
            Ok(setting) if value.as_object().is_none_or(has_all) => Ok(Some(setting)),
            Ok(_) => {
                Err(self.refuse(format!("`{key}` must be {wanted}, with no functions and nothing undefined")))
            }
            Err(error) => Err(self.refuse(format!("`{key}` must be {wanted} ({error})"))),
        }
    }

    /// The function under one key, if it is there.
    pub fn function(&self, object: &Object<'js>, key: &str) -> Result<Option<Function<'js>>, ScriptError> {
        let value = Some(self.work(|| object.get::<_, Value>(key))?).filter(|value| !value.is_undefined());
        value
            .map(|value| {
                value.into_function().ok_or_else(|| self.refuse(format!("`{key}` must be a function")))
            })
            .transpose()
    }

    /// The functions of the object under one key, which may be left out. The only name that may start with `$` is `$any`.
    pub fn functions_under(
        &self,
        object: &Object<'js>,
        key: &str,
    ) -> Result<HashMap<String, Function<'js>>, ScriptError> {
        let value: Value = self.work(|| object.get(key))?;
        let functions = match value.as_object().filter(|_| !value.is_function() && !value.is_array()) {
            Some(inner) => self.functions(inner, &format!("`{key}`"))?,
            None if value.is_undefined() => Vec::new(),
            None => return Err(self.refuse(format!("`{key}` must be an object of functions"))),
        };
        match functions.iter().find(|(name, _)| name.starts_with('$') && name != "$any") {
            Some((name, _)) => {
                Err(self.refuse(format!("`{key}` cannot have {name}; only $any may start with $")))
            }
            None => Ok(functions.into_iter().collect()),
        }
    }

    /// An object's functions, by name. `what` names it in the error.
    pub fn functions(
        &self,
        object: &Object<'js>,
        what: &str,
    ) -> Result<Vec<(String, Function<'js>)>, ScriptError> {
        let fields = self.work(|| {
            object.props::<String, Value>().take(limits::HANDLERS + 1).collect::<Result<Vec<_>, _>>()
        })?;
        if fields.len() > limits::HANDLERS {
            return Err(self
                .refuse(format!("{what} has more than {} functions, which is the limit", limits::HANDLERS)));
        }
        let function = |(name, value): (String, Value<'js>)| match value.into_function() {
            Some(function) => Ok((name, function)),
            None => Err(self.refuse(format!("{what} must have only functions, and {name} is not one"))),
        };
        fields.into_iter().map(function).collect()
    }
}
