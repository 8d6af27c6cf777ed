//! Takes events through a script's handlers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_script::{Sandbox, ScriptError, copy_if_small, restore, save, to_json};
use annals_store::Event;
use rquickjs::function::IntoArgs;
use rquickjs::{Coerced, Function, IntoJs, Null, Object, Value};

use crate::Spec;
use crate::inputs::Input;
use crate::keeper::Keeper;
use crate::outputs::Outputs;
use crate::runner::{Failed, Folded, Stop};
use crate::script::Script;
use crate::slots::{Place, Slots};
use crate::states::Record;

// A batch ends at the first of these. Its append holds up every other writer while it is indexed.
const BATCH_TIME: Duration = Duration::from_millis(200);
const BATCH_STREAMS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Fold<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    pub script: Script<'js>,
    outputs: Rc<RefCell<Outputs>>,
    slots: Slots<'a, 'js>,
    call_time: Duration,
    initials: Initials<'js>,
}

/// What is known of `$init`. Scripts do return one object from outside the function for every partition, and each
/// must get a copy of that. Its first two results show whether copies are needed.
enum Initials<'js> {
    Unseen,
    First(Value<'js>),
    Apart,
    MayOverlap,
}

impl<'a, 'js> Fold<'a, 'js> {
    pub fn load(sandbox: &'a Sandbox<'js>, spec: &Arc<Spec>, keeper: Keeper) -> Result<Self, ScriptError> {
        let (outputs, slots) = (Outputs::new(spec.clone()), Slots::new(sandbox, keeper));
        let script = Script::load(sandbox, &spec.text, &outputs)?;
        Ok(Self { sandbox, script, outputs, slots, call_time: spec.call_time(), initials: Initials::Unseen })
    }

    /// Handles as many of `events` as make one batch.
    pub fn batch(&mut self, events: &Arc<[Event]>) -> Result<Folded, Failed> {
        self.slots.make_room();
        let (began, bytes_before, mut count) = (Instant::now(), self.slots.bytes(), 0);
        self.outputs.borrow_mut().cause = Some((events.clone(), 0));
        for event in events.iter() {
            self.step(event).and_then(|()| self.check_refusal()).map_err(|stop| (Some(count), stop))?;
            count += 1;
            let Outputs { append, cause, .. } = &mut *self.outputs.borrow_mut();
            cause.iter_mut().for_each(|(_, index)| *index = count);
            if self.slots.changed().len() + append.stream_count() >= BATCH_STREAMS
                || self.slots.bytes() - bytes_before + append.size() >= BATCH_BYTES
                || began.elapsed() >= BATCH_TIME
            {
                break;
            }
        }
        self.finish(count).map_err(|stop| (None, stop))
    }

    fn finish(&mut self, count: usize) -> Result<Folded, Stop> {
        let mut append = self.outputs.borrow_mut().take();
        for place in self.slots.changed().to_vec() {
            if self.slots[place].latest.is_none() {
                self.slots[place].latest = Some(self.record(place)?);
            }
        }
        self.slots.save(&mut append).map_err(|cause| self.refuse(cause))?;
        let (emitted, log) = (self.outputs.borrow().emitted, self.sandbox.take_log());
        Ok(Folded { count, append, emitted, log, cached: self.slots.partitions() })
    }

    fn check_refusal(&self) -> Result<(), Stop> {
        self.outputs.borrow_mut().refusal.take().map_or(Ok(()), |cause| Err(self.refuse(cause)))
    }

    fn step(&mut self, event: &Event) -> Result<(), Stop> {
        let named = self.script.handlers.get(event.resolved().event_type_bytes()).cloned();
        let Some(input) = self.script.inputs.classify(event, named.is_some()) else { return Ok(()) };
        let object = self.sandbox.enter(event)?;
        let Some(place) = self.place(&input, event, object.as_value())? else { return Ok(()) };
        object.borrow().key.replace(self.slots[place].partition.clone());

        let is_new = self.slots[place].state.is_null();
        if is_new {
            self.slots[place].state = self.initial()?;
        }
        let given = self.argument(place)?;
        let state = match input {
            Input::Deleted { stream, is_soft } => {
                let deleted = self.script.deleted.as_ref().expect("deletions are taken only for a handler");
                self.call(deleted, (&given, Null, stream, is_soft)).map(|_| given)?
            }
            Input::Event => {
                for created in self.script.created.iter().filter(|_| is_new) {
                    self.call(created, (&given, object.as_value()))?;
                }
                let returned = match named.as_ref().or(self.script.any.as_ref()) {
                    Some(handler) => self.call(handler, (&given, object.as_value()))?,
                    None => {
                        let field = if event.resolved().is_declared_json() { "data" } else { "bodyRaw" };
                        self.sandbox.work(|| object.get(field))?
                    }
                };
                match returned.is_undefined() || returned == given {
                    true => given,
                    // It may be a constant, as in `Cleared: () => EMPTY`, which later events must not change.
                    false => self.sandbox.work(|| copy_if_small(returned))?,
                }
            }
        };
        self.keep(place, state)?;
        self.output(place)
    }

    /// The slot of an event's partition, unless the script gives it none.
    fn place(
        &mut self,
        input: &Input<'_>,
        event: &Event,
        object: &Value<'js>,
    ) -> Result<Option<Place>, Stop> {
        match (input, &self.script.partition_by) {
            (Input::Deleted { stream, .. }, _) => self.slots.partition(stream),
            (Input::Event, Some(by)) => match self.call(by, (object,))? {
                key if key.is_string() || key.is_number() => {
                    self.slots.partition(&self.sandbox.work(|| key.get::<Coerced<String>>())?)
                }
                _ => return Ok(None),
            },
            (Input::Event, None) if self.script.outline.by_stream => {
                let stream = event.resolved().stream();
                self.slots.partition(stream.strip_prefix("$$").unwrap_or(stream))
            }
            (Input::Event, None) => self.slots.partition(""),
        }
        .map(Some)
    }

    fn initial(&mut self) -> Result<Value<'js>, ScriptError> {
        let state = self.made_by(self.script.init.as_ref())?;
        self.initials = match &self.initials {
            Initials::Apart => return Ok(state),
            Initials::Unseen => Initials::First(state.clone()),
            Initials::MayOverlap => Initials::MayOverlap,
            Initials::First(first) => {
                let both = self.pair(first, &state)?;
                let is_plain = self.sandbox.work(|| save(&both)).is_ok_and(|saved| saved.exact.is_empty());
                if is_plain { Initials::Apart } else { Initials::MayOverlap }
            }
        };
        self.copy(&state)
    }

    fn made_by(&self, init: Option<&Function<'js>>) -> Result<Value<'js>, ScriptError> {
        match init.map(|init| self.call(init, ())).transpose()? {
            Some(state) if !state.is_undefined() => Ok(state),
            _ => Ok(self.sandbox.work(|| Object::new(self.sandbox.ctx().clone()))?.into_value()),
        }
    }

    /// What a handler takes as its state.
    fn argument(&mut self, place: Place) -> Result<Value<'js>, Stop> {
        if !self.script.outline.bi_state {
            return Ok(self.slots[place].state.clone());
        }
        let shared = self.slots.shared()?;
        if self.slots[shared].state.is_null() {
            self.slots[shared].state = self.copy(&self.made_by(self.script.init_shared.as_ref())?)?;
        }
        Ok(self.pair(&self.slots[place].state, &self.slots[shared].state)?)
    }

    /// The reverse of [`argument`](Self::argument).
    fn keep(&mut self, place: Place, state: Value<'js>) -> Result<(), Stop> {
        if !self.script.outline.bi_state {
            self.slots.set(place, state);
            return Ok(());
        }
        let pair = state
            .as_array()
            .ok_or_else(|| self.refuse("with shared state, a handler returns [state, shared] or nothing"))?;
        for (index, place) in [place, self.slots.shared()?].into_iter().enumerate() {
            self.slots.set(place, self.sandbox.work(|| pair.get(index))?);
        }
        Ok(())
    }

    /// Outputs the partition's result, if the script asks for that and it is new.
    fn output(&mut self, place: Place) -> Result<(), Stop> {
        if !self.script.outline.outputs_state {
            return Ok(());
        }
        // A one-off query needs only the last result, unless the shared state can change that.
        let is_stored = self.slots.keeper.store().is_some();
        if !is_stored && !self.script.outline.bi_state {
            return Ok(());
        }
        let record = self.record(place)?;
        if let Some(store) = self.slots.keeper.store() {
            let (slot, mut outputs) = (&self.slots[place], self.outputs.borrow_mut());
            let (old, partition) = (slot.last_record(), slot.partition.as_deref().unwrap_or_default());
            if old.is_none() && !partition.is_empty() {
                outputs.partition(partition).map_err(|cause| self.refuse(cause))?;
            }
            if old.and_then(Record::result) != record.result() {
                let sent = outputs.result(store, &self.script.outline, partition, record.result());
                sent.map_err(|cause| self.refuse(cause))?;
            }
        }
        self.slots[place].latest = Some(record);
        Ok(())
    }

    fn record(&mut self, place: Place) -> Result<Record, Stop> {
        let slot = &self.slots[place];
        let state = self.sandbox.work(|| save(&slot.state)).map_err(|error| {
            let of =
                slot.partition.as_deref().filter(|name| !name.is_empty()).map(|name| format!(" of {name}"));
            ScriptError {
                cause: format!("the state{} cannot be kept: {}", of.unwrap_or_default(), error.cause),
                ..error
            }
        })?;
        if self.script.transforms.is_empty() || slot.partition.is_none() || slot.state.is_null() {
            return Ok(Record { state, result: String::new() });
        }
        // Transforms get copies, since they do change what they are given.
        let mut value = self.sandbox.work(|| restore(self.sandbox.ctx(), &state))?;
        if self.script.outline.bi_state {
            let shared = self.slots.shared()?;
            value = self.pair(&value, &self.copy(&self.slots[shared].state)?)?;
        }
        for (is_filter, transform) in &self.script.transforms {
            let returned = self.call(transform, (&value,))?;
            let is_removed =
                if *is_filter { returned.as_bool() != Some(true) } else { returned.type_of().is_void() };
            if is_removed {
                return Ok(Record { state, result: "null".to_owned() });
            }
            value = if *is_filter { value } else { returned };
        }
        Ok(Record { state, result: self.sandbox.work(|| to_json(&value))? })
    }

    fn copy(&self, value: &Value<'js>) -> Result<Value<'js>, ScriptError> {
        self.sandbox.work(|| restore(self.sandbox.ctx(), &save(value)?))
    }

    fn pair(&self, first: &Value<'js>, second: &Value<'js>) -> Result<Value<'js>, ScriptError> {
        self.sandbox.work(|| vec![first.clone(), second.clone()].into_js(self.sandbox.ctx()))
    }

    #[inline]
    fn call(
        &self,
        function: &Function<'js>,
        arguments: impl IntoArgs<'js>,
    ) -> Result<Value<'js>, ScriptError> {
        self.sandbox.call(self.call_time, function, arguments)
    }

    fn refuse(&self, cause: impl ToString) -> Stop {
        self.sandbox.refuse(cause).into()
    }
}
