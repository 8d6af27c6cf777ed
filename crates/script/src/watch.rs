//! What a script's thread is doing, as seen from outside.
//!
//! The engine polls its time limit by steps, and one step can be a long or endless call of a built-in function. No
//! thread can be stopped from outside. So one that is stuck is given up on, and left only idle processor time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use annals_store::Position;
use rustix::process::Pid;

#[derive(Default)]
pub(crate) struct Watch {
    calls: AtomicU64,
    /// Zero between calls.
    allowed_ms: AtomicU64,
    position: AtomicU64,
    abandoned: AtomicBool,
    thread: OnceLock<Pid>,
}

impl Watch {
    /// Only the script's own thread calls this and the next three.
    pub fn begin(&self) {
        #[cfg(target_os = "linux")]
        self.thread.get_or_init(rustix::thread::gettid);
    }

    #[inline]
    pub fn during<T>(&self, allowed: Duration, call: impl FnOnce() -> T) -> T {
        self.calls.store(self.calls.load(Relaxed) + 1, Relaxed);
        self.allowed_ms.store(allowed.as_millis() as u64, Relaxed);
        let outcome = call();
        self.allowed_ms.store(0, Relaxed);
        outcome
    }

    #[inline]
    pub fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let allowed = Duration::from_millis(self.allowed_ms.load(Relaxed));
        let outcome = self.during(Duration::ZERO, work);
        self.allowed_ms.store(allowed.as_millis() as u64, Relaxed);
        outcome
    }

    #[inline]
    pub fn enter(&self, position: Position) {
        self.position.store(position.0, Relaxed);
    }

    /// The number of the call in hand, and its time limit.
    pub fn call(&self) -> Option<(u64, Duration)> {
        let allowed = Duration::from_millis(self.allowed_ms.load(Relaxed));
        (!allowed.is_zero()).then(|| (self.calls.load(Relaxed), allowed))
    }

    /// The last event that it was given.
    pub fn position(&self) -> Position {
        Position(self.position.load(Relaxed))
    }

    pub fn abandon(&self) {
        // Before the flag, which lets the thread end and so gives up its id.
        if let Some(thread) = self.thread.get().filter(|_| self.call().is_some()) {
            rustix::process::setpriority_process(Some(*thread), 19).ok();
        }
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}
