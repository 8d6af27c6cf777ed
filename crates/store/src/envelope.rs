//! An event's time, tags, correlation and causation as keys of its JSON metadata, which is the only
//! place that KurrentDB's clients have for them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::value::RawValue;

use crate::frame::Text;
use crate::{Event, Invalid};

const TIME: &str = "$time";
const TAGS: &str = "$tags";
const CORRELATION: &str = "$correlationId";
const CAUSATION: &str = "$causationId";

type Object<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

#[derive(Default)]
pub(crate) struct Envelope {
    pub time: Option<Timestamp>,
    pub tags: Vec<String>,
    pub correlation: Option<String>,
    pub causation: Option<String>,
}

impl Envelope {
    /// The fields that JSON metadata sets.
    pub fn lift(metadata: &[u8]) -> Result<Self, Invalid> {
        // A key could spell its dollar sign as an escape.
        if memchr::memchr2(b'$', b'\\', metadata).is_none() {
            return Ok(Self::default());
        }
        let Ok(object) = serde_json::from_slice::<Object>(metadata) else { return Ok(Self::default()) };
        let get = |key: &str| object.get(key).map(|value| value.get()).filter(|value| *value != "null");
        // Other systems use numbers and objects as ids, and their events must still be accepted.
        let id = |key: &str| {
            let id = get(key).map(|value| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()));
            id.filter(|id: &String| !id.is_empty())
        };
        let time = get(TIME).map(|value| {
            let time = serde_json::from_str::<String>(value).ok().and_then(|text| text.parse().ok());
            time.ok_or(Invalid::BadEnvelope { key: TIME, wanted: "a time such as \"2027-01-02T10:00:00Z\"" })
        });
        let tags = get(TAGS).map(|value| {
            // Some clients allow only strings as metadata values, so a lone tag needs no list.
            serde_json::from_str(value)
                .or_else(|_| serde_json::from_str(value).map(|tag| vec![tag]))
                .map_err(|_| Invalid::BadEnvelope { key: TAGS, wanted: "a string or a list of strings" })
        });
        Ok(Self {
            time: time.transpose()?,
            tags: tags.transpose()?.unwrap_or_default(),
            correlation: id(CORRELATION),
            causation: id(CAUSATION),
        })
    }
}

pub(crate) fn merge(event: &Event) -> Cow<'_, [u8]> {
    let (frame, metadata) = (event.frame(), event.metadata());
    let texts = [Text::Correlation, Text::Causation, Text::Tags];
    if frame.given_time().is_none() && texts.iter().all(|text| frame.text_bytes(*text).is_empty()) {
        return metadata.into();
    }
    let Ok(mut object) = serde_json::from_slice::<Object>(if metadata.is_empty() { b"{}" } else { metadata })
    else {
        return metadata.into();
    };

    let held = Envelope::lift(metadata).unwrap_or_default();
    let tags: Vec<&str> = event.tags().collect();
    let same_tags = tags.iter().all(|tag| held.tags.iter().any(|other| other == tag))
        && held.tags.iter().all(|tag| tags.contains(&tag.as_str()));
    let changes = [
        (TIME, (held.time != frame.given_time()).then(|| json(&event.time().to_string()))),
        (TAGS, (!same_tags).then(|| json(&tags))),
        (
            CORRELATION,
            (held.correlation.as_deref() != event.correlation()).then(|| json(&event.correlation())),
        ),
        (CAUSATION, (held.causation.as_deref() != event.causation()).then(|| json(&event.causation()))),
    ];
    if changes.iter().all(|(_, value)| value.is_none()) {
        return metadata.into();
    }
    object.extend(changes.iter().filter_map(|(key, value)| Some((Cow::from(*key), &**value.as_ref()?))));
    json(&object).get().as_bytes().to_vec().into()
}

fn json(value: &impl serde::Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("strings, lists and string-keyed maps always serialize")
}
