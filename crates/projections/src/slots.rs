//! The states that a fold has in memory.
//!
//! A state that is dropped and loaded again is the same to the script, so no result depends on where batches begin
//! and end. States are dropped only between batches, when the log has them all.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use annals_script::{Sandbox, restore};
use annals_store::Append;
use foldhash::HashMap;
use rquickjs::Value;

use crate::keeper::Keeper;
use crate::runner::Stop;
use crate::states::{Key, Record, Stored};

const PARTITION_BYTES: usize = 4096;

// Past either of these, the states are dropped.
const MOST_STATES: usize = 100_000;
const MOST_BYTES: usize = 8 << 20;

pub(crate) struct Slots<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    pub keeper: Keeper,
    slots: Vec<Slot<'js>>,
    places: HashMap<Rc<str>, Place>,
    shared: Option<Place>,
    changed: Vec<Place>,
    /// The size of the slots' records.
    bytes: usize,
}

/// Names a slot until the end of the batch.
#[derive(Clone, Copy)]
pub(crate) struct Place(usize);

pub(crate) struct Slot<'js> {
    /// None for the shared state.
    pub partition: Option<Rc<str>>,
    /// Null is no state, as in KurrentDB.
    pub state: Value<'js>,
    stored: Option<Stored>,
    /// The state and result as they are now, if they have been worked out and not stored.
    pub latest: Option<Record>,
    is_changed: bool,
}

impl Slot<'_> {
    pub fn last_record(&self) -> Option<&Record> {
        self.latest.as_ref().or(self.stored.as_ref().map(|stored| &stored.record))
    }
}

impl<'a, 'js> Slots<'a, 'js> {
    pub fn new(sandbox: &'a Sandbox<'js>, keeper: Keeper) -> Self {
        let (slots, places, shared, changed, bytes) = Default::default();
        Self { sandbox, keeper, slots, places, shared, changed, bytes }
    }

    pub fn partitions(&self) -> usize {
        self.places.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn changed(&self) -> &[Place] {
        &self.changed
    }

    /// A lone state stays whatever its size, since the next batch needs it.
    pub fn make_room(&mut self) {
        if self.slots.len() > MOST_STATES || self.bytes > MOST_BYTES && self.places.len() > 1 {
            self.slots.clear();
            self.places.clear();
            (self.shared, self.bytes) = (None, 0);
        }
    }

    #[inline]
    pub fn partition(&mut self, name: &str) -> Result<Place, Stop> {
        if let Some(place) = self.places.get(name) {
            return Ok(*place);
        }
        if name.len() > PARTITION_BYTES {
            let cause = format!(
                "a partition's name is {} bytes long, and the limit is {PARTITION_BYTES}",
                name.len()
            );
            return Err(self.sandbox.refuse(cause).into());
        }
        let name = Rc::<str>::from(name);
        let place = self.load(Some(name.clone()))?;
        self.places.insert(name, place);
        Ok(place)
    }

    pub fn shared(&mut self) -> Result<Place, Stop> {
        let place = self.shared.map_or_else(|| self.load(None), Ok)?;
        Ok(*self.shared.insert(place))
    }

    #[inline]
    pub fn set(&mut self, place: Place, state: Value<'js>) {
        let slot = &mut self[place];
        slot.state = if state.is_undefined() { Value::new_null(state.ctx().clone()) } else { state };
        if !std::mem::replace(&mut slot.is_changed, true) {
            self.changed.push(place);
        }
    }

    /// Adds the records that are new to `out`. Each changed slot must have its `latest`.
    pub fn save(&mut self, out: &mut Append) -> Result<(), String> {
        let mut new = Vec::new();
        for place in self.changed.drain(..) {
            let slot = &mut self.slots[place.0];
            slot.is_changed = false;
            let (record, old) =
                (slot.latest.take().expect("the fold has worked it out"), slot.stored.as_ref());
            if old.is_some_and(|old| old.record == record) {
                continue;
            }
            new.extend(slot.partition.clone().filter(|_| old.is_none()));
            self.bytes = self.bytes + record.size() - old.map_or(0, |old| old.record.size());
            slot.stored = Some(self.keeper.save(key(&slot.partition), record, old, out)?);
        }
        self.keeper.add_partitions(&new.iter().map(AsRef::as_ref).collect::<Vec<_>>(), out)
    }

    fn load(&mut self, partition: Option<Rc<str>>) -> Result<Place, Stop> {
        let (ctx, stored) = (self.sandbox.ctx(), self.keeper.load(key(&partition))?);
        let state = match &stored {
            Some(stored) => self.sandbox.work(|| restore(ctx, &stored.record.state))?,
            None => Value::new_null(ctx.clone()),
        };
        self.bytes += stored.as_ref().map_or(0, |stored| stored.record.size());
        self.slots.push(Slot { partition, state, stored, latest: None, is_changed: false });
        Ok(Place(self.slots.len() - 1))
    }
}

fn key(partition: &Option<Rc<str>>) -> Key<'_> {
    partition.as_deref().map_or(Key::Shared, Key::Partition)
}

impl<'js> Index<Place> for Slots<'_, 'js> {
    type Output = Slot<'js>;

    fn index(&self, place: Place) -> &Slot<'js> {
        &self.slots[place.0]
    }
}

impl IndexMut<Place> for Slots<'_, '_> {
    fn index_mut(&mut self, place: Place) -> &mut Self::Output {
        &mut self.slots[place.0]
    }
}
