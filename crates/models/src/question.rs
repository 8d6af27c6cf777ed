//! What can be asked of a model.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::param::Param;
use crate::rows::{Rows, write_json};
use crate::search::Search;
use crate::statement::Statement;
use crate::target::TargetError;
use crate::version::{Loaded, Version};

const ANSWER_BYTES: usize = 64 << 20;
const QUERY_BYTES: usize = 64 << 10;
/// A view that is done in this time costs less on the caller's thread than it would cost to hand over.
const QUICK_TIME: Duration = Duration::from_micros(250);

/// What is asked.
#[derive(Clone, Debug)]
pub enum Ask {
    /// One of its views, by name.
    View(String),
    /// A read-only statement in the target's language.
    Query(String),
    /// The rows whose searched columns have every word of `text`.
    Search {
        /// It has no syntax.
        text: String,
        /// Otherwise any part of a word will do.
        whole_words: bool,
        /// Only this one, and not every searched table.
        table: Option<String>,
    },
}

/// What is asked, with what, and within which limits.
#[derive(Clone, Debug)]
pub struct Question {
    /// What is asked.
    pub ask: Ask,
    /// The statement's parameters, by name.
    pub params: Map<String, Value>,
    /// The most rows to give.
    pub limit: usize,
    /// How long it may run.
    pub timeout: Duration,
}

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum QuestionError {
    #[error("the model has no view named {name}; it has {}", if known.is_empty() { "none".to_owned() } else { known.join(", ") })]
    NoView { name: String, known: Vec<String> },
    #[error("{0}")]
    Invalid(String),
    #[error("the query ran for more than its limit of {} ms; narrow it, add an index, or raise `_timeout`", .0.as_millis())]
    TimedOut(Duration),
    #[error("the model cannot be read: {0}")]
    Unavailable(String),
}

impl Version {
    /// Answers from what is committed now. This blocks.
    pub fn answer(&self, question: &Question) -> Result<Rows, QuestionError> {
        self.answer_within(question, question.timeout)
    }

    /// The same, if that takes so little time that it need not leave a thread that serves requests.
    pub fn answer_at_once(&self, question: &Question) -> Option<Rows> {
        let is_quick = matches!(question.ask, Ask::View(_)) && self.loaded().ok()?.target.is_at_hand();
        is_quick.then(|| self.answer_within(question, QUICK_TIME).ok()).flatten()
    }

    fn answer_within(&self, question: &Question, time: Duration) -> Result<Rows, QuestionError> {
        let loaded = self.loaded().map_err(|error| QuestionError::Unavailable(error.to_string()))?;
        let (deadline, mut rows) = (Instant::now() + time, Rows::new(question.limit, ANSWER_BYTES));
        let mut query = |statement: &Statement| {
            let params = bind(statement, &question.params).map_err(TargetError::Refused)?;
            loaded.target.query(statement, &params, deadline, &mut rows)
        };
        let answered = match &question.ask {
            Ask::View(name) => query(view(loaded, name)?),
            Ask::Query(text) if text.len() > QUERY_BYTES => Err(TargetError::Refused(format!(
                "a query has at most {QUERY_BYTES} bytes; pass values as parameters"
            ))),
            Ask::Query(text) => loaded
                .target
                .dialect()
                .statement(text)
                .map_err(TargetError::Refused)
                .and_then(|it| query(&it)),
            Ask::Search { text, whole_words, table } => Search::new(text, *whole_words)
                .map_err(TargetError::Refused)
                .and_then(|wanted| search(loaded, &wanted, table.as_deref(), deadline, &mut rows)),
        };
        answered.map(|()| rows).map_err(|error| match error {
            TargetError::Refused(cause) => QuestionError::Invalid(cause),
            TargetError::Unavailable(cause) if Instant::now() < deadline => QuestionError::Unavailable(cause),
            TargetError::TimedOut | TargetError::Unavailable(_) => QuestionError::TimedOut(time),
        })
    }
}

fn view<'a>(loaded: &'a Loaded, name: &str) -> Result<&'a Statement, QuestionError> {
    let found = loaded.views.iter().find(|(other, _)| other == name).map(|(_, statement)| statement);
    found.ok_or_else(|| QuestionError::NoView {
        name: name.to_owned(),
        known: loaded.outline.views.keys().cloned().collect(),
    })
}

/// A misspelt parameter must not pass for a null one.
fn bind(statement: &Statement, given: &Map<String, Value>) -> Result<Vec<Param>, String> {
    let takes = || if statement.params.is_empty() { "none".to_owned() } else { statement.params.join(", ") };
    if let Some(name) = given.keys().find(|name| !statement.params.contains(name)) {
        return Err(format!("{name:?} is not a parameter of the query, which takes {}", takes()));
    }
    let is_digits = |name: &&String| {
        given
            .get(*name)
            .and_then(Value::as_str)
            .is_some_and(|text| text.parse::<serde_json::Number>().is_ok())
    };
    if let Some(name) = statement.untyped.iter().find(is_digits) {
        return Err(format!(
            "the parameter {name} is text that reads as a number, and the query does not say which it is compared as; send a JSON \
             number, or write cast(:{name} as numeric) or cast(:{name} as text), or in Cypher toFloat(${name}) or toString(${name})"
        ));
    }
    let param = |name| {
        given
            .get(name)
            .map(Param::from)
            .ok_or_else(|| format!("the parameter {name} is not given; the query takes {}", takes()))
    };
    statement.params.iter().map(param).collect()
}

/// Each row gets `_table` and `_score`.
fn search(
    loaded: &Loaded,
    search: &Search,
    only: Option<&str>,
    deadline: Instant,
    rows: &mut Rows,
) -> Result<(), TargetError> {
    let tables: Vec<_> =
        loaded.outline.search.keys().filter(|table| only.is_none_or(|only| only == *table)).collect();
    if tables.is_empty() {
        let what = only.map_or("nothing".to_owned(), |table| format!("no table {table}"));
        return Err(TargetError::Refused(format!("the model has {what} to search; add it to `search`")));
    }
    let mut hits = Vec::new();
    for table in tables.into_iter().filter(|_| !search.terms.is_empty()) {
        hits.extend(
            loaded
                .target
                .search(table, search, rows.room() + 1, deadline)?
                .into_iter()
                .map(|hit| (table, hit)),
        );
    }
    let mut columns = Vec::new();
    for (_, hit) in hits.chunk_by(|(one, _), (other, _)| one == other).map(|run| &run[0]) {
        let keys =
            serde_json::from_slice::<IndexMap<String, IgnoredAny>>(&hit.row).unwrap_or_default().into_keys();
        columns.extend(keys.filter(|key| !columns.contains(key)).collect::<Vec<_>>());
    }
    rows.set_columns([columns, vec!["_table".to_owned(), "_score".to_owned()]].concat())?;
    hits.sort_by(|(_, one), (_, other)| other.score.total_cmp(&one.score));
    let _all = hits.iter().all(|(table, hit)| {
        rows.push(|out| {
            out.extend_from_slice(&hit.row[..hit.row.len() - 1]);
            out.extend_from_slice(br#","_table":"#);
            write_json(table, out);
            out.extend_from_slice(format!(r#","_score":{:.3}}}"#, hit.score).as_bytes());
        })
    });
    Ok(())
}
