//! The JSON event format. Data that is JSON passes through byte for byte.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{CONTENT_TYPE, CloudEvent, JSON, check_count, is_json_type, is_text_type};

impl CloudEvent {
    pub(super) fn from_json(json: &[u8]) -> Result<Self, String> {
        let mut members: IndexMap<String, &RawValue> = serde_json::from_slice(json).map_err(|error| {
            format!("it has no ce-specversion header, and is no CloudEvent as JSON: {error}")
        })?;
        let (data, base64) = (
            members.shift_remove("data"),
            members.shift_remove("data_base64").filter(|raw| raw.get() != "null"),
        );
        check_count(members.len())?;
        let mut event = Self::default();
        for (name, raw) in members {
            let value: Value = serde_json::from_str(raw.get())
                .map_err(|error| format!("its attribute {name:?} is malformed: {error}"))?;
            event.attributes.extend((!value.is_null()).then(|| (name.into(), value)));
        }
        event.check()?;

        let text = |raw: &RawValue| serde_json::from_str::<String>(raw.get()).ok();
        let is_json = event.text(CONTENT_TYPE).is_none_or(is_json_type);
        match (data.filter(|raw| raw.get() != "null" || is_json && base64.is_none()), base64) {
            (Some(_), Some(_)) => return Err("it has both data and data_base64".to_owned()),
            (Some(raw), None) if is_json => {
                (event.data, event.has_json) = (Bytes::copy_from_slice(raw.get().as_bytes()), true);
                event
                    .attributes
                    .extend(event.value(CONTENT_TYPE).is_none().then(|| (CONTENT_TYPE.into(), JSON.into())));
            }
            (Some(raw), None) => {
                event.data = text(raw)
                    .ok_or("its data must be a string, since its datacontenttype is not JSON")?
                    .into()
            }
            (None, Some(raw)) => {
                let bytes = text(raw)
                    .and_then(|text| BASE64_STANDARD.decode(text).ok())
                    .ok_or("its data_base64 is not base64")?;
                match event.value(CONTENT_TYPE) {
                    Some(_) => event.set_data(bytes.into()),
                    None => event.data = bytes.into(),
                }
            }
            (None, None) => {}
        }
        Ok(event)
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(512 + self.data.len());
        let string =
            |out: &mut Vec<u8>, text: &str| serde_json::to_writer(out, text).expect("a string is JSON");
        for (name, value) in &self.attributes {
            out.push(if out.is_empty() { b'{' } else { b',' });
            string(&mut out, name);
            out.push(b':');
            serde_json::to_writer(&mut out, value).expect("a value is JSON");
        }
        let is_text =
            || self.text(CONTENT_TYPE).is_some_and(|given| is_text_type(given) && !is_json_type(given));
        if self.has_json {
            out.extend_from_slice(br#","data":"#);
            out.extend_from_slice(&self.data);
        } else if let Some(text) = str::from_utf8(&self.data).ok().filter(|_| is_text()) {
            out.extend_from_slice(br#","data":"#);
            string(&mut out, text);
        } else if !self.data.is_empty() {
            out.extend_from_slice(br#","data_base64":"#);
            string(&mut out, &BASE64_STANDARD.encode(&self.data));
        }
        out.push(b'}');
        out
    }
}
