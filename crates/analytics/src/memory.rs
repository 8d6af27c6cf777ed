//! The memory that all running analyses share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::AnalysisError;

#[derive(Debug)]
pub(crate) struct Memory {
    pub limit: usize,
    pub used: AtomicUsize,
}

/// A part of it, which is given back when this is dropped.
pub(crate) struct Held {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Memory {
    pub fn take(&self, bytes: usize) -> Result<(), AnalysisError> {
        let fits = |used: usize| used.checked_add(bytes).filter(|used| *used <= self.limit);
        let taken = self.used.fetch_update(Relaxed, Relaxed, fits);
        taken.map(drop).map_err(|_| AnalysisError::OutOfMemory(self.limit))
    }

    pub fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

impl Held {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, bytes: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), AnalysisError> {
        self.memory.take(bytes).map(|()| self.bytes += bytes)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.give_back(self.bytes);
    }
}
