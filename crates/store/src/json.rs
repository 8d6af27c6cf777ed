//! Checks that bytes are JSON, and not nested too deeply, without building anything from them.

use crate::{Invalid, limits};

/// The error says what is wrong, and where. Check the depth first, or deep JSON is taken for no JSON.
pub(crate) fn check_json(bytes: &[u8]) -> Result<(), String> {
    let checked = sonic_rs::from_slice::<sonic_rs::LazyValue>(bytes);
    checked.map(drop).map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
}

/// Refuses JSON that nests deeper than [`limits::JSON_DEPTH`]. `what` names it in the error.
pub fn check_depth(what: &'static str, json: &[u8]) -> Result<(), Invalid> {
    // Few events have that many brackets at all, and this count compiles to vector instructions.
    let opening =
        |chunk: &[u8]| usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>());
    if json.chunks(128).map(opening).sum::<usize>() <= limits::JSON_DEPTH {
        return Ok(());
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{' | b'[', false) if depth == limits::JSON_DEPTH => return Err(Invalid::TooDeep { what }),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
