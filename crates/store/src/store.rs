//! The handle that users hold.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::disk::{Disk, LocalDisk, MemoryDisk};
use crate::index::{Index, Kind, View};
use crate::log::{self, Folder, Segments};
use crate::read::StreamView;
use crate::signals::Signals;
use crate::task::Task;
use crate::write::{Queue, Writer};
use crate::{
    Acl, Append, AppendError, Appended, Event, Follower, OpenError, Options, Owner, Pending, Position,
    ReadError, ReadOptions, Reader, Revision, Selector, Start, Statistics, StorageError, StreamMetadata,
    StreamSelector, StreamWritten, TornTail, names, owner,
};

/// An open event store. Clones share it, and it closes when the last one is dropped.
#[derive(Clone)]
pub struct Store(Arc<Open>);

struct Open {
    id: Uuid,
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    torn_tail: Option<TornTail>,
    running: Mutex<Option<Running>>,
}

struct Running {
    writer: Task<()>,
    _lock: Option<fs::File>,
}

/// What the writer and the readers both use.
pub(crate) struct Shared {
    pub segments: Arc<Segments>,
    pub index: Arc<Index>,
    pub signals: Signals,
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    closed: AtomicBool,
}

impl Shared {
    pub fn head_for_reading(&self) -> Result<Position, ReadError> {
        if self.closed.load(Ordering::Acquire) { Err(ReadError::Closed) } else { Ok(self.index.head()) }
    }
}

impl Store {
    /// Opens the store in `folder`, recovering from a crash if there was one, or makes a new one there.
    /// No other process can open it until this one has closed it or ended.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        Self::open_with(folder, Options::default())
    }

    /// Like [`open`](Self::open), with other sizes or another clock.
    pub fn open_with(folder: impl AsRef<Path>, options: Options) -> Result<Self, OpenError> {
        let (disk, lock) = LocalDisk::lock(folder.as_ref())?;
        Self::start(Arc::new(disk), Some(lock), options)
    }

    /// A new store that lives in memory, for tests. It runs the same code as one on disk.
    pub fn in_memory() -> Result<Self, OpenError> {
        Self::open_on(MemoryDisk::default(), Options::default())
    }

    /// Opens or makes a store on any [`Disk`]. The caller sees to it that no other store uses that disk.
    pub fn open_on(disk: impl Disk, options: Options) -> Result<Self, OpenError> {
        Self::start(Arc::new(disk), None, options)
    }

    fn start(disk: Arc<dyn Disk>, lock: Option<fs::File>, options: Options) -> Result<Self, OpenError> {
        let found = log::find(Folder(disk.clone()), &options)?;
        let identity = found.identity();
        let index = Arc::new(Index::open(disk.index_folder(), identity, &options)?);
        let (journal, segments, torn_tail) = found.recover(index.head(), &options)?;

        let (signals, clock, closed) = (Signals::new(), options.clock.clone(), AtomicBool::new(false));
        let shared = Arc::new(Shared { segments, index, signals, clock, closed });
        let (queue, writer) = Queue::start(Writer::recover(shared.clone(), journal, &options)?)?;
        let running = Mutex::new(Some(Running { writer, _lock: lock }));
        Ok(Self(Arc::new(Open { id: identity.store, shared, queue, torn_tail, running })))
    }

    /// The id that the store got when it was made.
    pub fn id(&self) -> Uuid {
        self.0.id
    }

    /// The position of the last event.
    pub fn head(&self) -> Position {
        self.0.shared.index.head()
    }

    /// The time by its [clock](Options::clock).
    pub fn now(&self) -> jiff::Timestamp {
        (self.0.shared.clock)()
    }

    /// What opening found of a write that a crash had interrupted.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.0.torn_tail.as_ref()
    }

    /// The failure that has made the store refuse writes until it is reopened, if any. Reads still work.
    pub fn halted(&self) -> Option<StorageError> {
        self.0.queue.halted()
    }

    /// What the writer has done since the store was opened.
    pub fn statistics(&self) -> Statistics {
        self.0.queue.statistics()
    }

    /// Appends, and blocks until the events are durable or refused. Concurrent appends share a sync.
    ///
    /// An append that is sent again with the same event ids and expectations is stored once, and gets the
    /// first one's answer.
    pub fn append(&self, append: Append) -> Result<Appended, AppendError> {
        self.submit(append).wait()
    }

    /// Queues an append without blocking, for async callers and for those with many appends in flight.
    /// Appends are decided in the order of these calls.
    pub fn submit(&self, append: Append) -> Pending {
        let mut pending = None;
        self.0.queue.submit([append], |own| pending = Some(own));
        pending.expect("each append gets an answer")
    }

    /// Queues appends that are decided one by one but share a commit. So a failure of the store hits all
    /// of them, and cannot let a later one overtake an earlier one.
    pub fn submit_together(&self, appends: Vec<Append>) -> Vec<Pending> {
        let mut pending = Vec::with_capacity(appends.len());
        self.0.queue.submit(appends, |own| pending.push(own));
        pending
    }

    /// Reads the events of the whole log that `selector` picks.
    pub fn read(&self, selector: Selector, options: ReadOptions<Position>) -> Result<Reader, ReadError> {
        self.read_any([selector], options)
    }

    /// Reads the events that any of `selectors` picks, each once.
    pub fn read_any(
        &self,
        selectors: impl Into<Arc<[Selector]>>,
        options: ReadOptions<Position>,
    ) -> Result<Reader, ReadError> {
        Reader::of_log(&self.0.shared, selectors.into(), &options, None)
    }

    /// The event at a position, even if it is hidden by now.
    pub fn event_at(&self, position: Position) -> Result<Option<Event>, ReadError> {
        self.read(Selector::everything(), ReadOptions::only(position))?.next().transpose()
    }

    /// Reads one stream. A stream that has never had events, or is soft-deleted, is [`ReadError::NotFound`].
    pub fn read_stream(
        &self,
        stream: impl Into<StreamSelector>,
        options: ReadOptions<Revision>,
    ) -> Result<Reader, ReadError> {
        Reader::of_stream(&self.0.shared, stream.into(), &options)
    }

    /// Reads a stream of the program's own records, taking `part` of each event as JSON. A missing stream has none.
    pub fn read_records<T: DeserializeOwned>(
        &self,
        stream: &str,
        options: ReadOptions<Revision>,
        part: fn(&Event) -> &[u8],
    ) -> Result<impl Iterator<Item = Result<T, ReadError>> + use<T>, ReadError> {
        Ok(self.events_of(stream, options)?.map(move |event| event?.record(part)))
    }

    /// The streams that `owner` has claimed, oldest claim first.
    pub fn claimed_by(
        &self,
        owner: &Owner,
    ) -> Result<impl Iterator<Item = Result<String, ReadError>> + use<>, ReadError> {
        let claim = |event: Event| owner::parse_claim(event.data()).map(|(stream, _)| stream.to_owned());
        Ok(self
            .events_of(owner.claims(), ReadOptions::default())?
            .filter_map(move |event| event.map(claim).transpose()))
    }

    /// Like [`read_stream`](Self::read_stream), but a missing stream has no events.
    pub fn events_of(
        &self,
        stream: &str,
        options: ReadOptions<Revision>,
    ) -> Result<impl Iterator<Item = Result<Event, ReadError>> + use<>, ReadError> {
        let reader = match self.read_stream(stream, options) {
            Err(ReadError::NotFound { .. }) => None,
            reader => Some(reader?),
        };
        Ok(reader.into_iter().flatten())
    }

    /// Follows the events of the whole log that `selector` picks.
    pub fn follow(&self, selector: Selector, start: Start<Position>) -> Result<Follower, ReadError> {
        self.follow_any(vec![selector], start)
    }

    /// Follows the events that any of `selectors` picks, each once.
    pub fn follow_any(
        &self,
        selectors: Vec<Selector>,
        start: Start<Position>,
    ) -> Result<Follower, ReadError> {
        Follower::of_log(&self.0.shared, selectors.into(), start)
    }

    /// Follows one stream, which need not exist yet.
    pub fn follow_stream(
        &self,
        stream: impl Into<StreamSelector>,
        start: Start<Revision>,
    ) -> Result<Follower, ReadError> {
        Follower::of_stream(&self.0.shared, stream.into(), start)
    }

    /// A stream's metadata, if it was ever given any.
    pub fn metadata(&self, stream: &str) -> Result<Option<StreamMetadata>, ReadError> {
        names::check_stream(stream)?;
        self.0.shared.head_for_reading()?;
        let stream = StreamView::open(&self.0.shared, stream.to_owned())?;
        stream.check_not_tombstoned()?;
        Ok(stream.metadata.as_deref().cloned())
    }

    /// A stream's access list, which outlasts both kinds of deletion. This is quick for a stream that has none.
    pub fn acl(&self, stream: &str) -> Result<Option<Arc<Acl>>, StorageError> {
        let index = &*self.0.shared.index;
        let term = index.hasher().term(Kind::Stream, stream);
        // The head is what orders the filter's bits after the commits that set them.
        if index.head() == Position(0) || !index.may_hide(term) {
            return Ok(None);
        }
        Ok(index.list(term)?.metadata.as_ref().and_then(|metadata| metadata.acl.clone()))
    }

    /// How many events a stream has ever had, hidden ones included.
    pub fn stream_length(&self, stream: &str) -> Result<u64, StorageError> {
        Ok(StreamView::open(&self.0.shared, stream.to_owned())?.len())
    }

    /// What an append of the event with this id at this revision was answered, if there was one. Hidden
    /// events count, and no event is read.
    pub fn stored_at(
        &self,
        stream: &str,
        revision: Revision,
        id: Uuid,
    ) -> Result<Option<StreamWritten>, StorageError> {
        let mut stream = StreamView::open(&self.0.shared, stream.to_owned())?;
        let is_there = stream.has_id_at(&self.0.shared, revision, id)?;
        let hidden = revision.0 < stream.first_kept();
        Ok(is_there.then_some(StreamWritten { stream: stream.name, revision: Some(revision), hidden }))
    }

    /// Commits the appends that are queued, saves the index, ends all reads and followers, and releases the
    /// folder. Dropping the store does the same, but can only log an error. No error here loses an event.
    pub fn close(&self) -> Result<(), StorageError> {
        self.0.close()
    }
}

impl Open {
    fn close(&self) -> Result<(), StorageError> {
        let mut running = self.running.lock();
        let Some(Running { writer, _lock }) = running.take() else { return Ok(()) };
        self.queue.close();
        let closed = writer.wait();
        self.shared.closed.store(true, Ordering::Release);
        self.shared.signals.ring_all();
        closed
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("the store did not close cleanly, and will recover when next opened: {error}");
        }
    }
}
