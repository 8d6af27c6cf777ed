//! Takes events through a script's handlers, and keeps the states that are in use.
//!
//! A state that is dropped from memory and loaded again is the same to the script, so no result depends on where
//! batches begin and end.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_script::{Sandbox, Saved, ScriptError, restore, save, to_json};
use annals_store::{Append, Event};
use foldhash::HashMap;
use rquickjs::function::IntoArgs;
use rquickjs::{Array, Coerced, Function, IntoJs, Null, Object, Value};

use crate::Spec;
use crate::inputs::Input;
use crate::keeper::Keeper;
use crate::outputs::Outputs;
use crate::runner::{Folded, Stop};
use crate::script::Script;
use crate::states::{Key, Record, Stored};

const PARTITION_BYTES: usize = 4096;

// A batch ends at the first of these. Its append holds up every other writer while it is indexed.
const BATCH_TIME: Duration = Duration::from_millis(200);
const BATCH_STREAMS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

// Past either of these, the states in memory are dropped.
const CACHED_STATES: usize = 100_000;
const CACHED_BYTES: usize = 8 << 20;

pub(crate) struct Fold<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    pub script: Script<'js>,
    outputs: Rc<RefCell<Outputs>>,
    keeper: Keeper,
    call_time: Duration,
    /// The first is the shared state, if there is one.
    slots: Vec<Slot<'js>>,
    places: HashMap<Rc<str>, usize>,
    changed: Vec<usize>,
    /// The size of the slots' records.
    bytes: usize,
}

struct Slot<'js> {
    /// None for the shared state.
    partition: Option<Rc<str>>,
    /// Null is no state, as in KurrentDB.
    state: Value<'js>,
    stored: Option<Stored>,
    /// Where each new result is output: the state and result after the last event.
    latest: Option<Record>,
    is_changed: bool,
}

impl<'a, 'js> Fold<'a, 'js> {
    pub fn load(sandbox: &'a Sandbox<'js>, spec: &Arc<Spec>, keeper: Keeper) -> Result<Self, ScriptError> {
        let outputs = Outputs::new(spec.clone());
        let script = Script::load(sandbox, &spec.text, &outputs)?;
        let (slots, places, changed, bytes) = Default::default();
        Ok(Self {
            sandbox,
            script,
            outputs,
            keeper,
            call_time: spec.call_time(),
            slots,
            places,
            changed,
            bytes,
        })
    }

    /// Handles as many of `events` as make one batch.
    pub fn batch(&mut self, events: &Arc<[Event]>) -> Result<Folded, (Option<usize>, Stop)> {
        if self.slots.len() > CACHED_STATES || self.bytes > CACHED_BYTES && self.places.len() > 1 {
            self.slots.clear();
            self.places.clear();
            self.bytes = 0;
        }
        let (began, bytes_before, mut count) = (Instant::now(), self.bytes, 0);
        self.outputs.borrow_mut().cause = Some((events.clone(), 0));
        for event in events.iter() {
            self.step(event).and_then(|()| self.check_refusal()).map_err(|stop| (Some(count), stop))?;
            count += 1;
            let Outputs { append, cause, .. } = &mut *self.outputs.borrow_mut();
            cause.iter_mut().for_each(|(_, index)| *index = count);
            if self.changed.len() + append.stream_count() >= BATCH_STREAMS
                || self.bytes - bytes_before + append.size() >= BATCH_BYTES
                || began.elapsed() >= BATCH_TIME
            {
                break;
            }
        }
        let mut append = self.outputs.borrow_mut().take();
        self.save_changed(&mut append).map_err(|stop| (None, stop))?;
        let mut outputs = self.outputs.borrow_mut();
        let (emitted, log) = (outputs.emitted, std::mem::take(&mut outputs.log));
        Ok(Folded { count, append, emitted, log, cached: self.places.len() })
    }

    fn check_refusal(&self) -> Result<(), Stop> {
        self.outputs.borrow_mut().refusal.take().map_or(Ok(()), |cause| Err(self.refuse(cause)))
    }

    fn step(&mut self, event: &Event) -> Result<(), Stop> {
        let named = self.script.handlers.get(event.resolved().event_type_bytes()).cloned();
        let Some(input) = self.script.inputs.classify(event, named.is_some()) else { return Ok(()) };
        let object = self.sandbox.enter(event)?;
        let place = match (&input, &self.script.partition_by) {
            (Input::Deleted { stream, .. }, _) => self.place(stream)?,
            (Input::Event, Some(by)) => match self.call(by, (object.as_value(),))? {
                key if key.is_string() || key.is_number() => {
                    let key = self.sandbox.work(|| key.get::<Coerced<String>>())?;
                    self.place(&key)?
                }
                _ => return Ok(()),
            },
            (Input::Event, None) if self.script.outline.by_stream => {
                let stream = event.resolved().stream();
                self.place(stream.strip_prefix("$$").unwrap_or(stream))?
            }
            (Input::Event, None) => self.place("")?,
        };
        object.borrow().key.replace(self.slots[place].partition.clone());

        let is_new = self.slots[place].state.is_null();
        if is_new {
            self.slots[place].state = self.initial(self.script.init.as_ref())?;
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
                if returned.is_undefined() { given } else { returned }
            }
        };
        self.keep(place, state)?;
        self.output(place)
    }

    /// The slot of a partition, loaded if need be.
    fn place(&mut self, partition: &str) -> Result<usize, Stop> {
        if let Some(place) = self.places.get(partition) {
            return Ok(*place);
        }
        if partition.len() > PARTITION_BYTES {
            let size = partition.len();
            return Err(self.refuse(format!(
                "a partition's name is {size} bytes long, and the limit is {PARTITION_BYTES}"
            )));
        }
        if self.script.outline.bi_state && self.slots.is_empty() {
            self.add_slot(None)?;
        }
        let partition = Rc::<str>::from(partition);
        self.add_slot(Some(partition.clone()))?;
        self.places.insert(partition, self.slots.len() - 1);
        Ok(self.slots.len() - 1)
    }

    fn add_slot(&mut self, partition: Option<Rc<str>>) -> Result<(), Stop> {
        let stored = self.keeper.load(partition.as_deref().map_or(Key::Shared, Key::Partition))?;
        let state = match &stored {
            Some(stored) => self.restore(&stored.record.state)?,
            None => Value::new_null(self.sandbox.ctx().clone()),
        };
        self.bytes += stored.as_ref().map_or(0, |stored| stored.record.size());
        self.slots.push(Slot { partition, state, stored, latest: None, is_changed: false });
        Ok(())
    }

    fn initial(&self, init: Option<&Function<'js>>) -> Result<Value<'js>, Stop> {
        let ctx = self.sandbox.ctx();
        match init.map(|init| self.call(init, ())).transpose()? {
            // A copy, since scripts return one object from outside the function for every partition.
            Some(state) if !state.is_undefined() => Ok(self.sandbox.work(|| restore(ctx, &save(&state)?))?),
            _ => Ok(self.sandbox.work(|| Object::new(ctx.clone()))?.into_value()),
        }
    }

    /// What a handler takes as its state.
    fn argument(&mut self, place: usize) -> Result<Value<'js>, Stop> {
        if !self.script.outline.bi_state {
            return Ok(self.slots[place].state.clone());
        }
        if self.slots[0].state.is_null() {
            self.slots[0].state = self.initial(self.script.init_shared.as_ref())?;
        }
        let pair = vec![self.slots[place].state.clone(), self.slots[0].state.clone()];
        Ok(self.sandbox.work(|| pair.into_js(self.sandbox.ctx()))?)
    }

    /// The reverse of [`argument`](Self::argument).
    fn keep(&mut self, place: usize, state: Value<'js>) -> Result<(), Stop> {
        if !self.script.outline.bi_state {
            self.set(place, state);
            return Ok(());
        }
        let pair: &Array = state
            .as_array()
            .ok_or_else(|| self.refuse("with shared state, a handler returns [state, shared] or nothing"))?;
        let (own, shared) = self.sandbox.work(|| Ok((pair.get(0)?, pair.get(1)?)))?;
        self.set(place, own);
        self.set(0, shared);
        Ok(())
    }

    fn set(&mut self, place: usize, state: Value<'js>) {
        let slot = &mut self.slots[place];
        slot.state = if state.is_undefined() { Value::new_null(state.ctx().clone()) } else { state };
        if !std::mem::replace(&mut slot.is_changed, true) {
            self.changed.push(place);
        }
    }

    /// Outputs the partition's result, if the script asks for that and it is new.
    fn output(&mut self, place: usize) -> Result<(), Stop> {
        let Some(store) = self.keeper.store().filter(|_| self.script.outline.outputs_state) else {
            return Ok(());
        };
        let (record, slot) = (self.record(place)?, &self.slots[place]);
        let old = slot.latest.as_ref().or(slot.stored.as_ref().map(|stored| &stored.record));
        let (mut outputs, partition) =
            (self.outputs.borrow_mut(), slot.partition.as_deref().unwrap_or_default());
        if old.is_none() && !partition.is_empty() {
            outputs.partition(partition).map_err(|cause| self.refuse(cause))?;
        }
        if old.and_then(Record::result) != record.result() {
            outputs
                .result(store, &self.script.outline, partition, record.result())
                .map_err(|cause| self.refuse(cause))?;
        }
        self.slots[place].latest = Some(record);
        Ok(())
    }

    fn record(&self, place: usize) -> Result<Record, Stop> {
        let slot = &self.slots[place];
        let state = self.sandbox.work(|| save(&slot.state))?;
        if self.script.transforms.is_empty() || slot.partition.is_none() || slot.state.is_null() {
            return Ok(Record { state, result: String::new() });
        }
        // Transforms get copies, since they do change what they are given.
        let mut value = self.restore(&state)?;
        if self.script.outline.bi_state {
            let shared = self.restore(&self.sandbox.work(|| save(&self.slots[0].state))?)?;
            value = self.sandbox.work(|| vec![value, shared].into_js(self.sandbox.ctx()))?;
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

    fn save_changed(&mut self, out: &mut Append) -> Result<(), Stop> {
        let mut new = Vec::new();
        for place in std::mem::take(&mut self.changed) {
            let record = self.slots[place].latest.take().map_or_else(|| self.record(place), Ok)?;
            let slot = &mut self.slots[place];
            slot.is_changed = false;
            let old = slot.stored.as_ref();
            if old.is_some_and(|old| old.record == record) {
                continue;
            }
            new.extend(slot.partition.clone().filter(|_| old.is_none()));
            self.bytes = self.bytes + record.size() - old.map_or(0, |old| old.record.size());
            let key = slot.partition.as_deref().map_or(Key::Shared, Key::Partition);
            slot.stored =
                Some(self.keeper.save(key, record, old, out).map_err(|cause| self.sandbox.refuse(cause))?);
        }
        let new: Vec<&str> = new.iter().map(AsRef::as_ref).collect();
        self.keeper.add_partitions(&new, out).map_err(|cause| self.refuse(cause))
    }

    fn restore(&self, saved: &Saved) -> Result<Value<'js>, ScriptError> {
        self.sandbox.work(|| restore(self.sandbox.ctx(), saved))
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
