//! A user's test, as its file has it.

use std::collections::BTreeMap;

use annals_script::{Sandbox, ScriptError, run_once, to_json};
use annals_store::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// One given-when-then test.
pub struct Case {
    /// Its key in its file.
    pub name: String,
    pub(super) now: Option<Timestamp>,
    pub(super) given: Vec<Act>,
    pub(super) when: Vec<Act>,
    pub(super) then: Then,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `given`, `when` and `then`")]
struct Written {
    now: Option<Timestamp>,
    #[serde(default)]
    given: Value,
    #[serde(default)]
    when: Value,
    then: Then,
}

pub(super) enum Act {
    Event(EventAct, annals_workflows::Draft),
    Command(CommandAct),
    Wait(std::time::Duration),
    Answer(AnswerAct),
}

#[derive(Deserialize)]
pub(super) struct EventAct {
    pub stream: String,
    pub correlation: Option<String>,
    /// The name of the step that it is the outcome of.
    pub answers: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandAct {
    pub aggregate: String,
    pub id: Value,
    pub command: Option<String>,
    pub reverse: Option<u64>,
    pub data: Option<Value>,
    pub user: Option<String>,
    pub correlation: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerAct {
    pub answer: Option<String>,
    pub refuse: Option<String>,
    pub key: Option<String>,
    #[serde(default)]
    pub data: Value,
    pub reason: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Then {
    pub rejected: Option<String>,
    pub events: Option<Vec<Value>>,
    pub sent: Option<Vec<Value>>,
    /// By stream.
    pub states: Map<String, Value>,
    /// By saga and then by key.
    pub sagas: BTreeMap<String, Map<String, Value>>,
    pub views: Vec<View>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct View {
    pub model: String,
    pub view: Option<String>,
    pub query: Option<String>,
    #[serde(default)]
    pub params: Map<String, Value>,
    pub rows: Value,
}

/// Runs a module, and gives its export to `look`. This blocks.
pub(super) fn inspect<T: Send + 'static>(
    file: &str,
    text: &str,
    look: for<'js> fn(&Sandbox<'js>, rquickjs::Object<'js>) -> Result<T, ScriptError>,
) -> Result<T, ScriptError> {
    let (own, text) = (file.to_owned(), text.to_owned());
    run_once(file, move |sandbox| look(sandbox, sandbox.module(&own, &text)?))
}

impl Case {
    /// The tests in a file, in its order. This blocks.
    pub fn read_all(file: &str, text: &str) -> Result<Vec<Self>, ScriptError> {
        inspect(file, text, |sandbox, cases| {
            let cases =
                sandbox.work(|| cases.props::<String, rquickjs::Value>().collect::<Result<Vec<_>, _>>())?;
            // JSON would drop what is undefined, and a check with it.
            let code = "(it) => ({ ...it, then: JSON.parse(JSON.stringify(it?.then ?? {}, (_, value) => value ?? null)) })";
            let with_nulls: rquickjs::Function = sandbox.work(|| sandbox.host_code("case.js", code))?;
            let case = |(name, value): (String, _)| {
                let json = sandbox.work(|| to_json(&with_nulls.call((value,))?))?;
                Self::read(&name, &json).map_err(|cause| sandbox.refuse(format!("in {name:?}, {cause}")))
            };
            cases.into_iter().map(case).collect()
        })
    }

    fn read(name: &str, json: &str) -> Result<Self, String> {
        let Written { now, given, when, then } =
            typed(&serde_json::from_str(json).map_err(|error| error.to_string())?)?;
        if then == Then::default() {
            return Err("`then` checks nothing".to_owned());
        }
        let acts = |given| match given {
            Value::Array(each) => each.into_iter().map(Act::read).collect(),
            Value::Null => Ok(Vec::new()),
            one => Act::read(one).map(|act| vec![act]),
        };
        Ok(Self { name: name.to_owned(), now, given: acts(given)?, when: acts(when)?, then })
    }
}

impl Act {
    fn read(mut given: Value) -> Result<Self, String> {
        let key = ["stream", "aggregate", "wait", "answer", "refuse"]
            .into_iter()
            .find(|key| given.get(key).is_some());
        match (key, given.as_object().map(Map::len)) {
            (Some("stream"), _) => {
                let act = typed(&given)?;
                given.as_object_mut().into_iter().for_each(|rest| {
                    rest.retain(|key, _| !["stream", "correlation", "answers"].contains(&&**key))
                });
                Ok(Self::Event(act, typed(&given)?))
            }
            (Some("aggregate"), _) => typed(&given).map(Self::Command),
            (Some("wait"), Some(1)) => {
                Ok(Self::Wait(annals_workflows::parse_duration(given["wait"].as_str().unwrap_or_default())?))
            }
            (Some("answer" | "refuse"), _) => typed(&given).map(Self::Answer),
            _ => Err(format!(
                "{given} is no event, command, wait or answer; give it one of `stream`, `aggregate`, `wait`, `answer` and `refuse`"
            )),
        }
    }
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| error.to_string())
}
