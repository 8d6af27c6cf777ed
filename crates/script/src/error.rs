//! Why a script stopped, and where.

use std::time::Duration;

use rquickjs::{Coerced, Ctx, Error, Value};

use crate::limits;

/// A cause can quote an event, and is shown in lists.
const CAUSE_CHARS: usize = 1000;

/// Why a script stopped, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct ScriptError {
    /// The name of its file.
    pub file: String,
    /// Counted from 1, if the fault has a place.
    pub line: Option<u32>,
    /// What went wrong.
    pub cause: String,
}

impl ScriptError {
    /// A fault of the script as a whole.
    pub fn new(file: &str, cause: impl ToString) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            cause: cause.to_string().chars().take(CAUSE_CHARS).collect(),
        }
    }

    /// Takes the exception that `error` stands for.
    /// It is put down to whichever of `files` it arose in, or else to the last.
    pub(crate) fn catch(ctx: &Ctx<'_>, files: &[String], error: &Error) -> Self {
        let file = files.last().expect("a sandbox has its own");
        let thrown = match error {
            Error::Exception => ctx.catch(),
            Error::Allocation => Value::new_null(ctx.clone()),
            other => return Self::new(file, other),
        };
        let text = |value: Value<'_>| value.get::<Coerced<String>>().map(|text| text.0).unwrap_or_default();
        let stack = thrown.as_object().and_then(|error| error.get("stack").ok()).map(text);
        let cause = match text(thrown.clone()) {
            // With no memory left even for an error, the engine throws null.
            _ if thrown.is_null() => format!("it threw null, or {}", out_of_memory()),
            cause if cause.is_empty() && thrown.is_error() || cause.ends_with("Error: out of memory") => {
                out_of_memory()
            }
            cause if cause.ends_with("Error: not a function") => {
                format!("{cause}; if it is a method in a state, move it out, since a state keeps only data")
            }
            cause if thrown.is_error() => cause,
            _ if thrown.is_object()
                && let Ok(Some(json)) = ctx.json_stringify(&thrown) =>
            {
                format!("it threw {}", text(json.into_value()))
            }
            cause => format!("it threw {cause}"),
        };
        // Looking at what was thrown can throw in turn.
        ctx.catch();
        let place = stack.and_then(|stack| place_in(&stack, files));
        Self { line: place.map(|(_, line)| line), ..Self::new(place.map_or(file, |(file, _)| file), cause) }
    }
}

fn out_of_memory() -> String {
    let mib = limits::MEMORY_BYTES >> 20;
    format!(
        "it needs more than the {mib} MiB of memory that a script may use; keep less, or partition its state"
    )
}

pub(crate) fn too_slow(limit: Duration) -> String {
    format!("it ran for more than {} ms, which is the limit; look for an endless loop", limit.as_millis())
}

/// The innermost line of any of `files` in a stack trace.
fn place_in<'a>(stack: &str, files: &'a [String]) -> Option<(&'a String, u32)> {
    let place = |frame: &str, file: &'a String| {
        let after = |start| frame.split_once(&format!("{start}{file}:")).map(|(_, rest)| rest);
        Some((file, after("(").or_else(|| after("at "))?.split([':', ')']).next()?.parse().ok()?))
    };
    stack.lines().find_map(|frame| files.iter().find_map(|file| place(frame, file)))
}
