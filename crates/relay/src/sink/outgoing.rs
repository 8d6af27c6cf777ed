//! Makes CloudEvents of an event.

use std::borrow::Cow;

use annals_store::Event;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::cloudevent::{CONTENT_TYPE, CloudEvent, JSON, check_count, is_plain, is_standard, uri_reference};

/// Strict receivers refuse longer names.
pub(super) const NAME_CHARS: usize = 20;
/// What the store has lifted into the event's own fields.
const LIFTED: [&str; 4] = ["$correlationId", "$causationId", "$time", "$tags"];

/// What a sink is to send for one event.
#[derive(Default)]
pub(super) struct Shaped {
    pub messages: Vec<CloudEvent>,
    pub warning: Option<String>,
}

/// An event as a sink sees it, which is after its upcasters.
pub(super) struct Seen<'a> {
    pub event: &'a Event,
    pub event_type: Cow<'a, str>,
    pub time: String,
    pub correlation: Option<Cow<'a, str>>,
    pub causation: Option<Cow<'a, str>>,
    pub metadata: Map<String, Value>,
}

impl<'a> Seen<'a> {
    pub fn stored(event: &'a Event) -> Self {
        Self {
            event,
            event_type: event.event_type().into(),
            time: event.time().to_string(),
            correlation: event.correlation().map(Cow::from),
            causation: event.causation().map(Cow::from),
            metadata: event
                .has_json_metadata()
                .then(|| serde_json::from_slice(event.metadata()).ok())
                .flatten()
                .unwrap_or_default(),
        }
    }

    fn kept(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// A message with what every one of this event has. `source` is the sink's own, if it names one.
    pub fn message(&self, event_type: &str, (source, otherwise): (Option<&str>, &str)) -> CloudEvent {
        let mut message = CloudEvent { attributes: Vec::with_capacity(10), ..CloudEvent::default() };
        let given = [
            ("specversion", Some("1.0".into())),
            ("id", Some(self.event.id().to_string())),
            ("source", Some(uri_reference(source.or(self.kept("$source")).unwrap_or(otherwise)))),
            ("type", Some(event_type.into())),
            ("subject", Some(self.kept("$subject").unwrap_or(self.event.stream()).into())),
            ("time", Some(self.time.clone())),
            ("correlationid", self.correlation.as_deref().map(String::from)),
            ("causationid", self.causation.as_deref().map(String::from)),
        ];
        message
            .attributes
            .extend(given.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        message
    }

    /// The event as it is, with its metadata as extensions. One that came in as a message goes out as that message.
    pub fn unchanged(
        &self,
        (data, has_json): (Bytes, bool),
        sources: (Option<&str>, &str),
    ) -> Result<Shaped, String> {
        let mut message = CloudEvent { data, has_json, ..self.message(&self.event_type, sources) };
        let usual = if has_json {
            Some(JSON)
        } else {
            (!message.data.is_empty()).then_some("application/octet-stream")
        };
        let id = self.kept("$id").filter(|_| sources.0.is_none() && self.kept("$source").is_some());
        for (name, value) in [
            (CONTENT_TYPE, self.kept("$datacontenttype").or(usual)),
            ("dataschema", self.kept("$dataschema")),
            ("id", id),
        ] {
            value.into_iter().for_each(|value| message.set(name, value));
        }

        check_count(self.metadata.len())?;
        let is_used = |key: &str| LIFTED.contains(&key) || key.strip_prefix('$').is_some_and(is_standard);
        let extensions = self.metadata.iter().filter(|(key, value)| !is_used(key) && !value.is_null());
        // A key that is a valid name already keeps it.
        let (exact, others): (Vec<_>, Vec<_>) = extensions
            .map(|(key, value)| (key, extension_name(key), value))
            .partition(|(key, name, _)| *key == name);
        let mut renamed = Vec::new();
        for (key, wanted, value) in exact.into_iter().chain(others) {
            let is_free = |name: &String| {
                !is_standard(name)
                    && message
                        .value(name)
                        .is_none_or(|other| other == value && *name == wanted && name.ends_with("tionid"))
            };
            let numbered = (2..).map(|number: u32| {
                format!("{}{number}", &wanted[..wanted.len().min(NAME_CHARS - number.to_string().len())])
            });
            let name = [wanted.clone()]
                .into_iter()
                .chain(numbered)
                .find(is_free)
                .expect("there is no end of numbers");
            renamed.extend(
                (name != wanted).then(|| {
                    format!("the metadata key {key:?} collides with {wanted}, and is sent as {name}")
                }),
            );
            message.set(
                name,
                if is_plain(value) {
                    value.clone()
                } else {
                    value.to_string().replace(char::is_control, " ").into()
                },
            );
        }
        message.check()?;
        Ok(Shaped { messages: vec![message], warning: (!renamed.is_empty()).then(|| renamed.join("; ")) })
    }
}

fn extension_name(key: &str) -> String {
    let name: String =
        key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let start = if name.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "x" };
    start.chars().chain(name.chars()).take(NAME_CHARS).collect()
}
