//! `console.log` and its like. What is logged goes to the server's log at the debug level.

use std::cell::RefCell;
use std::rc::Rc;

use rquickjs::function::Rest;
use rquickjs::{Coerced, Ctx, Function, Object, Result, Value};

use crate::to_json;

const LINE_CHARS: usize = 2000;
const KEPT_LINES: usize = 100;

/// The first lines that a script has logged.
pub(crate) type Log = Rc<RefCell<Vec<String>>>;

pub(crate) fn install<'js>(ctx: &Ctx<'js>, file: String) -> Result<Log> {
    let (kept, console) = (Log::default(), Object::new(ctx.clone())?);
    let own = kept.clone();
    let log = Function::new(ctx.clone(), move |Rest(values): Rest<Value<'js>>| {
        let text = |value: &Value<'js>| match value.is_object() && !value.is_error() {
            true => to_json(value),
            false => value.get::<Coerced<String>>().map(|text| text.0),
        };
        let line: String =
            values.iter().map(text).collect::<Result<Vec<_>>>()?.join(" ").chars().take(LINE_CHARS).collect();
        tracing::debug!(file, line, "a script logged");
        if own.borrow().len() < KEPT_LINES {
            own.borrow_mut().push(line);
        }
        Result::Ok(())
    })?;
    ["log", "info", "warn", "error", "debug"]
        .into_iter()
        .try_for_each(|name| console.set(name, log.clone()))?;
    ctx.globals().set("console", console).map(|()| kept)
}
