//! Sets DataFusion up, and plans queries with it.
//!
//! It is given no file format and no room to spill, so no query can touch a file.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ParamValues;
use datafusion::common::config::Dialect;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::setup_pg_catalog;

use super::batches::Batches;
use super::function::Rewrite;
use super::table::{EVENTS, Events};
use super::{
    Parameters, Query, Statement, casts, comparisons, dialect, errors, json, numbers, order, parameters,
    refusals, sizes, stopping, syntax, times,
};
use crate::analyst::{CORES, Wanted};
use crate::memory::Memory;
use crate::{AnalysisError, Log};

const CATALOGUE: &str = "annals";

/// What all queries share.
static COMMON: LazyLock<SessionState> = LazyLock::new(|| common().expect("the setup is fixed"));

/// One query's.
pub(super) struct Engine {
    state: SessionState,
    memory: Arc<Memory>,
}

fn common() -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOGUE, "public")
        .with_information_schema(true)
        .with_target_partitions(*CORES)
        // A scan is parallel by itself, where that pays.
        .with_round_robin_repartition(false);
    let options = config.options_mut();
    options.sql_parser.dialect = Dialect::PostgreSQL;
    options.sql_parser.map_string_types_to_utf8view = false;
    // It would take the length and cut nothing.
    options.sql_parser.support_varchar_with_length = false;
    options.execution.time_zone = Some("UTC".to_owned());
    options.explain.physical_plan_only = true;
    options.execution.sort_spill_reservation_bytes = 0;
    // It takes the mark of JSON, on one side only, for a fault.
    options.execution.skip_physical_aggregate_schema_check = true;

    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    (*builder.file_formats(), *builder.table_factories()) = (None, None);
    let context = SessionContext::new_with_state(builder.build());
    context.register_table(EVENTS, Arc::new(Events::default()))?;
    setup_pg_catalog(&context, CATALOGUE, EmptyContextProvider).map_err(|error| *error)?;

    let mut builder = SessionStateBuilder::new_from_existing(context.state())
        .with_type_planner(Arc::new(dialect::Types))
        .with_optimizer_rule(Arc::new(order::ScanInOrder))
        // This runs once the types are final.
        .with_analyzer_rule(Arc::new(ApplyFunctionRewrites::new(vec![
            Rewrite::shared("numbers", numbers::rewrite),
            Rewrite::shared("casts", casts::rewrite),
            Rewrite::shared("times", times::rewrite),
            Rewrite::shared("sizes", sizes::rewrite),
        ])));
    let planners = builder.expr_planners().get_or_insert_default();
    planners.splice(..0, [Arc::new(json::Operators) as _, Arc::new(numbers::CheckedSums) as _]);
    let mut state = builder.build();
    state.register_function_rewrite(Rewrite::shared("casts", casts::unlabel))?;
    state.register_function_rewrite(Rewrite::shared("comparisons", comparisons::rewrite))?;
    state.register_function_rewrite(Rewrite::shared("literals", numbers::exact_literals))?;
    state.register_function_rewrite(Rewrite::shared("quotients", numbers::exact_quotients))?;
    for name in sizes::UNBOUNDED_FUNCTIONS {
        state.deregister_udf(name)?;
    }
    for function in json::functions()
        .into_iter()
        .chain(dialect::functions())
        .chain([casts::label(), times::at_time_zone()])
    {
        state.register_udf(function)?;
    }
    Ok(state)
}

impl Engine {
    pub fn new(log: Log, memory: Arc<Memory>) -> Self {
        let mut state = COMMON.clone();
        state.config_mut().set_extension(Arc::new(log));
        state.mark_start_execution();
        Self { state, memory }
    }

    pub fn failure(&self, error: DataFusionError) -> AnalysisError {
        errors::translate(&error, self.memory.limit)
    }

    pub fn task(&self) -> Result<Arc<TaskContext>> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(self.memory.clone())
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
        Ok(Arc::new(TaskContext::from(&self.state).with_runtime(runtime.build_arc()?)))
    }

    pub async fn parameter_types(
        &self,
        statement: &Statement,
        mut types: Parameters<DataType>,
    ) -> Result<Parameters<DataType>, AnalysisError> {
        let mut syntax = statement.syntax().clone();
        parameters::note_lists(&syntax, &mut types);
        let others = parameters::declare(&mut syntax, &types);
        if !others.is_empty() {
            let inferred =
                parameters::inferred(&self.logical(syntax).await?).map_err(|it| self.failure(it))?;
            for name in others {
                types.insert(name.clone(), inferred.get(&name).cloned().unwrap_or(DataType::Utf8));
            }
        }
        Ok(types)
    }

    /// `rows` is the most that a batch has.
    pub fn batches(&mut self, rows: usize) -> Arc<Batches> {
        let batches = Arc::new(Batches::new(rows));
        let config = self.state.config().clone().with_batch_size(rows).with_extension(batches.clone());
        *self.state.config_mut() = config;
        batches
    }

    /// With no `wanted`, the plan is not for running.
    pub async fn plan(
        &self,
        query: &Query,
        wanted: Option<Wanted>,
    ) -> Result<Arc<dyn ExecutionPlan>, AnalysisError> {
        let mut syntax = query.statement.syntax().clone();
        let types = query.parameters.iter().map(|(name, value)| (name.clone(), value.data_type())).collect();
        if let [name, ..] = &parameters::declare(&mut syntax, &types)[..] {
            return Err(AnalysisError::Invalid(format!("the parameter ${name} has been given no value")));
        }
        let plan = self.logical(syntax).await?;
        let physical = async {
            let values = ParamValues::from(query.parameters.clone());
            let plan = if types.is_empty() { plan } else { plan.replace_params_with_values(&values)? };
            let plan =
                wanted.into_iter().try_fold(self.state.optimize(&plan)?, stopping::watch_conditions)?;
            stopping::make_joins_yield(
                self.state.query_planner().create_physical_plan(&plan, &self.state).await?,
            )
        };
        physical.await.map_err(|error| self.failure(error))
    }

    async fn logical(&self, syntax: ast::Statement) -> Result<LogicalPlan, AnalysisError> {
        syntax::check_is_query(&syntax)?;
        sizes::check_parts(&syntax)?;
        let plan = self.state.statement_to_plan(parser::Statement::Statement(syntax.into())).await;
        let plan = plan.map_err(|error| self.failure(error))?;
        // SELECT INTO looks like a query.
        let options =
            SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        options.verify_plan(&plan).map_err(|_| AnalysisError::NotAQuery)?;
        refusals::check_plan(&plan).map_err(|error| self.failure(error))?;
        Ok(plan)
    }
}

impl MemoryPool for Memory {
    fn name(&self) -> &str {
        "analyses"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.give_back(bytes);
    }

    fn try_grow(&self, _: &MemoryReservation, bytes: usize) -> Result<()> {
        self.take(bytes).map_err(|error| DataFusionError::ResourcesExhausted(error.to_string()))
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.reserved(), self.limit)
    }
}
