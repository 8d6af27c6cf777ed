//! Moves the tail to the shelf when it is full, and keeps the shelf merged.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Index;
use super::layer::{Key, Layer, Watermark};
use crate::task::Task;
use crate::{Options, StorageError};

/// The tail is also full once it covers this many times its size in log, which bounds a restart's reading.
const LOG_PER_TAIL: usize = 6;

/// The writer's handle on the index's upkeep.
pub(crate) struct Flusher {
    index: Arc<Index>,
    tail_bytes: usize,
    background: bool,
    flush: Option<Task<()>>,
    merge: Option<Task<()>>,
    stopping: Arc<AtomicBool>,
}

impl Flusher {
    pub fn new(index: Arc<Index>, options: &Options) -> Self {
        let (tail_bytes, background) = (options.index_tail_bytes, options.background);
        Self { index, tail_bytes, background, flush: None, merge: None, stopping: Arc::default() }
    }

    /// Call before adding to the tail. It waits only if the tail has filled up again before its last
    /// flush ended. After an error nothing is lost, and the next call tries again.
    pub fn make_room(&mut self) -> Result<(), StorageError> {
        if self.flush.as_ref().is_some_and(Task::is_done) {
            match self.finish_flush() {
                Ok(()) => self.start_merge(),
                Err(error) => tracing::error!("the index could not be saved, and stays in memory: {error}"),
            }
        }
        let full = {
            let tail = &self.index.tails.read().active;
            tail.memory().max(tail.log_bytes / LOG_PER_TAIL) >= self.tail_bytes
        };
        if !full {
            return Ok(());
        }
        let layer = self.freeze()?;
        let index = self.index.clone();
        self.flush = Some(Task::upkeep("annals-index", self.background, move || write(&index, &layer)));
        Ok(())
    }

    /// Saves the whole tail, so that the next start has nothing to replay.
    pub fn save(&mut self) -> Result<(), StorageError> {
        let layer = self.freeze()?;
        write(&self.index, &layer)
    }

    pub fn stop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.finish_flush().ok();
        self.finish_merge();
    }

    /// Starts an empty tail, once the one before is on the shelf, and returns the one to flush.
    fn freeze(&mut self) -> Result<Arc<Layer>, StorageError> {
        // A flush that failed has left its layer in place, and gets its next try here.
        self.finish_flush().ok();
        let unsaved = self.index.tails.read().flushing.clone();
        if let Some(layer) = unsaved {
            write(&self.index, &layer)?;
        }
        if self.index.shelf.is_cluttered() {
            self.finish_merge();
        }
        self.start_merge();

        let mut tails = self.index.tails.write();
        let layer = Arc::new(mem::take(&mut tails.active));
        tails.flushing = Some(layer.clone());
        Ok(layer)
    }

    fn finish_flush(&mut self) -> Result<(), StorageError> {
        self.flush.take().map_or(Ok(()), Task::wait)
    }

    fn start_merge(&mut self) {
        if self.merge.as_ref().is_none_or(Task::is_done) {
            self.finish_merge();
            let (shelf, stopping) = (self.index.shelf.clone(), self.stopping.clone());
            let merge = move || shelf.merge(|| stopping.load(Ordering::Relaxed));
            self.merge = Some(Task::upkeep("annals-merge", self.background, merge));
        }
    }

    fn finish_merge(&mut self) {
        if let Some(Err(error)) = self.merge.take().map(Task::wait) {
            tracing::error!("the index could not be merged, so look-ups will be slower: {error}");
        }
    }
}

fn write(index: &Index, layer: &Layer) -> Result<(), StorageError> {
    if !layer.lists.is_empty() {
        index.shelf.put_sorted(|write| {
            layer.write_sorted(write)?;
            if index.hiding.any() {
                write(Key::Hiding, &index.hiding.encode())?;
            }
            write(Key::Watermark, &Watermark { position: layer.through }.encode(index.identity))
        })?;
    }
    index.tails.write().flushing = None;
    Ok(())
}
