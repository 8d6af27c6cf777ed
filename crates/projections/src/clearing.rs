//! Removes what a run has emitted, once that run is over.

use annals_store::{Append, AppendError, Invalid, ReadError, Store};
use serde::{Deserialize, Serialize};

use crate::Spec;
use crate::spec::{self, RESULTS_PREFIX};

const STREAMS_PER_APPEND: usize = 2000;

/// The removal of a run's output. It can take many appends, so it is recorded first, and is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clearing {
    name: String,
    run: u64,
    /// Leave the `$projections-` streams, as KurrentDB's delete does.
    keeps_results: bool,
}

/// Why a run's output has not all been removed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum ClearError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl Spec {
    /// Adds the end of its run to `append`. Others may then write and delete its streams.
    pub fn retire(&self, append: &mut Append) -> Result<(), Invalid> {
        append.retire(&spec::owner(&self.name, self.run))
    }

    /// The removal of its run's output.
    pub fn clearing(&self, keeps_results: bool) -> Clearing {
        Clearing { name: self.name.clone(), run: self.run, keeps_results }
    }
}

impl Clearing {
    /// Blocks until it is done. A stream that someone else has written since the run retired is left alone.
    pub fn carry_out(&self, store: &Store) -> Result<(), ClearError> {
        let owner = spec::owner(&self.name, self.run);
        let mut claimed = store.claimed_by(&owner)?.peekable();
        while claimed.peek().is_some() {
            let mut streams = claimed.by_ref().take(STREAMS_PER_APPEND).collect::<Result<Vec<_>, _>>()?;
            streams.retain(|stream| !(self.keeps_results && stream.starts_with(RESULTS_PREFIX)));
            store.append(Append::clear(&owner, streams))?;
        }
        Ok(())
    }
}
