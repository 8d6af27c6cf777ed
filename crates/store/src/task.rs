//! One piece of work, on its own thread or done on the spot.

use std::thread::{self, JoinHandle};

use crate::StorageError;

pub(crate) enum Task<T> {
    Running(JoinHandle<Result<T, StorageError>>),
    Done(Result<T, StorageError>),
}

impl<T: Send + 'static> Task<T> {
    pub fn start(
        name: &str,
        background: bool,
        work: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
    ) -> Self {
        if !background {
            return Self::Done(work());
        }
        match thread::Builder::new().name(name.to_owned()).spawn(work) {
            Ok(thread) => Self::Running(thread),
            Err(cause) => Self::Done(Err(StorageError::io(name, cause))),
        }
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
