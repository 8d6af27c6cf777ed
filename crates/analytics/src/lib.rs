//! Questions about the log as a whole: SQL, traces and process maps.
//!
//! - An analysis reads through a [`Log`], which is what one caller may see of the store at one position.
//! - It runs on threads that give way to appends, within a time limit and a share of one memory limit.
//! - It ends when whoever waits for it goes away.

mod analyst;
pub mod columns;
mod error;
mod log;
mod memory;
pub mod process;
mod scan;
#[cfg(feature = "sql")]
pub mod sql;
pub mod trace;
mod wait;

pub use analyst::{Analyst, Limits, Pieces};
pub use error::AnalysisError;
pub use log::Log;
pub use wait::spell_wait;
