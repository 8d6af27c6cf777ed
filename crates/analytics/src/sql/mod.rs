//! Read-only SQL over one table, `events`, on DataFusion.
//!
//! Queries are written as for PostgreSQL. Where DataFusion would silently give another answer than PostgreSQL,
//! `dialect`, `comparisons`, `casts`, `numbers` and `times` put that right, or `refusals` refuses the query.

mod batches;
mod casts;
mod comparisons;
mod dialect;
mod engine;
mod errors;
mod function;
mod json;
mod narrowing;
mod numbers;
mod order;
mod output;
mod parameters;
mod refusals;
mod shape;
mod sizes;
mod source;
mod stopping;
mod syntax;
mod table;
mod times;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast;
use futures_util::TryStreamExt;

pub use dialect::{SERVER_VERSION, setting};
pub use output::{Format, Formatter, decimal_text};
pub use parameters::from_json;
pub use syntax::QUERY_BYTES;

use self::engine::Engine;
use self::shape::Shape;
use crate::{AnalysisError, Analyst, Log, Pieces};

/// One parsed statement. Clones share it.
#[derive(Clone)]
pub struct Statement(Arc<ast::Statement>);

/// By name without the `$`, which for a numbered one is its number.
pub type Parameters<T = ScalarValue> = HashMap<String, T>;

/// A statement with all that it is run with.
pub struct Query {
    /// What is asked.
    pub statement: Statement,
    /// The values of its parameters.
    pub parameters: Parameters,
    /// A limit that is shorter than the server's.
    pub timeout: Option<Duration>,
}

/// Turns a result into what a front end sends. It runs on the analysts' threads, so it can take its time.
pub trait Encoder: Send + 'static {
    /// What each call makes.
    type Piece: Send + 'static;

    /// What comes before any row.
    fn start(&mut self, columns: &SchemaRef) -> Result<Self::Piece, AnalysisError>;
    /// One or more rows.
    fn rows(&mut self, rows: &RecordBatch) -> Result<Self::Piece, AnalysisError>;
    /// What comes after the last. It is not called if the query fails.
    fn end(&mut self) -> Result<Self::Piece, AnalysisError>;
}

impl Statement {
    /// Its syntax tree.
    pub fn syntax(&self) -> &ast::Statement {
        &self.0
    }
}

impl Analyst {
    /// The statements in `text`, which need not be queries.
    pub async fn parse(&self, text: String) -> Result<Vec<Statement>, AnalysisError> {
        self.finish(
            async move { Ok(syntax::parse(&text)?.into_iter().map(|it| Statement(it.into())).collect()) },
        )
        .await
    }

    /// The type of each of a query's parameters: as `declared`, or else as its use suggests, or else text.
    pub async fn parameter_types(
        &self,
        log: Log,
        statement: Statement,
        declared: Parameters<DataType>,
    ) -> Result<Parameters<DataType>, AnalysisError> {
        let memory = self.memory.clone();
        self.finish(async move { Engine::new(log, memory).parameter_types(&statement, declared).await }).await
    }

    /// The columns that a query has, without running it.
    pub async fn columns(&self, log: Log, query: Query) -> Result<SchemaRef, AnalysisError> {
        let memory = self.memory.clone();
        self.finish(async move {
            let plan = Engine::new(log, memory).plan(&query, None).await?;
            Ok(Shape::new(&query.statement, &plan.schema()).columns)
        })
        .await
    }

    /// Starts a query.
    pub fn query<E: Encoder>(
        &self,
        log: Log,
        query: Query,
        mut encoder: E,
    ) -> Result<Pieces<E::Piece>, AnalysisError> {
        let memory = self.memory.clone();
        self.start(query.timeout, |pieces, wanted| async move {
            let (mut engine, mut rows, mut shape) = (Engine::new(log, memory), batches::USUAL_ROWS, None);
            let (shape, mut next, mut batches) = loop {
                let sizes = engine.batches(rows);
                let plan = engine.plan(&query, Some(wanted.clone())).await?;
                if shape.is_none() {
                    let shape = shape.insert(Shape::new(&query.statement, &plan.schema()));
                    pieces.send(encoder.start(&shape.columns)?).await.ok();
                }
                let started = sizes.note_plan(&plan).and_then(|()| execute_stream(plan, engine.task()?));
                let mut batches = started.map_err(|error| engine.failure(error))?;
                let first = batches.try_next().await;
                match sizes.settle() {
                    Some(fewer) => rows = fewer,
                    None => break (shape.expect("it has been made"), first, batches),
                }
            };
            while let Some(batch) = next.map_err(|error| engine.failure(error))? {
                for rows in shape.fit(&batch)? {
                    pieces.send(encoder.rows(&rows)?).await.ok();
                }
                next = batches.try_next().await;
            }
            pieces.send(encoder.end()?).await.ok();
            Ok(())
        })
    }
}
