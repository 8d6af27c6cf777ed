//! Times one call at a time, in processor time.
//!
//! Reading that clock is a system call, which would cost as much as a small handler. So it is read only when the
//! engine polls, about every 10,000 steps.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::watch::Watch;

pub(crate) struct Meter {
    began: Cell<Instant>,
    allowed: Cell<Duration>,
    used: Cell<Duration>,
    last_poll: Cell<Duration>,
    pub watch: Arc<Watch>,
}

impl Meter {
    pub fn new(watch: Arc<Watch>) -> Self {
        let (allowed, used, last_poll) = Default::default();
        Self { began: Cell::new(Instant::now()), allowed, used, last_poll, watch }
    }

    #[inline]
    pub fn time<T>(&self, allowed: Duration, call: impl FnOnce() -> T) -> T {
        self.began.set(Instant::now());
        self.allowed.set(allowed);
        self.used.set(Duration::ZERO);
        self.watch.during(allowed, call)
    }

    /// Whether the call must stop.
    pub fn poll(&self) -> bool {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let since_poll = now.saturating_sub(self.last_poll.replace(now));
        // The last poll may have been in an earlier call.
        self.used.set((self.used.get() + since_poll).min(self.began.get().elapsed()));
        self.exceeded().is_some() || self.watch.is_abandoned()
    }

    /// The limit, if the call has passed it.
    pub fn exceeded(&self) -> Option<Duration> {
        Some(self.allowed.get()).filter(|allowed| self.used.get() > *allowed)
    }
}

/// Lets a host function do work that does not count as the script's time. The host bounds that work itself.
pub struct Aside(pub(crate) Rc<Meter>);

impl Aside {
    /// `work` is given the time at which it starts.
    #[inline]
    pub fn run<T>(&self, work: impl FnOnce(Instant) -> T) -> T {
        let began = Instant::now();
        let outcome = self.0.watch.aside(|| work(began));
        self.0.began.set(self.0.began.get() + began.elapsed());
        outcome
    }
}
