//! Runs a scan of `events`. Only the events that pass its conditions get their columns made.

use std::fmt;
use std::sync::Arc;

use annals_store::{Direction, Event, Selector};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::DataSource;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use futures_util::stream::try_unfold;

use super::batches::Batches;
use crate::columns::Columns;
use crate::scan::{Bounds, Page, Scan};

/// These never fall along the log.
pub(super) const RISING: [&str; 2] = ["position", "recorded"];

#[derive(Clone)]
pub(super) struct Source {
    pub scan: Scan,
    /// Each sees only the events that those before it have passed.
    pub conditions: Arc<[Condition]>,
    pub columns: Columns,
    /// For each part.
    pub limit: Option<usize>,
}

pub(super) struct Condition {
    pub columns: Columns,
    pub test: Arc<dyn PhysicalExpr>,
}

impl Condition {
    fn apply(&self, events: &mut Vec<Event>) -> Result<()> {
        if !events.is_empty() {
            let verdicts = self.test.evaluate(&self.columns.of(events))?.into_array(events.len())?;
            let mut verdicts = verdicts.as_boolean_opt().into_iter().flatten();
            events.retain(|_| verdicts.next() == Some(Some(true)));
        }
        Ok(())
    }
}

impl DataSource for Source {
    fn open(&self, part: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let sizes = task.session_config().get_extension::<Batches>().expect("each query is given one");
        let start = (self.clone(), sizes, self.scan.part(part), self.limit.unwrap_or(usize::MAX));
        let batches = try_unfold(start, |(source, sizes, mut part, wanted)| async move {
            while wanted > 0
                && let Some(Page { mut events, .. }) =
                    part.next().await.map_err(|error| DataFusionError::External(error.into()))?
            {
                source.conditions.iter().try_for_each(|condition| condition.apply(&mut events))?;
                events.truncate(wanted);
                sizes.note_events(&events)?;
                if !events.is_empty() {
                    return Ok(Some((
                        source.columns.of(&events),
                        (source, sizes, part, wanted - events.len()),
                    )));
                }
            }
            Ok(None)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.columns.schema().clone(), batches)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.scan.parts)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        let (schema, descending) = (self.columns.schema(), self.scan.direction == Direction::Backwards);
        let order = |name| {
            Some([PhysicalSortExpr::new(
                col(name, schema).ok()?,
                SortOptions { descending, nulls_first: descending },
            )])
        };
        EquivalenceProperties::new_with_orderings(schema.clone(), RISING.into_iter().filter_map(order))
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        // By this, a join keeps the smaller side in memory.
        let rows = Precision::Inexact(self.limit.unwrap_or(usize::MAX).min(self.scan.most_events as usize));
        Ok(Arc::new(Statistics::new_unknown(self.columns.schema()).with_num_rows(rows)))
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { limit, ..self.clone() }))
    }

    fn fetch(&self) -> Option<usize> {
        self.limit
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

/// What EXPLAIN shows.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scan { bounds: Bounds { selectors, positions, since, until }, direction, parts, .. } = &self.scan;
        let terms = |Selector { streams, categories, types, tags, correlation, .. }: &Selector| {
            let kinds = [
                ("stream", &**streams),
                ("category", categories),
                ("type", types),
                ("tag", tags),
                ("correlation", correlation.as_slice()),
            ];
            let terms =
                kinds.iter().flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}")));
            terms.collect::<Vec<_>>().join(" and ")
        };
        let columns: Vec<_> =
            self.columns.schema().fields().iter().map(|field| field.name().as_str()).collect();
        match selectors.iter().map(terms).collect::<Vec<_>>().join(" or ") {
            terms if terms.is_empty() && !selectors.is_empty() => write!(f, "events, no index"),
            terms => write!(f, "events, index=[{terms}]"),
        }?;
        write!(f, ", positions={positions:?}")?;
        for (name, time) in [("since", since), ("until", until)] {
            time.iter().try_for_each(|time| write!(f, ", {name}={time}"))?;
        }
        write!(f, ", {direction:?}, cores={parts}, columns=[{}]", columns.join(", "))
    }
}
