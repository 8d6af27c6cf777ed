//! Where a fold's states go when a batch ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_store::{Append, ReadError, Store};
use parking_lot::Mutex;

use crate::states::{Key, Record, States, Stored};

/// Bytes in all the states of a one-off query.
const QUERY_BYTES: usize = 256 << 20;
/// About what an entry takes beyond its text.
const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) enum Keeper {
    Log(Store, States),
    /// For a one-off query, which writes nothing.
    Memory(Arc<Mutex<InMemory>>),
}

#[derive(Default)]
pub(crate) struct InMemory {
    pub partitions: BTreeMap<String, Record>,
    pub shared: Option<Record>,
    bytes: usize,
}

impl Keeper {
    /// The store, if results are output.
    pub fn store(&self) -> Option<&Store> {
        if let Self::Log(store, _) = self { Some(store) } else { None }
    }

    pub fn load(&self, key: Key<'_>) -> Result<Option<Stored>, ReadError> {
        match (self, key) {
            (Self::Log(_, states), key) => states.load(key),
            (Self::Memory(held), Key::Partition(name)) => {
                Ok(held.lock().partitions.get(name).cloned().map(Stored::from))
            }
            (Self::Memory(held), Key::Shared) => Ok(held.lock().shared.clone().map(Stored::from)),
        }
    }

    /// The error says why it cannot be kept.
    pub fn save(
        &self,
        key: Key<'_>,
        record: Record,
        old: Option<&Stored>,
        out: &mut Append,
    ) -> Result<Stored, String> {
        let mut held = match self {
            Self::Log(_, states) => {
                return states.save(key, record, old, out).map_err(|invalid| invalid.to_string());
            }
            Self::Memory(held) => held.lock(),
        };
        match key {
            Key::Partition(name) => {
                held.bytes += record.size() + if old.is_none() { name.len() + ENTRY_BYTES } else { 0 };
                held.bytes -=
                    held.partitions.insert(name.to_owned(), record.clone()).map_or(0, |old| old.size());
            }
            Key::Shared => held.shared = Some(record.clone()),
        }
        if held.bytes > QUERY_BYTES {
            let mib = QUERY_BYTES >> 20;
            return Err(format!(
                "its states are more than the {mib} MiB that a one-off query may hold; apply it instead"
            ));
        }
        Ok(record.into())
    }

    pub fn add_partitions(&self, partitions: &[&str], out: &mut Append) -> Result<(), String> {
        let Self::Log(_, states) = self else { return Ok(()) };
        states.add_partitions(partitions, out).map_err(|invalid| invalid.to_string())
    }
}
