//! All of a store's running consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_store::{ReadError, Store};
use parking_lot::RwLock;
use tokio::runtime::Handle;

use crate::{Consumer, Handler, Plan, handler};

/// All of a store's running consumers, of every kind. Clones share them.
#[derive(Clone)]
pub struct Consumers {
    pub(crate) store: Store,
    pub(crate) runtime: Handle,
    running: Arc<RwLock<BTreeMap<(String, String), Consumer>>>,
}

impl Consumers {
    /// Their tasks run on `runtime`.
    pub fn new(store: Store, runtime: Handle) -> Self {
        Self { store, runtime, running: Arc::default() }
    }

    /// Runs `handler` from its checkpoint. Any consumer of that kind and name must have been stopped or halted.
    /// A kind has no hyphen.
    pub fn start(
        &self,
        kind: &'static str,
        name: &str,
        plan: Plan,
        handler: impl Handler,
    ) -> Result<Consumer, ReadError> {
        let consumer = handler::start(self, kind, name, plan, handler)?;
        self.insert(consumer.clone());
        Ok(consumer)
    }

    /// Stops one. Its checkpoint and parked events stay.
    pub async fn stop(&self, kind: &str, name: &str) {
        if let Some(consumer) = self.remove(kind, name) {
            consumer.stop(true).await;
        }
    }

    /// The store that they follow.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Stops all, saving their progress.
    pub async fn stop_all(&self) {
        let mut stopping = tokio::task::JoinSet::new();
        for consumer in self.list() {
            stopping.spawn(async move { consumer.stop(true).await });
        }
        stopping.join_all().await;
    }

    /// One of them.
    pub fn get(&self, kind: &str, name: &str) -> Option<Consumer> {
        self.running.read().get(&(kind.to_owned(), name.to_owned())).cloned()
    }

    /// All of them, by kind and name.
    pub fn list(&self) -> Vec<Consumer> {
        self.running.read().values().cloned().collect()
    }

    pub(crate) fn insert(&self, consumer: Consumer) {
        self.running.write().insert((consumer.kind().to_owned(), consumer.name().to_owned()), consumer);
    }

    pub(crate) fn remove(&self, kind: &str, name: &str) -> Option<Consumer> {
        self.running.write().remove(&(kind.to_owned(), name.to_owned()))
    }
}
