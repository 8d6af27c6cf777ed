//! CloudEvents 1.0, and their forms on the wire.

mod binding;
mod json;

use std::borrow::Cow;

use bytes::Bytes;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

pub(crate) use binding::Mode;
pub use binding::{Binding, Wire};

pub(crate) const JSON: &str = "application/json";
pub(crate) const CONTENT_TYPE: &str = "datacontenttype";
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
const OPTIONAL: [&str; 4] = [CONTENT_TYPE, "dataschema", "subject", "time"];
/// Servers refuse headers of more than this, and some then drop the connection with every other message on it.
const ATTRIBUTE_BYTES: usize = 60 << 10;
const ATTRIBUTES: usize = 256;
const NOT_IN_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// An event as other systems know it.
#[derive(Clone, Debug, Default)]
pub struct CloudEvent {
    /// Each is text, a 32-bit whole number or a boolean.
    pub(crate) attributes: Vec<(Cow<'static, str>, Value)>,
    pub(crate) data: Bytes,
    /// The data is known to be JSON.
    pub(crate) has_json: bool,
}

impl CloudEvent {
    pub(crate) fn value(&self, name: &str) -> Option<&Value> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.value(name)?.as_str()
    }

    pub(crate) fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        match self.attributes.iter_mut().find(|(other, _)| *other == name) {
            Some((_, old)) => *old = value,
            None => self.attributes.push((name, value)),
        }
    }

    pub(crate) fn set_data(&mut self, data: Bytes) {
        self.has_json = self.text(CONTENT_TYPE).is_none_or(is_json_type)
            && serde_json::from_slice::<&serde_json::value::RawValue>(&data).is_ok();
        self.data = data;
    }

    /// The error says which of the specification's rules it breaks.
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(missing) = REQUIRED.iter().find(|name| self.value(name).is_none()) {
            return Err(format!("it has no {missing}, which every CloudEvent must"));
        }
        let mut bytes = 0;
        for (name, value) in &self.attributes {
            bytes += name.len() + value.as_str().map_or(0, str::len);
            check_attribute(name, value).map_err(|cause| format!("its attribute {name:?} {cause}"))?;
        }
        check_count(self.attributes.len())?;
        if bytes > ATTRIBUTE_BYTES {
            return Err(format!(
                "its attributes have more than {} KiB; move what is large into its data",
                ATTRIBUTE_BYTES >> 10
            ));
        }
        Ok(())
    }
}

pub(crate) fn check_count(attributes: usize) -> Result<(), String> {
    if attributes > ATTRIBUTES { Err(format!("it has more than {ATTRIBUTES} attributes")) } else { Ok(()) }
}

fn check_attribute(name: &str, value: &Value) -> Result<(), &'static str> {
    if name.is_empty()
        || name == "data"
        || !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    {
        return Err("must be named with only small letters and digits, and not `data`");
    }
    match (name, value) {
        (_, Value::String(text)) if has_control(text) => Err("has a control character"),
        (_, Value::String(text)) if text.is_empty() && is_standard(name) => Err("is empty"),
        ("specversion", Value::String(text)) if text != "1.0" => Err("must be 1.0"),
        ("time", Value::String(text)) if text.parse::<Timestamp>().is_err() => {
            Err("must be an RFC 3339 time, with its offset")
        }
        ("dataschema", Value::String(text)) if url::Url::parse(text).is_err() => {
            Err("must be an absolute URI")
        }
        (_, Value::String(_)) => Ok(()),
        _ if is_standard(name) => Err("must be a string"),
        _ if is_plain(value) => Ok(()),
        _ => Err("must be a string, a boolean or a whole number of 32 bits"),
    }
}

/// Nearly all text is plain ASCII, which is checked many bytes at a time.
fn has_control(text: &str) -> bool {
    !text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte))
        && text.contains(char::is_control)
}

/// Whether the specification itself gives this name a meaning.
pub(crate) fn is_standard(name: &str) -> bool {
    REQUIRED.contains(&name) || OPTIONAL.contains(&name) || name == "data"
}

/// Whether an extension can have it as it is.
pub(crate) fn is_plain(value: &Value) -> bool {
    match value {
        Value::String(text) => !has_control(text),
        Value::Number(number) => number.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()),
        other => other.is_boolean(),
    }
}

pub(crate) fn uri_reference(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_URI).to_string()
}

pub(crate) fn canonical(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

pub(crate) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(crate) fn is_json_type(content_type: &str) -> bool {
    content_type == JSON || ["/json", "+json"].iter().any(|end| media_type(content_type).ends_with(end))
}

/// Whether it is read as text, if it is UTF-8.
pub(crate) fn is_text_type(content_type: &str) -> bool {
    let media_type = media_type(content_type);
    is_json_type(content_type)
        || media_type.starts_with("text/")
        || media_type.ends_with("/xml")
        || media_type.ends_with("+xml")
}
