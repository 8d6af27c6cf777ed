//! A sink's file: what it says, and its handlers at work on their own thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use annals_script::{
    EVENT_FIELDS, Sandbox, ScriptError, Selection, UpcastScripts, Upcasters, Worker, limits, run_once,
    to_json,
};
use annals_store::{Event, Selector};
use bytes::Bytes;
use foldhash::HashMap;
use rquickjs::function::Opt;
use rquickjs::{Ctx, Exception, Function, Object, Value};

use super::SINK;
use super::outgoing::{NAME_CHARS, Seen, Shaped};
use crate::cloudevent::{CONTENT_TYPE, JSON, Mode, is_json_type, uri_reference};

const KEYS: [&str; 7] = ["connection", "from", "start", "source", "mode", "retries", "on"];
const EVENT_MESSAGES: usize = 1000;

/// For each of the first events of a batch, its messages or why it has none.
pub(super) type Shaping = Worker<Arc<[Event]>, Vec<Result<Shaped, String>>>;

/// What a sink's file says, apart from its handlers.
#[derive(Clone, Debug)]
pub struct SinkOutline {
    pub(super) name: String,
    pub(super) text: String,
    pub(super) upcasters: UpcastScripts,
    pub(super) connection: String,
    /// What the index is asked for.
    pub(super) selector: Selector,
    pub(super) starts_now: bool,
    pub(super) mode: Option<Mode>,
    pub(super) retries: Option<u32>,
    source: Option<String>,
    usual_source: String,
    /// Those that `from` lists.
    types: Vec<String>,
    has_handlers: bool,
    upcast_types: Vec<String>,
}

struct Script<'js> {
    outline: SinkOutline,
    upcasters: Upcasters<'js>,
    handlers: HashMap<String, Function<'js>>,
    out: Object<'js>,
    sent: Rc<RefCell<Vec<Sent>>>,
}

/// One call of `out.send`.
struct Sent {
    event_type: String,
    /// As JSON.
    data: Option<String>,
    attributes: serde_json::Map<String, serde_json::Value>,
}

pub(super) fn file(name: &str) -> String {
    format!("{name}.{SINK}.js")
}

/// This blocks.
pub(super) fn outline(name: &str, text: &str, upcasters: &UpcastScripts) -> Result<SinkOutline, ScriptError> {
    let (own, text, upcasters) = (name.to_owned(), text.to_owned(), upcasters.clone());
    run_once(&file(name), move |sandbox| {
        Script::load(sandbox, &own, &text, &upcasters).map(|script| script.outline)
    })
}

impl SinkOutline {
    pub(super) fn start(&self) -> Result<Shaping, ScriptError> {
        let Self { name, text, upcasters, .. } = self.clone();
        Worker::start(&file(&self.name), &EVENT_FIELDS, move |sandbox, requests| {
            let script = Script::load(sandbox, &name, &text, &upcasters);
            requests.answer(|events: Arc<[Event]>| {
                let shape = |event| {
                    script.as_ref().map_err(Clone::clone).and_then(|script| script.shape(sandbox, event))
                };
                events.iter().map(|event| shape(event).map_err(|error| error.to_string())).collect()
            });
        })
    }

    /// The event's messages, if no script has a say in them.
    pub(super) fn shape_plainly(&self, event: &Event) -> Option<Result<Shaped, String>> {
        if !self.selector.matches(event) {
            let warning = Some("the sink has been changed, and no longer takes it".to_owned());
            return Some(Ok(Shaped { messages: Vec::new(), warning }));
        }
        let needs_script =
            self.has_handlers || self.upcast_types.iter().any(|upcast| upcast == event.event_type());
        (!needs_script).then(|| {
            Seen::stored(event)
                .unchanged((Bytes::copy_from_slice(event.data()), event.has_json_data()), self.sources())
        })
    }

    fn sources(&self) -> (Option<&str>, &str) {
        (self.source.as_deref(), &self.usual_source)
    }
}

impl<'js> Script<'js> {
    fn load(
        sandbox: &Sandbox<'js>,
        name: &str,
        text: &str,
        scripts: &UpcastScripts,
    ) -> Result<Self, ScriptError> {
        let (upcasters, sink) = (Upcasters::load(sandbox, scripts)?, sandbox.module(&file(name), text)?);
        sandbox.check_keys(&sink, &KEYS)?;
        let handlers = sandbox.functions_under(&sink, "on")?;
        if handlers.is_empty() && !sandbox.work(|| sink.get::<_, Value>("on"))?.is_undefined() {
            return Err(
                sandbox.refuse("`on` has no handlers; add one, or leave it out to send every event as it is")
            );
        }

        let from = Selection::read(sandbox, &sink)?;
        let mut handled: Vec<_> =
            handlers.keys().filter(|_| !handlers.contains_key("$any")).cloned().collect();
        handled.sort();
        let starts_now = Selection::starts_now(sandbox, &sink)?;
        let connection = sandbox.setting(&sink, "connection", "a name from the server's config file")?;
        let outline = SinkOutline {
            name: name.to_owned(),
            text: text.to_owned(),
            upcasters: scripts.clone(),
            connection: connection.ok_or_else(|| {
                sandbox.refuse("it has no `connection`; name one from the server's config file")
            })?,
            selector: upcasters.narrow(&from, handled),
            starts_now,
            mode: sandbox.setting(&sink, "mode", r#""binary" or "structured""#)?,
            retries: sandbox.setting(&sink, "retries", "a whole number")?,
            source: sandbox
                .setting::<String>(&sink, "source", "a string")?
                .filter(|source| !source.is_empty()),
            usual_source: format!("/annals/{name}"),
            types: from.types,
            has_handlers: !handlers.is_empty(),
            upcast_types: upcasters.types(),
        };
        let sent = Rc::<RefCell<Vec<Sent>>>::default();
        let own = sent.clone();
        let send = move |ctx: Ctx<'js>,
                         event_type: Opt<Value<'js>>,
                         data: Opt<Value<'js>>,
                         attributes: Opt<Value<'js>>| {
            let one = Sent::of(&ctx, event_type.0, data.0, attributes.0)?;
            let mut sent = own.borrow_mut();
            let bytes: usize =
                sent.iter().chain([&one]).map(|sent| sent.data.as_ref().map_or(0, String::len)).sum();
            if sent.len() == EVENT_MESSAGES || bytes > limits::VALUE_BYTES {
                let limit = format!(
                    "one event can have {EVENT_MESSAGES} messages, with {} MiB of data",
                    limits::VALUE_BYTES >> 20
                );
                return Err(Exception::throw_range(&ctx, &limit));
            }
            sent.push(one);
            Ok(())
        };
        let out = sandbox.work(|| {
            let out = Object::new(sandbox.ctx().clone())?;
            out.set("send", Function::new(sandbox.ctx().clone(), send)?).map(|()| out)
        })?;
        Ok(Self { outline, upcasters, handlers, out, sent })
    }

    fn shape(&self, sandbox: &Sandbox<'js>, event: &Event) -> Result<Shaped, ScriptError> {
        let (object, mut seen) = (sandbox.enter(event)?, Seen::stored(event));
        let json = |key: &str| {
            sandbox.work(|| {
                object
                    .get::<_, Value>(key)
                    .and_then(|value| defined(Some(value)).as_ref().map(to_json).transpose())
            })
        };
        let is_upcast = self.upcasters.takes(event.event_type());
        if is_upcast {
            seen.event_type = self.upcasters.apply(sandbox, &object, event.event_type())?.into();
            let text = |key| sandbox.work(|| object.get::<_, Option<String>>(key));
            (seen.correlation, seen.causation) =
                (text("correlation")?.map(Into::into), text("causation")?.map(Into::into));
            seen.time = text("time")?.unwrap_or(seen.time);
            seen.metadata =
                json("metadata")?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        }
        let (outline, refuse) =
            (&self.outline, |cause| sandbox.refuse(format!("a message cannot be sent: {cause}")));
        if !outline.types.is_empty() && !outline.types.iter().any(|listed| *listed == seen.event_type) {
            return Ok(Shaped::default());
        }
        if !outline.has_handlers {
            let data = json("data")?.map_or_else(
                || (Bytes::copy_from_slice(event.data()), event.has_json_data()),
                |json| (json.into(), true),
            );
            return seen.unchanged(data, outline.sources()).map_err(refuse);
        }
        let Some(handler) = self.handlers.get(&*seen.event_type).or(self.handlers.get("$any")) else {
            return Ok(Shaped::default());
        };
        let called = sandbox.call(limits::CALL_TIME, handler, (self.out.clone(), object.clone()));
        let sent = self.sent.take();
        called?;

        let mut messages = Vec::with_capacity(sent.len());
        for (place, Sent { event_type, data, attributes }) in sent.into_iter().enumerate() {
            let mut message = seen.message(&event_type, outline.sources());
            data.iter().for_each(|_| message.set(CONTENT_TYPE, JSON));
            for (name, value) in attributes.into_iter().filter(|(_, value)| !value.is_null()) {
                let value =
                    value.as_str().filter(|_| name == "source").map(uri_reference).map_or(value, Into::into);
                message.set(name, value);
            }
            // Receivers drop repeats by source and id, and other sinks may make other messages of this event.
            if place > 0 || message.text("source") != Some(&outline.usual_source) {
                message.set("id", format!("{}.{}.{place}", event.id(), outline.name));
            }
            message.check().map_err(refuse)?;
            message.has_json = data.is_some() && message.text(CONTENT_TYPE).is_some_and(is_json_type);
            message.data = match data {
                Some(json) if !message.has_json => serde_json::from_str::<String>(&json).map_err(|_| {
                    refuse("its data must be a string, since its datacontenttype is not JSON".to_owned())
                })?,
                json => json.unwrap_or_default(),
            }
            .into();
            messages.push(message);
        }
        Ok(Shaped { messages, warning: None })
    }
}

fn defined(value: Option<Value<'_>>) -> Option<Value<'_>> {
    value.filter(|value| !value.is_undefined())
}

impl Sent {
    fn of<'js>(
        ctx: &Ctx<'js>,
        event_type: Option<Value<'js>>,
        data: Option<Value<'js>>,
        attributes: Option<Value<'js>>,
    ) -> rquickjs::Result<Self> {
        let misused =
            |cause: &str| Exception::throw_type(ctx, &format!("out.send(type, data, attributes): {cause}"));
        let event_type = event_type
            .and_then(Value::into_string)
            .ok_or_else(|| misused("the type must be a string"))?
            .to_string()?;
        let attributes = defined(attributes).as_ref().map(to_json).transpose()?;
        let attributes = attributes
            .map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(|_| misused("attributes must be an object"))?;
        let attributes: serde_json::Map<_, _> = attributes.unwrap_or_default();
        crate::cloudevent::check_count(attributes.len()).map_err(|cause| misused(&cause))?;
        if let Some(name) = attributes
            .keys()
            .find(|name| name.len() > NAME_CHARS || ["id", "type", "specversion"].contains(&name.as_str()))
        {
            return Err(misused(&format!(
                "{name} cannot be set; a name has at most {NAME_CHARS} characters, and is not id, type or specversion"
            )));
        }
        Ok(Self { event_type, data: defined(data).as_ref().map(to_json).transpose()?, attributes })
    }
}
