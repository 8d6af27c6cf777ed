//! Removes what a projection has emitted, at a reset or with the projection itself.

use annals_store::{Append, AppendError, Invalid, ReadError, Store};
use serde::{Deserialize, Serialize};

use crate::Spec;
use crate::spec::{self, RESULTS_PREFIX};

/// Other writers wait for each of these appends.
const STREAMS_PER_APPEND: usize = 500;

/// The removal of a projection's output. It can take many appends, so it is recorded first, and can be repeated until the
/// projection runs again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clearing {
    name: String,
    first_run: u64,
    /// Leave the `$projections-` streams, as KurrentDB's delete does.
    keeps_results: bool,
}

/// Why a projection's output has not all been removed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum ClearError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl Spec {
    /// Adds the end of its claims to `append`. Others may then write and delete its streams.
    pub fn retire(&self, append: &mut Append) -> Result<(), Invalid> {
        append.retire(&spec::owner(&self.name, self.first_run))
    }

    /// The removal of its output.
    pub fn clearing(&self, keeps_results: bool) -> Clearing {
        Clearing { name: self.name.clone(), first_run: self.first_run, keeps_results }
    }
}

impl Clearing {
    /// Blocks until it is done. A stream that someone else has written since its removal is left alone.
    pub fn carry_out(&self, store: &Store) -> Result<(), ClearError> {
        let owner = spec::owner(&self.name, self.first_run);
        let mut claimed = store.claimed_by(&owner)?.peekable();
        while claimed.peek().is_some() {
            let mut streams = claimed.by_ref().take(STREAMS_PER_APPEND).collect::<Result<Vec<_>, _>>()?;
            streams.retain(|stream| !(self.keeps_results && stream.starts_with(RESULTS_PREFIX)));
            store.append(Append::clear(&owner, streams))?;
        }
        Ok(())
    }
}
