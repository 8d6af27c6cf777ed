//! The seam between a model and where it is kept. `crates/cli/tests/it/conformance.rs` holds each
//! implementation to it.

use std::time::Instant;

use annals_consumers::Mark;

use crate::param::Param;
use crate::rows::Rows;
use crate::search::{Hit, Search};
use crate::statement::{Dialect, Statement};

pub(crate) const READ_ONLY: &str = "a query cannot change a model; append an event instead";

/// Why a target did nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TargetError {
    /// The statement, its values or the schema is at fault.
    #[error("{0}")]
    Refused(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("its time is up")]
    TimedOut,
}

/// One version of one model, wherever it is kept. Every call may block.
pub(crate) trait Target: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// Makes the schema somewhere that is thrown away, and prepares each named view against it.
    fn try_out(&self, views: &[(&str, Statement)]) -> Result<(), TargetError>;

    /// Makes what is missing, and returns the only writer with the mark of its last commit. What is there is made anew
    /// if it is damaged, or `is_sound` refuses its mark.
    fn open(&self, is_sound: &dyn Fn(Mark) -> bool) -> Result<(Box<dyn Writer>, Option<Mark>), TargetError>;

    /// Gives this version the model's public names, all at once, and drops earlier versions. It is safe to repeat.
    /// As a `rehearsal` it changes nothing, and fails as it would.
    fn publish(&self, _rehearsal: bool) -> Result<(), TargetError> {
        Ok(())
    }

    /// Reads one snapshot, which has every commit that has returned. A statement that would write is refused.
    fn query(
        &self,
        statement: &Statement,
        params: &[Param],
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError>;

    /// Whether [`query`](Self::query) would start at once, and keep to a deadline of microseconds.
    fn is_at_hand(&self) -> bool {
        false
    }

    /// The best `most` rows of a searched table, best first.
    fn search(
        &self,
        table: &str,
        search: &Search,
        most: usize,
        deadline: Instant,
    ) -> Result<Vec<Hit>, TargetError>;

    /// Drops what this server keeps, and with `remote_too`, what is in another.
    fn destroy(&self, remote_too: bool) -> Result<(), TargetError>;
}

/// Changes a target, one transaction at a time. After an error it is dropped, which undoes all since its last commit.
pub(crate) trait Writer: Send {
    /// Starts a transaction.
    fn begin(&mut self) -> Result<(), TargetError>;

    /// Runs a statement. It may be held back, and its error then comes from a later call.
    fn run(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
    ) -> Result<(), TargetError>;

    /// Runs a statement for its rows, which show all that the transaction has done.
    fn all(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError>;

    /// Commits the transaction and `mark` together.
    fn commit(&mut self, mark: Mark) -> Result<(), TargetError>;
}

impl TargetError {
    /// Says which part of the model it is about.
    pub fn within(self, part: impl std::fmt::Display) -> Self {
        match self {
            Self::Refused(cause) => Self::Refused(format!("in {part}: {cause}")),
            other => other,
        }
    }
}
