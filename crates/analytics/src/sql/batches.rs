//! Keeps batches of large events small.
//!
//! DataFusion counts a batch's rows and not its bytes, and no batch that is on its way counts against the memory limit.
//! How large a query's events are shows only as they are read. So a query that meets large ones starts again with
//! fewer rows in a batch, unless it has begun to answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use annals_store::Event;
use datafusion::common::exec_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use crate::columns::is_json;

pub(super) const USUAL_ROWS: usize = 2048;
const FEWEST_ROWS: usize = 8;
const MOST_BYTES: usize = 16 << 20;

/// In place of a number of rows to start again with.
const OPEN: usize = 0;
const SETTLED: usize = usize::MAX;

/// One attempt's.
pub(super) struct Batches {
    rows: usize,
    next: AtomicUsize,
}

impl Batches {
    pub fn new(rows: usize) -> Self {
        Self { rows, next: OPEN.into() }
    }

    /// In most plans, events are no longer whole by the time that rows are gathered.
    pub fn note_plan(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
        let gathers_json = |node: &Arc<dyn ExecutionPlan>| {
            let gathers =
                ["Join", "Filter", "Repartition", "Sort", "Unnest"].iter().any(|it| node.name().contains(it));
            Ok(gathers
                && node.children().iter().any(|it| it.schema().fields().iter().any(|field| is_json(field))))
        };
        if !plan.exists(gathers_json)? {
            self.settle();
        }
        Ok(())
    }

    /// An error ends this attempt.
    pub fn note_events(&self, events: &[Event]) -> Result<()> {
        if self.next.load(Relaxed) != OPEN || self.rows == FEWEST_ROWS {
            return Ok(());
        }
        let largest = events.iter().map(Event::size).max().unwrap_or(0);
        let fewer = || (MOST_BYTES / 4 / largest).max(FEWEST_ROWS);
        match largest * self.rows > MOST_BYTES
            && self.next.compare_exchange(OPEN, fewer(), Relaxed, Relaxed).is_ok()
        {
            true => exec_err!("the query starts again"),
            false => Ok(()),
        }
    }

    /// The rows to start again with. If there are none, there never will be.
    pub fn settle(&self) -> Option<usize> {
        self.next.compare_exchange(OPEN, SETTLED, Relaxed, Relaxed).err().filter(|rows| *rows != SETTLED)
    }
}
