use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use annals_store::{
    Append, Appended, Event, Expected, NewEvent, Options, ReadOptions, Selector, Store, Timestamp, Uuid,
};

/// `scripts/test --long` asks for the full-size runs.
pub fn sized<T>(quick: T, long: T) -> T {
    if std::env::var_os("ANNALS_TEST_LONG").is_some() { long } else { quick }
}

/// A clock that moves only when told to, in seconds.
#[derive(Clone)]
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn new() -> Self {
        Self(Arc::new(AtomicI64::new(1_800_000_000)))
    }

    pub fn advance(&self, seconds: i64) {
        self.0.fetch_add(seconds, Ordering::Relaxed);
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.0.load(Ordering::Relaxed)).unwrap()
    }

    /// Sizes at which a few hundred events fill several segments and index flushes.
    pub fn tiny_options(&self) -> Options {
        let clock = self.clone();
        Options {
            segment_bytes: 16 << 10,
            index_tail_bytes: 8 << 10,
            cache_bytes: 64 << 10,
            background: false,
            clock: Arc::new(move || clock.now()),
        }
    }
}

pub fn event(id: u128) -> NewEvent<'static> {
    NewEvent::new("Happened").id(Uuid::from_u128(id)).json(format!(r#"{{"n":{id}}}"#))
}

pub fn append(
    store: &Store,
    stream: &str,
    expected: Expected,
    ids: impl IntoIterator<Item = u128>,
) -> Appended {
    store.append(Append::to(stream, expected, ids.into_iter().map(event)).unwrap()).unwrap()
}

pub fn stream(store: &Store, name: &str) -> Vec<Event> {
    store.read_stream(name, ReadOptions::default()).unwrap().map(Result::unwrap).collect()
}

pub fn everything(store: &Store) -> Vec<Event> {
    store.read(Selector::everything(), ReadOptions::default()).unwrap().map(Result::unwrap).collect()
}

pub fn ids(events: &[Event]) -> Vec<u128> {
    events.iter().map(|event| event.id().as_u128()).collect()
}

pub fn files_ending(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder.join("log")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
