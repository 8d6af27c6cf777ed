//! How long a subscriber or a group's consumer may stay.

use std::pin::Pin;
use std::time::Duration;

use annals_store::ReadError;
use tokio::time::{Instant, sleep_until};

use crate::session::Reach;
use crate::{Error, Session};

/// Rights are checked before each delivery. This only bounds how long a quiet subscriber stays after losing them.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Lease {
    session: Session,
    reach: Reach,
    stopping: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
    check_at: Option<Instant>,
}

impl Lease {
    pub fn new(session: &Session, reach: Reach) -> Self {
        let check_at = session.parts().has_logins.then(|| Instant::now() + CHECK_EVERY);
        Self { session: session.clone(), reach, stopping: Box::pin(session.node().stopping()), check_at }
    }

    /// Completes when the server stops or the right to read is lost. It must not be awaited again after that.
    pub async fn ended(&mut self) -> Error {
        loop {
            let check_at = self.check_at;
            tokio::select! {
                biased;
                () = &mut self.stopping => return ReadError::Closed.into(),
                Some(()) = async { sleep_until(check_at?).await; Some(()) } => {}
            }
            if let Err(denied) = self.session.check_reach(&self.reach) {
                return denied.into();
            }
            self.check_at = Some(Instant::now() + CHECK_EVERY);
        }
    }
}
