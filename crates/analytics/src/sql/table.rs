//! The `events` table. Its scan takes every condition that it can test by itself.

use std::sync::Arc;

use annals_store::Direction;
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::narrowing;
use super::source::{Condition, Source};
use crate::Log;
use crate::columns::Columns;

pub(super) const EVENTS: &str = "events";

/// The events come from the [`Log`] in the query's settings.
#[derive(Debug, Default)]
pub(super) struct Events {
    pub direction: Direction,
    /// Only its first rows are wanted.
    pub is_limited: bool,
}

#[async_trait]
impl TableProvider for Events {
    fn schema(&self) -> SchemaRef {
        Columns::all().schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let reaches_out = |expr: &Expr| {
            Ok(matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        let support = |filter: &&Expr| match filter.exists(reaches_out)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let log = state.config().get_extension::<Log>().expect("each query is given one");
        let is_limited = self.is_limited || limit.is_some();
        let mut scan = narrowing::scan(&log, filters, is_limited)
            .map_err(|error| DataFusionError::External(error.into()))?;
        scan.direction = self.direction;
        if is_limited {
            scan.parts = 1;
        }

        // So a cast of a field never meets events that the query has left out by their type or stream.
        let mut filters: Vec<_> = filters.iter().collect();
        filters.sort_by_key(|filter| filter.column_refs().iter().any(|it| it.name.contains("data")));
        let condition = |filter: &Expr| {
            let places =
                filter.column_refs().into_iter().map(|it| Columns::all().schema().index_of(&it.name));
            let columns = Columns::at(places.collect::<Result<_, _>>()?);
            let test =
                state.create_physical_expr(filter.clone(), &DFSchema::try_from(columns.schema().clone())?)?;
            Ok(Condition { columns, test })
        };
        let conditions = filters.into_iter().map(condition).collect::<Result<_>>()?;
        let columns = projection.cloned().map_or_else(|| Columns::all().clone(), Columns::at);
        Ok(DataSourceExec::from_data_source(Source { scan, conditions, columns, limit }))
    }
}
