//! The methods of the `saga` that a handler is given. They only note what it asks for, which is done if it returns.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use annals_script::to_json;
use annals_store::{Append, Timestamp, limits};
use rquickjs::function::Rest;
use rquickjs::{Ctx, Exception, Function, Object, Value};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Status;
use crate::draft::{self, Draft};
use crate::time::parse_duration;

const COMMAND_BYTES: usize = 1 << 20;
/// Of all that one call of a handler asks for, each counted as at least half a KiB.
const CALL_BYTES: usize = 8 << 20;

/// It gets its arguments as JSON, so that later changes to them make no difference.
type Method = Box<dyn Fn(&mut Requests, [&str; 4]) -> Result<(), String>>;

/// A command as a saga gives it. It has `aggregate` and `id`, or `connection`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Order {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<String>,
    #[serde(default, deserialize_with = "text_or_number", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replyto: Option<String>,
}

pub(super) enum When {
    After(Duration),
    At(Timestamp),
    Never,
}

#[derive(Default)]
pub(super) struct Requests {
    pub sends: Vec<(String, Order)>,
    pub timers: Vec<(String, When)>,
    pub emits: Vec<(String, Draft)>,
    /// Completed or compensating.
    pub end: Option<Status>,
    pub bytes: usize,
}

fn text_or_number<'de, D: Deserializer<'de>>(given: D) -> Result<Option<String>, D::Error> {
    match serde_json::Value::deserialize(given)? {
        serde_json::Value::String(text) => Ok(Some(text)),
        serde_json::Value::Number(number) => Ok(Some(number.to_string())),
        _ => Err(serde::de::Error::custom("`id` must be a string or a number")),
    }
}

impl Order {
    pub(super) fn read(json: &str) -> Result<Self, String> {
        if json.len() > COMMAND_BYTES {
            return Err(format!("a command has at most {} MiB", COMMAND_BYTES >> 20));
        }
        let order: Self = draft::read(json)?;
        match (&order.aggregate, &order.id, &order.connection) {
            (Some(_), Some(id), None) if !id.is_empty() => Ok(order),
            (Some(_), _, None) => Err("a command for an aggregate needs its `id`".to_owned()),
            (None, None, Some(_)) => Ok(order),
            _ => Err("a command has either `aggregate` and `id`, or `connection`".to_owned()),
        }
    }
}

/// `timers` are the names that have handlers.
pub(super) fn methods<'js>(
    ctx: &Ctx<'js>,
    requests: &Rc<RefCell<Requests>>,
    timers: Vec<String>,
) -> rquickjs::Result<Object<'js>> {
    let object = Object::new(ctx.clone())?;
    let add = |usage: &'static str, method: Method| {
        let requests = requests.clone();
        let call = move |ctx: Ctx<'js>, Rest(given): Rest<Value<'js>>| {
            let given = given.iter().take(4).map(to_json).collect::<rquickjs::Result<Vec<_>>>()?;
            let mut requests = requests.borrow_mut();
            requests.bytes += 512 + given.iter().map(String::len).sum::<usize>();
            let done = match requests.bytes > CALL_BYTES {
                true => Err(format!("one handler can ask for {} MiB in all", CALL_BYTES >> 20)),
                false => method(
                    &mut requests,
                    std::array::from_fn(|place| given.get(place).map_or("null", |json| json)),
                ),
            };
            drop(requests);
            done.map_err(|cause| Exception::throw_type(&ctx, &format!("saga.{usage}: {cause}")))
        };
        object.set(usage.split('(').next().unwrap_or_default(), Function::new(ctx.clone(), call)?)
    };
    add(
        "send(step, command)",
        Box::new(|requests, [step, order, ..]| {
            requests.sends.push((name(step)?, Order::read(order)?));
            Ok(())
        }),
    )?;
    add(
        "timer(name, when)",
        Box::new(move |requests, [timer, time, ..]| {
            let timer = Some(name(timer)?)
                .filter(|name| timers.contains(name))
                .ok_or_else(|| format!("`timers` has no function {timer}"))?;
            requests.timers.push((timer, when(time)?));
            Ok(())
        }),
    )?;
    add(
        "emit(stream, type, data)",
        Box::new(|requests, [stream, event_type, data, more]| {
            requests.emits.push(event(name(stream)?, event_type, data, more)?);
            Ok(())
        }),
    )?;
    for (usage, status) in [("complete()", Status::Completed), ("compensate()", Status::Compensating)] {
        add(
            usage,
            Box::new(move |requests, _| match *requests.end.get_or_insert(status) == status {
                true => Ok(()),
                false => Err("a handler cannot both complete and compensate".to_owned()),
            }),
        )?;
    }
    Ok(object)
}

fn name(json: &str) -> Result<String, String> {
    let name = draft::read::<String>(json).ok().filter(|name| (1..=limits::NAME_BYTES).contains(&name.len()));
    name.ok_or_else(|| format!("a name must be a string of 1 to {} bytes", limits::NAME_BYTES))
}

fn when(json: &str) -> Result<When, String> {
    let unfit = || r#"give a time such as "10m", a Date, an RFC 3339 time, or null"#.to_owned();
    let Some(text) = draft::read::<Option<String>>(json).map_err(|_| unfit())? else {
        return Ok(When::Never);
    };
    parse_duration(&text).map(When::After).or_else(|_| text.parse().map(When::At)).map_err(|_| unfit())
}

/// `more` is an object with any of its other fields.
fn event(stream: String, event_type: &str, data: &str, more: &str) -> Result<(String, Draft), String> {
    if stream.starts_with('$') {
        return Err(format!("the stream {stream} starts with $, as only the server's do"));
    }
    let rest = match more {
        "null" | "{}" => "}".to_owned(),
        _ => format!(
            ",{}",
            more.strip_prefix('{').ok_or("its fourth argument must be an object, such as { tags }")?
        ),
    };
    let draft: Draft = draft::read(&format!(r#"{{"type":{event_type},"data":{data}{rest}"#))?;
    Append::new().push(&stream, &draft.event(None, None)?).map_err(|invalid| invalid.to_string())?;
    Ok((stream, draft))
}
