use std::cell::Cell;
use std::time::Duration;

use annals_consumers::{Consumers, WaitError};
use annals_projections::{KIND, Projection, Spec, View};
use annals_store::{Append, Event, Expected, NewEvent, ReadOptions, Store};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub struct World {
    pub store: Store,
    consumers: Consumers,
    runtime: Runtime,
    runs: Cell<u64>,
}

impl World {
    pub fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let store = Store::in_memory().unwrap();
        Self {
            consumers: Consumers::new(store.clone(), runtime.handle().clone()),
            store,
            runtime,
            runs: Cell::new(0),
        }
    }

    /// Each is a stream, a type and JSON.
    pub fn append(&self, events: &[(&str, &str, &str)]) -> &Self {
        let mut append = Append::new();
        for (stream, event_type, data) in events {
            append.push(stream, &NewEvent::new(*event_type).json(*data)).unwrap();
        }
        self.store.append(append).unwrap();
        self
    }

    pub fn append_one(&self, stream: &str, event: NewEvent<'_>) {
        self.store.append(Append::to(stream, Expected::Any, [event]).unwrap()).unwrap();
    }

    pub fn start(&self, name: &str, text: &str) -> Projection {
        let run = self.runs.replace(self.runs.get() + 1);
        self.resume(Spec { first_run: run, run, ..Spec::unstored(name.into(), text.into()) })
    }

    /// Stops it if it runs, and starts it from the log alone.
    pub fn resume(&self, spec: Spec) -> Projection {
        self.runtime.block_on(self.consumers.stop(KIND, &spec.name));
        Projection::start(&self.consumers, spec).unwrap()
    }

    /// Waits until it has nothing left to do, its own output included. The error is its fault.
    pub fn settle(&self, projection: &Projection) -> Result<(), String> {
        loop {
            let head = self.store.head();
            let waiting = async {
                tokio::time::timeout(Duration::from_secs(120), projection.consumer().wait_for(head)).await
            };
            match self.runtime.block_on(waiting).expect("the test hangs") {
                Ok(_) if self.store.head() == head => return Ok(()),
                Ok(_) => {}
                Err(WaitError::Faulted(status)) => return Err(status.error.unwrap()),
                Err(other) => panic!("{other}"),
            }
        }
    }

    /// Each partition's result, by name.
    pub fn results(&self, projection: &Projection) -> Value {
        self.settle(projection).unwrap();
        let views = projection.views(View::Result).unwrap().map(Result::unwrap);
        views.map(|(partition, json)| (partition, serde_json::from_str::<Value>(&json).unwrap())).collect()
    }

    /// The results of a new projection.
    pub fn fold(&self, text: &str) -> Value {
        self.results(&self.start("p", text))
    }

    pub fn fault(&self, text: &str) -> String {
        self.settle(&self.start("p", text)).unwrap_err()
    }

    pub fn read(&self, stream: &str) -> Vec<Event> {
        let options = ReadOptions { resolve_links: true, ..Default::default() };
        self.store.events_of(stream, options).unwrap().map(Result::unwrap).collect()
    }

    /// Each event's type and data, or those of its target.
    pub fn texts(&self, stream: &str) -> Vec<String> {
        let text =
            |event: &Event| format!("{} {}", event.event_type(), String::from_utf8_lossy(event.data()));
        self.read(stream).iter().map(|event| text(event.resolved())).collect()
    }
}

pub fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}
