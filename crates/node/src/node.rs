//! Opens the store and offers its operations to the front ends.

use std::sync::Arc;

use annals_store::disk::MemoryDisk;
use annals_store::{
    Append, AppendError, Appended, Expected, Follower, NewEvent, OpenError, Options, Pending, Position,
    ReadError, ReadOptions, Reader, Revision, Selector, Start, StorageError, Store, StreamMetadata,
    StreamSelector, Uuid,
};
use tokio::sync::watch;

use crate::Settings;

/// A running server's operations. Clones share it.
#[derive(Clone)]
pub struct Node {
    pub(crate) store: Store,
    stopping: Arc<watch::Sender<bool>>,
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The store did not open.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// A new store did not take its first event.
    #[error(transparent)]
    FirstEvent(#[from] AppendError),
}

impl Node {
    /// Opens or makes the store. This blocks while it recovers.
    pub fn start(settings: &Settings) -> Result<Self, StartError> {
        let mut options = Options::default();
        options.cache_bytes = settings.cache.map_or(options.cache_bytes, |mib| u64::from(mib) << 20);
        let store = match settings.folder() {
            Some(folder) => Store::open_with(folder, options)?,
            None => Store::open_on(MemoryDisk::default(), options)?,
        };
        if let Some(torn) = store.torn_tail() {
            tracing::warn!(
                "a crash interrupted a write after position {}; it was never acknowledged, and its {} bytes are now in {}",
                torn.after,
                torn.bytes,
                torn.path.display()
            );
        }
        // KurrentDB's clients count on a log that starts with a system event, and wait for this stream.
        if store.head() == Position(0) {
            let first = NewEvent::new("$UsersStreamInitialized").json("{}");
            store.append(Append::to("$users", Expected::NoStream, [first]).map_err(AppendError::from)?)?;
        }
        Ok(Self { store, stopping: Arc::default() })
    }

    /// The store's id.
    pub fn id(&self) -> Uuid {
        self.store.id()
    }

    /// The position of the last event.
    pub fn head(&self) -> Position {
        self.store.head()
    }

    /// Why the server should not be sent work, if there is a reason.
    pub fn unready(&self) -> Option<AppendError> {
        let stopping = self.stopping.borrow().then_some(AppendError::Closed);
        stopping.or_else(|| self.store.halted().map(AppendError::Halted))
    }

    /// Appends, and answers once the events are durable.
    pub async fn append(&self, append: Append) -> Result<Appended, AppendError> {
        let pending = self.submit(append);
        // Requests that have already arrived get to join this commit. No time is spent waiting for more.
        tokio::task::yield_now().await;
        pending.await
    }

    /// Queues an append, for a caller that has several in flight. They are decided and answered in order.
    pub fn submit(&self, append: Append) -> Pending {
        self.store.submit(append)
    }

    /// Reads from the whole log.
    pub fn read(&self, selector: Selector, options: ReadOptions<Position>) -> Result<Reader, ReadError> {
        self.store.read(selector, options)
    }

    /// Reads one stream.
    pub fn read_stream(
        &self,
        stream: StreamSelector,
        options: ReadOptions<Revision>,
    ) -> Result<Reader, ReadError> {
        self.store.read_stream(stream, options)
    }

    /// A stream's metadata.
    pub fn metadata(&self, stream: &str) -> Result<Option<StreamMetadata>, ReadError> {
        self.store.metadata(stream)
    }

    /// Follows the whole log. A [`Subscription`](crate::Subscription) adds checkpoints.
    pub fn follow(&self, selector: Selector, start: Start<Position>) -> Result<Follower, ReadError> {
        self.store.follow(selector, start)
    }

    /// Follows one stream.
    pub fn follow_stream(
        &self,
        stream: StreamSelector,
        start: Start<Revision>,
    ) -> Result<Follower, ReadError> {
        self.store.follow_stream(stream, start)
    }

    /// Ends the subscriptions. Other requests are still served, until [`close`](Self::close).
    pub fn begin_stopping(&self) {
        self.stopping.send_replace(true);
    }

    /// Completes once the server has begun to stop.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    /// Closes the store. This blocks while its index is saved.
    pub fn close(&self) -> Result<(), StorageError> {
        self.store.close()
    }
}
