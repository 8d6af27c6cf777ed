//! What a projection writes to other streams: the events that its script emits, and its results.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use annals_access::{CREDENTIALS, SETTINGS};
use annals_script::to_json;
use annals_store::{Append, Event, NewEvent, Owner, Store, Uuid};
use rquickjs::function::{Opt, Rest};
use rquickjs::{Ctx, Exception, Function, Object, Value};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Spec;
use crate::lineage::Lineage;
use crate::outline::Outline;
use crate::spec::{self, RESULTS_PREFIX};

/// The output of the batch in hand. The script's functions share it.
pub(crate) struct Outputs {
    spec: Arc<Spec>,
    owner: Owner,
    pub append: Append,
    pub emitted: u64,
    /// The batch, and the place of the event that is being handled.
    pub cause: Option<(Arc<[Event]>, usize)>,
    /// A refusal that stops the projection even if the script catches it.
    pub refusal: Option<String>,
}

#[derive(Serialize)]
struct Metadata<'a> {
    #[serde(flatten)]
    given: BTreeMap<String, &'a RawValue>,
    #[serde(rename = "$causedBy")]
    caused_by: Uuid,
    #[serde(flatten)]
    lineage: Lineage,
}

impl Outputs {
    pub fn new(spec: Arc<Spec>) -> Rc<RefCell<Self>> {
        let (append, emitted, cause, refusal) = Default::default();
        let owner = spec::owner(&spec.name, spec.first_run);
        Rc::new(RefCell::new(Self { spec, owner, append, emitted, cause, refusal }))
    }

    /// Gives the script `emit` and its like, in place of any stand-ins that it has declared.
    pub fn install<'js>(outputs: &Rc<RefCell<Self>>, ctx: &Ctx<'js>) -> rquickjs::Result<()> {
        let own = outputs.clone();
        let emit = move |ctx: Ctx<'js>, Rest(given): Rest<Value<'js>>| {
            let call = Call { ctx, given, usage: "emit(stream, type, data, metadata)" };
            let (event_type, data) = (call.text(1, "type")?, to_json(call.object(2, "data")?)?);
            call.send(&own, NewEvent::new(event_type).checked_json(&data), true, 3)
        };
        let own = outputs.clone();
        let link_to = move |ctx: Ctx<'js>, Rest(given): Rest<Value<'js>>| {
            let call = Call { ctx, given, usage: "linkTo(stream, event, metadata)" };
            let event = call.object(1, "event")?;
            let revision = event.get::<_, Value>("sequenceNumber")?.as_number().filter(|n| *n >= 0.0);
            let (Some(revision), Some(stream)) = (revision, event.get::<_, Value>("streamId")?.into_string())
            else {
                return Err(call.misused("event", "the event that the handler was given"));
            };
            call.send(&own, link(&stream.to_string()?, revision as u64), false, 2)
        };
        let own = outputs.clone();
        let link_stream_to = move |ctx: Ctx<'js>, Rest(given): Rest<Value<'js>>| {
            let call = Call { ctx, given, usage: "linkStreamTo(stream, target, metadata)" };
            call.send(&own, NewEvent::new("$@").bytes(call.text(1, "target")?.into_bytes()), false, 2)
        };
        let globals = ctx.globals();
        globals.set("emit", Function::new(ctx.clone(), emit)?)?;
        globals.set("linkTo", Function::new(ctx.clone(), link_to)?)?;
        globals.set("linkStreamTo", Function::new(ctx.clone(), link_stream_to)?)?;
        globals.set("copyTo", Function::new(ctx.clone(), |_: Opt<Value<'js>>| ())?)
    }

    /// Hands over the batch's output.
    pub fn take(&mut self) -> Append {
        self.cause = None;
        std::mem::take(&mut self.append)
    }

    /// Adds a partition's new result, or with none, its removal. That of a named partition is linked into the main stream.
    pub fn result(
        &mut self,
        store: &Store,
        outline: &Outline,
        partition: &str,
        result: Option<&str>,
    ) -> Result<(), String> {
        let name = &self.spec.name;
        let main = outline.result_stream.clone().unwrap_or_else(|| Spec::result_stream(name));
        let event = match result {
            Some(json) => NewEvent::new("Result").checked_json(json),
            None => NewEvent::new("ResultRemoved").declared_json(&[]),
        };
        if partition.is_empty() {
            return self.push(&main, event, true, "{}");
        }
        let stream = match &outline.partition_result_stream {
            Some(pattern) => pattern.replace("{0}", partition),
            None => Spec::result_stream(&format!("{name}-{partition}")),
        };
        let stored = store.stream_length(&stream).map_err(|error| error.to_string())?;
        let revision = stored + self.append.count_for(&stream);
        self.push(&stream, event, true, "{}")?;
        self.push(&main, link(&stream, revision), false, "{}")
    }

    /// Lists a new partition where KurrentDB does.
    pub fn partition(&mut self, partition: &str) -> Result<(), String> {
        let stream = format!("{RESULTS_PREFIX}{}-partitions", self.spec.name);
        self.push(&stream, NewEvent::new("$partition").bytes(partition.as_bytes()), false, "{}")
    }

    /// With `is_effect` it joins its cause's business transaction. A link does not, or its target would be there twice.
    fn push(
        &mut self,
        stream: &str,
        event: NewEvent<'_>,
        is_effect: bool,
        metadata: &str,
    ) -> Result<(), String> {
        let Some(cause) = self.cause.as_ref().map(|(events, index)| &events[*index]) else {
            return Err("nothing can be emitted outside a handler".to_owned());
        };
        let subject = stream.strip_prefix("$$").unwrap_or(stream);
        if annals_consumers::owns_stream(subject) || [SETTINGS, CREDENTIALS].contains(&subject) {
            return Err(format!("stream {stream} belongs to the server; emit to another"));
        }
        let mut given: BTreeMap<String, &RawValue> =
            serde_json::from_str(metadata).map_err(|_| "metadata must be an object".to_owned())?;
        given.retain(|key, _| key != "$causedBy" && key != "$via");
        let (source, mut event) = (cause.resolved(), event);
        let mut id = Uuid::encode_buffer();
        if is_effect && !given.contains_key("$causationId") {
            event = event.causation(&*source.id().hyphenated().encode_lower(&mut id));
        }
        if let Some(correlation) =
            source.correlation().filter(|_| is_effect && !given.contains_key("$correlationId"))
        {
            event = event.correlation(correlation);
        }
        let metadata =
            Metadata { given, caused_by: source.id(), lineage: Lineage::after(&self.spec.name, cause)? };
        let event = event.metadata(serde_json::to_vec(&metadata).expect("it is plain data"));
        self.append.push_owned(&self.owner, stream, &event).map_err(|invalid| invalid.to_string())?;
        self.emitted += 1;
        Ok(())
    }
}

fn link(stream: &str, revision: u64) -> NewEvent<'static> {
    NewEvent::new("$>").bytes(format!("{revision}@{stream}").into_bytes())
}

/// A script's call of one of the functions that emit. Each takes the stream first.
struct Call<'js> {
    ctx: Ctx<'js>,
    given: Vec<Value<'js>>,
    usage: &'static str,
}

impl<'js> Call<'js> {
    fn text(&self, place: usize, what: &str) -> rquickjs::Result<String> {
        let text =
            self.given.get(place).and_then(Value::as_string).map(rquickjs::String::to_string).transpose()?;
        text.filter(|text| !text.trim().is_empty())
            .ok_or_else(|| self.misused(what, "a string that is not empty"))
    }

    fn object(&self, place: usize, what: &str) -> rquickjs::Result<&Object<'js>> {
        self.given.get(place).and_then(Value::as_object).ok_or_else(|| self.misused(what, "an object"))
    }

    fn misused(&self, what: &str, wanted: &str) -> rquickjs::Error {
        Exception::throw_type(&self.ctx, &format!("in {}, `{what}` must be {wanted}", self.usage))
    }

    fn send(
        &self,
        outputs: &RefCell<Outputs>,
        event: NewEvent<'_>,
        is_effect: bool,
        metadata_place: usize,
    ) -> rquickjs::Result<()> {
        let stream = self.text(0, "stream")?;
        let metadata = match self.given.get(metadata_place) {
            Some(value) if !value.type_of().is_void() => {
                Some(to_json(self.object(metadata_place, "metadata")?)?)
            }
            _ => None,
        };
        let mut outputs = outputs.borrow_mut();
        let sent = match outputs.spec.options.emit {
            true => outputs.push(&stream, event, is_effect, metadata.as_deref().unwrap_or("{}")),
            false => Err("'emit' is not allowed for this projection; update it with emit enabled".to_owned()),
        };
        let Err(refusal) = sent else { return Ok(()) };
        outputs.refusal = Some(refusal.clone());
        drop(outputs);
        Err(Exception::throw_message(&self.ctx, &refusal))
    }
}
