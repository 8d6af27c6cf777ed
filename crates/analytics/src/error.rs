//! Why an analysis has no result, grouped by what its caller can do about it.

use std::time::Duration;

use annals_store::ReadError;

/// Why an analysis has no result.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum AnalysisError {
    /// The query cannot be parsed or planned.
    #[error("{0}")]
    Invalid(String),
    #[error("only queries are taken; SQL cannot change the log or touch files")]
    NotAQuery,
    /// The query has met a value that it cannot work with.
    #[error("{0}")]
    Value(String),
    #[error("the query has passed its time limit of {0:?}; narrow it, or raise the server's --sql-timeout")]
    TimedOut(Duration),
    #[error(
        "the queries that are running need more than the {} MiB that they share; narrow this one, try it later, or raise the server's --sql-memory",
        .0 >> 20
    )]
    OutOfMemory(usize),
    #[error("{0} queries are running already; try again shortly")]
    Busy(usize),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the query engine has failed ({0}); write the query another way, and report this")]
    Engine(String),
}
