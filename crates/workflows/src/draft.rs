//! An event as a script gives it.

use annals_store::{NewEvent, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;

/// An event as a script gives it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `type` and `data`")]
pub struct Draft {
    #[serde(rename = "type")]
    pub(crate) event_type: String,
    pub(crate) data: Option<Box<RawValue>>,
    pub(crate) metadata: Option<Box<RawValue>>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    pub(crate) time: Option<Timestamp>,
}

impl Draft {
    /// The error says why it cannot be stored.
    pub fn event<'a>(
        &'a self,
        correlation: Option<&'a str>,
        causation: Option<&'a str>,
    ) -> Result<NewEvent<'a>, String> {
        if self.event_type.starts_with('$') {
            return Err(format!("the type {} starts with $, as only the server's do", self.event_type));
        }
        let event = NewEvent::new(&*self.event_type).json(data_or_empty(&self.data));
        let event = self.tags.iter().fold(event, |event, tag| event.tag(&**tag));
        let event = self.metadata.iter().fold(event, |event, json| event.metadata(json.get().as_bytes()));
        let event = self.time.into_iter().fold(event, NewEvent::time);
        Ok(causation
            .into_iter()
            .fold(correlation.into_iter().fold(event, NewEvent::correlation), NewEvent::causation))
    }
}

pub(crate) fn data_or_empty(data: &Option<Box<RawValue>>) -> &str {
    data.as_deref().map_or("{}", RawValue::get)
}

/// What a script's value, as JSON, stands for. The error leaves out the place in that JSON, which its author never saw.
pub(crate) fn read<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| {
        let text = error.to_string();
        text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
    })
}
