//! One piece of work, on its own thread or done on the spot.

use std::thread::{self, JoinHandle};

use crate::StorageError;

pub(crate) enum Task<T> {
    Running(JoinHandle<Result<T, StorageError>>),
    Done(Result<T, StorageError>),
}

impl<T: Send + 'static> Task<T> {
    /// Runs `work` on a thread of its own.
    pub fn spawn(name: &str, work: impl FnOnce() -> Result<T, StorageError> + Send + 'static) -> Self {
        match thread::Builder::new().name(name.to_owned()).spawn(work) {
            Ok(thread) => Self::Running(thread),
            Err(cause) => Self::Done(Err(StorageError::io(name, cause))),
        }
    }

    /// Runs work that nobody is waiting for yet: in the background, where it gives way to requests, or else now.
    pub fn upkeep(
        name: &str,
        background: bool,
        work: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
    ) -> Self {
        if !background {
            return Self::Done(work());
        }
        Self::spawn(name, || {
            // Elsewhere, a priority belongs to the whole process.
            #[cfg(target_os = "linux")]
            rustix::process::nice(10).ok();
            work()
        })
    }

    pub fn is_done(&self) -> bool {
        match self {
            Self::Running(thread) => thread.is_finished(),
            Self::Done(_) => true,
        }
    }

    pub fn wait(self) -> Result<T, StorageError> {
        match self {
            Self::Running(thread) => thread.join().unwrap_or(Err(StorageError::Panicked)),
            Self::Done(result) => result,
        }
    }
}
