//! How long to wait before another try.

use std::time::Duration;

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The wait after the first failure. With zero there is never a wait.
    pub first: Duration,
    /// No wait is longer than this, unless `first` is.
    pub longest: Duration,
}

impl Backoff {
    /// The wait before a retry, when `retries` have been made already.
    pub fn after(self, retries: u32) -> Duration {
        self.first.saturating_mul(1 << retries.min(31)).min(self.longest.max(self.first))
    }
}
