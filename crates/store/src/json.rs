//! Checks that bytes are JSON, and not nested too deeply, without building anything from them.

use serde_json::value::RawValue;

use crate::{Invalid, limits};

pub(crate) fn check_json(bytes: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<&RawValue>(bytes).map(drop)
}

/// `json` must be valid.
pub(crate) fn check_depth(what: &'static str, json: &[u8]) -> Result<(), Invalid> {
    if memchr::memchr2_iter(b'{', b'[', json).nth(limits::JSON_DEPTH).is_none() {
        return Ok(());
    }
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{' | b'[', false) if depth == limits::JSON_DEPTH => return Err(Invalid::TooDeep { what }),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}
