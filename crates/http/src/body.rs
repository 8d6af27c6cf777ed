//! Request bodies: their limits, and the JSON shapes that several routes share.
//!
//! An unknown key is refused, because a misspelt `expected` would otherwise switch a check off.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use annals_store::{Expected, NewEvent, Revision, Timestamp, Uuid, limits};
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, DeserializeOwned, IgnoredAny, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use sonic_rs::LazyValue;
use utoipa::ToSchema;

use crate::Problem;
use crate::query::parse_time;
use crate::receive::receive;

/// Items in any list of a request's body, and lines in an import.
pub const BODY_ITEMS: usize = 100_000;
/// A larger body is parsed away from the threads that serve requests.
const QUICK_BYTES: usize = 256 << 10;

/// Reads the whole body and gives it to `parse`.
pub async fn parse<T: Send + 'static>(
    body: Body,
    parse: impl FnOnce(&str) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let as_text = |bytes: &[u8]| {
        let text = str::from_utf8(bytes)
            .map_err(|error| Problem::bad_request(format!("the body is not UTF-8: {error}")))?;
        parse(text.trim_start_matches('\u{feff}'))
    };
    parse_bytes(body, as_text).await
}

pub async fn parse_bytes<T: Send + 'static>(
    body: Body,
    parse: impl FnOnce(&[u8]) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let received = receive(body).await?;
    if received.bytes().len() <= QUICK_BYTES {
        return parse(received.bytes());
    }
    tokio::task::spawn_blocking(move || parse(received.bytes())).await.expect("parsing does not panic")
}

/// For a POST that takes no body. An empty one is still read, or its connection could not be used again.
pub async fn none(body: Body) -> Result<(), Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Nothing {}

    object(body).await.map(|Nothing {}| ())
}

/// A body that is one small JSON object. An empty one counts as `{}`.
pub async fn object<T: DeserializeOwned + Send + 'static>(body: Body) -> Result<T, Problem> {
    let object = |text: &str| match text.trim() {
        "" => from_json("{}"),
        text if text.starts_with('{') => serde_json::from_str(text)
            .map_err(|error| Problem::bad_request(format!("the JSON is not as expected: {error}"))),
        _ => Err(Problem::bad_request("the body must be a JSON object")),
    };
    parse(body, object).await
}

pub fn from_json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Problem> {
    sonic_rs::from_str(text).map_err(|error| {
        // The parser gives up on deep nesting without naming our limit.
        if let Err(too_deep) = limits::check_depth("JSON", text.as_bytes())
            && error.is_syntax()
            && !error.is_eof()
        {
            return too_deep.into();
        }
        Problem::bad_request(format!(
            "the JSON is not as expected: {}",
            error.to_string().lines().next().unwrap_or_default()
        ))
    })
}

/// A string that is borrowed from the body where it has no escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A list that is refused as soon as it passes [`BODY_ITEMS`].
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
                let mut list = Vec::new();
                while let Some(item) = items.next_element()? {
                    if list.len() == BODY_ITEMS {
                        return Err(de::Error::custom(format!(
                            "a list has more than the limit of {BODY_ITEMS} items"
                        )));
                    }
                    list.push(item);
                }
                Ok(List(list))
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

/// A revision, or "none", "exists" or "any"; for a stream that is only checked, also "deleted" or "tombstoned".
#[derive(Clone, Copy, Default, ToSchema)]
#[schema(value_type = serde_json::Value, example = "none")]
pub struct Expectation(pub Expected);

impl Expectation {
    pub const CHOICES: &str = r#"a revision, "none", "exists" or "any""#;

    pub fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "none" => Expected::NoStream,
            "exists" => Expected::Exists,
            "any" => Expected::Any,
            "deleted" => Expected::SoftDeleted,
            "tombstoned" => Expected::Tombstoned,
            number => Expected::Revision(Revision(number.parse().ok()?)),
        }))
    }
}

impl<'de> Deserialize<'de> for Expectation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for Expectation {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::CHOICES)
    }

    fn visit_u64<E: de::Error>(self, revision: u64) -> Result<Self, E> {
        Ok(Self(Expected::Revision(Revision(revision))))
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self, E> {
        Self::named(name).ok_or_else(|| E::invalid_value(Unexpected::Str(name), &self))
    }
}

/// An event to append. It needs only `type`. An event as read is accepted too.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewEvent)]
pub struct EventIn<'a> {
    /// Required where the path names no stream.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    pub stream: Option<Text<'a>>,
    #[serde(borrow, rename = "type")]
    #[schema(value_type = String)]
    event_type: Text<'a>,
    /// A UUID, by which a retry is known. Random if left out.
    #[schema(value_type = Option<String>, format = "uuid")]
    pub id: Option<Uuid>,
    /// Any JSON. `{}` if left out.
    #[serde(borrow, default, deserialize_with = "present")]
    #[schema(value_type = Option<serde_json::Value>)]
    data: Option<LazyValue<'a>>,
    /// Data that is not JSON.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    data_base64: Option<Text<'a>>,
    #[serde(borrow)]
    #[schema(value_type = Option<serde_json::Value>)]
    metadata: Option<LazyValue<'a>>,
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    metadata_base64: Option<Text<'a>>,
    /// When it happened, in RFC 3339.
    #[serde(borrow)]
    #[schema(value_type = Option<String>, format = "date-time")]
    time: Option<Text<'a>>,
    #[serde(borrow)]
    #[schema(value_type = Option<Vec<String>>)]
    tags: Option<List<Text<'a>>>,
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    correlation: Option<Text<'a>>,
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    causation: Option<Text<'a>>,
    /// The revision that it had where it was read. It does not set the new one.
    pub revision: Option<u64>,
    /// In an import: an earlier event of its stream has the same id, so this one goes by its `revision`.
    #[serde(default)]
    pub repeats_id: bool,
    /// In an import: this link is refused unless it points to an event with this id.
    #[schema(value_type = Option<String>, format = "uuid")]
    pub target_id: Option<Uuid>,
    #[serde(rename = "position")]
    #[schema(value_type = Option<u64>, read_only)]
    _position: Option<IgnoredAny>,
    #[serde(rename = "recorded")]
    #[schema(value_type = Option<String>, read_only)]
    _recorded: Option<IgnoredAny>,
    #[serde(rename = "link")]
    #[schema(value_type = Option<Object>, read_only)]
    _link: Option<IgnoredAny>,
}

/// Keeps `null` apart from a missing key.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<LazyValue<'de>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl EventIn<'_> {
    pub fn own_stream(&self) -> Result<&str, Problem> {
        self.stream
            .as_ref()
            .map(|stream| &*stream.0)
            .ok_or_else(|| Problem::bad_request("it has no `stream`"))
    }

    pub fn to_new_event(&self) -> Result<NewEvent<'_>, Problem> {
        let mut event = NewEvent::new(&*self.event_type.0);
        let [data, metadata] =
            [&self.data, &self.metadata].map(|json| json.as_ref().map(LazyValue::as_raw_str));
        event = match decode("data", data, &self.data_base64)? {
            Some(bytes) => event.bytes(bytes),
            None => event.checked_json(data.unwrap_or("{}")),
        };
        match decode("metadata", metadata, &self.metadata_base64)? {
            Some(bytes) => event = event.metadata(bytes),
            None if let Some(json) = metadata => event = event.metadata(json.as_bytes()),
            None => {}
        }
        if let Some(id) = self.id {
            event = event.id(id);
        }
        if let Some(time) = &self.time {
            let time: Timestamp = parse_time("time", &time.0)?;
            event = event.time(time);
        }
        if let Some(id) = &self.correlation {
            event = event.correlation(&*id.0);
        }
        if let Some(id) = &self.causation {
            event = event.causation(&*id.0);
        }
        Ok(self.tags.iter().flat_map(|tags| &tags.0).fold(event, |event, tag| event.tag(&*tag.0)))
    }
}

fn decode(key: &str, json: Option<&str>, base64: &Option<Text<'_>>) -> Result<Option<Vec<u8>>, Problem> {
    let Some(base64) = base64 else { return Ok(None) };
    if json.is_some_and(|json| json != "null") {
        return Err(Problem::bad_request(format!("it has both `{key}` and `{key}_base64`; keep one")));
    }
    let bytes = BASE64_STANDARD.decode(&*base64.0);
    bytes.map(Some).map_err(|error| Problem::bad_request(format!("`{key}_base64` is not base64: {error}")))
}
