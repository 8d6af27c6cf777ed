//! DataFusion's errors, in Annals' terms.

use std::error::Error;

use annals_store::ReadError;
use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use crate::AnalysisError;

const MESSAGE_CHARS: usize = 1000;

/// Words of DataFusion's, and what a user can do about them.
const REMEDIES: [(&str, &str); 5] = [
    ("Cannot cast string", "try_cast(… as …) gives null for such a value"),
    ("but received String", CAST_IT),
    ("Cannot coerce arithmetic expression Utf8", CAST_IT),
    ("Arithmetic overflow", "cast one side to bigint or numeric"),
    ("table 'annals.public.", "the one table is events"),
];
/// How DataFusion fails at the subqueries that it cannot turn into joins.
const CORRELATED: [&str; 3] = [
    "does not support logical expression ScalarSubquery",
    "expression OuterReferenceColumn",
    "Correlated scalar subquery",
];
const CAST_IT: &str = "->> gives text, so cast it, as in (data->>'total')::numeric";

pub(super) fn translate(error: &DataFusionError, memory_limit: usize) -> AnalysisError {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    if let Some(error) = causes.find_map(|cause| cause.downcast_ref::<ReadError>()) {
        return error.clone().into();
    }
    let message = error.to_string();
    if CORRELATED.iter().any(|words| message.contains(words)) {
        let remedy = "use a join, a window or DISTINCT ON; unnest goes in a select list";
        return AnalysisError::Invalid(format!(
            "a subquery cannot use the row around it in this way; {remedy}"
        ));
    }
    match error.find_root() {
        DataFusionError::External(error)
            if let Some(AnalysisError::TimedOut(time)) = error.downcast_ref() =>
        {
            AnalysisError::TimedOut(*time)
        }
        DataFusionError::ResourcesExhausted(_) => AnalysisError::OutOfMemory(memory_limit),
        DataFusionError::Collection(errors) if !errors.is_empty() => translate(&errors[0], memory_limit),
        DataFusionError::ArrowError(error, _) => AnalysisError::Value(helpful(&error.to_string())),
        root @ DataFusionError::Execution(_) => AnalysisError::Value(helpful(&root.message())),
        DataFusionError::SQL(error, _) => (**error).clone().into(),
        root @ DataFusionError::NotImplemented(_) => AnalysisError::Invalid(helpful(&format!(
            "the query uses what is not supported: {}",
            root.message()
        ))),
        DataFusionError::Internal(cause) => AnalysisError::Engine(helpful(cause)),
        root => AnalysisError::Invalid(helpful(&root.message())),
    }
}

fn helpful(message: &str) -> String {
    let remedy = REMEDIES.iter().find(|(words, _)| message.contains(words));
    // What follows is a list of signatures in Arrow's terms, or a plea to report a bug to DataFusion.
    let ends =
        [", errors: ", "No function matches", "\nThis issue was likely caused", "\n\tCandidate functions"];
    let end = ends.iter().filter_map(|end| message.find(end)).filter(|end| *end > 0).min();
    let cause: String = message[..end.unwrap_or(message.len())].chars().take(MESSAGE_CHARS).collect();
    let cause =
        cause.trim_start_matches("Internal error: ").trim_end_matches(['.', ' ', '\n']).replace('\n', " ");
    remedy.map_or(cause.clone(), |(_, remedy)| format!("{cause}; {remedy}"))
}

impl From<ParserError> for AnalysisError {
    fn from(error: ParserError) -> Self {
        Self::Invalid(match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                helpful(&format!("the query cannot be parsed: {cause}"))
            }
            ParserError::RecursionLimitExceeded => {
                "the query is nested too deeply; use WITH for its parts".into()
            }
        })
    }
}

impl From<ArrowError> for AnalysisError {
    fn from(error: ArrowError) -> Self {
        Self::Value(helpful(&error.to_string()))
    }
}
